package pullrequest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func TestOnlyAPrivateRepositoryGetsLogs(t *testing.T) {
	t.Parallel()
	failures := []plan.Failure{{Unwell: []plan.Component{{Name: "kubelet", Log: []string{"a line"}}}}}
	for _, kind := range []string{"github", "gitlab", "gitea"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			repository, _ := newForge(t, kind)
			access := repository.Access()
			config := Config{
				Forge: access.Kind, URL: access.URL, Repository: access.Repository,
				TokenFile: tempFile(t, access.Token),
			}
			s := must(New(config, (&fakeFleet{}).host(t)))(t)
			for _, v := range []hosting.Visibility{hosting.Private, hosting.Public, hosting.Internal, hosting.Private} {
				if kind == "gitea" && v == hosting.Internal {
					continue
				}
				check(t, repository.SetVisibility(v))
				if got := hasLogs(s.shareable(t.Context(), nil, failures)); got != (v == hosting.Private) {
					t.Errorf("on a %s repository, logs are shown: %v", v, got)
				}
			}
			unanswered, cancel := context.WithCancel(t.Context())
			cancel()
			if hasLogs(s.shareable(unanswered, nil, failures)) {
				t.Error("logs are shown without an answer from the forge")
			}
		})
	}
}

func TestAReportShowsNoHandEdit(t *testing.T) {
	suspects := []plan.Change{{Path: "args", Before: "former", After: "wanted"}}
	p := &plan.Plan{Steps: []plan.Step{{}, {Drift: true}, {Unvouched: true}}}
	for _, c := range []struct {
		plan  *plan.Plan
		step  int
		shown bool
	}{{p, 0, true}, {p, 1, false}, {p, 2, false}, {nil, 0, false}} {
		failures := []plan.Failure{{Step: c.step, Suspects: suspects}}
		got := fmt.Sprint((&Service{}).shareable(t.Context(), c.plan, failures))
		if strings.Contains(got, "former") != c.shown || !strings.Contains(got, "wanted") {
			t.Errorf("step %d of %v: got %s", c.step, c.plan, got)
		}
	}
}
