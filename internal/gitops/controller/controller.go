// Package controller keeps a fleet in sync with a branch: it polls git, decides when each
// cluster is due a check or a snapshot, and tells people what happened.
// What may be applied is the policy's decision.
//
// It fetches from the git server, writes to its data folder, listens for HTTP and posts notifications.
// It reaches clusters through the runner, and the Kubernetes API for its own leader election.
package controller

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/workqueue"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/pullrequest"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/parallel/budget"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// nodeNameVariable names the Kubernetes node that the controller runs on, if it runs on one.
const nodeNameVariable = "GITOPSCTL_NODE_NAME"

// Controller watches one branch.
type Controller struct {
	config   Config
	log      *slog.Logger
	selector labels.Selector
	identity string
	ownNode  string
	runner   *runner.Runner

	source   *source
	journal  *journal
	notifier *notifier
	metrics  *metrics
	servers  []*server
	lanes    lanes
	memory   *budget.Memory
	// elector and pullRequests are nil unless they are configured.
	elector      *elector
	pullRequests *pullrequest.Service

	mu sync.Mutex
	// queue is nil, and clusters empty, unless this controller leads.
	queue    workqueue.TypedRateLimitingInterface[string]
	clusters map[string]*cluster
	// turns keeps a cluster's runs and its pull requests' runs apart.
	turns    map[string]chan struct{}
	stopping bool
}

// New checks the configuration and reads the files that it names. It connects to nothing.
func New(config Config, log *slog.Logger) (*Controller, error) {
	if err := config.complete(); err != nil {
		return nil, err
	}
	host, _ := os.Hostname()
	c := &Controller{
		config: config, log: log, ownNode: os.Getenv(nodeNameVariable), lanes: newLanes(),
		identity: host + "_" + strings.ToLower(rand.Text()[:8]),
		turns:    map[string]chan struct{}{}, memory: newMemory(),
	}
	c.runner = runner.New(reconcile.Options{
		CacheDir: filepath.Join(config.DataDir, "cache"),
		StateDir: config.DataDir,
		Holder:   "controller " + c.identity,
	}, log)
	c.journal = newJournal(filepath.Join(config.DataDir, "history.db"), log)
	c.metrics = newMetrics(c)

	var err error
	if c.selector, err = labels.Parse(config.Selector); err != nil {
		return nil, fmt.Errorf("selector: %w", err)
	}
	if c.source, err = newSource(config, log, c.metrics.fetches, c.schedule); err != nil {
		return nil, err
	}
	c.source.memory = c.memory
	if c.notifier, err = newNotifier(config, log, c.metrics.notifications); err != nil {
		return nil, err
	}
	if config.LeaderElection != nil {
		if c.elector, err = newElector(*config.LeaderElection, c.identity, log); err != nil {
			return nil, fmt.Errorf("leaderElection: %w", err)
		}
	}
	// A full disk costs the history and new commits. It must not keep the controller from starting.
	if err := os.MkdirAll(config.DataDir, 0o700); err != nil && !errors.Is(err, syscall.ENOSPC) {
		return nil, fmt.Errorf("data folder: %w", err)
	}
	if config.PullRequests != nil {
		if c.pullRequests, err = pullrequest.New(*config.PullRequests, c.host()); err != nil {
			return nil, err
		}
	}
	if c.servers, err = c.newServers(); err != nil {
		return nil, err
	}
	return c, nil
}

// host is what the pull request service needs of the controller.
func (c *Controller) host() pullrequest.Host {
	return pullrequest.Host{
		Repo: c.source.repo, Branch: c.config.Branch, DataDir: c.config.DataDir,
		Interval: c.config.Interval, PublicURL: c.config.PublicURL, Runner: c.runner, Log: c.log,
		Selects: c.selects, Lock: c.lock, Wake: c.wake, Follow: c.follow, Memory: c.memory,
		Tip: func(ctx context.Context) (string, error) { return c.source.tipHash(ctx, 0) },
	}
}

func (c *Controller) selects(spec *clusters.Cluster) bool {
	return c.selector.Matches(labels.Set(spec.Labels))
}

// Run works until ctx ends, and then until the steps that are running have finished.
func (c *Controller) Run(ctx context.Context) error {
	for _, s := range c.servers {
		if err := s.start(c.log); err != nil {
			return err
		}
		defer s.stop()
	}
	c.log.Info("watching", "repository", c.source.repo.String(), "branch", c.config.Branch,
		"interval", c.config.Interval.String(), "driftInterval", c.config.DriftInterval.String())

	ctx, cancel := context.WithCancel(ctx)
	var helpers parallel.Group
	helpers.Go(func() { c.source.poll(ctx) })
	helpers.Go(c.journal.write)
	helpers.Go(c.notifier.send)

	var err error
	if c.elector == nil {
		c.lead(context.WithoutCancel(ctx), ctx.Done())
	} else {
		err = c.elector.run(ctx, c.lead)
	}
	cancel()
	c.journal.close()
	c.notifier.close()
	helpers.Wait()
	c.log.Info("stopped")
	return err
}

// lead reconciles the fleet. Closing stop lets the running steps finish; ending ctx does not.
func (c *Controller) lead(ctx context.Context, stop <-chan struct{}) {
	queue := workqueue.NewTypedRateLimitingQueue(c.newRateLimiter())
	c.mu.Lock()
	c.queue, c.clusters = queue, map[string]*cluster{}
	c.mu.Unlock()
	c.schedule()

	// waiting ends the waits of clusters whose run has not begun.
	waiting, endWaits := context.WithCancel(ctx)
	var work parallel.Group
	work.Go(func() {
		// Each cluster gets a goroutine, so that no number of slow ones can use up the workers.
		for name, closed := queue.Get(); !closed; name, closed = queue.Get() {
			work.Go(func() {
				defer queue.Done(name)
				process := func() error { c.process(ctx, waiting, name); return nil }
				if runner.Try(c.log.With("cluster", name), process) != nil {
					queue.AddRateLimited(name)
				}
			})
		}
	})
	work.Go(func() { c.keepBackups(waiting) })
	if c.pullRequests != nil {
		work.Go(func() {
			err := runner.Try(c.log, func() error { return c.pullRequests.Run(ctx, stop) })
			if err != nil && ctx.Err() == nil {
				c.log.Error("pull requests are no longer handled", "error", err)
			}
		})
	}

	select {
	case <-stop:
		c.log.Info("stopping after the steps that are running")
		c.stopRuns()
	case <-ctx.Done():
	}
	endWaits()
	queue.ShutDown()
	work.Wait()
	if c.pullRequests != nil {
		c.pullRequests.Flush(ctx)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue, c.clusters = nil, nil
}

func (c *Controller) stopRuns() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopping = true
	for _, k := range c.clusters {
		if k.run == nil {
			continue
		}
		k.run.halt()
		if !k.run.approved || k.run.ended {
			k.run.cancel()
			close(k.run.abandon)
		}
		// A drain waits for this process to end, so this process cannot wait for the drain.
		if k.run.disrupts(c.ownNode) {
			c.log.Info("leaving the step on this controller's own node to its successor",
				"cluster", k.name, "node", c.ownNode)
			k.run.cancel()
		}
	}
}
