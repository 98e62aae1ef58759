package driver

import (
	"context"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Phase places a task in the rollout. Within a phase the order is: Rank, unhealthy nodes,
// control planes with the etcd leader last, workers, and then the order of the proposal.
type Phase int

// The phases, in order.
const (
	// Keys accepts new readers of the secrets, before any snapshot is encrypted to them.
	Keys Phase = iota
	// Rotation replaces credentials, ranked by its phases, so that every later step finds the spec's in place.
	Rotation
	// Remove takes nodes out, so that a replacement never joins beside a dead member.
	Remove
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

// Minor is a task's part in a move to a higher minor of Kubernetes, which a revert must not take back.
type Minor int

// The parts.
const (
	SameMinor Minor = iota
	// LeadsMinor moves an API server, and FollowsMinor anything else, which comes after them all.
	LeadsMinor
	FollowsMinor
)

// MinorOf returns the part of a task that moves something between two versions.
func MinorOf(from, to string, apiServer bool) Minor {
	old, oldErr := version.Parse(from)
	wanted, wantedErr := version.Parse(to)
	switch {
	case oldErr != nil || wantedErr != nil || wanted.CompareMinor(old) <= 0:
		return SameMinor
	case apiServer:
		return LeadsMinor
	}
	return FollowsMinor
}

// Task is a step and the means to carry it out. NodeTask and ClusterTask start one. On a node the
// engine does: gates, Check, snapshot, mark, Prepare, drain, Run, poll Done, Complete, hold for
// settle, Forget, uncordon, unmark. For any other task: Check, Run, poll Done. Every function may be nil.
type Task struct {
	// Step is shown, so it is already redacted. The engine honours its Drain and Snapshot,
	// clears Drain on a cluster's only node, and sets Role, Window, and Drift for a node.
	plan.Step
	Phase Phase
	Rank  int
	// Node is the spec's name of the node acted on; empty for a task on the whole cluster.
	Node string
	// Before and After are digests of the full content, for the plan ID. On a node they are
	// what NodeState.Live is before and after the task, as far as that is known.
	Before, After string
	Baseline      Baseline
	Minor         Minor
	// Disrupts is true when the node or its etcd member goes down. It calls for the quorum
	// gate and an open window.
	Disrupts bool
	// Outdated marks a FinishTask whose change the spec no longer asks for. It runs only to bring the Kubernetes API
	// back, and its undo is then no failure.
	Outdated bool
	// NeedsPerson says why this task must not run unattended, although its action may.
	NeedsPerson string

	// Check fails unless the target still is what the plan saw.
	Check Stage
	// Prepare does what can fail while the node still serves: pull, upload, stage.
	Prepare Stage
	Run     Stage
	// Done is polled until it awaits nothing, for at most rollout.nodeTimeout.
	Done Probe
	// Complete writes what has to wait for Done, which it therefore needs.
	Complete Stage
	// Undo is called when a stage from Prepare to the end of the hold fails.
	Undo Undo
	// Forget drops what was kept for an Undo, once the task has settled or is no longer in effect.
	Forget Stage
	// Diagnose names what is unwell after a failure that the nodes' own components would not explain, as of an add-on.
	// It only reads, and leaves masking to the engine.
	Diagnose func(ctx context.Context) []plan.Component
	// Affects reports whether a component is known to read what one of the step's changes sets.
	Affects func(change plan.Change, component string) bool
}

// Stage is one part of a task.
type Stage func(ctx context.Context, run Run) error
