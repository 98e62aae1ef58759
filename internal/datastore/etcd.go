package datastore

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"regexp"

	"google.golang.org/protobuf/encoding/protowire"
)

// The bucket "key" has an entry for each write. Its name is the revision, and one more byte if the write deleted.
const (
	writesBucket = "key"
	metaBucket   = "meta"
	revisionSize = 17
)

// keysAtOnce bounds the memory of a pass over the keys, to about 15 MB. More keys than that take more passes.
var keysAtOnce = 800_000

var minorVersion = regexp.MustCompile(`^\d{1,3}\.\d{1,3}`)

func (c *Copy) openEtcd() error {
	db, err := openBolt(c.file, c.Size-sha256.Size)
	if err != nil {
		return err
	}
	w, isEtcd, writes := db.walk(), false, 0
	// An etcd that nobody has written to is at revision 1.
	c.Kind, c.Revision = Etcd, 1
	err = w.buckets(func(bucket entry) error {
		switch string(bucket.key) {
		case writesBucket:
			isEtcd = true
			return lastWrites(w, bucket, func([]byte) bool { writes++; return writes <= keysAtOnce }, c.count)
		case metaBucket:
			return w.inside(bucket, func(e entry) error {
				c.noteMeta(e)
				return w.check(e)
			})
		}
		return w.check(bucket)
	})
	if err != nil {
		return err
	}
	if !isEtcd {
		return damaged("its database is not etcd's")
	}
	c.each = func(prefix string, visit func(key string, value []byte) error) error {
		return db.eachKey(prefix, writes, visit)
	}
	if err := w.checkFreelist(); err != nil || writes <= keysAtOnce {
		return err
	}
	c.Keys = 0
	return db.inShares(writes, func([]byte) bool { return true }, c.count)
}

func (c *Copy) count(last write) error {
	c.Revision = max(c.Revision, last.revision)
	if !last.deleted {
		c.Keys++
	}
	return nil
}

func (c *Copy) noteMeta(e entry) {
	switch string(e.key) {
	case "storageVersion":
		c.StorageVersion = string(minorVersion.Find(e.value))
	case "finishedCompactRev":
		// Compaction drops the last write too, if that was a deletion.
		if len(e.value) >= revisionSize {
			c.Revision = max(c.Revision, int64(binary.BigEndian.Uint64(e.value)))
		}
	}
}

// eachKey is told how many writes the database holds.
func (b *bolt) eachKey(prefix string, writes int, visit func(key string, value []byte) error) error {
	start := []byte(prefix)
	if writes > keysAtOnce {
		// Most prefixes have few enough for one pass.
		writes = 0
		countOnly := func(key []byte) bool {
			if bytes.HasPrefix(key, start) {
				writes++
			}
			return false
		}
		if err := b.eachLastWrite(countOnly, nil); err != nil {
			return err
		}
	}
	return b.inShares(writes, func(key []byte) bool { return bytes.HasPrefix(key, start) }, func(last write) error {
		if last.deleted {
			return nil
		}
		return visit(string(last.key), last.value)
	})
}

// inShares is eachLastWrite, in as many passes as the number of wanted writes asks for.
func (b *bolt) inShares(writes int, wanted func(key []byte) bool, visit func(write) error) error {
	shares := uint32(writes/keysAtOnce + 1)
	for share := range shares {
		inShare := func(key []byte) bool { return wanted(key) && crc32.ChecksumIEEE(key)%shares == share }
		if err := b.eachLastWrite(inShare, visit); err != nil {
			return err
		}
	}
	return nil
}

func (b *bolt) eachLastWrite(wanted func(key []byte) bool, visit func(write) error) error {
	w := b.walk()
	return w.buckets(func(bucket entry) error {
		if string(bucket.key) != writesBucket {
			return nil
		}
		return lastWrites(w, bucket, wanted, visit)
	})
}

type write struct {
	key, value []byte
	revision   int64
	deleted    bool
}

// lastWrites visits the last write to each key that is wanted, the latest first.
func lastWrites(w *walk, bucket entry, wanted func(key []byte) bool, visit func(write) error) error {
	// Digests, since a large cluster's keys would take hundreds of megabytes.
	seen := map[[12]byte]struct{}{}
	return w.inside(bucket, func(e entry) error {
		last, ok := parseWrite(e)
		if !ok {
			return damaged("its database holds a record that is not etcd's")
		}
		if !wanted(last.key) {
			return nil
		}
		digest := sha256.Sum256(last.key)
		if _, superseded := seen[[12]byte(digest[:])]; superseded {
			return nil
		}
		seen[[12]byte(digest[:])] = struct{}{}
		return visit(last)
	})
}

// parseWrite reads two fields of etcd's message mvccpb.KeyValue, without copying them.
func parseWrite(e entry) (parsed write, ok bool) {
	const keyField, valueField = 1, 5
	parsed.deleted = len(e.key) == revisionSize+1 && e.key[revisionSize] == 't'
	if e.isBucket || len(e.key) != revisionSize && !parsed.deleted {
		return parsed, false
	}
	parsed.revision = int64(binary.BigEndian.Uint64(e.key))
	for rest := e.value; len(rest) > 0; {
		number, kind, size := protowire.ConsumeField(rest)
		if size < 0 {
			return parsed, false
		}
		if kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(rest)
			switch content, _ := protowire.ConsumeBytes(rest[tagSize:]); number {
			case keyField:
				parsed.key = content
			case valueField:
				parsed.value = content
			}
		}
		rest = rest[size:]
	}
	return parsed, len(parsed.key) > 0
}
