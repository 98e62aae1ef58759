package talos

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"slices"

	"github.com/cosi-project/runtime/pkg/safe"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// movesEtcd reports whether a change of config takes away an address that the node's etcd uses. Talos then updates
// the member's peer URL, but its client URL and where it listens stay as they are until a reboot.
func (r *reading) movesEtcd(from, to *config) bool {
	if !r.controlPlane() || from.digest == to.digest {
		return false
	}
	reachedBy, had := parseAddresses(hostOf(r.address())), from.staticAddresses()
	if r.address() != r.Address {
		if part, err := from.networkPart(to); err == nil && part.digest != from.digest {
			had = append(had, reachedBy...)
		}
	}
	kept := to.staticAddresses()
	lost := slices.DeleteFunc(had, func(a netip.Addr) bool { return slices.Contains(kept, a) })
	advertised, listened := from.etcdSubnets(), from.etcdListenSubnets()
	switch {
	case len(advertised.choose(lost))+len(listened.choose(lost)) > 0:
		return true
	case len(advertised) > 0:
		return false
	case len(reachedBy) == 0:
		return len(lost) > 0
	default:
		return slices.Contains(lost, reachedBy[0])
	}
}

// checkRenumbering follows a node's tasks. The one that moves its etcd is done only when the others can find it.
func (p *planner) checkRenumbering(r *reading) {
	if !r.movesEtcd(r.stored.active, r.wanted) {
		return
	}
	addresses := append(r.wanted.staticAddresses(), parseAddresses(r.Host())...)
	for _, chosen := range []subnets{r.wanted.etcdSubnets(), r.wanted.etcdListenSubnets()} {
		if len(chosen) > 0 && len(chosen.choose(addresses)) == 0 {
			p.block(r, "address", fmt.Sprintf("etcd would find no address of %s in its subnets, and not start", r.Name),
				"add the new address's subnet to cluster.etcd.advertisedSubnets, and to listenSubnets if that is set")
		}
	}
	for i, task := range p.Tasks {
		if task.Node == r.Name && task.Trial && task.Reboot {
			p.Tasks[i].Done = r.andFreshURLs(task.Done)
		}
	}
}

// findStale notes a control plane whose address has changed since its etcd started: by a run that was cut short, by
// hand, or by DHCP.
func (p *planner) findStale(ctx context.Context, r *reading, view etcdView) {
	// An installed Talos is for the node's own step, and for its reboot.
	if r.State != clusters.Present || p.waitingOn(r) != nil {
		return
	}
	urls, err := r.checkURLs(ctx, view)
	if err != nil || !urls.staleClient {
		return
	}
	// Only a peer URL that has moved shows that etcd has an address to start with.
	if urls.stalePeer {
		p.Warn("etcd lists %s at an address that it no longer has; "+
			"see that cluster.etcd.advertisedSubnets covers its new one, and reboot it", r.Name)
		return
	}
	p.stale = append(p.stale, r)
}

// rebootIfStale starts the route of such a node, since Talos upgrades no control plane until it has rebooted.
func (r *route) rebootIfStale() {
	n := r.reading
	if !slices.Contains(r.stale, n) {
		return
	}
	c := r.changeTo(r.at, true)
	task := c.task(plan.Reboot)
	task.Summary, task.Rank = "its etcd still gives an address that the node no longer has", staleRank
	task.Done = n.andFreshURLs(task.Done)
	if r.view.Marks[n.kubeName()].Trial == r.view.Key(n.stored.active.digest) {
		// This ends the step that was cut short.
		task.Baseline = driver.NewBaseline
	}
	r.add(c, task)
}

// staleRank precedes every other step on a running node.
const staleRank = -10

func (n *node) andFreshURLs(done driver.Probe) driver.Probe {
	return func(ctx context.Context) (string, error) {
		if awaiting, err := done(ctx); err != nil || awaiting != "" {
			return awaiting, err
		}
		if urls, err := n.checkURLs(ctx, n.viewEtcd(ctx)); err != nil || urls.staleClient || urls.stalePeer {
			return "etcd to list " + n.Name + " at its new address", nil
		}
		return "", nil
	}
}

// memberURLs says which of a member's URLs lead to no address of its node.
type memberURLs struct{ stalePeer, staleClient bool }

func (n *node) checkURLs(ctx context.Context, view etcdView) (urls memberURLs, _ error) {
	i := slices.IndexFunc(view.members, func(m *machineapi.EtcdMember) bool {
		return m.GetId() == view.status.GetMemberId()
	})
	if i < 0 {
		return urls, fmt.Errorf("etcd does not list %s", n.Name)
	}
	peers, clients := addressesIn(view.members[i].GetPeerUrls()), addressesIn(view.members[i].GetClientUrls())
	// A reboot would not change a client URL that the config sets itself.
	if slices.Equal(peers, clients) && containsAny(peers, parseAddresses(hostOf(n.address()))) ||
		n.rendered.get("cluster.etcd.extraArgs.advertise-client-urls") != nil {
		return urls, nil
	}
	err := n.reread(ctx, func(ctx context.Context, c *client.Client) error {
		list, err := safe.StateListAll[*network.AddressStatus](ctx, c.COSI)
		if err != nil {
			return failed("list the addresses", err)
		}
		own := safe.ToSlice(list, func(a *network.AddressStatus) netip.Addr { return a.TypedSpec().Address.Addr() })
		urls.stalePeer = len(peers) > 0 && !containsAny(own, peers)
		urls.staleClient = len(clients) > 0 && !containsAny(own, clients)
		return nil
	})
	return urls, err
}

func addressesIn(urls []string) (addresses []netip.Addr) {
	for _, text := range urls {
		if parsed, err := url.Parse(text); err == nil {
			addresses = append(addresses, parseAddresses(parsed.Hostname())...)
		}
	}
	return addresses
}

func containsAny(addresses, sought []netip.Addr) bool {
	return slices.ContainsFunc(sought, func(a netip.Addr) bool { return slices.Contains(addresses, a) })
}
