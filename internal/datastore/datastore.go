// Package datastore opens a copy of a cluster's datastore, which is etcd or the SQLite file of K3s, and says where
// the copy came from. It writes only a temporary file, in a folder that it is given.
package datastore

import (
	"errors"
	"io"
)

// Kind is the database that a copy is of.
type Kind string

// The kinds.
const (
	Etcd   Kind = "etcd"
	SQLite Kind = "sqlite"
)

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
}

// Open reads a snapshot's plain bytes into a file in dir that has no name, and checks them.
func Open(dir string, plain io.Reader) (*Copy, error) { return nil, errors.ErrUnsupported }

// Reader gives the snapshot from its start: etcd's database followed by its SHA-256, or a tar archive of SQLite's
// files. Readers are independent of each other.
func (c *Copy) Reader() io.Reader { return nil }

// Each visits the present value of every key that starts with prefix. A value lasts only as long as its call.
func (c *Copy) Each(prefix string, visit func(key string, value []byte) error) error {
	return errors.ErrUnsupported
}

// Close gives the disk space back.
func (c *Copy) Close() error { return nil }
