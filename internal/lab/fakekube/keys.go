package fakekube

import (
	"bytes"
	"maps"
	"path"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	clienttesting "k8s.io/client-go/testing"
)

var storageFormat = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

// folders holds the resources that an API server does not store under their own name.
var folders = map[string]string{"nodes": "minions", "services": "services/specs"}

func keyOf(resource schema.GroupVersionResource, object metav1.Object) string {
	folder, renamed := folders[resource.Resource]
	if !renamed {
		folder = resource.Resource
	}
	return path.Join("/registry", folder, object.GetNamespace(), object.GetName())
}

// Export returns everything as an API server stores it, though not encrypted, and the number of the last write.
func (s *Server) Export() (keys map[string][]byte, revision int64, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys = maps.Clone(s.raw)
	for resource, kind := range s.kinds {
		list, err := s.tracker.List(resource, kind.GroupVersionKind, "")
		if err != nil {
			return nil, 0, err
		}
		err = meta.EachListItem(list, func(object runtime.Object) error {
			var value bytes.Buffer
			object.GetObjectKind().SetGroupVersionKind(kind.GroupVersionKind)
			err := storageFormat.Encode(object, &value)
			keys[keyOf(resource, object.(metav1.Object))] = value.Bytes()
			return err
		})
		if err != nil {
			return nil, 0, err
		}
	}
	return keys, int64(s.version), nil
}

// Import replaces everything, and ends all watches. A value that is no object is kept as it is.
func (s *Server) Import(keys map[string][]byte, revision int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, watcher := range s.watchers {
		watcher.Stop()
	}
	s.tracker = clienttesting.NewObjectTracker(scheme.Scheme, scheme.Codecs.UniversalDecoder())
	s.watchers, s.raw, s.version = nil, map[string][]byte{}, int(revision)
	for key, value := range keys {
		object, kind, err := storageFormat.Decode(value, nil, nil)
		if err != nil {
			s.raw[key] = value
			continue
		}
		resource, _ := meta.UnsafeGuessKindToResource(*kind)
		about := object.(metav1.Object)
		written, _ := strconv.Atoi(about.GetResourceVersion())
		s.version = max(s.version, written)
		if _, err := s.kindOf(resource); err != nil {
			return err
		}
		if err := s.tracker.Create(resource, object, about.GetNamespace()); err != nil {
			return err
		}
	}
	return nil
}

// SetRaw writes a key that is no object's, and deletes it if the value is nil.
func (s *Server) SetRaw(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.version++
	if s.raw[key] = bytes.Clone(value); value == nil {
		delete(s.raw, key)
	}
}

// Raw returns the keys that are no object's.
func (s *Server) Raw() map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.raw)
}
