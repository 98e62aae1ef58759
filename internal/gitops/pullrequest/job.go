package pullrequest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

// Job is what a CI job is to do.
type Job struct {
	Config Config
	// Branch defaults to the repository's default branch.
	Branch string
	// Folder is the fleet's root within the repository.
	Folder string
	// PullRequest is the one that started the job. Without one, the job applies the branch.
	PullRequest int
	// Replan is true when the job is about the pull request itself, and not about a comment.
	Replan bool
	// Sweep makes the job look at every pull request that is open or was lately updated, and at every cluster.
	Sweep bool
	// Before is the branch's commit before the push that started the job.
	Before string
	// Queued is the commit of a merge queue that started the job. Such a job only checks that commit, offline.
	Queued *forge.Queued
	// Replaceable is true for the job of a schedule, or of a push to the branch or to a pull request.
	// Some forges cancel such a job in favour of the next.
	Replaceable bool
	// URL is the job's page.
	URL string
	// Output gets the reports of failed steps. Nil drops them.
	Output io.Writer
}

// DetectJob reads a job from the variables that its CI system sets.
func DetectJob(getenv func(string) string) (Job, error) {
	switch {
	case getenv("GITLAB_CI") != "":
		return gitlabJob(getenv)
	case cmp.Or(getenv("FORGEJO_ACTIONS"), getenv("GITEA_ACTIONS"), getenv("GITHUB_ACTIONS")) != "":
		return actionsJob(getenv)
	}
	return Job{}, errors.New("this is not a job of Forgejo Actions, Gitea Actions, GitHub Actions or GitLab CI\n" +
		"  hint: elsewhere, run \"gitopsctl serve\", or \"gitopsctl plan\" and \"gitopsctl apply\"")
}

// tokenVariable returns the first of the variables that is set.
func tokenVariable(getenv func(string) string, names ...string) (string, error) {
	for _, name := range names {
		if getenv(name) != "" {
			return name, nil
		}
	}
	return "", fmt.Errorf("the job has no token for the forge: set %s", strings.Join(names, " or "))
}

func gitlabJob(getenv func(string) string) (job Job, err error) {
	job = Job{
		Config: Config{Forge: string(forge.GitLab), URL: getenv("CI_API_V4_URL"), Repository: cmp.Or(
			getenv("CI_MERGE_REQUEST_PROJECT_PATH"), getenv("CI_PROJECT_PATH"), getenv("CI_PROJECT_ID"))},
		URL: getenv("CI_JOB_URL"), Before: getenv("CI_COMMIT_BEFORE_SHA"),
	}
	if iid := getenv("CI_MERGE_REQUEST_IID"); iid != "" {
		if job.PullRequest, err = strconv.Atoi(iid); err != nil {
			return job, fmt.Errorf("CI_MERGE_REQUEST_IID is not a number: %q", iid)
		}
	}
	job.Replan = job.PullRequest != 0
	// Comments start no pipeline, but a webhook can trigger one.
	if payload := getenv("TRIGGER_PAYLOAD"); payload != "" && job.PullRequest == 0 {
		event, err := readEvent(payload)
		if err != nil {
			return job, err
		}
		if event.EditedComment != 0 {
			return job, fmt.Errorf("%w: an edited comment is no command", ErrNothingToDo)
		}
		if event.Elsewhere {
			return job, fmt.Errorf("%w: the comment is on no merge request", ErrNothingToDo)
		}
		job.PullRequest = event.PullRequest
	}
	job.Sweep = job.PullRequest == 0 && getenv("CI_PIPELINE_SOURCE") != "push"
	// CI_JOB_TOKEN may not write notes.
	job.Config.TokenEnv, err = tokenVariable(getenv, "GITOPSCTL_TOKEN", "GITLAB_TOKEN")
	return job, err
}

func actionsJob(getenv func(string) string) (job Job, err error) {
	// The other two set GitHub's variables as well as their own.
	get := func(name string) string { return cmp.Or(getenv("FORGEJO_"+name), getenv("GITHUB_"+name)) }
	api := cmp.Or(get("API_URL"), get("SERVER_URL"))
	job.Config = Config{Forge: string(forge.GitHub), URL: api, Repository: get("REPOSITORY")}
	hasGiteaAPI := strings.HasSuffix(strings.TrimRight(api, "/"), "/api/v1")
	if hasGiteaAPI || cmp.Or(getenv("FORGEJO_ACTIONS"), getenv("GITEA_ACTIONS")) != "" {
		job.Config.Forge = string(forge.Gitea)
	} else {
		job.Config.login = "github-actions[bot]"
		if id := get("RUN_ID"); id != "" {
			job.URL = fmt.Sprintf("%s/%s/actions/runs/%s", get("SERVER_URL"), get("REPOSITORY"), id)
		}
	}
	job.Config.TokenEnv, err = tokenVariable(getenv, "GITOPSCTL_TOKEN", "FORGEJO_TOKEN", "GITEA_TOKEN", "GITHUB_TOKEN")
	if err != nil {
		return job, err
	}
	name := get("EVENT_NAME")
	job.Replaceable = name == "schedule"
	if job.Sweep = name == "schedule" || name == "workflow_dispatch"; job.Sweep {
		return job, nil
	}
	// The event only says where to look. GITHUB_SHA is no use: it can be a trial merge.
	event, err := readEvent(get("EVENT_PATH"))
	if err != nil {
		return job, err
	}
	if event.PullRequest == 0 && event.Queued == nil && name != "push" {
		return job, fmt.Errorf("%w: the %s event is about no pull request", ErrNothingToDo, name)
	}
	job.PullRequest, job.Before, job.Queued = event.PullRequest, event.Before, event.Queued
	job.Replaceable = name == "push" || event.NewHead
	job.Replan = name == "pull_request" || name == "pull_request_target"
	return job, nil
}

func readEvent(path string) (event forge.Event, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		event, err = forge.ParseEvent(data)
	}
	if err != nil {
		return event, fmt.Errorf("read the job's event: %w", err)
	}
	return event, nil
}

// ErrNothingToDo is for an event that is none of ours, such as a comment on an issue.
var ErrNothingToDo = errors.New("nothing to do")
