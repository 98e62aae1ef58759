package talos

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// route is one node's way through a plan: each task starts where the last one ended.
type route struct {
	*planner
	reading *reading
	at      condition
	// resave is true until a task has replaced the node's staged or tried config.
	resave bool
}

// moveTo adds the tasks that bring the node to a condition: one, unless the config must come
// before or after the new Talos.
func (r *route) moveTo(to condition, phase driver.Phase) error {
	if r.at.release == to.release {
		return r.step(to, phase, 0, nil)
	}
	if r.tooNew(to) != "" {
		if err := r.step(condition{r.at.config, to.release}, phase, 0, nil); err != nil {
			return err
		}
		return r.step(to, phase, 1, nil)
	}

	// An upgrade pulls and installs under the active config, not the staged one.
	diff := r.at.config.diff(to.config, r.redactor)
	switch {
	case !slices.ContainsFunc(diff.Changes, shapesUpgrade):
	case diff.Reboot:
		r.warn("the upgrade runs before the new registry and install settings hold; if it needs them, apply them in a commit of their own")
	default:
		if err := r.step(condition{to.config, r.at.release}, phase, -1, nil); err != nil {
			return err
		}
	}
	return r.step(to, phase, 0, nil)
}

func shapesUpgrade(change plan.Change) bool {
	return slices.ContainsFunc([]string{"machine.registries", "Registry", "TrustedRootsConfig", "machine.install.extraKernelArgs"},
		func(prefix string) bool { return strings.HasPrefix(change.Path, prefix) })
}

// tooNew names a document kind that the running Talos would refuse to stage, and could not
// boot with after a rollback.
func (r *route) tooNew(to condition) string {
	for _, document := range to.config.documents {
		since := talosdoc.Since(document.Kind)
		unknown := since == 0 && to.version.Minor > max(r.at.version.Minor, 13) && !r.at.config.hasKind(document.Kind)
		if since > r.at.version.Minor || unknown {
			return document.Kind
		}
	}
	return ""
}

// step adds one task, if there is anything to do. adapt may change it first.
func (r *route) step(to condition, phase driver.Phase, rank int, adapt func(*driver.Task)) error {
	if r.at.digest() == to.digest() && !r.resave {
		return nil
	}
	diff := r.at.config.diff(to.config, r.redactor)
	r.report(diff, to)
	c := &change{
		node: r.reading.node, key: r.view.Key, seen: r.reading.stored, from: r.at, to: to,
		reboots: diff.Reboot || r.at.release != to.release, touchesAddOns: touchesSystemManifests(diff.Changes),
	}
	if diff.Network {
		var err error
		if c.trial, err = r.at.config.networkPart(to.config); err != nil {
			return err
		}
	}

	task := c.task()
	task.Phase, task.Rank, task.Changes = phase, rank, diff.Changes
	switch {
	case c.upgrades():
		task.Changes = slices.DeleteFunc(task.Changes, func(c plan.Change) bool { return c.Path == installImage })
		task.Changes = append(releaseChanges(r.at.release, to.release), task.Changes...)
	case len(diff.Changes) == 0 && r.resave:
		task.Summary = "save the active config over a staged or tried one"
	}
	if adapt != nil {
		adapt(&task)
	}
	r.add(task)
	r.at, r.resave = to, false
	return nil
}

func (r *route) report(diff confdiff.Diff, to condition) {
	n := r.reading
	for _, blocker := range diff.Blockers {
		// Writing down the name that a node already has renames nothing.
		if blocker.Name != "hostname" || to.config.nodename() != shortName(n.kubeName()) {
			r.addBlocker(n, blocker)
		}
	}
	for _, warning := range diff.Warnings {
		r.warn("%s", warning)
	}
	if name := to.config.nodename(); name != "" && name != shortName(n.kubeName()) && !slices.ContainsFunc(r.proposal.Blockers,
		func(b plan.Blocker) bool { return b.Name == "hostname" && b.Target == n.Name }) {
		r.block(n, "hostname", fmt.Sprintf("the machine at %s calls itself %s, and would be renamed %s", n.address(), n.kubeName(), name),
			"correct the node's name or address; to rename a node, remove it and add it again")
	}
	if host := hostOf(n.Address); r.at.config.assigns(host) && !to.config.assigns(host) {
		r.block(n, "address", fmt.Sprintf("the change removes %s, the address that %s is reached by", host, n.Name),
			"to renumber the node, set address to the new one and previousAddress to this one")
	}
}

func touchesSystemManifests(changes []plan.Change) bool {
	return slices.ContainsFunc(changes, func(c plan.Change) bool {
		return strings.HasPrefix(c.Path, "cluster.proxy") && !strings.HasSuffix(c.Path, "disabled") ||
			strings.HasPrefix(c.Path, "cluster.coreDNS.image") || strings.HasPrefix(c.Path, "cluster.network.cni.flannel")
	})
}
