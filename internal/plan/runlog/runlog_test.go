package runlog

import (
	"fmt"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func TestAStepsRecordFollowsItsEvents(t *testing.T) {
	var seen []plan.Run
	r := New(plan.Commit{}, plan.Starter{}, nil, func(_ *plan.Plan, run plan.Run) { seen = append(seen, run) })
	r.Adopt(&plan.Plan{Steps: make([]plan.Step, 1)}, false)
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	r.Event(plan.Event{Time: at(1), Outcome: plan.Running, Stage: plan.StageGates, Awaiting: "cp2"})
	r.EndWait(0)
	r.Event(plan.Event{Time: at(2), Outcome: plan.Running, Stage: plan.StagePrepare})
	r.Enter(0, plan.StageSettle)
	r.Event(plan.Event{Time: at(5), Outcome: plan.Done, Stage: plan.StageRelease})

	var got []string
	for _, run := range seen {
		got = append(got, fmt.Sprintf("%s,%s,%s", run.Steps[0].Outcome, run.Steps[0].Stage, run.Steps[0].Awaiting))
	}
	want := "[not-reached,gates,cp2 not-reached,gates, running,prepare, running,settle, done,,]"
	if fmt.Sprint(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if run := seen[4]; run.Started != at(1) || run.Steps[0].Started != at(2) || run.Steps[0].Finished != at(5) {
		t.Errorf("the times are off in %+v", run)
	}
}

func TestRunsThatTouchNothingPushNoOtherOut(t *testing.T) {
	run := func(planID string, outcome plan.Outcome) plan.Run {
		return plan.Run{PlanID: planID, Result: plan.RunFailed, Steps: []plan.RunStep{{Outcome: outcome}}}
	}
	for plans, want := range map[int]int{1: 1, 2: maxIdle, 100: maxIdle} {
		var runs []plan.Run
		for i := range 100 {
			runs = append(runs, run(fmt.Sprint(i%plans), plan.NotReached))
		}
		kept := Kept(append(runs, run("real", plan.Failed), run("real", plan.Failed)))
		if len(kept) != want+2 || kept[want].PlanID != "real" {
			t.Errorf("with %d plans, these are kept: %+v", plans, kept)
		}
	}
}

func TestTheRecordThatSaysMostWins(t *testing.T) {
	running := plan.Run{ID: "1", Started: time.Unix(1, 0), Result: plan.RunRunning}
	awoken := running
	awoken.Events = []plan.Event{{Time: time.Unix(2, 0)}}
	order := []plan.Run{running, CutOff(running), awoken, CutOff(awoken), Ended(running, nil)}
	for i, more := range order {
		for _, less := range order[:i] {
			for _, both := range [][]plan.Run{{less, more}, {more, less}} {
				if got := Merged(both); fmt.Sprint(got) != fmt.Sprint([]plan.Run{more}) {
					t.Errorf("%+v gives %+v", both, got)
				}
			}
		}
	}
}
