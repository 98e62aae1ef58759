package importer

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/tree"
)

// nodeField guesses a node setting from the node's config. A guess is kept only if it renders right.
type nodeField struct {
	// path is the setting's, with dots.
	path string
	// value returns nil if the config suggests none.
	value func(Config) *tree.Node
}

func (f nodeField) set(settings *tree.Node, c Config) {
	tree.Set(settings, tree.Clone(f.value(c)), strings.Split(f.path, ".")...)
}

var nodeFields = []nodeField{
	{"installDisk", machine("install", "disk")},
	{"setHostname", func(Config) *tree.Node { return tree.Bool(false) }},
	{"nameservers", nameservers},
	{"kernelModules", machine("kernel", "modules")},
	{"sysctls", machine("sysctls")},
	{"kubelet.extraArgs", machine("kubelet", "extraArgs")},
	{"kubelet.extraConfig", machine("kubelet", "extraConfig")},
	{"kubelet.nodeIPSubnets", machine("kubelet", "nodeIP", "validSubnets")},
	{"labels", labels},
	{"annotations", machine("nodeAnnotations")},
	{"taints", machine("nodeTaints")},
}

var interfacesField = nodeField{"interfaces", interfaces}

func machine(path ...string) func(Config) *tree.Node {
	return func(c Config) *tree.Node { return tree.Get(tree.Get(c.Main(), "machine"), path...) }
}

func unlessEmpty(n *tree.Node) *tree.Node {
	if n == nil || len(n.Content) == 0 {
		return nil
	}
	return n
}

func nameservers(c Config) *tree.Node {
	list := tree.List(tree.Items(machine("network", "nameservers")(c))...)
	for _, server := range tree.Items(tree.Get(c.Find("ResolverConfig"), "nameservers")) {
		list.Content = append(list.Content, tree.Get(server, "address"))
	}
	return unlessEmpty(list)
}

func labels(c Config) *tree.Node {
	n := tree.Clone(machine("nodeLabels")(c))
	if generated := "node.kubernetes.io/exclude-from-external-load-balancers"; tree.Value(n, generated) == "" &&
		tree.Value(c.Main(), "machine", "type") != string(clusters.Worker) {
		tree.Delete(n, generated)
	}
	return unlessEmpty(n)
}

// interfaces describes a node's links if all of them are simple enough for the typed field.
func interfaces(c Config) *tree.Node {
	links := tree.Map()
	simple := len(c.OfKind("LinkAliasConfig")) == 0
	describe := func(name string, link *tree.Node, allowed ...string) {
		routes := tree.Items(tree.Get(link, "routes"))
		simple = simple && name != "" && onlyKeys(link, allowed...) && len(routes) <= 1
		tree.Set(links, tree.Text(name), name, "name")
		if tree.True(link, "dhcp") || tree.Value(link, "kind") == "DHCPv4Config" {
			tree.Set(links, tree.Bool(true), name, "dhcp")
		}
		tree.Set(links, tree.Get(link, "mtu"), name, "mtu")
		for _, address := range tree.Items(tree.Get(link, "addresses")) {
			if tree.IsMap(address) {
				address = tree.Get(address, "address")
			}
			tree.Append(links, tree.List(address).Content, name, "addresses")
		}
		for _, route := range routes {
			simple = simple && onlyKeys(route, "gateway", "network")
			tree.Set(links, tree.Get(route, "gateway"), name, "gateway")
		}
	}
	for _, link := range tree.Items(machine("network", "interfaces")(c)) {
		describe(tree.Value(link, "interface"), link, "interface", "dhcp", "mtu", "addresses", "routes", "vip")
	}
	for _, link := range slices.Concat(c.OfKind("LinkConfig"), c.OfKind("DHCPv4Config")) {
		describe(tree.Value(link, "name"), link, "apiVersion", "kind", "name", "mtu", "addresses", "routes", "up")
	}
	if !simple || len(c.OfKind("BondConfig"))+len(c.OfKind("BridgeConfig")) > 0 {
		return nil
	}
	list := tree.List()
	for _, name := range tree.Keys(links) {
		list.Content = append(list.Content, tree.Get(links, name))
	}
	return unlessEmpty(list)
}

func onlyKeys(n *tree.Node, allowed ...string) bool {
	return !slices.ContainsFunc(tree.Keys(n), func(key string) bool { return !slices.Contains(allowed, key) })
}

// clusterFields each set a guess on the draft, and report whether they had one.
var clusterFields = []func(*fitting) bool{
	(*fitting).guessScheduling,
	(*fitting).guessCertSANs,
	// In the v1alpha1 document the VIP is part of an interface, so the two fit only together.
	func(f *fitting) bool {
		for i, node := range f.Nodes {
			if node.Role == clusters.ControlPlane {
				interfacesField.set(node.Settings, f.wanted[i])
			}
		}
		return f.guessVIP()
	},
	(*fitting).guessVIP,
}

// controlPlane returns the index of the first control plane, or 0.
func (f *fitting) controlPlane() int {
	return max(0, slices.IndexFunc(f.Nodes, func(n *Node) bool { return n.Role == clusters.ControlPlane }))
}

func (f *fitting) guessScheduling() bool {
	tree.Set(f.Spec, tree.Bool(true), "kubernetes", "scheduleOnControlPlanes")
	return tree.True(f.wanted[f.controlPlane()].Main(), "cluster", "allowSchedulingOnControlPlanes")
}

func (f *fitting) guessCertSANs() bool {
	for _, e := range f.edits[f.controlPlane()] {
		if slices.Equal(e.path, []string{"cluster", "apiServer", "certSANs"}) && e.value != nil {
			tree.Set(f.Spec, e.value, "kubernetes", "certSANs")
			return true
		}
	}
	return false
}

func (f *fitting) guessVIP() bool {
	vip := f.vipOf(f.wanted[f.controlPlane()])
	for i, node := range f.Nodes {
		if node.Role == clusters.ControlPlane && !tree.Equal(f.vipOf(f.wanted[i]), vip) {
			return false
		}
	}
	if vip == nil {
		return false
	}
	tree.Set(f.Spec, vip, "vip")
	// The VIP joins the certificate's names by itself.
	if slices.Equal(tree.Values(tree.Get(f.Spec, "kubernetes", "certSANs")), []string{tree.Value(vip, "address")}) {
		tree.Delete(f.Spec, "kubernetes", "certSANs")
	}
	return true
}

// vipOf returns the vip field that a control plane's config suggests, or nil.
func (f *fitting) vipOf(c Config) *tree.Node {
	var links []string
	for _, document := range c {
		if Topic(document) == "network" && tree.Value(document, "kind") != "LinkAliasConfig" {
			links = append(links, tree.Value(document, "name"))
		}
	}
	var address, link *tree.Node
	for _, vip := range c.OfKind("Layer2VIPConfig") {
		// Once any link is configured, the field puts its own on DHCP unless that is configured too.
		if len(links) == 0 && f.extent == Whole || slices.Contains(links, tree.Value(vip, "link")) {
			address, link = tree.Get(vip, "name"), tree.Get(vip, "link")
		}
	}
	for _, device := range tree.Items(machine("network", "interfaces")(c)) {
		if ip := tree.Get(device, "vip", "ip"); ip != nil && (tree.Get(device, "dhcp") != nil || tree.Get(device, "addresses") != nil) {
			address, link = ip, tree.Get(device, "interface")
		}
	}
	if address == nil || link == nil {
		return nil
	}
	vip := tree.At(address, "address")
	tree.Set(vip, link, "interface")
	return vip
}
