package machineconfig

import (
	"errors"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

const (
	future    = "apiVersion: v1alpha1\nkind: FutureConfig\nname: one\n"
	someHosts = "apiVersion: v1alpha1\nkind: StaticHostConfig\nname: 192.0.2.9\n"
)

func TestTalosPatches(t *testing.T) {
	type values = map[string]string
	for name, test := range map[string]struct {
		patches []string
		want    values
	}{
		"lists append, in order": {
			[]string{"machine: {certSANs: [a]}", "machine: {certSANs: [b]}"}, values{"machine.certSANs": "[a, b]"},
		},
		"several documents, comments, CRLF and an empty patch": {
			[]string{"# nothing\n", "---\r\n# c\r\ndebug: true\r\n---\r\n---\r\n" + someHosts + "hostnames: [x]\r\n"},
			values{"debug": "true", "StaticHostConfig/192.0.2.9 hostnames": "[x]"},
		},
		"anchors and merge keys": {
			[]string{"machine:\n  nodeLabels: &l {a: b}\n  nodeAnnotations: {<<: *l, c: d}"},
			values{"machine.nodeAnnotations": "{a: b, c: d}"},
		},
		"a date in free-form data": {
			[]string{"machine: {pods: [{metadata: {name: a}, since: 2024-01-02}]}"}, values{
				"machine.pods": `[{metadata: {name: a}, since: "2024-01-02"}]`,
			},
		},
		"embedded text passes untouched": {
			[]string{"machine: {udev: {rules: ['$host ${X} {{ x }}']}}"},
			values{"machine.udev.rules": "['$host ${X} {{ x }}']"},
		},
		"delete a key and merge beside it": {
			[]string{"machine:\n  features:\n    hostDNS: {$patch: delete}\n    kubePrism: {port: 1234}"},
			values{"machine.features.hostDNS": "none", "machine.features.kubePrism.port": "1234"},
		},
		"delete a list item": {
			[]string{
				"machine: {kernel: {modules: [{name: a}, {name: b}]}}",
				"machine: {kernel: {modules: [{name: a, $patch: delete}]}}",
			},
			values{"machine.kernel.modules": "[{name: b}]"},
		},
		"delete a document": {
			[]string{"apiVersion: v1alpha1\nkind: HostnameConfig\n$patch: delete"},
			values{"HostnameConfig kind": "none"},
		},
		"delete a key of a document": {
			[]string{"apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: {$patch: delete}\nauto: stable"},
			values{"HostnameConfig hostname": "none", "HostnameConfig auto": "stable"},
		},
		"delete documents that are missing": {
			[]string{someHosts +
				"$patch: delete\n---\napiVersion: v1alpha1\nkind: ResolverConfig\n$patch: delete\n---\n" +
				"apiVersion: v1alpha1\nkind: TimeSyncConfig\nntp: {$patch: delete}\n---\n" + future + "$patch: delete"},
			values{
				"StaticHostConfig/192.0.2.9 kind": "none", "ResolverConfig kind": "none",
				"TimeSyncConfig kind": "none", "FutureConfig/one kind": "none",
			},
		},
		"JSON6902 on a config of several documents": {
			[]string{"- {op: replace, path: /cluster/clusterName, value: other}"},
			values{"cluster.clusterName": "other", "HostnameConfig auto": "off"},
		},
		"JSON6902 as JSON, twice, then a merge": {
			[]string{
				`[{"op": "add", "path": "/machine/sysctls", "value": {}}]`,
				"- {op: add, path: /machine/sysctls/a.b, value: '1'}", "machine: {sysctls: {c: '2'}}",
			},
			values{"machine.sysctls": `{a.b: "1", c: "2"}`},
		},
		"unknown kinds merge by kind and name": {
			[]string{
				future + "a: {b: 1, c: 2}\nl: [{id: x}, {id: z}]\n---\ndebug: true",
				future + "a: {c: {$patch: delete}, d: 3}\nl: [{id: x, $patch: delete}, {id: w}]",
			},
			values{"FutureConfig/one a": "{b: 1, d: 3}", "FutureConfig/one l": "[{id: z}, {id: w}]", "debug": "true"},
		},
		"delete an unknown kind": {
			[]string{future, future + "$patch: delete"}, values{"FutureConfig/one kind": "none"},
		},
		"a VLAN on DHCP, and a route that is only a gateway": {
			[]string{"apiVersion: v1alpha1\nkind: VLANConfig\nname: eth0.7\nvlanID: 7\nparent: eth0\nroutes: " +
				"[{gateway: 192.0.2.1}]\n---\n" +
				"apiVersion: v1alpha1\nkind: DHCPv4Config\nname: eth0.7"},
			values{
				"VLANConfig/eth0.7 routes": "[{gateway: 192.0.2.1}]", "VLANConfig/eth0.7 parent": "eth0",
				"DHCPv4Config/eth0.7 name": "eth0.7",
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, node := range patched(test.patches...).render(t).Nodes {
				wantValues(t, node, test.want)
			}
		})
	}
}

func TestTalosSharedPatchesDoNotLeakBetweenNodes(t *testing.T) {
	f := patched("machine: {nodeLabels: {all: x}, kubelet: {extraConfig: {featureGates: {all: true}}}}",
		"- {op: add, path: /debug, value: true}")
	f.settings += "nodes:\n  - {name: cp1, address: 192.0.2.11, role: controlplane}\n"
	for _, n := range "123456" {
		f.settings += strings.ReplaceAll("  - {name: w#, address: 192.0.2.2#, role: worker, patches: [{machine: "+
			"{nodeLabels: {w#: x}, kubelet: {extraConfig: {featureGates: {w#: true}}}}}]}\n", "#", string(n))
	}
	for _, node := range f.render(t).Nodes[1:] {
		wantValues(t, node, map[string]string{
			"machine.nodeLabels":                       "{all: x, " + node.Node + ": x}",
			"machine.kubelet.extraConfig.featureGates": "{all: true, " + node.Node + ": true}", "debug": "true",
		})
	}
}

func TestTalosProblems(t *testing.T) {
	for want, fleet := range map[string]talosFleet{
		"a.yaml:2: machine.ca.crt is not base64": patched("machine:\n  ca: {crt: MARKER!}"),
		"a.yaml:6: unknown key \"slaves\" in machine.network.interfaces[0].bond (on cp1, w1)\n  hint: " +
			"the nearest valid key is": patched(
			"machine:\n  network:\n    interfaces:\n      - interface: bond0\n        bond:\n" +
				"          slaves: [MARKER]"),
		"hint: the nearest valid key is \"xmitHashPolicy\"": patched(
			"machine: {network: {interfaces: [{interface: b, bond: {xmit_hash_policy: MARKER}}]}}"),
		"a.yaml:1: bond \"b\" has no members": patched(
			"machine: {network: {interfaces: [{interface: b, bond: {mode: 802.3ad}}]}}"),
		"cluster.yaml:11: unknown key \"extraArg\" in machine.kubelet": {
			settings: "workers:\n  patches:\n    - machine:\n        # a comment\n\n        kubelet:\n" +
				"          extraArg: {a: MARKER}",
		},
		"a.yaml:7: machine.features.kubePrism.port is not a whole number": patched(someHosts +
			"---\nmachine:\n  features:\n    kubePrism: {port: MARKER}"),
		"a.yaml:2: machine.ca.key is not base64": patched("machine:\n  ca: {key: [MARKER]}"),
		"a.yaml:1: machine.files[0] is empty":    patched("machine: {files: [null]}"),
		"a.yaml:1: EnvironmentConfig needs Talos v1.13": patched(
			"apiVersion: v1alpha1\nkind: EnvironmentConfig\nvariables: {A: MARKER}"),
		"a.yaml:1: a list in kubelet.extraArgs.v needs Talos v1.13": patched(
			"machine: {kubelet: {extraArgs: {v: [MARKER]}}}"),
		"hint: did you mean LinkConfig?":               patched("apiVersion: v1alpha1\nkind: LnkConfig"),
		"a.yaml:1: StaticHostConfig has no apiVersion": patched("kind: StaticHostConfig"),
		"a.yaml:2: $patch takes only \"delete\"": patched(
			"machine:\n  kubelet: {$patch: replace}"),
		"a.yaml:3: $patch: delete finds nothing at cluster.apiServer.admissionControl (on w1)": patched(
			"cluster:\n  apiServer:\n    admissionControl: {$patch: delete}"),
		"a.yaml:2: replace /machine/nothing/here: the operation does not apply": patched(
			"- {op: add, path: /debug, value: true}\n- {op: replace, path: /machine/nothing/here, value: MARKER}\n" +
				"- {op: remove, path: /debug}"),
		"a.yaml:1: test /machine/token: the operation does not apply": patched(
			"- {op: test, path: /machine/token, value: MARKER}"),
		"a.yaml:1: add /machine/bogus: unknown key \"bogus\" in machine": patched(
			"- {op: add, path: /machine/bogus, value: MARKER}"),
		"a.yaml:1: a JSON6902 operation needs an op":          patched("- machine: {token: MARKER}"),
		"a.yaml:1: the config needs both machine and cluster": patched("cluster: {$patch: delete}"),
		"b.yaml:1: a patch may not change machine.type (on cp1)": patched("debug: true",
			"machine: {type: worker}", "debug: false"),
		"a.yaml:1: a worker cannot hold a virtual IP (on w1)": patched(
			"apiVersion: v1alpha1\nkind: Layer2VIPConfig\nname: 192.0.2.9\nlink: eth0"),
		"a.yaml:1: etcd config is only allowed on control plane": patched(
			"cluster: {etcd: {extraArgs: {a: MARKER}}}"),
		"a.yaml:1: static hostname is already set": patched("machine: {network: {hostname: x}}"),
		"a.yaml:1: private key is invalid": patched(
			"machine: {network: {interfaces: [{interface: wg0, wireguard: {privateKey: MARKER00}}]}}"),
		"a.yaml:1: Talos does not allow the kubelet argument \"cert-dir\"": patched(
			"machine: {kubelet: {extraArgs: {cert-dir: MARKER}}}"),
		"cluster.yaml:8: Talos does not allow the kubelet argument \"config\"": {
			settings: "workers:\n  kubelet:\n    extraArgs:\n      config: MARKER",
		},
		"a.yaml:1: the file /var/a has no valid op": patched("machine: {files: [{path: /var/a, content: MARKER}]}"),
		"either install disk or diskSelector": {
			settings: "nodes: [{name: cp1, address: 192.0.2.1, role: controlplane, enroll: {insecure: true}}]",
		},
	} {
		_, err := Render(fleet.load(t))
		if _, ok := errors.AsType[clusters.Problems](err); !ok || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "MARKER") {
			t.Errorf("want, without the marker: %s\ngot: %v", want, err)
		}
	}
}

func TestTalosWarnings(t *testing.T) {
	for want, fleet := range map[string]talosFleet{
		"a.yaml:1: unknown document kind FutureConfig passes through": patched(future),
		"a.yaml:1: install instructions are required":                 patched("machine: {install: {$patch: delete}}"),
		"a.yaml:4: $patch: delete finds no document StaticHostConfig": patched(someHosts + "$patch: delete"),
		"a.yaml:1: a worker ignores extraManifests": patched(
			"cluster: {extraManifests: [https://example.test/a]}"),
		"cluster.yaml:6: no link has the node's address": {
			settings: "workers:\n  interfaces: [{name: eth1, addresses: [198.51.100.1/24]}]",
		},
		"a.yaml:1: link \"eth0\" is configured twice": patched(
			"machine: {network: {interfaces: [{interface: eth0, dhcp: true}]}}\n---\napiVersion: v1alpha1\nkind: " +
				"LinkConfig\nname: eth0"),
		"schematic and secureBoot have no effect": {
			settings: "defaults: {installImage: example.test/i, secureBoot: true}",
		},
	} {
		if got := fleet.render(t).Warnings.Error(); !strings.Contains(got, want) {
			t.Errorf("want: %s\ngot: %s", want, got)
		}
	}
}

// Without keys, a placeholder must not be mistaken for a wrong value, nor hide a wrong key.
func TestTalosEncryptedValuesOffline(t *testing.T) {
	identity, err := age.GenerateX25519Identity()
	if err != nil {
		t.Fatal(err)
	}
	seal := func(plain string) string {
		sealed, err := sops.Encrypt([]byte(plain), []string{identity.Recipient().String()})
		if err != nil {
			t.Fatal(err)
		}
		return string(sealed)
	}
	const wireguard = "apiVersion: v1alpha1\nkind: WireguardConfig\nname: wg0\nprivateKey: "
	f := patched(
		seal("machine:\n  env: {A: b}\n  time: {bootTimeout: 5m}\n  features: {hostDNS: {$patch: delete}}\n---\n"+
			wireguard+"x"),
		wireguard+"${{ secrets.key }}\n---\napiVersion: v1alpha1\nkind: DHCPv4Config\nname: eth0")
	f.settings += "secretVars: vars.yaml\n"
	f.files["vars.yaml"] = seal("key: x")
	if rendered := f.render(t); len(rendered.Warnings) > 0 || valueAt(t, rendered.Nodes[0], "machine.env.A") == "none" {
		t.Errorf("warnings %v in\n%s", rendered.Warnings, rendered.Nodes[0].Files[0].Content)
	}
	f = patched(document("LinkConfig/eth0") + "addresses: [{address: '192.0.2.1/${{ secrets.bits }}'}]").
		with("secretVars: vars.yaml")
	f.files["vars.yaml"] = seal("bits: 24")
	f.render(t)

	// An encrypted kind hides which document a patch deletes, or adds again.
	for _, f := range []talosFleet{
		on14(seal(without("KubeletConfig")), "machine: {kubelet: {extraMounts: [{destination: /a}]}}"),
		on14(without("KubeEtcdEncryptionConfig"), seal(document("KubeEtcdEncryptionConfig")+"config: {a: b}")),
	} {
		wantVerdict(t, f.verdict(t), "")
	}
	if _, err := Render(patched(seal("machine:\n  evn: {A: b}")).load(t)); err == nil ||
		!strings.Contains(err.Error(), `a.yaml:2: unknown key "evn"`) {
		t.Errorf("got %v", err)
	}
}
