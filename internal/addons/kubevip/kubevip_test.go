package kubevip

import (
	"bytes"
	"maps"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestOnlyK3sWithAVIPNeedsIt(t *testing.T) {
	for _, c := range []clusters.Cluster{
		{K3s: &clusters.K3s{}}, {Talos: &clusters.Talos{}, VIP: &clusters.VIP{Address: "192.0.2.10"}},
	} {
		if manifest, err := Manifest(&c); manifest != nil || err != nil {
			t.Errorf("got %s, %v", manifest, err)
		}
	}
}

func TestDaemonSet(t *testing.T) {
	server := func(state clusters.State, port any) clusters.Node {
		node := clusters.Node{Role: clusters.ControlPlane, State: state}
		node.K3sConfig = map[string]any{"https-listen-port": port}
		return node
	}
	for _, test := range []struct {
		vip   clusters.VIP
		nodes []clusters.Node
		want  map[string]string
	}{
		{
			vip: clusters.VIP{Address: "192.0.2.10", Interface: "eth0"},
			want: map[string]string{
				"address": "192.0.2.10", "vip_subnet": "32", "vip_interface": "eth0",
				"port": "6443", "KUBERNETES_SERVICE_PORT": "6443",
			},
		},
		{
			vip:   clusters.VIP{Address: "2001:db8::10"},
			nodes: []clusters.Node{{Role: clusters.Worker}, server(clusters.Absent, 1), server(clusters.Present, 7443)},
			want: map[string]string{
				"address": "2001:db8::10", "vip_subnet": "128", "port": "7443", "KUBERNETES_SERVICE_PORT": "7443",
			},
		},
	} {
		manifest, err := Manifest(&clusters.Cluster{K3s: &clusters.K3s{}, VIP: &test.vip, Nodes: test.nodes})
		if err != nil {
			t.Fatal(err)
		}
		var last appsv1.DaemonSet
		if err := yaml.UnmarshalStrict(manifest[bytes.LastIndex(manifest, []byte("\n---\n")):], &last); err != nil {
			t.Fatal(err)
		}
		pod := last.Spec.Template.Spec

		// Among what must not be there is svc_enable, which would fight other load balancers.
		maps.Copy(test.want, map[string]string{
			"cp_enable": "true", "cp_namespace": "kube-system", "vip_arp": "true", "vip_leaderelection": "true",
			"vip_nodename": "", "KUBERNETES_SERVICE_HOST": "127.0.0.1",
		})
		env := map[string]string{}
		for _, variable := range pod.Containers[0].Env {
			env[variable.Name] = variable.Value
		}
		if !maps.Equal(env, test.want) {
			t.Errorf("%s: got %v", test.vip.Address, env)
		}
		mayAnnounce := pod.HostNetwork &&
			slices.Equal(pod.Containers[0].SecurityContext.Capabilities.Add,
				[]corev1.Capability{"NET_ADMIN", "NET_RAW"})
		onEveryServer := pod.NodeSelector["node-role.kubernetes.io/control-plane"] == "true" &&
			slices.Contains(pod.Tolerations, corev1.Toleration{Operator: corev1.TolerationOpExists})
		if !mayAnnounce || !onEveryServer {
			t.Errorf("got\n%s", manifest)
		}
	}
}
