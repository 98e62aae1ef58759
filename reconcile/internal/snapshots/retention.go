package snapshots

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// Retention says which snapshots stay.
type Retention struct {
	// Newest has been checked, and is safely stored. It stays, with all that are dated after it.
	Newest Entry
	// Keep is how many stay in each place, from Newest backwards.
	Keep int
	// Spare names snapshots that stay however old they are.
	Spare []string
	// ClusterUID tells this cluster's snapshots from others, which stay. So a cluster that has lost its data and was
	// founded anew cannot push out the snapshots of that data.
	ClusterUID string
}

// past gives those of a list, which has the newest first, that the count has no room for.
func (r Retention) past(entries []Entry) []Entry {
	counted := slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool {
		return e.Salvage || e.Name == r.Newest.Name || e.Taken.After(r.Newest.Taken)
	})
	return slices.DeleteFunc(counted[min(len(counted), max(r.Keep-1, 0)):], func(e Entry) bool {
		return slices.Contains(r.Spare, e.Name)
	})
}

// Tidy uploads what the bucket has missed, and then drops the oldest snapshots of both places.
func (s Store) Tidy(ctx context.Context, r Retention) error {
	entries, err := s.List(ctx)
	if err == nil && s.Bucket != nil {
		if err = s.catchUp(ctx, entries, r); err == nil {
			entries, err = s.List(ctx)
			s.Bucket.abortAbandoned(ctx, entries)
		}
	}
	if err != nil {
		return err
	}
	var local, remote []Entry
	for _, e := range entries {
		for _, one := range e.Copies() {
			if one.Path != "" {
				local = append(local, one)
			} else {
				remote = append(remote, one)
			}
		}
	}
	for _, e := range slices.Concat(r.past(local), r.past(remote)) {
		// Another run may have dropped it first.
		if err := s.drop(ctx, e, r.ClusterUID); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (s Store) drop(ctx context.Context, e Entry, clusterUID string) error {
	switch foreign, err := s.foreign(ctx, e, clusterUID); {
	case foreign || err != nil:
		return err
	case e.Path != "":
		return os.Remove(e.Path)
	}
	return s.Bucket.remove(ctx, e)
}

func (s Store) catchUp(ctx context.Context, entries []Entry, r Retention) error {
	past := r.past(entries)
	for _, e := range entries {
		if e.URL != "" || !e.encrypted() || e.InFuture() || slices.Contains(past, e) {
			continue
		}
		foreign, err := s.foreign(ctx, e, r.ClusterUID)
		if err == nil && !foreign {
			err = s.Upload(ctx, &e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// OnlyForeign reports whether there are snapshots, and all of them say that they are of another cluster.
func (s Store) OnlyForeign(ctx context.Context, clusterUID string) bool {
	entries, _ := s.List(ctx)
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Salvage })
	return len(entries) > 0 && !slices.ContainsFunc(entries, func(e Entry) bool {
		foreign, _ := s.foreign(ctx, e, clusterUID)
		return !foreign
	})
}

// Unsent gives the folder's newest snapshot, if it is whole, this cluster's, still fresh and not known to be in
// the bucket.
func (s Store) Unsent(ctx context.Context, clusterUID string, fresh func(taken time.Time) bool) (_ Entry, found bool) {
	if s.Bucket == nil {
		return Entry{}, false
	}
	entries, _ := s.List(ctx)
	i := slices.IndexFunc(entries, func(e Entry) bool { return !e.Salvage && !e.InFuture() })
	if i < 0 || entries[i].URL != "" || !fresh(entries[i].Taken) {
		return Entry{}, false
	}
	if foreign, err := s.foreign(ctx, entries[i], clusterUID); foreign || err != nil {
		return Entry{}, false
	}
	data, _, err := s.Open(ctx, entries[i])
	if err == nil {
		_ = data.Close()
	}
	// It was checked when it was saved, which takes no key.
	return entries[i], err == nil || errors.Is(err, sops.ErrNoKey)
}
