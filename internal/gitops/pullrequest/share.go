package pullrequest

import (
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// shareable is the one gate between a run's failure reports and a comment, a check or a CI job's output. Call it for
// each write, and keep nothing that it returns: a repository can be made public at any time.
// p is the run's plan, or nil if that is no longer known.
func (s *Service) shareable(ctx context.Context, p *plan.Plan, failures []plan.Failure) []plan.Failure {
	failures = withoutHandEditedSuspects(p, failures)
	if hasLogs(failures) && s.isPrivate(ctx) {
		return failures
	}
	return plan.WithoutLogs(failures)
}

func hasLogs(failures []plan.Failure) bool {
	return slices.ContainsFunc(failures, func(f plan.Failure) bool {
		return slices.ContainsFunc(f.Unwell, func(c plan.Component) bool { return len(c.Log) > 0 })
	})
}

// isPrivate is false while the forge does not answer.
func (s *Service) isPrivate(ctx context.Context) bool {
	repository, err := s.forge.Repository(ctx)
	if err != nil {
		s.host.Log.Warn("cannot tell whether the repository is private, so a report goes without logs", "error", err)
	}
	return err == nil && repository.Private
}

// withoutHandEditedSuspects keeps a report from showing a former value that the plan's comment had to mask.
func withoutHandEditedSuspects(p *plan.Plan, failures []plan.Failure) []plan.Failure {
	failures = slices.Clone(failures)
	for i, f := range failures {
		if p == nil || f.Step < 0 || f.Step >= len(p.Steps) || overwritesHandEdit(p.Steps[f.Step]) {
			failures[i].Suspects = report.WithoutFormerValues(f.Suspects, nil)
		}
	}
	return failures
}
