package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Finding is one line of a failure's report. The terminal, a comment, the page and a notification differ only in
// how they mark findings up.
type Finding struct {
	Label string
	// Text is prose. Code is a command, which follows it after a colon.
	Text, Code string
	// Log are lines to show below, as they are: a log, or the changes under suspicion.
	Log []string
}

const adviceLabel = "What to do"

// FailureTitle names the step that a report is about.
func FailureTitle(f plan.Failure) string {
	step := verb(plan.Step{Action: f.Action}) + " " + f.Target
	if f.Summary != "" {
		step += " (" + f.Summary + ")"
	}
	if f.Stage == plan.StageGates {
		return "Could not start to " + step
	}
	return "Failed to " + step
}

// Findings returns a failure's report, in the order in which it is read.
func Findings(f plan.Failure) []Finding {
	findings := []Finding{{Label: "What happened", Text: f.Error}}
	if len(f.Unreachable) > 0 {
		findings = append(findings, Finding{Label: "No answer from", Text: nameList(f.Unreachable)})
	}
	for _, c := range f.Unwell {
		findings = append(findings, unwellFinding(c))
	}
	if slices.ContainsFunc(f.Unwell, func(c plan.Component) bool { return c.LogWithheld }) {
		findings = append(findings, Finding{
			Label: "Log", Text: "It could hold secrets, and is left out here. To read it, run at a terminal",
			Code: "gitopsctl history " + f.Cluster,
		})
	}
	if len(f.Suspects) > 0 {
		findings = append(findings, causeFinding(f))
	}
	findings = append(findings, Finding{Label: "Afterwards", Text: aftermathText(f)})
	for _, next := range f.Next {
		findings = append(findings, Finding{Label: adviceLabel, Text: next.Text, Code: next.Command})
	}
	return findings
}

func unwellFinding(c plan.Component) Finding {
	text := c.Name
	if c.Node != "" {
		text += " on " + c.Node
	}
	text += ": " + c.State
	if c.LogError != "" {
		text += ". Its log could not be read (" + c.LogError + ")"
	}
	return Finding{Label: "Unwell", Text: text, Log: c.Log}
}

func causeFinding(f plan.Failure) Finding {
	finding := Finding{Label: "Likely cause", Text: "This change"}
	if len(f.Suspects) > 1 {
		finding.Text = "One of these changes"
	}
	switch f.Evidence {
	case plan.NamedInLog:
		finding.Text += ", which the log names"
	case plan.NamedInError:
		finding.Text += ", which the error names"
	case plan.ReadByUnwell:
		finding.Text += " to the settings of what is unwell"
	default:
		finding.Text += ", which the step had just made"
	}
	for _, change := range f.Suspects {
		for _, line := range changeLines(change, Layout{ValueLines: 3}) {
			finding.Log = append(finding.Log, line.Mark+" "+line.Text)
		}
	}
	if f.MoreSuspects > 0 {
		finding.Log = append(finding.Log, fmt.Sprintf("  (%d more)", f.MoreSuspects))
	}
	return finding
}

// aftermathText calls a node healthy only if it was seen so.
func aftermathText(f plan.Failure) string {
	after := f.Aftermath
	var text, healthy string
	switch after.Fate {
	case plan.Untouched:
		text, healthy = f.Target+" was not changed", ", and is healthy"
	case plan.Undone:
		text, healthy = "The change was undone on "+f.Target, ", which is healthy again"
	default:
		text, healthy = "The change was not undone on "+f.Target, ". It is healthy"
		if after.Obstacle == plan.NotRecovered {
			text = "The undo did not mend " + f.Target
		}
		if after.Why != "" {
			text += ": " + after.Why
		}
	}
	switch {
	case after.Healthy:
		return text + healthy
	case after.Problem != "":
		return text + ". It is not healthy (" + after.Problem + ")"
	}
	return text
}

// BlockIndent starts each line that FailuresText sets below a finding, and so each line of a log.
const BlockIndent = "      "

// FailuresText returns the reports as plain text that ends in a newline, or "" if there are none.
func FailuresText(failures []plan.Failure) string {
	var reports []string
	for _, f := range failures {
		text := oneLine(FailureTitle(f)) + "\n"
		for _, finding := range Findings(f) {
			below := finding.Log
			if finding.Code != "" {
				finding.Text, below = finding.Text+":", []string{finding.Code}
			}
			text += fmt.Sprintf("  %-16s%s\n", finding.Label+":", oneLine(finding.Text))
			for _, line := range below {
				text += BlockIndent + strings.ReplaceAll(Plain(line), "\n", "\n"+BlockIndent) + "\n"
			}
		}
		reports = append(reports, text)
	}
	return strings.Join(reports, "\n")
}

// FailuresMarkdown returns the reports for a comment, in at most limit bytes unless that is 0.
// It shows the logs that it is given.
func FailuresMarkdown(failures []plan.Failure, limit int) string {
	text := ""
	for _, d := range details {
		if text = paragraphs(failureBlocks(failures, d)); limit <= 0 || len(text) <= limit {
			break
		}
	}
	return text
}

// WithoutAdvice takes what to do out of a text of FailuresMarkdown's. A log's lines are indented there, and so stay.
func WithoutAdvice(markdown string) string {
	isAdvice := func(line string) bool { return strings.HasPrefix(line, "- **"+adviceLabel+":** ") }
	return strings.Join(slices.DeleteFunc(strings.Split(markdown, "\n"), isAdvice), "\n")
}

// failureBlocks gives up old log lines first, then further reports, and what to do last.
func failureBlocks(failures []plan.Failure, d detail) (blocks []string) {
	shown := min(len(failures), d.items/3)
	for _, f := range failures[:shown] {
		text := "**" + Escape(d.clip(FailureTitle(f))) + "**\n"
		for _, finding := range Findings(f) {
			text += "\n- **" + finding.Label + ":** " + Escape(d.clip(finding.Text))
			if finding.Code != "" {
				text += ": " + Code(finding.Code)
			}
			if lines := finding.Log[max(0, len(finding.Log)-d.items):]; len(lines) > 0 {
				text += strings.ReplaceAll("\n"+d.block(strings.Join(lines, "\n")), "\n", "\n  ")
			}
		}
		blocks = append(blocks, text)
	}
	if hidden := len(failures) - shown; hidden > 0 {
		blocks = append(blocks, fmt.Sprintf("_%s left out to fit. At a terminal, %s has all._",
			counted(hidden, "report is", "reports are"), Code("gitopsctl history "+failures[0].Cluster)))
	}
	return blocks
}
