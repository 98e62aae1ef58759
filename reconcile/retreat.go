package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// recoveryTimeout is how long a drained node that keeps its change is given to finish a boot.
const recoveryTimeout = 5 * time.Minute

// retreat undoes a step that has failed in a stage, as far as that is safe, and says how it has left the target.
// A healthy node is uncordoned. The error is about that tidying alone.
func (r *stepRun) retreat(ctx context.Context, task driver.Task, failedIn plan.Stage) (plan.Aftermath, error) {
	undoing := r.undo(ctx, task, failedIn)
	aftermath := undoing.Aftermath
	if ctx.Err() == nil {
		aftermath = r.watch(ctx, task, undoing)
	}
	if ctx.Err() != nil {
		if aftermath.Obstacle == plan.Unreachable || undoing.Converged != nil {
			// Each call and each wait has ended at once, which says nothing about the node.
			aftermath = driver.Left(plan.Unreachable, "the run was cut off during the undo").Aftermath
		}
		return aftermath, context.Cause(ctx)
	}
	if aftermath.Obstacle == plan.OneWay && task.Traits().Upgrades && aftermath.Snapshot == "" {
		aftermath.Snapshot = cmp.Or(r.view.Record.Snapshot, r.saved)
	}
	if aftermath.Fate == plan.Undone && aftermath.Healthy {
		r.Say(task.Target + " is as it was before, and healthy")
	}
	return aftermath, r.tidy(ctx, task, aftermath, cmp.Or(undoing.Live, task.Before))
}

func (r *stepRun) undo(ctx context.Context, task driver.Task, failedIn plan.Stage) driver.Undoing {
	resumes := task.Traits().Resumes
	switch {
	case failedIn == plan.StageRelease:
		return driver.Left(plan.Worked, "the change works, and only its record is missing")
	case !resumes && (!r.prepared || task.Undo == nil && !r.sent):
		return driver.Untouched()
	case task.Undo == nil:
		return task.Left()
	}
	switch err := r.beginUndo(ctx); {
	case errors.Is(err, ErrLocked):
		r.abort(err)
		return driver.Left(plan.Overtaken, "another run has taken the cluster's Lease")
	case (err != nil || r.revives) && (resumes || failedIn == plan.StageSettle) &&
		r.distribution.Health(ctx, task.Node).Problem == "":
		// Only this run may be cut off, and another may have seen the step through by now.
		return driver.Left(plan.Unreachable,
			"the Kubernetes API does not answer, and the node shows no fault that the change could have caused")
	}
	return task.Undo(ctx, r)
}

// beginUndo proves that the Lease is still ours, and marks the node. It asks once, since the step may have taken the
// Kubernetes API down.
func (r *stepRun) beginUndo(ctx context.Context) error {
	if r.lease == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	if err := r.lease.Renew(ctx); err != nil {
		return locked(err)
	}
	if client, err := r.Kube(ctx); err == nil && r.marksNode() {
		// Without it, the run after a kill may take a node that is on its way back for a broken one.
		_ = client.Remark(ctx, r.node().kubeName(), func(mark *kube.Mark) { mark.Undoing = time.Now() })
	}
	return nil
}

// watch adds the node's health to what became of the change. A node that has got its former config back has
// rollout.nodeTimeout to recover, and one that we drained and that answers gets time to finish its boot.
func (r *stepRun) watch(ctx context.Context, task driver.Task, undoing driver.Undoing) plan.Aftermath {
	aftermath, rollout := undoing.Aftermath, r.cluster.Rollout
	if r.node() == nil {
		return aftermath
	}
	timeout, hold := min(rollout.NodeTimeout, recoveryTimeout), max(rollout.Settle, firstPoll)
	if undoing.Converged != nil {
		timeout = rollout.NodeTimeout
	}
	var since time.Time
	var awaiting string
	_ = r.Await(ctx, timeout+hold, func(ctx context.Context) (_ string, err error) {
		health, seen := r.look(ctx, task)
		aftermath.Problem, awaiting = health.Problem, ""
		switch {
		case health.Problem != "":
			awaiting = fmt.Sprintf("%s to recover (%s)", task.Node, health.Problem)
		case seen != nil:
			awaiting = driver.AwaitedAPI(seen)
		case undoing.Converged != nil:
			if awaiting, err = undoing.Converged(ctx); err != nil {
				awaiting = err.Error()
			}
		}
		if awaiting != "" {
			if since = (time.Time{}); undoing.Converged != nil || task.Drain && health.Reachable && seen == nil {
				return awaiting, nil
			}
			return "", nil
		}
		if since.IsZero() {
			since = time.Now()
		}
		if aftermath.Healthy = time.Since(since) >= hold; !aftermath.Healthy {
			awaiting = fmt.Sprintf("%s to stay healthy for %s", task.Node, hold)
		}
		return awaiting, nil
	})
	if undoing.Converged != nil && !aftermath.Healthy {
		aftermath.Fate, aftermath.Obstacle = plan.Left, plan.NotRecovered
		aftermath.Why = "the node has got back what it had, but the run waited in vain for " + awaiting
	}
	return aftermath
}

// look reads a node's health, with its Node's where the run has the Kubernetes API. The error says that it had not.
func (r *stepRun) look(ctx context.Context, task driver.Task) (driver.Health, error) {
	health := r.distribution.Health(ctx, task.Node)
	if health.Problem != "" || !r.marksNode() && !r.revives {
		return health, nil
	}
	client, err := r.Kube(ctx)
	if err != nil {
		return health, err
	}
	objects, err := client.Nodes(ctx)
	health.Problem = problemOf(health, objects[r.node().kubeName()])
	return health, err
}

// asBefore is a node that a failed step has left as it found it.
type asBefore struct {
	*node
	live string
}

// tidy leaves the mark to unmarkAsBefore.
func (r *stepRun) tidy(ctx context.Context, task driver.Task, aftermath plan.Aftermath, live string) error {
	if r.revives && aftermath.Healthy {
		if err := r.regainAPI(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var err error
	if aftermath.Fate != plan.Left || aftermath.Obstacle == plan.NotRecovered {
		err = r.call(ctx, task.Forget)
	}
	if !r.marksNode() {
		return err
	}
	name := r.node().kubeName()
	if !aftermath.Healthy {
		if client, err := r.Kube(ctx); err == nil {
			// The next run then has nothing to wait for. It only waits in vain if this is lost.
			_ = client.Remark(ctx, name, func(mark *kube.Mark) { mark.Undoing = time.Time{} })
		}
		return err
	}
	// A step's own check tells that nothing of it is left, such as a staged config.
	clean := aftermath.Fate == plan.Undone ||
		aftermath.Fate == plan.Untouched && !r.node().marked && task.Check != nil && task.Check(ctx, r) == nil
	if clean && err == nil {
		r.asBefore[r.index] = &asBefore{r.node(), live}
	}
	return errors.Join(err, driver.Persist(ctx, r, func(ctx context.Context, client *kube.Client) error {
		return client.Uncordon(ctx, name)
	}))
}

// unmarkAsBefore follows the record of a failure, so that the run after a kill between the two still begins with the
// failed node. Any other mark stays, and brings the next plan back to its node before any other.
func (x *execution) unmarkAsBefore(ctx context.Context) error {
	nodes := slices.DeleteFunc(slices.Clone(x.asBefore), func(n *asBefore) bool { return n == nil })
	if len(nodes) == 0 {
		return nil
	}
	return driver.Persist(ctx, x.whole(), func(ctx context.Context, client *kube.Client) error {
		// The plan may have been made without either.
		record, recordErr := client.Record(ctx)
		masks, masksErr := client.Masks(ctx)
		if err := cmp.Or(recordErr, masksErr); err != nil {
			return err
		}
		for _, n := range nodes {
			// An earlier step's mark may be all that tells its change from a hand edit.
			if (n.marked || x.revives) && record.Nodes[n.Name] != keyed(masks.Key, n.live) {
				continue
			}
			if err := client.Unmark(ctx, n.kubeName()); err != nil {
				return err
			}
		}
		return nil
	})
}
