package configs

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// link is what a config says of one network link, in either form.
type link struct {
	addresses []netip.Addr
	dhcp      bool
	// gateway is true if the link has a default route.
	gateway bool
}

// linksOf leaves out tunnels and dummy links, whose addresses only some peers can reach.
func linksOf(c importer.Config) (links []link) {
	for _, device := range yamlnode.Items(c.Main(), "machine", "network", "interfaces") {
		virtual := yamlnode.Get(device, "wireguard") != nil || yamlnode.True(device, "dummy") ||
			yamlnode.Text(device, "interface") == "lo"
		if !virtual && !yamlnode.True(device, "ignore") {
			links = append(links, readLink(device))
			for _, vlan := range yamlnode.Items(device, "vlans") {
				links = append(links, readLink(vlan))
			}
		}
	}
	for _, document := range c {
		switch yamlnode.Text(document, "kind") {
		case "LinkConfig", "BondConfig", "BridgeConfig", "VLANConfig":
			if yamlnode.Text(document, "name") != "lo" {
				links = append(links, readLink(document))
			}
		case "DHCPv4Config":
			links = append(links, link{dhcp: true})
		}
	}
	return links
}

func readLink(n *yamlnode.Node) link {
	l := link{dhcp: yamlnode.True(n, "dhcp")}
	for _, item := range append(slices.Clip(yamlnode.Items(n, "addresses")), yamlnode.Get(n, "cidr")) {
		text, _, _ := strings.Cut(yamlnode.Text(item)+yamlnode.Text(item, "address"), "/")
		if address, err := netip.ParseAddr(text); err == nil && !address.IsLinkLocalUnicast() {
			l.addresses = append(l.addresses, address)
		}
	}
	for _, route := range yamlnode.Items(n, "routes") {
		to := yamlnode.Text(route, "network") + yamlnode.Text(route, "destination")
		l.gateway = l.gateway || to == "" || strings.HasSuffix(to, "/0")
	}
	return l
}

func staticAddresses(c importer.Config) (addresses []netip.Addr) {
	for _, l := range linksOf(c) {
		addresses = append(addresses, l.addresses...)
	}
	return addresses
}

// mainAddress returns the static address by which a node is known, or "" if its config leaves a doubt.
// That is the one of the link with the default route, or else the kubelet's, or else the only one.
func mainAddress(c importer.Config) string {
	var kubelets, routed, all []netip.Addr
	subnets := yamlnode.Texts(c.OldForm().Main(), "machine", "kubelet", "nodeIP", "validSubnets")
	dhcp := false
	for _, l := range linksOf(c) {
		dhcp, all = dhcp || l.dhcp, append(all, l.addresses...)
		if l.gateway {
			routed = append(routed, l.addresses...)
		}
	}
	for _, text := range subnets {
		subnet, _ := netip.ParsePrefix(text)
		if subnet.IsSingleIP() && !slices.Contains(all, subnet.Addr()) {
			kubelets = append(kubelets, subnet.Addr())
		}
		kubelets = append(kubelets, slices.DeleteFunc(slices.Clone(all), func(a netip.Addr) bool {
			return !subnet.Contains(a)
		})...)
	}
	// Beside DHCP, a static address without a route is that of a side network, such as the storage's.
	if dhcp {
		all = nil
	}
	for _, candidates := range [][]netip.Addr{routed, kubelets, all} {
		if slices.ContainsFunc(candidates, netip.Addr.Is4) {
			candidates = slices.DeleteFunc(candidates, netip.Addr.Is6)
		}
		if len(slices.Compact(candidates)) == 1 {
			return candidates[0].String()
		}
	}
	return ""
}
