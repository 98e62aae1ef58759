package talos

import (
	"maps"
	"path"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// discardedConfig is the loss in a step on a node that holds someone else's unsaved config.
var discardedConfig = plan.Loss{
	Kind: plan.LostHandEdit, Target: "a config that is staged or on trial",
	Why: "it is not the spec's, and the step discards it",
}

// lostByUpgrade lists what the booted Talos has, and the wanted one does not or may not.
func (r *reading) lostByUpgrade(wanted release) []plan.Loss {
	return slices.Concat(driver.Downgraded("Talos", r.booted.version, wanted.version),
		r.lostExtensions(), r.lostOverlay(), r.lostSecureBoot())
}

func (r *reading) lostExtensions() (losses []plan.Loss) {
	image := installer.Parse(r.installer())
	if schematicOf(image.Schematic) != "" && image.Schematic == r.booted.schematic {
		return nil
	}
	const unlisted = "the new schematic does not list "
	why, kept := "nothing tells that the new installer has it", []string(nil)
	switch {
	case image.Bare():
		why = "the new installer has no extensions"
	case r.describesInstaller():
		why, kept = unlisted+"it", extensionsOf(r.node)
	}
	for _, name := range slices.Sorted(slices.Values(r.extensions)) {
		named := func(full string) bool { return path.Base(full) == name }
		if slices.ContainsFunc(kept, named) {
			continue
		}
		loss := plan.Loss{Kind: plan.LostCapability, Target: "the extension " + name, Why: why}
		if i := slices.IndexFunc(r.startup.built.extensions, named); i >= 0 && r.describesInstaller() {
			// That is the line to put back.
			loss.Why = unlisted + r.startup.built.extensions[i]
		}
		losses = append(losses, loss)
	}
	if r.assumed.unlisted != "" && r.assumed.unlisted != image.Repository {
		losses = append(losses, plan.Loss{
			Kind: plan.LostCapability, Target: "any extension of the former installer",
			Why: "only a live plan can tell which it has",
		})
	}
	return losses
}

// describesInstaller reports whether the spec has the schematic that the node's installer is built from.
func (n *node) describesInstaller() bool {
	return n.Schematic != nil && len(n.Schematic.YAML) > 0 && installer.Parse(n.installer()).Schematic == n.Schematic.ID
}

// lostOverlay names what lets a single-board computer boot.
func (r *reading) lostOverlay() []plan.Loss {
	wanted, known := r.wantedSchematic()
	if r.startup.built.overlay == "" || wanted.overlay == r.startup.built.overlay {
		return nil
	}
	why := "the board may not boot without it, and the new installer lacks it"
	if !known {
		why = "the board may not boot without it, and nothing tells that the new installer has it"
	}
	return []plan.Loss{{Kind: plan.LostCapability, Target: "the overlay " + r.startup.built.overlay, Why: why}}
}

// lostByConfig lists what a node's workloads lose between two configs.
func (n *node) lostByConfig(from, to *config) (losses []plan.Loss) {
	if from.digest == to.digest {
		return nil
	}
	before, after := from.volumes(), to.volumes()
	for _, name := range slices.Sorted(maps.Keys(before)) {
		loss := plan.Loss{Target: "the volume " + name}
		switch now, stays := after[name]; {
		case !stays:
			loss.Kind, loss.Why = plan.LostCapability, "pods no longer get it, although its data stays on the disk"
		case now.Encrypted != before[name].Encrypted:
			loss.Kind, loss.Why = plan.LostData, "once its encryption is turned on or off, it opens only after a wipe"
		default:
			continue
		}
		losses = append(losses, loss)
	}
	for _, c := range talosdoc.Components {
		// Talos stops a static pod. What it has put in Kubernetes, such as kube-proxy, it never deletes.
		stops := staticPods[c.Name] != "" && from.text(c.Disabled) != "true" && to.text(c.Disabled) == "true"
		if stops && n.controlPlane() {
			losses = append(losses, plan.Loss{Kind: plan.LostCapability, Target: c.Name, Why: "it is disabled"})
		}
	}
	return append(losses, n.takenDisks(from.documents, to.documents)...)
}
