package k3s

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
)

// undo leaves the host on files that work, after a failure at any stage of the change.
func (c *change) undo(ctx context.Context, run driver.Run) error {
	n := c.seen.node
	defer n.latest.Store(nil)
	var ops []host.Op
	for _, name := range c.paths {
		ops = append(ops, removals(staged(name))...)
	}
	if c.journal == nil {
		// Nothing is in use yet, and the next run overwrites what cannot be deleted now.
		_ = n.host.Do(ctx, ops)
		return nil
	}
	s, err := n.read(ctx)
	if err != nil {
		return fmt.Errorf("the former files could not be restored, and the next apply takes the step up again: %w", err)
	}
	back, restarts := c.wayBack(s)
	if err := n.host.Do(ctx, append(ops, back...)); err != nil {
		return fmt.Errorf("restore the former files: %w", err)
	}
	if j := c.journal; j.final(s) {
		return fmt.Errorf("%s stays on K3s %s, since %s may not read what that has written. Apply again once it is "+
			"healthy; the way back is to revert the version and run gitopsctl restore with %s",
			n.Name, s.facts.Version, j.From, cmp.Or(j.Snapshot, "a snapshot from before the upgrade"))
	}
	if !restarts {
		return nil
	}
	run.Say("restored the former files, and restarting " + string(s.unit) + " on them")
	n.latest.Store(nil)
	err = run.Await(ctx, c.cluster.Rollout.NodeTimeout, func(ctx context.Context) (string, error) {
		if health := n.health(ctx); health.Problem != "" || health.Boot == bootOf(s.status) {
			return "K3s to come up on its former files", nil
		}
		return "", nil
	})
	if err == nil {
		run.Say("K3s runs on its former files again")
	}
	return err
}

func (c *change) wayBack(s *survey) (ops []host.Op, restarts bool) {
	j := c.journal
	if (s.open == nil || s.open.ID != j.ID) && (s.last == nil || s.last.ID != j.ID) {
		return nil, false
	}
	forget := removals(openJournal, lastJournal)
	switch {
	case j.enrolls() && !s.joined():
		if s.installed {
			ops = []host.Op{unitOp(host.Disable, s.unit)}
		}
		return append(append(ops, j.restore()...), forget...), false
	case !j.sent(s.status):
		return append(j.restore(), forget...), false
	case j.final(s):
		return nil, false
	case !j.Restore:
		// The former files did not work either. And a node that has joined may be an etcd
		// member, which must not be stopped.
		return nil, false
	}
	return append(append(j.restore(), unitOp(host.Restart, s.unit)), forget...), true
}
