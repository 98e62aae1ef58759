package reconcile

import (
	"context"
	"errors"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func (r *restoration) unlockTask() driver.Task {
	task := driver.ClusterTask(plan.Step{
		Action: plan.Unlock, Target: "cluster",
		Summary: "put the record that came back in order, and let other runs in",
	})
	task.Run = func(ctx context.Context, run driver.Run) error {
		// Whichever mark a kill leaves last must not say that anything is still to be wiped.
		if err := r.writeMark(ctx, run, func(mark *restoreMark) { mark.Stage = driver.RestoreLoaded }); err != nil {
			return err
		}
		if err := r.mendRecord(ctx, run); err != nil {
			return err
		}
		return r.removeMarks(ctx, run)
	}
	return task
}

func (r *restoration) removeMarks(ctx context.Context, run driver.Run) error {
	return r.setMarks(ctx, run, nil, func(n *node) bool { return n.live.Presence != driver.Blank || r.marked[n.Name] })
}

// mendRecord takes out of what we keep in the cluster all that was true only at the time of the snapshot. The
// inventory of manifests stays, since it came back together with its objects.
func (r *restoration) mendRecord(ctx context.Context, run driver.Run) error {
	cluster := r.draft.cluster
	return driver.Persist(ctx, run, func(ctx context.Context, client *kube.Client) error {
		record, err := client.Record(ctx)
		if err != nil || r.mark.endedIn(record) {
			return err
		}
		if err := unmarkAll(ctx, client); err != nil {
			return err
		}
		// The nodes may hold secrets that were applied after the snapshot.
		err = client.UpdateMasks(ctx, func(masks *kube.Masks) {
			if masks.Incomplete = true; len(masks.Key) == 0 {
				masks.Key = r.draft.masks.Key
			}
		})
		if err != nil {
			return err
		}
		return client.UpdateRecord(ctx, func(record *kube.Record) error {
			record.Restored = kube.Restored{Started: r.mark.Started, Snapshot: r.mark.Snapshot, Unseen: true}
			record.Owner, record.Root = cluster.Folder, ""
			record.Snapshot, record.HeldBy, record.FailedRevision = r.mark.Snapshot, "", ""
			record.Nodes = nil
			if r.mark.Paused != nil {
				record.Paused = *r.mark.Paused
			}
			return nil
		})
	})
}

// unmarkAll drops the marks and cordons of the steps that were under way when the snapshot was taken.
func unmarkAll(ctx context.Context, client *kube.Client) error {
	objects, err := client.Nodes(ctx)
	if err != nil {
		return err
	}
	for name, object := range objects {
		if _, marked, _ := kube.MarkOf(object); marked {
			if err := client.Unmark(ctx, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkRestored leaves the first change after a restore to a person. The restore may have been made to undo just that.
func (d *draft) checkRestored() {
	if restored := d.view.Record.Restored; restored.Unseen && len(d.Tasks) > 0 {
		d.needPerson("the cluster was restored from " + restored.Snapshot + ", and nobody has applied it since")
	}
}

// settleRestore does what an empty apply does, if the restored cluster matches the spec. Without baselines, the next
// commit would look like a hand edit.
func (r *Reconciler) settleRestore(ctx context.Context, request Request, say func(string)) {
	errSteps := errors.New("it differs from the spec")
	_, err := r.Apply(ctx, Request{
		Revision: request.Revision, Fleet: request.Fleet, History: request.History,
		Approve: func(*Plan) error { return errSteps },
	})
	if err == nil {
		say("the cluster matches the spec")
	} else {
		say("nothing is applied to the cluster until a person has read its plan: " + err.Error())
	}
}
