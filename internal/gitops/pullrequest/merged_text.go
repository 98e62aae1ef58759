package pullrequest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

const cutNote = "_Some plans or reports did not fit. `gitopsctl plan` and `gitopsctl history` show them at a terminal._"

// nextMove is what it takes for a cluster to go on, where it does not by itself and no report says so.
type nextMove struct {
	// Command is to be commented or, with AtTerminal, run there.
	Command    string `json:"command,omitempty"`
	AtTerminal bool   `json:"atTerminal,omitempty"`
	Founds     bool   `json:"founds,omitempty"`
	// After names the clusters that are to come first. The command does not wait for them.
	After []string `json:"after,omitempty"`
	// Mend is for a failure that is not tried again.
	Mend bool `json:"mend,omitempty"`
	// Reverting is for a failure whose revert the cluster has not taken yet.
	Reverting bool `json:"reverting,omitempty"`
}

// comment returns the text and the note, within room bytes together. It drops from the ledger what does not fit.
func (l *ledger) comment(pr forge.PullRequest, room int) (text, note string) {
	// Each cluster's advice has a share of its own, and hangs on whether its plan is shown.
	left := room - room/4 - len(l.lines(room/4)) - min(room/8, 400*len(l.Entries))
	l.Parts = slices.DeleteFunc(l.Parts, func(p part) bool {
		if len(p.text)+2 > left {
			l.Cut = true
			return true
		}
		left -= len(p.text) + 2
		return false
	})
	for note = l.note(); len(note) > room/4; note = l.note() {
		l.slim()
	}
	blocks := []string{
		fmt.Sprintf("### Merged into %s as %s", code(pr.Branch), commitCode(pr.MergeCommit)), l.lines(room / 4),
	}
	advised := 0
	for _, e := range l.Entries {
		if advice := l.advice(e, pr); advice != "" && advised+len(advice) <= min(room/8, 400*len(l.Entries)) {
			blocks, advised = append(blocks, advice), advised+len(advice)+2
		}
	}
	for _, p := range l.Parts {
		blocks = append(blocks, p.text)
	}
	if l.Cut {
		blocks = append(blocks, cutNote)
	}
	return strings.Join(blocks, "\n\n"), note
}

// slim makes the note of a very large fleet shorter, by what is missed least.
func (l *ledger) slim() {
	wordy := func(e entry) bool { return e.Why != "" || e.Advice.Command != "" || !e.Seen.IsZero() }
	switch {
	case len(l.Parts) > 8:
		l.Parts, l.Cut = l.Parts[:len(l.Parts)/2], true
	case slices.ContainsFunc(l.Entries, wordy):
		for i, e := range l.Entries {
			e.Why = ""
			l.Entries[i] = entry{outcome: e.outcome}
		}
	case len(l.Parts) > 0:
		l.Parts, l.Cut = l.Parts[:len(l.Parts)/2], true
	default:
		slices.SortStableFunc(l.Entries, func(a, b entry) int { return urgency(a.outcome) - urgency(b.outcome) })
		l.Entries, l.Cut = l.Entries[:len(l.Entries)*3/4], true
	}
}

func urgency(o outcome) int {
	switch {
	case o.faulty():
		return 0
	case !o.final():
		return 1
	}
	return 2
}

// lines has one for each cluster or, past the limit, for those that most need a look.
func (l *ledger) lines(limit int) string {
	outcomes := l.outcomes()
	if text := outcomeLines(outcomes); len(text) <= limit {
		return text
	}
	slices.SortStableFunc(outcomes, func(a, b outcome) int { return urgency(a) - urgency(b) })
	shown := 0
	for size := 500; shown < len(outcomes) && size+len(outcomes[shown].line()) < limit; shown++ {
		size += len(outcomes[shown].line()) + 1
	}
	_, rest := checkOf(outcomes[shown:])
	return fmt.Sprintf("%s\n- And %d more: %s", outcomeLines(outcomes[:shown]), len(outcomes)-shown, code(rest))
}

func (l *ledger) advice(e entry, pr forge.PullRequest) string {
	move, name := e.Advice, code(e.Cluster)
	if move.Reverting {
		return "Do not revert this again: the branch has its revert, and " + name + " has yet to finish a run of that."
	}
	if move.Mend {
		return "The rollout on " + name + " is not tried again by itself. Revert this pull request, or merge a fix."
	}
	// Nobody is asked to apply a plan that they cannot read here.
	if move.Command == "" || !l.hasPart(e.Cluster, e.planKind()) {
		return ""
	}
	var first []string
	for _, other := range l.Entries {
		if slices.Contains(move.After, other.Cluster) && (!other.settled() || other.faulty()) {
			first = append(first, other.Cluster)
		}
	}
	if len(first) > 0 {
		return fmt.Sprintf("%s comes after %s, which must have this change first.", name, codeList(first))
	}
	text := "To apply the plan for " + name
	if move.Founds {
		text = "Only if " + name + " has never run, and is to be founded"
	}
	if move.AtTerminal {
		text += fmt.Sprintf(", run %s in a checkout of %s: the policy lets nobody apply by comment.",
			code(move.Command), code(pr.Branch))
	} else {
		text += ", comment " + report.Code(move.Command) + "."
	}
	if len(move.After) > 0 {
		text += " See first that all is well with " + codeList(move.After) + "."
	}
	return text
}

// planKind is the part that shows what waits now.
func (e entry) planKind() partKind {
	if e.Begun {
		return leftPlan
	}
	return waitedPlan
}
