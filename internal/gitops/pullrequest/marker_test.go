package pullrequest

import (
	"regexp"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
)

// asFirstRelease leaves a comment as the first release would have written it: with no note in its marker.
func (w *world) asFirstRelease(c hosting.Comment) {
	check(w.t, w.Edit(c.ID, regexp.MustCompile(` \| [^\n]* -->$`).ReplaceAllString(c.Body, " -->")))
}

// reword keeps nothing of a comment but its marker.
func (w *world) reword(c hosting.Comment) {
	check(w.t, w.Edit(c.ID, "Other words.\n\n"+regexp.MustCompile(`<!--.*-->$`).FindString(c.Body)))
}

func TestCIPlansAgainByTheMarkerAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	number, _ := w.propose("change", "clusters/c/zone.yaml", zone("one"))
	wantPlans := func(want int) hosting.Comment {
		t.Helper()
		check(t, w.ci(Job{PullRequest: number}))
		if got := w.fleet.state("c").opened; got != want {
			t.Fatalf("the cluster was planned %d times, want %d", got, want)
		}
		return w.await(number, "plan")
	}
	first := wantPlans(1)
	w.reword(first)
	wantPlans(1)
	w.asFirstRelease(first)
	if again := wantPlans(2); again.ID != first.ID || again.Body != first.Body {
		t.Errorf("the comment was not renewed in place:\n%s", again.Body)
	}
	w.push("main", "README.md", "The base moves.")
	wantPlans(3)
}

func TestCIReleasesAHoldByTheMarkerAlone(t *testing.T) {
	t.Parallel()
	for _, reply := range []string{"an apply's", "a refusal", "the first release's"} {
		t.Run(reply, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "github")
			number, _ := w.propose("change", "clusters/c/zone.yaml", zone("one"))
			check(t, w.ci(Job{PullRequest: number}))
			reaction := "confused"
			if reply == "an apply's" {
				reaction = "rocket"
				check(t, w.Approve(reviewer, number))
			}
			w.ciCommand(operator, number, w.offered(w.await(number, "plan")), reaction)
			if reply == "the first release's" {
				w.asFirstRelease(w.await(number, "reply"))
			}
			w.reword(w.await(number, "reply"))

			check(t, w.Close(number))
			opened := w.fleet.state("c").opened
			check(t, w.ci(Job{PullRequest: number}))
			if contacted := w.fleet.state("c").opened > opened; contacted != (reply != "a refusal") {
				t.Errorf("the cluster was contacted: %t", contacted)
			}
			w.awaitCluster("c", "start", "")
		})
	}
}
