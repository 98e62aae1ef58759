package pullrequest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const (
	// nodeLog is a line that no mask has caught.
	nodeLog = "password=hunter2"
	// nodeError is how a step fails, and nodeAwaited what a slow one waits for.
	nodeError, nodeAwaited = "the kubelet exits", "the kubelet to be healthy"
)

// fate is how an apply really went.
type fate string

const (
	fateGoing   fate = "going"
	fateRefused fate = "refused"
	fateDone    fate = "done"
	fateFailed  fate = "failed"
	fateCut     fate = "cut short"
)

// deed is one apply as the cluster saw it. It owes nothing to the run's record.
type deed struct {
	cluster, commit string
	// asker is the author of the command, and empty for a run of the branch. holder is empty after the merge.
	asker, holder string
	// values are those that the commit wants, and changed those that its plan would set.
	values, changed []string
	begun           bool
	fate            fate
}

// trueFleet is an engine whose nodes have only labels, and which notes what really happens to them.
type trueFleet struct {
	mu       sync.Mutex
	clusters map[string]*trueCluster
	deeds    []*deed
	// releases counts the holds that were ended, by holder and cluster.
	releases map[[2]string]int
}

type trueCluster struct {
	labels                          map[[2]string]string
	heldBy, applied, failed, paused string
	history                         []plan.Run
	leased                          bool
	// flaky fails the next step. slow, while it is open, keeps the last step waiting.
	flaky bool
	slow  chan struct{}
}

func (f *trueFleet) open(spec *clusters.Cluster, _ download.Guard) (runner.Engine, error) {
	return trueEngine{f, f.clusters[spec.Folder], spec}, nil
}

type trueEngine struct {
	*trueFleet
	*trueCluster
	spec *clusters.Cluster
}

func (e trueEngine) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

func (trueEngine) Close() error { return nil }

func (trueEngine) BackUp(context.Context, reconcile.Request) (reconcile.Backups, error) {
	return reconcile.Backups{}, errors.ErrUnsupported
}

func (e trueEngine) Runs(ctx context.Context, _ ...plan.Run) (runs plan.Runs, _ error) {
	e.locked(func() { runs.List = slices.Clone(e.history) })
	return runs, ctx.Err()
}

func (e trueEngine) Release(ctx context.Context, holder string) error {
	e.locked(func() {
		if ctx.Err() == nil && e.heldBy == holder {
			e.heldBy = ""
			e.releases[[2]string{holder, e.spec.Folder}]++
		}
	})
	return ctx.Err()
}

func (e trueEngine) Plan(ctx context.Context, r reconcile.Request) (*plan.Plan, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &plan.Plan{
		Name: e.spec.Folder, Revision: r.Revision,
		HeldBy: e.heldBy, AppliedRevision: e.applied, FailedRevision: e.failed, Paused: e.paused,
	}
	for _, n := range e.spec.Nodes {
		step := plan.Step{Action: plan.Configure, Target: n.Name, Role: string(n.Role)}
		for _, key := range slices.Sorted(maps.Keys(n.Labels)) {
			if has := cmp.Or(e.labels[[2]string{n.Name, key}], "start"); has != n.Labels[key] {
				step.Changes = append(step.Changes,
					plan.Change{Op: plan.Changed, Path: key, Before: has, After: n.Labels[key]})
			}
		}
		if len(step.Changes) > 0 {
			p.Steps = append(p.Steps, step)
		}
		p.Nodes = append(p.Nodes, plan.Node{Name: n.Name, State: "present", InSync: true, Healthy: true})
	}
	p.ID = digest(p.Name, fmt.Sprint(p.Steps))
	p.NeedsPerson = policy.ForPerson(p, policy.Sync{Manual: e.spec.Sync.Manual})
	return p, ctx.Err()
}

func (e trueEngine) Apply(ctx context.Context, r reconcile.Request) (*plan.Result, error) {
	p, err := e.Plan(ctx, r)
	if err != nil {
		return nil, err
	}
	d := &deed{
		cluster: p.Name, commit: r.Revision, holder: r.PullRequest, fate: fateGoing,
		values: slices.Collect(maps.Values(e.spec.Nodes[0].Labels)),
	}
	if r.By.Via == plan.ViaComment {
		d.asker = r.By.Who
	}
	for _, step := range p.Steps {
		for _, change := range step.Changes {
			d.changed = append(d.changed, change.After)
		}
	}
	e.locked(func() { e.deeds = append(e.deeds, d) })

	var last plan.Run
	recorder := runlog.New(r.Commit, r.By, r.Progress, func(p *plan.Plan, run plan.Run) {
		last = run
		e.keep(run)
		r.Watch(p, run)
	})
	recorder.Adopt(p, false)
	result := &plan.Result{Plan: p, Outcomes: slices.Repeat([]plan.Outcome{plan.NotReached}, len(p.Steps))}
	err = e.rollOut(ctx, r, d, result, recorder)
	if recorder.End(result, err); ctx.Err() == nil {
		e.keep(result.Run)
	} else {
		e.keep(runlog.CutOff(last))
	}
	e.locked(func() {
		switch {
		case err == nil:
			d.fate = fateDone
		case len(result.Failures) > 0:
			d.fate = fateFailed
		case d.begun:
			d.fate = fateCut
		default:
			d.fate = fateRefused
		}
	})
	return result, err
}

func (e trueEngine) keep(run plan.Run) {
	e.locked(func() {
		if !run.Started.IsZero() {
			others := slices.DeleteFunc(e.history, func(other plan.Run) bool { return other.ID == run.ID })
			e.history = append([]plan.Run{run}, others...)
		}
	})
}

func (e trueEngine) rollOut(
	ctx context.Context, r reconcile.Request, d *deed, result *plan.Result, recorder *runlog.Recorder,
) (err error) {
	p, known := result.Plan, policy.Circumstances{Attended: !r.Unattended, PullRequest: r.PullRequest}
	if r.PlanID != "" && r.PlanID != p.ID {
		return reconcile.ErrPlanChanged
	}
	if err := policy.Decide(p, known).Reason; err != nil {
		return err
	}
	if len(p.Steps) > 0 {
		if err := r.Approve(p); err != nil {
			return err
		}
		now, _ := e.Plan(ctx, r)
		e.locked(func() {
			if e.leased {
				err = reconcile.ErrLocked
			} else if now.ID != p.ID || now.HeldBy != p.HeldBy {
				err = reconcile.ErrPlanChanged
			} else {
				e.leased, e.heldBy = true, cmp.Or(r.PullRequest, e.heldBy)
			}
		})
		if err != nil {
			return err
		}
		defer e.locked(func() { e.leased = false })
	}
	for i := range p.Steps {
		e.locked(func() { err = policy.Decide(&plan.Plan{Steps: p.Steps[i:], Paused: e.paused}, known).Reason })
		select {
		case <-r.Stop:
			err = reconcile.ErrStopped
		default:
		}
		if err == nil {
			err = e.step(ctx, d, result, i, recorder)
		}
		if err != nil {
			return err
		}
	}
	e.locked(func() {
		if len(p.Steps) > 0 || (e.heldBy == "" && r.PullRequest == "") {
			e.applied, e.failed = r.Revision, ""
		}
	})
	return nil
}

// step fails for a value that ends in its cluster's name, and is then undone.
func (e trueEngine) step(ctx context.Context, d *deed, result *plan.Result, i int, recorder *runlog.Recorder) error {
	step := result.Plan.Steps[i]
	var slow chan struct{}
	e.locked(func() { d.begun, slow = true, e.slow })
	result.Outcomes[i] = plan.Running
	recorder.Event(plan.Event{Step: i, Outcome: plan.Running, Stage: plan.StageChange})
	// A step takes time, so that no two runs on a cluster start at the same moment.
	pause(ctx, stepTime)
	if slow != nil && i == len(result.Plan.Steps)-1 {
		recorder.Event(plan.Event{Step: i, Outcome: plan.Running, Stage: plan.StageSettle, Awaiting: nodeAwaited})
		select {
		case <-slow:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	fails := slices.ContainsFunc(step.Changes, func(c plan.Change) bool {
		return strings.HasSuffix(c.After, "-breaks-"+d.cluster)
	})
	e.locked(func() {
		if fails, e.flaky = fails || e.flaky, false; fails {
			e.failed = d.commit
			return
		}
		for _, change := range step.Changes {
			e.labels[[2]string{step.Target, change.Path}] = change.After
		}
	})
	if !fails {
		result.Outcomes[i] = plan.Done
		recorder.Event(plan.Event{Step: i, Outcome: plan.Done})
		return nil
	}
	result.Outcomes[i], result.Failures = plan.Failed, []plan.Failure{{
		Step: i, Action: step.Action, Target: step.Target, Stage: plan.StageSettle, Error: nodeError,
		Unwell:    []plan.Component{{Node: step.Target, Name: "kubelet", State: "failed", Log: []string{nodeLog}}},
		Aftermath: plan.Aftermath{Fate: plan.Undone, Healthy: true},
	}}
	recorder.Event(plan.Event{Step: i, Outcome: plan.Failed, Stage: plan.StageSettle})
	return errors.New(nodeError)
}
