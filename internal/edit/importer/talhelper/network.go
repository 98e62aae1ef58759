package talhelper

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// checkLinks refuses hidden addresses, and a bond that Talos would accept and leave without a link.
func (s *source) checkLinks(devices *yamlnode.Node) {
	for _, device := range yamlnode.Items(devices) {
		for _, link := range append([]*yamlnode.Node{device}, yamlnode.Items(device, "vlans")...) {
			names := []*yamlnode.Node{
				yamlnode.Get(link, "vip", "ip"), yamlnode.Get(link, "interface"), yamlnode.Get(link, "vlanId"),
			}
			for _, n := range slices.Concat(yamlnode.Items(link, "addresses"), names) {
				s.needsRevealing(n, "is part of a link's name or address")
			}
		}
		bond := yamlnode.Get(device, "bond")
		if bond != nil && len(yamlnode.Items(bond, "interfaces"))+len(yamlnode.Items(bond, "deviceSelectors")) == 0 {
			s.fail(bond, "the bond has no members", "list them under interfaces or deviceSelectors")
		}
	}
}

// networkDocuments returns the documents that talhelper makes of a node's network from Talos 1.12 on.
func (s *source) networkDocuments(c importer.Config, n node) []*yamlnode.Node {
	if !yamlnode.True(n.entry, "ignoreHostname") {
		yamlnode.Set(c.Find("HostnameConfig"), yamlnode.String("off"), "auto")
		yamlnode.Set(c.Find("HostnameConfig"), yamlnode.Get(n.entry, "hostname"), "hostname")
	}
	l := &links{source: s, taken: map[*yamlnode.Node]bool{}}
	servers, noSearch := yamlnode.Items(n.get("nameservers")), yamlnode.True(n.get("disableSearchDomain"))
	if len(servers) > 0 || noSearch {
		resolver := l.add("ResolverConfig", "")
		for _, server := range servers {
			yamlnode.Append(resolver, []*yamlnode.Node{yamlnode.At(server, "address")}, "nameservers")
		}
		yamlnode.Set(resolver, yamlnode.Bool(noSearch), "searchDomains", "disableDefault")
	}
	devices := yamlnode.Items(n.get("networkInterfaces"))
	for i, name := range linkNames(devices) {
		l.device(name, devices[i])
		l.noteRest(devices[i], "")
	}
	return l.documents
}

// linkNames names each device. One that has only a selector is numbered, by its kind.
func linkNames(devices []*yamlnode.Node) []string {
	names := make([]string, len(devices))
	for i, device := range devices {
		names[i] = yamlnode.Text(device, "interface")
	}
	for i, device := range devices {
		prefix := "ethSel"
		for _, kind := range [][2]string{{"wireguard", "wg"}, {"bridge", "br"}, {"bond", "bond"}} {
			if yamlnode.Get(device, kind[0]) != nil {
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
	documents []*yamlnode.Node
	taken     map[*yamlnode.Node]bool
}

func (l *links) add(kind, name string) *yamlnode.Node {
	l.documents = append(l.documents, document(kind, name))
	return l.documents[len(l.documents)-1]
}

// take returns the value under path, or nil if it is absent, empty or zero.
func (l *links) take(n *yamlnode.Node, path ...string) *yamlnode.Node {
	n = yamlnode.Get(n, path...)
	l.taken[n] = true
	if yamlnode.IsScalar(n) && (n.Value == "" || n.Value == "0") {
		return nil
	}
	return n
}

// copy takes fields over; "old>new" renames one.
func (l *links) copy(to, from *yamlnode.Node, fields ...string) {
	for _, field := range fields {
		old, renamed, _ := strings.Cut(field, ">")
		yamlnode.Set(to, l.take(from, old), cmp.Or(renamed, old))
	}
}

func (l *links) noteRest(n *yamlnode.Node, path string) {
	if l.taken[n] {
		return
	}
	if yamlnode.IsScalar(n) && n.Value != "false" {
		l.note(n, "networkInterfaces%s is not carried over; talhelper drops it from Talos 1.12 on, "+
			"so the nodes do not have it", path)
	}
	for _, key := range yamlnode.Keys(n) {
		l.noteRest(yamlnode.Get(n, key), path+"."+key)
	}
	for _, item := range yamlnode.Items(n) {
		l.noteRest(item, path)
	}
}

func (l *links) device(name string, device *yamlnode.Node) {
	if l.take(device, "interface") == nil && yamlnode.Get(device, "deviceSelector") == nil {
		l.fail(device, "the device has neither interface nor deviceSelector", "")
	}
	l.alias(name, yamlnode.Get(device, "deviceSelector"))
	made := len(l.documents)
	if bond := yamlnode.Get(device, "bond"); bond != nil {
		l.addressing(l.bond(name, bond), device)
	}
	if bridge := yamlnode.Get(device, "bridge"); bridge != nil {
		l.addressing(l.bridge(name, bridge), device)
	}
	if wireguard := yamlnode.Get(device, "wireguard"); wireguard != nil {
		l.addressing(l.wireguard(name, wireguard), device)
	}
	if link := yamlnode.Map(); len(l.documents) == made {
		if l.addressing(link, device); len(link.Content) > 0 {
			l.addressing(l.add("LinkConfig", name), device)
		}
	}
	l.services(name, device)
	for _, vlan := range yamlnode.Items(device, "vlans") {
		if id := l.take(vlan, "vlanId"); id != nil {
			link := l.add("VLANConfig", name+"."+id.Value)
			yamlnode.Set(link, id, "vlanID")
			yamlnode.Set(link, yamlnode.String(name), "parent")
			l.addressing(link, vlan)
			l.services(name+"."+id.Value, vlan)
		}
	}
}

// alias names the link that a selector finds.
func (l *links) alias(name string, selector *yamlnode.Node) {
	var conditions []string
	for _, field := range [][2]string{
		{"hardwareAddr", "mac(link.hardware_addr)"}, {"permanentAddr", "mac(link.permanent_addr)"},
		{"busPath", "link.bus_path"}, {"driver", "link.driver"}, {"pciID", "link.pciid"},
	} {
		if pattern := l.take(selector, field[0]); pattern != nil {
			conditions = append(conditions, fmt.Sprintf("glob(%q, %s)", pattern.Value, field[1]))
		}
	}
	if physical := l.take(selector, "physical"); yamlnode.True(physical) {
		conditions = append(conditions, "link.type == 1")
	} else if physical != nil {
		conditions = append(conditions, "link.type != 1")
	}
	if len(conditions) == 0 {
		return
	}
	match := strings.Join(conditions, " && ")
	yamlnode.Set(l.add("LinkAliasConfig", name), yamlnode.String(match), "selector", "match")
	// A short secret would not be recognised inside the expression.
	shortSecret := func(n *yamlnode.Node) bool { return len(l.hidden[n]) > 0 && !l.draft.Vars.Holds(n.Value) }
	if slices.ContainsFunc(selector.Content, shortSecret) {
		l.draft.Vars.Hide(name+"_selector", "match", match)
	}
}

func (l *links) bond(name string, bond *yamlnode.Node) *yamlnode.Node {
	members := slices.Clone(yamlnode.Items(l.take(bond, "interfaces")))
	for i, selector := range yamlnode.Items(bond, "deviceSelectors") {
		member := fmt.Sprintf("%s-m%d", name, i)
		l.alias(member, selector)
		members = append(members, yamlnode.String(member))
	}
	link := l.add("BondConfig", name)
	yamlnode.Append(link, members, "links")
	l.copy(link, bond,
		"mode>bondMode", "arpIPTarget>arpIpTargets", "resendIgmp>resendIGMP", "tlbDynamicLb>tlbLogicalLb",
		"peerNotifyDelay>peerNotifDelay", "adActorSysPrio", "adSelect", "adUserPortKey", "allSlavesActive",
		"arpAllTargets", "arpInterval", "arpValidate", "downdelay", "failOverMac", "lacpRate", "lpInterval", "miimon",
		"minLinks", "numPeerNotif", "packetsPerSlave", "primaryReselect", "updelay", "useCarrier", "xmitHashPolicy")
	return link
}

func (l *links) bridge(name string, bridge *yamlnode.Node) *yamlnode.Node {
	link := l.add("BridgeConfig", name)
	l.copy(link, bridge, "interfaces>links")
	yamlnode.Set(link, l.take(bridge, "stp", "enabled"), "stp", "enabled")
	if yamlnode.True(l.take(bridge, "vlan", "vlanFiltering")) {
		yamlnode.Set(link, yamlnode.Bool(true), "vlan", "filtering")
	}
	return link
}

func (l *links) wireguard(name string, wireguard *yamlnode.Node) *yamlnode.Node {
	link := l.add("WireguardConfig", name)
	l.copy(link, wireguard, "privateKey", "listenPort", "firewallMark")
	for _, from := range yamlnode.Items(wireguard, "peers") {
		peer := yamlnode.Map()
		l.copy(peer, from, "publicKey", "persistentKeepaliveInterval", "allowedIPs")
		// The document takes no host name.
		if _, err := netip.ParseAddrPort(yamlnode.Text(from, "endpoint")); err == nil {
			l.copy(peer, from, "endpoint")
		}
		yamlnode.Append(link, []*yamlnode.Node{peer}, "peers")
	}
	return link
}

// addressing sets what every kind of link has: an MTU, addresses and routes.
func (l *links) addressing(link, device *yamlnode.Node) {
	l.copy(link, device, "mtu")
	for _, address := range yamlnode.Items(l.take(device, "addresses")) {
		prefix := address.Value
		if bare, err := netip.ParseAddr(prefix); err == nil {
			prefix = fmt.Sprintf("%s/%d", prefix, bare.BitLen())
		}
		if _, err := netip.ParsePrefix(prefix); err != nil {
			l.fail(address, "this is not an IP address", "")
		}
		yamlnode.Append(link, []*yamlnode.Node{yamlnode.At(yamlnode.String(prefix), "address")}, "addresses")
	}
	for _, from := range yamlnode.Items(device, "routes") {
		route := yamlnode.Map()
		// A default route is one without a destination.
		network := l.take(from, "network")
		if network != nil && network.Value != "0.0.0.0/0" && network.Value != "::/0" {
			yamlnode.Set(route, network, "destination")
		}
		l.copy(route, from, "gateway", "source", "metric", "mtu")
		yamlnode.Append(link, []*yamlnode.Node{route}, "routes")
	}
}

// services adds the DHCP clients and the VIP of a link.
func (l *links) services(name string, device *yamlnode.Node) {
	if options := yamlnode.Get(device, "dhcpOptions"); yamlnode.True(l.take(device, "dhcp")) {
		if ipv4 := l.take(options, "ipv4"); ipv4 == nil || yamlnode.True(ipv4) {
			l.copy(l.add("DHCPv4Config", name), options, "routeMetric")
		}
		if yamlnode.True(l.take(options, "ipv6")) {
			l.copy(l.add("DHCPv6Config", name), options, "routeMetric")
		}
	}
	if ip := l.take(device, "vip", "ip"); ip != nil {
		yamlnode.Set(l.add("Layer2VIPConfig", ip.Value), yamlnode.String(name), "link")
	}
}
