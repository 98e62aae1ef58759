package driver

import (
	"context"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Phase places a task in the rollout. Within a phase the order is: Rank, unhealthy nodes,
// control planes with the etcd leader last, workers, and then the order of the proposal.
type Phase int

// The phases, in order.
const (
	// Remove takes nodes out, so that a replacement never joins beside a dead member.
	Remove Phase = iota
	// Create founds a cluster. It has no Lease, no marks and no health gates.
	Create
	// AddOns come before the node changes that name them. They do not wait for healthy
	// nodes, since a broken CNI is mended here.
	AddOns
	// Ready awaits the nodes of a new cluster, which need the CNI.
	Ready
	// Join adds nodes to a running cluster.
	Join
	// Nodes configures and upgrades nodes.
	Nodes
	// Kubernetes moves its components, ranked.
	Kubernetes
	// NodesLate holds the upgrades that need the new Kubernetes.
	NodesLate
	// SystemManifests syncs the distribution's own manifests.
	SystemManifests
	// JoinLate adds nodes whose kubelet must not lead the API servers.
	JoinLate
	// Prune deletes objects that left the spec.
	Prune
)

// Task is a step and the means to carry it out. For a task on a node the engine does:
// gates, Check, snapshot, mark, Prepare, drain, Run, poll Done, hold for settle, uncordon,
// unmark. For any other task: Check, Run, poll Done. Every function may be nil.
type Task struct {
	// Step is shown, so it is already redacted. The engine honours its Drain and Snapshot,
	// clears Drain on a cluster's only node, and sets Role, and Drift for a node.
	plan.Step
	Phase Phase
	Rank  int
	// Node is the spec's name of the node acted on; empty for a task on the whole cluster.
	Node string
	// Before and After are digests of the full content, for the plan ID. On a node they are
	// what NodeState.Live is before and after the task.
	Before, After string
	// Disrupts is true when the node or its etcd member goes down. It calls for the quorum
	// gate and an open window.
	Disrupts bool
	// NeedsPerson says why the controller must not run the task on its own.
	NeedsPerson string

	// Check fails unless the target still is what the plan saw.
	Check func(ctx context.Context, run Run) error
	// Prepare does what can fail while the node still serves: pull, upload, stage.
	Prepare func(ctx context.Context, run Run) error
	Run     func(ctx context.Context, run Run) error
	// Done is polled until it awaits nothing, for at most rollout.nodeTimeout.
	Done Probe
	// Undo is called when Prepare, the drain, Run, Done or the settling fails.
	Undo func(ctx context.Context, run Run) error
}

// Probe says what it still awaits, or "" once that has come. An error ends the wait, so a
// failed read is something awaited, not an error.
type Probe func(ctx context.Context, run Run) (awaiting string, err error)

// Run is what the engine lends to a running task.
type Run interface {
	// Kube returns the cluster's client, also for a cluster founded in this run.
	Kube(ctx context.Context) (*kube.Client, error)
	// Say reports progress.
	Say(message string)
	// Await polls the probe. After the timeout it fails with what was last awaited.
	Await(ctx context.Context, timeout time.Duration, probe Probe) error
	// Mark changes the mark on the task's node.
	Mark(ctx context.Context, change func(*kube.Mark)) error
}
