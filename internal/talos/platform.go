package talos

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
)

// Talos takes its platform from the kernel command line, and an installer brings its own. A machine that becomes
// another platform loses the addresses, routes and hostname that the former one gave it.

// platformClash returns the blocker for an installer that is built for another platform than the running one, or nil.
func (n *node) platformClash(running string, built schematic) *plan.Blocker {
	wanted := installer.Parse(n.installer()).Platform
	for _, arg := range built.kernelArgs {
		if named, overrides := strings.CutPrefix(arg, constants.KernelParamPlatform+"="); overrides {
			wanted = named
		}
	}
	if !installer.Clash(running, wanted) {
		return nil
	}
	return &plan.Blocker{
		Name:    "platform",
		Message: fmt.Sprintf("%s runs on the platform %s, and its installer is for %s", n.Name, running, wanted),
		Hint:    "set platform: " + strings.ToLower(running) + ", or name that platform's installer in installImage",
	}
}

// otherPlatform is platformClash for a blank machine.
func (n *node) otherPlatform(ctx context.Context, c *client.Client) (*plan.Blocker, error) {
	if installed, _ := isInstalled(ctx, c); installed {
		// It has booted from a disk image, so nothing is installed.
		return nil, nil
	}
	var built schematic
	if n.describesInstaller() {
		built = parseSchematic(n.Schematic.YAML)
	}
	running, err := readPlatform(ctx, c)
	return n.platformClash(running, built), err
}

// platformClashUnder is platformClash for a running node, whose installer runs under this config.
func (r *reading) platformClashUnder(active *config) *plan.Blocker {
	if r.makesOwnCmdline(active) {
		return nil
	}
	built, _ := r.wantedSchematic()
	return r.platformClash(r.startup.platform, built)
}

// needsInstallDisk reports whether the installer refuses a config without one, although an upgrade does not use it.
func (r *reading) needsInstallDisk() bool {
	platform := cmp.Or(r.startup.platform, installer.Parse(r.installer()).Platform)
	return platform == constants.PlatformMetal || strings.EqualFold(platform, "equinixMetal")
}
