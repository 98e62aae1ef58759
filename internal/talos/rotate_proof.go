package talos

import (
	"bytes"
	"context"
	stdx509 "crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// Each proof is made on a new connection, since an open one outlives the CA that let it in.

// settled is converged, and then working with the secrets that the node's config has.
func (n *node) settled(ctx context.Context) (string, error) {
	return both(n.converged, n.awaitedSecrets)(ctx)
}

// awaitedSecrets proves the phase that the node's config is in, for each CA.
func (n *node) awaitedSecrets(ctx context.Context) (string, error) {
	d := n.driver
	if len(d.talosCA.previous)+len(d.kubernetesCA.previous) == 0 {
		return "", nil
	}
	now, err := n.now(ctx)
	if err != nil {
		return fmt.Sprintf("%s to answer (%v)", n.Name, err), nil
	}
	for _, ca := range []authority{d.talosCA, d.kubernetesCA} {
		if awaiting := n.awaitedPhase(ctx, ca, ca.on(now.stored.active)); awaiting != "" {
			return awaiting, nil
		}
	}
	return "", nil
}

// proves is awaitedPhase for a step, which the engine goes on polling while the node settles. One proof is enough.
func (n *node) proves(ca authority, held talosdoc.Authority) driver.Probe {
	proved := false
	return func(ctx context.Context) (awaiting string, _ error) {
		if !proved {
			awaiting = n.awaitedPhase(ctx, ca, held)
			proved = awaiting == ""
		}
		return awaiting, nil
	}
}

func (n *node) awaitedPhase(ctx context.Context, ca authority, held talosdoc.Authority) string {
	if len(ca.previous) == 0 || !held.Trusts(ca.current) {
		return ""
	}
	all, getIn := n.entrance(ca)
	if ca.isAloneIn(held) {
		for _, old := range all.previous {
			if !slices.Contains(ca.kept, spelt(old.Crt)) && getIn != nil && getIn(ctx, all.showing(old)) == nil {
				return fmt.Sprintf("%s to refuse the old %s", n.Name, ca.name)
			}
		}
	}
	return n.awaitedAccess(ctx, ca, held.Certificate == ca.current)
}

// awaitedAccess gets in with a certificate from the spec's CA. If the node issues from that, we trust no other.
func (n *node) awaitedAccess(ctx context.Context, ca authority, issues bool) string {
	all, getIn := n.entrance(ca)
	ring := all.showing(all.current)
	if issues {
		ring = only(all.current)
	}
	if getIn == nil {
		return ""
	}
	if err := getIn(ctx, ring); err != nil {
		return fmt.Sprintf("%s to let us in with the new %s (%v)", n.Name, ca.name, err)
	}
	if issues && ca.path == talosdoc.TalosCA {
		n.pin(0)
	}
	return ""
}

// entrance returns a CA's generations, and the way to try one on the node. That is nil for a node that has no API
// server, or one that a firewall hides: its static pod's own record then tells that it has restarted.
func (n *node) entrance(ca authority) (generations, func(context.Context, keyring) error) {
	switch credentials := n.driver.credentials; {
	case ca.path == talosdoc.TalosCA && n.relay() != nil:
		return credentials.talos, n.wouldGetIn
	case ca.path == talosdoc.TalosCA:
		return credentials.talos, n.getInAtTalos
	case n.controlPlane() && !n.apiHidden.Load():
		return credentials.kubernetes, n.getInAtKubernetes
	default:
		return credentials.kubernetes, nil
	}
}

func (n *node) getInAtTalos(ctx context.Context, ring keyring) error {
	c, hangUp, err := n.driver.network.Dial(n.address(), ring.memberTLS())
	if err != nil {
		return err
	}
	defer hangUp()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	_, err = n.identify(ctx, c)
	return err
}

// wouldGetIn is for a worker behind a firewall. The control plane that forwards our calls shows a certificate of its
// own, so only the worker's record tells what its API serves and accepts.
func (n *node) wouldGetIn(ctx context.Context, ring keyring) error {
	return n.read(ctx, func(ctx context.Context, c *client.Client) error {
		api, err := safe.StateGetByID[*secrets.API](ctx, c.COSI, secrets.APIID)
		if err != nil || api.TypedSpec().Server == nil {
			return errors.Join(errors.New("its certificate cannot be read"), failed("read it", err))
		}
		leaf, err := api.TypedSpec().Server.GetCert()
		if err == nil {
			_, err = leaf.Verify(stdx509.VerifyOptions{Roots: ring.memberTLS().RootCAs})
		}
		if err != nil {
			return errors.New("its certificate is from another CA")
		}
		for _, accepted := range api.TypedSpec().AcceptedCAs {
			if bytes.Contains(accepted.Crt, bytes.TrimSpace(ring.issuer.Crt)) {
				return nil
			}
		}
		return errors.New("it does not accept that CA")
	})
}

func (n *node) getInAtKubernetes(ctx context.Context, ring keyring) error {
	c, err := n.driver.connect(ring)
	if err != nil {
		return err
	}
	defer c.Close()
	return n.driver.network.ServerReady(ctx, c, n.apiServer(n.address()))
}

// proveEverywhere gets in at every node with the spec's CA alone, once in a run.
func (p *planner) proveEverywhere(ca authority) driver.Stage {
	return func(ctx context.Context, run driver.Run) error {
		if _, proved := p.proved.Load(ca.path); proved {
			return nil
		}
		timeout := p.cluster.Rollout.NodeTimeout
		for _, r := range p.staying() {
			err := run.Await(ctx, timeout, func(ctx context.Context) (string, error) {
				return r.awaitedAccess(ctx, ca, true), nil
			})
			if err != nil {
				return err
			}
		}
		if ca.path == talosdoc.KubernetesCA {
			if err := run.Await(ctx, timeout, p.awaitedPinnedKube); err != nil {
				return err
			}
			p.kubePinned.Store(true)
		}
		p.proved.Store(ca.path, true)
		return nil
	}
}

// awaitedPinnedKube also covers API servers that we reach only through the cluster's endpoint.
func (d *Driver) awaitedPinnedKube(ctx context.Context) (string, error) {
	if _, err := d.pinnedKube.Nodes(ctx); err != nil {
		return fmt.Sprintf("the Kubernetes API to let us in with the new CA (%v)", err), nil
	}
	return "", nil
}

// andHeartbeat is done once the kubelet has then reached the API. Its Node stays Ready for most of a minute without.
func (n *node) andHeartbeat(done driver.Probe, registered bool) driver.Probe {
	var first time.Time
	return both(done, func(ctx context.Context) (string, error) {
		beat := n.heartbeat(ctx)
		if first.IsZero() {
			first = beat
		}
		if registered && !beat.After(first) {
			return "the kubelet of " + n.Name + " to join again", nil
		}
		return "", nil
	})
}

func inOrder(first, second driver.Stage) driver.Stage {
	return func(ctx context.Context, run driver.Run) error {
		if err := first(ctx, run); err != nil {
			return err
		}
		return second(ctx, run)
	}
}

func waitFor(timeout time.Duration, probe driver.Probe) driver.Stage {
	return func(ctx context.Context, run driver.Run) error { return run.Await(ctx, timeout, probe) }
}
