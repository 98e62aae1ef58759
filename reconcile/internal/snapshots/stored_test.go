package snapshots

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
)

// throwawayKey is the key that the stored snapshot is encrypted to.
func throwawayKey(t testing.TB) *age.X25519Identity {
	file, err := os.Open("testdata/v1/age.key")
	check(t, err)
	defer file.Close()
	identities, err := age.ParseIdentities(file)
	check(t, err)
	return identities[0].(*age.X25519Identity)
}

// decrypted opens a snapshot as "age --decrypt" does.
func decrypted(t *testing.T, path string) string {
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	plain, err := age.Decrypt(file, throwawayKey(t))
	check(t, err)
	content, err := io.ReadAll(plain)
	check(t, err)
	return string(content)
}

// The first release's snapshots open like today's, and count towards the number that is kept.
func TestStoredSnapshots(t *testing.T) {
	if got := decrypted(t, "testdata/v1/etcd-20261229T112803.182Z.snapshot.age"); got != "a stand-in for etcd's data" {
		t.Errorf("it holds %q", got)
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)))
		store := newStore(t)
		check(t, os.CopyFS(store.Dir, os.DirFS("testdata/v1/etcd")))
		entries, err := store.List(t.Context())
		if check(t, err); len(entries) != 2 || !entries[0].encrypted() || entries[1].encrypted() {
			t.Fatalf("listed %+v", entries)
		}
		for _, e := range entries {
			data, origin, err := store.Open(t.Context(), e)
			check(t, err)
			defer data.Close()
			want := map[string]string{"/stored/kept": "new", "/stored/other": "y"}
			got := contents(t, data)
			if origin != nil || data.Revision != 6 || data.Keys != 2 || !maps.Equal(got, want) {
				t.Errorf("%s holds %v: %+v, %+v", e.Name, got, data, origin)
			}
		}
		newest := save(t, store, "later")
		tidy(t, store, newest, 1)
		wantFiles(t, store, newest.Name)
	})
}

func TestAStoredOrigin(t *testing.T) {
	paths, err := filepath.Glob("testdata/v2/*.age")
	check(t, err)
	store := newStore(t)
	choice, err := store.Choose(t.Context(), paths[0])
	check(t, err)
	origin, err := store.Origin(t.Context(), choice.Entry)
	check(t, err)
	want := labOrigin
	want.Taken, want.Kind, want.DataRevision, want.Keys = choice.Taken, datastore.Etcd, 2, 1
	if !reflect.DeepEqual(origin, &want) {
		t.Errorf("got %+v", origin)
	}
	for uid, want := range map[string]bool{labOrigin.ClusterUID: false, "another": true} {
		if foreign, err := store.foreign(t.Context(), choice.Entry, uid); err != nil || foreign != want {
			t.Errorf("foreign to %s: %t, %v", uid, foreign, err)
		}
	}
}
