package clusters

import (
	"cmp"
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// VersionOf returns the release of Talos or K3s that a node should run: its own, or else the cluster's.
// A node without its own follows the cluster's, also if a program changes that after Load.
func (c *Cluster) VersionOf(n Node) string {
	var own, shared string
	switch {
	case c.Talos != nil:
		own, shared = n.TalosVersion, c.Talos.Version
	case c.K3s != nil:
		own, shared = n.K3sVersion, c.K3s.Version
	}
	if own == "" || own == n.inherited {
		return shared
	}
	return own
}

// VersionPosition returns where the spec gives the node a release of its own. It is false if it gives none.
func (n Node) VersionPosition() (Position, bool) { return n.versionAt, n.versionAt != Position{} }

// VersionField names the field to change for a node's release: the node's setting if that differs from the cluster's.
func (c *Cluster) VersionField(n Node) string {
	section := "talos"
	if c.K3s != nil {
		section = "k3s"
	}
	if c.VersionOf(n) != c.VersionOf(Node{}) {
		return section + "Version"
	}
	return section + ".version"
}

// Versions returns each release that VersionOf gives a node which is not absent, oldest first. With roles, only their
// nodes count. Without any such node, it returns the cluster's.
func (c *Cluster) Versions(roles ...Role) []string {
	releases := map[string]version.Version{}
	for _, n := range c.Nodes {
		release := c.VersionOf(n)
		counts := n.State != Absent && (len(roles) == 0 || slices.Contains(roles, n.Role))
		if _, seen := releases[release]; counts && !seen {
			releases[release], _ = version.Parse(release)
		}
	}
	if len(releases) == 0 {
		return []string{c.VersionOf(Node{})}
	}
	return slices.SortedFunc(maps.Keys(releases), func(a, b string) int {
		return cmp.Or(releases[a].Compare(releases[b]), cmp.Compare(a, b))
	})
}

// KubernetesVersions is Versions for Kubernetes. On K3s these are the releases of K3s, and on Talos there is one.
func (c *Cluster) KubernetesVersions(roles ...Role) []string {
	if c.K3s != nil {
		return c.Versions(roles...)
	}
	return []string{c.Kubernetes.Version}
}

// nodeVersion resolves the release of one node.
func (l *loader) nodeVersion(c *Cluster, n *Node, tree *yamltree.Node) {
	if c.Talos == nil && c.K3s == nil {
		return
	}
	field, key, read := &n.TalosVersion, "talosVersion", l.talosRelease
	if c.K3s != nil {
		field, key, read = &n.K3sVersion, "k3sVersion", l.k3sRelease
	}
	if own, ok := read(tree.Get(key), key); ok {
		*field, n.versionAt = own.String(), positionOf(tree.Get(key))
	} else {
		n.inherited = c.VersionOf(*n)
		*field = n.inherited
	}
}
