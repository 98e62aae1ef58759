package pullrequest

import (
	"context"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

func TestAPanicFailsOnlyItsOwnCluster(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "github").serve(true)
	c.fleet.with("a", func(s *fakeState) { s.panics = true })
	number, head := c.approved("change", "shared.yaml", zone("one"))
	c.await(number, "plan", "a: 1 blocker", "internal error", "b: 2 nodes change")
	c.awaitStatus(head, "plan", "failure")

	c.fleet.onStep(func(context.Context, string) error { panic(secretMarker) })
	c.refused(operator, number, "gitopsctl apply b", "**failed**", "`configure server`", "internal error")
	c.fleet.onStep(nil)
	c.carriedOut(operator, number, "gitopsctl apply b", "`b`: **applied**")
}

// panickyForge panics on one pull request's comments, and on the pull request of any merge.
type panickyForge struct {
	forge.Forge
	number int
}

func (f panickyForge) Comments(ctx context.Context, number int) ([]forge.Comment, error) {
	if number == f.number {
		panic(secretMarker)
	}
	return f.Forge.Comments(ctx, number)
}

func (panickyForge) MergedAs(context.Context, string) (forge.PullRequest, error) { panic(secretMarker) }

func TestAPanicFailsOnlyItsOwnPullRequestOrReport(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	cursed, _ := w.propose("first", "shared.yaml", zone("one"))
	fine, _ := w.propose("second", "shared.yaml", zone("two"))
	w.push("main", "clusters/c/zone.yaml", zone("three"))
	w.fleet.with("b", func(s *fakeState) { s.zones["agent"] = "meddled" })

	job := must(newCIRun(t.Context(), Job{Config: w.config, Sweep: true}, t.TempDir(), w.fleet.host(t)))(t)
	job.forge = panickyForge{job.forge, cursed}
	err := job.run(t.Context())
	if err == nil || strings.Count(err.Error(), "internal error") != 1 || strings.Contains(err.Error(), secretMarker) {
		t.Errorf("want the one pull request's error, got %v", err)
	}
	w.await(fine, "plan", "Plan ID")
	w.wantZone("b", "start")
	w.wantZone("c", "three")
}
