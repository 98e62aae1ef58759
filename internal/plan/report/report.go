// Package report shows plans, statuses and results as text, Markdown and JSON.
//
// Its input is already redacted. Its job is to be brief, and to keep users' text from
// acting as markup or as terminal control. It touches only the writer that it is given.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Formats are the values of --format.
var Formats = []string{"text", "json", "markdown"}

// CheckFormat refuses a format before any work is done for it.
func CheckFormat(format string) error {
	if !slices.Contains(Formats, format) {
		return fmt.Errorf("unknown format %q: use text, json or markdown", format)
	}
	return nil
}

// Write shows plans that were made for this command: what changes, and in which order.
func (c Command) Write(w io.Writer, format string, plans []*plan.Plan) error {
	return write(w, format, plans,
		func() string { return c.plansText(plans, paletteFor(w), true) },
		func() string { return Markdown(plans, Options{command: c}) })
}

// Diff shows what plans change, without their steps.
func Diff(w io.Writer, format string, plans []*plan.Plan) error {
	return write(w, format, plans,
		func() string { return Command{}.plansText(plans, paletteFor(w), false) },
		func() string { return Markdown(plans, Options{changesOnly: true}) })
}

// Status shows the nodes of each cluster.
func Status(w io.Writer, format string, plans []*plan.Plan) error {
	return write(w, format, plans,
		func() string { return statusText(plans, paletteFor(w)) },
		func() string { return statusMarkdown(plans) })
}

func write(w io.Writer, format string, plans []*plan.Plan, text, markdown func() string) error {
	err := CheckFormat(format)
	switch format {
	case "text":
		_, err = io.WriteString(w, text())
	case "markdown":
		_, err = io.WriteString(w, markdown())
	case "json":
		err = writeJSON(w, plans)
	}
	return err
}

func writeJSON(w io.Writer, plans []*plan.Plan) error {
	document := struct {
		FormatVersion int          `json:"formatVersion"`
		Clusters      []*plan.Plan `json:"clusters"`
	}{plan.FormatVersion, make([]*plan.Plan, len(plans))}
	for i, p := range plans {
		document.Clusters[i] = ForJSON(p)
	}
	return encodeJSON(w, document)
}

func encodeJSON[T any](w io.Writer, document T) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(document)
}

// ForJSON returns a copy of a plan whose empty lists encode as [], not as null.
func ForJSON(p *plan.Plan) *plan.Plan {
	if p == nil {
		return nil
	}
	out := *p
	out.Blockers = append([]plan.Blocker{}, p.Blockers...)
	out.Warnings = append([]string{}, p.Warnings...)
	out.Steps = append([]plan.Step{}, p.Steps...)
	for i := range out.Steps {
		if out.Steps[i].Changes == nil {
			out.Steps[i].Changes = []plan.Change{}
		}
	}
	return &out
}
