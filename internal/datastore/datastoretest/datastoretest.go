// Package datastoretest makes snapshots for tests, with the libraries that etcd and K3s store their data with.
package datastoretest

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/ncruces/go-sqlite3"
	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/encoding/protowire"
)

// Write sets a key, or deletes it if the value is empty.
type Write struct{ Key, Value string }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Etcd is a snapshot of etcd 3.6 after the writes, of which the first has the revision 2.
func Etcd(t testing.TB, writes ...Write) []byte {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	check(t, err)
	defer db.Close()
	AppendEtcd(t, db, 2, writes)
	var out bytes.Buffer
	check(t, db.View(func(tx *bbolt.Tx) error {
		_, err := tx.WriteTo(&out)
		return err
	}))
	sum := sha256.Sum256(out.Bytes())
	return append(out.Bytes(), sum[:]...)
}

// AppendEtcd adds writes to etcd's database, from a revision on.
func AppendEtcd(t testing.TB, db *bbolt.DB, revision int, writes []Write) {
	check(t, db.Update(func(tx *bbolt.Tx) error {
		meta, err := tx.CreateBucketIfNotExists([]byte("meta"))
		check(t, err)
		check(t, meta.Put([]byte("storageVersion"), []byte("3.6.0")))
		bucket, err := tx.CreateBucketIfNotExists([]byte("key"))
		check(t, err)
		bucket.FillPercent = 0.9
		for i, write := range writes {
			at := uint64(revision + i)
			name := append(binary.BigEndian.AppendUint64(nil, at), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
			record := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), write.Key)
			if write.Value == "" {
				name = append(name, 't')
			} else {
				record = protowire.AppendVarint(protowire.AppendTag(record, 3, protowire.VarintType), at)
				record = protowire.AppendString(protowire.AppendTag(record, 5, protowire.BytesType), write.Value)
			}
			check(t, bucket.Put(name, record))
		}
		return nil
	}))
}

// SQLite is an archive of a running K3s server's files. The later half of the writes is only in the log.
func SQLite(t testing.TB, writes ...Write) []byte {
	dir := t.TempDir()
	db, err := sqlite3.Open(filepath.Join(dir, "state.db"))
	check(t, err)
	defer db.Close()
	check(t, db.Exec(`PRAGMA journal_mode = wal; PRAGMA synchronous = off; PRAGMA wal_autocheckpoint = 0;
		CREATE TABLE kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name INTEGER, deleted INTEGER, value BLOB);
		CREATE INDEX by_name ON kine (name, id);
		INSERT INTO kine (name, deleted, value) VALUES ('compact_rev_key', 0, '')`))
	insert, _, err := db.Prepare(`INSERT INTO kine (name, deleted, value) VALUES (?1, ?2 = '', CAST(?2 AS BLOB))`)
	check(t, err)
	defer insert.Close()
	for i, write := range writes {
		if i == len(writes)/2 {
			check(t, db.Exec(`PRAGMA wal_checkpoint(truncate)`))
		}
		check(t, insert.BindText(1, write.Key))
		check(t, insert.BindText(2, write.Value))
		check(t, insert.Exec())
	}
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	for _, name := range []string{"state.db", "state.db-wal"} {
		content, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		check(t, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: int64(len(content))}))
		_, err = archive.Write(content)
		check(t, err)
	}
	check(t, archive.Close())
	return out.Bytes()
}
