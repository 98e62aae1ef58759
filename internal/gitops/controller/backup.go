package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/parallel/budget"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const (
	// backupsAtOnce bounds the disk and the bandwidth that snapshots take.
	backupsAtOnce = 3
	// longestBackupPause is how late the page may learn of a snapshot that a person has saved, and the longest
	// pause before a failed backup is tried again.
	longestBackupPause = time.Hour
)

// backup is when a cluster's snapshots are next looked after. Controller.mu guards it.
type backup struct {
	// next is zero for as soon as can be.
	next    time.Time
	running bool
	// settings is a digest of the spec's rollout.snapshots, and failures counts the looks in a row that failed.
	settings string
	failures int
}

// follow brings the next look forward after a check that may have changed what it would find. spec may be nil.
func (b *backup) follow(spec *clusters.Cluster, record runner.Record) {
	settings := b.settings
	if spec != nil {
		// Plain strings and numbers always encode.
		text, _ := json.Marshal(spec.Rollout.Snapshots)
		settings = plan.Digest(string(text))
	}
	// A rollout may have saved a snapshot, founded the cluster, or mended what made the last backup fail.
	if settings != b.settings || record.RolledOut() {
		b.settings, b.next = settings, time.Time{}
	}
}

// keepBackups takes the scheduled snapshots until ctx ends, and abandons those that are under way then.
func (c *Controller) keepBackups(ctx context.Context) {
	var work parallel.Group
	defer work.Wait()
	places := make(chan struct{}, backupsAtOnce)
	ticker := time.NewTicker(c.soon())
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for _, k := range c.dueBackups() {
			work.Go(func() {
				_ = runner.Try(c.log.With("cluster", k.name), func() error { c.backUp(ctx, k, places); return nil })
			})
		}
	}
}

// dueBackups claims the clusters whose turn has come.
func (c *Controller) dueBackups() (due []*cluster) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, k := range c.clusters {
		if !k.backup.running && k.run == nil && k.wantsBackup() {
			k.backup.running = true
			due = append(due, k)
		}
	}
	return due
}

// wantsBackup goes by the cluster's last check. Controller.mu must be held.
func (k *cluster) wantsBackup() bool {
	now, p, known := time.Now(), k.view.Plan, k.view.Snapshots
	switch {
	case !k.selected || p != nil && p.BlockedBy(plan.BlockerRestoring):
		return false
	case p == nil && (known == nil || known.Due.IsZero() || now.Before(known.Due)):
		// A spec that cannot be read has been announced, and fails no backup until one is due.
		return false
	}
	return !now.Before(k.backup.next)
}

// backUp saves a snapshot if one is due. It gives way to a commit, which may be an urgent revert.
func (c *Controller) backUp(ctx context.Context, k *cluster, places chan struct{}) {
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		k.backup.running = false
	}()
	select {
	case places <- struct{}{}:
		defer func() { <-places }()
	case <-ctx.Done():
		return
	}
	// A rollout may keep the turn for hours, and other clusters must not wait for this one's place meanwhile.
	waiting, stopWaiting := context.WithTimeout(ctx, laneTime)
	defer stopWaiting()
	unlock, err := c.lock(waiting, k.name)
	if err != nil {
		return
	}
	defer unlock()

	c.mu.Lock()
	at, changed := c.source.tip(), k.changed
	stillWanted := c.clusters[k.name] == k && k.wantsBackup() && k.fingerprint == fingerprint(at.Tree, k.files)
	c.mu.Unlock()
	if !stillWanted {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var watch parallel.Group
	watch.Go(func() {
		select {
		case <-changed:
			cancel()
		case <-ctx.Done():
		}
	})
	backups, err := c.saveIfDue(ctx, k.name, at)
	if err == nil || ctx.Err() == nil {
		c.concludeBackup(k, at, backups, err)
	}
	cancel()
	watch.Wait()
}

func (c *Controller) saveIfDue(ctx context.Context, name string, at *revision) (reconcile.Backups, error) {
	account := c.memory.Open(ctx.Done())
	defer account.Close()
	cluster := c.runner.Cluster(name, func() (*clusters.Cluster, error) {
		return clusters.Load(at.Tree, name, clusters.Options{Budget: account})
	}, download.AnyHost)
	defer cluster.Close()
	return cluster.BackUp(budget.With(ctx, account), at.Request())
}

// concludeBackup publishes how it went, and announces the first failure of a row.
func (c *Controller) concludeBackup(k *cluster, at *revision, backups reconcile.Backups, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := *cmp.Or(k.view.Snapshots, &status.Snapshots{})
	now := status.Snapshots{Newest: backups.Newest, Due: backups.Due}
	pause := longestBackupPause
	if err == nil {
		k.backup.failures = 0
		if !now.Due.IsZero() {
			pause = min(pause, time.Until(now.Due))
		}
		if now.Newest.After(before.Newest) {
			c.log.Info("newest snapshot", "cluster", k.name, "taken", now.Newest)
		}
	} else {
		now.Error = runner.Shorten(err.Error())
		// What a failure leaves unknown stays as it was, so that the age goes on rising.
		now.Newest = cmp.Or(now.Newest, before.Newest)
		if k.backup.failures > 0 || now.Due.IsZero() {
			now.Due = cmp.Or(before.Due, now.Due)
		}
		pause = min(pause, c.config.DriftInterval<<min(k.backup.failures, 10))
		if k.backup.failures++; k.backup.failures == 1 {
			c.notifier.notify(eventFailure, k.name, at.Commit, "the scheduled backup failed: "+now.Error)
		}
		c.log.Error("the scheduled backup failed", "cluster", k.name, "error", now.Error)
	}
	k.view.Snapshots, k.backup.next = &now, time.Now().Add(pause)
}
