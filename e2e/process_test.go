package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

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
