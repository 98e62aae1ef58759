package pullrequest

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// The first release's controller wrote this file just after an apply by comment had failed.
func TestStoredPullRequests(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1/pull-requests.json")
	s := &store{
		path: filepath.Join(t.TempDir(), storeFile),
		data: storeData{Version: storeVersion, Repository: "platform/fleet", PullRequests: map[int]memory{}},
	}
	if err := errors.Join(err, os.CopyFS(filepath.Dir(s.path), os.DirFS("testdata/v1")), s.load()); err != nil {
		t.Fatal(err)
	}

	merged := s.get(1)
	if merged.Commands[4] != finished ||
		!merged.Closed.Equal(time.Date(2026, 12, 29, 11, 24, 24, 922556025, time.UTC)) {
		t.Errorf("the merged one: %+v", merged)
	}
	const head, base = "5183fa907354a94a5ab8d9fa16de48cd592bb62a", "76338ffec61e07f6b988fb440e8f80288c9e9b6b"
	got := s.get(2)
	if got.Conclusion == nil || !strings.HasPrefix(got.Conclusion.Text, "### lab: failed") {
		t.Fatalf("the open one's conclusion: %+v", got.Conclusion)
	}
	want := memory{
		Shown: shown{
			Head: head, Base: base, Checked: base, Inputs: "8327d19eb530",
			ID: "79423adb8496930f506eda93", Plans: map[string]string{"lab": "35776d589952f0f9"},
		},
		Commands: map[int64]stage{12: writing}, Claimed: "4ac85a084b92", Holds: []string{"lab"},
		Conclusion: &conclusion{Text: got.Conclusion.Text, Commit: head, Clusters: []string{"lab"}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the open one: %+v", got)
	}

	// On virtual time, the merged one is never old enough to be forgotten.
	synctest.Test(t, func(t *testing.T) {
		if err := s.update(2, func(m *memory) { m.Claimed = "next" }); err != nil {
			t.Fatal(err)
		}
	})
	after, err := os.ReadFile(s.path)
	if err != nil || string(after)+"\n" != strings.Replace(string(stored), want.Claimed, "next", 1) {
		t.Errorf("a rewrite changed more than it was asked to: %s, %v", after, err)
	}
}

// The policy has every key that the first release read.
func TestStoredPolicy(t *testing.T) {
	want := Policy{
		Plan: []string{"renovate[bot]"}, Apply: []string{"operator", "team:platform/operators"},
		Approvers: []string{"@reviewer"}, Approvals: new(2),
		DownloadHosts: []string{"github.com", "*.example.test"},
		Addresses:     []string{"192.0.2.0/24", "jump.example.test"},
	}
	if got, err := readPolicy(os.DirFS("testdata/v1")); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}
