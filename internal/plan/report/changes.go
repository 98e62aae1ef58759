package report

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// shortChange is the width up to which a change shows both of its values on one line.
	shortChange = 100
	// shortNote is the width up to which a note stays on its change's line.
	shortNote = 20
	// commentWidth is how much of a line a forge shows without scrolling.
	commentWidth = 112
)

// Layout says how tightly changes are shown.
type Layout struct {
	// ValueLines cuts a value to that many lines, unless it is 0.
	ValueLines int
	// Narrow fits a comment. It shortens the longest kind, and shows what two long values share
	// once, as git does for a rename: a/{b → c}/d.
	Narrow bool
}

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

// Groups shows each of a plan's changes once. Removals are not among them.
func Groups(p *plan.Plan, layout Layout) []Group {
	targets := map[plan.Change][]string{}
	var changes []plan.Change
	var addOns []Group
	for _, s := range p.Steps {
		if prunes(s) || len(s.Changes) == 0 {
			continue
		}
		if s.Role == "" {
			addOns = append(addOns, Group{Title: oneLine(s.Target), Lines: linesOf(s.Changes, layout)})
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
	return append(addOns, groupByNodes(changes, targets, layout)...)
}

// groupByNodes puts the changes that most nodes share first.
func groupByNodes(changes []plan.Change, targets map[plan.Change][]string, layout Layout) []Group {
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
		groups[i] = Group{Title: oneLine(nameList(set.nodes)), Lines: linesOf(set.changes, layout)}
	}
	return groups
}

// linesOf gives a note once, after the run of changes that have it.
func linesOf(changes []plan.Change, layout Layout) []Line {
	var lines []Line
	sharing := 0
	for i, c := range changes {
		own := changeLines(c, layout)
		if c.Note != "" && len(c.Note) <= shortNote {
			own[0].Text += "  (" + oneLine(c.Note) + ")"
			c.Note = ""
		}
		lines = append(lines, own...)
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

func changeLines(c plan.Change, layout Layout) []Line {
	path, before, after := oneLine(c.Path), Plain(c.Before), Plain(c.After)
	if name, isCRD := strings.CutPrefix(path, "CustomResourceDefinition/"); isCRD && layout.Narrow {
		path = "CRD/" + name
	}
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
	if layout.Narrow && !multiline {
		if both := braced(before, after); len(path+both) > commentWidth && both != "" {
			return []Line{{mark, path + ":"}, {mark, "  " + both}}
		} else if both != "" {
			return []Line{{mark, path + ": " + both}}
		}
	}
	removed, added := valueOf("-", before, layout.ValueLines), valueOf("+", after, layout.ValueLines)
	return slices.Concat([]Line{{mark, path + ":"}}, removed, added)
}

var valueParts = regexp.MustCompile(`[/: ,@]|[^/: ,@]+`)

// braced returns two values as one, or "" unless they differ in a short middle only.
func braced(before, after string) string {
	old, wanted := valueParts.FindAllString(before, -1), valueParts.FindAllString(after, -1)
	start, end := 0, 0
	for start < min(len(old), len(wanted))-1 && old[start] == wanted[start] {
		start++
	}
	for start+end < min(len(old), len(wanted))-1 && old[len(old)-1-end] == wanted[len(wanted)-1-end] {
		end++
	}
	middle := strings.Join(old[start:len(old)-end], "") + " → " + strings.Join(wanted[start:len(wanted)-end], "")
	if start+end == 0 || len(middle) > shortChange/2 {
		return ""
	}
	return strings.Join(old[:start], "") + "{" + middle + "}" + strings.Join(old[len(old)-end:], "")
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
		traits := driver.TraitsOf(s.Action)
		onlyWaits := traits.Phase == driver.Ready
		return len(s.Changes) > 0 || traits.Deletes || onlyWaits
	})}
}
