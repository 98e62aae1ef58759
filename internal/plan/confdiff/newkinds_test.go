package confdiff

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

const (
	controlPlane = "machine: {type: controlplane}"
	pemA, pemB   = `"-----BEGIN A-----\n"`, `"-----BEGIN B-----\n"`
	base64A      = "LS0tLS1CRUdJTiBBLS0tLS0K"
)

// both parses two samples whose parts are joined by " + ".
func both(t *testing.T, before, after string) (_, _ *Config) {
	t.Helper()
	return mustParse(t, sample(strings.Split(before, " + ")...)), mustParse(t, sample(strings.Split(after, " + ")...))
}

func diffOn14(t *testing.T, before, after string) Diff {
	t.Helper()
	old, wanted := both(t, before, after)
	diff := old.DiffOn(14, wanted, nil)
	if (old.Digest() == wanted.Digest()) != (len(diff.Changes) == 0) {
		t.Errorf("the digests disagree with %d changes from %s to %s", len(diff.Changes), before, after)
	}
	return diff
}

func providers(list string) string {
	return controlPlane + " + KubeEtcdEncryptionConfig {config: {resources: [{resources: [secrets], providers: [" +
		list + "]}]}}"
}

func key(provider, name, secret string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %s}]}}", provider, name, secret)
}

func TestChangesInNewKinds(t *testing.T) {
	const moves = "change (settings that move) the main document>"
	for _, test := range []struct{ before, after, want string }{
		{"SysctlConfig {params: {a: 10}}", "SysctlConfig {params: {a: '20'}}", "change SysctlConfig.params.a 10>20"},
		{"FilesystemTrimConfig {interval: 24h}", "FilesystemTrimConfig {interval: 24h0m0s}", ""},
		{"KubeletConfig {image: a}", "KubeletConfig {image: a, config: {}}", ""},
		{
			"ResolverConfig {nameservers: [{address: 192.0.2.1, protocol: DoT, tlsServerName: a}]}",
			"ResolverConfig {nameservers: [{address: 192.0.2.1, protocol: DoH, tlsServerName: a}]}",
			"change ResolverConfig.nameservers[0].protocol DoT>DoH",
		},
		{
			"KubeAuthorizerConfig/node {type: Node} + KubeAuthorizerConfig/rbac {type: RBAC}",
			"KubeAuthorizerConfig/rbac {type: RBAC} + KubeAuthorizerConfig/node {type: Node}",
			"change KubeAuthorizerConfig.order [node rbac]>[rbac node]",
		},
		{
			`KubeInlineManifestConfig/m {manifest: "{kind: ConfigMap, metadata: {name: c}, data: {a: b}}"}`,
			`KubeInlineManifestConfig/m {manifest: "{kind: ConfigMap, metadata: {name: c}, data: {a: c}}"}`,
			"change KubeInlineManifestConfig/m.ConfigMap/c.data.a b>c",
		},
		{
			providers(key("secretbox", "key1", "x")), providers(key("secretbox", "key2", "x")),
			"change KubeEtcdEncryptionConfig.config.resources[0].providers[0].secretbox.keys[0].name key1>key2",
		},

		// A move shows only what differs in effect.
		{"machine: {sysctls: {a: b}}", "SysctlConfig {params: {a: b}}", moves + "SysctlConfig"},
		{
			"SysctlConfig {params: {a: b}}", "machine: {sysctls: {a: c}}",
			"change (settings that move) SysctlConfig>the main document\nchange SysctlConfig.params.a b>c",
		},
		{"machine: {sysctls: {a: b}}", "machine: {sysctls: {a: b}} + SysctlConfig {params: {c: d}}",
			"add SysctlConfig.params.c >d"},
		{
			"machine: {kubelet: {image: a, disableManifestsDirectory: true, extraMounts: [{destination: /d}]}}",
			"KubeletConfig {image: a}", moves + "KubeletConfig\nremove machine.kubelet.extraMounts[/d] >",
		},
		{
			"machine: {kubelet: {image: a}}", "KubeletConfig {image: a}",
			moves + "KubeletConfig\nremove machine.kubelet.disableManifestsDirectory false>",
		},
		{
			controlPlane, controlPlane + " + KubeNodeConfig {labels: {node-role.kubernetes.io/control-plane: ''}}",
			moves + "KubeNodeConfig\nremove KubeNodeConfig.taints.node-role.kubernetes.io/control-plane NoSchedule>",
		},
		{
			"machine: {install: {disk: /dev/sda, grubUseUKICmdline: true}}",
			`UnattendedInstallConfig {provisioning: {diskSelector: {match: 'disk.dev_path == "/dev/sda"'}}}`,
			moves + "UnattendedInstallConfig\nremove UnattendedInstallConfig.provisioning.wipe false>",
		},
		{
			"cluster: {extraManifests: ['https://a.test/b']}", "KubeExternalManifestConfig/b {url: 'https://a.test/b'}",
			moves + "KubeExternalManifestConfig",
		},
		{
			"cluster: {proxy: {image: a}}", "KubeProxyConfig {image: a}",
			moves + "KubeProxyConfig\nchange kube-proxy takes flags>reads a ConfigMap",
		},
		{"cluster: {proxy: {disabled: true}}", "KubeProxyConfig {enabled: false}", moves + "KubeProxyConfig"},
		{
			"machine: {install: {image: a}}",
			"UnattendedInstallConfig {installer: {image: a}, provisioning: {wipe: false}}",
			moves + "UnattendedInstallConfig\nremove machine.install.grubUseUKICmdline false>",
		},
		{
			"cluster: {network: {podSubnets: [10.1.0.0/16], cni: {name: custom, urls: ['https://a.test']}}}",
			"KubeNetworkConfig {podSubnets: [10.1.0.0/16]}",
			moves + "KubeNetworkConfig\nremove cluster.network.cni.name custom>\n" +
				"remove cluster.network.cni.urls https://a.test>",
		},
		// Beside the old block, the API server does not read the document.
		{
			"machine: {sysctls: {a: b}}",
			"SysctlConfig {params: {a: b}} + KubeAuthenticationConfig {configuration: {a: b}}",
			moves + "SysctlConfig",
		},
		{
			"KubeAPIServerConfig {image: a, startupProbes: false} + KubeAuthenticationConfig {configuration: {a: b}}",
			"cluster: {apiServer: {image: a}} + KubeAuthenticationConfig {configuration: {a: b}}",
			"change (settings that move) KubeAPIServerConfig>the main document\n" +
				"remove KubeAuthenticationConfig.configuration.a b>",
		},
	} {
		if got := told(diffOn14(t, test.before, test.after).Changes); got != test.want {
			t.Errorf("%s to %s gives\n%s\nwant\n%s", test.before, test.after, got, test.want)
		}
	}
}

func TestEffectsOfNewKinds(t *testing.T) {
	for _, test := range []struct{ before, after, want string }{
		{"", "KubeletConfig {image: a}", ""},
		{"", "KernelModuleConfig/a {parameters: [b]}", ""},
		{"KernelModuleConfig/a {}", "KernelModuleConfig/a {parameters: [b]}", "reboot"},
		{"KernelModuleConfig/a {}", "", "reboot"},
		{"machine: {kernel: {modules: [{name: a}]}}", "KernelModuleConfig/a {}", ""},
		{"", "SecurityProfileConfig {workloadIsolation: true}", "reboot"},
		{"SecurityProfileConfig {workloadIsolation: true}", "SecurityProfileConfig {}", "reboot"},
		{"", "SecurityProfileConfig {workloadIsolation: false}", ""},
		{"SecurityProfileConfig {}", "", ""},
		{"", "SecurityProfileConfig {fieldOfTheFuture: a}", "reboot"},
		{"", "EtcFileConfig/a {contents: b} + CRICustomizationConfig/a {content: b}", ""},
		{"", "BGPInstanceConfig/a {localASN: 1}", "trial"},
		{"", "VethConfig/a {peer: {name: b}}", "trial"},
		{"", "ResolverConfig {nameservers: [{address: 192.0.2.1}]}", "trial"},
		{"machine: {features: {hostDNS: {enabled: true}}}", "ResolverConfig {hostDNS: {enabled: true}}", ""},
		{"KubePrismConfig {port: 1}", "KubePrismConfig {port: 2}", "sync"},
		{"KubeProxyConfig {mode: ipvs}", "KubeProxyConfig {mode: nftables}", "sync"},
		{"cluster: {proxy: {image: a}}", "KubeProxyConfig {image: a}", "sync"},
	} {
		diff := diffOn14(t, test.before, test.after)
		if diff.Reboot != (test.want == "reboot") || diff.Network != (test.want == "trial") ||
			diff.SystemManifests != (test.want == "sync") {
			t.Errorf("%s to %s: want %q, got %+v", test.before, test.after, test.want, diff)
		}
	}
}

func TestBlockersFollowTheirValues(t *testing.T) {
	const (
		oldKeys  = controlPlane + " + cluster: {secretboxEncryptionSecret: s, aescbcEncryptionSecret: a}"
		network  = " + KubeNetworkConfig {podSubnets: [10.244.0.0/16], serviceSubnets: [10.96.0.0/12]}"
		endpoint = controlPlane + " + KubeClusterConfig {clusterName: a, endpoint: 'https://a:6443'}"
		plain    = "{identity: {}}"
		custom   = controlPlane + " + cluster: {network: {cni: {name: custom, urls: ['https://a.test/cni']}}}"
		manifest = " + KubeExternalManifestConfig/cni {url: 'https://a.test/cni'}"
	)
	box, cbc := key("secretbox", "key2", "s"), key("aescbc", "key1", "a")
	boxed := func(entries string) string { return strings.Replace(providers(box), "[secrets]", entries, 1) }
	for _, test := range []struct{ before, after, want string }{
		{"cluster: {ca: {crt: " + base64A + "}}", "KubeAPIServerCAConfig {acceptedCAs: [" + pemA + "]}", ""},
		{"cluster: {ca: {crt: " + base64A + "}}", "KubeAPIServerCAConfig {acceptedCAs: [" + pemB + "]}", "ca"},
		{"KubeAggregatorCAConfig {issuingCA: {cert: " + pemA + "}}",
			"KubeAggregatorCAConfig {issuingCA: {cert: " + pemB + "}}", "ca"},
		{"KubeAggregatorCAConfig {}", "KubeAggregatorCAConfig {acceptedCAs: [" + pemB + "]}", "ca"},
		{"cluster: {serviceAccount: {key: " + base64A + "}}",
			"KubeServiceAccountConfig {issuer: {privateKey: " + pemB + "}}", "ca"},
		{"cluster: {id: a, secret: b}", "DiscoveryIdentityConfig {clusterID: a, clusterSecret: b}", ""},
		{"cluster: {id: a, secret: b}", "DiscoveryIdentityConfig {clusterID: a, clusterSecret: c}", "token"},
		{endpoint, strings.Replace(endpoint, "//a", "//b", 1), "endpoint"},
		{endpoint, strings.Replace(endpoint, "Name: a", "Name: b", 1), "owner"},
		{endpoint, endpoint + " + KubeServiceAccountConfig {issuer: {issuerURL: 'https://a:6443'}}", ""},
		{endpoint, endpoint + " + KubeServiceAccountConfig {issuer: {issuerURL: 'https://b'}}", "endpoint"},
		{network, strings.Replace(network, "244", "245", 1), "cidr"},
		{network, strings.Replace(network, "{", "{dnsDomain: other, ", 1), "dns-domain"},
		{controlPlane + network + " + KubeFlannelCNIConfig {backendType: vxlan}", controlPlane + network, "cni"},
		{controlPlane + " + cluster: {network: {}}", controlPlane + network, "cni"},
		{controlPlane + " + cluster: {network: {cni: {name: none}}}", controlPlane + network, ""},
		{"KubeFlannelCNIConfig {backendType: vxlan}", "KubeFlannelCNIConfig {backendType: wireguard}", "cni"},
		{custom, controlPlane + network + manifest, ""},
		{controlPlane + network + manifest, custom, ""},
		{custom, controlPlane + network, "cni"},
		{custom, controlPlane + network + manifest + " + KubeFlannelCNIConfig {backendType: vxlan}", "cni"},
		// A worker's config no longer says.
		{"cluster: {network: {cni: {name: none}}}", network, ""},

		{oldKeys, providers(box + ", " + cbc + ", " + plain), ""},
		{oldKeys, providers(box + ", " + cbc), "encryption-key"},
		{oldKeys, providers(box + ", " + key("secretbox", "key1", "a") + ", " + plain), "encryption-key"},
		{providers(box), providers(key("secretbox", "key1", "s")), "encryption-key"},
		{providers(box), providers(key("secretbox", "key2", "t")), "encryption-key"},
		{providers(box), providers(box + ", " + cbc), ""},
		{providers(box), providers(cbc + ", " + box), "encryption-key"},
		{providers(box + ", " + cbc), providers(cbc + ", " + box), ""},
		{providers(box), strings.Replace(providers(box), "[secrets]", "[secrets, configmaps]", 1), "encryption-key"},
		{providers(box), controlPlane + " + cluster: {secretboxEncryptionSecret: s}", ""},
		{providers(box), boxed("[secrets.]"), ""},
		{boxed("['*.*']"), boxed("[secrets, '*.apps'], providers: [" + box + "]}, {resources: ['*.*']"), ""},
		{boxed("['*.*']"), boxed("[secrets], providers: [" + plain + "]}, {resources: ['*.*']"), "encryption-key"},
		{boxed("['*.']"), boxed("[secrets], providers: [" + plain + "]}, {resources: ['*.']"), "encryption-key"},
	} {
		var names []string
		for _, b := range diffOn14(t, test.before, test.after).Blockers {
			names = append(names, b.Name)
		}
		if got := strings.Join(names, " "); got != test.want {
			t.Errorf("%s to %s is blocked by %q, want %q", test.before, test.after, got, test.want)
		}
	}
}

// Without the age key, two ciphertexts of one key differ. Its name is plain all the same.
func TestOnlyAKeysValueIsInDoubt(t *testing.T) {
	box := key("secretbox", "key2", "s")
	for after, inDoubt := range map[string]bool{
		key("secretbox", "key2", "t"):           true,
		key("secretbox", "key1", "t"):           false,
		key("secretbox", "hidden-name", "s"):    true,
		key("aesgcm", "key3", "t") + ", " + box: false,
	} {
		old, wanted := both(t, providers(box), providers(after))
		diff := old.Diff(wanted, redact.New("hidden-name"))
		if found := diff.Blockers; len(found) != 1 || diff.GuardsSecret(found[0]) != inDoubt {
			t.Errorf("%s: got %v, want one whose doubt is %t", after, found, inDoubt)
		}
	}
}

func TestSecretsOfNewKinds(t *testing.T) {
	for _, part := range []string{
		"DiscoveryIdentityConfig {clusterSecret: MARK}",
		"KubeAPIServerCAConfig {issuingCA: {key: MARK}}", "KubeAggregatorCAConfig {issuingCA: {key: MARK}}",
		"KubeServiceAccountConfig {issuer: {privateKey: MARK}}", providers(key("secretbox", "a", "MARK")),
		providers(key("aesgcm", "a", "MARK")), "EtcFileConfig/a {contents: MARK}",
		"CRICustomizationConfig/a {content: MARK}", "CRIBaseRuntimeSpecConfig {overrides: {process: {env: [A=MARK]}}}",
		"ContainerConfig/a {environment: [A=MARK], args: [MARK], entrypoint: [MARK]}",
		"KubeAPIServerConfig {env: {A: MARK}, extraArgs: {a-token: MARK}}", "KubeSchedulerConfig {env: {A: MARK}}",
		"KubeControllerManagerConfig {env: {A: MARK}}", "KubeCredentialProviderConfig {configuration: {a: MARK}}",
		"KubeExternalManifestConfig/a {headers: {A: MARK}, url: 'https://u:MARK@a.test/?t=MARK'}",
		"DiscoveryServiceConfig/a {endpoint: 'https://u:MARK@a.test'}", "HTTPProbeConfig/a {url: 'https://a/?t=MARK'}",
		`KubeInlineManifestConfig/a {manifest: "{kind: Secret, metadata: {name: a}, data: {a: MARK}}"}`,
		"KubeInlineManifestConfig/a {manifest: MARK}", "KubeFlannelCNIConfig {backendExtraConfig: {PSK: MARK}}",
		"KubeStaticPodConfig/a {pod: {spec: {containers: [{env: [{name: A, value: MARK}], args: [MARK]}]}}}",
		"KubeletConfig {fieldOfTheFuture: MARK}", "ResolverConfig {nameservers: [{fieldOfTheFuture: MARK}]}",
	} {
		other := strings.ReplaceAll(part, "MARK", "MARK2")
		for _, diff := range []Diff{diffOn14(t, "", part), diffOn14(t, part, ""), diffOn14(t, part, other)} {
			if shown := fmt.Sprint(diff); len(diff.Changes) == 0 || strings.Contains(shown, "MARK") {
				t.Errorf("%s shows %s", part, shown)
			}
		}
		found, _ := Secrets(sample(strings.Split(part, " + ")...))
		if !slices.ContainsFunc(found, func(secret string) bool { return strings.Contains(secret, "MARK") }) {
			t.Errorf("%s has only the secrets %q", part, found)
		}
	}
}

func TestNetworkPartKeepsOneFormOfTheHostsDNS(t *testing.T) {
	old, wanted := both(t, "machine: {features: {hostDNS: {enabled: true}}} + cluster: {id: a}",
		"ResolverConfig {hostDNS: {enabled: true}} + KubeSpanConfig {enabled: true} + DiscoveryServiceConfig/a {}")
	part, err := old.NetworkPart(wanted)
	if err != nil {
		t.Fatal(err)
	}
	if documents := part.Documents(); documents.Conflicts() != nil || !documents.Has("DiscoveryServiceConfig") ||
		documents.Text("machine.features.hostDNS.enabled") != "true" {
		text, _ := part.Bytes()
		t.Errorf("got\n%s", text)
	}
}

func TestManifestDocumentsShareOneLimitOnAliases(t *testing.T) {
	manifest := func(name string, size, uses int) string {
		const form = `KubeInlineManifestConfig/%s {manifest: "{kind: A, metadata: {name: a}, a: &a %s, b: [%s]}"}`
		return fmt.Sprintf(form, name, strings.Repeat("x", size), strings.Repeat("*a,", uses))
	}
	for first, masked := range map[string]bool{manifest("m", 1, 1): false, manifest("m", 1<<16, 1100): true} {
		changes := diffOn14(t, "", first+" + "+manifest("n", 1, 1)).Changes
		if last := changes[len(changes)-1]; last.Sensitive != masked {
			t.Errorf("after %d bytes, %s is masked: %t", len(first), last.Path, last.Sensitive)
		}
	}
}
