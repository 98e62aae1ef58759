package fakekube

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// unnamed is the field manager of a request that names none. A real server takes the user agent.
const unnamed = "unnamed"

// untracked resources are written all the time and never applied, so their fields are not worth the time.
// The same goes for the Secrets of the history.
var untracked = []string{"nodes", "pods", "leases"}

var typeConverter = sync.OnceValue(func() managedfields.TypeConverter {
	return applyconfigurations.NewTypeConverter(scheme.Scheme)
})

// kindOf is one resource's kind, with the API server's own bookkeeping of who set which field.
type kindOf struct {
	schema.GroupVersionKind
	fields *managedfields.FieldManager
}

func (s *Server) kindOf(resource schema.GroupVersionResource) (kind kindOf, err error) {
	if known, ok := s.kinds[resource]; ok {
		return known, nil
	}
	if kind.GroupVersionKind, err = builtInKinds().KindFor(resource); err != nil {
		return kind, err
	}
	kind.fields, err = managedfields.NewDefaultFieldManager(typeConverter(), scheme.Scheme, scheme.Scheme,
		scheme.Scheme, kind.GroupVersionKind, kind.GroupVersion(), "", nil)
	if err == nil {
		s.kinds[resource] = kind
	}
	return kind, err
}

// stored returns an object with its kind filled in. If it does not exist, it is the kind's empty one.
func (s *Server) stored(
	resource schema.GroupVersionResource, namespace, name string,
) (_ runtime.Object, _ kindOf, exists bool, _ error) {
	kind, err := s.kindOf(resource)
	if err != nil {
		return nil, kind, false, err
	}
	object, missing := s.tracker.Get(resource, namespace, name)
	if missing != nil {
		if object, err = scheme.Scheme.New(kind.GroupVersionKind); err != nil {
			return nil, kind, false, err
		}
	}
	object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
	return object, kind, missing == nil, nil
}

// write creates or updates an object, and gives the fields that this changes to the manager.
func (s *Server) write(
	action clienttesting.Action, object runtime.Object, manager string, create bool,
) (_ runtime.Object, err error) {
	resource, namespace := action.GetResource(), action.GetNamespace()
	isRun := strings.HasPrefix(object.(metav1.Object).GetName(), kube.RunPrefix)
	if !isRun && !slices.Contains(untracked, resource.Resource) {
		old, kind, _, err := s.stored(resource, namespace, object.(metav1.Object).GetName())
		if err != nil {
			return nil, err
		}
		object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
		if object, err = kind.fields.Update(old, object, cmp.Or(manager, unnamed)); err != nil {
			return nil, err
		}
	}
	if create {
		return s.create(resource, namespace, object)
	}
	return s.update(resource, namespace, object, false)
}

// patch takes a server-side apply or a merge patch.
func (s *Server) patch(action clienttesting.PatchActionImpl) (runtime.Object, error) {
	old, kind, exists, err := s.stored(action.Resource, action.Namespace, action.Name)
	switch {
	case err != nil:
		return nil, err
	case action.PatchType == types.ApplyPatchType:
		return s.apply(action, kind, old, exists)
	case !exists:
		return nil, apierrors.NewNotFound(action.Resource.GroupResource(), action.Name)
	}
	text, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	if text, err = jsonpatch.MergePatch(text, action.Patch); err != nil {
		return nil, err
	}
	patched, err := runtime.Decode(scheme.Codecs.UniversalDeserializer(), text)
	if err != nil {
		return nil, err
	}
	if slices.Contains(action.PatchOptions.DryRun, metav1.DryRunAll) {
		return patched, nil
	}
	if action.Subresource == "status" {
		return s.update(action.Resource, action.Namespace, patched, true)
	}
	return s.write(action, patched, action.PatchOptions.FieldManager, false)
}

func (s *Server) apply(
	action clienttesting.PatchActionImpl, kind kindOf, old runtime.Object, exists bool,
) (runtime.Object, error) {
	wanted, options := &unstructured.Unstructured{}, action.PatchOptions
	if err := wanted.UnmarshalJSON(action.Patch); err != nil {
		return nil, err
	}
	force := options.Force != nil && *options.Force
	object, err := kind.fields.Apply(old.DeepCopyObject(), wanted, options.FieldManager, force)
	if err != nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
	switch {
	case slices.Contains(options.DryRun, metav1.DryRunAll):
		return object, nil
	case !exists:
		return s.create(action.Resource, action.Namespace, object)
	case equality.Semantic.DeepEqual(old, object):
		return old, nil
	}
	return s.update(action.Resource, action.Namespace, object, false)
}
