package talosnode

import (
	"bytes"
	"slices"
)

// certify gives the API its certificate, at boot and when the config names other authorities. A worker's API starts
// only once a control plane has signed one. It then trusts the clients that this control plane does.
func (n *Node) certify() {
	b := n.boot
	switch {
	case b.active == nil:
		b.certified = true
		return
	case b.certifiedFor == b.active:
		return
	case b.certified && slices.EqualFunc(b.certifiedFor.authorities(), b.active.authorities(), bytes.Equal):
		b.certifiedFor = b.active
		return
	}
	if issuer := n.issuer(); issuer != nil {
		b.certified, b.certifiedFor, b.signer, b.clientCAs = true, b.active, issuer.ca(), issuer.authorities()
		b.tls, b.trusted = nil, nil
		n.announce()
	}
}

// issuer returns the config of the machine that signs this one's certificate, or nil.
func (n *Node) issuer() *machineConfig {
	own := n.boot.active
	if own.controlPlane() {
		return own
	}
	for _, p := range n.site.allPeers() {
		trusted := func(ca []byte) bool { return bytes.Equal(ca, p.config.ca().Cert) }
		if p.config.controlPlane() && slices.ContainsFunc(own.authorities(), trusted) &&
			n.online() && p.accepts(n.asPeer(), trustPort) {
			return p.config
		}
	}
	return nil
}

// authorities returns the certificates of the accepted CAs, and last that of the issuing one.
func (c *machineConfig) authorities() (certificates [][]byte) {
	for _, accepted := range c.Machine().Security().AcceptedCAs() {
		certificates = append(certificates, accepted.Crt)
	}
	return append(certificates, c.ca().Cert)
}

// authorities is what a machine keeps of its trust across boots.
type authorities struct{}
