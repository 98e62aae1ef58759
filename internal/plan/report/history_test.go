package report

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func someHistories() []ClusterHistory {
	start := time.Date(2026, 3, 2, 9, 10, 0, 0, time.UTC)
	step := func(target string, outcome plan.Outcome) plan.RunStep {
		return plan.RunStep{Action: plan.Configure, Target: target, Outcome: outcome}
	}
	killed := plan.Run{
		ID: "00000002", By: plan.Starter{Via: plan.ViaTerminal, Who: "ann@laptop"}, Result: plan.RunInterrupted,
		Lost: true, Started: start.Add(time.Hour), Finished: start.Add(61 * time.Minute), Error: "its process is gone",
		Steps: []plan.RunStep{step("cp1", plan.Done), step("cp2", plan.Running), step("cp3", plan.NotReached)},
	}
	failed := plan.Run{
		ID: "00000001", By: plan.Starter{Via: plan.ViaController}, Result: plan.RunFailed,
		Commit:  plan.Commit{Hash: strings.Repeat("ab", 20), Subject: "Ask @all | \x1b[2J"},
		Started: start, Finished: start.Add(90 * time.Second), Error: "configure cp1: timed out",
		Steps:  []plan.RunStep{step("cp1", plan.Failed)},
		Events: []plan.Event{{Action: plan.Configure, Target: "cp1", Outcome: plan.Failed, Message: "timed out"}},
		Failures: []plan.Failure{{
			Cluster: "prod", Action: plan.Configure, Target: "cp1", Error: "timed out",
			Unwell:   []plan.Component{{Name: "kubelet", State: "exited", Log: []string{"a-line-of-its-log"}}},
			Suspects: []plan.Change{plan.NewChange("args", "set-by-hand", "wanted")},
		}},
	}
	return []ClusterHistory{
		{Name: "dead", Error: "connection refused"},
		{Name: "prod", Runs: plan.Runs{List: []plan.Run{killed, failed}, Skipped: []string{"the Secret x: damaged"}}},
		{Name: "quiet"},
	}
}

func TestHistory(t *testing.T) {
	for name, c := range map[string]struct {
		format    string
		options   HistoryOptions
		want, not []string
	}{
		"text": {
			format: "text",
			want: []string{
				"prod: 2 runs", "1m0s or more interrupted 1/3 ann@laptop at a terminal uncommitted files",
				"1m30s failed 0/1 the controller abababababab Ask", "Skipped the Secret x",
				"failed was 00000001. Its report is from that time. Failed to configure cp1",
				"a-line-of-its-log", "set-by-hand", "quiet: 0 runs",
			},
			not: []string{"dead", "\x1b", "ended early"},
		},
		"steps": {
			format: "text", options: HistoryOptions{Steps: true},
			want: []string{"2 - unfinished configure cp2", "ended early: its process is gone", "a-line-of-its-log"},
			not:  []string{"failed: timed out"},
		},
		"public": {
			format: "text", options: HistoryOptions{Public: true},
			want: []string{"kubelet: exited", "wanted"}, not: []string{"a-line-of-its-log", "set-by-hand"},
		},
		"public JSON": {
			format: "json", options: HistoryOptions{Public: true},
			want: []string{`"logWithheld": true`}, not: []string{"a-line-of-its-log"},
		},
		"markdown": {
			format: "markdown", options: HistoryOptions{Steps: true},
			want: []string{"| 2026-03-02 `09:10:00` UTC | 1m30s | failed |", "Ask `@all` `¦`", "kubelet: exited"},
			not:  []string{"a-line-of-its-log", "set-by-hand", "\x1b"},
		},
	} {
		var out strings.Builder
		if err := History(&out, c.format, someHistories(), c.options); err != nil {
			t.Fatal(err)
		}
		got := strings.Join(strings.Fields(out.String()), " ")
		for _, text := range c.want {
			if !strings.Contains(got, text) {
				t.Errorf("%s lacks %q:\n%s", name, text, &out)
			}
		}
		for _, text := range c.not {
			if strings.Contains(got, text) {
				t.Errorf("%s has %q:\n%s", name, text, &out)
			}
		}
	}
}

func TestHistoryAsJSONNamesEveryCluster(t *testing.T) {
	var out strings.Builder
	var got struct {
		FormatVersion int
		Clusters      []struct {
			Name, Error string
			Runs        []plan.Run
		}
	}
	if err := History(&out, "json", someHistories(), HistoryOptions{}); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got.FormatVersion != 1 ||
		got.Clusters[0].Error == "" || len(got.Clusters[1].Runs[1].Failures[0].Unwell[0].Log) != 1 ||
		got.Clusters[2].Runs == nil {
		t.Errorf("%v in %s", err, &out)
	}
}

func TestAShortenedReportKeepsTheEndOfItsLogAndWhatToDo(t *testing.T) {
	long := strings.Repeat("é", 1500)
	log := append(slices.Repeat([]string{long}, 39), "its-last-line")
	failure := plan.Failure{
		Cluster: "prod", Action: plan.Configure, Target: "cp1", Error: long,
		Unwell:   slices.Repeat([]plan.Component{{Name: "kubelet", State: "exited", Log: log}}, 8),
		Suspects: slices.Repeat([]plan.Change{{Op: plan.Added, Path: "flag", After: long}}, 8),
		Next:     []plan.NextStep{{Text: "Revert it", Command: "git revert 1a2b"}},
	}
	got := FailuresWithin(slices.Repeat([]plan.Failure{failure}, 20), 3500)
	for _, want := range []string{"its-last-line", "flag", "git revert 1a2b", "gitopsctl history prod"} {
		if len(got) > 3500 || !strings.Contains(got, want) {
			t.Fatalf("want %q in %d bytes:\n%s", want, len(got), got)
		}
	}
	if failure.Unwell[0].Log[38] != long {
		t.Error("the caller's report was changed")
	}
}
