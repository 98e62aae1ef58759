package reconcile

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// keepChosenNodes applies --node.
func (d *draft) keepChosenNodes() {
	if len(d.request.Nodes) == 0 {
		return
	}
	chosen := func(name string) bool { return slices.Contains(d.request.Nodes, name) }
	d.Blockers = slices.DeleteFunc(d.Blockers, func(b plan.Blocker) bool {
		return d.byName[b.Target] != nil && !chosen(b.Target)
	})
	dropped := slices.DeleteFunc(slices.Clone(d.Tasks), func(t driver.Task) bool { return chosen(t.Node) })
	d.Tasks = slices.DeleteFunc(d.Tasks, func(t driver.Task) bool { return !chosen(t.Node) })

	for _, task := range d.Tasks {
		blocker := plan.Blocker{Name: "order", Target: task.Node, Hint: "apply without --node"}
		if task.Phase == driver.Create {
			blocker.Message, blocker.Final = "a cluster is founded as a whole", true
		} else if i := slices.IndexFunc(dropped, func(t driver.Task) bool { return precedes(t, task) }); i >= 0 {
			blocker.Message = fmt.Sprintf("%s %s must come before %s %s",
				dropped[i].Action, dropped[i].Target, task.Action, task.Target)
		} else {
			continue
		}
		d.Block(blocker)
		return
	}
}

// precedes reports whether the second task is unsafe without the first.
func precedes(first, second driver.Task) bool {
	switch {
	case first.Phase == driver.Rotation:
		return second.Phase > first.Phase || second.Phase == first.Phase && first.Rank < second.Rank
	case second.Traits().Upgrades:
		return first.Action == second.Action && first.Phase == second.Phase && first.Rank < second.Rank
	case second.Traits().Joins:
		return first.Phase < second.Phase && (first.Traits().Leaves || first.Traits().Upgrades)
	}
	return false
}
