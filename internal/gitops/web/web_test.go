package web

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// source is a fleet that stands still. Its extra text goes wherever users' text can.
type source struct{ extra string }

func (s source) commit(subject string) plan.Commit {
	return plan.Commit{Hash: fmt.Sprintf("%x", subject[3:]), Subject: subject + s.extra, Author: "ops" + s.extra}
}

func (s source) cluster(name string, state status.State, message string) status.Cluster {
	c := status.Cluster{
		Name: name, State: state, Message: message + s.extra, Labels: map[string]string{"site": "ams" + s.extra},
		Distribution: "talos", Commit: s.commit("Raise the pod limit"), CheckedAt: time.Now(),
		Plan: &plan.Plan{Name: name, ID: "7f3a9c1e52d0"},
	}
	for i, node := range []string{"cp1", "cp2", "cp3", "worker1"} {
		role := map[byte]string{'c': "controlplane", 'w': "worker"}[node[0]]
		c.Plan.Nodes = append(c.Plan.Nodes, plan.Node{
			Name: node + s.extra, Address: fmt.Sprint("192.0.2.1", i+1), Role: role, Reachable: true, Healthy: true,
			InSync: state != status.Applying || i < 2, Version: "v1.12.6", KubernetesVersion: "v1.34.3",
		})
		if state != status.Applying {
			continue
		}
		if c.Rollout == nil {
			c.Rollout = &plan.Run{Started: time.Now().Add(-3 * time.Minute), Result: plan.RunRunning}
		}
		c.Plan.Steps = append(c.Plan.Steps,
			plan.Step{Action: plan.Configure, Target: node + s.extra, Role: role, Changes: []plan.Change{
				{Op: plan.Changed, Path: "machine.kubelet.extraArgs.max-pods", Before: "110", After: "250" + s.extra},
			}})
		outcome := []plan.Outcome{plan.Done, plan.Done, plan.Running, plan.NotReached}[i]
		c.Rollout.Steps = append(c.Rollout.Steps,
			plan.RunStep{Action: plan.Configure, Target: node + s.extra, Outcome: outcome})
		if outcome != plan.NotReached {
			c.Rollout.Events = append(c.Rollout.Events,
				plan.Event{Time: time.Now(), Action: plan.Configure, Target: node + s.extra, Outcome: outcome})
		}
	}
	return c
}

func (s source) Fleet() status.Fleet {
	held := s.cluster("staging", status.Held, "held by pull request 42")
	held.Plan.HeldBy = "42"
	held.Plan.Blockers = []plan.Blocker{{Name: "cni", Message: "the CNI changes", Hint: "do not"}}
	return status.Fleet{
		Repository: "git.example.test/ops/fleet" + s.extra, Branch: "main", Commit: s.commit("Raise the pod limit"),
		FetchedAt: time.Now(), Leader: true,
		Clusters: []status.Cluster{
			s.cluster("homelab", status.Applying, ""), s.cluster("production", status.InSync, ""), held,
			{
				Name: "broken", State: status.Error,
				Message: "clusters/broken/cluster.yaml:4: unknown key\n  hint: " + s.extra,
			},
		},
	}
}

func (s source) Cluster(name string) (status.Cluster, bool) {
	clusters := s.Fleet().Clusters
	if i := slices.IndexFunc(clusters, func(c status.Cluster) bool { return c.Name == name }); i >= 0 {
		return clusters[i], true
	}
	return status.Cluster{}, false
}

func (s source) Runs(name string) []plan.Run {
	if name != "homelab" {
		return nil
	}
	started := time.Now().Add(-5 * time.Hour)
	return []plan.Run{{
		Commit: s.commit("Upgrade Talos"), Started: started, Finished: started.Add(14 * time.Minute),
		Result: plan.RunFailed, Error: "cp2 did not come back" + s.extra,
	}}
}

func get(t *testing.T, s status.Source, path string, code int) string {
	t.Helper()
	reply := httptest.NewRecorder()
	Handler(s).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
	if reply.Code != code || !strings.Contains(reply.Header().Get("Content-Security-Policy"), "default-src 'none'") {
		t.Fatalf("%s answers %d %v: %s", path, reply.Code, reply.Header(), reply.Body)
	}
	return reply.Body.String()
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in %s", part, text)
		}
	}
}

func TestPages(t *testing.T) {
	fleet := get(t, source{}, "/", http.StatusOK)
	wantAll(t, fleet, "4 clusters", "1 in sync", "Talos v1.12.6", "held by pull request 42", "2 of 4 steps",
		`href="clusters/homelab"`)
	if strings.Index(fleet, "clusters/broken") > strings.Index(fleet, "clusters/homelab") {
		t.Error("the cluster with an error is not first")
	}
	wantAll(t, get(t, source{}, "/clusters/homelab", http.StatusOK),
		"4 of 4 healthy", "max-pods: 110 → 250", "3 control planes (cp1, cp2, cp3) one at a time",
		"configure cp3: running", "cp2 did not come back", "14m0s")
	wantAll(t, get(t, source{}, "/clusters/broken", http.StatusOK), "unknown key", "None yet")
	wantAll(t, get(t, source{}, "/clusters/other", http.StatusNotFound), "No such cluster")
	get(t, source{}, "/templates/fleet.html", http.StatusNotFound)

	reply := httptest.NewRecorder()
	if Handler(source{}).ServeHTTP(reply,
		httptest.NewRequest(http.MethodPost, "/", nil)); reply.Code != http.StatusMethodNotAllowed {
		t.Errorf("a POST answers %d", reply.Code)
	}
}

func TestColoursAndAdvice(t *testing.T) {
	wantAll(t, get(t, source{}, "/clusters/homelab", http.StatusOK), `"pill busy">applying`, `"pill bad">failed`,
		`"pill good">in sync`, `"pill warn">out of sync`, `<li class="good">`, `<li class="idle">`)
	wantAll(t, get(t, source{}, "/clusters/staging", http.StatusOK),
		`"pill warn">held`, "Hint: do not<br>To go ahead anyway: --allow cni")
}

func TestJSON(t *testing.T) {
	var fleet status.Fleet
	if err := json.Unmarshal([]byte(get(t, source{}, "/api/fleet", http.StatusOK)), &fleet); err != nil ||
		len(fleet.Clusters) != 4 || fleet.FormatVersion != 1 {
		t.Errorf("got %+v, %v", fleet, err)
	}
	wantAll(t, get(t, source{}, "/api/clusters/production", http.StatusOK), `"formatVersion":1,"name":"production"`,
		`"steps":[]`, `"runs":[]`)
	get(t, source{}, "/api/clusters/other", http.StatusNotFound)
}

// chromium runs a headless browser that can reach loopback only.
func chromium(t *testing.T, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	profile, err := os.MkdirTemp("", "chromium")
	if err != nil {
		t.Fatal(err)
	}
	// Its helpers may still be writing, which would fail the clean-up of t.TempDir.
	defer os.RemoveAll(profile)
	command := exec.CommandContext(ctx, "chromium", append([]string{
		"--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars",
		"--user-data-dir=" + profile,
		"--disable-background-networking", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}, args...)...)
	command.Stderr, command.WaitDelay = io.Discard, time.Second
	output, err := command.Output()
	if len(output) == 0 && err != nil {
		t.Fatalf("chromium: %v", err)
	}
	return string(output)
}

// The first answer is a plain page, so the markup can only arrive by the page's own refresh.
func TestInABrowserThePageUpdatesAndMarkupStaysText(t *testing.T) {
	const markup = `"><img src=/injected><script>document.body.remove()</script>`
	var pagesServed atomic.Int32
	server := httptest.NewServer(http.StripPrefix("/prefix",
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s := source{}
			if r.URL.Path == "/clusters/homelab" && pagesServed.Add(1) > 1 {
				s.extra = markup
			}
			Handler(s).ServeHTTP(w, r)
		})))
	defer server.Close()

	dom := chromium(t, "--virtual-time-budget=2500", "--dump-dom", server.URL+"/prefix/clusters/homelab")
	escaped := strings.NewReplacer("<", "&lt;", ">", "&gt;").Replace(markup)
	wantAll(t, dom, "Raise the pod limit"+escaped, "cp1"+escaped, "site=ams"+escaped, "250"+escaped)
	if fleet := get(t, source{markup}, "/", http.StatusOK); strings.Contains(dom+fleet, "<img src=\"/injected") ||
		strings.Contains(fleet, "<img src=/injected") {
		t.Errorf("markup is live in %s%s", dom, fleet)
	}

	// SCREENSHOTS=DIR also saves pictures of both pages.
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		plain := httptest.NewServer(Handler(source{}))
		defer plain.Close()
		for page, path := range map[string]string{"fleet": "/", "cluster": "/clusters/homelab"} {
			for look, flags := range map[string][]string{
				"light": {"--window-size=1150,1100"},
				"dark":  {"--window-size=1150,1100", "--blink-settings=preferredColorScheme=0"},
				"phone": {"--window-size=390,1500"},
			} {
				chromium(t, append(flags, "--screenshot="+filepath.Join(dir, page+"-"+look+".png"), plain.URL+path)...)
			}
		}
	}
}
