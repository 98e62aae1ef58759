package addons

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
)

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	const clean = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    one\n    ---\n    two\n"
	want, err := objects.Parse([]byte(clean))
	check(t, err)
	const flow = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"text": "one\n---\ntwo\n"}}`
	for name, text := range map[string]string{
		"CRLF":       strings.ReplaceAll("---\n"+clean+"---\n", "\n", "\r\n"),
		"CR":         strings.ReplaceAll("---\n---\n"+clean, "\n", "\r"),
		"BOM":        "\ufeff---\n" + clean,
		"separators": "# a comment\n--- # another\n\n---\n" + clean + "...\n---\n",
		"JSON":       flow,
		"list":       `{"apiVersion": "v1", "kind": "List", "items": [` + flow + `]}`,
		"export": strings.Replace(clean, "  name: a\n", "  name: a\n  uid: x\n  resourceVersion: '7'\n  labels:\n",
			1) + "status: {}\n",
	} {
		if got, err := objects.Parse([]byte(text)); err != nil || objects.Digest(got) != objects.Digest(want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestBadManifests(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                      "line 1: the manifest holds no object",
		"\n<!DOCTYPE html><html>":          "HTML page",
		configMap("a", "") + "{kind: Pod}": "line 2: more text follows",
		"apiVersion: v1\nkind: Namespace\nmetadata: {name: a}\napiVersion: v1\nkind: Namespace\n" +
			"metadata: {name: b}": `line 4: "apiVersion" is set twice`,
		"404: Not Found":                          "needs apiVersion and kind",
		configMap("a", "") + "---\n\na: b: c\n":   "line 5: invalid YAML",
		configMap("a", "") + "---\n- MARKER\n":    "line 4: not a Kubernetes object",
		configMap("a", "key: {{ MARKER }}"):       "line 2: invalid YAML",
		configMap("a", "key: *MARKER"):            "line 2: invalid YAML",
		configMap("a, labels: {tier: 1}", ""):     "metadata.labels.tier is not a string",
		configMap("a, namespace: 2024", ""):       "namespace needs quotes",
		"{apiVersion: v1, kind: Pod, spec: {}}":   "has no metadata.name",
		"{apiVersion: v1, kind: List, items: []}": "holds no object",
	} {
		_, err := objects.Parse([]byte(text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "MARKER") {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
