package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// outcomes are in the order in which they are shown.
var outcomes = []struct {
	plan.Outcome
	title string
}{{plan.Done, "Done"}, {plan.Running, "Running"}, {plan.Failed, "Failed"}, {plan.NotReached, "Not reached"}}

// stepsWith tells the steps that had an outcome, such as "configure cp1, cp2".
func stepsWith(r *plan.Result, outcome plan.Outcome) (phrases []string, count int) {
	var steps []plan.Step
	for i, s := range r.Plan.Steps {
		had := plan.NotReached
		if i < len(r.Outcomes) {
			had = cmp.Or(r.Outcomes[i], had)
		}
		if had == outcome {
			steps = append(steps, s)
		}
	}
	for _, run := range runsOf(steps, func(a, b plan.Step) bool { return a.Action == b.Action }) {
		targets := make([]string, len(run))
		for i, s := range run {
			targets[i] = s.Target
		}
		phrases = append(phrases, verb(run[0])+" "+nameList(targets))
	}
	return phrases, len(steps)
}

func resultVerdict(r *plan.Result) string {
	total := len(r.Plan.Steps)
	_, done := stepsWith(r, plan.Done)
	_, failed := stepsWith(r, plan.Failed)
	progress := fmt.Sprintf("%d of %s done", done, counted(total, "step", "steps"))
	switch {
	case failed > 0:
		return "failed, " + progress
	case r.Error != "" && done == 0:
		return "not applied"
	case r.Error != "":
		return "stopped, " + progress
	case total == 0:
		return "no changes"
	case done == total:
		return "applied, " + counted(total, "step", "steps") + " done"
	default:
		return "applying, " + progress
	}
}

// Result says what an apply did, what failed and what it did not reach. It leaves the error
// to the caller.
func Result(r *plan.Result) string {
	text := oneLine(r.Plan.Name) + ": " + resultVerdict(r) + "\n"
	if _, done := stepsWith(r, plan.Done); done == len(r.Plan.Steps) {
		return text
	}
	for _, o := range outcomes {
		if phrases, _ := stepsWith(r, o.Outcome); len(phrases) > 0 {
			text += fmt.Sprintf("  %-13s%s\n", o.title+":", oneLine(strings.Join(phrases, "; ")))
		}
	}
	return text
}
