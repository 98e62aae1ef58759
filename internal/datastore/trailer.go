package datastore

import (
	"bytes"
	"crypto/sha256"
	"hash"
	"io"
)

// TrailerCheck is a writer that checks the SHA-256 with which etcd ends a snapshot. A stream that was cut looks
// complete without it. The zero value is ready for use.
type TrailerCheck struct {
	sum hash.Hash
	// last holds the bytes that may turn out to be the trailer.
	last []byte
	size int64
}

func (t *TrailerCheck) Write(data []byte) (int, error) {
	if t.sum == nil {
		t.sum = sha256.New()
	}
	t.size += int64(len(data))
	body := max(0, len(t.last)+len(data)-sha256.Size)
	fromLast := min(body, len(t.last))
	t.sum.Write(t.last[:fromLast])
	t.sum.Write(data[:body-fromLast])
	t.last = append(append(t.last[:0], t.last[fromLast:]...), data[body-fromLast:]...)
	return len(data), nil
}

// Size is the number of bytes that were written.
func (t *TrailerCheck) Size() int64 { return t.size }

// Err is nil if what was written ends with the SHA-256 of the rest.
func (t *TrailerCheck) Err() error {
	switch {
	// That is how etcd itself tells whether a file has a trailer.
	case t.size%512 != sha256.Size:
		return damaged("it is cut short, or lacks the SHA-256 checksum that etcd ends a snapshot with")
	case !bytes.Equal(t.sum.Sum(nil), t.last):
		return damaged("it does not match the SHA-256 checksum that etcd ends it with")
	}
	return nil
}

// WithTrailer makes a snapshot of a bare etcd database: it passes on what take writes, and adds its SHA-256.
func WithTrailer(to io.Writer, take func(io.Writer) error) error {
	sum := sha256.New()
	if err := take(io.MultiWriter(to, sum)); err != nil {
		return err
	}
	_, err := to.Write(sum.Sum(nil))
	return err
}
