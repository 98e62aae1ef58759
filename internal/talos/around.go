package talos

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// An upgrade pulls and installs under the active config, and boots with the staged one. The running Talos must accept
// both, and the new installer the active one. This file says what of a config comes before, with and after it.

// carriedThrough returns the config with which the new Talos boots. It lacks the documents that the running Talos
// would refuse to stage, and could not boot with after a rollback.
func (r *route) carriedThrough(to condition) *config {
	active, wanted := r.at.config.parsed, to.config.parsed
	known := wanted.Without(func(d talosdoc.Document) bool { return r.tooNew(d.Kind, to.version) })
	var newFields []talosdoc.Path
	for _, row := range talosdoc.RowsOf(talosdoc.Main) {
		if row.Since > r.at.version.Minor {
			newFields = append(newFields, row.Path)
		}
	}
	switch known = known.Taking(active, newFields); {
	case known == wanted:
		return to.config
	case known.Keeps(active) && r.surelyAccepts(known):
		return configFrom(known)
	}
	// A new document may replace what the config loses, as LinkConfig does machine.network, and the node must not be
	// left with neither. New fields may come with it too. So the node gets only the additions that the upgrade needs.
	needed := talosdoc.PathsWhere(func(rules talosdoc.Rules) bool { return rules.BeforeUpgrade || rules.WithUpgrade })
	needed = slices.DeleteFunc(append(needed, installDisk...), func(path talosdoc.Path) bool {
		return !known.KeepsAt(active, path)
	})
	return configFrom(active.Taking(known, needed))
}

// surelyAccepts reports whether the running Talos is the one whose fields machinery knows, and has all of these.
func (r *route) surelyAccepts(c *confdiff.Config) bool {
	misfit := func(d talosdoc.Document) bool {
		_, mistakes := d.Decode()
		return len(mistakes) > 0
	}
	return r.at.version.Minor == version.Machinery && !slices.ContainsFunc(c.Documents(), misfit)
}

func (r *route) tooNew(kind string, target version.Version) bool {
	pastOurTable := target.Minor > max(r.at.version.Minor, version.Machinery)
	unknown := talosdoc.RowsOf(kind) == nil && pastOurTable && !r.at.config.hasKind(kind)
	return talosdoc.Since(kind) > r.at.version.Minor || unknown
}

// legBefore returns what has to be applied on the running Talos. Its config is the active one if nothing has.
func (r *route) legBefore(to condition, phase driver.Phase) leg {
	active, wanted := r.at.config.parsed, to.config.parsed
	first := configuring(condition{to.config, r.at.release}, phase, -1)
	diff := r.diffTo(to.config)
	switch {
	case r.reading.movesEtcd(r.at.config, to.config):
		// Talos checks etcd by its members' addresses.
	case to.version.CompareMinor(r.at.version) < 0:
		// An older installer refuses each kind and field that it does not know, and no table lists all of those.
		first.to.config = configFrom(wanted.Taking(active, []talosdoc.Path{talosdoc.InstallImage}))
	case diff.BeforeUpgrade && !diff.Reboot:
		// A new registry may need more, such as a new route.
	default:
		needed := talosdoc.PathsWhere(func(rules talosdoc.Rules) bool { return rules.BeforeUpgrade })
		if !r.at.config.namesDisk() {
			needed = append(needed, installDisk...)
		}
		first.to.config, first.rebootFollows = configFrom(active.Taking(wanted, needed)), true
	}
	return first
}

// installDisk lists the two ways to name one.
var installDisk = []talosdoc.Path{"machine.install.disk", "machine.install.diskSelector"}

func (c *config) namesDisk() bool {
	return c.text(installDisk[0]) != "" || c.get(installDisk[1]) != nil
}
