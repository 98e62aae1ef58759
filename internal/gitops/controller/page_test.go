package controller

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func TestAClusterThatWaitsKeepsTheCommitThatItGot(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab", "staging")
	w.clusters["staging"].sick = true
	first := w.git("rev-parse", "HEAD")
	c := w.serve(Config{})
	if got := c.awaitState("lab", status.InSync).Applied; got.Hash != first {
		t.Errorf("in sync, it has %+v, want %s", got, first)
	}
	w.spec("lab", "labels: {release: '2'}", "after: [staging]")
	w.commit()
	if got := c.awaitState("lab", status.Waiting).Applied; got.Hash != first || got.Subject == "" {
		t.Errorf("waiting, it has %+v, want %s", got, first)
	}
	// A person has applied a commit that was never pushed, and then files that were never committed.
	for _, applied := range []string{strings.Repeat("1", 40), ""} {
		w.with("lab", func(s *standIn) { s.applied = applied })
		w.await("the commit "+applied, func() bool {
			return c.awaitState("lab", status.Waiting).Applied == plan.Commit{Hash: applied}
		})
	}
}

func TestAFailureIsReportedOnceAndItsLogIsNeverPublic(t *testing.T) {
	t.Parallel()
	const logged = "a line of the log"
	for _, page := range []pageConfig{{}, {TokenFile: secretFile(t, "sesame")}, {Public: true}} {
		w := newWorld(t, "lab")
		w.clusters["lab"].reports = []plan.Failure{{
			Error: "it did not come back", Unwell: []plan.Component{{Name: "kubelet", Log: []string{logged}}},
		}}
		w.spec("lab", "labels: {release: bad}")
		w.commit()
		c := w.serve(Config{StatusPage: page})
		if message := c.awaitState("lab", status.Failed).Message; strings.Contains(message, "come back") {
			t.Errorf("the message repeats the report: %s", message)
		}
		for _, path := range []string{"/clusters/lab", "/api/clusters/lab", "/api/fleet"} {
			var body string
			w.await("the report in "+path, func() bool {
				_, body = c.ask(http.MethodGet, "http://localhost"+path, "", "Authorization", "Bearer sesame")
				return strings.Contains(body, "it did not come back")
			})
			if strings.Contains(body, logged) == page.Public {
				t.Errorf("with %+v, %s is: %s", page, path, body)
			}
		}
	}
}
