package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// SetVersions takes what each node runs of a distribution, "talos" or "k3s". The cluster gets the commonest
// version, or the oldest of those, since a canary is ahead. Every other node gets one of its own.
// If check then fails, as it does for versions too far apart, all get the newest.
func (d *Draft) SetVersions(distribution string, running []string, check func() error) error {
	versions, count := make([]version.Version, len(running)), map[version.Version]int{}
	for i, text := range running {
		var err error
		if versions[i], err = version.Parse(text); err != nil {
			return fmt.Errorf("%s: %w", d.Nodes[i].Name.Value, err)
		}
		count[versions[i]]++
	}
	usual := slices.MinFunc(versions, func(a, b version.Version) int { return cmp.Or(count[b]-count[a], a.Compare(b)) })
	yamlnode.Set(d.Spec, yamlnode.String(usual.String()), distribution, "version")
	restore := d.snapshot()
	names := d.setOwnVersions(distribution, versions)
	if err := check(); err == nil || len(names) == 0 {
		d.noteOwnVersions(distribution, names)
		return err
	}
	restore()
	newest := slices.MaxFunc(versions, version.Compare)
	yamlnode.Set(d.Spec, yamlnode.String(newest.String()), distribution, "version")
	d.Note("a spec may not have the nodes' versions side by side; %s.version is the newest, "+
		"so the first plan upgrades the others", distribution)
	return check()
}

// setOwnVersions sets the versions that are not the cluster's, and returns the names of their nodes.
func (d *Draft) setOwnVersions(distribution string, versions []version.Version) (names []string) {
	for i, node := range d.Nodes {
		if own := versions[i].String(); own != yamlnode.Text(d.Spec, distribution, "version") {
			yamlnode.Set(node.Settings, yamlnode.String(own), distribution+"Version")
			names = append(names, node.Name.Value)
		}
	}
	return names
}

func (d *Draft) noteOwnVersions(distribution string, names []string) {
	if len(names) > 0 {
		d.Note("the nodes differ in version, so these have a %[1]sVersion; take it out to have them follow "+
			"%[1]s.version: %[2]s", distribution, strings.Join(names, ", "))
	}
}

// FollowInstallers gives a talosVersion to the nodes whose patches name the installer of another release than
// the others have. It leaves a draft as it is if that would not render the same configs.
func (d *Draft) FollowInstallers(configs []Config) {
	versions := make([]version.Version, len(configs))
	for i, c := range configs {
		var named bool
		if versions[i], named = c.InstallerRelease(); !named {
			versions[i] = version.MustParse(yamlnode.Text(d.Spec, "talos", "version"))
		}
	}
	// One tag for all is a patch that was left behind, and says nothing of what runs.
	if len(slices.Compact(slices.Clone(versions))) == 1 {
		return
	}
	restore := d.snapshot()
	if names := d.setOwnVersions("talos", versions); d.expect(configs) == nil {
		d.noteOwnVersions("talos", names)
	} else {
		restore()
	}
}

// seenBy returns the draft for spelling what some nodes share. To a node, ${{ talos.version }} is its own version,
// so it stands for none if they differ in that.
func (d *Draft) seenBy(nodes []*Node) *Draft {
	var versions []string
	for _, node := range nodes {
		own := yamlnode.Text(node.Settings, "talosVersion")
		versions = append(versions, cmp.Or(own, yamlnode.Text(d.Spec, "talos", "version")))
	}
	if len(slices.Compact(versions)) > 1 {
		versions[0] = ""
	}
	seen := *d
	seen.Spec = yamlnode.Clone(d.Spec)
	yamlnode.Set(seen.Spec, yamlnode.String(versions[0]), "talos", "version")
	return &seen
}
