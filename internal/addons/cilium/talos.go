package cilium

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// staysOn reports whether a switch that is generated as true is still so after a node's patches.
func staysOn(node clusters.Node, path string) bool {
	value, touched := patched(node, path)
	return !touched || yamlnode.True(value)
}

func patchedPort(node clusters.Node, path, standard string) string {
	value, _ := patched(node, path)
	return cmp.Or(yamlnode.Text(value), standard)
}

// patched returns what a node's patches leave at a dotted path of the main Talos document, which is nil
// if they delete it. The rendered config cannot be asked, since the Job is part of it.
func patched(node clusters.Node, path string) (value *yamlnode.Node, touched bool) {
	keys := strings.Split(path, ".")
	for _, patch := range node.Patches {
		// Rendering reports a patch that cannot be read.
		documents, _ := yamlnode.Read(patch.YAML)
		for _, document := range documents {
			leaves := leftByMerge
			if yamlnode.IsList(document) {
				leaves = leftByOperations
			}
			if left, touches := leaves(document, keys); touches {
				value, touched = left, true
			}
		}
	}
	return value, touched
}

// leftByMerge reads a strategic merge patch.
func leftByMerge(patch *yamlnode.Node, keys []string) (value *yamlnode.Node, touched bool) {
	value = patch
	for _, key := range keys {
		if value = yamlnode.Get(value, key); yamlnode.Text(value, "$patch") == "delete" {
			return nil, true
		}
	}
	return value, value != nil
}

// leftByOperations reads a JSON6902 patch. An operation on a parent takes all that was below it away.
func leftByOperations(patch *yamlnode.Node, keys []string) (value *yamlnode.Node, touched bool) {
	for _, operation := range yamlnode.Items(patch) {
		target := strings.Split(yamlnode.Text(operation, "path"), "/")[1:]
		covers := len(target) <= len(keys) && slices.Equal(target, keys[:len(target)])
		if covers && slices.Contains([]string{"add", "replace", "remove"}, yamlnode.Text(operation, "op")) {
			value, touched = yamlnode.Get(yamlnode.Get(operation, "value"), keys[len(target):]...), true
		}
	}
	return value, touched
}
