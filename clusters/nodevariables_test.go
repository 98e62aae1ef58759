package clusters_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestNodeVarsMergeLikeOtherSettings(t *testing.T) {
	c := load(t, talos(`vars: {rack: the-cluster's, cidr: "${{ node.vars.net.ip }}/24"}
defaults:
  vars: {rack: r0, net: {mtu: 1500, link: eth0}, unused: "${{ node.vars.nowhere }}"}
  patches: [net.yaml]
workers: {vars: {rack: r1}}
groups: {jumbo: {vars: {net: {mtu: 9000}}}}
nodes:
  - {name: cp1, address: "${{ node.vars.net.ip }}", role: controlplane, vars: {net: {ip: 192.0.2.11}}}
  - name: worker1
    address: 192.0.2.21
    role: worker
    groups: [jumbo]
    vars: {net: {ip: "${{ node.address }}", link: "a: b"}}
    labels: {rack: "${{ node.vars.rack }}"}`, files{"clusters/a/net.yaml": `mtu: ${{ node.vars.net.mtu }}
link: ${{ node.vars.net.link }}
at: ${{ vars.cidr }} ${{ node.vars.rack }} ${{ vars.rack }}
`}))
	for i, want := range []string{
		"mtu: 1500\nlink: \"eth0\"\nat: \"192.0.2.11/24 r0 the-cluster's\"",
		"mtu: 9000\nlink: \"a: b\"\nat: \"192.0.2.21/24 r1 the-cluster's\"",
	} {
		if got := patchesOf(c.Nodes[i])[0]; got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
	wantJSON(t, []string{c.Nodes[0].Address, c.Nodes[1].Labels["rack"]}, `['192.0.2.11','r1']`)
	var layers []string
	for _, s := range c.Settings("nodes.worker1.vars.net.mtu") {
		layers = append(layers, fmt.Sprint(s.Value, " at ", s.Position.Line))
	}
	wantJSON(t, layers, `['9000 at 6','1500 at 3']`)
}

func TestMistakesInNodeVars(t *testing.T) {
	const label = "\nworkers: {labels: {a: '${{ node.vars.x }}'}}"
	for lines, want := range map[string]string{
		"controlPlanes: {vars: {x: 1}}" + label: `cluster.yaml:2: node "worker1" has no value…node.vars.x`,
		"vars: {x: 1}" + label:                  `node "worker1" has no value…did you mean "vars.x"?`,
		"defaults: {vars: {x: [1]}}" + label:    "cluster.yaml:2…is a list, not a single value",
		"defaults: {vars: [1]}":                 "cluster.yaml:1: node.vars must be a map",
		"name: ${{ node.vars.x }}":              "cluster.yaml:1…has no value here",

		"defaults: {vars: {x: '${{ node.vars.x }}'}}" + label:    "refers to itself",
		"defaults: {vars: {x: 1}, labels: {a: '${{ vars.x }}'}}": `did you mean "node.vars.x"?`,
		"secretVars: vars.yaml\n" + `defaults: {vars: {x: "${{ secrets.password }}"}, ` +
			`installImage: "${{ node.vars.x }}"}`: "a secret cannot be used in node.installImage",
	} {
		t.Run(want, func(t *testing.T) { wantProblems(t, talos(lines), want) })
	}
}

func TestASecretStaysOneThroughNodeVars(t *testing.T) {
	c := load(t, talos(`secretVars: vars.yaml
defaults: {vars: {x: "${{ secrets.password }}"}, sysctls: {a: "${{ node.vars.x }}"}}`))
	if got := c.Nodes[0].Sysctls["a"]; got != "password-MARKER" {
		t.Errorf("the sysctl is %q", got)
	}
	if shown := fmt.Sprint(c.Settings("nodes.cp1")); strings.Contains(shown, "MARKER") {
		t.Errorf("the settings show the secret: %s", shown)
	}
}

func TestNodeVarsCannotGrowPastTheLimit(t *testing.T) {
	lines := "defaults:\n  sysctls: {a: '${{ node.vars.v9 }}'}\n  vars:\n    v0: " + strings.Repeat("x", 100_000) + "\n"
	for i := range 9 {
		lines += fmt.Sprintf("    v%d: %s\n", i+1, strings.Repeat(fmt.Sprintf("${{ node.vars.v%d }}", i), 10))
	}
	wantProblems(t, talos(lines), "past the limit of 256 MiB")
}
