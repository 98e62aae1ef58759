// Package runlog builds the record of an apply from its events, and says how the apply ended and which records a
// history keeps. It touches nothing.
package runlog

import (
	"crypto/rand"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// maxEvents is how many of its latest events a run has while it goes on.
const maxEvents = 200

// Recorder builds one run. It is safe for concurrent use, and never changes a run that it has handed out.
type Recorder struct {
	progress func(plan.Event)
	watch    func(*plan.Plan, plan.Run)

	mu   sync.Mutex
	plan *plan.Plan
	run  plan.Run
}

// New starts the record of an apply. progress gets each event, and watch the run after each change, from one
// goroutine at a time. Either may be nil.
func New(
	commit plan.Commit, by plan.Starter, progress func(plan.Event), watch func(*plan.Plan, plan.Run),
) *Recorder {
	id := make([]byte, 4)
	_, _ = rand.Read(id)
	commit.Subject, commit.Author, by.Who = Brief(commit.Subject), Brief(commit.Author), Brief(by.Who)
	run := plan.Run{ID: hex.EncodeToString(id), Commit: commit, By: by, Result: plan.RunRunning}
	return &Recorder{progress: progress, watch: watch, run: run}
}

// IsID reports whether a text has the form of a run's ID, which goes into the names of objects and files.
func IsID(text string) bool { return len(text) == 8 && strings.Trim(text, "0123456789abcdef") == "" }

// WithPlan returns the run with a plan's steps, none of them reached.
func WithPlan(run plan.Run, p *plan.Plan) plan.Run {
	run.Cluster, run.PlanID, run.Steps = p.Name, p.ID, make([]plan.RunStep, len(p.Steps))
	for i, s := range p.Steps {
		run.Steps[i] = plan.RunStep{
			Action: s.Action, Target: s.Target, Summary: s.Summary, Reboot: s.Reboot, Outcome: plan.NotReached,
		}
	}
	return run
}

// Adopt takes the plan that is to run. partial is the run's field of that name.
func (r *Recorder) Adopt(p *plan.Plan, partial bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.plan, r.run = p, WithPlan(r.run, p)
	r.run.Partial = partial
}

// Event notes an event. A step that waits at its gates has not been reached yet.
func (r *Recorder) Event(e plan.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	if r.progress != nil {
		r.progress(e)
	}
	e.Message, e.Awaiting = Shorten(e.Message), Shorten(e.Awaiting)
	r.run.Events = slices.Concat(r.run.Events[max(0, len(r.run.Events)+1-maxEvents):], []plan.Event{e})
	r.run.Awaiting = ""
	if e.Step < 0 {
		r.run.Awaiting = e.Awaiting
		r.tell()
		return
	}
	// Events of the run as a whole, such as a wait for the Lease, begin no rollout.
	if r.run.Started.IsZero() {
		r.run.Started = e.Time
	}
	step := r.step(e.Step)
	step.Stage, step.Awaiting = e.Stage, e.Awaiting
	if e.Stage != plan.StageGates {
		advance(step, e.Outcome, e.Time)
	}
	r.tell()
}

func advance(step *plan.RunStep, outcome plan.Outcome, now time.Time) {
	if step.Outcome == outcome || outcome == plan.NotReached || !step.Finished.IsZero() {
		return
	}
	if step.Outcome = outcome; step.Started.IsZero() {
		step.Started = now
	}
	if outcome != plan.Running {
		step.Finished = now
	}
	if outcome == plan.Done {
		step.Stage = ""
	}
}

// Enter notes a step's stage.
func (r *Recorder) Enter(index int, stage plan.Stage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.run.Steps[index].Outcome == plan.Running {
		step := r.step(index)
		step.Stage, step.Awaiting = stage, ""
		r.tell()
	}
}

// EndWait notes that a step, or with index -1 the run as a whole, awaits nothing any more.
func (r *Recorder) EndWait(index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case index < 0 && r.run.Awaiting != "":
		r.run.Awaiting = ""
	case index >= 0 && r.run.Steps[index].Awaiting != "":
		r.step(index).Awaiting = ""
	default:
		return
	}
	r.tell()
}

// Explain notes a step's failure report while the run goes on, so that a kill does not lose it.
func (r *Recorder) Explain(failure plan.Failure) {
	r.mu.Lock()
	defer r.mu.Unlock()
	sameStep := func(f plan.Failure) bool { return f.Step == failure.Step }
	r.run.Failures = append(slices.DeleteFunc(slices.Clone(r.run.Failures), sameStep), failure)
}

// End gives an apply's result its run. watch does not see that last state.
func (r *Recorder) End(result *plan.Result, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.run.Steps, r.run.Failures = slices.Clone(r.run.Steps), result.Failures
	for i, outcome := range result.Outcomes {
		advance(&r.run.Steps[i], outcome, now)
	}
	// A gate may give up before it has said what it waits for.
	if r.run.Started.IsZero() && len(result.Failures) > 0 {
		r.run.Started = now
	}
	r.run = Ended(r.run, err)
	result.Run = r.run
}

// step returns a step that may be changed.
func (r *Recorder) step(index int) *plan.RunStep {
	r.run.Steps = slices.Clone(r.run.Steps)
	return &r.run.Steps[index]
}

func (r *Recorder) tell() {
	if r.watch != nil {
		r.watch(r.plan, r.run)
	}
}

// Shorten bounds a message that is kept or sent.
func Shorten(text string) string { return shortenTo(text, 4000) }

// Brief bounds a name or a commit's subject.
func Brief(text string) string { return shortenTo(text, 200) }

func shortenTo(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
