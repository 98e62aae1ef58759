package topf

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
)

func TestFilesApplyInTopfsOrder(t *testing.T) {
	r := newRepository(t)
	for _, name := range []string{
		"all/a.yaml", "all/a-b.yaml", "all/a/x.yaml", "all/Z.yml", "all/9.yaml", "all/10.yaml", "all/b.yaml.bak",
		"all/c.json", "all/d.YAML", "worker/r.yaml", "class/one/1.yaml", "class/two/2.yaml", "node/w1/n.yaml",
		"shared/s.yaml", "nodes/w1/no.yaml", "node/gone/no.yaml",
	} {
		r.write(name, san(strings.ToLower(strings.Split(filepath.Base(name), ".")[0])))
	}
	r.link("node/w1/o.yaml", "../../shared/s.yaml")
	r.link("node/w2", "../shared")
	r.edit("- host: w1", "- classes: [two, one]\n    host: w1")
	got := r.convert(Options{}, "b.yaml.bak: this looks like a backup", "d.YAML: topf applies only",
		"nodes: topf reads only", "gone: no node has this host")
	got.want("w1", "machine.certSANs", "10 9 z x a-b a b r 2 1 n s")
	got.want("w2", "machine.certSANs", "10 9 z x a-b a b r s")
	got.wantFile("cluster.yaml", "groups: [two, one]", "workers:\n  patches:\n    - patches/worker/r.yaml\n")
	if uses := strings.Count(got.files["cluster.yaml"], "- patches/shared/s.yaml"); uses != 2 {
		t.Errorf("the linked file is listed %d times", uses)
	}
}

func TestLinksThatStopAnImport(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "x.yaml")
	check(t, os.WriteFile(outside, []byte(san("x")), 0o600))
	for target, want := range map[string]string{
		"gone.yaml": "the link leads nowhere", outside: "leads out of the repository", ".": "a folder that holds it",
	} {
		r := newRepository(t)
		r.link("all/x.yaml", target)
		r.refuse(Options{}, "all/x.yaml: ", want)
	}
	r := newRepository(t, "../.git/HEAD", "", "../common/x.yaml", san("x"))
	r.link("all/x.yaml", "../../common/x.yaml")
	r.convert(Options{}).wantFile("patches/all/x.yaml", san("x"))
}

func TestAPlainFileMeansWhatItDoesToTopf(t *testing.T) {
	const patch = `# Kept.
machine:
  sysctls: {a: 1.10, b: 010, c: True, d: "1.10", e: 0x10}
  nodeAnnotations:
    text: ${X} $$ {{ x }} ${{ y }}
  files:
    - {op: create, path: /var/x, content: x, permissions: 0o644}
---
{}
---
machine:
  sysctls:
    d: {$patch: delete}
---
apiVersion: v1alpha1
kind: KmsgLogConfig
name: absent
$patch: delete
`
	windows := "\ufeff" + strings.ReplaceAll(patch, "\n", "\r\n")
	got := newRepository(t, "all/10-a.yaml", windows).convert(Options{}, "10-a.yaml:3: an unquoted number")
	got.want("w1", "machine.sysctls", "1.1 8 true 16")
	got.want("w1", "machine.nodeAnnotations.text", "${X} $$ {{ x }} ${{ y }}")
	got.wantFile("patches/all/10-a.yaml", "# Kept.\n", "0o644")
}

func TestWhatTheFilesCannotTellStopsAnImport(t *testing.T) {
	for want, edit := range map[string][2]string{
		"topf.yaml:1: talosVersion is missing":               {"talosVersion: v1.13.2\n", ""},
		"topf.yaml:1: kubernetesVersion is missing":          {"kubernetesVersion: v1.35.1\n", ""},
		"topf.yaml:5: secretsProvider names a program":       {"data:\n", "secretsProvider: false\ndata:\n"},
		"topf.yaml:5: nodesProvider names a program":         {"data:\n", "nodesProvider: false\ndata:\n"},
		"topf.yaml:5: configDir is the old name":             {"data:\n", "configDir: .\ndata:\n"},
		"none.yaml does not exist":                           {"data:\n", "secretsPath: none.yaml\ndata:\n"},
		"none is not a folder":                               {"data:\n", "patchesDir: none\ndata:\n"},
		`did you mean "secureboot"?`:                         {"data:\n", "secureBoot: true\ndata:\n"},
		"topf.yaml:6: the value holds a reference":           {"example.com", "ref+op://a/b"},
		`topf.yaml:18: host "w1" is on line 14 too`:          {"host: w2", "host: w1"},
		"topf.yaml:12: role must be control-plane or worker": {"control-plane", "controlplane"},
		"topf.yaml:11: ip must be an IP address":             {"192.0.2.11", "192.0.2.11/24"},
		`has no folder "gpu"`:                                {"- host: w1", "- classes: [gpu]\n    host: w1"},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRepository(t)
			r.edit(edit[0], edit[1])
			r.refuse(Options{}, want)
		})
	}
	newRepository(t, "all/a.yaml", "# ops\n- {op: remove, path: /machine}\n").
		refuse(Options{}, "a.yaml:2: ", "JSON6902")
	newRepository(t, "all/a.yaml", labels("a: {$patch: delete}")).refuse(Options{}, "a.yaml:3: ")
}

func TestOnlyAReferenceThatTopfLeavesCanBeKept(t *testing.T) {
	const start = "machine:\n  nodeAnnotations:\n    a: "
	keep := Options{KeepReferences: true}
	newRepository(t, "all/a.yaml", start+"ref+op://a/b\n").refuse(keep, "a.yaml:3: ", "topf replaces this one")
	r := newRepository(t, "all/a.yaml", start+"see ref+op://a/b\n")
	r.refuse(Options{}, "a.yaml:3: ", "--keep-references")
	r.convert(keep).want("w1", "machine.nodeAnnotations.a", "see ref+op://a/b")
}

func TestNoNodeIsRenamedOrGainsAName(t *testing.T) {
	r := newRepository(t, "all/01-name.yaml.tpl", `{{ if eq .Node.Host "w1" }}`+hostnamePatch+"{{ end }}",
		"all/10-a.yaml", san("mine"))
	r.edit("    ip: 192.0.2.21\n", "", "    ip: 192.0.2.22\n", "", "ip: 192.0.2.23", "endpoint: w3.example.com:50001")
	got := r.convert(Options{}, "so that no node is renamed: cp1, w2, w3")
	for node, hostname := range map[string]string{"cp1": "", "w1": "w1", "w2": "", "w3": ""} {
		got.want(node, "HostnameConfig.hostname", hostname)
		got.want(node, "machine.certSANs", "mine")
	}
	got.wantFile("cluster.yaml", "address: w2\n", "address: w3.example.com:50001\n")
}

func TestEachNodeKeepsItsInstaller(t *testing.T) {
	id := strings.Repeat("ab", 32)
	r := newRepository(t, "schematic.yaml.tpl",
		"# Mine.\ncustomization:\n  extraKernelArgs:\n    - rack={{ .Node.Data.rack }}\n",
		"all/10-a.yaml.tpl", labels("version: {{ .TalosVersion }}", "id: x{{ trunc 4 .SchematicID }}"),
		"node/w3/a.yaml.tpl", "machine:\n  install:\n    image: example.com/own:{{ .Data.tag }}\n")
	r.edit("data:\n", "schematicId: '@schematic.yaml.tpl'\nfactory: factory.test\nsecureboot: true\n"+
		"data:\n  tag: v1.13.2-k1\n",
		"- host: w1", "- host: w1\n    talosVersion: 1.13.3\n    secureboot: false\n    platform: nocloud\n"+
			"    schematicId: "+id)
	got := r.convert(Options{})
	got.want("w1", "machine.install.image", "factory.test/nocloud-installer-secureboot/"+id+":v1.13.3")
	got.want("w1", "machine.nodeLabels", "xabab v1.13.2")
	got.wantFile("schematic.yaml", "# Mine.", "rack=${{ node.vars.rack }}")
	got.wantFile("cluster.yaml", "talosVersion: v1.13.3", "installImage: example.com/own:${{ vars.tag }}")

	newRepository(t).convert(Options{}).want("w1", "machine.install.image",
		"factory.talos.dev/metal-installer/"+installer.EmptySchematic+":v1.13.2")
}

func TestANodeRunsTheReleaseThatItsPatchNames(t *testing.T) {
	newRepository(t, "node/w2/a.yaml", "machine: {install: {image: 'example.com/installer:v1.13.4'}}\n").
		convert(Options{}, "take it out to have them follow talos.version: w2").
		wantFile("cluster.yaml", "talosVersion: v1.13.4")
}

func TestCommentsStayAboveTheirValues(t *testing.T) {
	r := newRepository(t, "all/10-a.yaml.tpl", labels("tool: {{ .Data.tool }}")+
		"  certSANs:\n  {{- range .Data.names }}\n    - {{ . }}\n  {{- end }}\n")
	r.edit("talosVersion: v1.13.2", "# renovate: depName=talos\ntalosVersion: 1.13.2",
		"data:\n", "data:\n  # renovate: depName=tool\n  tool: v2.0.0\n  # renovate: depName=idle\n  idle: v3.0.0\n"+
			"  names:\n    - a # the first\n",
		"  - host: w1\n", "  # The canary.\n  - host: w1\n    # renovate: depName=next\n    talosVersion: v1.13.3\n")
	got := r.convert(Options{}, `topf.yaml:9: "# renovate: depName=idle" is not carried over`)
	got.wantFile("cluster.yaml", "  # renovate: depName=talos\n  version: v1.13.2\n",
		"  # renovate: depName=tool\n  tool: v2.0.0\n", "  # The canary.\n  - name: w1\n",
		"    # renovate: depName=next\n    talosVersion: v1.13.3\n")
	got.wantFile("patches/all/10-a.yaml", "- a # the first\n")
	if count := strings.Count(got.all, "# renovate:"); count != 4 {
		t.Errorf("the four comments appear %d times in:\n%s", count, got.all)
	}
}

func TestOlderContractsAndKeys(t *testing.T) {
	r := newRepository(t, "all/01-name.yaml.tpl", "machine: {network: {hostname: {{ .Node.Host }}}}")
	plain, _ := bundle()
	r.write("secrets.yaml", strings.Replace(string(plain), "secrets:\n",
		"secrets:\n    aescbcencryptionsecret: "+strings.Repeat("A", 43)+"=\n", 1))
	r.edit("v1.13.2", "v1.11.5", "v1.35.1", "1.34.1")
	got := r.convert(Options{})
	got.want("w1", "machine.network.hostname", "w1")
	got.want("cp1", "cluster.aescbcEncryptionSecret", "")
	got.wantFile("cluster.yaml", "contract: v1.11")
}

func TestOnlyOldFieldsMeanTheOldContract(t *testing.T) {
	r := newRepository(t)
	r.edit("v1.13.2", "v1.14.1")
	got := r.convert(Options{}, "topf.yaml:3: no patch uses a document of Talos 1.14", "--contract v1.14")
	got.wantFile("cluster.yaml", "contract: v1.13")
	got.want("w1", "machine.install.disk", "/dev/vda")
}

func TestNewDocumentsUnderTheOldContract(t *testing.T) {
	r := newRepository(t, "all/10-a.yaml", document("SecurityProfileConfig", "workloadIsolation: true"))
	r.edit("v1.13.2", "v1.14.1")
	got := r.convert(Options{Contract: "v1.13"})
	got.want("w1", "SecurityProfileConfig.workloadIsolation", "true")
	got.want("w1", "machine.install.disk", "/dev/vda")
}

// newerRepository is on Talos 1.14, with no patch of an old field.
func newerRepository(t *testing.T, files ...string) repository {
	t.Helper()
	r := newRepository(t, append([]string{"all/00-disk.yaml", ""}, files...)...)
	r.edit("v1.13.2", "v1.14.1")
	return r
}

func document(kind, fields string) string {
	return "---\napiVersion: v1alpha1\nkind: " + kind + "\n" + fields + "\n"
}

func TestTheRunningVersionIsTheDeclaredOne(t *testing.T) {
	branching := `{{ if semverCompare ">= 1.14.0-0" .Node.RuntimeData.TalosVersion }}` + "\n" +
		document("KubeNodeConfig", "labels:\n  rack: {{ .Node.Data.rack }}") + "{{ else }}" + labels("old: x") +
		"{{ end }}"
	got := newerRepository(t, "all/10-a.yaml.tpl", branching, "all/20-b.yaml", "machine: {sysctls: {a: b}}\n",
		"all/30-c.yaml", document("KubeFlannelCNIConfig", "$patch: delete"),
	).convert(Options{}, "10-a.yaml.tpl: the template chooses by version")
	got.wantFile("cluster.yaml", "contract: v1.14", "defaults:\n  installDisk: /dev/sda")
	got.wantFile("patches/all/10-a.yaml", "rack: ${{ node.vars.rack }}")
	got.want("w1", "KubeNodeConfig.labels", "b")
	got.want("w1", "machine.sysctls", "b")
	got.want("w1", "UnattendedInstallConfig.provisioning", `disk.dev_path == "/dev/sda" false`)
	got.want("w1", "UnattendedInstallConfig.installer.image",
		"factory.talos.dev/metal-installer/"+installer.EmptySchematic+":v1.14.1")
}

func TestANodeWithAVersionOfItsOwn(t *testing.T) {
	with := func(cluster, own, newer string) repository {
		r := newRepository(t, "all/00-disk.yaml", "", "all/10-a.yaml.tpl",
			`{{ if semverCompare ">= 1.14.0-0" (.Node.RuntimeData.TalosVersion | default .TalosVersion) }}`+"\n"+
				newer+"{{ else }}machine: {kubelet: {extraArgs: {v: 2}}}{{ end }}")
		r.edit("v1.13.2", cluster, "- host: w1", "- host: w1\n    # renovate: depName=next\n    talosVersion: "+own)
		return r
	}
	kubelet, sysctl := document("KubeletConfig", "extraArgs: {v: 3}"), document("SysctlConfig", "params: {a: b}")

	with("v1.13.2", "1.14.1", sysctl).convert(Options{}, "a cluster has one contract").
		want("w1", "SysctlConfig.params", "b")

	got := with("v1.13.2", "1.14.1", kubelet).convert(Options{}, "topf.yaml:16: what the templates give this version")
	got.want("w1", "machine.kubelet.extraArgs", "2")
	got.wantFile("cluster.yaml", "contract: v1.13", "# renovate: depName=next\n    talosVersion: v1.14.1\n")
	wantNone(t, got.notes, "a patch pins", "not carried over")

	with("v1.14.1", "v1.13.2", kubelet).refuse(Options{}, "topf.yaml:16: ", "w1 is too old", "import live")
}

func TestAnOldEncryptionKeyStillReadsOnTheNewContract(t *testing.T) {
	key := strings.Repeat("A", 43) + "="
	r := newerRepository(t, "all/10-a.yaml", document("SysctlConfig", "params: {a: b}"))
	plain, _ := bundle()
	r.write("secrets.yaml", strings.Replace(string(plain), "secrets:\n",
		"secrets:\n    aescbcencryptionsecret: "+key+"\n", 1))
	var listed []string
	for _, k := range r.convert(Options{}, "aescbc key").configs["cp1"].Documents().StorageKeys() {
		listed = append(listed, fmt.Sprint(k.Provider, " ", k.Name, " ", k.Secret == key))
	}
	wantTexts(t, strings.Join(listed, ", "), "secretbox key2 false, aescbc key1 true, identity")
}

func TestSecretsFromAProviderAreEncrypted(t *testing.T) {
	plain, _ := bundle()
	r := newRepository(t, "dump", string(plain))
	r.edit("data:\n", "secretsProvider: ./fetch\ndata:\n")
	got := r.convert(Options{SecretFile: r.old("dump")})
	got.wantFile("secrets.sops.yaml", "recipient: "+r.recipient)
	wantNone(t, got.all, "LS0tLS1CRUdJT", "not encrypted")
}

func TestAnInstallerOfOnesOwnIsNamedInTheSpec(t *testing.T) {
	r := newerRepository(t, "schematic.yaml", "customization: {}\n", "worker/10-a.yaml",
		document("UnattendedInstallConfig",
			"installer: {image: 'example.com/own:v1.14.1-k1'}\nprovisioning: {diskSelector: {match: system_disk}}"))
	r.edit("data:\n", "schematicId: '@schematic.yaml'\ndata:\n")
	r.convert(Options{}).wantFile("cluster.yaml", "workers:\n  installImage: example.com/own:v1.14.1-k1\n",
		"schematic: schematic.yaml")
}

func TestAnOldBlockHasOnlyWhatThePatchesSay(t *testing.T) {
	got := newerRepository(t,
		"all/10-a.yaml", document("KubeletConfig", "$patch: delete")+"---\nmachine: {kubelet: {extraArgs: {v: 2}}}\n",
		"all/20-b.yaml", document("UnattendedInstallConfig", "$patch: delete")+
			"---\nmachine: {install: {diskSelector: {type: ssd}}}\n",
	).convert(Options{}, "machine.kubelet.image")
	got.want("w1", "machine.kubelet", "2")
	got.want("cp1", "machine.install.diskSelector", "ssd")
	got.want("cp1", "machine.install.disk", "")
	got.want("cp1", "machine.install.image", "")
	got.wantFile("cluster.yaml", "finalPatches:\n  - patches/as-in-topf.yaml\n")
}

func TestAConflictOfOldAndNewStopsAtItsLine(t *testing.T) {
	newerRepository(t, "all/10-a.yaml", document("KubeletConfig", "extraArgs: {v: 2}"),
		"all/20-b.yaml", labels("a: b")).
		refuse(Options{}, "20-b.yaml:", "both machine.nodeLabels and KubeNodeConfig")
}
