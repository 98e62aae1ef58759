package clusters_test

import (
	"errors"
	"fmt"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func ExampleLoad() {
	// For a checkout, use os.DirFS.
	fleet := fstest.MapFS{
		"clusters/edge/token.yaml": {Data: []byte("token: only-an-example\n")},
		"clusters/edge/cluster.yaml": {Data: []byte(`apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.33.7+k3s1, secrets: token.yaml}
defaults:
  labels: {site: "${{ cluster.name }}"}
nodes:
  - {name: server1, address: 192.0.2.11, role: controlplane}
  - {name: agent1, address: 192.0.2.21, role: worker}
`)},
	}
	c, err := clusters.Load(fleet, "edge", clusters.Options{})
	if problems, invalid := errors.AsType[clusters.Problems](err); invalid {
		fmt.Println(problems)
		return
	}
	for _, node := range c.Nodes {
		fmt.Println(node.Name, node.Role, node.Labels, c.Position("nodes."+node.Name))
	}
	for _, warning := range c.Warnings {
		fmt.Println(warning.Position, warning.Message)
	}
	// Output:
	// server1 controlplane map[site:edge] clusters/edge/cluster.yaml:7
	// agent1 worker map[site:edge] clusters/edge/cluster.yaml:8
	// clusters/edge/token.yaml:1 the secrets are not encrypted
}
