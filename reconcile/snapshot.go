package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile/internal/snapshots"
)

func takesSnapshot(task driver.Task) bool { return task.Snapshot }

func (d *draft) checkSnapshots() {
	if d.Has(takesSnapshot) && len(d.cluster.Rollout.Snapshots.Recipients) == 0 {
		d.Block(plan.Blocker{
			Name:    allowPlainCopy,
			Message: "the etcd snapshot cannot be encrypted, since the cluster has no age recipient",
			Hint:    "encrypt the cluster's secrets with gitopsctl secrets encrypt",
		})
	}
}

func (d *draft) warnOfLostSnapshot(options Options) {
	byDefault := d.cluster.Rollout.Snapshots.Dir == "" && options.StateDir == ""
	if d.Has(takesSnapshot) && byDefault && os.Getenv("CI") != "" {
		d.Warn("the etcd snapshot goes to this CI job's state folder and is lost with it; set rollout.snapshots.dir")
	}
}

func (r *stepRun) snapshot(ctx context.Context, task driver.Task) error {
	if !task.Snapshot {
		return nil
	}
	path, err := r.saveSnapshot(ctx)
	switch {
	case err == nil:
		r.Say("saved a snapshot of etcd as " + path)
	case r.request.SkipGates:
		r.Say("going on without a snapshot of etcd: " + err.Error())
	default:
		return fmt.Errorf("snapshot etcd: %w", err)
	}
	return nil
}

func (r *stepRun) saveSnapshot(ctx context.Context) (string, error) {
	spec := r.cluster.Rollout.Snapshots
	dir, err := r.snapshotDir()
	if err != nil {
		return "", err
	}
	store := snapshots.Store{Dir: filepath.Join(dir, r.cluster.Folder), Keep: spec.Keep, Recipients: spec.Recipients}

	members, err := r.distribution.Members(ctx)
	for _, member := range voters(members) {
		if !member.Healthy || r.byName[member.Node] == nil {
			continue
		}
		var path string
		path, err = store.Save(func(to io.Writer) error { return r.distribution.Snapshot(ctx, member.Node, to) })
		if err == nil {
			return path, nil
		}
	}
	return "", cmp.Or(err, errors.New("no member is healthy"))
}

// DefaultStateDir is the user's state folder for gitopsctl.
func DefaultStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "gitopsctl"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "gitopsctl"), err
}

func (r *stepRun) snapshotDir() (dir string, err error) {
	if dir = r.cluster.Rollout.Snapshots.Dir; dir != "" {
		return dir, nil
	}
	if dir = r.options.StateDir; dir == "" {
		dir, err = DefaultStateDir()
	}
	return filepath.Join(dir, "snapshots"), err
}
