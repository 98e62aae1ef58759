package reconcile

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

func (d *draft) describeNodes() {
	busy := map[string]bool{}
	for _, task := range d.Tasks {
		busy[task.Node] = true
	}
	for _, blocker := range d.Blockers {
		busy[blocker.Target] = true
	}
	for _, n := range d.nodes {
		settled := n.State == clusters.Absent || n.running()
		status := plan.Node{
			Name:              n.Name,
			Address:           n.Address,
			Role:              string(n.Role),
			State:             string(n.State),
			Reachable:         n.live.Presence != driver.Unreachable,
			Version:           n.live.Version,
			KubernetesVersion: n.live.KubernetesVersion,
			Healthy:           n.live.Presence == driver.Configured && n.problem == "",
			Problem:           n.problem,
			InSync:            settled && !busy[n.Name],
			Drift:             n.drifted,
			CertificateExpiry: n.live.CertificateExpiry,
		}
		if object := d.view.Nodes[n.kubeName()]; object != nil && object.Status.NodeInfo.KubeletVersion != "" {
			status.KubernetesVersion = object.Status.NodeInfo.KubeletVersion
		}
		d.plan.Nodes = append(d.plan.Nodes, status)
	}
}

// completeTasks adds what no driver decides.
func (d *draft) completeTasks() {
	staying := slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool {
		return n.State == clusters.Absent && d.view.Nodes[n.kubeName()] == nil
	})
	alone := len(staying) == 1 && len(d.view.Nodes) <= 1
	saved := false
	for i := range d.Tasks {
		task := &d.Tasks[i]
		if n := d.byName[task.Node]; n != nil {
			task.Role = string(n.roleIn(*task))
			task.Drift = task.Drift || n.drifted
			task.Unvouched = len(task.Changes) > 0 && (n.marked || n.running() && !d.view.HasAPI())
			if task.Traits().Joins {
				added := plan.Change{Op: plan.Added, Path: "nodes." + n.Name, After: describe(n.Node)}
				task.Changes = slices.Insert(task.Changes, 0, added)
			}
		}
		task.Window = d.waitsForWindow(*task)
		// Evicted pods would have nowhere to go.
		task.Drain = task.Drain && !alone && d.view.HasAPI()
		// One snapshot, before the first risky step, serves the whole run.
		task.Snapshot, saved = task.Snapshot && !saved, saved || task.Snapshot
	}
}

func (d *draft) describeSteps() {
	for _, task := range d.Tasks {
		if task.Changes == nil {
			task.Changes = []plan.Change{}
		}
		d.plan.Steps = append(d.plan.Steps, task.Step)
	}
}

func describe(n clusters.Node) string { return string(n.Role) + " at " + n.Address }

// publish puts the blockers and warnings in the plan. It is the last line of defence for text that
// quotes a node or an API server.
func (d *draft) publish(redactor *redact.Redactor) *Plan {
	p := d.plan
	p.Blockers, p.Warnings = []plan.Blocker{}, []string{}
	for _, warning := range d.Warnings {
		p.Warnings = append(p.Warnings, redactor.Text(warning))
	}
	for _, blocker := range d.Blockers {
		blocker.Message = redactor.Text(blocker.Message)
		p.Blockers = append(p.Blockers, blocker)
	}
	for _, step := range p.Steps {
		for i, loss := range step.Losses {
			step.Losses[i].Target, step.Losses[i].Why = redactor.Text(loss.Target), redactor.Text(loss.Why)
		}
	}
	for i, reason := range p.NeedsPerson {
		p.NeedsPerson[i] = redactor.Text(reason)
	}
	for i := range p.Nodes {
		p.Nodes[i].Problem = redactor.Text(p.Nodes[i].Problem)
	}
	return p
}
