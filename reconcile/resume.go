package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// sentGrace is how long a node may look untouched after it was asked to go down,
// and how late a trial's timer may fire.
const sentGrace = 5 * time.Second

// revivalGrace is what a run may need between the end of its wait and its undo, to look at the failure.
const revivalGrace = 2 * time.Minute

// addFinishes plans the end of each step that a killed or failed run left marked, unless
// the node's own next step does that.
func (d *draft) addFinishes() {
	if len(d.request.Reboot) > 0 {
		return
	}
	for _, n := range d.nodes {
		if !n.marked || !n.running() {
			continue
		}
		own := d.tasksOn(n.Name)
		soon := slices.ContainsFunc(own, func(t driver.Task) bool {
			return t.Phase <= driver.Nodes && !t.Traits().Instant
		})
		if soon || len(own) > 0 && n.broken() {
			continue
		}
		task := driver.FinishTask(n.Name, plan.Action(n.mark.Action))
		task.Before, task.After = n.live.Live, n.live.Live
		if d.Finish != nil {
			d.Finish(&task)
		}
		d.Add(task)
	}
}

// planRevival plans one step and nothing else, if a killed run may have taken the Kubernetes API down with a change
// that can be undone.
func (d *draft) planRevival() {
	i := slices.IndexFunc(d.Tasks, func(t driver.Task) bool {
		n := d.byName[t.Node]
		return t.Traits().Resumes && t.Phase == driver.Nodes && t.Undo != nil && n.controlPlane() && n.broken()
	})
	if i < 0 || d.view.HasAPI() || d.Rescue || d.request.SkipGates || d.request.partial() || d.Founds() {
		d.Tasks = slices.DeleteFunc(d.Tasks, func(t driver.Task) bool { return t.Outdated })
		return
	}
	task := d.Tasks[i]
	task.Summary += ", or undo it if the Kubernetes API stays down"
	// Once the API answers, an ordinary plan sees the step through, under the Lease.
	task.Complete, task.Done = nil, nil
	d.Tasks, d.Blockers, d.Rescue, d.revives = []driver.Task{task}, nil, true, true
	d.Inputs = append(d.Inputs, "revival")
}

// revive carries that step out.
func (x *execution) revive(ctx context.Context) error {
	run := x.step(0)
	x.Tasks[0].Run = func(ctx context.Context, _ driver.Run) error { return run.awaitAPI(ctx) }
	err := run.execute(ctx)
	switch {
	case err == nil:
		return x.unmarkAsBefore(ctx)
	case ctx.Err() == nil && !x.Tasks[0].Outdated:
		x.recordFailure(ctx)
	}
	return err
}

// awaitAPI has no Lease to ask, so it waits for longer than a run that is still alive would take to begin its own undo.
func (r *stepRun) awaitAPI(ctx context.Context) error {
	timeout := r.cluster.Rollout.NodeTimeout + r.cluster.Rollout.Settle + revivalGrace
	return r.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		client, err := r.Kube(ctx)
		if err == nil {
			_, err = client.Record(ctx)
		}
		if err != nil {
			return driver.AwaitedAPI(err), nil
		}
		return "", nil
	})
}

// regainAPI makes a revival an ordinary run again, so that its failure is recorded.
func (x *execution) regainAPI(ctx context.Context) error {
	x.request.SkipGates = false
	return x.takeLease(ctx)
}

// inFlight says what a killed run's last request may still do to the node, or "".
// Planning over it would repeat the step.
func (n *node) inFlight(health driver.Health, nodeTimeout time.Duration) string {
	mark, now := n.mark, time.Now()
	onTrial := now.Before(mark.TrialUntil.Add(sentGrace))
	cutOffByTrial := !health.Reachable && now.Before(mark.TrialUntil.Add(nodeTimeout))
	mayGoDown := health.Problem != "" || now.Before(mark.Sent.Add(sentGrace))
	switch {
	case !n.marked || n.State == clusters.Paused:
		return ""
	case onTrial, cutOffByTrial:
		return "an interrupted trial on " + n.Name + " to roll back"
	case health.Problem != "" && now.Before(mark.Undoing.Add(nodeTimeout)):
		return n.Name + " to recover from an interrupted undo"
	case now.After(mark.Sent.Add(nodeTimeout)):
		return ""
	case !health.Reachable && n.State == clusters.Present:
		return n.Name + " to come back from an interrupted " + mark.Action
	case health.Reachable && health.Boot == mark.Boot && mayGoDown:
		return n.Name + " to act on an interrupted " + mark.Action
	}
	return ""
}

func (d *draft) interrupted() []*node {
	return slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool {
		return n.inFlight(n.live.Health, d.cluster.Rollout.NodeTimeout) == ""
	})
}

// outwait returns once nothing that a killed run sent is still under way.
func (x *execution) outwait(ctx context.Context, nodes []*node) error {
	rollout := x.cluster.Rollout
	// inFlight ends each wait by its own deadline; this one only backs it up against a wrong clock.
	timeout := 2 * (rollout.NodeTimeout + rollout.TrialTimeout)
	return x.whole().Await(ctx, timeout, func(ctx context.Context) (string, error) {
		for _, n := range nodes {
			if awaiting := n.inFlight(x.distribution.Health(ctx, n.Name), rollout.NodeTimeout); awaiting != "" {
				return awaiting, nil
			}
		}
		return "", nil
	})
}
