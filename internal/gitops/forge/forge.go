// Package forge gives Gitea, Forgejo, GitHub and GitLab one small interface: the pull requests
// of one repository, with their comments, approvals and commit statuses. It touches only the forge's API.
package forge

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"
)

// Kind is a family of forges. It always comes from configuration: Gitea imitates GitHub's headers.
type Kind string

// The kinds.
const (
	Gitea   Kind = "gitea"
	Forgejo Kind = "forgejo"
	GitHub  Kind = "github"
	GitLab  Kind = "gitlab"
)

// ErrNotFound is the answer for a pull request that does not exist, or not yet.
var ErrNotFound = errors.New("not found")

// ErrToken is the answer to any call once the token has expired or was revoked.
var ErrToken = errors.New("the forge refuses the token")

// Forge is one repository on a forge, seen through the bot's account.
type Forge interface {
	// Self returns the bot's login.
	Self(ctx context.Context) (string, error)
	Repository(ctx context.Context) (Repository, error)
	// GitCredentials returns the user and password that fetch the repository over HTTP.
	GitCredentials(ctx context.Context) (user, password string, err error)
	InTeam(ctx context.Context, team, user string) (bool, error)

	PullRequest(ctx context.Context, number int) (PullRequest, error)
	// PullRequests lists the open ones or, given a time, all that were updated since.
	PullRequests(ctx context.Context, updatedSince time.Time) ([]PullRequest, error)
	// MergedAs returns the pull request whose merge produced a commit, or ErrNotFound.
	MergedAs(ctx context.Context, commit string) (PullRequest, error)
	// Approvers returns those whose standing verdict approves the pull request's current head.
	// Forges let anyone approve, so the caller decides who counts.
	Approvers(ctx context.Context, pr PullRequest) ([]string, error)

	// Comments returns a pull request's comments, oldest first.
	Comments(ctx context.Context, number int) ([]Comment, error)
	CreateComment(ctx context.Context, number int, body string) (id int64, err error)
	EditComment(ctx context.Context, number int, id int64, body string) error
	// CommentLimit is the most bytes that a comment may hold.
	CommentLimit() int
	React(ctx context.Context, number int, comment int64, r Reaction) error
	// Reactors returns the logins of those who reacted to a comment.
	Reactors(ctx context.Context, number int, comment int64) ([]string, error)
	SetStatus(ctx context.Context, commit string, s Status) error

	// MergeQueue lists the commits that wait for their statuses before they become a branch. Only GitHub has any.
	MergeQueue(ctx context.Context, branch string) ([]Queued, error)
	// CancelsJobs returns nil unless this release of the forge cancels the running job of a push or a schedule
	// when the next one starts, whatever the workflow says.
	CancelsJobs(ctx context.Context) (*Outdated, error)
}

// Queued is a commit that a merge queue has made.
type Queued struct {
	// Ref reaches the commit, and Branch is where it is going.
	Commit, Ref, Branch string
}

// Outdated is the release that a forge runs, and the first that would do, each with the product's name.
type Outdated struct{ Runs, Needs string }

// Repository identifies the repository.
type Repository struct {
	// ID survives a rename, and does not pass to a namesake.
	ID            int64
	DefaultBranch string
	CloneURL      string
	// Private is true only if the forge says that nobody but those who were let in can read the repository.
	// One that every account of a company or a server can read is not private.
	Private bool
}

// State is where a pull request stands.
type State string

// The states. Closed means closed without a merge.
const (
	Open   State = "open"
	Merged State = "merged"
	Closed State = "closed"
)

// PullRequest is a pull request, or GitLab's merge request.
type PullRequest struct {
	Number int
	State  State
	Author string
	// Head is a commit, which HeadRef reaches in the base repository.
	Head    string
	HeadRef string
	// StatusRef is the Ref for a Status of the head.
	StatusRef string
	// Branch is the branch that it would be merged into.
	Branch string
	// Fork is true when the head is no branch of the repository: a fork, or an AGit push.
	Fork        bool
	MergeCommit string
	Updated     time.Time
}

// Comment is a comment in a pull request's conversation. Later comments have greater IDs.
type Comment struct {
	ID     int64
	Author string
	Body   string
	// Edited comments may hold another's words under the author's name.
	Edited bool
}

// Reaction is an emoji on a comment.
type Reaction string

// The reactions.
const (
	Seen      Reaction = "eyes"
	Succeeded Reaction = "rocket"
	Refused   Reaction = "confused"
)

// StatusState is the colour of a commit status.
type StatusState string

// The states of a commit status.
const (
	Pending StatusState = "pending"
	Success StatusState = "success"
	Failure StatusState = "failure"
)

// Status is a commit status.
type Status struct {
	Name        string
	State       StatusState
	Description string
	URL         string
	// Ref is the branch or ref that the commit belongs to. Only GitLab asks, and without it guesses.
	Ref string
}

// description fits the shortest limit among the forges, GitHub's 140 characters.
func (s Status) description() string {
	const limit = 140
	if runes := []rune(s.Description); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return s.Description
}

// Options says which repository to use, and as whom.
type Options struct {
	Kind Kind
	// URL is the forge's address, or its API's. GitHub and GitLab default to their public services.
	URL string
	// Repository is "owner/name"; GitLab allows subgroups between.
	Repository string
	Token      string
	// App replaces Token on GitHub.
	App *App
	// Login is the token's account, for a token that may not ask who it is.
	Login string
}

// App is a GitHub App's identity.
type App struct {
	ID             int64
	InstallationID int64
	PrivateKey     []byte
}

// New checks the options. It does not connect.
func New(o Options) (Forge, error) {
	owner, name, _ := strings.Cut(o.Repository, "/")
	switch {
	case owner == "" || (o.Kind != GitLab && (name == "" || strings.Contains(name, "/"))):
		return nil, fmt.Errorf("the repository must be given as owner/name, not %q", o.Repository)
	case o.App != nil && o.Kind != GitHub:
		return nil, errors.New("only GitHub has Apps")
	case (o.App == nil) == (o.Token == ""):
		return nil, errors.New("the forge needs either a token or, on GitHub, an App")
	}
	if o.URL != "" || o.Kind == Gitea || o.Kind == Forgejo {
		u, err := url.Parse(o.URL)
		if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Host == "" || u.User != nil {
			return nil, errors.New("the forge's URL must be like https://git.example.com, with no credentials")
		}
	}
	o.URL = strings.TrimRight(o.URL, "/")
	switch o.Kind {
	case Gitea, Forgejo:
		return newGitea(o, owner, name), nil
	case GitHub:
		return newGitHub(o, owner, name)
	case GitLab:
		return newGitLab(o)
	}
	return nil, fmt.Errorf("unknown forge %q: use gitea, forgejo, github or gitlab", o.Kind)
}

// verdicts maps each reviewer to whether their latest verdict approves the head.
type verdicts map[string]bool

func (v verdicts) approvers() []string {
	var logins []string
	for login, approved := range v {
		if approved {
			logins = append(logins, login)
		}
	}
	return logins
}

func pullRef(number int) string { return fmt.Sprintf("refs/pull/%d/head", number) }
