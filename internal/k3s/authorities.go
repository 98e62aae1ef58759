package k3s

import (
	"crypto/x509"
	"encoding/pem"
	"path"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// The files of the authorities, in the data folder. Each is a bundle: K3s signs with the first, and trusts all.
const (
	tlsDir     = "server/tls/"
	serverCA   = tlsDir + "server-ca.crt"
	clientCA   = tlsDir + "client-ca.crt"
	serviceKey = tlsDir + "service.key"
	// agentClientCA and clusterCA are the copies that each node fetches when it starts.
	agentClientCA = "agent/client-ca.crt"
)

var bundleFiles = []string{
	serverCA, clientCA, tlsDir + "request-header-ca.crt", tlsDir + "etcd/server-ca.crt", tlsDir + "etcd/peer-ca.crt",
	serviceKey,
}

// phase is how far a node has come towards new authorities. The numbers are stored.
type phase int

const (
	untrusted phase = iota
	// trusted has them beside those that sign.
	trusted
	// issued signs with them, has no leaf of another, and still trusts the others.
	issued
	// dropped has no others.
	dropped
)

// bundle is the blocks of a PEM file. What is no PEM, as a placeholder, counts as one block.
type bundle []string

func bundleOf(text string) (b bundle) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		b = append(b, string(pem.EncodeToMemory(block)))
	}
	if text = strings.TrimSpace(text); b == nil && text != "" {
		return bundle{text}
	}
	return b
}

func (s *survey) bundle(name string) bundle { return bundleOf(string(s.files[s.data(name)])) }

func (b bundle) overlaps(other bundle) bool {
	return slices.ContainsFunc(b, func(block string) bool { return slices.Contains(other, block) })
}

// phaseOf is how far the bundle has come towards one block.
func (b bundle) phaseOf(goal string) phase {
	switch {
	case !slices.Contains(b, goal):
		return untrusted
	case b[0] != goal:
		return trusted
	case len(b) > 1:
		return issued
	}
	return dropped
}

// in returns the bundle as it is to be in a phase.
func (b bundle) in(next phase, goal string) bundle {
	others := slices.DeleteFunc(slices.Clone(b), func(block string) bool { return block == goal })
	switch next {
	case trusted:
		return append(others, goal)
	case issued:
		return append(bundle{goal}, others...)
	}
	return bundle{goal}
}

func certificateOf(text string) *x509.Certificate {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			return certificate
		}
	}
	return nil
}

// authorities are those of a spec.
type authorities struct {
	// goals has the one block that each bundle is to hold in the end, and keys the key of each certificate.
	goals, keys map[string]string
	digest      string
}

func authoritiesOf(spec *clusters.K3sAuthorities) *authorities {
	if spec == nil {
		return nil
	}
	a := &authorities{goals: map[string]string{}, keys: map[string]string{}}
	var blocks []string
	for i, pair := range []clusters.K3sAuthority{
		spec.Server, spec.Client, spec.RequestHeader, spec.EtcdServer, spec.EtcdPeer,
		{Certificate: spec.ServiceAccountKey},
	} {
		name := bundleFiles[i]
		a.goals[name], a.keys[name] = bundleOf(pair.Certificate)[0], pair.Key
		blocks = append(blocks, a.goals[name])
	}
	a.goals[clusterCA], a.goals[agentClientCA] = a.goals[serverCA], a.goals[clientCA]
	a.digest = plan.Digest(blocks...)
	return a
}

func keyFile(certificate string) string {
	return strings.TrimSuffix(certificate, path.Ext(certificate)) + ".key"
}

// files are what a server has in its data folder once it has no other authorities.
func (a *authorities) files(s *survey) host.Files {
	files := host.Files{}
	for _, name := range bundleFiles {
		if files[s.data(name)] = []byte(a.goals[name]); name != serviceKey {
			files[s.data(keyFile(name))] = []byte(a.keys[name])
		}
	}
	return files
}

// loaded is the phase of the files that K3s has written at its last start. One that it has yet to write tells nothing.
func (a *authorities) loaded(s *survey) phase {
	names := []string{clusterCA, agentClientCA}
	if s.config.server {
		names = append(names, bundleFiles...)
	}
	least := dropped
	for _, name := range names {
		if b := s.bundle(name); b != nil {
			least = min(least, b.phaseOf(a.goals[name]))
		}
	}
	return least
}

// markOn returns the host's mark, unless it is from a rotation to other authorities.
func (a *authorities) markOn(s *survey) *rotationMark {
	if s.newAuthorities == nil || s.newAuthorities.For != a.digest {
		return nil
	}
	return s.newAuthorities
}

// phaseOf is the last phase that a node has finished.
func (a *authorities) phaseOf(s *survey) phase {
	loaded, mark := a.loaded(s), a.markOn(s)
	switch {
	case mark != nil && !mark.Done:
		return min(loaded, mark.Phase-1)
	case loaded == issued && (mark == nil || mark.Phase < issued):
		// A plain restart takes the new signer from the datastore, and keeps the old certificate on the API's port.
		return trusted
	}
	return loaded
}

// strayLeaf names a certificate of the node's that none of the authorities has signed, or is "".
func (a *authorities) strayLeaf(s *survey) string {
	for _, name := range s.leaves() {
		leaf := certificateOf(string(s.files[s.data(name)]))
		if leaf != nil && !slices.ContainsFunc(bundleFiles, func(file string) bool {
			signer := certificateOf(a.goals[file])
			return signer != nil && leaf.CheckSignatureFrom(signer) == nil
		}) {
			return s.data(name)
		}
	}
	return ""
}
