package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// SharedBlocker is a blocker with all the targets that have it.
type SharedBlocker struct {
	plan.Blocker
	targets []string
	// reworded is true where the other targets have the message with their own name and address.
	reworded bool
	// lift is zero where there is nothing to say about --allow.
	lift Advice
}

// Blockers gives each of a plan's blockers once.
func Blockers(p *plan.Plan) []*SharedBlocker { return Command{}.Blockers(p) }

// Blockers gives each blocker of a plan that was made for this command once.
func (c Command) Blockers(p *plan.Plan) []*SharedBlocker {
	addresses := map[string]string{}
	for _, n := range p.Nodes {
		addresses[n.Name] = n.Address
	}
	var shared []*SharedBlocker
	index, listed := map[plan.Blocker]*SharedBlocker{}, map[[2]plan.Blocker]bool{}
	for _, b := range p.Blockers {
		target := b.Target
		b.Target = ""
		cause := b
		cause.Message = without(b.Message, addresses[target], target)
		if index[cause] == nil {
			index[cause] = &SharedBlocker{Blocker: b}
			shared = append(shared, index[cause])
		}
		if on := [2]plan.Blocker{cause, {Target: target}}; target != "" && !listed[on] {
			s := index[cause]
			listed[on], s.targets, s.reworded = true, append(s.targets, target), s.reworded || s.Message != b.Message
		}
	}
	for _, s := range shared {
		if s.reworded && len(s.targets) == 2 {
			s.Message += " (likewise " + s.targets[1] + ")"
		} else if s.reworded {
			s.Message += fmt.Sprintf(" (likewise the other %d)", len(s.targets)-1)
		}
	}
	c.adviseAllow(p, shared)
	return shared
}

// without blanks the words by which a node's message differs from that of another node with the same trouble.
func without(message string, words ...string) string {
	for _, word := range words {
		if word != "" {
			message = strings.ReplaceAll(message, word, "\x00")
		}
	}
	return message
}

// adviseAllow gives a command only if that would let the plan run. It lifts all blockers, so it comes after the last.
func (c Command) adviseAllow(p *plan.Plan, shared []*SharedBlocker) {
	switch {
	case p.ID == "" || len(shared) == 0 || nothingKnown(p):
	case !slices.ContainsFunc(shared, func(b *SharedBlocker) bool { return b.Final }):
		shared[len(shared)-1].lift = c.lift(p)
	default:
		for _, b := range shared {
			if !b.Final {
				b.lift = Advice{Label: "to lift this one, but not the others", Text: "--allow " + b.Name, Typed: true}
			}
		}
	}
}

// nothingKnown is true where no node has answered, and so nothing could be planned.
func nothingKnown(p *plan.Plan) bool {
	return len(p.Nodes) > 0 && len(p.Steps) == 0 &&
		!slices.ContainsFunc(p.Nodes, func(n plan.Node) bool { return n.Reachable })
}

func (c Command) lift(p *plan.Plan) Advice {
	var flags []string
	founds := slices.ContainsFunc(p.Steps, func(s plan.Step) bool {
		return driver.TraitsOf(s.Action).Phase == driver.Create
	})
	if founds && c.Verb != "restore" && !slices.Contains(c.Args, "--bootstrap") {
		flags = append(flags, "--bootstrap")
	}
	for _, b := range p.Blockers {
		if !slices.Contains(flags, b.Name) {
			flags = append(flags, "--allow", b.Name)
		}
	}
	label := "to go ahead anyway"
	if c.Verb == InComment.Verb {
		label += ", plan again in a comment or at a terminal"
	}
	return Advice{Label: label, Text: c.line(p.Name, flags...), Typed: true}
}

// Subject is the blocker's name, and where it holds.
func (b *SharedBlocker) Subject() string {
	if len(b.targets) == 0 {
		return b.Name
	}
	return b.Name + " on " + b.Targets()
}

// Targets names where the blocker holds, or is empty for the cluster as a whole.
func (b *SharedBlocker) Targets() string { return nameList(b.targets) }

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
	if b.lift != (Advice{}) {
		advice = append(advice, b.lift)
	}
	return advice
}

// Title is the label as it starts a sentence.
func (a Advice) Title() string { return sentence(a.Label) }
