package talos

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// An upgrade pulls and installs under the active config, and boots with the staged one. The running Talos must accept
// both, and the new installer the active one. This file says what of a config comes before, with and after it.

// carriedThrough returns the config with which the new Talos boots. It lacks the documents that the running Talos
// would refuse to stage, and could not boot with after a rollback.
func (r *route) carriedThrough(to condition) (*config, error) {
	active, wanted := r.at.config.parsed, to.config.parsed
	known := wanted.Without(func(d talosdoc.Document) bool { return r.tooNew(d, to.version) })
	var newFields []talosdoc.Path
	for _, row := range talosdoc.RowsOf(talosdoc.Main) {
		if row.Since > r.at.version.Minor {
			newFields = append(newFields, row.Path)
		}
	}
	switch known = known.Taking(active, newFields); {
	case known == wanted:
		return to.config, nil
	case known.Keeps(active) && r.surelyAccepts(known):
		return configFrom(known), nil
	}
	// A new document may replace what the config loses, as LinkConfig does machine.network, and the node must not be
	// left with neither. New fields may come with it too. So the node gets only the additions that the upgrade needs.
	needed := neededWhere(func(rules talosdoc.Rules) bool { return rules.BeforeUpgrade || rules.WithUpgrade })
	needed = slices.DeleteFunc(needed, func(path talosdoc.Path) bool { return !known.KeepsAt(active, path) })
	return r.withInstallerSettings(configFrom(active.Taking(known, needed)), to.config)
}

// surelyAccepts reports whether the running Talos is one whose fields we know, and has all of these.
func (r *route) surelyAccepts(c *confdiff.Config) bool {
	minor := r.at.version.Minor
	return minor >= version.Machinery && !slices.ContainsFunc(c.Documents(), func(d talosdoc.Document) bool {
		return d.Known() && misfits(minor, d)
	})
}

func misfits(minor int, d talosdoc.Document) bool {
	_, mistakes := d.DecodeOn(minor)
	return len(mistakes) > 0
}

// refusedOn reports whether a document is known to need a later minor of Talos: by its kind, a field or its name.
func refusedOn(minor int, d talosdoc.Document) bool {
	switch {
	case talosdoc.Since(d.Kind) > minor:
		return true
	case minor >= newkinds.Since || d.Kind == talosdoc.Main || !d.Known():
		return false
	}
	return isSystemVolume(d) || misfits(minor, d)
}

func (r *route) tooNew(d talosdoc.Document, target version.Version) bool {
	runs := r.at.version.Minor
	pastMachinery := target.Minor > max(runs, version.Machinery)
	unknown := talosdoc.RowsOf(d.Kind) == nil && pastMachinery && !r.at.config.hasKind(d.Kind)
	// What the node holds already, it accepts.
	held := slices.ContainsFunc(r.at.config.documents, func(own talosdoc.Document) bool {
		return own.ID() == d.ID() && yamlnode.Equal(own.Node, d.Node)
	})
	return unknown || target.Minor > runs && !held && refusedOn(runs, d)
}

// legBefore returns what has to be applied on the running Talos. Its config is the active one if nothing has.
func (r *route) legBefore(to condition, phase driver.Phase) (first leg, err error) {
	active, wanted := r.at.config, to.config
	first = configuring(condition{wanted, r.at.release}, phase, -1)
	diff := r.diffTo(wanted)
	switch {
	case r.reading.movesEtcd(active, wanted):
		// Talos checks etcd by its members' addresses.
	case to.version.CompareMinor(r.at.version) < 0:
		// An older installer refuses each kind and field that it does not know, and no table lists all of those.
		first.to.config, err = wanted.with(active.installImage())
		first.rebootFollows = r.at.version.Minor >= newkinds.Since
	case diff.BeforeUpgrade && !diff.Reboot:
		// A new registry may need more, such as a new route.
	default:
		needed := neededWhere(func(rules talosdoc.Rules) bool { return rules.BeforeUpgrade })
		first.to.config, err = r.withInstallerSettings(configFrom(active.parsed.Taking(wanted.parsed, needed)), wanted)
		first.rebootFollows = true
	}
	return first, err
}

var (
	// installDisk lists the two ways in which the main document names one.
	installDisk = []talosdoc.Path{"machine.install.disk", "machine.install.diskSelector"}
	// installCmdline go together: an installer refuses a config that sets both.
	installCmdline = []talosdoc.Path{talosdoc.ExtraKernelArgs, talosdoc.UseImagesCmdline}
)

// neededWhere leaves the install settings to withInstallerSettings.
func neededWhere(chosen func(talosdoc.Rules) bool) []talosdoc.Path {
	return slices.DeleteFunc(talosdoc.PathsWhere(chosen), func(path talosdoc.Path) bool {
		kind, _ := path.Split()
		return kind == talosdoc.InstallKind || slices.Contains(installCmdline, path)
	})
}

// withInstallerSettings returns a config under which an installer does what it would under another: the kernel gets the
// same command line, and there is an install disk. It is in a form that the running Talos accepts.
func (r *route) withInstallerSettings(c, other *config) (*config, error) {
	var paths []talosdoc.Path
	knowsBoth := r.at.version.Minor >= talosdoc.UseImagesCmdline.Row().Since
	if knowsBoth || settingOf(other, talosdoc.UseImagesCmdline) == nil {
		paths = append(paths, installCmdline...)
	}
	if !c.namesDisk() {
		paths = append(paths, installDisk...)
	}
	paths = slices.DeleteFunc(paths, func(path talosdoc.Path) bool {
		return slices.Equal(settingOf(c, path), settingOf(other, path))
	})
	newForm := c.hasKind(talosdoc.InstallKind) || other.hasKind(talosdoc.InstallKind) ||
		c.get("machine.install") == nil || other.get("machine.install") == nil
	switch gainsDisk := !c.namesDisk() && other.namesDisk(); {
	case r.at.version.Minor >= newkinds.Since && newForm && (len(paths) > 0 || gainsDisk):
		// The two forms do not mix, so the whole of it comes.
		taken := configFrom(c.parsed.Taking(other.parsed, []talosdoc.Path{"machine.install", talosdoc.InstallKind}))
		return taken.with(c.installImage())
	case len(paths) == 0:
		return c, nil
	}
	documents := c.documents
	for _, path := range paths {
		documents = documents.With(path, other.get(path))
	}
	return configWith(documents)
}

// settingOf tells apart the values that mean something different to an installer.
func settingOf(c *config, path talosdoc.Path) []string {
	if c.text(path) == "false" {
		return nil
	}
	return scalarsIn(c.get(path))
}

// installImage is for [config.with], so that only the upgrade itself names the new installer.
func (c *config) installImage() map[talosdoc.Path]string {
	return map[talosdoc.Path]string{talosdoc.InstallImage: c.text(talosdoc.InstallImage)}
}

func (c *config) namesDisk() bool {
	return c.text(installDisk[0]) != "" || c.get(installDisk[1]) != nil || c.hasKind(talosdoc.InstallKind)
}
