package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	firstPoll = 100 * time.Millisecond
	lastPoll  = time.Second
	// quietWait is how long a wait goes unreported, and then the least time between reports.
	quietWait = 2 * time.Second
	// probeGrace lets a probe that began before the deadline give its answer.
	probeGrace = 15 * time.Second
)

// stepRun is the driver.Run of one step, or with index -1 of the run as a whole.
type stepRun struct {
	*execution
	index int
	// prepared is true once the step has got to the task's Prepare, and sent once its Run has been called.
	prepared, sent bool
}

func (x *execution) step(index int) *stepRun { return &stepRun{execution: x, index: index} }
func (x *execution) whole() *stepRun         { return x.step(-1) }

func (r *stepRun) Kube(ctx context.Context) (*kube.Client, error) {
	return r.distribution.Kubernetes(ctx)
}

func (r *stepRun) Say(message string) {
	r.report(plan.Running, message)
}

// enter notes the step's stage, which its next events carry.
func (r *stepRun) enter(stage plan.Stage) {
	r.stages[r.index] = stage
	r.recorder.Enter(r.index, stage)
}

func (r *stepRun) report(outcome plan.Outcome, message string) {
	r.emit(Event{Outcome: outcome, Message: message})
}

func (r *stepRun) emit(event Event) {
	event.Time, event.Step = time.Now(), r.index
	event.Message, event.Awaiting = r.redactor.Text(event.Message), r.redactor.Text(event.Awaiting)
	if r.index >= 0 {
		event.Action, event.Target = r.Tasks[r.index].Action, r.Tasks[r.index].Target
		event.Stage = r.stages[r.index]
		if failure := r.failures[r.index]; failure != nil {
			r.recorder.Explain(*failure)
		}
	}
	r.recorder.Event(event)
}

func (r *stepRun) Await(ctx context.Context, timeout time.Duration, probe driver.Probe) error {
	return r.poll(ctx, timeout, probe)
}

func (r *stepRun) Repeat(ctx context.Context, attempt driver.Attempt) error {
	return r.poll(ctx, r.cluster.Rollout.NodeTimeout, attempt)
}

// timedOut is a wait that has run out.
type timedOut struct {
	after    time.Duration
	awaiting string
}

func (t *timedOut) Error() string {
	return fmt.Sprintf("timed out after %s waiting for %s", t.after.Round(time.Second), t.awaiting)
}

func (r *stepRun) poll(ctx context.Context, timeout time.Duration, ask func(context.Context) (string, error)) error {
	deadline, reportAt := time.Now().Add(timeout), time.Now().Add(quietWait)
	probing, cancel := context.WithDeadline(ctx, deadline.Add(probeGrace))
	defer cancel()
	defer r.recorder.EndWait(r.index)
	reported := ""
	for pause := firstPoll; ; pause = min(pause*5/4, lastPoll) {
		awaiting, err := ask(probing)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil || awaiting == "":
			return err
		case time.Now().After(deadline):
			return &timedOut{timeout, awaiting}
		case awaiting != reported && time.Now().After(reportAt):
			reported, reportAt = awaiting, time.Now().Add(quietWait)
			r.emit(Event{Outcome: plan.Running, Message: "waiting for " + awaiting, Awaiting: awaiting})
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

func (r *stepRun) Mark(ctx context.Context, change func(*kube.Mark)) error {
	if !r.marksNode() {
		return nil
	}
	return driver.Persist(ctx, r, func(ctx context.Context, client *kube.Client) error {
		return client.Mark(ctx, r.node().kubeName(), func(mark *kube.Mark) {
			mark.Action = string(r.Tasks[r.index].Action)
			change(mark)
		})
	})
}

func (r *stepRun) node() *node {
	return r.byName[r.Tasks[r.index].Node]
}

func (r *stepRun) marksNode() bool {
	return r.node() != nil && r.Tasks[r.index].Phase != driver.Create && r.usesKubernetes()
}

func (r *stepRun) Record(ctx context.Context, change func(*kube.Record)) error {
	if !r.usesKubernetes() {
		return nil
	}
	return driver.Persist(ctx, r, func(ctx context.Context, client *kube.Client) error {
		return client.UpdateRecord(ctx, func(record *kube.Record) error {
			change(record)
			return nil
		})
	})
}
