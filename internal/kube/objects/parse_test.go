package objects_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
)

func TestManifestsAsPeopleSaveThem(t *testing.T) {
	const clean = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    one\n    ---\n    two\n"
	want, err := objects.Parse([]byte(clean))
	if err != nil {
		t.Fatal(err)
	}
	const flow = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, ` +
		`"data": {"text": "one\n---\ntwo\n"}}`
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

func configMap(name, data string) string {
	return "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: " + name + "}, data: {" + data + "}}\n"
}

func parseOne(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	parsed, err := objects.Parse([]byte(text))
	if err != nil || len(parsed) != 1 {
		t.Fatalf("got %d objects, %v, from %s", len(parsed), err, text)
	}
	return parsed[0]
}

func TestValuesAreKubectls(t *testing.T) {
	object := parseOne(t, configMap("a", `x: &x {mode: 0644}, more: {<<: *x, enabled: yes, key: 1, key: 2}`))
	want := map[string]any{"mode": int64(420), "enabled": true, "key": int64(2)}
	if got, _, _ := unstructured.NestedMap(object.Object, "data", "more"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestTheLimitsAreThoseOfTheWholeFile(t *testing.T) {
	// Kubectl's library counts values, and would let a few aliases of one long text through.
	forty := configMap("a", "a: &a "+strings.Repeat("x", 1<<18)+", b: ["+strings.Repeat("*a,", 160)+"]")
	for text, want := range map[string]string{
		forty + forty: "line 4: with its aliases expanded",
		"\n" + configMap("a", "a: "+strings.Repeat("[", 200)+strings.Repeat("]", 200)): "line 3: nesting is deeper",
	} {
		if _, err := objects.Parse([]byte(text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWhatWouldShowAsDriftIsTidied(t *testing.T) {
	const hook = "apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, "
	const role = "apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, "
	for _, c := range []struct{ head, written, want string }{
		{"apiVersion: v1, kind: Secret, ", "data: {a: eA==, b: eA==}, stringData: {b: z}", "data: {a: eA==, b: eg==}"},
		{role, "aggregationRule: {}, rules: []", "aggregationRule: {}"},
		{role, "rules: []", "rules: []"},
		{hook, "webhooks: [{clientConfig: {caBundle: Cg==}}]", "webhooks: [{clientConfig: {}}]"},
		{hook, "webhooks: [{clientConfig: {caBundle: eA==}}]", "webhooks: [{clientConfig: {caBundle: eA==}}]"},
	} {
		head := "{metadata: {name: a}, " + c.head
		var want map[string]any
		if err := yaml.Unmarshal([]byte(head+c.want+"}"), &want); err != nil {
			t.Fatal(err)
		}
		if got := parseOne(t, head+c.written+"}").Object; !reflect.DeepEqual(got, want) {
			t.Errorf("%s became %v", c.written, got)
		}
	}
}
