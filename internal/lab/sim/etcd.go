package sim

import (
	"slices"
)

// Member is a member of the simulated etcd. Only membership is simulated: the data is in
// the one real etcd.
type Member struct {
	ID   uint64
	Node string
	// Host is in the member's peer URL. ClientHost is in its client URL, and is empty until the member has first run.
	Host, ClientHost string
	Up               bool
	Learner          bool
}

// Started reports whether the member has ever run. Until then etcd knows no name for it.
func (m Member) Started() bool { return m.ClientHost != "" }

// EtcdState is etcd at one moment.
type EtcdState struct {
	Members []Member
	// Leader is 0 without quorum.
	Leader uint64
	Term   uint64
}

// Member finds a member by its ID.
func (s EtcdState) Member(id uint64) (Member, bool) {
	if i := memberIndex(s.Members, id); i >= 0 {
		return s.Members[i], true
	}
	return Member{}, false
}

func memberIndex(members []Member, id uint64) int {
	return slices.IndexFunc(members, func(m Member) bool { return m.ID == id })
}

type etcd struct {
	members []Member
	leader  uint64
	term    uint64
	joined  uint64
}

// hasQuorum is the lab's own count: more voters up than down.
func (e *etcd) hasQuorum() bool {
	margin := 0
	for _, m := range e.members {
		switch {
		case m.Learner:
		case m.Up:
			margin++
		default:
			margin--
		}
	}
	return margin > 0
}

func (e *etcd) canLead(id uint64) bool {
	i := memberIndex(e.members, id)
	return i >= 0 && e.members[i].Up && !e.members[i].Learner && e.hasQuorum()
}

func (e *etcd) elect() {
	if e.canLead(e.leader) {
		return
	}
	e.leader = 0
	for _, m := range e.members {
		if e.canLead(m.ID) {
			e.leader = m.ID
			e.term++
			return
		}
	}
}

// changeEtcd blames a loss of quorum on the node that change returns; "" is for no change.
func (c *Cluster) changeEtcd(change func(*etcd) (node string)) (changed bool) {
	c.update(func() bool {
		had := c.etcd.hasQuorum()
		node := change(&c.etcd)
		c.etcd.elect()
		if had && !c.etcd.hasQuorum() {
			c.Record(node, EventQuorumLost, "")
		}
		changed = node != ""
		return changed
	})
	return changed
}

// Etcd returns the members and their leader.
func (c *Cluster) Etcd() EtcdState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return EtcdState{Members: slices.Clone(c.etcd.members), Leader: c.etcd.leader, Term: c.etcd.term}
}

// AddMember adds a running member, and returns its ID. A learner does not count until Promote.
func (c *Cluster) AddMember(node, host string, learner bool) (id uint64) {
	c.changeEtcd(func(e *etcd) string {
		id = e.add(Member{Node: node, Host: host, ClientHost: host, Up: true, Learner: learner})
		return node
	})
	return id
}

// AddUnstarted adds a learner of which etcd knows only the peer URL, and returns its ID.
func (c *Cluster) AddUnstarted(node, host string) (id uint64) {
	c.changeEtcd(func(e *etcd) string {
		id = e.add(Member{Node: node, Host: host, Learner: true})
		return node
	})
	return id
}

func (e *etcd) add(m Member) uint64 {
	e.joined++
	// An odd factor spreads the IDs over all 64 bits, as etcd's are, and keeps them apart.
	m.ID = e.joined * 0x9e3779b97f4a7c15
	e.members = append(e.members, m)
	return m.ID
}

func (c *Cluster) changeMember(id uint64, change func(*Member)) {
	c.changeEtcd(func(e *etcd) string {
		i := memberIndex(e.members, id)
		if i < 0 {
			return ""
		}
		before := e.members[i]
		if change(&e.members[i]); e.members[i] == before {
			return ""
		}
		return before.Node
	})
}

// SetMemberUp says whether a member runs and reaches the others.
func (c *Cluster) SetMemberUp(id uint64, up bool) {
	c.changeMember(id, func(m *Member) { m.Up = up })
}

// SetMemberHosts changes the addresses in a member's peer URL and client URL.
func (c *Cluster) SetMemberHosts(id uint64, peer, client string) {
	c.changeMember(id, func(m *Member) { m.Host, m.ClientHost = peer, client })
}

// Promote gives a learner its vote.
func (c *Cluster) Promote(id uint64) {
	c.changeMember(id, func(m *Member) { m.Learner = false })
}

// RemoveMember removes a member, and reports whether there was one.
func (c *Cluster) RemoveMember(id uint64) bool {
	return c.changeEtcd(func(e *etcd) string {
		i := memberIndex(e.members, id)
		if i < 0 {
			return ""
		}
		node := e.members[i].Node
		e.members = slices.Delete(e.members, i, i+1)
		c.Record(node, EventEtcdRemove, "")
		return node
	})
}

// DropMembers forgets all members, as when the last copy of their data is gone. That is no loss of quorum.
func (c *Cluster) DropMembers() {
	c.update(func() bool {
		had := len(c.etcd.members) > 0
		c.etcd.members, c.etcd.leader = nil, 0
		return had
	})
}

// Refound forgets all members, and starts anew with one that runs. It returns that one's ID.
func (c *Cluster) Refound(node, host string) (id uint64) {
	c.changeEtcd(func(e *etcd) string {
		e.members = nil
		id = e.add(Member{Node: node, Host: host, ClientHost: host, Up: true})
		return node
	})
	return id
}

// MoveLeader hands the lead to a member, and reports whether it can lead.
func (c *Cluster) MoveLeader(id uint64) bool {
	return c.changeEtcd(func(e *etcd) string {
		if !e.canLead(id) {
			return ""
		}
		e.leader = id
		e.term++
		return e.members[memberIndex(e.members, id)].Node
	})
}
