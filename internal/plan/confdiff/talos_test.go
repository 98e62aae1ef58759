package confdiff

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// sample turns "machine: {…}" into a config, and "Kind/name {…}" into a further document.
func sample(parts ...string) []byte {
	main := map[string]string{"machine": "", "cluster": ""}
	var documents string
	for _, part := range parts {
		head, body, _ := strings.Cut(part, " ")
		body = strings.TrimSuffix(strings.TrimPrefix(body, "{"), "}")
		if section, ok := strings.CutSuffix(head, ":"); ok {
			main[section] = body
		} else if kind, name, named := strings.Cut(head, "/"); named {
			documents += fmt.Sprintf("---\n{apiVersion: v1alpha1, kind: %s, name: %s, %s}\n", kind, name, body)
		} else if head != "" {
			documents += fmt.Sprintf("---\n{apiVersion: v1alpha1, kind: %s, %s}\n", kind, body)
		}
	}
	return fmt.Appendf(nil, "version: v1alpha1\nmachine: {%s}\ncluster: {%s}\n%s",
		main["machine"], main["cluster"], documents)
}

func mustParse(t *testing.T, text []byte) *Config {
	t.Helper()
	c, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func mustDiff(t *testing.T, before, after []byte, r *redact.Redactor) Diff {
	t.Helper()
	diff, err := Talos(before, after, r)
	if err != nil {
		t.Fatal(err)
	}
	old, _ := Canonical(before)
	wanted, _ := Canonical(after)
	if (old == wanted) != (len(diff.Changes) == 0) {
		t.Errorf("the digests disagree with %d changes between\n%s\n%s", len(diff.Changes), before, after)
	}
	return diff
}

func told(changes []plan.Change) string {
	var lines []string
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("%s %s %s>%s", c.Op, c.Path, c.Before, c.After))
	}
	return strings.Join(lines, "\n")
}

func inlineManifest(contents string) string {
	return fmt.Sprintf("cluster: {inlineManifests: [{name: m, contents: %q}]}", contents)
}

func TestChanges(t *testing.T) {
	const settings = "kind: ConfigMap\nmetadata: {name: c, namespace: n}\ndata:\n  f: |\n    one\n    two\n    three\n"
	for _, test := range []struct{ before, after, want string }{
		{
			"machine: {kubelet: {extraArgs: {max-pods: 110}}}", "machine: {kubelet: {extraArgs: {max-pods: '250'}}}",
			"change machine.kubelet.extraArgs.max-pods 110>250",
		},
		{"", "machine: {kubelet: {extraArgs: {a: b}}}", "add machine.kubelet.extraArgs.a >b"},
		{"machine: {nodeLabels: {a: ''}}", "", `remove machine.nodeLabels.a "">`},
		{
			"machine: {sysctls: {a: true, b: 1}, time: {bootTimeout: 5m}}",
			"machine: {time: {bootTimeout: 5m0s}, sysctls: {b: '1', a: 'true'}}", "",
		},
		{"machine: {files: [{path: /a, permissions: 420}]}", "machine: {files: [{path: /a, permissions: 0o644}]}", ""},
		{"machine: {network: {}, certSANs: [], registries: {}}", "", ""},
		{
			"machine: {kubelet: {extraConfig: {a: 1}}}", "machine: {kubelet: {extraConfig: {a: '1'}}}",
			`change machine.kubelet.extraConfig.a 1>"1"`,
		},
		{
			"machine: {certSANs: [a, b, c]}", "machine: {certSANs: [x, a, c]}",
			"add machine.certSANs >x\nremove machine.certSANs b>",
		},
		{
			"machine: {network: {interfaces: [{interface: eth1, vlans: [{vlanId: 7, mtu: 1500}]}]}}",
			"machine: {network: {interfaces: [{deviceSelector: {driver: e1000}}, {interface: eth1, vlans: [{vlanId: " +
				"7, mtu: 9000}]}]}}",
			"add machine.network.interfaces[driver=e1000].deviceSelector.driver >e1000\n" +
				"change machine.network.interfaces[eth1].vlans[7].mtu 1500>9000",
		},
		{
			"machine: {kernel: {modules: [{name: a}]}}", "machine: {kernel: {modules: [{name: a}, {name: b}]}}",
			"add machine.kernel.modules[b] >",
		},
		{
			"machine: {kernel: {modules: [{name: a}, {name: b}]}}",
			"machine: {kernel: {modules: [{name: b}, {name: a}]}}",
			"add machine.kernel.modules >{name: b}\nremove machine.kernel.modules {name: b}>",
		},
		{
			"LinkConfig/eth0 {mtu: 1500}", "LinkConfig/eth1 {mtu: 1500}",
			"remove LinkConfig/eth0.mtu 1500>\nadd LinkConfig/eth1.mtu >1500",
		},
		{"", "DHCPv4Config/eth0 {}", "add DHCPv4Config/eth0 >"},
		{"FutureConfig/x {on: true}", "FutureConfig/x {on: false}", "change FutureConfig/x.on true>false"},
		{
			inlineManifest(settings), inlineManifest(strings.Replace(settings, "two", "2", 1)),
			"change cluster.inlineManifests[m].ConfigMap/n/c.data.f two>2",
		},
		{inlineManifest(settings), inlineManifest("kind: Namespace\nmetadata: {name: n}"),
			"remove cluster.inlineManifests[m].ConfigMap/n/c >\n" +
				"add cluster.inlineManifests[m].Namespace/n >{kind: Namespace, metadata: {name: n}}"},
		{
			inlineManifest(settings), inlineManifest("# c\n" + settings),
			"change cluster.inlineManifests[m].contents (text)>(the same objects, written differently)",
		},
		{
			"machine: {env: {https_proxy: 'http://u:p@a'}}", "machine: {env: {https_proxy: 'http://u:p@b'}}",
			"change machine.env.https_proxy http://[redacted]@a>http://[redacted]@b",
		},
	} {
		if got := told(mustDiff(t, sample(test.before), sample(test.after), nil).Changes); got != test.want {
			t.Errorf("%s to %s gives\n%s\nwant\n%s", test.before, test.after, got, test.want)
		}
	}
}

func TestOrderOfDocumentsAndCommentsDoNotCount(t *testing.T) {
	a, b := "LinkConfig/eth0 {mtu: 1500}", "FutureConfig {a: b}"
	if diff := mustDiff(t, sample(a, b), append([]byte("---\n# note\n"), sample(b, a)...), nil); len(diff.Changes) > 0 {
		t.Error(told(diff.Changes))
	}
}

func TestEffects(t *testing.T) {
	for _, test := range []struct{ change, effect, note string }{
		{"machine: {nodeLabels: {a: b}}", "", ""},
		{"machine: {sysctls: {a: b}, kubelet: {image: x}}", "", ""},
		{"cluster: {apiServer: {extraArgs: {a: b}}}", "", ""},
		{"machine: {install: {disk: /dev/sdb}}", "", "until a reinstall"},
		{"VolumeConfig/EPHEMERAL {provisioning: {maxSize: 1GB}}", "", "until it is wiped"},
		{"RegistryAuthConfig/r {password: x}", "", "after the next reboot"},
		{"machine: {env: {A: b}}", "reboot", "needs a reboot"},
		{"machine: {env: {}}", "reboot", "needs a reboot"},
		{"machine: {files: []}", "reboot", "needs a reboot"},
		{"machine: {udev: {rules: []}}", "reboot", "needs a reboot"},
		{"machine: {features: {kubePrism: {port: 1}}}", "reboot", ""},
		{"machine: {fieldOfTheFuture: 1}", "reboot", "needs a reboot"},
		{"cluster: {etcd: {extraArgs: {a: b}}}", "reboot", "only with a reboot"},
		{"EnvironmentConfig {variables: {A: b}}", "reboot", "only with a reboot"},
		{"machine: {network: {nameservers: [192.0.2.1]}}", "network", ""},
		{"NetworkDefaultActionConfig {ingress: block}", "network", ""},
		{"FutureLinkConfig/x {}", "network", ""},
		{"TimeSyncConfig {enabled: false}", "", ""},
	} {
		for _, diff := range []Diff{
			mustDiff(t, sample(), sample(test.change), nil), mustDiff(t, sample(test.change), sample(), nil),
		} {
			if diff.Reboot != (test.effect == "reboot") || diff.Network != (test.effect == "network") ||
				len(diff.Changes) == 0 || !strings.Contains(diff.Changes[0].Note, test.note) {
				t.Errorf("%s: want %q and a note with %q, got %+v", test.change, test.effect, test.note, diff)
			}
		}
	}
	for feature, reboots := range map[string]bool{
		"kubePrism: {port: 1}": false, "hostDNS: {enabled: true}": false, "diskQuotaSupport: true": true,
	} {
		if diff := mustDiff(t, sample("machine: {features: {}}"), sample("machine: {features: {"+feature+"}}"),
			nil); diff.Reboot != reboots {
			t.Errorf("%s: reboot is %v", feature, diff.Reboot)
		}
	}
}

func TestBlockers(t *testing.T) {
	const slot0, slot1 = "{slot: 0, static: {passphrase: a}}", "{slot: 1, nodeID: {}}"
	for _, test := range []struct{ before, after, want string }{
		{"machine: {ca: {crt: YQ==}}", "machine: {ca: {crt: Yg==}}", "ca"},
		{"cluster: {serviceAccount: {key: YQ==}}", "cluster: {serviceAccount: {key: Yg==}}", "ca"},
		{"machine: {token: a}", "machine: {token: b}", "token"},
		{"cluster: {aescbcEncryptionSecret: a}", "cluster: {secretboxEncryptionSecret: a}", "encryption-key"},
		{
			"machine: {type: controlplane, ca: {crt: YQ==, key: YQ==}}", "machine: {type: worker, ca: {crt: YQ==}}",
			"role",
		},
		{"machine: {type: init}", "machine: {type: controlplane}", ""},
		{"HostnameConfig {auto: stable}", "HostnameConfig {hostname: a}", "hostname"},
		{
			"VolumeConfig/EPHEMERAL {encryption: {keys: [{slot: 0, nodeID: {}}]}}",
			"VolumeConfig/EPHEMERAL {encryption: {keys: [{slot: 0, nodeID: {}, lockToState: true}]}}", "encryption-key",
		},
		{"machine: {network: {hostname: a}}", "HostnameConfig {hostname: a}", ""},
		{"", "cluster: {network: {cni: {name: none}}}", "cni"},
		{"", "cluster: {network: {cni: {name: flannel}, dnsDomain: cluster.local, podSubnets: [10.244.0.0/16]}}", ""},
		{
			"cluster: {controlPlane: {endpoint: 'https://a:6443'}}",
			"cluster: {controlPlane: {endpoint: 'https://b:6443'}}", "endpoint",
		},
		{"", "cluster: {network: {serviceSubnets: [10.0.0.0/16], dnsDomain: other}}", "cidr dns-domain"},
		{
			"VolumeConfig/STATE {encryption: {keys: [" + slot0 + "]}}",
			"VolumeConfig/STATE {encryption: {keys: [" + slot1 + "]}}", "encryption-key",
		},
		{
			"machine: {systemDiskEncryption: {state: {keys: [" + slot0 + "]}}}",
			"VolumeConfig/STATE {encryption: {keys: [" + slot0 + ", " + slot1 + "]}}", "",
		},
	} {
		var names []string
		for _, b := range mustDiff(t, sample(test.before), sample(test.after), nil).Blockers {
			if names = append(names, b.Name); b.Hint == "" {
				t.Errorf("%s has no hint", b.Name)
			}
		}
		if got := strings.Join(names, " "); got != test.want {
			t.Errorf("%s to %s is blocked by %q, want %q", test.before, test.after, got, test.want)
		}
	}
}

func TestNetworkPart(t *testing.T) {
	before := sample("machine: {type: worker, env: {}, features: {stableHostname: true}, network: {hostname: a, "+
		"nameservers: [192.0.2.1]}}",
		"NetworkDefaultActionConfig {ingress: block}", "TimeSyncConfig {enabled: true}")
	after := sample("machine: {type: worker, env: {A: b}, features: {}}", "HostnameConfig {hostname: a}",
		"ResolverConfig {nameservers: [{address: 192.0.2.2}]}")
	trial, err := mustParse(t, before).NetworkPart(mustParse(t, after))
	if err != nil {
		t.Fatal(err)
	}
	part, err := trial.Bytes()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := configloader.NewFromBytes(part); err != nil {
		t.Fatal(err)
	}
	first, rest := mustDiff(t, before, part, nil), mustDiff(t, part, after, nil)
	want := "remove machine.network.nameservers 192.0.2.1>\nremove NetworkDefaultActionConfig.ingress block>\n" +
		"add ResolverConfig.nameservers >{address: 192.0.2.2}"
	if first.Reboot || !first.Network || told(first.Changes) != want || rest.Network || !rest.Reboot {
		t.Errorf("first:\n%s\n%+v\nthen: %+v", told(first.Changes), first, rest)
	}
}

func TestSecretsOfAConfig(t *testing.T) {
	const manifest = "kind: Secret\nmetadata: {name: s}\nstringData: {a: b}"
	got, err := Secrets(sample("machine: {token: t, sysctls: {a: b}, env: {https_proxy: 'http://u:p@h', no_proxy: h}}",
		inlineManifest(manifest)))
	if want := []string{"http://u:p@h", manifest, "t"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestValues(t *testing.T) {
	before := map[string]any{
		"replicas": int64(1), "args": []string{"a"}, "tls": map[string]any{"key": "old"}, "secretName": "x",
	}
	after := map[string]any{
		"replicas": 1.0, "args": []any{"a", "b"}, "tls": map[string]any{"key": "new"}, "secretName": "y",
	}
	want := "add v.args >b\nchange v.secretName x>y\nchange v.tls.key >" + plan.Masked
	if got := told(Values("v", before, after, nil)); got != want {
		t.Errorf("got\n%s", got)
	}
	if got := told(Values("config.token", nil, "x", nil)); got != "add config.token >"+plan.Masked {
		t.Errorf("got\n%s", got)
	}
}

// The redactor here masks each word of these paths, which must decide nothing.
func TestWhatThePlannerAsks(t *testing.T) {
	masksPaths := redact.New("machine", "cluster", "Registry", "Trusted", "install")
	for _, test := range []struct {
		change                         string
		beforeUpgrade, systemManifests bool
	}{
		{change: "machine: {registries: {mirrors: {a: {endpoints: [b]}}}}", beforeUpgrade: true},
		{change: "machine: {install: {extraKernelArgs: [a]}}", beforeUpgrade: true},
		{change: "RegistryMirrorConfig/a {}", beforeUpgrade: true},
		{change: "TrustedRootsConfig/a {certificates: b}", beforeUpgrade: true},
		{change: "cluster: {proxy: {extraArgs: {a-disabled: b}}}", systemManifests: true},
		{change: "cluster: {coreDNS: {image: a}}", systemManifests: true},
		{change: "cluster: {network: {cni: {flannel: {extraArgs: [a]}}}}", systemManifests: true},
		{change: "cluster: {proxy: {disabled: true}, coreDNS: {disabled: true}}"},
		{change: "machine: {install: {disk: a, image: b}}"},
	} {
		diff := mustDiff(t, sample(), sample(test.change), masksPaths)
		if diff.BeforeUpgrade != test.beforeUpgrade || diff.SystemManifests != test.systemManifests {
			t.Errorf("%s: got %+v", test.change, diff)
		}
	}

	secure := "f.test/installer-secureboot/" + strings.Repeat("ab", 32)
	diff := mustDiff(t, sample("machine: {install: {disk: a, image: b}}"),
		sample("machine: {install: {disk: c, image: "+secure+"}}"), masksPaths)
	rest := diff.WithoutInstallImage()
	if len(diff.Changes) != 2 || len(rest) != 1 || rest[0].After != "c" {
		t.Fatalf("got %+v", diff)
	}
	if !strings.Contains(rest[0].Note, "reinstall") || !strings.Contains(diff.Changes[1].Note, "Secure Boot") {
		t.Errorf("got %+v", diff.Changes)
	}
}

func TestGuardsSecret(t *testing.T) {
	for change, want := range map[string]bool{
		"machine: {ca: {crt: YQ==}}": true, "machine: {token: a}": true, "cluster: {aescbcEncryptionSecret: a}": true,
		"cluster: {network: {cni: {name: none}}}": false,
	} {
		if diff := mustDiff(t, sample(), sample(change), nil); diff.GuardsSecret(diff.Blockers[0]) != want {
			t.Errorf("GuardsSecret of %s is not %t", change, want)
		}
	}
}

func TestInlineManifestsShareOneLimitOnAliases(t *testing.T) {
	aliases := func(size, uses int) string {
		return fmt.Sprintf("{kind: A, metadata: {name: a}, a: &a %s, b: [%s]}",
			strings.Repeat("x", size), strings.Repeat("*a,", uses))
	}
	for first, masked := range map[string]bool{aliases(1, 1): false, aliases(1<<16, 1100): true} {
		config := fmt.Sprintf("cluster: {inlineManifests: [{name: m, contents: %q}, {name: n, contents: %q}]}",
			first, aliases(1, 1))
		changes := mustDiff(t, sample(""), sample(config), redact.New()).Changes
		if len(changes) != 2 || changes[1].Sensitive != masked {
			t.Errorf("the second is to be masked: %t; got %.500s", masked, told(changes))
		}
	}
}
