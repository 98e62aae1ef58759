package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const spec = `apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.32.0+k3s1, secrets: secrets.yaml}
kubernetes: {endpoint: "https://127.0.0.1:6443"}
defaults:
  ssh: {user: test, hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA}
nodes: [{name: n0, address: 127.0.0.1, role: controlplane}]
`

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// history is a repository in which prod comes after staging. Its commits are in the order of the fields.
type history struct {
	repo *git.Repository
	// first has both clusters, change and later change prod, unrelated adds a README, and empty nothing.
	first, change, unrelated, empty, later string
}

func newHistory(t *testing.T) history {
	dir := t.TempDir()
	run := func(args ...string) string {
		command := exec.Command("git", args...)
		command.Dir, command.Env = dir, gitenv.Tester()
		output, err := command.Output()
		check(t, err)
		return strings.TrimSpace(string(output))
	}
	commit := func(files map[string]string) string {
		for name, content := range files {
			check(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
			check(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		}
		run("add", "--all")
		run("commit", "--allow-empty", "--message", "Change the fleet")
		return run("rev-parse", "HEAD")
	}
	const prodFile, prod, token = "clusters/prod/cluster.yaml", spec + "after: [staging]\n", "token: a-long-token\n"
	run("init")
	h := history{
		first: commit(map[string]string{
			prodFile: prod, "clusters/prod/secrets.yaml": token,
			"clusters/staging/cluster.yaml": spec, "clusters/staging/secrets.yaml": token,
		}),
		change:    commit(map[string]string{prodFile: prod + "# Changed.\n"}),
		unrelated: commit(map[string]string{"README.md": "For people."}),
		empty:     commit(nil),
		later:     commit(map[string]string{prodFile: prod + "# Changed again.\n"}),
	}
	var err error
	h.repo, err = git.Open(dir)
	check(t, err)
	return h
}

// standIn has one plan, and takes each of its steps by calling step.
type standIn struct {
	plan plan.Plan
	step func() error
}

func (standIn) Close() error                          { return nil }
func (standIn) Release(context.Context, string) error { return nil }

func (e standIn) Plan(context.Context, reconcile.Request) (*plan.Plan, error) { return &e.plan, nil }

func (e standIn) Apply(_ context.Context, request reconcile.Request) (*plan.Result, error) {
	recorder := runlog.New(request.Commit, request.By, request.Progress, request.Watch)
	recorder.Adopt(&e.plan, false)
	request.Progress = recorder.Event
	result, err := e.apply(request)
	recorder.End(result, err)
	return result, err
}

func (e standIn) apply(request reconcile.Request) (*plan.Result, error) {
	result := &plan.Result{Plan: &e.plan}
	if err := request.Approve(&e.plan); err != nil {
		return result, err
	}
	request.Progress(plan.Event{Step: -1, Message: "waiting for the Lease", Awaiting: "the Lease"})
	for i := range e.plan.Steps {
		request.Progress(plan.Event{Step: i, Outcome: plan.Running})
		if err := e.step(); err != nil {
			return result, err
		}
		result.Outcomes = append(result.Outcomes, plan.Done)
	}
	return result, nil
}

func openProd(t *testing.T, h history, commit string, engines map[string]standIn) (*Cluster, *Revision, fmt.Stringer) {
	at, err := ReadRevision(h.repo, commit)
	check(t, err)
	log := &strings.Builder{}
	r := &Runner{
		Log:  slog.New(slog.NewTextHandler(log, nil)),
		Open: func(c *clusters.Cluster, _ download.Guard) (Engine, error) { return engines[c.Folder], nil },
	}
	return r.OnBranch(at.Tree, "prod"), at, log
}

func TestApplyBranchGathersTheCircumstances(t *testing.T) {
	h := newHistory(t)
	unknown, errFetch := strings.Repeat("ab", 20), errors.New("the git server is down")
	sick := plan.Plan{AppliedRevision: h.first, Nodes: []plan.Node{{Name: "n0", State: "present", InSync: true}}}
	for name, c := range map[string]struct {
		// at defaults to the change, and tip to at. prod and staging default to having the first commit.
		at, tip, applied, failed string
		branch                   Branch
		fetch                    error
		staging                  *plan.Plan
		want                     error
		text                     string
	}{
		"nothing in the way": {},

		"failed at this commit":         {failed: h.change, want: policy.ErrFailedBefore},
		"failed, and a README since":    {at: h.unrelated, failed: h.change, want: policy.ErrFailedBefore},
		"failed, as the host remembers": {branch: Branch{Failed: h.change}, want: policy.ErrFailedBefore},
		"failed, and an empty commit":   {at: h.empty, failed: h.change},
		"the empty commit failed too":   {at: h.empty, failed: h.empty, want: policy.ErrFailedBefore},
		"failed, and a change since":    {at: h.later, failed: h.change},

		"the tip changes the cluster": {tip: h.later, want: policy.ErrOvertaken},
		"the tip does not":            {tip: h.unrelated},
		"no tip":                      {fetch: errFetch, want: errFetch},
		"no tip, outlasted":           {fetch: errFetch, branch: Branch{OutlastOutage: true}},
		"no tip, and the cluster may be ahead": {
			fetch: errFetch, branch: Branch{OutlastOutage: true}, applied: unknown,
			want: policy.ErrUnfetched, text: "at abababababab,",
		},

		"staging is sick":          {staging: &sick, want: policy.ErrAfter, text: "staging, which is not healthy: n0"},
		"staging has not finished": {staging: &plan.Plan{}, want: policy.ErrAfter, text: "has not finished"},
		"mending waits for nobody": {staging: &sick, applied: h.unrelated},
		"the host knows staging": {
			branch: Branch{Earlier: func(name string) (policy.Earlier, bool) { return policy.WithFailure(name), true }},
			want:   policy.ErrAfter, text: "has a failed rollout",
		},
		"the host calls it off": {
			branch: Branch{Begin: func() error { return reconcile.ErrStopped }}, want: reconcile.ErrStopped,
		},
	} {
		steps := 0
		prod := plan.Plan{Steps: []plan.Step{{}}, AppliedRevision: cmp.Or(c.applied, h.first), FailedRevision: c.failed}
		cluster, at, _ := openProd(t, h, cmp.Or(c.at, h.change), map[string]standIn{
			"prod":    {prod, func() error { steps++; return nil }},
			"staging": {plan: *cmp.Or(c.staging, &plan.Plan{AppliedRevision: h.first})},
		})
		c.branch.At, c.branch.Progress = at, func(Record) {}
		c.branch.Tip = func(context.Context) (string, error) { return cmp.Or(c.tip, at.Commit.Hash), c.fetch }
		got := cluster.ApplyBranch(t.Context(), c.branch)
		if !errors.Is(got.Err, c.want) || !strings.Contains(got.Error, c.text) {
			t.Errorf("%s: got %v, want %v with %q", name, got.Err, c.want, c.text)
		}
		if ran := c.want == nil; (steps > 0) != ran || got.RolledOut() != ran || got.Plan == nil {
			t.Errorf("%s: %d steps were taken, and the record is %+v", name, steps, got)
		}
	}
}

func TestAPanicInAStepIsThatStepsFailure(t *testing.T) {
	h, steps := newHistory(t), 0
	cluster, at, log := openProd(t, h, h.change, map[string]standIn{"prod": {
		plan.Plan{ID: "1a2b", Steps: make([]plan.Step, 3)},
		func() error {
			if steps++; steps == 2 {
				panic("a-long-token")
			}
			return nil
		},
	}})
	var seen []Record
	got := cluster.ApplyAsked(t.Context(), at, reconcile.Request{}, func(r Record) { seen = append(seen, r) })
	if got.Result != plan.RunFailed || got.Steps[1].Outcome != plan.Failed || got.Steps[2].Outcome != plan.NotReached {
		t.Errorf("got %+v", got)
	}
	if got.PlanID != "1a2b" || got.Commit.Subject != "Change the fleet" || !strings.Contains(got.Error, "internal") {
		t.Errorf("got %+v", got)
	}
	if seen[0].Awaiting != "the Lease" || seen[0].RolledOut() || seen[0].Plan == nil || seen[1].Awaiting != "" {
		t.Errorf("want a wait that is no rollout first, got %+v", seen)
	}
	if len(seen) != 3 || seen[1].Steps[1].Outcome != plan.NotReached || seen[2].Steps[1].Outcome != plan.Running {
		t.Errorf("want a record of each event that stays as it was, got %+v", seen)
	}
	if !strings.Contains(log.String(), "runner_test.go") || strings.Contains(log.String()+got.Error, "a-long-token") {
		t.Errorf("want the stack and not the value in:\n%s", log)
	}
}

func TestEndings(t *testing.T) {
	broken := errors.New("the node did not come back")
	for _, c := range []struct {
		err    error
		step   plan.Outcome
		ending Ending
		result plan.RunResult
	}{
		{nil, plan.Done, Done, plan.RunSucceeded},
		{broken, plan.Failed, Failed, plan.RunFailed},
		{broken, plan.NotReached, Failed, plan.RunFailed},
		{errors.Join(broken, reconcile.ErrPlanChanged), plan.Failed, Failed, plan.RunFailed},
		{policy.ErrBlocked, plan.NotReached, Blocked, plan.RunInterrupted},
		{policy.ErrNeedsPerson, plan.NotReached, NeedsPerson, plan.RunInterrupted},
		{policy.ErrFailedBefore, plan.NotReached, NeedsPerson, plan.RunInterrupted},
		{fmt.Errorf("cp1 was not touched: %w", policy.ErrPaused), plan.Done, Waits, plan.RunInterrupted},
		{policy.ErrWindow, plan.Done, Waits, plan.RunInterrupted},
		{reconcile.ErrStopped, plan.Done, Interrupted, plan.RunInterrupted},
		{reconcile.ErrPlanChanged, plan.NotReached, Interrupted, plan.RunInterrupted},
		{reconcile.ErrLocked, plan.Failed, Interrupted, plan.RunInterrupted},
		{context.Canceled, plan.Failed, Interrupted, plan.RunInterrupted},
	} {
		got := Record{Run: plan.Run{Steps: []plan.RunStep{{Outcome: c.step}}}}.Ended(c.err)
		if got.Ending != c.ending || got.Result != c.result {
			t.Errorf("%v: got %d and %s, want %d and %s", c.err, got.Ending, got.Result, c.ending, c.result)
		}
	}
}

func (standIn) BackUp(context.Context, reconcile.Request) (reconcile.Backups, error) {
	return reconcile.Backups{}, errors.ErrUnsupported
}

func (standIn) Runs(context.Context, ...plan.Run) (plan.Runs, error) { return plan.Runs{}, nil }
