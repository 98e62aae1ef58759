package talos

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

// pins end our trust in the previous CAs, server by server. Those stay in the secrets file long after their rotation,
// and whoever stole one could otherwise stand in for a node, and be sent the new secrets.
type pins struct {
	// pinnedTrust and pinnedKube know the spec's CAs alone.
	pinnedTrust *tls.Config
	pinnedKube  *kube.Client
	// pinnedAt holds the addresses that are dialled with pinnedTrust.
	pinnedAt sync.Map
	// kubePinned is true once the API servers have left the previous CAs, and kubeRotates once they were seen not to.
	kubePinned, kubeRotates atomic.Bool
}

func (d *Driver) preparePins() (err error) {
	d.pinnedTrust, d.pinnedKube = only(d.credentials.certs.OS).memberTLS(), d.kube
	if !d.credentials.HasPreviousKubernetesCA() {
		d.kubePinned.Store(true)
		return nil
	}
	d.pinnedKube, err = d.connect(only(d.credentials.certs.K8s))
	return err
}

func (d *Driver) trustAt(address string) *tls.Config {
	if _, pinned := d.pinnedAt.Load(address); pinned {
		return d.pinnedTrust
	}
	return d.trust
}

func (n *node) pin() {
	for _, address := range []string{n.address(), n.Address} {
		if _, was := n.driver.pinnedAt.Swap(address, true); !was {
			// gRPC would reconnect with the trust that it was dialled with.
			n.disconnect(nil)
		}
	}
}

// pinOnceIssuing pins a node whose config issues from the spec's Talos CA, unless it still shows a certificate from
// another. A handshake that fails in any other way pins it too, since a thief could make it fail.
func (r *reading) pinOnceIssuing(ctx context.Context) (showsPrevious bool) {
	d := r.driver
	if !d.credentials.HasPreviousTalosCA() || !d.talosCA.issues(r.stored.active) {
		return false
	}
	if r.relay() == nil {
		ctx, cancel := context.WithTimeout(ctx, wayTimeout)
		defer cancel()
		err := d.network.Handshake(ctx, r.address(), d.pinnedTrust)
		if _, showsPrevious = errors.AsType[*tls.CertificateVerificationError](err); showsPrevious {
			return true
		}
	}
	r.pin()
	return false
}

// hasLeftPreviousKubernetesCAs asks the control planes' configs. The previous CAs are trusted only while each one that
// answers still has some: one drops them only once all issue from the new.
func (d *Driver) hasLeftPreviousKubernetesCAs(ctx context.Context) bool {
	if d.kubePinned.Load() || d.kubeRotates.Load() {
		return d.kubePinned.Load()
	}
	asked := slices.DeleteFunc(d.controlPlanes(), func(n *node) bool { return n.State == clusters.Absent })
	configs := parallel.Read(asked, func(n *node) (now stored) {
		_ = n.readWithin(ctx, wayTimeout, func(ctx context.Context, c *client.Client) (err error) {
			if _, err = n.identify(ctx, c); err == nil {
				now, err = n.readStored(ctx, c)
			}
			return err
		})
		return now
	})
	configs = slices.DeleteFunc(configs, func(s stored) bool { return s.active == nil })
	left := slices.ContainsFunc(configs, func(s stored) bool { return d.kubernetesCA.isThrough(s.active) })
	if left {
		d.kubePinned.Store(true)
	} else if len(configs) > 0 {
		d.kubeRotates.Store(true)
	}
	return left || len(configs) == 0
}
