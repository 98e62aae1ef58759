package talosdoc

import (
	"math/rand/v2"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// everyOldField has a value for each field that moved, as the old form says it in the fewest words.
const everyOldField = `
machine:
  type: controlplane
  install: {disk: /dev/disk/by-id/a, image: i, wipe: true, grubUseUKICmdline: true}
  features:
    hostDNS: {enabled: true, forwardKubeDNSToHost: false, resolveMemberNames: true}
    imageCache: {localEnabled: true}
    kubePrism: {enabled: true, port: 1}
    kubernetesTalosAPIAccess: {enabled: true, allowedRoles: [r], allowedKubernetesNamespaces: [n]}
  sysctls: {a: b}
  sysfs: {c: d}
  udev: {rules: [u]}
  kernel: {modules: [{name: m, parameters: [p]}, {name: n}]}
  baseRuntimeSpecOverrides: {process: {cwd: /}}
  nodeLabels: {l: ""}
  nodeAnnotations: {a: b}
  nodeTaints: {t: NoExecute}
  kubelet:
    image: k
    extraConfig: {maxPods: 1}
    extraArgs: {v: "1"}
    clusterDNS: [192.0.2.1]
    defaultRuntimeSeccompProfileEnabled: true
    disableManifestsDirectory: true
    nodeIP: {validSubnets: [192.0.2.0/24]}
    registerWithFQDN: true
    skipNodeRegistration: false
    credentialProviderConfig: {kind: C}
    extraMounts: [{destination: /no-new-home}]
  controlPlane: {controllerManager: {disabled: true}, scheduler: {disabled: true}}
  pods: [{metadata: {name: p}}]
cluster:
  id: i
  secret: s
  clusterName: c
  controlPlane: {endpoint: "https://e", localAPIServerPort: 1}
  discovery: {enabled: true, registries: {kubernetes: {disabled: true}, service: {endpoint: "https://d"}}}
  allowSchedulingOnControlPlanes: true
  network:
    dnsDomain: d
    podSubnets: [10.0.0.0/16]
    serviceSubnets: [10.1.0.0/16]
    cni: {name: flannel, flannel: {extraArgs: [f], kubeNetworkPoliciesEnabled: true}}
  ca: {crt: LS0tLS1CRUdJTiBBLS0tLS0K, key: LS0tLS1CRUdJTiBCLS0tLS0K}
  acceptedCAs: [{crt: LS0tLS1CRUdJTiBDLS0tLS0K}]
  aggregatorCA: {crt: LS0tLS1CRUdJTiBELS0tLS0K, key: LS0tLS1CRUdJTiBFLS0tLS0K}
  serviceAccount: {key: LS0tLS1CRUdJTiBGLS0tLS0K}
  apiServer:
    image: a
    extraArgs: {v: "2"}
    env: {A: b}
    resources: {limits: {cpu: 1}}
    certSANs: [s]
    admissionControl: [{name: A, configuration: {a: b}}]
    auditPolicy: {kind: Policy}
    authorizationConfig: [{name: node, type: Node}, {name: w, type: Webhook, webhook: {a: b}}, {name: r, type: RBAC}]
  controllerManager: {image: c, extraArgs: {v: "3"}, env: {B: c}, resources: {limits: {cpu: 2}}}
  scheduler: {image: s, config: {a: b}, extraArgs: {v: "4"}, env: {C: d}, resources: {limits: {cpu: 3}}}
  proxy: {image: p, mode: ipvs, extraArgs: {v: "5"}, disabled: true}
  coreDNS: {image: d, disabled: true}
  inlineManifests: [{name: m, contents: text}]
  extraManifests: ["https://m"]
`

const namesOfItems = `
{kind: KubeStaticPodConfig, name: p, pod: {metadata: {name: p}}}
---
{kind: KubeExternalManifestConfig, name: m, url: "https://m"}
`

func everyKind(string) bool { return true }

func TestAllButWhatHasNoNewHomeLeavesTheMainDocument(t *testing.T) {
	raised := mustParse(t, everyOldField).Raised(everyKind, mustParse(t, namesOfItems)...)
	wantText(t, raised[:1], "machine:\n    type: controlplane\n    kubelet:\n"+
		"        extraMounts: [{destination: /no-new-home}]\ncluster: {}\n")
	for _, d := range raised[1:] {
		if _, mistakes := d.Decode(); mistakes != nil {
			t.Errorf("%s: %s", d.ID(), mistakes[0].Message)
		}
	}
	for path, want := range map[Path]string{
		CAKind + ".issuingCA.key": "-----BEGIN B-----\n", ProxyKind + ".enabled": "false",
		TokenIssuer: "https://e", APIServerKind + ".apiPort": "1",
		// An old path is answered from the new place, in its old spelling.
		"cluster.ca.key": "LS0tLS1CRUdJTiBCLS0tLS0K", "cluster.proxy.disabled": "true", InstallImage: "i",
	} {
		if got := raised.Text(path); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
}

// In whichever forms a config has its settings, a reader of the old paths sees the same.
func TestLegacyUndoesRaised(t *testing.T) {
	old, names := mustParse(t, everyOldField), mustParse(t, namesOfItems)
	random := rand.New(rand.NewPCG(1, 14))
	for round := range 50 {
		chosen := map[string]bool{}
		for _, s := range successors {
			chosen[s.kind] = round == 0 || random.IntN(2) == 0
		}
		// Flannel is in the block of the network.
		chosen[FlannelKind] = chosen[NetworkKind]
		raised := old.Raised(func(kind string) bool { return chosen[kind] }, names...)
		if got := raised.Legacy()[0].Node; !yamlnode.Equal(got, old[0].Node) {
			text, _ := yaml.Marshal(got)
			t.Fatalf("with %v, got\n%s", chosen, text)
		}
		if a, b, _ := Alike(old, raised); !yamlnode.Equal(a[0].Node, b[0].Node) || len(a) != len(b) {
			t.Fatalf("with %v, the two forms are not made alike", chosen)
		}
	}
	if !yamlnode.Equal(old[0].Node, mustParse(t, everyOldField)[0].Node) {
		t.Error("the config itself was changed")
	}
}

func TestPatchesAreReadInEitherForm(t *testing.T) {
	const (
		pods         = "cluster.network.podSubnets"
		network      = "{kind: KubeNetworkConfig, podSubnets: [a]}"
		noOldNetwork = "cluster: {network: {$patch: delete}}"
	)
	for _, test := range []struct{ patch, path, want string }{
		{network, pods, "a at podSubnets"},
		{"{kind: KubePrismConfig, $patch: delete}", "machine.features.kubePrism.enabled", "false at "},
		{"{kind: KubeFlannelCNIConfig, $patch: delete}", string(CNI), "none at "},
		{"{kind: KubeProxyConfig, enabled: false}", "cluster.proxy.disabled", "true at enabled"},
		{"{kind: KubeSchedulerConfig, extraArgs: {a: b}}", "cluster.scheduler.extraArgs.a", "b at extraArgs.a"},
		{"{kind: KubeSchedulerConfig, extraArgs: {a: b}}", "cluster.apiServer.extraArgs.a", " at "},

		// The form that is left counts, whichever patch comes last.
		{network + "\n---\n" + noOldNetwork, pods, "a at 0.podSubnets"},
		{noOldNetwork + "\n---\n{kind: KubeNetworkConfig, dnsDomain: a}", pods, " at "},
		{network + "\n---\n{kind: KubeNetworkConfig, $patch: delete}", pods, " at "},
	} {
		documents, _ := yamlnode.Read([]byte(test.patch))
		value, field := Patched{node: "n", patches: [][]*yamlnode.Node{documents}}.At(test.path)
		field = strings.TrimPrefix(strings.TrimPrefix(field, "nodes.n.patches.0"), ".")
		if got := strings.Join(yamlnode.Scalars(value), ",") + " at " + field; got != test.want {
			t.Errorf("%s leaves %q of %s, want %q", test.patch, got, test.path, test.want)
		}
	}
}
