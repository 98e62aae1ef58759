package forge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/bradleyfalzon/ghinstallation/v2"
	"github.com/google/go-github/v93/github"
)

var githubPage = github.ListOptions{PerPage: 100}

type githubForge struct {
	api         *github.Client
	owner, name string
	login       string
	token       func(context.Context) (string, error)
	// app speaks as the App itself, whose installation token may not ask who it is.
	app *github.Client
}

func newGitHub(o Options, owner, name string) (*githubForge, error) {
	base := githubAPI(cmp.Or(o.URL, "https://github.com"))
	client := func(options ...github.ClientOptionsFunc) (*github.Client, error) {
		return github.NewClient(append(options, github.WithURLs(new(base+"/"), nil))...)
	}
	g := &githubForge{owner: owner, name: name, login: o.Login}
	transport := newRevalidator(newTransport())
	var err error
	if o.App == nil {
		g.token = func(context.Context) (string, error) { return o.Token, nil }
		g.api, err = client(github.WithTransport(transport), github.WithAuthToken(o.Token))
		return g, err
	}
	if o.App.ID == 0 || o.App.InstallationID == 0 {
		return nil, errors.New("a GitHub App needs its ID and its installation's ID")
	}
	app, err := ghinstallation.NewAppsTransport(transport, o.App.ID, o.App.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("the GitHub App's key: %w", err)
	}
	app.BaseURL = base
	installation := ghinstallation.NewFromAppsTransport(app, o.App.InstallationID)
	g.token = installation.Token
	if g.app, err = client(github.WithTransport(app)); err != nil {
		return nil, err
	}
	g.api, err = client(github.WithTransport(installation))
	return g, err
}

// githubAPI returns the API's address, given that or the site's.
func githubAPI(address string) string {
	u, _ := url.Parse(address) // New has checked it.
	switch {
	case strings.HasPrefix(u.Host, "api.") || strings.HasSuffix(u.Path, "/api/v3"):
		return address
	case u.Host == "github.com" || strings.HasSuffix(u.Host, ".ghe.com"):
		return "https://api." + u.Host
	}
	return address + "/api/v3"
}

func githubError(err error) error {
	if reply, ok := errors.AsType[*github.ErrorResponse](err); ok && reply.Response.StatusCode == http.StatusNotFound {
		return fmt.Errorf("%s: %w", reply.Response.Request.URL.Path, ErrNotFound)
	}
	return err
}

func (g *githubForge) Self(ctx context.Context) (string, error) {
	if g.app != nil {
		app, _, err := g.app.Apps.Get(ctx, "")
		return app.GetSlug() + "[bot]", err
	}
	user, resp, err := g.api.Users.Get(ctx, "")
	_, refused := errors.AsType[*github.ErrorResponse](err)
	if refused && resp.StatusCode == http.StatusForbidden && g.login != "" {
		return g.login, nil
	}
	return user.GetLogin(), err
}

func (g *githubForge) Repository(ctx context.Context) (Repository, error) {
	repo, _, err := g.api.Repositories.Get(ctx, g.owner, g.name)
	return Repository{
		ID: repo.GetID(), DefaultBranch: repo.GetDefaultBranch(), CloneURL: repo.GetCloneURL(),
		// GitHub calls an internal repository private too, and only its visibility tells the two apart.
		Private: repo.GetPrivate() && repo.GetVisibility() == "private",
	}, githubError(err)
}

func (g *githubForge) GitCredentials(ctx context.Context) (user, password string, err error) {
	password, err = g.token(ctx)
	return "x-access-token", password, err
}

func (g *githubForge) InTeam(ctx context.Context, team, user string) (bool, error) {
	org, slug, _ := strings.Cut(team, "/")
	membership, _, err := g.api.Teams.GetTeamMembershipBySlug(ctx, org, slug, url.PathEscape(user))
	member, err := found(githubError(err))
	return member && membership.GetState() == "active", err
}

func githubPullRequest(p *github.PullRequest) PullRequest {
	pr := PullRequest{
		Number: p.GetNumber(), State: Open, Author: p.GetUser().GetLogin(),
		Head: p.GetHead().GetSHA(), HeadRef: pullRef(p.GetNumber()), Branch: p.GetBase().GetRef(),
		Fork:    p.GetHead().GetRepo().GetID() != p.GetBase().GetRepo().GetID(),
		Updated: p.GetUpdatedAt().Time,
	}
	// Lists leave "merged" out, and an open pull request's merge commit is only a trial.
	if p.MergedAt != nil {
		pr.State, pr.MergeCommit = Merged, p.GetMergeCommitSHA()
	} else if p.GetState() == "closed" {
		pr.State = Closed
	}
	return pr
}

func (g *githubForge) PullRequest(ctx context.Context, number int) (PullRequest, error) {
	p, _, err := g.api.PullRequests.Get(ctx, g.owner, g.name, number)
	if err != nil {
		return PullRequest{}, githubError(err)
	}
	return githubPullRequest(p), nil
}

func (g *githubForge) PullRequests(ctx context.Context, updatedSince time.Time) ([]PullRequest, error) {
	options := &github.PullRequestListOptions{State: "all", Sort: "updated", Direction: "desc", ListOptions: githubPage}
	if updatedSince.IsZero() {
		options.State = "open"
	}
	return newestUntil(updatedSince, githubPullRequest, g.api.PullRequests.ListIter(ctx, g.owner, g.name, options))
}

func (g *githubForge) MergedAs(ctx context.Context, commit string) (PullRequest, error) {
	containing, err := collect(githubPullRequest,
		g.api.PullRequests.ListPullRequestsWithCommitIter(ctx, g.owner, g.name, commit, new(githubPage)))
	if err != nil {
		return PullRequest{}, githubError(err)
	}
	return mergedAs(commit, containing)
}

func (g *githubForge) Approvers(ctx context.Context, pr PullRequest) ([]string, error) {
	latest := verdicts{}
	for r, err := range g.api.PullRequests.ListReviewsIter(ctx, g.owner, g.name, pr.Number, new(githubPage)) {
		if err != nil {
			return nil, err
		}
		if state := r.GetState(); state != "COMMENTED" && state != "PENDING" {
			latest[r.GetUser().GetLogin()] = state == "APPROVED" && r.GetCommitID() == pr.Head
		}
	}
	return latest.approvers(), nil
}

func (g *githubForge) Comments(ctx context.Context, number int) ([]Comment, error) {
	options := &github.IssueListCommentsOptions{ListOptions: githubPage}
	return collect(func(c *github.IssueComment) Comment {
		return Comment{
			ID: c.GetID(), Author: c.GetUser().GetLogin(), Body: c.GetBody(),
			Edited: !c.GetUpdatedAt().Equal(c.GetCreatedAt()),
		}
	}, g.api.Issues.ListCommentsIter(ctx, g.owner, g.name, number, options))
}

func (g *githubForge) CreateComment(ctx context.Context, number int, body string) (int64, error) {
	c, _, err := g.api.Issues.CreateComment(ctx, g.owner, g.name, number, github.IssueCommentRequest{Body: body})
	return c.GetID(), githubError(err)
}

func (g *githubForge) EditComment(ctx context.Context, _ int, id int64, body string) error {
	_, _, err := g.api.Issues.UpdateComment(ctx, g.owner, g.name, id, github.IssueCommentRequest{Body: body})
	return githubError(err)
}

func (*githubForge) CommentLimit() int { return 65536 }

func (g *githubForge) React(ctx context.Context, _ int, comment int64, r Reaction) error {
	_, _, err := g.api.Reactions.CreateIssueCommentReaction(ctx, g.owner, g.name, comment, string(r))
	return githubError(err)
}

func (g *githubForge) Reactors(ctx context.Context, _ int, comment int64) ([]string, error) {
	options := &github.ListReactionOptions{ListOptions: githubPage}
	return collect(func(r *github.Reaction) string { return r.GetUser().GetLogin() },
		g.api.Reactions.ListIssueCommentReactionsIter(ctx, g.owner, g.name, comment, options))
}

func (g *githubForge) SetStatus(ctx context.Context, commit string, s Status) error {
	status := github.RepoStatus{State: new(string(s.State)), Context: &s.Name, Description: new(s.description())}
	if s.URL != "" {
		status.TargetURL = &s.URL
	}
	_, _, err := g.api.Repositories.CreateStatus(ctx, g.owner, g.name, commit, status)
	return githubError(err)
}

func (g *githubForge) MergeQueue(ctx context.Context, branch string) (queue []Queued, err error) {
	refs, _, err := g.api.Git.ListMatchingRefs(ctx, g.owner, g.name, "heads/gh-readonly-queue/"+branch+"/pr-")
	for _, ref := range refs {
		queue = append(queue, Queued{Commit: ref.GetObject().GetSHA(), Ref: ref.GetRef(), Branch: branch})
	}
	_, err = found(githubError(err))
	return queue, err
}

func (*githubForge) CancelsJobs(context.Context) (*Outdated, error) { return nil, nil }
