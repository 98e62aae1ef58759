package talosnode

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"

	talosx509 "github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	"github.com/siderolabs/talos/pkg/machinery/role"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// certify gives the API its certificate, at boot and when the config names other authorities or another token.
// A worker's API starts only once a control plane has signed one. It then trusts the clients that this control plane
// did at that moment, and keeps its certificate until it gets the next.
func (n *Node) certify() {
	b := n.boot
	switch {
	case b.active == nil:
		b.certified = true
		return
	case b.certifiedFor == b.active:
		return
	case b.certified && b.certifiedFor.sameRoot(b.active):
		b.certifiedFor = b.active
		return
	case b.certified && b.asked != b.active:
		// The reply to an apply gets out before the certificate follows.
		if c := b.active; b.asking != c {
			b.asking = c
			n.after(n.site.moment(), func() { b.asked = c })
		}
		return
	}
	issuer := n.issuer()
	if issuer == nil {
		return
	}
	b.certified, b.certifiedFor, b.signer, b.clientCAs = true, b.active, issuer.ca(), issuer.authorities()
	b.tls = nil
	n.publishCertificate()
	n.announce()
}

func (c *machineConfig) sameRoot(other *machineConfig) bool {
	return slices.EqualFunc(c.authorities(), other.authorities(), bytes.Equal) &&
		c.Machine().Security().Token() == other.Machine().Security().Token()
}

// issuer returns the config of the machine that signs this one's certificate, or nil. A worker tries each control
// plane, whose trustd takes one token.
func (n *Node) issuer() *machineConfig {
	own := n.boot.active
	if own.controlPlane() {
		return own
	}
	for _, p := range n.site.allPeers() {
		if p.config.controlPlane() && own.trusts(p.config.ca().Cert) && n.online() &&
			p.config.Machine().Security().Token() == own.Machine().Security().Token() &&
			p.accepts(n.asPeer(), trustPort) {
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

func (c *machineConfig) trusts(ca []byte) bool {
	return slices.ContainsFunc(c.authorities(), func(own []byte) bool { return bytes.Equal(own, ca) })
}

// publishCertificate shows what the API serves and accepts. A worker has its CAs in one piece, as trustd sent them.
func (n *Node) publishCertificate() {
	config, err := n.tlsConfig()
	if err != nil {
		return
	}
	accepted := n.boot.clientCAs
	if !n.boot.active.controlPlane() {
		accepted = [][]byte{bytes.Join(accepted, nil)}
	}
	api := secrets.NewAPI()
	api.TypedSpec().Server = &talosx509.PEMEncodedCertificateAndKey{Crt: sim.ChainOf(&config.Certificates[0])}
	for _, ca := range accepted {
		api.TypedSpec().AcceptedCAs = append(api.TypedSpec().AcceptedCAs, &talosx509.PEMEncodedCertificate{Crt: ca})
	}
	n.put(api)
}

// apiTrust is what the others find at a machine's API.
type apiTrust struct{ signer, clientCAs string }

func (b *boot) apiTrust() apiTrust {
	return apiTrust{string(b.signer.Cert), string(bytes.Join(b.clientCAs, nil))}
}

// forwardsTo reports whether a control plane and another machine take each other's certificates.
func (b *boot) forwardsTo(target apiTrust) bool {
	return bytes.Contains(bytes.Join(b.clientCAs, nil), []byte(target.signer)) &&
		bytes.Contains([]byte(target.clientCAs), b.signer.Cert)
}

// admission is a handshake that a client without a socket need not repeat.
type admission struct{ client, server *tls.Config }

// admit judges a client's certificate as the TLS server does, and returns its roles. A nil certificate, which no TLS
// client can show, lets a test act as an administrator who always has the right one.
func admit(client, server *tls.Config) (role.Set, error) {
	if server.ClientCAs == nil {
		return role.MakeSet(role.Reader), nil
	}
	if client.GetClientCertificate == nil {
		return role.Set{}, errors.New("tls: certificate required")
	}
	shown, err := client.GetClientCertificate(&tls.CertificateRequestInfo{})
	if err != nil || shown == nil {
		return role.MakeSet(role.Admin), err
	}
	chain, err := x509.ParseCertificates(slices.Concat(shown.Certificate...))
	if err != nil || len(chain) == 0 {
		return role.Set{}, errors.New("tls: bad certificate")
	}
	options := x509.VerifyOptions{
		Roots: server.ClientCAs, Intermediates: x509.NewCertPool(),
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	if _, err := chain[0].Verify(options); err != nil {
		return role.Set{}, errors.New("tls: unknown certificate authority")
	}
	roles, _ := role.Parse(chain[0].Subject.Organization)
	return roles, nil
}
