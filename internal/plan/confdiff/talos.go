package confdiff

import (
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Diff is what a change of config means for a Talos node.
type Diff struct {
	Changes []plan.Change
	// Reboot is true when Talos refuses the change without a reboot, or it has no effect until one.
	Reboot bool
	// Network is true when the change touches the network or the firewall.
	Network bool
	// BeforeUpgrade is true when the change touches what an upgrade pulls and installs with.
	BeforeUpgrade bool
	// SystemManifests is true when the change moves Talos's own manifests.
	SystemManifests bool
	// Blockers have no Target. The caller knows the node.
	Blockers []plan.Blocker
	Warnings []string

	// manifests reads all the inline manifests of both configs, in either form.
	manifests yamlnode.Reader
	// moved lists the kinds of Talos 1.14 whose settings move into them, or back into the main document.
	moved               []string
	withoutInstallImage []plan.Change
	ofSecrets           []plan.Blocker
	readers             []reader
}

// WithoutInstallImage returns the changes but for the one to the installer's image, which an upgrade tells itself.
func (diff Diff) WithoutInstallImage() []plan.Change { return slices.Clone(diff.withoutInstallImage) }

// Talos compares the texts of two configs.
func Talos(before, after []byte, r *redact.Redactor) (Diff, error) {
	old, err := Parse(before)
	if err != nil {
		return Diff{}, err
	}
	wanted, err := Parse(after)
	if err != nil {
		return Diff{}, err
	}
	return old.Diff(wanted, r), nil
}

// Diff is [Config.DiffOn] for the oldest Talos, which needs the most reboots.
func (c *Config) Diff(to *Config, r *redact.Redactor) Diff { return c.DiffOn(0, to, r) }

// DiffOn returns what it means for a node on a minor of Talos v1 to go from this config to another.
func (c *Config) DiffOn(minor int, to *Config, r *redact.Redactor) Diff {
	if c.digest == to.digest {
		return Diff{}
	}
	diff := Diff{manifests: manifestReader()}
	diff.addBlockers(blockers(c, to, r))
	old, wanted := diff.alike(c, to)
	for _, id := range keysOf(old.normal, wanted.normal) {
		if before, after := old.normal.field(id), wanted.normal.field(id); !before.equal(after) {
			diff.addDocument(minor, id, before.copyBeside(after), after.copyBeside(before), r)
		}
	}
	return diff
}

// addDocument compares two documents, and changes their trees as it goes.
func (diff *Diff) addDocument(minor int, id string, before, after *tree, r *redact.Redactor) {
	kind := kindOf(id)
	if after == nil && !(talosdoc.Document{APIVersion: v1alpha1.Version, Kind: kind}).Known() {
		diff.Warnings = append(diff.Warnings, r.Text("removes "+id+", a kind of document that gitopsctl does not know"))
	}
	if kind == talosdoc.Main {
		diff.dropBlanks(before)
		diff.dropBlanks(after)
	}
	markSecrets(kind, before)
	markSecrets(kind, after)
	var liveLists []*talosdoc.Row
	for _, row := range talosdoc.RowsOf(kind) {
		if row.LiveItem.Name != "" && differOnlyInLiveItem(before, after, row) {
			liveLists = append(liveLists, row)
		}
		if row.Key != "" {
			eachPair(before, after, row.Keys(), func(before, after *tree) { keyLists(before, after, row) })
		}
		if row.Holds == talosdoc.InlineManifests {
			openManifests(diff.manifests, before.field(row.Keys()...), after.field(row.Keys()...), r)
		}
		if row.Holds == talosdoc.Manifest {
			openManifest(diff.manifests, row.Keys()[0], before, after, r)
		}
	}
	d := differ{redactor: r, found: func(keys []string, c plan.Change) {
		diff.readers = append(diff.readers, readerOf(c.Path, id, keys))
		diff.addChange(documentChange{
			Change: c, minor: minor, kind: kind, keys: keys, before: before, after: after, liveLists: liveLists,
		})
	}}
	d.compare(place{shown: id}, before, after, false)
}
