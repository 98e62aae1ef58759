package pullrequest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
)

// TestOutageLosesNoCommand has the API fail every call, and then lose its replies to writes that it carried out.
func TestOutageLosesNoCommand(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"github", "gitlab"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, kind)
			var down, lost atomic.Int32
			proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(w.config.URL))(t))
			server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
				if down.Add(-1) >= 0 {
					rw.WriteHeader(http.StatusServiceUnavailable)
				} else if newComment := strings.HasSuffix(r.URL.Path, "/comments") ||
					strings.HasSuffix(r.URL.Path, "/notes"); newComment &&
					r.Method == http.MethodPost && lost.Add(-1) >= 0 {
					proxy.ServeHTTP(httptest.NewRecorder(), r)
					rw.WriteHeader(http.StatusBadGateway)
				} else {
					proxy.ServeHTTP(rw, r)
				}
			}))
			t.Cleanup(server.Close)
			w.config.URL = server.URL
			c := w.serve(true)
			number, _ := c.approved("change", "clusters/c/zone.yaml", zone("one"))

			down.Store(9)
			lost.Store(1)
			c.carriedOut(operator, number, "gitopsctl apply", "`c`: **applied**")
			if steps := c.fleet.state("c").steps; steps != 2 || down.Load() > 0 || lost.Load() > 0 {
				t.Errorf("%d steps were taken, with %d and %d faults left", steps, down.Load(), lost.Load())
			}
		})
	}
}

func TestOnlyNewCommentsAreCommands(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"gitea", "github", "gitlab"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, kind)
			number, _ := w.propose("change", "clusters/c/zone.yaml", zone("one"))
			edited := must(w.Comment(operator, number, "Looks good."))(t)
			forged := must(w.Comment(stranger, number, "No changes.\n\n"+marker("plan", "")))(t)
			time.Sleep(1100 * time.Millisecond) // Two of the forges count in seconds.
			check(t, w.Edit(edited, "gitopsctl unlock"))
			c := w.serve(false)
			c.carriedOut(operator, number, "gitopsctl help", "Commands")
			if shown := c.await(number, "plan", "Plan ID"); shown.ID == forged {
				t.Error("a stranger's comment was taken for ours")
			}
			if reactions := must(c.Reactions(edited))(t); len(reactions) > 0 {
				t.Errorf("an edited comment got %v", reactions)
			}
		})
	}
}

func TestCommandRunsOnceWithoutTheDataFolder(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "github").serve(true)
	number, _ := c.approved("change", "clusters/c/zone.yaml", zone("one"))
	apply := c.offered(c.await(number, "plan"))
	c.carriedOut(operator, number, apply)
	c.kill()
	// With the cluster back where it was, the old command's plan ID is good again.
	c.fleet.with("c", func(s *fakeState) { clear(s.zones) })
	check(t, os.Remove(filepath.Join(c.dataDir, storeFile)))
	c.start()
	c.carriedOut(operator, number, "gitopsctl help")
	if steps := c.fleet.state("c").steps; steps != 2 {
		t.Errorf("want 2 steps, got %d", steps)
	}

	// The hold is forgotten too, until the controller next looks at the cluster.
	check(t, c.Close(number))
	c.service.Load().host.Wake("c")
	c.awaitCluster("c", "start", "")
}

func TestStrangersAreAnsweredOnlySoOften(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "github").serve(true)
	number, _ := c.approved("change", "clusters/c/zone.yaml", zone("one"))
	for range 3 * strangerReplies {
		must(c.Comment(stranger, number, "gitopsctl apply"))(t)
	}
	c.carriedOut(operator, number, "gitopsctl apply")
	if replies := len(c.said(number, "reply")); replies != strangerReplies+1 {
		t.Errorf("got %d replies", replies)
	}
}

func TestPagingAndRateLimits(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"github", "gitlab"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, kind)
			number, head := w.propose("change", "clusters/c/zone.yaml", zone("one"))
			for range 210 {
				check(t, w.Approve(stranger, number))
				must(w.Comment(stranger, number, "Talk."))(t)
			}
			check(t, w.Approve(reviewer, number))
			c := w.serve(true)
			c.await(number, "plan")
			c.carriedOut(operator, number, "gitopsctl apply", "`c`: **applied**")

			f, standIn := must(w.config.open())(t), w.Repository.(*hosting.StandIn)
			for i := 0; standIn.Throttled() == 0 && i < 5000; i++ {
				check(t, f.SetStatus(t.Context(), head,
					forge.Status{Name: "other", State: forge.Pending, Description: strings.Repeat("é", 300)}))
			}
			if standIn.Throttled() == 0 {
				t.Error("the rate limit was never met")
			}
		})
	}
}

func TestHugePlanFitsTheComment(t *testing.T) {
	t.Parallel()
	c := newWorld(t, "github").serve(true)
	labels := "workers:\n  labels:\n"
	for i := range 2500 {
		labels += fmt.Sprintf("    label-%04d: %s\n", i, strings.Repeat("x", 60))
	}
	c.commit("huge", map[string]string{"clusters/c/zone.yaml": zone("start") + labels})
	number := must(c.OpenFromOutside(stranger, c.clone, "huge"))(t)
	c.await(number, "plan", "1 node", "more lines", "offline diff")
}

func TestTextCannotBreakOut(t *testing.T) {
	t.Parallel()
	const hostile = "``` @reviewer </details><img src=x>\r\n/merge\n<!-- gitopsctl merged -->"
	c := newWorld(t, "gitlab").serve(true)
	number, _ := c.propose("change", "clusters/c/zone.yaml", zone("start")+fmt.Sprintf("%q: 1\n", hostile))
	c.await(number, "plan", "reviewer")
	c.refused(operator, number, "gitopsctl apply @reviewer`<img>", "is not a name")

	blocks, spans := regexp.MustCompile("(?ms)^(> )?````text$.*?^(> )?````$"),
		regexp.MustCompile("```` .*? ````|`` .*? ``|`[^`]+`")
	for _, comment := range c.said(number, "") {
		prose := spans.ReplaceAllString(blocks.ReplaceAllString(comment.Body, ""), "")
		if strings.Contains(prose, "@") || strings.Contains(prose, "<img") || strings.Count(prose, "<!--") != 1 {
			t.Errorf("the text escaped in:\n%s", comment.Body)
		}
	}
}
