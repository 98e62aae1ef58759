package objects

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Definition is a CRD without its schemas.
type Definition struct {
	Kind       schema.GroupKind
	Namespaced bool
	// Listed holds every version, and Served those that clients may use.
	Listed, Served []string
	// Storage is the version that is written now. Stored are those that etcd may still hold.
	Storage string
	Stored  []string
}

// Define reads a CRD.
func Define(crd *unstructured.Unstructured) Definition {
	text := func(path ...string) string {
		value, _, _ := unstructured.NestedString(crd.Object, path...)
		return value
	}
	definition := Definition{
		Kind:       schema.GroupKind{Group: text("spec", "group"), Kind: text("spec", "names", "kind")},
		Namespaced: text("spec", "scope") == "Namespaced",
	}
	definition.Stored, _, _ = unstructured.NestedStringSlice(crd.Object, "status", "storedVersions")
	list, _, _ := unstructured.NestedFieldNoCopy(crd.Object, "spec", "versions")
	versions, _ := list.([]any)
	for _, item := range versions {
		version, _ := item.(map[string]any)
		name, _ := version["name"].(string)
		definition.Listed = append(definition.Listed, name)
		if version["served"] == true {
			definition.Served = append(definition.Served, name)
		}
		if version["storage"] == true {
			definition.Storage = name
		}
	}
	return definition
}
