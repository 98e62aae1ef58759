// Package policy decides whether a plan may run now. The engine asks it before the first step and
// between steps, and serve, ci and comment commands ask it with all that they know besides.
//
// It is pure: it reads no clock, no file and no cluster.
package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Verdict is what becomes of a plan.
type Verdict int

// The verdicts. The zero value is the careful one.
const (
	// NeedsPerson plans stay as they are until somebody acts.
	NeedsPerson Verdict = iota
	// Wait plans run by themselves once their reason has passed.
	Wait
	Run
)

// The causes for which a plan does not run, each with its verdict. Every reason wraps one of them.
var (
	ErrBlocked      = newCause(NeedsPerson, "the plan is blocked")
	ErrPaused       = newCause(Wait, "the cluster is paused")
	ErrHeld         = newCause(Wait, "the cluster is held by a pull request")
	ErrNeedsPerson  = newCause(NeedsPerson, "the plan needs a person's apply")
	ErrFailedBefore = newCause(NeedsPerson, "the rollout of these files has failed")
	ErrWindow       = newCause(Wait, "no rollout window is open")
	ErrOvertaken    = newCause(Wait, "a newer commit changes this cluster")
	ErrUnfetched    = newCause(Wait, "waiting for the repository")
	ErrAfter        = newCause(Wait, "waiting")
)

var errFailedWithAdvice = fmt.Errorf(
	"%w: revert the change or commit a fix; to try again as it is, make an empty commit or run apply",
	ErrFailedBefore)

type cause struct {
	verdict Verdict
	text    string
}

func newCause(verdict Verdict, text string) error { return &cause{verdict, text} }

func (c *cause) Error() string { return c.text }

// VerdictOf returns the verdict behind an error, if that is or wraps one of the policy's reasons.
func VerdictOf(err error) (_ Verdict, isReason bool) {
	if c, ok := errors.AsType[*cause](err); ok {
		return c.verdict, true
	}
	return NeedsPerson, false
}

// Decision is the policy's answer.
type Decision struct {
	Verdict Verdict
	// Reason is nil for Run. Every surface prints it as it is.
	Reason error
}

// Circumstances are what the plan itself does not say.
type Circumstances struct {
	// Attended is true when a person asked for this very run.
	Attended bool
	// PullRequest is the one that asks, whose own hold is no obstacle.
	PullRequest string
	// IgnoreHold is a person's --allow held.
	IgnoreHold bool
	// FailedBefore is true when a rollout has failed, and the cluster's files are still the same.
	FailedBefore bool
	// ChangedSinceReview is true when an unlocked URL has other content than a pull request's plan showed.
	ChangedSinceReview bool
	// MayBeCancelled, if set, says what may kill this run in the ordinary course of things, and what to do instead.
	MayBeCancelled error
	// Overtaken is true when the branch has moved on to other files for this cluster.
	Overtaken bool
	// Unfetched is the commit that the cluster is at, if that cannot be fetched. It may be the newer one.
	Unfetched string
	// After holds the clusters that must take the commit first.
	After []Earlier
}

// Decide gives the first reason that keeps a plan from running. A plan without steps changes no
// node, so only a blocker stops it.
func Decide(p *plan.Plan, c Circumstances) Decision {
	reasons := Reasons(p, c)
	if len(reasons) == 0 || len(p.Steps)+len(p.Blockers) == 0 {
		return Decision{Verdict: Run}
	}
	verdict, _ := VerdictOf(reasons[0])
	return Decision{verdict, reasons[0]}
}

// Reasons lists all that stands against a rollout, even while the plan has no step to roll out.
func Reasons(p *plan.Plan, c Circumstances) (reasons []error) {
	add := func(applies bool, format string, args ...any) {
		if applies {
			reasons = append(reasons, fmt.Errorf(format, args...))
		}
	}
	unattended, awaited := !c.Attended, c.awaited()
	heldByAnother := p.HeldBy != "" && p.HeldBy != c.PullRequest
	// A later step's window is no reason to hold back the steps before it.
	windowClosed := len(p.Steps) > 0 && p.Steps[0].Window && !p.NotBefore.IsZero()
	// The plan names a failure for its reviewer too, and once is enough here.
	forPerson := slices.DeleteFunc(slices.Clone(p.NeedsPerson), func(reason string) bool {
		return c.FailedBefore && reason == errFailedWithAdvice.Error()
	})

	add(len(p.Blockers) > 0, "%w: %s", ErrBlocked, blockerNames(p))
	add(p.Paused != "", "%w (%s); to lift that, run %q at a terminal",
		ErrPaused, p.Paused, "gitopsctl resume "+cmp.Or(p.Name, "CLUSTER"))
	add(heldByAnother && !c.IgnoreHold,
		"%w: %s; merge or close it, or comment gitopsctl unlock there", ErrHeld, p.HeldBy)
	add(unattended && c.FailedBefore, "%w", errFailedWithAdvice)
	add(unattended && len(forPerson) > 0, "%w: %s", ErrNeedsPerson, strings.Join(forPerson, "; "))
	add(unattended && c.ChangedSinceReview,
		"%w: a URL that is not locked has other content than its pull request showed", ErrNeedsPerson)
	add(unattended && c.MayBeCancelled != nil && slices.ContainsFunc(p.Steps, harmedByAKill),
		"%w: it drains or reboots a node or saves etcd, and %w", ErrNeedsPerson, c.MayBeCancelled)
	add(windowClosed, "%w until %s; to go ahead now, plan and apply with --allow window",
		ErrWindow, p.NotBefore.Format("Mon 2006-01-02 15:04 MST"))
	add(unattended && c.Overtaken, "%w", ErrOvertaken)
	add(unattended && c.Unfetched != "",
		"%w: the cluster is at %s, which has not been fetched", ErrUnfetched, c.Unfetched)
	add(unattended && len(awaited) > 0, "%w for %s", ErrAfter, strings.Join(awaited, "; and for "))
	return reasons
}

// harmedByAKill is true for a step that would leave a node out of service, or whose snapshot would be lost with the
// run. The next run sees any other step through at no cost.
func harmedByAKill(s plan.Step) bool { return s.Drain || s.Reboot || s.Snapshot }

func blockerNames(p *plan.Plan) string {
	var names []string
	for _, blocker := range p.Blockers {
		if !slices.Contains(names, blocker.Name) {
			names = append(names, blocker.Name)
		}
	}
	return strings.Join(names, ", ")
}

// Sync is what a spec lets happen without a person.
type Sync struct {
	Manual, CorrectDrift bool
}

// ForPerson lists why the spec or the cluster's record leaves a plan to a person. The planner
// puts that in Plan.NeedsPerson, beside the reasons of single steps, so that a reviewer reads it too.
func ForPerson(p *plan.Plan, sync Sync) (reasons []string) {
	if len(p.Steps) == 0 {
		return nil
	}
	if losses := p.Losses(); len(losses) > 0 {
		reasons = append(reasons, lossReason(losses))
	}
	if sync.Manual {
		reasons = append(reasons, "sync.policy is manual")
	}
	if p.Revision != "" && p.Revision == p.FailedRevision {
		reasons = append(reasons, errFailedWithAdvice.Error())
	}
	if !sync.CorrectDrift {
		for _, target := range p.DriftedTargets() {
			reasons = append(reasons, target+" was changed outside git, and sync.drift is report")
		}
	}
	return reasons
}

// lossReason names the first few losses, and gives a reason that several have once. The plan itself lists them all.
func lossReason(losses []plan.Loss) string {
	var reasons []string
	targets, seen := map[string][]string{}, map[plan.Loss]bool{}
	for _, loss := range losses {
		if targets[loss.Why] == nil {
			reasons = append(reasons, loss.Why)
		}
		if !seen[loss] {
			seen[loss], targets[loss.Why] = true, append(targets[loss.Why], loss.Target)
		}
	}
	for i, why := range reasons {
		reasons[i] = plan.Few(targets[why], ", ") + " (" + why + ")"
	}
	return "a revert cannot give back " + plan.Few(reasons, ", ")
}
