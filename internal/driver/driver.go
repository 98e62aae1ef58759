// Package driver is the contract between the engine, which orders, gates and runs steps,
// and the parts that know what a step is: Talos, K3s and the add-ons. It holds the action table.
//
// It touches nothing itself.
package driver

import (
	"context"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// Distribution is the nodes of one cluster. Its methods may be called concurrently.
type Distribution interface {
	// Observe reads every node of the spec, in parallel. It never writes. A node that
	// cannot be read is Unreachable, not an error. It must leave masking to Propose: only then
	// does the redactor know the cluster's retired secrets.
	Observe(ctx context.Context) (Observation, error)
	// Health reads one node afresh, within a few seconds.
	Health(ctx context.Context, node string) Health
	// Members lists etcd's members. A server without etcd counts as the only member.
	Members(ctx context.Context) ([]Member, error)
	// Kubernetes returns an administrator's client, without asking the API server anything.
	Kubernetes(ctx context.Context) (*kube.Client, error)
	// Snapshot writes a verified snapshot of the datastore, taken on the given node.
	Snapshot(ctx context.Context, node string, to io.Writer) error
	Restorer
	Diagnoser
	Close() error
}

// Observation is the nodes at one moment.
type Observation interface {
	// Nodes has an entry for each node of the spec, in the spec's order.
	Nodes() []NodeState
	Proposer
	RestoreProposer
}

// Proposer says what it would do. It may read, and never writes.
type Proposer interface {
	Propose(ctx context.Context, view View) (Proposal, error)
}

// Presence is what answered at a node's address.
type Presence int

// The presences.
const (
	// Unreachable means that nothing is known. The engine adds the blocker.
	Unreachable Presence = iota
	// Blank is a machine that has joined no cluster: in maintenance mode, or without K3s.
	Blank
	// Configured is the machine that the spec names.
	Configured
	// Stranger is some other machine. The engine adds the blocker.
	Stranger
)

// NodeState is what the engine needs to know of a node.
type NodeState struct {
	Name     string
	Presence Presence
	// Health.Problem also explains Unreachable and Stranger.
	Health Health
	// Hint is the way forward from those two, where it is not to mend the machine or to correct its address.
	Hint string
	// ControlPlane is true when the machine runs as one, whatever the spec calls it.
	ControlPlane bool
	// KubeName is the name of the Node object, if it differs from Name.
	KubeName          string
	Version           string
	KubernetesVersion string
	// Live and Wanted are digests of the whole config, equal when it is in sync. They
	// leave out whatever changes by itself. The engine keys them before it stores them.
	Live, Wanted string
	// FormerLive, if set, returns Live as an earlier release computed it, which a stored baseline may still hold.
	FormerLive func() string
	// Config is the digest that a Mark's Trial and Staged are made from.
	Config string
	// Piecemeal is true when a step may stop anywhere between its Before and its After, so that its
	// mark explains any change to the node.
	Piecemeal bool
	// CertificateExpiry is the end of the node's earliest leaf certificate, if it has any that do not renew themselves.
	CertificateExpiry time.Time
}

// Health is one node's own view of itself. The engine adds the Node object's readiness.
type Health struct {
	// Problem is empty when the node runs, and on a control plane its etcd and API server too.
	Problem string
	// Reachable is true when the node answered.
	Reachable bool
	// Boot changes when the node comes back from a disruptive step.
	Boot string
}

// Member is a member of etcd.
type Member struct {
	ID uint64
	// Node is the name in the spec, or the member's own name if the spec has no such node.
	Node    string
	Learner bool
	Healthy bool
	Leader  bool
}

// View is what the engine read from Kubernetes, and what the person asked for.
type View struct {
	// Offline is true when the nodes are assumed from an earlier revision. Nothing may be asked then.
	Offline bool
	// Kube is nil offline, and when the API does not answer, as before bootstrap.
	Kube *kube.Client
	// Nodes and Marks are keyed by the Node object's name.
	Nodes  map[string]*corev1.Node
	Marks  map[string]kube.Mark
	Record kube.Record
	// Members is empty when etcd does not answer.
	Members []Member
	// Key turns a digest into the form that a Mark or the Record may hold.
	Key func(digest string) string
	// Bootstrap is true when a person asked to found the cluster.
	Bootstrap bool
	// Founding is true when the distribution proposed a bootstrap. Only add-ons see it set.
	Founding bool
	// Reboot names nodes to reboot, and then nothing else is to be proposed.
	Reboot []string
}

// HasAPI reports whether the Kubernetes API answers, or offline whether the cluster exists.
func (v View) HasAPI() bool { return v.Kube != nil || v.Offline && len(v.Nodes) > 0 }

// Former is the machine that an earlier revision left at a node's address.
type Former struct {
	// Index is its place among that revision's nodes.
	Index int
	// Object is its Node. The distribution adds what it would have put there.
	Object *corev1.Node
}
