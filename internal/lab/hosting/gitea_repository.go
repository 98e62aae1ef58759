package hosting

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"code.gitea.io/sdk/gitea"
)

// GiteaRepository is a Repository on the real Gitea.
type GiteaRepository struct {
	*Gitea
	name string
}

// NewRepository makes an empty public repository.
func (g *Gitea) NewRepository(name string) (*GiteaRepository, error) {
	_, _, err := g.as(Operator).CreateOrgRepo(Owner, gitea.CreateRepoOption{Name: name, DefaultBranch: "main"})
	return &GiteaRepository{Gitea: g, name: name}, err
}

// Access implements Repository.
func (r *GiteaRepository) Access() Access {
	path := Owner + "/" + r.name
	return Access{
		Kind: "gitea", URL: r.URL, Repository: path, CloneURL: r.URL + "/" + path + ".git", Token: r.Tokens[Bot],
	}
}

// Remote returns the URL at which a user pushes, with their token in it.
func (r *GiteaRepository) Remote(user string) string {
	return strings.Replace(r.Access().CloneURL, "://", "://"+user+":"+r.Tokens[user]+"@", 1)
}

// SetVisibility implements Repository. Only an owner can be internal on Gitea, and all repositories share this one.
func (r *GiteaRepository) SetVisibility(v Visibility) error {
	if v == Internal {
		return fmt.Errorf("a repository on Gitea cannot be %s", v)
	}
	_, _, err := r.as(Operator).EditRepo(Owner, r.name, gitea.EditRepoOption{Private: new(v == Private)})
	return err
}

// Hook implements Repository.
func (r *GiteaRepository) Hook(url, secret string) error {
	_, _, err := r.as(Operator).CreateRepoHook(Owner, r.name, gitea.CreateHookOption{
		Type: gitea.HookTypeGitea, Active: true, Events: []string{"push", "pull_request"},
		Config: map[string]string{"url": url, "content_type": "json", "secret": secret},
	})
	return err
}

// Push implements Repository.
func (r *GiteaRepository) Push(dir string, branches ...string) error {
	_, err := git(dir, append([]string{"push", "--force", r.Remote(Operator)}, branches...)...)
	return err
}

// patiently waits for Gitea, which does much of its work after it has answered.
func patiently(try func() error) error {
	err := try()
	for deadline := time.Now().Add(time.Minute); err != nil && time.Now().Before(deadline); err = try() {
		time.Sleep(200 * time.Millisecond)
	}
	return err
}

// Open implements Repository.
func (r *GiteaRepository) Open(user, branch, title string) (number int, err error) {
	err = patiently(func() error {
		pr, _, err := r.as(user).CreatePullRequest(Owner, r.name,
			gitea.CreatePullRequestOption{Head: branch, Base: "main", Title: title})
		if err == nil {
			number = int(pr.Index)
		}
		return err
	})
	return number, err
}

var pullLink = regexp.MustCompile(`/pulls/(\d+)`)

// OpenFromOutside implements Repository, with an AGit push: unlike a fork's, it has the repository's own ID.
func (r *GiteaRepository) OpenFromOutside(user, dir, branch string) (int, error) {
	output, err := git(dir, "push", r.Remote(user), branch+":refs/for/main/"+branch)
	link := pullLink.FindStringSubmatch(output)
	if link == nil {
		return 0, fmt.Errorf("the push opened no pull request: %s%w", output, err)
	}
	return strconv.Atoi(link[1])
}

// Comment implements Repository.
func (r *GiteaRepository) Comment(user string, number int, body string) (int64, error) {
	c, _, err := r.as(user).CreateIssueComment(Owner, r.name, int64(number), gitea.CreateIssueCommentOption{Body: body})
	if err != nil {
		return 0, err
	}
	return c.ID, nil
}

// Edit implements Repository.
func (r *GiteaRepository) Edit(id int64, body string) error {
	_, _, err := r.as(Reviewer).EditIssueComment(Owner, r.name, id, gitea.EditIssueCommentOption{Body: body})
	return err
}

// Approve implements Repository.
func (r *GiteaRepository) Approve(user string, number int) error {
	_, _, err := r.as(user).CreatePullReview(Owner, r.name, int64(number),
		gitea.CreatePullReviewOptions{State: gitea.ReviewStateApproved})
	return err
}

// Merge implements Repository.
func (r *GiteaRepository) Merge(number int) (commit string, err error) {
	err = patiently(func() error {
		merged, _, err := r.as(Operator).MergePullRequest(Owner, r.name, int64(number),
			gitea.MergePullRequestOption{Style: gitea.MergeStyleMerge})
		if err == nil && !merged {
			err = fmt.Errorf("pull request %d cannot be merged", number)
		}
		return err
	})
	if err != nil {
		return "", err
	}
	pr, _, err := r.as(Operator).GetPullRequest(Owner, r.name, int64(number))
	if err != nil {
		return "", err
	}
	return *pr.MergedCommitID, nil
}

// Close implements Repository.
func (r *GiteaRepository) Close(number int) error {
	_, _, err := r.as(Operator).EditPullRequest(Owner, r.name, int64(number),
		gitea.EditPullRequestOption{State: new(gitea.StateClosed)})
	return err
}

// Comments implements Repository.
func (r *GiteaRepository) Comments(number int) ([]Comment, error) {
	all, _, err := r.as(Operator).ListIssueComments(Owner, r.name, int64(number), gitea.ListIssueCommentOptions{})
	var comments []Comment
	for _, c := range all {
		comments = append(comments, Comment{ID: c.ID, Author: c.Poster.UserName, Body: c.Body})
	}
	return comments, err
}

// Reactions implements Repository.
func (r *GiteaRepository) Reactions(comment int64) ([]string, error) {
	all, _, err := r.as(Operator).GetIssueCommentReactions(Owner, r.name, comment)
	var reactions []string
	for _, reaction := range all {
		if reaction.User.UserName == Bot {
			reactions = append(reactions, reaction.Reaction)
		}
	}
	return reactions, err
}

// Statuses implements Repository.
func (r *GiteaRepository) Statuses(commit string) (map[string]Status, error) {
	combined, _, err := r.as(Operator).GetCombinedStatus(Owner, r.name, commit)
	if err != nil {
		return nil, err
	}
	statuses := map[string]Status{}
	for _, s := range combined.Statuses {
		statuses[s.Context] = Status{State: string(s.State), Description: s.Description, URL: s.TargetURL}
	}
	return statuses, nil
}
