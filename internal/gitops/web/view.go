package web

import (
	"fmt"
	"html/template"
	"net/url"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// valueLines is how much of one long value the page shows. The JSON has all of it.
const valueLines = 40

var functions = template.FuncMap{
	"plain":    report.Plain,
	"notices":  report.Notices,
	"blockers": report.Blockers,
	"losses":   report.Losses,
	"removals": report.Removals,
	"title":    report.FailureTitle,
	"findings": findings,
	"verdict":  func(p *plan.Plan) string { return report.Verdict([]*plan.Plan{p}) },
	"groups":   groups,
	"order":    func(p *plan.Plan) []string { return report.Order(p, true) },
	"short":    report.ShortCommit,
	"inPath":   url.PathEscape,
	"markClass": func(mark string) string {
		return map[string]string{"+": "added", "-": "removed", "~": "changed", " ": "quiet"}[mark]
	},
	"ago": func(t time.Time) string { return ago(time.Since(t)) },
}

func groups(p *plan.Plan) []report.Group {
	return report.Groups(p, report.Layout{ValueLines: valueLines})
}

// findings returns a failure's report with the findings of one label together.
func findings(f plan.Failure) (byLabel [][]report.Finding) {
	for _, finding := range report.Findings(f) {
		if last := len(byLabel) - 1; last >= 0 && byLabel[last][0].Label == finding.Label {
			byLabel[last] = append(byLabel[last], finding)
		} else {
			byLabel = append(byLabel, []report.Finding{finding})
		}
	}
	return byLabel
}

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return line
}

func ago(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return "just now"
	case d < time.Hour:
		return fmt.Sprintf("%d min ago", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h ago", d/time.Hour)
	default:
		return fmt.Sprintf("%d days ago", d/day)
	}
}
