package history

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"
)

// The first release's controller wrote this file, through one rollout to each of two clusters.
func TestStoredHistory(t *testing.T) {
	zipped, err := os.ReadFile("testdata/v1/history.db.gz")
	check(t, err)
	unzipped, err := gzip.NewReader(bytes.NewReader(zipped))
	check(t, err)
	stored, err := io.ReadAll(unzipped)
	check(t, err)
	path := filepath.Join(t.TempDir(), "history.db")
	check(t, os.WriteFile(path, stored, 0o600))
	store, err := Open(path)
	check(t, err)
	defer store.Close()

	for cluster, want := range map[string]struct {
		plan, result, subject string
		events                int
	}{
		"lab":  {"2568b92f9c338614", "succeeded", "Upgrade Talos to v1.12.7", 11},
		"lab2": {"7c1dfad7892ef9ba", "failed", "Set a flag that the kubelet lacks", 6},
	} {
		runs, err := store.Runs(cluster)
		if err != nil || len(runs) != 1 {
			t.Fatalf("%s: got %+v, %v", cluster, runs, err)
		}
		run := runs[0]
		if run.PlanID != want.plan || string(run.Result) != want.result || run.Commit.Subject != want.subject ||
			len(run.Steps) != 2 || len(run.Events) != want.events {
			t.Errorf("%s: got %+v", cluster, run)
		}
		// The file holds each run as JSON, so a run that lost a field is not found in it.
		if text, err := json.Marshal(run); err != nil || !bytes.Contains(stored, text) {
			t.Errorf("%s: the run is not what was stored: %s, %v", cluster, text, err)
		}
		check(t, store.Put(run))
		if runs, err := store.Runs(cluster); err != nil || len(runs) != 1 {
			t.Errorf("%s: a rewrite did not take the stored run's place: %+v, %v", cluster, runs, err)
		}
	}
}
