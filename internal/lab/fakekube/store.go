// Package fakekube is a Kubernetes API without sockets, for tests on virtual time.
// It touches no file and no network.
//
// It adds to client-go's fake what a rollout depends on: conflicts, status subresources,
// graceful deletion, evictions, and server-side apply with its field managers and its dry run.
// It validates and defaults nothing, and binds a claim as it is created.
package fakekube

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

var (
	pods    = corev1.SchemeGroupVersion.WithResource("pods")
	budgets = policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets")
)

// Server holds the objects of one cluster.
type Server struct {
	mu      sync.Mutex
	tracker clienttesting.ObjectTracker
	version int
	// created numbers the UIDs. Unlike version, it never goes back.
	created  int
	kinds    map[schema.GroupVersionResource]kindOf
	raw      map[string][]byte
	watchers []watch.Interface
}

// New returns a server that has no objects.
func New() *Server {
	return &Server{
		tracker: clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder()),
		kinds:   map[schema.GroupVersionResource]kindOf{},
		raw:     map[string][]byte{},
	}
}

func (s *Server) react(action clienttesting.Action) (runtime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	resource, namespace := action.GetResource(), action.GetNamespace()
	switch action := action.(type) {
	case clienttesting.CreateActionImpl:
		if eviction, isEviction := action.Object.(*policyv1.Eviction); isEviction {
			return nil, s.evict(namespace, eviction.Name)
		}
		return s.write(action, action.Object, action.CreateOptions.FieldManager, true)
	case clienttesting.UpdateActionImpl:
		if action.Subresource == "status" {
			return s.update(resource, namespace, action.Object, true)
		}
		return s.write(action, action.Object, action.UpdateOptions.FieldManager, false)
	case clienttesting.DeleteActionImpl:
		return nil, s.delete(action)
	case clienttesting.PatchActionImpl:
		if action.PatchType == types.ApplyPatchType || action.PatchType == types.MergePatchType {
			return s.patch(action)
		}
	case clienttesting.ListActionImpl:
		list, err := s.tracker.List(resource, action.Kind, namespace)
		if list, isPods := list.(*corev1.PodList); isPods {
			list.Items = slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
				return !action.ListRestrictions.Fields.Matches(fields.Set{"spec.nodeName": pod.Spec.NodeName})
			})
		}
		return list, err
	}
	_, reply, err := clienttesting.ObjectReaction(s.tracker)(action)
	return reply, err
}

func (s *Server) delete(action clienttesting.DeleteActionImpl) error {
	stored, err := s.tracker.Get(action.Resource, action.Namespace, action.Name)
	if err != nil {
		return err
	}
	about := stored.(metav1.Object)
	if wanted := action.DeleteOptions.Preconditions; wanted != nil &&
		(ptr.Deref(wanted.UID, about.GetUID()) != about.GetUID() ||
			ptr.Deref(wanted.ResourceVersion, about.GetResourceVersion()) != about.GetResourceVersion()) {
		return apierrors.NewConflict(action.Resource.GroupResource(), action.Name, errors.New("a precondition failed"))
	}
	return s.tracker.Delete(action.Resource, action.Namespace, action.Name)
}

func (s *Server) stamp(object runtime.Object) metav1.Object {
	s.version++
	// A Secret's stringData is only for writing.
	if secret, isSecret := object.(*corev1.Secret); isSecret && len(secret.StringData) > 0 {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		for key, text := range secret.StringData {
			secret.Data[key] = []byte(text)
		}
		secret.StringData = nil
	}
	about := object.(metav1.Object)
	about.SetResourceVersion(fmt.Sprint(s.version))
	return about
}

func (s *Server) create(
	resource schema.GroupVersionResource, namespace string, object runtime.Object,
) (runtime.Object, error) {
	// Export goes by the kinds that are known.
	if _, err := s.kindOf(resource); err != nil {
		return nil, err
	}
	about := s.stamp(object)
	about.SetNamespace(namespace)
	s.created++
	about.SetUID(types.UID(fmt.Sprint(s.created)))
	about.SetCreationTimestamp(metav1.Now())
	about.SetGeneration(1)
	if claim, isClaim := object.(*corev1.PersistentVolumeClaim); isClaim {
		claim.Status.Phase = corev1.ClaimBound
	}
	return object, s.tracker.Create(resource, object, namespace)
}

func field(object runtime.Object, name string) reflect.Value {
	return reflect.ValueOf(object).Elem().FieldByName(name)
}

func (s *Server) update(
	resource schema.GroupVersionResource, namespace string, object runtime.Object, statusOnly bool,
) (runtime.Object, error) {
	about := object.(metav1.Object)
	stored, err := s.tracker.Get(resource, namespace, about.GetName())
	if err != nil {
		return nil, err
	}
	if version := about.GetResourceVersion(); version != "" && version != stored.(metav1.Object).GetResourceVersion() {
		return nil, apierrors.NewConflict(resource.GroupResource(), about.GetName(),
			errors.New("the object has been modified"))
	}
	switch status := field(object, "Status"); {
	case statusOnly:
		field(stored, "Status").Set(status)
		object = stored
	case status.IsValid():
		status.Set(field(stored, "Status"))
		if !equality.Semantic.DeepEqual(field(object, "Spec").Interface(), field(stored, "Spec").Interface()) {
			about.SetGeneration(stored.(metav1.Object).GetGeneration() + 1)
		}
	}
	s.stamp(object)
	return object, s.tracker.Update(resource, object, namespace)
}

// evict spends the pod's disruption budget, and leaves the pod for its kubelet to end.
func (s *Server) evict(namespace, name string) error {
	stored, err := s.tracker.Get(pods, namespace, name)
	if err != nil || stored.(*corev1.Pod).DeletionTimestamp != nil {
		return err
	}
	pod := stored.(*corev1.Pod)
	list, err := s.tracker.List(budgets, policyv1.SchemeGroupVersion.WithKind("PodDisruptionBudget"), namespace)
	if err != nil {
		return err
	}
	for _, budget := range list.(*policyv1.PodDisruptionBudgetList).Items {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		if err != nil || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if budget.Status.DisruptionsAllowed--; budget.Status.DisruptionsAllowed < 0 {
			return apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		}
		if _, err := s.update(budgets, namespace, &budget, true); err != nil {
			return err
		}
	}
	pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(30 * time.Second)))
	_, err = s.update(pods, namespace, pod, false)
	return err
}
