package driver

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Downgraded returns the loss in a product's move, if that is to an older minor version.
func Downgraded(product string, from, to version.Version) []plan.Loss {
	if to.CompareMinor(from) >= 0 {
		return nil
	}
	return []plan.Loss{{
		Kind: plan.Downgrade, Target: product + " " + from.MinorString(),
		Why: fmt.Sprintf("%s may not read what it has written", to.MinorString()),
	}}
}

// Mover is a node of the spec, as a move of Kubernetes meets it.
type Mover struct {
	Name, KubeName string
	// Stays says why the plan neither moves nor removes the node, such as "is paused". It is empty if it does.
	Stays string
}

// MoverOf says what a plan does with a node of the spec.
func MoverOf(n clusters.Node, kubeName string, presence Presence) Mover {
	mover := Mover{Name: n.Name, KubeName: kubeName}
	switch {
	case n.State == clusters.Paused:
		mover.Stays = "is paused"
	case n.State == clusters.Present && (presence == Unreachable || presence == Stranger):
		mover.Stays = "cannot be read"
	}
	return mover
}

// Skew returns a blocker for each node that a move of Kubernetes would leave on a version that the rest
// does not support. The nodes are those that the cluster has, whichever of them the spec lists.
// oldest and newest bound the versions that the spec gives the API servers.
func (v View) Skew(from, oldest, newest version.Version, listed []Mover) (blockers []plan.Blocker) {
	nodes := map[string]Mover{}
	unlisted := func(name string) { nodes[name] = Mover{Name: name, KubeName: name, Stays: "is not in the spec"} }
	for name := range v.Nodes {
		unlisted(name)
	}
	for _, member := range v.Members {
		unlisted(member.Node)
	}
	for _, n := range listed {
		_, byName := nodes[n.Name]
		if _, byObject := nodes[n.KubeName]; byName || byObject {
			delete(nodes, n.KubeName)
			nodes[n.Name] = n
		}
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if n := nodes[name]; n.Stays != "" {
			if problem := v.skewOf(n, from, oldest, newest); problem != "" {
				blockers = append(blockers, plan.Blocker{
					Name: "version-skew", Target: name, Message: fmt.Sprintf("%s %s, so %s", name, n.Stays, problem),
					Hint: "list it with state: present so that it moves too, or with state: absent",
				})
			}
		}
	}
	return blockers
}

// skewOf says what is wrong with a node that stays as it is, or "".
func (v View) skewOf(n Mover, from, oldest, newest version.Version) string {
	controlPlane := slices.ContainsFunc(v.Members, func(m Member) bool { return m.Node == n.Name })
	// A node that reports no version is taken to run what the others do.
	runs := from
	if object := v.Nodes[n.KubeName]; object != nil {
		_, labelled := object.Labels[nodemeta.ControlPlaneLabel]
		controlPlane = controlPlane || labelled
		if reported, err := version.Parse(object.Status.NodeInfo.KubeletVersion); err == nil {
			runs = reported
		}
	}
	switch lag := newest.Minor - runs.Minor; {
	case lag < 0, runs.Minor > oldest.Minor && !controlPlane:
		return fmt.Sprintf("its kubelet %s would lead the API servers", runs.MinorString())
	case runs.Minor < oldest.Minor && controlPlane:
		return fmt.Sprintf("its API server %s would fall behind the kubelets", runs.MinorString())
	case lag > version.KubeletLag:
		return fmt.Sprintf("its kubelet %s would trail the API servers by %d minor versions", runs.MinorString(), lag)
	}
	return ""
}
