package e2e

import (
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// labProcess is a running gitopsctl-lab, known only by the files that it writes.
type labProcess struct {
	*process
	shell
	machines map[string]*lab.Machine
}

func startLabProcess(t *testing.T, args ...string) labProcess {
	t.Helper()
	l := labProcess{shell: newShell(t, t.TempDir()), machines: map[string]*lab.Machine{}}
	l.process = l.startProgram(t, binary(t, "gitopsctl-lab"), append([]string{"up", "--dir", "."}, args...)...)
	l.await(t, "the file ready", func() bool {
		_, err := os.Stat(filepath.Join(l.dir, "ready"))
		return err == nil
	})
	l.env = strings.Split(l.startProgram(t, "sh", "-c", ". ./env && env").wait(t).wantCode(t, 0).stdout, "\n")
	var inventory lab.Inventory
	check(t, json.Unmarshal([]byte(l.read(t, "lab.json")), &inventory))
	for _, m := range inventory.Clusters[0].Machines {
		l.machines[m.Name] = m
	}
	return l
}

func (l labProcess) events(t *testing.T) (history sim.History) {
	t.Helper()
	for line := range strings.Lines(l.read(t, "events.jsonl")) {
		var event sim.Event
		check(t, json.Unmarshal([]byte(line), &event))
		history = append(history, event)
	}
	return history
}

func (l labProcess) awaitEvent(t *testing.T, event, node string, count int) {
	t.Helper()
	l.await(t, event+" of "+node, func() bool {
		return len(slices.DeleteFunc(l.events(t).Nodes(event), func(n string) bool { return n != node })) >= count
	})
}

func (l labProcess) fault(t *testing.T, args ...string) outcome {
	t.Helper()
	return l.startProgram(t, binary(t, "gitopsctl-lab"), append([]string{"fault", "--dir", "."}, args...)...).wait(t)
}

// talosctl talks to one machine directly.
func (l labProcess) talosctl(t *testing.T, machine string, args ...string) outcome {
	t.Helper()
	address := l.machines[machine].Address
	return l.startProgram(t, "talosctl", append(args, "--endpoints", address, "--nodes", address)...).wait(t)
}

// config returns a machine config's text and its resource version, which is 0 if there is none.
func (l labProcess) config(t *testing.T, machine, id string) (text string, version int) {
	t.Helper()
	got := l.talosctl(t, machine, "get", "machineconfig", id, "--output", "yaml")
	if strings.Contains(got.stderr, "doesn't exist") {
		return "", 0
	}
	var resource struct {
		Metadata struct{ Version int }
		Spec     string
	}
	check(t, yaml.Unmarshal([]byte(got.wantCode(t, 0).stdout), &resource))
	return resource.Spec, resource.Metadata.Version
}

func (l labProcess) applyConfig(t *testing.T, machine, config string, args ...string) outcome {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	check(t, os.WriteFile(file, []byte(config), 0o600))
	return l.talosctl(t, machine, append([]string{"apply-config", "--file", file}, args...)...)
}

func (l labProcess) wantConfigs(t *testing.T, machine, active, persistent string) {
	t.Helper()
	for id, want := range map[string]string{"v1alpha1": active, "persistent": persistent} {
		if got, _ := l.config(t, machine, id); got != want {
			t.Fatalf("config %s is\n%s\nwant\n%s", id, got, want)
		}
	}
}

func answers(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}

func withMachineField(config, field string) string {
	return strings.Replace(config, "\nmachine:\n", "\nmachine:\n    "+field+"\n", 1)
}

func TestLabAnswersTalosctl(t *testing.T) {
	t.Parallel()
	l := startLabProcess(t, "--workers", "1", "--spares", "1")
	original, version := l.config(t, "worker1", "v1alpha1")
	if version != 1 || len(l.events(t)) > 0 {
		t.Fatalf("a new lab has config version %d and the events\n%s", version, l.events(t))
	}

	t.Run("repository", func(t *testing.T) {
		if got := l.git(t, "-C", "repo", "status", "--short", "--branch"); got != "## main" {
			t.Errorf("git status: %s", got)
		}
		l.ok(t, "-C", "repo", "render", "-o", filepath.Join(l.dir, "out"))
		l.wantConfigs(t, "worker1", l.read(t, "out/lab/worker1.yaml"), "")
	})
	t.Run("reads", func(t *testing.T) { testLabReads(t, l) })
	t.Run("live modes", func(t *testing.T) { testLabLiveModes(t, l, original) })
	t.Run("rebooting modes", func(t *testing.T) { testLabRebootingModes(t, l, original) })
	t.Run("maintenance mode", func(t *testing.T) { testLabMaintenance(t, l, original) })
	t.Run("faults", func(t *testing.T) { testLabFaults(t, l) })

	var kubeconfig struct {
		Clusters []struct{ Cluster struct{ Server string } }
	}
	check(t, yaml.Unmarshal([]byte(l.read(t, "kubeconfig")), &kubeconfig))
	l.signal(t, syscall.SIGKILL)
	labtest.Eventually(t, "the API server to die with the lab", func() bool {
		return !answers(strings.TrimPrefix(kubeconfig.Clusters[0].Cluster.Server, "https://"))
	})
}

func testLabReads(t *testing.T, l labProcess) {
	l.talosctl(t, "worker1", "version").wantCode(t, 0).wantText(t, "Server:", "Enabled:     RBAC")
	l.talosctl(t, "cp1", "etcd", "members").wantCode(t, 0).wantText(t, "cp1", "cp2", "cp3")
	l.talosctl(t, "cp1", "get", "machinestatus").wantText(t, "running", "true")
	l.talosctl(t, "cp1", "etcd", "snapshot", "etcd.db").wantCode(t, 0).wantText(t, "total keys")
	l.talosctl(t, "worker1", "etcd", "members").wantText(t, "member list is only available on control plane nodes")
	l.startProgram(t, "talosctl", "get", "nodename", "--nodes", l.machines["worker1"].Address).wait(t).wantText(t,
		"worker1")
}

func testLabLiveModes(t *testing.T, l labProcess, original string) {
	labelled := withMachineField(original, "nodeAnnotations: {a: b} # a comment stays")
	l.applyConfig(t, "worker1", labelled, "--dry-run").wantText(t, "skipped in dry-run", "+        a: b")
	l.applyConfig(t, "worker1", labelled, "--mode", "try", "--timeout", "200ms").wantText(t, "reverted back in 200ms")
	l.awaitEvent(t, sim.EventRollback, "worker1", 1)
	l.wantConfigs(t, "worker1", original, "")
	if _, version := l.config(t, "worker1", "v1alpha1"); version != 3 {
		t.Errorf("after a rollback the version is %d, want 3", version)
	}

	l.applyConfig(t, "worker1", labelled, "--mode", "no-reboot").wantText(t, "without a reboot")
	l.wantConfigs(t, "worker1", labelled, labelled)
	l.applyConfig(t, "worker1", original, "--mode", "auto").wantText(t, "without a reboot")
	l.applyConfig(t, "worker1", withMachineField(original, "bogus: 1")).wantText(t, "InvalidArgument",
		"unknown keys found")
	l.wantConfigs(t, "worker1", original, original)
}

func testLabRebootingModes(t *testing.T, l labProcess, original string) {
	changed := withMachineField(original, "env: {A: b}")
	l.applyConfig(t, "worker1", changed, "--mode", "no-reboot").wantText(t, "can't be applied in immediate mode")
	l.applyConfig(t, "worker1", changed, "--mode", "staged").wantText(t, "Staged configuration")
	l.wantConfigs(t, "worker1", original, changed)
	if down := l.events(t).Nodes(sim.EventDown); len(down) > 0 {
		t.Fatalf("%v went down", down)
	}

	l.applyConfig(t, "worker1", changed, "--mode", "reboot").wantText(t, "with a reboot")
	l.awaitEvent(t, sim.EventUp, "worker1", 1)
	l.wantConfigs(t, "worker1", changed, "")
	l.applyConfig(t, "worker1", original, "--mode", "auto").wantText(t, "with a reboot", "-        A: b")
	l.awaitEvent(t, sim.EventUp, "worker1", 2)
}

func testLabMaintenance(t *testing.T, l labProcess, worker string) {
	l.talosctl(t, "spare1", "version").wantText(t, "certificate signed by unknown authority")
	l.talosctl(t, "spare1", "get", "disks", "--insecure").wantCode(t, 0).wantText(t, "vda")
	l.talosctl(t, "spare1", "get", "machineconfig", "--insecure").wantText(t, "not authorized")

	config := strings.ReplaceAll(worker, "worker1", "spare1")
	pinned := []string{"--insecure", "--cert-fingerprint", l.machines["spare1"].Enroll}
	l.applyConfig(t, "spare1", config, append(pinned, "--mode", "staged")...).wantText(t,
		"not supported in maintenance mode")
	l.applyConfig(t, "spare1", config, pinned...).wantCode(t, 0)
	l.awaitEvent(t, sim.EventUp, "spare1", 1)
	l.wantConfigs(t, "spare1", config, "")
}

func testLabFaults(t *testing.T, l labProcess) {
	l.fault(t, "cp9", "power-off").wantCode(t, 2).wantText(t, `no machine "cp9"`)
	l.fault(t, "cp1", "melt").wantCode(t, 2).wantText(t, `unknown fault "melt"`)

	api := func(machine string) bool { return answers(l.machines[machine].Address + ":6443") }
	l.fault(t, "cp1", "power-off").wantCode(t, 0)
	if api("cp1") || !api("cp3") || l.events(t).Count(sim.EventQuorumLost) > 0 {
		t.Errorf("one control plane of three is down, and must take only its own API address along:\n%s", l.events(t))
	}
	l.fault(t, "cp2", "disconnect").wantCode(t, 0)
	if api("cp3") || l.events(t).Count(sim.EventQuorumLost) != 1 {
		t.Errorf("two control planes of three are down, and quorum holds:\n%s", l.events(t))
	}
	l.fault(t, "cp1", "heal").wantCode(t, 0)
	l.await(t, "the API of cp1 and cp3", func() bool { return api("cp1") && api("cp3") })
}
