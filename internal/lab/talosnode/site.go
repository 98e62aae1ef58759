// Package talosnode simulates Talos Linux machines, v1.11 to v1.14, behind their real API.
//
// A machine is a state machine on timers. It needs no sockets, and so also runs on virtual
// time. Its rules are its own: it shares none with the code that it is there to test.
// One that is served listens on loopback.
package talosnode

import (
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// Site is where the machines of one cluster stand. They listen on sockets if its cluster has a backend.
type Site struct {
	Cluster *sim.Cluster
	// RebootTime is how long a machine stays dark. The other delays follow from it.
	RebootTime time.Duration
	// Schematic asks the image factory for a schematic.
	Schematic func(id string) (schematic []byte, known bool)
	// Snapshot writes a snapshot of etcd, with its trailing hash.
	Snapshot func(context.Context, io.Writer) error
	// APIServerFlags, if set, are the only flags with which an API server starts.
	APIServerFlags []string

	mu    sync.Mutex
	peers map[*Node]peer
	// connections says of each whether it is open.
	connections map[connection]bool
	// inventory holds the objects that Talos 1.13 or later has created once, and never will again.
	inventory sync.Map
	// joining lets one machine at a time look at etcd's members and add itself.
	joining sync.Mutex
	storage etcdStorage
	secrets storedSecrets
	copies  copies
}

// moment is the time that a service takes to start or to stop.
func (s *Site) moment() time.Duration {
	return s.RebootTime / 5
}

// peer is what the others know of a configured machine that is on the network.
type peer struct {
	node    *Node
	config  *machineConfig
	name    string
	host    string
	version string

	// boot only tells one boot from the next.
	boot      *boot
	filter    *filter
	certified bool
	api       apiTrust
	// kubernetesIssuer is the CA that its static pods have started with.
	kubernetesIssuer string
	etcd             etcdPeer
}

// announce sets what the others know of a machine; the zero peer is for nothing.
func (s *Site) announce(n *Node, p peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.peers[n] == p {
		return
	}
	if s.peers == nil {
		s.peers = map[*Node]peer{}
	}
	if !s.peers[n].sameEnd(p) {
		s.hangUp(n)
	}
	if s.peers[n] = p; p.node == nil {
		delete(s.peers, n)
	}
	s.Cluster.Notify()
}

// allPeers returns the machines by name.
func (s *Site) allPeers() []peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.peers), func(a, b peer) int { return strings.Compare(a.name, b.name) })
}

// peersOf returns the machines that share a config's cluster ID, by name.
func (s *Site) peersOf(config *machineConfig) []peer {
	return slices.DeleteFunc(s.allPeers(), func(p peer) bool {
		return p.config.Cluster().ID() != config.Cluster().ID()
	})
}
