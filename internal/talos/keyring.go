package talos

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	stdx509 "crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/siderolabs/crypto/x509"

	"github.com/gitopsctl/gitopsctl/clusters"
)

type keyPair = x509.PEMEncodedCertificateAndKey

// keyring says how a client gets in: the CA that signs its certificate, and the servers that it trusts.
type keyring struct {
	issuer *keyPair
	// roots is in PEM form.
	roots []byte
	// vouchers each sign the issuer's certificate, so that a server which knows only one of them takes the client's.
	// A client cannot choose among several certificates, since every CA of a cluster has the same name.
	vouchers []*keyPair
}

// only knows one CA.
func only(ca *keyPair) keyring { return keyring{issuer: ca, roots: ca.Crt} }

// generations is a CA of the spec, and those that it has replaced.
type generations struct {
	current  *keyPair
	previous []*keyPair
}

func (g *generations) add(previous clusters.TalosAuthority) {
	if len(previous.Certificate) > 0 && !bytes.Equal(previous.Certificate, g.current.Crt) {
		g.previous = append(g.previous, &keyPair{Crt: previous.Certificate, Key: previous.Key})
	}
}

// showing trusts a server in any phase of a rotation, and shows it a certificate from one CA alone.
func (g generations) showing(ca *keyPair) keyring {
	ring := keyring{issuer: ca, roots: g.current.Crt}
	for _, previous := range g.previous {
		ring.roots = slices.Concat(ring.roots, []byte("\n"), previous.Crt)
	}
	return ring
}

// inAnyPhase gets in at a server in any phase of a rotation.
func (g generations) inAnyPhase() keyring {
	ring := g.showing(g.current)
	ring.vouchers = g.previous
	return ring
}

// vouchFor returns a client's certificate followed by the issuer's, as each voucher signs it.
func (k keyring) vouchFor(certificate []byte, life time.Duration) ([]byte, error) {
	for _, voucher := range k.vouchers {
		parent, parentErr := x509.NewCertificateAuthorityFromCertificateAndKey(voucher)
		issuer, issuerErr := k.issuer.GetCert()
		if parentErr != nil || issuerErr != nil {
			return nil, errors.New("a CA in talos.secrets is not a certificate with its key")
		}
		now := time.Now()
		der, err := stdx509.CreateCertificate(rand.Reader, &stdx509.Certificate{
			RawSubject: issuer.RawSubject, SubjectKeyId: issuer.SubjectKeyId, AuthorityKeyId: parent.Crt.SubjectKeyId,
			NotBefore: now.Add(-backdating), NotAfter: now.Add(life),
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
			KeyUsage: stdx509.KeyUsageCertSign, ExtKeyUsage: []stdx509.ExtKeyUsage{stdx509.ExtKeyUsageClientAuth},
		}, parent.Crt, issuer.PublicKey, parent.Key)
		if err != nil {
			return nil, fmt.Errorf("sign the new CA with a previous one: %w", err)
		}
		certificate = slices.Concat(certificate, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	return certificate, nil
}

func forTLS(pair *keyPair, err error) (*tls.Certificate, error) {
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(pair.Crt, pair.Key)
	return &certificate, err
}
