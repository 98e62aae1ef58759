package controller

import (
	"context"
	"slices"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
)

// cluster is what the leader remembers of one folder. Controller.mu guards it.
type cluster struct {
	name string
	// selected is false for a cluster of another controller, and until that is known.
	selected bool
	// files are the paths that the spec last depended on, and fingerprint is what they held.
	files       []string
	fingerprint string
	after       []string
	// changed is closed from a commit that touches the files until the next run.
	changed chan struct{}
	run     *run
	view    status.Cluster
	backup  backup
	others  otherRuns

	// failed is the commit of a rollout that failed while the cluster could not record that.
	failed string
	// unreported is the error of a failed rollout that left no report, as after a panic.
	unreported string
	// faults counts the checks in a row that ended in an error or a blocker.
	faults int
	// announced is the fingerprint whose fault was sent out, and drifted the targets whose drift was.
	announced string
	drifted   []string
}

// schedule queues the clusters whose files differ at the tip, and forgets those that are gone.
// It parses nothing, and contacts no cluster.
func (c *Controller) schedule() {
	c.mu.Lock()
	defer c.mu.Unlock()
	tip := c.source.tip()
	if c.queue == nil || tip == nil {
		return
	}
	inFleet := func(name string) bool {
		_, found := slices.BinarySearch(tip.folders, name)
		return found
	}
	for name, k := range c.clusters {
		if inFleet(name) {
			continue
		}
		if k.run != nil {
			k.run.halt()
		}
		if k.selected {
			c.log.Info("the cluster has left the repository, and is left as it is", "cluster", name)
			if c.pullRequests != nil {
				c.pullRequests.ReportRemoval(name, tip.Commit)
			}
		}
		delete(c.clusters, name)
		c.queue.Forget(name)
		c.metrics.forget(name)
	}
	for _, name := range tip.folders {
		k := c.clusters[name]
		if k == nil {
			k = &cluster{
				name: name, selected: c.selector.Empty(), changed: make(chan struct{}),
				view: status.Cluster{Name: name, State: status.Pending},
			}
			c.clusters[name] = k
		}
		c.queueIfChanged(k, tip)
		if tip.Empty && k.view.State == status.Failed {
			c.queue.Add(name)
		}
	}
	c.journal.prune(inFleet)
}

// queueIfChanged also ends a rollout that the tip has overtaken: that may be its revert.
func (c *Controller) queueIfChanged(k *cluster, tip *revision) {
	if k.fingerprint == fingerprint(tip.Tree, k.files) {
		return
	}
	// A run that has not read its spec yet makes this comparison itself, once it has.
	if k.run != nil && k.run.spec != nil {
		k.run.halt()
	}
	if !closed(k.changed) {
		close(k.changed)
	}
	c.queue.Forget(k.name)
	c.queue.Add(k.name)
}

// wake queues the named clusters, changed or not. Without names, it asks for a fetch.
func (c *Controller) wake(names ...string) {
	if len(names) == 0 {
		c.source.wake()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range names {
		if c.clusters[name] != nil {
			c.queue.Add(name)
		}
	}
}

// lock waits until nothing else in this process works on the cluster.
func (c *Controller) lock(ctx context.Context, name string) (unlock func(), err error) {
	c.mu.Lock()
	turn := c.turns[name]
	if turn == nil {
		turn = make(chan struct{}, 1)
		c.turns[name] = turn
	}
	c.mu.Unlock()
	select {
	case turn <- struct{}{}:
		return func() { <-turn }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// newRateLimiter paces the retries of each cluster, and those of all clusters together.
func (c *Controller) newRateLimiter() workqueue.TypedRateLimiter[string] {
	return workqueue.NewTypedMaxOfRateLimiter(
		workqueue.NewTypedItemExponentialFailureRateLimiter[string](c.soon(), c.config.DriftInterval),
		&workqueue.TypedBucketRateLimiter[string]{Limiter: rate.NewLimiter(20, 100)},
	)
}

// soon is the delay before another look at something that is about to change.
func (c *Controller) soon() time.Duration {
	return min(c.config.Interval, c.config.DriftInterval, 5*time.Second)
}
