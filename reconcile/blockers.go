package reconcile

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// The names that --allow takes for the engine's own blockers and gates.
const (
	allowUnreachable = "unreachable"
	allowQuorum      = "quorum"
	allowWindow      = "window"
	allowHeld        = "held"
	allowPlainCopy   = "unencrypted-snapshot"
)

func (d *draft) block(blocker plan.Blocker) {
	d.plan.Blockers = append(d.plan.Blockers, blocker)
}

// checkNodes keeps unknown apart from unchanged.
func (d *draft) checkNodes() {
	for _, n := range d.nodes {
		switch {
		case n.State != clusters.Present:
		case n.live.Presence == driver.Unreachable:
			d.block(plan.Blocker{
				Name: allowUnreachable, Target: n.Name,
				Message: fmt.Sprintf("%s cannot be read at %s: %s", n.Name, n.Address, n.problem),
				Hint:    "mend the node, or set its state to paused or absent",
			})
		case n.live.Presence == driver.Stranger:
			d.block(plan.Blocker{
				Name: "identity", Target: n.Name, Final: true,
				Message: fmt.Sprintf("the machine at %s is not %s: %s", n.Address, n.Name, n.problem),
				Hint:    "correct the node's address, or the cluster's secrets",
			})
		case n.broken() && !d.view.Founding:
			d.warn("%s is not healthy, and steps on other nodes wait for it: %s", n.Name, n.problem)
		}
	}
	for _, name := range d.unlisted() {
		d.warn("Node %s is not in the spec, and is left alone; to remove it, list it with state: absent", name)
	}

	// With every node blank or unreachable, their own blockers say it all.
	expected := slices.ContainsFunc(d.nodes, func(n *node) bool { return n.live.Presence == driver.Configured })
	unfounded := d.view.Founding || slices.ContainsFunc(d.plan.Blockers, func(b plan.Blocker) bool { return b.Name == "bootstrap" })
	switch {
	case d.view.Kube != nil || !expected || unfounded:
	case d.request.SkipGates:
		d.warn("the Kubernetes API does not answer, so no node is drained and add-ons are not compared")
	default:
		d.block(plan.Blocker{
			Name: "kubernetes-api", Final: true,
			Message: fmt.Sprintf("the Kubernetes API does not answer: %v", d.kubeErr),
			Hint:    "to mend a control plane without it, apply with --node NAME --skip-gates",
		})
	}
}

// checkUnattended lists why the controller would leave the plan to a person.
func (d *draft) checkUnattended() {
	if len(d.tasks) == 0 {
		return
	}
	if d.cluster.Sync.Manual {
		d.needPerson("sync.policy is manual")
	}
	if d.request.Revision != "" && d.request.Revision == d.plan.FailedRevision {
		d.needPerson("this revision has failed once; push a fix, or apply it again yourself")
	}
	for _, task := range d.tasks {
		switch {
		case task.NeedsPerson != "":
			d.needPerson(task.NeedsPerson)
		case task.Action == plan.Remove:
			d.needPerson("it removes a node")
		case task.Action == plan.Bootstrap:
			d.needPerson("it founds a cluster")
		}
		if task.Drift && !d.cluster.Sync.CorrectDrift {
			d.needPerson(task.Target + " was changed outside git, and sync.drift is report")
		}
	}
}

func (d *draft) needPerson(reason string) {
	if !slices.Contains(d.plan.NeedsPerson, reason) {
		d.plan.NeedsPerson = append(d.plan.NeedsPerson, reason)
	}
}

// liftBlockers turns the blockers that a person allowed into warnings.
func (d *draft) liftBlockers() {
	d.plan.Blockers = slices.DeleteFunc(d.plan.Blockers, func(b plan.Blocker) bool {
		lifted := !b.Final && d.request.allows(b.Name)
		if lifted {
			d.warn("allowed by --allow %s: %s", b.Name, b.Message)
		}
		return lifted
	})
}
