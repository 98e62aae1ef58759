package controller

import (
	"errors"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

func TestAStateComesWithThePolicysReason(t *testing.T) {
	step, drift := []plan.Step{{Target: "n0"}}, []plan.Step{{Target: "n0", Drift: true}}
	blockers, manual := []plan.Blocker{{Name: "cni", Target: "n0", Message: "it changes"}}, []string{"it is manual"}
	sick := []plan.Node{{Name: "n0", State: "present", Reachable: true, InSync: true, Problem: "not Ready"}}
	for _, c := range []struct {
		plan    *plan.Plan
		err     error
		failed  bool
		state   status.State
		message string
	}{
		{&plan.Plan{}, nil, false, status.InSync, ""},
		{&plan.Plan{Nodes: sick}, nil, false, status.Unhealthy, "n0: not Ready"},
		{nil, errors.New("no spec"), false, status.Error, "no spec"},
		{nil, errors.New("no answer"), true, status.Failed, "to try again"},
		{nil, errors.New("no answer"), true, status.Failed, "no answer"},
		{&plan.Plan{Steps: step}, errors.New("no gate"), false, status.Error, "no gate"},
		{&plan.Plan{Paused: "storage"}, nil, false, status.Paused, "paused (storage); to lift that"},
		{&plan.Plan{HeldBy: "r#1", Blockers: blockers}, policy.ErrBlocked, false, status.Held, "pull request: r#1"},
		{&plan.Plan{HeldBy: "r#1", Blockers: blockers}, policy.ErrBlocked, false, status.Held, "blocked: cni"},
		{&plan.Plan{Steps: step, Paused: "storage"}, policy.ErrPaused, true, status.Failed, "paused (storage)"},
		{&plan.Plan{Blockers: blockers}, policy.ErrBlocked, false, status.Blocked, "blocked: cni; n0: it changes"},
		{&plan.Plan{Steps: step}, policy.ErrWindow, false, status.Waiting, "no rollout window"},
		{&plan.Plan{Steps: step}, reconcile.ErrLocked, false, status.Waiting, "Lease"},
		{&plan.Plan{Steps: step, NeedsPerson: manual}, policy.ErrNeedsPerson, false, status.OutOfSync, "it is manual"},
		{&plan.Plan{Steps: drift, NeedsPerson: manual}, policy.ErrNeedsPerson, false, status.Drifted, "git: n0\nthe"},
		{&plan.Plan{Steps: step}, nil, false, status.OutOfSync, "steps remain"},
	} {
		state, message := stateOf(c.plan, runner.Record{}.Ended(c.err), c.failed)
		if state != c.state || !strings.Contains(message, c.message) {
			t.Errorf("%+v: got %s (%s), want %s (%s)", c.plan, state, message, c.state, c.message)
		}
	}
}
