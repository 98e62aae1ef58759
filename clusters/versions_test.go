package clusters_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestANodeHasItsOwnVersionOrTheClusters(t *testing.T) {
	c := load(t, talos(`vars: {image: "example.com/installer:${{ talos.version }}"}
labels: {talos: "${{ talos.version }}"}
defaults: {installImage: "${{ vars.image }}"}
groups: {canary: {talosVersion: 1.13.2}}
nodes:
  - {name: cp1, address: 192.0.2.11, role: controlplane}
  - {name: worker1, address: 192.0.2.21, role: worker, groups: [canary]}
  - {name: worker2, address: 192.0.2.22, role: worker, groups: [canary], talosVersion: null}
  - {name: worker3, address: 192.0.2.23, role: worker, talosVersion: "${{ talos.version }}"}`))
	for i, want := range []string{"v1.12.6", "v1.13.2", "v1.12.6", "v1.12.6"} {
		n := c.Nodes[i]
		if n.TalosVersion != want || c.VersionOf(n) != want || n.InstallImage != "example.com/installer:"+want {
			t.Errorf("%s has %s, %s and %s, want %s", n.Name, n.TalosVersion, c.VersionOf(n), n.InstallImage, want)
		}
	}
	c.Talos.Version = "v1.12.7"
	var byHand clusters.Node
	wantJSON(t, []string{c.Labels["talos"], c.VersionOf(c.Nodes[0]), c.VersionOf(c.Nodes[1]), c.VersionOf(byHand)},
		`['v1.12.6','v1.12.7','v1.13.2','v1.12.7']`)

	c = load(t, k3s("controlPlanes: {k3sVersion: 1.32.4+k3s1}"))
	wantJSON(t, []string{c.K3s.Version, c.Nodes[0].K3sVersion, c.VersionOf(c.Nodes[0])},
		`['v1.32.0+k3s1','v1.32.4+k3s1','v1.32.4+k3s1']`)
}

func TestTheNewestContractLoads(t *testing.T) {
	wantJSON(t, load(t, talos("talos: {version: v1.14.0, contract: v1.14}")).Talos.Contract, `'v1.14'`)
	wantProblems(t, talos("talos: {version: v1.14.0, contract: v1.15}"), "is not supported…use v1.9 to v1.14")
}

// withNodes lists a control plane for each c and a worker for each w, a line each from line 2, as in "c:v1.13.2 w".
func withNodes(key, nodes string) string {
	lines := "nodes:"
	for i, node := range strings.Fields(nodes) {
		kind, own, _ := strings.Cut(node, ":")
		role := map[byte]string{'c': "controlplane", 'w': "worker"}[kind[0]]
		state := map[string]string{"": "present", "-": "absent"}[kind[1:]]
		lines += fmt.Sprintf("\n  - {name: n%d, address: 192.0.2.%d, role: %s, state: %s, %s: %s}",
			i, 100+i, role, state, key, cmp.Or(own, "null"))
	}
	return lines + "\nvip: {address: 192.0.2.10}"
}

func TestTheSkewOfTalos(t *testing.T) {
	for nodes, want := range map[string][]string{
		"c c:v1.13.2 w:v1.14.0": nil,
		"c c-:v1.14.0":          nil,
		"c c:v1.14.0": {
			"cluster.yaml:3: control planes would run Talos v1.12.6 and v1.14.0…v1.12.6 is set at talos.yaml:3",
		},
		"c w:v1.11.5": {"cluster.yaml:3: talos.contract v1.12 is newer than talosVersion v1.11.5"},
		"c w:v1.10.5": {"cluster.yaml:3: Kubernetes v1.34.3 is not supported by Talos v1.10.5", "talos.contract"},
		"c c:v1.15.0": {"cluster.yaml:3: Talos v1.15.0 is not supported"},
		"c c:1.13":    {`cluster.yaml:3: talosVersion "1.13" is not a release`},

		`c w:"${{secrets.password}}"`: {"cluster.yaml:3: a secret cannot be used in node.talosVersion"},
	} {
		t.Run(nodes, func(t *testing.T) {
			wantProblems(t, talos(withNodes("talosVersion", nodes)+"\nsecretVars: vars.yaml"), want...)
		})
	}
	wantProblems(t, talos("workers: {k3sVersion: v1.32.0+k3s1}"), "k3sVersion is for K3s")
}

func TestTheSkewOfK3s(t *testing.T) {
	for nodes, want := range map[string][]string{
		"c w:v1.32.9+k3s1":                nil,
		"c c:v1.33.1+k3s1 w":              nil,
		"c:v1.33.1+k3s1 w:v1.33.2+k3s1 w": nil,
		"c w:v1.29.0+k3s1":                nil,
		"c c:v1.34.1+k3s1":                {"cluster.yaml:3: control planes would run K3s v1.32.0+k3s1 and v1.34.1"},
		"c c:v1.33.1+k3s1 w:v1.33.1+k3s1": {"cluster.yaml:4: an agent would run K3s v1.33.1+k3s1, a newer minor"},
		"c:v1.31.1+k3s1 w w":              {"cluster.yaml:2: an agent would run K3s v1.32.0+k3s1, a newer minor"},
		"c c:v1.33.1+k3s1 w:v1.29.0+k3s1": {"cluster.yaml:4:…more than 3 minors behind a server's v1.33.1"},
		"c w:v1.32.1":                     {"cluster.yaml:3: k3sVersion v1.32.1 has no +k3s number"},
	} {
		t.Run(nodes, func(t *testing.T) { wantProblems(t, k3s(withNodes("k3sVersion", nodes)), want...) })
	}
}

func TestVersionsListsThoseOfTheNodesThatStay(t *testing.T) {
	c := load(t, k3s(withNodes("k3sVersion", "c:v1.32.10+k3s1 c:v1.32.9+k3s1 w w w-:v1.31.0+k3s1")))
	wantJSON(t, c.Versions(), `['v1.32.0+k3s1','v1.32.9+k3s1','v1.32.10+k3s1']`)
	wantJSON(t, c.Versions(clusters.Worker), `['v1.32.0+k3s1']`)
	wantJSON(t, []string{c.VersionField(c.Nodes[0]), c.VersionField(c.Nodes[2])}, `['k3sVersion','k3s.version']`)
}
