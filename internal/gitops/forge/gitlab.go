package forge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"strings"
	"time"

	gitlab "gitlab.com/gitlab-org/api/client-go/v3"
	"golang.org/x/time/rate"
)

var gitlabPage = gitlab.ListOptions{PerPage: 100}

type gitlabForge struct {
	api            *gitlab.Client
	project, token string
}

func newGitLab(o Options) (*gitlabForge, error) {
	// Retries and rate limits are the transport's job, as for the other forges.
	api, err := gitlab.NewClient(o.Token, gitlab.WithBaseURL(cmp.Or(o.URL, "https://gitlab.com")),
		gitlab.WithHTTPClient(&http.Client{Transport: newTransport()}),
		gitlab.WithoutRetries(), gitlab.WithCustomLimiter(rate.NewLimiter(rate.Inf, 0)))
	return &gitlabForge{api: api, project: o.Repository, token: o.Token}, err
}

func gitlabError(err error) error {
	if errors.Is(err, gitlab.ErrNotFound) {
		return ErrNotFound
	}
	return err
}

// gitlabPages reads a list page by page.
func gitlabPages[T any](
	ctx context.Context, list func(...gitlab.RequestOptionFunc) ([]T, *gitlab.Response, error),
) iter.Seq2[T, error] {
	return gitlab.Scan2(func(page gitlab.PaginationOptionFunc) ([]T, *gitlab.Response, error) {
		items, resp, err := list(gitlab.WithContext(ctx), page)
		return items, resp, gitlabError(err)
	})
}

func (g *gitlabForge) Self(ctx context.Context) (string, error) {
	user, _, err := g.api.Users.CurrentUser(gitlab.WithContext(ctx))
	if err != nil {
		return "", err
	}
	return user.Username, nil
}

func (g *gitlabForge) Repository(ctx context.Context) (Repository, error) {
	p, _, err := g.api.Projects.GetProject(g.project, nil, gitlab.WithContext(ctx))
	if err != nil {
		return Repository{}, fmt.Errorf("project %s: %w", g.project, gitlabError(err))
	}
	return Repository{
		ID: p.ID, DefaultBranch: p.DefaultBranch, CloneURL: p.HTTPURLToRepo,
		Private: p.Visibility == gitlab.PrivateVisibility,
	}, nil
}

func (g *gitlabForge) GitCredentials(context.Context) (user, password string, err error) {
	return "oauth2", g.token, nil
}

// InTeam counts a group's developers and above, inherited ones included.
func (g *gitlabForge) InTeam(ctx context.Context, team, user string) (bool, error) {
	options := &gitlab.ListGroupMembersOptions{ListOptions: gitlabPage, Query: &user}
	members := func(o ...gitlab.RequestOptionFunc) ([]*gitlab.GroupMember, *gitlab.Response, error) {
		return g.api.Groups.ListAllGroupMembers(team, options, o...)
	}
	for member, err := range gitlabPages(ctx, members) {
		if err != nil {
			return false, fmt.Errorf("group %s: %w", team, err)
		}
		if strings.EqualFold(member.Username, user) {
			return member.State == "active" && member.AccessLevel >= gitlab.DeveloperPermissions, nil
		}
	}
	return false, nil
}

func gitlabPullRequest(m *gitlab.BasicMergeRequest) PullRequest {
	pr := PullRequest{
		Number: int(m.IID), State: Open, Head: m.SHA, HeadRef: fmt.Sprintf("refs/merge-requests/%d/head", m.IID),
		Branch: m.TargetBranch, Fork: m.SourceProjectID != m.TargetProjectID, StatusRef: m.SourceBranch,
	}
	// The name of a fork's branch means nothing in this project, or it means another branch.
	if pr.Fork {
		pr.StatusRef = pr.HeadRef
	}
	if m.Author != nil {
		pr.Author = m.Author.Username
	}
	if m.UpdatedAt != nil {
		pr.Updated = *m.UpdatedAt
	}
	switch m.State {
	case "merged":
		// A fast-forward makes no commit of its own.
		pr.State, pr.MergeCommit = Merged, cmp.Or(m.MergeCommitSHA, m.SquashCommitSHA, m.SHA)
	case "closed":
		pr.State = Closed
	}
	return pr
}

func (g *gitlabForge) PullRequest(ctx context.Context, number int) (PullRequest, error) {
	m, _, err := g.api.MergeRequests.GetMergeRequest(g.project, int64(number), nil, gitlab.WithContext(ctx))
	if err != nil {
		return PullRequest{}, gitlabError(err)
	}
	return gitlabPullRequest(&m.BasicMergeRequest), nil
}

func (g *gitlabForge) PullRequests(ctx context.Context, updatedSince time.Time) ([]PullRequest, error) {
	options := &gitlab.ListProjectMergeRequestsOptions{
		ListOptions: gitlabPage, OrderBy: new("updated_at"), Sort: new("desc"),
	}
	if updatedSince.IsZero() {
		options.State = new("opened")
	}
	return newestUntil(updatedSince, gitlabPullRequest,
		gitlabPages(ctx, func(o ...gitlab.RequestOptionFunc) ([]*gitlab.BasicMergeRequest, *gitlab.Response, error) {
			return g.api.MergeRequests.ListProjectMergeRequests(g.project, options, o...)
		}))
}

func (g *gitlabForge) MergedAs(ctx context.Context, commit string) (PullRequest, error) {
	containing, err := collect(gitlabPullRequest,
		gitlabPages(ctx, func(o ...gitlab.RequestOptionFunc) ([]*gitlab.BasicMergeRequest, *gitlab.Response, error) {
			return g.api.Commits.ListMergeRequestsByCommit(g.project, commit, o...)
		}))
	if err != nil {
		return PullRequest{}, err
	}
	return mergedAs(commit, containing)
}

// Approvers compares times, because GitLab's approvals name no commit and may outlive a push.
// An approval counts if its system note, which nobody can edit, is younger than the head.
func (g *gitlabForge) Approvers(ctx context.Context, pr PullRequest) ([]string, error) {
	approvals, _, err := g.api.MergeRequestApprovals.GetConfiguration(g.project, int64(pr.Number),
		gitlab.WithContext(ctx))
	if err != nil {
		return nil, gitlabError(err)
	}
	pushed, err := g.pushedAt(ctx, pr)
	if err != nil || pushed.IsZero() {
		return nil, err
	}
	sincePush := map[string]bool{}
	for n, err := range g.notes(ctx, pr.Number) {
		if err != nil {
			return nil, err
		}
		if n.System && n.Body == "approved this merge request" && n.CreatedAt != nil && n.CreatedAt.After(pushed) {
			sincePush[n.Author.Username] = true
		}
	}
	standing := verdicts{}
	for _, a := range approvals.ApprovedBy {
		if a.User != nil {
			standing[a.User.Username] = sincePush[a.User.Username]
		}
	}
	return standing.approvers(), nil
}

// pushedAt returns when the head last became what it is, or zero if GitLab has yet to record that.
func (g *gitlabForge) pushedAt(ctx context.Context, pr PullRequest) (pushed time.Time, err error) {
	versions := func(o ...gitlab.RequestOptionFunc) ([]*gitlab.MergeRequestDiffVersion, *gitlab.Response, error) {
		return g.api.MergeRequests.GetMergeRequestDiffVersions(g.project, int64(pr.Number), nil, o...)
	}
	// The newest version comes first.
	for v, err := range gitlabPages(ctx, versions) {
		if err != nil || v.HeadCommitSHA != pr.Head || v.CreatedAt == nil {
			return pushed, err
		}
		pushed = *v.CreatedAt
	}
	return pushed, nil
}

func (g *gitlabForge) notes(ctx context.Context, number int) iter.Seq2[*gitlab.Note, error] {
	options := &gitlab.ListMergeRequestNotesOptions{
		ListOptions: gitlabPage, OrderBy: new("created_at"), Sort: new("asc"),
	}
	return gitlabPages(ctx, func(o ...gitlab.RequestOptionFunc) ([]*gitlab.Note, *gitlab.Response, error) {
		return g.api.Notes.ListMergeRequestNotes(g.project, int64(number), options, o...)
	})
}

func (g *gitlabForge) Comments(ctx context.Context, number int) ([]Comment, error) {
	var comments []Comment
	for n, err := range g.notes(ctx, number) {
		if err != nil {
			return nil, err
		}
		if !n.System {
			// The same second's grace as on the other forges, for GitLab's own work on a new note.
			edited := n.CreatedAt == nil || n.UpdatedAt == nil || n.UpdatedAt.Sub(*n.CreatedAt) >= time.Second
			comments = append(comments, Comment{ID: n.ID, Author: n.Author.Username, Body: n.Body, Edited: edited})
		}
	}
	return comments, nil
}

func (g *gitlabForge) CreateComment(ctx context.Context, number int, body string) (int64, error) {
	n, _, err := g.api.Notes.CreateMergeRequestNote(g.project, int64(number),
		&gitlab.CreateMergeRequestNoteOptions{Body: &body}, gitlab.WithContext(ctx))
	if err != nil {
		return 0, gitlabError(err)
	}
	return n.ID, nil
}

func (g *gitlabForge) EditComment(ctx context.Context, number int, id int64, body string) error {
	_, _, err := g.api.Notes.UpdateMergeRequestNote(g.project, int64(number), id,
		&gitlab.UpdateMergeRequestNoteOptions{Body: &body}, gitlab.WithContext(ctx))
	return gitlabError(err)
}

func (*gitlabForge) CommentLimit() int { return 1_000_000 }

func (g *gitlabForge) React(ctx context.Context, number int, comment int64, r Reaction) error {
	_, _, err := g.api.AwardEmoji.CreateMergeRequestAwardEmojiOnNote(g.project, int64(number), comment,
		&gitlab.CreateAwardEmojiOptions{Name: string(r)}, gitlab.WithContext(ctx))
	// GitLab answers a repeated reaction with 404, as it does one to a deleted note.
	_, err = found(gitlabError(err))
	return err
}

func (g *gitlabForge) Reactors(ctx context.Context, number int, comment int64) ([]string, error) {
	return collect(func(e *gitlab.AwardEmoji) string { return e.User.Username },
		gitlabPages(ctx, func(o ...gitlab.RequestOptionFunc) ([]*gitlab.AwardEmoji, *gitlab.Response, error) {
			return g.api.AwardEmoji.ListMergeRequestAwardEmojiOnNote(g.project, int64(number), comment,
				&gitlab.ListAwardEmojiOptions{ListOptions: gitlabPage}, o...)
		}))
}

// SetStatus also ends the status in the commit's older pipelines. GitLab puts a status into the newest one, and a
// schedule or a comment can start another during a rollout. The one that has "running" would run for ever.
func (g *gitlabForge) SetStatus(ctx context.Context, commit string, s Status) error {
	if s.State != Pending {
		pipelines, err := g.stillRunning(ctx, commit, s)
		if err != nil {
			return err
		}
		for _, pipeline := range pipelines {
			if err := g.setStatusIn(ctx, &pipeline, commit, s); err != nil {
				return err
			}
		}
	}
	// This comes last, because a merge request shows the pipeline that last got a status.
	return g.setStatusIn(ctx, nil, commit, s)
}

// stillRunning returns the pipelines in which a status of that name has not ended.
func (g *gitlabForge) stillRunning(ctx context.Context, commit string, s Status) (pipelines []int64, _ error) {
	list := func(o ...gitlab.RequestOptionFunc) ([]*gitlab.CommitStatus, *gitlab.Response, error) {
		return g.api.Commits.GetCommitStatuses(g.project, commit,
			&gitlab.GetCommitStatusesOptions{ListOptions: gitlabPage, Name: &s.Name}, o...)
	}
	for status, err := range gitlabPages(ctx, list) {
		if err != nil {
			return nil, err
		}
		if status.Status == string(gitlab.Running) && status.Ref == s.Ref && status.PipelineID != 0 {
			pipelines = append(pipelines, status.PipelineID)
		}
	}
	return pipelines, nil
}

// setStatusIn takes nil for the newest pipeline.
func (g *gitlabForge) setStatusIn(ctx context.Context, pipeline *int64, commit string, s Status) error {
	states := map[StatusState]gitlab.BuildStateValue{
		Pending: gitlab.Running, Success: gitlab.Success, Failure: gitlab.Failed,
	}
	options := &gitlab.SetCommitStatusOptions{
		State: states[s.State], Name: &s.Name, Description: new(s.description()), PipelineID: pipeline,
	}
	if s.URL != "" {
		options.TargetURL = &s.URL
	}
	if s.Ref != "" {
		options.Ref = &s.Ref
	}
	_, _, err := g.api.Commits.SetCommitStatus(g.project, commit, options, gitlab.WithContext(ctx))
	if gitlab.HasStatusCode(err, http.StatusBadRequest) && strings.Contains(err.Error(), "Cannot transition status") {
		return nil // It already is in that state.
	}
	if gitlab.HasStatusCode(err, http.StatusForbidden) {
		return fmt.Errorf("GitLab wants the account to be allowed to merge into the commit's branch: %w", err)
	}
	return gitlabError(err)
}

func (*gitlabForge) MergeQueue(context.Context, string) ([]Queued, error) { return nil, nil }

func (*gitlabForge) CancelsJobs(context.Context) (*Outdated, error) { return nil, nil }
