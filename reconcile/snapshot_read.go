package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/reconcile/internal/snapshots"
)

// Snapshot describes a saved snapshot. It holds no secret.
type Snapshot struct {
	Name string `json:"name"`
	// Taken is zero for a file that does not say when.
	Taken time.Time `json:"taken,omitzero"`
	// Size is that of its file, in bytes.
	Size int64 `json:"size"`
	// Path and URL say where it is: in the folder, in the bucket, or in both.
	Path string `json:"path,omitempty"`
	URL  string `json:"url,omitempty"`
	// Salvage is true for what a restore found on a node, which may be damaged.
	Salvage bool `json:"salvage,omitempty"`

	// Datastore is "etcd" or "sqlite". Revision is its own count of its writes, and Keys the number that it holds.
	Datastore string `json:"datastore,omitempty"`
	Revision  int64  `json:"revision,omitempty"`
	Keys      int    `json:"keys,omitempty"`

	// The fields from Cluster to Secrets are empty for a snapshot that is unencrypted, or of the first release.
	Cluster      string `json:"cluster,omitempty"`
	Distribution string `json:"distribution,omitempty"`
	// AppliedRevision is the commit that was applied last.
	AppliedRevision string `json:"appliedRevision,omitempty"`
	// TakenOn is the node that gave it.
	TakenOn string         `json:"takenOn,omitempty"`
	Members []string       `json:"members,omitempty"`
	Nodes   []SnapshotNode `json:"nodes,omitempty"`
	// Secrets names those that its data depends on. Their digests stay in the encrypted file.
	Secrets []string `json:"secrets,omitempty"`

	// Problem says why a listed snapshot's header cannot be read.
	Problem  string   `json:"problem,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// SnapshotNode is what a node ran when a snapshot was taken.
type SnapshotNode struct {
	Name              string `json:"name"`
	Role              string `json:"role"`
	Version           string `json:"version"`
	KubernetesVersion string `json:"kubernetesVersion"`
}

func describeSnapshot(e snapshots.Entry, origin *datastore.Origin) Snapshot {
	s := Snapshot{Name: e.Name, Taken: takenAt(e, origin), Size: e.Size, Path: e.Path, URL: e.URL, Salvage: e.Salvage}
	if origin == nil {
		return s
	}
	s.Datastore, s.Revision, s.Keys = string(origin.Kind), origin.DataRevision, origin.Keys
	s.Cluster, s.Distribution, s.AppliedRevision = origin.Cluster, origin.Distribution, origin.Revision
	s.TakenOn, s.Members = origin.TakenOn, origin.Members
	for _, n := range origin.Nodes {
		s.Nodes = append(s.Nodes, SnapshotNode(n))
	}
	for _, secret := range origin.Secrets {
		s.Secrets = append(s.Secrets, secret.Name)
	}
	return s
}

// takenAt believes a snapshot rather than its name, which anyone can change.
func takenAt(e snapshots.Entry, origin *datastore.Origin) time.Time {
	if origin != nil {
		return origin.Taken
	}
	return e.Taken
}

func (r *Reconciler) withStore(use func(snapshots.Store) error) error {
	return r.redactor.Error(parallel.Try(func() error {
		store, err := openStore(r.cluster, r.options)
		if err != nil {
			return err
		}
		defer store.Bucket.Close()
		return use(store)
	}))
}

// ListSnapshots gives the snapshots in the cluster's folder and in its bucket, the newest first. If one of the two
// cannot be listed, it gives the other's together with the error. It reads only their headers, and asks no node.
func (r *Reconciler) ListSnapshots(ctx context.Context) (list []Snapshot, err error) {
	err = r.withStore(func(store snapshots.Store) error {
		entries, listErr := store.List(ctx)
		for _, e := range entries {
			origin, err := store.Origin(ctx, e)
			described := describeSnapshot(e, origin)
			if err != nil {
				described.Problem = r.redactor.Error(err).Error()
			}
			list = append(list, described)
		}
		return listErr
	})
	return list, err
}

// VerifySnapshot opens each copy of a snapshot as a database, and holds it against the spec's secrets. name is one that
// ListSnapshots gives, a file's path, or empty for the newest. It asks no node.
func (r *Reconciler) VerifySnapshot(ctx context.Context, name string) (verified Snapshot, err error) {
	err = r.withStore(func(store snapshots.Store) error {
		choice, err := store.Choose(ctx, name)
		if err != nil {
			return err
		}
		var failures error
		whole := ""
		for _, one := range choice.Copies() {
			if verified, err = r.verifyCopy(ctx, store, one); err == nil {
				whole = one.Place()
			}
			failures = errors.Join(failures, err)
		}
		switch {
		case whole == "":
			return choice.Explain(failures)
		case failures != nil:
			return fmt.Errorf("%w\n  hint: the copy at %s is whole, and a restore would use it", failures, whole)
		case choice.Unlisted != nil:
			verified.Warnings = append(verified.Warnings, r.redactor.Error(choice.Unlisted).Error())
		}
		verified.Path, verified.URL = choice.Path, choice.URL
		return nil
	})
	if err != nil {
		return Snapshot{}, err
	}
	return verified, nil
}

func (r *Reconciler) verifyCopy(ctx context.Context, store snapshots.Store, e snapshots.Entry) (Snapshot, error) {
	snapshot, err := openEntry(ctx, store, e)
	if err != nil {
		return Snapshot{}, err
	}
	defer snapshot.Data.Close()
	if origin := snapshot.Origin; origin != nil && origin.Cluster != r.cluster.Name {
		return Snapshot{}, fmt.Errorf("%s is a snapshot of the cluster %s", e.Place(), origin.Cluster)
	}
	checked := r.distribution.CheckSnapshot(snapshot)
	for _, blocker := range checked.Blockers {
		problem := fmt.Errorf("%s cannot be restored: %s", e.Place(), blocker.Message)
		if blocker.Hint != "" {
			problem = fmt.Errorf("%w\n  hint: %s", problem, blocker.Hint)
		}
		err = errors.Join(err, problem)
	}
	described := describeSnapshot(e, snapshot.Origin)
	described.Datastore, described.Revision = string(snapshot.Data.Kind), snapshot.Data.Revision
	described.Keys, described.Warnings = snapshot.Data.Keys, checked.Warnings
	return described, err
}

// openSnapshot takes a name as VerifySnapshot does. The caller closes the snapshot's data.
func (r *Reconciler) openSnapshot(ctx context.Context, name string) (snapshot driver.Snapshot, err error) {
	err = r.withStore(func(store snapshots.Store) error {
		choice, err := store.Choose(ctx, name)
		if err == nil {
			snapshot, err = openEntry(ctx, store, choice.Entry)
			err = choice.Explain(err)
		}
		return err
	})
	return snapshot, err
}

func openEntry(ctx context.Context, store snapshots.Store, e snapshots.Entry) (driver.Snapshot, error) {
	data, origin, err := store.Open(ctx, e)
	if err != nil {
		return driver.Snapshot{}, err
	}
	return driver.Snapshot{Name: e.Name, Taken: takenAt(e, origin), Origin: origin, Data: data}, nil
}
