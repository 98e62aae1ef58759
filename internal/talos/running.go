package talos

import (
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// reconcile plans the conditions that a running node passes through, each one supported.
func (p *planner) reconcile(ctx context.Context, r *reading) error {
	wanted := condition{r.wanted, r.wantedRelease(r.booted)}
	wanted.origin = originOf(r.installer())
	p.findOrigin(r, wanted.release)
	p.checkRelease(r, wanted.release)
	if !p.view.Offline && r.address() != r.Address && r.live().digest() == wanted.digest() {
		p.Warn("%s answers only at its previous address, and its config gives it no new one", r.Name)
	}

	route := &route{
		planner: p, reading: r, at: r.live(), goal: wanted.release, resave: r.stored.unsaved(),
		waiting: p.waitingOn(r), sealed: r.assumed.sealed, losses: p.checkUnsaved(r),
		changesOrigin: r.booted.origin != wanted.origin, freshBoot: r.stored.writes <= 1,
	}
	upgrades := r.booted != wanted.release
	configured := r.stored.active.text(talosdoc.InstallImage)
	if upgrades {
		route.upgradeLosses = r.lostByUpgrade(wanted.release)
	} else if installer.Parse(configured).SecureBoot && configured != r.wanted.text(talosdoc.InstallImage) {
		route.losses = append(route.losses, r.lostSecureBoot()...)
	}
	// An image that a patch pins gives way to the spec's own platform at the next version.
	clash := r.platformClashUnder(r.wanted)
	if clash != nil && !upgrades && installer.Clash(r.startup.platform, r.Platform) {
		p.Warn("%s, so its next upgrade is blocked; %s", clash.Message, clash.Hint)
	}
	p.warnOfMissingArgs(r, upgrades)
	p.checkVolumeKeys(ctx, r)
	p.checkSystemVolumes(r)
	if err := route.rotate(); err != nil {
		return err
	}
	route.rebootIfStale()
	if p.upgradesTalosLast(r, wanted.release) {
		if err := route.moveKubernetes(nil); err != nil {
			return err
		}
		return route.moveTo(wanted, driver.NodesLate)
	}
	held, err := r.wanted.with(p.heldImages(r))
	if err != nil {
		return err
	}
	if err := route.moveTo(condition{held, wanted.release}, driver.Nodes); err != nil {
		return err
	}
	return route.moveKubernetes(r.wanted)
}

// checkUnsaved guards a staged or tried config that is not ours, which the node's first step replaces.
func (p *planner) checkUnsaved(r *reading) []plan.Loss {
	if !r.stored.unsaved() {
		return nil
	}
	mark, next := p.view.Marks[r.kubeName()], r.stored.next
	ours := mark.Trial == p.view.Key(r.stored.active.digest) ||
		next != nil && (next.digest == r.wanted.digest || slices.Contains(mark.Staged, p.view.Key(next.digest)))
	if ours {
		return nil
	}
	p.blockUnsaved(r)
	return []plan.Loss{discardedConfig}
}

func (p *planner) blockUnsaved(r *reading) {
	p.block(r, "staged-config", r.Name+" holds a config that was staged, or is on trial, and is not the spec's",
		"let a trial run out; going ahead discards a staged config")
}
