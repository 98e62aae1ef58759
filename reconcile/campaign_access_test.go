package reconcile

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clienttesting "k8s.io/client-go/testing"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// apiClient stands for the connections of one kube.Client: which server a request goes to, and whether it gets in.
type apiClient struct {
	kube.Access
	cluster *sim.Cluster

	mu sync.Mutex
	// current is the server that answered last.
	current int
	// shown is the certificate of the open connections, until expires.
	shown   []byte
	expires time.Time
}

// Kubernetes gives a client whose every request is judged as an API server would.
func (l *link) Kubernetes(access kube.Access) (*kube.Client, error) {
	connections := &apiClient{Access: access, cluster: l.cluster}
	client := l.api.Client(func(action clienttesting.Action, send func() error) error {
		if err := connections.reach(); err != nil {
			return err
		}
		return l.toAPI(action, send)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.clients == nil {
		l.clients = map[*kube.Client]*apiClient{}
	}
	l.clients[client] = connections
	return client, nil
}

func (l *link) ServerReady(_ context.Context, client *kube.Client, server string) error {
	address, err := url.Parse(server)
	if err != nil {
		return err
	}
	node := l.node(address.Hostname()).name
	if !slices.Contains(l.cluster.Serving(), node) {
		return errNoAPI
	}
	l.mu.Lock()
	connections := l.clients[client]
	l.mu.Unlock()
	return connections.enter(node)
}

// reach goes on to the next server when a handshake fails, but takes a refusal for an answer.
func (c *apiClient) reach() error {
	c.mu.Lock()
	first := c.current
	c.mu.Unlock()
	var failure error
	for i := range c.Servers {
		index := (first + i) % len(c.Servers)
		address, err := url.Parse(c.Servers[index])
		if err != nil {
			return err
		}
		node := c.cluster.ServerAt(address.Host)
		if node == "" {
			continue
		}
		if failure = c.enter(node); failure == nil || apierrors.IsUnauthorized(failure) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.current = index
			return failure
		}
	}
	// The lab resolves no name, so an endpoint that it does not know leads to the holder of the VIP.
	if holder := c.cluster.VIPHolder(); failure == nil && holder != "" {
		return c.enter(holder)
	}
	return cmp.Or(failure, error(errNoAPI))
}

// enter asks for a certificate only when the last one does not do, since signing one for each request is slow.
func (c *apiClient) enter(node string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shown != nil && c.judge(node) == nil {
		return nil
	}
	certificate, err := c.Certificate()
	if err != nil {
		return err
	}
	c.shown, c.expires = sim.ChainOf(certificate), certificate.Leaf.NotAfter
	return c.judge(node)
}

func (c *apiClient) judge(node string) error {
	switch err := c.cluster.Admits(node, c.CA, c.shown); {
	case errors.Is(err, sim.ErrUntrusted):
		return &url.Error{Op: "Get", URL: c.Servers[0], Err: err}
	case err != nil || time.Now().After(c.expires):
		return apierrors.NewUnauthorized("Unauthorized")
	}
	return nil
}
