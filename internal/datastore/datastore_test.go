package datastore

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"go.etcd.io/bbolt"

	"github.com/gitopsctl/gitopsctl/internal/datastore/datastoretest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var makers = map[Kind]func(testing.TB, ...datastoretest.Write) []byte{
	Etcd: datastoretest.Etcd, SQLite: datastoretest.SQLite,
}

// history overwrites and deletes keys, with values from a few bytes to several pages.
func history(length int) (writes []datastoretest.Write, present map[string]string) {
	random, present := rand.New(rand.NewPCG(1, uint64(length))), map[string]string{}
	for i := range length {
		key := fmt.Sprintf("/registry/%c_%%/%d", 'a'+random.IntN(2), random.IntN(length/4+1))
		write := datastoretest.Write{Key: key}
		if delete(present, write.Key); random.IntN(4) > 0 {
			write.Value = strings.Repeat(fmt.Sprint("value ", i), 1<<random.IntN(11))
			present[write.Key] = write.Value
		}
		writes = append(writes, write)
	}
	return writes, present
}

func contents(c *Copy, prefix string) (map[string]string, error) {
	found := map[string]string{}
	return found, c.Each(prefix, func(key string, value []byte) error {
		if _, twice := found[key]; twice {
			return errors.New("visited twice: " + key)
		}
		found[key] = string(value)
		return nil
	})
}

func sealed(database []byte) []byte {
	sum := sha256.Sum256(database)
	return slices.Concat(database, sum[:])
}

func TestACopyHoldsWhatWasWrittenLast(t *testing.T) {
	for kind, snapshotOf := range makers {
		for _, length := range []int{0, 3, 600} {
			writes, present := history(length)
			snapshot, dir := snapshotOf(t, writes...), t.TempDir()
			c, err := Open(dir, iotest.HalfReader(bytes.NewReader(snapshot)))
			check(t, err)
			defer c.Close()
			version := map[Kind]string{Etcd: "3.6"}[kind]
			if c.Kind != kind || c.Keys != len(present) || c.Revision != int64(length+1) ||
				c.StorageVersion != version {
				t.Errorf("%s after %d writes, with %d keys: %+v", kind, length, len(present), c)
			}
			for _, prefix := range []string{"", "/registry/a_%/", "/registry/A", "/registry/_", "registry"} {
				want := maps.Clone(present)
				maps.DeleteFunc(want, func(key, _ string) bool { return !strings.HasPrefix(key, prefix) })
				if got, err := contents(c, prefix); err != nil || !maps.Equal(got, want) {
					t.Errorf("%s under %q: %d keys, want %d: %v", kind, prefix, len(got), len(want), err)
				}
			}
			if length == 3 {
				check(t, iotest.TestReader(c.Reader(), snapshot))
			}
			if length == 600 {
				err := c.Each("", func(string, []byte) error { return io.ErrClosedPipe })
				if !errors.Is(err, io.ErrClosedPipe) {
					t.Errorf("the visitor's error became %v", err)
				}
			}
		}
	}
}

func TestManyKeysAreReadInShares(t *testing.T) {
	defer func(before int) { keysAtOnce = before }(keysAtOnce)
	keysAtOnce = 50
	writes, present := history(600)
	c, err := Open(t.TempDir(), bytes.NewReader(datastoretest.Etcd(t, writes...)))
	check(t, err)
	defer c.Close()
	if c.Keys != len(present) || c.Revision != 601 {
		t.Errorf("want %d keys: %+v", len(present), c)
	}
	if got, err := contents(c, "/registry/"); err != nil || !maps.Equal(got, present) {
		t.Errorf("got %d keys, want %d: %v", len(got), len(present), err)
	}
}

func TestNothingReadableReachesTheDisk(t *testing.T) {
	dir := t.TempDir()
	c, err := Open(dir, bytes.NewReader(datastoretest.Etcd(t, datastoretest.Write{Key: "/a", Value: "hunter2"})))
	check(t, err)
	defer c.Close()
	onDisk, err := io.ReadAll(io.NewSectionReader(c.file.file, 0, c.Size))
	if err != nil || int64(len(onDisk)) != c.Size || bytes.Contains(onDisk, []byte("hunter2")) {
		t.Errorf("the file has %d bytes of %d, or the value: %v", len(onDisk), c.Size, err)
	}
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Errorf("the folder holds %v, %v", entries, err)
	}
}

func archiveOf(t *testing.T, name string, content []byte) []byte {
	var out bytes.Buffer
	archive := tar.NewWriter(&out)
	check(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content))}))
	_, err := archive.Write(content)
	check(t, errors.Join(err, archive.Close()))
	return out.Bytes()
}

func TestWhatIsNoWholeSnapshotIsRefused(t *testing.T) {
	writes, _ := history(100)
	etcd, sqlite := datastoretest.Etcd(t, writes...), datastoretest.SQLite(t, writes...)
	bare := etcd[:len(etcd)-sha256.Size]
	header, err := tar.NewReader(bytes.NewReader(sqlite)).Next()
	check(t, err)
	database := sqlite[512:][:header.Size]
	replaced := func(in []byte, old, with string) []byte { return bytes.ReplaceAll(in, []byte(old), []byte(with)) }
	for name, c := range map[string]struct {
		snapshot []byte
		want     string
	}{
		"empty":                  {nil, "it is empty"},
		"text":                   {[]byte("hello"), "neither etcd's database nor"},
		"zeros with a checksum":  {sealed(make([]byte, 512)), "neither etcd's database nor"},
		"zip":                    {[]byte("PK\x03\x04..."), "unpack it first"},
		"no trailer":             {bare, "lacks the SHA-256"},
		"cut":                    {etcd[:len(etcd)-4096], "does not match the SHA-256"},
		"changed":                {replaced(etcd, "value 7", "value 8"), "does not match the SHA-256"},
		"cut, and then sealed":   {sealed(bare[:len(bare)-4096]), "pages of"},
		"another bbolt database": {sealed(replaced(bare, "key", "kex")), "not etcd's"},
		"bare SQLite":            {database, "put it in a tar archive"},
		"cut before the log":     {sqlite[:512+header.Size], "cut short"},
		"cut in the log":         {sqlite[:len(sqlite)-2000], "cut short"},
		"another archive":        {archiveOf(t, "../state.db", database), "holds more than"},
		"no database":            {archiveOf(t, "state.db", make([]byte, 4096)), "not a database"},
		"half a database":        {archiveOf(t, "state.db", database[:len(database)/2]), "malformed"},
		"another SQLite file":    {archiveOf(t, "state.db", replaced(database, "kine", "kind")), "no table kine"},
		"a wrong index": {
			// The fourth page is the index.
			archiveOf(t, "state.db", slices.Concat(
				database[:3*4096], replaced(database[3*4096:4*4096], "/registry/a", "/registry/z"), database[4*4096:])),
			"integrity check",
		},
	} {
		_, err := Open(t.TempDir(), bytes.NewReader(c.snapshot))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
	c, err := Open(t.TempDir(), bytes.NewReader(archiveOf(t, "./state.db", database)))
	if check(t, err); c.Revision != 51 {
		t.Errorf("without its log, the database is at revision %d", c.Revision)
	}
	check(t, c.Close())
	if _, err := Open(t.TempDir(), iotest.ErrReader(io.ErrClosedPipe)); !errors.Is(err, io.ErrClosedPipe) ||
		errors.Is(err, ErrDamaged) {
		t.Errorf("the source's error became %v", err)
	}
}

// A database that is copied from a broken disk gets a valid trailer, so only its pages can tell.
func TestBrokenPagesAreRefusedUnlessBboltReadsThem(t *testing.T) {
	writes, _ := history(40)
	snapshot, random, dir := datastoretest.Etcd(t, writes...), rand.New(rand.NewPCG(2, 2)), t.TempDir()
	refused := 0
	for range 1000 {
		database := slices.Clone(snapshot[:len(snapshot)-sha256.Size])
		database[random.IntN(len(database)/4096)*4096+random.IntN(64)] = byte(random.IntN(1 << (1 + random.IntN(8))))
		c, err := Open(dir, bytes.NewReader(sealed(database)))
		if errors.Is(err, ErrDamaged) {
			refused++
			continue
		}
		check(t, err)
		_, err = contents(c, "")
		check(t, errors.Join(err, c.Close()))

		path := filepath.Join(dir, "db")
		check(t, os.WriteFile(path, database, 0o600))
		db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
		check(t, err)
		check(t, db.View(func(tx *bbolt.Tx) error {
			for err := range tx.Check() {
				t.Errorf("it was accepted, but bbolt finds: %v", err)
			}
			return nil
		}))
		check(t, db.Close())
	}
	if refused < 100 {
		t.Errorf("only %d were refused", refused)
	}
}

func TestABrokenSQLiteFileIsAnError(t *testing.T) {
	writes, _ := history(40)
	snapshot, random, dir := datastoretest.SQLite(t, writes...), rand.New(rand.NewPCG(3, 3)), t.TempDir()
	header, err := tar.NewReader(bytes.NewReader(snapshot)).Next()
	check(t, err)
	refused := 0
	for range 300 {
		broken := slices.Clone(snapshot)
		broken[512+random.IntN(int(header.Size)/4096)*4096+random.IntN(24)] = byte(random.IntN(256))
		if c, err := Open(dir, bytes.NewReader(broken)); errors.Is(err, ErrDamaged) {
			refused++
		} else {
			check(t, err)
			check(t, c.Close())
		}
	}
	if refused < 30 {
		t.Errorf("only %d were refused", refused)
	}
}

func TestTheTrailerIsFoundHoweverTheStreamIsCut(t *testing.T) {
	var snapshot bytes.Buffer
	database := bytes.Repeat([]byte("0123456789abcdefg"), 512)
	check(t, WithTrailer(&snapshot, func(to io.Writer) error {
		_, err := to.Write(database)
		return err
	}))
	if !bytes.Equal(snapshot.Bytes(), sealed(database)) {
		t.Fatal("the trailer is not the database's SHA-256")
	}
	for _, size := range []int{1, 7, 31, 32, 33, 500, 1 << 20} {
		var trailer TrailerCheck
		for chunk := range slices.Chunk(snapshot.Bytes(), size) {
			if trailer.Err() == nil {
				t.Errorf("%d bytes pass as the whole", trailer.Size())
			}
			_, _ = trailer.Write(chunk)
		}
		check(t, trailer.Err())
	}
}
