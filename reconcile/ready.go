package reconcile

import (
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// addReadyWait ends a bootstrap. It follows the add-ons, since no node is Ready without a CNI.
func (d *draft) addReadyWait(distribution driver.Distribution) {
	if !d.view.Founding || slices.ContainsFunc(d.tasks, func(t driver.Task) bool { return t.Phase == driver.Ready }) {
		return
	}
	founders := slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool {
		joinsLater := slices.ContainsFunc(d.tasksOn(n.Name), func(t driver.Task) bool { return t.Phase == driver.Join })
		return n.State != clusters.Present || n.live.Presence == driver.Unreachable || joinsLater
	})
	d.tasks = append(d.tasks, driver.Task{
		Step:  plan.Step{Action: plan.Wait, Target: "nodes", Summary: "until every node is Ready"},
		Phase: driver.Ready,
		Done: func(ctx context.Context, _ driver.Run) (string, error) {
			return awaitedHealth(ctx, distribution, founders, true), nil
		},
	})
}
