package sim

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

// Process is a program that dies with the lab, even when the lab is killed.
type Process struct {
	command *exec.Cmd
	log     string
	exited  chan struct{}
}

// StartProcess starts the command. Whatever output the command does not direct goes to the file log.
func StartProcess(command *exec.Cmd, log string) (*Process, error) {
	if command.Err != nil {
		return nil, fmt.Errorf("%w (scripts/tools.sh installs it)", command.Err)
	}
	output, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	if command.Stdout == nil {
		command.Stdout = output
	}
	if command.Stderr == nil {
		command.Stderr = output
	}
	dieWithParent(command)

	p := &Process{command: command, log: log, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel kills the child when the thread that started it ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(p.exited)
		err := command.Start()
		started <- err
		if err == nil {
			_ = command.Wait()
		}
	}()
	return p, <-started
}

// Await polls ready until it succeeds. If the program ends first, the error quotes its log.
func (p *Process) Await(ctx context.Context, ready func() error) error {
	name := filepath.Base(p.command.Path)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return fmt.Errorf("%s ended with %s:\n%s", name, p.command.ProcessState, p.logTail())
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w\n%s", name, err, p.logTail())
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (p *Process) logTail() []byte {
	text, _ := os.ReadFile(p.log)
	return text[max(0, len(text)-2000):]
}

// Exited is closed once the program has ended.
func (p *Process) Exited() <-chan struct{} {
	return p.exited
}

// Kill ends the program at once: nothing in a lab is worth a graceful shutdown.
func (p *Process) Kill() {
	_ = p.command.Process.Kill()
	<-p.exited
}
