package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const recoveryTimeout = 5 * time.Minute

// retreat tidies up after a failure. A healthy node is uncordoned. The mark stays unless the
// node is as it was, so that the next plan comes back to this node before any other.
func (r *stepRun) retreat(ctx context.Context, task driver.Task) (plan.Aftermath, error) {
	var undoErr error
	if task.Traits().Undoable {
		undoErr = r.call(ctx, task.Undo)
	}
	if !r.marksNode() || !r.recovers(ctx, task) {
		return plan.Aftermath{Fate: plan.Left}, undoErr
	}
	untouched := undoErr == nil && !r.node().marked && task.Check != nil && task.Check(ctx, r) == nil
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	aftermath := plan.Aftermath{Fate: plan.Left, Healthy: true}
	if untouched {
		aftermath.Fate = plan.Untouched
	}
	return aftermath, errors.Join(undoErr, driver.Persist(ctx, r, func(ctx context.Context, client *kube.Client) error {
		if untouched {
			return client.Unmark(ctx, r.node().kubeName())
		}
		return client.Uncordon(ctx, r.node().kubeName())
	}))
}

// recovers reports whether the node is healthy. One that we drained and that answers, as after
// a rollback, gets time to finish its boot.
func (r *stepRun) recovers(ctx context.Context, task driver.Task) (healthy bool) {
	_ = r.Await(ctx, min(r.cluster.Rollout.NodeTimeout, recoveryTimeout), func(ctx context.Context) (string, error) {
		health := r.distribution.Health(ctx, task.Node)
		if healthy = health.Problem == ""; healthy || !task.Drain || !health.Reachable {
			return "", nil
		}
		return fmt.Sprintf("%s to recover (%s)", task.Node, health.Problem), nil
	})
	return healthy
}
