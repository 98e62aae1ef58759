package talos

import (
	"crypto/tls"
	stdx509 "crypto/x509"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/siderolabs/crypto/x509"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
)

const (
	// certificateLife need only cover a handshake: an open connection to Talos outlives its certificate.
	certificateLife = 15 * time.Minute
	// kubernetesLife must cover a whole run, since an API server checks a connection's certificate at every request.
	// Its key never leaves the process, which holds the CA's too.
	kubernetesLife = 30 * 24 * time.Hour
	// backdating allows for a node whose clock is behind.
	backdating = time.Hour
)

// Credentials mints client certificates from a cluster's secrets bundle.
type Credentials struct {
	cluster *clusters.Cluster
	certs   *secrets.Certs

	talos, kubernetes generations
}

// RotatingSuffix ends the name of a client config's second context, which gets in before and during a rotation.
// It also trusts whoever holds a previous CA, so it is never the current one.
const RotatingSuffix = "-rotating"

// NewCredentials reads the cluster's bundle.
func NewCredentials(cluster *clusters.Cluster) (*Credentials, error) {
	var bundle secrets.Bundle
	// The parser's error would quote the bundle.
	err := yaml.Unmarshal(cluster.Talos.Secrets, &bundle)
	if err != nil || bundle.Certs == nil || bundle.Certs.OS == nil || bundle.Certs.K8s == nil {
		return nil, errors.New("talos.secrets is not a Talos secrets bundle")
	}
	if _, err := x509.NewCertificateAuthorityFromCertificateAndKey(bundle.Certs.OS); err != nil {
		return nil, errors.New("certs.os in talos.secrets is not a certificate with its key")
	}
	c := &Credentials{cluster: cluster, certs: bundle.Certs}
	c.talos.current, c.kubernetes.current = c.certs.OS, c.certs.K8s
	for _, previous := range cluster.Talos.Previous {
		c.talos.add(previous.TalosCA)
		c.kubernetes.add(previous.KubernetesCA)
	}
	return c, nil
}

// Key is a secret that stays the same however the bundle's file is written.
func (c *Credentials) Key() []byte {
	return c.certs.OS.Key
}

// Talosconfig returns a client config with no default node, so that no command hits a node unasked.
func (c *Credentials) Talosconfig(roleName string, life time.Duration) ([]byte, error) {
	roles, unknown := role.Parse([]string{roleName})
	if len(unknown) > 0 || len(roles.Strings()) == 0 {
		return nil, fmt.Errorf("unknown role %q: use os:admin, os:operator, os:reader or os:etcd:backup", roleName)
	}
	var endpoints []string
	for _, n := range c.cluster.Nodes {
		if n.Role == clusters.ControlPlane && n.State != clusters.Absent {
			endpoints = append(endpoints, n.Address)
		}
	}
	issue := func(name string, ring keyring) (*clientconfig.Config, error) {
		pair, err := ring.talosClient(roles, life)
		if err != nil {
			return nil, err
		}
		return clientconfig.NewConfig(name, endpoints, ring.roots, pair), nil
	}
	config, err := issue(c.cluster.Name, only(c.certs.OS))
	if err != nil {
		return nil, err
	}
	if c.HasPreviousTalosCA() {
		rotating, err := issue(c.cluster.Name+RotatingSuffix, c.talos.inAnyPhase())
		if err != nil {
			return nil, err
		}
		maps.Copy(config.Contexts, rotating.Contexts)
	}
	return config.Bytes()
}

// HasPreviousTalosCA reports whether nodes may still have a Talos CA that a rotation has replaced.
func (c *Credentials) HasPreviousTalosCA() bool { return len(c.talos.previous) > 0 }

// HasPreviousKubernetesCA is the same for the Kubernetes CA.
func (c *Credentials) HasPreviousKubernetesCA() bool { return len(c.kubernetes.previous) > 0 }

// KubernetesAdmin returns the Kubernetes CA and an administrator's certificate and key, as PEM.
func (c *Credentials) KubernetesAdmin(life time.Duration) (ca, certificate, key []byte, err error) {
	return only(c.certs.K8s).kubernetesLogin(life)
}

// RotatingKubernetesAdmin is KubernetesAdmin for the context that ends in [RotatingSuffix].
func (c *Credentials) RotatingKubernetesAdmin(life time.Duration) (ca, certificate, key []byte, err error) {
	return c.kubernetes.inAnyPhase().kubernetesLogin(life)
}

func (k keyring) kubernetesLogin(life time.Duration) (ca, certificate, key []byte, err error) {
	pair, err := k.kubernetesClient(life)
	if err != nil {
		return nil, nil, nil, err
	}
	return k.roots, pair.Crt, pair.Key, nil
}

func (k keyring) kubernetesClient(life time.Duration) (*keyPair, error) {
	authority, err := x509.NewCertificateAuthorityFromCertificateAndKey(k.issuer)
	if err != nil {
		return nil, errors.New("certs.k8s in talos.secrets is not a certificate with its key")
	}
	now := time.Now()
	pair, err := x509.NewKeyPair(authority,
		x509.CommonName(constants.KubernetesAdminCertCommonName),
		x509.Organization(constants.KubernetesAdminCertOrganization),
		x509.NotBefore(now.Add(-backdating)),
		x509.NotAfter(now.Add(life)),
		x509.KeyUsage(stdx509.KeyUsageDigitalSignature|stdx509.KeyUsageKeyEncipherment),
		x509.ExtKeyUsage([]stdx509.ExtKeyUsage{stdx509.ExtKeyUsageClientAuth}),
	)
	if err != nil {
		return nil, fmt.Errorf("sign a Kubernetes certificate: %w", err)
	}
	chain, err := k.vouchFor(pair.CrtPEM, life)
	return &keyPair{Crt: chain, Key: pair.KeyPEM}, err
}

func (k keyring) talosClient(roles role.Set, life time.Duration) (*keyPair, error) {
	pair, err := secrets.NewAdminCertificateAndKey(time.Now().Add(-backdating), k.issuer, roles, backdating+life)
	if err != nil {
		return nil, fmt.Errorf("sign a Talos certificate: %w", err)
	}
	pair.Crt, err = k.vouchFor(pair.Crt, life)
	return pair, err
}

// memberTLS trusts only this cluster's nodes, and signs a new certificate for each connection.
func (k keyring) memberTLS() *tls.Config {
	roots := stdx509.NewCertPool()
	roots.AppendCertsFromPEM(k.roots)
	return &tls.Config{
		RootCAs:    roots,
		MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return forTLS(k.talosClient(role.MakeSet(role.Admin), certificateLife))
		},
	}
}

func (k keyring) kubernetesCertificate() (*tls.Certificate, error) {
	return forTLS(k.kubernetesClient(kubernetesLife))
}

// expiry returns when each of the bundle's authorities ends.
func (c *Credentials) expiry() map[string]time.Time {
	ends := map[string]time.Time{}
	for name, pair := range map[string]*x509.PEMEncodedCertificateAndKey{
		"talos": c.certs.OS, "kubernetes": c.certs.K8s, "aggregator": c.certs.K8sAggregator, "etcd": c.certs.Etcd,
	} {
		if pair == nil {
			continue
		}
		if certificate, err := pair.GetCert(); err == nil {
			ends[name] = certificate.NotAfter
		}
	}
	return ends
}

// enrollTLS trusts a node in maintenance mode, exactly as far as the spec says.
func enrollTLS(enroll *clusters.Enroll) (*tls.Config, error) {
	// The node's CA is a throwaway: the pinned key is all there is to verify.
	config := &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS12}
	if enroll.Fingerprint == "" && enroll.Insecure {
		return config, nil
	}
	fingerprint, err := x509.ParseFingerprint(enroll.Fingerprint)
	if err != nil || len(fingerprint) == 0 {
		return nil, errors.New("enroll.fingerprint is not a fingerprint as the node's console prints it")
	}
	config.VerifyConnection = x509.MatchSPKIFingerprints(fingerprint)
	return config, nil
}
