package clusters

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

const (
	apiServerPort = "6443"
	cidrHint      = "write it with its prefix length, such as 192.0.2.0/24"
)

// network resolves the settings that depend on the nodes' addresses.
func (l *loader) network(c *Cluster, file *spec.File) {
	in, k, section := file.Kubernetes, &c.Kubernetes, c.origin.Get("kubernetes")
	k.PodCIDRs, k.ServiceCIDRs = []string{"10.244.0.0/16"}, []string{"10.96.0.0/12"}
	if c.K3s != nil {
		k.PodCIDRs, k.ServiceCIDRs, k.ScheduleOnControlPlanes = []string{"10.42.0.0/16"}, []string{"10.43.0.0/16"}, true
	}
	if len(in.PodCIDRs) > 0 {
		k.PodCIDRs = in.PodCIDRs
	}
	if len(in.ServiceCIDRs) > 0 {
		k.ServiceCIDRs = in.ServiceCIDRs
	}
	if in.ScheduleOnControlPlanes != nil {
		k.ScheduleOnControlPlanes = *in.ScheduleOnControlPlanes
	}
	l.checkCIDRs(c)
	if k.DNSDomain = cmp.Or(in.DNSDomain, "cluster.local"); !isDNSName(k.DNSDomain) {
		l.fail(section.Get("dnsDomain"), "", "kubernetes.dnsDomain %.80q is not a DNS name", k.DNSDomain)
	}
	k.CertSANs = in.CertSANs
	for _, item := range section.Get("certSANs").Elements() {
		if _, err := netip.ParseAddr(item.Value); err != nil && !isDNSName(strings.TrimPrefix(item.Value, "*.")) {
			l.fail(item, "leave out any scheme or port",
				"%.80q in kubernetes.certSANs is not an IP address or a DNS name", item.Value)
		}
	}
	if file.VIP != nil {
		l.vip(c, file.VIP)
	}
	l.endpoint(c, in.Endpoint)
	if file.Proxy != nil {
		l.proxy(c, file.Proxy)
	}
}

func (l *loader) checkCIDRs(c *Cluster) {
	var seen []netip.Prefix
	for _, list := range []struct {
		path  string
		cidrs []string
	}{{"kubernetes.podCIDRs", c.Kubernetes.PodCIDRs}, {"kubernetes.serviceCIDRs", c.Kubernetes.ServiceCIDRs}} {
		if len(list.cidrs) > 2 {
			l.fail(c.origin.Near(list.path), "give one network, or an IPv4 and an IPv6 one",
				"%s has more than two networks", list.path)
			continue
		}
		for i, cidr := range list.cidrs {
			at := c.origin.Near(list.path + "." + strconv.Itoa(i))
			prefix, err := netip.ParsePrefix(cidr)
			if err != nil {
				l.fail(at, cidrHint, "%.80q in %s is not a network", cidr, list.path)
			} else if other := slices.IndexFunc(seen, prefix.Overlaps); other >= 0 {
				l.fail(at, "pods and services need networks of their own", "%s in %s overlaps %s",
					cidr, list.path, seen[other])
			}
			seen = append(seen, prefix)
		}
	}
}

func (l *loader) vip(c *Cluster, in *spec.VIP) {
	c.VIP = (*VIP)(in)
	section := c.origin.Get("vip")
	if in.Interface == "" && c.Talos != nil {
		l.fail(section.Near("interface"), "name the link that announces it, such as eth0",
			"vip.interface is required for Talos")
	}
	if in.Address == "" {
		return
	}
	vip, ok := l.ip(section.Get("address"), "vip.address")
	if !ok {
		return
	}
	c.VIP.Address = vip.String()
	for _, n := range c.Nodes {
		for _, address := range append(ownHosts(n), Node{Address: n.PreviousAddress}.Host()) {
			if ip, err := netip.ParseAddr(address); err == nil && ip == vip {
				l.fail(section.Get("address"), "the VIP moves between control planes, so it must be an unused address",
					"vip.address %s is also the address of node %.80s", vip, n.Name)
			}
		}
	}
}

// ownHosts returns a node's address and the static addresses of its links.
func ownHosts(n Node) []string {
	hosts := []string{n.Host()}
	for _, link := range n.Interfaces {
		for _, address := range link.Addresses {
			host, _, _ := strings.Cut(address, "/")
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (l *loader) endpoint(c *Cluster, given string) {
	var controlPlanes []string
	for _, n := range c.Nodes {
		if n.Role == ControlPlane {
			controlPlanes = append(controlPlanes, n.Host())
		}
	}
	switch at := c.origin.Near("kubernetes.endpoint"); {
	case given != "":
		l.checkURL(at, "kubernetes.endpoint", "https")
		c.Kubernetes.Endpoint = given
	case c.VIP != nil:
		c.Kubernetes.Endpoint = "https://" + net.JoinHostPort(c.VIP.Address, apiServerPort)
	case len(controlPlanes) == 1:
		c.Kubernetes.Endpoint = "https://" + net.JoinHostPort(controlPlanes[0], apiServerPort)
	case len(controlPlanes) > 1:
		// The first one would be a trap: sorting the nodes would move the endpoint.
		l.fail(at, "add a vip, or a URL such as https://"+net.JoinHostPort(controlPlanes[0], apiServerPort),
			"kubernetes.endpoint is required with several control planes and no vip")
	}
}

func (l *loader) proxy(c *Cluster, in *spec.Proxy) {
	section := c.origin.Get("proxy")
	l.checkURL(section.Get("http"), "proxy.http", "http", "https", "socks5")
	l.checkURL(section.Get("https"), "proxy.https", "http", "https", "socks5")
	if !section.Get("http").IsSet() && !section.Get("https").IsSet() {
		l.fail(section, "", "proxy needs http or https")
	}
	for _, item := range section.Get("noProxy").Elements() {
		if strings.ContainsFunc(item.Value, func(r rune) bool { return r <= ' ' || r == ',' }) {
			l.fail(item, "give each host an item of its own", "%.80q in proxy.noProxy is not one host", item.Value)
		}
	}
	// Sorted, so that the order of the nodes changes no config.
	var hosts []string
	for _, n := range c.Nodes {
		hosts = append(hosts, n.Host())
	}
	slices.Sort(hosts)
	if c.VIP != nil {
		hosts = append(hosts, c.VIP.Address)
	}
	k := c.Kubernetes
	c.Proxy = &Proxy{HTTP: in.HTTP, HTTPS: in.HTTPS}
	seen := map[string]bool{}
	loopback, domains := []string{"localhost", "127.0.0.1"}, []string{".svc", "." + k.DNSDomain}
	for _, host := range slices.Concat(in.NoProxy, loopback, hosts, k.PodCIDRs, k.ServiceCIDRs, domains) {
		if !seen[host] {
			seen[host], c.Proxy.NoProxy = true, append(c.Proxy.NoProxy, host)
		}
	}
}

func (l *loader) ip(n *yamltree.Node, what string) (netip.Addr, bool) {
	ip, err := netip.ParseAddr(n.Value)
	if err != nil {
		l.fail(n, "leave out any port or prefix length", "%s must be an IP address, and %.80q is not", what, n.Value)
	}
	return ip, err == nil && !l.rejected[n]
}

func (l *loader) checkAddress(n *yamltree.Node, path string) {
	if _, _, ok := splitAddress(n.Text()); !ok && n.Text() != "" {
		l.fail(n, "write an IP address or a DNS name, with an optional port and no prefix length",
			"%s %.80q is not an address", path, n.Value)
	}
}

// splitAddress returns the host in its one spelling, and the port if there is one.
func splitAddress(address string) (host, port string, ok bool) {
	host = Node{Address: address}.Host()
	if _, text, err := net.SplitHostPort(address); err == nil {
		number, err := strconv.ParseUint(text, 10, 16)
		if err != nil || number == 0 {
			return "", "", false
		}
		port = strconv.FormatUint(number, 10)
	}
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().String(), port, true
	}
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	// All digits and dots is a mistyped IP address, not a name.
	return host, port, isDNSName(host) && strings.Trim(host, "0123456789.") != "" && !strings.ContainsAny(address, "[]")
}

func isDNSName(name string) bool {
	return validation.IsDNS1123Subdomain(strings.ToLower(name)) == nil
}

// checkURL never quotes the URL, which can hold a password.
func (l *loader) checkURL(n *yamltree.Node, what string, schemes ...string) {
	if n.Text() == "" {
		return
	}
	u, err := url.Parse(n.Value)
	if err != nil || !slices.Contains(schemes, u.Scheme) || u.Hostname() == "" || strings.Contains(n.Value, " ") {
		l.fail(n, "", "%s must be a URL that starts with %s://", what, strings.Join(schemes, ":// or "))
		return
	}
	if u.User == nil {
		return
	}
	l.warn(n, "anyone who can read the repository has them", "%s holds credentials", what)
	// As typed, and as it is sent.
	_, typed, _ := strings.Cut(n.Value[:strings.LastIndex(n.Value, "@")], "://")
	password, hasPassword := u.User.Password()
	if hasPassword {
		_, typed, _ = strings.Cut(typed, ":")
	}
	for _, text := range []string{typed, password} {
		if text != "" {
			l.sensitive[text] = true
		}
	}
}
