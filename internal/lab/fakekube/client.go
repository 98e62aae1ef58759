package fakekube

import (
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// Interceptor decides whether a request arrives, by calling send, and what its sender hears.
// It runs under the client's lock, so it must not wait.
type Interceptor func(action clienttesting.Action, send func() error) error

// listKinds holds what a dynamic client can list.
var listKinds = map[schema.GroupVersionResource]string{
	{Version: "v1", Resource: "persistentvolumeclaims"}: "PersistentVolumeClaimList",
	{Version: "v1", Resource: "persistentvolumes"}:      "PersistentVolumeList",

	// The server has no custom resources, and answers for these that they are not found.
	{Group: "helm.cattle.io", Version: "v1", Resource: "helmcharts"}: "HelmChartList",
	{Group: "upgrade.cattle.io", Version: "v1", Resource: "plans"}:   "PlanList",
}

// Client returns a new client. The interceptor may be nil.
func (s *Server) Client(intercept Interceptor) *kube.Client {
	through := func(react func(clienttesting.Action) (runtime.Object, error)) clienttesting.ReactionFunc {
		return func(action clienttesting.Action) (_ bool, reply runtime.Object, err error) {
			send := func() (err error) {
				reply, err = react(action)
				return err
			}
			if intercept == nil {
				err = send()
			} else {
				err = intercept(action, send)
			}
			if err != nil {
				return true, nil, err
			}
			return true, reply, nil
		}
	}
	typed := fake.NewSimpleClientset()
	typed.PrependReactor("*", "*", through(s.react))
	typed.PrependWatchReactor("*", s.watch)
	untyped := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), listKinds)
	untyped.PrependReactor("*", "*", through(s.reactUntyped))
	return &kube.Client{Typed: typed, Dynamic: untyped, Mapper: builtInKinds()}
}

func (s *Server) watch(action clienttesting.Action) (bool, watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// With options, the tracker first sends what exists: nothing is lost between a list and its watch.
	watcher, err := s.tracker.Watch(action.GetResource(), action.GetNamespace(), metav1.ListOptions{})
	if err == nil {
		s.watchers = append(s.watchers, watcher)
	}
	return true, watcher, err
}

// reactUntyped serves a dynamic client from the same typed objects.
func (s *Server) reactUntyped(action clienttesting.Action) (runtime.Object, error) {
	kind, err := builtInKinds().KindFor(action.GetResource())
	if err != nil {
		return nil, apierrors.NewNotFound(action.GetResource().GroupResource(), "")
	}
	switch sent := action.(type) {
	case clienttesting.CreateActionImpl:
		sent.Object, err = scheme.Scheme.ConvertToVersion(sent.Object, kind.GroupVersion())
		action = sent
	case clienttesting.UpdateActionImpl:
		sent.Object, err = scheme.Scheme.ConvertToVersion(sent.Object, kind.GroupVersion())
		action = sent
	case clienttesting.ListActionImpl:
		sent.Kind = kind
		action = sent
	}
	if err != nil {
		return nil, err
	}
	object, err := s.react(action)
	if err != nil || object == nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(kind)
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if _, isList := content["items"]; isList {
		items, _ := content["items"].([]any)
		for _, item := range items {
			(&unstructured.Unstructured{Object: item.(map[string]any)}).SetGroupVersionKind(kind)
		}
		content["kind"], content["items"] = kind.Kind+"List", append([]any{}, items...)
	}
	return &unstructured.Unstructured{Object: content}, err
}

// mapper knows the kinds that the lab's own manifests have.
type mapper struct{ meta.RESTMapper }

func (mapper) Reset() {}

var builtInKinds = sync.OnceValue(func() mapper {
	return mapper{
		testrestmapper.TestOnlyStaticRESTMapper(scheme.Scheme, schema.GroupVersion{Version: "v1"},
			schema.GroupVersion{Group: "apps", Version: "v1"},
			schema.GroupVersion{Group: meta.AnyGroup, Version: "v1"}),
	}
})
