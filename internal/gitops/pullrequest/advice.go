package pullrequest

import (
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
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

// unhindered returns a plan as it is once its pause, its hold and its wait for a window have passed. No new plan is
// shown when they do, so advice has to outlast them.
func unhindered(p *plan.Plan) *plan.Plan {
	free := *p
	free.Paused, free.HeldBy, free.NotBefore = "", "", time.Time{}
	return &free
}

// leftByMerge names the clusters whose plans the branch's own run would not apply.
func (r *review) leftByMerge() (names []string) {
	for _, p := range r.plans {
		// That run has no flags.
		flagged := len(p.Steps) > 0 && len(r.asked.allow) > 0
		if flagged || policy.Decide(unhindered(p), policy.Circumstances{}).Verdict != policy.Run {
			names = append(names, p.Name)
		}
	}
	return names
}

// advice says what would apply the plans, and is empty if they have nothing to apply.
func (r *review) advice(holder, id string) string {
	apply := command{verb: verbApply, planID: id, bootstrap: r.asked.bootstrap, allow: r.asked.allow}
	found := command{verb: verbPlan, bootstrap: true}
	var due, waiting []string
	// A command without clusters is refused for the sake of any one of them.
	whole := len(r.asked.clusters) == 0
	for _, p := range r.plans {
		asked := policy.Circumstances{Attended: true, PullRequest: holder}
		c, ok := applyCommand(r.policy, holder, unhindered(p))
		if len(p.Steps)+len(p.Blockers) == 0 {
			whole = whole && p.ID != "" && len(policy.Reasons(p, asked)) == 0
			continue
		}
		due, whole = append(due, p.Name), whole && ok && c.verb == verbApply
		if policy.Decide(p, asked).Verdict == policy.Wait {
			waiting = append(waiting, p.Name)
		}
		if ok && c.verb == verbApply {
			apply.clusters = append(apply.clusters, p.Name)
		} else if ok && !r.asked.bootstrap {
			found.clusters = append(found.clusters, p.Name)
		}
	}
	if len(due) == 0 {
		return ""
	}

	var sentences, ways []string
	switch left := r.leftByMerge(); {
	case r.pr.State == forge.Merged:
	case len(left) == 0:
		ways = append(ways, "merge this pull request")
	case len(left) < len(due):
		sentences = append(sentences, "A merge alone does not apply it to "+codeList(left)+".")
	default:
		sentences = append(sentences, "A merge alone does not apply it.")
	}
	purpose := "To apply it"
	if len(apply.clusters) > 0 {
		if len(apply.clusters) < len(due) && len(ways) == 0 {
			purpose += " to " + codeList(apply.clusters)
		}
		if whole {
			apply.clusters = nil
		}
		ways = append(ways, "comment "+report.Code(apply.String()))
	}
	if len(waiting) > 0 {
		sentences = append(sentences, "The rollout of "+codeList(waiting)+" has to wait, as the notes say.")
		purpose += " after that"
	}
	if len(ways) > 0 {
		sentences = append(sentences, purpose+", "+strings.Join(ways, ", or ")+".")
	}
	if len(found.clusters) > 0 {
		sentences = append(sentences,
			"For the plan that founds a new cluster, comment "+report.Code(found.String())+".")
	}
	if len(r.policy.Apply) == 0 {
		sentences = append(sentences, "The policy lets nobody apply by comment.")
		if len(r.leftByMerge()) > 0 {
			sentences = append(sentences, "After the merge, run `gitopsctl apply` in a terminal.")
		}
	}
	return strings.Join(sentences, " ")
}
