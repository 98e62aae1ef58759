package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
)

// served is a running "gitopsctl serve".
type served struct {
	*process
	url string
}

var listening = regexp.MustCompile(`msg=listening url=(\S+)`)

// serveWith starts a program's controller, with its own data folder and a free port.
func serveWith(t testing.TB, s shell, program string, args ...string) served {
	t.Helper()
	args = append([]string{"serve", "--interval", "100ms", "--data-dir", t.TempDir(), "--listen", "127.0.0.1:0"},
		args...)
	p := s.startProgram(t, program, args...)
	p.awaitText(t, "msg=watching")
	return served{p, listening.FindStringSubmatch(p.output())[1]}
}

func (c served) get(t testing.TB, path string) string {
	t.Helper()
	reply, err := http.Get(c.url + path)
	check(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	check(t, err)
	if reply.StatusCode != http.StatusOK {
		t.Fatalf("%s answers %s: %s", path, reply.Status, body)
	}
	return string(body)
}

func (c served) fleet(t testing.TB) status.Fleet {
	t.Helper()
	var fleet status.Fleet
	check(t, json.Unmarshal([]byte(c.get(t, "/api/fleet")), &fleet))
	return fleet
}

// awaitState waits for the first cluster to be in a state, as of a commit.
func (c served) awaitState(t testing.TB, commit string, state status.State) status.Cluster {
	t.Helper()
	return c.awaitCluster(t, fmt.Sprintf("the state %s at %s", state, commit), func(k status.Cluster) bool {
		return k.State == state && k.Commit.Hash == commit
	})
}

func (c served) awaitCluster(t testing.TB, what string, condition func(status.Cluster) bool) status.Cluster {
	t.Helper()
	var all []status.Cluster
	c.await(t, what, func() bool {
		time.Sleep(40 * time.Millisecond)
		all = c.fleet(t).Clusters
		return len(all) > 0 && condition(all[0])
	})
	return all[0]
}

// awaitChecks waits until the first cluster has been checked twice more.
func (c served) awaitChecks(t testing.TB) {
	t.Helper()
	var last status.Cluster
	for range 3 {
		last = c.awaitCluster(t, "another check", func(k status.Cluster) bool {
			return k.CheckedAt.After(last.CheckedAt)
		})
	}
}

func (c served) wantMetric(t testing.TB, line string) {
	t.Helper()
	if all := c.get(t, "/metrics"); !strings.Contains(all, line) {
		t.Fatalf("want %q in:\n%s", line, all)
	}
}

func (c served) terminate(t testing.TB) {
	t.Helper()
	c.signal(t, syscall.SIGTERM)
	c.wait(t).wantCode(t, 0)
}

// serveGit serves a repository over HTTP with git's own server, behind a token and a switch.
func serveGit(t testing.TB, s shell, token string) (url string, down *atomic.Bool) {
	down = &atomic.Bool{}
	backend := &cgi.Handler{
		Path: filepath.Join(s.git(t, "--exec-path"), "git-http-backend"),
		Env:  append([]string{"GIT_PROJECT_ROOT=" + s.dir, "GIT_HTTP_EXPORT_ALL=1"}, s.env...),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.WriteHeader(http.StatusUnauthorized)
		} else if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			backend.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/.git", down
}
