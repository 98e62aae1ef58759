package reconcile

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/reconcile/internal/snapshots"
)

// DefaultStateDir is the user's state folder for gitopsctl.
func DefaultStateDir() (string, error) {
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" {
		return filepath.Join(dir, "gitopsctl"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "gitopsctl"), err
}

const snapshotDirVariable = "GITOPSCTL_SNAPSHOT_DIR"

// snapshotDir is the folder of all clusters' snapshots. chosen is false if nobody has named one.
func snapshotDir(cluster *clusters.Cluster, options Options) (dir string, chosen bool, err error) {
	if dir = cmp.Or(cluster.Rollout.Snapshots.Dir, os.Getenv(snapshotDirVariable)); dir != "" {
		return dir, true, nil
	}
	if dir = options.StateDir; dir == "" {
		dir, err = DefaultStateDir()
	}
	return filepath.Join(dir, "snapshots"), options.StateDir != "", err
}

// openStore connects to nothing. The caller closes the store's bucket.
func openStore(cluster *clusters.Cluster, options Options) (snapshots.Store, error) {
	spec := cluster.Rollout.Snapshots
	dir, _, err := snapshotDir(cluster, options)
	store := snapshots.Store{
		Dir: filepath.Join(dir, cluster.Folder), Recipients: spec.Recipients, Identity: sops.Identity(spec.Recipients),
	}
	if err == nil && spec.S3 != nil {
		store.Bucket, err = snapshots.NewBucket(*spec.S3, cluster.Folder, bucketMarks(cluster))
	}
	return store, err
}

// bucketMarks tell a cluster from another fleet's of the same name. They come from the spec alone, since a snapshot
// must be found when no node answers. No rotation changes Talos's ID, and K3s has nothing but its tokens.
func bucketMarks(cluster *clusters.Cluster) []string {
	if cluster.K3s == nil {
		bundle, _ := yamlnode.Parse(cluster.Talos.Secrets)
		return []string{yamlnode.Text(cmp.Or(bundle...), "cluster", "id")}
	}
	marks := []string{cluster.K3s.Token}
	for _, previous := range cluster.K3s.Previous {
		if previous.Token != "" {
			marks = append(marks, previous.Token)
		}
	}
	return marks
}

func (d *draft) checkSnapshots() {
	if d.Has(takesSnapshot) && len(d.cluster.Rollout.Snapshots.Recipients) == 0 {
		d.Block(plan.Blocker{
			Name:    allowPlainCopy,
			Message: "the etcd snapshot cannot be encrypted, since the cluster has no age recipient",
			Hint:    "encrypt the cluster's secrets with gitopsctl secrets encrypt",
		})
	}
}

// checkSnapshotStore refuses to rely on a snapshot that is gone by the time it is needed.
func (d *draft) checkSnapshotStore(options Options) {
	spec := d.cluster.Rollout.Snapshots
	if !d.Has(takesSnapshot) || spec.S3 != nil && len(spec.Recipients) > 0 {
		return
	}
	if blocker, lost := lostFolder(d.cluster, options); lost {
		d.Block(blocker)
	}
}

func lostFolder(cluster *clusters.Cluster, options Options) (blocker plan.Blocker, lost bool) {
	dir, chosen, _ := snapshotDir(cluster, options)
	blocker.Name = allowLostStore
	switch {
	// Whoever sets the variable knows the job, and keeps the folder as its artifact if need be.
	case snapshots.InJob() && dir == os.Getenv(snapshotDirVariable):
		return blocker, false
	case snapshots.InJob() && (!chosen || snapshots.InWorkspace(dir)):
		blocker.Message = "the etcd snapshot would be lost with this CI job"
		blocker.Hint = "set rollout.snapshots.s3, or point rollout.snapshots.dir or " + snapshotDirVariable +
			" at a folder that outlives the job"
	case snapshots.DiesWithPod(dir):
		blocker.Message = "the etcd snapshot would be lost with this pod, since " + dir + " is on no persistent volume"
		blocker.Hint = "mount one there, as deploy/kubernetes does, or set rollout.snapshots.s3"
	default:
		return blocker, false
	}
	return blocker, true
}
