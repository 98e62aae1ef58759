// Package policy decides whether a plan may run now. The engine asks it before the first step and
// between steps, and serve, ci and comment commands ask it with all that they know besides.
//
// It is pure: it reads no clock, no file and no cluster.
package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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

// The causes for which a plan does not run. Each Decision's Reason wraps one of them.
var (
	ErrBlocked      = errors.New("the plan is blocked")
	ErrPaused       = errors.New("the cluster is paused")
	ErrHeld         = errors.New("the cluster is held by a pull request")
	ErrFailedBefore = errors.New("the rollout of these files has failed before")
	ErrNeedsPerson  = errors.New("the plan needs a person's apply")
	ErrWindow       = errors.New("no rollout window is open")
	ErrAfter        = errors.New("waiting")
)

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
	// After holds the clusters that must take the commit first.
	After []Earlier
}

// Earlier is a cluster that another comes after.
type Earlier struct {
	Name string
	// Ready is true when it has the commit and is healthy.
	Ready bool
	// Why completes "NAME, which …" for one that is not ready.
	Why string
}

// Decide gives the first reason that keeps a plan from running. A plan without steps changes no
// node, so only a blocker stops it.
func Decide(p *plan.Plan, c Circumstances) Decision {
	awaited := c.awaited()
	switch {
	case len(p.Blockers) > 0:
		return Decision{NeedsPerson, fmt.Errorf("%w: %s", ErrBlocked, blockerNames(p))}
	case len(p.Steps) == 0:
		return Decision{Verdict: Run}
	case p.Paused != "":
		return Decision{Wait, fmt.Errorf("%w (%s); gitopsctl resume lifts that", ErrPaused, p.Paused)}
	case p.HeldBy != "" && p.HeldBy != c.PullRequest && !c.IgnoreHold:
		return Decision{Wait, fmt.Errorf("%w: %s; merge or close it first", ErrHeld, p.HeldBy)}
	case !c.Attended && len(p.NeedsPerson) > 0:
		return Decision{NeedsPerson, fmt.Errorf("%w: %s", ErrNeedsPerson, strings.Join(p.NeedsPerson, "; "))}
	case !c.Attended && c.FailedBefore:
		return Decision{NeedsPerson, ErrFailedBefore}
	case p.Steps[0].Window && !p.NotBefore.IsZero():
		// A later step's window is no reason to hold back the steps before it.
		return Decision{Wait, closedUntil(p.NotBefore)}
	case !c.Attended && len(awaited) > 0:
		return Decision{Wait, fmt.Errorf("%w for %s", ErrAfter, strings.Join(awaited, "; and for "))}
	}
	return Decision{Verdict: Run}
}

func (c Circumstances) awaited() (clusters []string) {
	for _, earlier := range c.After {
		if !earlier.Ready {
			clusters = append(clusters, earlier.Name+", which "+earlier.Why)
		}
	}
	return clusters
}

func blockerNames(p *plan.Plan) string {
	var names []string
	for _, blocker := range p.Blockers {
		if !slices.Contains(names, blocker.Name) {
			names = append(names, blocker.Name)
		}
	}
	return strings.Join(names, ", ")
}

func closedUntil(next time.Time) error {
	return fmt.Errorf("%w until %s; --allow window overrides that", ErrWindow, next.Format("Mon 2006-01-02 15:04 MST"))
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
	if sync.Manual {
		reasons = append(reasons, "sync.policy is manual")
	}
	if p.Revision != "" && p.Revision == p.FailedRevision {
		reasons = append(reasons, "this revision has failed once; push a fix, or apply it again yourself")
	}
	if !sync.CorrectDrift {
		for _, target := range p.DriftedTargets() {
			reasons = append(reasons, target+" was changed outside git, and sync.drift is report")
		}
	}
	return reasons
}
