package reconcile

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

// The names that --allow takes for the engine's own blockers and gates.
const (
	allowUnreachable = "unreachable"
	allowQuorum      = "quorum"
	allowWindow      = "window"
	allowHeld        = "held"
	allowPlainCopy   = "unencrypted-snapshot"
)

func (d *draft) blockedBy(name string) bool {
	return slices.ContainsFunc(d.Blockers, func(b plan.Blocker) bool { return b.Name == name })
}

// checkNodes keeps unknown apart from unchanged.
func (d *draft) checkNodes() {
	for _, n := range d.nodes {
		switch {
		case n.State != clusters.Present:
		case n.live.Presence == driver.Unreachable:
			d.Block(plan.Blocker{
				Name: allowUnreachable, Target: n.Name,
				Message: fmt.Sprintf("%s cannot be read at %s: %s", n.Name, n.Address, n.problem),
				Hint:    "mend the node, or set its state to paused or absent",
			})
		case n.live.Presence == driver.Stranger:
			d.Block(plan.Blocker{
				Name: "identity", Target: n.Name, Final: true,
				Message: fmt.Sprintf("the machine at %s is not %s: %s", n.Address, n.Name, n.problem),
				Hint:    "correct the node's address, or the cluster's secrets",
			})
		case n.broken() && !d.view.Founding:
			d.Warn("%s is not healthy, and steps on other nodes wait for it: %s", n.Name, n.problem)
		}
	}
	for _, name := range d.unlisted() {
		d.Warn("Node %s is not in the spec, and is left alone; to remove it, list it with state: absent", name)
	}

	// With every node blank or unreachable, their own blockers say it all.
	expected := slices.ContainsFunc(d.nodes, func(n *node) bool { return n.live.Presence == driver.Configured })
	unfounded := d.view.Founding || d.blockedBy("bootstrap")
	switch {
	case d.view.HasAPI() || !expected || unfounded:
	case d.request.SkipGates:
		d.Warn("the Kubernetes API does not answer, so no node is drained and add-ons are not compared")
	default:
		d.Block(plan.Blocker{
			Name: "kubernetes-api", Final: true,
			Message: fmt.Sprintf("the Kubernetes API does not answer: %v", d.kubeErr),
			Hint:    "to mend a control plane without it, apply with --node NAME --skip-gates",
		})
	}
}

// checkUnattended lists why the plan is left to a person.
func (d *draft) checkUnattended() {
	sync := d.cluster.Sync
	d.needPerson(policy.ForPerson(d.plan, policy.Sync{Manual: sync.Manual, CorrectDrift: sync.CorrectDrift})...)
	for _, task := range d.Tasks {
		d.needPerson(task.NeedsPerson, task.Traits().Person)
	}
}

func (d *draft) needPerson(reasons ...string) {
	for _, reason := range reasons {
		if reason != "" && !slices.Contains(d.plan.NeedsPerson, reason) {
			d.plan.NeedsPerson = append(d.plan.NeedsPerson, reason)
		}
	}
}

// liftBlockers turns the blockers that a person allowed into warnings.
func (d *draft) liftBlockers() {
	d.Blockers = slices.DeleteFunc(d.Blockers, func(b plan.Blocker) bool {
		lifted := !b.Final && d.request.allows(b.Name)
		if lifted {
			d.Warn("allowed by --allow %s: %s", b.Name, b.Message)
		}
		return lifted
	})
}
