package talosnode

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/cel/celenv"
	"github.com/siderolabs/talos/pkg/machinery/config/types/block/blockhelpers"
)

// EventInstallWaits records that a machine holds a config whose UnattendedInstallConfig it cannot carry out.
const EventInstallWaits = "install-waits"

// install is that of a blank machine, with its first config.
func (n *Node) install(c *machineConfig) {
	if c.newer.install == nil {
		disk, err := namedDisk(c)
		if err == nil {
			err = n.installOn(disk, c)
		}
		if err != nil {
			n.record("install-failed", err.Error())
		}
		n.cycle()
		return
	}
	disk, err := n.selectedDisk(c)
	if err == nil {
		err = n.installOn(disk, c)
	}
	switch {
	case err == nil && !off(c.newer.install.Reboot):
		n.cycle()
	case err == nil:
		n.goOnWith(c)
	default:
		// The machine starts no service, and tries again with each config. A reboot leaves it blank.
		n.record(EventInstallWaits, err.Error())
		if n.boot.active == nil {
			n.goOnWith(c)
			n.boot.uninstalled, n.boot.stuck = true, true
		}
	}
}

// goOnWith has the Talos that runs take up a config, with no reboot to be seen.
func (n *Node) goOnWith(c *machineConfig) {
	n.powerOff()
	n.stored, n.lastActive = c, c
	n.powerOn()
}

func (n *Node) installOn(disk string, c *machineConfig) error {
	installed, err := n.site.pullInstaller(c.Machine().Install().Image())
	if err == nil {
		n.systemDisk, n.boot.uninstalled = disk, false
		n.installFirst(installed, c)
	}
	return err
}

// namedDisk returns "" for a selector of the main document, which is taken to match.
func namedDisk(c *machineConfig) (string, error) {
	disk := c.Machine().Install().Disk()
	if selector, _ := c.Machine().Install().DiskMatchExpression(); selector != nil {
		return "", nil
	}
	i := slices.IndexFunc(disks, func(name string) bool {
		return disk == "/dev/"+name || disk == "/dev/disk/by-id/lab-"+name
	})
	if i < 0 {
		return "", fmt.Errorf("specified install disk does not exist: %q", disk)
	}
	return "/dev/" + disks[i], nil
}

// selectedDisk returns the first that matches, even if it is the stick that the machine has booted from.
func (n *Node) selectedDisk(c *machineConfig) (string, error) {
	match := c.newer.install.Provisioning.Selector.Match
	if err := match.ParseBool(celenv.DiskLocator()); err != nil {
		return "", err
	}
	found, err := blockhelpers.MatchDisks(context.Background(), n.boot.state, &match)
	if err != nil {
		return "", err
	}
	if len(found) == 0 {
		return "", errors.New("no disk matched the selector")
	}
	return found[0].TypedSpec().DevPath, nil
}
