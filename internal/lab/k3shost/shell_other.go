//go:build !unix

package k3shost

import (
	"errors"
	"os/exec"
)

func mkfifo(string) error { return errors.New("the lab's K3s hosts need a Unix shell") }

func killAsGroup(*exec.Cmd) {}
