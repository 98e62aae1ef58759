package preview

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// secretBlockers cannot be judged from ciphertext, which also changes when a file is encrypted anew.
var secretBlockers = []string{"ca", "token", "encryption-key"}

func (c *comparison) compareTalos(before, after node) outcome {
	diff, err := c.diffOnce(before.config.Files[0].Content, after.config.Files[0].Content)
	if err != nil {
		return outcome{err: err}
	}
	o := outcome{
		warnings: slices.Clone(diff.Warnings),
		step: plan.Step{
			Action: plan.Configure, Changes: slices.Concat(diff.Changes, sealedChanges(before.Patches, after.Patches)),
			Reboot: diff.Reboot, Drain: diff.Reboot, Trial: diff.Network,
		},
	}
	for _, blocker := range diff.Blockers {
		if slices.Contains(secretBlockers, blocker.Name) && (c.before.spec.Placeholders || c.after.spec.Placeholders) {
			o.warnings = append(o.warnings, "the ciphertext of a CA, token or key changes; if its value does too, a live plan is blocked")
		} else {
			o.blockers = append(o.blockers, blocker)
		}
	}
	c.addUpgrades(&o, before, after)
	return o
}

// diffOnce compares two configs without the documents that stay the same, such as the
// hostname. What is left is alike for most nodes, and is compared once for them all.
func (c *comparison) diffOnce(before, after []byte) (confdiff.Diff, error) {
	before, after = without(before, after), without(after, before)
	once, _ := c.diffs.LoadOrStore([2][sha256.Size]byte{sha256.Sum256(before), sha256.Sum256(after)},
		sync.OnceValues(func() (confdiff.Diff, error) { return confdiff.Talos(before, after, c.redactor) }))
	return once.(func() (confdiff.Diff, error))()
}

// without returns a rendered config's main document, and its others that other lacks.
func without(config, other []byte) []byte {
	documents := func(config []byte) [][]byte {
		return bytes.SplitAfter(slices.Concat(config, []byte("---\n")), []byte("\n---\n"))
	}
	own, others := documents(config), documents(other)
	changed := slices.DeleteFunc(own[1:], func(document []byte) bool {
		return slices.ContainsFunc(others, func(o []byte) bool { return bytes.Equal(o, document) })
	})
	return bytes.Join(own[:1+len(changed)], nil)
}

// sealedChanges reports each encrypted patch that differs, since not all of one can be rendered without its key.
func sealedChanges(before, after []clusters.Patch) []plan.Change {
	var changes []plan.Change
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

// addUpgrades turns a step into an upgrade if it changes the installer or Kubernetes.
func (c *comparison) addUpgrades(o *outcome, before, after node) {
	var summaries []string
	move := func(product, from, to string) {
		summaries = append(summaries, fmt.Sprintf("%s %s to %s", product, from, to))
		old, errOld := version.Parse(from)
		wanted, errWanted := version.Parse(to)
		switch {
		case errOld != nil || errWanted != nil:
		case wanted.Minor > old.Minor+1:
			o.warnings = append(o.warnings, summaries[len(summaries)-1]+" skips a minor version")
		case wanted.Compare(old) < 0:
			o.warnings = append(o.warnings, summaries[len(summaries)-1]+" is a downgrade")
		}
	}
	if i := slices.IndexFunc(o.step.Changes, func(c plan.Change) bool { return c.Path == "machine.install.image" }); i >= 0 {
		old, wanted := installer.Parse(o.step.Changes[i].Before), installer.Parse(o.step.Changes[i].After)
		if old.Version != wanted.Version {
			move("Talos", old.Version, wanted.Version)
		}
		if cmp.Or(old.Schematic, installer.EmptySchematic) != cmp.Or(wanted.Schematic, installer.EmptySchematic) {
			summaries = append(summaries, "another Talos image")
			o.step.Changes = append(o.step.Changes, confdiff.Values("extensions", extensionsOf(before), extensionsOf(after), c.redactor)...)
		}
		if old.SecureBoot && !wanted.SecureBoot {
			o.warnings = append(o.warnings, "the new Talos image is not one for Secure Boot")
		}
		if len(summaries) > 0 {
			o.step.Action, o.step.Reboot, o.step.Drain = plan.Upgrade, true, true
		}
	}
	if from, to := c.before.spec.Kubernetes.Version, c.after.spec.Kubernetes.Version; from != to {
		if o.step.Action == plan.Configure {
			o.step.Action = plan.UpgradeKubernetes
		}
		move("Kubernetes", from, to)
	}
	o.step.Summary = strings.Join(summaries, ", ")
}

func extensionsOf(n node) []string {
	if n.Schematic == nil {
		return nil
	}
	return n.Schematic.Extensions
}
