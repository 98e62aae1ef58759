package web

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// tone is a colour and a sign, by its class in the style sheet.
type tone string

const (
	bad     tone = "bad"
	warn    tone = "warn"
	unknown tone = "unknown"
	busy    tone = "busy"
	idle    tone = "idle"
	good    tone = "good"
)

// urgency lists the tones from the most urgent to the least.
var urgency = []tone{bad, warn, unknown, busy, idle, good}

// tones colours a cluster's state, a run's result, a step's outcome and a node's sync.
var tones = map[any]tone{
	status.Failed: bad, status.Error: bad, status.Blocked: bad, status.Unhealthy: bad,
	status.OutOfSync: warn, status.Drifted: warn, status.Paused: warn, status.Held: warn,
	status.Applying: busy, status.Waiting: busy, status.InSync: good,

	plan.RunFailed: bad, plan.RunInterrupted: warn, plan.RunRunning: busy, plan.RunSucceeded: good,

	plan.Failed: bad, plan.Running: busy, plan.Done: good, plan.NotReached: idle,

	report.NodeOutOfSync: warn, report.NodeDrifted: warn, report.NodePaused: warn, report.NodeInSync: good,
	report.NodeAbsent: idle,
}

// badge is a few words in a tone. The words say all that the tone does.
type badge struct {
	Text string
	Tone tone
}

var notKnown = badge{"unknown", unknown}

func badgeOf[State status.State | plan.RunResult | plan.Outcome | report.Sync](state State) badge {
	return badge{strings.ReplaceAll(fmt.Sprint(state), "-", " "), cmp.Or(tones[state], unknown)}
}

// past is a badge for what was seen once, and may be otherwise now.
func (b badge) past() badge {
	if b.Tone == unknown {
		return b
	}
	return badge{"was " + b.Text, unknown}
}

func byUrgency(a, b badge) int { return slices.Index(urgency, a.Tone) - slices.Index(urgency, b.Tone) }
