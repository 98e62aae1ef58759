package talosnode

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"go.yaml.in/yaml/v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// manifestWork is a control plane's manifests, by resource ID, and how far it has got with them.
type manifestWork struct {
	inline, urls map[string]string
	downloaded   map[string]string
	// cancel ends the pass that is under way. It is nil when one is due.
	cancel context.CancelFunc
}

const tokenManifest = `apiVersion: v1
kind: Secret
type: bootstrap.kubernetes.io/token
metadata: {name: bootstrap-token-%[1]s, namespace: kube-system}
stringData:
  token-id: %[1]q
  token-secret: %[2]q
  usage-bootstrap-authentication: "true"
  auth-extra-groups: system:bootstrappers:nodes
`

const workloadManifest = `apiVersion: v1
kind: ServiceAccount
metadata: {name: %[2]s, namespace: kube-system}
---
apiVersion: apps/v1
kind: %[1]s
metadata: {name: %[2]s, namespace: kube-system, labels: {k8s-app: %[2]s}}
spec:
  selector: {matchLabels: {k8s-app: %[2]s}}
  template:
    metadata: {labels: {k8s-app: %[2]s}}
    spec:
      serviceAccountName: %[2]s
      tolerations: [{operator: Exists}]
      containers: [{name: %[2]s, image: %[3]q%[4]s}]
`

// proxyVolumes ends kube-proxy's pod. The two others are what it mounts, and reads only when it starts.
const (
	proxyVolumes        = "      volumes: [{name: kubeconfig, configMap: {name: kubeconfig-in-cluster}}%s]\n"
	proxyConfigManifest = `apiVersion: v1
kind: ConfigMap
metadata: {name: %s, namespace: kube-system}
data: {config.conf: %q}
---
`
	kubeconfigManifest = `apiVersion: v1
kind: ConfigMap
metadata: {name: kubeconfig-in-cluster, namespace: kube-system}
data: {kubeconfig: "clusters: [{name: local, cluster: {server: '%s'}}]"}
`
)

func (n *Node) configureManifests(c *machineConfig) {
	if !c.controlPlane() {
		return
	}
	cluster := c.Cluster()
	inline := map[string]string{
		"00-kubelet-bootstrapping-token": fmt.Sprintf(tokenManifest, cluster.Token().ID(), cluster.Token().Secret()),
	}
	minor := n.image.minor
	server, environment := cluster.Endpoint().String(), ""
	if prism := c.Machine().Features().KubePrism(); prism.Enabled() {
		server = fmt.Sprintf("https://127.0.0.1:%d", prism.Port())
		environment = fmt.Sprintf(", env: [{name: KUBERNETES_SERVICE_PORT, value: '%d'}]", prism.Port())
	}
	inline["11-kube-config-in-cluster"] = fmt.Sprintf(kubeconfigManifest, server)
	if cluster.Network().CNI().Name() == constants.FlannelCNI {
		// Each Talos minor brings its own flannel.
		inline["05-flannel"] = fmt.Sprintf(workloadManifest, "DaemonSet", "kube-flannel",
			fmt.Sprintf("ghcr.io/siderolabs/flannel:v0.%d.0", minor+15), environment)
	}
	if cluster.Proxy().Enabled() {
		inline["10-kube-proxy"] = proxyManifest(c, minor)
	}
	if cluster.CoreDNS().Enabled() {
		// Unlike the others, it waits for a Ready node, and leaves one that is drained.
		manifest := strings.Replace(workloadManifest, "{operator: Exists}",
			"{key: "+constants.LabelNodeRoleControlPlane+", operator: Exists, effect: NoSchedule}", 1)
		inline["11-core-dns"] = fmt.Sprintf(manifest, "Deployment", coreDNS, c.image(coreDNS, minor), "")
	}
	if minor >= 14 && (!c.hasEndpoint || !c.hasNetwork) {
		clear(inline)
	}
	for _, manifest := range c.newer.inline {
		inline["99-"+manifest.Name] = manifest.Manifest
	}
	for _, manifest := range cluster.InlineManifests() {
		inline["99-"+manifest.Name()] = manifest.Contents()
	}
	urls, cniRank := map[string]string{}, "05-"
	if minor >= 14 {
		cniRank = "99-"
	}
	for _, address := range cluster.Network().CNI().URLs() {
		urls[cniRank+address] = address
	}
	for _, manifest := range c.newer.external {
		urls["99-"+manifest.Name] = manifest.URL
	}
	for _, address := range cluster.ExtraManifestURLs() {
		urls["99-"+address] = address
	}

	work := &n.boot.manifests
	if maps.Equal(work.inline, inline) && maps.Equal(work.urls, urls) {
		return
	}
	if work.cancel != nil {
		work.cancel()
	}
	*work = manifestWork{inline: inline, urls: urls}
	n.publishManifests()
}

// proxyManifest has, for a KubeProxyConfig, a ConfigMap that gets a new name with each change.
func proxyManifest(c *machineConfig, minor int) string {
	workload := fmt.Sprintf(workloadManifest, "DaemonSet", kubeProxy, c.image(kubeProxy, minor), "")
	proxy := c.newer.proxy
	if proxy == nil {
		return workload + fmt.Sprintf(proxyVolumes, "")
	}
	settings := map[string]any{
		"mode": cmp.Or(proxy.Mode, "nftables"), "clusterCIDR": strings.Join(c.Cluster().Network().PodCIDRs(), ","),
	}
	maps.Copy(settings, proxy.Config)
	text, err := yaml.Marshal(settings)
	must(err)
	name := fmt.Sprintf("kube-proxy-config-%.8x", sha256.Sum256(text))
	return fmt.Sprintf(proxyConfigManifest, name, text) + workload +
		fmt.Sprintf(proxyVolumes, ", {name: config, configMap: {name: "+name+"}}")
}

// publishManifests returns the objects in the order in which Talos creates them, and the manifests' IDs.
func (n *Node) publishManifests() (objects []*unstructured.Unstructured, ids []string) {
	texts := maps.Clone(n.boot.manifests.inline)
	maps.Copy(texts, n.boot.manifests.downloaded)
	var all []resource.Resource
	for _, id := range slices.Sorted(maps.Keys(texts)) {
		parsed, err := sim.ParseObjects([]byte(texts[id]))
		if err != nil {
			continue
		}
		manifest := k8s.NewManifest(k8s.ControlPlaneNamespaceName, id)
		for _, object := range parsed {
			manifest.TypedSpec().Items = append(manifest.TypedSpec().Items,
				k8s.SingleManifest{Object: object.DeepCopy().Object})
		}
		all, objects, ids = append(all, manifest), append(objects, parsed...), append(ids, id)
	}
	n.putAll(k8s.ManifestType, all)
	rank := map[string]int{"Namespace": -2, "CustomResourceDefinition": -1}
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int {
		return rank[a.GetKind()] - rank[b.GetKind()]
	})
	return objects, ids
}

// convergeManifests makes one pass after each boot, and after each change to the manifests.
func (n *Node) convergeManifests() {
	b, work := n.boot, &n.boot.manifests
	if work.inline == nil || work.cancel != nil || !n.etcdHealthy() {
		return
	}
	ctx, cancel := context.WithCancel(b.ctx)
	work.cancel = cancel
	urls, once := work.urls, n.image.minor >= 13
	go func() {
		var objects []*unstructured.Unstructured
		var ids []string
		downloaded := download(ctx, urls)
		n.during(b, func() {
			if ctx.Err() == nil {
				work.downloaded = downloaded
				objects, ids = n.publishManifests()
			}
		})
		create := func() error { return n.site.createMissing(ctx, objects, once) }
		if ids != nil && persist(ctx, n.site.Cluster, create) {
			n.during(b, func() {
				status := k8s.NewManifestStatus(k8s.ControlPlaneNamespaceName)
				status.TypedSpec().ManifestsApplied = ids
				n.put(status)
				b.manifestsApplied = true
			})
		}
	}()
}

// download leaves out what it cannot get. It asks loopback addresses only, and follows no redirect.
func download(ctx context.Context, urls map[string]string) map[string]string {
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	texts := map[string]string{}
	for id, address := range urls {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
		if err != nil || !isLoopback(request.URL) {
			continue
		}
		response, err := client.Do(request)
		if err != nil {
			continue
		}
		if text, err := io.ReadAll(response.Body); err == nil && response.StatusCode == http.StatusOK {
			texts[id] = string(text)
		}
		_ = response.Body.Close()
	}
	return texts
}

func isLoopback(address *url.URL) bool {
	ip, err := netip.ParseAddr(address.Hostname())
	return err == nil && ip.IsLoopback() || address.Hostname() == "localhost"
}

// createMissing never updates an object. With once, as from 1.13, it also leaves a deleted one deleted.
func (s *Site) createMissing(ctx context.Context, objects []*unstructured.Unstructured, once bool) (failures error) {
	for _, object := range objects {
		key := [3]string{object.GetKind(), object.GetNamespace(), object.GetName()}
		if _, listed := s.inventory.Load(key); listed && once {
			continue
		}
		client, err := s.Cluster.Resource(object)
		if err == nil {
			_, err = client.Get(ctx, object.GetName(), metav1.GetOptions{})
		}
		switch {
		case apierrors.IsNotFound(err) && once:
			_, err = client.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "talos"})
		case apierrors.IsNotFound(err):
			_, err = client.Create(ctx, object, metav1.CreateOptions{FieldManager: "talos"})
		}
		if err == nil && once {
			s.inventory.Store(key, true)
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// Settled reports whether the machine runs, is ready and has applied its manifests.
func (n *Node) Settled() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	b := n.boot
	if b == nil || b.active == nil || n.leaving() {
		return false
	}
	owesManifests := b.active.controlPlane() && !b.manifestsApplied
	return len(n.unmetConditions()) == 0 && !owesManifests
}
