package reconcile

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	restoreMarkVersion = 1
	digestLength       = 12
)

// restoreMark stands on every control plane from before a restore's first write until its end. The Lease and the
// record cannot do its job, since the restore replaces them with older ones.
type restoreMark struct {
	Version int       `json:"version"`
	Started time.Time `json:"started"`
	// Snapshot is its name, and File its path if it is in no store. Data tells it from another file of that name.
	Snapshot string              `json:"snapshot"`
	Data     string              `json:"data"`
	File     string              `json:"file,omitempty"`
	Stage    driver.RestoreStage `json:"stage"`
	Founder  string              `json:"founder,omitempty"`
	// Workers have had their step.
	Workers []string `json:"workers,omitempty"`
	// Paused is the cluster's pause when the restore began, and nil if the record could not be read.
	Paused *string `json:"paused,omitempty"`
	// Turn counts the runs that have taken a restore up. Run is the last of them, and TakenUp is when.
	Turn    int       `json:"turn"`
	Run     string    `json:"run"`
	TakenUp time.Time `json:"takenUp"`
}

func (m *restoreMark) takeTurnAfter(former restoreMark) {
	m.Turn, m.Run, m.TakenUp = former.Turn+1, rand.Text()[:digestLength], nowAfter(former.TakenUp)
}

// nowAfter is the time, and later than those that other runs wrote, whatever this machine's clock says.
func nowAfter(earlier ...time.Time) time.Time {
	last := slices.MaxFunc(earlier, time.Time.Compare)
	return slices.MaxFunc([]time.Time{time.Now(), last.Add(time.Second)}, time.Time.Compare).UTC()
}

// compareProgress orders marks by age. They are written one node at a time, so a kill leaves older ones behind.
// Turns cannot tell, since a node that was away may bring back the mark of a former restore that took more of them.
func compareProgress(a, b restoreMark) int {
	return cmp.Or(
		a.TakenUp.Compare(b.TakenUp), cmp.Compare(a.Stage, b.Stage), cmp.Compare(len(a.Workers), len(b.Workers)))
}

// markReading is what one control plane answered.
type markReading struct {
	node string
	mark *restoreMark
	err  error
}

func bearsMark(n clusters.Node) bool {
	return n.Role == clusters.ControlPlane && n.State != clusters.Absent
}

func readRestoreMarks(ctx context.Context, distribution driver.Distribution, nodes []clusters.Node) []markReading {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	bearers := slices.DeleteFunc(slices.Clone(nodes), func(n clusters.Node) bool { return !bearsMark(n) })
	return parallel.Read(bearers, func(n clusters.Node) markReading {
		text, err := distribution.RestoreMark(ctx, n.Name)
		if err != nil || text == nil {
			return markReading{node: n.Name, err: err}
		}
		var mark restoreMark
		if err := kube.DecodeStored(text, restoreMarkVersion, &mark); err != nil {
			return markReading{node: n.Name, err: fmt.Errorf("the restore mark on %s: %w", n.Name, err)}
		}
		return markReading{node: n.Name, mark: &mark}
	})
}

// latestMark has the highest turn of all, so that the next outranks every mark that is there.
func latestMark(readings []markReading) *restoreMark {
	var marks []restoreMark
	for _, reading := range readings {
		if reading.mark != nil {
			marks = append(marks, *reading.mark)
		}
	}
	if len(marks) == 0 {
		return nil
	}
	latest := slices.MaxFunc(marks, compareProgress)
	for _, mark := range marks {
		latest.Turn = max(latest.Turn, mark.Turn)
	}
	return &latest
}

// findRestore notes a restore that is under way. A control plane that answered all else and not this is asked once
// more, since it may have been starting.
func (s *survey) findRestore(ctx context.Context, readings []markReading) error {
	var again []clusters.Node
	for _, reading := range readings {
		if errors.Is(reading.err, kube.ErrFormat) {
			return reading.err
		}
		if n := s.byName[reading.node]; reading.err != nil && n.live.Presence == driver.Configured {
			again = append(again, n.Node)
		}
	}
	second := readRestoreMarks(ctx, s.distribution, again)
	all := slices.Concat(readings, second)
	if len(second) > 0 && !slices.ContainsFunc(all, func(r markReading) bool { return r.err == nil }) {
		s.restoreErr = second[0].err
	}
	s.restoring = latestMark(all)
	return nil
}

// endedIn reports whether the record has seen the mark's restore end. A kill may leave such a mark, and so may a node
// that was away at the end.
func (m *restoreMark) endedIn(record kube.Record) bool {
	return !m.Started.After(record.Restored.Started)
}

// checkRestoring keeps every other run away from a cluster that is being restored.
func (d *draft) checkRestoring() {
	if d.restoreErr != nil {
		d.Block(plan.Blocker{
			Name: allowUnreachable, Hint: "plan again",
			Message: "no control plane says whether a restore is under way: " + d.restoreErr.Error(),
		})
	}
	if d.restoring == nil {
		return
	}
	// The others only describe a cluster that is half restored, and their hints would mislead.
	d.Tasks, d.Blockers = nil, nil
	d.Block(plan.Blocker{
		Name: plan.BlockerRestoring, Final: true,
		Message: fmt.Sprintf("a restore of %s began at %s, and has not ended",
			d.restoring.Snapshot, d.restoring.Started.UTC().Format(timeLayout)),
		Hint: fmt.Sprintf("if it was interrupted, run %q at a terminal to go on with it, or add --abandon to give up",
			"gitopsctl restore "+d.cluster.Folder),
	})
}

const (
	watchEvery = time.Second
	// watchGrace is how long a restore that has no Lease gives other runs to see its marks.
	watchGrace = 3 * watchEvery
)

// watchForRestore ends this run if a restore begins while the API is down. Such a restore cannot ask for the Lease, and
// our step, which waits the outage out, would go on in the middle of it.
func (x *execution) watchForRestore(ctx context.Context) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	lease, distribution := x.lease, x.distribution
	var watches parallel.Group
	for _, n := range x.cluster.Nodes {
		if !bearsMark(n) || x.restore != nil {
			continue
		}
		// Each has a watch of its own, so that a dead one delays nothing.
		watches.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case <-time.After(watchEvery):
				}
				if lease.Lapsing() && latestMark(readRestoreMarks(ctx, distribution, []clusters.Node{n})) != nil {
					x.abort(fmt.Errorf("%w: a restore has begun", ErrLocked))
				}
			}
		})
	}
	return func() {
		cancel()
		watches.Wait()
	}
}

// bearers are the control planes that this restore can reach.
func (r *restoration) bearers() []*node {
	return slices.DeleteFunc(slices.Clone(r.draft.nodes), func(n *node) bool {
		return !bearsMark(n.Node) || n.live.Presence == driver.Unreachable
	})
}

// writeMark changes the mark on every control plane. One that was blank may still have no place for it.
func (r *restoration) writeMark(ctx context.Context, run driver.Run, change func(*restoreMark)) error {
	change(&r.mark)
	text, err := json.Marshal(r.mark)
	if err != nil {
		return err
	}
	return r.setMarks(ctx, run, text, func(n *node) bool {
		founds := n.Name == r.mark.Founder && r.mark.Stage > driver.RestoreBegun
		return n.live.Presence != driver.Blank || founds || r.marked[n.Name]
	})
}

// setMarks writes the text, or takes the marks away if it is nil. It insists only on the nodes that must take it.
func (r *restoration) setMarks(ctx context.Context, run driver.Run, text []byte, must func(*node) bool) error {
	for _, n := range r.bearers() {
		err := run.Repeat(ctx, func(ctx context.Context) (string, error) {
			err := r.draft.distribution.SetRestoreMark(ctx, n.Name, text)
			if err == nil {
				r.marked[n.Name] = true
			} else if must(n) {
				return fmt.Sprintf("%s to take the restore's mark (%v)", n.Name, err), nil
			}
			return "", nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// checkTurn fails once another run has taken the restore up. Two would wipe each other's work.
func (r *restoration) checkTurn(ctx context.Context) error {
	var nodes []clusters.Node
	for _, n := range r.bearers() {
		nodes = append(nodes, n.Node)
	}
	readings := readRestoreMarks(ctx, r.draft.distribution, nodes)
	for _, reading := range readings {
		if theirs := reading.mark; theirs != nil && theirs.Turn >= r.mark.Turn && theirs.Run != r.mark.Run {
			return fmt.Errorf("%w: it has taken this restore over", ErrLocked)
		}
	}
	return nil
}
