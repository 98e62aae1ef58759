package controller

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// Fleet implements status.Source.
func (c *Controller) Fleet() status.Fleet {
	fetched := c.source.state.Load()
	fleet := status.Fleet{
		FormatVersion: status.FormatVersion, Repository: c.source.repo.String(), Branch: c.config.Branch,
		FetchedAt: fetched.succeeded, FetchFailing: fetched.err != nil, Clusters: []status.Cluster{},
	}
	if fetched.tip != nil {
		fleet.Commit = fetched.tip.Commit
		if len(fetched.tip.folders) == 0 {
			fleet.Problems = append(fleet.Problems, "the branch has no clusters/NAME/cluster.yaml")
		}
	}
	if fetched.err != nil {
		fleet.Problems = append(fleet.Problems, "cannot follow the branch: "+runner.Shorten(fetched.err.Error()))
	}
	if problem := c.journal.problem(); problem != "" {
		fleet.Problems = append(fleet.Problems, "history is not being saved: "+problem)
	}
	fleet.Problems = append(fleet.Problems, c.notifier.problems()...)
	if c.pullRequests != nil {
		fleet.Problems = append(fleet.Problems, c.pullRequests.Problems()...)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	fleet.Leader = c.queue != nil
	for _, k := range c.clusters {
		if k.selected {
			fleet.Clusters = append(fleet.Clusters, k.status())
		}
	}
	slices.SortFunc(fleet.Clusters, func(a, b status.Cluster) int { return strings.Compare(a.Name, b.Name) })
	return fleet
}

// Cluster implements status.Source.
func (c *Controller) Cluster(name string) (status.Cluster, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.clusters[name]
	if k == nil || !k.selected {
		return status.Cluster{}, false
	}
	return k.status(), true
}

// Runs implements status.Source.
func (c *Controller) Runs(name string) []plan.Run {
	view, _ := c.Cluster(name)
	return slices.DeleteFunc(c.journal.runs(name), func(run plan.Run) bool {
		return run.Result == plan.RunRunning || view.Rollout != nil && runlog.Same(run, *view.Rollout)
	})
}

func (k *cluster) status() status.Cluster {
	view, record := k.view, k.others.asked
	if k.run != nil {
		record = k.run.record
	} else if record.RolledOut() {
		view.State, view.Message, view.Plan = status.Applying, "", record.Plan
	}
	if record.RolledOut() {
		view.Rollout = &record.Run
	} else {
		view.Rollout, view.Awaiting = k.others.elsewhere, record.Awaiting
	}
	return view
}
