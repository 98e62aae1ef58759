package talos

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// recoveryGrace is how long a recovery that may have been asked for is given to show its first data.
	recoveryGrace = time.Minute
	// maxLoads is how often one run uploads the snapshot to a founder that forgets it.
	maxLoads = 3
)

func (x *restorer) planLoad(disks []etcdDisk) {
	task := driver.NodeTask(plan.Restore, x.founder.Name)
	task.Summary, task.Run = "upload the snapshot, and found etcd from it", x.load
	if x.emptied && slices.ContainsFunc(disks, func(d etcdDisk) bool { return d.holds }) {
		task.Summary = "it has the snapshot's data already; wait for its etcd"
	}
	task.Reboot = x.planRestarts(&task, disks)
	x.Add(task)
}

// planRestarts reports whether the task has to reboot a control plane whose etcd has given up.
func (x *restorer) planRestarts(task *driver.Task, disks []etcdDisk) (reboots bool) {
	if x.Has(func(t driver.Task) bool { return t.Action == plan.Restore }) {
		return false
	}
	for _, d := range disks {
		if d.gaveUp() && !slices.Contains(x.wiped, d.Name) {
			x.rebooted = append(x.rebooted, d.Name)
			task.Summary += "; reboot " + d.Name + ", whose etcd has given up"
			task.Losses, reboots = append(task.Losses, x.checkReboot(x.plane(d.Name))...), true
		}
	}
	return reboots
}

// restart reboots a control plane whose etcd has given up. If that happens again, a reboot is no cure.
func (x *restorer) restart(ctx context.Context, run driver.Run, d etcdDisk) error {
	if boot, tried := x.restarts[d.Name]; tried && boot != d.boot {
		return fmt.Errorf("etcd does not start on %s: %s", d.Name, d)
	}
	x.restarts[d.Name] = d.boot
	if r := x.plane(d.Name); r.state.Presence == driver.Configured && !slices.Contains(x.wiped, d.Name) {
		if r.stored.unsaved() && !slices.Contains(x.rebooted, d.Name) {
			return fmt.Errorf("%s needs a reboot, and holds a config that is staged; %w", d.Name, errPlanAgain)
		}
		if err := r.keepActiveConfig(ctx, run); err != nil {
			return named(d.Name, err)
		}
	}
	run.Say(fmt.Sprintf("rebooting %s: %s", d.Name, d))
	return d.writeOnce(ctx, run, writeTimeout, func(ctx context.Context, c *client.Client) error {
		return failed("reboot", c.Reboot(ctx))
	})
}

// load gets the snapshot's data to serve on the founder.
func (x *restorer) load(ctx context.Context, run driver.Run) error {
	for range maxLoads {
		loaded, err := x.awaitAllEmpty(ctx, run)
		var boot string
		if err == nil && !loaded {
			boot, err = x.recoverEtcd(ctx, run)
		}
		if err == nil {
			err = x.awaitFounder(ctx, run, boot)
		}
		switch {
		case err == nil:
			return x.advance(ctx, run, driver.RestoreLoaded)
		case !errors.Is(err, errForgotten):
			return err
		}
		run.Say(fmt.Sprintf("%v; trying again", err))
	}
	return fmt.Errorf("%w; %w", errForgotten, errPlanAgain)
}

var errForgotten = errors.New("the recovery has not taken place")

func (x *restorer) advance(ctx context.Context, run driver.Run, stage driver.RestoreStage) error {
	x.Stage, x.Founder = max(x.Stage, stage), x.founder.Name
	return x.Advance(ctx, run, x.Stage, x.Founder)
}

// awaitAllEmpty proves in one pass that no control plane holds data, unless the founder has the snapshot's already.
func (x *restorer) awaitAllEmpty(ctx context.Context, run driver.Run) (loaded bool, err error) {
	if x.emptied {
		x.awaitEarlierRecovery(ctx, run)
	}
	err = run.Repeat(ctx, func(ctx context.Context) (string, error) {
		if loaded = x.emptied && x.founder.readEtcdDisk(ctx).holds; loaded {
			return "", nil
		}
		var awaiting string
		for _, d := range readEtcdDisks(ctx, x.planes) {
			switch {
			case d.empty():
				continue
			case d.holds && x.emptied:
				// The founder's own data may only just have come into view.
				if loaded = x.founder.readEtcdDisk(ctx).holds; loaded {
					return "", nil
				}
				fallthrough
			case d.holds:
				return "", fmt.Errorf("%s holds etcd data that the plan does not wipe; %w", d.Name, errPlanAgain)
			case d.gaveUp():
				if err := x.restart(ctx, run, d); err != nil {
					return "", err
				}
			}
			awaiting = fmt.Sprintf("%s to show that it is empty (%s)", d.Name, d)
		}
		return awaiting, nil
	})
	return loaded, err
}

// awaitEarlierRecovery leaves a recovery alone that may be reading its upload. Nothing tells whether one was asked for.
func (x *restorer) awaitEarlierRecovery(ctx context.Context, run driver.Run) {
	if size, _ := x.founder.fileSize(ctx, constants.EtcdRecoverySnapshotPath); size != x.Snapshot.Data.Size {
		return
	}
	_ = run.Await(ctx, min(recoveryGrace, x.cluster.Rollout.NodeTimeout), func(ctx context.Context) (string, error) {
		if x.founder.readEtcdDisk(ctx).empty() {
			return "an earlier recovery, if one is under way", nil
		}
		return "", nil
	})
}

// recoverEtcd uploads the snapshot and asks for the recovery. It returns the founder's boot, which alone knows of that.
func (x *restorer) recoverEtcd(ctx context.Context, run driver.Run) (boot string, err error) {
	if err := parallel.Each(parallel.Calls, x.planes, func(r *reading) error {
		// A blank machine's disk may have held another Talos than the plan took it to get.
		now, err := r.now(ctx)
		if err != nil {
			return named(r.Name, err)
		}
		if misfit := etcdMisfit(now.live(), x.Snapshot.Data); misfit != "" {
			return fmt.Errorf("%s runs %s; upgrade it with talosctl, and run restore again", r.Name, misfit)
		}
		return named(r.Name, r.changeNote(ctx, func(kept *note) { kept.EmptiedFor = x.Snapshot.Name }))
	}); err != nil {
		return "", err
	}
	for _, r := range x.planes {
		x.notes[r.Name] = noteSlot{note: note{EmptiedFor: x.Snapshot.Name}}
	}
	if err := x.advance(ctx, run, driver.RestoreEmptied); err != nil {
		return "", err
	}
	x.emptied = true

	run.Say("uploading the snapshot")
	err = x.founder.writeSurely(ctx, run, snapshotTimeout, func(ctx context.Context, c *client.Client) (err error) {
		if boot, err = readBoot(ctx, c); err != nil {
			return err
		}
		// Machinery drops bytes that come together with the end, which a larger buffer than its own keeps apart.
		_, err = c.EtcdRecover(ctx, bufio.NewReaderSize(x.Snapshot.Data.Reader(), 1<<16))
		return failed("upload the snapshot", err)
	})
	if err != nil {
		return "", err
	}
	return boot, x.askForRecovery(ctx, run, boot)
}

func (x *restorer) askForRecovery(ctx context.Context, run driver.Run, boot string) error {
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		for _, d := range readEtcdDisks(ctx, x.planes) {
			switch {
			case d.holds:
				return "", fmt.Errorf("%s has come to hold etcd data during the upload; %w", d.Name, errPlanAgain)
			case d.Name == x.founder.Name && d.err == nil && d.boot != boot:
				return "", fmt.Errorf("%w: %s has rebooted", errForgotten, d.Name)
			}
		}
		run.Say("recovering etcd")
		err := x.founder.write(ctx, run, writeTimeout, func(ctx context.Context, c *client.Client) error {
			return failed("recover etcd", c.Bootstrap(ctx, &machineapi.BootstrapRequest{RecoverEtcd: true}))
		})
		switch {
		case hasCode(err, codes.FailedPrecondition):
			return fmt.Sprintf("%s to take the bootstrap (%v)", x.founder.Name, err), nil
		case unanswered(err):
			return "", fmt.Errorf("%w, or its reply was lost", errForgotten)
		}
		return "", err
	})
}

// awaitFounder watches the recovery, since Talos accepts one before it has looked at the snapshot. boot is the one in
// which this run asked for it, or "".
func (x *restorer) awaitFounder(ctx context.Context, run driver.Run, boot string) error {
	n := x.founder
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		switch d := n.readEtcdDisk(ctx); {
		case d.halfWritten() && !d.gaveUp():
			return "", fmt.Errorf("the recovery on %s was cut short; %w", n.Name, errPlanAgain)
		case d.halfWritten(), d.gaveUp() && d.boot == boot:
			return "", fmt.Errorf("the recovery on %s failed: %s; once that is mended, %w", n.Name, d, errPlanAgain)
		case d.gaveUp():
			return "etcd to start on " + n.Name, x.restart(ctx, run, d)
		case d.empty() && d.boot != boot:
			return "", fmt.Errorf("%w: %s has rebooted", errForgotten, n.Name)
		case !running(d.service) || n.viewEtcd(ctx).status.GetLeader() == 0:
			return fmt.Sprintf("etcd to serve on %s (%s)", n.Name, d), nil
		}
		return "", nil
	})
}
