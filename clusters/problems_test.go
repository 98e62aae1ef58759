package clusters_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func node(fields string) string {
	return "nodes:\n  - {name: cp1, address: 192.0.2.11, role: controlplane}\n  - {" + fields + "}"
}

// Each mistake must give exactly one problem. In a wanted text, "…" stands for any other.
func TestOneMistakeOneProblem(t *testing.T) {
	for lines, want := range map[string]string{
		"defaults:\n  kublet: {}": `cluster.yaml:2: unknown key "kublet" in defaults…` +
			`did you mean "kubelet"?`,
		"groups:\n  unused:\n    instalDisk: /dev/sda": `cluster.yaml:3: unknown key…"installDisk"`,
		"vip: {slaves: [eth0]}": `unknown key "slaves" in vip…` +
			`the nearest is "address", of: address, interface`,
		"defaults: {interfaces: [{name: a, mut: 1}]}": `unknown key "mut"…"mtu"`,
		"defaults: {nameservers: 192.0.2.1}":          `nameservers must be a list, not a single value`,
		"defaults: {labels: [a]}":                     `labels must be a map, not a list`,
		"defaults: {secureBoot: maybe}":               `must be true or false`,
		"defaults: {interfaces: [{name: a, mtu: x}]}": `must be a whole number`,
		"defaults: {interfaces: [{name: a, mtu: 9}]}": `mtu must be from 68`,
		"defaults: {nameservers: [dns.example]}":      `must be an IP address`,
		"defaults: {labels: {a: b c}}":                `label "a" has a value`,
		"defaults: {taints: {a: NoShedule}}":          `no valid effect`,
		"defaults: {kubelet: {extraArgs: {--v: 2}}}":  `not the name of a kubelet flag`,
		"defaults: {ssh: {user: root}}":               `ssh is for K3s`,
		"defaults: {schematic: {customisation: {}}}":  `"customization"`,
		"defaults: {patches: [missing.yaml]}":         `cluster.yaml:1: clusters/a/missing.yaml does not exist`,
		"defaults: {patches: [.]}":                    `clusters/a is not a file`,
		"defaults: {patches: [../../../x.yaml]}":      `../../../x.yaml is outside the fleet's folder`,
		"defaults: {patches: [/talos.yaml]}":          `is outside the fleet's folder`,
		"defaults: {patches: [../../.git/config]}":    `inside .git`,
		"defaults: {patches: [\"a: b\\nc: d\"]}":      `not a block of text`,

		"defaults: {kubelet: {extraConfig: {maxPods: '250'}}}": `cluster.yaml:1: the kubelet cannot read ` +
			`the value of kubelet.extraConfig.maxPods…take no quotes`,
		"defaults: {kubelet: {extraConfig: {shutdownGracePeriod: 30}}}": `cannot read the value of ` +
			`kubelet.extraConfig.shutdownGracePeriod`,
		"defaults: {kubelet: {extraConfig: {systemReserved: {cpu: [MARKER]}}}}": `cannot read the value of ` +
			`kubelet.extraConfig.systemReserved`,

		"defaults: {labels: {}}\nworkers: {labels: [a]}": `cluster.yaml:2: workers.labels must be a map`,

		"a: b\n c: d":                   `cluster.yaml:2: invalid YAML`,
		"vars:\n  a: 1\n  b: 2\n c: 3":  `cluster.yaml:4: invalid YAML`,
		"vip: {address: ${{ vars.x }}}": `invalid YAML…put a variable in quotes`,
		"name: a\nname: b":              `cluster.yaml:2: duplicate key "name"…line 1`,
		"name: a\n---\nname: b":         `cluster.yaml:3: …one YAML document`,
		"vars: &a {b: *a}":              `alias refers to the value that holds it`,
		"name: !env NAME":               `tags are not supported`,
		"apiVersion: gitopsctl/v2":      `use gitopsctl/v1`,
		"kind: null":                    `kind is required`,

		"talos: null":                       `talos or k3s is required`,
		"k3s: {version: x, secrets: y}":     `not both`,
		"talos: {contract: null}":           `talos.contract is required`,
		"talos: {contract: v1.13}":          `talos.contract v1.13 is newer than talos.version v1.12.6`,
		"talos: {contract: 1.8}":            `use v1.9 to v1.14`,
		"talos: {version: 1.12}":            `write it in full`,
		"talos: {version: v1.15.0}":         `Talos v1.15.0 is not supported`,
		"talos: {secrets: missing.yaml}":    `missing.yaml does not exist…never made up`,
		"talos: {secrets: token.yaml}":      `token.yaml:1: the secrets bundle has no cluster.id`,
		"kubernetes: {version: v1.36.0}":    `not supported by Talos v1.12.6…v1.30 to v1.35`,
		"kubernetes: {version: null}":       `kubernetes.version is required`,
		"kubernetes: {endpoint: a.example}": `must be a URL that starts with https://`,

		"talos: {version: v1.14.0, contract: v1.15}": `talos.contract "v1.15" is not supported`,
		"kubernetes: {podCIDRs: [10.96.0.0/16]}":     `overlaps`,
		"vip: {address: 192.0.2.21}": `cluster.yaml:1: vip.address 192.0.2.21 ` +
			`is also the address of node worker1`,
		"vip: {address: 192.0.2.10/24}": `must be an IP address`,
		"vip: {interface: null}":        `vip.interface is required`,

		"nodes: []": `nodes is required`,
		"nodes: [{name: a, address: a.example, role: worker}]": `no control plane`,
		node(
			"name: cp1, address: 192.0.2.12, role: worker"): `cluster.yaml:3: duplicate node name "cp1"…cluster.yaml:2`,
		node("name: b, address: '192.0.2.11:50000', role: worker"):             `duplicate node address`,
		node("name: b, address: b, previousAddress: 192.0.2.11, role: worker"): `duplicate node address`,
		node("name: ../b, address: b, role: worker"):                           `cannot be the name of a node`,
		node("name: b, address: 192.0.2.300, role: worker"):                    `is not an address`,
		node("name: b, address: 192.0.2.12/24, role: worker"):                  `is not an address`,
		node("name: b, address: 'b:0', role: worker"):                          `is not an address`,
		node("name: b, role: worker"): `cluster.yaml:3: ` +
			`node.address is required`,
		node("name: b, address: b, role: master"):                       `use controlplane or worker`,
		node("name: b, address: b, role: worker, groups: [gpu]"):        `groups has no "gpu"`,
		node("name: b, address: b, role: worker, enroll: {}"):           `either a fingerprint or insecure`,
		node("name: b, address: b, role: controlplane") + "\nvip: null": `kubernetes.endpoint is required`,

		"vars: {region: a}\ndefaults: {installDisk: '${{ vars.regoin }}'}": `cluster.yaml:2: unknown variable…` +
			`"vars.region"`,
		"name: ${{ env.HOME }}":                       `unknown variable ${{ env.HOME }}`,
		"name: ${{ vars.x | upper }}":                 `must look like`,
		"name: ${{ node.name }}":                      `has no value here`,
		"name: ${{ cluster.name }}":                   `refers to itself`,
		"vars: {a: [b]}\nname: ${{ vars.a }}":         `never become structure`,
		"secretVars: no.yaml\nname: ${{ secrets.a }}": `no.yaml does not exist`,

		"cilium: {version: 1.99.0}":                          `no default cliVersion`,
		"cilium: {version: 1.18.11, values: [a]}":            `cilium.values must be a map`,
		"manifests: [{name: a}]":                             `either url or path`,
		"manifests: [{name: cilium, url: 'https://a/b'}]":    `reserved`,
		"manifests: [{name: a, url: 'file:///etc/hosts'}]":   `must be a URL`,
		"manifests: [{name: a, url: 'http://a', sha256: b}]": `64 hexadecimal`,
		"proxy: {http: 'user:MARKER@proxy:3128'}":            `must be a URL`,
		"mirrors: {ghcr.io: mirror.example}":                 `must be a URL`,
		"sync: {drift: fix}":                                 `use report or correct`,
		"after: [staging]":                                   `not a folder under clusters/`,
		"after: [a]":                                         `cycle: a -> a`,

		"rollout: {workerConcurrency: 0}":                                       `from 1`,
		"rollout: {workerConcurrency: 0%}":                                      `from 1`,
		"rollout: {workerConcurrency: 101%}":                                    `to 100%`,
		"rollout: {drainTimeout: 300}":                                          `with a unit`,
		"rollout: {nodeTimeout: 0s}":                                            `must be longer than 0s`,
		"rollout: {snapshots: {keep: 0}}":                                       `at least 1`,
		"rollout: {snapshots: {dir: here}}":                                     `absolute path`,
		"rollout: {windows: [{start: 2am, end: '03:00'}]}":                      `not a time of day`,
		"rollout: {windows: [{start: '02:00', end: '03:00', days: [S]}]}":       `not a day`,
		"rollout: {windows: [{start: '02:00', end: '03:00', timeZone: Local}]}": `unknown time zone`,

		"rollout: {checks: [{name: a, apiVersion: v1, kind: Pod, expression: " +
			"'object.a =='}]}": `expression is not valid`,
	} {
		t.Run(lines, func(t *testing.T) { wantProblems(t, talos(lines), want) })
	}
}

func TestK3sMistakes(t *testing.T) {
	for lines, want := range map[string]string{
		"k3s: {version: v1.32.0}":             `has no +k3s number`,
		"kubernetes: {version: v1.32.0}":      `kubernetes.version is for Talos`,
		"defaults: {patches: [{a: b}]}":       `patches is for Talos`,
		"finalPatches: [{a: b}]":              `finalPatches is for Talos`,
		"defaults: {installDisk: /dev/sda}":   `installDisk is for Talos`,
		"defaults: {ssh: {hostKey: abc}}":     `not an SSH public key`,
		"defaults: {ssh: {user: '-o x'}}":     `not the name of a user`,
		"defaults: {ssh: {jump: {user: me}}}": `jump.address is required`,
	} {
		t.Run(lines, func(t *testing.T) { wantProblems(t, k3s(lines), want) })
	}
}

func TestEveryProblemAtOnce(t *testing.T) {
	wantProblems(t, talos("vpi: {}\ndefaults:\n  installDisk: sda\n  patches: [broken.yaml]\nsync: {policy: x}",
		files{"clusters/a/broken.yaml": "a: b\nc: [d"}),
		"broken.yaml:…invalid YAML", `cluster.yaml:1: unknown key "vpi"…"vip"`, "cluster.yaml:3: installDisk",
		"cluster.yaml:5: sync.policy")
}

func TestAWrongIndentInAPatchHasItsOwnLine(t *testing.T) {
	patch := files{"clusters/a/p.yaml": "machine:\n  env:\n    A: b\n   B: c\n"}
	wantProblems(t, talos("defaults: {patches: [p.yaml]}", patch), "p.yaml:4: invalid YAML")
}

func TestCycles(t *testing.T) {
	wantProblems(t, talos("", files{"talos.yaml": "extends: [other.yaml]", "other.yaml": "\nextends: talos.yaml"}),
		"other.yaml:2: extends makes a cycle: clusters/a/cluster.yaml -> talos.yaml -> other.yaml -> talos.yaml")
	others := files{
		"clusters/b/cluster.yaml": "extends: ../../late.yaml", "late.yaml": "after: [c]",
		"clusters/c/cluster.yaml": "after: [a]",
	}
	wantProblems(t, talos("after: [b]", others), "cluster.yaml:1: after makes a cycle: a -> b -> c -> a")
	// The cycle of others is theirs to report.
	load(t, talos("after: [b]", others, files{"clusters/c/cluster.yaml": "after: [b]"}))
}

func TestSymlinksStayInside(t *testing.T) {
	for target, want := range map[string]string{
		"../../../outside.yaml": "is a symlink to a path that is outside", "/talos.yaml": "symlink to an absolute path",
		"link.yaml": "loop of symlinks", "../../.git/config": "inside .git",
	} {
		wantProblems(t, talos("defaults: {patches: [link.yaml]}", files{"clusters/a/link.yaml": "-> " + target}),
			"clusters/a/link.yaml…"+want)
	}

	// os.DirFS itself would follow the link.
	dir := t.TempDir()
	root := filepath.Join(dir, "fleet")
	if err := errors.Join(os.CopyFS(root, talos("defaults: {patches: [up/outside.yaml]}")),
		os.WriteFile(filepath.Join(dir, "outside.yaml"), []byte("a: b"), 0o600),
		os.Symlink("../../..", filepath.Join(root, "clusters/a/up"))); err != nil {
		t.Fatal(err)
	}
	wantProblems(t, os.DirFS(root), "outside the fleet's folder")
	if _, err := clusters.Load(os.DirFS(root), "../fleet", clusters.Options{}); err == nil ||
		!strings.Contains(err.Error(), "cannot be the folder") {
		t.Errorf("got %v", err)
	}
}

func TestLimits(t *testing.T) {
	aliases, variables := "x-0: &v0 [x]\n", "vars:\n  v0: "+strings.Repeat("x", 1000)+"\n"
	for i := 1; i < 12; i++ {
		aliases += fmt.Sprintf("x-%d: &v%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*v%d,", i-1), 10))
		variables += fmt.Sprintf("  v%d: %s\n", i, strings.Repeat(fmt.Sprintf("${{ vars.v%d }}", i-1), 10))
	}
	for want, fsys := range map[string]fstest.MapFS{
		"larger than the limit of 4 MiB":             talos(strings.Repeat("#", 4<<20)),
		"aliases expanded…limit of a million values": talos(aliases),
		"deeper than the limit of 200": talos("vars: " + strings.Repeat("[",
			201) + strings.Repeat("]", 201)),
		"10001 nodes, past the limit of 10000": talos(manyNodes(10_000)),
		"variables expanded…limit of 256 MiB":  talos(variables + "name: ${{ vars.v11 }}"),
		"expanded for every node, the spec is past the limit": talos("defaults: {annotations: {a: " +
			strings.Repeat("x", 1<<20) + "}}\n" + manyNodes(300)),
	} {
		t.Run(want, func(t *testing.T) { wantProblems(t, fsys, want) })
	}
	if got := len(load(t, talos(manyNodes(9_999))).Nodes); got != 10_000 {
		t.Errorf("got %d nodes", got)
	}
}
