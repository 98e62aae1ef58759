// Package k3s manages the nodes of a K3s cluster over SSH. It observes them and proposes tasks;
// the order, the gates and the drains are the engine's. It reaches the hosts, their Kubernetes API and K3s's releases.
package k3s

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

const (
	healthTimeout = 15 * time.Second

	etcdLabel = "node-role.kubernetes.io/etcd"
	// K3s removes a server's etcd member on the first annotation, and answers with the second.
	leaveAnnotation = "etcd.k3s.cattle.io/remove"
	leftAnnotation  = "etcd.k3s.cattle.io/removed-node-name"
	argsAnnotation  = "k3s.io/node-args"
)

// Options are the driver's ways to the outside, so that a simulation can replace them.
type Options struct {
	Host     func(clusters.Node) host.Host
	Releases Releases
	// Connect defaults to kube.Connect.
	Connect func(kube.Access) (*kube.Client, error)
}

// Driver is the driver.Distribution of a K3s cluster.
type Driver struct {
	cluster  *clusters.Cluster
	options  Options
	redactor *redact.Redactor
	nodes    []*node
	// previous is what rotations have replaced.
	previous []clusters.PreviousK3sSecrets
	// admin is what the client shows on each new connection.
	admin atomic.Pointer[administrator]

	mu     sync.Mutex
	client *kube.Client
	// clientEnds is when the client's credential expires. A server that restarts has a new one.
	clientEnds time.Time
}

// Open returns the cluster's driver, with the SSH keys that the environment names. It does not connect.
func Open(
	c *clusters.Cluster, rendered *machineconfig.Rendered, d *download.Client, r *redact.Redactor,
) (driver.Distribution, error) {
	return New(c, rendered, r, OverSSH(host.FromEnvironment(), d)), nil
}

// OverSSH returns the options for real hosts.
func OverSSH(credentials host.Credentials, d *download.Client) Options {
	dialer := &host.Dialer{Credentials: credentials}
	return Options{
		Host:     func(n clusters.Node) host.Host { return dialer.Host(n.Address, *cmp.Or(n.SSH, &clusters.SSH{})) },
		Releases: &downloads{client: d, binaries: map[string][]byte{}},
	}
}

// New is Open with other options.
func New(c *clusters.Cluster, rendered *machineconfig.Rendered, r *redact.Redactor, options Options) *Driver {
	if options.Connect == nil {
		options.Connect = kube.Connect
	}
	d := &Driver{cluster: c, options: options, redactor: r, previous: c.K3s.Previous}
	for i, spec := range c.Nodes {
		d.nodes = append(d.nodes, nodeOf(c, rendered, i, options.Host(spec)))
	}
	return d
}

// Close implements driver.Distribution.
func (d *Driver) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.client != nil {
		d.client.Close()
	}
	var failures []error
	for _, n := range d.nodes {
		failures = append(failures, n.host.Close())
	}
	return errors.Join(failures...)
}

func (d *Driver) node(name string) *node {
	if i := slices.IndexFunc(d.nodes, func(n *node) bool { return n.Name == name }); i >= 0 {
		return d.nodes[i]
	}
	return nil
}

// Health implements driver.Distribution.
func (d *Driver) Health(ctx context.Context, name string) driver.Health {
	n := d.node(name)
	if n == nil {
		return driver.Health{Problem: "it is not in the spec"}
	}
	return n.health(ctx)
}

// Members implements driver.Distribution. K3s has no etcd client of its own, so the members
// are the Nodes that it labels as such, and none is known to lead.
func (d *Driver) Members(ctx context.Context) ([]driver.Member, error) {
	client, err := d.Kubernetes(ctx)
	if err != nil {
		return nil, err
	}
	objects, err := client.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	return parallel.Read(memberNodes(objects), func(object *corev1.Node) driver.Member {
		id := fnv.New64a()
		id.Write([]byte(object.Name))
		member := driver.Member{ID: id.Sum64(), Node: object.Name, Healthy: kube.NodeReady(object)}
		member.Learner = slices.ContainsFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == "EtcdIsVoter" && c.Reason == "MemberIsLearner"
		})
		if i := slices.IndexFunc(d.nodes, func(n *node) bool { return n.kubeName == object.Name }); i >= 0 {
			member.Node, member.Healthy = d.nodes[i].Name, d.nodes[i].health(ctx).Problem == ""
		}
		return member
	}), nil
}

// memberNodes returns the servers that run etcd or, in a cluster without it, all servers.
func memberNodes(objects map[string]*corev1.Node) []*corev1.Node {
	labelled := map[string][]*corev1.Node{}
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		for _, label := range []string{etcdLabel, nodemeta.ControlPlaneLabel} {
			if object := objects[name]; object.Labels[label] == "true" && object.Annotations[leftAnnotation] == "" {
				labelled[label] = append(labelled[label], object)
			}
		}
	}
	if len(labelled[etcdLabel]) > 0 {
		return labelled[etcdLabel]
	}
	return labelled[nodemeta.ControlPlaneLabel]
}

// Kubernetes implements driver.Distribution.
func (d *Driver) Kubernetes(ctx context.Context) (*kube.Client, error) {
	d.mu.Lock()
	client, ends := d.client, d.clientEnds
	d.mu.Unlock()
	if client != nil && time.Now().Before(ends) {
		return client, nil
	}
	access, ends, err := d.access(ctx)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.client != nil && !ends.After(d.clientEnds) {
		return d.client, nil
	}
	if client, err = d.options.Connect(access); err != nil {
		return nil, err
	}
	if d.client != nil {
		d.client.Close()
	}
	d.client, d.clientEnds = client, ends
	return client, nil
}
