package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const (
	zoneOfC    = "clusters/c/zone.yaml"
	kubeletLog = "unknown flag: --no-such-flag"
)

// mergeStory takes pull requests through their merge. Each look at the fleet is a process of its own.
type mergeStory struct {
	*world
	// runs are the clusters' histories, newest first.
	runs map[string][]plan.Run
	// broken names the cluster whose steps fail.
	broken string
	// byHand holds the pull requests that were squashed or rebased, by their last commit.
	byHand map[string]forge.PullRequest
	calls  atomic.Int32
	output strings.Builder
}

func newMergeStory(t *testing.T) *mergeStory {
	t.Parallel()
	s := &mergeStory{
		world: newWorld(t, "github"), runs: map[string][]plan.Run{}, byHand: map[string]forge.PullRequest{},
	}
	for _, name := range []string{"a", "b", "c"} {
		start := s.git("rev-parse", "main")
		s.fleet.with(name, func(state *fakeState) { state.applied = start })
	}
	return s
}

// historied is the fake engine with a history and with failure reports.
type historied struct {
	runner.Engine
	story *mergeStory
	name  string
}

func (e historied) Apply(ctx context.Context, r reconcile.Request) (*plan.Result, error) {
	if e.story.broken == e.name {
		e.story.fleet.onStep(func(context.Context, string) error { return errors.New("the kubelet is down") })
		defer e.story.fleet.onStep(nil)
	}
	result, err := e.Engine.Apply(ctx, r)
	if slices.Contains(result.Outcomes, plan.Failed) && ctx.Err() == nil {
		result.Failures = []plan.Failure{{
			Action: plan.Configure, Target: "server", Error: err.Error(),
			Unwell: []plan.Component{{Node: "server", Name: "kubelet", Log: []string{kubeletLog, "::error::x"}}},
			Next:   []plan.NextStep{{Text: "Take it back", Command: "git revert it"}},
		}}
		result.Run.Failures = result.Failures
	}
	if !result.Run.Started.IsZero() {
		e.story.runs[e.name] = slices.Insert(e.story.runs[e.name], 0, result.Run)
	}
	return result, err
}

func (e historied) Runs(context.Context, ...plan.Run) (plan.Runs, error) {
	return plan.Runs{List: e.story.runs[e.name]}, nil
}

// storyForge counts the calls that reports make, and knows of the merges that were made by hand.
type storyForge struct {
	forge.Forge
	story *mergeStory
}

func (f storyForge) MergedAs(ctx context.Context, commit string) (forge.PullRequest, error) {
	f.story.calls.Add(1)
	if pr, ok := f.story.byHand[commit]; ok {
		return pr, nil
	}
	return f.Forge.MergedAs(ctx, commit)
}

func (f storyForge) Comments(ctx context.Context, number int) ([]forge.Comment, error) {
	f.story.calls.Add(1)
	return f.Forge.Comments(ctx, number)
}

// process starts one that knows nothing. Its reports wait for Flush.
func (s *mergeStory) process() *ciRun {
	host := s.fleet.host(s.t)
	host.Log = slog.New(slog.NewTextHandler(io.MultiWriter(s.t.Output(), &s.output), nil))
	host.Runner.Log = host.Log
	host.Runner.Open = func(c *clusters.Cluster, guard download.Guard) (runner.Engine, error) {
		engine, err := s.fleet.open(c, guard)
		return historied{engine, s, c.Folder}, err
	}
	c := must(newCIRun(s.t.Context(), Job{Config: s.config, Output: &s.output}, s.t.TempDir(), host))(s.t)
	c.forge = storyForge{c.forge, s}
	return c
}

func (s *mergeStory) tip(c *ciRun) *runner.Revision {
	return must(runner.ReadRevision(c.host.Repo, must(c.host.Tip(s.t.Context()))(s.t)))(s.t)
}

// lookWith runs the branch on some clusters, and reports.
func (s *mergeStory) lookWith(c *ciRun, names ...string) (err error) {
	for _, name := range names {
		err = errors.Join(err, c.applyCluster(s.t.Context(), s.tip(c), name, true))
	}
	c.Flush(s.t.Context())
	return err
}

func (s *mergeStory) look(names ...string) { _ = s.lookWith(s.process(), names...) }

// atTerminal applies a commit as a person would, and tells no pull request.
func (s *mergeStory) atTerminal(ref, name string) {
	c := s.process()
	at := must(runner.ReadRevision(c.host.Repo, must(c.host.Repo.Fetch(s.t.Context(), "refs/heads/"+ref))(s.t)))(s.t)
	request := at.Request()
	request.By.Via = plan.ViaTerminal
	cluster := c.cluster(at.Tree, name, branchTrust)
	defer cluster.Close()
	cluster.ApplyAsked(s.t.Context(), at, request, func(runner.Record) {})
}

type mergedPR struct {
	number int
	commit string
}

func (m mergedPR) short() string { return report.ShortCommit(m.commit) }

func (s *mergeStory) merge(file, content string) mergedPR {
	number, _ := s.propose("change"+digest(s.git("rev-parse", "main")), file, content)
	return s.mergeOpen(number)
}

// mergeOpen also makes in the clone the commit that the forge has made.
func (s *mergeStory) mergeOpen(number int) mergedPR {
	m := mergedPR{number, must(s.Merge(number))(s.t)}
	user, password, err := s.config.GitCredentials()(s.t.Context())
	check(s.t, err)
	s.git("switch", "main")
	s.git("pull", "--ff-only", strings.Replace(s.Access().CloneURL, "://", "://"+user+":"+password+"@", 1), "main")
	return m
}

// mergedByHand pushes the clone's main, as the merge of a pull request.
func (s *mergeStory) mergedByHand(number int) mergedPR {
	pr := must(s.process().forge.PullRequest(s.t.Context(), number))(s.t)
	pr.State, pr.MergeCommit = forge.Merged, s.git("rev-parse", "main")
	s.byHand[pr.MergeCommit] = pr
	check(s.t, s.Push(s.clone, "main"))
	return mergedPR{number, pr.MergeCommit}
}

// want checks a merged pull request's one report and its check. A text that starts with "!" must be missing.
func (s *mergeStory) want(m mergedPR, status string, texts ...string) string {
	s.t.Helper()
	comments := s.said(m.number, mergedSubject)
	if len(comments) != 1 {
		s.t.Fatalf("pull request %d has %d reports: %v", m.number, len(comments), comments)
	}
	for _, text := range texts {
		if text, missing := strings.CutPrefix(text, "!"); strings.Contains(comments[0].Body, text) == missing {
			s.t.Fatalf("missing is to be %t for %q in:\n%s", missing, text, comments[0].Body)
		}
	}
	if got := must(s.Statuses(m.commit))(s.t)["gitopsctl/apply"]; got.State+": "+got.Description != status {
		s.t.Fatalf("the check is %+v, want %s, with:\n%s", got, status, comments[0].Body)
	}
	return comments[0].Body
}

func TestAFailedPullRequestStaysFailedAfterItsRevert(t *testing.T) {
	s := newMergeStory(t)
	bad := s.merge("shared.yaml", zone("bad"))
	s.broken = "a"
	s.look("a")
	s.want(bad, "failure: Failed on a; not started on b",
		"`a`: **failed**", "step 1/2", "`b`: **not started**", "the kubelet is down", "!"+kubeletLog)
	s.look("b", "a")
	s.want(bad, "failure: Failed on a; applied to b", "`a`: **failed**", "`b`: **applied**", "!gitopsctl apply a")

	s.broken = ""
	revert := s.merge("shared.yaml", zone("start"))
	s.look("a", "b")
	s.want(revert, "success: Applied to b; no changes on a")
	said := s.want(bad, "failure: Failed on a; reverted on b",
		"`a`: **failed**", "`b`: **reverted**", "Reverted by `"+revert.short(), "the kubelet is down")

	again := s.merge("shared.yaml", zone("bad"))
	s.look("a", "b")
	s.want(again, "success: Applied to a, b")
	s.want(revert, "success: Reverted on a, b", "Reverted by `"+again.short())
	s.want(bad, "failure: Failed on a; reverted on b", said)
}

func TestAnotherPullRequestsApplyEndsAFailure(t *testing.T) {
	s := newMergeStory(t)
	other, _ := s.propose("other", "clusters/a/cluster.yaml", "# A comment.\n"+spec("a", 1))
	failed := s.merge("shared.yaml", zone("one"))
	s.broken = "a"
	s.look("a", "b")
	s.want(failed, "failure: Failed on a; applied to b")

	s.broken = ""
	check(t, s.Approve(reviewer, other))
	check(t, s.process().sync(t.Context(), other))
	must(s.Comment(operator, other, s.offered(s.await(other, "plan"))))(t)
	check(t, s.process().sync(t.Context(), other))
	s.mergeOpen(other)
	s.look("a")
	s.want(failed, "success: Applied to a, b", "`a`: **applied**. It failed first")
}

func TestWhatFollowsAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		then   func(*mergeStory)
		status string
		texts  []string
	}{
		"an empty commit": {
			func(s *mergeStory) { s.commit("main", nil); check(s.t, s.Push(s.clone, "main")) },
			"success: Applied to c", []string{"**applied**. It failed first"},
		},
		"a person at a terminal": {
			func(s *mergeStory) { s.atTerminal("main", "c") },
			"success: Applied to c", []string{"**applied**. It failed first", "at a terminal finished 2 of 2"},
		},
		"a fix elsewhere": {
			func(s *mergeStory) { s.merge("clusters/c/cluster.yaml", spec("c", 4)) },
			"success: Applied to c", []string{"**applied**. It failed first", "!Reverted"},
		},
		"a fix of its own line": {
			func(s *mergeStory) { s.merge(zoneOfC, zone("good")) },
			"failure: Failed on c", []string{"**failed**", "has overridden", "!Reverted"},
		},
		"an override in another file": {
			func(s *mergeStory) { s.merge("clusters/c/cluster.yaml", spec("c", 3)+zone("start")) },
			"failure: Failed on c", []string{"**failed**", "found nothing to do"},
		},
		"an override in another file, with steps of its own": {
			func(s *mergeStory) { s.merge("clusters/c/cluster.yaml", spec("c", 3)+zone("good")) },
			"failure: Failed on c", []string{"**failed**", "has overridden", "!**applied**"},
		},
		"a revert that is applied before its merge": {
			func(s *mergeStory) {
				s.push("revert", zoneOfC, zone("start"))
				s.atTerminal("revert", "c")
				s.broken = "c"
			},
			"failure: Failed on c", []string{"**failed**"},
		},
		"a revert that a terminal applies": {
			func(s *mergeStory) { s.push("main", zoneOfC, zone("start")); s.atTerminal("main", "c") },
			"failure: Failed on c", []string{"**failed**", "Reverted by"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newMergeStory(t)
			bad, lasting := s.merge(zoneOfC, zone("bad")), s.process()
			s.broken = "c"
			_ = s.lookWith(lasting, "c")
			s.broken = ""
			c.then(s)
			// A controller that has lasted remembers what it said, and any other process reads it.
			if len(name)%2 == 0 {
				lasting = s.process()
			}
			_ = s.lookWith(lasting, "c")
			s.want(bad, c.status, append(c.texts, "the kubelet is down")...)
		})
	}
}

func TestAChangeThatAnotherFileOverridesBeforeItRunsIsSuperseded(t *testing.T) {
	s := newMergeStory(t)
	first := s.merge(zoneOfC, zone("one"))
	second := s.merge("clusters/c/cluster.yaml", spec("c", 3)+zone("two"))
	s.look("c")
	s.want(first, "success: Superseded on c", "`"+second.short()+"` has overridden")
	s.want(second, "success: Applied to c")
}

func TestWhatOverridesAChange(t *testing.T) {
	step := func(target, before, after string) []plan.Step {
		return []plan.Step{{Target: target, Changes: []plan.Change{plan.NewChange("a.b", before, after)}}}
	}
	for _, c := range []struct {
		made, later []plan.Step
		want        bool
	}{
		{step("cp1", "1", "2"), step("cp1", "2", "3"), true},
		{step("cp1", "1", "2"), step("cp2", "1", "3"), false},
		{step("cp1", "[a]", "[a, b]"), step("cp1", "[a, b]", "[b, c]"), false},
		{step("cp1", "[a]", "[a, b]"), step("cp1", "[a, b]", "[a]"), true},
		{step("cp1", "on", ""), step("cp1", "", "on"), true},
	} {
		if got := overrides(c.later, c.made); got != c.want {
			t.Errorf("%v, then %v: got %t", c.made[0].Changes, c.later[0].Changes, got)
		}
	}
}

func TestAReportAdvisesOnlyUntilItsClusterIsBackInSync(t *testing.T) {
	for sick, says := range map[bool]string{false: "with every node healthy", true: "but not every node was healthy"} {
		t.Run(says, func(t *testing.T) {
			s := newMergeStory(t)
			check(t, s.SetVisibility(hosting.Private))
			bad := s.merge(zoneOfC, zone("bad"))
			s.broken = "c"
			s.look("c")
			s.want(bad, "failure: Failed on c", "git revert it", "!has since")

			s.broken = ""
			s.fleet.with("c", func(state *fakeState) { state.zones["server"], state.paused = "bad", "storage" })
			revert, lasting := s.merge(zoneOfC, zone("start")), s.process()
			_ = s.lookWith(lasting, "c")
			s.want(bad, "failure: Failed on c", "Reverted by", "git revert it", "has yet to finish", "!has since")

			s.fleet.with("c", func(state *fakeState) { state.sick, state.paused = sick, "" })
			if sick {
				s.atTerminal("main", "c")
				check(t, s.SetVisibility(hosting.Public))
			}
			_ = s.lookWith(lasting, "c")
			s.want(bad, "failure: Failed on c", "the kubelet is down", "!git revert it", "!has yet to finish",
				"has since taken `"+revert.short()+"`, "+says)
		})
	}
}

func TestThePlanThatWaitedOutlastsARunAtATerminalThatDidNotFinish(t *testing.T) {
	const manual = "sync: {policy: manual}\n"
	for name, run := range map[string]plan.Run{
		"killed":  {Result: plan.RunInterrupted, Lost: true},
		"in part": {Result: plan.RunSucceeded, Partial: true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newMergeStory(t)
			m := s.merge(zoneOfC, zone("one")+manual)
			s.look("c")
			run.Commit.Hash, run.Started, run.By.Via = m.commit, time.Now(), plan.ViaTerminal
			run.Steps = []plan.RunStep{{Action: plan.Configure, Target: "server", Outcome: plan.Done}}
			s.runs["c"] = []plan.Run{run}
			s.fleet.with("c", func(state *fakeState) { state.zones["server"] = "one" })
			s.look("c")
			s.want(m, "pending: Waiting on c", "An earlier run began", "as it waited", "what was left of the plan",
				"comment `gitopsctl apply c --plan")
		})
	}
}

func TestARebootOrARestoreIsNoRunOfAChange(t *testing.T) {
	s := newMergeStory(t)
	bad := s.merge(zoneOfC, zone("bad"))
	s.broken = "c"
	s.atTerminal("main", "c")
	for _, actions := range [][]plan.Action{{plan.Reboot}, {plan.Restore, plan.Unlock}} {
		run := plan.Run{Started: time.Now(), Result: plan.RunFailed, Partial: true}
		run.Commit.Hash = bad.commit
		for _, action := range actions {
			run.Steps = append(run.Steps, plan.RunStep{Action: action, Target: "agent", Outcome: plan.Failed})
		}
		s.runs["c"] = slices.Insert(s.runs["c"], 0, run)
	}
	s.look("c")
	s.want(bad, "failure: Failed on c", "step 1/2, `configure server`")
}

func TestAFailureThatNobodyReportedIsFoundInTheCluster(t *testing.T) {
	s := newMergeStory(t)
	bad := s.merge(zoneOfC, zone("bad"))
	s.broken = "c"
	s.atTerminal("main", "c")
	s.broken = ""
	s.merge(zoneOfC, zone("start"))
	s.look("c")
	s.want(bad, "failure: Failed on c", "at a terminal failed at step 1/2", "the kubelet is down", "Reverted by")
}

func TestOfTwoPullRequestsInOneRunOneIsRevertedBeforeIt(t *testing.T) {
	s := newMergeStory(t)
	first := s.merge(zoneOfC, zone("start")+"labels: {tier: one}\n")
	second := s.merge(zoneOfC, zone("two")+"labels: {tier: one}\n")
	revert := s.merge(zoneOfC, zone("two"))
	s.look("c")
	s.want(first, "success: Reverted on c", "Reverted by `"+revert.short()+"` before it was rolled out", "!applied")
	s.want(second, "success: Applied to c")
}

func TestSquashesAndRebasesAreTracedAsAWhole(t *testing.T) {
	for _, style := range []string{"squash", "rebase"} {
		t.Run(style, func(t *testing.T) {
			s := newMergeStory(t)
			s.commit("change", map[string]string{zoneOfC: zone("bad")})
			number, _ := s.propose("change", "shared.yaml", zone("one"))
			s.push("main", "README.md", "The base moves.")
			s.git("cherry-pick", "main..change")
			if style == "squash" {
				s.git("reset", "--soft", "HEAD~2")
				s.git("commit", "--message", "Revert nothing")
			}
			bad := s.mergedByHand(number)
			s.broken = "c"
			s.look("c", "a")
			s.want(bad, "failure: Failed on c; not started on b; applied to a")

			revert := s.push("main", zoneOfC, zone("start"))
			s.look("c", "a")
			s.want(bad, "failure: Failed on c; not started on b; applied to a",
				"Reverted by `"+report.ShortCommit(revert))
		})
	}
}

func TestADirectCommitIsNotTakenForPartOfTheNextMerge(t *testing.T) {
	for _, style := range []string{"squash", "fast-forward"} {
		t.Run(style, func(t *testing.T) {
			s := newMergeStory(t)
			s.push("main", zoneOfC, zone("bad"))
			s.commit("change", map[string]string{"shared.yaml": zone("one")})
			number, _ := s.propose("change", "README.md", "Its last commit changes no cluster.")
			check(t, s.ci(Job{PullRequest: number}))
			s.git("switch", "main")
			if s.git("merge", "--ff-only", "change"); style == "squash" {
				s.git("reset", "--soft", "HEAD~2")
				s.git("commit", "--message", "Squash")
			}
			m := s.mergedByHand(number)
			s.broken = "c"
			s.look("c", "a")
			s.want(m, "pending: Not started on b; applied to a")
		})
	}
}

func TestThePlanThatWaitedStays(t *testing.T) {
	s := newMergeStory(t)
	m := s.merge(zoneOfC, zone("one")+"sync: {policy: manual}\n")
	s.look("c")
	said := s.want(m, "pending: Waiting on c",
		"sync.policy is manual", "labels.zone", "comment `gitopsctl apply c --plan")
	s.ciCommand(operator, m.number, s.offered(hosting.Comment{Body: said}), "rocket")
	s.look("c")
	s.want(m, "success: Applied to c", "**applied**", "labels.zone", "as it waited", "!gitopsctl apply")
}

func TestAMergedPullRequestOffersOnlyWhatWouldWork(t *testing.T) {
	const manual, waiting = "sync: {policy: manual}\n", "pending: Waiting on c"
	for name, c := range map[string]struct {
		content, status string
		setUp           func(*mergeStory)
		texts           []string
	}{
		"blocked": {zone("risky"), "failure: Blocked on c", nil, []string{"**blocked**", "!comment `gitopsctl"}},
		"broken":  {"nonsense: 1\n", "failure: Cannot plan c", nil, []string{"nonsense", "!comment `gitopsctl"}},
		"paused": {zone("one") + manual, waiting, func(s *mergeStory) {
			s.fleet.with("c", func(state *fakeState) { state.paused = "storage" })
		}, []string{"paused (storage)", "!comment `gitopsctl"}},
		"held": {zone("one") + manual, waiting, func(s *mergeStory) {
			s.fleet.with("c", func(state *fakeState) { state.heldBy = "elsewhere#1" })
		}, []string{"elsewhere#1", "!comment `gitopsctl apply"}},
		"after": {zone("one") + "after: [a]\n", waiting, func(s *mergeStory) {
			s.fleet.with("a", func(state *fakeState) { state.sick = true })
		}, []string{"a, which is not healthy", "!comment `gitopsctl"}},
		"no policy": {zone("one") + manual, waiting, func(s *mergeStory) { s.push("main", policyFile, "") },
			[]string{"run `gitopsctl apply c` in a checkout", "!comment `gitopsctl"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newMergeStory(t)
			if c.setUp != nil {
				c.setUp(s)
			}
			m := s.merge(zoneOfC, c.content)
			s.look("c")
			s.want(m, c.status, c.texts...)
		})
	}
}

func TestNoCommandIsOfferedAheadOfAnEarlierCluster(t *testing.T) {
	s := newMergeStory(t)
	s.push("main", "clusters/a/cluster.yaml", spec("a", 1)+"after: [b]\nsync: {policy: manual}\n")
	m := s.merge("shared.yaml", zone("one"))
	s.look("a")
	s.want(m, "pending: Waiting on a; not started on b", "`a` comes after `b`", "!comment `gitopsctl")
	s.look("b")
	s.want(m, "pending: Waiting on a; applied to b", "comment `gitopsctl apply a --plan")
}

func TestARolloutWhoseProcessDiedDoesNotStayApplying(t *testing.T) {
	s := newMergeStory(t)
	m, dying := s.merge(zoneOfC, zone("one")), s.process()
	ctx, kill := context.WithCancel(t.Context())
	s.fleet.onStep(func(_ context.Context, node string) error {
		if node == "agent" {
			dying.Flush(ctx)
			kill()
		}
		return nil
	})
	_ = dying.applyCluster(ctx, s.tip(dying), "c", true)
	s.want(m, "pending: Applying to c", "is at step 2/2, `configure agent`")

	s.fleet.with("c", func(state *fakeState) { state.paused = "storage" })
	s.look("c")
	s.want(m, "pending: Waiting on c", "An earlier run began its rollout", "paused")
}

func TestAnErrorBeforeTheRolloutIsNotHeldAgainstTheChange(t *testing.T) {
	s := newMergeStory(t)
	m, c := s.merge(zoneOfC, zone("one")), s.process()
	record := recordWith()
	record.Cluster, record.Commit = "c", s.tip(c).Commit
	c.Report(record.Ended(errors.New("the fetch timed out")))
	c.Flush(t.Context())
	s.want(m, "failure: Failed on c", "the fetch timed out")
	s.look("c")
	s.want(m, "success: Applied to c", "!failed")
}

func TestARolloutThatAShutdownStopsIsInterrupted(t *testing.T) {
	s := newMergeStory(t)
	m, c, stop := s.merge(zoneOfC, zone("one")), s.process(), make(chan struct{})
	record := recordWith(plan.Done)
	record.Cluster, record.Commit = "c", s.tip(c).Commit
	close(stop)
	check(t, c.Run(t.Context(), stop))
	// The step that was running ends after the service has.
	c.Report(record.Ended(reconcile.ErrStopped))
	c.Flush(t.Context())
	s.want(m, "pending: Interrupted on c", "stopped with 1 of 2 steps done")
}

func TestANewClusterThatIsRevertedIsNoLongerOffered(t *testing.T) {
	s := newMergeStory(t)
	files := map[string]string{
		"clusters/d/cluster.yaml": spec("c", 4), "clusters/d/zone.yaml": zone("unfounded"),
		"clusters/d/secrets.sops.yaml": encrypted(t, "token: "+secretMarker),
	}
	s.commit("new", files)
	number, _ := s.propose("new", "README.md", "A new cluster.")
	m := s.mergeOpen(number)
	s.look("d")
	s.want(m, "failure: Blocked on d", "Only if `d` has never run", "comment `gitopsctl plan d --bootstrap`")
	for file := range files {
		files[file] = ""
	}
	check(t, s.ciPush(files))
	s.want(m, "failure: Blocked on d", "Reverted by", "!comment `gitopsctl")
}

func TestLogsAreShownOnlyWhileTheRepositoryIsPrivate(t *testing.T) {
	s := newMergeStory(t)
	check(t, s.SetVisibility(hosting.Private))
	m := s.merge("shared.yaml", zone("bad"))
	s.broken = "a"
	err := s.lookWith(s.process(), "a")
	s.want(m, "failure: Failed on a; not started on b", kubeletLog)
	if out := s.output.String(); strings.Count(out+err.Error(), "the kubelet is down") != 1 ||
		!strings.Contains(out, kubeletLog) || strings.Contains(out, " ::error") {
		t.Errorf("the job ended with %v, and printed:\n%s", err, out)
	}

	check(t, s.SetVisibility(hosting.Public))
	s.output.Reset()
	s.broken = "b"
	s.look("b")
	s.want(m, "failure: Failed on a, b", "failure on `a`", "failure on `b`", "!"+kubeletLog)
	if out := s.output.String(); !strings.Contains(out, "the kubelet is down") || strings.Contains(out, kubeletLog) {
		t.Errorf("a public job printed:\n%s", out)
	}
}

func TestAReportOfTheFirstReleaseGoesOn(t *testing.T) {
	s := newMergeStory(t)
	bad := s.merge("shared.yaml", zone("bad"))
	const old = "### a: failed, 0 of 2 steps done\n\nthe node hangs\n\n### b: applied, 2 steps done\n\n" +
		"<!-- gitopsctl merged 0123456789ab -->"
	must(s.process().forge.CreateComment(t.Context(), bad.number, old))(t)
	s.merge("shared.yaml", zone("start"))
	s.look("a")
	s.want(bad, "failure: Failed on a; applied to b", "`a`: **failed**", "Reverted by", "the node hangs")
}

func TestReportsCostFewCalls(t *testing.T) {
	s := newMergeStory(t)
	for i := range 4 {
		s.merge("shared.yaml", zone(fmt.Sprint("zone", i)))
	}
	s.look("a", "b")
	restarted, edits := s.process(), s.Repository.(*hosting.StandIn).Edits
	before := edits()
	s.calls.Store(0)
	for range 3 {
		check(t, s.lookWith(restarted, "a", "b", "c"))
	}
	// One lookup for both clusters, and for each a look at the newest pull request.
	if calls := s.calls.Load(); calls != 3 || edits() != before {
		t.Errorf("a fleet that is in sync cost %d calls and %d edits", calls, edits()-before)
	}
}

func TestALedgerFitsItsCommentAndIsReadBack(t *testing.T) {
	const room = 60_000
	for _, size := range []int{1, 40, 3000} {
		l := &ledger{}
		for i := range size {
			name := "cluster-" + digest(fmt.Sprint(i))
			l.Entries = append(l.Entries, entry{outcome: outcome{
				Cluster: name, Standing: standingWaiting, Commit: "c0ffee", Why: digest(name, "why"),
			}})
			l.Parts = append(l.Parts, newPart(name, waitedPlan, name+strings.Repeat("\n- a line -->", 200)))
		}
		l.setEntry(entry{outcome: outcome{Cluster: "z", Standing: standingFailed, FailedAt: "c0ffee"}})
		l.setPart(newPart("z", firstFailure, "The report.\nIts end."))
		text, note := l.comment(forge.PullRequest{}, room)
		if len(text)+len(note) > room || !strings.Contains(text, "`z`: **failed**") || l.Cut != (size > 1) {
			t.Fatalf("%d clusters take %d bytes: %.500s", size, len(text)+len(note), text)
		}
		// Someone who edits a comment in a browser leaves it with other line endings.
		body := strings.ReplaceAll("A remark.\n"+text+"\n\n"+marker(mergedSubject, note), "\n", "\r\n")
		for author, want := range map[string]standing{"bot": standingFailed, "another": standingNotStarted} {
			read := readLedger(&thread{self: "bot", comments: []forge.Comment{{Author: author, Body: body}}},
				forge.PullRequest{})
			if got := read.entry("z").Standing; got != want || (author == "bot" && !slices.Equal(read.Parts, l.Parts)) {
				t.Errorf("of %d clusters, read %s and %d of %d parts", size, got, len(read.Parts), len(l.Parts))
			}
		}
	}
}
