// Package e2e tests gitopsctl as an operator uses it: through the binary.
package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// builds makes each program on first use. They stay in bin/, where an unchanged one is not linked again.
var builds = map[string]func() (string, error){
	"gitopsctl":     sync.OnceValues(func() (string, error) { return build("gitopsctl") }),
	"gitopsctl-lab": sync.OnceValues(func() (string, error) { return build("gitopsctl-lab") }),
}

func build(name string) (string, error) {
	path, err := filepath.Abs(filepath.Join("..", "bin", name))
	if err != nil {
		return "", err
	}
	command := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", path, "../cmd/"+name)
	if output, err := command.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", name, err, output)
	}
	return path, nil
}

// binary returns the path of "gitopsctl" or "gitopsctl-lab".
func binary(t testing.TB, name string) string {
	t.Helper()
	path, err := builds[name]()
	check(t, err)
	return path
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TestScripts runs the offline scenarios. Besides testscript's own commands they have
// "exits CODE PROGRAM ARG...", which is "exec" with a wanted exit code.
func TestScripts(t *testing.T) {
	t.Parallel()
	bin := filepath.Dir(binary(t, "gitopsctl"))
	testscript.Run(t, testscript.Params{
		Dir:           "testdata",
		UpdateScripts: os.Getenv("UPDATE_SCRIPTS") != "",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, isolated(filepath.Join(env.WorkDir, ".home"))...)
			env.Setenv("PATH", bin+string(os.PathListSeparator)+os.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
	})
}

func exits(script *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		script.Fatalf("usage: exits CODE PROGRAM ARG...")
	}
	got := "exit status 0"
	if err := script.Exec(args[1], args[2:]...); err != nil {
		got = err.Error()
	}
	if got != "exit status "+args[0] {
		script.Fatalf("got %s, want exit status %s", got, args[0])
	}
}

// isolated is an environment with none of the developer's keys, proxies or git settings.
func isolated(home string) []string {
	return []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + home, "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.test",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.test",
	}
}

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

// process is a program in the background. The end of the test kills it.
type process struct {
	*sim.Process
	command        *exec.Cmd
	stdout, stderr syncBuffer
}

// start starts gitopsctl.
func (s shell) start(t testing.TB, args ...string) *process {
	t.Helper()
	return s.startProgram(t, binary(t, "gitopsctl"), args...)
}

// startProgram starts any program.
func (s shell) startProgram(t testing.TB, program string, args ...string) *process {
	t.Helper()
	p := &process{command: exec.Command(program, args...)}
	p.command.Dir, p.command.Env = s.dir, s.env
	p.command.Stdout, p.command.Stderr = &p.stdout, &p.stderr
	p.command.WaitDelay = time.Second
	var err error
	p.Process, err = sim.StartProcess(p.command, os.DevNull)
	check(t, err)
	t.Cleanup(p.Kill)
	return p
}

// output is all that the program has written so far.
func (p *process) output() string {
	return p.stdout.String() + p.stderr.String()
}

// awaitText returns once the program has written the text.
func (p *process) awaitText(t testing.TB, text string) {
	t.Helper()
	p.await(t, fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.output(), text) })
}

// await returns once the condition holds. It fails the test, with the output, if the program ends first.
func (p *process) await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.After(labtest.Patience)
	for !condition() {
		select {
		case <-p.Exited():
			if !condition() {
				t.Fatalf("waited in vain for %s from %s", what, p.wait(t))
			}
			return
		case <-deadline:
			t.Fatalf("waited in vain for %s from %s:\n%s", what, p.command, p.output())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// signal sends a signal, such as syscall.SIGTERM.
func (p *process) signal(t testing.TB, signal os.Signal) {
	t.Helper()
	check(t, p.command.Process.Signal(signal))
}

// wait returns once the program has ended.
func (p *process) wait(t testing.TB) outcome {
	t.Helper()
	select {
	case <-p.Exited():
	case <-time.After(2 * labtest.Patience):
		t.Fatalf("%s does not end:\n%s", p.command, p.output())
	}
	return outcome{p.command.String(), p.stdout.String(), p.stderr.String(), p.command.ProcessState.ExitCode()}
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
