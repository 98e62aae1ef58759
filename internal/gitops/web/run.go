package web

import (
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// run is a rollout in progress, or a past one.
type run struct{ plan.Run }

// latestFirst returns the rollout, if there is one, and then the past runs.
func latestFirst(rollout *plan.Run, past []plan.Run) (runs []run) {
	if rollout != nil {
		runs = append(runs, run{*rollout})
	}
	for _, r := range past {
		// The rollout may have ended between the two questions.
		if rollout == nil || !r.Started.Equal(rollout.Started) {
			runs = append(runs, run{r})
		}
	}
	return runs
}

func (r run) Live() bool { return r.Result == plan.RunRunning }

func (r run) Badge() badge { return badgeOf(r.Result) }

// Starter is empty for a run of the first release.
func (r run) Starter() string { return report.Starter(r.By) }

func (r run) Took() string { return r.took(r.Started, r.Finished, true) }

// took is empty where the end was not recorded. goingOn is false for a step that has reached its outcome.
func (r run) took(started, finished time.Time, goingOn bool) string {
	switch {
	case started.IsZero():
		return ""
	case !finished.IsZero() && goingOn && r.Lost:
		return finished.Sub(started).Round(time.Second).String() + " or more"
	case !finished.IsZero():
		return finished.Sub(started).Round(time.Second).String()
	case goingOn && r.Live():
		return max(0, time.Since(started)).Round(time.Second).String() + " so far"
	default:
		return ""
	}
}

// Done counts the steps that are done.
func (r run) Done() int { return r.Count(plan.Done) }

// Doing says what a live run is at, in a few lines however many steps run at once.
func (r run) Doing() (lines []string) {
	const most = 2
	if r.Live() && r.Awaiting != "" {
		lines = append(lines, "waiting for "+r.Awaiting)
	}
	for _, s := range r.Rows() {
		switch {
		case s.Awaiting != "":
			lines = append(lines, fmt.Sprintf("%s %s: waiting for %s", s.Action, s.Target, s.Awaiting))
		case s.Badge.Tone == busy:
			lines = append(lines, fmt.Sprintf("%s %s", s.Action, s.Target))
		}
	}
	if len(lines) > most+1 {
		return append(lines[:most], fmt.Sprintf("and %d more", len(lines)-most))
	}
	return lines
}

// step is a row of a run's table.
type step struct {
	plan.RunStep
	Badge badge
	Took  string
}

// Rows shows nothing as going on in a run that has ended.
func (r run) Rows() []step {
	rows := make([]step, len(r.Steps))
	for i, s := range r.Steps {
		row := step{s, badgeOf(s.Outcome), r.took(s.Started, s.Finished, s.Outcome == plan.Running)}
		if !r.Live() {
			row.Awaiting = ""
		}
		switch {
		case s.Outcome == plan.Done:
			row.Stage = ""
		case s.Outcome == plan.Running && !r.Live():
			row.Badge = badge{"unfinished", warn}
		case s.Outcome == plan.NotReached && row.Awaiting != "":
			row.Badge = badge{"waiting", busy}
		}
		rows[i] = row
	}
	return rows
}

// event is a line of a run's log. Its key stays the same while older lines leave.
type event struct {
	Key  int64
	Line string
}

// Log gives its times in UTC, as the steps do.
func (r run) Log() []event {
	lines := make([]event, len(r.Events))
	for i, e := range r.Events {
		e.Time = e.Time.UTC()
		lines[i] = event{e.Time.UnixNano(), report.Progress(e)}
	}
	return lines
}
