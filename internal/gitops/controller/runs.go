package controller

import (
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// otherRuns is what the controller knows of a cluster's runs beside its own. Controller.mu guards it.
type otherRuns struct {
	// asked is the apply of a comment, while that goes on in this process.
	asked runner.Record
	// elsewhere is a run that another process had under way at the last check.
	elsewhere *plan.Run
	// known names the runs that a check need not download again, in the order in which they came.
	known []plan.Run
}

// track saves and counts a rollout of this process, going by its record and the one before.
func (c *Controller) track(before, record runner.Record) {
	// A plan of thousands of steps is saved as often as one of a hundred.
	every := 1 + len(record.Steps)/100
	moved := runlog.Milestones(before.Run)/every != runlog.Milestones(record.Run)/every
	switch {
	case !record.RolledOut():
	case record.Ending != runner.Running:
		c.journal.put(record.Run)
		c.metrics.record(record.Run)
	case !runlog.Same(before.Run, record.Run), moved:
		c.journal.put(record.Run)
	}
}

// follow takes each record of an apply that a comment asked for, as publish takes the controller's own.
func (c *Controller) follow(record runner.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.clusters[record.Cluster]
	if k == nil {
		// The pull request adds the cluster.
		k = &cluster{}
	}
	c.track(k.others.asked, record)
	if k.others.asked = record; record.Ending == runner.Running {
		return
	}
	k.others.asked = runner.Record{}
	if record.RolledOut() && record.Ending == runner.Failed {
		c.notifier.notifyFailed(record.Run)
	}
}

// readHistory copies the runs that are new in the cluster's history. The status page never asks a cluster itself.
func (c *Controller) readHistory(ctx context.Context, r *run, cluster *runner.Cluster, p *plan.Plan) {
	k := r.cluster
	c.mu.Lock()
	known := k.others.known
	c.mu.Unlock()
	var runs []plan.Run
	// A cluster that is down has kept this check waiting once already.
	if p != nil && slices.ContainsFunc(p.Nodes, func(n plan.Node) bool { return n.Reachable }) {
		var err error
		if runs, err = cluster.Runs(ctx, known...); err != nil {
			c.log.Debug("cannot read the history", "cluster", k.name, "error", err)
		}
	}

	var elsewhere *plan.Run
	for _, run := range runs {
		// Its folder may have had another name.
		run.Cluster = k.name
		same := func(other plan.Run) bool { return runlog.Same(run, other) }
		if run.Result == plan.RunRunning {
			// One that the journal has, and not from the cluster, has gone with this controller's last process.
			if slices.ContainsFunc(known, same) || !slices.ContainsFunc(c.journal.runs(k.name), same) {
				elsewhere = &run
			}
			continue
		}
		if i := slices.IndexFunc(known, same); i >= 0 && known[i].Lost == run.Lost {
			continue
		}
		c.journal.put(run)
		known = append(slices.DeleteFunc(slices.Clone(known), same),
			plan.Run{ID: run.ID, Started: run.Started, Result: run.Result, Lost: run.Lost})
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	k.others.known, k.others.elsewhere = known[max(0, len(known)-2*runlog.MaxRuns):], elsewhere
	if elsewhere != nil && c.queue != nil {
		c.queue.AddAfter(k.name, c.soon())
	}
}
