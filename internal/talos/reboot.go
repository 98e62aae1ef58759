package talos

import (
	"context"
	"errors"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// reboots plans the reboots that a person asked for. They change no config.
func (p *planner) reboots() {
	for _, r := range p.readings {
		if !slices.Contains(p.view.Reboot, r.Name) {
			continue
		}
		if r.state.Presence == driver.Blank {
			p.forbid(r, "enroll", r.Name+" is in maintenance mode", "apply the spec to enroll it")
		}
		if r.state.Presence != driver.Configured {
			continue
		}
		task := p.rebootOf(r)
		task.Before = plan.Digest(task.Before, r.state.Health.Boot)
		unchanged := task.Check
		task.Check = func(ctx context.Context, run driver.Run) error {
			if health := r.health(ctx, false); health.Reachable && health.Boot != r.state.Health.Boot {
				return errors.New("it has rebooted since the plan")
			}
			return unchanged(ctx, run)
		}
		p.Add(task)
	}
}

// rebootOf returns a reboot into the config and the Talos that the node runs.
func (p *planner) rebootOf(r *reading) driver.Task {
	c := &change{node: r.node, key: p.view.Key, seen: r.stored, from: r.live(), to: r.live(), reboots: true}
	task := c.task(plan.Reboot)
	task.Losses = p.checkReboot(r)
	return task
}

// checkReboot blocks a reboot that would bring in what nobody has asked for, and returns what going ahead loses.
func (p *planner) checkReboot(r *reading) []plan.Loss {
	if p.waitingOn(r) != nil {
		p.block(r, "installer",
			"a reboot of "+r.Name+" may start the Talos that an interrupted upgrade has installed",
			"apply the spec first, which finishes that upgrade or takes it back")
	}
	if !r.stored.unsaved() {
		return nil
	}
	p.blockUnsaved(r)
	return []plan.Loss{discardedConfig}
}
