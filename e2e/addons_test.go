package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/ciliumjob"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// addOnFleet is a lab of one node, whose API server is the real one.
type addOnFleet struct{ fleet }

func newAddOnFleet(t testing.TB) addOnFleet {
	f := addOnFleet{newFleet(t, lab.Options{})}
	f.edit(t, "{kubernetes: {scheduleOnControlPlanes: true}, rollout: {nodeTimeout: 2m}}")
	return f
}

func (f addOnFleet) publishGatewayAPI(t testing.TB, version string) (path string) {
	name := lab.GatewayReleases + version + "/standard-install.yaml"
	_, err := f.lab.Web.Publish(name, labtest.GatewayBundle(t, version, "standard"))
	check(t, err)
	return f.lab.Path("files", name)
}

func TestAddOns(t *testing.T) {
	t.Parallel()
	f := newAddOnFleet(t)
	f.apply(t)
	// Each part builds on the one before.
	_ = t.Run("an operator and its resources", f.operator) && t.Run("drift", f.drift) &&
		t.Run("bad downloads", f.badDownloads) &&
		t.Run("Gateway API", f.gatewayAPI) && t.Run("Cilium", f.cilium)
}

const widgetOperator = `apiVersion: apps/v1
kind: Deployment
metadata: {name: operator, namespace: widgets}
spec:
  replicas: 1
  selector: {matchLabels: {app: operator}}
  template:
    metadata: {labels: {app: operator}}
    spec: {containers: [{name: main, image: registry.test/operator:1, resources: {limits: {cpu: 0.5}}}]}
---
apiVersion: v1
kind: Service
metadata: {name: operator, namespace: widgets}
spec: {ports: [{port: 80}]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {size: {type: integer}, colour: {type: string, default: grey}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: widgets}
`

func (f addOnFleet) useOperatorAt(t *testing.T, url string) {
	f.edit(t, fmt.Sprintf(`manifests:
  - {name: operator, url: %q, waitFor: [{kind: Deployment, namespace: widgets, name: operator}]}
  - {name: widgets, path: widgets.yaml}`, url))
}

func (f addOnFleet) operator(t *testing.T) {
	url, err := f.lab.Web.Publish("operator.yaml", []byte(widgetOperator))
	check(t, err)
	f.write(t, "clusters/lab/widgets.yaml",
		"{apiVersion: example.test/v1, kind: Widget, metadata: {name: one, namespace: widgets}, spec: {size: 3}}")
	f.useOperatorAt(t, url)
	unlocked := f.plan(t)
	wantSteps(t, unlocked, "apply operator, apply widgets")
	if !strings.Contains(fmt.Sprint(unlocked.Warnings), "not locked") {
		t.Errorf("want a warning of the unlocked URL, got %q", unlocked.Warnings)
	}
	_, err = f.lab.Web.Publish("operator.yaml", []byte("# changed\n"+widgetOperator))
	check(t, err)
	if f.plan(t).ID == unlocked.ID {
		t.Error("an unlocked download is not in the plan's ID")
	}
	f.apply(t)
	if got := f.kubectl(t, "-n", "widgets", "get", "widget/one", "deployment/operator", "-o",
		"jsonpath={..size} {..readyReplicas}").stdout; got != "3 1" {
		t.Fatalf("want the Widget and a ready operator, got %q", got)
	}
	f.commit(t, "Add the operator")
}

func (f addOnFleet) drift(t *testing.T) {
	f.kubectl(t, "-n", "widgets", "patch", "widget/one", "--type=merge", "--patch", `{"spec": {"size": 4}}`)
	p := f.plan(t)
	wantSteps(t, p, "apply widgets")
	want := []plan.Change{{Op: plan.Changed, Path: "Widget/widgets/one.spec.size", Before: "4", After: "3"}}
	if !p.Steps[0].Drift || !slices.Equal(p.Steps[0].Changes, want) {
		t.Fatalf("want drift of the size alone, got %+v", p.Steps[0])
	}
	f.apply(t, "--plan", p.ID)
}

func (f addOnFleet) badDownloads(t *testing.T) {
	f.lab.Web.Mux.HandleFunc("GET /bad/{kind}", func(w http.ResponseWriter, r *http.Request) {
		// The part that arrives is valid, and lacks the Service.
		first, _, _ := strings.Cut(widgetOperator, "---")
		w.Header().Set("Content-Length", fmt.Sprint(len(widgetOperator)))
		if kind := r.PathValue("kind"); kind != "truncated" {
			w.Header().Del("Content-Length")
			first = map[string]string{
				"html": "<!DOCTYPE html><p>Sign in", "yaml": first + "---\nkind: [\n", "empty": "",
			}[kind]
		}
		_, _ = io.WriteString(w, first)
	})
	for path, want := range map[string]string{
		"/missing": "404", "/bad/html": "HTML page", "/bad/truncated": "truncated", "/bad/yaml": "invalid YAML",
		"/bad/empty": "no object",
	} {
		f.useOperatorAt(t, f.lab.Web.URL+path)
		f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "manifest operator", want)
	}
	f.discard(t)
	f.ok(t, "lock")
	_, err := f.lab.Web.Publish("operator.yaml", []byte("{apiVersion: v1, kind: Namespace, metadata: {name: widgets}}"))
	check(t, err)
	f.with("XDG_CACHE_HOME="+t.TempDir()).run(t, "apply", "--yes", "--allow", "checksum-mismatch").wantCode(t, 2).
		wantText(t, "SHA-256 mismatch")
	// The cache still has what the lock names, and nothing was pruned.
	f.wantEmptyPlan(t)

	f.edit(t, "manifests: null")
	f.apply(t).wantText(t, "Service/widgets/operator")
	if got := f.kubectl(t, "-n", "widgets", "get", "widgets,services,deployments", "-o", "name").stdout; got != "" {
		t.Fatalf("want all pruned but the CRD and the namespace, got %s", got)
	}
}

func (f addOnFleet) gatewayAPI(t *testing.T) {
	f.publishGatewayAPI(t, "v1.3.0")
	f.publishGatewayAPI(t, "v1.6.1")
	f.edit(t, "gatewayAPI: {version: v1.3.0}")
	f.ok(t, "apply", "--yes")
	f.write(t, "route.yaml", "apiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {name: shop}\n"+
		"spec: {hostnames: [shop.example.test]}")
	uid := f.kubectl(t, "create", "-f", "route.yaml", "-o", "jsonpath={.metadata.uid}").stdout

	f.edit(t, "gatewayAPI: {version: v1.6.1}")
	p := f.plan(t)
	wantSteps(t, p, "apply gateway-api, configure cp1")
	if shown, _ := json.Marshal(p.Steps[0]); len(p.Steps[0].Changes) != 12 || len(shown) > 4000 {
		t.Fatalf("want a line for each of 10 CRDs, the policy and its binding, got %s", shown)
	}
	f.apply(t, "--plan", p.ID)
	if got := f.kubectl(t, "get", "httproute/shop", "-o",
		"jsonpath={.metadata.uid} {.spec.hostnames[0]}").stdout; got != uid+" shop.example.test" {
		t.Fatalf("the route did not survive: %s", got)
	}

	versions := func() string {
		return f.kubectl(t, "get", "crd/gatewayclasses.gateway.networking.k8s.io", "configmap/gitopsctl", "-n",
			"kube-system", "-o", "jsonpath={.items[*].metadata.resourceVersion}").stdout
	}
	before, since := versions(), f.lab.Events.FromNow()
	f.edit(t, "gatewayAPI: {version: v1.3.0}")
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "gateway-api-downgrade")
	if after := versions(); after != before || len(since()) > 0 {
		t.Fatalf("a blocked plan wrote something: resource versions %s, then %s; events %s", before, after, since())
	}
	f.edit(t, "gatewayAPI: null")
	f.apply(t)
	f.kubectl(t, "get", "httproute/shop", "validatingadmissionpolicy/safe-upgrades.gateway.networking.k8s.io")
}

func (f addOnFleet) cilium(t *testing.T) {
	const marker = "marker-in-a-value"
	f.write(t, "clusters/lab/vars.yaml", "key: "+marker+"\n")
	f.edit(t, `{secretVars: vars.yaml,
		cilium: {version: 1.18.11, values: {debug: {enabled: true}, cluster: {name: "${{ secrets.key }}"}}}}`)
	outputs := []outcome{f.apply(t, "--allow", "cni")}

	f.edit(t, "cilium: {version: 1.20.0}")
	f.run(t, "plan").wantCode(t, 2).wantText(t, "skips a minor")

	// The next plan can only be empty if the removed value has left the release.
	f.edit(t, "cilium: {version: 1.19.5, values: {debug: null, cluster: null}}")
	f.kubectl(t, "-n", "kube-system", "create", "configmap", ciliumjob.FaultMap, "--from-literal=fault="+ciliumjob.Fail)
	outputs = append(outputs, f.run(t, "apply", "--yes").wantCode(t, 2).
		wantText(t, "Cilium 1.18.11 to 1.19.5", "cilium.values.debug.enabled", "Pod kube-system/cilium-upgrade-",
			"the lab was told to fail"))
	f.kubectl(t, "-n", "kube-system", "delete", "configmap", ciliumjob.FaultMap)
	outputs = append(outputs, f.apply(t).wantText(t, "after revision 2 failed"))

	if got := f.kubectl(t, "-n", "kube-system", "get", "daemonset/cilium", "-o",
		"jsonpath={..image} {..numberReady}").stdout; got != "quay.io/cilium/cilium:v1.19.5 1" {
		t.Errorf("the agents are %q", got)
	}
	if log := f.kubectl(t, "-n", "kube-system", "logs", "job/cilium-install").stdout; !strings.Contains(log,
		"cannot reuse a name") {
		t.Errorf("the bootstrap Job, which came late, must have changed nothing: %s", log)
	}
	if all := fmt.Sprint(outputs); strings.Contains(all, marker) {
		t.Errorf("a secret shows in %s", all)
	}
}

// BenchmarkGatewayAPIPlan compares a whole "gitopsctl plan" with kubectl's diff of the bundle alone.
func BenchmarkGatewayAPIPlan(b *testing.B) {
	f := newAddOnFleet(b)
	bundle := f.publishGatewayAPI(b, "v1.6.1")
	f.edit(b, "gatewayAPI: {version: v1.6.1}")
	f.ok(b, "lock")
	f.apply(b)
	for b.Loop() {
		times := medianTimes(7, func() { f.wantEmptyPlan(b) }, func() {
			f.kubectl(b, "diff", "--server-side", "--force-conflicts", "-f", bundle)
		})
		b.ReportMetric(times[0], "plan-ms")
		b.ReportMetric(times[1], "kubectl-ms")
		atMost(b, "plan/kubectl", times[0]/times[1], 1)
	}
}
