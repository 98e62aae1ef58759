package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// faultsToAnnounce keeps a node's brief absence from waking anybody.
const faultsToAnnounce = 3

// conclude publishes how a run ended, and queues what follows from it.
func (c *Controller) conclude(r *run, p *plan.Plan, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := r.cluster
	k.run = nil
	if r.stepFailed() && (p == nil || p.FailedRevision != r.at.commit.Hash) {
		k.failed = r.at.commit.Hash
	}
	switch {
	case c.clusters[k.name] != k:
		return
	case errors.Is(err, errNotSelected):
		c.metrics.forget(k.name)
		return
	case isAny(err, reconcile.ErrStopped, context.Canceled) || (r.halted() && r.approved == nil):
		// The next run says where the cluster stands.
		c.queue.AddAfter(k.name, c.soon())
		return
	}
	if !c.failedBefore(r, nil) || (p != nil && p.InSync() && unhealthy(p) == "") {
		k.failed = ""
	}

	state, message := judge(p, err, c.failedBefore(r, p))
	if state == status.Failed && r.rollout != nil && r.rollout.Error != "" {
		message = r.rollout.Error + "\n" + message
	} else if state == status.Failed && k.view.State == status.Failed {
		message = k.view.Message
	}
	message = shorten(message)
	if state != k.view.State || message != k.view.Message {
		c.log.Log(context.Background(), levelOf(state), "cluster is "+string(state),
			"cluster", k.name, "revision", r.at.commit.Hash, "state", state, "message", message)
	}
	k.view.State, k.view.Message, k.view.Plan = state, message, p
	k.view.Commit, k.view.CheckedAt = r.at.commit, time.Now()

	c.announceDrift(r, p)
	c.announceFault(r)
	c.requeue(k, err)
}

// judge sums up a cluster's plan, which may be nil, and the error that came with it.
func judge(p *plan.Plan, err error, failed bool) (status.State, string) {
	switch {
	case failed && (p == nil || !p.InSync() || unhealthy(p) != ""):
		return status.Failed, "the rollout failed: to try again, commit a change to this cluster or an empty commit, or run apply"
	case p == nil:
		return status.Error, fmt.Sprint(err)
	case p.Paused != "":
		return status.Paused, p.Paused
	case p.HeldBy != "":
		return status.Held, "held by pull request " + p.HeldBy
	case len(p.Blockers) > 0:
		lines := make([]string, len(p.Blockers))
		for i, b := range p.Blockers {
			lines[i] = strings.TrimPrefix(b.Target+": ", ": ") + b.Message
		}
		return status.Blocked, strings.Join(lines, "\n")
	case isAny(err, errWaiting, reconcile.ErrLocked, reconcile.ErrWindow, reconcile.ErrPlanChanged):
		return status.Waiting, err.Error()
	case err != nil && !errors.Is(err, reconcile.ErrNeedsPerson):
		return status.Error, err.Error()
	case p.InSync():
		return status.InSync, unhealthy(p)
	case p.Drifted():
		return status.Drifted, "changed outside git: " + strings.Join(driftedTargets(p), ", ")
	case len(p.NeedsPerson) > 0:
		return status.OutOfSync, strings.Join(p.NeedsPerson, "\n")
	case len(p.Steps) > 0:
		return status.OutOfSync, "steps remain after the rollout"
	default:
		return status.OutOfSync, "a node is paused"
	}
}

func levelOf(state status.State) slog.Level {
	switch state {
	case status.Error, status.Failed:
		return slog.LevelError
	case status.Blocked, status.Drifted:
		return slog.LevelWarn
	default:
		return slog.LevelInfo
	}
}

func unhealthy(p *plan.Plan) string { return strings.Join(unhealthyNodes(p), "; ") }

// unhealthyNodes describes the nodes that should be healthy and are not.
func unhealthyNodes(p *plan.Plan) []string {
	var nodes []string
	for _, n := range p.Nodes {
		if !n.Healthy && n.State == "present" {
			nodes = append(nodes, n.Name+": "+n.Problem)
		}
	}
	return nodes
}

func driftedTargets(p *plan.Plan) []string {
	var targets []string
	for _, s := range p.Steps {
		if s.Drift && !slices.Contains(targets, s.Target) {
			targets = append(targets, s.Target)
		}
	}
	return targets
}

// announceDrift notifies once for each target that drifts, until it is back in sync.
func (c *Controller) announceDrift(r *run, p *plan.Plan) {
	if p == nil {
		return
	}
	k, targets := r.cluster, driftedTargets(p)
	fresh := slices.DeleteFunc(slices.Clone(targets), func(t string) bool { return slices.Contains(k.drifted, t) })
	if len(fresh) > 0 {
		c.notifier.notify(eventDrift, k.name, r.at.commit, "changed outside git: "+strings.Join(fresh, ", "))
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
		c.notifier.notify(eventFailure, k.name, r.at.commit, k.view.Message)
	}
}

func (c *Controller) requeue(k *cluster, err error) {
	if k.faults > 0 {
		c.queue.AddRateLimited(k.name)
		return
	}
	c.queue.Forget(k.name)
	// The jitter spreads the checks of a fleet that started together.
	delay := wait.Jitter(c.config.DriftInterval*3/4, 1.0/3)
	switch {
	case isAny(err, reconcile.ErrLocked, reconcile.ErrPlanChanged):
		delay = c.soon()
	case errors.Is(err, reconcile.ErrWindow) && k.view.Plan != nil && !k.view.Plan.NotBefore.IsZero():
		delay = min(delay, max(time.Until(k.view.Plan.NotBefore), c.soon()))
	case k.view.State == status.Waiting || k.view.State == status.Paused:
		delay = min(delay, c.config.Interval)
	}
	c.queue.AddAfter(k.name, delay)

	if shortfall(k.view.Plan) != "" {
		return
	}
	for _, later := range c.clusters {
		// One whose run is still on may have asked for this check, and be about to wait.
		if slices.Contains(later.after, k.name) && (later.view.State == status.Waiting || (later.run != nil && later.run.approved == nil)) {
			c.queue.Add(later.name)
		}
	}
}

// shorten bounds a message that is kept or sent.
func shorten(text string) string { return shortenTo(text, 4000) }

func shortenTo(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
