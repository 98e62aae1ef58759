package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// execute carries out one step whose gates have passed.
func (r *stepRun) execute(ctx context.Context) error {
	task := r.Tasks[r.index]
	err := r.call(ctx, task.Check)
	if err == nil {
		err = r.checkNewPods(ctx, task)
	}
	if err != nil {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return fmt.Errorf("%w: %s was not touched: %w", ErrPlanChanged, task.Target, err)
	}
	started := time.Now()
	r.outcomes[r.index] = plan.Running
	r.enter(plan.StagePrepare)
	r.Say("started")

	// A panic fails the step as an error would, so that the node is still put back.
	err = parallel.Try(func() error { return r.change(ctx, task) })
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, ErrLocked):
		// The cluster is another run's now, so nothing is undone or recorded.
		r.abort(err)
	default:
		err = r.fail(ctx, task, err)
	}
	if err == nil {
		r.outcomes[r.index] = plan.Done
		r.report(plan.Done, "done in "+time.Since(started).Round(100*time.Millisecond).String())
		return nil
	}
	r.outcomes[r.index] = plan.Failed
	r.report(plan.Failed, err.Error())
	return fmt.Errorf("%s %s: %w", task.Action, task.Target, err)
}

// fail undoes a step and reports on it. It returns nil if the spec has given the change up, and the undo has worked.
func (r *stepRun) fail(ctx context.Context, task driver.Task, err error) error {
	// An undo would take the evidence away.
	failure := r.diagnose(ctx, err)
	r.enter(plan.StageUndo)
	aftermath, undoErr := r.retreat(ctx, task, failure.Stage)
	if task.Outdated && aftermath.Fate == plan.Undone {
		return undoErr
	}
	r.enter(failure.Stage)
	r.explain(ctx, failure, aftermath)
	return errors.Join(err, undoErr)
}

// change is the order of every step. Each stage skips what the task does not ask for.
func (r *stepRun) change(ctx context.Context, task driver.Task) error {
	for _, stage := range []func(context.Context, driver.Task) error{
		r.snapshot,
		r.mark,
		r.prepare,
		r.drain,
		r.send,
		r.settle,
		r.release,
	} {
		if err := stage(ctx, task); err != nil {
			return err
		}
	}
	return nil
}

func (r *stepRun) call(ctx context.Context, do driver.Stage) error {
	if do == nil {
		return nil
	}
	return do(ctx, r)
}

// fence proves, just before a write, that no other run has the cluster.
func (r *stepRun) fence(ctx context.Context) error {
	if r.lease == nil {
		return context.Cause(ctx)
	}
	renew := func(ctx context.Context, _ *kube.Client) error { return r.lease.Renew(ctx) }
	return locked(driver.Persist(ctx, r, renew))
}

func (r *stepRun) mark(ctx context.Context, task driver.Task) error {
	if err := r.fence(ctx); err != nil || task.Traits().Resumes {
		return err
	}
	return r.Mark(ctx, func(mark *kube.Mark) {
		mark.Before, mark.After = r.view.Key(task.Before), r.view.Key(task.After)
		mark.Boot, mark.Sent, mark.Undoing = "", time.Time{}, time.Time{}
	})
}

func (r *stepRun) prepare(ctx context.Context, task driver.Task) error {
	r.prepared = true
	return r.call(ctx, task.Prepare)
}

func (r *stepRun) drain(ctx context.Context, task driver.Task) error {
	if !task.Drain || !r.marksNode() {
		return nil
	}
	r.enter(plan.StageDrain)
	r.Say("draining")
	name := r.node().kubeName()
	cordon := func(ctx context.Context, client *kube.Client) error { return client.Cordon(ctx, name) }
	if err := driver.Persist(ctx, r, cordon); err != nil {
		return err
	}
	drain := &kube.Drain{Node: name, MayEnd: r.mayEnd}
	evict := func(ctx context.Context, client *kube.Client) (string, error) {
		remaining, err := client.Evict(ctx, drain)
		if err != nil {
			// kubectl's library keeps only the text of some errors, so none is taken for final.
			return driver.AwaitedAPI(err), nil
		}
		return remaining, nil
	}
	if err := r.poll(ctx, r.cluster.Rollout.DrainTimeout, driver.OverKube(r.Kube, evict)); err != nil {
		return fmt.Errorf("drain: %w", err)
	}
	return nil
}

// send asks for its turn once more, since a pull or a drain may have taken minutes.
func (r *stepRun) send(ctx context.Context, task driver.Task) error {
	r.enter(plan.StageChange)
	if task.Disrupts && r.marksNode() {
		err := r.Await(ctx, r.cluster.Rollout.NodeTimeout, func(ctx context.Context) (string, error) {
			return r.awaitedTurn(ctx, task), nil
		})
		if err != nil {
			return err
		}
		boot := r.distribution.Health(ctx, task.Node).Boot
		if err := r.Mark(ctx, func(mark *kube.Mark) { mark.Boot, mark.Sent = boot, time.Now() }); err != nil {
			return err
		}
	}
	if task.Disrupts || task.Prepare != nil {
		if err := r.fence(ctx); err != nil {
			return err
		}
	}
	r.sent = task.Run != nil
	return r.call(ctx, task.Run)
}

// settle waits until the step is seen done and, on a node, has stayed so for rollout.settle.
// The old process may look ready for a while after a change, and the new one may then crash.
func (r *stepRun) settle(ctx context.Context, task driver.Task) error {
	r.enter(plan.StageSettle)
	rollout := r.cluster.Rollout
	deadline := time.Now().Add(rollout.NodeTimeout)
	if task.Complete != nil {
		if err := r.Await(ctx, rollout.NodeTimeout, task.Done); err != nil {
			return err
		}
		if err := task.Complete(ctx, r); err != nil {
			return err
		}
	}

	watched := r.node() != nil && task.Phase != driver.Create && !task.Traits().Leaves && !r.request.SkipGates
	hold := time.Duration(0)
	if watched && !task.Traits().Instant {
		hold = max(rollout.Settle, firstPoll)
	}
	var since time.Time
	return r.Await(ctx, max(time.Until(deadline), 0)+hold, func(ctx context.Context) (awaiting string, err error) {
		if task.Done != nil {
			awaiting, err = task.Done(ctx)
		}
		if err == nil && awaiting == "" && watched {
			awaiting = awaitedHealth(ctx, r.distribution, []*node{r.node()})
		}
		switch {
		case err != nil || awaiting != "":
			since = time.Time{}
			return awaiting, err
		case since.IsZero():
			since = time.Now()
		}
		if time.Since(since) < hold {
			return fmt.Sprintf("%s to stay healthy for %s", task.Target, hold), nil
		}
		return "", nil
	})
}

// release records the node as we left it, and only then drops the mark that excused its change.
func (r *stepRun) release(ctx context.Context, task driver.Task) error {
	r.enter(plan.StageRelease)
	if r.revives {
		// The step has yet to settle, in the plan that follows.
		return nil
	}
	if err := r.call(ctx, task.Forget); err != nil || !r.marksNode() {
		return err
	}
	err := r.Record(ctx, func(record *kube.Record) {
		switch task.Baseline {
		case driver.NewBaseline:
			record.Nodes[task.Node] = r.view.Key(task.After)
		case driver.NoBaseline:
			delete(record.Nodes, task.Node)
		}
		if task.Traits().Leaves {
			delete(record.Installers, task.Node)
			delete(record.Installed, task.Node)
		}
	})
	if err != nil {
		return err
	}
	return driver.Persist(ctx, r, func(ctx context.Context, client *kube.Client) error {
		return client.Unmark(ctx, r.node().kubeName())
	})
}
