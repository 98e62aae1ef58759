package pullrequest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const readAgain = " Read the plan comment again, and then repeat the command that it gives."

// judgement is the outcome of checking an apply command.
type judgement struct {
	unmet []string
	// review is nil if no cluster was read.
	review *review
	// stale is true when the plan that was meant is not today's.
	stale bool
}

// judge checks every requirement of an apply, so that a refusal can list them all.
func (s *Service) judge(ctx context.Context, p *proposal, o order) (j judgement, err error) {
	if j.unmet, err = s.admit(ctx, p, o, p.policy.Apply); err != nil {
		return j, err
	}
	admitted := len(j.unmet) == 0
	missing, err := s.missingApprovals(ctx, p)
	if err != nil {
		return j, err
	}
	id, unbound := s.intendedPlan(p, o)
	j.unmet = append(j.unmet, slices.DeleteFunc([]string{missing, p.obstacle(), unbound}, func(text string) bool { return text == "" })...)
	j.stale = admitted && unbound != "" && (s.remembers() || o.planID != "")
	if !admitted || unbound != "" || p.obstacle() != "" {
		return j, nil
	}

	targets := p.targets(o)
	if j.review, j.stale, err = s.reproduce(ctx, p, o, id); err != nil {
		return j, err
	}
	if j.stale {
		j.unmet = append(j.unmet, fmt.Sprintf("The plan is stale: the live state has moved since plan %s, or that plan covers other clusters.%s", code(id), readAgain))
	}
	for i, planned := range j.review.plans {
		if slices.Contains(targets, planned.Name) && exists(p.after, planned.Name) {
			unmet, err := s.clusterRequirements(ctx, p, planned, j.review.cleared[i])
			if err != nil {
				return j, err
			}
			j.unmet = append(j.unmet, unmet...)
		}
	}
	return j, nil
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
	return fmt.Sprintf("Commit %s has %d of the %d approvals that it needs from the policy's approvers.", code(short(p.head)), count, needed), nil
}

// intendedPlan returns the ID of the plan that a command means, or why that cannot be applied.
// It reads no cluster.
func (s *Service) intendedPlan(p *proposal, o order) (id, unmet string) {
	last := s.store.get(p.pr.Number).Shown
	id = o.planID
	// The ID that "gitopsctl plan" prints for a cluster stands for the plan that is shown, too.
	targets := p.targets(o)
	if id == "" || (len(targets) == 1 && last.Plans[targets[0]] == id) {
		switch {
		case !s.remembers():
			return "", "A CI job keeps no record of what was shown, so the command must name its plan with `--plan ID`. " +
				"Copy it from the plan comment."
		case last.ID == "":
			return "", "No live plan of this commit has been shown. Comment `gitopsctl plan` first."
		case o.comment.ID <= last.PlanAfter && id == "":
			return "", "The plan is stale: it was replaced after the command was written." + readAgain
		}
		id = last.ID
	}
	switch {
	case strings.HasPrefix(id, s.binding(p.pr.Number, p.head, p.base)):
		return id, ""
	case id == last.ID && last.Head != p.head:
		return "", fmt.Sprintf("The plan is stale: the head has moved from %s to %s.%s", code(short(last.Head)), code(short(p.head)), readAgain)
	case id == last.ID:
		return "", fmt.Sprintf("The plan is stale: %s has moved from %s to %s.%s", code(p.pr.Branch), code(short(last.Base)), code(short(p.base)), readAgain)
	}
	return "", fmt.Sprintf("The plan is stale: %s is not a plan of this head and base, so one of them has moved. %s%s", code(id), p.commits(), readAgain)
}

// reproduce plans again, and reports whether that gives another plan than id.
func (s *Service) reproduce(ctx context.Context, p *proposal, o order, id string) (r *review, stale bool, err error) {
	binding, targets := s.binding(p.pr.Number, p.head, p.base), p.targets(o)
	if r, err = s.review(ctx, p, o.command, targets); err != nil {
		return nil, false, err
	}
	ids := planIDs(r.plans)
	if planID(binding, ids) == id {
		return r, false, nil
	}
	// The command may pick some of the clusters of a wider plan.
	if last := s.store.get(p.pr.Number).Shown; last.ID == id {
		return r, slices.ContainsFunc(slices.Collect(maps.Keys(ids)), func(name string) bool { return ids[name] != last.Plans[name] }), nil
	}
	if all := union(p.affected, targets); len(all) > len(targets) {
		if r, err = s.review(ctx, p, o.command, all); err != nil {
			return nil, false, err
		}
	}
	return r, planID(binding, planIDs(r.plans)) != id, nil
}

func (s *Service) clusterRequirements(ctx context.Context, p *proposal, planned *plan.Plan, cleared clearance) (unmet []string, err error) {
	name := code(planned.Name)
	for _, c := range cleared.concerns {
		unmet = append(unmet, fmt.Sprintf("%s cannot be applied before the merge: %s.", name, code(c.text)))
	}
	for _, b := range planned.Blockers {
		switch {
		case b.Final && len(cleared.concerns) > 0:
		case b.Name == "bootstrap":
			unmet = append(unmet, fmt.Sprintf("%s is blocked: %s. To found it, add `--bootstrap`.", name, code(b.Message)))
		case b.Final:
			unmet = append(unmet, fmt.Sprintf("%s is blocked: %s.", name, code(b.Message)))
		default:
			unmet = append(unmet, fmt.Sprintf("%s is blocked: %s. To lift that, add %s.", name, code(b.Message), code("--allow "+b.Name)))
		}
	}
	if planned.Paused != "" {
		unmet = append(unmet, fmt.Sprintf("%s is paused: %s.", name, code(planned.Paused)))
	}
	if planned.HeldBy != "" && planned.HeldBy != s.holder(p.pr.Number) {
		abandoned, err := s.abandoned(ctx, planned.HeldBy)
		if err != nil {
			return nil, err
		}
		if !abandoned {
			unmet = append(unmet, fmt.Sprintf("%s is held by %s. Merge or close that, or comment `gitopsctl unlock` there.", name, code(planned.HeldBy)))
		}
	}
	return unmet, nil
}
