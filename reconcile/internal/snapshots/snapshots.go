// Package snapshots keeps a cluster's snapshots in a folder and in an S3 bucket, encrypted and bounded in number.
// It writes only to the folder and the bucket that it is given, and deletes only files that it named. It reads the
// environment and the mounts, to tell whether that folder will last.
package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
)

// Store is one cluster's snapshots.
type Store struct {
	Dir string
	// Bucket is nil if there is none.
	Bucket *Bucket
	// Recipients are age public keys. With none, snapshots are written as they are.
	Recipients []string
	// Identity opens them.
	Identity age.Identity
}

// Entry is a snapshot as far as its name and its places tell.
type Entry struct {
	Name string
	// Taken is zero for a file that has a name of somebody else's.
	Taken time.Time
	// Salvage is what a restore found on a node. Nothing has checked it.
	Salvage bool
	// Path and URL say where it is. Either may be empty.
	Path, URL string
	Size      int64

	// key is its name in the bucket.
	key string
}

const (
	stamp           = "20060102T150405.000Z"
	encryptedSuffix = ".age"
	// clockSkew is how far another machine's clock may be ahead of ours.
	clockSkew = 5 * time.Minute
)

// ours matches only what this package writes, so that it spares every other file.
var ours = regexp.MustCompile(`^(etcd|salvage)-(\d{8}T\d{6}\.\d{3}Z)(-[\w.-]+)?\.snapshot(\.age)?$`)

func parseName(name string) (_ Entry, ok bool) {
	match := ours.FindStringSubmatch(name)
	if match == nil {
		return Entry{Name: name}, false
	}
	taken, err := time.Parse(stamp, match[2])
	salvage, hasNode := match[1] == "salvage", match[3] != ""
	return Entry{Name: name, Taken: taken, Salvage: salvage}, err == nil && salvage == hasNode
}

func (e Entry) encrypted() bool { return strings.HasSuffix(e.Name, encryptedSuffix) }

// InFuture reports whether a wrong clock has named the snapshot, so that nothing is known of its age.
func (e Entry) InFuture() bool { return time.Until(e.Taken) > clockSkew }

// Save checks what take writes, and keeps it in the folder. It drops nothing, and uploads nothing.
func (s Store) Save(origin datastore.Origin, take func(io.Writer) error) (Entry, error) {
	return s.create("etcd-%s.snapshot", func(file io.Writer, taken time.Time) error {
		data, err := datastore.Receive(s.Dir, take)
		if err != nil {
			return err
		}
		defer data.Close()
		origin.Taken, origin.Kind, origin.DataRevision, origin.Keys = taken, data.Kind, data.Revision, data.Keys
		return seal(file, s.Recipients, origin, func(to io.Writer) error {
			_, err := io.Copy(to, data.Reader())
			return err
		})
	})
}

var notInNames = regexp.MustCompile(`[^\w.-]`)

// Salvage keeps what take writes in the folder, whatever it is.
func (s Store) Salvage(origin datastore.Origin, take func(io.Writer) error) (Entry, error) {
	node := notInNames.ReplaceAllString(fmt.Sprintf("%.100s", origin.TakenOn), "_")
	return s.create("salvage-%s-"+node+".snapshot", func(file io.Writer, taken time.Time) error {
		origin.Taken = taken
		return seal(file, s.Recipients, origin, take)
	})
}

// Upload copies a snapshot from the folder to the bucket, if there is one, and notes its place there.
func (s Store) Upload(ctx context.Context, e *Entry) error {
	if s.Bucket == nil {
		return nil
	}
	if !e.encrypted() {
		return errors.New("a snapshot that is not encrypted is never sent to S3")
	}
	return s.Bucket.upload(ctx, e)
}

// List gives the snapshots of both places, the newest first. If one place fails, it gives the other's with the error.
func (s Store) List(ctx context.Context) ([]Entry, error) {
	local, localErr := s.listFolder()
	remote, remoteErr := s.Bucket.list(ctx)
	byName := map[string]Entry{}
	for _, e := range slices.Concat(remote, local) {
		if inBucket, found := byName[e.Name]; found {
			e.URL, e.key = inBucket.URL, inBucket.key
		}
		byName[e.Name] = e
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b Entry) int {
		return cmp.Or(b.Taken.Compare(a.Taken), strings.Compare(b.Name, a.Name))
	}), errors.Join(localErr, remoteErr)
}

// Newest is the time of the newest snapshot that has reached the bucket or, without one, the folder.
func (s Store) Newest(ctx context.Context) (newest time.Time, err error) {
	var entries []Entry
	if s.Bucket != nil {
		entries, err = s.Bucket.list(ctx)
	} else {
		entries, err = s.listFolder()
	}
	for _, e := range entries {
		if !e.Salvage && !e.InFuture() && e.Size > 0 && e.Taken.After(newest) {
			newest = e.Taken
		}
	}
	return newest, err
}

// Copies splits a snapshot into one entry for each place that has it, the folder's first.
func (e Entry) Copies() (copies []Entry) {
	local, remote := e, e
	local.URL, local.key, remote.Path = "", "", ""
	for _, one := range []Entry{local, remote} {
		if one.Place() != "" {
			copies = append(copies, one)
		}
	}
	return copies
}

// Place is where the snapshot is read from.
func (e Entry) Place() string { return cmp.Or(e.Path, e.URL) }
