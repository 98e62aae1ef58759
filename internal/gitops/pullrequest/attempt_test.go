package pullrequest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func wantTexts(t *testing.T, got string, want, unwanted []string) {
	t.Helper()
	for _, text := range want {
		if !strings.Contains(got, text) {
			t.Errorf("want %q in:\n%s", text, got)
		}
	}
	for _, text := range unwanted {
		if strings.Contains(got, text) {
			t.Errorf("want no %q in:\n%s", text, got)
		}
	}
}

func TestTheAppliedPlanStays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	number, head := w.propose("change", "shared.yaml", zone("one"))
	check(t, w.Approve(reviewer, number))
	check(t, w.ci(Job{PullRequest: number}))
	reviewed := w.await(number, "plan")

	w.ciCommand(operator, number, w.offered(reviewed)+" a", "rocket", "`a`: **applied**", "put a hold on `a`,")
	approved := w.await(number, "approved", "start", "one")
	if approved.ID != reviewed.ID {
		t.Error("the reviewed comment is not the one that stays")
	}
	// What nobody asked for is named, and does not stand in the way of the merge.
	if got := w.awaitStatus(head, "apply", "success").Description; got != "Not started on b; applied to a" {
		t.Errorf("the check says %q", got)
	}
	left := w.await(number, "plan", "a: no changes")

	must(w.Merge(number))(t)
	w.ciCommand(operator, number, "gitopsctl plan", "rocket")
	w.await(number, "replan")
	if w.await(number, "approved") != approved || w.await(number, "plan") != left {
		t.Errorf("a later plan took the place of an earlier one: %v", w.said(number, ""))
	}
}

func TestAPlanStaysWhenItsMergeReachesTheBranchFirst(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	number, _ := w.propose("change", "clusters/c/zone.yaml", zone("one"))
	check(t, w.ci(Job{PullRequest: number}))
	reviewed := w.await(number, "plan")
	w.push("main", "clusters/c/zone.yaml", zone("one"))
	check(t, w.ci(Job{PullRequest: number}))
	if got := w.await(number, "plan"); got != reviewed {
		t.Errorf("the plan became:\n%s", got.Body)
	}
}

func TestAnApplyThatIsCutOffAfterTheMergeHoldsNothing(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "github").serve(true)
	number, _ := c.approved("change", "clusters/c/zone.yaml", zone("one")+"sync: {policy: manual}\n")
	must(c.Merge(number))(t)
	c.fleet.onStep(func(ctx context.Context, _ string) error { <-ctx.Done(); return nil })
	cutOff := must(c.Comment(operator, number, c.offered(c.await(number, "merged", "gitopsctl apply"))))(t)
	c.await(number, fmt.Sprintf("reply %d ", cutOff), "**applying**")
	c.kill()
	c.start()
	// This engine keeps no history, so the reply's last report is all that is known.
	wantTexts(t, c.answer(number, cutOff, "confused", "### Interrupted"),
		[]string{"`c`: **interrupted**", "may have got further", "holds nothing"}, []string{"a hold on", "new plan"})
}

func TestUnlockSpeaksOfEachCluster(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	number, head := w.propose("change", "shared.yaml", zone("one"))
	w.fleet.with("a", func(s *fakeState) { s.heldBy, s.zones["agent"] = w.holder(number), "one" })
	w.fleet.with("b", func(s *fakeState) { s.heldBy = "platform/other#7" })
	w.ciCommand(operator, number, "gitopsctl unlock", "rocket",
		"`a`: **released**. Its plan back to `main` needs no person", "`b`: **held by another**. `platform/other#7`")
	if status, set := must(w.Statuses(head))(t)["gitopsctl/apply"]; set {
		t.Errorf("a head that was never applied has the check %v", status)
	}
}

func TestClosingPromisesNoWayBackThatIsBlocked(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	// The plan that leads to this zone is blocked, as a downgrade is.
	w.push("main", "clusters/c/zone.yaml", zone("risky"))
	number, _ := w.propose("change", "clusters/c/zone.yaml", zone("one"))
	check(t, w.Approve(reviewer, number))
	check(t, w.ci(Job{PullRequest: number}))
	w.ciCommand(operator, number, w.offered(w.await(number, "plan")), "rocket")
	check(t, w.Close(number))
	for range 2 {
		_ = w.ci(Job{PullRequest: number})
		w.await(number, "released", "`c`: **released**. It does not go back to `main`", "the hostname changes")
	}
	w.awaitCluster("c", "one", "")
}

func TestAReplyFitsAndCannotBeForged(t *testing.T) {
	a := attempt{Head: "1234", By: operator}
	for i := range 2000 {
		a.Outcomes = append(a.Outcomes, outcome{Cluster: fmt.Sprint("cluster-", i), Standing: standingApplied})
	}
	a.Outcomes[1500].Standing = standingFailed
	options := forge.Options{Kind: forge.GitHub, URL: "http://127.0.0.1", Repository: "a/b", Token: "token"}
	th := &thread{forge: must(forge.New(options))(t), self: hosting.Bot}
	failures := []plan.Failure{{
		Action: plan.Configure, Error: "it broke",
		Unwell: []plan.Component{{Log: strings.Split(strings.Repeat(strings.Repeat("x", 1999)+"\n", 60), "\n")}},
	}}
	body := a.reply(th, "main", failures, nil) + "\n\n" + marker("reply 1", a.note())
	wantTexts(t, body, []string{"`cluster-1500`: **failed**", "it broke"}, nil)
	if _, ok := th.attemptIn(forge.Comment{Author: hosting.Bot, Body: body}); !ok || len(body) > 65536 {
		t.Errorf("the reply takes %d bytes, and can be read back: %v", len(body), ok)
	}

	a.Outcomes[0].Standing = "@everyone"
	if _, ok := th.attemptIn(forge.Comment{Author: hosting.Bot, Body: marker("reply 1", a.note())}); ok {
		t.Error("a standing that is none of ours was read")
	}
}
