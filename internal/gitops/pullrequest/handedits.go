package pullrequest

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// overwritesHandEdits is true for a plan that may show values which were never in git.
func overwritesHandEdits(p *plan.Plan) bool { return slices.ContainsFunc(p.Steps, overwritesHandEdit) }

func overwritesHandEdit(s plan.Step) bool {
	return s.Drift || s.Unvouched || slices.ContainsFunc(s.Losses, func(loss plan.Loss) bool {
		return loss.Kind == plan.LostHandEdit || loss.Kind == plan.LostCredential
	})
}

// withoutHandEdits masks what somebody set by hand. That may be a secret which nothing marks as one, and whoever
// reads a comment need not have the cluster's keys. inGit are the steps of an offline diff, whose values are no news.
func withoutHandEdits(p *plan.Plan, inGit []plan.Step) *plan.Plan {
	known := map[string]bool{}
	for _, step := range inGit {
		for _, change := range step.Changes {
			known[change.Before] = true
		}
	}
	shown := *p
	shown.Steps = slices.Clone(p.Steps)
	for i, step := range shown.Steps {
		if overwritesHandEdit(step) {
			shown.Steps[i].Changes = report.WithoutFormerValues(step.Changes, known)
		}
	}
	return &shown
}
