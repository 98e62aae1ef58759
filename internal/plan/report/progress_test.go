package report

import (
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

func TestProgressOfStepsSideBySide(t *testing.T) {
	p := &plan.Plan{Steps: make([]plan.Step, 14)}
	p.Steps[2] = plan.Step{Action: plan.Upgrade, Target: "w1"}
	p.Steps[9] = plan.Step{Action: plan.Upgrade, Target: "worker2"}
	var out strings.Builder
	now := time.Date(2030, 1, 5, 2, 0, 0, 0, time.UTC)
	narrator := NewNarrator(&out)
	narrator.now = func() time.Time { return now }
	recorder := runlog.New(plan.Commit{}, plan.Starter{}, nil, func(_ *plan.Plan, run plan.Run) { narrator.Watch(run) })
	recorder.Adopt(p, false)
	after := func(seconds time.Duration, step int, stage plan.Stage, outcome plan.Outcome, message string) {
		now = now.Add(seconds * time.Second)
		recorder.Event(plan.Event{Time: now, Step: step, Stage: stage, Outcome: outcome, Message: message})
	}
	after(0, -1, "", plan.Running, "waiting for the Lease")
	after(5, 2, plan.StageGates, plan.Running, "waiting for cp1 to be healthy")
	after(5, 2, plan.StagePrepare, plan.Running, "started")
	after(1, 9, plan.StagePrepare, plan.Running, "started")
	recorder.Enter(2, plan.StageDrain)
	after(2, 2, plan.StageDrain, plan.Running, "draining")
	recorder.Enter(9, plan.StageChange)
	recorder.Enter(9, plan.StageSettle)
	recorder.Enter(2, plan.StageRelease)
	after(80, 2, plan.StageRelease, plan.Done, "done in 1m23s")
	recorder.Enter(9, plan.StageUndo)
	recorder.Enter(9, plan.StageSettle)
	after(1, 9, plan.StageSettle, plan.Failed, "timed out")
	recorder.End(&plan.Result{Plan: p}, nil)
	wantExactly(t, out.String(), `
02:00:00  waiting for the Lease
02:00:05   3/14  upgrade w1       gates            waiting for cp1 to be healthy
02:00:10   3/14  upgrade w1       prepare      0s  started
02:00:11  10/14  upgrade worker2  prepare      0s  started
02:00:13   3/14  upgrade w1       drain        3s  draining
02:00:13  10/14  upgrade worker2  settle       2s
02:01:33   3/14  upgrade w1       done      1m23s
02:01:34  10/14  upgrade worker2  failed    1m23s
`)
}
