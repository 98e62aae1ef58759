package pullrequest

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// ci runs one job, which shares nothing with those before it.
func (w *world) ci(job Job) error {
	job.Config = w.config
	c := must(newCIRun(w.t.Context(), job, w.t.TempDir(), w.fleet.host(w.t)))(w.t)
	return c.run(w.t.Context())
}

// ciCommand writes a command, and runs the job that follows from it. On GitLab that is the next scheduled one.
func (w *world) ciCommand(user string, number int, command, reaction string, texts ...string) {
	w.t.Helper()
	id, job := must(w.Comment(user, number, command))(w.t), Job{PullRequest: number}
	if w.config.Forge == "gitlab" {
		job = Job{Sweep: true}
	}
	if err := w.ci(job); (err != nil) != (reaction == "confused" && !job.Sweep) {
		w.t.Errorf("%s: the job ended with %v", command, err)
	}
	w.answer(number, id, reaction, texts...)
}

func TestCI(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"github", "gitlab"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, kind)
			number, _ := w.propose("first", "shared.yaml", zone("one"))
			check(t, w.ci(Job{PullRequest: number, Replan: true}))
			apply := w.offered(w.await(number, "plan"))
			check(t, w.Approve(reviewer, number))
			w.ciCommand(operator, number, "gitopsctl apply", "confused", "must name its plan")

			w.fleet.with("b", func(s *fakeState) { s.heldBy, s.zones["agent"] = "elsewhere#1", "meddled" })
			w.ciCommand(operator, number, apply, "confused", "live state has moved", "held by")
			w.fleet.with("b", func(s *fakeState) { s.heldBy = ""; clear(s.zones) })
			// The refused command would pass now, but a job that is run again does not repeat it.
			check(t, w.ci(Job{PullRequest: number}))
			w.awaitCluster("a", "start", "")

			w.ciCommand(operator, number, apply+" a", "rocket", "`a`: **applied**")
			w.awaitCluster("a", "one", w.holder(number))
			w.awaitCluster("b", "start", "")
			check(t, w.Close(number))
			check(t, w.ci(Job{PullRequest: number, Replan: true}))
			w.awaitCluster("a", "start", "")

			number, _ = w.propose("second", "clusters/c/zone.yaml", zone("two"))
			merge := must(w.Merge(number))(t)
			check(t, w.ci(Job{Before: w.git("rev-parse", "main")}))
			w.await(number, "merged", "`c`: **applied**")
			w.awaitStatus(merge, "apply", "success")
		})
	}
}

func TestCIBindsToHeadAndBase(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	w.commit("outside", map[string]string{"clusters/c/zone.yaml": zone("one")})
	number := must(w.OpenFromOutside(stranger, w.clone, "outside"))(t)
	check(t, w.ci(Job{PullRequest: number, Replan: true}))
	w.ciCommand(operator, number, "gitopsctl plan", "confused", "--commit")
	w.ciCommand(operator, number, w.offered(w.await(number, "plan", "offline diff")), "rocket")
	apply := w.offered(w.await(number, "plan", "Plan ID"))
	check(t, w.Approve(reviewer, number))

	w.push("main", "README.md", "The base moves.")
	w.ciCommand(operator, number, apply, "confused", "not a plan of this head and base")
	check(t, w.Close(number))
	check(t, w.ci(Job{PullRequest: number, Replan: true}))
	if opened := w.fleet.state("c").opened; opened != 1 {
		t.Errorf("want the keys used for the one plan that was asked for, got %d times", opened)
	}
}

func TestDetectJob(t *testing.T) {
	const actions = "GITHUB_ACTIONS=true GITHUB_REPOSITORY=o/r GITHUB_TOKEN=t GITHUB_API_URL=https://api.github.com " +
		"GITHUB_EVENT_NAME="
	const gitlab = "GITLAB_CI=true CI_API_V4_URL=https://gitlab.com/api/v4 CI_PROJECT_PATH=o/r "
	for _, c := range []struct{ env, event, want string }{
		{
			actions + "pull_request_target", `{"pull_request": {"number": 4}, "after": "b"}`,
			"github 4 replan:true sweep:false",
		},
		{
			actions + "issue_comment", `{"issue": {"number": 4, "pull_request": {}}}`,
			"github 4 replan:false sweep:false",
		},
		{actions + "issue_comment", `{"issue": {"number": 4, "pull_request": null}}`, "nothing to do"},
		{actions + "push", `{"before": "a", "after": "b"}`, "github 0 replan:false sweep:false a"},
		{actions + "push", `{`, "read the job's event"},
		{actions + "schedule GITHUB_API_URL=https://code.example.test/api/v1", "", "gitea 0 replan:false sweep:true"},
		{
			"FORGEJO_ACTIONS=true FORGEJO_TOKEN=t FORGEJO_EVENT_NAME=pull_request", `{"pull_request": {"number": 4}}`,
			"gitea 4 replan:true",
		},
		{gitlab + "GITOPSCTL_TOKEN=t CI_MERGE_REQUEST_IID=4", "", "gitlab 4 replan:true sweep:false"},
		{gitlab + "GITOPSCTL_TOKEN=t CI_PIPELINE_SOURCE=schedule", "", "gitlab 0 replan:false sweep:true"},
		{
			gitlab + "GITOPSCTL_TOKEN=t TRIGGER_PAYLOAD=EVENT", `{"object_kind": "note", "merge_request": {"iid": 4}}`,
			"gitlab 4 replan:false sweep:false",
		},
		{gitlab + "GITOPSCTL_TOKEN=t TRIGGER_PAYLOAD=EVENT", `{"object_kind": "note", "issue": {}}`, "nothing to do"},
		{gitlab + "CI_JOB_TOKEN=t", "", "set GITOPSCTL_TOKEN"},
		{"CI=true", "", "not a job of"},
	} {
		env := map[string]string{"GITHUB_EVENT_PATH": tempFile(t, c.event)}
		for pair := range strings.FieldsSeq(c.env) {
			name, value, _ := strings.Cut(pair, "=")
			env[name] = strings.Replace(value, "EVENT", env["GITHUB_EVENT_PATH"], 1)
		}
		job, err := DetectJob(func(name string) string { return env[name] })
		got := fmt.Sprintf("%s %d replan:%t sweep:%t %s",
			job.Config.Forge, job.PullRequest, job.Replan, job.Sweep, job.Before)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) || errors.Is(err, ErrNothingToDo) != (c.want == "nothing to do") {
			t.Errorf("%s: got %q, want %q", c.env, got, c.want)
		}
	}
}

func TestWorkflowFilesPassActionlint(t *testing.T) {
	t.Parallel()
	files := must(filepath.Glob("../../../deploy/ci/*-actions.yaml"))(t)
	if len(files) != 2 {
		t.Fatalf("found %v", files)
	}
	files = append(files, "../../../.github/workflows/release.yaml")
	if output, err := exec.Command("actionlint", files...).CombinedOutput(); err != nil {
		t.Errorf("actionlint: %v\n%s", err, output)
	}
}
