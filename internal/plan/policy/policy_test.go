package policy

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func TestDecide(t *testing.T) {
	var (
		step      = []plan.Step{{Target: "cp1"}}
		inWindow  = []plan.Step{{Target: "cp1", Window: true}}
		blockers  = []plan.Blocker{{Name: "quorum"}, {Name: "cidr"}, {Name: "quorum"}}
		manual    = []string{"sync.policy is manual"}
		opens     = time.Date(2026, 1, 10, 22, 0, 0, 0, time.UTC)
		sick      = []Earlier{{Name: "dev", Ready: true}, {Name: "test", Why: "is not healthy"}}
		person    = Circumstances{Attended: true}
		automatic = Circumstances{}
	)
	for name, c := range map[string]struct {
		plan          plan.Plan
		circumstances Circumstances
		verdict       Verdict
		cause         error
		text          string
	}{
		"a plain plan": {plan.Plan{Steps: step}, automatic, Run, nil, ""},
		"blocked": {
			plan.Plan{Steps: step, Blockers: blockers}, person, NeedsPerson, ErrBlocked, ": quorum, cidr",
		},
		"blocked and empty": {plan.Plan{Blockers: blockers}, automatic, NeedsPerson, ErrBlocked, ""},
		"nothing to do": {
			plan.Plan{Paused: "x", HeldBy: "r#1"}, Circumstances{FailedBefore: true, After: sick}, Run, nil, "",
		},

		"paused":              {plan.Plan{Steps: step, Paused: "storage"}, automatic, Wait, ErrPaused, "(storage)"},
		"paused for a person": {plan.Plan{Steps: step, Paused: "x"}, person, Wait, ErrPaused, ""},
		"a pause says where it is lifted": {
			plan.Plan{Name: "prod", Steps: step, Paused: "x"}, person, Wait, ErrPaused,
			`"gitopsctl resume prod" at a terminal`,
		},
		"held":              {plan.Plan{Steps: step, HeldBy: "r#1"}, person, Wait, ErrHeld, "r#1"},
		"held by the asker": {plan.Plan{Steps: step, HeldBy: "r#1"}, Circumstances{PullRequest: "r#1"}, Run, nil, ""},
		"held by another": {
			plan.Plan{Steps: step, HeldBy: "r#1"}, Circumstances{PullRequest: "r#2"}, Wait, ErrHeld, "",
		},
		"a hold overridden": {plan.Plan{Steps: step, HeldBy: "r#1"}, Circumstances{IgnoreHold: true}, Run, nil, ""},
		"a pause outlasts that": {
			plan.Plan{Steps: step, Paused: "x"}, Circumstances{IgnoreHold: true}, Wait, ErrPaused, "",
		},

		"manual": {
			plan.Plan{Steps: step, NeedsPerson: manual}, automatic, NeedsPerson, ErrNeedsPerson, "manual",
		},
		"manual, by person": {plan.Plan{Steps: step, NeedsPerson: manual}, person, Run, nil, ""},
		"failed before": {
			plan.Plan{Steps: step}, Circumstances{FailedBefore: true}, NeedsPerson, ErrFailedBefore, "revert",
		},
		"a person retries": {plan.Plan{Steps: step}, Circumstances{Attended: true, FailedBefore: true}, Run, nil, ""},
		"a failure that the plan lists too": {
			plan.Plan{Steps: step, NeedsPerson: []string{"failed"}}, Circumstances{FailedBefore: true},
			NeedsPerson, ErrFailedBefore, "empty commit",
		},
		"a failure is no mere wait": {
			plan.Plan{Steps: inWindow, NotBefore: opens}, Circumstances{FailedBefore: true, After: sick},
			NeedsPerson, ErrFailedBefore, "",
		},

		"a closed window": {plan.Plan{Steps: inWindow, NotBefore: opens}, person, Wait, ErrWindow, "2026-01-10 22:00"},
		"an open window":  {plan.Plan{Steps: inWindow}, automatic, Run, nil, ""},
		"a later step's window": {
			plan.Plan{Steps: slices.Concat(step, inWindow), NotBefore: opens}, automatic, Run, nil, "",
		},

		"overtaken": {plan.Plan{Steps: step}, Circumstances{Overtaken: true, After: sick}, Wait, ErrOvertaken, ""},
		"unfetched": {plan.Plan{Steps: step}, Circumstances{Unfetched: "5f0c"}, Wait, ErrUnfetched, "is at 5f0c"},

		"after a sick cluster": {
			plan.Plan{Steps: step}, Circumstances{After: sick}, Wait, ErrAfter,
			"waiting for test, which is not healthy",
		},
		"after a ready one":      {plan.Plan{Steps: step}, Circumstances{After: sick[:1]}, Run, nil, ""},
		"after an unknown one":   {plan.Plan{Steps: step}, Circumstances{After: []Earlier{{}}}, Wait, ErrAfter, ""},
		"a person need not wait": {plan.Plan{Steps: step}, Circumstances{Attended: true, After: sick}, Run, nil, ""},
	} {
		got := Decide(&c.plan, c.circumstances)
		if got.Verdict != c.verdict || !errors.Is(got.Reason, c.cause) {
			t.Errorf("%s: got %d (%v), want %d (%v)", name, got.Verdict, got.Reason, c.verdict, c.cause)
		} else if c.text != "" && !strings.Contains(got.Reason.Error(), c.text) {
			t.Errorf("%s: %q lacks %q", name, got.Reason, c.text)
		}
	}
}

func TestReasonsListsAllEvenWithoutSteps(t *testing.T) {
	got := Reasons(&plan.Plan{Paused: "x", HeldBy: "r#1"}, Circumstances{FailedBefore: true})
	if !slices.EqualFunc(got, []error{ErrPaused, ErrHeld, ErrFailedBefore}, errors.Is) {
		t.Errorf("got %v", got)
	}
}

func TestAFailedRolloutIsOneReason(t *testing.T) {
	for _, c := range []struct {
		sync         Sync
		failedBefore bool
		want         []error
	}{
		{Sync{}, true, []error{ErrFailedBefore}},
		{Sync{Manual: true}, true, []error{ErrFailedBefore, ErrNeedsPerson}},
		// The engine knows of the failure from the plan alone.
		{Sync{}, false, []error{ErrNeedsPerson}},
	} {
		p := &plan.Plan{Steps: []plan.Step{{}}, Revision: "a", FailedRevision: "a"}
		p.NeedsPerson = ForPerson(p, c.sync)
		got := Reasons(p, Circumstances{FailedBefore: c.failedBefore})
		if !slices.EqualFunc(got, c.want, errors.Is) || strings.Count(errors.Join(got...).Error(), "has failed") != 1 {
			t.Errorf("%+v: got %q", c, got)
		}
		if !slices.Equal(p.NeedsPerson, ForPerson(p, c.sync)) {
			t.Errorf("%+v: the plan now says %q", c, p.NeedsPerson)
		}
	}
}

func TestReadiness(t *testing.T) {
	node := func(state string, healthy bool) []plan.Node {
		return []plan.Node{{Name: "cp1", State: state, InSync: true, Healthy: healthy, Problem: "no etcd"}}
	}
	for _, c := range []struct {
		plan *plan.Plan
		why  string
	}{
		{nil, "cannot be planned"},
		{&plan.Plan{Nodes: node("present", true)}, ""},
		{&plan.Plan{Nodes: node("absent", false)}, ""},
		{&plan.Plan{Nodes: node("present", false)}, "is not healthy: cp1: no etcd"},
		{&plan.Plan{Steps: []plan.Step{{}}}, "is not in sync"},
		{&plan.Plan{FailedRevision: "a"}, "has a failed rollout"},
	} {
		if got := Readiness("test", c.plan); got != (Earlier{Name: "test", Ready: c.why == "", Why: c.why}) {
			t.Errorf("got %+v, want %q", got, c.why)
		}
	}
}

func TestForPerson(t *testing.T) {
	drifted := []plan.Step{{Target: "cp1", Drift: true}, {Target: "cp1", Drift: true}}
	for name, c := range map[string]struct {
		plan plan.Plan
		sync Sync
		want string
	}{
		"automatic":         {plan.Plan{Steps: []plan.Step{{}}}, Sync{}, ""},
		"manual":            {plan.Plan{Steps: []plan.Step{{}}}, Sync{Manual: true}, "manual"},
		"manual and empty":  {plan.Plan{}, Sync{Manual: true}, ""},
		"drift is reported": {plan.Plan{Steps: drifted}, Sync{}, "cp1 was changed outside git"},
		"drift is mended":   {plan.Plan{Steps: drifted}, Sync{CorrectDrift: true}, ""},
		"this one failed":   {plan.Plan{Steps: []plan.Step{{}}, Revision: "a", FailedRevision: "a"}, Sync{}, "failed"},
		"another failed":    {plan.Plan{Steps: []plan.Step{{}}, Revision: "b", FailedRevision: "a"}, Sync{}, ""},
	} {
		got := ForPerson(&c.plan, c.sync)
		if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLossesWithOneReasonGiveItOnce(t *testing.T) {
	var losses []plan.Loss
	for _, node := range []string{"a", "b", "a", "c", "d"} {
		losses = append(losses, plan.Loss{Target: node, Why: "no baseline"}, plan.Loss{Target: "zfs", Why: "gone"})
	}
	if got := lossReason(losses); got != "a revert cannot give back a, b, c, and 1 more (no baseline), zfs (gone)" {
		t.Error(got)
	}
}
