package runner

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// maxEvents is how many of a rollout's latest events a record keeps.
const maxEvents = 200

// Ending is what became of an apply.
type Ending int

// The endings.
const (
	// Running applies have not ended.
	Running Ending = iota
	// Done applies left no step, whether or not they had any.
	Done
	// Waits and NeedsPerson are the policy's verdicts, before the first step or between two.
	Waits
	NeedsPerson
	// Blocked plans need a person too, and unlike those are a fault.
	Blocked
	// Interrupted applies were stopped, or were crossed by another run. The next one goes on.
	Interrupted
	Failed
)

// Faulty is true for the endings that turn a check or a job red.
func (e Ending) Faulty() bool { return e == Blocked || e == Failed }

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
	return Record{Run: plan.Run{Cluster: p.Name, Result: plan.RunRunning}}.withPlan(p)
}

// RolledOut is true once the first step, or its gate, was reached.
func (r Record) RolledOut() bool { return !r.Started.IsZero() }

// Touched is true once a step has begun.
func (r Record) Touched() bool {
	return slices.ContainsFunc(r.Steps, func(s plan.RunStep) bool { return s.Outcome != plan.NotReached })
}

// StepFailed is false for a rollout that gave up at a gate: that touched nothing, and is retried.
func (r Record) StepFailed() bool { return r.Ending == Failed && r.hasFailedStep() }

func (r Record) hasFailedStep() bool {
	return slices.ContainsFunc(r.Steps, func(s plan.RunStep) bool { return s.Outcome == plan.Failed })
}

// ForReport returns a record that has a plan in the form that package report shows.
func (r Record) ForReport() *plan.Result {
	result := &plan.Result{Plan: r.Plan, Failures: r.Failures}
	for _, s := range r.Steps {
		result.Outcomes = append(result.Outcomes, s.Outcome)
	}
	if r.Err != nil {
		result.Error = r.Err.Error()
	}
	return result
}

// Ended returns the record as it is after an error, or after nil.
func (r Record) Ended(err error) Record {
	r.Err, r.Ending, r.Finished = err, endingOf(err, r.hasFailedStep()), time.Now()
	if err != nil {
		r.Error = Shorten(err.Error())
	}
	switch r.Ending {
	case Done:
		r.Result = plan.RunSucceeded
	case Failed:
		r.Result = plan.RunFailed
		// A panic leaves its step without an outcome.
		r.Steps = slices.Clone(r.Steps)
		for i, s := range r.Steps {
			if s.Outcome == plan.Running {
				r.Steps[i].Outcome = plan.Failed
			}
		}
	default:
		r.Result = plan.RunInterrupted
	}
	return r
}

// endingOf is the one list of the errors that are no failure.
func endingOf(err error, stepFailed bool) Ending {
	verdict, refused := policy.VerdictOf(err)
	switch {
	case err == nil:
		return Done
	case errors.Is(err, context.Canceled), errors.Is(err, reconcile.ErrLocked):
		// These abandon the running step, which says nothing about the change.
		return Interrupted
	case stepFailed:
		// Another step of its batch may have a milder error.
		return Failed
	case errors.Is(err, reconcile.ErrStopped), errors.Is(err, reconcile.ErrPlanChanged):
		return Interrupted
	case !refused:
		return Failed
	case errors.Is(err, policy.ErrBlocked):
		return Blocked
	case verdict == policy.Wait:
		return Waits
	default:
		return NeedsPerson
	}
}

// withPlan takes a plan, and the outcomes of those steps that have one.
func (r Record) withPlan(p *plan.Plan, outcomes ...plan.Outcome) Record {
	r.Plan, r.PlanID, r.Steps = p, p.ID, make([]plan.RunStep, len(p.Steps))
	for i, s := range p.Steps {
		r.Steps[i] = plan.RunStep{
			Action: s.Action, Target: s.Target, Summary: s.Summary, Reboot: s.Reboot, Outcome: plan.NotReached,
		}
		if i < len(outcomes) {
			r.Steps[i].Outcome = outcomes[i]
		}
	}
	return r
}

func (r Record) withEvent(e plan.Event) Record {
	if e.Step >= 0 && e.Step < len(r.Steps) {
		r.Steps = slices.Clone(r.Steps)
		r.Steps[e.Step].Outcome = e.Outcome
	}
	e.Message = Shorten(e.Message)
	r.Events = slices.Concat(r.Events[max(0, len(r.Events)+1-maxEvents):], []plan.Event{e})
	return r
}

// Shorten bounds a message that is kept or sent.
func Shorten(text string) string { return shortenTo(text, 4000) }

func shortenTo(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
