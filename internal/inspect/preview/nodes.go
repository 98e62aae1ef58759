package preview

import (
	"errors"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// forget is what happens to a node that only leaves the spec: nothing is done to the machine.
const forget plan.Action = "forget"

// outcome is what a revision means for one node. Its step has no action if nothing changes.
type outcome struct {
	step     plan.Step
	blockers []plan.Blocker
	warnings []string
	err      error
}

func (c *comparison) forgetNodes() {
	if c.before.spec == nil {
		return
	}
	for _, n := range c.before.spec.Nodes {
		if _, stays := c.after.nodes[n.Name]; stays || n.State == clusters.Absent {
			continue
		}
		c.plan.Steps = append(c.plan.Steps, plan.Step{
			Action: forget, Target: n.Name, Role: string(n.Role),
			Changes: []plan.Change{{Op: plan.Removed, Path: "nodes." + n.Name, Before: describe(&n)}},
		})
		if c.after.spec != nil {
			c.warn("%s leaves the spec but stays in the cluster; to remove it, first give it state: absent", n.Name)
		}
	}
}

func describe(n *clusters.Node) string { return string(n.Role) + " at " + n.Address }

func (c *comparison) compareNodes() error {
	nodes := c.after.spec.Nodes
	outcomes := make([]outcome, len(nodes))
	each(len(nodes), func(i int) { outcomes[i] = c.compareNode(c.after.nodes[nodes[i].Name]) })

	var failures []error
	for i, o := range outcomes {
		failures = append(failures, o.err)
		if o.step.Action != "" {
			o.step.Target, o.step.Role = nodes[i].Name, string(nodes[i].Role)
			o.step.Drain = o.step.Drain && len(nodes) > 1
			c.plan.Steps = append(c.plan.Steps, o.step)
		}
		for _, blocker := range o.blockers {
			blocker.Target = nodes[i].Name
			c.plan.Blockers = append(c.plan.Blockers, blocker)
		}
		for _, warning := range o.warnings {
			c.warn("%s", warning)
		}
	}
	return errors.Join(failures...)
}

func (c *comparison) compareNode(after node) (o outcome) {
	before, existed := c.before.nodes[after.Name]
	existed = existed && before.State != clusters.Absent
	switch {
	case after.State == clusters.Absent && existed:
		return outcome{step: plan.Step{Action: plan.Remove, Drain: true}}
	case after.State == clusters.Absent:
		return outcome{}
	case !existed:
		return outcome{step: plan.Step{
			Action:  plan.Enroll,
			Changes: []plan.Change{{Op: plan.Added, Path: "nodes." + after.Name, After: describe(after.Node)}},
		}}
	case c.after.spec.Talos != nil:
		o = c.compareTalos(before, after)
	default:
		o.step, o.blockers, o.err = k3s.Compare(c.before.spec, c.after.spec, before.config, after.config, c.redactor)
	}
	if len(o.step.Changes) == 0 {
		o.step = plan.Step{}
	}
	if before.Address != after.Address {
		o.warnings = append(o.warnings, after.Name+" is now reached at "+after.Address+", no longer at "+before.Address)
	}
	switch {
	case after.State == clusters.Paused && (before.State != clusters.Paused || o.step.Action != ""):
		o.warnings = append(o.warnings, after.Name+" is paused, and takes no change until it is present again")
	case after.State != before.State:
		o.warnings = append(o.warnings, after.Name+" is no longer paused, and catches up with what it has missed")
	}
	return o
}
