package report

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// SharedBlocker is a blocker with all the targets that have it.
type SharedBlocker struct {
	plan.Blocker
	targets []string
	// liftable is true when --allow would let the plan run.
	liftable bool
}

// Blockers gives each of a plan's blockers once.
func Blockers(p *plan.Plan) []*SharedBlocker {
	var shared []*SharedBlocker
	index := map[plan.Blocker]*SharedBlocker{}
	canBeApplied := p.ID != ""
	for _, b := range p.Blockers {
		target := b.Target
		b.Target = ""
		if index[b] == nil {
			index[b] = &SharedBlocker{Blocker: b, liftable: canBeApplied && !b.Final}
			shared = append(shared, index[b])
		}
		if target != "" && !slices.Contains(index[b].targets, target) {
			index[b].targets = append(index[b].targets, target)
		}
	}
	return shared
}

// Subject is the blocker's name, and where it holds.
func (b *SharedBlocker) Subject() string {
	if len(b.targets) == 0 {
		return b.Name
	}
	return b.Name + " on " + nameList(b.targets)
}

// Advice is one way forward from a blocker.
type Advice struct {
	// Label is ours, and starts in lower case. Text may quote a user.
	Label, Text string
	// Typed is true for text that a person is to type as it stands.
	Typed bool
}

// Advice is what the terminal, comments and the status page all say after a blocker's message.
func (b *SharedBlocker) Advice() (advice []Advice) {
	if b.Hint != "" {
		advice = append(advice, Advice{Label: "hint", Text: b.Hint})
	}
	if b.liftable {
		advice = append(advice, Advice{Label: "to go ahead anyway", Text: "--allow " + b.Name, Typed: true})
	}
	return advice
}

// Title is the label as it starts a sentence.
func (a Advice) Title() string { return sentence(a.Label) }
