package machineconfig

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	machinery "github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// standInBundle has the shape of a bundle, and no keys.
const standInBundle = `
cluster: {id: cluster-id, secret: cluster-secret}
secrets: {bootstraptoken: abcdef.0123456789abcdef, secretboxencryptionsecret: secretbox-key}
trustdinfo: {token: trustd-token}
certs:
  etcd: {crt: ZXRjZC1jcnQ=, key: ZXRjZC1rZXk=}
  k8s: {crt: azhzLWNydA==, key: azhzLWtleQ==}
  k8saggregator: {crt: YWdnLWNydA==, key: YWdnLWtleQ==}
  k8sserviceaccount: {key: c2Eta2V5}
  os: {crt: b3MtY3J0, key: b3Mta2V5}
`

const twoTalosNodes = `
nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane}
  - {name: w1, address: 192.0.2.21, role: worker}
`

// talosFleet is a cluster whose spec is four lines, and then settings from line 5 on.
type talosFleet struct {
	// contract is the minor's own, unless it is set.
	minor, contract int
	// kubernetes holds more keys for that mapping, each after a comma.
	kubernetes, settings string
	files                map[string]string
}

func (f talosFleet) tree() fstest.MapFS {
	if f.minor == 0 {
		f.minor = 12
	}
	spec := fmt.Sprintf("apiVersion: gitopsctl/v1\nkind: Cluster\ntalos: {version: v1.%d.2, contract: v1.%d, "+
		"secrets: secrets.yaml}\n"+
		"kubernetes: {version: v1.32.1%s}\n", f.minor, cmp.Or(f.contract, f.minor), f.kubernetes) + f.settings
	if !strings.Contains(spec, "\nnodes:") {
		spec += twoTalosNodes
	}
	tree := fstest.MapFS{
		"clusters/c/cluster.yaml": {Data: []byte(spec)}, "clusters/c/secrets.yaml": {Data: []byte(standInBundle)},
	}
	for name, content := range f.files {
		tree["clusters/c/"+name] = &fstest.MapFile{Data: []byte(content)}
	}
	return tree
}

func (f talosFleet) load(t testing.TB) *clusters.Cluster {
	t.Helper()
	c, err := clusters.Load(f.tree(), "c", clusters.Options{Offline: true})
	if err != nil {
		t.Fatal(err)
	}
	c.Placeholders = true
	return c
}

func (f talosFleet) render(t testing.TB) *Rendered {
	t.Helper()
	rendered, err := Render(f.load(t))
	if err != nil {
		t.Fatal(err)
	}
	return rendered
}

// patched is a fleet whose nodes all take the given patch files, a.yaml first.
func patched(patches ...string) talosFleet {
	f := talosFleet{files: map[string]string{}, settings: "defaults:\n  installDisk: /dev/sda\n  patches:\n"}
	for i, text := range patches {
		name := string(rune('a'+i)) + ".yaml"
		f.files[name] = text
		f.settings += "    - " + name + "\n"
	}
	return f
}

// valueAt returns what a node's config holds at a path such as "machine.type" or
// "LinkConfig/eth0 mtu", as flow YAML, or "none".
func valueAt(t testing.TB, node NodeConfig, path string) string {
	t.Helper()
	documents, err := talosdoc.Parse(node.Files[0].Content)
	if err != nil {
		t.Fatal(err)
	}
	id, keys, named := strings.Cut(path, " ")
	if !named {
		id, keys = "", path
	}
	for _, d := range documents {
		if value := yamlnode.Lookup(d.Node, strings.Split(keys, ".")...); d.ID() == id && value != nil {
			value.Style |= yaml.FlowStyle
			if value.Kind == yaml.ScalarNode {
				return value.Value
			}
			text, _ := yaml.Marshal(value)
			return strings.Join(strings.Fields(string(text)), " ")
		}
	}
	return "none"
}

func wantValues(t testing.TB, node NodeConfig, want map[string]string) {
	t.Helper()
	for path, value := range want {
		if got := valueAt(t, node, path); got != value {
			t.Errorf("%s of %s is %s, want %s", path, node.Node, got, value)
		}
	}
}

const everySetting = `
vip: {address: 192.0.2.10, interface: eth0}
gatewayAPI: {version: v1.3.0}
proxy: {https: "http://proxy.example.test:3128"}
mirrors:
  docker.io: [https://mirror.example.test, https://second.example.test]
  ghcr.io: https://mirror.example.test
defaults:
  installDisk: /dev/sda
  nameservers: [192.0.2.53]
  sysctls: {vm.swappiness: 10}
  labels: {zone: a}
  annotations: {rack: "${{ node.name }}"}
  kubelet:
    extraArgs: {max-pods: 250}
    extraConfig: {podPidsLimit: 1000000, memoryThrottlingFactor: 0.8}
    nodeIPSubnets: [192.0.2.0/24]
nodes:
  - {name: cp1, address: cp1.example.test, role: controlplane, taints: {dedicated: "infra:NoSchedule"}}
  - name: w1
    address: 192.0.2.21
    role: worker
    secureBoot: true
    schematic: {customization: {extraKernelArgs: [noapic, nolapic]}}
    kernelModules: [{name: drbd, parameters: [a=b]}]
    interfaces:
      - {name: eth0, addresses: [192.0.2.21/24], gateway: 192.0.2.1}
      - {name: eth1, dhcp: true, mtu: 9000}
`

// The golden files are a promise: an upgrade of gitopsctl, or of machinery, changes no config.
func TestTalosOutputIsPinned(t *testing.T) {
	for minor := 9; minor <= 14; minor++ {
		rendered := talosFleet{minor: minor, settings: everySetting}.render(t)
		if len(rendered.Warnings) > 0 {
			t.Errorf("contract 1.%d warns: %v", minor, rendered.Warnings)
		}
		for _, node := range rendered.Nodes {
			golden := filepath.Join("testdata", fmt.Sprintf("talos-v1.%d-%s.yaml", minor, node.Node))
			if os.Getenv("UPDATE_GOLDEN") != "" {
				_ = os.WriteFile(golden, node.Files[0].Content, 0o644)
			}
			if want, err := os.ReadFile(golden); err != nil || !bytes.Equal(want, node.Files[0].Content) {
				t.Errorf("%s differs (%v) from:\n%s", golden, err, node.Files[0].Content)
			}
		}
	}
}

func TestTalosAddOnsGoToControlPlanesOnly(t *testing.T) {
	nodes := talosFleet{settings: "gatewayAPI: {version: v1.3.0}\ncilium: {version: 1.18.11}\n"}.render(t).Nodes
	wantValues(t, nodes[0], map[string]string{"cluster.network.cni.name": "none", "cluster.proxy.disabled": "true"})
	wantValues(t, nodes[1], map[string]string{"cluster.extraManifests": "none", "cluster.inlineManifests": "none"})
	for path, want := range map[string]string{
		"cluster.extraManifests": "v1.3.0/standard-install.yaml", "cluster.inlineManifests": "kind: Job",
	} {
		if got := valueAt(t, nodes[0], path); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q: %s", path, want, got)
		}
	}
}

func TestTalosVIPLinkKeepsItsAddress(t *testing.T) {
	const vip = "vip: {address: 192.0.2.10, interface: eth0}\ncontrolPlanes:\n  "
	for name, test := range map[string]struct {
		minor                 int
		settings, path, value string
	}{
		"legacy": {
			11, "labels: {}", "machine.network.interfaces", "[{interface: eth0, dhcp: true, vip: {ip: 192.0.2.10}}]",
		},
		"legacy, static by patch": {
			11, "patches: [{machine: {network: {interfaces: [{interface: eth0, addresses: [192.0.2.11/24]}]}}}]",
			"machine.network.interfaces", "[{interface: eth0, addresses: [192.0.2.11/24], vip: {ip: 192.0.2.10}}]",
		},
		"default DHCP is still on": {12, "labels: {}", "DHCPv4Config/eth0 name", "none"},
		"another link turns it off": {
			12, "interfaces: [{name: eth1, addresses: [198.51.100.1/24]}]", "DHCPv4Config/eth0 name", "eth0",
		},
		"static": {
			12, "interfaces: [{name: eth0, addresses: [192.0.2.11/24]}]", "DHCPv4Config/eth0 name", "none",
		},
	} {
		t.Run(name, func(t *testing.T) {
			node := talosFleet{minor: test.minor, settings: vip + test.settings}.render(t).Nodes[0]
			wantValues(t, node, map[string]string{test.path: test.value})
		})
	}
}

func TestTalosInstaller(t *testing.T) {
	const empty = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
	for _, test := range []struct{ version, factory, settings, want string }{
		{"v1.13.9", "", "{}", "ghcr.io/siderolabs/installer:v1.13.9"},
		{"v1.14.0", "", "{}", "factory.talos.dev/metal-installer/" + empty + ":v1.14.0"},
		{"v1.12.6", "", "{secureBoot: true}", "factory.talos.dev/metal-installer-secureboot/" + empty + ":v1.12.6"},
		{
			"v1.12.6", "https://factory.test:8443/", "{schematic: " + empty + ", platform: nocloud}",
			"factory.test:8443/nocloud-installer/" + empty + ":v1.12.6",
		},
		{"v1.12.6", "", "{installImage: 'registry.test:5000/installer'}", "registry.test:5000/installer:v1.12.6"},
		{
			"v1.12.6", "", "{installImage: 'registry.test/installer:v1.12.6-custom'}",
			"registry.test/installer:v1.12.6-custom",
		},
	} {
		c := talosFleet{settings: "defaults: " + test.settings}.load(t)
		c.Talos.Version, c.Talos.Factory = test.version, test.factory
		rendered, err := Render(c)
		if err != nil {
			t.Fatal(err)
		}
		wantValues(t, rendered.Nodes[1], map[string]string{"machine.install.image": test.want})
	}
}

func TestTalosRefusesABundleWithoutKeys(t *testing.T) {
	c := talosFleet{}.load(t)
	c.Placeholders = false
	if _, err := Render(c); err == nil ||
		!strings.Contains(err.Error(), "cluster.yaml:3: the secrets bundle has an invalid certs.etcd") {
		t.Errorf("got %v", err)
	}
}

// The encoder reuses text between nodes. Whatever the values, it must write what machinery writes.
func TestTalosEncoderEqualsMachinery(t *testing.T) {
	pieces := []string{
		"a", "yes", " ", "\n", "\n\n", "---", "...", "# ", ": ", "é", "\t", "0o7", strings.Repeat("long ", 30),
	}
	text := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 5).Draw(t, "pieces"), "")
	})
	c := talosFleet{settings: everySetting}.load(t)
	cluster, problems := newTalosCluster(c)
	if problems != nil {
		t.Fatal(problems)
	}
	var enc encoder
	rapid.Check(t, func(t *rapid.T) {
		node := c.Nodes[rapid.IntRange(0, 1).Draw(t, "node")]
		node.Annotations = map[string]string{"last": text.Draw(t, "annotation")}
		node.Sysctls = map[string]string{"last": text.Draw(t, "sysctl")}
		d, _ := cluster.build(&node, nil)
		want, wantErr := d.known.EncodeBytes(machinery.WithComments(machinery.CommentsDisabled))
		if got, err := enc.config(d); !bytes.Equal(got, want) || (err == nil) != (wantErr == nil) {
			t.Fatalf("got (%v)\n%s\nwant (%v)\n%s", err, got, wantErr, want)
		}
	})
}
