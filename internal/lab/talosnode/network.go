package talosnode

import (
	"net/netip"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/role"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// A machine has two links. Only the first has a cable, with a DHCP server on it.
const (
	cabledLink = "eth0"
	spareLink  = "eth1"
)

const (
	apiPort        = 50000
	trustPort      = 50001
	etcdClientPort = 2379
	etcdPeerPort   = 2380
)

// addresses returns the machine's addresses in the lab's subnet. With none, it is cut off.
func (n *Node) addresses() []string {
	c := n.boot.networked
	if c == nil {
		return []string{n.leased}
	}
	dhcp, static := c.cabledAddressing()
	var addresses []string
	if dhcp {
		addresses = append(addresses, n.leased)
	}
	subnet := netip.PrefixFrom(netip.MustParseAddr(n.leased), 24)
	for _, address := range static {
		if subnet.Contains(address) && !slices.Contains(addresses, address.String()) {
			addresses = append(addresses, address.String())
		}
	}
	return addresses
}

// cabledAddressing takes any link but the spare one, such as a bond or an alias, for the cabled one.
func (c *machineConfig) cabledAddressing() (dhcp bool, static []netip.Addr) {
	byDefault := c.RunDefaultDHCPOperators() && !c.newer.has("VethConfig")
	for _, device := range c.Machine().Network().Devices() {
		if device.Interface() == spareLink || device.Dummy() {
			continue
		}
		byDefault = byDefault && device.Interface() != cabledLink
		dhcp = dhcp || device.DHCP() && !device.Ignore()
		for _, text := range device.Addresses() {
			if prefix, err := netip.ParsePrefix(text); err == nil && !device.Ignore() {
				static = append(static, prefix.Addr())
			}
		}
	}
	for _, link := range c.NetworkCommonLinkConfigs() {
		if link.Name() == cabledLink && !link.Up().ValueOr(true) {
			return false, nil
		}
		for _, address := range link.Addresses() {
			if link.Name() != spareLink {
				static = append(static, address.Address().Addr())
			}
		}
	}
	asked := slices.ContainsFunc(c.NetworkDHCPv4Configs(), func(d config.NetworkDHCPv4Config) bool {
		return d.Name() != spareLink
	})
	return dhcp || byDefault || asked, static
}

func (n *Node) online() bool {
	return !n.faults[sim.Disconnect] && len(n.addresses()) > 0
}

// host returns the machine's main address.
func (n *Node) host() string {
	return append(n.addresses(), n.leased)[0]
}

// Has reports whether the machine is up, and has an address.
func (n *Node) Has(address string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.boot != nil && slices.Contains(n.addresses(), address)
}

// connectivity is what one boot keeps about its links to other machines.
type connectivity struct {
	// filter is made from filtered.
	filter   *filter
	filtered *machineConfig
	// clientCAs came with the API's certificate, which was asked for under the config certifiedFor.
	clientCAs    [][]byte
	certifiedFor *machineConfig
	// asking is the config for which the next certificate is on its way, and asked the one for which it is due.
	asking, asked *machineConfig
	admitted      map[admission]role.Set
	// soughtToken is the bootstrap token that the kubelet tries, and foundToken the one that has worked.
	soughtToken, foundToken string
	etcd                    etcdProcess
	etcdPeer                etcdPeer
}

// asPeer returns what the others know of a configured machine that is on the network.
func (n *Node) asPeer() peer {
	return peer{
		node: n, config: n.boot.active, name: n.name, host: n.host(), version: n.image.version,
		boot: n.boot, filter: n.filter(), certified: n.boot.certified, etcd: n.boot.etcdPeer,
		api: n.boot.apiTrust(), kubernetesIssuer: orZero(n.boot.components[apiServer]).current.trust.issuer,
	}
}

// reachesAPI reports whether the kubelet has a way to an API server's port, if there is any.
func (n *Node) reachesAPI() bool {
	if !n.online() || n.boot.active.controlPlane() {
		return n.online()
	}
	self, found, reaches := n.asPeer(), false, false
	for _, p := range n.site.allPeers() {
		if p.config.controlPlane() {
			found = true
			reaches = n.site.connect(self, p, uint16(p.config.Cluster().LocalAPIServerPort())) || reaches
		}
	}
	return reaches || !found
}
