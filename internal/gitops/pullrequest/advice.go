package pullrequest

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

// blockerBootstrap is the one blocker that a flag other than --allow lifts.
const blockerBootstrap = "bootstrap"

// applyCommand returns the comment that takes a cluster's plan forward, unless that would be refused whoever wrote it.
// holder is the pull request's name. The caller adds the clusters and, to an apply, the plan's ID. For a new cluster
// the command is a plan, since the steps that found it have not been shown yet.
func applyCommand(rights Policy, holder string, p *plan.Plan) (_ command, ok bool) {
	if len(rights.Apply) == 0 || p.ID == "" {
		return command{}, false
	}
	other := func(b plan.Blocker) bool { return b.Name != blockerBootstrap }
	if len(p.Blockers) > 0 && !slices.ContainsFunc(p.Blockers, other) {
		return command{verb: verbPlan, bootstrap: true}, true
	}
	asked := policy.Circumstances{Attended: true, PullRequest: holder}
	return command{verb: verbApply}, len(p.Steps) > 0 && len(policy.Reasons(p, asked)) == 0
}

// onMerge returns what the branch's own run would make of a pull request's plan. The merge ends that one's hold.
func onMerge(holder string, p *plan.Plan) policy.Decision {
	// A run that waits first may need a person all the same.
	unhindered := *p
	unhindered.Paused, unhindered.HeldBy = "", ""
	if d := policy.Decide(&unhindered, policy.Circumstances{}); d.Verdict == policy.NeedsPerson {
		return d
	}
	return policy.Decide(p, policy.Circumstances{PullRequest: holder})
}
