package pullrequest

import (
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func TestAdviceFitsThePlan(t *testing.T) {
	steps := []plan.Step{{Action: plan.Configure}}
	plain := plan.Plan{Name: "a", ID: "1", Steps: steps}
	with := func(change func(*plan.Plan)) *plan.Plan {
		p := plain
		p.Name = "b"
		change(&p)
		return &p
	}
	blocked := with(func(p *plan.Plan) { p.Blockers = []plan.Blocker{{Name: "hostname"}} })
	manual := with(func(p *plan.Plan) { p.NeedsPerson = []string{"sync.policy is manual"} })
	const byComment = "comment `gitopsctl apply --plan ID`."
	for name, c := range map[string]struct {
		plans  []*plan.Plan
		allow  []string
		nobody bool
		want   string
	}{
		"plain":      {plans: []*plan.Plan{&plain}, want: "To apply it, merge this pull request, or " + byComment},
		"no changes": {plans: []*plan.Plan{{Name: "a", ID: "1"}}},
		"blocked":    {plans: []*plan.Plan{blocked}, want: "A merge alone does not apply it."},
		"manual":     {plans: []*plan.Plan{manual}, want: "A merge alone does not apply it. To apply it, " + byComment},
		"one of two blocked": {
			plans: []*plan.Plan{&plain, blocked},
			want:  "A merge alone does not apply it to `b`. To apply it to `a`, comment `gitopsctl apply a --plan ID`.",
		},
		"allowed by a flag": {
			plans: []*plan.Plan{&plain}, allow: []string{"hostname"},
			want: "A merge alone does not apply it. To apply it, comment `gitopsctl apply --allow hostname --plan ID`.",
		},
		"paused": {
			plans: []*plan.Plan{with(func(p *plan.Plan) { p.Paused = "for now" })},
			want: "The rollout of `b` has to wait, as the notes say. " +
				"To apply it after that, merge this pull request, or " + byComment,
		},
		"held by itself": {
			plans: []*plan.Plan{with(func(p *plan.Plan) { p.HeldBy = "fleet#1" })},
			want:  "To apply it, merge this pull request, or " + byComment,
		},
		"new": {
			plans: []*plan.Plan{with(func(p *plan.Plan) { p.Blockers = []plan.Blocker{{Name: "bootstrap"}} })},
			want: "A merge alone does not apply it. " +
				"For the plan that founds a new cluster, comment `gitopsctl plan b --bootstrap`.",
		},
		"nobody may": {
			plans: []*plan.Plan{&plain}, nobody: true,
			want: "To apply it, merge this pull request. The policy lets nobody apply by comment.",
		},
		"manual, and nobody may": {
			plans: []*plan.Plan{manual}, nobody: true,
			want: "A merge alone does not apply it. The policy lets nobody apply by comment. " +
				"After the merge, run `gitopsctl apply` in a terminal.",
		},
	} {
		r := &review{
			proposal: &proposal{pr: forge.PullRequest{State: forge.Open}},
			plans:    c.plans, asked: command{allow: c.allow},
		}
		if !c.nobody {
			r.policy.Apply = []string{operator}
		}
		if got := r.advice("fleet#1", "ID"); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}

	offline := &review{proposal: &proposal{}, plans: []*plan.Plan{blocked}}
	if got := offline.footer("fleet#1", ""); !strings.HasSuffix(got, "A merge alone does not apply it.") {
		t.Errorf("a blocked offline diff ends in %q", got)
	}
}
