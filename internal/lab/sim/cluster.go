package sim

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// Options describes a simulated cluster.
type Options struct {
	Name   string
	Events *Events
	// Kube reaches the API server directly. A fake one makes the cluster run without sockets.
	Kube *kube.Client
	// Server is the real control plane, if there is one. Kubelets then have only a node's rights. Without
	// it, the cluster stands in for the controller manager, the scheduler and NodeRestriction.
	Server *Kubernetes
	// Data is what Kube serves. Only a cluster that has it can save, lose and restore its data.
	Data Datastore
	// CA is the one that the server at Backend has.
	CA KeyPair
	// Backend is the API server's host and port. Without one, no address is listened on.
	Backend string
	// VIP is the address that one serving control plane holds.
	VIP string
	// Heartbeat is how often kubelets renew their Leases, and how long one may be silent
	// before its Node turns Unknown.
	Heartbeat time.Duration
}

// Cluster is what the machines of one cluster share. They tell it what they run, and it
// plays out the consequences. It never calls back, so a machine may hold its own lock.
type Cluster struct {
	Options

	mu          sync.Mutex
	changed     chan struct{}
	etcd        etcd
	apiServers  map[string]string
	vipHolder   string
	doors       map[door]*Listener
	kubelets    map[string]Kubelet
	ready       map[string]bool
	trusts      map[string]*serverTrust
	knownTrusts []*serverTrust
	published   map[string][]byte
	// dark is true while the data is being replaced, and epoch counts those times.
	dark  bool
	epoch int
	// used is true once the data may be more than that of a new cluster.
	used atomic.Bool

	// replacing is held while the data is being replaced, and guards the rest.
	replacing       sync.Mutex
	closed          bool
	stopControllers func()
	// memory outlasts the controllers, as the kubelets do.
	memory map[string]*kubeletMemory
}

// NewCluster starts a cluster that has no machines yet.
func NewCluster(options Options) *Cluster {
	c := &Cluster{
		Options:    options,
		changed:    make(chan struct{}),
		apiServers: map[string]string{},
		doors:      map[door]*Listener{},
		kubelets:   map[string]Kubelet{},
		trusts:     map[string]*serverTrust{},
		published:  map[string][]byte{},
		memory:     map[string]*kubeletMemory{},
	}
	c.startControllers()
	return c
}

func (c *Cluster) startControllers() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { runControllers(ctx, c) })
	c.stopControllers = func() {
		cancel()
		running.Wait()
	}
}

// Close stops the simulation. Close the machines first.
func (c *Cluster) Close() {
	c.replacing.Lock()
	defer c.replacing.Unlock()
	c.closed = true
	c.stopControllers()
	c.update(func() bool {
		clear(c.apiServers)
		return true
	})
}

// Record adds an event to the lab's history.
func (c *Cluster) Record(node, event, detail string) {
	c.Events.record(Event{Cluster: c.Name, Node: node, Event: event, Detail: detail})
}

// Changed returns a channel that is closed at the next change to etcd, an API server, a
// kubelet or a Node's readiness. Get it before reading the state.
func (c *Cluster) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// Notify wakes whoever awaits a change, for one that the cluster does not see by itself.
func (c *Cluster) Notify() {
	c.update(func() bool { return true })
}

// Await returns once the condition holds, which it checks at each change.
func (c *Cluster) Await(ctx context.Context, condition func() bool) error {
	for {
		changed := c.Changed()
		if condition() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// update runs change under the lock, and draws the consequences if it reports a change.
func (c *Cluster) update(change func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change() {
		c.moveDoors()
		close(c.changed)
		c.changed = make(chan struct{})
	}
}

// SetAPIServer says at which host and port a node runs an API server; "" is for none.
// The address answers only while etcd, if it has members, has quorum.
func (c *Cluster) SetAPIServer(node, address string) {
	c.update(func() bool {
		before := c.apiServers[node]
		c.apiServers[node] = address
		return before != address
	})
}

// Serving returns the nodes whose API servers answer.
func (c *Cluster) Serving() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.serving()
}

func (c *Cluster) serving() []string {
	if c.dark || len(c.etcd.members) > 0 && !c.etcd.hasQuorum() {
		return nil
	}
	nodes := slices.Sorted(maps.Keys(c.apiServers))
	return slices.DeleteFunc(nodes, func(node string) bool { return c.apiServers[node] == "" })
}

// ServerAt returns the node whose API server answers at a host and port, or "".
func (c *Cluster) ServerAt(address string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if address == net.JoinHostPort(c.VIP, "6443") {
		return c.vipHolder
	}
	for _, node := range c.serving() {
		if c.apiServers[node] == address {
			return node
		}
	}
	return ""
}

// VIPHolder returns the node that has the VIP, if any has.
func (c *Cluster) VIPHolder() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.vipHolder
}

func (c *Cluster) moveDoors() {
	serving := c.serving()
	if !slices.Contains(serving, c.vipHolder) {
		c.vipHolder = ""
		if len(serving) > 0 {
			c.vipHolder = serving[0]
		}
	}
	if len(serving) > 0 {
		c.used.Store(true)
	}
	if c.Backend == "" {
		return
	}
	var wanted []door
	for _, node := range serving {
		wanted = append(wanted, door{node, c.apiServers[node], c.trusts[node]})
	}
	if c.vipHolder != "" && c.VIP != "" {
		wanted = append(wanted, door{c.vipHolder, net.JoinHostPort(c.VIP, "6443"), c.trusts[c.vipHolder]})
	}
	for d, listener := range c.doors {
		if !slices.Contains(wanted, d) {
			_ = listener.Close()
			delete(c.doors, d)
		}
	}
	for _, d := range wanted {
		if c.doors[d] != nil {
			continue
		}
		listener, err := c.open(d)
		if err != nil {
			c.Record(d.node, EventFault, err.Error())
			continue
		}
		c.doors[d] = listener
	}
}
