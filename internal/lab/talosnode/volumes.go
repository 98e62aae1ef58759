package talosnode

import (
	"errors"
	"fmt"
	"slices"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/block"
)

// movableVolumes are folders in EPHEMERAL, unless the first config of a Talos from 1.14 on gives them partitions.
var movableVolumes = []string{etcdVolume, kubeletVolume, "CRI", "LOG"}

func (c *machineConfig) dedicatedVolumes() (names []string) {
	for _, name := range movableVolumes {
		volume, found := c.Volumes().ByName(name)
		if !found {
			continue
		}
		if p := volume.Provisioning(); p.DiskSelector().IsPresent() || p.Grow().IsPresent() ||
			p.MinSize().IsPresent() || p.MaxSize().IsPresent() || p.RelativeMaxSize().IsPresent() {
			names = append(names, name)
		}
	}
	return names
}

// checkVolumes refuses to move a volume between a folder and a partition.
func (n *Node) checkVolumes(next *machineConfig) error {
	if !n.boot.uninstalled && !slices.Equal(n.boot.active.dedicatedVolumes(), next.dedicatedVolumes()) {
		return errors.New("the backing of a system volume cannot be changed after creation")
	}
	return nil
}

// encryptedVolumes returns the keys of each system or user volume that has some, by the volume's ID.
func (c *machineConfig) encryptedVolumes() map[string][]talosconfig.EncryptionKey {
	volumes := map[string][]talosconfig.EncryptionKey{}
	add := func(id string, encryption talosconfig.EncryptionConfig) {
		if encryption != nil && len(encryption.Keys()) > 0 {
			volumes[id] = encryption.Keys()
		}
	}
	system := []string{constants.StatePartitionLabel, constants.EphemeralPartitionLabel}
	for _, id := range append(system, c.dedicatedVolumes()...) {
		add(id, c.Machine().SystemDiskEncryption().Get(id))
		if volume, found := c.Volumes().ByName(id); found {
			add(id, volume.Encryption())
		}
	}
	for _, volume := range c.UserVolumeConfigs() {
		add(constants.UserVolumePrefix+volume.Name(), volume.Encryption())
	}
	return volumes
}

func describeKey(key talosconfig.EncryptionKey) string {
	var passphrase []byte
	if key.Static() != nil {
		passphrase = key.Static().Key()
	}
	return fmt.Sprint(key.Slot(), string(passphrase), key.NodeID() != nil, key.TPM() != nil, key.LockToSTATE())
}

// openVolumes unlocks those that this boot has not opened yet. Only then does a volume's header take the config's keys.
func (n *Node) openVolumes(c *machineConfig) {
	volumes := c.encryptedVolumes()
	// STATE is opened before the config can be read from it.
	volumes[constants.StatePartitionLabel] = n.lastActive.encryptedVolumes()[constants.StatePartitionLabel]
	n.lastActive = c
	for id, keys := range volumes {
		if len(keys) == 0 || slices.Contains(n.boot.opened, id) {
			continue
		}
		header, formatted := n.headers[id]
		opens := func(key talosconfig.EncryptionKey) bool { return slices.Contains(header, describeKey(key)) }
		if formatted && !slices.ContainsFunc(keys, opens) {
			n.record("locked", id)
			n.boot.stuck = true
			continue
		}
		status := block.NewVolumeStatus(block.NamespaceName, id)
		spec := status.TypedSpec()
		spec.Phase, n.headers[id] = block.VolumePhaseReady, nil
		for _, key := range keys {
			// The lab's machines have no TPM.
			if key.TPM() != nil {
				spec.EncryptionFailedSyncs = append(spec.EncryptionFailedSyncs,
					fmt.Sprintf("error adding key slot %d: no TPM", key.Slot()))
			} else {
				n.headers[id] = append(n.headers[id], describeKey(key))
			}
		}
		n.put(status)
		n.boot.opened = append(n.boot.opened, id)
	}
}
