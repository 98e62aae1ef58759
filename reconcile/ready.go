package reconcile

import (
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
)

// addReadyWait ends a bootstrap. It follows the add-ons, since no node is Ready without a CNI.
func (d *draft) addReadyWait() {
	if !d.view.Founding {
		return
	}
	founders := slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool {
		joinsLater := d.Has(func(t driver.Task) bool { return t.Node == n.Name && t.Phase == driver.Join })
		return n.State != clusters.Present || n.live.Presence == driver.Unreachable || joinsLater
	})
	d.Add(driver.ReadyTask(func(ctx context.Context) (string, error) {
		return awaitedHealth(ctx, d.distribution, founders), nil
	}))
}
