// Package kube reaches a cluster's Kubernetes API and keeps our state there: the Lease,
// the record and the marks on Nodes.
package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
)

// FieldManager owns the fields that we apply.
const FieldManager = "gitopsctl"

// Namespace holds the Lease and the record.
const Namespace = "kube-system"

// Access is how to reach an API server as its administrator.
type Access struct {
	// Servers are base URLs: the endpoint, then each control plane's own.
	Servers []string
	// CA is in PEM form.
	CA []byte
	// Certificate is called for each new connection, so that short-lived ones stay fresh.
	Certificate func() (*tls.Certificate, error)
	// Dial, if set, replaces a direct connection, as through a jump host.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client is one cluster's API. A request goes to whichever of its servers answers.
type Client struct {
	Typed   kubernetes.Interface
	Dynamic dynamic.Interface
	// Mapper caches discovery: reset it after applying CRDs.
	Mapper meta.ResettableRESTMapper

	servers *failover
}

// Connect builds a client. It sends nothing.
func Connect(access Access) (*Client, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(access.CA) {
		return nil, errors.New("the Kubernetes CA is not a PEM certificate")
	}
	servers := &failover{}
	for _, server := range access.Servers {
		address, err := url.Parse(server)
		if err != nil {
			return nil, fmt.Errorf("API server address: %w", err)
		}
		servers.hosts = append(servers.hosts, address.Host)
	}
	if len(servers.hosts) == 0 {
		return nil, errors.New("no API server is known")
	}
	servers.endpoint, servers.own = newTransport(access, roots, ""), newTransport(access, roots, "kubernetes")

	config := &rest.Config{
		Host:           "https://" + servers.hosts[0],
		UserAgent:      FieldManager,
		QPS:            -1,
		WarningHandler: rest.NoWarnings{},
	}
	shared := &http.Client{Transport: servers, Timeout: time.Minute}
	typed, err := kubernetes.NewForConfigAndClient(config, shared)
	if err != nil {
		return nil, err
	}
	untyped, err := dynamic.NewForConfigAndClient(config, shared)
	if err != nil {
		return nil, err
	}
	return &Client{
		Typed:   typed,
		Dynamic: untyped,
		Mapper:  restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(typed.Discovery())),
		servers: servers,
	}, nil
}

// ServerReady asks one API server, and no other, whether it is ready.
func (c *Client) ServerReady(ctx context.Context, server string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := c.servers.own.RoundTrip(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("/readyz answers %s", response.Status)
	}
	return nil
}

// Close drops the idle connections.
func (c *Client) Close() {
	if c.servers != nil {
		c.servers.endpoint.CloseIdleConnections()
		c.servers.own.CloseIdleConnections()
	}
}
