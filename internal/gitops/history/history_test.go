package history

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T) (*Store, string) {
	path := filepath.Join(t.TempDir(), "history.db")
	store, err := Open(path)
	check(t, err)
	store.db.NoSync = true
	t.Cleanup(func() { _ = store.Close() })
	return store, path
}

func TestKeepsTheLatestRunsAcrossRestarts(t *testing.T) {
	store, path := create(t)
	start := time.Now()
	run := plan.Run{Cluster: "lab", Events: make([]plan.Event, 500)}
	for i := range runlog.MaxRuns + 5 {
		run.Started = start.Add(time.Duration(i) * time.Second)
		for _, run.Result = range []plan.RunResult{plan.RunRunning, plan.RunSucceeded} {
			check(t, store.Put(run))
		}
	}
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "in use") {
		t.Errorf("a second controller got %v", err)
	}
	check(t, store.Close())

	store, err := Open(path)
	check(t, err)
	defer store.Close()
	runs, err := store.Runs("lab")
	check(t, err)
	if len(runs) != runlog.MaxRuns || !runs[0].Started.Equal(run.Started) || runs[0].Result != plan.RunSucceeded ||
		len(runs[0].Events) != 30 {
		t.Errorf("got %d runs, of which the first is %+v", len(runs), runs[0])
	}
}

func TestPrunesOnlyClustersThatLeftLongAgo(t *testing.T) {
	store, _ := create(t)
	longAgo := time.Now().Add(-2 * maxAge)
	for name, started := range map[string]time.Time{"quiet": longAgo, "just-left": time.Now(), "long-gone": longAgo} {
		check(t, store.Put(plan.Run{Cluster: name, Started: started}))
	}
	check(t, store.Prune(func(name string) bool { return name == "quiet" }))
	for name, want := range map[string]int{"quiet": 1, "just-left": 1, "long-gone": 0} {
		if runs, err := store.Runs(name); len(runs) != want || err != nil {
			t.Errorf("%s has %d runs (%v), want %d", name, len(runs), err, want)
		}
	}
}

func TestADamagedFileIsSetAside(t *testing.T) {
	store, path := create(t)
	check(t, store.Put(plan.Run{Cluster: "lab", Started: time.Now()}))
	check(t, store.Close())
	good, err := os.ReadFile(path)
	check(t, err)
	headers := 2 * os.Getpagesize()

	for name, content := range map[string][]byte{
		"another format": bytes.Repeat([]byte("text"), len(good)),
		"barely begun":   good[:100],
		"cut short":      good[:2*headers],
		"overwritten":    append(bytes.Clone(good[:headers]), bytes.Repeat([]byte{0xff}, len(good)-headers)...),
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "history.db")
			check(t, os.WriteFile(path, content, 0o600))
			store, err := Open(path)
			check(t, err)
			defer store.Close()
			check(t, store.Put(plan.Run{Cluster: "lab", Started: time.Now()}))
			_, err = os.Stat(path + ".damaged")
			check(t, err)
		})
	}
}

func TestALaterReleasesFileIsLeftAlone(t *testing.T) {
	store, path := create(t)
	check(t, store.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(metaBucket).Put(versionKey, []byte("2")) }))
	check(t, store.Close())
	before, _ := os.ReadFile(path)
	_, err := Open(path)
	after, _ := os.ReadFile(path)
	if err == nil || !strings.Contains(err.Error(), "version 2") || !bytes.Equal(before, after) {
		t.Errorf("got %v; the file is unchanged: %v", err, bytes.Equal(before, after))
	}
}
