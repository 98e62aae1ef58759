package snapshots

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/datastore/datastoretest"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

func TestASnapshotIsPrivateAndOpensWithAgeAlone(t *testing.T) {
	store := newStore(t)
	for _, snapshot := range [][]byte{holding(t, "data"), datastoretest.SQLite(t)} {
		e, err := store.Save(labOrigin, writing(snapshot))
		check(t, err)
		if decrypted(t, e.Path) != string(snapshot) {
			t.Error("age gives something else than the snapshot")
		}
		for _, name := range []string{store.Dir, e.Path} {
			if info, err := os.Stat(name); err != nil || info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s: %v, %v", name, info, err)
			}
		}
		file, err := os.ReadFile(e.Path)
		check(t, err)
		sealed := &envelope{file: bytes.NewReader(file)}
		_, _, err = sealed.unseal()
		if !errors.Is(err, sops.ErrNoKey) || bytes.Contains(sealed.stanza.Body, []byte("the-")) {
			t.Errorf("without a key, its origin is %q: %v", sealed.stanza.Body, err)
		}
	}
}

func TestEachRecipientOfEitherKindReadsTheOrigin(t *testing.T) {
	first, _ := age.GenerateHybridIdentity()
	second, _ := age.GenerateHybridIdentity()
	store := Store{Dir: t.TempDir(), Recipients: []string{first.Recipient().String(), second.Recipient().String()}}
	e := save(t, store, "data")
	for _, store.Identity = range []age.Identity{first, second} {
		origin, err := store.Origin(t.Context(), e)
		if err != nil || origin.Cluster != "lab" || !origin.Taken.Equal(e.Taken) {
			t.Errorf("got %+v, %v", origin, err)
		}
	}
}

func TestAFailureLeavesTheFolderAsItWas(t *testing.T) {
	store, whole := newStore(t), holding(t, "data")
	good := save(t, store, "data")
	_, err := store.Save(labOrigin, func(to io.Writer) error {
		return errors.Join(writing(whole)(to), io.ErrClosedPipe)
	})
	wantError(t, err, "closed pipe")
	_, err = store.Save(labOrigin, writing(whole[:len(whole)-512]))
	wantError(t, err, "damaged")

	// The first limit stops the scratch file, and the second the snapshot's, which is a little larger.
	var before syscall.Rlimit
	check(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before))
	large := holding(t, strings.Repeat("x", 1<<20))
	for _, limit := range []int{len(large) / 2, len(large)} {
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(limit), Max: before.Max}))
		_, err = store.Save(labOrigin, writing(large))
		_, salvageErr := store.Salvage(labOrigin, writing(large))
		check(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before))
		wantError(t, err, store.Dir, "file too large")
		wantError(t, salvageErr, "file too large")
	}

	store.Recipients = []string{"not a key"}
	_, err = store.Save(labOrigin, writing(whole))
	wantError(t, err, "age recipients")
	wantFiles(t, store, good.Name)
}

func TestWhatAKillLeftGoesUnlessSomebodyIsWriting(t *testing.T) {
	store := newStore(t)
	var left string
	var inner Entry
	outer, err := store.Save(labOrigin, func(to io.Writer) error {
		files, err := os.ReadDir(store.Dir)
		check(t, err)
		left, inner = files[0].Name(), save(t, store, "inner")
		wantFiles(t, store, left, inner.Name)
		return writing(holding(t, "outer"))(to)
	})
	check(t, err)
	plant(t, store, left)
	plant(t, store, ".scratch-123")
	wantFiles(t, store, plant(t, store, ".notes1"), outer.Name, inner.Name, save(t, store, "next").Name)
}

func TestSnapshotsThatStartInOneMomentAllStay(t *testing.T) {
	// Virtual time stands still, so every writer wants the same name.
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		var during Entry
		first, err := store.Save(labOrigin, func(to io.Writer) error {
			during = save(t, store, "during")
			return writing(holding(t, "first"))(to)
		})
		check(t, err)
		after := save(t, store, "after")
		wantValue(t, store, first.Name, "first")
		wantValue(t, store, during.Name, "during")
		wantValue(t, store, after.Name, "after")
		wantFiles(t, store, first.Name, during.Name, after.Name)
	})
}

func TestRetention(t *testing.T) {
	for keep, kept := range map[int]int{0: 1, 1: 1, 2: 2, 9: 3} {
		synctest.Test(t, func(t *testing.T) {
			store, earlier := newStore(t), labOrigin
			earlier.ClusterUID = "an earlier cluster"
			foreign, err := store.Save(earlier, writing(holding(t, "data")))
			check(t, err)
			salvage, err := store.Salvage(labOrigin, writing([]byte("torn")))
			check(t, err)
			spare := save(t, store, "before a change")
			// Virtual time starts with the year 2000.
			stay := []string{
				foreign.Name, salvage.Name, spare.Name, plant(t, store, "etcd-19990101T000000.000Z.snapshot.keep"),
				plant(t, store, "etcd-19990101T000000.000Z-mine.snapshot"),
				plant(t, store, "etcd-20990101T000000.000Z.snapshot.age"),
			}
			var saved []string
			for range 3 {
				time.Sleep(time.Second)
				e := save(t, store, "data")
				tidy(t, store, e, keep, spare.Name)
				saved = append(saved, e.Name)
			}
			wantFiles(t, store, slices.Concat(stay, saved[3-kept:])...)
			if newest, err := store.Newest(t.Context()); err != nil || !newest.Equal(time.Now()) {
				t.Errorf("the newest is of %s: %v", newest, err)
			}
		})
	}
}

func TestChoosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		_, err := open(t, store, "")
		wantError(t, err, "there is no snapshot in "+store.Dir)
		if newest, err := store.Newest(t.Context()); err != nil || !newest.IsZero() {
			t.Errorf("the newest of none is of %s: %v", newest, err)
		}

		first, second := save(t, store, "first"), save(t, store, "second")
		time.Sleep(time.Hour)
		odd := labOrigin
		odd.TakenOn = "../%s"
		salvage, err := store.Salvage(odd, writing(holding(t, "left")))
		check(t, err)
		if newest, err := store.Newest(t.Context()); err != nil || !newest.Equal(second.Taken) {
			t.Errorf("the newest is of %s: %v", newest, err)
		}
		elsewhere := filepath.Join(t.TempDir(), "copy")
		check(t, os.Link(first.Path, elsewhere))
		for name, want := range map[string]string{
			"": "second", first.Name: "first", elsewhere: "first", salvage.Name: "left",
		} {
			wantValue(t, store, name, want)
		}
		_, err = open(t, store, "etcd-typo")
		wantError(t, err, "there is no snapshot etcd-typo")
		_, err = open(t, store, store.Dir)
		wantError(t, err, "is not a file")

		future := plant(t, store, "etcd-20990101T000000.000Z.snapshot.age")
		_, err = open(t, store, "")
		wantError(t, err, future+" is dated in the future")
	})
}

func TestADamagedNewestIsAnErrorThatNamesTheOneBefore(t *testing.T) {
	store := newStore(t)
	older, newest := save(t, store, "older"), save(t, store, strings.Repeat("x", 100_000))
	whole, err := os.ReadFile(newest.Path)
	check(t, err)
	payload := bytes.Index(whole, []byte("\n--- ")) + 49 + 16
	flipped := func(at int) []byte { return slices.Concat(whole[:at], []byte{whole[at] ^ 1}, whole[at+1:]) }
	for name, content := range map[string][]byte{
		"empty": nil, "cut in the header": whole[:100], "cut after the header": whole[:payload],
		"cut between two chunks": whole[:payload+65536+16], "cut by a byte": whole[:len(whole)-1],
		"another origin": flipped(payload - 100),
		"another owner":  flipped(bytes.Index(whole, []byte(originStanza)) + 20),
		"other data":     flipped(len(whole) / 2), "longer": append(slices.Clone(whole), 0),
	} {
		check(t, os.WriteFile(newest.Path, content, 0o600))
		t.Run(name, func(t *testing.T) {
			_, err := open(t, store, "")
			wantError(t, err, newest.Path+": the snapshot is damaged", "--snapshot "+older.Name)
		})
	}
}

func TestAMissingKeyOrANewerVersionIsNoDamage(t *testing.T) {
	store, later := newStore(t), labOrigin
	later.Version = datastore.OriginVersion + 1
	_, err := store.Save(later, writing(holding(t, "data")))
	check(t, err)
	_, err = open(t, store, "")
	wantError(t, err, "use a newer release")

	t.Setenv("HOME", t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	store.Identity = sops.Identity(store.Recipients)
	_, err = open(t, store, "")
	wantError(t, err, "no age key opens it", "SOPS_AGE_KEY")
}
