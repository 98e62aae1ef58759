package controller

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// maxEvents is how many of a rollout's latest events the status page shows.
const maxEvents = 200

var errNotSelected = errors.New("the cluster is another controller's")

// run is one check of one cluster at one revision, with its rollout if there is one.
// Its own goroutine writes the fields, under Controller.mu.
type run struct {
	cluster *cluster
	at      *revision
	// cancel kills the run. Closing stop ends it after its current steps.
	cancel    func()
	stop      chan struct{}
	closeStop func()
	leaveLane func()

	spec *clusters.Cluster
	// approved is the plan that the run may carry out.
	approved *plan.Plan
	// rollout is nil until the first step starts.
	rollout *status.Run
	// result is nil if no plan could be made.
	result *plan.Result
}

// outcome is what a merged pull request is told. Without a plan, the error stands in as a blocker.
func (r *run) outcome(err error) *plan.Result {
	if r.result != nil {
		return r.result
	}
	return &plan.Result{Plan: &plan.Plan{
		Name: r.cluster.name, Revision: r.at.commit.Hash,
		Blockers: []plan.Blocker{{Name: "error", Message: shorten(err.Error()), Final: true}},
	}}
}

// halt ends the run as soon as that is harmless. Controller.mu must be held.
func (r *run) halt() {
	r.closeStop()
	if r.approved == nil {
		r.cancel()
	}
}

func (r *run) halted() bool { return closed(r.stop) }

func closed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// disrupts reports whether a running step drains or reboots the node. Controller.mu must be held.
func (r *run) disrupts(node string) bool {
	if r.rollout == nil {
		return false
	}
	for i, step := range r.approved.Steps {
		if step.Target == node && (step.Drain || step.Reboot) && r.rollout.Steps[i].Outcome == plan.Running {
			return true
		}
	}
	return false
}

// stepFailed is false for a rollout that gave up at a gate: that touched nothing, and is retried.
func (r *run) stepFailed() bool {
	return r.rollout != nil && r.rollout.Result == status.RunFailed &&
		slices.ContainsFunc(r.rollout.Steps, func(s status.Step) bool { return s.Outcome == plan.Failed })
}

// process gives a cluster its run, and queues its next one.
func (c *Controller) process(ctx, waiting context.Context, name string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	unlock, err := c.lock(waiting, name)
	if err != nil {
		return
	}
	defer unlock()
	r := c.begin(waiting, name, cancel)
	if r == nil {
		return
	}
	defer r.leaveLane()

	started := time.Now()
	current, err := c.reconcile(ctx, r)
	if c.pullRequests != nil && ctx.Err() == nil && !errors.Is(err, errNotSelected) {
		c.pullRequests.Finished(r.outcome(err))
	}
	c.conclude(r, current, err)
	c.metrics.checks.Observe(time.Since(started).Seconds())
}

// begin returns nil if the cluster is gone, or the controller is stopping.
func (c *Controller) begin(ctx context.Context, name string, cancel func()) *run {
	c.mu.Lock()
	k := c.clusters[name]
	if k == nil {
		c.mu.Unlock()
		return nil
	}
	faulty, changed := k.faults > 0, k.changed
	c.mu.Unlock()
	leave, err := c.lanes.enter(ctx, faulty, changed)
	if err != nil {
		return nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping || c.clusters[name] != k || ctx.Err() != nil {
		leave()
		return nil
	}
	stop := make(chan struct{})
	k.run = &run{
		cluster: k, at: c.source.tip(), cancel: cancel, leaveLane: leave,
		stop: stop, closeStop: sync.OnceFunc(func() { close(stop) }),
	}
	k.changed = make(chan struct{})
	return k.run
}

// reconcile returns the cluster's plan as it is after the run, and why the run ended early.
func (c *Controller) reconcile(ctx context.Context, r *run) (current *plan.Plan, err error) {
	defer func() {
		// One cluster must not end the others' rollouts. The panic's value may hold a secret.
		if value := recover(); value != nil {
			c.log.Error("panic", "cluster", r.cluster.name, "type", fmt.Sprintf("%T", value), "stack", string(debug.Stack()))
			err = errors.New("internal error: see the controller's log")
		}
	}()
	if err := c.load(r); err != nil {
		return nil, err
	}
	engine, err := c.open(r.spec)
	if err != nil {
		return nil, err
	}
	defer engine.Close()

	result, err := engine.Apply(ctx, reconcile.Request{
		Revision: r.at.commit.Hash, Unattended: true, Stop: r.stop,
		Approve:  func(p *plan.Plan) error { return c.approve(ctx, r, p) },
		Progress: func(e plan.Event) { c.progress(r, e) },
	})
	if result == nil {
		return nil, err
	}
	r.result = result
	if r.rollout == nil {
		return result.Plan, err
	}
	c.endRollout(r, result, err)
	if r.halted() || ctx.Err() != nil {
		return nil, reconcile.ErrStopped
	}
	current, planErr := engine.Plan(ctx, reconcile.Request{Revision: r.at.commit.Hash})
	if err == nil {
		err = planErr
	}
	return current, err
}

// load reads the spec, and notes what it depends on. It decrypts only what is this controller's.
func (c *Controller) load(r *run) error {
	k, tree := r.cluster, r.at.tree
	spec, err := clusters.Load(tree, k.name, clusters.Options{Offline: !c.selector.Empty()})
	known := err == nil
	selected := known && c.selects(spec)
	if selected && !c.selector.Empty() {
		spec, err = clusters.Load(tree, k.name, clusters.Options{})
	}
	var files []string
	if err == nil {
		files = spec.Files
	} else {
		files = clusters.Files(tree, k.name)
	}
	held := fingerprint(tree, files)

	c.mu.Lock()
	defer c.mu.Unlock()
	// A broken spec stays with whoever had it. One that was never readable is shown by all.
	if known || k.fingerprint == "" {
		k.selected = selected || !known
	}
	k.files, k.fingerprint = files, held
	if err == nil {
		r.spec, k.after = spec, spec.After
		describe(&k.view, spec)
	}
	c.queueIfChanged(k, c.source.tip())
	if !k.selected {
		return errNotSelected
	}
	c.metrics.track(k.name)
	return err
}

func describe(view *status.Cluster, spec *clusters.Cluster) {
	view.Labels, view.KubernetesVersion = spec.Labels, spec.Kubernetes.Version
	if spec.K3s != nil {
		view.Distribution, view.Version = "k3s", spec.K3s.Version
	} else {
		view.Distribution, view.Version = "talos", spec.Talos.Version
	}
}

func (c *Controller) progress(r *run, e plan.Event) {
	name := r.cluster.name
	if r.rollout == nil && r.approved != nil && e.Step >= 0 {
		c.startRollout(r)
	}
	attributes := []any{"cluster", name}
	if e.Step >= 0 {
		attributes = append(attributes, "action", e.Action, "target", e.Target, "outcome", e.Outcome)
	}
	c.log.Info("progress", append(attributes, "message", e.Message)...)
	if r.rollout == nil {
		return
	}
	if c.pullRequests != nil {
		c.pullRequests.Progress(r.approved, e)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if e.Step >= 0 && e.Step < len(r.rollout.Steps) {
		r.rollout.Steps[e.Step].Outcome = e.Outcome
	}
	e.Message = shorten(e.Message)
	r.rollout.Events = append(r.rollout.Events[max(0, len(r.rollout.Events)+1-maxEvents):], e)
}

func (c *Controller) startRollout(r *run) {
	k, p := r.cluster, r.approved
	rollout := &status.Run{Cluster: k.name, Commit: r.at.commit, PlanID: p.ID, Started: time.Now(), Result: status.RunRunning}
	for _, s := range p.Steps {
		rollout.Steps = append(rollout.Steps, status.Step{
			Action: s.Action, Target: s.Target, Summary: s.Summary, Reboot: s.Reboot, Outcome: plan.NotReached,
		})
	}
	c.log.Info("rollout started", "cluster", k.name, "revision", r.at.commit.Hash, "plan", p.ID, "steps", len(p.Steps))

	c.mu.Lock()
	defer c.mu.Unlock()
	r.rollout = rollout
	k.view.State, k.view.Message, k.view.Plan = status.Applying, "", p
	k.view.Commit, k.view.CheckedAt = r.at.commit, time.Now()
	c.journal.put(*snapshot(rollout))
	c.announceDrift(r, p)
}

func (c *Controller) endRollout(r *run, result *plan.Result, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	rollout := r.rollout
	for i := range min(len(rollout.Steps), len(result.Outcomes)) {
		rollout.Steps[i].Outcome = result.Outcomes[i]
	}
	rollout.Finished, rollout.Result = time.Now(), resultOf(err)
	log := c.log.With("cluster", rollout.Cluster, "revision", rollout.Commit.Hash,
		"duration", rollout.Finished.Sub(rollout.Started).Round(time.Millisecond).String())
	if err != nil {
		rollout.Error = shorten(err.Error())
		log = log.With("error", rollout.Error)
	}
	if rollout.Result == status.RunFailed {
		log.Error("rollout failed")
		if k := r.cluster; r.stepFailed() || k.announced != k.fingerprint {
			k.announced = k.fingerprint
			c.notifier.notify(eventFailure, k.name, rollout.Commit, rollout.Error)
		}
	} else {
		log.Info("rollout " + string(rollout.Result))
	}
	c.journal.put(*snapshot(rollout))
	c.metrics.record(rollout)
}

func resultOf(err error) status.Result {
	switch {
	case err == nil:
		return status.RunSucceeded
	case isAny(err, context.Canceled, reconcile.ErrStopped, reconcile.ErrPaused, reconcile.ErrHeld,
		reconcile.ErrWindow, reconcile.ErrLocked, reconcile.ErrPlanChanged):
		return status.RunInterrupted
	default:
		return status.RunFailed
	}
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// snapshot copies a rollout, which goes on changing.
func snapshot(rollout *status.Run) *status.Run {
	copied := *rollout
	copied.Steps, copied.Events = slices.Clone(rollout.Steps), slices.Clone(rollout.Events)
	return &copied
}
