package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

type (
	// Run is the record of one apply.
	Run = plan.Run
	// RunStep is how far one step of a run got.
	RunStep = plan.RunStep
	// RunResult is how a run ended, such as "failed".
	RunResult = plan.RunResult
	// Runs is what could be read of a cluster's history.
	Runs = plan.Runs
	// Commit is a revision of the fleet.
	Commit = plan.Commit
	// Starter is who started a run, and Via the way by which they did.
	Starter = plan.Starter
	Via     = plan.Via
)

// Runs returns the cluster's latest runs, whoever started them. It only reads. It does not download those of the known
// runs that have ended, and may leave them out. Beside an error, it returns the runs that this machine could not give
// to the cluster.
func (r *Reconciler) Runs(ctx context.Context, known ...Run) (Runs, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	// In this order, a run that is sent meanwhile is not missed.
	local := r.unsent().read()
	var kept Runs
	client, err := r.distribution.Kubernetes(ctx)
	if err == nil {
		kept, err = client.Runs(ctx, known)
	}
	if err != nil {
		return local, r.redactor.Error(fmt.Errorf("read the history: %w", err))
	}
	return Runs{List: runlog.Merged(local.List, kept.List), Skipped: append(kept.Skipped, local.Skipped...)}, nil
}

// record sets up the run's record, and its way into the history.
func (r *Reconciler) record(ctx context.Context, request Request) (*runlog.Recorder, *keeper) {
	k := &keeper{unsent: r.unsent(), connect: r.distribution.Kubernetes}
	return runlog.New(request.commit(), request.By, request.Progress, func(p *Plan, run Run) {
		k.note(ctx, run)
		if request.Watch != nil {
			request.Watch(p, run)
		}
	}), k
}

// keep ends the run's record, and puts it in the history. Nothing that goes wrong with that fails the run.
func (x *execution) keep(ctx context.Context, result *Result, err error) {
	x.recorder.End(result, err)
	problem := parallel.Try(func() error {
		if err == nil && len(x.Tasks) == 0 && x.view.Kube != nil && x.restoring == nil {
			x.keeper.catchUp(ctx, x.view.Kube)
		}
		return x.keeper.end(ctx, result.Run, x.restore != nil)
	})
	if problem != nil && x.request.Progress != nil {
		message := x.redactor.Text(problem.Error())
		x.request.Progress(Event{Time: time.Now(), Step: -1, Outcome: plan.Running, Message: message})
	}
}
