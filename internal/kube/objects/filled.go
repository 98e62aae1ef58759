package objects

import (
	"encoding/base64"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	clusterRole = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}
	apiService  = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
	job         = schema.GroupKind{Group: "batch", Kind: "Job"}
)

// dropPlaceholders removes what a manifest only holds the place of. Applying it would undo a
// controller's work, and that work would show as drift.
func dropPlaceholders(object *unstructured.Unstructured) {
	switch ref := Ref(object); {
	case Is(ref, clusterRole) && object.Object["aggregationRule"] != nil:
		delete(object.Object, "rules")
	case Is(ref, CRD):
		dropBlankCA(object.Object, "spec", "conversion", "webhook", "clientConfig")
	case Is(ref, apiService):
		dropBlankCA(object.Object, "spec")
	case ref.Group == "admissionregistration.k8s.io":
		webhooks, _ := object.Object["webhooks"].([]any)
		for _, item := range webhooks {
			webhook, _ := item.(map[string]any)
			dropBlankCA(webhook, "clientConfig")
		}
	}
}

func dropBlankCA(fields map[string]any, path ...string) {
	path = append(path, "caBundle")
	encoded, _, _ := unstructured.NestedString(fields, path...)
	if bundle, err := base64.StdEncoding.DecodeString(encoded); err == nil && strings.TrimSpace(string(bundle)) == "" {
		unstructured.RemoveNestedField(fields, path...)
	}
}

// Expires reports whether the cluster deletes the object once it has done its work.
func Expires(object *unstructured.Unstructured) bool {
	ttl, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "ttlSecondsAfterFinished")
	return Is(Ref(object), job) && ttl != nil
}
