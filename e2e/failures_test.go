package e2e

import (
	"encoding/json"
	"html"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// failureStory is a controller with a forge and a receiver of notifications.
type failureStory struct {
	*hostedFleet
	page      served
	announced *syncBuffer
}

// badChange is a merge that breaks a component, and what its report must say.
type badChange struct {
	branch, change  string
	component, path string
	// logged is a line of the component's log, which only a private repository may see.
	logged  string
	private bool
}

const plantedFlag = "bogus-5be1c07d93aa"

func TestAFailedMergeExplainsItself(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{ControlPlanes: 3, Workers: 1, Forge: "gitea"})
	s := failureStory{hostedFleet: &hostedFleet{fleet: f, gitea: f.lab.Gitea}, announced: &syncBuffer{}}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var note struct{ Message string }
		_ = json.NewDecoder(r.Body).Decode(&note)
		_, _ = io.WriteString(s.announced, note.Message)
	}))
	defer receiver.Close()
	settings := shell{dir: s.lab.Path("")}
	settings.write(t, "serve.yaml", settings.read(t, "serve.yaml")+"notifications: [{url: "+receiver.URL+"}]\n")
	s.write(t, "clusters/lab/vars.sops.yaml", "gates: "+plantedFlag+"\n")
	s.ok(t, "secrets", "encrypt", "clusters/lab/vars.sops.yaml")
	s.pushChange(t, "main", "{secretVars: vars.sops.yaml, rollout: {nodeTimeout: 8s}}")
	s.serve(t)
	s.page = served{s.controller, listening.FindStringSubmatch(s.controller.output())[1]}

	s.mergeAndRevert(t, badChange{
		branch: "api", change: "controlPlanes: {patches: [{cluster: {apiServer: {extraArgs: {no-such-flag: x}}}}]}",
		component: "kube-apiserver", path: "cluster.apiServer.extraArgs.no-such-flag", logged: "unknown flag",
	})
	check(t, s.gitea.SetVisibility(hosting.Private))
	s.mergeAndRevert(t, badChange{
		branch: "kubelet", change: "workers: {kubelet: {extraArgs: {feature-gates: '${{ secrets.gates }}'}}}",
		component: "kubelet", path: "machine.kubelet.extraArgs.feature-gates", logged: "invalid argument",
		private: true,
	})

	t.Log("The terminal reads the same history, and the node's log.")
	history := s.ok(t, "history", "lab").wantText(t, "controller", "failed", "kubelet on worker1", "invalid argument")
	logs := s.ok(t, "logs", "lab", "worker1", "kubelet", "--tail", "50").wantText(t, "invalid argument")
	if all := history.String() + logs.String() + s.controller.output(); strings.Contains(all, plantedFlag) {
		t.Errorf("the secret shows in:\n%s", all)
	}
	inJob := s.with("CI=true").ok(t, "history", "lab").wantText(t, "kubelet on worker1")
	if strings.Contains(inJob.String(), "invalid argument") {
		t.Errorf("a job's output has a log:\n%s", inJob)
	}
}

var tags = regexp.MustCompile(`<[^>]*>`)

func (s failureStory) mergeAndRevert(t *testing.T, bad badChange) {
	t.Helper()
	since := s.lab.Events.FromNow()
	number, _ := s.propose(t, bad.branch, bad.change)
	merge, err := s.gitea.Merge(number)
	check(t, err)
	comment := s.awaitComment(t, number, "**failed**", "What to do")
	failed := s.page.awaitState(t, merge, status.Failed)
	changed := slices.Compact(since().Nodes(sim.EventConfigure))
	if len(changed) != 1 {
		t.Fatalf("want one node changed, got %v", changed)
	}
	for _, node := range failed.Plan.Nodes {
		if !node.Healthy {
			t.Errorf("%s is not healthy again: %s", node.Name, node.Problem)
		}
	}

	revert := "git revert -m 1 " + merge[:12]
	s.controller.await(t, "a notification", func() bool { return strings.Contains(s.announced.String(), revert) })
	for surface, text := range map[string]string{
		"comment":      strings.ReplaceAll(comment, "`", ""),
		"page":         html.UnescapeString(tags.ReplaceAllString(s.page.get(t, "/clusters/lab"), "")),
		"notification": s.announced.String(),
	} {
		for _, want := range []string{bad.component + " on " + changed[0], bad.path, "which is healthy again", revert} {
			if !strings.Contains(text, want) {
				t.Errorf("the %s lacks %q:\n%s", surface, want, text)
			}
		}
		mayShowLogs := surface != "comment" || bad.private
		if strings.Contains(text, bad.logged) != mayShowLogs || strings.Contains(text, plantedFlag) {
			t.Errorf("the %s may show a masked log: %v. It says:\n%s", surface, mayShowLogs, text)
		}
	}

	t.Log("The command that the report gives is the way out, and the pull request stays a record of the failure.")
	s.git(t, "switch", "main")
	s.git(t, "pull", "--ff-only")
	s.git(t, append(strings.Fields(revert)[1:], "--no-edit")...)
	reverting := s.git(t, "rev-parse", "HEAD")
	check(t, s.gitea.Push(s.dir, "main"))
	s.page.awaitState(t, reverting, status.InSync)
	s.awaitComment(t, number, "**failed**", "Reverted by `"+reverting[:12], bad.path, "with every node healthy")
	checks, err := s.gitea.Statuses(merge)
	check(t, err)
	if got := checks["gitopsctl/apply"]; got.State != "failure" {
		t.Errorf("after the revert, the merge's check is %+v", got)
	}
}
