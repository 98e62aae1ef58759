package talos

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// route is one node's way through a plan: each task starts where the last one ended.
type route struct {
	*planner
	reading *reading
	at      condition
	// goal is the Talos that the node is to end on.
	goal release
	// resave is true until a task has replaced the node's staged or tried config.
	resave bool
	// waiting is the Talos that an interrupted upgrade has left on the disk, until a task has dealt with it.
	waiting *kube.Installed
	// sealed holds the changes to encrypted patches, until a task has shown them.
	sealed []plan.Change
	// losses are those of the first task, and upgradeLosses those of the one that upgrades.
	losses, upgradeLosses []plan.Loss
	changesOrigin         bool
	// freshBoot is true while the node has had no other config since its boot.
	freshBoot bool
}

// leg is one task's share of a route.
type leg struct {
	action plan.Action
	to     condition
	// rebootFollows spares the leg a reboot that Talos does not insist on.
	rebootFollows bool
	// adapt places the task.
	adapt func(*driver.Task)
}

func configuring(to condition, phase driver.Phase, rank int) leg {
	return leg{action: plan.Configure, to: to, adapt: func(task *driver.Task) { task.Phase, task.Rank = phase, rank }}
}

// moveTo adds the tasks that bring the node to a condition: one, unless some of the config must come
// before or after the new Talos.
func (r *route) moveTo(to condition, phase driver.Phase) error {
	if r.at.release == to.release {
		return r.take(configuring(to, phase, 0))
	}
	carried, err := r.carriedThrough(to)
	if err != nil {
		return err
	}
	first, err := r.legBefore(condition{carried, to.release}, phase)
	if err != nil {
		return err
	}
	if first.to.config.digest != r.at.config.digest {
		if err := r.take(first); err != nil {
			return err
		}
	}
	if err := r.take(configuring(condition{carried, to.release}, phase, 0)); err != nil {
		return err
	}
	return r.take(configuring(to, phase, 1))
}

func (r *route) diffTo(to *config) confdiff.Diff {
	return r.at.config.parsed.DiffOn(r.at.version.Minor, to.parsed, r.redactor)
}

// take adds one task, if there is anything to do.
func (r *route) take(l leg) error {
	to := l.to
	takesBack := r.waiting != nil && r.at.release == r.goal
	if r.at.digest() == to.digest() && r.at.release == to.release && !r.resave && len(r.sealed) == 0 && !takesBack {
		return nil
	}
	diff := r.diffTo(to.config)
	if l.action != plan.Rotate {
		r.report(diff, to)
	}
	dropsKeysOf := r.at.config.parsed.DropsKeysOf(to.config.parsed)
	rebootsFirst := r.mayLackKeysOf(dropsKeysOf)
	if rebootsFirst {
		r.rebootForKeys(l)
	}
	movesEtcd := r.reading.movesEtcd(r.at.config, to.config)
	c := r.changeTo(to, diff.Reboot && !l.rebootFollows || movesEtcd || r.at.release != to.release)
	if c.movesManifests = diff.SystemManifests || l.action == plan.UpgradeKubernetes; rebootsFirst {
		c.dropsKeysOf = dropsKeysOf
	}
	if diff.Network {
		var err error
		if c.trial, err = r.at.config.networkPart(to.config); err != nil {
			return err
		}
	}

	task := c.task(l.action)
	task.Affects = diff.Affects
	task.Changes, task.Losses = diff.Changes, r.reading.lostByConfig(r.at.config, to.config)
	switch {
	case c.upgrades():
		before, after := r.at.config.text(talosdoc.InstallImage), to.config.text(talosdoc.InstallImage)
		switch sameOrigin := r.at.origin == to.origin; {
		case sameOrigin && installer.SameSource(before, after):
			task.Changes = diff.WithoutInstallImage()
		case !sameOrigin && before == after:
			task.Changes = append(task.Changes, confdiff.Values("installer", nil, c.installer(), r.redactor)...)
		}
		task.Losses = slices.Concat(r.upgradeLosses, task.Losses)
		task.Changes = slices.Concat(r.reading.releaseChanges(r.at.release, to.release), task.Changes)
	case movesEtcd:
		task.Summary = "etcd takes its new address only with a reboot"
	case takesBack:
		task.Summary = fmt.Sprintf("install %s again, over what an interrupted upgrade has installed", r.at.release)
	case len(diff.Changes) == 0 && r.resave:
		task.Summary = "save the active config over a staged or tried one"
	}
	task.Changes, r.sealed = slices.Concat(task.Changes, r.sealed), nil
	l.adapt(&task)
	r.add(c, task)
	return nil
}

// changeTo starts the change from where the route is.
func (r *route) changeTo(to condition, reboots bool) *change {
	c := &change{
		node: r.reading.node, key: r.view.Key, seen: r.reading.stored, from: r.at, to: to, reboots: reboots,
		wanted: r.reading.state.Wanted, changesOrigin: r.changesOrigin,
		former: r.reading.formerInstaller(r.at.release, r.goal),
	}
	if reboots || r.at.release == r.goal {
		c.waiting, r.waiting = r.waiting, nil
	}
	if c.upgrades() || c.waiting != nil {
		r.checkInstaller()
	}
	if c.upgrades() {
		c.inOneCall = r.at.upgradesInOneCall()
		c.forced = c.inOneCall && r.checkOneCall()
	}
	return c
}

func (r *route) add(c *change, task driver.Task) {
	task.Losses = slices.Concat(r.losses, task.Losses)
	r.Add(task)
	r.at, r.resave, r.losses, r.freshBoot = c.to, false, nil, c.reboots
	r.movesManifests = r.movesManifests || c.movesManifests
}

// report adds what a change of config means for the plan.
func (r *route) report(diff confdiff.Diff, to condition) {
	n, name := r.reading, to.config.nodename()
	// Writing down the name that a node already has renames nothing.
	keepsName := name == shortName(n.kubeName())
	for _, blocker := range diff.Blockers {
		switch {
		case blocker.Name == "hostname" && keepsName:
		case n.assumed.ciphertext && diff.GuardsSecret(blocker):
			r.Warn("the ciphertext of a CA, token or key changes; if its value does too, a live plan is blocked")
		default:
			r.addBlocker(n, blocker)
		}
	}
	for _, warning := range diff.Warnings {
		r.Warn("%s", warning)
	}
	reported := slices.ContainsFunc(r.Blockers, func(b plan.Blocker) bool {
		return b.Name == "hostname" && b.Target == n.Name
	})
	if name != "" && !keepsName && !reported {
		r.block(n, "hostname",
			fmt.Sprintf("the machine at %s calls itself %s, and would be renamed %s", n.address(), n.kubeName(), name),
			"correct the node's name or address; to rename a node, remove it and add it again")
	}
	if host := hostOf(n.Address); r.at.config.assigns(host) && !to.config.assigns(host) {
		r.block(n, "address", fmt.Sprintf("the change removes %s, the address that %s is reached by", host, n.Name),
			"to renumber the node, set address to the new one and previousAddress to this one")
	}
}
