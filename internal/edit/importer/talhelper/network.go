package talhelper

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/tree"
)

// checkLinks refuses hidden addresses, and a bond that Talos would accept and leave without a link.
func (s *source) checkLinks(devices *tree.Node) {
	for _, device := range tree.Items(devices) {
		for _, link := range append([]*tree.Node{device}, tree.Items(tree.Get(device, "vlans"))...) {
			for _, n := range slices.Concat(tree.Items(tree.Get(link, "addresses")), []*tree.Node{tree.Get(link, "vip", "ip"), tree.Get(link, "interface"), tree.Get(link, "vlanId")}) {
				s.needsRevealing(n, "is part of a link's name or address")
			}
		}
		bond := tree.Get(device, "bond")
		if bond != nil && len(tree.Items(tree.Get(bond, "interfaces")))+len(tree.Items(tree.Get(bond, "deviceSelectors"))) == 0 {
			s.fail(bond, "the bond has no members", "list them under interfaces or deviceSelectors")
		}
	}
}

// networkDocuments returns the documents that talhelper makes of a node's network from Talos 1.12 on.
func (s *source) networkDocuments(c importer.Config, n node) []*tree.Node {
	if !tree.True(n.entry, "ignoreHostname") {
		tree.Set(c.Find("HostnameConfig"), tree.Text("off"), "auto")
		tree.Set(c.Find("HostnameConfig"), tree.Get(n.entry, "hostname"), "hostname")
	}
	l := &links{source: s, taken: map[*tree.Node]bool{}}
	servers, noSearch := tree.Items(n.get("nameservers")), tree.True(n.get("disableSearchDomain"))
	if len(servers) > 0 || noSearch {
		resolver := l.add("ResolverConfig", "")
		for _, server := range servers {
			tree.Append(resolver, []*tree.Node{tree.At(server, "address")}, "nameservers")
		}
		tree.Set(resolver, tree.Bool(noSearch), "searchDomains", "disableDefault")
	}
	devices := tree.Items(n.get("networkInterfaces"))
	for i, name := range linkNames(devices) {
		l.device(name, devices[i])
		l.noteRest(devices[i], "")
	}
	return l.documents
}

// linkNames names each device. One that has only a selector is numbered, by its kind.
func linkNames(devices []*tree.Node) []string {
	names := make([]string, len(devices))
	for i, device := range devices {
		names[i] = tree.Value(device, "interface")
	}
	for i, device := range devices {
		prefix := "ethSel"
		for _, kind := range [][2]string{{"wireguard", "wg"}, {"bridge", "br"}, {"bond", "bond"}} {
			if tree.Get(device, kind[0]) != nil {
				prefix = kind[1]
			}
		}
		for number := 0; names[i] == ""; number++ {
			if name := fmt.Sprint(prefix, number); !slices.Contains(names, name) {
				names[i] = name
			}
		}
	}
	return names
}

// links turns v1alpha1 devices into documents. It remembers what it read, so that the rest can be listed.
type links struct {
	*source
	documents []*tree.Node
	taken     map[*tree.Node]bool
}

func (l *links) add(kind, name string) *tree.Node {
	l.documents = append(l.documents, document(kind, name))
	return l.documents[len(l.documents)-1]
}

// take returns the value under path, or nil if it is absent, empty or zero.
func (l *links) take(n *tree.Node, path ...string) *tree.Node {
	n = tree.Get(n, path...)
	l.taken[n] = true
	if tree.IsScalar(n) && (n.Value == "" || n.Value == "0") {
		return nil
	}
	return n
}

// copy takes fields over; "old>new" renames one.
func (l *links) copy(to, from *tree.Node, fields ...string) {
	for _, field := range fields {
		old, renamed, _ := strings.Cut(field, ">")
		tree.Set(to, l.take(from, old), cmp.Or(renamed, old))
	}
}

func (l *links) noteRest(n *tree.Node, path string) {
	if l.taken[n] {
		return
	}
	if tree.IsScalar(n) && n.Value != "false" {
		l.note(n, "networkInterfaces%s is not carried over; talhelper drops it from Talos 1.12 on, so the nodes do not have it", path)
	}
	for _, key := range tree.Keys(n) {
		l.noteRest(tree.Get(n, key), path+"."+key)
	}
	for _, item := range tree.Items(n) {
		l.noteRest(item, path)
	}
}

func (l *links) device(name string, device *tree.Node) {
	if l.take(device, "interface") == nil && tree.Get(device, "deviceSelector") == nil {
		l.fail(device, "the device has neither interface nor deviceSelector", "")
	}
	l.alias(name, tree.Get(device, "deviceSelector"))
	made := len(l.documents)
	if bond := tree.Get(device, "bond"); bond != nil {
		l.addressing(l.bond(name, bond), device)
	}
	if bridge := tree.Get(device, "bridge"); bridge != nil {
		l.addressing(l.bridge(name, bridge), device)
	}
	if wireguard := tree.Get(device, "wireguard"); wireguard != nil {
		l.addressing(l.wireguard(name, wireguard), device)
	}
	if link := tree.Map(); len(l.documents) == made {
		if l.addressing(link, device); len(link.Content) > 0 {
			l.addressing(l.add("LinkConfig", name), device)
		}
	}
	l.services(name, device)
	for _, vlan := range tree.Items(tree.Get(device, "vlans")) {
		if id := l.take(vlan, "vlanId"); id != nil {
			link := l.add("VLANConfig", name+"."+id.Value)
			tree.Set(link, id, "vlanID")
			tree.Set(link, tree.Text(name), "parent")
			l.addressing(link, vlan)
			l.services(name+"."+id.Value, vlan)
		}
	}
}

// alias names the link that a selector finds.
func (l *links) alias(name string, selector *tree.Node) {
	var conditions []string
	for _, field := range [][2]string{
		{"hardwareAddr", "mac(link.hardware_addr)"}, {"permanentAddr", "mac(link.permanent_addr)"},
		{"busPath", "link.bus_path"}, {"driver", "link.driver"}, {"pciID", "link.pciid"},
	} {
		if pattern := l.take(selector, field[0]); pattern != nil {
			conditions = append(conditions, fmt.Sprintf("glob(%q, %s)", pattern.Value, field[1]))
		}
	}
	if physical := l.take(selector, "physical"); tree.True(physical) {
		conditions = append(conditions, "link.type == 1")
	} else if physical != nil {
		conditions = append(conditions, "link.type != 1")
	}
	if len(conditions) == 0 {
		return
	}
	match := strings.Join(conditions, " && ")
	tree.Set(l.add("LinkAliasConfig", name), tree.Text(match), "selector", "match")
	// A short secret would not be recognised inside the expression.
	if slices.ContainsFunc(selector.Content, func(n *tree.Node) bool { return len(l.hidden[n]) > 0 && !l.draft.Vars.Holds(n.Value) }) {
		l.draft.Vars.Hide(name+"_selector", "match", match)
	}
}

func (l *links) bond(name string, bond *tree.Node) *tree.Node {
	members := slices.Clone(tree.Items(l.take(bond, "interfaces")))
	for i, selector := range tree.Items(tree.Get(bond, "deviceSelectors")) {
		member := fmt.Sprintf("%s-m%d", name, i)
		l.alias(member, selector)
		members = append(members, tree.Text(member))
	}
	link := l.add("BondConfig", name)
	tree.Append(link, members, "links")
	l.copy(link, bond,
		"mode>bondMode", "arpIPTarget>arpIpTargets", "resendIgmp>resendIGMP", "tlbDynamicLb>tlbLogicalLb",
		"peerNotifyDelay>peerNotifDelay", "adActorSysPrio", "adSelect", "adUserPortKey", "allSlavesActive",
		"arpAllTargets", "arpInterval", "arpValidate", "downdelay", "failOverMac", "lacpRate", "lpInterval", "miimon",
		"minLinks", "numPeerNotif", "packetsPerSlave", "primaryReselect", "updelay", "useCarrier", "xmitHashPolicy")
	return link
}

func (l *links) bridge(name string, bridge *tree.Node) *tree.Node {
	link := l.add("BridgeConfig", name)
	l.copy(link, bridge, "interfaces>links")
	tree.Set(link, l.take(bridge, "stp", "enabled"), "stp", "enabled")
	if tree.True(l.take(bridge, "vlan", "vlanFiltering")) {
		tree.Set(link, tree.Bool(true), "vlan", "filtering")
	}
	return link
}

func (l *links) wireguard(name string, wireguard *tree.Node) *tree.Node {
	link := l.add("WireguardConfig", name)
	l.copy(link, wireguard, "privateKey", "listenPort", "firewallMark")
	for _, from := range tree.Items(tree.Get(wireguard, "peers")) {
		peer := tree.Map()
		l.copy(peer, from, "publicKey", "persistentKeepaliveInterval", "allowedIPs")
		// The document takes no host name.
		if _, err := netip.ParseAddrPort(tree.Value(from, "endpoint")); err == nil {
			l.copy(peer, from, "endpoint")
		}
		tree.Append(link, []*tree.Node{peer}, "peers")
	}
	return link
}

// addressing sets what every kind of link has: an MTU, addresses and routes.
func (l *links) addressing(link, device *tree.Node) {
	l.copy(link, device, "mtu")
	for _, address := range tree.Items(l.take(device, "addresses")) {
		prefix := address.Value
		if bare, err := netip.ParseAddr(prefix); err == nil {
			prefix = fmt.Sprintf("%s/%d", prefix, bare.BitLen())
		}
		if _, err := netip.ParsePrefix(prefix); err != nil {
			l.fail(address, "this is not an IP address", "")
		}
		tree.Append(link, []*tree.Node{tree.At(tree.Text(prefix), "address")}, "addresses")
	}
	for _, from := range tree.Items(tree.Get(device, "routes")) {
		route := tree.Map()
		// A default route is one without a destination.
		if network := l.take(from, "network"); network != nil && network.Value != "0.0.0.0/0" && network.Value != "::/0" {
			tree.Set(route, network, "destination")
		}
		l.copy(route, from, "gateway", "source", "metric", "mtu")
		tree.Append(link, []*tree.Node{route}, "routes")
	}
}

// services adds the DHCP clients and the VIP of a link.
func (l *links) services(name string, device *tree.Node) {
	if options := tree.Get(device, "dhcpOptions"); tree.True(l.take(device, "dhcp")) {
		if ipv4 := l.take(options, "ipv4"); ipv4 == nil || tree.True(ipv4) {
			l.copy(l.add("DHCPv4Config", name), options, "routeMetric")
		}
		if tree.True(l.take(options, "ipv6")) {
			l.copy(l.add("DHCPv6Config", name), options, "routeMetric")
		}
	}
	if ip := l.take(device, "vip", "ip"); ip != nil {
		tree.Set(l.add("Layer2VIPConfig", ip.Value), tree.Text(name), "link")
	}
}
