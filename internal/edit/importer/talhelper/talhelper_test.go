package talhelper

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// newAttic has the repository in testdata, which uses every part of a talconfig. It returns its WireGuard key too.
func newAttic(t *testing.T) (migration, string) {
	t.Helper()
	m := newMigration(t, "")
	check(t, os.Remove(filepath.Join(m.dir, "old", "talconfig.yaml")))
	check(t, os.CopyFS(filepath.Join(m.dir, "old"), os.DirFS("testdata/attic")))
	key := base64.StdEncoding.EncodeToString([]byte(rand.Text() + "123456"))
	m.seal(t, "old/talenv.sops.yaml", "WIREGUARD_KEY: "+key+"\n")
	return m, key
}

const (
	// The IDs are the image factory's published test vectors.
	noAPICSchematic = "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c"
	bareSchematic   = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
)

func TestWholeSchema(t *testing.T) {
	m, key := newAttic(t)
	result := m.convert(t, Options{}, "bond.primary is not carried over", "left out: SPARE", "template")
	wantNone(t, result, key)

	nodes := m.renderFields(t)
	nodes["cp1"].want(t, `
		cluster.clusterName = attic
		cluster.controlPlane.endpoint = https://api.example.com:6443
		cluster.network.dnsDomain = attic.local
		cluster.network.podSubnets[0] = 10.50.0.0/16
		cluster.network.cni.name = none
		cluster.allowSchedulingOnControlPlanes = true
		cluster.apiServer.certSANs[1] = api.example.com
		cluster.apiServer.admissionControl
		cluster.inlineManifests[1].contents = apiVersion: v1\nkind: ConfigMap\n`+
		`metadata:\n  name: settings\ndata:\n  domain: example.com\n
		machine.certSANs[2] = own.example.com
		machine.certSANs[3] = role.example.com
		machine.install.image = factory.example.com/metal-installer/`+noAPICSchematic+`:v1.12.6
		machine.install.extraKernelArgs
		machine.kubelet.extraConfig.maxPods = 150
		machine.nodeLabels.zone = north
		machine.nodeLabels.node.kubernetes.io
		HostnameConfig.hostname = cp1
		ResolverConfig.nameservers[0].address = 192.0.2.53
		ResolverConfig.searchDomains.disableDefault = false
		NetworkDefaultActionConfig.ingress = block
		NetworkRuleConfig/apid.portSelector.ports[1] = 2379-2380
		LinkAliasConfig/ethSel0.selector.match = glob("0000:01:*", link.bus_path) && link.type == 1
		LinkConfig/ethSel0.mtu = 9000
		LinkConfig/ethSel0.routes[0].gateway = 192.0.2.1
		LinkConfig/ethSel0.routes[0].destination
		Layer2VIPConfig/192.0.2.10.link = ethSel0
		VLANConfig/ethSel0.20.parent = ethSel0
		DHCPv4Config/ethSel0.20.routeMetric = 2048
		DHCPv6Config/ethSel0.20.routeMetric = 2048
		DHCPv4Config/ethSel0.name`)
	if got := nodes["cp1"]["cluster.inlineManifests[0].contents"]; got != m.read(t, "old/files/proxy.yaml") {
		t.Errorf("the manifest with skipEnvsubst became:\n%s", got)
	}
	nodes["cp2"].want(t, `
		machine.install.disk = /dev/sda
		machine.certSANs[3]
		LinkAliasConfig/bond0-m0.selector.match = glob("02:00:*", mac(link.permanent_addr))
		BondConfig/bond0.links[0] = eth1
		BondConfig/bond0.links[1] = bond0-m0
		BondConfig/bond0.bondMode = 802.3ad
		BondConfig/bond0.xmitHashPolicy = layer3+4
		BondConfig/bond0.addresses[1].address = 192.0.2.112/32
		Layer2VIPConfig/192.0.2.10.link = bond0
		LinkConfig`)
	for _, name := range []string{"pool", "pool-2"} {
		nodes[name].want(t, `
			machine.type = worker
			machine.install.diskSelector.size = >= 100GB
			machine.install.image = factory.example.com/nocloud-installer-secureboot/`+bareSchematic+`:v1.12.6
			machine.kernel.modules[0].parameters[0] = usermode_helper=disabled
			machine.nodeTaints.pool = true:NoSchedule
			machine.nodeLabels.role = WORKER
			HostnameConfig.auto = stable
			BridgeConfig/br0.vlan.filtering = true
			DHCPv4Config/br0.name = br0
			WatchdogTimerConfig.timeout = 5m0s`)
	}
	nodes["pi"].want(t, `
		machine.install.image = registry.example.com:5000/pi:v1.12.6
		machine.files[0].content = $HOME is ${{ home }}
		machine.udev.rules[0] = own
		machine.udev.rules[1] = global
		machine.nodeLabels
		ResolverConfig.searchDomains.disableDefault = true
		ExtensionServiceConfig/ups.environment[0] = HOST=ups.example.com
		VolumeConfig/EPHEMERAL.provisioning.maxSize = 20GiB
		UserVolumeConfig/data.filesystem.type = ext4
		WireguardConfig/wg0.privateKey = `+key+`
		WireguardConfig/wg0.peers[0].endpoint = 198.51.100.1:51820`)

	t.Run("the spec is one to keep", func(t *testing.T) {
		m.wantOnce(t, "clusters/new/cluster.yaml", "name: attic",
			"endpoint: https://api.${{ vars.DOMAIN }}:6443",
			"installDisk: /dev/sda", "kernelModules:", "nameservers:", "# The one by the window.",
			"# Nothing here runs privileged.")
		m.wantOnce(t, "clusters/new/patches/all.yaml", "$schema=talos.json",
			"\n\n  # The fat image has the iSCSI tools.")
		for old, carried := range map[string]string{
			"talsecret.sops.yaml": "talsecret.sops.yaml", "talenv.sops.yaml": "vars.sops.yaml",
		} {
			if m.read(t, "old/"+old) != m.read(t, "clusters/new/"+carried) {
				t.Errorf("%s was not carried over as it is", old)
			}
		}
		m.render(t, clusters.Options{Offline: true})
	})

	t.Run("the versions reach every image", func(t *testing.T) {
		m.replace(t, "clusters/new/cluster.yaml", "version: v1.12.6", "version: v1.12.7")
		m.replace(t, "clusters/new/cluster.yaml", "version: v1.34.3", "version: v1.35.1")
		nodes := m.renderFields(t)
		for name, fields := range nodes {
			for path, value := range fields {
				if strings.Contains(value, "1.12.6") || strings.Contains(value, "1.34.3") {
					t.Errorf("%s: %s is still %s", name, path, value)
				}
			}
		}
		nodes["pool"].want(t, `
			machine.kubelet.image = ghcr.io/siderolabs/kubelet:v1.35.1-fat
			machine.nodeAnnotations.installer = factory.example.com/nocloud-installer-secureboot/`+bareSchematic+
			`:v1.12.7`)
	})

	t.Run("a second import overwrites nothing", func(t *testing.T) {
		m.refuse(t, "already exists")
		m.wantOnce(t, "clusters/new/cluster.yaml", "version: v1.12.7")
	})
}

func TestBeforeNetworkDocuments(t *testing.T) {
	m, _ := newAttic(t)
	m.replace(t, "old/talenv.yaml", "v1.12.6", "v1.11.5")
	m.replace(t, "old/talconfig.yaml", "          interfaces: [eth1]\n", "")
	m.replace(t, "old/talconfig.yaml", "mode: 802.3ad\n          lacpRate: fast", "mode: active-backup")
	m.write(t, "old/talconfig.yaml", m.read(t, "old/talconfig.yaml")+
		"  - |-\n    - op: replace\n      path: /machine/udev/rules\n      value: [only]\n")
	m.convert(t, Options{})
	nodes := m.renderFields(t)
	nodes["cp2"].want(t, `
		machine.network.hostname = cp2
		machine.network.nameservers[0] = 192.0.2.53
		machine.network.interfaces[0].bond.primary = eth1
		machine.network.interfaces[0].vip.ip = 192.0.2.10
		machine.install.extraKernelArgs[1] = nolapic
		BondConfig`)
	nodes["pi"].want(t, `
		machine.network.disableSearchDomain = true
		machine.udev.rules[0] = only
		machine.udev.rules[1]`)
	nodes["pool"].want(t, "machine.network.hostname")
}

func TestKeepsTheOrderOfPatches(t *testing.T) {
	// The role's patch appends to a list that the first node's own settings begin.
	m := newMigration(t, `    certSANs: [own]
  - {hostname: cp2, ipAddress: 192.0.2.12, controlPlane: true, installDisk: /dev/sda}
controlPlane:
  patches: ["machine: {certSANs: [role]}"]
patches:
  - "machine: {certSANs: [global]}"
  - "@by-node.yaml"
  - "machine: {install: {image: 'registry.example.com/installer:v1.12.6'}}"
`)
	m.write(t, "old/by-node.yaml",
		"{{ $sans := .MachineConfig.MachineCertSANs }}machine:\n  certSANs: [after-{{ len $sans }}]\n")
	m.convert(t, Options{})
	nodes := m.renderFields(t)
	nodes["cp1"].want(t, `
		machine.certSANs[0] = own
		machine.certSANs[1] = role
		machine.certSANs[2] = global
		machine.certSANs[3] = after-2`)
	nodes["cp2"].want(t, "machine.certSANs[2] = after-1")
	m.wantOnce(t, "clusters/new/cluster.yaml", "installImage: registry.example.com/installer\n")
}

func TestKeepsSecretsEncrypted(t *testing.T) {
	m := newMigration(t, `    nodeLabels: {site: "${SITE}"}
    networkInterfaces:
      - {deviceSelector: {hardwareAddr: "${MAC}"}, dhcp: true}
      - {deviceSelector: {driver: "${PIN}"}, dhcp: true}
    machineFiles:
      - {path: /var/a, op: create, content: "@sealed.sops.yaml"}
      - {path: /var/b, op: create, content: "pin=${PIN}"}
patches:
  - "@env.sops.yaml"
  - "@template.yaml"
  - |-
    machine:
      kubelet:
        nodeIP:
          validSubnets: ${SUBNETS}
`)
	m.replace(t, "old/talconfig.yaml", "hostname: cp1", "hostname: cp1.${DOMAIN}")
	m.seal(t, "old/talenv.sops.yaml",
		"DOMAIN: shown.example.com\nSITE: marker-site\nMAC: 02:00:5e:ab:cd:ef\nPIN: q7z\nSUBNETS: '[203.0.113.0/24]'\n")
	m.seal(t, "old/sealed.sops.yaml", "word: marker-file\n")
	m.seal(t, "old/env.sops.yaml", "machine:\n  env:\n    WORD: marker-patch ${SITE}\n")
	m.write(t, "old/template.yaml", "machine:\n  env:\n    CODED: {{ env \"SITE\" | b64enc }}\n")
	markers := []string{
		"marker-", "ab:cd:ef", "pin=q7z", `"q7z"`, "203.0.113",
		base64.StdEncoding.EncodeToString([]byte("marker-site")),
	}

	refused := m.refuse(t, "talconfig.yaml:6", "--reveal DOMAIN")
	wantNone(t, refused, append(markers, "shown.example.com")...)
	t.Run("without a key", func(t *testing.T) {
		t.Setenv("SOPS_AGE_KEY", "")
		m.refuse(t, "variable DOMAIN is encrypted")
	})

	wantNone(t, m.convert(t, Options{Reveal: []string{"DOMAIN"}}), markers...)
	m.renderFields(t)["cp1.shown.example.com"].want(t, `
		machine.nodeLabels.site = marker-site
		machine.files[0].content = word: marker-file\n
		machine.files[1].content = pin=q7z
		machine.env.WORD = marker-patch marker-site
		machine.env.CODED = `+markers[5]+`
		machine.kubelet.nodeIP.validSubnets[0] = 203.0.113.0/24
		LinkAliasConfig/ethSel1.selector.match = glob("q7z", link.driver)
		LinkAliasConfig/ethSel0.selector.match = glob("02:00:5e:ab:cd:ef", mac(link.hardware_addr))`)
	m.render(t, clusters.Options{Offline: true})
}

func TestAnAnchorNamesItsPatch(t *testing.T) {
	m := newMigration(t, `x-shared:
  - &quiet |
    machine: {env: {A: b}}
    ---
    {apiVersion: v1alpha1, kind: WatchdogTimerConfig, device: /dev/watchdog0}
patches: [*quiet]
`)
	m.convert(t, Options{}, `"x-shared" is no talconfig key; its anchors were used`)
	m.wantOnce(t, "clusters/new/patches/quiet.yaml", "WatchdogTimerConfig")
}

func TestRefusals(t *testing.T) {
	const bond = "    networkInterfaces:\n      - interface: bond0\n        bond:\n          mode: 802.3ad\n"
	for name, c := range map[string]struct {
		more, patch string
		want        []string
	}{
		"missing patch": {
			more: "patches: ['@gone.yaml', '@lost.yaml']\n", want: []string{
				"talconfig.yaml:10", "gone.yaml does not exist", "lost.yaml",
			},
		},
		"unset variable": {
			more: "domain: ${FROM_SHELL}\n", want: []string{"talconfig.yaml:10: variable FROM_SHELL is not set"},
		},
		"unset in a patch": {
			patch: "machine:\n  env:\n    A: $GONE\n", want: []string{"p.yaml:3: variable GONE is not set"},
		},
		"unknown key": {
			more: "    nodeLabel: {a: b}\n", want: []string{
				`talconfig.yaml:10: unknown key "nodeLabel"`, `"nodeLabels"`,
			},
		},
		"Linux's bond keys": {
			more: bond + "          slaves: [eth0]\n          xmit_hash_policy: layer2\n", want: []string{
				`:14: unknown key "slaves"`, `"interfaces"`, `"xmitHashPolicy"`,
			},
		},
		"empty bond": {more: bond, want: []string{"talconfig.yaml:13: the bond has no members"}},
		"wrong type": {
			more: "    nameservers: {a: b}\n", want: []string{"talconfig.yaml:10: nameservers must be a list"},
		},
		"key given twice": {
			more: "endpoint: https://192.0.2.12:6443\n", want: []string{"talconfig.yaml:10", "twice"},
		},
		"mistake in a patch": {patch: "# why\nmachine:\n  kubelt: {}\n", want: []string{"p.yaml:3", "kubelt"}},
		"secret in a URL": {
			patch: "cluster:\n  extraManifests:\n    - https://example.com/${HIDDEN}\n",
			want:  []string{"p.yaml:3", "extraManifests: secrets.HIDDEN", "--reveal HIDDEN"},
		},
		"mistake behind an alias": {
			more: "x-shared: &p |\n  machine:\n    kubelt: {}\npatches: [*p]\n",
			want: []string{"talconfig.yaml:12: ", "kubelt"},
		},
		"reference in a patch": {
			patch: "machine:\n  env:\n    A: ref+op://marker-hidden/a\n",
			want:  []string{"p.yaml:3", "resolves no such reference", "--keep-references"},
		},
		"broken template": {patch: "machine: {{ .Nope }}\n", want: []string{"template fails", "Nope"}},
		"endless template": {
			patch: "{{ range 9000000000000 }}{{ end }}", want: []string{"talconfig.yaml:10: ", "takes too long"},
		},
		"huge value": {patch: `{{ $x := repeat 9000000000 (env "HIDDEN") }}`, want: []string{"too much text"}},
		"template that draws by chance": {
			patch: "machine: {env: {A: {{ randAlpha 9 }}}}\n", want: []string{"randAlpha is not in the repository"},
		},
		"label's template that quotes a secret": {
			more: `controlPlane: {nodeLabels: {a: '{{ env "HIDDEN" | upper | fail }}'}}` + "\n",
			want: []string{"withheld"},
		},
		"tab": {
			more: "patches:\n\t- a\n", want: []string{"talconfig.yaml:11: invalid YAML", "not tabs"},
		},
		"tab in a patch": {patch: "machine:\n\tenv: {}\n", want: []string{"p.yaml:2: invalid YAML", "not tabs"}},
		"alias bomb":     {more: aliasBomb(), want: []string{"aliases expand"}},
	} {
		t.Run(name, func(t *testing.T) {
			if c.patch != "" {
				c.more = "patches: ['@p.yaml']\n"
			}
			m := newMigration(t, c.more)
			t.Setenv("FROM_SHELL", "cluster.local")
			m.write(t, "old/p.yaml", c.patch)
			m.seal(t, "old/talenv.sops.yaml", "HIDDEN: marker-hidden\n")
			wantNone(t, m.refuse(t, c.want...), "marker-hidden")
			if entries, _ := os.ReadDir(m.dir); len(entries) != 1 {
				t.Errorf("the refused import left %v", entries)
			}
		})
	}

	t.Run("unsupported pairing", func(t *testing.T) {
		m := newMigration(t, "")
		m.replace(t, "old/talconfig.yaml", "v1.34.3", "v1.36.0")
		m.refuse(t,
			"talconfig.yaml:3: Kubernetes v1.36.0 is not supported by Talos v1.12.6")
	})
	t.Run("no secrets", func(t *testing.T) {
		m := newMigration(t, "")
		check(t, os.Remove(filepath.Join(m.dir, "old", "talsecret.sops.yaml")))
		m.refuse(t, "talsecret", "--secret-file")
	})
	t.Run("references as secrets", func(t *testing.T) {
		m := newMigration(t, "")
		m.write(t, "old/talsecret.sops.yaml", "cluster:\n  id: ref+op://vault/talos/id\n")
		m.refuse(t, "talsecret.sops.yaml:2", "resolves no such reference")
	})
	t.Run("references on request, and an empty patch", func(t *testing.T) {
		m := newMigration(t, "patches: ['@p.yaml', '@empty.yaml']\n")
		m.seal(t, "old/p.yaml", "machine:\n  env:\n    A: ref+op://vault/a\n")
		m.write(t, "old/empty.yaml", "# Later.\n")
		m.convert(t, Options{KeepReferences: true})
	})
	t.Run("unknown keys on request", func(t *testing.T) {
		m := newMigration(t, "    rack: 4\n")
		m.convert(t, Options{IgnoreUnknown: true}, `unknown key "rack" was left out`)
	})
}

func aliasBomb() string {
	text := "a0: &a0 [x]\n"
	for i := range 9 {
		text += fmt.Sprintf("a%d: &a%d [%s]\n",
			i+1, i+1, strings.Join(slices.Repeat([]string{fmt.Sprint("*a", i)}, 9), ", "))
	}
	return text
}

func TestNodesThatOnlyAPatchTellsApart(t *testing.T) {
	const workers = `  - {hostname: w.a.test, ipAddress: 192.0.2.21, installDisk: /dev/sda}
  - {hostname: w.b.test, ipAddress: 192.0.2.22, installDisk: /dev/sda}
`
	newMigration(t, workers).refuse(t, `would both be the Node "w"`)
	m := newMigration(t, workers+"patches: ['machine: {kubelet: {registerWithFQDN: true}}']\n")
	m.convert(t, Options{})
	m.renderFields(t)["w.b.test"].want(t, "HostnameConfig.hostname = w.b.test")
}

func TestARepeatInASetIsDroppedAndNoted(t *testing.T) {
	m := newMigration(t, `patches:
  - "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration:
      {exemptions: {namespaces: [kube-system]}}}]}}"
`)
	m.convert(t, Options{}, "cp1: its patches repeat an item")
	m.renderFields(t)["cp1"].want(t, "cluster.apiServer.admissionControl[0].configuration.exemptions.namespaces[1]")
}

func TestANodeWithAnotherInstallerGetsItsVersion(t *testing.T) {
	m := newMigration(t, `  - hostname: canary
    ipAddress: 192.0.2.21
    installDisk: /dev/sda
    patches: ['machine: {install: {image: "ghcr.io/siderolabs/installer:v1.13.2"}}']
`)
	m.convert(t, Options{}, "follow talos.version: canary")
	m.wantOnce(t, "clusters/new/cluster.yaml", "talosVersion", "talosVersion: v1.13.2", "  version: v1.12.6")
}
