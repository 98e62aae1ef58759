package pullrequest

import (
	"context"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// apply runs "gitopsctl apply".
func (s *Service) apply(ctx context.Context, t *thread, p *proposal, posted postedCommand) (bool, error) {
	check, err := s.checkApply(ctx, p, posted)
	if err != nil {
		return false, err
	}
	if len(check.unmet) > 0 {
		// The refusal points at the plan comment, so that comes first.
		last := s.store.get(t.number).Shown
		if check.stale && check.review != nil {
			err = s.show(ctx, t, check.review)
		} else if check.stale && (last.Head != p.head || last.Base != p.base) {
			err = s.showUnasked(ctx, t, p)
		}
		if err != nil {
			return false, err
		}
		return false, s.refuse(ctx, t, posted, check.unmet)
	}

	r := check.review
	if err := r.keepPlan(ctx, t, posted, check.planID); err != nil {
		return false, err
	}
	run := &rollout{service: s, thread: t, posted: posted, review: r}
	removed := func(name string) bool { return !clusters.Exists(p.after, name) }
	targets := slices.DeleteFunc(slices.Clone(p.targets(posted)), removed)
	run.attempt = attempt{
		Head: r.head, Base: r.base, Ref: r.checked().ref, Merged: p.pr.State == forge.Merged,
		By: posted.comment.Author, Started: time.Now().UTC(), Running: true,
		Unasked: slices.DeleteFunc(slices.Clone(p.affected), func(name string) bool {
			return removed(name) || slices.Contains(targets, name)
		}),
	}
	for _, name := range inRolloutOrder(p.after, targets) {
		i := slices.IndexFunc(r.plans, func(p *plan.Plan) bool { return p.Name == name })
		run.records, run.trust = append(run.records, runner.Planned(r.plans[i])), append(run.trust, r.trust[i])
	}
	succeeded, err := run.execute(ctx)
	if err != nil || p.pr.State == forge.Merged || (succeeded && len(run.attempt.Unasked) == 0) {
		return succeeded, err
	}
	// What is left needs a plan of its own. If that cannot be shown now, the next look at the pull request does it.
	err = s.store.update(t.number, func(m *memory) { m.Shown.Inputs, m.Shown.Checked = "", "" })
	if err == nil && !s.stopping() {
		err = s.showLeft(ctx, t, p, posted, union(r.live, s.store.get(t.number).Shown.clusters()))
	}
	if err != nil {
		s.host.Log.Warn("cannot show what is left to apply", "pullRequest", t.number, "error", err)
	}
	return succeeded, nil
}

// inRolloutOrder sorts clusters by their specs in a tree. One whose spec is broken comes after no other.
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
