package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile/internal/snapshots"
)

func (d *draft) checkSnapshots(options Options) {
	if !slices.ContainsFunc(d.tasks, func(t driver.Task) bool { return t.Snapshot }) {
		return
	}
	spec := d.cluster.Rollout.Snapshots
	if len(spec.Recipients) == 0 {
		d.block(plan.Blocker{
			Name:    allowPlainCopy,
			Message: "the etcd snapshot cannot be encrypted, since the cluster has no age recipient",
			Hint:    "encrypt the cluster's secrets with gitopsctl secrets encrypt",
		})
	}
	if spec.Dir == "" && options.StateDir == "" && os.Getenv("CI") != "" {
		d.warn("the etcd snapshot goes to this CI job's state folder and is lost with it; set rollout.snapshots.dir")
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
	dir := spec.Dir
	if dir == "" {
		state, err := stateDir(r.options)
		if err != nil {
			return "", err
		}
		dir = filepath.Join(state, "snapshots")
	}
	store := snapshots.Store{Dir: filepath.Join(dir, r.cluster.Folder), Keep: spec.Keep, Recipients: spec.Recipients}

	members, err := r.distribution.Members(ctx)
	for _, member := range voters(members) {
		if !member.Healthy || r.byName[member.Node] == nil {
			continue
		}
		var path string
		if path, err = store.Save(func(to io.Writer) error { return r.distribution.Snapshot(ctx, member.Node, to) }); err == nil {
			return path, nil
		}
	}
	return "", cmp.Or(err, errors.New("no member is healthy"))
}

func stateDir(options Options) (string, error) {
	if options.StateDir != "" {
		return options.StateDir, nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "gitopsctl"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "gitopsctl"), err
}
