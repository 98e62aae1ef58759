package driver

import (
	"cmp"
	"context"
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Undo takes back as much of a failed task as is safe. It must not need the Kubernetes API, which the task may have
// taken down.
type Undo func(ctx context.Context, run Run) Undoing

// Undoing is what an Undo has done.
type Undoing struct {
	// Aftermath leaves Healthy and Problem to the engine.
	plan.Aftermath
	// Converged, if set, awaits the node's components on what they have got back. The engine reports the task as undone
	// only once that has come, and the node has stayed healthy.
	Converged Probe
	// Live is the NodeState.Live that the node is back at, if that need not be the task's Before.
	Live string
}

// Untouched is the Undoing of a task that has changed nothing that runs.
func Untouched() Undoing { return Undoing{Aftermath: plan.Aftermath{Fate: plan.Untouched}} }

// Undone is the Undoing of a node that has back what it had.
func Undone(live string, converged Probe) Undoing {
	return Undoing{Aftermath: plan.Aftermath{Fate: plan.Undone}, Live: live, Converged: converged}
}

// Left is the Undoing of a change that stays.
func Left(obstacle plan.Obstacle, format string, args ...any) Undoing {
	return Undoing{Aftermath: plan.Aftermath{Fate: plan.Left, Obstacle: obstacle, Why: fmt.Sprintf(format, args...)}}
}

// Left is the Undoing of such a step that has begun, where nothing takes it back.
func (t Traits) Left() Undoing {
	return Left(cmp.Or(t.Obstacle, plan.NeedsCommit), "%s", cmp.Or(t.Stays, "nothing takes such a step back"))
}

// Left is that of the task's action. What is done to nodes too, such as an upgrade, changes only objects elsewhere.
func (t Task) Left() Undoing {
	if t.Node == "" && t.Traits().Phase == Nodes {
		return TraitsOf(plan.Apply).Left()
	}
	return t.Traits().Left()
}

// NotHealthyBefore is the Undoing of a node that has nothing to go back to.
func NotHealthyBefore() Undoing {
	return Left(plan.NeedsCommit, "the node was not healthy before the step either")
}
