package git

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
)

func TestBehind(t *testing.T) {
	top, clock := t.TempDir(), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	run := func(dir string, args ...string) string {
		t.Helper()
		command := exec.Command("git", args...)
		command.Dir = filepath.Join(top, dir)
		command.Env = gitenv.Tester("GIT_COMMITTER_DATE=" + clock.Format(time.RFC3339))
		output, err := command.Output()
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		return strings.TrimSpace(string(output))
	}
	commit := func(dir string) string {
		clock = clock.Add(time.Minute)
		run(dir, "commit", "--allow-empty", "--message", fmt.Sprint(clock))
		return run(dir, "rev-parse", "HEAD")
	}
	clone := func(name string, flags ...string) {
		run(".", append([]string{"clone", "file://" + filepath.Join(top, "origin"), name}, flags...)...)
	}
	run(".", "init", "origin")
	first := commit("origin")
	clone("stale")
	clone("fetched")
	clone("stale and shallow", "--depth=1")
	applied, made := commit("origin"), clock
	run("fetched", "fetch")
	later := commit("origin")
	clone("shallow", "--depth=1")
	run("origin", "checkout", "--detach", first)
	rewritten, ownInStale, ownInFetched := commit("origin"), commit("stale"), commit("fetched")

	origin, err := Open(filepath.Join(top, "origin"))
	if err != nil {
		t.Fatal(err)
	}
	if fork, _ := origin.BranchLine(rewritten).Fork(applied); fork != first {
		t.Errorf("the fork is %q", fork)
	}
	for limit, want := range map[int]bool{1: false, 2: true} {
		if got, complete := origin.BranchLine(later).Since(first, limit); len(got) != limit || complete != want {
			t.Errorf("with the limit %d: got %q, %t", limit, got, complete)
		}
	}

	for _, c := range []struct {
		dir, head            string
		asCheckout, asBranch bool
	}{
		{"origin", applied, false, false},
		{"origin", later, false, false},
		{"origin", first, true, true},
		{"origin", rewritten, false, false},
		{"stale", first, true, true},
		{"stale", ownInStale, true, false},
		{"fetched", first, true, true},
		{"fetched", ownInFetched, true, false},
		{"shallow", later, false, false},
		{"stale and shallow", first, true, true},
	} {
		repo, err := Open(filepath.Join(top, c.dir))
		if err != nil {
			t.Fatal(err)
		}
		checkout := repo.CheckoutLine(c.head).Behind(applied, made)
		branch := repo.BranchLine(c.head).Behind(applied, made)
		if checkout != c.asCheckout || branch != c.asBranch {
			t.Errorf("%+v: behind as a checkout %t, as the branch %t", c, checkout, branch)
		}
	}
}
