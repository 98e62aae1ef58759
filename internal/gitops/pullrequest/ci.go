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
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/plan"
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
	c, err := newCIRun(ctx, job, dir, Host{Reconcile: options, Log: log})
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
	s.host.Branch = cmp.Or(job.Branch, s.repository.DefaultBranch)
	s.host.Tip = func(ctx context.Context) (string, error) { return s.host.Repo.Fetch(ctx, "refs/heads/"+s.host.Branch) }
	// Between jobs, the cluster's Lease is the lock.
	s.host.Lock = func(context.Context, string) (func(), error) { return func() {}, nil }
	s.host.Wake = func(names ...string) { c.woken = union(c.woken, names) }
	return c, err
}

func (c *ciRun) run(ctx context.Context) error {
	numbers, err := c.pullRequests(ctx)
	failures := []error{err}
	for _, number := range numbers {
		if err := persist(ctx, jobAttempts, func() error { return c.sync(ctx, number) }); err != nil {
			failures = append(failures, fmt.Errorf("pull request %d: %w", number, err))
		}
	}
	if c.job.PullRequest == 0 || len(c.woken) > 0 {
		failures = append(failures, c.applyBranch(ctx))
	}
	if c.job.PullRequest != 0 && c.failed.Load() {
		failures = append(failures, errors.New("a plan is blocked, a command was refused or an apply failed: see the pull request"))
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
	open, err := c.forge.PullRequests(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	recent, err := c.forge.PullRequests(ctx, time.Now().Add(-lookBack))
	var numbers []int
	for _, pr := range slices.Concat(open, recent) {
		numbers = append(numbers, pr.Number)
	}
	return slices.Compact(slices.Sorted(slices.Values(numbers))), err
}

// applyBranch does what the controller would, and reports on the pull requests that were merged.
func (c *ciRun) applyBranch(ctx context.Context) error {
	branch, err := c.branch(ctx)
	if err != nil {
		return err
	}
	names, err := c.branchClusters(branch)
	if err != nil {
		return err
	}
	var reporter sync.WaitGroup
	reporter.Go(func() { c.reportMerges(ctx) })
	defer reporter.Wait()
	defer c.merges.flush()

	var failures []error
	behind := map[string]bool{}
	for _, name := range inRolloutOrder(branch.before, names) {
		behind[name] = true
		spec, err := loadOffline(branch.before, name)
		if err == nil && slices.ContainsFunc(spec.After, func(earlier string) bool { return behind[earlier] }) {
			c.host.Log.Info("waits for other clusters", "cluster", name, "after", strings.Join(spec.After, ","))
			continue
		}
		if c.stopping() {
			return errors.Join(append(failures, reconcile.ErrStopped)...)
		}
		done, err := c.applyCluster(ctx, branch, name)
		if behind[name] = !done; err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
		}
	}
	return errors.Join(failures...)
}

// branchClusters returns the clusters that were released or pushed to or, if that is unknown, all.
func (c *ciRun) branchClusters(branch *proposal) ([]string, error) {
	names := c.woken
	if c.job.PullRequest == 0 {
		pushed, err := c.affectedBetween(c.job.Before, branch.base)
		if err != nil || c.job.Sweep {
			return clusters.List(branch.before)
		}
		names = union(names, pushed)
	}
	// Those that a cluster comes after may still lack an earlier commit.
	for i := 0; i < len(names) && c.job.PullRequest == 0; i++ {
		if spec, err := loadOffline(branch.before, names[i]); err == nil {
			names = append(names, slices.DeleteFunc(spec.After, func(earlier string) bool { return slices.Contains(names, earlier) })...)
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return !exists(branch.before, name) }), nil
}

// applyCluster reports whether the cluster has the branch's commit. To wait is no failure.
func (c *ciRun) applyCluster(ctx context.Context, branch *proposal, name string) (bool, error) {
	// To take back a closed pull request is no news for a merged one.
	reports := c.job.PullRequest == 0
	var planned *plan.Plan
	request := reconcile.Request{
		Revision: branch.base, Unattended: true, Stop: c.stop,
		Approve: func(p *plan.Plan) error {
			planned = p
			// A job that was overtaken must not take the cluster back.
			if tip, err := c.host.Tip(ctx); err != nil || c.changes(name, branch.base, tip) {
				return cmp.Or(err, errOvertaken)
			}
			return nil
		},
		Progress: func(event plan.Event) {
			c.host.Log.Info(event.Message, "cluster", name, "target", event.Target)
			if planned != nil && reports {
				c.Progress(planned, event)
			}
		},
	}
	result, err := c.applyWhenFree(ctx, branch.before, name, request)
	if result == nil {
		result = &plan.Result{Plan: failedPlan(name, err)}
		result.Plan.Revision = branch.base
	}
	if reports && !errors.Is(err, errOvertaken) {
		c.Finished(result)
	}
	waits := []error{reconcile.ErrHeld, reconcile.ErrNeedsPerson, reconcile.ErrPaused, reconcile.ErrWindow, errOvertaken}
	if slices.ContainsFunc(waits, func(reason error) bool { return errors.Is(err, reason) }) {
		c.host.Log.Info("not applied", "cluster", name, "reason", err)
		return false, nil
	}
	if err == nil {
		c.host.Log.Info("in sync", "cluster", name, "revision", short(branch.base))
	}
	return err == nil, err
}

// applyWhenFree waits for another job's rollout, and ends the hold of a pull request that is closed.
func (c *ciRun) applyWhenFree(ctx context.Context, tree *git.Tree, name string, request reconcile.Request) (*plan.Result, error) {
	e, err := c.openCluster(tree, name, clearance{})
	if err != nil {
		return nil, err
	}
	defer e.Close()
	for released := false; ; {
		result, err := e.Apply(ctx, request)
		if errors.Is(err, reconcile.ErrLocked) && !started(result) {
			c.host.Log.Info("waiting for another run", "reason", err)
			select {
			case <-c.stop:
			case <-ctx.Done():
			case <-time.After(30 * time.Second):
				continue
			}
		}
		if result == nil || released {
			return result, err
		}
		if released, _ = c.abandoned(ctx, result.Plan.HeldBy); !released {
			return result, err
		}
		if err := e.Release(ctx, result.Plan.HeldBy); err != nil {
			return result, err
		}
	}
}

var errOvertaken = errors.New("a newer commit changes this cluster")
