//go:build unix

package k3shost

import (
	"os/exec"
	"syscall"
)

func mkfifo(name string) error { return syscall.Mkfifo(name, 0o600) }

// killAsGroup makes the end of the command's context end its children too.
func killAsGroup(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
}
