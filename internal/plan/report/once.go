package report

import "strings"

// Once returns an error that says each thing once. A mistake in a file that clusters share comes from each of them.
// Messages in a row that have the same hint share it.
func Once(err error) error {
	if err == nil {
		return nil
	}
	// An entry is a line, with the indented ones below it.
	type entry struct{ line, below string }
	var entries []entry
	for line := range strings.Lines(err.Error() + "\n") {
		if last := len(entries) - 1; last >= 0 && strings.ContainsAny(line[:1], " \t\n") {
			entries[last].below += line
		} else {
			entries = append(entries, entry{line: line})
		}
	}
	var kept []entry
	seen := map[entry]bool{}
	for _, e := range entries {
		if seen[e] {
			continue
		}
		if last := len(kept) - 1; last >= 0 && kept[last].below == e.below && strings.HasPrefix(e.below, "  hint: ") {
			kept[last].below = ""
		}
		seen[e], kept = true, append(kept, e)
	}
	var text strings.Builder
	for _, e := range kept {
		text.WriteString(e.line + e.below)
	}
	return Reworded(err, strings.TrimSuffix(text.String(), "\n"))
}

// Reworded returns an error that is the same to errors.Is and errors.As, and has another text.
func Reworded(err error, text string) error { return &reworded{err, text} }

type reworded struct {
	cause error
	text  string
}

func (r *reworded) Error() string { return r.text }
func (r *reworded) Unwrap() error { return r.cause }
