package talos

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// links returns the settings of each link, and the other network documents with them.
func (c *config) links() (links []*yaml.Node) {
	for _, link := range yamlnode.Items(c.get(legacyLinks)) {
		links = append(append(links, link), yamlnode.Items(link, "vlans")...)
	}
	for _, document := range c.documents {
		if talosdoc.IsNetwork(document.Kind) {
			links = append(links, document.Node)
			// A pair of virtual links has its second end in the same document.
			if peer := yamlnode.Get(document.Node, "peer"); peer != nil {
				links = append(links, peer)
			}
		}
	}
	return links
}

// staticAddresses returns the addresses that the config gives its links.
func (c *config) staticAddresses() (addresses []netip.Addr) {
	for _, link := range c.links() {
		for _, item := range append([]*yaml.Node{yamlnode.Lookup(link, "cidr")}, yamlnode.Items(link, "addresses")...) {
			text, _, _ := strings.Cut(cmp.Or(yamlnode.Text(item), yamlnode.Text(item, "address")), "/")
			addresses = append(addresses, parseAddresses(text)...)
		}
	}
	return addresses
}

// parseAddresses leaves out host names.
func parseAddresses(hosts ...string) (addresses []netip.Addr) {
	for _, host := range hosts {
		if address, err := netip.ParseAddr(host); err == nil {
			addresses = append(addresses, address.Unmap().WithZone(""))
		}
	}
	return addresses
}

// subnets chooses among a node's addresses, as Talos's lists of subnets do: "!" excludes, and the last match counts.
type subnets []string

func (s subnets) choose(addresses []netip.Addr) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(addresses), func(address netip.Addr) bool {
		chosen := false
		for _, text := range s {
			text, excludes := strings.CutPrefix(text, "!")
			subnet, err := netip.ParsePrefix(text)
			if err == nil && subnet.Contains(address) || slices.Contains(parseAddresses(text), address) {
				chosen = !excludes
			}
		}
		return !chosen
	})
}

// etcdSubnets returns those that etcd advertises an address in. With none, it takes the node's first address.
func (c *config) etcdSubnets() subnets {
	if old := c.text("cluster.etcd.subnet"); old != "" {
		return subnets{old}
	}
	return yamlnode.Texts(c.get("cluster.etcd.advertisedSubnets"))
}

func (c *config) etcdListenSubnets() subnets {
	return yamlnode.Texts(c.get("cluster.etcd.listenSubnets"))
}
