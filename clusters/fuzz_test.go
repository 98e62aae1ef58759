package clusters_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
)

const everyClusterField = `apiVersion: gitopsctl/v1
kind: Cluster
name: a
extends: [p]
labels: {a: b}
after: [b]
vars: {a: {b: c}}
secretVars: vars.yaml
vip: {address: 192.0.2.10, interface: eth0}
gatewayAPI: {version: v1.3.0, channel: standard, url: "https://a.example", ignoreCompatibility: true}
cilium: {version: 1.18.11, cliVersion: v0.19.7, values: {a: b}, valuesFiles: [p], sync: managed}
manifests: [{name: a, path: p, waitFor: [{kind: A, name: a}]}, {name: b, url: "https://a.example"}]
prune: {crds: [a]}
proxy: {http: "http://a.example", noProxy: [a]}
mirrors: {a: ["https://a.example"]}
sync: {policy: auto}
rollout:
  workerConcurrency: 1
  settle: 1s
  windows: [{days: [Mon], start: "01:00", end: "02:00", timeZone: UTC}]
  snapshots: {dir: /a, keep: 1, schedule: "0 3 * * *"}
groups: {g: {labels: {a: b}, annotations: {a: "${{ vars.a.b }}"}, taints: {a: NoExecute}}}
`

var everyField = []string{everyClusterField +
	`talos: {version: v1.12.6, contract: v1.12, secrets: secrets.yaml, factory: "https://a.example"}
kubernetes: {version: v1.34.3, endpoint: "https://a.example", podCIDRs: [10.0.0.0/16], dnsDomain: a, certSANs: [a]}
finalPatches: [{a: b}]
defaults:
  installDisk: /dev/sda
  platform: metal
  schematic: {overlay: {options: {a: b}}, customization: {meta: [{key: 1}]}}
  nameservers: [192.0.2.53]
  interfaces: [{name: a, mtu: 1500, addresses: [192.0.2.11/24], gateway: 192.0.2.1}]
  kernelModules: [{name: a, parameters: [a]}]
  kubelet: {extraArgs: {a: b}, extraConfig: {maxPods: 1}, nodeIPSubnets: [192.0.2.0/24]}
  patches: [p, [{op: add, path: /a, value: b}]]
nodes: [{name: a, address: a, previousAddress: b, role: controlplane, groups: [g], enroll: {insecure: true}}]
`, `apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.32.0+k3s1, secrets: token.yaml}
rollout: {checks: [{name: a, apiVersion: v1, kind: A, selector: a, expression: "true"}]}
controlPlanes: {ssh: {user: a, jump: {address: a}}, k3sConfig: {a: [b]}}
nodes: [{name: a, address: a, role: controlplane}]
`}

// loadAnything wants a cluster, or problems that have a place and hold no secret.
func loadAnything(t *testing.T, spec, other string) (valid bool) {
	fsys := fleet(spec, files{"clusters/a/p": other, "clusters/b/cluster.yaml": ""})
	if _, err := clusters.CheckFleet(fsys, []string{"a"}); err != nil {
		t.Fatal(err)
	}
	c, err := clusters.Load(fsys, "a", clusters.Options{Offline: true})
	if err == nil {
		return len(c.Settings("nodes."+c.Nodes[0].Name)) > 0
	}
	problems, _ := errors.AsType[clusters.Problems](err)
	if len(problems) == 0 || problems[0].File == "" {
		t.Fatalf("an error without a place: %v\nfrom:\n%s", err, spec)
	}
	if strings.Contains(err.Error(), "MARKER") && !strings.Contains(spec+other, "MARKER") {
		t.Fatalf("a secret in: %v\nfrom:\n%s", err, spec)
	}
	return false
}

func TestAnyValueInAnyPlace(t *testing.T) {
	const other = "kind: Cluster"
	wrong := []string{
		"null", "''", "x", "[]", "{}", "[null]", "[[x]]", "{x: null}", "'${{ secrets.password }}'", "'${{ x }}'",
		"{'${{ secrets.password }}': x}",
	}
	for _, spec := range everyField {
		if !loadAnything(t, spec, other) {
			t.Fatalf("not valid to begin with:\n%s", spec)
		}
		var document yaml.Node
		_ = yaml.Unmarshal([]byte(spec), &document)
		var visit func(n *yaml.Node)
		visit = func(n *yaml.Node) {
			for i, child := range n.Content {
				if n.Kind == yaml.MappingNode && i%2 == 0 {
					continue
				}
				for _, text := range wrong {
					n.Content[i] = &yaml.Node{Kind: yaml.ScalarNode, Value: "HERE"}
					changed, _ := yaml.Marshal(&document)
					loadAnything(t, strings.Replace(string(changed), "HERE", text, 1), other)
				}
				n.Content[i] = child
				visit(child)
			}
		}
		visit(&document)
	}
}

func FuzzLoad(f *testing.F) {
	for _, name := range []string{"shared/talos.yaml", "clusters/homelab/cluster.yaml", "clusters/edge/cluster.yaml"} {
		text, err := os.ReadFile(filepath.Join("..", "examples", name))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(strings.Replace(string(text), "shared/talos.yaml", "talos.yaml", 1),
			"a: ${{ node.name }}\n---\n- {op: add, path: /a, value: b}")
	}
	f.Add("extends: [../../talos.yaml, p]\nsecretVars: vars.yaml\ndefaults: &d {patches: [p], schematic: p}\n"+
		"workers: {<<: *d}",
		"customization: {meta: [{key: 1, value: '${{ secrets.password }}'}]}")
	f.Add("extends: ../../k3s.yaml\nmanifests: [{name: a, path: p}]\ncilium: {version: 1.18.1, valuesFiles: [p]}\n"+
		"mirrors: {a: [http://b]}\nproxy: {http: http://a}",
		"a: ['ENC[AES256_GCM,data:a,iv:a,tag:a,type:int]']\nsops: {mac: 'ENC[AES256_GCM,data:a,iv:a,tag:a,type:str]'}")
	for _, spec := range everyField {
		f.Add(spec, "kind: Cluster")
	}
	f.Fuzz(func(t *testing.T, spec, other string) { loadAnything(t, spec, other) })
}
