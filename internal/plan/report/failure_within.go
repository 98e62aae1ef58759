package report

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// FailuresWithin is FailuresText in at most limit bytes, without the final newline. It gives up old log lines first,
// then further reports, and what to do last.
func FailuresWithin(failures []plan.Failure, limit int) string {
	text := strings.TrimSpace(FailuresText(failures))
	if len(text) <= limit {
		return text
	}
	for _, room := range []struct{ reports, items, lines, width int }{
		{10, 10, 40, 2000}, {5, 10, 10, 500}, {3, 5, 5, 300}, {1, 5, 5, 300}, {1, 3, 3, 200}, {1, 1, 0, 120},
	} {
		shown := slices.Clone(failures[:min(len(failures), room.reports)])
		for i, f := range shown {
			shown[i] = abridged(f, room.items, room.lines, detail{width: room.width}.clip)
		}
		text = FailuresText(shown) + "\nThis is shortened to fit. For all of it: gitopsctl history " + shown[0].Cluster
		if len(text) <= limit {
			return text
		}
	}
	return strings.ToValidUTF8(text[:limit], "")
}

func abridged(f plan.Failure, items, lines int, clip func(string) string) plan.Failure {
	f.Error, f.Summary, f.Aftermath.Problem = clip(f.Error), clip(f.Summary), clip(f.Aftermath.Problem)
	f.Unwell = slices.Clone(f.Unwell[:min(len(f.Unwell), items)])
	for i := range f.Unwell {
		c := &f.Unwell[i]
		c.State, c.LogError, c.Log = clip(c.State), clip(c.LogError), slices.Clone(c.Log[max(0, len(c.Log)-lines):])
		for j, line := range c.Log {
			c.Log[j] = clip(line)
		}
	}
	f.MoreSuspects += max(0, len(f.Suspects)-items)
	f.Suspects = slices.Clone(f.Suspects[:min(len(f.Suspects), items)])
	for i := range f.Suspects {
		f.Suspects[i].Before, f.Suspects[i].After = clip(f.Suspects[i].Before), clip(f.Suspects[i].After)
	}
	return f
}
