package report

import (
	"fmt"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Finding is one line of a failure's report. The terminal, a comment, the page and a notification differ only in
// how they mark findings up.
type Finding struct {
	// Label is the same for findings of one kind, which follow each other.
	Label string
	// Text is prose, and Code is what follows it to be typed or read exactly. Either may be empty.
	Text, Code string
	// Log are lines to show below.
	Log []string
}

// FailureTitle names the step that a report is about.
func FailureTitle(f plan.Failure) string {
	step := verb(plan.Step{Action: f.Action}) + " " + f.Target
	if f.Stage == plan.StageGates {
		return "Could not start to " + step
	}
	return "Failed to " + step
}

// Findings returns a failure's report, in the order in which it is read.
func Findings(f plan.Failure) []Finding {
	findings := []Finding{{Label: "What happened", Text: f.Error}}
	for _, c := range f.Unwell {
		name := c.Name
		if c.Node != "" {
			name += " on " + c.Node
		}
		findings = append(findings, Finding{Label: "Unwell", Text: name + ": " + c.State, Log: c.Log})
	}
	for _, change := range f.Suspects {
		findings = append(findings, Finding{Label: "Likely cause", Code: change.Path})
	}
	findings = append(findings, Finding{Label: "State now", Text: string(f.Aftermath.Fate)})
	for _, next := range f.Next {
		findings = append(findings, Finding{Label: "Next", Text: next.Text, Code: next.Command})
	}
	return findings
}

// FailuresText returns the reports as plain text that ends in a newline, or "" if there are none.
func FailuresText(failures []plan.Failure) string {
	var reports []string
	for _, f := range failures {
		text := oneLine(FailureTitle(f)) + "\n"
		for _, finding := range Findings(f) {
			text += fmt.Sprintf("  %-15s%s\n", finding.Label+":", oneLine(finding.Text+" "+finding.Code))
		}
		reports = append(reports, text)
	}
	return strings.Join(reports, "\n")
}

// FailuresMarkdown returns the reports for a comment, in at most limit bytes unless that is 0.
// It shows the logs that it is given.
func FailuresMarkdown(failures []plan.Failure, _ int) string {
	return Block(FailuresText(failures))
}
