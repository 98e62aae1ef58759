package reconcile

import (
	"context"
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/plan"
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

// Runs returns the cluster's latest runs, whoever started them. It only reads. It leaves out those of the known runs
// that have ended, and does not download them again.
func (r *Reconciler) Runs(ctx context.Context, known ...Run) (Runs, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var runs Runs
	client, err := r.distribution.Kubernetes(ctx)
	if err == nil {
		runs, err = client.Runs(ctx, known)
	}
	if err != nil {
		return runs, r.redactor.Error(fmt.Errorf("read the history: %w", err))
	}
	return runs, nil
}
