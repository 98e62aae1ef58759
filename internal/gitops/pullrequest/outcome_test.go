package pullrequest

import (
	"errors"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// recordWith is a run of two steps on cluster "a" that has not ended. It has begun if any outcome is given.
func recordWith(outcomes ...plan.Outcome) runner.Record {
	r := runner.Planned(&plan.Plan{Name: "a", Steps: []plan.Step{
		{Action: plan.Configure, Target: "server"}, {Action: plan.Configure, Target: "agent"},
	}})
	r.Commit.Hash = "c0ffee"
	for i, outcome := range outcomes {
		r.Started, r.Steps[i].Outcome = time.Unix(1, 0), outcome
	}
	return r
}

func TestALineAndACheckFollowTheRecord(t *testing.T) {
	settling, gated, locked := recordWith(plan.Done, plan.Running), recordWith(plan.Done), recordWith()
	settling.Steps[1].Stage, settling.Steps[1].Awaiting = plan.StageSettle, "the kubelet"
	gated.Steps[1].Stage, gated.Steps[1].Awaiting = plan.StageGates, "etcd"
	locked.Awaiting = "the Lease"
	reported := recordWith(plan.Done, plan.Failed)
	reported.Failures = []plan.Failure{{Step: 1}}
	broke := errors.New("it broke")
	for _, c := range []struct {
		record runner.Record
		state  forge.StatusState
		line   string
	}{
		{recordWith(), forge.Pending, "**not started**. No run has reached it."},
		{locked, forge.Pending, "**waiting**. The run of `c0ffee` has taken no step: `waiting for the Lease`."},
		{settling, forge.Pending, "**applying**. The run of `c0ffee` is at step 2/2, `configure agent`, " +
			"stage `settle`, and awaits `the kubelet`."},
		{gated, forge.Pending, "**applying**. The run of `c0ffee` is at step 2/2, `configure agent`, " +
			"stage `gates`, and awaits `etcd`."},
		{recordWith(plan.Done, plan.Done).Ended(nil), forge.Success,
			"**applied**. The run of `c0ffee` finished 2 of 2 steps."},
		{runner.Planned(&plan.Plan{Name: "a"}).Ended(nil), forge.Success,
			"**no changes**. The run found nothing to do."},
		{recordWith(plan.Done).Ended(reconcile.ErrPaused), forge.Pending,
			"**waiting**. The run of `c0ffee` stopped with 1 of 2 steps done: `the cluster is paused`."},
		{recordWith(plan.Done).Ended(reconcile.ErrStopped), forge.Pending,
			"**interrupted**. The run of `c0ffee` stopped with 1 of 2 steps done: `stopped on request`."},
		{recordWith().Ended(reconcile.ErrBlocked), forge.Failure,
			"**blocked**. The run of `c0ffee` has taken no step: `the plan is blocked`."},
		{runner.Record{Run: plan.Run{Cluster: "a"}}.Ended(broke), forge.Failure,
			"**cannot be planned**. The run made no plan: `it broke`."},
		{recordWith(plan.Failed).Ended(broke), forge.Failure,
			"**failed**. The run of `c0ffee` failed at step 1/2, `configure server`, with 0 of 2 steps done: " +
				"`it broke`."},
		{reported.Ended(broke), forge.Failure,
			"**failed**. The run of `c0ffee` failed at step 2/2, `configure agent`, with 1 of 2 steps done."},
	} {
		o := outcomeOf(c.record)
		if state, _ := checkOf([]outcome{o}); state != c.state || o.line() != "- `a`: "+c.line {
			t.Errorf("got %s and\n%s\nwant %s and\n%s", state, o.line(), c.state, c.line)
		}
	}
}

func TestACheckNamesEachClusterUnderItsOwnVerdict(t *testing.T) {
	state, text := checkOf([]outcome{
		{Cluster: "a", Standing: standingApplied},
		{Cluster: "b", Standing: standingFailed, FailedAt: "1", RevertedBy: "2"},
		{Cluster: "c", Standing: standingNotStarted},
		{Cluster: "d", Standing: standingApplied, FailedAt: "1"},
		{Cluster: "e", Standing: standingWaiting, RevertedBy: "2"},
	})
	if want := "Failed on b; not started on c; reverted on e; applied to a, d"; state != forge.Failure || text != want {
		t.Errorf("got %s, %q, want a failure and %q", state, text, want)
	}
}
