package k3shost

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const (
	day = 24 * time.Hour
	// adminCertificate stands for all of a server's own, and kubeletCertificate for all of an agent's.
	adminCertificate   = "server/tls/client-admin.crt"
	kubeletCertificate = "agent/client-kubelet.crt"
)

// ExpireIn makes the host's leaf certificates so old that they end after this time, which may be negative.
func (h *Host) ExpireIn(left time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	p, end := h.process, time.Now().Add(left)
	h.site.mu.Lock()
	p.expires = end
	h.site.mu.Unlock()
	h.writeCertificates(p, end, end)
	h.publish()
}

// renew is a start's work. The kubelet gets new certificates each time. A server keeps its own until their last days,
// or until another authority signs. ca is that of a server which has founded a cluster apart.
func (h *Host) renew(p *process, ca sim.KeyPair) {
	if p.loaded == nil {
		p.loaded = firstBootstrap(ca)
	}
	fresh, lastDays := time.Now().Add(365*day), 120*day
	if r := releaseOf(p.version); r.minor == 32 && r.patch < 5 || r.minor == 33 && r.patch < 1 {
		lastDays = 90 * day
	}
	p.expires = fresh
	text, _ := h.Disk.Read(p.data(adminCertificate))
	if block, _ := pem.Decode(text); block != nil && p.server && trusts(firstOf(p.bundle("ClientCA")), text) {
		if old, err := x509.ParseCertificate(block.Bytes); err == nil && time.Until(old.NotAfter) > lastDays {
			p.expires = old.NotAfter
		}
	}
	h.writeCertificates(p, p.expires, fresh)
}

func firstOf(bundle []byte) []byte {
	_, rest := pem.Decode(bundle)
	return bundle[:len(bundle)-len(rest)]
}

func (h *Host) writeCertificates(p *process, serverEnd, kubeletEnd time.Time) {
	ca := p.signer("ClientCA")
	h.write(p.data("agent/server-ca.crt"), string(p.bundle("ServerCA")))
	h.write(p.data("agent/client-ca.crt"), string(ca.Cert))
	h.write(p.data(kubeletCertificate), string(h.certify(ca, kubeletEnd))+string(ca.Cert))
	if !p.server {
		return
	}
	admin, encode := h.certify(ca, serverEnd), base64.StdEncoding.EncodeToString
	h.write(p.data(adminCertificate), string(admin)+string(ca.Cert))
	h.write(cmp.Or(p.get("write-kubeconfig"), "/etc/rancher/k3s/k3s.yaml"),
		fmt.Sprintf(kubeconfig, encode(p.bundle("ServerCA")), encode(admin), encode(h.site.Admin.Key)))
}

// certify signs the administrator's key anew. As in K3s, the certificate begins when its authority does.
func (h *Host) certify(ca sim.KeyPair, end time.Time) []byte {
	authority, caErr := ca.TLS()
	admin, err := h.site.Admin.TLS()
	var signed []byte
	if err = cmp.Or(caErr, err); err == nil {
		signed, err = x509.CreateCertificate(rand.Reader, &x509.Certificate{
			Subject:   pkix.Name{CommonName: "system:admin", Organization: []string{"system:masters"}},
			NotBefore: authority.Leaf.NotBefore, NotAfter: end,
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}, authority.Leaf, admin.Leaf.PublicKey, authority.PrivateKey)
	}
	if err != nil {
		h.record(sim.EventFault, err.Error())
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
}

func (p *process) expired() bool { return time.Now().After(p.expires) }

// peersExpired reports whether a server would find no majority of etcd members that it can connect to.
func (s *Site) peersExpired() bool {
	members, expired := len(s.Cluster.Etcd().Members), 0
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.registered {
		if r.member != 0 && r.process.expired() {
			expired++
		}
	}
	return expired > 0 && 2*expired >= members
}

const kubeconfig = `apiVersion: v1
kind: Config
current-context: default
contexts: [{name: default, context: {cluster: default, user: default}}]
clusters: [{name: default, cluster: {server: "https://127.0.0.1:6443", certificate-authority-data: %q}}]
users: [{name: default, user: {client-certificate-data: %q, client-key-data: %q}}]
`
