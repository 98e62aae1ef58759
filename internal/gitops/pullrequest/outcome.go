package pullrequest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// standing is how far a pull request's change has got on one cluster. Markers store these values.
type standing string

const (
	standingNotStarted standing = "not started"
	standingWaiting    standing = "waiting"
	standingApplying   standing = "applying"
	// standingInterrupted is a rollout that ended early, with no step having failed.
	standingInterrupted standing = "interrupted"
	standingApplied     standing = "applied"
	// standingUnchanged is a cluster that had the change already, or needed no step for it.
	standingUnchanged standing = "no changes"
	standingBlocked   standing = "blocked"
	// standingUnplanned is an error that came before any rollout.
	standingUnplanned standing = "cannot be planned"
	standingFailed    standing = "failed"
)

// outcome is what became of one pull request on one cluster. Its line in a comment and its share of a check
// both derive from it.
type outcome struct {
	Cluster  string   `json:"cluster"`
	Standing standing `json:"standing"`
	// Commit is the one that the run was of. A line names it only if it is set.
	Commit string `json:"commit,omitempty"`
	// AtTerminal is true for a run that a person started there.
	AtTerminal bool `json:"atTerminal,omitempty"`
	// Done counts the finished ones among the plan's Steps.
	Done  int `json:"done,omitempty"`
	Steps int `json:"steps,omitempty"`
	// At is the step that runs or that failed, counted from one. Step names it.
	At    int        `json:"at,omitempty"`
	Step  string     `json:"step,omitempty"`
	Stage plan.Stage `json:"stage,omitempty"`
	// Why is what is awaited, or why the run ended early. It is empty where a failure report says so.
	Why string `json:"why,omitempty"`
	// FailedAt is the commit whose rollout of this change failed first. No later run clears it.
	FailedAt string `json:"failedAt,omitempty"`
	// Begun is true once any run has begun a step of this change.
	Begun bool `json:"begun,omitempty"`
	// RevertedBy is the commit that took the change off the branch.
	RevertedBy string `json:"revertedBy,omitempty"`
	// ChangedBy is a later commit that rewrote the change, or overrode it elsewhere, before it was applied.
	ChangedBy string `json:"changedBy,omitempty"`
	// PastAt is the commit at which the cluster got past the failure. LeftSick is true if a node was unwell then.
	PastAt   string `json:"pastAt,omitempty"`
	LeftSick bool   `json:"leftSick,omitempty"`
}

// outcomeOf reads a run's record. The record of an apply that has not begun gives "not started".
func outcomeOf(r runner.Record) outcome {
	o := outcome{Cluster: r.Cluster, Commit: r.Commit.Hash, Steps: len(r.Steps), Why: r.Error, Begun: r.Touched()}
	o.Done, o.AtTerminal = r.Count(plan.Done), r.By.Via == plan.ViaTerminal
	switch {
	case r.Ending == runner.Running:
		o.Standing, o.Why = standingApplying, r.Awaiting
		o.noteStep(r.Steps, plan.Running)
		if !r.RolledOut() {
			o.Standing = standingNotStarted
			if o.Why != "" {
				o.Standing, o.Why = standingWaiting, "waiting for "+o.Why
			}
		}
	case r.Ending == runner.Done && len(r.Steps) == 0:
		o.Standing = standingUnchanged
	case r.Ending == runner.Done:
		o.Standing = standingApplied
	case r.Ending == runner.Blocked:
		o.Standing = standingBlocked
	case r.Ending == runner.Failed && r.Plan == nil && !r.RolledOut():
		o.Standing = standingUnplanned
	case r.Ending == runner.Failed:
		// An error before the rollout, such as a fetch that failed, says nothing about the change.
		if o.Standing = standingFailed; r.RolledOut() {
			o.FailedAt = r.Commit.Hash
		}
		o.noteStep(r.Steps, plan.Failed)
		if o.Why = r.Error; len(r.Failures) > 0 {
			o.Why = ""
		}
	case r.Ending == runner.Interrupted && o.Begun:
		o.Standing = standingInterrupted
	default:
		o.Standing = standingWaiting
	}
	return o
}

// noteStep finds the first step with an outcome or, failing that, the one that stands at its gates.
func (o *outcome) noteStep(steps []plan.RunStep, with plan.Outcome) {
	i := slices.IndexFunc(steps, func(s plan.RunStep) bool { return s.Outcome == with })
	if i < 0 {
		i = slices.IndexFunc(steps, func(s plan.RunStep) bool { return s.Outcome == plan.NotReached && s.Stage != "" })
	}
	if i >= 0 {
		s := steps[i]
		o.At, o.Step, o.Stage, o.Why = i+1, string(s.Action)+" "+s.Target, s.Stage, cmp.Or(s.Awaiting, o.Why)
	}
}

// settled is true once the cluster has had the change.
func (o outcome) settled() bool {
	return o.Standing == standingApplied || o.Standing == standingUnchanged
}

// final is true once no run can bring the change any further.
func (o outcome) final() bool { return o.settled() || o.RevertedBy != "" }

// faulty is true for an outcome that turns a check red. Only a run that applies the change ends a failure.
func (o outcome) faulty() bool {
	switch o.Standing {
	case standingFailed, standingBlocked, standingUnplanned:
		return true
	}
	return o.FailedAt != "" && (o.Standing != standingApplied || o.ChangedBy != "")
}

// verdict is the word that a cluster's line starts with.
func (o outcome) verdict() string {
	switch {
	case o.FailedAt != "" && o.faulty() && (o.RevertedBy != "" || o.settled()):
		return string(standingFailed)
	case o.faulty():
	case o.RevertedBy != "":
		return "reverted"
	case o.ChangedBy != "" && o.settled():
		return "superseded"
	}
	return string(o.Standing)
}

// line is a cluster's item in a Markdown list.
func (o outcome) line() string {
	line := fmt.Sprintf("- %s: **%s**. %s", code(o.Cluster), o.verdict(), strings.Join(o.sentences(), " "))
	switch taken := " The cluster has since taken " + commitCode(o.PastAt); {
	case o.PastAt == "" || !o.faulty() && !o.LeftSick:
		return line
	case o.LeftSick:
		return line + taken + ", but not every node was healthy."
	default:
		return line + taken + ", with every node healthy."
	}
}

func (o outcome) sentences() (sentences []string) {
	if o.FailedAt != "" && o.Standing != standingFailed {
		sentences = append(sentences, "It failed first, at "+commitCode(o.FailedAt)+".")
	}
	if o.ChangedBy != "" {
		sentences = append(sentences, commitCode(o.ChangedBy)+" has overridden it.")
	}
	// What a reverted change last waited for is of no use to anyone.
	switch over := o.RevertedBy != "" && !o.settled() && !o.faulty(); {
	case over && o.Begun:
		return append(sentences, "Reverted by "+commitCode(o.RevertedBy)+" before its rollout had finished.")
	case over:
		return append(sentences, "Reverted by "+commitCode(o.RevertedBy)+" before it was rolled out.")
	case o.RevertedBy != "":
		return append(sentences, o.lastRun(), "Reverted by "+commitCode(o.RevertedBy)+".")
	}
	if o.Begun && o.Done == 0 && o.FailedAt == "" && (o.Standing == standingWaiting || o.faulty()) {
		sentences = append(sentences, "An earlier run began its rollout, and did not finish.")
	}
	return append(sentences, o.lastRun())
}

// lastRun tells the run that the standing comes from.
func (o outcome) lastRun() string {
	run := "The run"
	if o.Commit != "" {
		run += " of " + commitCode(o.Commit)
	}
	if o.AtTerminal {
		run += " at a terminal"
	}
	progress := fmt.Sprintf("%d of %d steps", o.Done, o.Steps)
	if o.Steps == 1 {
		progress = strings.TrimSuffix(progress, "s")
	}
	step := fmt.Sprintf("step %d/%d, %s", o.At, o.Steps, code(o.Step))
	if o.Stage != "" {
		step += ", stage " + code(string(o.Stage))
	}
	why := "."
	if o.Why != "" {
		why = ": " + code(o.Why) + "."
	}
	switch o.Standing {
	case standingNotStarted:
		return "No run has reached it" + why
	case standingApplied:
		if o.Steps == 0 {
			return run + " succeeded."
		}
		return fmt.Sprintf("%s finished %s.", run, progress)
	case standingUnchanged:
		return run + " found nothing to do."
	case standingApplying:
		if o.Why != "" {
			why = ", and awaits " + code(o.Why) + "."
		}
		if o.At == 0 {
			return fmt.Sprintf("%s has finished %s%s", run, progress, why)
		}
		return fmt.Sprintf("%s is at %s%s", run, step, why)
	case standingFailed:
		if o.At > 0 {
			return fmt.Sprintf("%s failed at %s, with %s done%s", run, step, progress, why)
		}
		if o.Steps == 0 {
			return run + " failed" + why
		}
		return fmt.Sprintf("%s failed with %s done%s", run, progress, why)
	case standingUnplanned:
		return run + " made no plan" + why
	}
	if o.Done > 0 || o.Standing == standingInterrupted {
		return fmt.Sprintf("%s stopped with %s done%s", run, progress, why)
	}
	return run + " has taken no step" + why
}

// outcomeLines returns a line for each cluster.
func outcomeLines(outcomes []outcome) string {
	lines := make([]string, len(outcomes))
	for i, o := range outcomes {
		lines[i] = o.line()
	}
	return strings.Join(lines, "\n")
}

type checkPhrase struct{ verdict, phrase string }

// checkPhrases are in the order in which a check names them: a forge cuts a long description short.
var checkPhrases = []checkPhrase{
	{string(standingFailed), "failed on"},
	{string(standingUnplanned), "cannot plan"},
	{string(standingBlocked), "blocked on"},
	{string(standingApplying), "applying to"},
	{string(standingInterrupted), "interrupted on"},
	{string(standingWaiting), "waiting on"},
	{string(standingNotStarted), "not started on"},
	{"reverted", "reverted on"},
	{"superseded", "superseded on"},
	{string(standingApplied), "applied to"},
	{string(standingUnchanged), "no changes on"},
}

// checkOf returns the state and the description of the check that stands for these outcomes.
// To wait is no failure, even in the middle of a rollout.
func checkOf(outcomes []outcome) (forge.StatusState, string) {
	state, names := forge.Success, map[string][]string{}
	for _, o := range outcomes {
		verdict := o.verdict()
		if o.faulty() {
			state = forge.Failure
			if o.FailedAt != "" {
				verdict = string(standingFailed)
			}
		} else if state == forge.Success && !o.final() {
			state = forge.Pending
		}
		names[verdict] = append(names[verdict], o.Cluster)
	}
	var parts []string
	for _, p := range checkPhrases {
		if len(names[p.verdict]) > 0 {
			parts = append(parts, p.phrase+" "+strings.Join(names[p.verdict], ", "))
		}
	}
	text := cmp.Or(strings.Join(parts, "; "), "no cluster is affected")
	return state, strings.ToUpper(text[:1]) + text[1:]
}
