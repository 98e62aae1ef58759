package k3s

import (
	"context"
	"errors"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// undo leaves the host on files that work, after a failure at any stage of the change.
func (c *change) undo(ctx context.Context, run driver.Run) driver.Undoing {
	n := c.seen.node
	defer n.latest.Store(nil)
	var ops []host.Op
	for _, name := range c.paths {
		ops = append(ops, removals(staged(name))...)
	}
	if c.journal == nil {
		// Nothing is in use yet, and the next run overwrites what cannot be deleted now.
		_ = n.host.Do(ctx, ops)
		return driver.Untouched()
	}
	s, err := n.read(ctx)
	if err != nil {
		return driver.Left(plan.Unreachable, "the host cannot be read (%v)", err)
	}
	back, undoing := c.wayBack(s)
	if undoing.Converged != nil {
		run.Say("restoring the former files, and restarting " + string(s.unit) + " on them")
	}
	// The command runs on without us if all of it arrived, and the wait for the restart then tells.
	err = n.host.Do(ctx, append(ops, back...))
	if err != nil && len(back) > 0 && (undoing.Converged == nil || !errors.Is(err, host.ErrLost)) {
		return driver.Left(plan.Unreachable, "the former files could not be restored (%v)", err)
	}
	if undoing.Fate == plan.Undone {
		if now, err := n.read(ctx); err == nil {
			undoing.Live = now.digest()
		}
	}
	return undoing
}

// wayBack returns the operations that undo the journal's step, and what they come to.
func (c *change) wayBack(s *survey) (ops []host.Op, _ driver.Undoing) {
	j, forget := c.journal, removals(openJournal, lastJournal)
	if (s.open == nil || s.open.ID != j.ID) && (s.last == nil || s.last.ID != j.ID) {
		if !j.sent(s.status) {
			return nil, driver.Untouched()
		}
		return nil, driver.Left(plan.Overtaken, "K3s has restarted, and the host's journal is not this step's")
	}
	switch {
	case j.enrolls() && !s.joined():
		if s.installed {
			ops = []host.Op{unitOp(host.Disable, s.unit)}
		}
		return append(append(ops, j.restore()...), forget...), driver.Undone("", nil)
	case !j.sent(s.status):
		return append(j.restore(), forget...), driver.Untouched()
	case j.final(s):
		left := driver.Left(plan.OneWay, "K3s %s may not read what %s has written", j.From, s.facts.Version)
		left.Snapshot = j.Snapshot
		return nil, left
	case j.enrolls():
		// It may be an etcd member, which must not be stopped.
		return nil, driver.Left(plan.NeedsCommit, "the node has joined the cluster")
	case !j.Restore:
		return nil, driver.NotHealthyBefore()
	case s.open == nil && j.Started == "" && c.started == "":
		// The journal was closed, and not by this run.
		return nil, driver.Left(plan.Overtaken, "another run has seen the step through")
	case s.config.digest("") != j.Config:
		return nil, driver.Left(plan.Overtaken, "somebody else has changed K3s's config on the host")
	}
	ops = append(append(j.restore(), unitOp(host.Restart, s.unit)), forget...)
	return ops, driver.Undone("", c.restartedSince(bootOf(s.status)))
}

// restartedSince awaits another run of K3s, and its kubelet.
func (c *change) restartedSince(boot string) driver.Probe {
	n := c.seen.node
	var lease leaseWatch
	return func(ctx context.Context) (string, error) {
		health := n.health(ctx)
		if health.Problem != "" || health.Boot == boot {
			return "K3s to come up on its former files", nil
		}
		if client, err := c.Kubernetes(ctx); err != nil || !lease.renewed(ctx, client, n.kubeName, health.Boot) {
			return "the kubelet to renew its Lease", nil
		}
		return "", nil
	}
}
