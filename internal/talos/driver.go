// Package talos observes Talos nodes through their API, and proposes the tasks that bring
// them to their spec. It reaches the nodes, their Kubernetes API and the image factory.
package talos

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strconv"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// Driver is the driver.Distribution of a Talos cluster.
type Driver struct {
	cluster     *clusters.Cluster
	credentials *Credentials
	// trust and kube get in at a node in any phase of a rotation.
	trust *tls.Config
	kube  *kube.Client
	pins
	rotation
	network   Network
	downloads *download.Client
	redactor  *redact.Redactor
	nodes     []*node
}

var _ driver.Distribution = (*Driver)(nil)

// Open prepares the driver. It connects to nothing yet.
func Open(
	c *clusters.Cluster, rendered *machineconfig.Rendered, downloads *download.Client, redactor *redact.Redactor,
	network Network,
) (*Driver, error) {
	credentials, err := NewCredentials(c)
	if err != nil {
		return nil, err
	}
	d := &Driver{
		cluster: c, credentials: credentials, trust: credentials.talos.inAnyPhase().memberTLS(),
		network: network, downloads: downloads, redactor: redactor,
	}
	if err := d.addNodes(rendered); err != nil {
		return nil, err
	}
	d.rotation = d.rotationFrom(previousOf(c))
	if d.kube, err = d.connect(credentials.kubernetes.inAnyPhase()); err != nil {
		return nil, err
	}
	return d, d.preparePins()
}

// connect returns a client for the Kubernetes API, and sends nothing.
func (d *Driver) connect(ring keyring) (*kube.Client, error) {
	access := kube.Access{
		Servers: []string{d.cluster.Kubernetes.Endpoint}, CA: ring.roots, Certificate: ring.kubernetesCertificate,
	}
	for _, n := range d.controlPlanes() {
		access.Servers = append(access.Servers, n.apiServer(n.Address))
		if n.PreviousAddress != "" {
			access.Servers = append(access.Servers, n.apiServer(n.PreviousAddress))
		}
	}
	return d.network.Kubernetes(access)
}

// addNodes takes the rendered configs, which are in the order of the spec's nodes.
func (d *Driver) addNodes(rendered *machineconfig.Rendered) error {
	for i, spec := range d.cluster.Nodes {
		parsed, err := parseConfig(rendered.Nodes[i].Files[0].Content)
		if err != nil {
			return fmt.Errorf("config of %s: %w", spec.Name, err)
		}
		n := &node{Node: spec, driver: d, rendered: parsed, known: []*config{parsed}, at: spec.Address}
		d.nodes = append(d.nodes, n)
	}
	return nil
}

// Key is the secret that keys this cluster's digests.
func (d *Driver) Key() []byte {
	return d.credentials.Key()
}

// Kubernetes implements driver.Distribution.
func (d *Driver) Kubernetes(ctx context.Context) (*kube.Client, error) {
	if d.hasLeftPreviousKubernetesCAs(ctx) {
		return d.pinnedKube, nil
	}
	return d.kube, nil
}

// Close implements driver.Distribution.
func (d *Driver) Close() error {
	for _, n := range d.nodes {
		n.disconnect(nil)
	}
	d.kube.Close()
	d.pinnedKube.Close()
	return nil
}

func (d *Driver) node(name string) *node {
	return d.nodes[slices.IndexFunc(d.nodes, func(n *node) bool { return n.Name == name })]
}

func (d *Driver) controlPlanes() []*node {
	return slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool { return !n.controlPlane() })
}

func (n *node) apiServer(address string) string {
	port := strconv.Itoa(int(n.rendered.apiServerPort()))
	return "https://" + net.JoinHostPort(hostOf(address), port)
}
