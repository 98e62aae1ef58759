package machineconfig

import (
	"encoding/base64"
	"errors"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// document is the start of one, two lines long. A name makes it three.
func document(id string) string {
	kind, name, named := strings.Cut(id, "/")
	if named {
		kind += "\nname: " + name
	}
	return "apiVersion: v1alpha1\nkind: " + kind + "\n"
}

func without(id string) string { return document(id) + "$patch: delete\n" }

// on14 is a fleet on contract v1.14 with one control plane, which takes the patches.
func on14(patches ...string) talosFleet {
	f := patched(patches...)
	f.minor = 14
	f.settings += "nodes:\n  - {name: cp1, address: 192.0.2.11, role: controlplane}\n"
	return f
}

// oldContract is on14 with the contract of the release before.
func oldContract(patches ...string) talosFleet {
	f := on14(patches...)
	f.contract = 13
	return f
}

func TestNewKindsMergeAsTalosDoes(t *testing.T) {
	type values = map[string]string
	const (
		install = "UnattendedInstallConfig "
		disk    = install + "provisioning.diskSelector.match"
	)
	for name, test := range map[string]struct {
		fleet talosFleet
		want  values
	}{
		"lists append, and an argument is replaced": {
			on14(document("KubeAPIServerConfig")+"certExtraSANs: [a]\nextraArgs: {v: [1, 2]}",
				document("KubeAPIServerConfig")+"certExtraSANs: [a]\nextraArgs: {v: 3}"),
			values{"KubeAPIServerConfig certExtraSANs": "[a, a]", "KubeAPIServerConfig extraArgs": `{v: "3"}`},
		},
		"subnets and policies are replaced": {
			on14(document("KubeNetworkConfig") + "podSubnets: [10.1.0.0/16]\n---\n" +
				document("KubeAuditPolicyConfig") +
				"configuration: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}"),
			values{
				"KubeNetworkConfig podSubnets":              "[10.1.0.0/16]",
				"KubeAuditPolicyConfig configuration.rules": "[{level: None}]",
			},
		},
		"empty text does not overwrite, and false does": {
			on14(document("KubeletConfig") + "image: ''\ndefaultRuntimeSeccompProfileEnabled: false"),
			values{
				"KubeletConfig image":                               "ghcr.io/siderolabs/kubelet:v1.32.1",
				"KubeletConfig defaultRuntimeSeccompProfileEnabled": "false",
			},
		},
		"values are spelt as Talos spells them": {
			on14(document("FilesystemTrimConfig") + "interval: 24h\n---\n" +
				document("EtcFileConfig/a") + "mode: 420\n---\n" +
				document("SysctlConfig") + "params: {a: 1.10}"),
			values{
				"FilesystemTrimConfig interval": "24h0m0s", "EtcFileConfig/a mode": "0o644",
				"SysctlConfig params": `{a: "1.10"}`,
			},
		},
		"keys, fields and documents are deleted": {
			on14(document("KubeNodeConfig")+"taints: {node-role.kubernetes.io/control-plane: {$patch: delete}}",
				document("ResolverConfig")+"hostDNS: {$patch: delete}", without("KubeFlannelCNIConfig")),
			values{
				"KubeNodeConfig taints": "none", "ResolverConfig hostDNS": "none", "KubeFlannelCNIConfig kind": "none",
			},
		},
		"an older kind takes its new fields, in lists too": {
			oldContract(document("ResolverConfig")+"nameservers: [{address: 192.0.2.1}, {address: 192.0.2.2}]",
				document("ResolverConfig")+"nameservers: [{address: 192.0.2.1, $patch: delete}, "+
					"{address: 192.0.2.1, protocol: DoT, tlsServerName: a}]",
				document("VolumeConfig/ETCD")+"trim: {interval: 1h}"),
			values{
				"ResolverConfig nameservers": "[{address: 192.0.2.2}, " +
					"{address: 192.0.2.1, protocol: DoT, tlsServerName: a}]",
				"VolumeConfig/ETCD trim": "{interval: 1h0m0s}",
			},
		},
		"a field that may be newer stays as it is written": {
			on14(document("KubeletConfig")+"something: {a: 1.10, l: [x]}",
				document("KubeletConfig")+"something: {l: [y]}",
				document("DummyLinkConfig/d")+"addresses: [{address: 192.0.2.11/24, lifetime: 010}]"),
			values{
				"KubeletConfig something":     "{a: 1.10, l: [x, y]}",
				"DummyLinkConfig/d addresses": "[{address: 192.0.2.11/24, lifetime: 010}]",
			},
		},
		"a repeat that the API server refuses is dropped": {
			on14(document("KubeAdmissionControlConfig/PodSecurity") +
				"configuration: {exemptions: {namespaces: [kube-system, a]}}"),
			values{"KubeAdmissionControlConfig/PodSecurity configuration.exemptions.namespaces": "[kube-system, a]"},
		},
		"JSON6902 leaves nothing empty to conflict with": {
			on14("- {op: add, path: /machine/nodeLabels, value: {}}"), values{"machine.nodeLabels": "none"},
		},
		"an image alone keeps the disk": {
			on14(document("UnattendedInstallConfig") + "installer: {image: example.test/i:v1}"),
			values{disk: `disk.dev_path == "/dev/sda"`, install + "installer.image": "example.test/i:v1"},
		},
		"a disk by its ID is no dev_path": {
			talosFleet{minor: 14, settings: "defaults: {installDisk: /dev/disk/by-id/a}"},
			values{disk: `"/dev/disk/by-id/a" in disk.symlinks`},
		},
		"without a disk there is no install": {
			talosFleet{minor: 14}, values{install + "kind": "none", "machine.install": "none"},
		},
		"a patch's disk gets the spec's image": {
			talosFleet{minor: 14, settings: "defaults: {installImage: example.test/i, patches: [{" +
				"apiVersion: v1alpha1, kind: UnattendedInstallConfig, " +
				"provisioning: {diskSelector: {match: disk.rotational}}}]}"},
			values{install + "installer.image": "example.test/i:v1.14.2", install + "provisioning.wipe": "false"},
		},
		"so does a disk in the old block": {
			talosFleet{minor: 14, settings: "defaults: {installImage: example.test/i, " +
				"patches: [{machine: {install: {disk: /dev/a}}}]}"},
			values{install + "kind": "none", "machine.install.image": "example.test/i:v1.14.2"},
		},
		"scheduling on control planes": {
			talosFleet{minor: 14, kubernetes: ", scheduleOnControlPlanes: true"},
			values{"KubeNodeConfig taints": "none", "cluster.allowSchedulingOnControlPlanes": "none"},
		},
		"Cilium": {
			on14("debug: true").with("cilium: {version: 1.18.11}"),
			values{
				"KubeFlannelCNIConfig kind": "none", "KubeProxyConfig enabled": "false", "cluster.network": "none",
				"KubeInlineManifestConfig/cilium-install name": "cilium-install",
			},
		},
	} {
		t.Run(name, func(t *testing.T) { wantValues(t, test.fleet.render(t).Nodes[0], test.want) })
	}
}

// A setting without a new home needs its old block, and the spec's own must not be lost with the document.
func TestTheSpecsSettingsFollowAPatchBackToTheOldBlock(t *testing.T) {
	const mounts = "machine: {kubelet: {extraArgs: {b: patch}, extraMounts: [{destination: /a, source: /a}]}}"
	for _, patches := range [][]string{{without("KubeletConfig"), mounts}, {mounts, without("KubeletConfig")}} {
		f := on14(append(patches, without("KubeNetworkConfig")+"---\ncluster: {network: {dnsDomain: other}}")...).
			with("controlPlanes: {kubelet: {extraArgs: {a: spec, b: spec}}}\ncilium: {version: 1.18.11}")
		f.kubernetes = ", podCIDRs: [10.1.0.0/16]"
		wantValues(t, f.render(t).Nodes[0], map[string]string{
			"machine.kubelet.image": "ghcr.io/siderolabs/kubelet:v1.32.1", "KubeletConfig kind": "none",
			"machine.kubelet.extraArgs": "{a: spec, b: patch}", "cluster.network.podSubnets": "[10.1.0.0/16]",
			"cluster.network.dnsDomain": "other", "cluster.network.cni.name": "none",
		})
	}
}

func TestTheSpecsSettingsFollowAPatchToANewDocument(t *testing.T) {
	f := oldContract("machine: {kubelet: {$patch: delete}}\ncluster: {proxy: {$patch: delete}}",
		document("KubeletConfig")+"extraArgs: {b: patch}\n---\n"+document("KubeProxyConfig")+"mode: ipvs",
		document("KubeletConfig")+"extraArgs: {c: {$patch: delete}}").
		with("controlPlanes: {kubelet: {extraArgs: {a: spec, b: spec, c: spec}}}\ncilium: {version: 1.18.11}")
	wantValues(t, f.render(t).Nodes[0], map[string]string{
		"KubeletConfig image": "ghcr.io/siderolabs/kubelet:v1.32.1", "machine.kubelet": "none",
		"KubeletConfig extraArgs": "{a: spec, b: patch}", "KubeProxyConfig enabled": "false",
	})
}

func TestNewKindsAreRefusedWithTheirLine(t *testing.T) {
	onWorker := func(patch string) talosFleet {
		f := patched(patch)
		f.minor = 14
		return f
	}
	on13 := func(patch string) talosFleet {
		f := patched(patch)
		f.minor = 13
		return f
	}
	const flannel = "KubeFlannelCNIConfig"
	for _, test := range []struct {
		want  string
		fleet talosFleet
	}{
		// Keys and types.
		{"a.yaml:3: unknown key \"extraConfig\" in KubeletConfig (on cp1)\n  hint: " +
			"machine.kubelet.extraConfig is now KubeletConfig.config",
			on14(document("KubeletConfig") + "extraConfig: {a: MARKER}")},
		{"hint: cluster.proxy.disabled: true is now KubeProxyConfig.enabled: false",
			on14(document("KubeProxyConfig") + "disabled: true")},
		{"hint: cluster.ca.crt is now KubeAPIServerCAConfig.issuingCA.cert, in plain PEM",
			on14(document("KubeAPIServerCAConfig") + "issuingCA: {crt: MARKER}")},
		{"hint: machine.kubelet.extraMounts has no new home", on14(document("KubeletConfig") + "extraMounts: []")},
		{"hint: machine.kubelet.nodeIP.validSubnets is now KubeNodeConfig",
			on14(document("KubeletConfig") + "nodeIP: {}")},
		{`hint: the nearest valid key is "labels"`, on14(document("KubeNodeConfig") + "Lables: {a: MARKER}")},
		{"hint: its place is KubeServiceAccountConfig.accepted.audiences",
			on14(document("KubeServiceAccountConfig") + "audiences: []")},
		{`a.yaml:3: unknown key "vm.swappiness"`, on14(document("SysctlConfig") + "vm.swappiness: MARKER")},
		{"hint: the main document starts after a line of ---", on14(document("SysctlConfig") + "machine: {}")},
		{"a.yaml:1: there is no document kind", on14(document("Ｋｕｂｅ"))},
		{"hint: a config has only one KubeletConfig", on14(document("KubeletConfig/MARK"))},
		{"hint: did you mean UnattendedInstallConfig?", on14(document("UnattendedInstall"))},
		{"a.yaml:3: KubeNodeConfig.taints is not a mapping", on14(document("KubeNodeConfig") + "taints: [MARKER]")},
		{"a.yaml:3: KubeNetworkConfig.podSubnets[0] is not a valid CIDR",
			on14(document("KubeNetworkConfig") + "podSubnets: [MARKER]")},
		{"a.yaml:3: KubeProxyConfig.mode is not one of nftables", on14(document("KubeProxyConfig") + "mode: MARKER")},
		{"a.yaml:2: the patch does not merge: merge type mismatch", on14("#\n" +
			document("KubeAdmissionControlConfig/PodSecurity") + "configuration: {defaults: {warn: 1}}")},

		// Versions.
		{"a.yaml:1: SysctlConfig needs Talos v1.14, and talos.version is v1.13.2", on13(document("SysctlConfig"))},
		{"a.yaml:3: unknown key \"hostDNS\" in ResolverConfig (on cp1, w1)\n  hint: it needs Talos v1.14",
			on13(document("ResolverConfig") + "hostDNS: {enabled: true}")},
		{`a.yaml:3: unknown key "something"`, on13(document("ResolverConfig") + "something: MARKER")},
		{"SysctlConfig needs Talos v1.14, and talosVersion is v1.13.9 (on w1)", oldContract(document("SysctlConfig")).
			with("  - {name: w1, address: 192.0.2.21, role: worker, talosVersion: v1.13.9}")},

		// Both forms at once.
		{"b.yaml:2: Talos refuses a config that has both machine.kubelet and KubeletConfig",
			on14("debug: true", "machine:\n  kubelet: {}", "debug: false")},
		{"hint: cluster.network.cni.name is now whether there is a " + flannel,
			on14("cluster: {network: {cni: {name: none}}}")},
		{"set kubernetes.scheduleOnControlPlanes", on14("cluster: {allowSchedulingOnControlPlanes: false}")},
		{"a.yaml:2: Talos refuses a config that has both machine.features.hostDNS and ResolverConfig " +
			"(on cp1)\n  hint: contract v1.13 generates",
			oldContract(document("ResolverConfig") + "hostDNS: {enabled: true}")},
		{"a.yaml:3: $patch: delete does nothing: the config has no " + flannel, oldContract(without(flannel))},
		{"holds that setting in cluster.apiServer.admissionControl",
			oldContract(without("KubeAdmissionControlConfig/PodSecurity"))},
		{"hint: machine.nodeLabels is now KubeNodeConfig.labels", on14("machine: {nodeLabels: {a: {$patch: delete}}}")},
		{"cluster.controlPlane needs an endpoint",
			on14(without("KubeAPIServerConfig") + "---\ncluster: {controlPlane: {localAPIServerPort: 6444}}")},

		// Talos's rules.
		{"a.yaml:2: Talos allows KubeProxyConfig only on a control plane (on w1)",
			onWorker(document("KubeProxyConfig") + "enabled: false")},
		{"a.yaml:2: KubeExternalManifestConfig/a.url is required", on14(document("KubeExternalManifestConfig/a"))},
		{"a.yaml:3: KubeInlineManifestConfig/A.name may hold only", on14(document("KubeInlineManifestConfig/A"))},
		{"a.yaml:3: EtcFileConfig/cni/a.name is in a part of /etc that Talos owns",
			on14(document("EtcFileConfig/cni/a"))},
		{"a.yaml:4: BGPInstanceConfig/a.neighbors.0 needs exactly one of address, link",
			on14(document("BGPInstanceConfig/a") + "neighbors: [{peerASN: 1}]\nlocalASN: 1")},
		{"a.yaml:4: KubeAPIServerConfig.extraArgs.oidc-client-id is an argument that Talos refuses",
			on14(document("KubeAPIServerConfig") + "extraArgs:\n  oidc-client-id: MARKER")},
		{"a.yaml:3: UnattendedInstallConfig.provisioning.diskSelector.match is not a condition",
			on14(document("UnattendedInstallConfig") + "provisioning: {diskSelector: {match: disk.MARKER}}")},
		{"cluster.yaml:4: KubeNetworkConfig.serviceSubnets has 10.0.0.0/11, which needs a prefix of /12",
			talosFleet{minor: 14, kubernetes: ", serviceCIDRs: [10.0.0.0/11]"}},
		{"encrypted DNS needs hostDNS.enabled", on14(document("ResolverConfig") +
			"hostDNS: {$patch: delete}\nnameservers: [{address: 192.0.2.1, protocol: DoT, tlsServerName: a}]")},
		{"VolumeConfig/ETCD: min size is greater",
			on14(document("VolumeConfig/ETCD") + "provisioning: {minSize: 2GB, maxSize: 1GB}")},
		{"KubeSpan needs a DiscoveryServiceConfig",
			on14(document("KubeSpanConfig")+"enabled: true", without("DiscoveryServiceConfig/default"))},
		{"the config names no disk to install to", talosFleet{
			minor:    14,
			settings: "nodes: [{name: cp1, address: 192.0.2.1, role: controlplane, enroll: {insecure: true}}]",
		}},
		{"conflicting documents", on14(document("VethConfig/a") + "peer: {name: b}\n---\n" + document("LinkConfig/b"))},

		{"a.yaml:3: KubeletConfig.image has no tag", on14(document("KubeletConfig") + "image: a.test/MARKER:latest")},
		{"a.yaml:3: KubeProxyConfig.image is not of Kubernetes v1.32 to v1.37",
			on14(document("KubeProxyConfig") + "image: a.test/MARKER:v1.31.9@sha256:0")},
		{"a.yaml:1: cluster.scheduler.image is not of", oldContract("cluster: {scheduler: {image: 'a:v1.38.0'}}")},
		{"a.yaml:3: KubeAPIServerConfig.apiPort is not from 1",
			on14(document("KubeAPIServerConfig") + "apiPort: 70000")},

		// The rules of the old fields hold in the new place.
		{"a.yaml:4: invalid machine node labels", on14(document("KubeNodeConfig") + "taints: {}\nlabels: {a b: c}")},
		{"a.yaml:3: kubelet configuration field", on14(document("KubeletConfig") + "config: {port: 1}")},
		{"a.yaml:3: invalid role", on14(document("KubeTalosAPIAccessConfig") + "allowedRoles: [a]")},
		{"a.yaml:3: feature hostDNS", on14(document("ResolverConfig") + "hostDNS: {enabled: false}")},
		{"a.yaml:3: apiserver resource", on14(document("KubeAPIServerConfig") + "resources: {limits: {a: 1}}")},
		{`a.yaml:4: Talos does not allow the kubelet argument "cert-dir"`,
			on14(document("KubeletConfig") + "extraArgs:\n  cert-dir: MARKER")},
		{"a.yaml:4: the kubelet cannot read the value of KubeletConfig.config.maxPods",
			on14(document("KubeletConfig") + "config:\n  maxPods: MARKER")},
		{`a.yaml:2: the inline manifest "a" is not valid`,
			on14(document("KubeInlineManifestConfig/a") + "manifest: '['")},
		{"invalid machine node taints", on14(document("KubeNodeConfig") + "taints: {a: b}")},
		{"a.yaml:4: CRICustomizationConfig/a is not TOML",
			on14(document("CRICustomizationConfig/a") + "content: MARKER")},
		{"room for 1", on14(document("KubeNetworkConfig") + "nodeCIDRMaskSizeIPv4: 16").
			with("  - {name: w1, address: 192.0.2.21, role: worker}")},

		// What Talos accepts, and the API server does not start with.
		{"a.yaml:2: the API server would not start without a KubeAuthenticationConfig",
			on14(without("KubeAuthenticationConfig"))},
		{"the API server has no KubeAuthorizerConfig of the type RBAC", on14(without("KubeAuthorizerConfig/rbac"))},
		{"jwt[0] needs an issuer.url", on14(document("KubeAuthenticationConfig") + "configuration: {jwt: [{}]}")},
		{`unknown field "resource"`, on14(document("KubeEtcdEncryptionConfig") + "config: {resource: MARKER}")},
		{"a control plane needs the providers", on14(without("KubeEtcdEncryptionConfig"))},
		{"a.yaml:3: a control plane needs KubeAPIServerCAConfig.issuingCA",
			on14(document("KubeAPIServerCAConfig") + "issuingCA: {$patch: delete}")},
		{"a.yaml:3: the API server would not start with this KubeAuditPolicyConfig: it has no rules",
			on14(document("KubeAuditPolicyConfig") + "configuration: {$patch: delete}")},
		{"Cilium's installer runs only on a node with that label",
			on14(document("KubeNodeConfig") + "labels: {$patch: delete}").with("cilium: {version: 1.18.11}")},
		{"without KubeNetworkConfig, Talos starts no kubelet", on14(without("KubeNetworkConfig"))},
	} {
		_, err := Render(test.fleet.load(t))
		if _, ok := errors.AsType[clusters.Problems](err); !ok || !strings.Contains(err.Error(), test.want) ||
			strings.Contains(err.Error(), "MARKER") {
			t.Errorf("want, without the marker: %s\ngot: %v", test.want, err)
		}
	}
}

func TestNewKindsWarn(t *testing.T) {
	for want, fleet := range map[string]talosFleet{
		`a.yaml:3: unknown key "something" in KubeletConfig passes through`: on14(
			document("KubeletConfig") + "something: a"),
		"hint: add its name":        on14(without("KubeAdmissionControlConfig")),
		"write 0o644":               on14(document("EtcFileConfig/a") + "mode: 644"),
		"none of the spec's labels": on14(without("KubeNodeConfig")),
		"without KubeProxyConfig, kube-proxy still runs": on14(without("KubeProxyConfig")),
		"requests without credentials reach every path": on14(
			document("KubeAuthenticationConfig") + "configuration: {jwt: []}"),
		"a.yaml:1: $patch: delete finds nothing at cluster.proxy": on14("cluster: {proxy: {$patch: delete}}"),
		"a.yaml:3: KubeNodeConfig.labels lacks node-role.kubernetes.io/control-plane": on14(
			document("KubeNodeConfig") + "labels: {$patch: delete}"),
		"a.yaml:1: machine.sysctls.a.b has no effect, since SysctlConfig": on14("machine: {sysctls: {a.b: c}}").
			with("controlPlanes: {sysctls: {a.b: d}}"),
		"machine.udev.rules has no effect": on14("machine: {udev: {rules: [a]}}",
			document("UdevRulesConfig")+"rules: [b]"),
		"a.yaml:5: cluster.apiServer.authorizationConfig has no effect": on14(without("KubeAPIServerConfig") +
			"---\ncluster: {apiServer: {authorizationConfig: [{name: a, type: RBAC}]}}"),
		"cluster.acceptedCAs has no effect": on14("cluster: {acceptedCAs: [{crt: YQ==}]}"),
		"without defaultRuntimeSeccompProfileEnabled": on14(
			without("KubeletConfig") + "---\nmachine: {kubelet: {extraMounts: [{destination: /a, source: /a}]}}"),
		"a.yaml:2: KubeAuthenticationConfig has no effect": oldContract(
			document("KubeAuthenticationConfig") + "configuration: {anonymous: {enabled: false}}"),
		"kubelet.nodeIPSubnets has no effect": oldContract("machine: {kubelet: {$patch: delete}}",
			document("KubeletConfig")).with("controlPlanes: {kubelet: {nodeIPSubnets: [192.0.2.0/24]}}"),
		"no link has the node's address": on14(document("VethConfig/a") + "peer: {name: b}"),
	} {
		if got := fleet.render(t).Warnings.Error(); !strings.Contains(got, want) {
			t.Errorf("want: %s\ngot: %s", want, got)
		}
	}
	// One patch for all nodes deletes what only a control plane has.
	shared := patched(without("KubeFlannelCNIConfig"))
	if shared.minor = 14; len(shared.render(t).Warnings) > 0 {
		t.Errorf("got %v", shared.render(t).Warnings)
	}
}

func TestNewKindsTakeWhatTalosTakes(t *testing.T) {
	const firmware = `{match: 'disk.firmware_version == "a"'}`
	for _, patch := range []string{
		document("DiscoveryServiceConfig/a") + "endpoint: https://a.test/path",
		document("KubeletConfig") + "image: a.test:5000/kubelet:v1.32.1-fat@sha256:0",
		document("KubeSchedulerConfig") + "enabled: false\nimage: a",
		document("UnattendedInstallConfig") + "provisioning: {diskSelector: " + firmware + "}",
		document("VolumeConfig/ETCD") + "provisioning: {maxSize: 1GB, diskSelector: " + firmware + "}",
		document("UserVolumeConfig/a") + "provisioning: {maxSize: 1GB, diskSelector: " + firmware + "}",
		document("SysctlConfig") + "params: {a: b}\n---\nmachine: {sysctls: {a: b, c: d}}",
		without("KubeAPIServerConfig") + "---\ncluster: {apiServer: {certSANs: [a]}}",
	} {
		if rendered, err := Render(on14(patch).load(t)); err != nil {
			t.Errorf("%s\ngives %v", patch, err)
		} else if len(rendered.Warnings) > 0 {
			t.Errorf("%s\ngives %v", patch, rendered.Warnings)
		}
	}
}

func TestAFindingIsRewordedOnlyForAWholePath(t *testing.T) {
	d := draft{written: talosdoc.Config{{Node: yamlnode.Map()}, talosdoc.NewDocument("DiscoveryIdentityConfig", "")}}
	findings := []finding{{message: "cluster.secretboxEncryptionSecret, cluster.secret, a.cluster.id, .cluster.id"}}
	const want = "cluster.secretboxEncryptionSecret, DiscoveryIdentityConfig.clusterSecret, a.cluster.id, " +
		"DiscoveryIdentityConfig.clusterID"
	if d.relocate(findings); findings[0].message != want {
		t.Errorf("got %s", findings[0].message)
	}
}

func TestNewKindsHoldTheBundleAsPlainPEM(t *testing.T) {
	bundle, err := secrets.NewBundle(secrets.NewClock(), nil)
	if err != nil {
		t.Fatal(err)
	}
	render := func() []NodeConfig {
		text, _ := yaml.Marshal(bundle)
		c := talosFleet{minor: 14, files: map[string]string{"secrets.yaml": string(text)}}.load(t)
		c.Placeholders = false
		rendered, err := Render(c)
		if err != nil {
			t.Fatal(err)
		}
		return rendered.Nodes
	}
	nodes, key := render(), bundle.Secrets.SecretboxEncryptionSecret
	const resources = "KubeEtcdEncryptionConfig config.resources"
	wantValues(t, nodes[0], map[string]string{
		"KubeAPIServerCAConfig issuingCA.key":        string(bundle.Certs.K8s.Key),
		"KubeAggregatorCAConfig issuingCA.cert":      string(bundle.Certs.K8sAggregator.Crt),
		"KubeServiceAccountConfig issuer.privateKey": string(bundle.Certs.K8sServiceAccount.Key),
		"machine.ca.crt":                             base64.StdEncoding.EncodeToString(bundle.Certs.OS.Crt),

		resources: "[{providers: [{secretbox: {keys: [{name: key2, secret: " + key + "}]}}], resources: [secrets]}]",
	})
	if worker := string(nodes[1].Files[0].Content); strings.Contains(worker, "PRIVATE KEY") ||
		!strings.Contains(valueAt(t, nodes[1], "KubeAPIServerCAConfig acceptedCAs"), "BEGIN CERTIFICATE") {
		t.Error("a worker has a key, or lacks the CA's certificate")
	}

	bundle.Secrets.AESCBCEncryptionSecret = key
	if got := valueAt(t, render()[0], resources); !strings.Contains(got,
		"{aescbc: {keys: [{name: key1, secret: "+key+"}]}}, {identity: {}}]") {
		t.Error("a cluster that is old enough to have an aescbc key loses its fallbacks")
	}
}
