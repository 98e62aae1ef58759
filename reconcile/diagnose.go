package reconcile

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// diagnoseTimeout bounds how long a broken node waits for its undo.
	diagnoseTimeout = 20 * time.Second
	// mostUnwell bounds the nodes that are asked, and the components that a report shows.
	mostUnwell = 3
	// More lines are read than shown, since a mask has to see the start of a key that spans many.
	logLinesRead, logLinesShown = 100, 12
)

// diagnose looks at the cluster as a failure has left it. Nothing that goes wrong here may keep the undo from running.
func (r *stepRun) diagnose(ctx context.Context, err error) plan.Failure {
	failure := r.failureOf(err)
	if wait, ok := errors.AsType[*timedOut](err); ok {
		failure.Awaited = r.redactor.Text(wait.awaiting)
	}
	ctx, cancel := context.WithTimeout(ctx, diagnoseTimeout)
	defer cancel()
	_ = parallel.Try(func() error {
		unwell, unreachable := r.findUnwell(ctx)
		if explained, ok := errors.AsType[*driver.ExplainedError](err); ok {
			explained.By.Node = r.Tasks[r.index].Node
			unwell = slices.Insert(unwell[:min(len(unwell), mostUnwell-1)], 0, explained.By)
		}
		for _, component := range unwell {
			failure.Unwell = append(failure.Unwell, r.masked(component))
		}
		failure.Unreachable = unreachable
		r.suspect(&failure)
		return nil
	})
	return failure
}

func (r *stepRun) failureOf(err error) plan.Failure {
	step := r.plan.Steps[r.index]
	return plan.Failure{
		Cluster: r.plan.Name, Step: r.index, Action: step.Action, Target: step.Target, Summary: step.Summary,
		Stage: r.stages[r.index], Error: r.redactor.Text(err.Error()),
	}
}

// findUnwell asks the step's own target first. Only if all is well there may another node explain the failure.
func (r *stepRun) findUnwell(ctx context.Context) (unwell []plan.Component, unreachable []string) {
	task := r.Tasks[r.index]
	if r.stages[r.index] != plan.StageGates {
		if task.Diagnose != nil {
			unwell = task.Diagnose(ctx)
		}
		// A machine that is yet to join, or has left, is not meant to be well.
		if n := r.node(); n != nil && len(unwell) == 0 && (r.wasSent() || n.running()) && !task.Traits().Leaves {
			unwell, unreachable = r.askNodes(ctx, []*node{n})
		}
	}
	if len(unwell)+len(unreachable) > 0 || task.Traits().OnlyObjects || task.Phase == driver.Create {
		return unwell[:min(len(unwell), mostUnwell)], unreachable
	}
	others := slices.DeleteFunc(slices.Clone(r.nodes), func(n *node) bool {
		return n == r.node() || n.State != clusters.Present || n.live.Presence != driver.Configured && !r.view.Founding
	})
	var sick []*node
	healths := parallel.Read(others, func(n *node) driver.Health { return r.distribution.Health(ctx, n.Name) })
	for i, health := range healths {
		if health.Problem != "" && len(sick) < mostUnwell {
			sick = append(sick, others[i])
		}
	}
	return r.askNodes(ctx, sick)
}

// wasSent is true once the target may run with the step's change.
func (r *stepRun) wasSent() bool {
	stage := r.stages[r.index]
	onTrial := stage == plan.StagePrepare && r.Tasks[r.index].Trial
	return onTrial || stage == plan.StageChange || stage == plan.StageSettle
}

func (r *stepRun) askNodes(ctx context.Context, nodes []*node) (unwell []plan.Component, unreachable []string) {
	type answer struct {
		components []plan.Component
		silent     bool
	}
	for i, a := range parallel.Read(nodes, func(n *node) answer {
		components, err := r.distribution.Components(ctx, n.Name)
		return answer{components, err != nil && !r.distribution.Health(ctx, n.Name).Reachable}
	}) {
		if a.silent {
			unreachable = append(unreachable, nodes[i].Name)
		}
		for _, component := range a.components {
			if component.Node = nodes[i].Name; !component.Healthy && len(unwell) < mostUnwell {
				unwell = append(unwell, component)
			}
		}
	}
	return parallel.Read(unwell, func(c plan.Component) plan.Component {
		keep := func(line string) { c.Log = append(c.Log, line) }
		if err := r.distribution.Log(ctx, c.Node, c.Name, driver.LogOptions{Tail: logLinesRead}, keep); err != nil {
			c.LogError = err.Error()
		}
		return c
	}), unreachable
}

func (r *stepRun) masked(c plan.Component) plan.Component {
	c.Name, c.State, c.LogError = r.redactor.Text(c.Name), r.redactor.Text(c.State), r.redactor.Text(c.LogError)
	c.Log = r.redactor.Log(c.Log)
	c.Log = c.Log[max(0, len(c.Log)-logLinesShown):]
	return c
}

// explain completes a failure's report, once it is known how the step has left its target.
func (r *stepRun) explain(ctx context.Context, failure plan.Failure, aftermath plan.Aftermath) {
	aftermath.Why, aftermath.Problem = r.redactor.Text(aftermath.Why), r.redactor.Text(aftermath.Problem)
	failure.Aftermath = aftermath
	failure.Next = r.advise(ctx, failure)
	r.failures[r.index] = &failure
}

// explainRest gives a report to each other error of a batch that has one, since reports take the place of the errors.
func (x *execution) explainRest(first int, errs []error) {
	if len(x.reports()) == 0 {
		return
	}
	for i, err := range errs {
		if err == nil || x.failures[first+i] != nil {
			continue
		}
		failure := x.step(first + i).failureOf(err)
		failure.Aftermath, failure.Next = plan.Aftermath{Fate: plan.Untouched}, []plan.NextStep{}
		if x.outcomes[first+i] != plan.NotReached {
			failure.Aftermath = plan.Aftermath{
				Fate: plan.Left, Obstacle: plan.Unreachable,
				Why: "its step was cut off, and the next run takes that up",
			}
			if errors.Is(err, ErrLocked) {
				failure.Aftermath.Obstacle = plan.Overtaken
			}
		}
		x.beside = append(x.beside, failure)
	}
}

func (x *execution) reports() (failures []plan.Failure) {
	for _, failure := range x.failures {
		if failure != nil {
			failures = append(failures, *failure)
		}
	}
	return append(failures, x.beside...)
}
