package sim

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"slices"
	"sync"
	"time"
)

// The ways in which a client does not get in at an API server.
var (
	ErrUntrusted = errors.New("tls: failed to verify certificate: x509: certificate signed by unknown authority")
	ErrRefused   = errors.New("the API server does not accept the client's certificate")
)

// Trust is what an API server has started with.
type Trust struct {
	// Issuer signs the server's certificate. Its Cert may be a bundle: the first signs, and all are sent.
	Issuer KeyPair
	// ClientCAs is in PEM form.
	ClientCAs []byte
	// Published is what the machine's controller manager puts in kube-root-ca.crt. The default is Issuer.Cert.
	Published []byte
}

func (t Trust) equal(other Trust) bool {
	return bytes.Equal(t.Issuer.Cert, other.Issuer.Cert) && bytes.Equal(t.ClientCAs, other.ClientCAs)
}

// serverTrust is a Trust in use. API servers that trust alike share one, and with it what it has verified.
type serverTrust struct {
	Trust

	mu       sync.Mutex
	own      []byte
	verified map[verification]verdict
}

type verification struct {
	roots, chain string
	usage        x509.ExtKeyUsage
}

// verdict is the time in which a chain is good. The zero one is never.
type verdict struct{ from, until time.Time }

// SetTrust says what a node's API server trusts. A change drops its connections, as a restart does. Until then it
// trusts the lab's first CA, or everyone if the cluster has no sockets.
func (c *Cluster) SetTrust(node string, trust Trust) {
	c.update(func() bool {
		i := slices.IndexFunc(c.knownTrusts, func(known *serverTrust) bool { return known.equal(trust) })
		if i < 0 {
			i = len(c.knownTrusts)
			c.knownTrusts = append(c.knownTrusts, &serverTrust{Trust: trust, verified: map[verification]verdict{}})
		}
		published := trust.Published
		if published == nil {
			published = trust.Issuer.Cert
		}
		// The controller manager of the machine that has changed last is the one that leads.
		if c.Server != nil && !bytes.Equal(published, c.published[node]) {
			c.published[node] = published
			c.Server.publish(published)
		}
		before := c.trusts[node]
		c.trusts[node] = c.knownTrusts[i]
		return before != c.trusts[node]
	})
}

// Admits says whether a client gets in at a node's API server. The client trusts roots, and shows a certificate with
// its chain, for which the CA that signed it may stand. Both are in PEM form. Without a certificate only the server
// is judged, and without roots only the client.
func (c *Cluster) Admits(node string, roots, certificate []byte) error {
	c.mu.Lock()
	trust := c.trusts[node]
	c.mu.Unlock()
	switch {
	case trust == nil:
		return nil
	case roots != nil && !trust.verify(roots, trust.certificate(), x509.ExtKeyUsageServerAuth):
		return ErrUntrusted
	case certificate != nil && !trust.verify(trust.ClientCAs, certificate, x509.ExtKeyUsageClientAuth):
		return ErrRefused
	}
	return nil
}

// Admitting returns the serving nodes for which Admits has no error.
func (c *Cluster) Admitting(roots, certificate []byte) []string {
	return slices.DeleteFunc(c.Serving(), func(node string) bool { return c.Admits(node, roots, certificate) != nil })
}

// issue signs the server's certificate, and puts the issuer's chain after it.
func (t *serverTrust) issue(hosts ...string) (KeyPair, error) {
	pair, err := t.Issuer.Issue(pkix.Name{CommonName: "kube-apiserver"}, hosts...)
	pair.Cert = append(pair.Cert, t.Issuer.Cert...)
	return pair, err
}

func (t *serverTrust) certificate() []byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.own == nil {
		if pair, err := t.issue(); err == nil {
			t.own = pair.Cert
		}
	}
	return t.own
}

func (t *serverTrust) verify(roots, chain []byte, usage x509.ExtKeyUsage) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	asked, now := verification{string(roots), string(chain), usage}, time.Now()
	known, found := t.verified[asked]
	if !found {
		known = verifyChain(roots, chain, usage)
		t.verified[asked] = known
	}
	return !now.Before(known.from) && !now.After(known.until)
}

func verifyChain(roots, chain []byte, usage x509.ExtKeyUsage) verdict {
	block, rest := pem.Decode(chain)
	if block == nil {
		return verdict{}
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return verdict{}
	}
	// The leaf's own dates are left to the verdict, which is kept.
	at := time.Now()
	if at.Before(leaf.NotBefore) || at.After(leaf.NotAfter) {
		at = leaf.NotBefore
	}
	_, err = leaf.Verify(x509.VerifyOptions{
		Roots: KeyPair{Cert: roots}.Pool(), Intermediates: KeyPair{Cert: rest}.Pool(), CurrentTime: at,
		KeyUsages: []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return verdict{}
	}
	return verdict{leaf.NotBefore, leaf.NotAfter}
}

// ChainOf returns what a TLS client shows, in the form that Admits takes.
func ChainOf(certificate *tls.Certificate) []byte {
	chain := []byte{}
	for _, der := range certificate.Certificate {
		chain = append(chain, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})...)
	}
	return chain
}
