package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// longestJob is how long a forge lets a CI job run.
const longestJob = 6 * time.Hour

// interrupted answers an apply whose process died in the middle. What is left of it is a
// plan that nobody has read, so a person has to ask again.
func (s *Service) interrupted(ctx context.Context, t *thread, posted postedCommand) (succeeded bool, err error) {
	pr, err := s.forge.PullRequest(ctx, t.number)
	if err != nil {
		return false, err
	}
	var a attempt
	known := false
	if reply := t.find(posted.subject()); reply != nil {
		a, known = t.attemptIn(*reply)
	}
	if known {
		var traced cutOff
		if traced, err = s.retrace(ctx, t, a); err == nil {
			succeeded, err = traced.succeeded(), s.tellCutOff(ctx, t, posted.subject(), traced)
		}
	} else {
		err = s.tellUntraced(ctx, t, pr, posted)
	}
	if err != nil || succeeded || !s.isOpen(pr) {
		return succeeded, err
	}
	p, err := s.propose(ctx, pr)
	if err != nil {
		return false, err
	}
	if last := s.store.get(t.number).Shown; last.Head == p.head {
		return false, s.showLeft(ctx, t, p, posted, last.clusters())
	}
	return false, nil
}

// tellUntraced is for an apply whose reply is gone, or has no note.
func (s *Service) tellUntraced(ctx context.Context, t *thread, pr forge.PullRequest, posted postedCommand) error {
	last := s.store.get(t.number).Shown
	a := attempt{Head: last.Head, Ref: pr.StatusRef, Merged: pr.State == forge.Merged}
	for _, name := range last.clusters() {
		if len(posted.clusters) == 0 || slices.Contains(posted.clusters, name) {
			a.Outcomes = append(a.Outcomes, outcome{Cluster: name, Standing: standingInterrupted})
		}
	}
	return s.conclude(ctx, t, posted.subject(), a.concluded(fmt.Sprintf(
		"### Interrupted\n\nThe apply that %s asked for was cut off. `gitopsctl history` shows how far it got.%s",
		code(posted.comment.Author), a.closingWords(nil))))
}

// closeCutOff finishes the replies that still say "applying", though their process is gone, and its memory with it.
func (s *Service) closeCutOff(ctx context.Context, t *thread) error {
	for _, c := range slices.Clone(t.comments) {
		a, ok := t.attemptIn(c)
		subject, _ := t.markerOf(c)
		command, _ := strconv.ParseInt(strings.TrimPrefix(subject, replySubject), 10, 64)
		// A command that is remembered as unfinished is taken up again.
		resumes := func(posted postedCommand) bool {
			return posted.comment.ID == command && s.store.get(t.number).Commands[command] != ""
		}
		if !ok || !a.Running || slices.ContainsFunc(s.newCommands(t), resumes) {
			continue
		}
		traced, err := s.retrace(ctx, t, a)
		if err != nil {
			return err
		}
		// One controller has a pull request to itself, but a scheduled job works beside the pull request's own.
		if !s.remembers() && traced.mayGoOn {
			continue
		}
		if err := s.tellCutOff(ctx, t, subject, traced); err != nil {
			return err
		}
		s.react(ctx, t.number, command, traced.succeeded())
	}
	return nil
}

func (s *Service) tellCutOff(ctx context.Context, t *thread, subject string, traced cutOff) error {
	text := traced.reply(t, s.host.Branch, s.shareable(ctx, nil, traced.failures), traced.held)
	return s.conclude(ctx, t, subject, traced.concluded(text))
}

// cutOff is an attempt that was cut off, as the histories of its clusters tell it.
type cutOff struct {
	attempt
	failures []plan.Failure
	held     []string
	// mayGoOn is true unless the histories show that the attempt's process is gone.
	mayGoOn bool
}

// retrace reaches clusters by the branch's spec, never by the pull request's. The reply lags behind the run, so it
// counts only where a history has nothing to say.
func (s *Service) retrace(ctx context.Context, t *thread, a attempt) (cutOff, error) {
	branch, err := s.branch(ctx)
	if err != nil {
		return cutOff{}, err
	}
	a.Outcomes = slices.Clone(a.Outcomes)
	traced, lastSign, patience := cutOff{}, a.Started, planTimeout
	for i, o := range a.Outcomes {
		run, err := s.runOf(ctx, branch, t, a, o.Cluster)
		switch {
		case err == nil:
			lastSign = run.Finished
			if run.Result == plan.RunRunning {
				lastSign, run = time.Now(), runlog.CutOff(run)
			} else if run.Lost {
				patience = 0
			}
			o, traced.failures = attemptedOutcome(recordOfRun(run)), append(traced.failures, run.Failures...)
			for j, earlier := range a.Outcomes[:i] {
				if earlier.Steps == 0 {
					a.Outcomes[j].Standing = standingUnchanged
				}
			}
			if !a.Merged {
				traced.held = append(traced.held, o.Cluster)
			}
		case o.settled():
		case o.Steps == 0:
			// A plan without steps leaves no run, so only a later cluster can tell whether the apply got past it.
			continue
		case errors.Is(err, errNoRun) && !o.Begun:
			o = outcome{Cluster: o.Cluster, Standing: standingNotStarted, Why: "the apply was cut off"}
		case ctx.Err() != nil:
			return cutOff{}, err
		default:
			s.host.Log.Warn("cannot tell how far an apply got", "cluster", o.Cluster, "error", err)
			o.Standing, patience = standingInterrupted, longestJob
			o.Why = "this is its last report, and it may have got further: " + err.Error()
		}
		a.Outcomes[i] = o
		// Each cluster waits for the one before it. One that may have finished leaves the next in doubt too.
		if !o.settled() && (err == nil || o.Standing == standingNotStarted) {
			break
		}
	}
	traced.attempt, traced.mayGoOn = a.ended(), patience > 0 && time.Since(lastSign) < patience
	return traced, nil
}

var errNoRun = errors.New("the cluster's history does not have the run")

// runOf finds the run that a pull request began on a cluster between an attempt's start and that of the next.
func (s *Service) runOf(ctx context.Context, branch *proposal, t *thread, a attempt, name string) (plan.Run, error) {
	if !clusters.Exists(branch.before, name) || !s.selected(name, branch.before) {
		return plan.Run{}, errors.New("the cluster is not on the branch, so its history is not read")
	}
	cluster := s.cluster(branch.before, name, branchTrust)
	defer cluster.Close()
	runs, err := cluster.Runs(ctx)
	if err != nil {
		return plan.Run{}, err
	}
	for _, run := range runs {
		ofLater := slices.ContainsFunc(t.comments, func(c forge.Comment) bool {
			later, ok := t.attemptIn(c)
			return ok && later.Started.After(a.Started) && !run.Started.Before(later.Started)
		})
		ours := run.By.PullRequest == s.holder(t.number) && run.Commit.Hash == a.Head
		if ours && !run.Started.Before(a.Started) && !ofLater {
			return run, nil
		}
	}
	return plan.Run{}, errNoRun
}

// recordOfRun gives a run that has ended the form in which the runner would have returned it.
func recordOfRun(run plan.Run) runner.Record {
	switch run.Result {
	case plan.RunSucceeded:
		return runner.Record{Run: run, Ending: runner.Done}
	case plan.RunFailed:
		return runner.Record{Run: run, Ending: runner.Failed}
	}
	return runner.Record{Run: run, Ending: runner.Interrupted}
}
