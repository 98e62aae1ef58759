package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// Choice is the snapshot that a name stands for.
type Choice struct {
	Entry
	// Unlisted says why there may be a copy in a place that Entry does not name.
	Unlisted error
	// older is the snapshot before the newest, if nobody has named one.
	older string
}

// Choose finds a snapshot by its name or its file's path, or without a name the newest that is no salvage.
func (s Store) Choose(ctx context.Context, name string) (Choice, error) {
	if name != "" && name != filepath.Base(name) {
		e, err := fileEntry(name)
		return Choice{Entry: e}, err
	}
	entries, unlisted := s.List(ctx)
	if name == "" {
		return s.chooseNewest(slices.DeleteFunc(entries, func(e Entry) bool { return e.Salvage }), unlisted)
	}
	if i := slices.IndexFunc(entries, func(e Entry) bool { return e.Name == name }); i >= 0 {
		return Choice{Entry: entries[i], Unlisted: unlisted}, nil
	}
	e, err := fileEntry(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.Join(s.missing("no snapshot "+name), unlisted)
	}
	return Choice{Entry: e}, err
}

func (s Store) chooseNewest(entries []Entry, unlisted error) (Choice, error) {
	switch {
	case unlisted != nil && len(entries) > 0:
		return Choice{}, fmt.Errorf("%w\n  hint: a newer snapshot may be there; to do without it, use --snapshot %s",
			unlisted, entries[0].Name)
	case unlisted != nil:
		return Choice{}, unlisted
	case len(entries) == 0:
		return Choice{}, s.missing("no snapshot")
	case entries[0].InFuture():
		return Choice{}, fmt.Errorf("%s is dated in the future, so which snapshot is the newest is not known\n"+
			"  hint: check this machine's clock, or name one with --snapshot", entries[0].Name)
	}
	choice := Choice{Entry: entries[0]}
	if len(entries) > 1 {
		choice.older = entries[1].Name
	}
	return choice, nil
}

func (s Store) missing(what string) error {
	if s.Bucket == nil {
		return fmt.Errorf("there is %s in %s\n  hint: --snapshot also takes a file's path", what, s.Dir)
	}
	err := fmt.Errorf("there is %s in %s or in %s", what, s.Dir, s.Bucket)
	if s.Bucket.foreign > 0 {
		return fmt.Errorf("%w\n  hint: the bucket has %d of a cluster with the same name and other secrets",
			err, s.Bucket.foreign)
	}
	return err
}

// Explain adds to the error of a chosen snapshot what a person can do next. Nothing falls back to an older one by
// itself, since that would lose more than they have agreed to.
func (c Choice) Explain(err error) error {
	switch {
	case errors.Is(err, sops.ErrNoKey):
		return fmt.Errorf("%w\n  hint: it needs a key that the secrets had when it was taken; %s",
			err, sops.KeyHint())
	case errors.Is(err, datastore.ErrDamaged) && c.older != "":
		return fmt.Errorf("%w\n  hint: to use the one before it, add --snapshot %s", err, c.older)
	}
	return err
}

// Open decrypts and checks a snapshot. If the folder's copy fails, it tries the bucket's.
func (s Store) Open(ctx context.Context, e Entry) (data *datastore.Copy, origin *datastore.Origin, failures error) {
	for _, one := range e.Copies() {
		err := s.read(ctx, one, func(file *envelope) (err error) {
			file.identity = s.Identity
			var plain io.Reader
			if plain, origin, err = file.unseal(); err == nil {
				data, err = datastore.Open(s.scratchDir(), plain)
			}
			return err
		})
		if err == nil {
			return data, origin, nil
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", one.Place(), err))
	}
	return nil, nil, failures
}

// Origin reads no more than a snapshot's header. It is nil for one that does not say where it came from.
func (s Store) Origin(ctx context.Context, e Entry) (origin *datastore.Origin, err error) {
	err = s.read(ctx, e, func(file *envelope) (err error) {
		file.identity = s.Identity
		_, origin, err = file.unseal()
		return err
	})
	return origin, err
}

// foreign reports whether a snapshot says that it is of another cluster, or of an earlier one with the same name.
func (s Store) foreign(ctx context.Context, e Entry, clusterUID string) (foreign bool, err error) {
	err = s.read(ctx, e, func(file *envelope) error {
		_, _, _ = file.unseal()
		foreign = file.owner() != "" && file.owner() != ownerOf(clusterUID)
		return file.fileErr
	})
	return foreign, err
}

func (s Store) read(ctx context.Context, e Entry, use func(*envelope) error) (err error) {
	var file io.ReadCloser
	if e.Path != "" {
		file, err = os.Open(e.Path)
	} else {
		file, err = s.Bucket.download(ctx, e)
	}
	if err != nil {
		return err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	if err = use(&envelope{file: file}); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
