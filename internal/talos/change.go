package talos

import (
	"context"
	"errors"
	"fmt"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// change takes a running node from one condition to the next. It never sends the modes AUTO
// or REBOOT, so a node reboots only when the plan said so.
type change struct {
	*node
	undoable
	action plan.Action
	// wanted is the digest of the condition that the spec asks for.
	wanted   string
	key      func(string) string
	from, to condition
	// seen is what the plan saw, which for the node's first task may be unsaved.
	seen stored
	// trial is the network part of the change, if it has one.
	trial          *config
	reboots        bool
	movesManifests bool
	// changesOrigin is true when the plan takes the node to an installer of another origin, in this task or another.
	changesOrigin bool
	// inOneCall upgrades with MachineService.Upgrade, and forced skips that call's check of etcd.
	inOneCall, forced bool
	// former is the installer of the Talos that the node runs, or "".
	former string
	// dropsKeysOf names the volumes whose headers the plan could not judge, since a reboot was still to come.
	dropsKeysOf []string

	// waiting is what an installer may have written since the node's boot, or nil.
	waiting *kube.Installed
	staged  bool
	// boot is the boot in which the node was asked to go down, and empty until then.
	boot string
}

func (c *change) upgrades() bool {
	return c.from.release != c.to.release
}

// task returns the change as an upgrade if it is one, and else as the given action.
func (c *change) task(action plan.Action) driver.Task {
	c.action = action
	task := driver.NodeTask(action, c.Name)
	if c.upgrades() {
		task = driver.NodeTask(plan.Upgrade, c.Name)
		task.Summary = describeUpgrade(c.from.release, c.to.release)
	}
	task.Reboot, task.Drain, task.Disrupts, task.Trial = c.reboots, c.reboots, c.reboots, c.trial != nil
	task.Before, task.After = c.from.digest(), c.to.digest()
	task.Check, task.Prepare, task.Run, task.Done = c.check, c.prepare, c.run, c.done
	task.Undo, task.Forget = c.undo, c.forget
	if c.upgrades() && (c.from.origin+c.to.origin != "" || !c.inOneCall || c.waiting != nil) {
		task.Complete = c.complete
	}
	return task
}

func (c *change) complete(ctx context.Context, run driver.Run) error {
	return run.Record(ctx, func(record *kube.Record) {
		if delete(record.Installed, c.Name); c.from.origin+c.to.origin != "" {
			record.Installers[c.Name] = c.to.entry()
		}
	})
}

func (c *change) check(ctx context.Context, _ driver.Run) error {
	now, err := c.now(ctx)
	switch {
	case err != nil:
		return err
	case now.live().digest() != c.from.digest():
		return errors.New("its config or version is no longer what the plan saw")
	case now.stored.unsaved() && !now.stored.sameAs(c.seen):
		return errors.New("someone has staged or tried a config on it")
	}
	return c.keysAreWritten(ctx, c.dropsKeysOf)
}

func (s stored) sameAs(other stored) bool {
	if s.next == nil || other.next == nil {
		return s.writes == other.writes && s.next == other.next
	}
	return s.writes == other.writes && s.next.digest == other.next.digest
}

func (c *change) prepare(ctx context.Context, run driver.Run) error {
	if c.upgrades() {
		if err := c.fetchInstaller(ctx, run); err != nil {
			return err
		}
	}
	if c.changesOrigin {
		// Once the config names the new installer, nothing else tells that the node has yet to boot it.
		if err := remember(map[string]string{c.Name: c.from.entry()})(ctx, run); err != nil {
			return err
		}
	}
	if c.movesManifests {
		if err := c.oweManifests(ctx, run); err != nil {
			return err
		}
	}
	if err := c.keepWayBack(ctx, run); err != nil {
		return err
	}
	if c.trial != nil {
		if err := c.try(ctx, run); err != nil {
			return err
		}
	}
	if err := c.prepareDisk(ctx, run); err != nil {
		return err
	}
	bootsRightConfig := c.from.config.digest == c.to.config.digest && !c.seen.unsaved()
	if !c.reboots || bootsRightConfig {
		return nil
	}
	staged := c.key(c.to.config.digest)
	if err := run.Mark(ctx, func(mark *kube.Mark) { mark.Staged = append(mark.Staged, staged) }); err != nil {
		return err
	}
	c.staged = true
	return c.apply(ctx, run, c.to.config, machineapi.ApplyConfigurationRequest_STAGED)
}

// prepareDisk sees to it that the node's next boot is of the Talos that this change ends on.
func (c *change) prepareDisk(ctx context.Context, run driver.Run) error {
	switch {
	case c.upgrades() && !c.inOneCall:
		return c.install(ctx, run)
	case c.waiting != nil:
		return c.takeBack(ctx, run)
	}
	return nil
}

func (c *change) run(ctx context.Context, run driver.Run) error {
	if !c.reboots {
		if c.trial == c.to.config {
			return nil
		}
		err := c.apply(ctx, run, c.to.config, machineapi.ApplyConfigurationRequest_NO_REBOOT)
		c.applied = c.applied || err == nil
		return err
	}
	return c.writeOnce(ctx, run, upgradeTimeout, func(ctx context.Context, talos *client.Client) error {
		// A reboot activates whatever is staged, and the drain gave others time to stage.
		now, err := c.readStored(ctx, talos)
		var boot string
		if err == nil {
			boot, err = readBoot(ctx, talos)
		}
		if err != nil {
			return errors.New(err.Error())
		}
		if now.next != nil && now.next.digest != c.to.config.digest {
			return errors.New("someone has staged another config on it")
		}
		if c.boot = boot; c.inOneCall {
			run.Say("upgrading")
			//nolint:staticcheck // Talos keeps this call until 1.18.
			_, err := talos.UpgradeWithOptions(ctx, client.WithUpgradeImage(c.installer()),
				client.WithUpgradeForce(c.forced))
			return failed("upgrade", err)
		}
		run.Say("rebooting")
		return failed("reboot", talos.Reboot(ctx))
	})
}

// apply sends a config in a mode that is safe to repeat.
func (n *node) apply(
	ctx context.Context, run driver.Run, config *config, mode machineapi.ApplyConfigurationRequest_Mode,
) error {
	sent := false
	return n.writeSurely(ctx, run, writeTimeout, func(ctx context.Context, c *client.Client) error {
		if sent {
			// A second write would date the config after what it has set going, and so hide a restart that is to come.
			now, err := n.readStored(ctx, c)
			if err != nil || now.next != nil && now.next.digest == config.digest && !now.unsaved() {
				return err
			}
		}
		sent = true
		err := config.send(ctx, c, &machineapi.ApplyConfigurationRequest{Mode: mode})
		return failed("apply the config", err)
	})
}

func (c *change) done(ctx context.Context) (string, error) {
	var boot, problem string
	now := &reading{node: c.node}
	err := c.read(ctx, func(ctx context.Context, talos *client.Client) (err error) {
		if boot, err = readBoot(ctx, talos); err != nil {
			return err
		}
		if problem, err = machineProblem(ctx, talos); err != nil {
			return err
		}
		return now.readCondition(ctx, talos)
	})
	// A node does not tell its origin, and an installer's name may not tell its schematic.
	if now.booted.origin = c.to.origin; c.upgrades() && !c.namesSchematic() {
		now.booted.schematic = c.to.schematic
	}
	switch {
	case err != nil:
		return fmt.Sprintf("%s to answer (%v)", c.Name, err), nil
	case c.reboots && boot == c.boot:
		return c.Name + " to reboot", nil
	case now.booted.version != c.to.version, now.booted != c.to.release && problem == "":
		return "", fmt.Errorf("it rolled back: it runs %s, not %s", now.booted, c.to.release)
	case now.booted != c.to.release:
		return fmt.Sprintf("%s to run %s", c.Name, c.to.release), nil
	case now.stored.active.digest != c.to.config.digest:
		return c.Name + " to run the new config", nil
	}
	return c.converged(ctx)
}
