package clusters

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// PreviousK3sSecrets is what one rotation has replaced. What it left alone is empty.
type PreviousK3sSecrets struct {
	Token, AgentToken string
	Authorities       *K3sAuthorities
}

// K3sAuthorities are the certificate authorities that a K3s cluster is to have.
type K3sAuthorities struct {
	Server, Client, RequestHeader, EtcdServer, EtcdPeer K3sAuthority
	// ServiceAccountKey signs the tokens of service accounts. It is a private key, as PEM.
	ServiceAccountKey string
}

// K3sAuthority is a self-signed certificate and its key, as PEM.
type K3sAuthority struct {
	Certificate, Key string
}

var (
	k3sAuthorityNames = []string{"server", "client", "requestHeader", "etcdServer", "etcdPeer"}
	k3sRotatedKeys    = []string{"token", "agentToken", "authorities"}
)

const k3sAuthoritiesHint = `"gitopsctl secrets rotate CLUSTER kubernetes-ca" writes them; restore the file from git`

func (l *loader) k3sSecrets(c *Cluster, at *yamltree.Node) {
	tree := l.clusterSecrets(c, at)
	if tree == nil {
		return
	}
	var file spec.K3sSecrets
	l.decoder.Decode(l.knownK3sKeys(tree, "", append(slices.Clone(k3sRotatedKeys), "previous")), "", &file)
	c.K3s.Token, c.K3s.AgentToken = file.Token, file.AgentToken
	c.K3s.Authorities = l.k3sAuthorities(file.Authorities, tree.Get("authorities"))
	for i, entry := range file.Previous {
		c.K3s.Previous = append(c.K3s.Previous, PreviousK3sSecrets{
			Token: entry.Token, AgentToken: entry.AgentToken,
			Authorities: l.k3sAuthorities(entry.Authorities, tree.Get("previous").Elements()[i].Get("authorities")),
		})
	}
}

// knownK3sKeys reports and drops the keys that have no place in the value of a key. A mistyped line can turn a
// secret into a key, so none is quoted.
func (l *loader) knownK3sKeys(value *yamltree.Node, key string, known []string) *yamltree.Node {
	if value.Kind == yamltree.List && key == "previous" {
		list := *value
		list.Items = slices.Clone(value.Items)
		for i, item := range list.Items {
			list.Items[i] = l.knownK3sKeys(item, "", known)
		}
		return &list
	}
	if value.Kind != yamltree.Map {
		return value
	}
	kept := value.WithEntries(nil)
	for _, e := range value.Entries {
		inner := []string{"crt", "key"}
		switch e.Key {
		case "previous":
			inner = k3sRotatedKeys
		case "authorities":
			inner = append(slices.Clone(k3sAuthorityNames), "serviceAccountKey")
		}
		if slices.Contains(known, e.Key) {
			kept = kept.With(e.Key, l.knownK3sKeys(e.Value, e.Key, inner))
		} else {
			l.fail(e.Value, spec.Suggest(e.Key, known), "unknown key in the K3s secrets")
		}
	}
	return kept
}

func (l *loader) k3sAuthorities(file *spec.K3sAuthorities, at *yamltree.Node) *K3sAuthorities {
	if file == nil {
		return nil
	}
	all := []spec.K3sAuthority{file.Server, file.Client, file.RequestHeader, file.EtcdServer, file.EtcdPeer}
	for i, pair := range all {
		if isBlank(pair.Certificate) || pair.Key == "" || !l.placeholders && !isRoot(pair) {
			place, _ := at.Find(k3sAuthorityNames[i])
			l.fail(place, k3sAuthoritiesHint,
				"authorities.%s is not one self-signed CA certificate with its key, as PEM", k3sAuthorityNames[i])
		}
	}
	if isBlank(file.ServiceAccountKey) || !l.placeholders && !isSigningKey(file.ServiceAccountKey) {
		place, _ := at.Find("serviceAccountKey")
		l.fail(place, k3sAuthoritiesHint, "authorities.serviceAccountKey is not one RSA or EC private key, as PEM")
	}
	// Under mac_only_encrypted, anyone who can commit can add a plain value, and so authorities of their own.
	at.Walk(func(path []string, value *yamltree.Node) {
		if len(path) > 0 && path[len(path)-1] != "crt" && value.Text() != "" && !value.Secret {
			l.fail(value, k3sAuthoritiesHint, "authorities.%s is not encrypted, although the file is",
				strings.Join(path, "."))
		}
	})
	return &K3sAuthorities{
		Server: K3sAuthority(file.Server), Client: K3sAuthority(file.Client),
		RequestHeader: K3sAuthority(file.RequestHeader), EtcdServer: K3sAuthority(file.EtcdServer),
		EtcdPeer: K3sAuthority(file.EtcdPeer), ServiceAccountKey: file.ServiceAccountKey,
	}
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

func isRoot(pair spec.K3sAuthority) bool {
	parsed, err := tls.X509KeyPair([]byte(pair.Certificate), []byte(pair.Key))
	return err == nil && len(parsed.Certificate) == 1 && parsed.Leaf.CheckSignatureFrom(parsed.Leaf) == nil &&
		isSigningKey(pair.Key)
}

// isSigningKey takes the forms that K3s writes itself.
func isSigningKey(text string) bool {
	block, rest := pem.Decode([]byte(text))
	err := errors.ErrUnsupported
	switch {
	case block == nil || strings.TrimSpace(string(rest)) != "":
	case block.Type == "RSA PRIVATE KEY":
		_, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "EC PRIVATE KEY":
		_, err = x509.ParseECPrivateKey(block.Bytes)
	}
	return err == nil
}
