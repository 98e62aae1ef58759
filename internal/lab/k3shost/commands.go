package k3shost

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// command plays systemctl and k3s, as far as the driver and a curious person need them.
func (h *Host) command(words []string) (output string, err error) {
	operands := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.HasPrefix(word, "-") })
	switch {
	case len(operands) < 2:
	case operands[0] == "systemctl":
		return h.systemctl(operands[1], operands[len(operands)-1], slices.Contains(words, "--now"))
	case operands[1] == "kubectl" && slices.Contains(words, "--raw=/readyz"):
		h.mu.Lock()
		defer h.mu.Unlock()
		if !h.ready() {
			return "", errors.New("the server is not ready")
		}
		return "ok", nil
	case operands[1] == "etcd-snapshot" && slices.Contains(words, "save"):
		name := "on-demand"
		if i := slices.Index(words[:len(words)-1], "--name"); i >= 0 {
			name = words[i+1]
		}
		return h.saveSnapshot(name)
	case operands[1] == "etcd-snapshot" && slices.Contains(words, "delete"):
		return "", h.Disk.RemoveAll(path.Join(h.snapshotDir(), path.Base(words[len(words)-1])))
	}
	return "", fmt.Errorf("the lab does not simulate %q", strings.Join(words, " "))
}

func (h *Host) systemctl(verb, unit string, now bool) (string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !strings.Contains(unit, ".") {
		unit += ".service"
	}
	_, exists := h.Disk.Read("/etc/systemd/system/" + unit)
	switch {
	case !h.powered:
		return "", errors.New("the system is down")
	case verb == "daemon-reload":
	case verb == "show" && unit != h.unit:
		return "ActiveState=inactive\nInvocationID=\nJob=", nil
	case verb == "show":
		job := ""
		if h.busy {
			job = "42"
		}
		return fmt.Sprintf("ActiveState=%s\nInvocationID=%s\nJob=%s", h.state, h.invocation, job), nil
	case verb == "reboot":
		h.after(h.site.RebootTime/10, h.reboot)
	case !exists:
		return "", fmt.Errorf("unit %s not found", unit)
	case verb == "enable":
		h.enabled = unit
	case verb == "restart", verb == "start" && h.state == "inactive":
		h.restart(unit)
	case verb == "stop":
		h.stop()
	case verb == "disable":
		if h.enabled = ""; now {
			h.record(sim.EventReset, "")
			h.stop()
		}
	case verb != "start":
		return "", fmt.Errorf("the lab does not simulate systemctl %s", verb)
	}
	if slices.Contains([]string{"restart", "disable", "reboot"}, verb) && h.door != nil && h.strikes(sim.LoseReply) {
		h.door.hangUp()
	}
	return "", nil
}

func (h *Host) snapshotDir() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := cmp.Or(h.process, &process{})
	return cmp.Or(p.get("etcd-snapshot-dir"), p.data("server/db/snapshots"))
}

func (h *Host) saveSnapshot(name string) (file string, err error) {
	h.mu.Lock()
	able := h.ready() && h.process.etcd
	h.mu.Unlock()
	if !able {
		return "", errors.New("etcd datastore disabled, or not ready")
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var content bytes.Buffer
	if err := h.site.Snapshot(ctx, &content); err != nil {
		return "", err
	}
	h.record(sim.EventSnapshot, "")
	file = path.Join(h.snapshotDir(), fmt.Sprintf("%s-%s-%d", path.Base(name), h.Name, time.Now().Unix()))
	return file, h.Disk.Write(file, content.Bytes(), 0o600)
}
