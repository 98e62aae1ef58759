package sim

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
)

// target is what a request to a MemoryAPI is about.
type target struct {
	apiVersion, kind, namespace, name string
	selector                          labels.Selector
	fields                            fields.Selector
}

func (t target) key() [3]string                 { return [3]string{t.kind, t.namespace, t.name} }
func (t target) resource() schema.GroupResource { return schema.GroupResource{Resource: t.kind} }
func (t target) notFound() error                { return apierrors.NewNotFound(t.resource(), t.name) }

func (t target) matches(object *unstructured.Unstructured) bool {
	if object.GetKind() != t.kind || (t.namespace != "" && object.GetNamespace() != t.namespace) {
		return false
	}
	values := fields.Set{}
	for _, wanted := range t.fields.Requirements() {
		values[wanted.Field], _, _ = unstructured.NestedString(object.Object, strings.Split(wanted.Field, ".")...)
	}
	return t.fields.Matches(values) && t.selector.Matches(labels.Set(object.GetLabels()))
}

type memoryEvent struct {
	Type   watch.EventType            `json:"type"`
	Object *unstructured.Unstructured `json:"object"`
}

// memoryStore holds a MemoryAPI's objects. A stored object is replaced, never changed.
type memoryStore struct {
	mu      sync.Mutex
	objects map[[3]string]*unstructured.Unstructured
	version int
	// events holds every change but those to Leases, which nobody watches and which never end.
	events  []memoryEvent
	changed chan struct{}
}

func newMemoryStore() *memoryStore {
	return &memoryStore{objects: map[[3]string]*unstructured.Unstructured{}, version: 1, changed: make(chan struct{})}
}

func (s *memoryStore) get(at target) (*unstructured.Unstructured, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if object := s.objects[at.key()]; object != nil {
		return object, nil
	}
	return nil, at.notFound()
}

func (s *memoryStore) list(at target) *unstructured.UnstructuredList {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion(at.apiVersion)
	list.SetKind(at.kind + "List")
	list.SetResourceVersion(strconv.Itoa(s.version))
	for _, object := range s.objects {
		if at.matches(object) {
			list.Items = append(list.Items, *object)
		}
	}
	return list
}

func (s *memoryStore) put(
	at target, object *unstructured.Unstructured, create bool,
) (*unstructured.Unstructured, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if object.GetName() == "" {
		object.SetName(object.GetGenerateName() + strconv.Itoa(s.version))
	}
	object.SetNamespace(at.namespace)
	at.name = object.GetName()
	stored, change := s.objects[at.key()], watch.Modified
	switch {
	case create && stored != nil:
		return nil, apierrors.NewAlreadyExists(at.resource(), at.name)
	case create:
		change = watch.Added
		object.SetUID(uuid.NewUUID())
		object.SetCreationTimestamp(metav1.Now())
	case stored == nil:
		return nil, at.notFound()
	case object.GetResourceVersion() != stored.GetResourceVersion():
		return nil, apierrors.NewConflict(at.resource(), at.name, errors.New("the object has been modified"))
	}
	s.objects[at.key()] = object
	s.publish(change, object)
	return object, nil
}

// patch takes every patch for a merge patch.
func (s *memoryStore) patch(at target, patch []byte) (*unstructured.Unstructured, error) {
	stored, err := s.get(at)
	if err != nil {
		return nil, err
	}
	text, err := stored.MarshalJSON()
	if err == nil {
		text, err = jsonpatch.MergePatch(text, patch)
	}
	patched := &unstructured.Unstructured{}
	if err = errors.Join(err, patched.UnmarshalJSON(text)); err != nil {
		return nil, err
	}
	return s.put(at, patched, false)
}

func (s *memoryStore) remove(at target) (*unstructured.Unstructured, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.objects[at.key()]
	if stored == nil {
		return nil, at.notFound()
	}
	delete(s.objects, at.key())
	s.publish(watch.Deleted, stored.DeepCopy())
	return stored, nil
}

func (s *memoryStore) publish(change watch.EventType, object *unstructured.Unstructured) {
	s.version++
	object.SetResourceVersion(strconv.Itoa(s.version))
	if object.GetKind() != "Lease" {
		s.events = append(s.events, memoryEvent{change, object})
		close(s.changed)
		s.changed = make(chan struct{})
	}
}

// watch sends the changes after a resource version, until ctx ends.
func (s *memoryStore) watch(ctx context.Context, at target, after string, send func(any), flush func()) {
	since, _ := strconv.Atoi(after)
	for seen := 0; ; {
		s.mu.Lock()
		events, changed := s.events[seen:], s.changed
		s.mu.Unlock()
		seen += len(events)
		for _, event := range events {
			version, _ := strconv.Atoi(event.Object.GetResourceVersion())
			if version > since && at.matches(event.Object) {
				send(event)
			}
		}
		flush()
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}
