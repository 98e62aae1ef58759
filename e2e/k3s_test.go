package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// k3sFiles returns the files of a host that K3s starts from, and any that an upload left there.
func k3sFiles(f fleet, name string) map[string]string {
	disk, files := f.cluster.K3sHost(name).Disk, map[string]string{}
	for _, dir := range []string{
		"/etc/rancher/k3s", "/etc/rancher/k3s/config.yaml.d", "/etc/systemd/system", "/usr/local/bin",
	} {
		for _, file := range disk.List(dir) {
			if content, found := disk.Read(file); found && !strings.HasSuffix(file, "-old") {
				files[file] = string(content)
			}
		}
	}
	return files
}

func TestK3sRollout(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{Distro: "k3s", ControlPlanes: 3, Workers: 3})
	spec, err := f.cluster.Spec()
	check(t, err)
	all := []string{"cp1", "cp2", "cp3", "worker1", "worker2", "worker3"}

	t.Run("an unchanged spec costs one connection a node, and restarts nothing", func(t *testing.T) {
		since := f.lab.Events.FromNow()
		wantSteps(t, f.plan(t), "")
		for _, name := range all {
			if connections, _ := f.cluster.K3sHost(name).Logins(); connections != 1 {
				t.Errorf("%s took %d connections", name, connections)
			}
		}
		f.ok(t, "apply", "--yes")
		wantEvents(t, since(), sim.EventRestart)
	})

	t.Run("a patch bump rolls servers and then agents, one at a time", func(t *testing.T) {
		f.edit(t, "k3s: {version: v1.32.1+k3s1}")
		f.run(t, "diff", "--base", "HEAD").wantCode(t, 1).wantText(t, "v1.32.0+k3s1", "v1.32.1+k3s1")
		f.ok(t, "lock")
		p := f.plan(t)
		wantSteps(t, p, "upgrade cp1, upgrade cp2, upgrade cp3, upgrade worker1, upgrade worker2, upgrade worker3")
		if step := p.Steps[0]; !step.Snapshot || !step.Drain || !step.Restart || step.Reboot || len(p.Warnings) > 0 {
			t.Fatalf("want a snapshot, a drain, a restart and no warning: %+v %v", step, p.Warnings)
		}

		since := f.lab.Events.FromNow()
		// A kill just after the second restart was sent must not lead to a third.
		killed := f.start(t, "apply", "--yes", "--plan", p.ID)
		killed.await(t, "cp2 to restart", func() bool { return since().Count(sim.EventRestart) == 2 })
		killed.Kill()
		check(t, f.cluster.Kube.Typed.CoordinationV1().Leases("kube-system").Delete(t.Context(), "gitopsctl",
			metav1.DeleteOptions{}))
		applied := f.apply(t)
		wantEvents(t, since(), sim.EventRestart, all...)
		wantEvents(t, since(), sim.EventUpgrade, all...)
		if history := since(); history.MostDown() != 1 || history.Count(sim.EventQuorumLost) > 0 ||
			history[0].Event != sim.EventSnapshot {
			t.Fatalf("want a snapshot first, and never two down:\n%s", history)
		}
		nodes, err := f.cluster.Kube.Nodes(t.Context())
		check(t, err)
		said := killed.output() + applied.String()
		for name, node := range nodes {
			if node.Spec.Unschedulable {
				t.Errorf("%s is still cordoned", name)
			}
			_, commands := f.cluster.K3sHost(name).Logins()
			said += strings.Join(commands, "\n")
		}
		if strings.Contains(said, spec.K3s.Token) {
			t.Error("the token is in the output or in a command line")
		}
		f.commit(t, "Upgrade")
	})

	t.Run("what a cluster does not survive is blocked", func(t *testing.T) {
		defer f.discard(t)
		f.write(t, "clusters/lab/other.yaml", "token: another-token-entirely\n")
		f.edit(t, `{k3s: {version: v1.34.1+k3s1, secrets: other.yaml}, kubernetes: {podCIDRs: [10.50.0.0/16]},
			controlPlanes: {k3sConfig: {datastore-endpoint: "postgres://k3s:hunter2-secret@127.0.0.1/k3s"}}}`)
		out := f.run(t, "plan").wantCode(t, 2).wantText(t, "skips a minor", "would not open the datastore",
			"--allow cidr", "--allow datastore").String()
		for _, secret := range []string{spec.K3s.Token, "another-token-entirely", "hunter2"} {
			if strings.Contains(out, secret) {
				t.Errorf("the plan shows %s", secret)
			}
		}
	})

	t.Run("with one server down no other restarts", func(t *testing.T) {
		defer f.discard(t)
		f.inject(t, "cp3", sim.PowerOff)
		f.editNode(t, "cp3", "state: paused")
		f.edit(t, "controlPlanes: {k3sConfig: {debug: true}}")
		since := f.lab.Events.FromNow()
		f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "quorum")
		wantEvents(t, since(), sim.EventRestart)
	})
}

func TestK3sFaults(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{Distro: "k3s", Workers: 1})
	worker := f.cluster.K3sHost("worker1")
	const bump = "k3s: {version: v1.32.1+k3s1}"

	for _, test := range []struct {
		fault   sim.Fault
		message string
	}{
		{sim.WrongHostKey, "wrong SSH host key"},
		{sim.BadChecksum, "SHA-256 mismatch"},
		{sim.FullDisk, "No space left on device"},
		{sim.CutUpload, "the SSH connection broke"},
	} {
		t.Run(string(test.fault), func(t *testing.T) {
			f.edit(t, bump)
			f.inject(t, "cp1", test.fault)
			defer f.inject(t, "cp1", sim.Heal)
			since, before := f.lab.Events.FromNow(), k3sFiles(f, "cp1")
			f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, test.message)
			wantEvents(t, since(), sim.EventRestart)
			labtest.Eventually(t, "the files to be as they were", func() bool {
				return maps.Equal(before, k3sFiles(f, "cp1"))
			})
		})
	}

	t.Run("a read-only /usr gets the binary in /opt/bin, and a lost reply no second restart", func(t *testing.T) {
		f.inject(t, "worker1", sim.ReadOnlyUsr)
		f.inject(t, "cp1", sim.LoseReply)
		since := f.lab.Events.FromNow()
		f.apply(t, "--allow", "install-dir").wantText(t, "part of the image", "/opt/bin/k3s", "saved a snapshot")
		wantEvents(t, since(), sim.EventRestart, "cp1", "worker1")
		if version, _ := worker.Running(); version != "v1.32.1+k3s1" {
			t.Fatalf("worker1 runs %q", version)
		}
		f.commit(t, "Upgrade")
	})

	t.Run("a restart that hangs restores the files, and the step is planned again", func(t *testing.T) {
		f.edit(t,
			`{rollout: {nodeTimeout: 6s}, workers: {kubelet: {extraArgs: {system-reserved: "$(touch pwned)'; \"x"}}}}`)
		f.inject(t, "worker1", sim.Hang)
		before := k3sFiles(f, "worker1")
		f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t,
			"timed out", "activating", "is as it was before, and healthy")
		if version, _ := worker.Running(); version == "" || !maps.Equal(before, k3sFiles(f, "worker1")) {
			t.Fatalf("worker1 runs %q on %v", version, k3sFiles(f, "worker1"))
		}
		f.edit(t, "rollout: {nodeTimeout: 30s}")
		wantSteps(t, f.plan(t), "configure worker1")
		f.apply(t)
		if _, flags := worker.Running(); !slices.Equal(flags["kubelet-arg"],
			[]string{`system-reserved=$(touch pwned)'; "x`}) {
			t.Fatalf("the value did not arrive as text: %q", flags["kubelet-arg"])
		}
		info, err := os.Stat(filepath.Join(f.lab.Path("hosts", "lab", "worker1"), "etc/rancher/k3s/config.yaml"))
		if err != nil || info.Mode() != 0o600 {
			t.Fatalf("want mode 0600: %v, %v", info, err)
		}
	})

	t.Run("reboot", func(t *testing.T) {
		since := f.lab.Events.FromNow()
		f.ok(t, "reboot", "lab", "worker1", "--yes")
		wantEvents(t, since(), sim.EventReboot, "worker1")
		wantEvents(t, since(), sim.EventUp, "worker1")
	})

	t.Run("certificates that have expired show, and one apply renews them", func(t *testing.T) {
		f.cluster.K3sHost("cp1").ExpireIn(-time.Hour)
		worker.ExpireIn(-time.Hour)
		f.ok(t, "status").wantText(t, "CERTIFICATES", "its certificates expired on")
		wantSteps(t, f.plan(t), "restart cp1, restart worker1")
		f.apply(t)
		for _, node := range f.plan(t).Nodes {
			if time.Until(node.CertificateExpiry) < 300*24*time.Hour {
				t.Errorf("got %+v", node)
			}
		}
	})

	t.Run("kubeconfig", func(t *testing.T) {
		f.ok(t, "kubeconfig", "lab").wantText(t, "https://"+f.cluster.VIP+":6443", "client-key-data")
		f.wantReadOnlyKubeconfig(t)
	})
}

func TestK3sLife(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{Distro: "k3s", ControlPlanes: 3, Workers: 1, Blank: true})
	since := f.lab.Events.FromNow()
	f.edit(t, "{cilium: {version: 1.18.2}, workers: {labels: {rack: a}, taints: {special: 'yes:PreferNoSchedule'}}}")
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "--bootstrap")
	f.apply(t, "--bootstrap")
	wantEvents(t, since(), sim.EventEtcdJoin, "cp1", "cp2", "cp3")

	// The first server is wiped, and joins although --bootstrap is given again.
	f.inject(t, "cp1", sim.Wipe)
	labtest.Eventually(t, "the Node of cp1 to fall silent", func() bool { return len(f.plan(t).Blockers) == 0 })
	f.apply(t, "--bootstrap")
	wantEvents(t, since(), sim.EventBootstrap, "cp1")
	wantEvents(t, since(), sim.EventEtcdJoin, "cp1", "cp2", "cp3", "cp1")

	f.editNode(t, "cp2", "state: absent")
	f.editNode(t, "worker1", "null")
	f.apply(t).wantText(t, "worker1 is not in the spec")
	nodes, err := f.cluster.Kube.Nodes(t.Context())
	check(t, err)
	if len(nodes) != 3 || nodes["cp2"] != nil || nodes["worker1"].Labels["rack"] != "a" ||
		len(f.cluster.Sim.Etcd().Members) != 2 {
		t.Fatalf("want cp2 gone and worker1 left alone: %v", nodes)
	}
	if _, left := f.cluster.K3sHost("cp2").Disk.Read("/etc/rancher/k3s/token"); left {
		t.Error("the token is still on cp2")
	}
	wantEvents(t, since(), sim.EventQuorumLost)
}
