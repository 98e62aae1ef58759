package controller

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func (r running) awaitView(what string, condition func(status.Cluster) bool) (view status.Cluster) {
	r.world.t.Helper()
	r.world.await(what, func() bool {
		view, _ = r.Cluster("lab")
		return condition(view)
	})
	return view
}

func listen(t *testing.T) (config []notificationConfig, notes chan notification) {
	notes = make(chan notification, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var note notification
		_ = json.NewDecoder(r.Body).Decode(&note)
		notes <- note
	}))
	t.Cleanup(receiver.Close)
	return []notificationConfig{{URL: receiver.URL}}, notes
}

func TestAfterACrashTheStepsThatWereDoneShowAsDone(t *testing.T) {
	t.Parallel()
	w, hold, dir := newWorld(t, "lab"), make(chan struct{}), t.TempDir()
	w.with("lab", func(s *standIn) { s.live, s.hold = [2]string{"0", "0"}, hold })
	c, release := w.serve(Config{DataDir: dir}), sync.OnceFunc(func() { close(hold) })
	defer release()
	hold <- struct{}{}
	w.await("the second step to be saved", func() bool {
		store := c.journal.store.Load()
		if store == nil {
			return false
		}
		runs, _ := store.Runs("lab")
		return len(runs) == 1 && runs[0].Steps[1].Outcome == plan.Running
	})
	if past := c.Runs("lab"); len(past) > 0 {
		t.Errorf("a run that lives is among the past ones: %+v", past)
	}
	// This is the file as a crash would leave it.
	file, err := os.ReadFile(filepath.Join(dir, "history.db"))
	check(t, err)
	release()
	c.awaitState("lab", status.InSync)
	c.stop()
	check(t, os.WriteFile(filepath.Join(dir, "history.db"), file, 0o600))

	c = w.serve(Config{DataDir: dir})
	w.await("the history", func() bool { return len(c.Runs("lab")) > 0 })
	run := c.Runs("lab")[0]
	if run.Result != plan.RunInterrupted || run.Steps[0].Outcome != plan.Done || len(run.Events) != 3 ||
		!run.Finished.After(run.Started) || run.By.Via != plan.ViaController {
		t.Errorf("got %+v", run)
	}
}

func TestAWaitBeforeTheFirstStepIsShownAndIsNoRollout(t *testing.T) {
	t.Parallel()
	w, lease := newWorld(t, "lab"), make(chan struct{})
	w.with("lab", func(s *standIn) { s.live[0], s.lease = "0", lease })
	c, release := w.serve(Config{}), sync.OnceFunc(func() { close(lease) })
	defer release()
	view := c.awaitView("the wait", func(view status.Cluster) bool { return view.Awaiting == "the Lease" })
	if view.Rollout != nil || view.State == status.Applying || len(c.Runs("lab")) > 0 {
		t.Errorf("got %+v", view)
	}
	release()
	if view := c.awaitState("lab", status.InSync); view.Awaiting != "" {
		t.Errorf("it still awaits %s", view.Awaiting)
	}
}

func TestACommentsApplyIsShownSavedCountedAndAnnounced(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab")
	receivers, notes := listen(t)
	c := w.serve(Config{Notifications: receivers})
	c.awaitState("lab", status.InSync)

	record := runner.Planned(&plan.Plan{Name: "lab", Steps: []plan.Step{{Action: plan.Configure, Target: "n0"}}})
	record.ID, record.Started, record.By = "0000000a", time.Now(), plan.Starter{Via: plan.ViaComment, Who: "ann"}
	record.Steps[0].Outcome = plan.Running
	c.host().Follow(record)
	if view, _ := c.Cluster("lab"); view.State != status.Applying || view.Rollout.By.Who != "ann" {
		t.Errorf("got %+v", view)
	}

	record.Failures = []plan.Failure{{
		Action: plan.Configure, Target: "n0", Error: "timed out",
		Unwell: []plan.Component{{Name: "kubelet", State: "exited", Log: []string{"unknown flag"}}},
		Next:   []plan.NextStep{{Text: "Push a fix"}},
	}}
	c.host().Follow(record.Ended(errors.New("timed out")))
	if view, _ := c.Cluster("lab"); view.Rollout != nil || c.Runs("lab")[0].Result != plan.RunFailed {
		t.Errorf("got %+v and %+v", view, c.Runs("lab"))
	}
	c.wantMetrics(`gitopsctl_runs_total{cluster="lab",result="failed"} 1`)
	w.await("a notification", func() bool { return len(notes) > 0 })
	note := <-notes
	for _, text := range []string{note.Message, note.Text} {
		wantText(t, text, "Failed to configure n0", "kubelet: exited", "unknown flag", "Push a fix")
	}
	if note.Event != eventFailure || len(note.Failures) != 1 {
		t.Errorf("got %+v", note)
	}
}

func TestTheRunsOfOthersAreCopiedOnceAndOutlastTheClustersHistory(t *testing.T) {
	t.Parallel()
	w, dir := newWorld(t, "lab"), t.TempDir()
	run := plan.Run{
		ID: "0000000a", Cluster: "its-former-name", By: plan.Starter{Via: plan.ViaTerminal, Who: "ann"},
		Started: time.Now(), Result: plan.RunRunning,
	}
	w.with("lab", func(s *standIn) { s.runs = []plan.Run{run} })
	// Only the run that is under way brings the next check about.
	c := w.serve(Config{DataDir: dir})
	c.awaitView("ann's run", func(view status.Cluster) bool { return view.Rollout != nil })
	if past := c.Runs("lab"); len(past) > 0 {
		t.Errorf("a run that lives is among the past ones: %+v", past)
	}

	run.Result, run.Failures = plan.RunFailed, []plan.Failure{{Error: "timed out"}}
	tip := w.git("rev-parse", "HEAD")
	w.with("lab", func(s *standIn) { s.runs, s.failed, s.live[0] = []plan.Run{run}, tip, "broken" })
	explained := func(view status.Cluster) bool {
		return view.State == status.Failed && view.Rollout == nil && len(view.Explained(c.Runs).Failures) == 1
	}
	c.awaitView("ann's failure", explained)
	w.with("lab", func(s *standIn) { s.downloads = 0 })
	for range 3 {
		before := w.contacts("lab")
		c.wake("lab")
		w.await("a check", func() bool { return w.contacts("lab") > before })
	}
	c.stop()
	w.with("lab", func(s *standIn) {
		if s.runs = nil; s.downloads > 0 {
			t.Errorf("%d records were downloaded again", s.downloads)
		}
	})

	c = w.serve(Config{DataDir: dir})
	c.awaitView("ann's failure after a restart", explained)
}

func TestAReceiverThatFailsIsAProblem(t *testing.T) {
	t.Parallel()
	receivers, _ := listen(t)
	c := newWorld(t, "lab").serve(Config{Notifications: receivers})
	named := func(problem string) bool { return problem[:16] == "notifications[0]" }
	for _, err := range []error{errors.New("refused"), nil} {
		c.notifier.count(c.notifier.receivers[0], notification{}, err)
		if problems := c.Fleet().Problems; slices.ContainsFunc(problems, named) != (err != nil) {
			t.Errorf("after %v, the problems are %q", err, problems)
		}
	}
}
