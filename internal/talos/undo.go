package talos

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// undoable is what a change knows of its own undo.
type undoable struct {
	// begun is true from just before the change's first write to the node, and applied once a config has gone live.
	begun, applied bool
	// back is nil for a change that is left if it fails, and stays says why. kept is true if the node holds back too.
	back  *wayBack
	kept  bool
	stays driver.Undoing
	// madeManifestsDue is true if no sync of Talos's manifests was owed before the change, and gone once the change is
	// out of effect again.
	madeManifestsDue, gone bool
}

// keepWayBack decides, just before the first write, whether the change is undone if it fails.
func (c *change) keepWayBack(ctx context.Context, run driver.Run) error {
	earlier, err := c.readWayBack(ctx)
	if err != nil {
		return err
	}
	former, worked := c.from.config, c.health(ctx, false).Problem == ""
	if earlier != nil && (earlier.former.digest == former.digest ||
		earlier.leadsFrom(c.from) && (!worked || earlier.After != c.from.digest())) {
		// The last config that is known to work is the one that an interrupted step has kept.
		former, worked = earlier.former, true
		c.madeManifestsDue = c.madeManifestsDue || earlier.MadeManifestsDue
	}
	if c.stays = c.obstacle(former, worked); c.stays.Fate == "" {
		text, err := former.parsed.Bytes()
		if err != nil {
			return err
		}
		c.back = &wayBack{
			ID: rand.Text(), Former: string(text), former: former, After: c.to.digest(), Wanted: c.wanted,
			MadeManifestsDue: c.madeManifestsDue,
		}
		if c.trial != nil {
			c.back.Tried = condition{c.trial, c.to.release}.digest()
		}
		err = c.storeWayBack(ctx, c.back)
		if c.kept = err == nil; unanswered(err) {
			return err
		} else if err != nil {
			run.Say("only this run can undo the change, since the node cannot keep its former config: " + err.Error())
		}
	}
	if earlier != nil && !c.kept {
		if err := c.storeWayBack(ctx, nil); err != nil {
			return err
		}
	}
	c.begun = true
	return nil
}

// obstacle says why the node must not go back to a config after this change. It has no Fate if the node may.
func (c *change) obstacle(former *config, worked bool) driver.Undoing {
	to := c.to.config
	loses := func(loss plan.Loss) bool { return loss.Kind == plan.LostData }
	switch blocked := to.parsed.BlocksReturn(former.parsed, c.driver.redactor); {
	case c.action == plan.Rotate:
		return driver.TraitsOf(plan.Rotate).Left()
	case c.upgrades():
		return driver.Left(plan.NeedsCommit, "an upgrade is taken back only by another upgrade")
	case c.reboots && c.from.config.digest == to.digest:
		return driver.TraitsOf(plan.Reboot).Left()
	case movesAPIMinor(former, to):
		return driver.Left(plan.OneWay,
			"the API server may have served the new minor of Kubernetes, whose data the former one may not read")
	case blocked != "":
		return driver.Left(plan.OneWay, "the way back is not safe: %s", blocked)
	case slices.ContainsFunc(slices.Concat(c.lostByConfig(former, to), c.lostByConfig(to, former)), loses):
		return driver.Left(plan.OneWay, "the former config would not give back what the change does to a disk")
	case c.reboots:
		return driver.Left(plan.NeedsCommit, "the change came with a reboot, and its undo would take another")
	case c.trial != nil && c.address() != c.Address:
		return driver.Left(plan.NeedsCommit, "the node has moved to its new address")
	case !worked:
		return driver.NotHealthyBefore()
	case former.digest == to.digest:
		return driver.Left(plan.NeedsCommit, "this is the last config on which the node was healthy")
	}
	return driver.Undoing{}
}

// movesAPIMinor takes an image whose version cannot be told for one of another minor.
func movesAPIMinor(from, to *config) bool {
	i := slices.IndexFunc(talosdoc.Components, func(c talosdoc.Component) bool { return c.Name == talosdoc.APIServer })
	before, after := from.text(talosdoc.Components[i].Image), to.text(talosdoc.Components[i].Image)
	if before == after || !to.documents.IsControlPlane() {
		return false
	}
	old, oldErr := version.Parse(installer.Parse(before).Version)
	wanted, wantedErr := version.Parse(installer.Parse(after).Version)
	return oldErr != nil || wantedErr != nil || wanted.CompareMinor(old) != 0
}

// undo gives the node its former config back. Where that is not safe, it still keeps a later reboot, by anyone, from
// bringing in a config or a Talos whose step has failed.
func (c *change) undo(ctx context.Context, run driver.Run) driver.Undoing {
	undoing := c.takeChangeBack(ctx, run)
	c.gone = undoing.Fate != plan.Left
	return undoing
}

func (c *change) takeChangeBack(ctx context.Context, run driver.Run) driver.Undoing {
	if !c.begun {
		return driver.Untouched()
	}
	if c.reboots {
		if left := c.disarm(ctx, run); left.Fate != "" {
			return left
		}
	}
	var now *reading
	var kept *wayBack
	err := run.Await(ctx, reconnectTimeout, func(ctx context.Context) (_ string, err error) {
		if now, err = c.now(ctx); err == nil {
			kept, err = c.readWayBack(ctx)
		}
		if err != nil {
			return fmt.Sprintf("%s to answer (%v)", c.Name, err), nil
		}
		return "", nil
	})
	if err != nil {
		return driver.Left(plan.Unreachable, "the node does not answer")
	}
	live, unchanged := now.live(), now.live().digest() == c.from.digest()
	switch {
	case c.reboots && c.isGoingDownOrBack(ctx):
		return c.leftAfterReboot(live)
	case unchanged && !c.applied:
		return driver.Untouched()
	case c.back == nil && unchanged && c.from.digest() != c.to.digest():
		// It has rolled a trial back.
		return driver.Undone("", nil)
	case c.back == nil && c.trial != nil && c.trial != c.to.config && live.config.digest == c.trial.digest:
		return driver.Left(plan.NeedsCommit, "the network part of the change has passed its trial, and stays")
	case c.back == nil:
		return c.stays
	case live.config.digest == c.back.former.digest && !now.stored.unsaved():
	case !c.back.leadsFrom(live) && !unchanged:
		return driver.Left(plan.Overtaken, "somebody else has given the node another config")
	case now.stored.next != nil && !c.wrote(now.stored.next):
		return driver.Left(plan.Overtaken, "somebody else has staged a config on the node")
	case c.kept && (kept == nil || kept.ID != c.back.ID):
		return driver.Left(plan.Overtaken, "another run has taken the step over")
	default:
		run.Say("giving " + c.Name + " its former config back")
		if err := c.apply(ctx, run, c.back.former, machineapi.ApplyConfigurationRequest_NO_REBOOT); err != nil {
			return driver.Left(plan.Unreachable, "the node has not taken its former config (%v)", err)
		}
	}
	return driver.Undone(condition{c.back.former, live.release}.digest(), c.backOn(c.back.former))
}

// wrote reports whether a saved config is the change's, or was there before it.
func (c *change) wrote(saved *config) bool {
	return c.back.leadsFrom(condition{saved, c.to.release}) ||
		slices.ContainsFunc([]*config{c.back.former, c.from.config, c.seen.next}, func(known *config) bool {
			return known != nil && known.digest == saved.digest
		})
}

func (n *node) backOn(former *config) driver.Probe {
	return func(ctx context.Context) (string, error) {
		if now, err := n.now(ctx); err != nil || now.stored.active.digest != former.digest {
			return n.Name + " to run its former config", nil
		}
		return n.converged(ctx)
	}
}

func (c *change) leftAfterReboot(live condition) driver.Undoing {
	if c.upgrades() && live.version == c.from.version && live.schematic == c.from.schematic &&
		live.config.digest != c.from.config.digest {
		return driver.Left(plan.NeedsCommit, "the node runs %s again, but with the new config", c.from.release)
	}
	return c.stays
}

// isGoingDownOrBack reports whether the node has acted on the request for a reboot, or may be about to.
func (c *change) isGoingDownOrBack(ctx context.Context) bool {
	if c.boot == "" {
		return false
	}
	health := c.health(ctx, false)
	return health.Boot != c.boot || health.Problem != ""
}

// disarm takes back what waits for the node's next boot. It returns no Fate if nothing does any more.
func (c *change) disarm(ctx context.Context, run driver.Run) (left driver.Undoing) {
	if err := c.unstage(ctx, run); err != nil {
		left = driver.Left(plan.Unreachable, "the new config stays staged (%v)", err)
	}
	if c.waiting == nil || !c.upgrades() || c.isGoingDownOrBack(ctx) {
		return left
	}
	if err := c.takeBack(ctx, run); err != nil {
		return driver.Left(plan.NeedsCommit, "its next reboot may start %s (%v)", c.to.release, err)
	}
	return left
}

func (c *change) unstage(ctx context.Context, run driver.Run) error {
	if !c.staged {
		return nil
	}
	now, err := c.now(ctx)
	if err != nil && c.boot == "" {
		return err
	}
	if err != nil || !now.stored.unsaved() || now.stored.next == nil || now.stored.next.digest != c.to.config.digest {
		return nil
	}
	return c.apply(ctx, run, now.stored.active, machineapi.ApplyConfigurationRequest_NO_REBOOT)
}

// forget takes the former config off the node, and with a change that is gone the sync that only it had called for.
func (c *change) forget(ctx context.Context, run driver.Run) error {
	// A write whose reply was lost may have left one too.
	if c.back != nil {
		if err := c.dropWayBack(ctx, run); err != nil {
			return err
		}
	}
	if c.gone && c.madeManifestsDue {
		return setSystemManifestsDue(ctx, run, false)
	}
	return nil
}

func (n *node) dropWayBack(ctx context.Context, run driver.Run) error {
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		err := n.storeWayBack(ctx, nil)
		if unanswered(err) {
			return fmt.Sprintf("%s to answer (%v)", n.Name, err), nil
		}
		return "", err
	})
}

// oweManifests lets the plan after a killed run know that a sync of Talos's manifests is due.
func (c *change) oweManifests(ctx context.Context, run driver.Run) error {
	return run.Record(ctx, func(record *kube.Record) {
		c.madeManifestsDue = c.madeManifestsDue || !record.SystemManifestsDue
		record.SystemManifestsDue = true
	})
}

// resumeChanges plans the end of each live change that a killed run has left open, ahead of the node's other steps.
// If the spec has moved on, those steps mend the node instead. It returns what completes the engine's own FinishTask.
func (p *planner) resumeChanges(ctx context.Context) func(*driver.Task) {
	open := map[string]*change{}
	finish := func(task *driver.Task) {
		n := p.node(task.Node)
		task.Done, task.Forget = n.settled, n.dropWayBack
		if c := open[n.Name]; c != nil {
			task.Undo, task.Forget = c.undo, c.forget
			diff := c.back.former.parsed.DiffOn(c.to.version.Minor, c.to.config.parsed, p.redactor)
			task.Changes, task.Affects = diff.Changes, diff.Affects
		}
	}
	for _, r := range p.staying() {
		mark, marked := p.view.Marks[r.kubeName()]
		outage := !p.view.HasAPI() && r.controlPlane() && r.state.Health.Problem != ""
		// A config that is on trial, or staged, has a step of its own.
		if p.view.Offline || !marked && !outage || r.stored.unsaved() {
			continue
		}
		// One that cannot be read leaves the step without an undo.
		kept, _ := r.readWayBack(ctx)
		if kept == nil {
			continue
		}
		// Without the API, the run may have been killed while the node was on its way back.
		if live := r.live(); live.digest() != kept.After && (!outage || live.config.digest != kept.former.digest) {
			continue
		}
		open[r.Name] = &change{
			node: r.node, from: r.live(), to: r.live(),
			undoable: undoable{
				begun: true, applied: true, back: kept, kept: true, madeManifestsDue: kept.MadeManifestsDue,
			},
		}
		if outdated := kept.Wanted != r.state.Wanted; !outdated || outage {
			task := driver.FinishTask(r.Name, plan.Action(cmp.Or(mark.Action, string(plan.Configure))))
			task.Before, task.After, task.Outdated = r.state.Live, r.state.Live, outdated
			finish(&task)
			p.Add(task)
		}
	}
	return finish
}
