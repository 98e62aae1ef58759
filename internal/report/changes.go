package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// shortChange is the width up to which a change shows both of its values on one line.
const shortChange = 100

// Group is the changes that one set of nodes shares, or those of one add-on.
type Group struct {
	Title string
	Lines []Line
}

// Line is one line of a diff. Its text is safe for a terminal.
type Line struct {
	// Mark is "+", "-", "~" for a change, or " " for a remark.
	Mark string
	Text string
}

// Groups shows each of a plan's changes once. A value is cut to valueLines lines, unless that is 0.
// Removals are not among them.
func Groups(p *plan.Plan, valueLines int) []Group {
	targets := map[plan.Change][]string{}
	var changes []plan.Change
	var addOns []Group
	for _, s := range p.Steps {
		if s.Action == plan.Prune || len(s.Changes) == 0 {
			continue
		}
		if s.Role == "" {
			addOns = append(addOns, Group{Title: oneLine(s.Target), Lines: linesOf(s.Changes, valueLines)})
			continue
		}
		for _, c := range s.Changes {
			if targets[c] == nil {
				changes = append(changes, c)
			}
			if n := len(targets[c]); n == 0 || targets[c][n-1] != s.Target {
				targets[c] = append(targets[c], s.Target)
			}
		}
	}
	return append(addOns, groupByNodes(changes, targets, valueLines)...)
}

// groupByNodes puts the changes that most nodes share first.
func groupByNodes(changes []plan.Change, targets map[plan.Change][]string, valueLines int) []Group {
	type shared struct {
		nodes   []string
		changes []plan.Change
	}
	var sets []*shared
	byNodes := map[string]*shared{}
	for _, c := range changes {
		nodes := slices.Compact(slices.Sorted(slices.Values(targets[c])))
		key := strings.Join(nodes, "\n")
		if byNodes[key] == nil {
			byNodes[key] = &shared{nodes: nodes}
			sets = append(sets, byNodes[key])
		}
		byNodes[key].changes = append(byNodes[key].changes, c)
	}
	slices.SortStableFunc(sets, func(a, b *shared) int { return len(b.nodes) - len(a.nodes) })
	groups := make([]Group, len(sets))
	for i, set := range sets {
		groups[i] = Group{Title: oneLine(nameList(set.nodes)), Lines: linesOf(set.changes, valueLines)}
	}
	return groups
}

// linesOf gives a note once, after the run of changes that have it.
func linesOf(changes []plan.Change, valueLines int) []Line {
	var lines []Line
	sharing := 0
	for i, c := range changes {
		lines = append(lines, changeLines(c, valueLines)...)
		sharing++
		if i+1 < len(changes) && changes[i+1].Note == c.Note {
			continue
		}
		switch {
		case c.Note != "" && sharing > 1:
			lines = append(lines, Line{" ", fmt.Sprintf("  (these %d: %s)", sharing, oneLine(c.Note))})
		case c.Note != "":
			lines = append(lines, Line{" ", "  (" + oneLine(c.Note) + ")"})
		}
		sharing = 0
	}
	return lines
}

func changeLines(c plan.Change, valueLines int) []Line {
	path, before, after := oneLine(c.Path), Plain(c.Before), Plain(c.After)
	mark := "~"
	switch c.Op {
	case plan.Added:
		mark = "+"
	case plan.Removed:
		mark = "-"
	}
	multiline := strings.Contains(before+after, "\n")
	switch {
	case before == "" && after == "":
		return []Line{{mark, path}}
	case c.Sensitive:
		return []Line{{mark, path + ": " + plan.Masked}}
	case mark != "~" && !multiline && (before == "" || after == ""):
		return []Line{{mark, path + ": " + before + after}}
	case !multiline && before != "" && after != "" && len(path+before+after) <= shortChange:
		return []Line{{mark, path + ": " + before + " → " + after}}
	}
	return slices.Concat([]Line{{mark, path + ":"}}, valueOf("-", before, valueLines), valueOf("+", after, valueLines))
}

func valueOf(mark, value string, limit int) []Line {
	var lines []Line
	for line := range strings.Lines(value) {
		lines = append(lines, Line{mark, "  " + strings.TrimSuffix(line, "\n")})
	}
	if limit > 0 && len(lines) > limit+1 {
		return append(lines[:limit], Line{" ", fmt.Sprintf("  (%d more lines)", len(lines)-limit)})
	}
	return lines
}

// unexplained returns the part of a plan that no change and no removal shows.
func unexplained(p *plan.Plan) *plan.Plan {
	return &plan.Plan{Steps: slices.DeleteFunc(slices.Clone(p.Steps), func(s plan.Step) bool {
		return len(s.Changes) > 0 || s.Action == plan.Remove || s.Action == plan.Prune || s.Action == plan.Wait
	})}
}
