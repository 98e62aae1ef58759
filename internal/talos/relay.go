package talos

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

// wayTimeout is how long one way to a worker is tried. A firewall drops a connection, and does not refuse it.
const wayTimeout = 3 * time.Second

// relayable reports whether a control plane could forward calls to the node. It does so only to Talos's own port.
func (n *node) relayable() bool {
	return n.Role == clusters.Worker && onTalosPort(n.address())
}

// relay returns the control plane that forwards our calls to the node, or nil.
func (n *node) relay() *node {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.through
}

func (n *node) useRelay(relay *node) {
	n.mu.Lock()
	changed := n.through != relay
	n.through = relay
	n.mu.Unlock()
	if changed {
		n.disconnect(nil)
	}
}

// dial connects to the node at an address: through a relay, or directly for nil.
func (d *Driver) dial(address string, relay *node) (*client.Client, func(), error) {
	if relay == nil {
		return d.network.Dial(address, d.trustAt(address))
	}
	at := relay.address()
	return d.network.DialThrough(at, hostOf(address), d.trustAt(at))
}

// findWay looks for a way to a worker, the direct one first. If there is none, the node keeps the way that it had.
func (n *node) findWay(ctx context.Context) {
	switch {
	case !n.relayable() || ctx.Err() != nil:
	case n.answersThrough(ctx, nil):
		n.useRelay(nil)
	default:
		n.findRelay(ctx)
	}
}

func (n *node) findRelay(ctx context.Context) {
	relays := slices.DeleteFunc(slices.Clone(n.driver.nodes), func(relay *node) bool {
		return relay.Role != clusters.ControlPlane || relay.State == clusters.Absent
	})
	answers := parallel.Read(relays, func(relay *node) bool { return n.answersThrough(ctx, relay) })
	if i := slices.Index(answers, true); i >= 0 {
		n.useRelay(relays[i])
	}
}

// answersThrough counts a stranger's answer too: whoever uses the way asks again who is there.
func (n *node) answersThrough(ctx context.Context, relay *node) bool {
	c, hangUp, err := n.driver.dial(n.address(), relay)
	if err != nil {
		return false
	}
	defer hangUp()
	ctx, cancel := context.WithTimeout(ctx, wayTimeout)
	defer cancel()
	_, err = n.identify(ctx, c)
	_, stranger := errors.AsType[*strangerError](err)
	return err == nil || stranger
}

// chooseWay spares the first read of a worker behind a firewall its whole timeout.
func (n *node) chooseWay(ctx context.Context) {
	if !n.relayable() || n.relay() != nil {
		return
	}
	err := n.readWithin(ctx, wayTimeout, func(ctx context.Context, c *client.Client) error {
		_, err := n.identify(ctx, c)
		return err
	})
	if unanswered(err) {
		n.findRelay(ctx)
	}
}

// awaitedWay says why it proves nothing that a node on trial answers through a control plane, or returns "".
func (c *change) awaitedWay(ctx context.Context, wasRelayed bool) string {
	relay := c.relay()
	if relay == nil {
		return ""
	}
	own := &reading{node: c.node}
	tried := own.hostUnder(c.trial, c.Address, nil).door(talosPort)
	// A lost route also leaves a node to its neighbours, and only a firewall does so on purpose.
	if !wasRelayed && reflect.DeepEqual(tried.filter, c.from.config.firewall().at(talosPort)) {
		return fmt.Sprintf("%s to answer at %s, and not only through %s", c.Name, c.Address, relay.Name)
	}
	// The control plane's connection is not ours to close, and outlasts a rule that drops new ones.
	source := (&reading{node: relay}).hostUnder(relay.rendered, relay.address(), relay.readAddresses(ctx))
	if tried.from(source) != passes {
		return fmt.Sprintf("%s to answer at %s, or its firewall to let %s in", c.Name, c.Address, relay.Name)
	}
	return ""
}
