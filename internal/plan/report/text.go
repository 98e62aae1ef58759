package report

import (
	"fmt"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func (c Command) plansText(plans []*plan.Plan, colours palette, withSteps bool) string {
	if len(plans) == 0 {
		return "no changes\n"
	}
	var out strings.Builder
	previous := ""
	for _, p := range plans {
		text := c.planText(p, colours, withSteps)
		// Clusters that take one line each stay together.
		if previous != "" && strings.Count(previous+text, "\n") > 2 {
			out.WriteByte('\n')
		}
		out.WriteString(text)
		previous = text
	}
	return out.String()
}

func (c Command) planText(p *plan.Plan, colours palette, withSteps bool) string {
	var out strings.Builder
	out.WriteString(colours.paint(bold, oneLine(p.Name)+": "+Verdict([]*plan.Plan{p})) + "\n")
	section := func(title, style string, lines []string) {
		if len(lines) > 0 {
			out.WriteString("\n" + colours.paint(bold, title) + "\n")
		}
		for _, line := range lines {
			out.WriteString("  " + colours.paint(style, strings.ReplaceAll(Plain(line), "\n", "\n    ")) + "\n")
		}
	}

	section("Losses, which a revert cannot give back", bad, prefixed("! ", Losses(p)))
	section("Blockers", bad, blockerLines(c.Blockers(p)))
	section("Removals", bad, prefixed("- ", Removals(p)))
	for _, group := range Groups(p, Layout{}) {
		out.WriteString("\n" + colours.paint(bold, group.Title) + "\n")
		for _, line := range group.Lines {
			out.WriteString("  " + colours.paint(line.Mark, line.Mark+" "+line.Text) + "\n")
		}
	}
	if withSteps {
		section("Steps", "", numbered(Order(p, true)))
	} else {
		section("Actions", "", Order(unexplained(p), true))
	}
	section("Warnings", caution, p.Warnings)
	section("Notes", "", Notices(p))
	if withSteps && p.ID != "" && len(p.Steps) > 0 {
		fmt.Fprintf(&out, "\nPlan ID: %s\n", oneLine(p.ID))
	}
	return out.String()
}

func blockerLines(blockers []*SharedBlocker) []string {
	var lines []string
	for _, b := range blockers {
		line := b.Subject() + ": " + b.Message
		for _, advice := range b.Advice() {
			line += "\n" + advice.Label + ": " + advice.Text
		}
		lines = append(lines, line)
	}
	return lines
}

func prefixed(prefix string, lines []string) []string {
	out := make([]string, len(lines))
	for i, line := range lines {
		out[i] = prefix + line
	}
	return out
}

func numbered(lines []string) []string {
	out := make([]string, len(lines))
	for i, line := range lines {
		out[i] = fmt.Sprintf("%d. %s", i+1, line)
	}
	return out
}
