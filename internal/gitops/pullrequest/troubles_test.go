package pullrequest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestATroubledForgeIsAProblemUntilItWorksAgain(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"github", "github-app", "gitlab", "gitea"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			repository, app := newForge(t, kind)
			access := repository.Access()
			var status atomic.Int32
			proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(access.URL))(t))
			server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
				if status.Load() == 0 {
					proxy.ServeHTTP(rw, r)
					return
				}
				rw.WriteHeader(int(status.Load()))
				fmt.Fprintf(rw, `{"message": "no access for %s"}`, access.Token)
			}))
			t.Cleanup(server.Close)
			config := Config{Forge: access.Kind, URL: server.URL, Repository: access.Repository, App: app}
			if app == nil {
				config.TokenFile = tempFile(t, access.Token)
			}
			s := must(New(config, (&fakeFleet{}).host(t)))(t)
			if kind == "gitea" {
				// Gitea lists no pull requests until it has noticed that the repository is not empty.
				check(t, repository.Push(newClone(t).clone, "main"))
				check(t, retry(t.Context(), 9, func() error {
					_, err := s.forge.PullRequests(t.Context(), time.Time{})
					return err
				}))
			}

			for i, c := range []struct {
				status int32
				polls  int
				want   string
			}{
				{http.StatusUnauthorized, 1, "refuses the token"},
				{0, 1, ""},
				{http.StatusForbidden, troubleAfter - 1, ""},
				{http.StatusForbidden, 1, "cannot list pull requests"},
				{0, 1, ""},
			} {
				status.Store(c.status)
				for range c.polls {
					_, _ = s.forge.PullRequests(t.Context(), time.Time{})
				}
				got := strings.Join(s.Problems(), "\n")
				if !strings.Contains(got, c.want) || (c.want == "") != (got == "") ||
					strings.Contains(got, access.Token) {
					t.Errorf("case %d: got %q, want %q", i, got, c.want)
				}
			}
		})
	}
}
