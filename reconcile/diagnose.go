package reconcile

import (
	"context"
	"errors"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// diagnose looks at the cluster as a failure has left it.
func (r *stepRun) diagnose(_ context.Context, err error) plan.Failure {
	task := r.Tasks[r.index]
	failure := plan.Failure{
		Step: r.index, Action: task.Action, Target: task.Target, Stage: r.stages[r.index],
		Error: r.redactor.Text(err.Error()),
	}
	if wait, ok := errors.AsType[*timedOut](err); ok {
		failure.Awaited = r.redactor.Text(wait.awaiting)
	}
	return failure
}

// explain completes a failure's report.
func (r *stepRun) explain(failure plan.Failure, aftermath plan.Aftermath) {
	aftermath.Why, aftermath.Problem = r.redactor.Text(aftermath.Why), r.redactor.Text(aftermath.Problem)
	failure.Aftermath = aftermath
	r.failures[r.index] = &failure
}

func (x *execution) reports() (failures []plan.Failure) {
	for _, failure := range x.failures {
		if failure != nil {
			failures = append(failures, *failure)
		}
	}
	return failures
}
