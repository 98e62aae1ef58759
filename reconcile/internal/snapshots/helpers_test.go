package snapshots

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/datastore/datastoretest"
)

var labOrigin = datastore.Origin{
	Version: 1, Cluster: "lab", ClusterUID: "the-uid", Distribution: "talos", Revision: "0123abc", TakenOn: "cp1",
	Members: []string{"cp1"}, Secrets: []datastore.Secret{{Name: "secretbox key", Digest: "the-digest"}},
	Nodes: []datastore.Node{{Name: "cp1", Role: "controlplane", Version: "v1.13.0", KubernetesVersion: "v1.35.0"}},
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func newStore(t testing.TB) Store {
	key := throwawayKey(t)
	return Store{Dir: filepath.Join(t.TempDir(), "lab"), Recipients: []string{key.Recipient().String()}, Identity: key}
}

func writing(content []byte) func(io.Writer) error {
	return func(to io.Writer) error {
		_, err := to.Write(content)
		return err
	}
}

func holding(t testing.TB, value string) []byte {
	return datastoretest.Etcd(t, datastoretest.Write{Key: "/a", Value: value})
}

func save(t testing.TB, store Store, value string) Entry {
	t.Helper()
	e, err := store.Save(labOrigin, writing(holding(t, value)))
	check(t, err)
	return e
}

func tidy(t testing.TB, store Store, newest Entry, keep int, spare ...string) {
	t.Helper()
	retention := Retention{Newest: newest, Keep: keep, Spare: spare, ClusterUID: labOrigin.ClusterUID}
	check(t, store.Tidy(t.Context(), retention))
}

func contents(t testing.TB, data *datastore.Copy) map[string]string {
	found := map[string]string{}
	check(t, data.Each("", func(key string, value []byte) error {
		found[key] = string(value)
		return nil
	}))
	return found
}

// open gives the value that a snapshot was saved with, as a restore gets at it.
func open(t testing.TB, store Store, name string) (string, error) {
	choice, err := store.Choose(t.Context(), name)
	if err != nil {
		return "", err
	}
	data, _, err := store.Open(t.Context(), choice.Entry)
	if err != nil {
		return "", choice.Explain(err)
	}
	defer data.Close()
	return contents(t, data)["/a"], nil
}

func wantValue(t testing.TB, store Store, name, want string) {
	t.Helper()
	if got, err := open(t, store, name); err != nil || got != want {
		t.Errorf("%q holds %.40q, want %.40q: %v", name, got, want, err)
	}
}

func wantFiles(t testing.TB, store Store, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(store.Dir)
	check(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if slices.Sort(want); !slices.Equal(names, want) {
		t.Errorf("the folder holds %q, want %q", names, want)
	}
}

func plant(t testing.TB, store Store, name string) string {
	check(t, os.MkdirAll(store.Dir, 0o700))
	check(t, os.WriteFile(filepath.Join(store.Dir, name), []byte("something else"), 0o600))
	return name
}
