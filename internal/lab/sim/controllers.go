package sim

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// controllers stands in for the kubelets and, unless real ones run, the scheduler and the controller
// manager. Each pass reads caches that may be behind, so each write must be harmless when repeated.
type controllers struct {
	cluster *Cluster
	client  kubernetes.Interface
	wake    chan struct{}
	synced  []cache.InformerSynced
	// failed asks for another pass soon.
	failed bool

	nodes        func() []*corev1.Node
	pods         func() []*corev1.Pod
	namespaces   func() []*corev1.Namespace
	daemonSets   func() []*appsv1.DaemonSet
	deployments  func() []*appsv1.Deployment
	statefulSets func() []*appsv1.StatefulSet
	budgets      func() []*policyv1.PodDisruptionBudget

	kubelets    map[string]Kubelet
	memory      map[string]*kubeletMemory
	nodeClients map[string]kubernetes.Interface
}

func runControllers(ctx context.Context, cluster *Cluster) {
	ctx = klog.NewContext(ctx, klog.Logger{})
	client := cluster.Kube.Typed
	c := &controllers{
		cluster: cluster, client: client, wake: make(chan struct{}, 1), memory: cluster.memory,
		nodeClients: map[string]kubernetes.Interface{},
	}
	c.nodes = follow(ctx, c, &corev1.Node{}, client.CoreV1().Nodes())
	c.pods = follow(ctx, c, &corev1.Pod{}, client.CoreV1().Pods(""))
	c.daemonSets = follow(ctx, c, &appsv1.DaemonSet{}, client.AppsV1().DaemonSets(""))
	if cluster.Server == nil {
		c.namespaces = follow(ctx, c, &corev1.Namespace{}, client.CoreV1().Namespaces())
		c.deployments = follow(ctx, c, &appsv1.Deployment{}, client.AppsV1().Deployments(""))
		c.statefulSets = follow(ctx, c, &appsv1.StatefulSet{}, client.AppsV1().StatefulSets(""))
		c.budgets = follow(ctx, c, &policyv1.PodDisruptionBudget{}, client.PolicyV1().PodDisruptionBudgets(""))
	}
	cache.WaitForCacheSync(ctx.Done(), c.synced...)

	for ctx.Err() == nil {
		changed, next := cluster.Changed(), cluster.Heartbeat/2
		if len(cluster.Serving()) > 0 {
			if c.pass(ctx); c.failed {
				next = 100 * time.Millisecond
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-c.wake:
		case <-time.After(next):
		}
		// Let the caches catch up with the last pass.
		select {
		case <-ctx.Done():
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (c *controllers) pass(ctx context.Context) {
	c.failed = false
	c.cluster.mu.Lock()
	c.kubelets = maps.Clone(c.cluster.kubelets)
	c.cluster.mu.Unlock()

	c.syncNodes(ctx)
	c.syncMirrorPods(ctx)
	c.syncPods(ctx)
	if c.cluster.Server == nil {
		c.schedulePods(ctx)
		c.syncWorkloads(ctx)
		c.syncBudgets(ctx)
		c.syncNamespaces(ctx)
	}
}

// asNode returns the client of a Node's kubelet.
func (c *controllers) asNode(name string) kubernetes.Interface {
	if c.cluster.Server == nil {
		return c.client
	}
	if c.nodeClients[name] == nil {
		client, err := c.cluster.Server.NodeClient(name)
		if err != nil {
			panic("the lab's own CA cannot sign: " + err.Error())
		}
		c.nodeClients[name] = client
	}
	return c.nodeClients[name]
}

// ok reports whether a write worked.
func (c *controllers) ok(_ any, err error) bool {
	c.failed = c.failed || err != nil && !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err)
	return err == nil
}

type object interface {
	runtime.Object
	metav1.Object
}

type source[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// plainLists turns off streaming lists, which neither an older etcd nor a fake client can serve.
type plainLists struct{ *cache.ListWatch }

func (plainLists) IsWatchListSemanticsUnSupported() bool { return true }

// follow caches one kind of object. The result lists them by name; they must not be changed.
func follow[T object, List runtime.Object](ctx context.Context, c *controllers, kind T, from source[List]) func() []T {
	wake := func(any) {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
	store, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: kind,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, o any) { wake(o) },
		},
		ListerWatcher: plainLists{&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return from.List(ctx, options)
			},
			WatchFuncWithContext: from.Watch,
		}},
	})
	go informer.RunWithContext(ctx)
	c.synced = append(c.synced, informer.HasSynced)
	return func() []T {
		var objects []T
		for _, item := range store.List() {
			objects = append(objects, item.(T))
		}
		slices.SortFunc(objects, func(a, b T) int { return strings.Compare(a.GetName(), b.GetName()) })
		return objects
	}
}

// syncNamespaces empties and releases the namespaces that are being deleted.
func (c *controllers) syncNamespaces(ctx context.Context) {
	for _, namespace := range c.namespaces() {
		if namespace.DeletionTimestamp == nil || len(namespace.Spec.Finalizers) == 0 {
			continue
		}
		if c.ok(nil, c.cluster.emptyNamespace(ctx, namespace.Name)) {
			released := namespace.DeepCopy()
			released.Spec.Finalizers = nil
			c.ok(c.client.CoreV1().Namespaces().Finalize(ctx, released, metav1.UpdateOptions{}))
		}
	}
}
