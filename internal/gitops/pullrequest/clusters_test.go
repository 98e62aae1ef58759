package pullrequest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// fakeFleet stands in for the engine, which the tests in e2e bring in. All that a node has is its label "zone".
type fakeFleet struct {
	mu     sync.Mutex
	states map[string]*fakeState
	// beforeStep, if set, runs before each step and may fail it.
	beforeStep func(ctx context.Context, node string) error
}

type fakeState struct {
	zones           map[string]string
	heldBy, applied string
	// opened counts how often the cluster's keys were used, and steps what was done to it.
	opened, steps int
}

func (f *fakeFleet) with(name string, use func(*fakeState)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.states[name] == nil {
		f.states[name] = &fakeState{zones: map[string]string{}}
	}
	use(f.states[name])
}

func (f *fakeFleet) state(name string) (state fakeState) {
	f.with(name, func(s *fakeState) { state = *s })
	return state
}

// zone returns the zone of a cluster's last node.
func (f *fakeFleet) zone(name string) (zone string) {
	f.with(name, func(s *fakeState) { zone = cmp.Or(s.zones["agent"], "start") })
	return zone
}

func (f *fakeFleet) onStep(hook func(ctx context.Context, node string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.beforeStep = hook
}

func (f *fakeFleet) open(c *clusters.Cluster, _ download.Guard) (engine, error) {
	f.with(c.Folder, func(s *fakeState) { s.opened++ })
	return fakeEngine{f, c}, nil
}

type fakeEngine struct {
	fleet *fakeFleet
	spec  *clusters.Cluster
}

func (fakeEngine) Close() error { return nil }

func (e fakeEngine) Plan(_ context.Context, r reconcile.Request) (*plan.Plan, error) {
	p := &plan.Plan{Name: e.spec.Folder, Revision: r.Revision}
	e.fleet.with(p.Name, func(s *fakeState) {
		p.HeldBy, p.AppliedRevision = s.heldBy, s.applied
		for _, n := range e.spec.Nodes {
			if before, after := cmp.Or(s.zones[n.Name], "start"), n.Labels["zone"]; before != after {
				p.Steps = append(p.Steps,
					plan.Step{Action: plan.Configure, Target: n.Name, Role: string(n.Role), Changes: []plan.Change{
						{Op: plan.Changed, Path: "labels.zone", Before: before, After: after},
					}})
			}
		}
	})
	p.ID = digest(e.spec.K3s.Token, fmt.Sprint(p.Steps))
	switch zone := e.spec.Nodes[0].Labels["zone"]; {
	case len(p.Steps) == 0:
	case zone == "risky" && !slices.Contains(r.Allow, "hostname"):
		p.Blockers = []plan.Blocker{{Name: "hostname", Message: "the hostname changes"}}
	case zone == "unfounded" && !r.Bootstrap:
		p.Blockers = []plan.Blocker{{Name: "bootstrap", Message: "the cluster does not exist yet", Final: true}}
	case e.spec.Sync.Manual:
		p.NeedsPerson = []string{"sync.policy is manual"}
	}
	return p, nil
}

func (e fakeEngine) Apply(ctx context.Context, r reconcile.Request) (*plan.Result, error) {
	p, _ := e.Plan(ctx, r)
	result := notStarted(p)
	err := e.apply(ctx, r, result)
	if err != nil {
		result.Error = err.Error()
	}
	return result, err
}

func (e fakeEngine) apply(ctx context.Context, r reconcile.Request, result *plan.Result) error {
	p := result.Plan
	switch {
	case len(p.Blockers) > 0:
		return reconcile.ErrBlocked
	case r.PlanID != "" && r.PlanID != p.ID:
		return reconcile.ErrPlanChanged
	case len(p.Steps) == 0:
	case p.HeldBy != "" && p.HeldBy != r.PullRequest:
		return reconcile.ErrHeld
	case r.Unattended && len(p.NeedsPerson) > 0:
		return reconcile.ErrNeedsPerson
	case r.Approve != nil:
		if err := r.Approve(p); err != nil {
			return err
		}
	}
	for i, step := range p.Steps {
		var hook func(context.Context, string) error
		e.fleet.with(p.Name, func(s *fakeState) { s.heldBy, hook = r.PullRequest, e.fleet.beforeStep })
		r.Progress(plan.Event{Step: i, Outcome: plan.Running})
		if hook != nil {
			if err := errors.Join(hook(ctx, step.Target), ctx.Err()); err != nil {
				result.Outcomes[i] = plan.Failed
				return err
			}
		}
		e.fleet.with(p.Name, func(s *fakeState) { s.zones[step.Target], s.steps = step.Changes[0].After, s.steps+1 })
		result.Outcomes[i] = plan.Done
		r.Progress(plan.Event{Step: i, Outcome: plan.Done})
	}
	e.fleet.with(p.Name, func(s *fakeState) {
		if len(p.Steps) > 0 || s.heldBy == "" {
			s.applied = r.Revision
		}
	})
	return nil
}

func (e fakeEngine) Release(_ context.Context, pullRequest string) error {
	e.fleet.with(e.spec.Folder, func(s *fakeState) {
		if s.heldBy == pullRequest {
			s.heldBy = ""
		}
	})
	return nil
}
