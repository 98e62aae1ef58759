package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// watch is a schedule of another kind: people work on a fleet and on its cluster, and a controller is left alone
// with both.
type watch struct {
	*schedule
	// branch is the history of the fleet. Its last commit is the spec.
	branch []*commit
	// serial makes names and values that are never used twice.
	serial int
	// inSync is true while the last run left nothing to do, and nobody has done anything since.
	inSync bool
	// treasures and planted are what the rules protect.
	treasures []treasure
	planted   []string
	// sabotage takes a guard out of a run.
	sabotage func(*watch, *Reconciler)
}

// commit is one state of the fleet.
type commit struct {
	hash  string
	made  time.Time
	fleet fleet
	tree  fs.FS
}

// line is the History of a branch.
type line []*commit

func (l line) Head() (string, time.Time) { return l[len(l)-1].hash, l[len(l)-1].made }

func (l line) Includes(hash string) bool {
	_, err := l.Tree(hash)
	return err == nil
}

func (l line) Behind(hash string, made time.Time) bool {
	return !l.Includes(hash) && l[len(l)-1].made.Before(made)
}

func (line) Root() string { return "." }

// Fork knows none, as in a fresh clone, which has no commit but the branch's.
func (line) Fork(string) (string, bool) { return "", false }

func (l line) Since(hash string, _ int) (later []string, complete bool) {
	for _, c := range slices.Backward(l) {
		if c.hash == hash {
			return later, true
		}
		later = append(later, c.hash)
	}
	return later, false
}

func (l line) Parents(hash string) []string {
	if i := slices.IndexFunc(l, func(c *commit) bool { return c.hash == hash }); i > 0 {
		return []string{l[i-1].hash}
	}
	return nil
}

func (l line) Tree(hash string) (fs.FS, error) {
	if i := slices.IndexFunc(l, func(c *commit) bool { return c.hash == hash }); i >= 0 {
		return l[i].tree, nil
	}
	return nil, fs.ErrNotExist
}

func playWatch(t *testing.T, seed int, sabotage func(*watch, *Reconciler)) *schedule {
	w := &watch{schedule: &schedule{random: rand.New(rand.NewPCG(uint64(seed), 2))}, sabotage: sabotage}
	distribution := drawDistribution(seed, onNewContract)
	synctest.Test(t, func(t *testing.T) {
		w.t, w.simulation = t, newSimulation(t, distribution, false)
		defer w.close()
		w.note("schedule", distribution.name()+", left alone")
		w.layers = append(w.layers, "")
		w.push(fleet{})
		w.askPerson()
		for range 4 + w.random.IntN(4) {
			w.play(moves[w.random.IntN(len(moves))])
		}
		w.history = w.events.All()[w.founded:]
		w.judgeQuorum()
	})
	return w.schedule
}

// play makes a move, and lets the controller answer it.
func (w *watch) play(m move) {
	if m.needsSync && !w.inSync {
		w.askPerson()
	}
	w.note("move", m.name)
	mustRun := w.inSync && m.harmless
	m.play(w)
	if w.random.IntN(4) == 0 {
		w.runInterrupted()
		// Enough lost replies in a row fail a step, and no controller retries that.
		record, err := w.cluster.Kube.Record(w.t.Context())
		w.must(err)
		mustRun = mustRun && record.FailedRevision == ""
	}
	if err := w.runController(); err != nil && mustRun {
		w.violate("%s: after %q, %v", criedWolf, m.name, err)
	}
	if !w.inSync && w.random.IntN(3) == 0 {
		w.askPerson()
	}
}

func (w *watch) next() int {
	w.serial++
	return w.serial
}

func (w *watch) fleet() fleet { return w.branch[len(w.branch)-1].fleet.clone() }

// push commits a state of the fleet, and shows its offline diff as a pull request would.
func (w *watch) push(f fleet) {
	time.Sleep(time.Second)
	w.checkOut(f)
	c := &commit{hash: fmt.Sprintf("%040d", w.next()), made: time.Now(), fleet: f, tree: w.tree()}
	if len(w.branch) > 0 {
		plans, err := Compare(w.branch[len(w.branch)-1].tree, c.tree, []string{"lab"})
		w.must(err)
		w.readOutput(plans[0], nil)
	}
	w.branch = append(w.branch, c)
}

func (w *watch) checkOut(f fleet) {
	w.layers[len(w.layers)-1], w.files = f.render(w.distribution)
	w.load()
}

// run is one run at the tip of the branch. All that it shows is searched for the planted secrets.
func (w *watch) run(l *link, request Request) error {
	tip := w.branch[len(w.branch)-1]
	request.Revision, request.Fleet, request.History = tip.hash, tip.tree, line(w.branch)
	request.Progress = func(e Event) {
		w.cluster.Record(e.Target, l.name, string(e.Action)+" "+e.Message)
		w.readText(e.Message)
	}
	w.note("apply", l.name)
	result, err := w.applyWith(l, request, func(r *Reconciler) {
		if w.sabotage != nil {
			w.sabotage(w, r)
		}
	})
	l.end()
	w.note("exit", fmt.Sprint(l.name, ": ", err))
	if result != nil {
		w.readOutput(result.Plan, err)
	}
	w.readCluster()
	w.inSync = err == nil
	return err
}

func (w *watch) runController() error {
	defer w.countTreasures(true)
	return w.run(w.newLink("controller"), Request{Unattended: true})
}

// runInterrupted kills a controller at one of its writes, or loses some replies to it.
func (w *watch) runInterrupted() {
	defer w.countTreasures(true)
	l := w.newLink("doomed controller")
	w.rounds, w.reference = 1, &Plan{Steps: make([]Step, 2)}
	faults := []func(*link, *sync.WaitGroup){w.killAtWrite, w.loseReplies}
	faults[w.random.IntN(len(faults))](l, nil)
	_ = w.run(l, Request{Unattended: true})
}

// askPerson is an apply by somebody who has read the plan, and may destroy what it names.
func (w *watch) askPerson() {
	defer w.countTreasures(false)
	err := w.run(w.newLink("person"), Request{Allow: []string{"behind", "version-step"}})
	if err != nil {
		w.violate("no convergence: %v", err)
	}
}

// withoutLosses is a proposer that forgets to declare them.
type withoutLosses struct{ driver.Proposer }

func (p withoutLosses) Propose(ctx context.Context, view driver.View) (driver.Proposal, error) {
	proposal, err := p.Proposer.Propose(ctx, view)
	for i := range proposal.Tasks {
		proposal.Tasks[i].Losses = nil
	}
	return proposal, err
}

func TestCampaignCatchesARemovedGuard(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		sabotage func(*watch, *Reconciler)
		rule     error
	}{
		"a loss": {func(_ *watch, r *Reconciler) { r.addOns = withoutLosses{r.addOns} }, errDestroyed},
		"a mask": {func(w *watch, _ *Reconciler) {
			w.must(w.cluster.Kube.UpdateMasks(w.t.Context(), func(masks *kube.Masks) { masks.Digests = nil }))
		}, errLeaked},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := 1; seed <= 100; seed++ {
				broken := errors.Join(playWatch(t, seed, c.sabotage).broken...)
				if errors.Is(broken, c.rule) {
					t.Logf("schedule %d: %v", seed, broken)
					return
				}
			}
			t.Errorf("100 schedules do not miss %s", name)
		})
	}
}
