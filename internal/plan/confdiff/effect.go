package confdiff

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// documentChange is a change with its real place. What it shows may be masked, and decides nothing.
type documentChange struct {
	plan.Change
	// minor is that of the node's Talos.
	minor int
	kind  string
	keys  []string
	// before and after are the whole documents.
	before, after *tree
	// liveLists are those in which only the row's LiveItem changes.
	liveLists []*talosdoc.Row
}

// firstToRefuseNothing is the first minor of Talos that takes any change without a reboot, whether it holds or not.
const firstToRefuseNothing = 14

func (c documentChange) rules() talosdoc.Rules {
	rules := talosdoc.RulesAt(c.kind, c.keys...)
	for _, row := range c.liveLists {
		if depth := len(row.Keys()); len(c.keys) >= depth && slices.Equal(c.keys[:depth], row.Keys()) {
			rules.LiveSince = row.LiveItem.Since
		}
	}
	if rules.OnceOpen && (c.before.field(c.keys[0]) == nil || c.after.field(c.keys[0]) == nil) {
		rules = talosdoc.RulesAt(c.kind, c.keys[0])
	}
	if rules.NewAtOnce && c.before == nil || rules.IdleWhenOff && c.before.isOff() && c.after.isOff() {
		rules.Effect = talosdoc.Live
	}
	return rules.On(c.minor)
}

// isOff reports whether a document is absent, or has no value but false.
func (t *tree) isOff() bool {
	return t == nil || t.value == "false" ||
		t.is(mapping) && !slices.ContainsFunc(t.children(), func(child *tree) bool { return !child.isOff() })
}

func differOnlyInLiveItem(before, after *tree, row *talosdoc.Row) bool {
	others := func(document *tree) []*tree {
		return slices.DeleteFunc(slices.Clone(document.field(row.Keys()...).children()), func(item *tree) bool {
			return item.text(row.Key) == row.LiveItem.Name
		})
	}
	return slices.EqualFunc(others(before), others(after), (*tree).equal)
}

func (diff *Diff) addChange(c documentChange) {
	rules := c.rules()
	diff.BeforeUpgrade = diff.BeforeUpgrade || rules.BeforeUpgrade
	diff.Network = diff.Network || rules.Effect == talosdoc.Trial
	diff.SystemManifests = diff.SystemManifests || rules.Effect == talosdoc.Sync
	if rules.Effect == talosdoc.Reboot || rules.Effect == talosdoc.AtBoot || c.rebootsByItsParent() {
		diff.Reboot = true
	}
	c.Note = strings.Trim(c.Note+"; "+c.note(rules), "; ")
	diff.Changes = append(diff.Changes, c.Change)
	if !c.isAt(talosdoc.InstallImage) {
		diff.withoutInstallImage = append(diff.withoutInstallImage, c.Change)
	}
}

func (c documentChange) isAt(path talosdoc.Path) bool {
	return slices.ContainsFunc(path.Homes(), func(home talosdoc.Path) bool {
		kind, keys := home.Split()
		return c.kind == kind && slices.Equal(c.keys, keys)
	})
}

// rebootsByItsParent reports whether the change adds or removes all of a mapping such as machine.features. Talos
// reboots for that, even if each field in it is live.
func (c documentChange) rebootsByItsParent() bool {
	if c.minor >= firstToRefuseNothing {
		return false
	}
	for i := range c.keys {
		if parent := c.keys[:i]; c.before.field(parent...) == nil || c.after.field(parent...) == nil {
			return talosdoc.RulesAt(c.kind, parent...).Effect == talosdoc.Reboot
		}
	}
	return false
}

// note says when a change does less than it seems to, or why it reboots the node.
func (c documentChange) note(rules talosdoc.Rules) string {
	switch {
	case c.isAt(talosdoc.InstallImage):
		// Booting a new image is a step of its own.
		old, wanted := installer.Parse(c.before.text(c.keys...)), installer.Parse(c.after.text(c.keys...))
		if old.SecureBoot != wanted.SecureBoot {
			return "Secure Boot itself is turned on or off only by a reinstall"
		}
	case rules.AddsAtOnce && c.Op == plan.Added:
	case rules.Note != "":
		return rules.Note
	case rules.Effect == talosdoc.AtBoot:
		return "takes effect only with a reboot"
	case rules.Effect == talosdoc.Reboot:
		return "needs a reboot"
	}
	return ""
}
