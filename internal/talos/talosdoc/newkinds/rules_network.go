package newkinds

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
)

func (c *BGPInstanceConfig) faults() []Fault {
	faults := faultIf(strings.Contains(string(c.RouterID), ":"), "routerID", "is not an IPv4 address")
	seen := map[string]bool{}
	for i, neighbor := range c.Neighbors {
		at, peer := fmt.Sprintf("neighbors.%d", i), string(neighbor.Address)+neighbor.Link
		faults = append(faults, faultIf(seen[peer] && peer != "", at, "repeats an earlier neighbor")...)
		faults = append(faults, neighbor.check(at, c.VRF)...)
		seen[peer] = true
	}
	return append(faults, c.checkImports()...)
}

func (n bgpNeighbor) check(at, vrf string) []Fault {
	faults := notNegative(at+".holdTime", n.HoldTime)
	if n.BFD == nil {
		return faults
	}
	return slices.Concat(faults, faultIf(vrf != "", at+".bfd", "cannot be used in a VRF"),
		notNegative(at+".bfd.transmitInterval", n.BFD.TransmitInterval),
		notNegative(at+".bfd.receiveInterval", n.BFD.ReceiveInterval))
}

func (c *BGPInstanceConfig) checkImports() (faults []Fault) {
	var prefixes []netip.Prefix
	taken := map[string]bool{c.Name: true}
	for i, route := range c.ImportRoutes {
		faults = append(faults, faultIf(taken[route.BGPInstance], fmt.Sprintf("importRoutes.%d.bgpInstance", i),
			"is this instance, or repeats an earlier one")...)
		taken[route.BGPInstance] = true
		for _, text := range route.Prefixes {
			prefix, _ := netip.ParsePrefix(string(text))
			prefixes = append(prefixes, prefix)
		}
	}
	// In this order, a prefix that holds any other holds the next.
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	for i, prefix := range prefixes {
		if prefix != prefix.Masked() || i > 0 && prefix.Overlaps(prefixes[i-1]) {
			const message = "has a prefix that overlaps another, or does not start at its first address"
			return append(faults, Fault{Field: "importRoutes", Message: message})
		}
	}
	return faults
}

func checkLinkName(field, name string) []Fault {
	const longest = 15
	odd := func(r rune) bool { return r == '/' || r == ':' || r == ' ' || !unicode.IsPrint(r) }
	return faultIf(len(name) > longest || name == "." || name == ".." || strings.ContainsFunc(name, odd), field,
		"is not the name of a link, which has up to 15 bytes and no slash, colon or space")
}

func (c *VethConfig) faults() []Fault {
	return slices.Concat(checkLinkName("name", c.Name), checkLinkName("peer.name", c.Peer.Name),
		faultIf(c.Name != "" && c.Name == c.Peer.Name, "peer.name", "is the name of the other end"))
}

func (c *HTTPProbeConfig) faults() []Fault {
	return slices.Concat(checkWebURL("url", c.URL.URL), notNegative("interval", c.Interval),
		notNegative("timeout", c.Timeout), faultIf(c.FailureThreshold < 0, "failureThreshold", "is negative"))
}

func (r *gainedByResolver) faults() (faults []Fault) {
	for i, server := range r.Nameservers {
		encrypted := server.Protocol == "DoT" || server.Protocol == "DoH"
		faults = append(faults, faultIf(encrypted != (server.TLSServerName != ""), fmt.Sprintf("nameservers.%d", i),
			"needs a tlsServerName with the protocol DoT or DoH, and takes none without")...)
	}
	return append(faults, faultIf(isOn(r.HostDNS.ResolveMemberNames) && !isOn(r.HostDNS.Enabled),
		"hostDNS.resolveMemberNames", "needs hostDNS.enabled")...)
}
