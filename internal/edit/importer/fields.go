package importer

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// nodeField guesses a node setting from the node's config. A guess is kept only if it renders right.
type nodeField struct {
	// path is the setting's, with dots.
	path string
	// value returns nil if the config suggests none.
	value func(Config) *yamlnode.Node
}

func (f nodeField) set(settings *yamlnode.Node, c Config) {
	yamlnode.Set(settings, yamlnode.Clone(f.value(c)), strings.Split(f.path, ".")...)
}

var nodeFields = []nodeField{
	{"installDisk", machine("install", "disk")},
	{"setHostname", func(Config) *yamlnode.Node { return yamlnode.Bool(false) }},
	{"nameservers", nameservers},
	// A config may have these in both forms, of which the field renders one.
	{"kernelModules", func(c Config) *yamlnode.Node { return yamlnode.Get(c.Main(), "machine", "kernel", "modules") }},
	{"kernelModules", moduleDocuments},
	{"sysctls", func(c Config) *yamlnode.Node { return yamlnode.Get(c.Main(), "machine", "sysctls") }},
	{"sysctls", func(c Config) *yamlnode.Node { return yamlnode.Get(c.Find("SysctlConfig"), "params") }},
	{"kubelet.extraArgs", machine("kubelet", "extraArgs")},
	{"kubelet.extraConfig", machine("kubelet", "extraConfig")},
	{"kubelet.nodeIPSubnets", machine("kubelet", "nodeIP", "validSubnets")},
	{"labels", labels},
	{"annotations", machine("nodeAnnotations")},
	// A worker's taints never reach its config, so this guess is kept for control planes only.
	{"taints", machine("nodeTaints")},
}

var interfacesField = nodeField{"interfaces", interfaces}

// machine reads a setting under "machine", or from the document that has taken its place.
func machine(path ...string) func(Config) *yamlnode.Node {
	return func(c Config) *yamlnode.Node {
		return yamlnode.Get(yamlnode.Get(c.OldForm().Main(), "machine"), path...)
	}
}

func moduleDocuments(c Config) *yamlnode.Node {
	modules := yamlnode.List()
	for _, document := range c.OfKind("KernelModuleConfig") {
		module := yamlnode.At(yamlnode.Get(document, "name"), "name")
		yamlnode.Set(module, yamlnode.Get(document, "parameters"), "parameters")
		modules.Content = append(modules.Content, module)
	}
	return unlessEmpty(modules)
}

func unlessEmpty(n *yamlnode.Node) *yamlnode.Node {
	if n == nil || len(n.Content) == 0 {
		return nil
	}
	return n
}

func nameservers(c Config) *yamlnode.Node {
	list := yamlnode.List(yamlnode.Items(machine("network", "nameservers")(c))...)
	for _, server := range yamlnode.Items(c.Find("ResolverConfig"), "nameservers") {
		list.Content = append(list.Content, yamlnode.Get(server, "address"))
	}
	return unlessEmpty(list)
}

// labels leaves to a patch those that a worker cannot set. In the field they would go through the Kubernetes API,
// and an import must change no Node.
func labels(c Config) *yamlnode.Node {
	const generated = "node.kubernetes.io/exclude-from-external-load-balancers"
	n := yamlnode.Clone(machine("nodeLabels")(c))
	isWorker := yamlnode.Text(c.Main(), "machine", "type") == string(clusters.Worker)
	for _, key := range yamlnode.Keys(n) {
		if isWorker && !nodemeta.KubeletMaySet(key) || !isWorker && key == generated && yamlnode.Text(n, key) == "" {
			yamlnode.Delete(n, key)
		}
	}
	return unlessEmpty(n)
}

// interfaces describes a node's links if all of them are simple enough for the typed field.
func interfaces(c Config) *yamlnode.Node {
	links := yamlnode.Map()
	simple := len(c.OfKind("LinkAliasConfig")) == 0
	describe := func(name string, link *yamlnode.Node, allowed ...string) {
		routes := yamlnode.Items(link, "routes")
		simple = simple && name != "" && onlyKeys(link, allowed...) && len(routes) <= 1
		yamlnode.Set(links, yamlnode.String(name), name, "name")
		if yamlnode.True(link, "dhcp") || yamlnode.Text(link, "kind") == "DHCPv4Config" {
			yamlnode.Set(links, yamlnode.Bool(true), name, "dhcp")
		}
		yamlnode.Set(links, yamlnode.Get(link, "mtu"), name, "mtu")
		for _, address := range yamlnode.Items(link, "addresses") {
			if yamlnode.IsMap(address) {
				address = yamlnode.Get(address, "address")
			}
			yamlnode.Append(links, yamlnode.List(address).Content, name, "addresses")
		}
		for _, route := range routes {
			simple = simple && onlyKeys(route, "gateway", "network")
			yamlnode.Set(links, yamlnode.Get(route, "gateway"), name, "gateway")
		}
	}
	for _, link := range yamlnode.Items(machine("network", "interfaces")(c)) {
		describe(yamlnode.Text(link, "interface"), link, "interface", "dhcp", "mtu", "addresses", "routes", "vip")
	}
	for _, link := range slices.Concat(c.OfKind("LinkConfig"), c.OfKind("DHCPv4Config")) {
		describe(yamlnode.Text(link, "name"), link, "apiVersion", "kind", "name", "mtu", "addresses", "routes", "up")
	}
	if !simple || len(c.OfKind("BondConfig"))+len(c.OfKind("BridgeConfig")) > 0 {
		return nil
	}
	list := yamlnode.List()
	for _, name := range yamlnode.Keys(links) {
		list.Content = append(list.Content, yamlnode.Get(links, name))
	}
	return unlessEmpty(list)
}

func onlyKeys(n *yamlnode.Node, allowed ...string) bool {
	return !slices.ContainsFunc(yamlnode.Keys(n), func(key string) bool { return !slices.Contains(allowed, key) })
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
	yamlnode.Set(f.Spec, yamlnode.Bool(true), "kubernetes", "scheduleOnControlPlanes")
	main := f.wanted[f.controlPlane()].OldForm().Main()
	return yamlnode.True(main, "cluster", "allowSchedulingOnControlPlanes")
}

func (f *fitting) guessCertSANs() bool {
	for _, e := range f.edits[f.controlPlane()] {
		path := talosdoc.Path(strings.TrimPrefix(DocumentID(e.document)+"."+strings.Join(e.path, "."), mainID+"."))
		if slices.Contains(talosdoc.Path("cluster.apiServer.certSANs").Homes(), path) && e.value != nil {
			yamlnode.Set(f.Spec, e.value, "kubernetes", "certSANs")
			return true
		}
	}
	return false
}

// mirrors returns the URLs that a control plane has for each registry. The factory's stay in a patch: in the field
// they would serve for its API too.
func (f *fitting) mirrors() *yamlnode.Node {
	c, mirrors := f.wanted[f.controlPlane()], yamlnode.Map()
	for registry, mirror := range yamlnode.Fields(machine("registries", "mirrors")(c)) {
		yamlnode.Append(mirrors, yamlnode.Items(mirror, "endpoints"), registry.Value)
	}
	for _, mirror := range c.OfKind("RegistryMirrorConfig") {
		for _, endpoint := range yamlnode.Items(mirror, "endpoints") {
			url := yamlnode.List(yamlnode.Get(endpoint, "url"))
			yamlnode.Append(mirrors, url.Content, yamlnode.Text(mirror, "name"))
		}
	}
	yamlnode.Delete(mirrors, f.factory())
	return mirrors
}

func (f *fitting) guessVIP() bool {
	vip := f.vipOf(f.wanted[f.controlPlane()])
	for i, node := range f.Nodes {
		if node.Role == clusters.ControlPlane && !yamlnode.Equal(f.vipOf(f.wanted[i]), vip) {
			return false
		}
	}
	if vip == nil {
		return false
	}
	yamlnode.Set(f.Spec, vip, "vip")
	// The VIP joins the certificate's names by itself.
	if slices.Equal(yamlnode.Texts(f.Spec, "kubernetes", "certSANs"), []string{yamlnode.Text(vip, "address")}) {
		yamlnode.Delete(f.Spec, "kubernetes", "certSANs")
	}
	return true
}

// vipOf returns the vip field that a control plane's config suggests, or nil.
func (f *fitting) vipOf(c Config) *yamlnode.Node {
	var links []string
	for _, document := range c {
		if Topic(document) == "network" && yamlnode.Text(document, "kind") != "LinkAliasConfig" {
			links = append(links, yamlnode.Text(document, "name"))
		}
	}
	var address, link *yamlnode.Node
	for _, vip := range c.OfKind("Layer2VIPConfig") {
		// Once any link is configured, the field puts its own on DHCP unless that is configured too.
		if len(links) == 0 && f.extent == Whole || slices.Contains(links, yamlnode.Text(vip, "link")) {
			address, link = yamlnode.Get(vip, "name"), yamlnode.Get(vip, "link")
		}
	}
	for _, device := range yamlnode.Items(machine("network", "interfaces")(c)) {
		addressed := yamlnode.Get(device, "dhcp") != nil || yamlnode.Get(device, "addresses") != nil
		if ip := yamlnode.Get(device, "vip", "ip"); ip != nil && addressed {
			address, link = ip, yamlnode.Get(device, "interface")
		}
	}
	if address == nil || link == nil {
		return nil
	}
	vip := yamlnode.At(address, "address")
	yamlnode.Set(vip, link, "interface")
	return vip
}
