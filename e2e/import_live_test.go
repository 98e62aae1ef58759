package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	talossecrets "github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// The patches of a cluster that was made without gitopsctl.
const (
	handPatchAll = `machine:
  sysctls:
    vm.max_map_count: "262144"
  kubelet:
    extraArgs:
      max-pods: "200"
  time:
    servers: [time.example.com]
  env:
    BACKUP_TARGET: marker-env
  files:
    - {path: /var/etc/app.conf, op: create, permissions: 0o600, content: "marker-file ${{ not.ours }}"}
  features:
    hostDNS:
      $patch: delete
---
apiVersion: v1alpha1
kind: RegistryAuthConfig
name: registry.example.com
username: marker-user
password: marker-password
`
	handPatchControlPlanes = `machine:
  nodeLabels:
    node.kubernetes.io/exclude-from-external-load-balancers:
      $patch: delete
cluster:
  apiServer:
    certSANs: [%[1]s]
    auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}
    admissionControl:
      - name: PodSecurity
        configuration:
          defaults: {enforce: restricted}
  inlineManifests:
    - name: login
      contents: |
        apiVersion: v1
        kind: Secret
        metadata: {name: login, namespace: kube-system}
        stringData: {word: marker-manifest}
---
apiVersion: v1alpha1
kind: Layer2VIPConfig
name: %[1]s
link: eth0
`
	handPatchNode = `machine:
  nodeLabels: {rack: %[1]s}
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: "off"
hostname: %[1]s
---
apiVersion: v1alpha1
kind: DHCPv4Config
name: eth0
`
)

// configureByHand takes a blank lab through Talos's getting-started guide, with talosctl alone.
func configureByHand(t *testing.T, f fleet) {
	t.Helper()
	hand := newShell(t, t.TempDir(), f.lab.Env()...)
	talosctl := func(args ...string) outcome { return hand.startProgram(t, "talosctl", args...).wait(t) }
	// The lab's API server trusts the CA that it was started with.
	loaded, err := f.cluster.Spec()
	check(t, err)
	hand.write(t, "secrets.yaml", string(loaded.Talos.Secrets))
	hand.write(t, "all.yaml", handPatchAll)
	hand.write(t, "cp.yaml", fmt.Sprintf(handPatchControlPlanes, f.cluster.VIP))
	talosctl("gen", "config", "by-hand", "https://"+f.cluster.VIP+":6443", "--with-secrets", "secrets.yaml",
		"--kubernetes-version", "1.34.3", "--install-disk", "/dev/vda", "--config-patch", "@all.yaml",
		"--config-patch-control-plane", "@cp.yaml", "--config-patch-worker",
		"machine: {kernel: {modules: [{name: nbd}]}}").wantCode(t, 0)
	for _, m := range f.cluster.Machines {
		talosctl("apply-config", "--insecure", "--nodes", m.Address, "--file", string(m.Role)+".yaml",
			"--config-patch", fmt.Sprintf(handPatchNode, m.Name)).wantCode(t, 0)
	}
	first := f.cluster.Machines[0].Address
	labtest.Eventually(t, "the bootstrap", func() bool {
		return talosctl("bootstrap", "-e", first, "-n", first).code == 0
	})
	for _, m := range f.cluster.Machines {
		labtest.Eventually(t, m.Name+" to be ready", m.Node.(*talosnode.Node).Settled)
	}
}

func TestImportLiveTalos(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{ControlPlanes: 3, Workers: 2, Blank: true})
	configureByHand(t, f)
	talosconfig := f.lab.Path("talosconfig")
	since := f.lab.Events.FromNow()

	// This user has no age key yet, and a talosconfig that names no worker.
	user := newShell(t, t.TempDir())
	result := user.ok(t, "import", "live", "--talosconfig", talosconfig)
	user.wantEmptyPlan(t)
	if writes := since().Count("configure") + since().Count("dry-run"); writes > 0 {
		t.Errorf("the nodes got %d writes", writes)
	}

	loaded, err := f.cluster.Spec()
	check(t, err)
	markers := []string{"marker-"}
	bundle, err := yamlnode.Read(loaded.Talos.Secrets)
	check(t, err)
	for _, value := range yamlnode.Scalars(bundle[0]) {
		if len(value) > 10 {
			markers = append(markers, value)
		}
	}
	wantNowhere(t, result, user.dir, markers...)
	const spec = "clusters/by-hand/cluster.yaml"
	wantInFile(t, user, spec, "contract: v1.12", "version: v1.34.3", "installDisk: /dev/vda", "vm.max_map_count",
		"max-pods",
		"kernelModules:", "time.example.com", "vip:\n  address: "+f.cluster.VIP, "name: worker2", "rack: worker2")
	if !sops.IsEncrypted([]byte(user.read(t, "clusters/by-hand/secrets.sops.yaml"))) {
		t.Error("the secrets are not in a SOPS file")
	}
	newShell(t, user.dir).ok(t, "validate")

	t.Run("from another endpoint", func(t *testing.T) {
		s := newShell(t, t.TempDir(), "TALOSCONFIG=talosconfig")
		data, err := os.ReadFile(talosconfig)
		check(t, err)
		s.write(t, "talosconfig", string(data))
		s.startProgram(t, "talosctl", "config", "endpoint", f.cluster.Machines[1].Address).wait(t).wantCode(t, 0)
		s.ok(t, "import", "live", "--name", "other")
		if got, want := s.read(t, "clusters/other/cluster.yaml"),
			user.read(t, spec); strings.Replace(got, "name: by-hand\n", "", 1) != want {
			t.Errorf("another endpoint gave another spec:\n%s\nwant:\n%s", got, want)
		}
	})

	t.Run("a reader's talosconfig", func(t *testing.T) {
		s, first := newShell(t, t.TempDir()), f.cluster.Machines[0].Address
		s.write(t, "talosconfig", readerTalosconfig(t, loaded, first))
		s.run(t, "import", "live", "--talosconfig", "talosconfig").wantCode(t, 2).wantText(t, "os:admin")
	})

	t.Run("a node that is down", func(t *testing.T) {
		f.inject(t, "worker2", sim.PowerOff)
		s := newShell(t, t.TempDir(), "TALOSCONFIG="+talosconfig)
		s.run(t, "import", "live").wantCode(t, 2).wantText(t, "worker2", "--skip")
		if left, _ := filepath.Glob(filepath.Join(s.dir, "*")); len(left) > 0 {
			t.Errorf("the refused import left %v", left)
		}
		s.ok(t, "import", "live", "--skip", "worker2").wantText(t, "worker2 was left out")
	})
}

func readerTalosconfig(t *testing.T, c *clusters.Cluster, endpoint string) string {
	t.Helper()
	var bundle talossecrets.Bundle
	check(t, yaml.Unmarshal(c.Talos.Secrets, &bundle))
	bundle.Clock = talossecrets.NewClock()
	reader, err := bundle.GenerateTalosAPIClientCertificate(role.MakeSet(role.Reader))
	check(t, err)
	data, err := clientconfig.NewConfig("reader", []string{endpoint}, bundle.Certs.OS.Crt, reader).Bytes()
	check(t, err)
	return string(data)
}

func TestImportTalos114FromItsNodesAndFromTheirConfigs(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{ControlPlanes: 1, Workers: 1, TalosVersion: "v1.14.0", TalosContract: "v1.14"})
	talosconfig, saved := f.lab.Path("talosconfig"), newShell(t, t.TempDir(), f.lab.Env()...)
	for _, m := range f.cluster.Machines {
		got := saved.startProgram(t, "talosctl", "get", "machineconfig", "-o", "yaml", "-e", m.Address, "-n", m.Address)
		saved.write(t, m.Name+".yaml", got.wait(t).wantCode(t, 0).stdout)
	}
	for _, source := range [][]string{{"live", "--talosconfig", talosconfig}, {"configs", saved.dir}} {
		user := newShell(t, t.TempDir())
		result := user.ok(t, slices.Concat([]string{"import"}, source, []string{"--name", "new"})...)
		wantNowhere(t, result, user.dir, "PRIVATE KEY")
		wantInFile(t, user, "clusters/new/cluster.yaml", "contract: v1.14", "installDisk:")
		user.wantEmptyPlan(t)
	}
}
