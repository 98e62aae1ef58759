package rotate

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	endsK3sAuthorities = "every kubeconfig and service account token from before, and the API access of each pod " +
		"outside kube-system until it restarts"
	withK3sAuthorities = "it is replaced along with the others, by kubernetes-ca"
)

// K3s is what can be rotated on K3s.
var K3s = Distribution{
	name: "K3s",
	kinds: []kind{
		{
			name: "tokens", replace: (*secretsFile).replaceK3sTokens,
			ends: `the old tokens. Keep them under "previous" for as long as you keep a snapshot from before`,
		},
		{name: "kubernetes-ca", replace: (*secretsFile).replaceK3sAuthorities, ends: endsK3sAuthorities},
		// K3s revokes no certificate, so only new authorities end the old ones.
		{name: "certificates", replace: (*secretsFile).replaceK3sAuthorities, ends: endsK3sAuthorities},
	},
	fixed: map[string]string{
		"talos-ca":            "a K3s cluster has none, since its hosts are reached over SSH",
		"etcd-ca":             withK3sAuthorities,
		"aggregator-ca":       withK3sAuthorities,
		"service-account":     withK3sAuthorities,
		"service-account-key": withK3sAuthorities,
		"encryption-key":      `K3s keeps it to itself; run "k3s secrets-encrypt rotate-keys" on a server`,
	},
	Remains: "Whoever has had the server token could fetch every CA key, so after that leak rotate both tokens and " +
		"kubernetes-ca. No rotation replaces the key that encrypts Secrets, the IPsec key, the nodes' passwords, " +
		`the tokens of "k3s token create", or your SSH keys.`,
}

func (f *secretsFile) replaceK3sTokens() error {
	if yamlnode.Text(f.root, "token") == "" {
		return errors.New("it has no token")
	}
	f.replace(newK3sToken(), "token")
	if yamlnode.Text(f.root, "agentToken") != "" {
		f.replace(newK3sToken(), "agentToken")
	}
	return nil
}

// newK3sToken is a bare password. A K10 token would tie it to one certificate authority.
func newK3sToken() string {
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // It cannot fail.
	return hex.EncodeToString(secret)
}

func (f *secretsFile) replaceK3sAuthorities() error {
	// Clients pick an authority by its name, so each gets a new one.
	serial := strings.ToLower(rand.Text()[:8])
	for _, name := range []string{"server", "client", "requestHeader", "etcdServer", "etcdPeer"} {
		certificate, key, err := newK3sAuthority(fmt.Sprintf("%s%s-ca@%s", k3sconf.AuthorityPrefix, name, serial))
		if err != nil {
			return err
		}
		f.replacePublic(certificate, "authorities", name, "crt")
		f.replace(key, "authorities", name, "key")
	}
	// K3s's own is RSA too, and some who verify its tokens take nothing else.
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err == nil {
		f.replace(asPEM("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(key)), "authorities", "serviceAccountKey")
	}
	return err
}

func newK3sAuthority(name string) (certificate, key string, _ error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return "", "", err
	}
	encoded, err := x509.MarshalECPrivateKey(private)
	return asPEM("CERTIFICATE", signed), asPEM("EC PRIVATE KEY", encoded), err
}

func asPEM(kind string, content []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}))
}
