package clusters_test

import (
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
	wantJSON(t, []string{c.Labels["talos"], c.VersionOf(c.Nodes[0]), c.VersionOf(c.Nodes[1]), c.VersionOf(clusters.Node{})},
		`['v1.12.6','v1.12.7','v1.13.2','v1.12.7']`)

	c = load(t, k3s("controlPlanes: {k3sVersion: 1.32.4+k3s1}"))
	wantJSON(t, []string{c.K3s.Version, c.Nodes[0].K3sVersion, c.VersionOf(c.Nodes[0])},
		`['v1.32.0+k3s1','v1.32.4+k3s1','v1.32.4+k3s1']`)
}

func TestTheNewestContractLoads(t *testing.T) {
	wantJSON(t, load(t, talos("talos: {version: v1.14.0, contract: v1.14}")).Talos.Contract, `'v1.14'`)
	wantProblems(t, talos("talos: {version: v1.14.0, contract: v1.15}"), "is not supported…use v1.9 to v1.14")
}
