package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// isolated is an environment with none of the developer's keys, proxies or git settings.
func isolated(home string) []string { return gitenv.Tester("HOME=" + home) }

// shell is a folder and an environment to run programs in. It keeps no test, so subtests share it.
type shell struct {
	dir string
	env []string
}

// newShell works in dir, with an empty home and the given NAME=value pairs.
func newShell(t testing.TB, dir string, env ...string) shell {
	return shell{dir: dir, env: append(isolated(t.TempDir()), env...)}
}

// with returns a shell that has more NAME=value pairs.
func (s shell) with(env ...string) shell {
	s.env = append(append([]string{}, s.env...), env...)
	return s
}

// outcome is how a program ended.
type outcome struct {
	command        string
	stdout, stderr string
	code           int
}

func (o outcome) String() string {
	return fmt.Sprintf("%s: exit %d\n--- stdout\n%s--- stderr\n%s", o.command, o.code, o.stdout, o.stderr)
}

// wantCode fails the test on any other exit code.
func (o outcome) wantCode(t testing.TB, code int) outcome {
	t.Helper()
	if o.code != code {
		t.Fatalf("want exit %d from %s", code, o)
	}
	return o
}

// wantText fails the test unless each text is in stdout or stderr.
func (o outcome) wantText(t testing.TB, texts ...string) outcome {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(o.stdout+o.stderr, text) {
			t.Fatalf("want %q from %s", text, o)
		}
	}
	return o
}

// plans parses the output of "--format json".
func (o outcome) plans(t testing.TB) []*plan.Plan {
	t.Helper()
	var document struct {
		Clusters []*plan.Plan `json:"clusters"`
	}
	if err := json.Unmarshal([]byte(o.stdout), &document); err != nil || len(document.Clusters) == 0 {
		t.Fatalf("want plans (%v) from %s", err, o)
	}
	return document.Clusters
}

// run runs gitopsctl to its end.
func (s shell) run(t testing.TB, args ...string) outcome {
	t.Helper()
	return s.start(t, args...).wait(t)
}

// ok runs gitopsctl, and fails the test unless it succeeds.
func (s shell) ok(t testing.TB, args ...string) outcome {
	t.Helper()
	return s.run(t, args...).wantCode(t, 0)
}

// plan returns the first cluster's plan, blocked or not.
func (s shell) plan(t testing.TB, args ...string) *plan.Plan {
	t.Helper()
	return s.run(t, append([]string{"plan", "--format", "json"}, args...)...).plans(t)[0]
}

// apply runs "apply --yes", which must succeed and leave nothing to plan.
func (s shell) apply(t testing.TB, args ...string) outcome {
	t.Helper()
	applied := s.ok(t, append([]string{"apply", "--yes"}, args...)...)
	s.wantEmptyPlan(t)
	return applied
}

// wantEmptyPlan fails the test if one of the clusters has a step or a blocker.
func (s shell) wantEmptyPlan(t testing.TB, clusters ...string) {
	t.Helper()
	planned := s.ok(t, append([]string{"plan", "--format", "json"}, clusters...)...)
	for _, p := range planned.plans(t) {
		if len(p.Steps)+len(p.Blockers) > 0 {
			t.Fatalf("want an empty plan from %s", planned)
		}
	}
}

// git runs git, which must succeed, and returns its trimmed output.
func (s shell) git(t testing.TB, args ...string) string {
	t.Helper()
	return strings.TrimSpace(s.startProgram(t, "git", args...).wait(t).wantCode(t, 0).stdout)
}

// kubectl runs kubectl, which must succeed.
func (s shell) kubectl(t testing.TB, args ...string) outcome {
	t.Helper()
	return s.startProgram(t, "kubectl", args...).wait(t).wantCode(t, 0)
}

// commit commits the whole working tree, and returns the commit's ID.
func (s shell) commit(t testing.TB, message string) string {
	t.Helper()
	s.git(t, "add", "--all")
	s.git(t, "commit", "--quiet", "--allow-empty", "--message", message)
	return s.git(t, "rev-parse", "HEAD")
}

// read returns a file of the shell's folder.
func (s shell) read(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(s.dir, path))
	check(t, err)
	return string(content)
}

// write writes a file below the shell's folder.
func (s shell) write(t testing.TB, path, content string) {
	t.Helper()
	path = filepath.Join(s.dir, path)
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, []byte(content), 0o600))
}
