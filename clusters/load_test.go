package clusters_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v4"
	"pgregory.net/rapid"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestDefaults(t *testing.T) {
	c := load(t, talos("cilium: {version: v1.18.11}\ngatewayAPI: {version: 1.3.0}\nproxy: {https: "+
		"'http://proxy.example:3128', noProxy: [own.example]}"))
	wantJSON(t, c.Kubernetes, `{'Version':'v1.34.3','Endpoint':'https://192.0.2.10:6443','PodCIDRs':['10.244.0.0/16'],`+
		`'ServiceCIDRs':['10.96.0.0/12'],'DNSDomain':'cluster.local','CertSANs':null,'ScheduleOnControlPlanes':false}`)
	wantJSON(t, c.Cilium, `{'Version':'1.18.11','CLIVersion':'v0.19.7','Values':{},'Sync':'managed'}`)
	wantJSON(t, []any{
		c.Name, c.GatewayAPI.Version, c.GatewayAPI.Channel, c.Talos.Factory, c.Sync, c.Nodes[0].State,
		c.Nodes[0].SetHostname,
	},
		`['a','v1.3.0','standard','https://factory.talos.dev',{'Manual':false,'CorrectDrift':false},'present',true]`)
	wantJSON(t, c.Proxy.NoProxy,
		`['own.example','localhost','127.0.0.1','192.0.2.11','192.0.2.21','192.0.2.10',`+
			`'10.244.0.0/16','10.96.0.0/12','.svc','.cluster.local']`)
	r := c.Rollout
	wantJSON(t, fmt.Sprint(r.WorkerConcurrency, r.DrainTimeout, r.NodeTimeout, r.TrialTimeout, r.Settle,
		r.Snapshots.Keep), `'1 10m0s 15m0s 2m0s 15s 5'`)

	c = load(t, k3s("nodes: [{name: s, address: '[2001:db8::1]:2222', role: controlplane}]"))
	wantJSON(t, c.Kubernetes, `{'Version':'','Endpoint':'https://[2001:db8::1]:6443','PodCIDRs':['10.42.0.0/16'],`+
		`'ServiceCIDRs':['10.43.0.0/16'],'DNSDomain':'cluster.local','CertSANs':null,'ScheduleOnControlPlanes':true}`)
	wantJSON(t, c.K3s, `{'Version':'v1.32.0+k3s1','Token':'token-MARKER','AgentToken':'','Previous':null,`+
		`'Authorities':null,'EmbeddedEtcd':false,`+
		`'Registries':{'Configs':null,'Mirrors':null}}`)
}

func TestLayers(t *testing.T) {
	c := load(t, fleet(`extends: [../../shared/left.yaml, ../../shared/right.yaml]
defaults:
  labels: {defaults: x, role: defaults, removed: x, inherited: null}
  nameservers: [192.0.2.1, 192.0.2.2]
  patches: [{from: defaults}]
workers:
  labels: {role: workers, group: workers}
  nameservers: [192.0.2.3]
  patches: [{from: workers}]
groups:
  one: {labels: {group: one}, patches: [{from: one}]}
  two: {labels: {group: two, node: two}, patches: [{from: two}]}
  reset: {labels: null, patches: null}
  empty:
finalPatches: [{from: final}]
nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane, groups: [reset, one, empty]}
  - name: worker1
    address: 192.0.2.21
    role: worker
    groups: [two, one]
    labels: {node: own, removed: null}
    patches: [{from: node}]
`, files{
		"shared/left.yaml": "extends: common.yaml\ndefaults: {labels: {inherited: x, side: left}}\ncilium: " +
			"{version: 1.18.11}",
		"shared/right.yaml":  "extends: common.yaml\ndefaults: {labels: {side: right}}\ncilium: null",
		"shared/common.yaml": "extends: ../talos.yaml\ndefaults: {patches: [patch.yaml]}",
		"shared/patch.yaml":  "from: shared",
	}))
	control, worker := c.Nodes[0], c.Nodes[1]
	wantJSON(t, worker.Labels, `{'defaults':'x','group':'one','node':'own','role':'workers','side':'right'}`)
	wantJSON(t, worker.Nameservers, `['192.0.2.3']`)
	wantJSON(t, patchesOf(worker),
		`['from: shared','from: defaults','from: workers','from: two','from: one','from: node','from: final']`)
	wantJSON(t, []any{control.Labels, patchesOf(control), c.Cilium},
		`[{'group':'one'},['from: one','from: final'],null]`)

	for path, want := range map[string]string{
		"talos.version":                "talos.yaml:3",
		"nodes.worker1.labels.role":    specFile + ":7",
		"nodes.worker1.labels.side":    "shared/right.yaml:2",
		"nodes.worker1.labels.unknown": specFile + ":22",
		"nodes.worker1.patches.0.from": "shared/patch.yaml:1",
		"nodes.worker1.installDisk":    specFile + ":18",
		"nodes.cp1":                    specFile + ":17",
	} {
		if got := c.Position(path).String(); got != want {
			t.Errorf("%s is at %s, want %s", path, got, want)
		}
	}
}

// A key with nothing after it, in a shared file, empties that layer and no other.
func TestAnEmptyLayerHidesNoOther(t *testing.T) {
	c := load(t, fleet(`extends: ../../shared.yaml
defaults: {installDisk: /dev/sda, patches: [{from: defaults}]}
workers: {labels: {role: worker}}
finalPatches: [{from: final}]
cilium: {values: {inline: 1}}
`, files{
		"shared.yaml": "extends: talos.yaml\nworkers:\nfinalPatches:\ncilium:\n  version: 1.18.11\n  valuesFiles: " +
			"[values.yaml]\n  values:\n",
		"values.yaml": "file: 1",
	}))
	worker := c.Nodes[1]
	wantJSON(t, []any{worker.InstallDisk, worker.Labels}, `['/dev/sda',{'role':'worker'}]`)
	wantJSON(t, patchesOf(c.Nodes[0]), `['from: defaults','from: final']`)
	wantJSON(t, c.Cilium.Values, `{'file':1,'inline':1}`)
}

func TestAManifestInTheRepositoryCanBePinned(t *testing.T) {
	pinned := fmt.Sprintf("manifests: [{name: a, path: a.yaml, sha256: %x}]", sha256.Sum256([]byte("a: b")))
	load(t, talos(pinned, files{"clusters/a/a.yaml": "a: b"}))
	wantProblems(t, talos(pinned, files{"clusters/a/a.yaml": "a: c"}),
		"cluster.yaml:1: SHA-256 mismatch…clusters/a/a.yaml")
}

func TestCiliumValues(t *testing.T) {
	c := load(t, talos(`cilium:
  version: 1.18.11
  valuesFiles: [one.yaml, two.yaml]
  values: {inline: 1, gone: null, chartDefault: null, patches: [b]}`, files{
		"clusters/a/one.yaml": "file: one\ninline: 0\ngone: x\npatches: [a]\nnested: {a: 0.5}",
		"clusters/a/two.yaml": "file: two\nnested:\n  name: ${{ cluster.name }}",
	}))
	wantJSON(t, c.Cilium.Values,
		`{'chartDefault':null,'file':'two','inline':1,'nested':{'a':0.5,'name':'a'},'patches':['b']}`)
	wantJSON(t, c.Position("cilium.values.nested.name").String(), `'clusters/a/two.yaml:3'`)
}

func TestVariables(t *testing.T) {
	c := load(t, talos(`name: prod
vars:
  mtu: 9000
  quoted: "9000"
  net: {prefix: 192.0.2}
  fqdn: ${{ node.name }}.${{ cluster.name }}.example
defaults:
  interfaces: [{name: eth0, mtu: "${{ vars.mtu }}"}]
  annotations:
    ${{ cluster.name }}.example/at: ${{node.address}}
    host: ${{ vars.fqdn }}
  patches:
    - number: ${{ vars.mtu }}
      text: "${{ vars.mtu }}"
      stays: ${{ vars.quoted }}
      image: x:${{ talos.version }}
      others: $HOME ${X} {{ x }} $${{ vars.mtu }}
nodes:
  - {name: cp1, address: "${{ vars.net.prefix }}.11:50001", role: controlplane}
  - {name: worker1, address: "${{ node.name }}.example", role: worker}`))
	wantJSON(t, c.Nodes[0].Annotations, `{'host':'cp1.prod.example','prod.example/at':'192.0.2.11'}`)
	wantJSON(t, c.Nodes[1].Annotations, `{'host':'worker1.prod.example','prod.example/at':'worker1.example'}`)
	wantJSON(t, c.Nodes[0].Interfaces[0].MTU, "9000")
	var patch map[string]any
	if err := yaml.Unmarshal(c.Nodes[0].Patches[0].YAML, &patch); err != nil {
		t.Fatal(err)
	}
	wantJSON(t, patch,
		`{'image':'x:v1.12.6','number':9000,'others':'$HOME ${X} {{ x }} ${{ vars.mtu }}',`+
			`'stays':'9000','text':'9000'}`)
}

func TestAValueNeverBecomesStructure(t *testing.T) {
	awkward := rapid.SampledFrom([]string{
		"a", ": ", "\n", "- ", " #", "null", "{", "]", "'", `"`, "---", "*x", "!!", " ", "\t", "1", "${{ node.name }}",
	})
	rapid.Check(t, func(r *rapid.T) {
		value := strings.Join(rapid.SliceOfN(awkward, 1, 8).Draw(r, "parts"), "")
		c := load(t, talos("secretVars: vars.yaml\ndefaults: {patches: [patch.yaml]}", files{
			"clusters/a/vars.yaml":  fmt.Sprintf("x: %q", value),
			"clusters/a/patch.yaml": "alone: ${{ secrets.x }}\nblock: |\n  <${{ secrets.x }}>\n",
		}))
		var got map[string]any
		err := yaml.Unmarshal(c.Nodes[0].Patches[0].YAML, &got)
		if err != nil || len(got) != 2 || got["alone"] != value || got["block"] != "<"+value+">\n" {
			r.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestFilesPassUntouched(t *testing.T) {
	nginx := "# kept\ncluster:\n  inlineManifests:\n    - name: nginx\n      contents: |\n" +
		"        proxy_set_header Host $host; ${PORT} {{ .Values.x }}\n"
	workflow := "---\n# A CI template.\n# gitopsctl: no-substitution\n${{ matrix.key }}:   ${{ github.sha }} $${{\n"
	c := load(t, talos(`defaults: {patches: [nginx.yaml, workflow.yaml]}
manifests: [{name: a, path: nginx.yaml}, {name: b, path: workflow.yaml}, {name: c, path: named.yaml}]`, files{
		"clusters/a/nginx.yaml": nginx, "clusters/a/workflow.yaml": workflow,
		"clusters/a/named.yaml": "mode: 0640\n'on': ${{ cluster.name }}\n---\nhost: $host\n",
	}))
	for i, want := range []string{nginx, workflow} {
		if patch, manifest := c.Nodes[0].Patches[i].YAML, c.Manifests[i].Content; string(patch) != want ||
			string(manifest) != want {
			t.Errorf("want %q, got the patch %q and the manifest %q", want, patch, manifest)
		}
	}
	if got, want := string(c.Manifests[2].Content), "mode: 0640\n\"on\": \"a\"\n---\nhost: $host\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSchematicIDs(t *testing.T) {
	const amdgpu = "d01dbf04a51b44a41d62b7c9692da0a74889277651600da6b602582654e4b402"
	for schematic, want := range map[string]string{
		"{}":                  "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
		"{customization: {}}": "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
		"{customization: {extraKernelArgs: [noapic, nolapic]}}": "9cba8e32753f91a16c1837ab8abf356a" +
			"f021706ef284aef07380780177d9a06c",
		"schematic.yaml":        amdgpu,
		strings.ToUpper(amdgpu): amdgpu,
	} {
		c := load(t, talos("defaults: {schematic: "+schematic+"}", files{
			"clusters/a/schematic.yaml": "# GPU\r\ncustomization:\r\n  systemExtensions:\r\n    officialExtensions: " +
				"[siderolabs/amdgpu-firmware]\r\n",
		}))
		if got := c.Nodes[0].Schematic.ID; got != want {
			t.Errorf("%s has ID %s, want %s", schematic, got, want)
		}
	}
}

func TestWorkerConcurrency(t *testing.T) {
	for _, test := range []struct {
		given         string
		workers, want int
	}{
		{"3", 1, 3}, {"1%", 10, 1}, {"19%", 10, 1}, {"20%", 10, 2}, {"99%", 10, 9}, {"100%", 10, 10}, {"50%", 3, 1},
		{"100%", 0, 1}, {"25 %", 8, 2},
	} {
		lines := "rollout: {workerConcurrency: " + test.given + "}\n" + manyNodes(test.workers) +
			"  - {name: old, address: old.example, role: worker, state: absent}"
		if got := load(t, talos(lines)).Rollout.WorkerConcurrency; got != test.want {
			t.Errorf("%s of %d workers is %d, want %d", test.given, test.workers, got, test.want)
		}
	}
}

func manyNodes(workers int) string {
	var text strings.Builder
	text.WriteString("nodes:\n  - {name: cp1, address: cp1.example, role: controlplane}\n")
	for i := range workers {
		fmt.Fprintf(&text, "  - {name: w%d, address: w%[1]d.example, role: worker}\n", i)
	}
	return text.String()
}

func TestWindows(t *testing.T) {
	windows := load(t, talos(`rollout:
  windows:
    - {days: [fri-MON, Wednesday], start: 22:30, end: 4:00, timeZone: Europe/Berlin}
    - {start: "00:00", end: "24:00"}`)).Rollout.Windows
	if got, want := fmt.Sprint(windows),
		"[{[Sunday Monday Wednesday Friday Saturday] 22h30m0s 4h0m0s Europe/Berlin} {[] 0s 0s UTC}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNumbersKeepTheirSpelling(t *testing.T) {
	n := load(t, k3s(`defaults:
  k3sConfig: {write-kubeconfig-mode: 0640, port: 6443, debug: true, version: 1.10, gone: null}
  kubelet: {extraArgs: {a: 1.10, b: 010, c: true}, extraConfig: {percent: 75}}`)).Nodes[0]
	wantJSON(t, n.K3sConfig, `{'debug':true,'port':6443,'version':'1.10','write-kubeconfig-mode':'0640'}`)
	wantJSON(t, n.Kubelet,
		`{'ExtraArgs':{'a':'1.10','b':'010','c':'true'},'ExtraConfig':{'percent':75},'NodeIPSubnets':null}`)
}

func TestHoweverItIsTyped(t *testing.T) {
	const clean = `apiVersion: gitopsctl/v1
kind: Cluster
talos: {version: v1.10.6, contract: v1.10, secrets: secrets.yaml}
kubernetes: {version: v1.33.0}
rollout: {settle: 90s}
nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane, secureBoot: true}
`
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	loaded := func(spec string) string {
		c := load(t, fleet(spec))
		if c.Rollout.Settle != 90*time.Second {
			t.Errorf("settle is %s", c.Rollout.Settle)
		}
		text, _ := json.Marshal(c)
		return string(text)
	}
	for name, typed := range map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "UTF-16": string(wide),
		"markers": "# mine\n---\n" + clean + "...\n---\n",
		"no v":    strings.ReplaceAll(clean, " v1.", " 1."),
		"words":   strings.NewReplacer("true", "yes", "90s", "1m 30s").Replace(clean),
		"anchors": "x-cp: &cp {role: controlplane, name: overridden}\n" + strings.Replace(clean, "role: controlplane",
			"<<: *cp", 1),
	} {
		if got, want := loaded(typed), loaded(clean); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, want)
		}
	}
}

func TestFilesAndList(t *testing.T) {
	fsys := talos("defaults: {patches: [missing.yaml, link.yaml]}\nbogus: 1\nafter: [b]", files{
		"clusters/a/link.yaml": "-> ../../shared/real.yaml", "shared/real.yaml": "a: b",
		"clusters/b/cluster.yaml": "", "clusters/README.md": "", "clusters/notes/todo.txt": "",
	})
	wantJSON(t, clusters.Files(fsys, "a"),
		`['clusters/a/cluster.yaml','clusters/a/gitopsctl.lock','clusters/a/link.yaml',`+
			`'clusters/a/missing.yaml','clusters/a/secrets.yaml','shared/real.yaml','talos.yaml']`)
	if folders, err := clusters.List(fsys); err != nil || !slices.Equal(folders, []string{"a", "b"}) {
		t.Errorf("got %q, %v", folders, err)
	}
}

func TestLockAndMirrors(t *testing.T) {
	digest := strings.Repeat("ab", 32)
	c := load(t, talos("mirrors: {ghcr.io: 'https://one.example', 'https://github.com/': ['https://a.example/', "+
		"'https://b.example/']}",
		files{
			"clusters/a/gitopsctl.lock": "version: 1\nfiles: [{url: 'https://x.example/a', sha256: " + digest + "}]",
		}))
	wantJSON(t, c.Lock, `{'https://x.example/a':'`+digest+`'}`)
	wantJSON(t, c.Mirrors,
		`{'ghcr.io':['https://one.example'],'https://github.com/':['https://a.example/','https://b.example/']}`)
}

func BenchmarkLoad1000Nodes(b *testing.B) {
	fsys := talos(`defaults:
  installDisk: /dev/sda
  schematic: {customization: {extraKernelArgs: [quiet]}}
  kubelet: {extraArgs: {max-pods: 250}}
  labels: {topology.kubernetes.io/region: "${{ cluster.name }}", host: "${{ node.name }}"}
  patches: [patch.yaml, {machine: {sysctls: {a: b}}}]
`+manyNodes(999), files{"clusters/a/patch.yaml": "machine: {time: {servers: [time.example]}}"})
	b.ReportAllocs()
	for b.Loop() {
		load(b, fsys)
	}
}

func TestAnUnknownKubeletSetting(t *testing.T) {
	const settings = "defaults: {kubelet: {extraConfig: {maxpods: 1, logging: {formt: json}, podPidsLimit: 9}}}"
	c := load(t, k3s(settings))
	wantProblems(t, talos(settings), `"logging.formt"`, `"maxpods"`)
	text := c.Warnings.Error()
	if !strings.Contains(text, `"maxpods"`) || !strings.Contains(text, `did you mean "maxPods"?`) ||
		!strings.Contains(text, `"logging.formt"`) || strings.Contains(text, "podPidsLimit") {
		t.Errorf("got the warnings %s", text)
	}
}
