package reconcile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

const (
	// historyTimeout bounds one write. It is also how often a run is saved while no step begins or ends.
	historyTimeout = 5 * time.Second
	// After saving a record that is larger than smallRecord, the keeper rests for a second per historyRate bytes.
	// So what a run writes grows with its duration, and not with the square of its steps.
	smallRecord = 8 << 10
	historyRate = 4 << 10
)

// keeper saves one run as it goes, off the rollout's path. The cluster gets a run that has not ended only while that
// holds the Lease, by which others can tell that it lives. Else, and when the cluster does not take it, it is unsent.
type keeper struct {
	unsent  unsent
	connect func(context.Context) (*kube.Client, error)
	lease   atomic.Pointer[kube.Lease]
	latest  atomic.Pointer[Run]

	// These belong to note, and then to end.
	milestones int
	urgent     chan struct{}
	stop       context.CancelFunc
	saving     parallel.Group

	// lock belongs to the saving goroutine, and then to end.
	lock *os.File
}

// note takes the run's latest state, from one goroutine at a time. It never waits.
func (k *keeper) note(ctx context.Context, run Run) {
	if run.Started.IsZero() {
		return
	}
	k.latest.Store(&run)
	milestones := runlog.Milestones(run)
	if k.stop == nil {
		ctx, k.stop = context.WithCancel(ctx)
		k.urgent = make(chan struct{}, 1)
		k.saving.Go(func() { _ = parallel.Try(func() error { return k.follow(ctx) }) })
	} else if milestones != k.milestones {
		select {
		case k.urgent <- struct{}{}:
		default:
		}
	}
	k.milestones = milestones
}

// follow saves the latest state until ctx ends.
func (k *keeper) follow(ctx context.Context) error {
	var inCluster, onDisk *Run
	tidied := false
	for {
		run, lease, size := k.latest.Load(), k.lease.Load(), 0
		if lease != nil && run != inCluster {
			err := within(ctx, func(ctx context.Context) (err error) {
				size, err = lease.PutRun(ctx, *run)
				return err
			})
			if err == nil {
				inCluster = run
			}
		}
		if run != inCluster && run != onDisk && ctx.Err() == nil {
			onDisk = run
			size, _ = k.setAside(*run)
		}
		// At the start too, or runs that are always killed would pile up.
		if run == inCluster && !tidied {
			tidied = true
			_ = k.tidy(ctx, lease.Client(), othersAreGone(*run))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Duration(size-smallRecord) * time.Second / historyRate):
		}
		select {
		case <-ctx.Done():
			return nil
		case <-k.urgent:
		case <-time.After(historyTimeout):
		}
	}
}

func within(ctx context.Context, write func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, historyTimeout)
	defer cancel()
	return write(ctx)
}

func (k *keeper) setAside(run Run) (size int, err error) {
	if k.lock == nil && run.Result == plan.RunRunning {
		if k.lock, err = k.unsent.lock(run.ID); err != nil {
			return 0, err
		}
	}
	return k.unsent.put(run)
}

// tidy sends what is unsent, and keeps the history within its bounds.
func (k *keeper) tidy(ctx context.Context, client *kube.Client, settle func(Run) Run) error {
	return within(ctx, func(ctx context.Context) error {
		_, err := k.unsent.send(ctx, client)
		return errors.Join(err, client.TidyRuns(ctx, settle))
	})
}

// othersAreGone is what a run knows that holds the Lease.
func othersAreGone(own Run) func(Run) Run {
	return func(run Run) Run {
		if run.Started.After(own.Started) || runlog.Same(run, own) {
			return run
		}
		return runlog.CutOff(run)
	}
}

// cameBack ends a run that was under way when the snapshot was taken.
func cameBack(run Run) Run {
	run = runlog.CutOff(run)
	run.Error = "a restore took the history back to the middle of this run, so its end is not known"
	return run
}

func mayLive(run Run) Run { return run }

// end saves the run's last state, before the Lease is freed. Its error says where the record is if the cluster does
// not have it.
func (k *keeper) end(ctx context.Context, run Run, restores bool) error {
	if k.stop != nil {
		k.stop()
		k.saving.Wait()
	}
	defer func() { _ = k.lock.Close() }()
	if run.Started.IsZero() {
		return nil
	}
	// The rest of a restore would wipe what is written now.
	var refusal error
	if !restores || run.Result == plan.RunSucceeded {
		if refusal = k.send(ctx, run, restores); refusal == nil {
			return nil
		}
	}
	if _, err := k.setAside(run); err != nil {
		return fmt.Errorf("this run is missing from the history: %w", errors.Join(refusal, err))
	}
	k.unsent.prune()
	if refusal != nil {
		return fmt.Errorf("the cluster did not take this run's record; it stays in %s until the next apply", k.unsent)
	}
	return nil
}

func (k *keeper) send(ctx context.Context, run Run, restored bool) error {
	var client *kube.Client
	err := within(context.WithoutCancel(ctx), func(ctx context.Context) (err error) {
		if client, err = k.connect(ctx); err == nil {
			_, err = client.PutRun(ctx, kube.StoredRun{Run: run})
		}
		return err
	})
	if err != nil {
		return err
	}
	k.unsent.remove(run.ID)
	if restored {
		_ = k.tidy(ctx, client, cameBack)
	} else {
		_ = k.tidy(ctx, client, mayLive)
	}
	return nil
}

// catchUp sends what is unsent after an apply that had no step. Mostly there is nothing, and it asks for nothing.
func (k *keeper) catchUp(ctx context.Context, client *kube.Client) {
	_ = within(ctx, func(ctx context.Context) error {
		if sent, err := k.unsent.send(ctx, client); !sent {
			return err
		}
		return client.TidyRuns(ctx, mayLive)
	})
}

// salvage sets the cluster's history aside, before a restore replaces it with the snapshot's.
func (k *keeper) salvage(ctx context.Context, client *kube.Client) {
	_ = within(ctx, func(ctx context.Context) error {
		runs, err := client.Runs(ctx, nil)
		for _, run := range runlog.Merged(runs.List, k.unsent.read().List) {
			if run.Result != plan.RunRunning {
				_, _ = k.unsent.put(run)
			}
		}
		return err
	})
}
