package addons

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/lab/ciliumjob"
	"github.com/gitopsctl/gitopsctl/internal/lab/helmcontroller"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
)

const (
	agents   = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: cilium, namespace: kube-system}}"
	operator = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: cilium-operator, namespace: kube-system}}"
)

// smallBundle stands in for a Gateway API release.
func smallBundle(version, channel string) string {
	return strings.Replace(strings.ReplaceAll(crd("gatewayclasses", "GatewayClass", "v1"), "example.test",
		"gateway.networking.k8s.io"),
		"metadata: {", fmt.Sprintf(`metadata: {annotations: {api-approved.kubernetes.io: unapproved,
		gateway.networking.k8s.io/bundle-version: %s, gateway.networking.k8s.io/channel: %s}, `, version, channel), 1)
}

// testCilium follows one cluster from its founding, since there is only one release to have.
func testCilium(t *testing.T, b *bench) {
	releases := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, smallBundle(path.Base(path.Dir(r.URL.Path)),
			strings.TrimSuffix(path.Base(r.URL.Path), "-install.yaml")))
	}))
	defer releases.Close()
	spec := func(ciliumFields, gatewayFields string) *clusters.Cluster {
		return load(t, fmt.Sprintf("mirrors: {github.com: %q}\ncilium: {version: %s}\ngatewayAPI: {version: %s}",
			releases.URL, ciliumFields, gatewayFields))
	}
	for _, stage := range []func(*testing.T, *bench, func(string, string) *clusters.Cluster){
		foundWithTalos, killCilium, leavePending, repairAgents, crossTheGap,
	} {
		stage(t, b, spec)
	}
	t.Run("refused values", func(t *testing.T) { refuseValues(t, b, spec) })
	t.Run("dual stack", func(t *testing.T) { turnIPv6On(t, b, spec) })
	t.Run("a HelmChart", func(t *testing.T) { meetAHelmChart(t, b, spec) })
	handCiliumOver(t, b, spec)
}

func (b *bench) jobs(t *testing.T) (names []string) {
	live, err := readCilium(t.Context(), b.Client)
	check(t, err)
	for _, job := range live.jobs {
		names = append(names, job.Name)
	}
	return names
}

func foundWithTalos(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	c := spec("1.18.11", "v1.3.0")
	c.K3s, c.Talos = nil, &clusters.Talos{}
	view := driver.View{Key: b.view(t).Key}
	unknown, err := b.propose(t, c, view)
	check(t, err)
	unknown.wantSteps(t)

	view.Founding = true
	founding, err := b.propose(t, c, view)
	check(t, err)
	founding.wantSteps(t, "apply gateway-api", "install cilium")
	check(t, founding.run(t.Context(), runner{client: b.Client, waiting: func(awaiting string) error {
		if strings.Contains(awaiting, "Talos to create the Job") {
			inline, err := cilium.BootstrapManifest(c)
			check(t, err)
			for document := range strings.SplitSeq(string(inline), "---\n") {
				b.create(t, "talos", document)
			}
		}
		return nil
	}}))
	if jobs := fmt.Sprint(b.jobs(t)); jobs != "[cilium-install]" {
		t.Fatalf("want the bootstrap Job alone, got %s", jobs)
	}
	b.plan(t, c).wantBlockers(t).wantSteps(t)
}

// killCilium dies while its Job runs. The next run must wait for that Job, and start no other.
func killCilium(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	c := spec("1.18.12", "v1.3.0")
	b.fault(t, ciliumjob.Hold)
	if err := b.plan(t, c).run(t.Context(), b.killedAt("to finish")); !errors.Is(err, errKilled) {
		t.Fatalf("want a wait for the Job, got %v", err)
	}
	resumed := b.plan(t, c).wantSteps(t, "upgrade cilium").wantText(t, "has finished")
	b.fault(t, "")
	check(t, resumed.run(t.Context(), runner{client: b.Client}))
	if jobs := b.jobs(t); len(jobs) != 2 {
		t.Fatalf("want one more Job, got %q", jobs)
	}

	// A deployed release is not enough.
	broken := spec("1.18.12, values: {operator: {image: {repository: broken}}}", "v1.3.0")
	failing := b.plan(t, broken)
	err := failing.run(t.Context(), runner{client: b.Client, waiting: func(awaiting string) error {
		unwell := fmt.Sprint(failing.Tasks[0].Diagnose(t.Context()))
		if strings.Contains(awaiting, "cilium-operator to roll out") &&
			strings.Contains(unwell, "Pod kube-system/cilium-operator") && strings.Contains(unwell, "BackOff, on cp1") {
			return errKilled
		}
		return nil
	}})
	if !errors.Is(err, errKilled) {
		t.Fatalf("want a wait for the operator, whose pod is named, got %v", err)
	}
	b.plan(t, broken).wantSteps(t, "upgrade cilium").wantText(t, "wait until it has rolled out")
	b.plan(t, c).wantSteps(t, "upgrade cilium").wantUnattended(t)

	// A release that is neither where that run began nor its goal has been mended by hand.
	view := b.view(t)
	view.Record.Manifests[ciliumEntry] = kube.Inventory{Digest: begun, Passing: []string{"of another release"}}
	mended, err := b.propose(t, c, view)
	check(t, err)
	mended.wantSteps(t, "upgrade cilium (drift)")
	b.apply(t, c)
}

func leavePending(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	c := spec("1.19.5", "v1.3.0")
	b.fault(t, ciliumjob.Crash)
	err := b.plan(t, c).run(t.Context(), runner{client: b.Client})
	explained, _ := errors.AsType[*driver.ExplainedError](err)
	if explained == nil || strings.Contains(err.Error(), "signal: killed") {
		t.Fatalf("want the Job's log beside the error and not in it, got %v", err)
	}
	wantText(t, explained.By, "Pod kube-system/cilium-upgrade-", "last exit code", "signal: killed")
	b.fault(t, "")
	hint := b.plan(t, c).wantBlockers(t, "cilium-pending").Blockers[0].Hint
	_, secret, _ := strings.Cut(hint, "delete secret ")
	secret, _, _ = strings.Cut(secret, `"`)
	check(t, b.Client.Typed.CoreV1().Secrets(cilium.Namespace).Delete(t.Context(), secret, metav1.DeleteOptions{}))
	b.apply(t, c)
}

func repairAgents(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	rewired := b.plan(t, spec("1.19.5, values: {ipam: {mode: null}}", "v1.3.0")).wantText(t,
		"from kubernetes to cluster-pool")
	if rewired.Tasks[0].NeedsPerson == "" {
		t.Error("the controller would change the IPAM mode on its own")
	}
	// The release is no longer the one that we applied, as after a "helm upgrade".
	view := b.view(t)
	inventories(view.Record.Manifests).setDigest(ciliumEntry, "of another release")
	next, err := b.propose(t, spec("1.19.6", "v1.3.0"), view)
	check(t, err)
	next.wantSteps(t, "upgrade cilium (drift)")

	// Without a record, nothing says whose the release's values are.
	view.Record.Manifests[ciliumEntry] = kube.Inventory{}
	next, err = b.propose(t, spec("1.19.5, values: {debug: {enabled: true}}", "v1.3.0"), view)
	check(t, err)
	next.wantSteps(t, "upgrade cilium").wantLosses(t, "hand-edit Cilium")
	// An apply that finds the release in sync gives it a baseline.
	check(t, updateInventories(t.Context(), b.Client, func(all inventories) { delete(all, ciliumEntry) }))
	b.apply(t, spec("1.19.5", "v1.3.0")).wantSteps(t)
	b.plan(t, spec("1.19.4, values: {debug: {enabled: true}}", "v1.3.0")).wantUnattended(t)
	b.plan(t, spec("1.18.12", "v1.3.0")).wantLosses(t, "downgrade Cilium 1.19.5")

	b.remove(t, agents)
	b.apply(t, spec("1.19.5", "v1.3.0")).wantSteps(t, "upgrade cilium (drift)")
	if jobs := b.jobs(t); len(jobs) != keptJobs+1 || jobs[0] != cilium.BootstrapName {
		t.Fatalf("want the bootstrap Job and %d more, got %q", keptJobs, jobs)
	}
}

func crossTheGap(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	b.plan(t, spec("1.17.17", "v1.3.0")).wantBlockers(t, "cilium-version-step").wantText(t, "go to 1.18 first")
	b.plan(t, spec("1.19.5", "v1.2.1")).wantBlockers(t, "gateway-api-downgrade")
	for _, pair := range [][2]string{{"1.19.5", "v1.6.1"}, {"1.20.0", "v1.4.1"}, {"1.20.0", "v1.6.1"}} {
		b.plan(t, spec(pair[0], pair[1])).wantBlockers(t, "cilium-gateway-api").wantText(t, "the safe order")
		b.plan(t, spec(pair[0], pair[1]+", ignoreCompatibility: true")).wantBlockers(t).wantText(t, "the safe order")
	}
	c := spec("1.20.0", "v1.6.1, channel: experimental")
	planned := b.plan(t, c).wantBlockers(t).wantSteps(t, "apply gateway-api", "upgrade cilium",
		"restart cilium-operator")

	// The restart is still owed after a kill, although the CRDs are in sync by then.
	planned.Tasks = planned.Tasks[:2]
	check(t, planned.run(t.Context(), runner{client: b.Client}))
	before := objects.Digest(b.live(t, operator).Object["spec"])
	b.apply(t, c).wantSteps(t, "restart cilium-operator")
	if objects.Digest(b.live(t, operator).Object["spec"]) == before {
		t.Fatal("the operator did not restart")
	}
	b.apply(t, spec("1.20.0", "v1.6.1")).wantLosses(t, "data Gateway API")
}

func refuseValues(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	b.plan(t, spec("1.20.0, values: {autoDirectNodeRoutes: true}", "v1.6.1")).
		wantBlockers(t, "cilium-values").wantText(t, "cluster.yaml:10: ", "set routingMode: native")
	moved := spec("1.20.0", "v1.6.1")
	moved.Nodes[0].K3sConfig = map[string]any{"apiserver-port": 7444}
	b.plan(t, moved).wantBlockers(t).wantPerson(t, "moves from 127.0.0.1:6444 to 127.0.0.1:7444")

	// No values suit both nodes, so only a node would change.
	for _, sync := range []string{"", ", sync: bootstrap"} {
		split := spec("1.20.0"+sync, "v1.6.1")
		split.Nodes = append(split.Nodes,
			clusters.Node{Name: "w1", Role: clusters.Worker, K3sConfig: map[string]any{"lb-server-port": 7000}})
		b.plan(t, split).wantSteps(t).wantBlockers(t, "cilium-values").wantText(t, "w1 has it at 127.0.0.1:7000")
	}

	monitored := spec("1.20.0, values: {operator: {prometheus: {serviceMonitor: {enabled: true}}}}", "v1.6.1")
	b.plan(t, monitored).wantBlockers(t, "cilium-values").wantText(t, "ServiceMonitor CRD")
	b.define(t, strings.NewReplacer("helm.cattle.io", "monitoring.coreos.com", "HelmChart", "ServiceMonitor",
		"helmcharts", "servicemonitors").Replace(helmcontroller.CRD))
	b.plan(t, monitored).wantBlockers(t)
}

// define creates a CRD, and waits until its kind is served.
func (b *bench) define(t *testing.T, crd string) {
	b.create(t, "other", crd)
	group, _, _ := unstructured.NestedString(b.live(t, crd).Object, "spec", "group")
	labtest.Eventually(t, group+" is served", func() bool {
		_, err := b.Client.Typed.Discovery().ServerResourcesForGroupVersion(group + "/v1")
		return err == nil
	})
}

// turnIPv6On is the first plan of a dual-stack cluster whose Cilium an earlier release has installed.
func turnIPv6On(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	dualStack := func(fields string) *clusters.Cluster {
		c := spec("1.20.0"+fields, "v1.6.1")
		c.Kubernetes.PodCIDRs = append(c.Kubernetes.PodCIDRs, "fd00:42::/56")
		c.Kubernetes.ServiceCIDRs = append(c.Kubernetes.ServiceCIDRs, "fd00:43::/112")
		return c
	}
	const why = "earlier releases of gitopsctl left that value out"
	b.plan(t, dualStack("")).wantBlockers(t).wantSteps(t, "upgrade cilium").
		wantPerson(t, "ipv6.enabled").wantText(t, why)
	b.plan(t, dualStack(", sync: bootstrap")).wantSteps(t).wantText(t, why)
	b.plan(t, dualStack(", values: {ipv6: {enabled: false}}")).wantBlockers(t).wantUnattended(t)

	view := b.view(t)
	view.Nodes = map[string]*corev1.Node{
		"old": {Spec: corev1.NodeSpec{PodCIDRs: []string{"10.42.0.0/24"}}},
		"new": {Spec: corev1.NodeSpec{PodCIDRs: []string{"10.42.1.0/24", "fd00:42:0:1::/64"}}},
	}
	older, err := b.propose(t, dualStack(""), view)
	check(t, err)
	older.wantBlockers(t, "cilium-values").wantText(t, "IPv6 Pod range on old ")
}

func meetAHelmChart(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	b.define(t, helmcontroller.CRD)
	chart := func(namespace, fields string) string {
		return "{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: cilium, namespace: " + namespace +
			"}, spec: {chart: cilium" + fields + "}}"
	}
	c := spec("1.20.0", "v1.6.1")
	b.create(t, "k3s", chart("kube-public", ""))
	b.plan(t, c).wantBlockers(t)
	for _, rival := range []string{chart("kube-system", ""), chart("default", ", targetNamespace: kube-system")} {
		b.create(t, "k3s", rival)
		hint := b.plan(t, c).wantBlockers(t, "other-owner").wantText(t, "HelmChart/").Blockers[0].Hint
		b.plan(t, spec("1.20.0, sync: bootstrap", "v1.6.1")).wantBlockers(t)

		_, annotation, _ := strings.Cut(hint, "annotate helmchart cilium ")
		annotation, _, _ = strings.Cut(annotation, "=")
		b.edit(t, rival, fmt.Sprintf(`{"metadata": {"annotations": {%q: "true"}}}`, annotation))
		b.plan(t, c).wantBlockers(t).wantSteps(t)
	}
}

func handCiliumOver(t *testing.T, b *bench, spec func(string, string) *clusters.Cluster) {
	b.edit(t, agents, `{"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": "cilium"}}}`)
	b.plan(t, spec("1.20.0", "v1.6.1")).wantBlockers(t, "other-owner").wantText(t, "Flux")
	b.plan(t, spec("1.18.11, sync: bootstrap", "v1.6.1")).wantBlockers(t).wantSteps(t)
}
