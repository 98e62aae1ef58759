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

// Command runs systemctl or k3s, as a person at the host's shell would.
func (h *Host) Command(line string) error {
	_, err := h.command(strings.Fields(line))
	return err
}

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
	case operands[1] == "kubectl" && slices.Contains(words, "--raw=/api/v1/namespaces/kube-system"):
		uid, created, err := h.systemNamespace()
		return fmt.Sprintf(`{"kind":"Namespace","metadata":{"uid":%q,"creationTimestamp":%q}}`,
			uid, created.Format(time.RFC3339)), err
	case operands[1] == "token", operands[1] == "certificate":
		return h.rotationCommand(words)
	case operands[1] == "etcd-snapshot":
		return h.snapshotCommand(words)
	case operands[1] == "server" && slices.Contains(words, "--cluster-reset"):
		return "", h.reset(words, nil)
	}
	return "", fmt.Errorf("the lab does not simulate %q", strings.Join(words, " "))
}

func (h *Host) systemNamespace() (uid string, created time.Time, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !h.ready():
		return "", time.Time{}, errors.New("the server is not ready")
	case h.apart:
		return "uid-of-" + h.Name, h.started, nil
	}
	h.site.mu.Lock()
	defer h.site.mu.Unlock()
	return "uid-of-the-cluster", h.site.founded, nil
}

// snapshotCommand takes its flags from the config files too. No bucket can be reached from the lab.
func (h *Host) snapshotCommand(words []string) (string, error) {
	h.mu.Lock()
	p, err := readProcess(h.Disk, h.unit)
	h.mu.Unlock()
	if err != nil {
		return "", err
	}
	p.addCommandLine(words)
	switch {
	case !path.IsAbs(p.data("")):
		return "", errors.New("cannot run executable found relative to current directory")
	case p.get("etcd-s3") == "true":
		return "", errors.New("failed to initialize S3 client")
	case slices.Contains(words, "save"):
		return h.saveSnapshot(cmp.Or(p.get("name"), "on-demand"), p.get("etcd-server"))
	case slices.Contains(words, "delete"):
		return "", h.Disk.RemoveAll(path.Join(h.snapshotDir(), path.Base(words[len(words)-1])))
	}
	return "", errors.New("the lab simulates only save and delete")
}

// RefuseSnapshots has K3s refuse so many requests for a snapshot, as it does while it takes one of its own.
func (h *Host) RefuseSnapshots(count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.saving = count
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
		h.reload()
	case h.isOneshot(unit):
		return h.controlOneshot(verb, unit)
	case verb == "is-active" && slices.Contains(h.otherUnits, unit):
		return "", nil
	case verb == "show" && unit != h.unit:
		return "ActiveState=inactive\nInvocationID=\nJob=", nil
	case verb == "show":
		job := ""
		if h.busy {
			job = "42"
		}
		return fmt.Sprintf("ActiveState=%s\nInvocationID=%s\nJob=%s\n"+
			"NRestarts=%d\nExecMainCode=%d\nExecMainStatus=%[5]d",
			h.state, h.invocation, job, h.restarts, h.exitCode()), nil
	case verb == "reboot":
		h.after(h.site.RebootTime/10, h.reboot)
	case !exists:
		return "", fmt.Errorf("unit %s not found", unit)
	case verb == "enable":
		if h.enabled = unit; now && h.state == "inactive" {
			h.restart(unit)
		}
	case verb == "restart", verb == "start" && h.state == "inactive":
		h.restart(unit)
	case verb == "stop":
		h.halt()
	case verb == "disable":
		if h.enabled = ""; now {
			h.record(sim.EventReset, "")
			h.halt()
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

func (h *Host) saveSnapshot(name, server string) (file string, err error) {
	h.mu.Lock()
	able, busy := h.ready() && h.process.etcd, h.saving > 0
	answers := able && strings.HasSuffix(cmp.Or(server, "https://127.0.0.1:6443"), ":"+h.process.supervisorPort())
	h.saving = max(0, h.saving-1)
	h.mu.Unlock()
	switch {
	case !able:
		return "", errors.New("etcd datastore disabled, or not ready")
	case !answers:
		return "", errors.New("failed to get CA certs")
	case busy:
		// The reason is only in the server's log.
		return "", errors.New("see server log for details")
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
