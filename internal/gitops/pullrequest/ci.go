package pullrequest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// jobAttempts lets a job outlast a forge's hiccup of some seconds.
const jobAttempts = 6

// ciRun is a host for the length of one job.
type ciRun struct {
	*Service
	job Job
	// woken names the clusters that are to be brought to the branch.
	woken []string
}

// RunJob does a CI job's work. It reads no checkout: all that it knows comes from the forge.
// Closing stop ends an apply after its current step.
func RunJob(ctx context.Context, stop <-chan struct{}, job Job, options reconcile.Options, log *slog.Logger) error {
	dir, err := os.MkdirTemp("", "gitopsctl-ci-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c, err := newCIRun(ctx, job, dir, Host{Runner: runner.New(options, log), Log: log})
	if err != nil {
		return err
	}
	c.stop = stop
	return c.run(ctx)
}

func newCIRun(ctx context.Context, job Job, dir string, host Host) (*ciRun, error) {
	s, err := New(job.Config, host)
	if err != nil {
		return nil, err
	}
	return s.asJob(ctx, job, dir)
}

// asJob gives a service what a controller would have given it.
func (s *Service) asJob(ctx context.Context, job Job, dir string) (*ciRun, error) {
	if err := s.identify(ctx); err != nil {
		return nil, err
	}
	user, password, err := s.forge.GitCredentials(ctx)
	if err != nil {
		return nil, err
	}
	s.host.Repo, err = git.Mirror(s.repository.CloneURL, dir, git.Options{
		Folder: job.Folder, Username: user, Token: func(context.Context) (string, error) { return password, nil },
	})
	c := &ciRun{Service: s, job: job}
	s.jobURL, s.replan = job.URL, job.Replan
	// On GitLab each edit of a comment would start a pipeline, and the next real one would wait behind them.
	s.quiet = forge.Kind(job.Config.Forge) == forge.GitLab
	s.host.Branch = cmp.Or(job.Branch, s.repository.DefaultBranch)
	s.host.Tip = func(ctx context.Context) (string, error) {
		return s.host.Repo.Fetch(ctx, "refs/heads/"+s.host.Branch)
	}
	// Between jobs, the cluster's Lease is the lock.
	s.host.Lock = func(context.Context, string) (func(), error) { return func() {}, nil }
	s.host.Wake = func(names ...string) { c.woken = union(c.woken, names) }
	s.host.Runner.PrintsFailures = job.Output != nil
	s.host.Follow = func(record runner.Record) {
		if record.RolledOut() && record.Err != nil && !c.printFailures(ctx, record) {
			c.host.Log.Warn("the apply did not finish", "cluster", record.Cluster, "error", record.Err)
		}
	}
	return c, err
}

func (c *ciRun) run(ctx context.Context) error {
	if c.job.Queued != nil {
		return c.runQueued(ctx, *c.job.Queued)
	}
	var reporter parallel.Group
	reporter.Go(func() { c.reportMerges(ctx) })
	defer c.Flush(ctx)
	defer reporter.Wait()
	defer c.merges.queue.ShutDown()

	if c.job.Replaceable {
		ask := func() (err error) {
			c.cancels, err = c.forge.CancelsJobs(ctx)
			return err
		}
		if err := retry(ctx, jobAttempts, ask); err != nil {
			return fmt.Errorf("ask the forge for its version: %w", err)
		}
	}
	numbers, err := c.pullRequests(ctx)
	failures := []error{err}
	for _, number := range numbers {
		if err := retry(ctx, jobAttempts, func() error { return c.sync(ctx, number) }); err != nil {
			failures = append(failures, fmt.Errorf("pull request %d: %w", number, err))
		}
	}
	if c.job.PullRequest == 0 || len(c.woken) > 0 {
		failures = append(failures, c.applyBranch(ctx))
	}
	if c.job.PullRequest != 0 && c.failed.Load() {
		failures = append(failures,
			errors.New("a plan is blocked, a command was refused or an apply failed: see the pull request"))
	}
	return errors.Join(failures...)
}

func (c *ciRun) pullRequests(ctx context.Context) ([]int, error) {
	if c.job.PullRequest != 0 {
		return []int{c.job.PullRequest}, nil
	}
	if !c.job.Sweep {
		return nil, nil
	}
	all, err := c.openOrUpdated(ctx, time.Now().Add(-lookBack))
	var numbers []int
	for _, pr := range all {
		numbers = append(numbers, pr.Number)
	}
	return numbers, err
}

// applyBranch does what the controller would, and reports on the pull requests that were merged.
func (c *ciRun) applyBranch(ctx context.Context) error {
	tip, err := c.host.Tip(ctx)
	if err != nil {
		return err
	}
	at, err := runner.ReadRevision(c.host.Repo, tip)
	if err != nil {
		return err
	}
	c.reportRemovals(at)
	names, err := c.branchClusters(at)
	if err != nil {
		return err
	}
	unfinished, err := c.unfinished(ctx, at, names)
	if err != nil {
		return err
	}
	var failures []error
	for _, name := range inRolloutOrder(at.Tree, slices.Concat(unfinished, names)) {
		if c.stopping() {
			return errors.Join(append(failures, reconcile.ErrStopped)...)
		}
		own := slices.Contains(names, name)
		if err := c.try(func() error { return c.applyCluster(ctx, at, name, own) }, "cluster", name); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(failures...)
}

// reportRemovals is for the clusters that the push took out of the repository.
func (c *ciRun) reportRemovals(at *runner.Revision) {
	before := c.treeOf(c.job.Before)
	if before == nil {
		return
	}
	names, _ := clusters.List(before)
	for _, name := range names {
		if !clusters.Exists(at.Tree, name) {
			c.ReportRemoval(name, at.Commit)
		}
	}
}

// branchClusters returns the clusters that were released or pushed to or, if that is unknown, all.
func (c *ciRun) branchClusters(at *runner.Revision) ([]string, error) {
	names := c.woken
	if c.job.PullRequest == 0 {
		pushed, err := c.affectedBetween(c.job.Before, at.Commit.Hash)
		// An empty commit retries failed rollouts, and only the clusters know which those are.
		if err != nil || c.job.Sweep || at.Empty {
			return clusters.List(at.Tree)
		}
		names = withEarlier(at.Tree, union(names, pushed))
	}
	return slices.DeleteFunc(names, func(name string) bool { return !clusters.Exists(at.Tree, name) }), nil
}

// withEarlier adds the clusters that these come after, which may still lack an earlier commit.
func withEarlier(tree *git.Tree, names []string) []string {
	listed := func(name string) bool { return slices.Contains(names, name) }
	for i := 0; i < len(names); i++ {
		if spec, err := loadOffline(tree, names[i]); err == nil {
			names = append(names, slices.DeleteFunc(spec.After, listed)...)
		}
	}
	return names
}

// unfinished returns the other clusters that still lack something of the branch. The job of an earlier push may have
// been cancelled, before its first step or with a node drained, and only the clusters can tell.
func (c *ciRun) unfinished(ctx context.Context, at *runner.Revision, own []string) ([]string, error) {
	if c.job.PullRequest != 0 {
		return nil, nil
	}
	all, err := clusters.List(at.Tree)
	if err != nil {
		return nil, err
	}
	isOwn := func(name string) bool { return slices.Contains(own, name) }
	others := slices.DeleteFunc(all, isOwn)
	var lacks []bool
	err = parallel.Until(c.stop, func() error {
		lacks = parallel.Map(planConcurrency, others, func(name string) bool { return c.lacksBranch(ctx, at, name) })
		return nil
	})
	if err != nil {
		return nil, err
	}
	var names []string
	for i, name := range others {
		if lacks[i] {
			names = append(names, name)
		}
	}
	return slices.DeleteFunc(withEarlier(at.Tree, names), isOwn), nil
}

// lacksBranch is false for mere drift, which is the schedule's to mend.
func (c *ciRun) lacksBranch(ctx context.Context, at *runner.Revision, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, planTimeout)
	defer cancel()
	cluster := c.cluster(at.Tree, name, branchTrust)
	defer cluster.Close()
	p, err := cluster.Plan(ctx, at.Request())
	if err != nil {
		c.host.Log.Warn("cannot tell whether a rollout is unfinished", "cluster", name, "error", err)
		return false
	}
	// A blocker may be a node that the cancelled job has just rebooted, for which an apply waits.
	return len(p.Blockers) > 0 || slices.ContainsFunc(p.Steps, func(s plan.Step) bool { return !s.Drift })
}

// applyCluster returns an error if the job is to fail. To wait for the policy is no failure, but a job
// that was interrupted has not done its work, and no controller comes back for that.
// A cluster that is not the job's own fails it only once a step has begun.
func (c *ciRun) applyCluster(ctx context.Context, at *runner.Revision, name string, own bool) error {
	branch := runner.Branch{
		At: at, Tip: c.host.Tip, Stop: c.stop, Progress: c.Report, ChangedSinceReview: c.ChangedSinceReview,
		By: plan.Starter{Via: plan.ViaCI, Who: c.job.URL},
	}
	if c.cancels != nil {
		branch.MayBeCancelled = fmt.Errorf("%s may cancel this job when the next one starts: "+
			"apply by comment, start the workflow by hand, or upgrade to %s", c.cancels.Runs, c.cancels.Needs)
	}
	record := c.applyWhenFree(ctx, name, branch, own)
	// The job that has the Lease does the reporting.
	if own || !lockedOut(record) {
		c.Report(record)
	}
	switch ending := record.Ending; {
	case ending == runner.Done:
		c.host.Log.Info("in sync", "cluster", name, "revision", report.ShortCommit(at.Commit.Hash))
	case ending == runner.Waits, ending == runner.NeedsPerson, !own && !record.Touched():
		c.host.Log.Info("not applied", "cluster", name, "reason", record.Err)
	case c.printFailures(ctx, record):
		return errReported
	default:
		return record.Err
	}
	return nil
}

// errReported stands for an error whose report is in the job's output already.
var errReported = errors.New("the rollout failed: its report is above")

// printFailures is false for a record without a report. A job's output is as public as the repository.
func (c *ciRun) printFailures(ctx context.Context, record runner.Record) bool {
	if len(record.Failures) == 0 || c.job.Output == nil {
		return false
	}
	text := report.FailuresText(c.shareable(ctx, record.Plan, record.Failures))
	_, err := fmt.Fprintf(c.job.Output, "\nCluster %s:\n%s\n", record.Cluster, runnerCommands.Replace(text))
	return err == nil
}

// runnerCommands breaks up what a runner of Actions would take for an order, such as a log line "::error::".
var runnerCommands = strings.NewReplacer("##[", "## [", " ::", " \u200b::")

func lockedOut(r runner.Record) bool { return errors.Is(r.Err, reconcile.ErrLocked) && !r.Touched() }

// applyWhenFree ends the hold of a pull request that is closed and, if told to, waits for another job's rollout.
func (c *ciRun) applyWhenFree(ctx context.Context, name string, branch runner.Branch, wait bool) runner.Record {
	cluster := c.cluster(branch.At.Tree, name, branchTrust)
	defer cluster.Close()
	for released := false; ; {
		record := cluster.ApplyBranch(ctx, branch)
		if wait && lockedOut(record) {
			c.host.Log.Info("waiting for another run", "reason", record.Err)
			select {
			case <-c.stop:
			case <-ctx.Done():
			case <-time.After(30 * time.Second):
				continue
			}
		}
		if record.Plan == nil || released {
			return record
		}
		if released, _ = c.abandoned(ctx, record.Plan.HeldBy); !released {
			return record
		}
		if err := cluster.Release(ctx, record.Plan.HeldBy); err != nil {
			return record.Ended(err)
		}
	}
}
