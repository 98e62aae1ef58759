package explain

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
)

const talosSpec = `apiVersion: gitopsctl/v1
kind: Cluster
talos: {version: v1.12.6, contract: v1.12, secrets: secrets.yaml}
kubernetes: {version: v1.34.3}
defaults:
  installDisk: /dev/sda
  labels: {a.test/zone: one, gone: x}
  sysctls: {vm.swappiness: 1}
nodes:
  - name: n1
    address: 192.0.2.1
    role: controlplane
    labels: {a.test/zone: two, gone: null}
    interfaces: [{name: eth0, dhcp: true, mtu: 9000}]
    patches:
      - machine: {sysctls: {vm.swappiness: 2}, env: {ANY: hunter2}}
      - [{op: add, path: /machine/install/wipe, value: true}]
`

const k3sSpec = `apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.33.7+k3s1, secrets: secrets.yaml}
kubernetes: {dnsDomain: cluster.test}
nodes:
  - name: n1
    address: 192.0.2.1
    role: controlplane
    k3sConfig: {secrets-encryption: true}
`

// load reads a spec beside the encrypted secrets of one of the example clusters.
func load(t *testing.T, spec, example string) *clusters.Cluster {
	t.Helper()
	secrets, err := os.ReadFile("../../../examples/clusters/" + example + "/secrets.yaml")
	if err != nil {
		t.Fatal(err)
	}
	fleet := fstest.MapFS{"clusters/c/cluster.yaml": {Data: []byte(spec)}, "clusters/c/secrets.yaml": {Data: secrets}}
	c, err := clusters.Load(fleet, "c", clusters.Options{Offline: true})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func wantAnswers(t *testing.T, c *clusters.Cluster, want map[string]string) {
	t.Helper()
	for path, want := range want {
		answers, err := Explain(c, "n1", path)
		if err != nil || len(answers) != 1 {
			t.Errorf("%s: got %v, %v", path, answers, err)
			continue
		}
		got := answers[0].Value + " | " + strings.Join(answers[0].Reasons, " | ")
		if got = strings.ReplaceAll(got, "clusters/c/cluster.yaml:", "line "); got != want {
			t.Errorf("%s: got %q, want %q", path, got, want)
		}
	}
}

func TestTalos(t *testing.T) {
	wantAnswers(t, load(t, talosSpec, "homelab"), map[string]string{
		"labels.a.test/zone": "two | set at line 13 | overrides line 7",
		"machine.nodeLabels.a.test/zone": "two | set at line 13 (labels.a.test/zone) | " +
			"overrides line 7 (labels.a.test/zone)",
		"machine.nodeLabels.gone":       "(not set) | removed at line 13 (labels.gone)",
		"machine.sysctls.vm.swappiness": "2 | set at line 16 (patch) | overrides line 8 (sysctls.vm.swappiness)",
		"machine.install.wipe":          "true | set at line 17 (patch)",
		"machine.env.ANY":               "(sensitive) | set at line 16 (patch)",
		"machine.token":                 "(sensitive) | set at line 3 (talos.secrets)",
		"cluster.scheduler.image":       "registry.k8s.io/kube-scheduler:v1.34.3 | set at line 4 (kubernetes.version)",
		"HostnameConfig.hostname":       "n1 | set at line 10 (name)",
		"LinkConfig/eth0.mtu":           "9000 | set at line 14 (interfaces.eth0.mtu)",
		"cluster.discovery.enabled":     "true | a generated default of contract v1.12, which line 3 selects",
	})
}

func TestTheDocumentsOfTalos114(t *testing.T) {
	spec, _, _ := strings.Cut(strings.ReplaceAll(talosSpec, "v1.12", "v1.14"), "      - machine")
	wantAnswers(t, load(t, spec+`      - {apiVersion: v1alpha1, kind: SysctlConfig, params: {vm.swappiness: 2}}
      - {apiVersion: v1alpha1, kind: EtcFileConfig, name: a, contents: hunter2}
      - {apiVersion: v1alpha1, kind: KernelModuleConfig, name: patched}
      - {apiVersion: v1alpha1, kind: KubeFlannelCNIConfig, $patch: delete}
    kernelModules: [{name: listed}]
`, "homelab"), map[string]string{
		"KubeNodeConfig.labels.a.test/zone": "two | set at line 13 (labels.a.test/zone) | " +
			"overrides line 7 (labels.a.test/zone)",
		"KubeNodeConfig.labels.gone":          "(not set) | removed at line 13 (labels.gone)",
		"SysctlConfig.params.vm.swappiness":   "2 | set at line 16 (patch) | overrides line 8 (sysctls.vm.swappiness)",
		"EtcFileConfig/a.contents":            "(sensitive) | set at line 17 (patch)",
		"KernelModuleConfig/patched.name":     "patched | set at line 18 (patch)",
		"KernelModuleConfig/listed.name":      "listed | set at line 20 (kernelModules)",
		"KubeFlannelCNIConfig":                "(not set) | removed at line 19 (patch)",
		"KubeAPIServerCAConfig.issuingCA.key": "(sensitive) | set at line 3 (talos.secrets)",

		"cluster.scheduler.image": "registry.k8s.io/kube-scheduler:v1.34.3 | set at line 4 (kubernetes.version)",
		"KubePrismConfig.port":    "7445 | a generated default of contract v1.14, which line 3 selects",

		"cluster.controllerManager": "registry.k8s.io/kube-controller-manager:v1.34.3 | " +
			"set at line 4 (kubernetes.version)",
		"cluster.serviceAccount": "(sensitive) | set at line 3 (talos.secrets)",
	})
}

func TestWhatGoesThroughTheAPI(t *testing.T) {
	spec, _, _ := strings.Cut(talosSpec, "nodes:")
	const elsewhere = "(not set) | a worker cannot set it, so it goes through the Kubernetes API, from "
	wantAnswers(t, load(t, spec+`nodes:
  - name: n1
    address: 192.0.2.1
    role: worker
    taints: {gpu: NoSchedule}
    labels: {node-role.kubernetes.io/a: one, node-role.kubernetes.io/b: one}
    patches: [{machine: {nodeLabels: {node-role.kubernetes.io/b: two}}}]
  - {name: cp1, address: 192.0.2.2, role: controlplane}
`, "homelab"), map[string]string{
		"taints.gpu":             "NoSchedule | set at line 13",
		"machine.nodeTaints":     elsewhere + "line 13 (taints)",
		"machine.nodeTaints.gpu": elsewhere + "line 13 (taints.gpu)",

		"machine.nodeLabels.node-role.kubernetes.io/a": elsewhere + "line 14 (labels.node-role.kubernetes.io/a)",
		"machine.nodeLabels.node-role.kubernetes.io/b": "two | set at line 15 (patch)",
		"machine.nodeLabels.a.test/zone":               "one | set at line 7 (labels.a.test/zone)",
	})
}

func TestK3s(t *testing.T) {
	wantAnswers(t, load(t, k3sSpec, "edge"), map[string]string{
		"secrets-encryption": "true | set at line 9 (k3sConfig.secrets-encryption)",
		"cluster-domain":     "cluster.test | set at line 4 (kubernetes.dnsDomain)",
		"node-name":          "n1 | set at line 6 (name)",
	})
	appending := k3sSpec + "defaults: {k3sConfig: {disable: a}}\ncontrolPlanes: {k3sConfig: {disable+: [b]}}\n"
	wantAnswers(t, load(t, appending, "edge"), map[string]string{
		"disable":           "[a, b] | from line 11 (k3sConfig.disable) | from line 10 (k3sConfig.disable)",
		"k3sConfig.disable": "[a, b] | set at line 11 | adds to line 10",
	})
}

func TestHints(t *testing.T) {
	c := load(t, talosSpec, "homelab")
	for _, test := range []struct{ node, path, want string }{
		{"n2", "labels", `did you mean "n1"?`},
		{"n1", "kubelet.extraArg", `did you mean "extraArgs"?`},
		{"n1", "machine.nothing", "write a path of the spec"},
	} {
		if _, err := Explain(c, test.node, test.path); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s of %s: got %v", test.path, test.node, err)
		}
	}
}
