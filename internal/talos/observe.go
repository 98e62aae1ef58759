package talos

import (
	"context"
	"errors"

	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// condition is all that a node is brought to: a config and a build of Talos.
type condition struct {
	config *config
	release
}

func (c condition) digest() string { return c.digestWith(c.config.digest) }

// formerDigest is that of the releases which took the documents of Talos 1.14 as they were written.
func (c condition) formerDigest() string { return c.digestWith(c.config.parsed.FormerDigest()) }

func (r release) digestWith(config string) string {
	return plan.Digest(config, r.version.String(), r.schematic)
}

// reading is one node at one moment. Only wanted and state are set unless the node is Configured.
type reading struct {
	*node
	// wanted is the config that the node is to have.
	wanted     *config
	state      driver.NodeState
	stored     stored
	booted     release
	extensions []string
	startup    startup
	// caAge is that of the Talos CA that its config or its certificate has, whichever is older. The spec's has 0.
	caAge int
	// assumed is set offline only.
	assumed assumed
}

func (r *reading) live() condition {
	return condition{r.stored.active, r.booted}
}

// goal is the condition that a plan leaves a running or a joining node in.
func (r *reading) goal() condition {
	if r.State == clusters.Paused {
		return r.live()
	}
	return condition{r.wanted, r.wantedRelease(r.booted)}
}

type observation struct {
	*Driver
	readings []*reading
}

// Observe implements driver.Distribution.
func (d *Driver) Observe(ctx context.Context) (driver.Observation, error) {
	readings := parallel.Read(d.nodes, func(n *node) *reading { return n.observe(ctx) })

	// Two addresses of one machine would each give it a config.
	first := map[string]*reading{}
	for _, r := range readings {
		if r.state.Presence != driver.Configured {
			continue
		}
		if twin, ok := first[r.state.KubeName]; ok {
			r.state.Presence, r.state.Health.Problem = driver.Stranger, "it gives the same name as "+twin.Name
		}
		first[r.state.KubeName] = r
	}
	o := &observation{d, readings}
	return o, o.keepPlainSecrets()
}

func (o *observation) Nodes() []driver.NodeState {
	states := make([]driver.NodeState, len(o.readings))
	for i, r := range o.readings {
		states[i] = r.state
	}
	return states
}

// observe tries the node's address, and then the one that it had before.
func (n *node) observe(ctx context.Context) *reading {
	r := n.observeAt(ctx, n.Address)
	if r.state.Presence == driver.Unreachable && n.PreviousAddress != "" {
		before := n.observeAt(ctx, n.PreviousAddress)
		// A blank machine is where DHCP put it, until its config gives it the address.
		toEnroll := before.state.Presence == driver.Blank && n.Enroll != nil
		if before.state.Presence == driver.Configured || toEnroll {
			return before
		}
		n.moveTo(n.Address)
	}
	return r
}

func (n *node) observeAt(ctx context.Context, address string) *reading {
	n.moveTo(address)
	r := &reading{node: n, state: driver.NodeState{Name: n.Name}}
	r.want(n.rendered)
	n.chooseWay(ctx)
	var name string
	err := n.reread(ctx, func(ctx context.Context, c *client.Client) (err error) {
		if name, err = n.identify(ctx, c); err != nil {
			return err
		}
		return r.readCondition(ctx, c)
	})
	_, stranger := errors.AsType[*strangerError](err)
	switch {
	case stranger:
		r.state.Presence, r.state.Health.Problem = driver.Stranger, err.Error()
	case hasCode(err, codes.Unavailable), unanswered(err) && n.relay() != nil:
		r.state.Presence, r.state.Health.Problem = n.probe(ctx, address, err)
		if r.state.Presence == driver.Blank {
			n.runs(nil)
		}
	case err != nil:
		r.state.Health.Problem = err.Error()
	default:
		n.mu.Lock()
		n.seen = name
		n.mu.Unlock()
		// Each takes several round trips, and none needs another.
		var reads parallel.Group
		reads.Go(func() { r.setConfigured(n.health(ctx, true)) })
		reads.Go(func() { r.startup = n.readStartup(ctx) })
		reads.Go(func() { r.caAge = r.pinToOwnCA(ctx) })
		reads.Wait()
	}
	r.state.KubeName = n.kubeName()
	return r
}

func (r *reading) setConfigured(health driver.Health) {
	r.state.Presence, r.state.Health = driver.Configured, health
	r.state.ControlPlane = r.controlPlane()
	r.state.Version, r.state.Config = r.booted.version.String(), r.stored.active.digest
	r.state.KubernetesVersion = r.stored.active.kubernetesVersion()
	r.state.Live, r.state.FormerLive = r.live().digest(), r.live().formerDigest
	r.want(r.wanted)
}

func (r *reading) want(c *config) {
	if r.wanted, r.state.Wanted = c, c.digest; r.state.Presence == driver.Configured {
		r.state.Wanted = condition{c, r.wantedRelease(r.booted)}.digest()
	}
}

func (r *reading) readCondition(ctx context.Context, c *client.Client) (err error) {
	if r.stored, err = r.readStored(ctx, c); err != nil {
		return err
	}
	r.booted, r.extensions, err = readRelease(ctx, c)
	return err
}

// now reads the node's condition afresh.
func (n *node) now(ctx context.Context) (*reading, error) {
	r := &reading{node: n}
	return r, n.reread(ctx, r.readCondition)
}
