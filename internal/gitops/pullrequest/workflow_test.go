package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// TestWorkflow is the one suite that every forge passes, by webhooks alone or by polling alone.
// Gitea's webhooks are left to e2e, since each push to it costs seconds.
func TestWorkflow(t *testing.T) {
	t.Parallel()
	for _, name := range []string{
		"gitea/polling", "github/webhooks", "github-app/polling", "gitlab/webhooks", "gitlab/polling",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kind, mode, _ := strings.Cut(name, "/")
			c := newWorld(t, kind).serve(mode == "webhooks")
			first := c.reviewAndApply()
			second := c.contend(first)
			c.mergeAfterApply(first)
			c.restartAndClose(second)
			c.outsiderAndApplyOnMerge()
		})
	}
}

// reviewAndApply leaves a pull request applied to a and b, and holding them.
func (c *testController) reviewAndApply() int {
	number, head := c.propose("first", "shared.yaml", zone("one"))
	shown := c.await(number, "plan", report.ShortCommit(head), "one", "server", "agent")
	if status := c.awaitStatus(head, "plan", "success"); !strings.HasPrefix(status.URL,
		"https://status.example.test/") {
		c.t.Errorf("the status links to %q", status.URL)
	}
	check(c.t, c.Approve(reviewer, number))

	head = c.push("first", "shared.yaml", zone("two"))
	again := c.await(number, "plan", report.ShortCommit(head), "two")
	if again.ID != shown.ID {
		c.t.Error("the comment was not edited in place")
	}
	check(c.t, c.Approve(stranger, number))
	c.refused(operator, number, c.offered(shown), "stale", "0 of the 1 approvals")
	c.refused(stranger, number, "gitopsctl apply", "`stranger` is not allowed to apply", "0 of the 1 approvals")
	if steps := c.fleet.state("a").steps; steps != 0 {
		c.t.Fatalf("refused commands took %d steps", steps)
	}

	check(c.t, c.Approve(reviewer, number))
	c.carriedOut(operator, number, c.offered(again), "`a`: **applied**", "`b`: **applied**")
	c.awaitStatus(head, "apply", "success")
	c.awaitCluster("a", "two", c.holder(number))
	c.awaitCluster("b", "two", c.holder(number))
	if kept := c.kept.Load(); kept != 2 || c.live.Load() == 0 {
		c.t.Errorf("the host got %d records of two rollouts, and %d while they ran", kept, c.live.Load())
	}
	if c.fleet.state("c").opened > 0 {
		c.t.Error("a cluster that is not affected was contacted")
	}
	return number
}

// contend opens a second pull request for a cluster that is held.
func (c *testController) contend(holder int) (number int) {
	number, head := c.propose("second", "clusters/a/cluster.yaml", spec("a", 1)+zone("three"))
	c.await(number, "plan", report.ShortCommit(head))
	check(c.t, c.Approve(reviewer, number))
	c.refused(operator, number, "gitopsctl apply", "is held by a pull request: "+c.holder(holder), "gitopsctl unlock")
	return number
}

func (c *testController) mergeAfterApply(number int) {
	merge := must(c.Merge(number))(c.t)
	c.awaitCluster("a", "two", "")
	c.awaitCluster("b", "two", "")
	c.await(number, "merged", "`a`: **applied**", "`b`: **applied**", report.ShortCommit(merge))
	if steps := c.fleet.state("a").steps; steps != 2 {
		c.t.Errorf("want each of two nodes changed once, got %d steps", steps)
	}
	c.await(number+1, "plan", "at `"+report.ShortCommit(merge))
}

// restartAndClose kills the controller in the middle of an apply, and then abandons the pull request.
func (c *testController) restartAndClose(number int) {
	c.fleet.onStep(func(ctx context.Context, node string) error {
		if node == "agent" {
			<-ctx.Done()
		}
		return nil
	})
	cutOff := must(c.Comment(reviewer, number, c.offered(c.await(number, "plan"))))(c.t)
	c.await(number, fmt.Sprintf("reply %d ", cutOff), "**applying**", "step 2/2, `configure agent`")
	c.kill()
	c.fleet.onStep(nil)
	missed := must(c.Comment(stranger, number, "gitopsctl help"))(c.t)
	c.start()
	c.answer(number, cutOff, "confused", "Interrupted")
	c.answer(number, missed, "rocket", "Commands")
	c.awaitCluster("a", "two", c.holder(number))

	c.carriedOut(reviewer, number, "gitopsctl apply a", "finished 1 of 1 step.")
	c.awaitCluster("a", "three", c.holder(number))
	check(c.t, c.Close(number))
	c.awaitCluster("a", "two", "")
	c.await(number, "released", "`a`")
	if steps := c.fleet.state("a").steps; steps != 6 {
		c.t.Errorf("want three changes of two nodes, got %d steps", steps)
	}
}

func (c *testController) outsiderAndApplyOnMerge() {
	// Being listed does not help: the head is no branch of the repository.
	head := c.commit("outside", map[string]string{"clusters/c/zone.yaml": zone("four")})
	number := must(c.OpenFromOutside(reviewer, c.clone, "outside"))(c.t)
	c.await(number, "plan", "offline diff", "four", "from outside")
	c.awaitStatus(head, "plan", "success")
	c.refused(stranger, number, "gitopsctl plan", "not allowed to plan")
	if c.fleet.state("c").opened > 0 {
		c.t.Fatal("a cluster was contacted before a listed user asked")
	}
	c.carriedOut(operator, number, "gitopsctl plan")
	c.await(number, "plan", "Plan ID")

	merge := must(c.Merge(number))(c.t)
	c.await(number, "merged", "`c`: **applied**", "2 of 2 steps")
	c.awaitStatus(merge, "apply", "success")
	c.awaitCluster("c", "four", "")
}

// approved opens an approved pull request, and waits for its plan.
func (c *testController) approved(branch, file, content string) (number int, head string) {
	number, head = c.propose(branch, file, content)
	check(c.t, c.Approve(reviewer, number))
	c.await(number, "plan", report.ShortCommit(head))
	return number, head
}

func TestApplyRefusesWhateverMoved(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "github").serve(true)
	number, _ := c.approved("change", "clusters/c/zone.yaml", zone("one"))

	c.fleet.with("c", func(s *fakeState) { s.zones["server"] = "meddled" })
	c.refused(operator, number, "gitopsctl apply", "live state has moved")
	c.await(number, "plan", "meddled")

	base := c.push("main", "README.md", "Nothing that a cluster reads.")
	c.refused(operator, number, "gitopsctl apply", "`main` has moved")
	c.await(number, "plan", report.ShortCommit(base))

	// A command that was written before the plan was shown cannot have meant it.
	c.kill()
	c.push("change", "clusters/c/zone.yaml", zone("unread"))
	check(t, c.Approve(reviewer, number))
	early, earlyToo := must(c.Comment(operator, number, "gitopsctl apply"))(t),
		must(c.Comment(operator, number, "gitopsctl apply"))(t)
	c.start()
	c.answer(number, early, "confused", "head has moved")
	c.answer(number, earlyToo, "confused", "replaced after the command")
	if steps := c.fleet.state("c").steps; steps != 0 {
		t.Errorf("%d steps were taken", steps)
	}
}

func TestPlanIsOfTheMerge(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "gitlab").serve(true)
	number, head := c.approved("change", "clusters/a/cluster.yaml", "# A comment.\n"+spec("a", 1))
	base := c.push("main", "shared.yaml", zone("merged-meanwhile"))
	c.awaitCluster("a", "merged-meanwhile", "")
	c.carriedOut(operator, number, "gitopsctl plan")
	if body := c.await(number, "plan", report.ShortCommit(base)).Body; strings.Contains(body, "start") {
		t.Errorf("the plan undoes what was merged meanwhile:\n%s", body)
	}

	c.push("main", "clusters/a/cluster.yaml", spec("a", 1)+"# Another.\n")
	c.await(number, "plan", "Update this branch", "clusters/a/cluster.yaml")
	c.awaitStatus(head, "plan", "failure")

	quiet, head := c.propose("docs", "README.md", "No cluster reads this.")
	c.awaitStatus(head, "plan", "success")
	if comments := c.said(quiet, ""); len(comments) > 0 {
		t.Errorf("a pull request that affects no cluster got %v", comments)
	}
}

func TestFlagsFailureAndUnlock(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "github").serve(true)
	number, _ := c.approved("change", "shared.yaml", zone("risky"))
	c.refused(operator, number, "gitopsctl apply a nowhere", "`nowhere`")
	c.refused(operator, number, "gitopsctl apply a", "--allow hostname")
	c.carriedOut(operator, number, "gitopsctl apply a --allow hostname", "`a`: **applied**")
	c.awaitCluster("b", "start", "")
	c.refused(stranger, number, "gitopsctl unlock", "not allowed to unlock")
	c.carriedOut(operator, number, "gitopsctl unlock", "Unlocked")
	c.awaitCluster("a", "start", "")

	head := c.push("change", "shared.yaml", zone("unfounded"))
	c.await(number, "plan", report.ShortCommit(head))
	check(t, c.Approve(reviewer, number))
	c.refused(operator, number, "gitopsctl apply", "add `--bootstrap`")
	c.fleet.onStep(func(_ context.Context, node string) error {
		return map[string]error{"agent": errors.New("the node hangs")}[node]
	})
	c.refused(operator, number, "gitopsctl apply --bootstrap",
		"`a`: **failed**", "step 2/2, `configure agent`", "the node hangs",
		"`b`: **not started**", "the apply stopped at a")
	c.awaitStatus(head, "apply", "failure")
	c.carriedOut(operator, number, "gitopsctl unlock", "`a`: **released**", "`b`: **not held**")
	got := c.awaitStatus(head, "apply", "failure").Description
	if got != "Failed on a; not started on b; since unlocked: a" {
		t.Errorf("the check says %q", got)
	}
}

func TestMergedPullRequestWaitsForAPerson(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "gitlab").serve(true)
	number, _ := c.approved("change", "clusters/c/zone.yaml", zone("one")+"sync: {policy: manual}\n")
	merge := must(c.Merge(number))(t)
	report := c.await(number, "merged", "**waiting**", "manual")
	c.awaitStatus(merge, "apply", "pending")
	c.refused(stranger, number, c.offered(report), "not allowed")
	c.carriedOut(operator, number, c.offered(report), "`c`: **applied**")
	c.awaitCluster("c", "one", "")
	c.awaitStatus(merge, "apply", "success")
}
