package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// troubleAfter is how many calls of one kind must fail in a row. Fewer are a hiccup.
const troubleAfter = 3

const tokenRefused = "the forge refuses the token, so no pull request gets a plan, an answer or a report: " +
	"if it has expired or was revoked, configure a new one and restart the controller"

// watchedForge notes what goes wrong with the forge, since no pull request can show that. It watches the calls that
// are made again until they work, so that a trouble ends with its cause.
type watchedForge struct {
	forge.Forge

	mu      sync.Mutex
	refused bool
	// failing has an entry for each kind of call whose last try failed.
	failing map[string]trouble
}

type trouble struct {
	times int
	last  string
}

func watch(f forge.Forge) *watchedForge {
	return &watchedForge{Forge: f, failing: map[string]trouble{}}
}

func (w *watchedForge) note(ctx context.Context, doing string, err error) error {
	text := ""
	if err != nil {
		text = describeFailure(ctx, w.Forge, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case ctx.Err() != nil:
	case errors.Is(err, forge.ErrToken):
		w.refused = true
	case err == nil:
		w.refused = false
		delete(w.failing, doing)
	default:
		w.failing[doing] = trouble{w.failing[doing].times + 1, text}
	}
	return err
}

// describeFailure leaves the token out, which a forge or a proxy may quote.
func describeFailure(ctx context.Context, f forge.Forge, err error) string {
	text := strings.Join(strings.Fields(err.Error()), " ")
	if _, token, _ := f.GitCredentials(ctx); token != "" {
		text = strings.ReplaceAll(text, token, redact.Mask)
	}
	return runner.Shorten(text)
}

func (w *watchedForge) problems() (problems []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.refused {
		return []string{tokenRefused}
	}
	for _, doing := range slices.Sorted(maps.Keys(w.failing)) {
		if t := w.failing[doing]; t.times >= troubleAfter {
			problems = append(problems, fmt.Sprintf(
				"cannot %s: check that the forge is up, and that the token has that right (%s)", doing, t.last))
		}
	}
	return problems
}

// noteOfOne is for a call about one pull request or comment, which may be gone.
func (w *watchedForge) noteOfOne(ctx context.Context, doing string, err error) error {
	if errors.Is(err, forge.ErrNotFound) {
		return err
	}
	return w.note(ctx, doing, err)
}

func (w *watchedForge) Self(ctx context.Context) (string, error) {
	login, err := w.Forge.Self(ctx)
	return login, w.note(ctx, "ask the forge whose token this is", err)
}

func (w *watchedForge) InTeam(ctx context.Context, team, user string) (bool, error) {
	member, err := w.Forge.InTeam(ctx, team, user)
	return member, w.noteOfOne(ctx, "read the members of teams", err)
}

func (w *watchedForge) PullRequests(ctx context.Context, since time.Time) ([]forge.PullRequest, error) {
	list, err := w.Forge.PullRequests(ctx, since)
	return list, w.note(ctx, "list pull requests", err)
}

func (w *watchedForge) Comments(ctx context.Context, number int) ([]forge.Comment, error) {
	comments, err := w.Forge.Comments(ctx, number)
	return comments, w.noteOfOne(ctx, "read comments", err)
}

func (w *watchedForge) CreateComment(ctx context.Context, number int, body string) (int64, error) {
	id, err := w.Forge.CreateComment(ctx, number, body)
	return id, w.note(ctx, "write comments", err)
}

func (w *watchedForge) EditComment(ctx context.Context, number int, id int64, body string) error {
	return w.noteOfOne(ctx, "write comments", w.Forge.EditComment(ctx, number, id, body))
}

func (w *watchedForge) React(ctx context.Context, number int, comment int64, r forge.Reaction) error {
	// Only the first reaction is tried again.
	err := w.Forge.React(ctx, number, comment, r)
	if r != forge.Seen {
		return err
	}
	return w.noteOfOne(ctx, "react to commands", err)
}
