package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// execution is one apply.
type execution struct {
	*draft
	redactor *redact.Redactor
	options  Options
	// outcomes, stages, failures and asBefore have an entry for each task.
	outcomes []plan.Outcome
	stages   []plan.Stage
	failures []*plan.Failure
	asBefore []*asBefore
	// beside has the reports of the steps that ended early, without failing by themselves, beside one that did.
	beside []plan.Failure
	// saved names the snapshot that the run has saved.
	saved string
	// abort ends the run at once, when another takes the Lease.
	abort context.CancelCauseFunc
	lease *kube.Lease
	// endWatch is set with lease.
	endWatch  func()
	recorder  *runlog.Recorder
	keeper    *keeper
	newRecord func() (*runlog.Recorder, *keeper)
}

// Apply plans again and carries that plan out. The first failure stops it. The result is nil
// only if no plan could be made. Cancelling ctx abandons the running step, as a crash would,
// and the next Apply finishes it; Request.Stop is the gentle way.
func (r *Reconciler) Apply(ctx context.Context, request Request) (*Result, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	d, err := r.draft(ctx, request)
	if err != nil {
		return nil, r.redactor.Error(err)
	}
	x := &execution{redactor: r.redactor, options: r.options, abort: abort}
	x.newRecord = func() (*runlog.Recorder, *keeper) { return r.record(ctx, request) }
	x.recorder, x.keeper = x.newRecord()
	// The history tells by the Lease whether a run lives, so it gets the run's end first.
	defer x.releaseLease(ctx)
	x.adopt(d)
	replan := func() (*draft, error) { return r.draft(ctx, request) }
	err = parallel.Try(func() error { return x.apply(ctx, replan) })
	if err == nil && request.Restore != nil && !request.Restore.Abandon {
		r.settleRestore(ctx, request, x.whole().Say)
	}
	result := &Result{Plan: x.plan, Outcomes: x.outcomes, Failures: x.reports()}
	if err != nil {
		err = r.redactor.Error(err)
		result.Error = err.Error()
	}
	x.keep(ctx, result, err)
	return result, err
}

func (x *execution) adopt(d *draft) {
	x.draft = d
	x.recorder.Adopt(d.plan, d.request.partial() || d.revives)
	x.outcomes = slices.Repeat([]plan.Outcome{plan.NotReached}, len(d.Tasks))
	x.stages = slices.Repeat([]plan.Stage{plan.StageGates}, len(d.Tasks))
	x.failures = make([]*plan.Failure, len(d.Tasks))
	x.asBefore = make([]*asBefore, len(d.Tasks))
}

func (x *execution) apply(ctx context.Context, replan func() (*draft, error)) error {
	refresh := func() error {
		d, err := replan()
		if err == nil {
			x.adopt(d)
		}
		return err
	}
	if waited, err := x.resume(ctx); err != nil {
		return err
	} else if waited {
		if err := refresh(); err != nil {
			return err
		}
	}
	if err := x.refusal(); err != nil {
		return err
	}
	if len(x.Tasks) == 0 {
		return x.recordSuccess(ctx)
	}
	if x.request.Approve != nil {
		if err := x.request.Approve(x.plan); err != nil {
			return err
		}
	}
	if x.restore != nil {
		return x.restoreAll(ctx, refresh)
	}
	if x.revives {
		if err := x.revive(ctx); err != nil {
			return err
		}
		d, err := replan()
		if err != nil {
			return err
		}
		// Another plan is another run.
		x.keep(ctx, &Result{Outcomes: x.outcomes}, nil)
		x.recorder, x.keeper = x.newRecord()
		x.keeper.lease.Store(x.lease)
		if x.adopt(d); x.revives {
			return fmt.Errorf("%w: the Kubernetes API comes and goes", ErrPlanChanged)
		}
		return x.apply(ctx, replan)
	}
	if !x.view.Founding {
		if err := x.takeLease(ctx); err != nil {
			return err
		}
		if err := x.confirmPlan(refresh); err != nil {
			return err
		}
		if err := x.recordStart(ctx); err != nil {
			return err
		}
	}
	return x.rollOut(ctx)
}

// confirmPlan plans once more, since another run may have come and gone while a person read the plan.
func (x *execution) confirmPlan(refresh func() error) error {
	approved := x.plan.ID
	if err := refresh(); err != nil {
		return err
	}
	if x.plan.ID != approved || x.awaitsKilledRuns() && len(x.interrupted()) > 0 {
		return fmt.Errorf("%w since it was made; plan again", ErrPlanChanged)
	}
	return x.refusal()
}

// awaitsKilledRuns is false around a restore, which makes nothing of what they left under way.
func (x *execution) awaitsKilledRuns() bool {
	return !x.request.SkipGates && x.restore == nil && x.restoring == nil
}

// resume waits for what a killed run left under way, and reports whether the plan is stale.
func (x *execution) resume(ctx context.Context) (waited bool, err error) {
	if !x.awaitsKilledRuns() {
		return false, nil
	}
	if x.request.Bootstrap && x.view.Kube == nil && len(x.view.Members) > 0 {
		// etcd was bootstrapped, and the API servers are still starting.
		return true, x.takeLease(ctx)
	}
	nodes := x.interrupted()
	if len(nodes) == 0 {
		return false, nil
	}
	if err := x.takeLease(ctx); err != nil {
		return false, err
	}
	return true, x.outwait(ctx, nodes)
}

// refusal says why the plan must not be applied, or is nil.
func (x *execution) refusal() error {
	if id := x.request.PlanID; id != "" && id != x.plan.ID && len(x.plan.Blockers) == 0 {
		return fmt.Errorf("%w: its ID is now %s; review it again", ErrPlanChanged, x.plan.ID)
	}
	return policy.Decide(x.plan, x.request.circumstances()).Reason
}

func (x *execution) takeLease(ctx context.Context) error {
	if x.lease != nil || x.request.SkipGates {
		return nil
	}
	run := x.whole()
	err := driver.Persist(ctx, run, func(_ context.Context, client *kube.Client) (err error) {
		// The Lease outlives this call, so it takes the run's context.
		x.lease, err = client.AcquireLease(ctx, x.options.Holder,
			func(holder string) {
				run.emit(Event{
					Outcome: plan.Running, Message: "waiting to see whether " + holder + " still renews the Lease",
					Awaiting: holder + " to renew the Lease, or to let it expire",
				})
			},
			func(err error) { x.abort(locked(err)) })
		return err
	})
	x.recorder.EndWait(run.index)
	if err == nil {
		x.endWatch = x.watchForRestore(ctx)
		// A restore gives the Lease up after its first step.
		if x.restore == nil {
			x.keeper.lease.Store(x.lease)
		}
	}
	return locked(err)
}

func (x *execution) releaseLease(ctx context.Context) {
	if x.lease != nil {
		x.endWatch()
		x.lease.Release(ctx)
		x.lease = nil
	}
}

// locked turns the news that another run has the Lease into ErrLocked.
func locked(err error) error {
	if held, ok := errors.AsType[*kube.HeldError](err); ok {
		return fmt.Errorf("%w: %w", ErrLocked, held)
	}
	return err
}

// usesKubernetes is false only when a person mends a cluster whose API is down, or restores one.
func (x *execution) usesKubernetes() bool {
	return x.restore == nil && (x.view.Kube != nil || !x.request.SkipGates)
}

// rollOut runs the batches in order.
func (x *execution) rollOut(ctx context.Context) error {
	founding := x.view.Founding
	for first, end := 0, 0; first < len(x.Tasks); first = end {
		end = x.batchEnd(first)
		if founding && x.Tasks[first].Phase != driver.Create {
			founding = false
			if err := x.takeLease(ctx); err != nil {
				return err
			}
			if err := x.recordStart(ctx); err != nil {
				return err
			}
			if err := x.recordJoined(ctx, x.Tasks[:first]); err != nil {
				return err
			}
		}
		if err := x.runBatch(ctx, first, end); err != nil {
			return err
		}
		if !founding {
			if err := x.recordJoined(ctx, x.Tasks[first:end]); err != nil {
				return err
			}
		}
	}
	return x.recordSuccess(ctx)
}

// runBatch runs the tasks side by side, once their gates have passed.
func (x *execution) runBatch(ctx context.Context, first, end int) error {
	if err := x.gate(ctx, first, end); err != nil {
		return err
	}
	failures := make([]error, end-first)
	var running parallel.Group
	for i := first; i < end; i++ {
		running.Go(func() { failures[i-first] = x.step(i).execute(ctx) })
	}
	running.Wait()
	x.explainRest(first, failures)
	err := errors.Join(failures...)
	if err != nil && ctx.Err() == nil && slices.Contains(x.outcomes, plan.Failed) {
		x.recordFailure(ctx)
	}
	return err
}
