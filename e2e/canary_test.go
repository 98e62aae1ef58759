package e2e

import (
	"strconv"
	"strings"
	"testing"
)

func TestTheOfflineCommandsKnowACanary(t *testing.T) {
	t.Parallel()
	sh, _ := pinnedFleet(t)
	const canary = `controlPlanes:
  talosVersion: v1.13.0
  vars: {rack: r1}
  patches: [{machine: {nodeLabels: {rack: "${{ node.vars.rack }}"}}}]
`
	sh.write(t, "clusters/a/cluster.yaml", talosSpec+canary)
	sh.ok(t, "artifacts", "a").wantText(t, "ghcr.io/siderolabs/installer:v1.13.0\n", "Talos v1.13.0 chooses")
	sh.ok(t, "explain", "a", "cp1", "talosVersion").wantText(t, "v1.13.0", "clusters/a/cluster.yaml:8")
	sh.ok(t, "explain", "a", "cp1", "vars.rack").wantText(t, "r1", "clusters/a/cluster.yaml:9")
	sh.ok(t, "explain", "a", "cp1", "machine.nodeLabels.rack").wantText(t, "r1", "clusters/a/cluster.yaml:10")

	sh.ok(t, "bump", "a").wantText(t, "clusters/a/cluster.yaml:8: talosVersion v1.13.0 to v1.13.2 (a)")
	sh.wantFile(t, "clusters/a/cluster.yaml", talosSpec+canary, "v1.13.0", "v1.13.2")

	sh.write(t, "clusters/edge/cluster.yaml", strings.Replace(k3sSpec, "}}]",
		"}, k3sVersion: v1.34.1+k3s1}, {name: agent1, address: 127.0.0.2, role: worker}]", 1))
	sh.ok(t, "artifacts", "edge").wantText(t, "/v1.33.7%2Bk3s1/k3s-arm64\n", "/v1.34.1%2Bk3s1/k3s-arm64\n")
	sh.ok(t, "lock", "edge").wantText(t, "/v1.33.7%2Bk3s1/sha256sum-amd64.txt", "/v1.34.1%2Bk3s1/sha256sum-amd64.txt")

	// Cilium 1.18 is tested with the cluster's Kubernetes, and not with the canary's.
	sh.write(t, "clusters/edge/cluster.yaml", sh.read(t, "clusters/edge/cluster.yaml")+"cilium: {version: 1.18.11}\n")
	sh.ok(t, "validate", "edge").wantText(t, "Cilium 1.18 is tested with")
}

func TestRenovateFindsANodesVersion(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"workers:\r\n  talosVersion: 'v1.13.2' # canary\r\n": "siderolabs/talos 1.13.2",
		"nodes:\n- talosVersion: 1.13.2\n  name: a":          "siderolabs/talos 1.13.2",
		"nodes:\n  - {k3sVersion: v1.33.1+k3s1}\n  - {name: b, k3sVersion: v1.33.2+k3s1}": "k3s-io/k3s 1.33.1+k3s1, " +
			"k3s-io/k3s 1.33.2+k3s1",
		"workers:\n  # talosVersion: v1.13.2\n# defaults: {talosVersion: v1.13.2}": "",
		"clusterName: another tool's\ntalosVersion: v1.13.2\n":                     "",
	} {
		if got := strings.Join(renovateFinds(t, "clusters/a/cluster.yaml", text), ", "); got != want {
			t.Errorf("%s: found %q, want %q", strconv.Quote(text), got, want)
		}
	}
}
