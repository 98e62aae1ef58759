package k3shost

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// journalctl reads the copy of the journal that a host with a shell keeps in files.
const journalctl = `#!/bin/sh
lines=+1 follow=
while [ $# -gt 0 ]; do
	case $1 in
	-u) unit=$2; shift ;;
	--unit=*) unit=${1#*=} ;;
	--lines=all) ;;
	--lines=*) lines=${1#*=} ;;
	-f | --follow) follow=-F ;;
	esac
	shift
done
file="$GITOPSCTL_ROOT/run/lab/journal.$(basename -- "$unit" .service).service"
: >>"$file"
exec tail -n "$lines" $follow "$file"
`

// log adds to a unit's journal, which outlasts a reboot.
func (h *Host) log(unit string, lines ...string) {
	if h.journal == nil {
		h.journal = map[string][]string{}
	}
	h.journal[unit] = append(h.journal[unit], lines...)
	if h.door == nil {
		return
	}
	name := filepath.Join(h.door.root, "run/lab/journal."+filepath.Base(unit))
	if file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		_, _ = io.WriteString(file, strings.Join(lines, "\n")+"\n")
		_ = file.Close()
	}
}

// logrus is a line of K3s's own.
func logrus(level, message string) string {
	return fmt.Sprintf("time=%q level=%s msg=%q", time.Now().UTC().Format(time.RFC3339), level, message)
}

// embeddedExit is a component of Kubernetes that takes K3s down with it.
type embeddedExit struct{ component, complaint string }

func (e embeddedExit) Error() string { return e.component + " exited: " + e.complaint }

// exitOn returns nil unless a flag such as kubelet-arg has an argument that its component refuses.
func exitOn(flag string, arguments []string) error {
	component, passesOn := strings.CutSuffix(flag, "-arg")
	if component != "kube-proxy" {
		component = strings.TrimPrefix(component, "kube-")
	}
	for _, argument := range arguments {
		name, value, _ := strings.Cut(strings.TrimLeft(argument, "-"), "=")
		switch complaint := sim.BadFlag(name, value); {
		case !passesOn || complaint == "":
		case component == "kubelet":
			return embeddedExit{component, "failed to parse kubelet flag: " + complaint}
		default:
			return embeddedExit{component, complaint}
		}
	}
	return nil
}

func (h *Host) logExit(unit string, why error) {
	if exit, ok := errors.AsType[embeddedExit](why); ok {
		h.log(unit, "Error: "+exit.complaint)
	}
	h.log(unit, logrus("fatal", why.Error()), unit+": Main process exited, code=exited, status=1/FAILURE",
		unit+": Failed with result 'exit-code'.", "Failed to start "+unit+" - Lightweight Kubernetes.")
}

// Journal implements host.Host.
func (d Direct) Journal(ctx context.Context, unit string, tail int, follow bool, to io.Writer) error {
	for sent := -1; ; {
		var fresh strings.Builder
		err := d.call(ctx, false, func() error {
			d.Host.mu.Lock()
			defer d.Host.mu.Unlock()
			lines := d.Host.journal[unit]
			if sent < 0 && tail >= 0 {
				sent = len(lines) - tail
			}
			for sent = max(sent, 0); sent < len(lines); sent++ {
				fresh.WriteString(lines[sent] + "\n")
			}
			return nil
		})
		if err == nil {
			_, err = io.WriteString(to, fresh.String())
		}
		if err != nil || !follow {
			return err
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
		}
	}
}
