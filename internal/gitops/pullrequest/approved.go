package pullrequest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

const (
	// approvedSubject starts the subject of a plan that was applied. No later plan takes its place.
	approvedSubject = "approved "
	// replanSubject is for a plan after the merge, which must not take the place of the one that was reviewed.
	replanSubject = "replan"
)

func (p *proposal) planSubject() string {
	if p.pr.State == forge.Merged {
		return replanSubject
	}
	return planSubject
}

// keepPlan turns the plan comment into the record of what a command applies. It is written from the review, since
// anyone who can push may have edited the comment.
func (r *review) keepPlan(ctx context.Context, t *thread, posted postedCommand, id string) error {
	if !slices.ContainsFunc(r.plans, func(p *plan.Plan) bool { return len(p.Steps) > 0 }) {
		return nil
	}
	footer := fmt.Sprintf("%s Plan ID %s.\n\n%s asked for this plan with %s, so it stays as it is. "+
		"The reply to that command says what came of it.",
		r.commits(), code(id), code(posted.comment.Author), code(posted.String()))
	text := report.Markdown(r.plans, report.Options{Limit: t.room(), Footer: footer})
	subject := fmt.Sprint(approvedSubject, posted.comment.ID)
	return t.sayInPlaceOf(ctx, r.planSubject(), subject, r.commitsNote()+downloadsNote(r.plans), text)
}

// lastPlan returns the note of the plan that readers saw last, and whether that plan was applied.
func (t *thread) lastPlan() (note string, applied, found bool) {
	for _, c := range t.comments {
		switch subject, its := t.markerOf(c); {
		case subject == planSubject:
			return its, false, true
		case strings.HasPrefix(subject, approvedSubject):
			note, applied, found = its, true, true
		}
	}
	return note, applied, found
}

// showsPlanOf reports whether the comments leave nothing to plan for a head and a base.
func (t *thread) showsPlanOf(p *proposal) bool {
	note, applied, _ := t.lastPlan()
	if !strings.HasPrefix(note, p.commitsNote()) {
		return false
	}
	attempts := t.attemptsOn(p.head)
	if !applied || len(attempts) == 0 {
		return !applied
	}
	last := attempts[len(attempts)-1]
	return last.Running || (last.succeeded() && len(last.Unasked) == 0)
}

// outlived reports whether the merge has overtaken a review. Its plan is then of no use, and the one that it would
// replace is the one that was merged.
func (s *Service) outlived(ctx context.Context, t *thread, r *review) (bool, error) {
	note, _, found := t.lastPlan()
	if !found || r.pr.State != forge.Open {
		return false, nil
	}
	// A merge reaches the branch before the forge records it.
	landed := len(r.plans) == 0 && r.obstacle() == "" && strings.HasPrefix(note, "head="+r.head)
	if landed && r.asked.verb == "" {
		return true, nil
	}
	now, err := s.forge.PullRequest(ctx, t.number)
	return now.State == forge.Merged, err
}

// showLeft shows what an apply has left to do.
func (s *Service) showLeft(ctx context.Context, t *thread, p *proposal, posted postedCommand, live []string) error {
	left, err := s.review(ctx, p, command{allow: posted.allow}, live)
	if err != nil {
		return err
	}
	return s.show(ctx, t, left)
}
