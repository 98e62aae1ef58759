package sim

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
)

// The fields of the message that etcd stores for each write to a key.
const (
	fieldKey protowire.Number = iota + 1
	fieldCreated
	fieldModified
	fieldVersion
	fieldValue
)

// revisionKey is a write's place in the bucket "key". A deletion has a "t" after it.
func revisionKey(revision uint64) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, revision), '_'), 0)
}

// WriteSnapshot writes the keys as etcd's database, followed by its SHA-256.
func WriteSnapshot(to io.Writer, keys map[string][]byte, revision int64) error {
	last := max(uint64(revision), uint64(len(keys))+1)
	return withDatabase(nil, func(db *bolt.DB) error {
		if err := db.Update(func(tx *bolt.Tx) error { return fill(tx, keys, last) }); err != nil {
			return err
		}
		return db.View(func(tx *bolt.Tx) error {
			hash := sha256.New()
			if _, err := tx.WriteTo(io.MultiWriter(to, hash)); err != nil {
				return err
			}
			_, err := to.Write(hash.Sum(nil))
			return err
		})
	})
}

func fill(tx *bolt.Tx, keys map[string][]byte, last uint64) error {
	for _, name := range []string{"alarm", "auth", "cluster", "key", "lease", "members", "members_removed", "meta"} {
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	writes, revision := tx.Bucket([]byte("key")), last-uint64(len(keys))
	writes.FillPercent = 1
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		revision++
		write := protowire.AppendString(protowire.AppendTag(nil, fieldKey, protowire.BytesType), key)
		write = protowire.AppendVarint(protowire.AppendTag(write, fieldCreated, protowire.VarintType), revision)
		write = protowire.AppendVarint(protowire.AppendTag(write, fieldModified, protowire.VarintType), revision)
		write = protowire.AppendVarint(protowire.AppendTag(write, fieldVersion, protowire.VarintType), 1)
		write = protowire.AppendBytes(protowire.AppendTag(write, fieldValue, protowire.BytesType), keys[key])
		if err := writes.Put(revisionKey(revision), write); err != nil {
			return err
		}
	}
	return tx.Bucket([]byte("meta")).Put([]byte("consistent_index"), binary.BigEndian.AppendUint64(nil, last))
}

// ReadSnapshot returns a snapshot's present keys and its revision. It checks the hash as etcd's restore does.
func ReadSnapshot(snapshot []byte, skipHash bool) (keys map[string][]byte, revision int64, err error) {
	database := snapshot
	if len(snapshot)%512 == sha256.Size {
		database = snapshot[:len(snapshot)-sha256.Size]
	}
	switch sum, trailer := sha256.Sum256(database), snapshot[len(database):]; {
	case len(database) == 0:
		return nil, 0, errors.New("the snapshot is empty")
	case skipHash:
	case len(trailer) == 0:
		return nil, 0, errors.New("snapshot missing hash but --skip-hash-check=false")
	case !bytes.Equal(trailer, sum[:]):
		return nil, 0, fmt.Errorf("expected sha256 %v, got %v", trailer, sum[:])
	}
	keys = map[string][]byte{}
	err = withDatabase(database, func(db *bolt.DB) error {
		return db.View(func(tx *bolt.Tx) error {
			if tx.Size() > int64(len(database)) {
				return errors.New("the database is cut short")
			}
			writes := tx.Bucket([]byte("key"))
			if writes == nil {
				return errors.New("the database is not etcd's")
			}
			return writes.ForEach(func(at, write []byte) error {
				key, value, err := parseWrite(write)
				if keys[key] = bytes.Clone(value); len(at) > len(revisionKey(0)) {
					delete(keys, key)
				}
				revision = int64(binary.BigEndian.Uint64(at))
				return err
			})
		})
	})
	return keys, revision, err
}

func parseWrite(write []byte) (key string, value []byte, _ error) {
	for len(write) > 0 {
		field, _, length := protowire.ConsumeField(write)
		if length < 0 {
			return "", nil, protowire.ParseError(length)
		}
		switch content, _ := protowire.ConsumeBytes(write[protowire.SizeTag(field):]); field {
		case fieldKey:
			key = string(content)
		case fieldValue:
			value = content
		}
		write = write[length:]
	}
	return key, value, nil
}

// withDatabase opens a temporary file that starts with the given content.
func withDatabase(content []byte, use func(*bolt.DB) error) (err error) {
	file, err := os.CreateTemp("", "lab-etcd-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	defer func() {
		// That is how bbolt reports a damaged page.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the database is damaged: %v", cause)
		}
	}()
	db, err := bolt.Open(file.Name(), 0o600, &bolt.Options{
		NoSync: true, NoGrowSync: true, NoFreelistSync: true, ReadOnly: content != nil,
	})
	if err != nil {
		return err
	}
	defer db.Close()
	return use(db)
}
