package reconcile

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/addons"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// The campaign runs the real engine and drivers against the lab's machines, on virtual time.
// A seed fixes a schedule's changes and faults, though not the order of concurrent goroutines.
var (
	schedules = flag.Int("schedules", 200, "number of schedules in the fault campaign")
	firstSeed = flag.Int("seed", 1, "seed of the fault campaign's first schedule")
	onlyKind  = flag.String("kind", "", "make every schedule a rollout, watch, restore, rotation or undo")
)

// kindOf goes by odd numbers, since each distribution takes every other seed.
func kindOf(seed int) string {
	switch {
	case *onlyKind != "":
		return *onlyKind
	case seed%5 == 0:
		return "watch"
	case seed%7 == 3:
		return "restore"
	case seed%7 == 6:
		return "rotation"
	case seed%11 == 1:
		return "undo"
	}
	return "rollout"
}

var scheduleKinds = map[string]func(t *testing.T, seed int) *schedule{
	"rollout":  func(t *testing.T, seed int) *schedule { return playSchedule(t, seed, nil) },
	"watch":    func(t *testing.T, seed int) *schedule { return playWatch(t, seed, nil) },
	"restore":  func(t *testing.T, seed int) *schedule { return playRestore(t, seed, nil) },
	"rotation": func(t *testing.T, seed int) *schedule { return playRotation(t, seed, nil) },
	"undo":     playUndo,
}

func TestCampaign(t *testing.T) {
	if scheduleKinds[kindOf(0)] == nil {
		t.Fatalf("no schedule is of the kind %q", *onlyKind)
	}
	// The heap is small and the garbage plenty.
	before := debug.SetGCPercent(800)
	t.Cleanup(func() { debug.SetGCPercent(before) })
	var mu sync.Mutex
	total := tally{}
	t.Cleanup(func() { t.Log("\n" + total.String()) })
	seeds := make(chan int, *schedules)
	for i := range *schedules {
		seeds <- *firstSeed + i
	}
	close(seeds)
	for worker := range runtime.GOMAXPROCS(0) {
		t.Run(fmt.Sprint("worker", worker), func(t *testing.T) {
			t.Parallel()
			for seed := range seeds {
				s := scheduleKinds[kindOf(seed)](t, seed)
				if len(s.violations) > 0 {
					t.Errorf("-kind %s -seed %d -schedules 1: %s\n%s",
						kindOf(seed), seed, strings.Join(s.violations, "; "), s.history)
				}
				mu.Lock()
				total.add(s.history)
				mu.Unlock()
			}
		})
	}
}

// TestCampaignCatchesRemovedQuorumGate shows that the campaign can fail. Allowing "quorum"
// takes out both the plan's blocker and the gate before each step.
func TestCampaignCatchesRemovedQuorumGate(t *testing.T) {
	t.Parallel()
	for seed := 1; seed <= 200; seed++ {
		if s := playSchedule(t, seed, []string{allowQuorum}); slices.Contains(s.violations, quorumLost) {
			t.Logf("schedule %d loses quorum", seed)
			return
		}
	}
	t.Error("200 schedules keep quorum without the quorum gate")
}

// schedule is one cluster, one commit, and the applies that try to roll it out.
type schedule struct {
	*simulation
	t      *testing.T
	random *rand.Rand
	allow  []string
	// reference is the commit's plan before any fault.
	reference *Plan
	// foreignCordon is a Node that somebody else has cordoned, or "".
	foreignCordon string
	// adapt, if set, changes each run's reconciler, and shown sees what the run ends with.
	adapt func(*Reconciler)
	shown func(*Plan, error)

	violations []string
	// broken holds the violations that have an error of their own.
	broken  []error
	history sim.History
}

func playSchedule(t *testing.T, seed int, allow []string) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(uint64(seed), 0)), allow: allow}
	distribution := drawDistribution(seed, talosEras...)
	synctest.Test(t, func(t *testing.T) {
		s.t = t
		changes := pickChanges(s.random, distribution.changes())
		s.simulation = newSimulation(t, distribution, changes[0].founds)
		defer s.close()
		s.note("schedule", distribution.name())
		s.commit(changes)
		for range 1 + s.random.IntN(3) {
			s.faultyRound()
		}
		s.recover()
		s.history = s.events.All()[s.founded:]
		s.judge()
	})
	return s
}

// change is an edit to the spec.
type change struct {
	name string
	// layer is merged into the spec, and nodes changes its list of nodes.
	layer string
	nodes func(*simulation)
	// major changes do not mix: they move versions or nodes.
	major, founds bool
	// breaks is true when a machine fails, which no revision tells.
	breaks bool
}

// pickChanges returns one change of any kind, and often a minor one beside it.
func pickChanges(random *rand.Rand, all []change) []change {
	first, second := all[random.IntN(len(all))], all[random.IntN(len(all))]
	if second.major || second.name == first.name {
		return []change{first}
	}
	return []change{first, second}
}

func (s *simulation) edit(c change) {
	if c.name != "" {
		s.note("change", c.name)
	}
	if c.layer != "" {
		s.layers = append(s.layers, c.layer)
	}
	if c.nodes != nil {
		c.nodes(s)
	}
}

func (s *schedule) commit(changes []change) {
	for _, c := range changes {
		s.edit(c)
	}
	if !s.founding && s.random.IntN(5) == 0 {
		s.foreignCordon = "worker1"
		s.cordon(s.foreignCordon)
	}
	s.load()
	if s.reference = s.plan(); len(s.reference.Steps) == 0 || len(s.reference.Blockers) > 0 {
		s.t.Fatalf("%s: want steps and no blocker, got %+v", s.events.All(), s.reference)
	}
}

// open is what starting gitopsctl does.
func (s *schedule) open(l *link) *Reconciler {
	redactor := redact.New(s.spec.Sensitive...)
	downloads := download.New(s.spec, s.dir, download.AnyHost)
	distribution, err := s.distribution.open(s.simulation, downloads, redactor, l)
	s.must(err)
	return newReconciler(s.spec, Options{StateDir: s.dir, Holder: l.name}, distribution,
		addons.New(s.spec, downloads, redactor), redactor, []byte("key"))
}

func (s *schedule) plan() *Plan {
	r := s.open(s.newLink("plan"))
	defer r.Close()
	p, err := r.Plan(s.t.Context(), Request{Bootstrap: s.founding})
	s.must(err)
	return p
}

// apply is one run of "gitopsctl apply --yes".
func (s *schedule) apply(l *link) error {
	return s.perform(l, Request{Bootstrap: s.founding, Allow: s.allow})
}

// perform is one run, which tells the history what it does.
func (s *schedule) perform(l *link, request Request) error {
	r := s.open(l)
	defer r.Close()
	if s.adapt != nil {
		s.adapt(r)
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	l.start(cancel)
	s.note("apply", l.name)
	approve := request.Approve
	request.Approve = func(p *Plan) error {
		for _, step := range p.Steps {
			if takesDown(step) {
				s.cluster.Record(step.Target, eventPlanned, string(step.Action))
			}
		}
		if approve != nil {
			return approve(p)
		}
		return nil
	}
	request.Progress = func(e Event) {
		s.cluster.Record(e.Target, l.name, string(e.Action)+" "+e.Message)
		// A step that has timed out is being undone, even if the run is killed before it can say so.
		if e.Outcome == plan.Failed && (ctx.Err() == nil || strings.Contains(e.Message, "timed out after")) {
			s.cluster.Record(e.Target, eventFailed, "")
		}
	}
	result, err := r.Apply(ctx, request)
	l.end()
	if s.shown != nil && result != nil {
		s.shown(result.Plan, err)
	}
	s.note("exit", fmt.Sprint(l.name, ": ", err))
	return err
}

// recover ends the faults. One apply must then do, since that is all a person would try.
func (s *schedule) recover() {
	s.heal()
	if err := s.apply(s.newLink("last")); err != nil {
		s.violate("no convergence: %v", err)
	} else if p := s.plan(); !p.InSync() {
		s.violate("no convergence: the next plan has the steps %+v and the blockers %+v", p.Steps, p.Blockers)
	}
	// Whatever is still under way must show itself.
	time.Sleep(2 * s.spec.Rollout.TrialTimeout)
}

func (s *schedule) violate(format string, args ...any) {
	s.violations = append(s.violations, fmt.Sprintf(format, args...))
}

// tally counts what the schedules did, so that a campaign whose faults never strike shows.
type tally map[string]int

func (t tally) add(history sim.History) {
	for _, e := range history {
		switch e.Event {
		case "schedule", "change", "move", sim.EventFault:
			t[e.Event+": "+e.Detail]++
		case "apply", sim.EventDown, sim.EventRollback:
			t[e.Event]++
		}
	}
}

func (t tally) String() (text string) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		text += fmt.Sprintf("%7d %s\n", t[key], key)
	}
	return text
}
