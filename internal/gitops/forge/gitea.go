package forge

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"code.gitea.io/sdk/gitea"
	"github.com/blang/semver/v4"
)

// giteaForge serves Gitea and Forgejo, which share an API.
type giteaForge struct {
	url, token  string
	owner, name string
	http        *http.Client
}

func newGitea(o Options, owner, name string) *giteaForge {
	return &giteaForge{
		url: strings.TrimSuffix(o.URL, "/api/v1"), token: o.Token, owner: owner, name: name,
		http: &http.Client{Transport: newTransport()},
	}
}

// api returns a client for one call, because the SDK keeps the context in its client.
func (g *giteaForge) api(ctx context.Context) *gitea.Client {
	// The only error comes from the version check, which is off: Forgejo numbers its own releases.
	client, _ := gitea.NewClient(g.url, gitea.SetContext(ctx), gitea.SetHTTPClient(g.http),
		gitea.SetToken(g.token), gitea.SetGiteaVersion(""))
	return client
}

// giteaError adds the HTTP status, which the SDK drops.
func giteaError(resp *gitea.Response, err error) error {
	switch {
	case err == nil || resp == nil || resp.Response == nil:
		return err
	case resp.StatusCode == http.StatusNotFound:
		return fmt.Errorf("%s: %w", resp.Request.URL.Path, ErrNotFound)
	}
	return fmt.Errorf("%s %s: %s: %w", resp.Request.Method, resp.Request.URL.Path, resp.Status, err)
}

// giteaPages follows X-Total-Count, since the server caps pages silently and may send no Link.
func giteaPages[T any](list func(gitea.ListOptions) ([]T, *gitea.Response, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for page, seen := 1, 0; ; page++ {
			items, resp, err := list(gitea.ListOptions{Page: page, PageSize: 20})
			if err != nil {
				yield(*new(T), giteaError(resp, err))
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			seen += len(items)
			if total, _ := strconv.Atoi(resp.Header.Get("X-Total-Count")); len(items) == 0 || seen >= total {
				return
			}
		}
	}
}

func giteaLogin(u *gitea.User) string {
	if u == nil {
		return ""
	}
	return u.UserName
}

func (g *giteaForge) Self(ctx context.Context) (string, error) {
	user, resp, err := g.api(ctx).GetMyUserInfo()
	return giteaLogin(user), giteaError(resp, err)
}

func (g *giteaForge) Repository(ctx context.Context) (Repository, error) {
	repo, resp, err := g.api(ctx).GetRepo(g.owner, g.name)
	if err != nil {
		return Repository{}, giteaError(resp, err)
	}
	return Repository{
		ID: repo.ID, DefaultBranch: repo.DefaultBranch, CloneURL: repo.CloneURL,
		// A limited or private owner narrows who reads a public repository, and does not make it private.
		Private: repo.Private,
	}, nil
}

func (g *giteaForge) GitCredentials(context.Context) (user, password string, err error) {
	return "gitopsctl", g.token, nil
}

func (g *giteaForge) InTeam(ctx context.Context, team, user string) (bool, error) {
	org, name, _ := strings.Cut(team, "/")
	for t, err := range giteaPages(func(page gitea.ListOptions) ([]*gitea.Team, *gitea.Response, error) {
		return g.api(ctx).ListOrgTeams(org, gitea.ListTeamsOptions{ListOptions: page})
	}) {
		if err != nil {
			return false, err
		}
		if strings.EqualFold(t.Name, name) {
			_, resp, err := g.api(ctx).GetTeamMember(t.ID, user)
			return found(giteaError(resp, err))
		}
	}
	return false, fmt.Errorf("team %s: %w", team, ErrNotFound)
}

func giteaPullRequest(p *gitea.PullRequest) PullRequest {
	pr := PullRequest{Number: int(p.Index), State: Open, Author: giteaLogin(p.Poster), Fork: true}
	pr.HeadRef = pullRef(pr.Number)
	if p.Head != nil && p.Base != nil {
		pr.Head, pr.Branch = p.Head.Sha, p.Base.Ref
		// An AGit push needs only read access, yet has the base's repository ID. Its head is no branch.
		pr.Fork = p.Head.RepoID != p.Base.RepoID || p.Head.Name == "" || p.Head.Ref == pr.HeadRef
	}
	if p.Updated != nil {
		pr.Updated = *p.Updated
	}
	if p.HasMerged && p.MergedCommitID != nil {
		pr.State, pr.MergeCommit = Merged, *p.MergedCommitID
	} else if p.State == gitea.StateClosed {
		pr.State = Closed
	}
	return pr
}

func (g *giteaForge) PullRequest(ctx context.Context, number int) (PullRequest, error) {
	p, resp, err := g.api(ctx).GetPullRequest(g.owner, g.name, int64(number))
	if err != nil {
		return PullRequest{}, giteaError(resp, err)
	}
	return giteaPullRequest(p), nil
}

func (g *giteaForge) PullRequests(ctx context.Context, updatedSince time.Time) ([]PullRequest, error) {
	state := gitea.StateAll
	if updatedSince.IsZero() {
		state = gitea.StateOpen
	}
	return newestUntil(updatedSince, giteaPullRequest,
		giteaPages(func(page gitea.ListOptions) ([]*gitea.PullRequest, *gitea.Response, error) {
			return g.api(ctx).ListRepoPullRequests(g.owner, g.name,
				gitea.ListPullRequestsOptions{ListOptions: page, State: state, Sort: "recentupdate"})
		}))
}

func (g *giteaForge) MergedAs(ctx context.Context, commit string) (PullRequest, error) {
	p, resp, err := g.api(ctx).GetCommitPullRequest(g.owner, g.name, commit)
	if err != nil {
		return PullRequest{}, giteaError(resp, err)
	}
	return giteaPullRequest(p), nil
}

func (g *giteaForge) Approvers(ctx context.Context, pr PullRequest) ([]string, error) {
	latest := verdicts{}
	for r, err := range giteaPages(func(page gitea.ListOptions) ([]*gitea.PullReview, *gitea.Response, error) {
		options := gitea.ListPullReviewsOptions{ListOptions: page}
		return g.api(ctx).ListPullReviews(g.owner, g.name, int64(pr.Number), options)
	}) {
		if err != nil {
			return nil, err
		}
		// Gitea's own "stale" comes late, and misses a force push with the same diff.
		if r.State == gitea.ReviewStateApproved || r.State == gitea.ReviewStateRequestChanges {
			current := !r.Dismissed && r.CommitID == pr.Head
			latest[giteaLogin(r.Reviewer)] = current && r.State == gitea.ReviewStateApproved
		}
	}
	return latest.approvers(), nil
}

func (g *giteaForge) Comments(ctx context.Context, number int) ([]Comment, error) {
	// This list ignores paging, and always comes whole.
	all, resp, err := g.api(ctx).ListIssueComments(g.owner, g.name, int64(number),
		gitea.ListIssueCommentOptions{ListOptions: gitea.ListOptions{Page: -1}})
	if err != nil {
		return nil, giteaError(resp, err)
	}
	comments := make([]Comment, len(all))
	for i, c := range all {
		comments[i] = Comment{ID: c.ID, Author: giteaLogin(c.Poster), Body: c.Body, Edited: !c.Updated.Equal(c.Created)}
	}
	slices.SortFunc(comments, func(a, b Comment) int { return cmp.Compare(a.ID, b.ID) })
	return comments, nil
}

func (g *giteaForge) CreateComment(ctx context.Context, number int, body string) (int64, error) {
	comment := gitea.CreateIssueCommentOption{Body: body}
	c, resp, err := g.api(ctx).CreateIssueComment(g.owner, g.name, int64(number), comment)
	if err != nil {
		return 0, giteaError(resp, err)
	}
	return c.ID, nil
}

func (g *giteaForge) EditComment(ctx context.Context, _ int, id int64, body string) error {
	_, resp, err := g.api(ctx).EditIssueComment(g.owner, g.name, id, gitea.EditIssueCommentOption{Body: body})
	return giteaError(resp, err)
}

// CommentLimit is ours: Gitea has none, but takes seconds over a megabyte.
func (*giteaForge) CommentLimit() int { return 256 << 10 }

func (g *giteaForge) React(ctx context.Context, _ int, comment int64, r Reaction) error {
	_, resp, err := g.api(ctx).PostIssueCommentReaction(g.owner, g.name, comment, string(r))
	return giteaError(resp, err)
}

func (g *giteaForge) Reactors(ctx context.Context, _ int, comment int64) ([]string, error) {
	reactions, resp, err := g.api(ctx).GetIssueCommentReactions(g.owner, g.name, comment)
	var logins []string
	for _, r := range reactions {
		logins = append(logins, giteaLogin(r.User))
	}
	return logins, giteaError(resp, err)
}

func (g *giteaForge) SetStatus(ctx context.Context, commit string, s Status) error {
	_, resp, err := g.api(ctx).CreateStatus(g.owner, g.name, commit, gitea.CreateStatusOption{
		State: gitea.StatusState(s.State), Context: s.Name, Description: s.description(), TargetURL: s.URL,
	})
	return giteaError(resp, err)
}

func (*giteaForge) MergeQueue(context.Context, string) ([]Queued, error) { return nil, nil }

// CancelsJobs is about the releases that ignore a workflow's "concurrency". One without a number counts among them.
func (g *giteaForge) CancelsJobs(ctx context.Context) (*Outdated, error) {
	release, resp, err := g.api(ctx).ServerVersion()
	if err != nil {
		return nil, giteaError(resp, err)
	}
	// Forgejo's is like 11.0.8+gitea-1.22.0.
	number, build, _ := strings.Cut(release, "+")
	product, least := "Gitea", semver.Version{Major: 1, Minor: 26}
	if strings.Contains(build, "gitea-") {
		product, least = "Forgejo", semver.Version{Major: 14}
	}
	runs, _ := semver.ParseTolerant(number)
	if runs.Pre = nil; runs.GTE(least) {
		return nil, nil
	}
	return &Outdated{
		Runs: product + " " + number, Needs: fmt.Sprintf("%s %d.%d", product, least.Major, least.Minor),
	}, nil
}
