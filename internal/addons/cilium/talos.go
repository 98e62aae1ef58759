package cilium

import (
	"cmp"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// staysOn reports whether a switch that is generated as true is still so after a node's patches.
// The rendered config cannot be asked, since the Job is part of it.
func staysOn(c *clusters.Cluster, node clusters.Node, path string) bool {
	value, field := talosdoc.PatchesOf(c, node).At(path)
	return field == "" || yamlnode.True(value)
}

func patchedPort(c *clusters.Cluster, node clusters.Node, path, standard string) string {
	value, _ := talosdoc.PatchesOf(c, node).At(path)
	return cmp.Or(yamlnode.Text(value), standard)
}
