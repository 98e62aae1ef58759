package reconcile

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// Pause sets the brake: every run stops before its next step, until Resume.
func (r *Reconciler) Pause(ctx context.Context, reason string) error {
	return r.updateRecord(ctx, func(record *kube.Record) { record.Paused = cmp.Or(reason, "paused") })
}

// Resume lifts the brake.
func (r *Reconciler) Resume(ctx context.Context) error {
	return r.updateRecord(ctx, func(record *kube.Record) { record.Paused = "" })
}

// Release ends a pull request's hold on the cluster. Another's hold stays.
func (r *Reconciler) Release(ctx context.Context, pullRequest string) error {
	return r.updateRecord(ctx, func(record *kube.Record) {
		if record.HeldBy == pullRequest {
			record.HeldBy = ""
		}
	})
}

func (r *Reconciler) updateRecord(ctx context.Context, change func(*kube.Record)) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := r.distribution.Kubernetes(ctx)
	if err == nil {
		err = client.UpdateRecord(ctx, func(record *kube.Record) error {
			change(record)
			return nil
		})
	}
	if err != nil {
		return r.redactor.Error(fmt.Errorf("update the record of cluster %s: %w", r.cluster.Folder, err))
	}
	return nil
}

// recordStart notes before the first write what no crash may lose, such as a pull request's hold.
func (x *execution) recordStart(ctx context.Context) error {
	if err := x.recordMasks(ctx, false); err != nil {
		return err
	}
	return x.whole().Record(ctx, func(record *kube.Record) {
		x.recordSpec(record)
		if x.request.PullRequest != "" {
			record.HeldBy = x.request.PullRequest
		}
	})
}

// recordSpec notes what later plans hold their own specs against.
func (x *execution) recordSpec(record *kube.Record) {
	x.recordOrigin(record)
	x.recordBaseline(record)
	for _, note := range x.InSync {
		note(record)
	}
}

// recordJoined gives the nodes that the tasks have added a baseline. Only a look tells what a new machine came up as.
func (x *execution) recordJoined(ctx context.Context, tasks []driver.Task) error {
	joined := map[string]bool{}
	for _, task := range tasks {
		if task.Traits().Joins && task.Baseline == driver.NoBaseline {
			joined[task.Node] = true
		}
	}
	if len(joined) == 0 {
		return nil
	}
	observation, err := x.distribution.Observe(ctx)
	if err != nil {
		return err
	}
	return x.whole().Record(ctx, func(record *kube.Record) {
		for _, n := range observation.Nodes() {
			if joined[n.Name] && n.Presence == driver.Configured {
				record.Nodes[n.Name] = x.view.Key(n.Live)
			}
		}
	})
}

// recordBaseline notes the nodes that were in sync, against which later drift shows.
func (x *execution) recordBaseline(record *kube.Record) {
	for _, n := range x.nodes {
		inSync := n.running() && n.live.Live == n.live.Wanted
		// An empty apply holds no Lease, so another run may have moved the node since.
		if inSync && !n.marked && record.Nodes[n.Name] == x.view.Record.Nodes[n.Name] {
			record.Nodes[n.Name] = x.view.Key(n.live.Live)
		}
	}
	if x.view.Founding {
		for _, task := range x.Tasks {
			if task.Phase == driver.Create && task.Baseline == driver.NewBaseline {
				record.Nodes[task.Node] = x.view.Key(task.After)
			}
		}
	}
}

func (x *execution) recordSuccess(ctx context.Context) error {
	if x.request.partial() || x.view.Kube == nil && !x.view.Founding {
		return nil
	}
	if err := x.recordMasks(ctx, true); err != nil {
		return err
	}
	return x.whole().Record(ctx, func(record *kube.Record) {
		if len(x.Tasks) == 0 {
			x.recordSpec(record)
		}
		// An empty apply holds no Lease, so the snapshot may be that of a run which has just begun.
		if len(x.unreachable()) == 0 && (len(x.Tasks) > 0 || record.Snapshot == x.view.Record.Snapshot) {
			record.Snapshot = ""
		}
		if record.Restored.Started.Equal(x.view.Record.Restored.Started) {
			record.Restored.Unseen = false
		}
		followsBranch := record.HeldBy == "" && x.request.PullRequest == "" && x.request.Revision != ""
		if len(x.Tasks) > 0 || followsBranch {
			record.AppliedRevision, record.FailedRevision = x.request.Revision, ""
		}
	})
}

// recordFailure keeps the controller from trying the revision again. If the API is down,
// the failed node's mark still keeps a retry from reaching a second node.
func (x *execution) recordFailure(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var err error
	if x.request.Revision != "" && len(x.request.Reboot) == 0 && x.lease != nil {
		err = x.whole().Record(ctx, func(record *kube.Record) { record.FailedRevision = x.request.Revision })
	}
	if err == nil {
		err = x.unmarkAsBefore(ctx)
	}
	if err != nil {
		x.whole().Say("the failure could not be recorded in the cluster: " + err.Error())
	}
}
