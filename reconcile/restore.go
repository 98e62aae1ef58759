package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const timeLayout = "2006-01-02 15:04:05 MST"

// Restore asks for the cluster's data to be replaced by a snapshot's.
type Restore struct {
	// Snapshot is a name that ListSnapshots gives, or a file's path. The default is that of a restore which was
	// interrupted, or else the newest.
	Snapshot string
	// Abandon gives up a restore that was interrupted, and leaves the machines as they are.
	Abandon bool
}

// restoration is the engine's side of one restore.
type restoration struct {
	draft   *draft
	options Options
	// snapshot is zero when the plan only unlocks.
	snapshot driver.Snapshot
	mark     restoreMark
	// marked holds the control planes that have taken a mark from this run.
	marked map[string]bool
	// leased is true if this run had the Lease as it began, so that no other can be under way.
	leased bool
}

// restoreDraft plans a restore: the driver's steps, between one that locks the cluster and one that unlocks it.
// A pause, a hold and a window do not bind it, since they are about the spec's changes.
func (r *Reconciler) restoreDraft(ctx context.Context, s *survey, request Request) (*draft, error) {
	d := emptyDraft(r.cluster, s, request)
	d.plan.Paused, d.plan.HeldBy = "", ""
	d.restore = &restoration{draft: d, options: r.options, marked: map[string]bool{}}
	asked, former := request.Restore.Snapshot, s.restoring
	switch {
	case request.Restore.Abandon && former == nil:
		return nil, errors.New("no restore is under way, so there is none to abandon")
	case request.Restore.Abandon:
		d.restore.proposeUnlocking("give up the restore of " + former.Snapshot + ", and leave the machines as they are")
	case former != nil && former.endedIn(s.view.Record) && (asked == "" || filepath.Base(asked) == former.Snapshot):
		d.restore.proposeUnlocking("take away the marks that the restore of " + former.Snapshot + " has left")
	default:
		if former != nil {
			asked = cmp.Or(asked, former.File, former.Snapshot)
		}
		snapshot, err := r.keptSnapshot(ctx, asked)
		if err != nil {
			return nil, err
		}
		if err := d.restore.propose(ctx, snapshot, asked); err != nil {
			return nil, err
		}
		d.checkOwner()
		d.checkBehind()
	}
	for i := range d.Tasks {
		d.Tasks[i].Phase, d.Tasks[i].Drain, d.Tasks[i].Snapshot = driver.Create, false, false
	}
	d.checkSnapshots()
	d.describeNodes()
	d.completeTasks()
	d.describeSteps()
	d.needPerson(driver.TraitsOf(plan.Restore).Person)
	return d, nil
}

// keptSnapshot opens a snapshot once for all the plans of one restore, so that the one that was shown is the one
// that is restored.
func (r *Reconciler) keptSnapshot(ctx context.Context, asked string) (_ driver.Snapshot, err error) {
	if r.opened.Data != nil && r.openedAs == asked {
		return r.opened, nil
	}
	if err := r.closeSnapshot(); err != nil {
		return driver.Snapshot{}, err
	}
	r.opened, err = r.openSnapshot(ctx, asked)
	r.openedAs = asked
	return r.opened, err
}

func (r *Reconciler) closeSnapshot() (err error) {
	if r.opened.Data != nil {
		err = r.opened.Data.Close()
	}
	r.opened = driver.Snapshot{}
	return err
}

func (r *restoration) propose(ctx context.Context, snapshot driver.Snapshot, asked string) error {
	d := r.draft
	r.snapshot = snapshot
	r.takeUp(asked)
	proposal, err := d.observation.ProposeRestore(ctx, d.view, driver.Restore{
		Snapshot: snapshot, Stage: r.mark.Stage, Founder: r.mark.Founder, Advance: r.advance, Salvage: r.salvage,
	})
	if err != nil {
		return err
	}
	d.Join(proposal)
	d.Join(d.distribution.CheckSnapshot(snapshot))
	r.checkOrigin()
	r.checkVersion()
	r.checkNodes()
	// These are the whole cluster's, and a person reads them before any node's.
	lock := r.lockTask()
	lock.Losses = r.losses(ctx)

	onWorker := func(t driver.Task) bool { n := d.byName[t.Node]; return n != nil && !n.controlPlane() }
	d.Tasks = slices.DeleteFunc(d.Tasks, func(t driver.Task) bool {
		return onWorker(t) && !t.Traits().Joins && slices.Contains(r.mark.Workers, t.Node)
	})
	for i, task := range d.Tasks {
		if task.Traits().Salvages {
			d.Tasks[i].Run = r.unlessExcused(task)
		}
	}
	d.Tasks = slices.Concat([]driver.Task{lock}, d.Tasks, []driver.Task{r.unlockTask()})
	return nil
}

// takeUp sets the mark: that of an interrupted restore of the same snapshot, or else a new one.
func (r *restoration) takeUp(asked string) {
	d := r.draft
	former := cmp.Or(d.restoring, &restoreMark{})
	data := r.snapshot.Data
	digest := plan.Digest(strconv.FormatInt(data.Revision, 10), strconv.FormatInt(data.Size, 10))[:digestLength]
	underWay := d.restoring != nil && !former.endedIn(d.view.Record)
	if underWay && former.Snapshot == r.snapshot.Name && former.Data == digest {
		d.Warn("this goes on with a restore that has not ended; any run that is still at it stops")
		r.mark = *former
	} else {
		r.mark = restoreMark{
			Version: restoreMarkVersion, Started: nowAfter(former.Started, d.view.Record.Restored.Started),
			Snapshot: r.snapshot.Name, Data: digest,
		}
		if underWay {
			d.Warn("this takes the place of the restore of %s, which has not ended", former.Snapshot)
			r.mark.Paused = former.Paused
		} else if d.view.Kube != nil {
			r.mark.Paused = new(d.view.Record.Paused)
		}
	}
	if asked != "" && asked != r.snapshot.Name {
		r.mark.File, _ = filepath.Abs(asked)
	}
	r.mark.takeTurnAfter(*former)
}

// checkNodes asks for a person's word on each machine that the restore has to leave out.
func (r *restoration) checkNodes() {
	d := r.draft
	for _, n := range d.nodes {
		switch {
		case n.State == clusters.Paused && n.controlPlane():
			d.Block(plan.Blocker{
				Name: "datastore", Target: n.Name, Final: true,
				Message: n.Name + " is paused, and a restore has to empty every control plane",
				Hint:    "set its state to present, or to absent if the machine is gone",
			})
		case n.State != clusters.Present:
		case n.live.Presence == driver.Stranger && len(d.tasksOn(n.Name)) == 0:
			d.Block(strangerBlocker(n))
		case n.live.Presence == driver.Unreachable && n.controlPlane():
			blocker := d.unreachableBlocker(n)
			blocker.Hint = cmp.Or(n.live.Hint, "go on without it only if it is gone for good, or wiped before it is "+
				"back: it would return with the data from before")
			d.Block(blocker)
		case n.live.Presence == driver.Unreachable:
			d.Warn("%s cannot be read, and is left as it is; reboot it once it is back", n.Name)
		}
	}
	for _, member := range d.view.Members {
		if d.byName[member.Node] == nil && !member.Learner && r.mark.Stage == driver.RestoreBegun {
			d.Block(plan.Blocker{
				Name: allowUnreachable, Hint: "add it to the spec, or see that it is off for good",
				Message: fmt.Sprintf("etcd has the member %s, which the spec does not list, so its data is not wiped",
					member.Node),
			})
		}
	}
}

func (r *restoration) lockTask() driver.Task {
	task := driver.ClusterTask(plan.Step{
		Action: plan.Lock, Target: "cluster", Summary: "keep other runs away until the restore has ended",
	})
	task.After = plan.Digest(r.mark.Snapshot, r.mark.Data)
	task.Run = func(ctx context.Context, run driver.Run) error {
		err := r.writeMark(ctx, run, func(*restoreMark) {})
		if err != nil || r.leased {
			return err
		}
		marked := time.Now()
		return run.Await(ctx, 2*watchGrace, func(context.Context) (string, error) {
			if time.Since(marked) < watchGrace {
				return "other runs, if there are any, to see the marks and stop", nil
			}
			return "", nil
		})
	}
	return task
}

func (r *restoration) advance(ctx context.Context, run driver.Run, stage driver.RestoreStage, founder string) error {
	if err := r.checkTurn(ctx); err != nil {
		return err
	}
	return r.writeMark(ctx, run, func(mark *restoreMark) { mark.Stage, mark.Founder = stage, founder })
}

func (r *restoration) salvage(ctx context.Context, run driver.Run, node string, take func(io.Writer) error) error {
	path, err := r.draft.saveSalvage(ctx, r.options, node, take)
	if err == nil {
		run.Say("saved what was left on " + node + " as " + path)
	}
	return err
}

// unlessExcused lets a person go on without a node's data, but only once the driver has tried every way to save it.
func (r *restoration) unlessExcused(salvage driver.Task) driver.Stage {
	return func(ctx context.Context, run driver.Run) error {
		err := salvage.Run(ctx, run)
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case !r.draft.request.allows(allowUnsaved):
			return fmt.Errorf("%w; --allow %s goes on without it", err, allowUnsaved)
		}
		run.Say("going on without what was left on " + salvage.Node + ": " + err.Error())
		return nil
	}
}

// proposeUnlocking ends a restore where it stands.
func (r *restoration) proposeUnlocking(summary string) {
	d := r.draft
	r.mark = *d.restoring
	r.mark.takeTurnAfter(r.mark)
	task := r.unlockTask()
	task.Summary = summary
	task.Run = func(ctx context.Context, run driver.Run) error {
		if r.mark.Stage > driver.RestoreBegun && d.view.Kube != nil {
			if err := r.mendRecord(ctx, run); err != nil {
				return err
			}
		}
		return r.removeMarks(ctx, run)
	}
	d.Add(task)
	if d.view.Kube == nil {
		d.Warn("the Kubernetes API does not answer, and stays down until a restore is seen through")
	}
}

// restoreAll carries an approved restore out.
func (x *execution) restoreAll(ctx context.Context, refresh func() error) error {
	if x.view.Kube != nil && x.restoring == nil {
		if err := x.takeLease(ctx); err != nil {
			return fmt.Errorf("%w; --skip-gates takes no Lease", err)
		}
	}
	if err := x.confirmPlan(refresh); err != nil {
		return err
	}
	x.restore.leased = x.lease != nil
	if x.view.Kube != nil {
		x.keeper.salvage(ctx, x.view.Kube)
	}
	for first, end := 0, 0; first < len(x.Tasks); first = end {
		end = x.batchEnd(first)
		if err := x.restore.checkTurn(ctx); err != nil {
			return err
		}
		if err := x.runBatch(ctx, first, end); err != nil {
			return fmt.Errorf("%w\nother runs stay away until gitopsctl restore has seen this through", err)
		}
		// The marks guard the cluster from the first step on, and the Lease is about to go with the data.
		x.releaseLease(ctx)
		if err := x.restore.noteWorkers(ctx, x.whole(), x.Tasks[first:end]); err != nil {
			return err
		}
	}
	return nil
}

// noteWorkers spares workers a second restart, should the restore be taken up again.
func (r *restoration) noteWorkers(ctx context.Context, run driver.Run, done []driver.Task) error {
	if done[0].Role != string(clusters.Worker) || r.mark.Stage < driver.RestoreLoaded {
		return nil
	}
	return r.writeMark(ctx, run, func(mark *restoreMark) {
		for _, task := range done {
			mark.Workers = append(mark.Workers, task.Node)
		}
	})
}
