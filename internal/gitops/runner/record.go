package runner

import (
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// Ending is what became of an apply.
type Ending = runlog.Ending

// The endings.
const (
	Running     = runlog.Running
	Done        = runlog.Done
	Waits       = runlog.Waits
	NeedsPerson = runlog.NeedsPerson
	Blocked     = runlog.Blocked
	Interrupted = runlog.Interrupted
	Failed      = runlog.Failed
)

// Record is one apply, as of one moment. Nothing changes it, so any goroutine may read it.
type Record struct {
	// Run is the part that is published and stored. Its Started is zero unless a rollout began.
	plan.Run
	// Plan is nil if none could be made.
	Plan   *plan.Plan
	Ending Ending
	// Err is why the apply ended early. Where the policy said no, it is the policy's reason.
	Err error
}

// Planned returns the record of an apply that has not begun.
func Planned(p *plan.Plan) Record {
	return Record{Run: runlog.WithPlan(plan.Run{Result: plan.RunRunning}, p), Plan: p}
}

// RolledOut is true once the first step, or its gate, was reached.
func (r Record) RolledOut() bool { return !r.Started.IsZero() }

// Touched is true once a step has begun.
func (r Record) Touched() bool { return r.Count(plan.NotReached) < len(r.Steps) }

// StepFailed is false for a rollout that gave up at a gate: that touched nothing, and is retried.
func (r Record) StepFailed() bool { return r.Ending == Failed && r.Count(plan.Failed) > 0 }

// Ended returns the record as it is after an error, or after nil.
func (r Record) Ended(err error) Record {
	return Record{Run: runlog.Ended(r.Run, err), Plan: r.Plan, Ending: runlog.EndingOf(r.Run, err), Err: err}
}

// Shorten bounds a message that is kept or sent.
func Shorten(text string) string { return runlog.Shorten(text) }
