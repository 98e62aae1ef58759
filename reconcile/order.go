package reconcile

import (
	"cmp"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
)

// The turns that nodes take within one phase and rank.
const (
	// An unhealthy node goes first, so that a revert can mend it.
	turnBroken = iota
	// A node that a killed run left half done goes before any other is touched.
	turnMarked
	turnControlPlane
	// The leader goes last, so that etcd elects once.
	turnLeader
	turnWorker
)

func (d *draft) order() {
	// A join waits for healthy nodes, so it cannot come before the step that mends one.
	if d.Has(func(t driver.Task) bool { return t.Phase == driver.Nodes && d.turn(t) == turnBroken }) {
		for i := range d.Tasks {
			if d.Tasks[i].Phase == driver.Join {
				d.Tasks[i].Phase = driver.JoinLate
			}
		}
	}
	slices.SortStableFunc(d.Tasks, func(a, b driver.Task) int {
		return cmp.Or(cmp.Compare(a.Phase, b.Phase), cmp.Compare(a.Rank, b.Rank), cmp.Compare(d.turn(a), d.turn(b)))
	})
}

func (d *draft) turn(task driver.Task) int {
	n := d.byName[task.Node]
	switch {
	case n == nil:
		return turnBroken
	case task.Phase != driver.Create && n.broken():
		return turnBroken
	case task.Traits().Leaves && n.live.Presence != driver.Configured:
		return turnBroken
	case n.marked:
		return turnMarked
	case n.roleIn(task) == clusters.Worker:
		return turnWorker
	case slices.ContainsFunc(d.view.Members, func(m driver.Member) bool { return m.Leader && m.Node == n.Name }):
		return turnLeader
	default:
		return turnControlPlane
	}
}

// batchEnd returns the end of the tasks, from first on, that may run together: healthy
// workers of one phase and rank, up to workerConcurrency.
func (d *draft) batchEnd(first int) int {
	lead := d.Tasks[first]
	limit := d.cluster.Rollout.WorkerConcurrency
	if lead.Phase == driver.Create && d.restore == nil {
		limit = len(d.Tasks)
	}
	end := first + 1
	// A killed run began these together, and each must get its undo although another fails.
	resumes := func(t driver.Task) bool {
		return t.Traits().Resumes && t.Phase == lead.Phase && !d.byName[t.Node].controlPlane()
	}
	if resumes(lead) {
		for end < len(d.Tasks) && resumes(d.Tasks[end]) {
			end++
		}
		return end
	}
	if d.turn(lead) != turnWorker {
		return end
	}
	taken := map[string]bool{lead.Node: true}
	for ; end < len(d.Tasks) && end-first < limit; end++ {
		next := d.Tasks[end]
		if next.Phase != lead.Phase || next.Rank != lead.Rank || d.turn(next) != turnWorker || taken[next.Node] {
			break
		}
		taken[next.Node] = true
	}
	return end
}
