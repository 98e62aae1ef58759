package pullrequest

import (
	"context"
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// askedForBy is in the comment of every apply that started.
const askedForBy = "Asked for by"

// apply runs "gitopsctl apply".
func (s *Service) apply(ctx context.Context, t *thread, p *proposal, o order) (bool, error) {
	j, err := s.judge(ctx, p, o)
	if err != nil {
		return false, err
	}
	if len(j.unmet) > 0 {
		// The refusal points at the plan comment, so that comes first.
		if j.stale && j.review != nil {
			err = s.show(ctx, t, j.review)
		} else if last := s.store.get(t.number).Shown; j.stale && (last.Head != p.head || last.Base != p.base) {
			err = s.showUnasked(ctx, t, p)
		}
		if err != nil {
			return false, err
		}
		return false, s.refuse(ctx, t, o, j.unmet)
	}

	r := j.review
	run := &rollout{service: s, thread: t, order: o, review: r}
	targets := slices.DeleteFunc(slices.Clone(p.targets(o)), func(name string) bool { return !exists(p.after, name) })
	for _, name := range inRolloutOrder(p.after, targets) {
		i := slices.IndexFunc(r.plans, func(p *plan.Plan) bool { return p.Name == name })
		run.results, run.cleared = append(run.results, notStarted(r.plans[i])), append(run.cleared, r.cleared[i])
	}
	succeeded, err := run.execute(ctx)
	if err != nil || s.stopping() || (succeeded && len(targets) == len(r.plans)) {
		return succeeded, err
	}
	// What is left needs a plan of its own.
	left, err := s.review(ctx, p, command{allow: o.allow}, union(r.live, s.store.get(t.number).Shown.clusters()))
	if err == nil {
		err = s.show(ctx, t, left)
	}
	if err != nil {
		s.host.Log.Warn("cannot show what is left to apply", "pullRequest", t.number, "error", err)
	}
	return succeeded, nil
}

// inRolloutOrder orders clusters by their specs in a tree. One whose spec is broken comes after no other.
func inRolloutOrder(tree *git.Tree, names []string) (ordered []string) {
	specs := make([]*clusters.Cluster, len(names))
	for i, name := range names {
		specs[i] = &clusters.Cluster{Folder: name}
		if spec, err := loadOffline(tree, name); err == nil {
			specs[i].After = spec.After
		}
	}
	for _, spec := range clusters.InRolloutOrder(specs) {
		ordered = append(ordered, spec.Folder)
	}
	return ordered
}

func notStarted(p *plan.Plan) *plan.Result {
	return &plan.Result{Plan: p, Outcomes: slices.Repeat([]plan.Outcome{plan.NotReached}, len(p.Steps))}
}

// advanced returns a copy of a result that has taken in an event.
func advanced(r *plan.Result, e plan.Event) *plan.Result {
	next := &plan.Result{Plan: r.Plan, Outcomes: slices.Clone(r.Outcomes)}
	if e.Step >= 0 && e.Step < len(next.Outcomes) {
		next.Outcomes[e.Step] = e.Outcome
	}
	return next
}

// interrupted answers an apply whose process died in the middle. What is left of it is a
// plan that nobody has read, so a person has to ask again.
func (s *Service) interrupted(ctx context.Context, t *thread, o order) error {
	pr, err := s.forge.PullRequest(ctx, t.number)
	if err != nil {
		return err
	}
	p, err := s.propose(ctx, pr)
	if err != nil {
		return err
	}
	if last := s.store.get(t.number).Shown; s.isOpen(pr) && last.Head == p.head {
		left, err := s.review(ctx, p, command{allow: o.allow}, last.clusters())
		if err == nil {
			err = s.show(ctx, t, left)
		}
		if err != nil {
			return err
		}
	}
	s.setStatus(ctx, p.head, verbApply, forge.Failure, "The apply was interrupted.", p.affected)
	return t.say(ctx, o.subject(), fmt.Sprintf("### Interrupted\n\nThe apply that %s asked for was cut off, and is not run again. "+
		"Its clusters stay held. The plan comment shows what is left; apply that to finish.", code(o.comment.Author)))
}
