package clusters

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// declared is the release that the spec gives a node.
type declared struct {
	version.Version
	// at is the node's setting, or else the cluster's.
	at  *yamltree.Node
	own bool
}

// checkSkew judges the releases of the nodes that stay. Its messages name no node, so that a group's mistake shows
// once. A plan judges the way there from what runs.
func (l *loader) checkSkew(c *Cluster) {
	product, shared, key := "Talos", c.origin.Get("talos").Get("version"), "talosVersion"
	if c.K3s != nil {
		product, shared, key = "K3s", c.origin.Get("k3s").Get("version"), "k3sVersion"
	}
	byRole := map[Role][]declared{}
	for i, tree := range c.origin.Get("nodes").Items {
		n, d := c.Nodes[i], declared{at: shared}
		if own := tree.Get(key); own.Text() != "" {
			d.at, d.own = own, true
		}
		var err error
		d.Version, err = version.Parse(c.VersionOf(n))
		if err != nil || n.State == Absent || d.at.Text() == "" || l.rejected[d.at] {
			continue
		}
		if byRole[n.Role] = append(byRole[n.Role], d); d.own && c.Talos != nil {
			l.checkOwnTalos(c, d)
		}
	}
	if len(byRole[ControlPlane]) == 0 {
		return
	}
	byMinor := func(a, b declared) int { return a.CompareMinor(b.Version) }
	oldest, newest := slices.MinFunc(byRole[ControlPlane], byMinor), slices.MaxFunc(byRole[ControlPlane], byMinor)
	if version.MinorsApart(oldest.Version, newest.Version) > version.ControlPlaneSpread {
		l.clash(newest, oldest, "move them one minor at a time",
			"control planes would run %s %s and %s, which are more than one minor apart",
			product, oldest.Version, newest.Version)
	} else if c.K3s != nil {
		l.checkAgents(byRole[Worker], oldest, newest)
	}
}

func (l *loader) checkOwnTalos(c *Cluster, d declared) {
	if contract, err := version.Parse(c.Talos.Contract); err == nil && contract.CompareMinor(d.Version) > 0 {
		l.fail(d.at, "upgrade every node first, and move the contract in a later commit",
			"talos.contract %s is newer than talosVersion %s", c.Talos.Contract, d.Version)
	}
	if at := c.origin.Get("kubernetes").Get("version"); at.Text() != "" && !l.rejected[at] {
		l.checkTalosRuns(d.at, d.Version, version.MustParse(c.Kubernetes.Version))
	}
}

// checkAgents holds K3s to Kubernetes's skew policy, since its release is that of the kubelet and the API server.
func (l *loader) checkAgents(agents []declared, oldest, newest declared) {
	for _, agent := range agents {
		switch {
		case agent.CompareMinor(oldest.Version) > 0:
			l.clash(agent, oldest, "a kubelet may not lead any API server, so move every server to the new minor first",
				"an agent would run K3s %s, a newer minor than a server's %s", agent.Version, oldest.Version)
		case version.MinorsApart(agent.Version, newest.Version) > version.KubeletLag:
			l.clash(agent, newest, "upgrade the agent first",
				"an agent would run K3s %s, more than %d minors behind a server's %s",
				agent.Version, version.KubeletLag, newest.Version)
		}
	}
}

// clash reports two releases that do not go together, at one that is a node's own.
func (l *loader) clash(first, second declared, hint, format string, args ...any) {
	if !first.own {
		first, second = second, first
	}
	l.fail(first.at, fmt.Sprintf("%s; %s is set at %s", hint, second.Version, positionOf(second.at)), format, args...)
}
