package confdiff

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// lockedVolumes blocks a change that leaves an encrypted volume none of its keys.
func lockedVolumes(before, after *Config, r *redact.Redactor) []raised {
	var found []raised
	old, wanted := before.volumeKeys(), after.volumeKeys()
	for _, volume := range slices.Sorted(maps.Keys(old)) {
		keys, configured := wanted[volume]
		stays := configured || volume == constants.StatePartitionLabel || volume == constants.EphemeralPartitionLabel
		if len(old[volume]) > 0 && stays && !sets.New(old[volume]...).HasAny(keys...) {
			message := r.Text(fmt.Sprintf("no key that opens the volume %s would remain", volume))
			found = append(found, raised{talosdoc.VolumeKeyGuard, message})
		}
	}
	return found
}

// DropsKeysOf returns the volumes that lose some of their keys in another config, and keep others.
func (c *Config) DropsKeysOf(to *Config) (volumes []string) {
	old, wanted := c.volumeKeys(), to.volumeKeys()
	for _, volume := range slices.Sorted(maps.Keys(old)) {
		if kept := sets.New(wanted[volume]...); kept.HasAny(old[volume]...) && !kept.HasAll(old[volume]...) {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// volumePrefixes make a document's name the ID by which a node knows the volume.
var volumePrefixes = map[string]string{
	"UserVolumeConfig": constants.UserVolumePrefix,
	"RawVolumeConfig":  constants.RawVolumePrefix,
	"SwapVolumeConfig": constants.SwapVolumePrefix,
}

// volumeKeys returns what identifies each key of each volume, in the legacy form or in a document.
func (c *Config) volumeKeys() map[string][]string {
	volumes := map[string][]string{}
	add := func(volume string, encryption *tree) {
		found := volumes[volume]
		for _, key := range encryption.field("keys").children() {
			// Locking a key to STATE salts it, which makes it another key.
			salted := cmp.Or(key.text("lockToState"), "false")
			found = append(found, fmt.Sprint(key.text("slot"), key.field("static").canonical(), salted,
				key.field("nodeID") != nil, key.field("tpm") != nil, key.field("kms") != nil))
		}
		volumes[volume] = found
	}
	legacy := c.at("machine.systemDiskEncryption")
	for _, name := range keysOf(legacy) {
		add(strings.ToUpper(name), legacy.field(name))
	}
	for id, document := range c.normal.fields {
		kind, name, _ := strings.Cut(id, "/")
		for _, row := range talosdoc.RowsOf(kind) {
			if row.Holds == talosdoc.Encryption {
				add(volumePrefixes[kind]+name, document.field(row.Keys()...))
			}
		}
	}
	return volumes
}
