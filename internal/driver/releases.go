package driver

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Nodes of one cluster may have different releases of their distribution. This file has what both drivers say to that.

// WarnOfHeldNodes names the nodes whose own release is older than the cluster's, as that of a forgotten canary is.
func (p *Proposal) WarnOfHeldNodes(c *clusters.Cluster) {
	product, section, shared := "Talos", "talos", c.VersionOf(clusters.Node{})
	if c.K3s != nil {
		product, section = "K3s", "k3s"
	}
	held := map[string][]string{}
	for _, n := range c.Nodes {
		own := c.VersionOf(n)
		counts := n.State != clusters.Absent && own != shared
		if counts && version.MustParse(own).Compare(version.MustParse(shared)) < 0 {
			held[own] = append(held[own], n.Name)
		}
	}
	for _, own := range slices.Sorted(maps.Keys(held)) {
		names := plan.Few(held[own], ", ")
		p.Warn("%sVersion holds %s on %s %s, behind %[1]s.version %[5]s", section, names, product, own, shared)
	}
}

// Course is a node's way through a plan, from one release to another.
type Course struct {
	Name string
	// From is nil for a node that joins. For one that the plan leaves as it is, it is To.
	From *version.Version
	To   version.Version
}

// Steps reports whether the node comes to a minor that it does not run, without skipping one. A skip has a blocker of
// its own.
func (c Course) Steps() bool { return c.From == nil || version.MinorsApart(*c.From, c.To) == 1 }

// Spread returns a blocker for each control plane that would come too far from what another runs now. That one may
// stay, or have its turn later.
func Spread(product string, controlPlanes []Course) (blockers []plan.Blocker) {
	for _, c := range controlPlanes {
		i := slices.IndexFunc(controlPlanes, func(other Course) bool {
			return other.From != nil && version.MinorsApart(*other.From, c.To) > version.ControlPlaneSpread
		})
		if i >= 0 && c.Steps() {
			other := controlPlanes[i]
			blockers = append(blockers, plan.Blocker{
				Name: "version-skew", Target: c.Name,
				Message: fmt.Sprintf("%s would run %s %s, more than one minor from the %s of %s",
					c.Name, product, c.To, other.From, other.Name),
				Hint: "bring the control planes to one minor first, in a commit of its own",
			})
		}
	}
	return blockers
}
