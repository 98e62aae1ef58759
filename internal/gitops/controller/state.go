package controller

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// stateOf names what the policy holds against a cluster's plan, which may be nil, or else how its run ended.
// The state is what a person has to know of most. Where that is not the policy's first reason, all are given.
func stateOf(p *plan.Plan, record runner.Record, failedBefore bool) (_ status.State, message string) {
	reasons := policy.Reasons(cmp.Or(p, &plan.Plan{}), policy.Circumstances{FailedBefore: failedBefore})
	reason := func(cause error) string {
		if i := slices.IndexFunc(reasons, func(reason error) bool { return errors.Is(reason, cause) }); i >= 0 {
			return reasons[i].Error()
		}
		return ""
	}
	switch {
	case failedBefore && p == nil && !record.RolledOut():
		return status.Failed, record.Error + "\n" + errors.Join(reasons...).Error()
	case failedBefore:
		return status.Failed, errors.Join(reasons...).Error()
	case p == nil:
		return status.Error, record.Error
	case reason(policy.ErrPaused) != "":
		return status.Paused, errors.Join(reasons...).Error()
	case reason(policy.ErrHeld) != "":
		return status.Held, errors.Join(reasons...).Error()
	case reason(policy.ErrBlocked) != "" && record.Ending != runner.Waits:
		return status.Blocked, reason(policy.ErrBlocked) + "; " + blockerMessages(p)
	case record.Ending == runner.Waits, record.Ending == runner.Interrupted:
		return status.Waiting, record.Error
	case record.Ending.Faulty():
		return status.Error, record.Error
	case mended(p):
		return status.InSync, ""
	case p.InSync():
		return status.Unhealthy, strings.Join(policy.Unhealthy(p), "\n")
	case p.Drifted():
		message = driftMessage(p.DriftedTargets()) + "\n" + reason(policy.ErrNeedsPerson)
		return status.Drifted, strings.TrimSpace(message)
	case len(p.Steps) > 0:
		return status.OutOfSync, cmp.Or(reason(policy.ErrNeedsPerson), record.Error, "steps remain after the rollout")
	default:
		return status.OutOfSync, "a node is paused"
	}
}

func blockerMessages(p *plan.Plan) string {
	var lines []string
	for _, b := range report.Blockers(p) {
		line := b.Message
		if on := b.Targets(); on != "" && !strings.HasPrefix(line, on+" ") {
			line = on + ": " + line
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func driftMessage(targets []string) string {
	return "changed outside git: " + strings.Join(targets, ", ")
}
