package pullrequest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"errors"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// stalePlan is the unmet requirement of a command that means another plan than today's.
func stalePlan(why string, args ...any) string {
	return "The plan is stale: " + fmt.Sprintf(why, args...) +
		" Read the plan comment again, and then repeat the command that it gives."
}

// applyCheck is the outcome of checking an apply command.
type applyCheck struct {
	unmet []string
	// planID is that of the plan which was meant.
	planID string
	// review is nil if no cluster was read.
	review *review
	// stale is true when the plan that was meant is not today's.
	stale bool
}

// checkApply checks every requirement of an apply, so that a refusal can list them all.
func (s *Service) checkApply(ctx context.Context, p *proposal, posted postedCommand) (check applyCheck, err error) {
	if check.unmet, err = s.checkAccess(ctx, p, posted, p.policy.Apply); err != nil {
		return check, err
	}
	admitted := len(check.unmet) == 0
	if admitted {
		if err := s.vouch(ctx, p); err != nil {
			return check, err
		}
	}
	missing, err := s.missingApprovals(ctx, p)
	if err != nil {
		return check, err
	}
	id, unbound := s.intendedPlan(p, posted)
	check.planID = id
	for _, text := range []string{missing, p.obstacle(), unbound} {
		if text != "" {
			check.unmet = append(check.unmet, text)
		}
	}
	check.stale = admitted && unbound != "" && (s.remembers() || posted.planID != "")
	if !admitted || unbound != "" || p.obstacle() != "" {
		return check, nil
	}

	targets := p.targets(posted)
	if check.review, check.stale, err = s.reproduce(ctx, p, posted, id); err != nil {
		return check, err
	}
	if check.stale {
		check.unmet = append(check.unmet, stalePlan(
			"the live state has moved since plan %s, or that plan covers other clusters.", code(id)))
	}
	for i, planned := range check.review.plans {
		if slices.Contains(targets, planned.Name) && clusters.Exists(p.after, planned.Name) {
			unmet, err := s.clusterRequirements(ctx, p, planned, check.review.trust[i].concerns)
			if err != nil {
				return check, err
			}
			check.unmet = append(check.unmet, unmet...)
		}
	}
	return check, nil
}

// missingApprovals counts approvals itself: a forge lets anyone approve, and keeps approvals past a push.
func (s *Service) missingApprovals(ctx context.Context, p *proposal) (string, error) {
	needed := p.policy.approvals()
	if needed == 0 || p.pr.State == forge.Merged {
		return "", nil
	}
	logins, err := s.forge.Approvers(ctx, p.pr)
	if err != nil {
		return "", err
	}
	count := 0
	for _, login := range logins {
		counts, err := listed(ctx, s.forge, p.policy.approvers(), login)
		if err != nil {
			return "", err
		}
		if counts && !strings.EqualFold(login, p.pr.Author) {
			count++
		}
	}
	if count >= needed {
		return "", nil
	}
	return fmt.Sprintf("Commit %s has %d of the %d approvals that it needs from the policy's approvers.",
		commitCode(p.head), count, needed), nil
}

// intendedPlan returns the ID of the plan that a command means, or why that cannot be applied.
// It reads no cluster.
func (s *Service) intendedPlan(p *proposal, posted postedCommand) (id, unmet string) {
	last := s.store.get(p.pr.Number).Shown
	id = posted.planID
	// The ID that "gitopsctl plan" prints for a cluster stands for the plan that is shown, too.
	targets := p.targets(posted)
	if id == "" || (len(targets) == 1 && last.Plans[targets[0]] == id) {
		switch {
		case !s.remembers():
			return "", "A CI job keeps no record of what was shown, " +
				"so the command must name its plan with `--plan ID`. Copy it from the plan comment."
		case last.ID == "":
			return "", "No live plan of this commit has been shown. Comment `gitopsctl plan` first."
		case posted.comment.ID <= last.PlanAfter && id == "":
			return "", stalePlan("it was replaced after the command was written.")
		}
		id = last.ID
	}
	switch {
	case strings.HasPrefix(id, s.binding(p.pr.Number, p.head, p.base)):
		return id, ""
	case id == last.ID && last.Head != p.head:
		return "", stalePlan("the head has moved from %s to %s.", commitCode(last.Head), commitCode(p.head))
	case id == last.ID:
		return "", stalePlan("%s has moved from %s to %s.",
			code(p.pr.Branch), commitCode(last.Base), commitCode(p.base))
	}
	return "", stalePlan("%s is not a plan of this head and base, so one of them has moved. %s", code(id), p.commits())
}

// reproduce plans again, and reports whether that gives another plan than id.
func (s *Service) reproduce(
	ctx context.Context, p *proposal, posted postedCommand, id string,
) (r *review, stale bool, err error) {
	binding, targets := s.binding(p.pr.Number, p.head, p.base), p.targets(posted)
	if r, err = s.review(ctx, p, posted.command, targets); err != nil {
		return nil, false, err
	}
	ids := planIDs(r.plans)
	if planID(binding, ids) == id {
		return r, false, nil
	}
	// The command may pick some of the clusters of a wider plan.
	if last := s.store.get(p.pr.Number).Shown; last.ID == id {
		moved := func(name string) bool { return ids[name] != last.Plans[name] }
		return r, slices.ContainsFunc(slices.Collect(maps.Keys(ids)), moved), nil
	}
	if all := union(p.affected, targets); len(all) > len(targets) {
		if r, err = s.review(ctx, p, posted.command, all); err != nil {
			return nil, false, err
		}
	}
	return r, planID(binding, planIDs(r.plans)) != id, nil
}

// clusterRequirements lists what the trust checks and the policy hold against one cluster's plan.
func (s *Service) clusterRequirements(
	ctx context.Context, p *proposal, planned *plan.Plan, concerns []concern,
) (unmet []string, err error) {
	name := code(planned.Name)
	for _, c := range concerns {
		unmet = append(unmet, fmt.Sprintf("%s cannot be applied before the merge: %s.", name, code(c.text)))
	}
	// The rollout ends the hold of a pull request that is closed.
	abandoned, err := s.abandoned(ctx, planned.HeldBy)
	if err != nil {
		return nil, err
	}
	asked := policy.Circumstances{Attended: true, PullRequest: s.holder(p.pr.Number), IgnoreHold: abandoned}
	for _, reason := range policy.Reasons(planned, asked) {
		if !errors.Is(reason, policy.ErrBlocked) {
			unmet = append(unmet, fmt.Sprintf("%s cannot be applied now: %s.", name, code(reason.Error())))
			continue
		}
		for _, b := range report.InComment.Blockers(planned) {
			// A concern is a final blocker too, and is listed above.
			if !b.Final || len(concerns) == 0 {
				unmet = append(unmet, blockedText(name, b))
			}
		}
	}
	return unmet, nil
}

func blockedText(cluster string, b *report.SharedBlocker) string {
	text := fmt.Sprintf("%s is blocked (%s): %s.", cluster, code(b.Subject()), code(b.Message))
	for _, advice := range b.Advice() {
		text += " " + advice.Markdown() + "."
	}
	return text
}
