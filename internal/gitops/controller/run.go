package controller

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/parallel/budget"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const (
	// freshTip is how old the last look at the branch may be when a rollout starts.
	freshTip = 2 * time.Second
	// lookTimeout bounds that look, so that a hanging git server holds no rollout up for long.
	lookTimeout = 10 * time.Second
)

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
	// abandon is closed at a shutdown that need not wait for the run, which may be deep in a comparison.
	abandon chan struct{}

	spec *clusters.Cluster
	// approved is true once the policy has let the plan run, and ended once its rollout is over.
	approved, ended bool
	record          runner.Record
}

// halt ends the run as soon as that is harmless. Controller.mu must be held.
func (r *run) halt() {
	r.closeStop()
	if !r.approved {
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
	for i, step := range r.record.Steps {
		planned := r.record.Plan.Steps[i]
		if step.Target == node && step.Outcome == plan.Running && (planned.Drain || planned.Reboot) {
			return true
		}
	}
	return false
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
	var current *plan.Plan
	var record runner.Record
	switch err := parallel.Until(r.abandon, func() error { current, record = c.reconcile(ctx, r); return nil }); {
	case errors.Is(err, parallel.ErrAbandoned):
		return
	case err != nil:
		panic(err)
	}
	c.conclude(ctx, r, current, record)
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
		cluster: k, at: c.source.tip(), cancel: cancel, leaveLane: leave, abandon: make(chan struct{}),
		stop: stop, closeStop: sync.OnceFunc(func() { close(stop) }),
	}
	k.changed = make(chan struct{})
	return k.run
}

// reconcile returns the cluster's plan as it is after the run, and the run's record.
func (c *Controller) reconcile(ctx context.Context, r *run) (current *plan.Plan, _ runner.Record) {
	account := c.memory.Open(ctx.Done())
	defer account.Close()
	ctx = budget.With(ctx, account)
	load := func() (*clusters.Cluster, error) { return c.load(r, account) }
	cluster := c.runner.Cluster(r.cluster.name, load, download.AnyHost)
	defer cluster.Close()
	branch := runner.Branch{
		At: r.at.Revision, Stop: r.stop, Failed: r.cluster.failed, OutlastOutage: true,
		By:       plan.Starter{Via: plan.ViaController, Who: c.identity},
		Tip:      func(ctx context.Context) (string, error) { return c.confirmTip(ctx, r) },
		Earlier:  func(name string) (policy.Earlier, bool) { return c.earlier(r.at, name) },
		Begin:    func() error { return c.approve(r) },
		Progress: func(record runner.Record) { c.publish(ctx, r, record) },
	}
	if c.pullRequests != nil {
		branch.ChangedSinceReview = c.pullRequests.ChangedSinceReview
	}
	record := cluster.ApplyBranch(ctx, branch)
	c.publish(ctx, r, record)
	c.mu.Lock()
	r.ended = true
	c.mu.Unlock()
	if r.halted() || ctx.Err() != nil {
		return record.Plan, record
	}
	r.leaveLane()
	c.readHistory(ctx, r, cluster, record.Plan)
	if !record.RolledOut() {
		return record.Plan, record
	}
	current, err := cluster.Plan(ctx, r.at.Request())
	if err != nil && record.Err == nil {
		return nil, record.Ended(err)
	}
	return current, record
}

// confirmTip looks at the branch once more. If that has moved on, the refresh halts the run.
func (c *Controller) confirmTip(ctx context.Context, r *run) (string, error) {
	// The plan is made, and from here on the run mostly waits.
	r.leaveLane()
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	return c.source.tipHash(ctx, freshTip)
}

// earlier says how a cluster is doing with a revision, unless it is another controller's.
func (c *Controller) earlier(at *revision, name string) (_ policy.Earlier, known bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch k := c.clusters[name]; {
	case k == nil:
		return policy.Earlier{Name: name, Why: "is not in the repository"}, true
	case !k.selected:
		return policy.Earlier{}, false
	case k.view.Commit.Hash != at.Commit.Hash:
		// Even if the commit does not touch it, its health has to be seen afresh.
		if k.run == nil || k.run.at != at {
			c.queue.Add(name)
		}
		return policy.Earlier{Name: name, Why: "has not been checked at this commit yet"}, true
	case k.failed != "":
		return policy.WithFailure(name), true
	default:
		return policy.Readiness(name, k.view.Plan), true
	}
}

// approve is the point from which a halt lets the running steps finish.
func (c *Controller) approve(r *run) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.halted() {
		return reconcile.ErrStopped
	}
	r.approved = true
	return nil
}

// load reads the spec, and notes what it depends on. It decrypts only what is this controller's.
func (c *Controller) load(r *run, account *budget.Account) (*clusters.Cluster, error) {
	k, tree := r.cluster, r.at.Tree
	spec, err := clusters.Load(tree, k.name, clusters.Options{Offline: !c.selector.Empty(), Budget: account})
	known := err == nil
	selected := known && c.selects(spec)
	if selected && !c.selector.Empty() {
		account.Again()
		spec, err = clusters.Load(tree, k.name, clusters.Options{Budget: account})
	}
	var files []string
	if err == nil {
		files = spec.Files
	} else {
		account.Again()
		files = clusters.FilesWithin(tree, k.name, account)
	}
	if errors.Is(account.Err(), budget.ErrStopped) {
		return nil, account.Err()
	}
	held := fingerprint(tree, files)

	c.mu.Lock()
	defer c.mu.Unlock()
	if closed(r.abandon) {
		return nil, parallel.ErrAbandoned
	}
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
		return nil, errNotSelected
	}
	c.metrics.track(k.name)
	return spec, err
}

func describe(view *status.Cluster, spec *clusters.Cluster) {
	view.Labels, view.KubernetesVersion = spec.Labels, spec.Kubernetes.Version
	if spec.K3s != nil {
		view.Distribution, view.Version = "k3s", spec.K3s.Version
	} else {
		view.Distribution, view.Version = "talos", spec.Talos.Version
	}
}

// publish hands a run's latest record to the merged pull requests, the page, the history and the notifier.
func (c *Controller) publish(ctx context.Context, r *run, record runner.Record) {
	if c.pullRequests != nil && ctx.Err() == nil && !errors.Is(record.Err, errNotSelected) {
		c.pullRequests.Report(record)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	k, starts := r.cluster, !r.record.RolledOut()
	c.track(r.record, record)
	r.record = record
	switch {
	case !record.RolledOut():
	case record.Ending != runner.Running:
		// A gate that fails is tried again and again, and is announced once.
		if record.StepFailed() || (record.Ending == runner.Failed && k.announced != k.fingerprint) {
			k.announced = k.fingerprint
			c.notifier.notifyFailed(record.Run)
		}
	case starts:
		k.view.State, k.view.Message, k.view.Plan = status.Applying, "", record.Plan
		k.view.Commit, k.view.CheckedAt = record.Commit, time.Now()
		k.others.elsewhere = nil
		c.announceDrift(r, record.Plan)
	}
}
