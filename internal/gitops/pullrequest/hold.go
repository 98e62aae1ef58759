package pullrequest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

const releasedSubject = "released "

// abandoned reports whether a cluster's holder is a pull request of ours that is no longer open.
func (s *Service) abandoned(ctx context.Context, holder string) (bool, error) {
	number, ours := s.holderNumber(holder)
	if !ours {
		return false, nil
	}
	pr, err := s.forge.PullRequest(ctx, number)
	if errors.Is(err, forge.ErrNotFound) {
		return false, nil
	}
	return err == nil && !s.isOpen(pr), err
}

// handover is what became of one cluster when a pull request let go of it.
type handover struct {
	cluster string
	// gone is true if the branch has no such cluster.
	gone bool
	// plan is the branch's, from just before the release. It is nil if nobody is to be told, or if err is set.
	plan *plan.Plan
	err  error
	// released is true if the pull request held the cluster.
	released bool
}

// release ends a pull request's hold on clusters, and hands them back to the branch. It returns those that it could
// do that for. It reaches them by the branch's spec, never by the pull request's.
func (s *Service) release(ctx context.Context, pr forge.PullRequest, names []string) ([]handover, error) {
	// Or the host could take a merged pull request's clusters back to the commit before it.
	p, err := s.branch(ctx)
	if err != nil {
		return nil, err
	}
	var handovers []handover
	var failures []error
	for _, name := range names {
		h := handover{cluster: name, gone: !clusters.Exists(p.before, name)}
		if !h.gone {
			if err := s.releaseCluster(ctx, p, pr, &h); err != nil {
				failures = append(failures, fmt.Errorf("release %s: %w", name, err))
				continue
			}
			s.host.Log.Info("released a hold", "pullRequest", pr.Number, "cluster", name)
			s.host.Wake(name)
		}
		handovers = append(handovers, h)
		failures = append(failures, s.store.update(pr.Number, func(m *memory) {
			m.Holds = slices.DeleteFunc(slices.Clone(m.Holds), func(held string) bool { return held == name })
		}))
	}
	return handovers, errors.Join(failures...)
}

func (s *Service) releaseCluster(ctx context.Context, branch *proposal, pr forge.PullRequest, h *handover) error {
	at, err := runner.ReadRevision(s.host.Repo, branch.base)
	if err != nil {
		return err
	}
	unlock, err := s.host.Lock(ctx, h.cluster)
	if err != nil {
		return err
	}
	defer unlock()
	cluster := s.cluster(branch.before, h.cluster, branchTrust)
	defer cluster.Close()
	if pr.State != forge.Merged {
		planning, cancel := context.WithTimeout(ctx, planTimeout)
		defer cancel()
		h.plan, h.err = cluster.Plan(planning, at.Request())
		h.released = h.err == nil && h.plan.HeldBy == s.holder(pr.Number)
	}
	return cluster.Release(ctx, s.holder(pr.Number))
}

// line says of a cluster only what its plan has shown.
func (h handover) line(branch string) string {
	verdict, text := "not held", "This pull request has no hold on it."
	switch {
	case h.gone:
		verdict, text = "left as it is", code(branch)+" has no such cluster, so it was not contacted."
	case h.err != nil:
		text += fmt.Sprintf(" Whether it can follow %s is not known: %s.", code(branch), code(h.err.Error()))
	case h.released:
		verdict, text = "released", wayBack(h.plan, code(branch))
	case h.plan != nil && h.plan.HeldBy != "":
		verdict, text = "held by another", code(h.plan.HeldBy)+" holds it, and goes on holding it."
	}
	return fmt.Sprintf("- %s: **%s**. %s", code(h.cluster), verdict, text)
}

// wayBack tells the branch's plan for a cluster whose hold has ended.
func wayBack(p *plan.Plan, branch string) string {
	switch d := policy.Decide(p, policy.Circumstances{PullRequest: p.HeldBy}); {
	case len(p.Blockers) > 0:
		return fmt.Sprintf("It does not go back to %s, because that plan is blocked (%s): %s.",
			branch, code(p.Blockers[0].Name), code(p.Blockers[0].Message))
	case len(p.Steps) == 0:
		return "Its plan for " + branch + " has nothing to do."
	case d.Verdict == policy.NeedsPerson:
		return fmt.Sprintf("It does not go back to %s by itself: %s.", branch, code(d.Reason.Error()))
	case d.Verdict == policy.Wait:
		return fmt.Sprintf("Its way back to %s has to wait: %s.", branch, code(d.Reason.Error()))
	}
	return fmt.Sprintf("Its plan back to %s needs no person, and is yet to run.", branch)
}

// tellReleased says what became of each cluster, and adds the releases to the head's check, whose state stays.
func (s *Service) tellReleased(
	ctx context.Context, t *thread, pr forge.PullRequest, subject string, handovers []handover, failure error,
) error {
	heading, a := "Nothing to unlock", attempt{Head: pr.Head}
	var lines []string
	for _, h := range handovers {
		if h.released {
			a.Released = append(a.Released, h.cluster)
		}
		if h.released || h.err != nil {
			heading = "Unlocked"
		}
		if len(lines) < mostLines {
			lines = append(lines, h.line(s.host.Branch))
		}
	}
	if more := len(handovers) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("- And %d more.", more))
	}
	text := cmp.Or(strings.Join(lines, "\n"), "This pull request holds no cluster.")
	if failure != nil {
		heading = "Not unlocked"
		text = strings.Join(lines, "\n") + "\n\n" + code(failure.Error()) + ". Comment again to retry."
	}
	note := appliedNothing
	if len(a.Released) > 0 {
		note = a.note()
	}
	// The clusters have forgotten the holds, so another try would have nothing to tell.
	say := func() error { return t.say(ctx, subject, note, "### "+heading+"\n\n"+strings.TrimSpace(text)) }
	if err := retry(ctx, 3, say); err != nil || len(a.Released) == 0 {
		return err
	}
	// A scheduled job works beside the pull request's own, whose apply may have ended since the thread was read.
	if !s.remembers() {
		if err := retry(ctx, 3, func() error { return t.refresh(ctx) }); err != nil {
			return err
		}
	}
	s.checkHead(ctx, t, checked{pr.Head, pr.StatusRef})
	return nil
}

// unlock runs "gitopsctl unlock". It changes clusters, so it takes the right to apply.
func (s *Service) unlock(ctx context.Context, t *thread, p *proposal, posted postedCommand) (bool, error) {
	allowed, err := listed(ctx, s.forge, p.policy.Apply, posted.comment.Author)
	if err != nil {
		return false, err
	}
	var unmet []string
	if !allowed {
		unmet = append(unmet, p.notListed(posted.comment.Author, posted.verb))
	}
	names := posted.clusters
	for _, name := range names {
		if !clusters.Exists(p.before, name) || !s.selected(name, p.before) {
			unmet = append(unmet, fmt.Sprintf("%s has no cluster named %s.", code(s.host.Branch), code(name)))
		}
	}
	if len(unmet) > 0 {
		return false, s.refuse(ctx, t, posted, unmet)
	}
	if len(names) == 0 {
		names = union(p.affected, s.store.get(t.number).Holds)
	}
	handovers, failure := s.release(ctx, p.pr, names)
	return failure == nil, s.tellReleased(ctx, t, p.pr, posted.subject(), handovers, failure)
}

// closed releases what a pull request holds, now that it is merged or closed.
func (s *Service) closed(ctx context.Context, t *thread, pr forge.PullRequest) error {
	m := s.store.get(pr.Number)
	names := m.Holds
	if !s.remembers() && m.Closed.IsZero() && t.mayHaveApplied() {
		p, err := s.propose(ctx, pr)
		if err != nil {
			return err
		}
		names = union(names, p.affected)
	}
	if len(names) > 0 {
		handovers, err := s.release(ctx, pr, names)
		// A merged pull request gets the report of the branch's run instead.
		noNews := func(h handover) bool {
			heldButUnread := (h.gone || h.err != nil) && slices.Contains(m.Holds, h.cluster)
			return pr.State == forge.Merged || !h.released && !heldButUnread
		}
		if handovers = slices.DeleteFunc(handovers, noNews); len(handovers) > 0 {
			err = errors.Join(err, s.tellReleased(ctx, t, pr, fmt.Sprint(releasedSubject, t.last()), handovers, nil))
		}
		if err != nil {
			return err
		}
	}
	nothingToRemember := m.Shown.Head == "" && len(m.Commands) == 0 && len(names) == 0
	if !m.Closed.IsZero() || nothingToRemember {
		return nil
	}
	return s.store.update(pr.Number, func(m *memory) { m.Closed = time.Now() })
}

// mayHaveApplied spares a CI job from contacting clusters for each pull request that closes. If the
// comment was deleted, the next run of the branch finds the hold in the cluster, and releases it.
func (t *thread) mayHaveApplied() bool {
	return t.has(func(subject, note string) bool {
		return strings.HasPrefix(subject, replySubject) && note != appliedNothing
	})
}
