package talos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// planWipe saves and then wipes the control planes with old data. Beside a restored etcd they join that at once.
func (x *restorer) planWipe(old []etcdDisk, restored bool) {
	if len(old) == 0 {
		return
	}
	task := driver.ClusterTask(plan.Step{
		Action: plan.Wipe, Target: namesOf(old), Reboot: true,
		Summary: "erase /var with etcd's data, and keep the config",
	})
	w := &wipe{restorer: x, besideRestored: restored, resets: map[string][]string{}}
	for _, d := range old {
		r := x.plane(d.Name)
		w.targets, task.Before = append(w.targets, r), plan.Digest(task.Before, r.state.Live)
		if x.wiped = append(x.wiped, r.Name); !d.empty() {
			save := driver.NodeTask(plan.Salvage, r.Name)
			save.Summary, save.Run = "keep a copy of its etcd beside the snapshots", x.salvage(r.node)
			x.Add(save)
		}
		task.Losses = append(task.Losses, plan.Loss{
			Kind: plan.LostData, Target: "EPHEMERAL of " + r.Name,
			Why: "all of /var is wiped, with the local volumes, images and logs that are kept there",
		})
		task.Losses = append(task.Losses, x.checkReboot(r)...)
	}
	task.Nodes, task.Run = slices.Clone(x.wiped), w.run
	x.Add(task)
}

// salvage prefers a snapshot. A member that started without quorum gives none, and then its database is copied.
func (x *restorer) salvage(n *node) driver.Stage {
	return func(ctx context.Context, run driver.Run) error {
		var disk etcdDisk
		// A machine whose disk is broken never gets as far as showing its data, and has to be wiped all the same.
		waited := run.Await(ctx, x.cluster.Rollout.NodeTimeout, func(ctx context.Context) (string, error) {
			if disk = n.readEtcdDisk(ctx); disk.holds && !disk.leaving || disk.empty() || disk.gaveUp() {
				return "", nil
			}
			return fmt.Sprintf("%s to show its data (%s)", n.Name, disk), nil
		})
		if ctx.Err() != nil || disk.err != nil {
			return cmp.Or(waited, disk.err)
		}
		if n.viewEtcd(ctx).status != nil {
			err := x.Salvage(ctx, run, n.Name, func(to io.Writer) error { return x.Driver.Snapshot(ctx, n.Name, to) })
			if err == nil || ctx.Err() != nil {
				return err
			}
			run.Say(fmt.Sprintf("no snapshot was saved (%v); copying its database", err))
		}
		return x.salvageDatabase(ctx, run, n)
	}
}

var errCutShort = errors.New("the copy of its database was cut short")

func (x *restorer) salvageDatabase(ctx context.Context, run driver.Run, n *node) (err error) {
	var before int64 = -1
	for range 3 {
		size, unlisted := n.fileSize(ctx, databaseFile)
		if unlisted == nil && size <= 0 {
			run.Say("it holds no database")
			return nil
		}
		err = x.Salvage(ctx, run, n.Name, func(to io.Writer) error {
			if unlisted != nil {
				return unlisted
			}
			copied, err := n.copyDatabase(ctx, to)
			switch {
			case err != nil || copied >= size:
				return err
			case copied == before && copied > 0:
				// A connection does not break twice at the same byte.
				run.Say(fmt.Sprintf("its disk gives only %d of the database's %d bytes; keeping those", copied, size))
				return nil
			}
			before = copied
			return fmt.Errorf("%w after %d of %d bytes", errCutShort, copied, size)
		})
		if !errors.Is(err, errCutShort) && !unanswered(err) {
			break
		}
	}
	return err
}

// copyDatabase writes the database in the form of a snapshot, which ends in its SHA-256. A stream that is cut looks
// complete, so the caller checks the size.
func (n *node) copyDatabase(ctx context.Context, to io.Writer) (copied int64, err error) {
	err = n.readWithin(ctx, snapshotTimeout, func(ctx context.Context, c *client.Client) error {
		file, err := c.Read(ctx, databaseFile)
		if err != nil {
			return failed("read its database", err)
		}
		defer file.Close()
		return datastore.WithTrailer(to, func(to io.Writer) (err error) {
			copied, err = io.Copy(to, fromNode{"read its database", file})
			return err
		})
	})
	return copied, err
}

// maxResets is how often one run wipes a control plane that has data again afterwards.
const maxResets = 3

// wipe empties control planes together. One at a time, each would join what is left of the old etcd.
type wipe struct {
	*restorer
	targets        []*reading
	besideRestored bool
	// resets holds, by node, the boots in which it was told to reset.
	resets map[string][]string
}

func (w *wipe) run(ctx context.Context, run driver.Run) error {
	// No control plane is wiped unless all can be.
	if err := parallel.Each(parallel.Calls, w.targets, func(r *reading) error {
		return named(r.Name, r.keepActiveConfig(ctx, run))
	}); err != nil {
		return err
	}
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		disks := readEtcdDisks(ctx, w.targets)
		var members map[string]bool
		if w.besideRestored {
			if members = w.restoredMembers(ctx); members == nil {
				return "the restored etcd to have a leader", nil
			}
		}
		disks = slices.DeleteFunc(disks, func(d etcdDisk) bool { return d.empty() || members[d.Name] })
		var awaited []string
		for _, d := range disks {
			if d.err != nil && len(w.resets) == 0 {
				return fmt.Sprintf("%s to answer (%s)", d.Name, d), nil
			}
			awaited = append(awaited, fmt.Sprintf("%s to be empty (%s)", d.Name, d))
		}
		due := slices.DeleteFunc(disks, func(d etcdDisk) bool { return !w.isDue(d) })
		for _, d := range due {
			if !slices.Contains(w.resets[d.Name], d.boot) {
				w.resets[d.Name] = append(w.resets[d.Name], d.boot)
			}
			if len(w.resets[d.Name]) > maxResets {
				return "", fmt.Errorf("%s has data again after each wipe: an etcd still runs on machines that are "+
					"not wiped; turn those off, and run restore again", d.Name)
			}
		}
		err := parallel.Each(parallel.Calls, due, func(d etcdDisk) error {
			return named(d.Name, w.plane(d.Name).wipeVar(ctx, run, d.boot))
		})
		return strings.Join(awaited, ", "), err
	})
}

// isDue reports whether to send a reset. Where a request was lost, the machine is still in the same boot, and stays.
func (w *wipe) isDue(d etcdDisk) bool {
	sent := w.resets[d.Name]
	return d.err == nil && !d.leaving && (len(sent) == 0 || slices.Contains(sent, d.boot) || d.holds)
}

func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", name, err)
}

// wipeVar resets the machine, if it is still in that boot. It does not leave etcd, which would take a quorum.
func (r *reading) wipeVar(ctx context.Context, run driver.Run, boot string) error {
	return r.writeOnce(ctx, run, writeTimeout, func(ctx context.Context, c *client.Client) error {
		if now, err := readBoot(ctx, c); err != nil || now != boot {
			return err
		}
		run.Say("wiping " + r.Name)
		return failed("reset", c.ResetGeneric(ctx, &machineapi.ResetRequest{
			Reboot: true, SystemPartitionsToWipe: r.volumesToWipe(),
		}))
	})
}

// keepActiveConfig sees to it that the machine's next boot is on the config that the snapshot was checked against.
func (r *reading) keepActiveConfig(ctx context.Context, run driver.Run) error {
	c := &change{node: r.node, seen: r.stored, from: r.live()}
	if err := c.check(ctx, run); err != nil || !r.stored.unsaved() {
		return err
	}
	return r.apply(ctx, run, r.stored.active, machineapi.ApplyConfigurationRequest_NO_REBOOT)
}
