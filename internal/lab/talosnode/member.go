package talosnode

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// etcdProcess is what a boot knows of its etcd.
type etcdProcess struct {
	// clientHost is the address that etcd started with, or "" while it does not run.
	clientHost string
	// bound is true when it listens on that address alone.
	bound bool
	// learner is the member that the machine has added for itself. It has data only once it has reached the others.
	learner      uint64
	learnerTries bool
	// serves is true once the process has had a quorum.
	serves bool
	// failed is true when the service has ended, and crashes when it has said that etcd keeps exiting.
	failed, crashes bool
}

func (n *Node) servesClients(etcd sim.EtcdState) bool {
	member, _ := etcd.Member(n.member)
	process := &n.boot.etcd
	process.serves = process.clientHost != "" && (process.serves || member.Up && etcd.Leader != 0)
	return process.serves
}

// etcdPeer is what the others know of a machine's etcd.
type etcdPeer struct {
	// member is 0 unless etcd runs.
	member uint64
	// listens is true when the member's peer URL leads to it.
	listens bool
}

func (n *Node) convergeEtcd() {
	b, cluster := n.boot, n.site.Cluster
	if !b.active.controlPlane() {
		return
	}
	// Where no address is in the subnets to advertise, etcd does not start, and one that runs is told nothing.
	host := n.advertisedHost()
	runs := b.started && !n.faults[sim.NoEtcd] && !n.brokenVar && n.site.storage.opens(n) && n.etcdStarts() &&
		cmp.Or(host, b.etcd.clientHost) != ""
	if runs && !n.holdsData() && n.online() && !b.noJoin && !n.leaving() {
		n.join(host)
	}
	switch {
	case !runs || n.member == 0:
		b.etcd.clientHost = ""
	case b.etcd.clientHost == "":
		b.etcd.clientHost, b.etcd.bound = host, len(b.active.Cluster().Etcd().ListenSubnets()) > 0
	}
	linked := b.etcd.clientHost != "" && n.linked()
	cluster.SetMemberUp(n.member, linked)

	etcd := cluster.Etcd()
	member, listed := etcd.Member(n.member)
	if linked && etcd.Leader != 0 {
		cluster.SetMemberHosts(n.member, cmp.Or(host, member.Host), b.etcd.clientHost)
	}
	b.etcdPeer = etcdPeer{}
	if b.etcd.clientHost != "" {
		listens := slices.Contains(n.addresses(), member.Host) && (!b.etcd.bound || b.etcd.clientHost == member.Host)
		b.etcdPeer = etcdPeer{member: n.member, listens: listens}
	}
	n.announce()
	if member.Learner && linked && !b.promoting {
		b.promoting = true
		n.after(2*n.site.moment(), func() { cluster.Promote(n.member) })
	}
	n.servesClients(etcd)
	// One that has data from before a recovery runs, and finds none of its peers.
	n.setService("etcd", runs && (listed || n.outdated() || b.etcd.learner != 0), n.etcdHealthy())
	if runs && n.halfWritten != nil && !b.noJoin && !b.etcd.crashes {
		b.etcd.crashes = true
		b.services["etcd"].note("Waiting", "Error running etcd, going to restart forever")
	}
	if complaint := n.denied(etcdService); b.started && !runs && complaint != "" {
		b.services[etcdService].noteOnce("Failed", "Failed to run pre stage: "+complaint)
	}
}

// advertisedHost returns the address that etcd would advertise now, or "".
func (n *Node) advertisedHost() string {
	subnets := n.boot.active.Cluster().Etcd().AdvertisedSubnets()
	if len(subnets) == 0 {
		return n.host()
	}
	for _, address := range n.addresses() {
		for _, text := range subnets {
			if subnet, err := netip.ParsePrefix(text); err == nil && subnet.Contains(netip.MustParseAddr(address)) {
				return address
			}
		}
	}
	return ""
}

// otherVoters returns the other machines that run a voting member.
func (n *Node) otherVoters() []peer {
	etcd := n.site.Cluster.Etcd()
	return slices.DeleteFunc(n.site.allPeers(), func(p peer) bool {
		member, listed := etcd.Member(p.etcd.member)
		return p.node == n || !listed || member.Learner
	})
}

// linked reports whether the member talks to another, if any runs. It is enough that either can dial the other.
func (n *Node) linked() bool {
	if !n.online() {
		return len(n.site.Cluster.Etcd().Members) == 1
	}
	self, others := n.asPeer(), n.otherVoters()
	linked := len(others) == 0
	for _, other := range others {
		out := other.etcd.listens && n.site.connect(self, other, etcdPeerPort)
		in := self.etcd.listens && n.site.connect(other, self, etcdPeerPort)
		linked = linked || out || in
	}
	return linked
}

// join adds a learner by its peer URL, and later starts it.
func (n *Node) join(host string) {
	process, self := &n.boot.etcd, n.asPeer()
	reaches := func(port uint16) bool {
		return slices.ContainsFunc(n.otherVoters(), func(p peer) bool { return p.accepts(self, port) })
	}
	if process.learner == 0 && reaches(etcdClientPort) {
		if process.learner = n.addLearner(host); process.learner != 0 {
			n.after(n.site.moment()/2, func() { process.learnerTries = true })
		}
	}
	if _, listed := n.site.Cluster.Etcd().Member(process.learner); listed && process.learnerTries &&
		reaches(etcdPeerPort) {
		n.member, process.learner = process.learner, 0
	}
}

// addLearner returns 0 if etcd takes none: while a member is down or learns, or one has the same peer URL.
func (n *Node) addLearner(host string) uint64 {
	n.site.joining.Lock()
	defer n.site.joining.Unlock()
	cluster := n.site.Cluster
	if cluster.Etcd().Leader == 0 {
		return 0
	}
	for _, m := range cluster.Etcd().Members {
		switch {
		case m.Started() && m.Node == n.name && n.removeMember(m.ID) != nil:
			return 0
		case !m.Started() && m.Host == host && n.image.minor >= 14:
			return m.ID
		}
	}
	inTheWay := func(m sim.Member) bool { return !m.Up || m.Learner || m.Host == host }
	if slices.ContainsFunc(cluster.Etcd().Members, inTheWay) {
		return 0
	}
	n.record(sim.EventEtcdJoin, "")
	return cluster.AddUnstarted(n.name, host)
}
