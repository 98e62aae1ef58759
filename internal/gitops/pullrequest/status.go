package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// checked is a commit that gets a status, and the ref that it belongs to.
type checked struct{ commit, ref string }

// checked returns the head, which once the pull request is merged is the branch's commit.
func (p *proposal) checked() checked {
	if p.pr.State == forge.Merged {
		return checked{p.head, p.pr.Branch}
	}
	return checked{p.head, p.pr.StatusRef}
}

// setStatus only reports a failure: a token without that right must not stop the workflow.
func (s *Service) setStatus(
	ctx context.Context, on checked, v verb, state forge.StatusState, text string, names []string,
) {
	if err := s.sendStatus(ctx, on, v, state, text, names); err != nil {
		s.host.Log.Warn("cannot set a commit status", "commit", on.commit, "error", err)
	}
}

func (s *Service) sendStatus(
	ctx context.Context, on checked, v verb, state forge.StatusState, text string, names []string,
) error {
	name := s.config.StatusPrefix + "/" + string(v)
	status := forge.Status{Name: name, State: state, Description: text, URL: s.jobURL, Ref: on.ref}
	// A red apply check may be an earlier job's doing. A command or a rollout that fails in this one says so itself.
	if state == forge.Failure && v == verbPlan {
		s.failed.Store(true)
	}
	if s.host.PublicURL != "" {
		status.URL = strings.TrimRight(s.host.PublicURL, "/") + "/"
		if len(names) == 1 {
			status.URL += "clusters/" + url.PathEscape(names[0])
		}
	}
	err := retry(ctx, 3, func() error { return s.forge.SetStatus(ctx, on.commit, status) })
	problem := ""
	if err != nil {
		problem = fmt.Sprintf("cannot set the status %s on %s: %s",
			name, report.ShortCommit(on.commit), describeFailure(ctx, s.forge, err))
	}
	// A refused token is a problem of its own, which ends with the next call that works.
	if ctx.Err() == nil && !errors.Is(err, forge.ErrToken) {
		s.refusals.note(on.ref == s.host.Branch, problem)
	}
	return err
}

// refusals holds what went wrong with the last status on the branch, and with the last one on a head.
// A forge may ask for different rights for the two.
type refusals struct {
	mu               sync.Mutex
	onBranch, onHead string
}

func (r *refusals) note(onBranch bool, problem string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if onBranch {
		r.onBranch = problem
	} else {
		r.onHead = problem
	}
}

// Problems returns what the status page is to say, since no pull request can show it.
func (s *Service) Problems() []string {
	problems := s.watched.problems()
	if slices.Contains(problems, tokenRefused) {
		return problems
	}
	r := &s.refusals
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(append(problems, r.onBranch, r.onHead), func(problem string) bool { return problem == "" })
}
