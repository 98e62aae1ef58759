package talos

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// strangerError says why a machine is not the node that the spec names.
type strangerError struct{ reason string }

func (e *strangerError) Error() string { return e.reason }

// identify returns the name that a machine gives, unless it is plainly not this node.
// A name that is merely new is left to the blocker on a changed hostname.
func (n *node) identify(ctx context.Context, c *client.Client) (string, error) {
	info, err := safe.StateGetByID[*cluster.Info](ctx, c.COSI, cluster.InfoID)
	if err != nil {
		return "", failed("read the cluster ID", err)
	}
	live, wanted := info.TypedSpec().ClusterID, n.rendered.text("cluster.id")
	if live != "" && wanted != "" && live != wanted {
		return "", &strangerError{"its cluster ID is not the one in talos.secrets"}
	}
	nodename, err := safe.StateGetByID[*k8s.Nodename](ctx, c.COSI, k8s.NodenameID)
	if err != nil {
		return "", failed("read the node's name", err)
	}
	name := nodename.TypedSpec().Nodename
	return name, n.checkName(name)
}

func (n *node) checkName(name string) error {
	find := func(matches func(*node, string) bool) *node {
		for _, candidate := range slices.Concat([]*node{n}, n.driver.nodes) {
			if matches(candidate, name) {
				return candidate
			}
		}
		return nil
	}
	if n.isCalled(name) {
		return nil
	}
	// Workers that register with their domain may differ in nothing else, so whole names count first.
	found := cmp.Or(find((*node).isCalled), find((*node).answersTo))
	inOtherDomain := strings.Contains(name, ".") && strings.Contains(n.rendered.text(talosdoc.Hostname), ".")
	switch {
	case found != nil && found != n:
		return &strangerError{"it is " + found.Name}
	case n.State == clusters.Absent && (found == nil || inOtherDomain):
		// Nothing else would keep a mistyped address from wiping another machine.
		return &strangerError{"it calls itself " + name}
	}
	return nil
}

func (n *node) isCalled(name string) bool {
	hostname := cmp.Or(n.rendered.text(talosdoc.Hostname), n.Name)
	return strings.EqualFold(name, n.Name) || strings.EqualFold(name, hostname)
}

func (n *node) answersTo(name string) bool {
	short := shortName(name)
	return name != "" && (short == shortName(n.Name) || short == n.rendered.nodename())
}

// probe tells, from a handshake alone, what is at an address that takes none of our calls.
// It sends no data to a machine that it cannot verify.
func (n *node) probe(ctx context.Context, address string, callErr error) (driver.Presence, string) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout/3)
	defer cancel()
	handshake := n.driver.network.Handshake(ctx, address, n.driver.trust)
	rejected, ok := errors.AsType[*tls.CertificateVerificationError](handshake)
	if !ok || len(rejected.UnverifiedCertificates) == 0 {
		if reply, ok := errors.AsType[*replyError](callErr); ok {
			// Which call came first says nothing.
			return driver.Unreachable, reply.reason
		}
		return driver.Unreachable, callErr.Error()
	}
	leaf := rejected.UnverifiedCertificates[0]
	if leaf.Subject.CommonName == constants.MaintenanceServiceCommonName {
		return driver.Blank, "it is in maintenance mode"
	}
	_, err := leaf.Verify(x509.VerifyOptions{Roots: n.driver.trust.RootCAs, CurrentTime: leaf.NotBefore})
	if _, foreign := errors.AsType[x509.UnknownAuthorityError](err); foreign {
		return driver.Stranger, "its certificate is not from the CA in talos.secrets; " +
			"if a commit has reverted a rotation that had begun, bring the rotation back"
	}
	if _, misnamed := errors.AsType[x509.HostnameError](rejected.Err); misnamed {
		return driver.Unreachable, fmt.Sprintf("its certificate does not name %s; "+
			"use one of its own addresses, or add this one to machine.certSANs", hostOf(address))
	}
	return driver.Unreachable, "its certificate is not valid now; check its clock and ours"
}
