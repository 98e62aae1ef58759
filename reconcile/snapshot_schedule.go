package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/reconcile/internal/snapshots"
)

// BackUp saves a snapshot if the spec's schedule asks for one, and otherwise asks no node. With a bucket, only what has
// arrived there counts. The result is filled as far as it is known also with an error, and is then overdue.
//
// Since nobody watches it, it encrypts only to recipients that a person has accepted, and refuses a cluster that
// another fleet owns. A cluster that has no datastore to save is no error, and is never due.
func (r *Reconciler) BackUp(ctx context.Context, request Request) (backups Backups, err error) {
	spec := r.cluster.Rollout.Snapshots
	listErr := r.withStore(func(store snapshots.Store) (err error) {
		backups.Newest, err = store.Newest(ctx)
		return err
	})
	due, scheduled := spec.Due(backups.Newest)
	if !scheduled {
		return backups, nil
	}
	if backups.Due = due; due.IsZero() {
		backups.Due = time.Now()
	}
	if time.Now().Before(backups.Due) {
		return backups, nil
	}
	request.Unattended = true
	saved, err := r.save(ctx, request)
	if errors.Is(err, ErrNoDatastore) {
		return Backups{Newest: backups.Newest}, nil
	}
	if saved.URL != "" || saved.Path != "" && spec.S3 == nil {
		backups.Newest = saved.Taken
	}
	if err == nil {
		backups.Due, _ = spec.Due(saved.Taken)
	}
	if saved.Path == "" {
		err = errors.Join(err, listErr)
	}
	return backups, err
}

// takeScheduled makes do with a snapshot that is fresh and still waits for its upload. Nothing is dropped while the
// bucket is down, so a new one at each try would fill the disk.
func (d *draft) takeScheduled(ctx context.Context, store snapshots.Store) (saved snapshots.Entry, err error) {
	if store.Recipients, err = d.acceptedRecipients(); err != nil {
		return saved, err
	}
	// K3s founds an empty cluster by itself once its data is lost. A snapshot of that would be what a restore takes.
	if store.OnlyForeign(ctx, d.clusterUID) {
		return saved, fmt.Errorf("%w: the cluster has been founded anew since its snapshots were taken; "+
			"if it has lost its data, restore one; if not, gitopsctl snapshot save starts its backups again",
			ErrNeedsPerson)
	}
	saved, found := store.Unsent(ctx, d.clusterUID, func(taken time.Time) bool {
		next, _ := d.cluster.Rollout.Snapshots.Due(taken)
		return time.Now().Before(next)
	})
	if found {
		return saved, nil
	}
	return d.takeSnapshot(ctx, store)
}

// acceptedRecipients leaves out those whose rekey step is still to come, since anyone who can commit can add one.
func (d *draft) acceptedRecipients() ([]string, error) {
	if d.view.Kube == nil {
		return nil, fmt.Errorf("the Kubernetes API, which knows who may read a snapshot, cannot be read: %w", d.kubeErr)
	}
	// It looks in git for the readers of a cluster that has not stored any.
	d.addRekey()
	accepted := d.knownRecipients()
	if len(accepted) == 0 && len(d.cluster.Rollout.Snapshots.Recipients) > 0 {
		return nil, fmt.Errorf("%w: the snapshot's recipients are all new, and no apply has accepted them",
			ErrNeedsPerson)
	}
	return accepted, nil
}

// knownRecipients gives those of the spec that the cluster knows, or all if it has no list.
func (d *draft) knownRecipients() []string {
	return slices.DeleteFunc(slices.Clone(d.cluster.Rollout.Snapshots.Recipients), func(key string) bool {
		return d.masks.Readers != nil && !slices.Contains(d.masks.Readers.Snapshots, key)
	})
}
