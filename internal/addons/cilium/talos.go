package cilium

import (
	"bytes"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// patched returns the scalar that a node's patches leave at a dotted path of the main Talos
// document, or fallback. The rendered config cannot be asked, since the Job is part of it.
func patched(node clusters.Node, path, fallback string) string {
	result := fallback
	for _, patch := range node.Patches {
		decoder := yaml.NewDecoder(bytes.NewReader(patch.YAML))
		for {
			var document any
			if decoder.Decode(&document) != nil {
				break
			}
			if value := setBy(document, path); value != "" {
				result = value
			}
		}
	}
	return result
}

// setBy reads one document: a strategic merge patch, or a list of JSON6902 operations.
func setBy(document any, path string) string {
	if tree, ok := document.(map[string]any); ok {
		return Values(tree).Text(path)
	}
	operations, _ := document.([]any)
	result := ""
	for _, item := range operations {
		operation, _ := item.(map[string]any)
		target := strings.ReplaceAll(strings.TrimPrefix(fmt.Sprint(operation["path"]), "/"), "/", ".")
		if rest, below := strings.CutPrefix(path, target); below && operation["op"] != "test" {
			if value := Values(operation).Text("value" + rest); value != "" {
				result = value
			}
		}
	}
	return result
}
