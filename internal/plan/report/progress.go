package report

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Progress returns one event of an apply as a line, without a newline.
func Progress(e plan.Event) string {
	message := cmp.Or(e.Message, string(e.Outcome))
	if e.Outcome == plan.Failed && e.Message != "" {
		message = "failed: " + message
	}
	if e.Target != "" {
		message = fmt.Sprintf("%s %s: %s", e.Action, e.Target, message)
	}
	return e.Time.Format("15:04:05") + "  " + oneLine(message)
}

// maxSubject is the width up to which progress lines keep their columns. A longer name pushes only its own lines.
const maxSubject = 36

// Narrator writes a run's progress as it happens. Each line stands alone, since steps run side by side, and none is
// written over, so that a CI job's log reads as a terminal does.
type Narrator struct {
	out     io.Writer
	colours palette
	now     func() time.Time
	// told is the last event that has been written, and stages has each step's stage as it was last seen.
	told   plan.Event
	stages map[int]plan.Stage
}

// NewNarrator returns the narrator of one run.
func NewNarrator(w io.Writer) *Narrator {
	return &Narrator{out: w, colours: paletteFor(w), now: time.Now, stages: map[int]plan.Stage{}}
}

// Watch writes what is new in the run's record. It must see the record after each event.
func (n *Narrator) Watch(run plan.Run) {
	if last := len(run.Events) - 1; last >= 0 && run.Events[last] != n.told {
		n.told = run.Events[last]
		n.stages[n.told.Step] = n.told.Stage
		n.write(run, n.told)
	}
	for i, step := range run.Steps {
		if step.Outcome != plan.Running || n.stages[i] == step.Stage {
			continue
		}
		// Only this stage begins with no word, and lasts. After an undo a step is back at the stage that failed.
		undone := n.stages[i] == plan.StageUndo
		if n.stages[i] = step.Stage; step.Stage == plan.StageSettle && !undone {
			n.write(run, plan.Event{Time: n.now(), Step: i, Outcome: plan.Running, Stage: step.Stage})
		}
	}
}

func (n *Narrator) write(run plan.Run, e plan.Event) {
	if e.Step < 0 || e.Step >= len(run.Steps) {
		_, _ = fmt.Fprintln(n.out, Progress(e))
		return
	}
	step, width := run.Steps[e.Step], 0
	for _, s := range run.Steps {
		width = max(width, min(len(s.Action)+1+len(s.Target), maxSubject))
	}
	stage, style, message, taken := string(e.Stage), "", oneLine(e.Message), ""
	switch e.Outcome {
	case plan.Done:
		stage, style, message = "done", good, ""
	case plan.Failed:
		// The report, or else the run's error, says why.
		stage, style, message = "failed", bad, ""
	}
	if !step.Started.IsZero() {
		taken = e.Time.Sub(step.Started).Round(time.Second).String()
	}
	total := strconv.Itoa(len(run.Steps))
	line := fmt.Sprintf("%s  %*d/%s  %-*s  %s  %6s  %s", e.Time.Format(time.TimeOnly), len(total), e.Step+1, total,
		width, oneLine(string(step.Action)+" "+step.Target), n.colours.paint(style, fmt.Sprintf("%-7s", stage)),
		taken, message)
	_, _ = fmt.Fprintln(n.out, strings.TrimRight(line, " "))
}
