package controller

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const (
	// freshTip is how old the last look at the branch may be when a rollout starts.
	freshTip = 2 * time.Second
	// lookTimeout bounds that look, so that a hanging git server holds no rollout up for long.
	lookTimeout = 10 * time.Second
)

var (
	errWaiting      = errors.New("waiting")
	errFailedBefore = errors.New("the rollout of these files has failed before")
)

// approve holds the controller's own reasons against a plan that the engine would carry out.
func (c *Controller) approve(ctx context.Context, r *run, p *plan.Plan) error {
	r.leaveLane()
	if len(p.Steps) > 0 {
		if c.failedBefore(r, p) {
			return errFailedBefore
		}
		if err := c.confirmTip(ctx, p); err != nil {
			return err
		}
		if err := c.awaitEarlier(ctx, r, p); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.halted() {
		return reconcile.ErrStopped
	}
	r.approved = p
	return nil
}

// failedBefore keeps a commit for some other cluster from retrying this one's failed rollout.
func (c *Controller) failedBefore(r *run, p *plan.Plan) bool {
	stands := func(failed string) bool {
		return failed == r.at.commit.Hash || (failed != "" && !r.at.empty && c.source.sameFiles(failed, r.at, r.cluster.files))
	}
	return stands(r.cluster.failed) || (p != nil && stands(p.FailedRevision))
}

// confirmTip keeps the controller from undoing a commit that a person applied before it was
// polled. If the branch has moved on, the refresh halts the run.
func (c *Controller) confirmTip(ctx context.Context, p *plan.Plan) error {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	if _, err := c.source.refresh(ctx, freshTip); err == nil || p.AppliedRevision == "" {
		return nil
	}
	if _, err := c.source.repo.Commit(p.AppliedRevision); err != nil {
		return fmt.Errorf("%w for the repository: the cluster is at %.12s, which has not been fetched", errWaiting, p.AppliedRevision)
	}
	return nil
}

// awaitEarlier refuses a rollout until each cluster that the spec names under "after" has the
// same commit and is healthy. Mending a cluster that has these files already waits for nobody.
func (c *Controller) awaitEarlier(ctx context.Context, r *run, p *plan.Plan) error {
	if len(r.spec.After) == 0 || c.source.sameFiles(p.AppliedRevision, r.at, r.spec.Files) {
		return nil
	}
	var reasons []string
	for _, name := range r.spec.After {
		if reason := c.notReady(ctx, r.at, name); reason != "" {
			reasons = append(reasons, fmt.Sprintf("%s, which %s", name, reason))
		}
	}
	if len(reasons) > 0 {
		return fmt.Errorf("%w for %s", errWaiting, strings.Join(reasons, "; and for "))
	}
	return nil
}

// notReady says what keeps a cluster from counting as done with a revision, or returns "".
func (c *Controller) notReady(ctx context.Context, at *revision, name string) string {
	c.mu.Lock()
	k := c.clusters[name]
	if k != nil && !k.selected {
		c.mu.Unlock()
		return c.inspect(ctx, at, name)
	}
	defer c.mu.Unlock()
	switch {
	case k == nil:
		return "is not in the repository"
	case k.view.Commit.Hash != at.commit.Hash:
		// Even if the commit does not touch it, its health has to be seen afresh.
		if k.run == nil || k.run.at != at {
			c.queue.Add(name)
		}
		return "has not been checked at this commit yet"
	case k.failed != "":
		return "has a failed rollout"
	default:
		return shortfall(k.view.Plan)
	}
}

// inspect plans another controller's cluster. That only reads, but needs the cluster's key.
func (c *Controller) inspect(ctx context.Context, at *revision, name string) string {
	spec, err := clusters.Load(at.tree, name, clusters.Options{})
	if err != nil {
		return "cannot be read: " + err.Error()
	}
	engine, err := c.open(spec)
	if err != nil {
		return "cannot be read: " + err.Error()
	}
	defer engine.Close()
	p, err := engine.Plan(ctx, reconcile.Request{Revision: at.commit.Hash})
	if err != nil {
		return "cannot be planned: " + err.Error()
	}
	// Its last node can have the new config while its controller still awaits that node's health.
	if reason := shortfall(p); reason != "" || c.source.sameFiles(p.AppliedRevision, at, spec.Files) {
		return reason
	}
	return "has not finished this commit yet"
}

func shortfall(p *plan.Plan) string {
	switch {
	case p == nil:
		return "cannot be planned"
	case p.FailedRevision != "":
		return "has a failed rollout"
	case !p.InSync():
		return "is not in sync"
	}
	if sick := unhealthy(p); sick != "" {
		return "is not healthy: " + sick
	}
	return ""
}
