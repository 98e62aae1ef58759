package report

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Order tells a plan's steps in a few phrases, such as "upgrade 3 control planes one at a
// time, then 3 workers". With names, each count is followed by its nodes, in order.
func Order(p *plan.Plan, names bool) []string {
	var merged []phrase
	for _, run := range runsOf(p.Steps, alike) {
		next := phraseOf(run, names)
		if last := len(merged) - 1; last >= 0 && next.repeats(merged[last]) {
			merged[last].subject += ", then " + next.subject
		} else {
			merged = append(merged, next)
		}
	}
	phrases := make([]string, len(merged))
	for i, m := range merged {
		phrases[i] = m.head
		if m.subject != "" {
			phrases[i] += ": " + m.subject
		}
		if m.move != "" {
			phrases[i] += " " + m.move
		}
		if m.risks != "" {
			phrases[i] += " (" + m.risks + ")"
		}
	}
	return phrases
}

// phrase is a run of steps in words. Its subject is their summary or, if they have a move, its component.
type phrase struct{ head, subject, move, risks string }

// repeats is true where the components of Kubernetes make the same move on the same nodes, one after another.
func (p phrase) repeats(last phrase) bool {
	return p.move != "" && p.move == last.move && p.head == last.head && p.risks == last.risks
}

func phraseOf(run []plan.Step, names bool) phrase {
	var targets []string
	for _, sameRole := range runsOf(run, func(a, b plan.Step) bool { return a.Role == b.Role }) {
		targets = append(targets, targetPhrase(sameRole, names))
	}
	first := run[0]
	p := phrase{
		head:    verb(first) + " " + strings.Join(targets, ", then "),
		subject: first.Summary, risks: strings.Join(risksOf(run), ", "),
	}
	if first.Move != (plan.Move{}) {
		p.subject, p.move = first.Move.Component, first.Move.From+" to "+first.Move.To
	}
	return p
}

// runsOf cuts steps into runs of neighbours that belong together.
func runsOf(steps []plan.Step, together func(a, b plan.Step) bool) [][]plan.Step {
	var runs [][]plan.Step
	start := 0
	for i := 1; i <= len(steps); i++ {
		if i == len(steps) || !together(steps[start], steps[i]) {
			runs, start = append(runs, steps[start:i]), i
		}
	}
	return runs
}

func alike(a, b plan.Step) bool {
	return a.Action == b.Action && a.Summary == b.Summary && (a.Role == "") == (b.Role == "") &&
		a.Reboot == b.Reboot && a.Restart == b.Restart && a.Drain == b.Drain && a.Trial == b.Trial
}

func verb(s plan.Step) string { return driver.TraitsOf(s.Action).Verb }

func targetPhrase(steps []plan.Step, names bool) string {
	targets := make([]string, len(steps))
	for i, s := range steps {
		targets[i] = s.Target
	}
	role := steps[0].Role
	if len(steps) == 1 || role == "" {
		return nameList(targets)
	}
	phrase := counted(len(steps), "worker", "workers")
	if role == "controlplane" {
		phrase = counted(len(steps), "control plane", "control planes")
	}
	if names {
		phrase += " (" + nameList(targets) + ")"
	}
	if role == "controlplane" {
		phrase += " one at a time"
	}
	return phrase
}

func risksOf(run []plan.Step) []string {
	var risks []string
	add := func(applies bool, risk string) {
		if applies {
			risks = append(risks, risk)
		}
	}
	s := run[0]
	add(slices.ContainsFunc(run, func(s plan.Step) bool { return s.Snapshot }), "etcd snapshot first")
	add(s.Trial, "rolls back if the node is cut off")
	add(s.Drain, "drain")
	add(s.Restart && s.Action != plan.Restart, "service restart")
	add(s.Reboot && s.Action != plan.Reboot, "reboot")
	return risks
}
