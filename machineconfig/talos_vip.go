//nolint:staticcheck // Contracts before 1.12 have only the fields that machinery now deprecates.
package machineconfig

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// linkName is a link as a config names it. It is bySelector where only the node can tell which link is meant.
type linkName string

const bySelector linkName = ""

type staticAddress struct {
	link   linkName
	prefix netip.Prefix
}

type virtualIP struct {
	link    linkName
	address netip.Addr
}

func vlanName(device *v1alpha1.Device, vlan config.Vlan) linkName {
	if device.DeviceInterface == "" {
		return bySelector
	}
	return linkName(nethelpers.VLANLinkName(device.DeviceInterface, vlan.ID()))
}

func staticAddresses(d *draft) (all []staticAddress) {
	add := func(link linkName, addresses []string) {
		for _, text := range addresses {
			if prefix, err := netip.ParsePrefix(text); err == nil {
				all = append(all, staticAddress{link, prefix})
			}
		}
	}
	for _, device := range legacyDevices(d.known.RawV1Alpha1()) {
		add(linkName(device.DeviceInterface), device.Addresses())
		for _, vlan := range device.Vlans() {
			add(vlanName(device, vlan), vlan.Addresses())
		}
	}
	for _, link := range d.known.NetworkCommonLinkConfigs() {
		for _, address := range link.Addresses() {
			all = append(all, staticAddress{linkName(link.Name()), address.Address()})
		}
	}
	return all
}

func virtualIPs(d *draft) (all []virtualIP) {
	add := func(link linkName, vip config.VIPConfig) {
		if vip != nil {
			all = append(all, virtualIP{link, addressOf(vip.IP())})
		}
	}
	for _, device := range legacyDevices(d.known.RawV1Alpha1()) {
		add(linkName(device.DeviceInterface), device.VIPConfig())
		for _, vlan := range device.Vlans() {
			add(vlanName(device, vlan), vlan.VIPConfig())
		}
	}
	for _, vip := range d.known.NetworkVirtualIPConfigs() {
		all = append(all, virtualIP{linkName(vip.Link()), vip.VIP()})
	}
	return all
}

// addressOf returns the zero address, which no network contains, for anything but an IP address.
func addressOf(text string) netip.Addr {
	address, _ := netip.ParseAddr(text)
	return address
}

// indirect reports whether the link may go by another name elsewhere in the config.
func (l linkName) indirect(d *draft) bool {
	return l == bySelector || slices.ContainsFunc(d.known.NetworkLinkAliasConfigs(),
		func(alias config.NetworkLinkAliasConfig) bool {
			prefix, _, isPattern := strings.Cut(alias.Name(), "%d")
			return string(l) == prefix || isPattern && strings.HasPrefix(string(l), prefix)
		})
}

// onStaticLink reports whether the VIP's link has static addresses, and so needs no DHCP. A VIP lies in its link's
// network, which tells that a selector or an alias means the same link.
func (v virtualIP) onStaticLink(node *clusters.Node, d *draft) bool {
	all, host := staticAddresses(d), addressOf(node.Host())
	hostIsStatic := slices.ContainsFunc(all, func(a staticAddress) bool { return a.prefix.Addr() == host })
	return slices.ContainsFunc(all, func(a staticAddress) bool {
		// We reach the node at a lease in that very network, so DHCP has to stay.
		if !hostIsStatic && a.prefix.Contains(host) {
			return false
		}
		return a.link == v.link && a.link != bySelector ||
			a.prefix.Contains(v.address) && (a.link.indirect(d) || v.link.indirect(d))
	})
}

// master returns the bond or bridge that the link is part of, or "".
func (l linkName) master(d *draft) string {
	for _, link := range d.known.NetworkCommonLinkConfigs() {
		var members []string
		switch joined := link.(type) {
		case config.NetworkBondConfig:
			members = joined.Links()
		case config.NetworkBridgeConfig:
			members = joined.Links()
		}
		if slices.Contains(members, string(l)) {
			return link.Name()
		}
	}
	for _, device := range legacyDevices(d.known.RawV1Alpha1()) {
		if device.Bond() != nil && slices.Contains(device.Bond().Interfaces(), string(l)) ||
			device.Bridge() != nil && slices.Contains(device.Bridge().Interfaces(), string(l)) {
			return device.DeviceInterface
		}
	}
	return ""
}

// keepVIPLinkOnDHCP keeps the VIP's link on DHCP when nothing else gives it an address.
// Talos ends its default DHCP on a link that a legacy entry names, and on every link once
// there is a link document. This runs last, because a patch may configure the link.
func (t *talosCluster) keepVIPLinkOnDHCP(node *clusters.Node, d *draft) error {
	vip := t.vipOf(node)
	if vip == nil {
		return nil
	}
	if v := (virtualIP{linkName(vip.Interface), addressOf(vip.Address)}); v.onStaticLink(node, d) ||
		v.link.master(d) != "" {
		return nil
	}
	if device := legacyDevice(d.main(), vip.Interface); device != nil {
		if !hasOnlyVIP(device) {
			return nil
		}
		device.DeviceDHCP, d.mainText = new(true), nil
		return t.view(d)
	}
	configured := slices.ContainsFunc(d.known.Documents(), func(document config.Document) bool {
		named, ok := document.(config.NamedDocument)
		_, isLink := document.(config.NetworkCommonLinkConfig)
		_, isDHCP := document.(config.NetworkDHCPConfig)
		return ok && (isLink || isDHCP) && named.Name() == vip.Interface
	})
	if configured || d.known.RunDefaultDHCPOperators() {
		return nil
	}
	d.decoded = append(d.decoded, network.NewDHCPv4ConfigV1Alpha1(vip.Interface))
	return t.view(d)
}

func hasOnlyVIP(device *v1alpha1.Device) bool {
	return device.DeviceVIPConfig != nil && device.DeviceDHCP == nil && len(device.Addresses()) == 0
}

// checkVIPs finds the virtual IPs that cost their link its address, or that Talos does not announce.
func (t *talosCluster) checkVIPs(node *clusters.Node, d *draft) []finding {
	var findings []finding
	warn := func(hint, format string, args ...any) {
		findings = append(findings, finding{
			warning: true, field: "interfaces", message: fmt.Sprintf(format, args...), hint: hint,
		})
	}
	for _, vip := range virtualIPs(d) {
		if master := vip.link.master(d); master != "" {
			warn("put the VIP on the bond or the bridge", "the link %q of a VIP is part of %q", vip.link, master)
		}
	}
	devices := legacyDevices(d.known.RawV1Alpha1())
	// On another platform, the platform may configure the link.
	defaultDHCP := node.Platform == constants.PlatformMetal && d.known.RunDefaultDHCPOperators()
	for _, device := range devices {
		if device.DeviceVIPConfig == nil {
			continue
		}
		vip := virtualIP{linkName(device.DeviceInterface), addressOf(device.DeviceVIPConfig.SharedIP)}
		leased := slices.ContainsFunc(devices, func(other *v1alpha1.Device) bool {
			link := linkName(other.DeviceInterface)
			return other.DHCP() && (link == vip.link || link == bySelector || vip.link == bySelector)
		})
		if device.Ignore() {
			warn("", "a VIP is never announced, since its link has ignore: true")
		} else if t.finished && defaultDHCP && hasOnlyVIP(device) && !leased && !vip.onStaticLink(node, d) {
			findings = append(findings, finding{
				warning: !enrollsByConfigAlone(node, d), field: "interfaces",
				message: "a VIP ends the default DHCP of its link, and nothing in the config gives that an address",
				hint:    "add dhcp: true or an address to its entry, or dhcp: false if it gets one elsewhere",
			})
		}
	}
	return findings
}

// enrollsByConfigAlone reports whether a node would be installed with a link that we know no address for. A node
// that runs may have one from its console or its kernel's arguments, and undoes a change that cuts it off.
func enrollsByConfigAlone(node *clusters.Node, d *draft) bool {
	arguments := strings.Join(d.known.Machine().Install().ExtraKernelArgs(), " ")
	if node.Schematic != nil {
		arguments += " " + string(node.Schematic.YAML)
	}
	return node.Enroll != nil && !node.HasSealedPatch() && !kernelAddress.MatchString(arguments)
}

var kernelAddress = regexp.MustCompile(`\bip=`)
