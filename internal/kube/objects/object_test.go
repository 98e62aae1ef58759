package objects_test

import (
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
)

func TestOwnerOf(t *testing.T) {
	type marks = map[string]string
	type meta = metav1.ObjectMeta
	byHelm, release := marks{"app.kubernetes.io/managed-by": "Helm"}, marks{"meta.helm.sh/release-name": "web"}
	manager := func(subresource string) meta {
		return meta{
			ManagedFields: []metav1.ManagedFieldsEntry{{Manager: "argocd-controller", Subresource: subresource}},
		}
	}
	for name, c := range map[string]struct {
		live, wanted meta
		owner        string
	}{
		"nobody":             {},
		"a release":          {live: meta{Annotations: release}, owner: "Helm (web)"},
		"a bare label":       {live: meta{Labels: byHelm}, owner: "Helm"},
		"helm template":      {live: meta{Labels: byHelm}, wanted: meta{Labels: byHelm}},
		"ours by now":        {live: meta{Labels: byHelm, Annotations: marks{objects.Managed: "true"}}},
		"a field manager":    {live: manager(""), owner: "Argo CD"},
		"only of the status": {live: manager("status")},
		"Flux's release": {
			live: meta{Annotations: release, Labels: marks{"helm.toolkit.fluxcd.io/name": "hr"}}, owner: "Flux (hr)",
		},
	} {
		if got := objects.OwnerOf(&c.live, &c.wanted).String(); got != c.owner {
			t.Errorf("%s: got %q, want %q", name, got, c.owner)
		}
	}
}

func TestContentLeavesOutBookkeepingAndChangesNothing(t *testing.T) {
	live := parseOne(t, configMap("a", "k: v"))
	want := live.DeepCopy().Object
	live.SetAnnotations(map[string]string{objects.Managed: "true"})
	live.SetUID("1")
	before := live.DeepCopy()
	if got := objects.Content(live); !reflect.DeepEqual(got, want) || !reflect.DeepEqual(live, before) {
		t.Errorf("got %v from %v", got, live)
	}
}

func TestWithinDropsDefaultsAndKeepsExtraItems(t *testing.T) {
	data := func(text string) any { return parseOne(t, configMap("a", text)).Object["data"] }
	got := objects.Within(data("a: 1, b: 2, l: [{c: 3, d: 4}, {e: 5}]"), data("a: 9, gone: 1, l: [{c: 9}]"))
	if want := data("a: 1, l: [{c: 3}, {e: 5}]"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestDefine(t *testing.T) {
	crd := parseOne(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a},
  spec: {group: g, names: {kind: A}, scope: Namespaced,
    versions: [{name: v1, served: false}, {name: v2, served: true, storage: true}]}}`)
	if err := unstructured.SetNestedStringSlice(crd.Object, []string{"v1"}, "status", "storedVersions"); err != nil {
		t.Fatal(err)
	}
	want := objects.Definition{
		Kind: schema.GroupKind{Group: "g", Kind: "A"}, Namespaced: true,
		Listed: []string{"v1", "v2"}, Served: []string{"v2"}, Storage: "v2", Stored: []string{"v1"},
	}
	if got := objects.Define(crd); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
