package reconcile

import (
	"slices"
	"strings"
	"unicode"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

const (
	mostSuspects = 5
	// shortestClue keeps a name such as "v", or a value such as "true", from matching any line.
	shortestClue = 5
)

// suspect names the step's changes that most likely caused a failure. It is a guess for the reader, from texts that
// are masked already, and nothing is decided by it.
func (r *stepRun) suspect(f *plan.Failure) {
	task := r.Tasks[r.index]
	// What is unwell on another node says nothing about this step's changes.
	own := slices.DeleteFunc(slices.Clone(f.Unwell), func(c plan.Component) bool {
		return task.Node != "" && c.Node != task.Node
	})
	var suspects []plan.Change
	switch {
	case f.Stage == plan.StageGates || f.Stage == plan.StageDrain || f.Stage == plan.StageRelease:
	case !r.wasSent():
		suspects, f.Evidence = namedIn([]string{f.Error}, task.Changes), plan.NamedInError
	default:
		suspects, f.Evidence = likeliest(task.Changes, own, task.Affects)
		struck := len(own) > 0 || slices.Contains(f.Unreachable, task.Node) || f.Stage == plan.StagePrepare
		switch named := namedIn([]string{f.Error}, task.Changes); {
		case f.Evidence == plan.JustMade && f.Awaited == "" && len(named) > 0:
			suspects, f.Evidence = named, plan.NamedInError
		case f.Evidence != plan.NamedInLog && !r.wasWell(), f.Evidence == plan.JustMade && !struck:
			suspects = nil
		}
	}
	if len(suspects) == 0 {
		f.Evidence = ""
		return
	}
	shown := min(len(suspects), mostSuspects)
	f.Suspects, f.MoreSuspects = suspects[:shown], len(suspects)-shown
}

// wasWell is false for a node that was broken before its change. That of an interrupted step has its change already.
func (r *stepRun) wasWell() bool {
	return r.node() == nil || !r.node().broken() || r.Tasks[r.index].Traits().Resumes
}

// likeliest narrows changes down as far as the unwell components allow.
func likeliest(
	changes []plan.Change, unwell []plan.Component, affects func(plan.Change, string) bool,
) ([]plan.Change, plan.Evidence) {
	var read []plan.Change
	for _, component := range unwell {
		settings := slices.DeleteFunc(slices.Clone(changes), func(c plan.Change) bool {
			return affects == nil || !affects(c, component.Name)
		})
		// Two components may take a flag of the same name.
		for _, candidates := range [][]plan.Change{settings, changes} {
			if named := namedIn(component.Log, candidates); len(named) > 0 {
				return named, plan.NamedInLog
			}
		}
		if len(read) == 0 {
			read = settings
		}
	}
	if len(read) > 0 {
		return read, plan.ReadByUnwell
	}
	return changes, plan.JustMade
}

// namedIn returns the changes that the last line to name any does name. A program lists its settings as it starts,
// and says last why it exits.
func namedIn(lines []string, changes []plan.Change) []plan.Change {
	for _, line := range slices.Backward(lines) {
		words := map[string]bool{}
		for _, word := range wordsOf(line) {
			words[word] = true
		}
		named := slices.DeleteFunc(slices.Clone(changes), func(c plan.Change) bool {
			return !slices.ContainsFunc(cluesOf(c), func(clue string) bool { return words[clue] })
		})
		if len(named) > 0 {
			return named
		}
	}
	return nil
}

// cluesOf returns the words by which a log would speak of a change: the field's own name, and those of its new value.
func cluesOf(c plan.Change) []string {
	name := wordsOf(strings.ReplaceAll(c.Path, ".", " "))
	clues := name[max(0, len(name)-1):]
	if !c.Sensitive && !strings.Contains(c.After, "\n") {
		former := wordsOf(c.Before)
		for _, word := range wordsOf(strings.ReplaceAll(c.After, redact.Mask, " ")) {
			if !slices.Contains(former, word) {
				clues = append(clues, word)
			}
		}
	}
	return slices.DeleteFunc(clues, func(word string) bool { return len(word) < shortestClue || word == "false" })
}

// wordsOf keeps a flag's name, an address and a version in one piece.
func wordsOf(text string) []string {
	words := strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.", r)
	})
	for i, word := range words {
		words[i] = strings.Trim(word, "-.")
	}
	return words
}
