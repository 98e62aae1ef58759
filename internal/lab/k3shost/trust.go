package k3shost

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// EventDistrust is recorded when a server starts that a running agent cannot talk to, since one of the two lacks the
// other's authority.
const EventDistrust = "distrust"

const (
	// servingCertificate is the one on port 6443. No start replaces it, unless regenerateServing exists. In the lab
	// it holds the authority that has signed it.
	servingCertificate = tlsFolder + "/dynamic-cert.json"
	regenerateServing  = tlsFolder + "/dynamic-cert-regenerate"
)

// credentials are what a process has read at its start, and does not read again.
type credentials struct {
	// loaded is a server's bootstrap data, and on an agent that of the server which has signed its certificates.
	loaded bootstrapData
	users  users
	// saves is the token that a server encrypts the bootstrap data with. A rotation changes it, and not users.
	saves  string
	issuer sim.KeyPair
	// cutAfter is the write at which the next rotation of the token fails.
	cutAfter int
}

func (c credentials) bundle(authority string) []byte { return c.loaded[authority].Content }

// signer is the first of a bundle, with its key.
func (c credentials) signer(authority string) sim.KeyPair {
	return sim.KeyPair{Cert: c.bundle(authority), Key: c.bundle(authority + "Key")}
}

func blocksOf(text []byte) (blocks [][]byte) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block.Bytes)
	}
	return blocks
}

// trusts reports whether the first certificate of a file is in a bundle, or is signed by one that is.
func trusts(bundle, file []byte) bool {
	blocks := blocksOf(file)
	if len(blocks) == 0 {
		return false
	}
	return slices.ContainsFunc(blocksOf(bundle), func(root []byte) bool {
		if bytes.Equal(root, blocks[0]) {
			return true
		}
		first, firstErr := x509.ParseCertificate(blocks[0])
		authority, err := x509.ParseCertificate(root)
		return firstErr == nil && err == nil && first.CheckSignatureFrom(authority) == nil
	})
}

// hashOf is what a K10 token says of a server authority whose first certificate is a root.
func hashOf(bundle []byte) string { return fmt.Sprintf("%x", sha256.Sum256(bundle)) }

// running returns the processes of the other hosts that are in the cluster. The site is locked.
func (h *Host) running(servers bool) (others []*process) {
	serving := h.site.Cluster.Serving()
	for name, r := range h.site.registered {
		up := servers && slices.Contains(serving, r.process.machine) || !servers && h.site.Cluster.NodeReady(name)
		if up && r.process.server == servers && r.process.machine != h.Name && r.process.loaded != nil {
			others = append(others, r.process)
		}
	}
	slices.SortFunc(others, func(a, b *process) int { return strings.Compare(a.machine, b.machine) })
	return others
}

// meetPeers keeps a server starting that etcd's other members do not trust, or that does not trust them.
func (h *Host) meetPeers(p *process) error {
	for _, peer := range h.running(true) {
		ours, theirs := p.bundle("ETCDPeerCA"), peer.bundle("ETCDPeerCA")
		if !trusts(ours, theirs) || !trusts(theirs, ours) {
			return errNotYet
		}
	}
	return nil
}

// signIn is an agent's first request. A server takes the tokens that it has started with, or a kubelet's certificate.
func (h *Host) signIn(p *process) error {
	server := append(h.running(true), h.site.founder)[0]
	if server == nil {
		return errNotYet
	}
	given := password(p.token)
	certificate, _ := h.Disk.Read(p.data(kubeletCertificate))
	hash, _, secure := strings.Cut(strings.TrimPrefix(p.token, "K10"), "::")
	switch {
	case secure && hash != "" && hash != hashOf(server.bundle("ServerCA")):
		return errors.New("the token's hash is not that of the cluster's authority")
	case given != server.users.node && given != server.users.server && !trusts(server.bundle("ClientCA"), certificate):
		return errors.New("the token is not the cluster's")
	}
	p.loaded = server.loaded
	return nil
}

// serve opens a server's port. The site is locked.
func (h *Host) serve(p *process) {
	text, _ := h.Disk.Read(p.data(servingCertificate))
	if h.Disk.Exists(p.data(regenerateServing)) || json.Unmarshal(text, &p.issuer) != nil {
		p.issuer = p.signer("ServerCA")
		text, _ = json.Marshal(p.issuer)
		h.write(p.data(servingCertificate), string(text))
		_ = h.Disk.RemoveAll(p.data(regenerateServing))
	}
	h.site.Cluster.SetTrust(h.Name, sim.Trust{
		Issuer: p.issuer, ClientCAs: p.bundle("ClientCA"), Published: p.bundle("ServerCA"),
	})
	for _, agent := range h.running(false) {
		ours, theirs := p.bundle("ClientCA"), agent.bundle("ClientCA")
		if !trusts(agent.bundle("ServerCA"), p.issuer.Cert) || !trusts(ours, theirs) || !trusts(theirs, ours) {
			h.record(EventDistrust, agent.machine)
		}
	}
}
