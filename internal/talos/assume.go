package talos

import (
	"bytes"
	"path"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// assumed is what an earlier revision says of a node, where a live plan asks the node itself.
type assumed struct {
	origin string
	// unlisted is the repository of an installer whose extensions the revision does not list, or empty.
	unlisted string
	// sealed holds the encrypted patches that differ, since not all of one renders without its key.
	sealed []plan.Change
	// ciphertext is true when secrets are compared as ciphertext, which also changes when a file is encrypted anew.
	ciphertext bool
}

// Assume returns head's nodes as base would have left them. formers has an entry for each of them,
// which is nil for a blank machine. base is nil for a new cluster.
func Assume(
	base, head *clusters.Cluster, baseConfigs, headConfigs *machineconfig.Rendered,
	formers []*driver.Former, redactor *redact.Redactor,
) (driver.Observation, error) {
	o := &observation{Driver: &Driver{cluster: head, redactor: redactor}}
	if err := o.addNodes(headConfigs); err != nil {
		return nil, err
	}
	earlier := &Driver{cluster: base}
	if base != nil {
		if err := earlier.addNodes(baseConfigs); err != nil {
			return nil, err
		}
	}
	o.rotation = o.rotationFrom(assumePrevious(base, head))
	for i, n := range o.nodes {
		r := &reading{node: n, wanted: n.rendered, state: driver.NodeState{Name: n.Name, Presence: driver.Blank}}
		if former := formers[i]; former != nil {
			r.assume(earlier.nodes[former.Index])
			former.Object.Name, former.Object.Status.NodeInfo.KubeletVersion = r.kubeName(), base.Kubernetes.Version
			if err := earlier.nodes[former.Index].assumeLabels(former.Object); err != nil {
				return nil, err
			}
		}
		r.state.KubeName = n.kubeName()
		o.readings = append(o.readings, r)
	}
	return o, o.keepPlainSecrets()
}

func (r *reading) assume(old *node) {
	r.seen = old.kubeName()
	if old.Address == r.PreviousAddress {
		r.at = old.Address
	}
	r.stored, r.booted = stored{active: old.rendered, next: old.rendered}, old.wantedRelease(release{})
	r.runs(old.rendered)
	image := installer.Parse(old.installer())
	r.assumed = assumed{
		origin:     originOf(old.installer()),
		sealed:     sealedChanges(old.Patches, r.Patches),
		ciphertext: old.driver.cluster.Placeholders || r.driver.cluster.Placeholders,
	}
	r.startup.secureBoot, r.startup.factory = image.SecureBoot, image.Factory()
	// Metal is also what a spec gets that has never named its machines' platform.
	if image.Platform != constants.PlatformMetal {
		r.startup.platform = image.Platform
	}
	if old.describesInstaller() {
		r.startup.built = parseSchematic(old.Schematic.YAML)
		for _, name := range extensionsOf(old) {
			r.extensions = append(r.extensions, path.Base(name))
		}
	} else if !image.Bare() {
		r.assumed.unlisted = image.Repository
	}
	r.setConfigured(driver.Health{Reachable: true})
}

func extensionsOf(n *node) []string {
	if n.Schematic == nil {
		return nil
	}
	return n.Schematic.Extensions
}

func sealedChanges(before, after []clusters.Patch) (changes []plan.Change) {
	report := func(patches, others []clusters.Patch) {
		for _, p := range patches {
			change := plan.Change{
				Op: plan.Changed, Path: p.Position.File, After: plan.Masked, Sensitive: true,
				Note: "the ciphertext differs; only a live plan shows all that it changes",
			}
			same := func(other clusters.Patch) bool { return bytes.Equal(other.YAML, p.YAML) }
			if p.Sealed && !slices.ContainsFunc(others, same) && !slices.Contains(changes, change) {
				changes = append(changes, change)
			}
		}
	}
	report(after, before)
	report(before, after)
	return changes
}
