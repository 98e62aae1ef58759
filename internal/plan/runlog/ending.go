package runlog

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

// The reasons for which an apply stops, beside the policy's, without a step having failed.
var (
	ErrPlanChanged = errors.New("the plan has changed")
	ErrLocked      = errors.New("another run holds the cluster's Lease")
	ErrStopped     = errors.New("stopped on request")
)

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

// EndingOf is the one list of the errors that are no failure.
func EndingOf(run plan.Run, err error) Ending {
	verdict, refused := policy.VerdictOf(err)
	switch {
	case err == nil:
		return Done
	case errors.Is(err, context.Canceled), errors.Is(err, ErrLocked):
		// These abandon the running step, which says nothing about the change.
		return Interrupted
	case run.Count(plan.Failed) > 0:
		// Another step of its batch may have a milder error.
		return Failed
	case errors.Is(err, ErrStopped), errors.Is(err, ErrPlanChanged):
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

// Ended returns a run as it is after an error, or after nil.
func Ended(run plan.Run, err error) plan.Run {
	switch EndingOf(run, err) {
	case Done:
		run.Result = plan.RunSucceeded
	case Failed:
		run.Result = plan.RunFailed
	default:
		run.Result = plan.RunInterrupted
	}
	if err != nil {
		run.Error = Shorten(err.Error())
	}
	run.Finished = time.Now()
	return atRest(run)
}

// CutOff returns a run as it is once its process is known to be gone. It lasted until its last event, at least.
func CutOff(run plan.Run) plan.Run {
	run.Result, run.Error = plan.RunInterrupted, "its process is gone, and left no word of how the run ended"
	if len(run.Failures) > 0 {
		run.Result = plan.RunFailed
	}
	run.Finished, run.Lost = lastSign(run), true
	return atRest(run)
}

// atRest takes out of a run that has ended what is true only while it goes on.
func atRest(run plan.Run) plan.Run {
	run.Awaiting, run.Steps = "", slices.Clone(run.Steps)
	for i := range run.Steps {
		step := &run.Steps[i]
		step.Awaiting = ""
		if step.Outcome == plan.Running {
			step.Finished = run.Finished
			// A panic leaves its step without an outcome.
			if run.Result == plan.RunFailed && !run.Lost {
				step.Outcome = plan.Failed
			}
		}
	}
	return run
}
