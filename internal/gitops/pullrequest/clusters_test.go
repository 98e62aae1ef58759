package pullrequest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"log/slog"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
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
	zones                           map[string]string
	heldBy, applied, failed, paused string
	sick, panics, locked            bool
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

func (f *fakeFleet) open(c *clusters.Cluster, _ download.Guard) (runner.Engine, error) {
	f.with(c.Folder, func(s *fakeState) { s.opened++ })
	return fakeEngine{f, c}, nil
}

// host has the fleet in place of the engine, and logs to a test.
func (f *fakeFleet) host(t *testing.T) Host {
	log := slog.New(slog.NewTextHandler(t.Output(), nil))
	return Host{Runner: &runner.Runner{Open: f.open, Log: log}, Log: log}
}

type fakeEngine struct {
	fleet *fakeFleet
	spec  *clusters.Cluster
}

func (fakeEngine) Close() error { return nil }

func (e fakeEngine) Plan(_ context.Context, r reconcile.Request) (*plan.Plan, error) {
	p := &plan.Plan{Name: e.spec.Folder, Revision: r.Revision}
	e.fleet.with(p.Name, func(s *fakeState) {
		p.HeldBy, p.AppliedRevision, p.FailedRevision, p.Paused = s.heldBy, s.applied, s.failed, s.paused
		if s.panics {
			panic(secretMarker)
		}
		for _, n := range e.spec.Nodes {
			p.Nodes = append(p.Nodes, plan.Node{Name: n.Name, State: "present", InSync: true, Healthy: !s.sick})
			if before, after := cmp.Or(s.zones[n.Name], "start"), n.Labels["zone"]; before != after {
				p.Steps = append(p.Steps,
					plan.Step{
						Action: plan.Configure, Target: n.Name, Role: string(n.Role),
						Drain: after == "drained", Drift: before == "drifted",
						Changes: []plan.Change{{Op: plan.Changed, Path: "labels.zone", Before: before, After: after}},
					})
			}
		}
	})
	p.ID = digest(e.spec.K3s.Token, fmt.Sprint(p.Steps))
	switch zone := e.spec.Nodes[0].Labels["zone"]; {
	case len(p.Steps) == 0:
	case zone == "risky" && !slices.Contains(r.Allow, "hostname"):
		p.Blockers = []plan.Blocker{{Name: "hostname", Message: "the hostname changes"}}
	case zone == "unfounded" && !r.Bootstrap:
		p.Blockers = []plan.Blocker{
			{Name: "bootstrap", Message: "the cluster does not exist yet", Hint: "add --bootstrap", Final: true},
		}
	}
	p.NeedsPerson = policy.ForPerson(p, policy.Sync{Manual: e.spec.Sync.Manual})
	return p, nil
}

func (e fakeEngine) Apply(ctx context.Context, r reconcile.Request) (*plan.Result, error) {
	p, _ := e.Plan(ctx, r)
	result := &plan.Result{Plan: p, Outcomes: slices.Repeat([]plan.Outcome{plan.NotReached}, len(p.Steps))}
	recorder := runlog.New(r.Commit, r.By, r.Progress, r.Watch)
	recorder.Adopt(p, false)
	r.Progress = recorder.Event
	err := e.apply(ctx, r, result)
	recorder.End(result, err)
	if err != nil {
		result.Error = err.Error()
	}
	return result, err
}

func (e fakeEngine) apply(ctx context.Context, r reconcile.Request, result *plan.Result) error {
	p := result.Plan
	circumstances := policy.Circumstances{Attended: !r.Unattended, PullRequest: r.PullRequest}
	switch reason := policy.Decide(p, circumstances).Reason; {
	case reason != nil:
		return reason
	case r.PlanID != "" && r.PlanID != p.ID:
		return reconcile.ErrPlanChanged
	case len(p.Steps) > 0:
		if err := r.Approve(p); err != nil {
			return err
		}
		if e.fleet.state(p.Name).locked {
			return reconcile.ErrLocked
		}
	}
	for i, step := range p.Steps {
		now := &plan.Plan{Steps: p.Steps[i:], Paused: e.fleet.state(p.Name).paused}
		if reason := policy.Decide(now, circumstances).Reason; reason != nil {
			return reason
		}
		var hook func(context.Context, string) error
		e.fleet.with(p.Name, func(s *fakeState) { s.heldBy, hook = r.PullRequest, e.fleet.beforeStep })
		r.Progress(plan.Event{Step: i, Outcome: plan.Running})
		if hook != nil {
			if err := errors.Join(hook(ctx, step.Target), ctx.Err()); err != nil {
				result.Outcomes[i] = plan.Failed
				if ctx.Err() == nil {
					e.fleet.with(p.Name, func(s *fakeState) { s.failed = r.Revision })
				}
				return err
			}
		}
		e.fleet.with(p.Name, func(s *fakeState) { s.zones[step.Target], s.steps = step.Changes[0].After, s.steps+1 })
		result.Outcomes[i] = plan.Done
		r.Progress(plan.Event{Step: i, Outcome: plan.Done})
	}
	e.fleet.with(p.Name, func(s *fakeState) {
		if len(p.Steps) > 0 || s.heldBy == "" {
			s.applied, s.failed = r.Revision, ""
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

func (fakeEngine) BackUp(context.Context, reconcile.Request) (reconcile.Backups, error) {
	return reconcile.Backups{}, errors.ErrUnsupported
}

func (fakeEngine) Runs(context.Context, ...plan.Run) (plan.Runs, error) { return plan.Runs{}, nil }
