package talos

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// isSystemVolume reports whether a document is about one of those that are folders in EPHEMERAL, unless a node's first
// config gives them a partition.
func isSystemVolume(d talosdoc.Document) bool {
	return d.Kind == "VolumeConfig" && slices.Contains(newkinds.SystemVolumes, d.Name)
}

// ownPartitions returns the system volumes that have one.
func (c *config) ownPartitions() map[string]talosdoc.Volume {
	volumes := map[string]talosdoc.Volume{}
	for _, d := range c.documents {
		if isSystemVolume(d) && len(scalarsIn(yamlnode.Get(d.Node, "provisioning"))) > 0 {
			volumes[d.Name] = talosdoc.Volume{Encrypted: len(yamlnode.Items(d.Node, "encryption", "keys")) > 0}
		}
	}
	return volumes
}

// volumes returns all that hold data. A system volume that is a folder counts as one without encryption of its own.
func (c *config) volumes() map[string]talosdoc.Volume {
	volumes, partitions := c.documents.Volumes(), c.ownPartitions()
	for _, name := range newkinds.SystemVolumes {
		volumes[name] = partitions[name]
	}
	return volumes
}

// checkSystemVolumes stops the plan before the node would, which may be after other nodes have changed.
func (p *planner) checkSystemVolumes(r *reading) {
	before, after := r.stored.active.ownPartitions(), r.wanted.ownPartitions()
	for _, name := range newkinds.SystemVolumes {
		_, had := before[name]
		if _, has := after[name]; had == has {
			continue
		}
		way := "to"
		if had {
			way = "off"
		}
		p.block(r, "system-volume",
			fmt.Sprintf("Talos refuses to move %s of %s %s a partition of its own", name, r.Name, way),
			"keep the volume as it is on this node; only a node's first config, after a wipe, decides that")
	}
}

// takenDisks lists the RAID arrays and LVM groups that may come to hold a disk which they did not before.
func (n *node) takenDisks(before, after talosdoc.Config) (losses []plan.Loss) {
	selector := func(d talosdoc.Document) string {
		return yamlnode.Text(d.Node, "provisioning", "volumeSelector", "match")
	}
	for _, d := range slices.Concat(after.OfKind("RAIDArrayConfig"), after.OfKind("LVMVolumeGroupConfig")) {
		if !slices.ContainsFunc(before, func(old talosdoc.Document) bool {
			return old.ID() == d.ID() && selector(old) == selector(d)
		}) {
			losses = append(losses, plan.Loss{
				Kind: plan.LostData, Target: "each disk that " + n.driver.redactor.Text(d.ID()) + " selects",
				Why: "Talos takes it over, whatever it holds, and does not give it back when the document goes",
			})
		}
	}
	return losses
}
