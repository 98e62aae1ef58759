package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// hostedFleet is a lab of six nodes whose repository is on a real Gitea.
type hostedFleet struct {
	fleet
	gitea *hosting.GiteaRepository
	// controller is the running "serve".
	controller *process
}

func newHostedFleet(t testing.TB) *hostedFleet {
	f := newFleet(t, lab.Options{ControlPlanes: 3, Workers: 3, Forge: "gitea"})
	return &hostedFleet{fleet: f, gitea: f.lab.Gitea}
}

func (h *hostedFleet) serve(t testing.TB, args ...string) {
	t.Helper()
	h.controller = h.start(t, append([]string{"serve", "--config", h.lab.Path("serve.yaml")}, args...)...)
	h.controller.awaitText(t, "watching")
}

// pushChange commits a change of the spec on the current branch, and returns the commit as a comment shows it.
func (h *hostedFleet) pushChange(t testing.TB, branch, change string) string {
	t.Helper()
	h.edit(t, change)
	commit := h.commit(t, change)
	check(t, h.gitea.Push(h.dir, branch))
	return commit[:12]
}

func (h *hostedFleet) propose(t testing.TB, branch, change string) (number int, head string) {
	t.Helper()
	h.git(t, "fetch", "origin")
	h.git(t, "switch", "--create", branch, "origin/main")
	head = h.pushChange(t, branch, change)
	number, err := h.gitea.Open(hosting.Operator, branch, change)
	check(t, err)
	return number, head
}

// botComment returns the bot's comment that has all the texts, or "".
func (h *hostedFleet) botComment(t testing.TB, number int, texts ...string) string {
	t.Helper()
	comments, err := h.gitea.Comments(number)
	check(t, err)
	for _, c := range comments {
		if c.Author == hosting.Bot && !slices.ContainsFunc(texts, func(text string) bool {
			return !strings.Contains(c.Body, text)
		}) {
			return c.Body
		}
	}
	return ""
}

func (h *hostedFleet) awaitComment(t testing.TB, number int, texts ...string) (body string) {
	t.Helper()
	defer func() {
		if body == "" {
			t.Log(h.gitea.Comments(number))
		}
	}()
	h.controller.await(t, fmt.Sprintf("a comment with %q", texts), func() bool {
		time.Sleep(90 * time.Millisecond) // Each look costs Gitea some work.
		body = h.botComment(t, number, texts...)
		return body != ""
	})
	return body
}

// command comments, and waits for a reply that has all the texts.
func (h *hostedFleet) command(t testing.TB, user string, number int, command string, texts ...string) {
	t.Helper()
	id, err := h.gitea.Comment(user, number, command)
	check(t, err)
	h.awaitComment(t, number, append(texts, fmt.Sprintf("reply %d ", id))...)
}

func (h *hostedFleet) setting(name string) string {
	i := slices.IndexFunc(h.env, func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
	return strings.TrimPrefix(h.env[i], name+"=")
}

// job runs "gitopsctl ci" as Gitea Actions would for an event, and wants it to succeed.
func (h *hostedFleet) job(t testing.TB, event, payload string) outcome {
	t.Helper()
	path := h.lab.Path("event.json")
	check(t, os.WriteFile(path, []byte(payload), 0o600))
	return h.with("GITEA_ACTIONS=true", "GITHUB_API_URL="+h.gitea.URL+"/api/v1",
		"GITHUB_REPOSITORY="+h.setting("GITEA_REPOSITORY"),
		"GITHUB_EVENT_NAME="+event, "GITHUB_EVENT_PATH="+path).ok(t, "ci")
}

var applyCommand = regexp.MustCompile(`gitopsctl apply --plan [0-9a-f]+`)

func TestPullRequestsOnGitea(t *testing.T) {
	t.Parallel()
	h := newHostedFleet(t)
	h.serve(t, "--interval", "1h")

	t.Log("By webhooks alone: a merge is applied, and reported.")
	number, head := h.propose(t, "install", "gatewayAPI: {version: v1.3.0}")
	h.awaitComment(t, number, head, "Plan ID")
	_, err := h.gitea.Merge(number)
	check(t, err)
	h.awaitComment(t, number, "`lab`: **applied**", "Merged into")
	h.wantEmptyPlan(t)

	t.Log("An apply before the merge needs the current plan, a listed user and an approval.")
	bump, head := h.propose(t, "bump", "gatewayAPI: {version: v1.4.0}")
	stale := applyCommand.FindString(h.awaitComment(t, bump, head))
	head = h.pushChange(t, "bump", "gatewayAPI: {version: v1.6.1}")
	shown := h.awaitComment(t, bump, head, "v1.3.0", "v1.6.1")
	if lines := strings.Count(shown, "\n") + 1; lines > 40 {
		t.Errorf("the comment has %d lines:\n%s", lines, shown)
	}
	since := h.lab.Events.FromNow()
	h.command(t, hosting.Operator, bump, stale, "stale", "0 of the 1 approvals")
	check(t, h.gitea.Approve(hosting.Reviewer, bump))
	h.command(t, hosting.Stranger, bump, "gitopsctl apply", "not allowed")
	if nodes := since().Nodes("configure"); len(nodes) > 0 {
		t.Fatalf("refused commands configured %v", nodes)
	}
	h.command(t, hosting.Operator, bump, applyCommand.FindString(shown), "`lab`: **applied**", "a hold on `lab`")

	t.Log("By polling alone, after a crash: the hold keeps the controller and another pull request away.")
	h.controller.Kill()
	h.serve(t, "--interval", "1s", "--listen", "127.0.0.1:0")
	other, head := h.propose(t, "other", "workers: {labels: {tier: gold}}")
	h.awaitComment(t, other, head)
	check(t, h.gitea.Approve(hosting.Reviewer, other))
	h.command(t, hosting.Operator, other, "gitopsctl apply", "is held by", fmt.Sprint("#", bump))
	if nodes := since().Nodes("configure"); len(nodes) != 3 {
		t.Errorf("want each control plane configured once, got %v", nodes)
	}

	t.Log("Merging ends the hold. Closing does too, and returns the cluster to the branch.")
	merge, err := h.gitea.Merge(bump)
	check(t, err)
	h.awaitComment(t, bump, "`lab`: **applied**", "Merged into")
	h.awaitComment(t, bump, "v1.6.1", "Plan ID")
	h.awaitComment(t, other, merge[:12], "Update this branch")
	h.git(t, "fetch", "origin")
	h.git(t, "reset", "--hard", "origin/main")
	h.awaitComment(t, other, h.pushChange(t, "other", "workers: {labels: {tier: gold}}"), "Plan ID")
	check(t, h.gitea.Approve(hosting.Reviewer, other))
	h.command(t, hosting.Operator, other, "gitopsctl apply", "`lab`: **applied**")
	check(t, h.gitea.Close(other))
	h.awaitComment(t, other, "`lab`: **released**", "back to `main`")
	h.controller.await(t, "the command's rollout, and then the branch's", func() bool {
		return strings.Count(h.controller.output(), "rollout succeeded") == 2
	})
	if nodes := since().Nodes("configure"); len(nodes) != 9 {
		t.Errorf("want each worker changed, and changed back, got %v", nodes)
	}
	h.controller.signal(t, syscall.SIGTERM)
	h.controller.wait(t).wantCode(t, 0)

	t.Log("With no server, CI jobs plan and apply, and the merge releases the hold.")
	last, _ := h.propose(t, "last", "workers: {labels: {tier: silver}}")
	check(t, h.gitea.Approve(hosting.Reviewer, last))
	job := func(event, payload string) {
		t.Helper()
		h.job(t, event, fmt.Sprintf(payload, last))
	}
	job("pull_request_target", `{"pull_request": {"number": %d}}`)
	_, err = h.gitea.Comment(hosting.Operator, last, applyCommand.FindString(h.botComment(t, last, "Plan ID")))
	check(t, err)
	job("issue_comment", `{"issue": {"number": %d, "pull_request": {}}}`)
	if h.plan(t).HeldBy == "" {
		t.Error("the cluster is not held")
	}
	_, err = h.gitea.Merge(last)
	check(t, err)
	job("pull_request_target", `{"pull_request": {"number": %d}}`)
	if p := h.plan(t); p.HeldBy != "" || len(p.Steps) > 0 || len(since().Nodes("configure")) != 12 {
		t.Errorf("held by %q, with %d steps left, after configuring %v",
			p.HeldBy, len(p.Steps), since().Nodes("configure"))
	}
}

func TestAMergeRunsOnlyWhatItsCommentShowed(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{Forge: "gitea"})
	h := &hostedFleet{fleet: f, gitea: f.lab.Gitea}
	publish := func(value string) string {
		url, err := f.lab.Web.Publish("remote.yaml", []byte(objectOf("ConfigMap", "remote", "data: {a: "+value+"}")))
		check(t, err)
		return url
	}
	h.pushChange(t, "main", "defaults: {labels: {tier: gold}}")
	h.apply(t)
	before := h.git(t, "rev-parse", "HEAD")

	t.Log("The comment shows a former value that git has, and not one that was set by hand.")
	address := h.cluster.Machine("cp1").Address
	h.startProgram(t, "talosctl", "-e", address, "-n", address, "patch", "machineconfig", "--mode=no-reboot",
		"--patch", "machine: {nodeLabels: {note: set-by-hand}}").wait(t).wantCode(t, 0)
	number, _ := h.propose(t, "remote",
		"{defaults: {labels: {tier: silver}}, manifests: [{name: remote, url: "+publish("reviewed")+"}]}")
	event := fmt.Sprintf(`{"pull_request": {"number": %d}}`, number)
	h.job(t, "pull_request_target", event)
	shown := h.botComment(t, number, "gold → silver")
	if !strings.Contains(shown, "nodeLabels.note") || strings.Contains(shown, "set-by-hand") {
		t.Errorf("the comment is:\n%s", shown)
	}
	h.git(t, "checkout", "--quiet", before)
	h.apply(t)

	t.Log("Content that changes between the comment and the merge waits for a person.")
	_, err := h.gitea.Merge(number)
	check(t, err)
	publish("swapped")
	push := fmt.Sprintf(`{"before": %q}`, before)
	h.job(t, "push", push).wantText(t, "not applied", "other content than its pull request showed")
	publish("reviewed")
	h.job(t, "push", push)
	h.kubectl(t, "get", "configmap/remote", "--output=jsonpath={.data.a}").wantText(t, "reviewed")
}

func TestCIWaitsForAnUnhealthyEarlierCluster(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{Clusters: 2, MemoryAPI: true, Forge: "gitea"})
	h, staging := &hostedFleet{fleet: f, gitea: f.lab.Gitea}, f.lab.Clusters[1]
	h.apply(t) // Without baselines, a change would need a person.
	check(t, staging.Inject("cp1", sim.NoKubelet))
	before, since := h.git(t, "rev-parse", "HEAD"), h.lab.Events.FromNow()
	h.pushChange(t, "main", "{after: ["+staging.Name+"], defaults: {sysctls: {net.core.somaxconn: '1000'}}}")

	log := h.job(t, "push", fmt.Sprintf(`{"before": %q}`, before)).stderr
	if !strings.Contains(log, "waiting for "+staging.Name+", which is not healthy: cp1") {
		t.Errorf("the job does not say what it waits for:\n%s", log)
	}
	wantEvents(t, since(), sim.EventConfigure)

	check(t, staging.Inject("cp1", sim.Heal))
	h.job(t, "schedule", "")
	wantEvents(t, since(), sim.EventConfigure, "cp1")
}

// BenchmarkWebhookToComment times a push's delivery until Gitea shows the live plan of six nodes.
func BenchmarkWebhookToComment(b *testing.B) {
	h := newHostedFleet(b)
	// On another address than Gitea's hook has, so that our delivery is the only one.
	h.serve(b, "--interval", "1h", "--listen", "127.0.0.1:0")
	address := listening.FindStringSubmatch(h.controller.output())[1]
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		number, head := h.propose(b, fmt.Sprint("change", i), fmt.Sprintf("defaults: {labels: {round: r%d}}", i))
		payload := fmt.Sprintf(`{"pull_request": {"number": %d}}`, number)
		request, err := http.NewRequest(http.MethodPost, address+"/webhook", strings.NewReader(payload))
		check(b, err)
		mac := hmac.New(sha256.New, []byte(h.setting("GITOPSCTL_WEBHOOK_SECRET")))
		mac.Write([]byte(payload))
		request.Header.Set("X-Gitea-Signature", fmt.Sprintf("%x", mac.Sum(nil)))
		b.StartTimer()

		response, err := http.DefaultClient.Do(request)
		check(b, err)
		check(b, response.Body.Close())
		h.awaitComment(b, number, head, "6 nodes", "Plan ID")
	}
	atMost(b, "s/comment", b.Elapsed().Seconds()/float64(b.N), 2)
}
