package talos

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

var (
	talosPort      = port{constants.ApidPort, nethelpers.ProtocolTCP, "the Talos API"}
	trustPort      = port{constants.TrustdPort, nethelpers.ProtocolTCP, "workers' certificates"}
	etcdClientPort = port{constants.EtcdClientPort, nethelpers.ProtocolTCP, "etcd"}
	etcdPeerPort   = port{constants.EtcdPeerPort, nethelpers.ProtocolTCP, "etcd"}
	kubeletPort    = port{constants.KubeletPort, nethelpers.ProtocolTCP, "the kubelet"}
)

// need is a port of one node, and who has to reach it.
type need struct {
	port
	// from is the role of the nodes that do, or everyNode, or nobody.
	from clusters.Role
	// operator is true when we do. Our own address, as the node sees it, is not known.
	operator bool
}

const everyNode, nobody clusters.Role = "every node", "nobody"

func (h *host) needs(tunnels []port) []need {
	needs := []need{{talosPort, nobody, true}}
	if h.relay() != nil {
		needs[0].from = clusters.ControlPlane
	}
	if h.config.role() == clusters.ControlPlane {
		apiPort := port{h.config.apiServerPort(), nethelpers.ProtocolTCP, "the Kubernetes API"}
		needs = append(needs,
			need{port: etcdClientPort, from: clusters.ControlPlane},
			need{port: etcdPeerPort, from: clusters.ControlPlane},
			need{port: trustPort, from: clusters.Worker},
			need{apiPort, everyNode, true})
	}
	needs = append(needs, need{port: kubeletPort, from: clusters.ControlPlane})
	for _, tunnel := range tunnels {
		needs = append(needs, need{port: tunnel, from: everyNode})
	}
	return needs
}

func (c *config) apiServerPort() uint16 {
	return portNumber(c.text("cluster.controlPlane.localAPIServerPort"), constants.DefaultControlPlanePort)
}

func portNumber(text string, byDefault uint16) uint16 {
	number, _ := strconv.ParseUint(text, 10, 16)
	return cmp.Or(uint16(number), byDefault)
}

// The ports that the CNIs take unless they are told otherwise.
const ciliumVXLAN, ciliumGeneve, ciliumWireGuard = 8472, 6081, 51871

// talosFlannelPort is what Talos tells flannel without a KubeFlannelCNIConfig.
const talosFlannelPort = 4789

// flannelBackends are those that tunnel over UDP, each with the key of its port and flannel's own default.
var flannelBackends = map[string]struct {
	key  string
	port uint16
}{"vxlan": {"Port", 8472}, "udp": {"Port", 8285}, "wireguard": {"ListenPort", 51820}}

// tunnels returns the ports of the pods' network, if the CNI is one that we know.
func (p *planner) tunnels() (ports []port, _ error) {
	add := func(number uint16) { ports = append(ports, port{number, nethelpers.ProtocolUDP, "the pods' network"}) }
	if p.cluster.Cilium == nil {
		for _, n := range p.controlPlanes() {
			if number, tunnels := n.rendered.flannelPort(); tunnels {
				add(number)
			}
		}
		return slices.Compact(ports), nil
	}
	values, err := cilium.ValuesOf(p.cluster)
	if err != nil {
		return nil, err
	}
	switch {
	case values.Text("routingMode") == "native":
	case values.Text("tunnelProtocol") == "geneve":
		add(portNumber(values.Text("tunnelPort"), ciliumGeneve))
	default:
		add(portNumber(values.Text("tunnelPort"), ciliumVXLAN))
	}
	if values.Text("encryption.enabled") == "true" && values.Text("encryption.type") == "wireguard" {
		add(ciliumWireGuard)
	}
	return ports, nil
}

func (c *config) runsFlannel() bool {
	return cmp.Or(c.text(talosdoc.CNI), constants.FlannelCNI) == constants.FlannelCNI
}

func (c *config) flannelPort() (number uint16, tunnels bool) {
	settings := c.get(talosdoc.FlannelKind)
	if settings == nil {
		return talosFlannelPort, c.runsFlannel()
	}
	backend, tunnels := flannelBackends[yamlnode.Text(settings, "backendType")]
	if backend.key == "Port" {
		backend.port = portNumber(yamlnode.Text(settings, "backendPort"), backend.port)
	}
	return portNumber(yamlnode.Text(settings, "backendExtraConfig", backend.key), backend.port), tunnels
}

// passage is whether a connection gets through a firewall.
type passage int

const (
	passes passage = iota
	// mayPass is for a source that has addresses that we do not know, while those that we know are dropped.
	mayPass
	dropped
)

// door is one port of a host.
type door struct {
	*host
	port   port
	filter portFilter
}

func (h *host) door(p port) door { return door{h, p, h.firewall.at(p)} }

// from judges a connection from another node. It passes if any address that it may come from does.
func (d door) from(source *host) passage {
	// Talos filters nothing that arrives over KubeSpan.
	if d.kubeSpan && source.kubeSpan {
		return passes
	}
	addresses, complete := source.addresses, source.complete
	if d.port == etcdClientPort || d.port == etcdPeerPort {
		if beside := d.config.etcdSubnets().choose(addresses); len(beside) > 0 {
			addresses, complete = beside, true
		}
	}
	switch {
	case slices.ContainsFunc(addresses, d.filter.admits), !d.filter.blocks && len(d.filter.rules) == 0:
		return passes
	case !complete && d.filter.admitsSome():
		return mayPass
	}
	return dropped
}

// shut reports whether nothing at all can reach the port.
func (d door) shut() bool {
	return !d.filter.admitsSome() && !d.kubeSpan && !d.config.hasKind("SideroLinkConfig")
}

// firewallCheck compares the cluster as it is with the cluster that the plan leaves.
type firewallCheck struct {
	*planner
	before  map[string]*host
	after   []*host
	tunnels []port
}

// checkFirewalls blocks rules that close a port which the cluster needs. A trial would not show that: Talos spares
// the connections that are open, until a reboot ends them.
func (p *planner) checkFirewalls(ctx context.Context) (err error) {
	if !slices.ContainsFunc(p.readings, func(r *reading) bool {
		return r.wanted.hasFirewall() || r.stored.active != nil && r.stored.active.hasFirewall()
	}) {
		return nil
	}
	check := firewallCheck{planner: p, before: map[string]*host{}}
	if check.tunnels, err = p.tunnels(); err != nil {
		return err
	}
	for i, own := range parallel.Read(p.readings, func(r *reading) []netip.Addr {
		if p.view.Offline || r.state.Presence != driver.Configured {
			return nil
		}
		return r.readAddresses(ctx)
	}) {
		before, after := p.readings[i].hosts(own)
		if after != nil {
			check.before[after.Name], check.after = before, append(check.after, after)
		}
	}
	for _, h := range check.after {
		check.judge(h)
		check.judgeNewAddress(h)
	}
	return nil
}

// findings are ports of one node, each with those to whom it is closed.
type findings []string

func (f *findings) add(p port, sources []string) {
	if len(sources) > 0 {
		*f = append(*f, fmt.Sprintf("%s to %s", p, plan.Few(sources, ", ")))
	}
}

func (f findings) String() string { return strings.Join(f, "; ") }

// judge blocks only what the plan closes. A cluster may have lived with the rest for years.
func (c firewallCheck) judge(h *host) {
	if !h.config.hasFirewall() {
		return
	}
	var closes, closed, doubtful findings
	for _, need := range h.needs(c.tunnels) {
		now, was := h.door(need.port), c.doorBefore(h, need.port)
		if need.operator && now.shut() {
			if was != nil && was.shut() {
				closed.add(need.port, []string{"every address"})
			} else {
				closes.add(need.port, []string{"every address"})
			}
			continue
		}
		var newly, already, perhaps []string
		for _, source := range c.after {
			if !need.concerns(source, h) || now.from(source) == passes {
				continue
			}
			before := passes
			if was != nil && c.before[source.Name] != nil {
				before = was.from(c.before[source.Name])
			}
			switch after := now.from(source); {
			case after == dropped && before == dropped:
				already = append(already, source.Name)
			case after == dropped:
				newly = append(newly, source.Name)
			case before == passes:
				perhaps = append(perhaps, source.Name)
			}
		}
		closes.add(need.port, newly)
		closed.add(need.port, already)
		doubtful.add(need.port, perhaps)
	}

	// An encrypted patch may hold further rules.
	if h.HasSealedPatch() {
		closes, closed, doubtful = nil, nil, append(closes, doubtful...)
	}
	if len(closes) > 0 {
		c.block(h.reading, "firewall", fmt.Sprintf("the firewall of %s would close %s", h.Name, closes),
			"list those nodes' addresses in a NetworkRuleConfig for each port; a trial does not show the damage")
	}
	if len(closed) > 0 {
		c.Warn("the firewall of %s closes %s; what is still connected ends with the next reboot", h.Name, closed)
	}
	if len(doubtful) > 0 {
		c.Warn("the firewall of %s may close %s; not all addresses or rules are known here", h.Name, doubtful)
	}
}

func (n need) concerns(source, target *host) bool {
	return source != target && (n.from == everyNode || n.from == source.role)
}

// doorBefore returns nil for a node that is new.
func (c firewallCheck) doorBefore(h *host, p port) *door {
	if before := c.before[h.Name]; before != nil {
		return new(before.door(p))
	}
	return nil
}

// judgeNewAddress orders a node's joining after the steps that let it in. A control plane's new address cannot wait
// for those, since each control plane gets its rules and its address in one step.
func (c firewallCheck) judgeNewAddress(source *host) {
	joins := c.before[source.Name] == nil
	if !joins && !source.movesEtcd(c.before[source.Name].config, source.config) {
		return
	}
	for _, h := range c.after {
		for _, need := range h.needs(c.tunnels) {
			was := c.doorBefore(h, need.port)
			if was == nil || !need.concerns(source, h) || was.from(source) <= h.door(need.port).from(source) {
				continue
			}
			if joins {
				c.joinLate(source.Name)
				return
			}
			if need.port == etcdPeerPort && was.from(source) == dropped {
				c.block(source.reading, "firewall",
					fmt.Sprintf("the firewall that %s has now closes %s to the new address of %s",
						h.Name, need.port, source.Name),
					"let the new address in with one commit, and renumber the node with the next")
				return
			}
		}
	}
}

func (p *planner) joinLate(name string) {
	for i, task := range p.Tasks {
		if task.Node == name && task.Phase == driver.Join {
			p.Tasks[i].Phase = driver.JoinLate
		}
	}
}
