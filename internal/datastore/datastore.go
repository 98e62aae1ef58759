// Package datastore opens a copy of a cluster's datastore, which is etcd or the SQLite file of K3s, and says where
// the copy came from. It writes only a temporary file, in a folder that it is given.
package datastore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// Kind is the database that a copy is of.
type Kind string

// The kinds.
const (
	Etcd   Kind = "etcd"
	SQLite Kind = "sqlite"
)

// ErrDamaged means that the fault is in the snapshot's bytes, and not in the disk or the network that brought them.
var ErrDamaged = errors.New("the snapshot is damaged")

// ErrExternal means that the cluster keeps its data in a database that is not ours to copy.
var ErrExternal = errors.New("the datastore is external, so back it up with its own tools")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// Copy is a datastore that has been opened and found whole.
type Copy struct {
	Kind Kind
	// Size is that of what Reader gives.
	Size int64
	// Revision is the datastore's own count of its writes, and Keys the number of keys that it holds now.
	Revision int64
	Keys     int
	// StorageVersion is the minor of the etcd that wrote it, such as "3.6". It is empty for SQLite, and where
	// the file does not say.
	StorageVersion string

	file *scratch
	each func(prefix string, visit func(key string, value []byte) error) error
}

// Open reads a snapshot's plain bytes into a file in dir that has no name, and checks them.
func Open(dir string, plain io.Reader) (*Copy, error) {
	return Receive(dir, func(to io.Writer) error {
		_, err := io.Copy(to, plain)
		return err
	})
}

// Receive is Open for a source that writes.
func Receive(dir string, take func(io.Writer) error) (*Copy, error) {
	file, err := newScratch(dir)
	if err != nil {
		return nil, err
	}
	c := &Copy{file: file}
	if err := c.fill(take); err != nil {
		_ = file.Close()
		return nil, err
	}
	return c, nil
}

func (c *Copy) fill(take func(io.Writer) error) error {
	var trailer TrailerCheck
	if err := take(io.MultiWriter(c.file, &trailer)); err != nil {
		return err
	}
	c.Size = trailer.Size()
	start := make([]byte, 512)
	if _, err := c.file.ReadAt(start, 0); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	switch {
	case c.Size == 0:
		return damaged("it is empty")
	case isBolt(start):
		if err := trailer.Err(); err != nil {
			return err
		}
		return c.openEtcd()
	case isTar(start):
		return c.openSQLite()
	case bytes.HasPrefix(start, []byte("PK\x03\x04")):
		return errors.New("it is a zip archive, as K3s makes of its own snapshots: unpack it first")
	case bytes.HasPrefix(start, []byte("SQLite format 3\x00")):
		return errors.New("it is a bare SQLite file: put it in a tar archive as state.db, with its state.db-wal")
	}
	return damaged("it is neither etcd's database nor an archive of K3s's SQLite files")
}

// Reader gives the snapshot from its start: etcd's database followed by its SHA-256, or a tar archive of SQLite's
// files. Readers are independent of each other.
func (c *Copy) Reader() io.Reader { return io.NewSectionReader(c.file, 0, c.Size) }

// Each visits the present value of every key that starts with prefix, in no particular order. A value lasts only as
// long as its call.
func (c *Copy) Each(prefix string, visit func(key string, value []byte) error) error {
	return c.each(prefix, visit)
}

// Close gives the disk space back.
func (c *Copy) Close() error { return c.file.Close() }
