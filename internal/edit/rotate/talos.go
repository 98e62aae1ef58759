package rotate

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
	"time"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	noSecondKey   = "Talos up to 1.13 takes one key, so a new one would "
	fixedAccounts = noSecondKey + "end every service account's token at once"
	fixedKey      = noSecondKey + "make every stored Secret and every snapshot unreadable"
	fixedIdentity = "nodes with different values do not discover each other, which splits KubeSpan"
)

// Talos is what can be rotated on Talos.
var Talos = Distribution{
	name: "Talos",
	kinds: []kind{
		{
			name: "talos-ca", ends: "every talosconfig from the old CA",
			replace: func(file *secretsFile) error { return file.replaceAuthority("os", secrets.NewTalosCA) },
		},
		{
			name:    "kubernetes-ca",
			ends:    "every kubeconfig from the old CA, and each pod that holds it until it restarts",
			replace: func(file *secretsFile) error { return file.replaceAuthority("k8s", newKubernetesCA) },
		},
		{
			name: "tokens", ends: "every saved machine config, since it joins with the old tokens",
			replace: func(file *secretsFile) error {
				file.replace(newTalosToken(), "secrets", "bootstraptoken")
				file.replace(newTalosToken(), "trustdinfo", "token")
				return nil
			},
		},
	},
	fixed: map[string]string{
		"etcd-ca":             "members with different CAs cannot connect, so all control planes would have an outage",
		"aggregator-ca":       "Talos up to 1.13 takes one, so aggregated APIs would fail until all nodes agree",
		"service-account":     fixedAccounts,
		"service-account-key": fixedAccounts,
		"encryption-key":      fixedKey,
		"secretbox":           fixedKey,
		"cluster-id":          fixedIdentity,
		"cluster-secret":      fixedIdentity,
		"certificates":        "Talos renews its nodes' certificates by itself",
	},
	Remains: "No rotation replaces the service-account key, the etcd and aggregator CAs, the key that encrypts " +
		"Secrets, or the cluster's ID and secret. Whoever has read a control plane's config keeps those, and can " +
		"still sign a token for any service account. After such a leak, build a new cluster.",
}

// backdating allows for a node whose clock is behind.
const backdating = time.Hour

func newKubernetesCA(from time.Time) (*x509.CertificateAuthority, error) {
	return secrets.NewKubernetesCA(from, config.TalosVersionCurrent)
}

func (f *secretsFile) replaceAuthority(name string, create func(time.Time) (*x509.CertificateAuthority, error)) error {
	text, _ := base64.StdEncoding.DecodeString(yamlnode.Text(f.root, "certs", name, "crt"))
	old, err := (&x509.PEMEncodedCertificateAndKey{Crt: text}).GetCert()
	switch {
	case err != nil:
		return fmt.Errorf("certs.%s.crt is not a certificate in base64", name)
	case old.MaxPathLenZero:
		// That is how one client certificate reaches a node in any phase.
		return fmt.Errorf("certs.%s has a path length of 0, so it cannot vouch for its successor", name)
	}
	ca, err := create(time.Now().Add(-backdating))
	if err != nil {
		return err
	}
	f.replacePublic(base64.StdEncoding.EncodeToString(ca.CrtPEM), "certs", name, "crt")
	f.replace(base64.StdEncoding.EncodeToString(ca.KeyPEM), "certs", name, "key")
	return nil
}

// newTalosToken has the form of a Kubernetes bootstrap token: an ID of six characters, and a secret of sixteen.
func newTalosToken() string {
	text := strings.ToLower(rand.Text())
	return text[:6] + "." + text[6:22]
}
