// Package runner is the one way from serve, ci and comment commands to a cluster. For each apply it
// gathers the circumstances, asks the policy, runs the plan and leaves a Record. A panic on the way
// fails only that cluster.
//
// It reads a git repository, and reaches clusters through reconcile. It writes no file of its own.
package runner

import (
	"context"
	"errors"
	"log/slog"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// Engine is the part of a reconciler that the runner uses.
type Engine interface {
	Plan(context.Context, reconcile.Request) (*reconcile.Plan, error)
	Apply(context.Context, reconcile.Request) (*reconcile.Result, error)
	Release(ctx context.Context, pullRequest string) error
	BackUp(context.Context, reconcile.Request) (reconcile.Backups, error)
	Runs(ctx context.Context, known ...reconcile.Run) (reconcile.Runs, error)
	Close() error
}

// Runner opens clusters, and logs what is done to them.
type Runner struct {
	Open func(*clusters.Cluster, download.Guard) (Engine, error)
	Log  *slog.Logger
	// PrintsFailures is for a front end that puts failure reports beside the log, which then does not repeat them.
	PrintsFailures bool
}

// New returns a runner with the real engine.
func New(options reconcile.Options, log *slog.Logger) *Runner {
	return &Runner{Log: log, Open: func(spec *clusters.Cluster, downloads download.Guard) (Engine, error) {
		return reconcile.OpenGuarded(spec, options, downloads)
	}}
}

// Cluster is one cluster in the hands of one goroutine.
type Cluster struct {
	runner    *Runner
	name      string
	log       *slog.Logger
	load      func() (*clusters.Cluster, error)
	downloads download.Guard
	// spec and engine are nil until the first use.
	spec   *clusters.Cluster
	engine Engine
}

// Cluster loads and opens nothing until the cluster is used, so that a failure to do so is a run's
// failure like any other. The caller must close it.
func (r *Runner) Cluster(name string, load func() (*clusters.Cluster, error), downloads download.Guard) *Cluster {
	return &Cluster{runner: r, name: name, log: r.Log.With("cluster", name), load: load, downloads: downloads}
}

// Plan reads the cluster.
func (c *Cluster) Plan(ctx context.Context, request reconcile.Request) (p *plan.Plan, err error) {
	err = c.use(func() (err error) {
		p, err = c.engine.Plan(ctx, request)
		return err
	})
	return p, err
}

// Runs returns the cluster's latest runs, newest first and whoever started them, without those of the known runs that
// have ended. It logs the records that it cannot read.
func (c *Cluster) Runs(ctx context.Context, known ...plan.Run) ([]plan.Run, error) {
	var runs plan.Runs
	err := c.use(func() (err error) {
		runs, err = c.engine.Runs(ctx, known...)
		return err
	})
	for _, problem := range runs.Skipped {
		c.log.Warn("a run's record is skipped", "error", problem)
	}
	return runs.List, err
}

// Release ends a pull request's hold.
func (c *Cluster) Release(ctx context.Context, pullRequest string) error {
	return c.use(func() error { return c.engine.Release(ctx, pullRequest) })
}

// BackUp saves a snapshot if the cluster's schedule asks for one.
func (c *Cluster) BackUp(ctx context.Context, request reconcile.Request) (backups reconcile.Backups, err error) {
	err = c.use(func() (err error) {
		backups, err = c.engine.BackUp(ctx, request)
		return err
	})
	return backups, err
}

// Close drops the connections.
func (c *Cluster) Close() {
	if c.engine != nil {
		_ = Try(c.log, c.engine.Close)
	}
}

// use calls do with the engine open.
func (c *Cluster) use(do func() error) error {
	return Try(c.log, func() error {
		if c.engine == nil {
			spec, err := c.load()
			if err != nil {
				return err
			}
			engine, err := c.runner.Open(spec, c.downloads)
			if err != nil {
				return err
			}
			c.spec, c.engine = spec, engine
		}
		return do()
	})
}

// Try is parallel.Try that logs a panic's stack, which no comment, page or notification shows.
func Try(log *slog.Logger, do func() error) error {
	err := parallel.Try(do)
	if p, ok := errors.AsType[*parallel.Panic](err); ok {
		log.Error("panic", "cause", p.Cause, "stack", p.Stack)
	}
	return err
}
