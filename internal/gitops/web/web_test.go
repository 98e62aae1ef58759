package web

import (
	"encoding/json"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func get(t *testing.T, s status.Source, path string, code int) string {
	t.Helper()
	reply := httptest.NewRecorder()
	Handler(s).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	if reply.Code != code || !strings.Contains(reply.Header().Get("Content-Security-Policy"), "default-src 'none'") {
		t.Fatalf("%s answers %d %v: %s", path, reply.Code, reply.Header(), reply.Body)
	}
	return reply.Body.String()
}

var tag = regexp.MustCompile(`<[^>]*>`)

func words(markup string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tag.ReplaceAllString(markup, " "))), " ")
}

// clusterPage returns the words of a cluster's page.
func clusterPage(t *testing.T, s status.Source, name string) string {
	t.Helper()
	return words(get(t, s, "/clusters/"+name, http.StatusOK))
}

// row returns the words of a cluster's row on the fleet's page.
func row(t *testing.T, s status.Source, name string) string {
	t.Helper()
	_, rest, _ := strings.Cut(get(t, s, "/", http.StatusOK), `<tr data-key="`+name+`">`)
	cells, _, _ := strings.Cut(rest, "</tr>")
	return words(cells)
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in %s", part, text)
		}
	}
}

func wantNone(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("want no %q in %s", part, text)
		}
	}
}

func TestPages(t *testing.T) {
	s := newSource("")
	wantAll(t, words(get(t, s, "/", http.StatusOK)),
		"8 clusters 1 failed 1 unhealthy 1 blocked 1 error 1 held 1 applying 1 waiting 1 in sync")
	wantAll(t, row(t, s, "well"),
		"in sync 4 of 4 healthy a91f6d20c4b7 Talos v1.12.6 Kubernetes v1.34.3 7 h ago just now")
	wantAll(t, clusterPage(t, s, "later"),
		"Plan, not applied", "audit-log-maxsise: 250", "3 control planes (cp1, cp2, cp3) one at a time")
	wantAll(t, clusterPage(t, s, "staging"), "Hint: do not", "--allow cni")
	wantAll(t, clusterPage(t, s, "broken"), "unknown key", "None is on record")
	wantAll(t, get(t, s, "/clusters/other", http.StatusNotFound), "No such cluster")
	get(t, s, "/templates/fleet.html", http.StatusNotFound)

	reply := httptest.NewRecorder()
	Handler(s).ServeHTTP(reply, httptest.NewRequest(http.MethodPost, "/", nil))
	if reply.Code != http.StatusMethodNotAllowed {
		t.Errorf("a POST answers %d", reply.Code)
	}
}

func TestGitsVersionIsNeverShownAsRunning(t *testing.T) {
	s := newSource("")
	wantAll(t, row(t, s, "dark"), "blocked unreachable", "no node answered",
		"Talos unknown git wants v1.13.0", "Kubernetes unknown git wants v1.34.3")
	s.edit("well", func(_ *status.Fleet, c *status.Cluster) {
		c.Plan.Nodes[0].Reachable, c.Plan.Nodes[0].KubernetesVersion = false, "v1.30.0"
	})
	wantAll(t, row(t, s, "well"), "Kubernetes v1.34.3 unknown on 1 of 4")
	wantNone(t, clusterPage(t, s, "well"), "v1.30.0")
}

func TestTheCommitThatWasAppliedIsToldFromGits(t *testing.T) {
	s := newSource("")
	wantAll(t, row(t, s, "later"), "3be41c07d9a2 git wants a91f6d20c4b7")
	wantAll(t, row(t, s, "dark"), "unknown git wants a91f6d20c4b7")
	wantAll(t, clusterPage(t, s, "later"),
		"Last applied 3be41c07d9a2 Raise the pod limit Git wants a91f6d20c4b7 Cap the audit log")
	wantAll(t, clusterPage(t, s, "staging"), "pull request 42, which are not merged")
}

func TestASickClusterComesFirstWhateverItsState(t *testing.T) {
	s := newSource("").edit("later", func(_ *status.Fleet, c *status.Cluster) { c.Plan.Nodes[1].Healthy = false })
	wantAll(t, row(t, s, "later"), "waiting unhealthy", "3 of 4 healthy")
	fleet := get(t, s, "/", http.StatusOK)
	wantAll(t, fleet, "2 unhealthy")
	if strings.Index(fleet, "clusters/later") > strings.Index(fleet, "clusters/staging") {
		t.Error("a held cluster comes before a sick one")
	}
	wantAll(t, clusterPage(t, s, "sick"), "cp3 unhealthy: the kubelet is not running", "gitopsctl logs sick cp3")
}

func TestWhatWasSeenOnceIsNotShownAsSoNow(t *testing.T) {
	for want, change := range map[string]func(*status.Fleet, *status.Cluster){
		"in sync when last seen check overdue 4 of 4 were healthy": func(_ *status.Fleet, c *status.Cluster) {
			c.CheckDue = time.Now().Add(-time.Hour)
		},
		"applying 0 of 0 steps done 4 of 4 were healthy": func(_ *status.Fleet, c *status.Cluster) {
			c.Rollout = &plan.Run{Result: plan.RunRunning}
		},
		"being checked 4 of 4 were healthy": func(_ *status.Fleet, c *status.Cluster) { c.State = status.Applying },
		"not checked yet unknown unknown unknown unknown not yet": func(_ *status.Fleet, c *status.Cluster) {
			*c = status.Cluster{Name: c.Name, State: status.Pending}
		},
	} {
		s := newSource("").edit("well", change)
		s.runs = nil
		wantAll(t, row(t, s, "well"), want)
		wantNone(t, get(t, s, "/clusters/well", http.StatusOK), ` good"`)
	}
}

func TestTheControllersProblemsAreOnEveryPage(t *testing.T) {
	s := newSource("").edit("well", func(f *status.Fleet, _ *status.Cluster) {
		f.FetchFailing, f.Problems = true, []string{"cannot follow the branch", "the forge refuses the token"}
	})
	for path, code := range map[string]int{"/": 200, "/clusters/well": 200, "/clusters/other": 404} {
		wantAll(t, words(get(t, s, path, code)), "2 problems", "refuses the token", "Git may have moved on")
	}
	wantAll(t, row(t, s, "well"), "in sync when last seen")
}

func TestAControllerThatCannotKnowTheClustersCountsNone(t *testing.T) {
	for want, fleet := range map[string]status.Fleet{
		"not the leader":             {Commit: plan.Commit{Hash: newHash}},
		"No commit has been fetched": {Leader: true},
	} {
		for path, code := range map[string]int{"/": 200, "/clusters/well": 404} {
			page := get(t, &source{fleet: fleet}, path, code)
			wantAll(t, page, want)
			wantNone(t, page, "0 clusters", "No such cluster")
		}
	}
}

func TestWhatIsAwaitedIsOnBothPages(t *testing.T) {
	s := newSource("").edit("well", func(_ *status.Fleet, c *status.Cluster) { c.Awaiting = "the Lease of ana" })
	wantAll(t, row(t, s, "homelab"), "2 of 4 steps done configure cp3: waiting for kube-apiserver to be ready")
	wantAll(t, clusterPage(t, s, "homelab"), "running configure cp3 Waiting for kube-apiserver to be ready settle")
	wantAll(t, row(t, s, "later"), "waiting for prod")
	wantAll(t, row(t, s, "well"), "waiting waiting for the Lease of ana")
	wantAll(t, clusterPage(t, s, "well"), "Waiting for the Lease of ana")
}

func TestARunShowsItsStarterAndItsStepsTimes(t *testing.T) {
	s := newSource("")
	clock := func(run, step int) string { return s.runs["well"][run].Steps[step].Started.UTC().Format(time.TimeOnly) }
	page := clusterPage(t, s, "well")
	wantAll(t, page, "the controller", "ana", "ben", "ops/fleet#41", "4m40s", "interrupted Not from a commit",
		"failed configure cp1 settle "+clock(0, 0)+" 1m10s", "done configure worker1 "+clock(2, 3)+" 1m10s",
		"unfinished configure cp2 settle "+clock(1, 1)+" not reached")
	wantNone(t, page, "running", "Waiting for", "so far")
}

func TestAFailedClusterBeginsWithItsReport(t *testing.T) {
	s := newSource("")
	top, runs, _ := strings.Cut(clusterPage(t, s, "prod"), "Last applied")
	for _, text := range []string{top, runs} {
		wantAll(t, text, "Failed to configure cp1", "kube-apiserver on cp1: CrashLoopBackOff", lastLogLine,
			"extraArgs.audit-log-maxsise", "git revert a91f6d20c4b7")
		wantNone(t, text, "the run's own error", "to try again")
	}
	wantAll(t, row(t, s, "prod"), "Failed to configure cp1 kube-apiserver: CrashLoopBackOff")

	s.edit("prod", func(_ *status.Fleet, c *status.Cluster) { c.State, c.Message = status.Waiting, "no window" })
	wantAll(t, row(t, s, "prod"), "waiting no window Failed to configure cp1")

	// The report does not wait for the check after the rollout, and is gone once the cluster is mended.
	s.edit("homelab", func(_ *status.Fleet, c *status.Cluster) { c.Rollout = &s.runs["prod"][0] })
	wantAll(t, row(t, s, "homelab"), "failed Failed to configure cp1")
	top, _, _ = strings.Cut(clusterPage(t, s, "well"), "Last applied")
	wantNone(t, top, "Failed")
}

func TestAnOldReportDoesNotExplainANewError(t *testing.T) {
	for message, explained := range map[string]bool{"the run's own error": true, "the spec is invalid": false} {
		s := newSource("").edit("well", func(_ *status.Fleet, c *status.Cluster) {
			c.State, c.Message = status.Error, message
		})
		top, _, _ := strings.Cut(clusterPage(t, s, "well"), "Last applied")
		if strings.Contains(top, "Failed to") != explained || strings.Contains(top, message) == explained {
			t.Errorf("for %q the page begins with: %s", message, top)
		}
	}
}

func TestAPublicPageHasNoLogs(t *testing.T) {
	s := newSource("")
	s.edit("homelab", func(_ *status.Fleet, c *status.Cluster) { c.Rollout = &s.runs["prod"][0] })
	for _, path := range []string{
		"/clusters/prod", "/clusters/homelab", "/clusters/well", "/api/fleet", "/api/clusters/prod",
	} {
		public := get(t, WithoutLogs(s), path, http.StatusOK)
		wantAll(t, public, "CrashLoopBackOff")
		wantNone(t, public, lastLogLine)
		wantAll(t, get(t, s, path, http.StatusOK), lastLogLine)
	}
}

func TestJSON(t *testing.T) {
	s := newSource("")
	var fleet status.Fleet
	if err := json.Unmarshal([]byte(get(t, s, "/api/fleet", http.StatusOK)), &fleet); err != nil ||
		len(fleet.Clusters) != 8 || fleet.FormatVersion != 1 || len(fleet.Clusters[2].Failures) != 1 {
		t.Errorf("got %+v, %v", fleet, err)
	}
	wantAll(t, get(t, s, "/api/clusters/sick", http.StatusOK), `"formatVersion":1,"name":"sick"`,
		`"steps":[]`, `"runs":[]`, `"applied":{"hash":"`+newHash)
	get(t, s, "/api/clusters/other", http.StatusNotFound)
}

func TestAKilledRunsLastSignOfLifeIsNotShownAsItsEnd(t *testing.T) {
	s := newSource("")
	killed := &s.runs["well"][1]
	last := killed.Events[len(killed.Events)-1].Time
	killed.Lost, killed.Finished, killed.Steps[1].Finished = true, last, last
	wantAll(t, clusterPage(t, s, "well"), "2m20s or more", "1m10s unfinished", "1m10s or more not reached")
}

func TestARebootHidesNoFailure(t *testing.T) {
	failed := plan.Run{Result: plan.RunFailed, Failures: []plan.Failure{{Target: "cp1"}}}
	got := status.Cluster{State: status.Failed}.Explained(func(string) []plan.Run {
		return []plan.Run{{Result: plan.RunSucceeded, Partial: true}, failed}
	})
	if len(got.Failures) != 1 {
		t.Errorf("a failed cluster has the reports %v", got.Failures)
	}
}
