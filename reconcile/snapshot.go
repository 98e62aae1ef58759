package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile/internal/snapshots"
)

// ErrNoDatastore means that a cluster has nothing to take a snapshot of: it has not been founded, or it keeps its
// data in an external database.
var ErrNoDatastore = errors.New("there is nothing to save")

// SaveSnapshot saves the cluster's datastore as a rollout does before an upgrade, and returns the file's path. If the
// file is saved and its upload fails, it returns both the path and the error. It changes nothing in the cluster, and
// so needs neither the Lease nor healthy nodes. Of the request it heeds Allow.
func (r *Reconciler) SaveSnapshot(ctx context.Context, request Request) (path string, err error) {
	saved, err := r.save(ctx, Request{Allow: request.Allow})
	return saved.Path, err
}

// save gives the snapshot that it has saved, if any, also with an error. It has a URL once it is in the bucket.
func (r *Reconciler) save(ctx context.Context, request Request) (saved snapshots.Entry, err error) {
	if err := CheckAllow(request.Allow); err != nil {
		return saved, err
	}
	err = parallel.Try(func() error {
		s, err := r.survey(ctx, request)
		if err != nil {
			return err
		}
		d := &draft{survey: s, cluster: r.cluster, request: request}
		if err := d.checkSaving(ctx, r.options); err != nil {
			return err
		}
		saved, err = d.saveSnapshot(ctx, r.options)
		return err
	})
	return saved, r.redactor.Error(err)
}

func (d *draft) checkSaving(ctx context.Context, options Options) error {
	// The data is then half way between two states, and a snapshot of it would pass for the newest.
	if d.restoring != nil {
		return fmt.Errorf("%w: the restore of %s has not ended; gitopsctl restore goes on with it",
			ErrBlocked, d.restoring.Snapshot)
	}
	if len(d.view.Members) == 0 && d.neverFounded(ctx) {
		return fmt.Errorf("%w: the cluster has not been founded", ErrNoDatastore)
	}
	d.Add(driver.Task{Step: plan.Step{Snapshot: true}})
	d.checkSnapshots()
	d.checkSnapshotStore(options)
	if d.request.Unattended {
		d.checkOwner()
	}
	if d.liftBlockers(); len(d.Blockers) > 0 {
		first := d.Blockers[0]
		if d.request.Unattended {
			return fmt.Errorf("%w: %s; %s", ErrBlocked, first.Message, first.Hint)
		}
		return fmt.Errorf("%w: %s; %s, or use --allow %s", ErrBlocked, first.Message, first.Hint, first.Name)
	}
	return nil
}

// neverFounded is false for a cluster that is known to have lost its data, whose missing snapshots are news.
func (d *draft) neverFounded(ctx context.Context) bool {
	proposal, err := d.observation.Propose(ctx, d.view)
	return err == nil &&
		slices.ContainsFunc(proposal.Blockers, func(b plan.Blocker) bool { return b.Name == "bootstrap" })
}

func (d *draft) saveSnapshot(ctx context.Context, options Options) (saved snapshots.Entry, _ error) {
	store, err := openStore(d.cluster, options)
	if err != nil {
		return saved, err
	}
	defer store.Bucket.Close()
	if d.request.Unattended {
		saved, err = d.takeScheduled(ctx, store)
	} else {
		saved, err = d.takeSnapshot(ctx, store)
	}
	if err == nil {
		err = upload(ctx, store, &saved)
	}
	if err != nil {
		return saved, err
	}
	return saved, d.tidySnapshots(ctx, store, saved)
}

func takesSnapshot(task driver.Task) bool { return task.Snapshot || task.Traits().Salvages }

func (r *stepRun) snapshot(ctx context.Context, task driver.Task) error {
	if !task.Snapshot {
		return nil
	}
	store, err := openStore(r.cluster, r.options)
	if err != nil {
		return r.withoutSnapshot(err)
	}
	defer store.Bucket.Close()
	saved, err := r.takeSnapshot(ctx, store)
	if err != nil {
		return r.withoutSnapshot(err)
	}
	r.Say("saved a snapshot of etcd as " + saved.Path)
	uploadErr := upload(ctx, store, &saved)
	if _, lost := lostFolder(r.cluster, r.options); uploadErr != nil && lost && !r.request.allows(allowLostStore) {
		return r.withoutSnapshot(fmt.Errorf("%w\nthat folder will not last; --allow %s goes on with it",
			uploadErr, allowLostStore))
	}
	r.saved = saved.Name
	// A retry saves a cluster that is half changed, so the first snapshot stays until the change is through.
	err = r.Record(ctx, func(record *kube.Record) { record.Snapshot = cmp.Or(record.Snapshot, saved.Name) })
	if err != nil {
		return err
	}
	// The step has its snapshot, and a bucket that is down must not keep a fix from the cluster.
	if uploadErr != nil {
		r.Say(uploadErr.Error())
	} else if err := r.tidySnapshots(ctx, store, saved); err != nil {
		r.Say(err.Error())
	}
	return nil
}

func (r *stepRun) withoutSnapshot(err error) error {
	if !r.request.SkipGates {
		return fmt.Errorf("snapshot etcd: %w", err)
	}
	r.Say("going on without a snapshot of etcd: " + err.Error())
	return nil
}

// takeSnapshot asks the leader first, since no member's data is newer.
func (d *draft) takeSnapshot(ctx context.Context, store snapshots.Store) (saved snapshots.Entry, _ error) {
	members, err := d.distribution.Members(ctx)
	for _, leader := range []bool{true, false} {
		for _, member := range voters(members) {
			n := d.byName[member.Node]
			if member.Leader != leader || !member.Healthy || n == nil || n.live.Presence == driver.Stranger {
				continue
			}
			saved, err = store.Save(d.snapshotOrigin(member.Node, members), func(to io.Writer) error {
				return d.distribution.Snapshot(ctx, member.Node, to)
			})
			if errors.Is(err, datastore.ErrExternal) {
				return saved, fmt.Errorf("%w: %w", ErrNoDatastore, err)
			}
			if err == nil {
				return saved, nil
			}
		}
	}
	return saved, cmp.Or(err, errors.New("no member is healthy"))
}

// saveSalvage keeps what a restore finds on a node, however damaged.
func (d *draft) saveSalvage(
	ctx context.Context, options Options, node string, take func(io.Writer) error,
) (path string, err error) {
	store, err := openStore(d.cluster, options)
	if err != nil {
		return "", err
	}
	defer store.Bucket.Close()
	// A restore has no rekey step. Nor may it wait for one, so new recipients do if there are no others.
	if accepted := d.knownRecipients(); len(accepted) > 0 {
		store.Recipients = accepted
	}
	saved, err := store.Salvage(d.snapshotOrigin(node, d.view.Members), take)
	if err != nil {
		return "", err
	}
	// A bucket that is down must not keep a cluster down, and the next save uploads what it has missed.
	_ = store.Upload(ctx, &saved)
	return saved.Path, nil
}

func (d *draft) snapshotOrigin(node string, members []driver.Member) datastore.Origin {
	origin := datastore.Origin{
		Version: datastore.OriginVersion, Cluster: d.cluster.Name, ClusterUID: d.clusterUID, Distribution: "talos",
		Revision: d.view.Record.AppliedRevision, TakenOn: node, Secrets: d.observation.Secrets(),
	}
	if d.cluster.K3s != nil {
		origin.Distribution = "k3s"
	}
	for _, member := range members {
		origin.Members = append(origin.Members, member.Node)
	}
	for _, n := range d.nodes {
		if n.live.Presence != driver.Configured {
			continue
		}
		kubernetes := n.live.KubernetesVersion
		if object := d.view.Nodes[n.kubeName()]; object != nil {
			kubernetes = cmp.Or(kubernetes, object.Status.NodeInfo.KubeletVersion)
		}
		origin.Nodes = append(origin.Nodes, datastore.Node{
			Name: n.Name, Role: string(n.Role), Version: n.live.Version, KubernetesVersion: kubernetes,
		})
	}
	return origin
}

func upload(ctx context.Context, store snapshots.Store, saved *snapshots.Entry) error {
	if err := store.Upload(ctx, saved); err != nil {
		return fmt.Errorf("the snapshot is only at %s: %w", saved.Path, err)
	}
	return nil
}

// tidySnapshots drops nothing without the record, since any snapshot may then be the one from before a change.
// It reads the record anew, since a rollout may have begun meanwhile.
func (d *draft) tidySnapshots(ctx context.Context, store snapshots.Store, saved snapshots.Entry) error {
	if d.view.Kube == nil {
		return nil
	}
	reading, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	record, err := d.view.Kube.Record(reading)
	if err == nil {
		err = store.Tidy(ctx, snapshots.Retention{
			Newest: saved, Keep: d.cluster.Rollout.Snapshots.Keep, ClusterUID: d.clusterUID,
			Spare: []string{d.view.Record.Snapshot, record.Snapshot},
		})
	}
	if err != nil {
		return fmt.Errorf("the snapshot is saved, but older ones are left as they are: %w", err)
	}
	return nil
}
