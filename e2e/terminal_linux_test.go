package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unsafe"
)

// onTerminal runs gitopsctl with a pseudo-terminal as its stdout, and returns what that shows.
func (s shell) onTerminal(t *testing.T, args ...string) string {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	defer screen.Close()
	var locked, number uint32
	for request, value := range map[uintptr]*uint32{syscall.TIOCSPTLCK: &locked, syscall.TIOCGPTN: &number} {
		_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, screen.Fd(), request, uintptr(unsafe.Pointer(value)))
		if errno != 0 {
			t.Fatal(errno)
		}
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	command := exec.CommandContext(t.Context(), binary(t, "gitopsctl"), args...)
	command.Dir, command.Env, command.Stdout = s.dir, s.env, terminal
	check(t, command.Start())
	check(t, terminal.Close())
	// The read fails once the program has closed its end.
	shown, _ := io.ReadAll(screen)
	_ = command.Wait()
	return strings.ReplaceAll(string(shown), "\r\n", "\n")
}

func TestOnlyTextOnATerminalIsColoured(t *testing.T) {
	t.Parallel()
	o := newOffice(t, 1)
	o.write(t, officePath, strings.Replace(o.read(t, officePath), "max-pods: 110", "max-pods: 250", 1))
	diff := []string{"diff", "--base", "HEAD"}
	piped := o.run(t, diff...).wantCode(t, 1).stdout

	coloured := o.onTerminal(t, diff...)
	if !strings.Contains(coloured, "\x1b[33m~ machine.kubelet.extraArgs.max-pods: 110 → 250\x1b[0m\n") ||
		regexp.MustCompile("\x1b\\[[0-9;]+m").ReplaceAllString(coloured, "") != piped {
		t.Errorf("a terminal shows %q, and a pipe gets %q", coloured, piped)
	}
	for _, setting := range []string{"NO_COLOR=1", "TERM=dumb"} {
		if got := o.with(setting).onTerminal(t, diff...); got != piped {
			t.Errorf("with %s a terminal shows %q", setting, got)
		}
	}
	for _, format := range []string{"json", "markdown"} {
		got := o.onTerminal(t, append(diff, "--format", format)...)
		if strings.Contains(got, "\x1b") || !strings.Contains(got, "250") {
			t.Errorf("%s on a terminal is %q", format, got)
		}
	}
}
