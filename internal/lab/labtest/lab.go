package labtest

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/internal/lab"
)

// Up starts a lab in this process. That costs seconds for each cluster: share it between subtests.
// A test that fails gets the lab's history in its log.
func Up(t testing.TB, options lab.Options) *lab.Lab {
	t.Helper()
	if options.Dir == "" {
		options.Dir = t.TempDir()
	}
	l, err := lab.Up(t.Context(), options)
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the lab's events:\n%s", l.Events.All())
		}
		l.Close()
	})
	return l
}

// Edit merges YAML into the cluster's spec in the working tree: maps merge, null removes, lists replace.
func Edit(t testing.TB, c *lab.Cluster, change string) {
	t.Helper()
	rewrite(t, c, func(spec []byte) []byte { return merge(t, spec, change) })
}

// EditNode merges YAML into a node's entry, which it adds if need be. "null" takes the entry out.
func EditNode(t testing.TB, c *lab.Cluster, name, change string) {
	t.Helper()
	rewrite(t, c, func(spec []byte) []byte {
		var part struct {
			Nodes []json.RawMessage `json:"nodes"`
		}
		check(t, json.Unmarshal(spec, &part))
		i := slices.IndexFunc(part.Nodes, func(entry json.RawMessage) bool {
			var node struct{ Name string }
			check(t, json.Unmarshal(entry, &node))
			return node.Name == name
		})
		if i < 0 {
			i, part.Nodes = len(part.Nodes), append(part.Nodes, merge(t, []byte("{}"), "name: "+name))
		}
		if change == "null" {
			part.Nodes = slices.Delete(part.Nodes, i, i+1)
		} else {
			part.Nodes[i] = merge(t, part.Nodes[i], change)
		}
		nodes, err := json.Marshal(part)
		check(t, err)
		return merge(t, spec, string(nodes))
	})
}

func merge(t testing.TB, document []byte, change string) []byte {
	t.Helper()
	patch, err := yaml.YAMLToJSON([]byte(change))
	check(t, err)
	merged, err := jsonpatch.MergePatch(document, patch)
	check(t, err)
	return merged
}

// rewrite passes the spec through change, as JSON.
func rewrite(t testing.TB, c *lab.Cluster, change func([]byte) []byte) {
	t.Helper()
	path := filepath.Join(c.Lab.Repo, c.SpecPath())
	spec, err := os.ReadFile(path)
	check(t, err)
	spec, err = yaml.YAMLToJSON(spec)
	check(t, err)
	spec, err = yaml.JSONToYAML(change(spec))
	check(t, err)
	check(t, os.WriteFile(path, spec, 0o600))
}
