package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// draft is a plan together with the means to carry it out: tasks[i] does plan.Steps[i].
type draft struct {
	*survey
	cluster *clusters.Cluster
	request Request
	plan    *Plan
	tasks   []driver.Task
}

// Plan reads the cluster and says what Apply would do. It changes nothing.
// A node that cannot be read is a blocker in the plan, not an error.
func (r *Reconciler) Plan(ctx context.Context, request Request) (*Plan, error) {
	d, err := r.draft(ctx, request)
	if err != nil {
		return nil, r.redactor.Error(err)
	}
	return d.plan, nil
}

func (r *Reconciler) draft(ctx context.Context, request Request) (*draft, error) {
	if err := r.checkNodeNames(request); err != nil {
		return nil, err
	}
	s, err := r.survey(ctx, request)
	if err != nil {
		return nil, err
	}
	proposal, err := r.propose(ctx, s, request)
	if err != nil {
		return nil, err
	}
	record := s.view.Record
	d := &draft{survey: s, cluster: r.cluster, request: request, tasks: proposal.Tasks, plan: &Plan{
		Name:              r.cluster.Folder,
		Revision:          request.Revision,
		Blockers:          append([]plan.Blocker{}, proposal.Blockers...),
		Warnings:          append([]string{}, proposal.Warnings...),
		Steps:             []plan.Step{},
		Paused:            record.Paused,
		HeldBy:            record.HeldBy,
		AppliedRevision:   record.AppliedRevision,
		FailedRevision:    record.FailedRevision,
		CertificateExpiry: proposal.CertificateExpiry,
	}}

	for _, warning := range r.warnings {
		d.warn("%s: %s", warning.Position, warning.Message)
	}
	d.addFinishes(proposal.Converged)
	d.addReadyWait(r.distribution)
	d.describeNodes()
	d.checkNodes()
	d.keepChosenNodes()
	d.order()
	d.describeSteps()
	d.checkQuorum()
	d.checkSnapshots(r.options)
	d.checkWindows(time.Now())
	d.checkUnattended()
	d.liftBlockers()
	d.plan.ID = r.planID(d, proposal.Inputs)
	r.scrub(d.plan)
	return d, nil
}

func (r *Reconciler) checkNodeNames(request Request) error {
	for _, name := range slices.Concat(request.Nodes, request.Reboot) {
		i := slices.IndexFunc(r.cluster.Nodes, func(n clusters.Node) bool { return n.Name == name })
		if i < 0 {
			return fmt.Errorf("cluster %s has no node %q", r.cluster.Folder, name)
		}
		if state := r.cluster.Nodes[i].State; state != clusters.Present && slices.Contains(request.Reboot, name) {
			return fmt.Errorf("node %s has state: %s, so it is not rebooted", name, state)
		}
	}
	return nil
}

// propose joins the distribution's proposal and the add-ons'.
func (r *Reconciler) propose(ctx context.Context, s *survey, request Request) (driver.Proposal, error) {
	all, err := s.observation.Propose(ctx, s.view)
	if err != nil || request.partial() {
		return all, err
	}
	s.view.Founding = slices.ContainsFunc(all.Tasks, func(t driver.Task) bool { return t.Action == plan.Bootstrap })
	addOns, err := r.addOns.Propose(ctx, s.view)
	if err != nil {
		// A blocker, not an error, so that the nodes' status and changes still show.
		all.Blockers = append(all.Blockers, plan.Blocker{Name: "add-ons", Final: true, Message: err.Error()})
		return all, context.Cause(ctx)
	}
	all.Tasks = append(all.Tasks, addOns.Tasks...)
	all.Blockers = append(all.Blockers, addOns.Blockers...)
	all.Warnings = append(all.Warnings, addOns.Warnings...)
	all.Inputs = append(all.Inputs, addOns.Inputs...)
	return all, nil
}

// partial reports whether the request leaves part of the spec aside.
func (r Request) partial() bool {
	return len(r.Nodes) > 0 || len(r.Reboot) > 0
}

func (r Request) allows(name string) bool {
	return slices.Contains(r.Allow, name)
}

func (d *draft) tasksOn(name string) []driver.Task {
	var tasks []driver.Task
	for _, task := range d.tasks {
		if task.Node == name {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

func (d *draft) describeNodes() {
	busy := map[string]bool{}
	for _, task := range d.tasks {
		busy[task.Node] = true
	}
	for _, blocker := range d.plan.Blockers {
		busy[blocker.Target] = true
	}
	for _, n := range d.nodes {
		settled := n.State == clusters.Absent || n.State == clusters.Present && n.live.Presence == driver.Configured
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
		}
		if object := d.view.Nodes[n.kubeName()]; object != nil && object.Status.NodeInfo.KubeletVersion != "" {
			status.KubernetesVersion = object.Status.NodeInfo.KubeletVersion
		}
		d.plan.Nodes = append(d.plan.Nodes, status)
	}
}

func (d *draft) describeSteps() {
	staying := slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool {
		return n.State == clusters.Absent && d.view.Nodes[n.kubeName()] == nil
	})
	alone := len(staying) == 1 && len(d.view.Nodes) <= 1
	saved := false
	for i := range d.tasks {
		task := &d.tasks[i]
		if n := d.byName[task.Node]; n != nil {
			task.Role = string(n.Role)
			task.Drift = task.Drift || n.drifted
		}
		// Evicted pods would have nowhere to go.
		task.Drain = task.Drain && !alone && d.view.Kube != nil
		// One snapshot, before the first risky step, serves the whole run.
		task.Snapshot, saved = task.Snapshot && !saved, saved || task.Snapshot
		if task.Changes == nil {
			task.Changes = []plan.Change{}
		}
		d.plan.Steps = append(d.plan.Steps, task.Step)
	}
}

func (d *draft) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(d.plan.Warnings, text) {
		d.plan.Warnings = append(d.plan.Warnings, text)
	}
}

// unlisted names the Node objects that the spec does not know.
func (d *draft) unlisted() []string {
	others := maps.Clone(d.view.Nodes)
	for _, n := range d.nodes {
		delete(others, n.kubeName())
	}
	return slices.Sorted(maps.Keys(others))
}

// scrub is the last line of defence for text that quotes a node or an API server.
func (r *Reconciler) scrub(p *Plan) {
	for i := range p.Warnings {
		p.Warnings[i] = r.redactor.Text(p.Warnings[i])
	}
	for i := range p.Blockers {
		p.Blockers[i].Message = r.redactor.Text(p.Blockers[i].Message)
	}
	for i := range p.Nodes {
		p.Nodes[i].Problem = r.redactor.Text(p.Nodes[i].Problem)
	}
}
