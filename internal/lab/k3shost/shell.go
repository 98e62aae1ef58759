package k3shost

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// programs are the stand-ins, by their place in the tree. systemctl asks the lab through a named
// pipe, and reads the exit status and the output from another.
var programs = map[string]string{
	"/run/lab/bin/systemctl": `#!/bin/sh
reply="$GITOPSCTL_ROOT/run/lab/reply.$$"
mkfifo "$reply" && exec 3<>"$reply" || exit
echo "$$ ${program-systemctl} $*" >"$GITOPSCTL_ROOT/run/lab/ask"
read -r status <&3
[ "$status" = 0 ] || exec >&2
while IFS= read -r line <&3 && [ "$line" != . ]; do [ -z "$line" ] || echo "$line"; done
exit "$status"
`,
	"/run/lab/bin/journalctl": journalctl,
	"/run/lab/bin/sudo": `#!/bin/sh
if [ "$1" = -n ]; then shift; fi
exec "$@"
`,
	// On a full disk, this cat comes first in the PATH.
	"/run/lab/full/cat": `#!/bin/sh
if [ -f /dev/stdout ]; then exec /bin/cat "$@" >/dev/full; fi
exec /bin/cat "$@"
`,
}

// furnish makes the tree of a blank host, and starts to answer its stand-ins.
func (d *door) furnish() (err error) {
	for name, script := range programs {
		if err := d.host.Disk.Write(name, []byte(script), 0o755); err != nil {
			return err
		}
	}
	ask := filepath.Join(d.root, "run/lab/ask")
	if err := errors.Join(os.MkdirAll(filepath.Join(d.root, "usr/local/bin"), 0o755), mkfifo(ask)); err != nil {
		return err
	}
	if d.requests, err = os.OpenFile(ask, os.O_RDWR, 0); err != nil {
		return err
	}
	go func() {
		for lines := bufio.NewScanner(d.requests); lines.Scan(); {
			if words := strings.Fields(lines.Text()); len(words) > 0 {
				go d.answer(words[0], words[1:])
			}
		}
	}()
	return nil
}

func (d *door) answer(id string, words []string) {
	name := filepath.Join(d.root, "run/lab/reply."+filepath.Base(id))
	reply, err := os.OpenFile(name, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	_ = os.Remove(name)
	if err != nil {
		return
	}
	defer reply.Close()
	status := 0
	output, err := d.host.command(words)
	if err != nil {
		status, output = 1, err.Error()
	}
	_, _ = fmt.Fprintf(reply, "%d\n%s\n.\n", status, output)
}

// Env is the environment of a login, for an SSH server other than the lab's own.
func (h *Host) Env() []string {
	root := h.door.root
	path := root + "/run/lab/bin:" + root + "/opt/bin:" + root + "/usr/local/bin:/usr/bin:/bin"
	if h.has(sim.FullDisk) {
		path = root + "/run/lab/full:" + path
	}
	return []string{"GITOPSCTL_ROOT=" + root, "HOME=" + root, "PATH=" + path}
}

// login returns the shell that runs a command.
func (d *door) login(ctx context.Context, command string) *exec.Cmd {
	words := []string{"/bin/sh", "-c", command}
	if os.Geteuid() == 0 && d.host.has(sim.ReadOnlyUsr) {
		// File modes do not bind root while it has this capability.
		words = append([]string{"setpriv", "--bounding-set=-dac_override"}, words...)
	}
	shell := exec.CommandContext(ctx, words[0], words[1:]...)
	shell.Dir, shell.Env, shell.WaitDelay = d.root, d.host.Env(), 5*time.Second
	killAsGroup(shell)
	return shell
}

func (d *door) protect(readOnly bool, dirs ...string) error {
	if d == nil {
		return nil
	}
	mode := os.FileMode(0o755)
	if readOnly {
		mode = 0o555
	}
	var failures []error
	for _, dir := range dirs {
		dir = filepath.Join(d.root, dir)
		failures = append(failures, os.MkdirAll(dir, mode), os.Chmod(dir, mode))
	}
	return errors.Join(failures...)
}
