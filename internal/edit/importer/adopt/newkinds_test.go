package adopt

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

const typedFields = `kubernetes:
  version: v1.35.2
  endpoint: https://192.0.2.10:6443
  dnsDomain: attic.internal
  podCIDRs:
    - 10.42.0.0/16
  serviceCIDRs:
    - 10.43.0.0/16
  scheduleOnControlPlanes: true
  certSANs:
    - api.example.com
vip:
  address: 192.0.2.10
  interface: eth0
mirrors:
  docker.io:
    - https://hub.example.com
defaults:
  installDisk: /dev/disk/by-id/first
  nameservers:
    - 192.0.2.53
  kernelModules:
    - name: nbd
  sysctls:
    vm.swappiness: "1"
  kubelet:
    extraArgs:
      max-pods: "200"
    extraConfig:
      maxParallelImagePulls: 1
    nodeIPSubnets:
      - 192.0.2.0/24
  labels:
    rack: a
  annotations:
    owner: me
controlPlanes:
  taints:
    special: NoSchedule
  interfaces:
    - name: eth0
      dhcp: true
`

const plainFields = "kubernetes: {version: v1.35.2, endpoint: 'https://192.0.2.10:6443'}\n"

// on114 returns two control planes and a worker of Talos 1.14, with the configs of a spec.
func on114(t *testing.T, bundle *secrets.Bundle, contract, fields string) (machines []*Machine) {
	t.Helper()
	c, err := clusters.Load(fstest.MapFS{
		"clusters/attic/secrets.yaml": {Data: must(yaml.Marshal(bundle))},
		"clusters/attic/cluster.yaml": {Data: []byte(`apiVersion: gitopsctl/v1
kind: Cluster
talos: {version: v1.14.1, contract: ` + contract + `, secrets: secrets.yaml}
nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane}
  - {name: cp2, address: 192.0.2.12, role: controlplane}
  - {name: w1, address: 192.0.2.21, role: worker}
` + fields)},
	}, "attic", clusters.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for i, node := range must(machineconfig.Render(c)).Nodes {
		m := &Machine{Name: node.Node, Address: c.Nodes[i].Address, Version: "v1.14.1"}
		must(0, m.SetConfig(node.Files[0].Content))
		machines = append(machines, m)
	}
	return machines
}

// replace gives a machine other documents of a kind.
func replace(m *Machine, kind string, bodies ...string) {
	var text []byte
	for _, document := range m.Config {
		if yamlnode.Text(document, "kind") != kind {
			text = fmt.Appendf(text, "%s---\n", must(yamlnode.Write(document)))
		}
	}
	for _, body := range bodies {
		text = fmt.Appendf(text, "{apiVersion: v1alpha1, kind: %s, %s}\n---\n", kind, body)
	}
	must(0, m.SetConfig(text))
}

func wantOnly(t *testing.T, text string, want, not []string) {
	t.Helper()
	for _, want := range want {
		if !strings.Contains(text, want) {
			t.Errorf("want %q in:\n%s", want, text)
		}
	}
	for _, not := range append(not, "marker-", "fail on", "PRIVATE KEY", "first plan changes") {
		if strings.Contains(text, not) {
			t.Errorf("want no %q in:\n%s", not, text)
		}
	}
}

func TestTheFieldsComeBackFromTheNewDocuments(t *testing.T) {
	text := adopted(t, on114(t, setUp(t), "v1.14", typedFields))
	wantOnly(t, text, append(strings.SplitAfter(typedFields, "\n"), "contract: v1.14"),
		[]string{"patches", "schematic", "secretVars"})
}

func TestEncryptionProvidersAreCarriedExactly(t *testing.T) {
	bundle := setUp(t)
	own, other := bundle.Secrets.SecretboxEncryptionSecret,
		base64.StdEncoding.EncodeToString([]byte("a key of thirty-two bytes, right"))
	provider := func(kind, name, secret string) string {
		return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %s}]}}", kind, name, secret)
	}
	const plain = ", {identity: {}}"
	for name, providers := range map[string]string{
		"of beta.0":          provider("secretbox", "key1", own),
		"of a moved cluster": provider("secretbox", "key2", own) + plain,
		"of an old cluster":  provider("secretbox", "key2", own) + ", " + provider("aescbc", "key1", other) + plain,
		"amid a rotation":    provider("secretbox", "key3", other) + ", " + provider("secretbox", "key2", own),
		"of aescbc alone":    provider("aescbc", "key1", other),
		"of another sort":    provider("aesgcm", "mine", other) + plain,
	} {
		t.Run(name, func(t *testing.T) {
			machines := on114(t, bundle, "v1.14", plainFields)
			for _, m := range machines[:2] {
				replace(m, talosdoc.EncryptionKind,
					"config: {resources: [{resources: [secrets], providers: ["+providers+"]}]}")
			}
			wantOnly(t, adopted(t, machines), []string{"contract: v1.14"}, []string{own, other, "encryption.sops.yaml"})
		})
	}
}

func TestAuthorizersKeepTheirOrder(t *testing.T) {
	const node, rbac = "name: node, type: Node", "name: rbac, type: RBAC"
	const hook = "name: hook, type: Webhook, webhook: {timeout: 3s, subjectAccessReviewVersion: v1, " +
		"matchConditionSubjectAccessReviewVersion: v1, failurePolicy: Deny, connectionInfo: {type: InClusterConfig}}"
	machines := on114(t, setUp(t), "v1.14", plainFields)
	replace(machines[0], talosdoc.AuthorizerKind, node, hook, rbac)
	replace(machines[1], talosdoc.AuthorizerKind, rbac, node, hook)
	wantOnly(t, adopted(t, machines), []string{"name: hook"}, nil)
}

func TestADiskSelectorLeavesTheImageToTheSpec(t *testing.T) {
	machines, schematic := on114(t, setUp(t), "v1.14", plainFields), strings.Repeat("ab", 32)
	for _, m := range machines {
		replace(m, talosdoc.InstallKind, "installer: {image: 'factory.talos.dev/metal-installer/"+schematic+
			":v1.14.1'}, provisioning: {diskSelector: {match: 'disk.serial == \""+m.Name+"\"'}}")
	}
	wantOnly(t, adopted(t, machines), []string{"schematic: " + schematic, `disk.serial == "w1"`}, []string{"image"})
}

func TestOldAndNewFormsMix(t *testing.T) {
	bundle := setUp(t)
	t.Run("in a config", func(t *testing.T) {
		machines := on114(t, bundle, "v1.13", typedFields)
		for _, m := range machines {
			replace(m, "SysctlConfig", "params: {vm.max_map_count: '262144'}")
			replace(m, "EtcFileConfig", "name: app.conf, contents: marker-file")
			raised := m.Config.Documents().Raised(func(kind string) bool { return kind == talosdoc.NodeKind })
			must(0, m.SetConfig(must(raised.Encode())))
		}
		wantOnly(t, adopted(t, machines), []string{"contract: v1.13", "\n  sysctls:\n", "kind: KubeNodeConfig"}, nil)
	})
	t.Run("an old block without an image", func(t *testing.T) {
		machines := on114(t, bundle, "v1.14", plainFields)
		for _, m := range machines[:2] {
			yamlnode.Set(m.Config.Main(), yamlnode.Bool(true), "cluster", "proxy", "disabled")
			replace(m, talosdoc.ProxyKind)
		}
		wantOnly(t, adopted(t, machines), []string{"contract: v1.14"}, nil)
	})
	t.Run("among nodes", func(t *testing.T) {
		machines := on114(t, bundle, "v1.13", plainFields)
		machines[0] = on114(t, bundle, "v1.14", plainFields)[0]
		wantOnly(t, adopted(t, machines), nil, []string{bundle.Secrets.SecretboxEncryptionSecret})
	})
}
