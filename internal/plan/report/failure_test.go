package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func crashLoop() plan.Failure {
	return plan.Failure{
		Cluster: "lab", Action: plan.Configure, Target: "cp1", Stage: plan.StageSettle,
		Error: "timed out after 10m0s waiting for kube-apiserver on cp1 to be ready",
		Unwell: []plan.Component{{
			Node: "cp1", Name: "kube-apiserver", State: "CrashLoopBackOff",
			Log: []string{"starting", "Error: unknown flag: --bogus"},
		}},
		Suspects:  []plan.Change{{Op: plan.Added, Path: "cluster.apiServer.extraArgs.bogus", After: "x"}},
		Evidence:  plan.NamedInLog,
		Aftermath: plan.Aftermath{Fate: plan.Undone, Healthy: true},
		Next:      []plan.NextStep{{Text: "Push a fix of the change, or a revert", Command: "git revert 0123456789ab"}},
	}
}

func TestAFailureAtATerminal(t *testing.T) {
	const want = `Failed to configure cp1
  What happened:  timed out after 10m0s waiting for kube-apiserver on cp1 to be ready
  Unwell:         kube-apiserver on cp1: CrashLoopBackOff
      starting
      Error: unknown flag: --bogus
  Likely cause:   This change, which the log names
      + cluster.apiServer.extraArgs.bogus: x
  Afterwards:     The change was undone on cp1, which is healthy again
  What to do:     Push a fix of the change, or a revert:
      git revert 0123456789ab
`
	if got := FailuresText([]plan.Failure{crashLoop()}); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestANodeIsCalledHealthyOnlyIfItWasSeenSo(t *testing.T) {
	for after, want := range map[plan.Aftermath]string{
		{Fate: plan.Untouched}:                    "cp1 was not changed",
		{Fate: plan.Undone}:                       "The change was undone on cp1",
		{Fate: plan.Undone, Problem: "no etcd"}:   "The change was undone on cp1. It is not healthy (no etcd)",
		{Fate: plan.Left, Why: "it has rebooted"}: "The change was not undone on cp1: it has rebooted",
	} {
		if got := aftermathText(plan.Failure{Target: "cp1", Aftermath: after}); got != want {
			t.Errorf("%+v reads %q", after, got)
		}
	}
}

func TestAReportWithoutLogsSaysWhereTheyAre(t *testing.T) {
	failures := []plan.Failure{crashLoop()}
	public := FailuresMarkdown(plan.WithoutLogs(failures), 0)
	if strings.Contains(public, "unknown flag") || !strings.Contains(public, "`gitopsctl history lab`") ||
		!strings.Contains(public, "extraArgs.bogus") {
		t.Errorf("in public:\n%s", public)
	}
	if private := FailuresMarkdown(failures, 0); !strings.Contains(private, "unknown flag") {
		t.Errorf("the original has lost its log:\n%s", private)
	}
}

func TestALogStaysText(t *testing.T) {
	f := crashLoop()
	f.Unwell[0].State, f.Unwell[0].Log = "see @everyone", []string{"```", "/merge", "\x1b[2J@everyone\n```\n# up"}
	got := FailuresMarkdown([]plan.Failure{f}, 0)
	const want = "see `@everyone`\n  ````text\n  ```\n   /merge\n  \\x1b[2J@everyone\n  ```\n  # up\n  ````\n"
	if !strings.Contains(got, want) {
		t.Errorf("got:\n%s", got)
	}
	if text := FailuresText([]plan.Failure{f}); strings.Contains(text, "\x1b") || strings.Contains(text, "\n# up") {
		t.Errorf("at a terminal:\n%q", text)
	}
}

func TestAShortenedReportKeepsTheLogsEndAndWhatToDo(t *testing.T) {
	f := crashLoop()
	for i := range 200 {
		f.Unwell[0].Log = append([]string{fmt.Sprint(i, strings.Repeat(" noise", 100))}, f.Unwell[0].Log...)
	}
	got := FailuresMarkdown([]plan.Failure{f, f, f}, 1500)
	for _, want := range []string{"unknown flag", "git revert", "2 reports are left out", "timed out"} {
		if strings.Count(got, want) != 1 || len(got) > 1500 {
			t.Errorf("want %q once in these %d bytes:\n%s", want, len(got), got)
		}
	}
}
