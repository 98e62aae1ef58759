package talos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
)

const (
	readTimeout  = 15 * time.Second
	writeTimeout = time.Minute
	// reconnectTimeout is how long a write waits for a node that passed its check a moment ago.
	reconnectTimeout = 30 * time.Second
)

// node is one node of the spec and our connection to it.
type node struct {
	clusters.Node
	driver *Driver
	// rendered is what the spec gives. A plan sends a reading's wanted config, which may keep more.
	rendered *config
	// apiHidden is true when a firewall keeps us from this control plane's own API server.
	apiHidden atomic.Bool

	mu sync.Mutex
	// at is the address that last answered: the node's own, or its previous one.
	at string
	// through is the control plane that forwards our calls to a worker that we cannot reach, or nil.
	through *node
	// seen is the name that the node gave when it was last observed.
	seen string
	// runsAs is the role in the config that it last showed, or empty.
	runsAs     clusters.Role
	connection *connection
	known      []*config
}

// calls is what is asked of a node on one connection.
type calls func(context.Context, *client.Client) error

type connection struct {
	*client.Client
	hangUp func()
	// users counts the reads under way, and the node itself while this is its connection.
	users int
}

// controlPlane goes by what the machine runs as, and by the spec only where it has shown no config.
func (n *node) controlPlane() bool {
	return cmp.Or(n.shownRole(), n.Role) == clusters.ControlPlane
}

func (n *node) shownRole() clusters.Role {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.runsAs
}

// runs notes the machine's active config, which is nil for a blank one.
func (n *node) runs(active *config) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.runsAs = ""; active != nil {
		n.runsAs = active.role()
	}
}

func (n *node) address() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.at
}

func (n *node) moveTo(address string) {
	n.mu.Lock()
	moved := n.at != address
	n.at = address
	n.mu.Unlock()
	if moved {
		n.disconnect(nil)
	}
}

// kubeName is the name of the node's Node object.
func (n *node) kubeName() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.seen != "" {
		return n.seen
	}
	if name := n.rendered.nodename(); name != "" && n.rendered.text("machine.kubelet.registerWithFQDN") != "true" {
		return name
	}
	return n.Name
}

func (n *node) borrow() (*connection, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.connection == nil {
		c, hangUp, err := n.driver.dial(n.at, n.through)
		if err != nil {
			return nil, err
		}
		n.connection = &connection{Client: c, hangUp: hangUp, users: 1}
	}
	n.connection.users++
	return n.connection, nil
}

func (n *node) giveBack(c *connection) {
	n.mu.Lock()
	defer n.mu.Unlock()
	c.leave()
}

// disconnect retires the shared connection: any, or only the given one. Reads that are under
// way finish on it, so that each sees the node's answer and not our hanging up.
func (n *node) disconnect(only *connection) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.connection != nil && (only == nil || only == n.connection) {
		n.connection.leave()
		n.connection = nil
	}
}

func (c *connection) leave() {
	if c.users--; c.users == 0 {
		c.hangUp()
	}
}

// read runs reads on the shared connection. One that fails is dropped, so that the next read
// neither hangs on a rebooted peer nor sits out gRPC's backoff.
func (n *node) read(ctx context.Context, do calls) error {
	err := n.readWithin(ctx, readTimeout, do)
	if unanswered(err) {
		n.findWay(ctx)
	}
	return err
}

func (n *node) readWithin(ctx context.Context, timeout time.Duration, do calls) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c, err := n.borrow()
	if err != nil {
		return err
	}
	defer n.giveBack(c)
	if err = do(ctx, c.Client); unanswered(err) {
		n.disconnect(c)
	}
	return err
}

// reread is read with a second try, for an answer that no poll will ask for again.
func (n *node) reread(ctx context.Context, do calls) error {
	started := time.Now()
	err := n.read(ctx, do)
	if unanswered(err) && time.Since(started) < readTimeout {
		return n.read(ctx, do)
	}
	return err
}

// write runs do once, on a new connection on which the node has just proved who it is.
func (n *node) write(ctx context.Context, run driver.Run, timeout time.Duration, do calls) error {
	var verified connection
	err := run.Await(ctx, reconnectTimeout, func(ctx context.Context) (string, error) {
		c, hangUp, err := n.driver.dial(n.address(), n.relay())
		if err != nil {
			return "", err
		}
		reading, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		name, err := n.identify(reading, c)
		if err == nil && name != n.kubeName() {
			err = &strangerError{fmt.Sprintf("it now calls itself %s", name)}
		}
		if err == nil {
			verified = connection{Client: c, hangUp: hangUp}
			return "", nil
		}
		hangUp()
		if _, stranger := errors.AsType[*strangerError](err); stranger {
			return "", fmt.Errorf("the machine at %s is not %s: %w", n.address(), n.Name, err)
		}
		n.findWay(ctx)
		return fmt.Sprintf("%s to answer (%v)", n.Name, err), nil
	})
	if err != nil {
		return err
	}
	defer verified.hangUp()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return do(ctx, verified.Client)
}

// writeOnce sends what must not arrive twice. If the reply is lost, observing tells the rest.
func (n *node) writeOnce(ctx context.Context, run driver.Run, timeout time.Duration, do calls) error {
	err := n.write(ctx, run, timeout, do)
	if unanswered(err) && ctx.Err() == nil {
		run.Say("no reply came; watching whether the request arrived")
		return nil
	}
	return err
}

// writeSurely repeats what is safe to repeat, until a reply comes.
func (n *node) writeSurely(ctx context.Context, run driver.Run, timeout time.Duration, do calls) (err error) {
	for range 3 {
		if err = n.write(ctx, run, timeout, do); !unanswered(err) {
			break
		}
	}
	return err
}
