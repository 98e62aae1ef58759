package cilium

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func valuesFrom(t *testing.T, text string) (values Values) {
	check(t, yaml.Unmarshal([]byte(text), &values))
	return values
}

// onTalos returns a cluster of a control plane and a worker, which both have the patches.
func onTalos(t *testing.T, values string, patches ...string) *clusters.Cluster {
	c := &clusters.Cluster{
		Talos:  &clusters.Talos{},
		Cilium: &clusters.Cilium{Version: "1.19.5", Values: valuesFrom(t, values)},
		Nodes:  []clusters.Node{{Role: clusters.ControlPlane}, {Role: clusters.Worker}},
	}
	c.Kubernetes.ServiceCIDRs = []string{"10.96.0.0/12"}
	for _, patch := range patches {
		for i := range c.Nodes {
			c.Nodes[i].Patches = append(c.Nodes[i].Patches, clusters.Patch{YAML: []byte(patch)})
		}
	}
	return c
}

func TestValues(t *testing.T) {
	onK3s := onTalos(t, "{}")
	onK3s.Talos, onK3s.K3s, onK3s.GatewayAPI = nil, &clusters.K3s{}, &clusters.GatewayAPI{}
	for c, want := range map[*clusters.Cluster]map[string]string{
		onTalos(t, "{}"): {
			// Talos's recipe.
			"ipam.mode": "kubernetes", "kubeProxyReplacement": "true", "k8sServiceHost": "localhost",
			"k8sServicePort": "7445", "cgroup.autoMount.enabled": "false", "cgroup.hostRoot": "/sys/fs/cgroup",
			"securityContext.capabilities.cleanCiliumState": "[NET_ADMIN SYS_ADMIN SYS_RESOURCE]",
			"securityContext.capabilities.ciliumAgent": "[CHOWN KILL NET_ADMIN NET_RAW IPC_LOCK SYS_ADMIN " +
				"SYS_RESOURCE DAC_OVERRIDE FOWNER SETGID SETUID]",
			// What only "cilium install" adds by itself.
			"operator.replicas": "1", "routingMode": "tunnel", "tunnelProtocol": "vxlan",
			"rollOutCiliumPods": "true", "operator.rollOutPods": "true", "envoy.rollOutPods": "true",
			"gatewayAPI": "",
		},
		onK3s: {
			"k8sServiceHost": "127.0.0.1", "k8sServicePort": "6444", "ipam.mode": "kubernetes", "cgroup": "",
			"gatewayAPI.enabled": "true", "gatewayAPI.gatewayClass.create": "true",
		},
		onTalos(t, "{operator: {replicas: 2}, securityContext: {capabilities: {ciliumAgent: [KILL]}}, ipam: null}"): {
			"operator.replicas": "2", "operator.rollOutPods": "true", "ipam": "",
			"securityContext.capabilities.ciliumAgent": "[KILL]",
		},
	} {
		values, err := ValuesOf(c)
		check(t, err)
		for path, text := range want {
			if got := values.Text(path); got != text {
				t.Errorf("%s is %q, want %q", path, got, text)
			}
		}
		if _, reachesHelm := values["ipam"]; !reachesHelm || len(UnknownKeys(values)) > 0 {
			t.Errorf("a null was dropped, or the chart lacks %v", UnknownKeys(values))
		}
	}
}

func TestUnknownKeys(t *testing.T) {
	for values, want := range map[string][]UnknownKey{
		"{hubble: {relay: {enabled: true}}, affinity: {any: {key: 1}}, tolerations: [{any: 1}]}": nil,
		"{mtu: 1}":                     {{Path: "mtu", Nearest: "MTU"}},
		"{operator: {replica: 1}}":     {{Path: "operator.replica", Nearest: "operator.replicas"}},
		"{hostLegacyRouting: true}":    {{Path: "hostLegacyRouting", Nearest: "bpf.hostLegacyRouting"}},
		"{hubble.relay.enabled: true}": {{Path: "hubble.relay.enabled", Nearest: "hubble.relay.enabled", Dotted: true}},
		"{ipam: {'20': 1}}":            {{Path: "ipam.20"}},
	} {
		if got := UnknownKeys(valuesFrom(t, values)); !slices.Equal(got, want) {
			t.Errorf("%s: got %+v", values, got)
		}
	}
}

func TestTraps(t *testing.T) {
	const masquerade = "{bpf: {masquerade: true}}"
	features := func(text string) string { return "machine: {features: {" + text + "}}" }
	operation := func(text string) string { return "[{path: /machine/features/" + text + "}]" }
	for _, test := range []struct {
		values  string
		patches []string
		// want has each trap's key, with "?" if it is doubtful.
		want string
	}{
		{values: "{}"},
		{values: "{kubeProxyReplacement: false}", want: "kubeProxyReplacement?"},
		{values: "{gatewayAPI: {enabled: true}, l7Proxy: false}", want: "l7Proxy gatewayAPI.enabled?"},
		{values: "{ipam: {mode: cluster-pool}}", want: "ipam.mode?"},
		{values: "{ipam: {mode: cluster-pool, operator: {clusterPoolIPv4PodCIDRList: [10.244.0.0/16]}}}"},
		{
			values: "{securityContext: {capabilities: {ciliumAgent: [SYS_MODULE]}}}",
			want:   "securityContext.capabilities.ciliumAgent",
		},
		{values: "{cgroup: {autoMount: {enabled: true}}}", want: "cgroup.autoMount.enabled?"},

		{values: masquerade, want: "bpf.masquerade"},
		{values: "{bpf: {masquerade: true, hostLegacyRouting: true}}", want: "bpf.masquerade?"},
		{values: masquerade, patches: []string{features("hostDNS: {forwardKubeDNSToHost: false}")}},
		{values: masquerade, patches: []string{features("hostDNS: {$patch: delete}")}},

		{patches: []string{features("kubePrism: {enabled: False}")}, want: "k8sServicePort"},
		{patches: []string{features("kubePrism: {enabled: false}"), features("kubePrism: {enabled: true}")}},
		{patches: []string{features("kubePrism: {enabled: null}")}},
		{patches: []string{features("kubePrism: {$patch: delete}")}, want: "k8sServicePort"},
		{patches: []string{features("kubePrism: {port: {$patch: delete}}")}},
		{patches: []string{operation("kubePrism, op: remove")}, want: "k8sServicePort"},
		{patches: []string{operation("kubePrism/port, op: replace, value: 7446")}, want: "k8sServicePort"},
		{patches: []string{operation("kubePrism/port, op: test, value: 7446")}},
		{
			values: "{k8sServicePort: 7446}", patches: []string{
				operation("kubePrism, op: add, value: {enabled: true, port: 7446}"),
			},
		},
		{values: "{k8sServicePort: 6443}", want: "k8sServicePort"},
		{values: "{k8sServiceHost: api.test, k8sServicePort: 6443}"},
	} {
		c := onTalos(t, test.values, test.patches...)
		values, err := ValuesOf(c)
		check(t, err)
		var got []string
		for _, trap := range Traps(c, values) {
			if got = append(got, trap.Key); trap.Doubtful {
				got[len(got)-1] += "?"
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s %q: got %q, want %q", test.values, test.patches, got, test.want)
		}
	}
}

func TestTrapsReadBothFormsOfTalos114(t *testing.T) {
	const (
		noResolver = "{kind: ResolverConfig, $patch: delete}"
		noPrism    = "{kind: KubePrismConfig, $patch: delete}"
		forwardOff = "{kind: ResolverConfig, hostDNS: {forwardKubeDNSToHost: false}}"
		prism      = "{kind: KubePrismConfig, port: 7445}"
	)
	features := func(text string) string { return "machine: {features: {" + text + "}}" }
	for _, test := range []struct {
		contract string
		patches  []string
		// want is the start of the one trap's hint.
		want string
	}{
		{"v1.14", nil, "patch ResolverConfig.hostDNS.forwardKubeDNSToHost"},
		{"v1.14", []string{forwardOff}, ""},
		{"v1.14", []string{noResolver}, ""},
		{"v1.14", []string{noResolver, "{kind: ResolverConfig, nameservers: []}"}, ""},
		{"v1.13", []string{noResolver}, "patch machine.features.hostDNS"},
		{"v1.14", []string{features("hostDNS: {$patch: delete}")}, "patch ResolverConfig"},
		{"v1.14", []string{forwardOff, noPrism}, "leave KubePrismConfig"},
		{"v1.14", []string{forwardOff, features("kubePrism: {enabled: true}"), noPrism}, ""},
		{"v1.13", []string{forwardOff, prism, features("kubePrism: {$patch: delete}")}, ""},
	} {
		c := onTalos(t, "{bpf: {masquerade: true}}", test.patches...)
		c.Talos.Contract = test.contract
		values, err := ValuesOf(c)
		check(t, err)
		got := Traps(c, values)
		if len(got) != min(len(test.want), 1) || len(got) > 0 && !strings.HasPrefix(got[0].Hint, test.want) {
			t.Errorf("%s %q: got %v, want %q", test.contract, test.patches, got, test.want)
		}
	}
}

func TestRewires(t *testing.T) {
	for after, want := range map[string]string{
		"{ipam: {mode: cluster-pool}, routingMode: tunnel, tunnelProtocol: vxlan, MTU: 1400}": "",
		"{ipam: {mode: kubernetes}}": "ipam.mode changes from cluster-pool to kubernetes",
		"{tunnelProtocol: geneve}":   "tunnelProtocol changes from vxlan to geneve",
	} {
		if got := Rewires(Values{}, valuesFrom(t, after)); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("from the chart's defaults to %s: %q", after, got)
		}
	}
}

func TestInstaller(t *testing.T) {
	c := onTalos(t, "{}", "cluster: {controlPlane: {localAPIServerPort: 7443}}")
	install, err := NewInstaller(c, BootstrapName, Install)
	check(t, err)
	c.Mirrors = map[string][]string{"helm.cilium.io": {"charts.test/$(HOME)"}}
	c.Proxy = &clusters.Proxy{
		HTTP: "http://proxy.test", HTTPS: "http://me:planted@proxy.test", NoProxy: []string{".svc"},
	}
	upgrade, err := NewInstaller(c, "next", Upgrade)
	check(t, err)

	const arguments = " --version 1.19.5 --values /etc/cilium-install/values.yaml"
	for installer, want := range map[*Installer]string{
		install: "cilium install" + arguments,
		upgrade: "cilium upgrade" + arguments + " --reset-values --repository https://charts.test/$$(HOME)",
	} {
		pod := installer.Job.Spec.Template.Spec
		if got := strings.Join(pod.Containers[0].Command, " "); got != want {
			t.Errorf("it runs %s", got)
		}
		needsNoNetwork := pod.HostNetwork && pod.DNSPolicy == corev1.DNSDefault
		if !needsNoNetwork || installer.Job.Spec.TTLSecondsAfterFinished != nil {
			t.Errorf("it would wait for the CNI, or run again: %+v", installer.Job.Spec)
		}
	}
	var env []string
	for _, variable := range upgrade.Job.Spec.Template.Spec.Containers[0].Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	want := []string{
		"KUBERNETES_SERVICE_HOST=", "KUBERNETES_SERVICE_PORT=7443", "HOME=/tmp",
		"HTTP_PROXY=http://proxy.test", "HTTPS_PROXY=", "NO_PROXY=$(KUBERNETES_SERVICE_HOST),.svc",
	}
	if !slices.Equal(env, want) || upgrade.Secret.StringData["HTTPS_PROXY"] != c.Proxy.HTTPS {
		t.Errorf("its environment is %q", env)
	}
}

func TestDecodeRelease(t *testing.T) {
	decode := func(record string) (*Release, error) {
		var zipped bytes.Buffer
		zip := gzip.NewWriter(&zipped)
		_, _ = fmt.Fprint(zip, record)
		check(t, zip.Close())
		encoded := base64.StdEncoding.AppendEncode(nil, zipped.Bytes())
		return DecodeRelease(&corev1.Secret{Data: map[string][]byte{"release": encoded}})
	}
	got, err := decode(`{"name": "cilium", "version": 3, "info": {"status": "pending-upgrade"}, "manifest": "---",
		"chart": {"metadata": {"version": "1.19.5"}, "values": {"MTU": 0}}, "config": {"MTU": 1400}}`)
	want := &Release{
		Revision: 3, Status: "pending-upgrade", Version: version.MustParse("1.19.5"),
		Values: Values{"MTU": 1400.0}, Manifest: "---",
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, record := range []string{`{"config": planted}`, `{"chart": {"metadata": {"version": "planted"}}}`} {
		if _, err := decode(record); err == nil || strings.Contains(err.Error(), "planted") {
			t.Errorf("%s: got %v", record, err)
		}
	}
}
