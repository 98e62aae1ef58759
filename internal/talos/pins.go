package talos

import (
	"cmp"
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
	// trustUpTo knows the Talos CAs up to an age: the spec's has the age 0, and the one that it has replaced 1.
	trustUpTo []*tls.Config
	// pinnedAt holds, for an address, the age of the oldest Talos CA that is still trusted there.
	pinnedAt map[string]int
	pinning  sync.Mutex
	// pinnedKube knows the spec's Kubernetes CA alone.
	pinnedKube *kube.Client
	// kubePinned is true once the API servers have left the previous CAs, and kubeRotates once they were seen not to.
	kubePinned, kubeRotates atomic.Bool
}

func (d *Driver) preparePins() (err error) {
	all := d.credentials.talos
	for age := range all.previous {
		d.trustUpTo = append(d.trustUpTo, generations{all.current, all.previous[:age]}.inAnyPhase().memberTLS())
	}
	d.trustUpTo, d.pinnedAt, d.pinnedKube = append(d.trustUpTo, d.trust), map[string]int{}, d.kube
	if !d.credentials.HasPreviousKubernetesCA() {
		d.kubePinned.Store(true)
		return nil
	}
	d.pinnedKube, err = d.connect(only(d.credentials.certs.K8s))
	return err
}

func (d *Driver) trustAt(address string) *tls.Config {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	if age, pinned := d.pinnedAt[address]; pinned {
		return d.trustUpTo[age]
	}
	return d.trust
}

// narrowTrust reports whether it has ended our trust in any CA at an address.
func (d *Driver) narrowTrust(address string, age int) bool {
	d.pinning.Lock()
	defer d.pinning.Unlock()
	oldest, pinned := d.pinnedAt[address]
	if !pinned {
		oldest = len(d.trustUpTo) - 1
	}
	d.pinnedAt[address] = min(oldest, age)
	return age < oldest
}

// pin ends our trust in the Talos CAs above an age, at the node's addresses.
func (n *node) pin(age int) {
	for _, address := range []string{n.address(), n.Address} {
		if n.driver.narrowTrust(address, age) {
			// gRPC would reconnect with the trust that it was dialled with.
			n.disconnect(nil)
		}
	}
}

// pinToOwnCA pins a node to the Talos CA that its config issues from, or to an older one if its certificate is from
// that, and returns its age. A handshake that fails in any other way pins it too, since a thief could make it fail.
func (r *reading) pinToOwnCA(ctx context.Context) (age int) {
	d, previous := r.driver, r.driver.credentials.talos.previous
	if len(previous) == 0 {
		return 0
	}
	if issuer := d.talosCA.on(r.stored.active).Certificate; issuer != d.talosCA.current {
		age = slices.IndexFunc(previous, func(ca *keyPair) bool { return spelt(ca.Crt) == issuer }) + 1
		age = cmp.Or(age, len(previous))
	}
	showsOlder := func() bool {
		ctx, cancel := context.WithTimeout(ctx, wayTimeout)
		defer cancel()
		err := d.network.Handshake(ctx, r.address(), d.trustUpTo[age])
		_, older := errors.AsType[*tls.CertificateVerificationError](err)
		return older
	}
	for age < len(previous) && r.relay() == nil && showsOlder() {
		age++
	}
	r.pin(age)
	return age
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
