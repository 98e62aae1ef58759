package sim

import (
	"os/exec"
	"syscall"
)

func dieWithParent(command *exec.Cmd) {
	// Its own process group keeps a terminal's Ctrl-C from reaching the child before the lab.
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
