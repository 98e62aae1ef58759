//go:build !linux

package sim

import "os/exec"

// dieWithParent needs Linux, as the lab's addresses do.
func dieWithParent(*exec.Cmd) {}
