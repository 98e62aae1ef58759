package reconcile

import (
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

type (
	// Plan is what it takes to bring a cluster to its spec. It holds no secret.
	Plan = plan.Plan
	// Step is one thing done to one target: a node, or an add-on such as "cilium".
	Step = plan.Step
	// Action is the kind of a step, such as "configure". docs/commands.md lists them.
	Action = plan.Action
	// Move is a Kubernetes component's change of version.
	Move = plan.Move
	// Change is one field that differs.
	Change = plan.Change
	// Op is the kind of a change.
	Op = plan.Op
	// Loss is something that a step destroys, and that a revert cannot give back.
	Loss = plan.Loss
	// LossKind says what sort of thing is lost, such as "data". docs/applying.md lists them.
	LossKind = plan.LossKind
	// Blocker is a reason not to apply a plan.
	Blocker = plan.Blocker
	// Node is the status of one node of the spec.
	Node = plan.Node

	// Event is one moment of an apply.
	Event = plan.Event
	// Result is what an apply did with its plan.
	Result = plan.Result
	// Stage is a part of a step, such as "drain".
	Stage = plan.Stage
	// Failure explains a step that failed.
	Failure = plan.Failure
	// Component is a service or a pod, with its state and the masked end of its log.
	Component = plan.Component
	// Aftermath is how a failed step left its target, and Fate what became of its change.
	Aftermath = plan.Aftermath
	Fate      = plan.Fate
	// Obstacle is the kind of reason for which a change was not undone.
	Obstacle = plan.Obstacle
	// Evidence is what points to a change as the cause of a failure.
	Evidence = plan.Evidence
	// NextStep is one thing for the operator to do after a failure.
	NextStep = plan.NextStep
	// Outcome is how far a step got.
	Outcome = plan.Outcome
	// Panic is the error of a plan or an apply that met a bug. Other clusters are not affected.
	Panic = parallel.Panic
)

// The kinds of change.
const (
	Added   = plan.Added
	Removed = plan.Removed
	Changed = plan.Changed
)

// The fates of a failed step's change.
const (
	Untouched = plan.Untouched
	Undone    = plan.Undone
	Left      = plan.Left
)

// The outcomes of a step.
const (
	NotReached = plan.NotReached
	Running    = plan.Running
	Done       = plan.Done
	Failed     = plan.Failed
)
