package controller

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

// faultsToAnnounce keeps a node's brief absence from waking anybody.
const faultsToAnnounce = 3

// conclude publishes how a run ended, and queues what follows from it.
func (c *Controller) conclude(ctx context.Context, r *run, p *plan.Plan, record runner.Record) {
	applied := c.applied(r.at, p)
	c.mu.Lock()
	defer c.mu.Unlock()
	k := r.cluster
	k.run = nil
	k.backup.follow(r.spec, record)
	recorded := ""
	if p != nil {
		recorded = p.FailedRevision
	}
	if record.StepFailed() && recorded != r.at.Commit.Hash {
		k.failed = r.at.Commit.Hash
	}
	switch {
	case c.clusters[k.name] != k:
		return
	case errors.Is(record.Err, errNotSelected):
		c.metrics.forget(k.name)
		return
	case r.halted() || ctx.Err() != nil:
		// The next run says where the cluster stands.
		c.queue.AddAfter(k.name, c.soon())
		return
	}
	if mended(p) || !r.at.Repeats(k.files, k.failed) {
		k.failed = ""
	}

	state, message := stateOf(p, record, !mended(p) && r.at.Repeats(k.files, k.failed, recorded))
	switch {
	case state != status.Failed, r.record.RolledOut() && len(r.record.Failures) > 0:
		k.unreported = ""
	case r.record.RolledOut():
		k.unreported = r.record.Error
	}
	if k.unreported != "" {
		message = k.unreported + "\n" + message
	}
	message = runner.Shorten(message)
	if state != k.view.State || message != k.view.Message {
		c.log.Log(ctx, levelOf(state), "cluster is "+string(state),
			"cluster", k.name, "revision", r.at.Commit.Hash, "state", state, "message", message)
	}
	k.view.State, k.view.Message, k.view.Plan = state, message, p
	k.view.Commit, k.view.Applied, k.view.CheckedAt = r.at.Commit, applied, time.Now()
	k.view.CheckDue = k.view.CheckedAt.Add(c.config.DriftInterval)

	c.announceDrift(r, p)
	c.announceFault(r)
	c.requeue(k, record)
}

// applied returns the last commit that a cluster got in full, going by its plan at a revision. The plan may be nil.
func (c *Controller) applied(at *revision, p *plan.Plan) plan.Commit {
	switch {
	case p == nil:
		return plan.Commit{}
	case p.InSync() && p.HeldBy == "", p.AppliedRevision == at.Commit.Hash:
		// The cluster's record takes a commit that changes nothing only after the plan is made.
		return at.Commit
	case p.AppliedRevision == "":
		return plan.Commit{}
	}
	if read, err := runner.ReadRevision(c.source.repo, p.AppliedRevision); err == nil {
		return read.Commit
	}
	return plan.Commit{Hash: p.AppliedRevision}
}

// mended is true for a cluster on which an earlier failure has left no trace.
func mended(p *plan.Plan) bool { return p != nil && p.InSync() && len(policy.Unhealthy(p)) == 0 }

func levelOf(state status.State) slog.Level {
	switch state {
	case status.Error, status.Failed:
		return slog.LevelError
	case status.Blocked, status.Drifted, status.Unhealthy:
		return slog.LevelWarn
	default:
		return slog.LevelInfo
	}
}

// announceDrift notifies once for each target that drifts, until it is back in sync.
func (c *Controller) announceDrift(r *run, p *plan.Plan) {
	if p == nil {
		return
	}
	k, targets := r.cluster, p.DriftedTargets()
	fresh := slices.DeleteFunc(slices.Clone(targets), func(t string) bool { return slices.Contains(k.drifted, t) })
	if len(fresh) > 0 {
		c.notifier.notify(eventDrift, k.name, r.at.Commit, driftMessage(fresh))
	}
	// A blocked plan may not have seen every node, and unknown is not mended.
	if len(p.Blockers) > 0 {
		targets = append(k.drifted, fresh...)
	}
	k.drifted = targets
}

// announceFault notifies once that a cluster cannot be planned or is blocked, until it recovers
// or its files change.
func (c *Controller) announceFault(r *run) {
	k := r.cluster
	if k.view.State != status.Error && k.view.State != status.Blocked {
		k.faults, k.announced = 0, ""
		return
	}
	k.faults++
	if (k.faults >= faultsToAnnounce || r.spec == nil) && k.announced != k.fingerprint {
		k.announced = k.fingerprint
		c.notifier.notify(eventFailure, k.name, r.at.Commit, k.view.Message)
	}
}

func (c *Controller) requeue(k *cluster, record runner.Record) {
	if k.faults > 0 {
		c.queue.AddRateLimited(k.name)
		return
	}
	c.queue.Forget(k.name)
	// The jitter spreads the checks of a fleet that started together.
	delay := wait.Jitter(c.config.DriftInterval*3/4, 1.0/3)
	switch {
	case record.Ending == runner.Interrupted:
		delay = c.soon()
	case errors.Is(record.Err, policy.ErrWindow) && k.view.Plan != nil && !k.view.Plan.NotBefore.IsZero():
		delay = min(delay, max(time.Until(k.view.Plan.NotBefore), c.soon()))
	case k.view.State == status.Waiting, k.view.State == status.Paused, k.view.State == status.Unhealthy:
		delay = min(delay, c.config.Interval)
	}
	c.queue.AddAfter(k.name, delay)

	if !policy.Readiness(k.name, k.view.Plan).Ready {
		return
	}
	for _, later := range c.clusters {
		// One whose run is still on may have asked for this check, and be about to wait.
		mayWait := later.view.State == status.Waiting || (later.run != nil && !later.run.approved)
		if mayWait && slices.Contains(later.after, k.name) {
			c.queue.Add(later.name)
		}
	}
}
