package clusters

import (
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

// nodeVersion resolves the release of one node.
func (l *loader) nodeVersion(c *Cluster, n *Node, tree *yamltree.Node) {
	resolve := func(own version.Version, ok bool) string {
		if ok {
			return own.String()
		}
		n.inherited = c.VersionOf(*n)
		return n.inherited
	}
	switch {
	case c.Talos != nil:
		n.TalosVersion = resolve(l.talosRelease(tree.Get("talosVersion"), "talosVersion"))
	case c.K3s != nil:
		n.K3sVersion = resolve(l.k3sRelease(tree.Get("k3sVersion"), "k3sVersion"))
	}
}
