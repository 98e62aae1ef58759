package pullrequest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
)

// actions runs the job that an event starts in Actions.
func (w *world) actions(event, payload string) error {
	env := map[string]string{
		"GITHUB_ACTIONS": "true", "GITHUB_TOKEN": "t",
		"GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": tempFile(w.t, payload),
	}
	job, err := DetectJob(func(name string) string { return env[name] })
	if err != nil {
		return err
	}
	return w.ci(job)
}

// mergeChange merges a pull request for one file, and returns it with the event of that push.
func (w *world) mergeChange(branch, file, content string) (number int, push string) {
	w.t.Helper()
	before := w.git("rev-parse", "main")
	number, _ = w.propose(branch, file, content)
	must(w.Merge(number))(w.t)
	return number, fmt.Sprintf(`{"before": %q}`, before)
}

func TestAPushTakesUpWhatACancelledJobLeft(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	check(t, w.ci(Job{Sweep: true}))
	start, first := w.git("rev-parse", "main"), w.push("main", "shared.yaml", zone("one"))
	ctx, cancel := context.WithCancel(t.Context())
	w.fleet.onStep(func(_ context.Context, node string) error {
		if node == "agent" {
			cancel()
		}
		return nil
	})
	killed := must(newCIRun(ctx, Job{Config: w.config, Before: start}, t.TempDir(), w.fleet.host(t)))(t)
	if killed.run(ctx) == nil {
		t.Fatal("the job was not cut short")
	}
	w.fleet.onStep(nil)

	// One cluster is half done, and the job never came to the other.
	second := w.push("main", "clusters/c/zone.yaml", zone("two"))
	check(t, w.ci(Job{Before: first}))
	if got := w.fleet.zone("a") + " " + w.fleet.zone("b") + " " + w.fleet.zone("c"); got != "one one two" {
		t.Fatalf("the zones are %s", got)
	}

	// The others are no reason to wait or to fail, and their drift is left to the schedule.
	w.fleet.with("a", func(s *fakeState) { s.zones["agent"], s.locked = "start", true })
	w.fleet.with("b", func(s *fakeState) { s.zones["agent"] = "drifted" })
	w.fleet.with("c", func(s *fakeState) { s.panics = true })
	w.push("main", "README.md", "No cluster changes.")
	check(t, w.ci(Job{Before: second}))
	if got := w.fleet.zone("a") + " " + w.fleet.zone("b"); got != "start drifted" {
		t.Errorf("the zones are %s", got)
	}
}

func TestAJobThatTheForgeMayCancelDrainsNoNode(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "gitea")
	number, push := w.mergeChange("first", "clusters/c/zone.yaml", zone("drained"))
	w.fleet.with("a", func(s *fakeState) { s.zones["agent"] = "harmless to change" })
	check(t, w.actions("push", push))
	if got := w.fleet.zone("a") + " " + w.fleet.zone("c"); got != "start start" {
		t.Fatalf("the zones are %s", got)
	}
	apply := w.offered(w.await(number, "merged", "Gitea 1.25", "upgrade to Gitea 1.26"))

	// A command is for the job of its own comment, which nothing cancels.
	id := must(w.Comment(operator, number, apply))(t)
	check(t, w.actions("schedule", ""))
	check(t, w.actions("pull_request_target",
		fmt.Sprintf(`{"action": "synchronized", "pull_request": {"number": %d}}`, number)))
	if got := w.fleet.zone("c"); got != "start" {
		t.Fatalf("a job that can be cancelled took the cluster to %s", got)
	}
	check(t, w.actions("issue_comment", fmt.Sprintf(`{"issue": {"number": %d, "pull_request": {}}}`, number)))
	w.answer(number, id, "rocket", "`c`: **applied**")
}

func TestLaterReleasesKeepTheirJobs(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "gitea")
	_, push := w.mergeChange("first", "clusters/c/zone.yaml", zone("drained"))
	gitea := httputil.NewSingleHostReverseProxy(must(url.Parse(w.config.URL))(t))
	for release, want := range map[string]string{
		"1.26.0+dev-12-gabcdef": "drained", "14.0.1+gitea-1.22.0": "drained",
		"11.0.8+gitea-1.22.0": "start", "development": "start",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/api/v1/version" {
				_, _ = fmt.Fprintf(rw, `{"version": %q}`, release)
			} else {
				gitea.ServeHTTP(rw, r)
			}
		}))
		t.Cleanup(server.Close)
		w.config.URL = server.URL
		w.fleet.with("c", func(s *fakeState) { clear(s.zones) })
		check(t, w.actions("push", push))
		if got := w.fleet.zone("c"); got != want {
			t.Errorf("under %s the zone is %s, want %s", release, got, want)
		}
	}
}

func TestAGitLabJobEditsOnlyAtTheEnd(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "gitlab")
	standIn := w.Repository.(*hosting.StandIn)
	w.fleet.onStep(func(context.Context, string) error { time.Sleep(100 * time.Millisecond); return nil })
	wantEdits := func(most int, job Job) {
		t.Helper()
		job.Config = w.config
		c, before := must(newCIRun(t.Context(), job, t.TempDir(), w.fleet.host(t)))(t), standIn.Edits()
		c.progressEvery = time.Millisecond
		check(t, c.run(t.Context()))
		if edits := standIn.Edits() - before; edits > most {
			t.Errorf("%d edits have each started a pipeline", edits)
		}
	}
	number, _ := w.propose("first", "clusters/c/zone.yaml", zone("one"))
	check(t, w.ci(Job{PullRequest: number}))
	check(t, w.Approve(reviewer, number))
	id := must(w.Comment(operator, number, w.offered(w.await(number, "plan"))))(t)
	// The plan comment is edited once too, to stay as the record.
	wantEdits(2, Job{PullRequest: number})
	w.answer(number, id, "rocket", "`c`: **applied**")
	check(t, w.Close(number))
	check(t, w.ci(Job{PullRequest: number}))

	number, _ = w.mergeChange("second", "clusters/c/zone.yaml", zone("two"))
	wantEdits(1, Job{Before: w.git("rev-parse", "main")})
	w.await(number, "merged", "`c`: **applied**")
}

func TestAMergeQueueGetsItsStatusWithoutKeys(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	standIn := w.Repository.(*hosting.StandIn)
	enqueue := func(branch, file, content, onto string) (commit, event string) {
		number, _ := w.propose(branch, file, content)
		commit, ref, err := standIn.Enqueue(number, onto)
		check(t, err)
		return commit, fmt.Sprintf(`{"action": "checks_requested", "merge_group":
			{"head_sha": %q, "head_ref": %q, "base_ref": "refs/heads/main"}}`, commit, ref)
	}
	good, event := enqueue("good", "clusters/c/zone.yaml", zone("one"), "main")
	check(t, w.actions("merge_group", event))
	w.awaitStatus(good, "plan", "success")

	bad, event := enqueue("bad", "shared.yaml", zone("one")+"nonsense: 1\n", good)
	if w.actions("merge_group", event) == nil {
		t.Error("the job of a broken spec is green")
	}
	if status := w.awaitStatus(bad, "plan", "failure"); !strings.Contains(status.Description, "nonsense") {
		t.Errorf("the status says %q", status.Description)
	}
	for _, name := range []string{"a", "b", "c"} {
		if w.fleet.state(name).opened > 0 {
			t.Errorf("the keys of %s were used", name)
		}
	}

	// The controller finds the queue by polling.
	polled, _ := enqueue("polled", "README.md", "No cluster changes.", good)
	w.serve(false).awaitStatus(polled, "plan", "success")
}
