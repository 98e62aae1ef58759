package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// ClusterHistory is one cluster's runs.
type ClusterHistory struct {
	Name string `json:"name"`
	plan.Runs
	// Error says why the cluster could not be asked. The runs are then only those that it was never given.
	Error string `json:"error,omitempty"`
}

// HistoryOptions shapes a history.
type HistoryOptions struct {
	// Steps shows each run's steps, events and reports, in place of the newest failure's report.
	Steps bool
	// Public leaves out the logs, and the former values that may have been set by hand. Markdown never has either.
	Public bool
}

// History shows the runs of each cluster, newest first.
func History(w io.Writer, format string, histories []ClusterHistory, options HistoryOptions) error {
	histories = slices.Clone(histories)
	for i := range histories {
		runs := append([]plan.Run{}, histories[i].List...)
		for j := range runs {
			if options.Public || format == "markdown" {
				runs[j].Failures = plan.WithoutLogs(runs[j].Failures)
				for k, f := range runs[j].Failures {
					runs[j].Failures[k].Suspects = WithoutFormerValues(f.Suspects, nil)
				}
			}
		}
		histories[i].List = runs
	}
	if format == "json" {
		return encodeJSON(w, struct {
			FormatVersion int              `json:"formatVersion"`
			Clusters      []ClusterHistory `json:"clusters"`
		}{plan.FormatVersion, histories})
	}
	style := historyAsText
	if format == "markdown" {
		style = historyAsMarkdown
	}
	var blocks []string
	for _, h := range histories {
		if h.Error == "" || len(h.List) > 0 {
			blocks = append(blocks, style.blocks(h, options.Steps)...)
		}
	}
	if err := CheckFormat(format); err != nil || len(blocks) == 0 {
		return err
	}
	_, err := fmt.Fprintln(w, paragraphs(blocks))
	return err
}

// historyStyle marks a history up. Nothing that it returns ends in a newline.
type historyStyle struct {
	zone     *time.Location
	titled   func(title, table string) string
	prose    func(string) string
	table    func(columns []string, rows [][]string) string
	lines    func([]string) string
	failures func([]plan.Failure) string
}

var (
	historyAsText = historyStyle{
		zone:     time.Local,
		titled:   func(title, table string) string { return strings.TrimSpace(oneLine(title) + "\n" + table) },
		prose:    oneLine,
		table:    textTable,
		lines:    func(lines []string) string { return strings.Join(prefixed("  ", lines), "\n") },
		failures: func(failures []plan.Failure) string { return strings.TrimSpace(FailuresText(failures)) },
	}
	historyAsMarkdown = historyStyle{
		zone:     time.UTC,
		titled:   func(title, table string) string { return paragraphs([]string{"### " + Escape(title), table}) },
		prose:    Escape,
		table:    markdownTable,
		lines:    func(lines []string) string { return Block(strings.Join(lines, "\n")) },
		failures: func(failures []plan.Failure) string { return FailuresMarkdown(failures, 0) },
	}
)

func (s historyStyle) blocks(h ClusterHistory, withSteps bool) []string {
	title := h.Name + ": " + counted(len(h.List), "run", "runs")
	if h.Error != "" {
		title += " on this machine; the cluster's own history could not be read"
	}
	var rows [][]string
	for _, run := range h.List {
		rows = append(rows, []string{
			run.ID, s.moment(run.Started), runTook(run), string(run.Result),
			fmt.Sprintf("%d/%d", run.Count(plan.Done), len(run.Steps)), cmp.Or(Starter(run.By), "-"), runCommit(run),
		})
	}
	columns := []string{"Run", "Started", "Took", "Result", "Steps", "By", "Commit"}
	blocks := []string{s.titled(title, s.table(columns, rows))}
	for _, problem := range h.Skipped {
		blocks = append(blocks, s.prose("Skipped "+problem))
	}
	if withSteps {
		for _, run := range h.List {
			blocks = slices.Concat(blocks, s.steps(run), s.ending(run))
		}
	} else if i := slices.IndexFunc(h.List, func(run plan.Run) bool { return run.Result == plan.RunFailed }); i >= 0 {
		blocks = append(blocks, s.prose(failureLead(h.List[:i], h.List[i])))
		blocks = append(blocks, s.ending(h.List[i])...)
	}
	return blocks
}

// failureLead keeps an old report's advice from being taken for today's.
func failureLead(later []plan.Run, run plan.Run) string {
	text := "The last run that failed was " + run.ID + "."
	if slices.ContainsFunc(later, func(run plan.Run) bool { return run.Result == plan.RunSucceeded }) {
		return text + " A later one has succeeded, so its report may be out of date."
	}
	// A revert that finds nothing to do is no run.
	return text + " Its report is from that time."
}

func (s historyStyle) steps(run plan.Run) []string {
	var rows [][]string
	for i, step := range run.Steps {
		what := verb(plan.Step{Action: step.Action}) + " " + step.Target
		if step.Summary != "" {
			what += " (" + step.Summary + ")"
		}
		rows = append(rows, []string{fmt.Sprint(i + 1), stepTook(run, step), stepOutcome(run, step), what})
	}
	blocks := []string{s.table([]string{"Step", "Took", "Outcome", "What"}, rows)}
	var events []string
	for _, event := range run.Events {
		// A failed step's last event is its error, which the report has.
		if event.Outcome == plan.Failed && len(run.Failures) > 0 {
			event.Message = ""
		}
		event.Time = event.Time.In(s.zone)
		events = append(events, Progress(event))
	}
	if len(events) > 0 {
		blocks = append(blocks, s.lines(events))
	}
	return blocks
}

func (s historyStyle) ending(run plan.Run) []string {
	switch {
	case len(run.Failures) > 0:
		return []string{s.failures(run.Failures)}
	case run.Error != "":
		return []string{s.prose("It ended early: " + run.Error)}
	case run.Awaiting != "":
		return []string{s.prose("It waits for " + run.Awaiting)}
	}
	return nil
}

func (s historyStyle) moment(t time.Time) string {
	return t.In(s.zone).Format("2006-01-02 15:04:05 MST")
}

func runCommit(run plan.Run) string {
	text := "uncommitted files"
	if run.Commit.Hash != "" {
		text = ShortCommit(run.Commit.Hash) + " " + detail{width: 50}.clip(run.Commit.Subject)
	}
	switch {
	case !run.Partial || len(run.Steps) == 0:
		return text
	case run.IsRestore():
		return "(a restore)"
	case run.IsReboot():
		return "(a reboot)"
	}
	return text + " (in part)"
}

func runTook(run plan.Run) string { return took(run.Started, run.Finished, run.Lost) }

func stepTook(run plan.Run, step plan.RunStep) string {
	return took(step.Started, step.Finished, run.Lost && step.Outcome == plan.Running)
}

func took(started, finished time.Time, atLeast bool) string {
	if started.IsZero() || finished.IsZero() {
		return "-"
	}
	text := finished.Sub(started).Round(time.Second).String()
	if atLeast {
		text += " or more"
	}
	return text
}

func stepOutcome(run plan.Run, step plan.RunStep) string {
	text := strings.ReplaceAll(string(step.Outcome), "-", " ")
	// An interrupt abandons the running step, which says nothing about its change.
	abandoned := step.Outcome == plan.Failed && run.Result == plan.RunInterrupted && len(run.Failures) == 0
	if abandoned || step.Outcome == plan.Running && run.Result != plan.RunRunning {
		text = "unfinished"
	}
	if step.Stage != "" {
		text += " (" + string(step.Stage) + ")"
	}
	if step.Awaiting != "" {
		text += ", waiting for " + step.Awaiting
	}
	return text
}
