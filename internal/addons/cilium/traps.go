package cilium

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// Trap is a value that is known to break a cluster.
type Trap struct {
	// Key is the value's path.
	Key, Message, Hint string
	// Field is the spec's field, where the cause is no value.
	Field string
	// Doubtful is true when the cluster may still work.
	Doubtful bool
}

// Position returns the line to blame.
func (t Trap) Position(c *clusters.Cluster) clusters.Position {
	return c.Position(cmp.Or(t.Field, "cilium.values."+t.Key))
}

// Traps checks a cluster's complete values against its nodes.
func Traps(c *clusters.Cluster, values Values) []Trap {
	traps := slices.Concat(refusedValues(values, minorOf(c)), familyTraps(c, values))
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
	if keepsLocalPort(c, values) {
		traps = append(traps, Trap{Key: "k8sServiceHost",
			Message: "k8sServiceHost is not the node itself, but the default k8sServicePort is open only to that",
			Hint:    "set k8sServicePort too, such as to " + apiPort(c)})
	}
	if c.Talos != nil {
		traps = append(traps, talosTraps(c, values)...)
	}
	return withoutGuesses(c, append(traps, APITraps(c, values)...))
}

// APITraps checks that each node has the API where the values say.
func APITraps(c *clusters.Cluster, values Values) []Trap {
	if c.Talos != nil {
		return kubePrismTraps(c, values)
	}
	return balancerTraps(c, values)
}

// withoutGuesses drops the traps that placeholders may have caused. A live plan has the real values.
func withoutGuesses(c *clusters.Cluster, traps []Trap) []Trap {
	settings := c.Settings("cilium.values")
	if !c.Placeholders || len(settings) == 0 {
		return traps
	}
	masked, _ := settings[0].Value.(map[string]any)
	isMasked := func(key string) bool { return Values(masked).Text(key) != Values(c.Cilium.Values).Text(key) }
	// A switch's placeholder is on or off by chance, and most traps read several switches.
	// The trap of direct server return reads two words besides its own key.
	if masksASwitch(c.Cilium.Values, masked) || isMasked("tunnelProtocol") || isMasked("loadBalancer.dsrDispatch") {
		return nil
	}
	return slices.DeleteFunc(traps, func(t Trap) bool { return isMasked(t.Key) })
}

func masksASwitch(values, masked map[string]any) bool {
	for key, value := range values {
		switch value := value.(type) {
		case bool:
			if masked[key] != value {
				return true
			}
		case map[string]any:
			if inner, _ := masked[key].(map[string]any); masksASwitch(value, inner) {
				return true
			}
		}
	}
	return false
}

// keepsLocalPort reports whether the values move the API to another host, and leave our port as it is.
func keepsLocalPort(c *clusters.Cluster, values Values) bool {
	address, local := values.api()
	// With "auto", the chart looks up both.
	elsewhere := !local && address.host != "auto" && (address.host != "" || values.set("k8sServiceHostRef"))
	if !elsewhere || Values(c.Cilium.Values).At("k8sServicePort") != nil {
		return false
	}
	// Only a port that listens on every address has both loopback addresses.
	return c.Talos != nil || !slices.ContainsFunc(k3sNodes(c), func(n k3sNode) bool {
		return n.serves(apiAddress{loopback4, address.port}) && n.serves(apiAddress{loopback6, address.port})
	})
}

// Rewires says which change of values cuts the connections of running Pods, or "" if none does.
// It matters most when a release is adopted, whose IPAM mode may be the chart's and not ours.
func Rewires(before, after Values) string {
	for _, setting := range []struct{ key, chartDefault string }{
		{"ipam.mode", "cluster-pool"}, {"routingMode", "tunnel"}, {"tunnelProtocol", "vxlan"},
		{"ipv4.enabled", "true"}, {"ipv6.enabled", "false"},
	} {
		old := cmp.Or(before.Text(setting.key), setting.chartDefault)
		wanted := cmp.Or(after.Text(setting.key), setting.chartDefault)
		if old != wanted {
			return fmt.Sprintf("Cilium's %s changes from %s to %s, which disrupts running Pods: "+
				"to keep it, set it in cilium.values", setting.key, old, wanted)
		}
	}
	old, wasLocal := before.api()
	if wanted, local := after.api(); wasLocal && local && old.port != wanted.port {
		return fmt.Sprintf("Cilium's way to the API moves from %s to %s, and its agents fail where a node has not "+
			"moved yet: meanwhile, set k8sServiceHost and k8sServicePort to the cluster's endpoint", old, wanted)
	}
	return ""
}

func inDefaultPool(cidr string) bool {
	prefix, err := netip.ParsePrefix(cidr)
	return err == nil && prefix.Overlaps(netip.MustParsePrefix("10.0.0.0/8"))
}

// anyNode leaves out the nodes that are absent.
func anyNode(c *clusters.Cluster, is func(clusters.Node) bool) bool {
	return slices.ContainsFunc(c.Nodes, func(n clusters.Node) bool { return n.State != clusters.Absent && is(n) })
}

func talosTraps(c *clusters.Cluster, values Values) []Trap {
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
	if values.Text("bpf.masquerade") == "true" && anyNode(c, func(n clusters.Node) bool { return forwardsDNS(c, n) }) {
		traps = append(traps, Trap{Key: "bpf.masquerade", Doubtful: values.Text("bpf.hostLegacyRouting") == "true",
			Message: "bpf.masquerade breaks CoreDNS while Talos's forwardKubeDNSToHost is on",
			Hint:    fmt.Sprintf("patch %s to false on every node", talosdoc.GeneratedAt(c, dnsForwarding))})
	}
	return traps
}

func kubePrismTraps(c *clusters.Cluster, values Values) (traps []Trap) {
	host, port := values.Text("k8sServiceHost"), values.Text("k8sServicePort")
	asksOwnNode := host == "localhost" || host == "127.0.0.1"
	if asksOwnNode && anyNode(c, func(n clusters.Node) bool { return !servesAPI(c, n, port) }) {
		traps = append(traps, Trap{Key: "k8sServicePort",
			Message: fmt.Sprintf("Cilium reaches the API at %s:%s, but KubePrism does not listen there on every node",
				host, port),
			Hint: fmt.Sprintf("leave %s as it is, and keep k8sServicePort equal to KubePrism's port",
				talosdoc.GeneratedAt(c, kubePrism))})
	}
	return traps
}

const (
	dnsForwarding = "machine.features.hostDNS.forwardKubeDNSToHost"
	kubePrism     = "machine.features.kubePrism.enabled"
)

func forwardsDNS(c *clusters.Cluster, node clusters.Node) bool {
	return staysOn(c, node, "machine.features.hostDNS.enabled") && staysOn(c, node, dnsForwarding)
}

func servesAPI(c *clusters.Cluster, node clusters.Node, port string) bool {
	if node.Role == clusters.ControlPlane && port == apiPort(c) {
		return true
	}
	return staysOn(c, node, kubePrism) && patchedPort(c, node, "machine.features.kubePrism.port", "7445") == port
}
