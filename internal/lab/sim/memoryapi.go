package sim

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// MemoryAPI stands in for an API server where a benchmark needs a hundred of them. It stores
// and watches the kinds that a live config change involves, and validates and authorizes nothing.
type MemoryAPI struct {
	// Visits counts the requests of clients other than the lab itself.
	Visits atomic.Int64

	server *http.Server
	store  *memoryStore
	keys   rawKeys
}

// memoryKinds maps an API group's path to its resources and their kinds.
var memoryKinds = map[string]map[string]string{
	"/api/v1": {
		"nodes": "Node", "namespaces": "Namespace", "pods": "Pod", "configmaps": "ConfigMap",
		"secrets": "Secret", "serviceaccounts": "ServiceAccount",
		"persistentvolumeclaims": "PersistentVolumeClaim", "persistentvolumes": "PersistentVolume",
	},
	"/apis/apps/v1": {
		"daemonsets": "DaemonSet", "deployments": "Deployment", "statefulsets": "StatefulSet",
	},
	"/apis/batch/v1":               {"jobs": "Job"},
	"/apis/coordination.k8s.io/v1": {"leases": "Lease"},
	"/apis/policy/v1":              {"poddisruptionbudgets": "PodDisruptionBudget"},
}

// StartMemoryAPI is StartKubernetes with a MemoryAPI in place of the real programs.
func StartMemoryAPI(dir string, subnet *Subnet, ca KeyPair) (*Kubernetes, error) {
	k, err := newKubernetes(dir, subnet, ca)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.LoadX509KeyPair(filepath.Join(dir, "server.crt"), filepath.Join(dir, "server.key"))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", k.Address)
	if err != nil {
		return nil, err
	}
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(ca.Cert)
	k.Memory = &MemoryAPI{store: newMemoryStore()}
	k.Memory.server = &http.Server{
		Handler: k.Memory, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{
			Certificates: []tls.Certificate{certificate}, ClientCAs: clients,
			ClientAuth: tls.RequireAndVerifyClientCert,
		},
	}
	go func() { _ = k.Memory.server.ServeTLS(listener, "", "") }()
	return k, nil
}

func (m *MemoryAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.TLS.PeerCertificates[0].Subject.CommonName != adminName {
		m.Visits.Add(1)
	}
	w.Header().Set("Content-Type", "application/json")
	var reply any
	var err error
	switch target, isObject := parseTarget(r.URL); {
	case !isObject:
		reply, err = discover(r.URL.Path)
	case r.URL.Query().Has("watch"):
		m.store.watch(r.Context(), target, r.URL.Query().Get("resourceVersion"), func(event any) {
			_ = json.NewEncoder(w).Encode(event)
		}, w.(http.Flusher).Flush)
		return
	default:
		reply, err = m.act(r, target)
	}
	if err != nil {
		failure, known := errors.AsType[*apierrors.StatusError](err)
		if !known {
			failure = apierrors.NewBadRequest(err.Error())
		}
		failure.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		w.WriteHeader(int(failure.ErrStatus.Code))
		reply = failure.ErrStatus
	}
	_ = json.NewEncoder(w).Encode(reply)
}

func (m *MemoryAPI) act(r *http.Request, at target) (any, error) {
	body, err := io.ReadAll(r.Body)
	switch {
	case err != nil:
		return nil, err
	case r.Method == http.MethodGet && at.name == "":
		return m.store.list(at), nil
	case r.Method == http.MethodGet:
		return m.store.get(at)
	case r.Method == http.MethodDelete:
		return m.store.remove(at)
	case r.Method == http.MethodPatch:
		return m.store.patch(at, body)
	}
	// Typed clients send protobuf.
	typed, kind, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	if object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err != nil {
		return nil, err
	}
	object.SetGroupVersionKind(*kind)
	return m.store.put(at, object, r.Method == http.MethodPost)
}

// parseTarget reads GROUP[/namespaces/NAMESPACE]/RESOURCE[/NAME[/status]].
func parseTarget(address *url.URL) (target, bool) {
	for group, kinds := range memoryKinds {
		rest, found := strings.CutPrefix(address.Path, group+"/")
		if !found {
			continue
		}
		at, parts := target{apiVersion: apiVersionOf(group)}, strings.Split(rest, "/")
		if len(parts) > 2 && parts[0] == "namespaces" {
			at.namespace, parts = parts[1], parts[2:]
		}
		at.kind = kinds[parts[0]]
		if len(parts) > 1 {
			at.name = parts[1]
		}
		var err error
		at.selector, err = labels.Parse(address.Query().Get("labelSelector"))
		if err == nil {
			at.fields, err = fields.ParseSelector(address.Query().Get("fieldSelector"))
		}
		return at, at.kind != "" && err == nil
	}
	return target{}, false
}

func apiVersionOf(group string) string {
	return strings.TrimPrefix(strings.TrimPrefix(group, "/api/"), "/apis/")
}

func discover(path string) (any, error) {
	switch {
	case path == "/readyz":
		return "ok", nil
	case path == "/api":
		return metav1.APIVersions{Versions: []string{"v1"}}, nil
	case path == "/apis":
		var list metav1.APIGroupList
		for group := range memoryKinds {
			if name, version, named := strings.Cut(apiVersionOf(group), "/"); named {
				only := metav1.GroupVersionForDiscovery{GroupVersion: apiVersionOf(group), Version: version}
				list.Groups = append(list.Groups, metav1.APIGroup{
					Name: name, Versions: []metav1.GroupVersionForDiscovery{only}, PreferredVersion: only,
				})
			}
		}
		return list, nil
	case memoryKinds[path] != nil:
		list := metav1.APIResourceList{GroupVersion: apiVersionOf(path)}
		for name, kind := range memoryKinds[path] {
			namespaced := kind != "Node" && kind != "Namespace" && kind != "PersistentVolume"
			list.APIResources = append(list.APIResources,
				metav1.APIResource{Name: name, Kind: kind, Namespaced: namespaced})
		}
		return list, nil
	default:
		return nil, target{name: path}.notFound()
	}
}
