// Package ranges knows a cluster's address ranges for Pods and Services, and which of them Kubernetes, Talos
// and K3s refuse. It touches no file and no network.
package ranges

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Family is an address family, as Kubernetes spells it.
type Family string

// The families.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// Families lists both.
var Families = []Family{IPv4, IPv6}

func familyOf(ip netip.Addr) Family {
	if ip.Unmap().Is4() {
		return IPv4
	}
	return IPv6
}

// Has reports whether an address is of the family.
func (f Family) Has(ip netip.Addr) bool { return familyOf(ip) == f }

// Key is the family's name in flags and values.
func (f Family) Key() string { return strings.ToLower(string(f)) }

// List is the ranges for Pods, or those for Services.
type List struct {
	// Prefixes has the primary range first. It is empty if only rendering can tell.
	Prefixes []netip.Prefix
	// Field is where the spec sets them.
	Field string
	// texts are the prefixes as they were written.
	texts []string
}

// Parse reads ranges, and returns none unless all are valid.
func Parse(texts []string) (list List) {
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return List{}
		}
		list.Prefixes = append(list.Prefixes, prefix)
	}
	list.texts = texts
	return list
}

// Of returns the range of a family.
func (l List) Of(family Family) (netip.Prefix, bool) {
	if i := slices.Index(l.Families(), family); i >= 0 {
		return l.Prefixes[i], true
	}
	return netip.Prefix{}, false
}

// Has reports whether there is a range of the family.
func (l List) Has(family Family) bool { return slices.Contains(l.Families(), family) }

// Primary is the first range's family, or empty if there is none.
func (l List) Primary() Family {
	if len(l.Prefixes) == 0 {
		return ""
	}
	return familyOf(l.Prefixes[0].Addr())
}

// Families returns that of each range.
func (l List) Families() (families []Family) {
	for _, prefix := range l.Prefixes {
		families = append(families, familyOf(prefix.Addr()))
	}
	return families
}

func (l List) String() string {
	var texts []string
	for _, prefix := range l.Prefixes {
		texts = append(texts, prefix.String())
	}
	return strings.Join(texts, " and ")
}

// Network is a cluster's ranges.
type Network struct{ Pods, Services List }

// Of returns the ranges that the first control plane gets: the spec's, unless a Talos patch replaces them.
func Of(c *clusters.Cluster) Network {
	var first clusters.Node
	if all := controlPlanes(c); len(all) > 0 {
		first = all[0]
	}
	return networkOn(c, talosdoc.PatchesOf(c, first))
}

func networkOn(c *clusters.Cluster, patched talosdoc.Patched) Network {
	list := func(texts []string, field, path string) List {
		if value, patch := patched.At(path); patch != "" {
			texts, field = yamlnode.Texts(value), patch
		}
		list := Parse(texts)
		list.Field = field
		return list
	}
	return Network{
		Pods:     list(c.Kubernetes.PodCIDRs, "kubernetes.podCIDRs", "cluster.network.podSubnets"),
		Services: list(c.Kubernetes.ServiceCIDRs, "kubernetes.serviceCIDRs", "cluster.network.serviceSubnets"),
	}
}

func controlPlanes(c *clusters.Cluster) (nodes []clusters.Node) {
	for _, node := range c.Nodes {
		if node.Role == clusters.ControlPlane && node.State != clusters.Absent {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
