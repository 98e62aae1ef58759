package reconcile

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/ranges"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

func (d *draft) blockedBy(name string) bool {
	return plan.HasBlocker(d.Blockers, name)
}

// checkNodes keeps unknown apart from unchanged.
func (d *draft) checkNodes() {
	var problems []string
	unwell := map[string][]string{}
	for _, n := range d.nodes {
		switch {
		case n.State != clusters.Present:
		case n.live.Presence == driver.Unreachable:
			d.Block(d.unreachableBlocker(n))
		case n.live.Presence == driver.Stranger:
			d.Block(strangerBlocker(n))
		case n.broken() && !d.view.Founding:
			if unwell[n.problem] == nil {
				problems = append(problems, n.problem)
			}
			unwell[n.problem] = append(unwell[n.problem], n.Name)
		}
	}
	for _, problem := range problems {
		if names := unwell[problem]; len(names) == 1 {
			d.Warn("%s is not healthy, and steps on other nodes wait for it: %s", names[0], problem)
		} else {
			d.Warn("%s are not healthy, and steps on other nodes wait for them; on each: %s",
				plan.Few(names, ", "), problem)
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
		d.Block(d.apiBlocker())
	}
}

// apiBlocker advises commands that no comment takes, so it says where they are run.
func (d *draft) apiBlocker() plan.Blocker {
	var all, lost, broken []string
	for _, n := range d.nodes {
		if n.State == clusters.Absent || !n.controlPlane() {
			continue
		}
		if all = append(all, n.Name); n.live.Presence == driver.Unreachable {
			lost = append(lost, n.Name)
		} else if n.broken() {
			broken = append(broken, n.Name)
		}
	}
	blocker := plan.Blocker{Name: "kubernetes-api", Final: true}
	restore := fmt.Sprintf("%q", "gitopsctl restore "+d.cluster.Folder)
	blocker.Message = fmt.Sprintf("the Kubernetes API does not answer: %v", kube.Cause(d.kubeErr))
	switch {
	case len(lost) > 0 && 2*len(lost) >= len(all):
		blocker.Hint = fmt.Sprintf("etcd has no quorum without %s, so start there; if the quorum is gone for good, "+
			"run %s at a terminal", plan.Few(lost, ", "), restore)
	case len(broken) == 0 && len(lost) == 0:
		blocker.Hint = fmt.Sprintf("the control planes say that they are healthy, so check the way from here to "+
			"their API; to change a node without it, run %q at a terminal", d.mendCommand("NAME"))
	default:
		blocker.Hint = fmt.Sprintf("to mend a control plane without it, correct the spec and run %q at a terminal; "+
			"if etcd has lost its quorum or its data for good, run %s there",
			d.mendCommand(slices.Concat(broken, lost)[0]), restore)
	}
	return blocker
}

func (d *draft) mendCommand(node string) string {
	return "gitopsctl apply " + d.cluster.Folder + " --node " + node + " --skip-gates"
}

func (d *draft) unreachableBlocker(n *node) plan.Blocker {
	hint := "mend the node, or set its state to paused or absent"
	answers := func(n *node) bool { return n.live.Presence != driver.Unreachable }
	if !slices.ContainsFunc(d.nodes, answers) {
		hint = "no node answers: check the addresses in the spec, the way from here to them, and that they are on"
	}
	return plan.Blocker{
		Name: allowUnreachable, Target: n.Name,
		Message: fmt.Sprintf("%s cannot be read at %s: %s", n.Name, n.Address, n.problem),
		Hint:    cmp.Or(n.live.Hint, hint),
	}
}

func strangerBlocker(n *node) plan.Blocker {
	return plan.Blocker{
		Name: "identity", Target: n.Name, Final: true,
		Message: fmt.Sprintf("the machine at %s is not %s: %s", n.Address, n.Name, n.problem),
		Hint:    cmp.Or(n.live.Hint, "correct the node's address, or the cluster's secrets"),
	}
}

// checkRoom stops nodes from joining that would get no range for their Pods.
func (d *draft) checkRoom() {
	if !d.Has(func(t driver.Task) bool { return t.Traits().Joins }) {
		return
	}
	if full := ranges.Outgrown(d.cluster, cilium.TakesNodeRanges(d.cluster)); full != nil {
		d.Block(plan.Blocker{Name: "pod-range", Message: full.Message, Hint: full.Hint})
	}
}

func (d *draft) unreachable() []*node {
	return slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool {
		return n.State != clusters.Present || n.live.Presence != driver.Unreachable
	})
}

// excuseUnreachable lets a plan that touches no node run while one is down. That node's own changes wait for it.
func (d *draft) excuseUnreachable() {
	needsNodes := func(t driver.Task) bool { return !t.Traits().OnlyObjects || t.Phase == driver.SystemManifests }
	if len(d.Tasks) == 0 || d.Has(needsNodes) {
		return
	}
	d.Blockers = slices.DeleteFunc(d.Blockers, func(b plan.Blocker) bool {
		if b.Name == allowUnreachable {
			d.Warn("%s; no step needs it, and whether it is in sync is not known", b.Message)
		}
		return b.Name == allowUnreachable
	})
}

// checkBaselines takes a difference that nothing accounts for as a hand edit.
func (d *draft) checkBaselines() {
	noted := map[string]bool{}
	for i, task := range d.Tasks {
		n := d.byName[task.Node]
		if n == nil || !n.unaccounted || noted[n.Name] || task.Baseline != driver.NewBaseline || task.Traits().Resumes {
			continue
		}
		noted[n.Name] = true
		d.Tasks[i].Losses = append(task.Losses, plan.Loss{
			Kind: plan.LostHandEdit, Target: n.Name,
			Why: "there is no baseline, so what differs from the spec may be a hand edit",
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
