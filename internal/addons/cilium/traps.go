package cilium

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// Trap is a value that is known to break a cluster.
type Trap struct {
	// Key is the value's path.
	Key, Message, Hint string
	// Doubtful is true when the cluster may still work.
	Doubtful bool
}

// Traps checks a cluster's complete values against its nodes.
func Traps(c *clusters.Cluster, values Values) []Trap {
	var traps []Trap
	for _, key := range []string{"kubeProxyReplacement", "l7Proxy"} {
		if values.UsesGateway() && values.Text(key) == "false" {
			traps = append(traps, Trap{Key: key,
				Message: "Cilium's Gateway support does not work with " + key + ": false",
				Hint:    "remove the value, or set gatewayAPI.enabled: false among the values"})
		}
	}
	if !values.UsesGateway() && values.Text("kubeProxyReplacement") == "false" {
		traps = append(traps, Trap{Key: "kubeProxyReplacement", Doubtful: true,
			Message: "cilium turns kube-proxy off, so with kubeProxyReplacement: false no Service works",
			Hint:    "remove the value, or turn kube-proxy on again in the nodes' settings"})
	}
	if values.UsesGateway() && c.GatewayAPI == nil {
		traps = append(traps, Trap{Key: "gatewayAPI.enabled", Doubtful: true,
			Message: "Cilium's Gateway support is on, but the spec has no gatewayAPI",
			Hint:    "add gatewayAPI.version, unless something else installs the CRDs before Cilium"})
	}
	usesDefaultPool := values.Text("ipam.mode") == "cluster-pool" &&
		values.At("ipam.operator.clusterPoolIPv4PodCIDRList") == nil
	if usesDefaultPool && slices.ContainsFunc(c.Kubernetes.ServiceCIDRs, inDefaultPool) {
		traps = append(traps, Trap{Key: "ipam.mode", Doubtful: true,
			Message: "Cilium's default pool, 10.0.0.0/8, overlaps the Service range",
			Hint:    "set ipam.operator.clusterPoolIPv4PodCIDRList to the pod CIDRs"})
	}
	if c.Talos != nil {
		traps = append(traps, talosTraps(c, values)...)
	}
	return traps
}

// Rewires says which change of values cuts the connections of running Pods, or "" if none does.
// It matters most when a release is adopted, whose IPAM mode may be the chart's and not ours.
func Rewires(before, after Values) string {
	for _, setting := range []struct{ key, chartDefault string }{
		{"ipam.mode", "cluster-pool"}, {"routingMode", "tunnel"}, {"tunnelProtocol", "vxlan"},
	} {
		old := cmp.Or(before.Text(setting.key), setting.chartDefault)
		wanted := cmp.Or(after.Text(setting.key), setting.chartDefault)
		if old != wanted {
			return fmt.Sprintf("Cilium's %s changes from %s to %s, which disrupts running Pods: "+
				"to keep it, set it in cilium.values", setting.key, old, wanted)
		}
	}
	return ""
}

func inDefaultPool(cidr string) bool {
	prefix, err := netip.ParsePrefix(cidr)
	return err == nil && prefix.Overlaps(netip.MustParsePrefix("10.0.0.0/8"))
}

func talosTraps(c *clusters.Cluster, values Values) []Trap {
	nodes := slices.DeleteFunc(slices.Clone(c.Nodes), func(n clusters.Node) bool { return n.State == clusters.Absent })
	var traps []Trap
	for _, container := range []string{"ciliumAgent", "cleanCiliumState"} {
		key := "securityContext.capabilities." + container
		if list, _ := values.At(key).([]any); slices.Contains(list, any("SYS_MODULE")) {
			traps = append(traps, Trap{Key: key,
				Message: "Talos forbids the capability SYS_MODULE, so Cilium's agents would not start",
				Hint:    "remove it from " + key})
		}
	}
	if values.Text("cgroup.autoMount.enabled") == "true" {
		traps = append(traps, Trap{Key: "cgroup.autoMount.enabled", Doubtful: true,
			Message: "Talos mounts cgroup v2 itself, and advises against cgroup.autoMount.enabled",
			Hint:    "remove the value"})
	}
	if values.Text("bpf.masquerade") == "true" && slices.ContainsFunc(nodes, forwardsDNS) {
		traps = append(traps, Trap{Key: "bpf.masquerade", Doubtful: values.Text("bpf.hostLegacyRouting") == "true",
			Message: "bpf.masquerade breaks CoreDNS while Talos's forwardKubeDNSToHost is on",
			Hint:    "patch machine.features.hostDNS.forwardKubeDNSToHost to false on every node"})
	}
	host, port := values.Text("k8sServiceHost"), values.Text("k8sServicePort")
	asksOwnNode := host == "localhost" || host == "127.0.0.1"
	if asksOwnNode && slices.ContainsFunc(nodes, func(n clusters.Node) bool { return !servesAPI(c, n, port) }) {
		traps = append(traps, Trap{Key: "k8sServicePort",
			Message: fmt.Sprintf("Cilium reaches the API at %s:%s, but KubePrism does not listen there on every node",
				host, port),
			Hint: "leave machine.features.kubePrism on, and keep k8sServicePort equal to its port"})
	}
	return traps
}

func forwardsDNS(node clusters.Node) bool {
	return staysOn(node, "machine.features.hostDNS.enabled") &&
		staysOn(node, "machine.features.hostDNS.forwardKubeDNSToHost")
}

func servesAPI(c *clusters.Cluster, node clusters.Node, port string) bool {
	if node.Role == clusters.ControlPlane && port == apiPort(c) {
		return true
	}
	return staysOn(node, "machine.features.kubePrism.enabled") &&
		patchedPort(node, "machine.features.kubePrism.port", "7445") == port
}
