package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// These tests are about what the controller decides, so a stand-in takes the engine's place.
// Those in e2e/ have the real one.

// world is a git repository, and the clusters that it describes.
type world struct {
	t   *testing.T
	dir string

	mu       sync.Mutex
	clusters map[string]*standIn
	// steps lists the finished steps of all clusters, as "cluster/node=release".
	steps []string
	log   strings.Builder
}

// standIn is a cluster of two nodes, each of which runs the spec's label "release".
type standIn struct {
	live            [2]string
	applied, failed string
	contacts        int
	// hold, if set, keeps each step running until it receives.
	hold                                          chan struct{}
	hangs, panics, sick, drifted, forgets, reboot bool
	// reports are what a step that fails leaves.
	reports []plan.Failure

	// backups counts the calls of BackUp, which gives the next two or, if it stalls, awaits its cancellation.
	backups           int
	snapshots         reconcile.Backups
	backupErr         error
	stalls, restoring bool

	// runs is the cluster's history, and downloads counts the records that were read from it.
	runs      []plan.Run
	downloads int
	// lease, if set, keeps a rollout waiting before its first step until it receives.
	lease chan struct{}
}

// newWorld commits the named clusters, which are in sync with release 1.
func newWorld(t *testing.T, names ...string) *world {
	w := &world{t: t, dir: t.TempDir(), clusters: map[string]*standIn{}}
	w.git("init", "--initial-branch=main")
	for _, name := range names {
		w.clusters[name] = &standIn{live: [2]string{"1", "1"}}
		w.write("clusters/"+name+"/secrets.yaml", "token: the-token-of-"+name+"\n")
		w.spec(name, "labels: {release: '1'}")
	}
	w.commit()
	return w
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) git(args ...string) string {
	w.t.Helper()
	command := exec.Command("git", args...)
	command.Dir, command.Env = w.dir, gitenv.Tester()
	output, err := command.CombinedOutput()
	if err != nil {
		w.t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return strings.TrimSpace(string(output))
}

func (w *world) write(path, content string) {
	path = filepath.Join(w.dir, path)
	check(w.t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(w.t, os.WriteFile(path, []byte(content), 0o600))
}

func (w *world) spec(name string, lines ...string) {
	w.write("clusters/"+name+"/cluster.yaml", `apiVersion: gitopsctl/v1
kind: Cluster
k3s: {version: v1.32.0+k3s1, secrets: secrets.yaml}
kubernetes: {endpoint: "https://127.0.0.1:6443"}
defaults:
  ssh: {user: test, hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA}
nodes: [{name: n0, address: 127.0.0.1, role: controlplane}]
`+strings.Join(lines, "\n")+"\n")
}

func (w *world) commit() string {
	w.git("add", "--all")
	w.git("commit", "--allow-empty", "--message", "Change the fleet")
	return w.git("rev-parse", "HEAD")
}

// with runs f on a cluster, between two of the engine's moves.
func (w *world) with(name string, f func(*standIn)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f(w.clusters[name])
}

func (w *world) contacts(name string) (n int) {
	w.with(name, func(s *standIn) { n = s.contacts })
	return n
}

func (w *world) wantSteps(want string) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if got := strings.Join(w.steps, " "); got != want {
		w.t.Fatalf("the steps were %q, want %q\n%s", got, want, w.log.String())
	}
}

func (w *world) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(p)
}

func (w *world) logged() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.String()
}

func (w *world) await(what string, condition func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.t.Fatalf("waited in vain for %s\n%s", what, w.logged())
		}
	}
}

type standInEngine struct {
	*world
	name, release string
}

func (standInEngine) Close() error { return nil }

func (standInEngine) Release(context.Context, string) error { return nil }

func (e standInEngine) BackUp(ctx context.Context, _ reconcile.Request) (reconcile.Backups, error) {
	var s standIn
	e.with(e.name, func(live *standIn) { live.backups++; s = *live })
	if s.stalls {
		<-ctx.Done()
		return reconcile.Backups{}, ctx.Err()
	}
	return s.snapshots, s.backupErr
}

func (e standInEngine) Plan(ctx context.Context, request reconcile.Request) (*plan.Plan, error) {
	var s standIn
	e.with(e.name, func(live *standIn) { live.contacts++; s = *live })
	if s.panics {
		panic("the-token-of-" + e.name)
	}
	if s.hangs {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	p := &plan.Plan{
		Name: e.name, Revision: request.Revision, AppliedRevision: s.applied, FailedRevision: s.failed,
		CertificateExpiry: map[string]time.Time{"kubernetes": time.Unix(2e9, 0)},
	}
	if s.restoring {
		p.Blockers = []plan.Blocker{{Name: plan.BlockerRestoring}}
	}
	for i, live := range s.live {
		node := plan.Node{Name: fmt.Sprint("n", i), State: "present", Healthy: !s.sick, InSync: live == e.release}
		node.CertificateExpiry, node.Reachable = time.Unix(1e9, 0), true
		p.Nodes = append(p.Nodes, node)
		if !node.InSync {
			p.Steps = append(p.Steps,
				plan.Step{Action: plan.Configure, Target: node.Name, Drift: s.drifted, Drain: s.reboot})
		}
	}
	if p.Drifted() || (s.failed == request.Revision && len(p.Steps) > 0) {
		p.NeedsPerson = []string{"a person must apply"}
	}
	return p, nil
}

func (e standInEngine) Apply(ctx context.Context, request reconcile.Request) (_ *plan.Result, err error) {
	p, err := e.Plan(ctx, request)
	if err != nil {
		return nil, err
	}
	result, recorder := &plan.Result{Plan: p}, runlog.New(request.Commit, request.By, request.Progress, request.Watch)
	recorder.Adopt(p, false)
	request.Progress = recorder.Event
	defer func() { recorder.End(result, err) }()
	if len(p.NeedsPerson) > 0 {
		return result, reconcile.ErrNeedsPerson
	}
	if len(p.Steps) > 0 {
		if err := request.Approve(p); err != nil {
			return result, err
		}
		var lease chan struct{}
		if e.with(e.name, func(s *standIn) { lease = s.lease }); lease != nil {
			request.Progress(plan.Event{Step: -1, Awaiting: "the Lease"})
			<-lease
		}
	}
	for i, step := range p.Steps {
		select {
		case <-request.Stop:
			return result, reconcile.ErrStopped
		default:
		}
		request.Progress(plan.Event{Step: i, Target: step.Target, Outcome: plan.Running})
		if err := e.step(ctx, request.Revision, int(step.Target[1]-'0')); err != nil {
			result.Outcomes = append(result.Outcomes, plan.Failed)
			if ctx.Err() == nil {
				result.Failures = []plan.Failure{{
					Cluster: e.name, Step: i, Action: step.Action, Target: step.Target, Error: err.Error(),
					Next: []plan.NextStep{{Text: "Revert it", Command: "git revert"}},
				}}
			}
			e.with(e.name, func(s *standIn) { result.Failures = s.reports })
			return result, err
		}
		result.Outcomes = append(result.Outcomes, plan.Done)
		request.Progress(plan.Event{Step: i, Target: step.Target, Outcome: plan.Done})
	}
	e.with(e.name, func(s *standIn) { s.applied, s.failed = request.Revision, "" })
	return result, nil
}

// step fails for the release "bad".
func (e standInEngine) step(ctx context.Context, revision string, node int) (err error) {
	var hold chan struct{}
	e.with(e.name, func(s *standIn) { hold = s.hold })
	if hold != nil {
		select {
		case <-hold:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	e.with(e.name, func(s *standIn) {
		s.live[node] = e.release
		e.steps = append(e.steps, fmt.Sprintf("%s/n%d=%s", e.name, node, e.release))
		if e.release != "bad" {
			return
		}
		s.live[node], err = "broken", errors.New("the node <did not> come back")
		if !s.forgets {
			s.failed = revision
		}
	})
	return err
}

// running is a controller at work on a world.
type running struct {
	*Controller
	world *world
	// signal is SIGTERM, and stop waits for the end as well.
	signal, stop func()
}

// serve starts a controller that polls often and, unless the config says so, never checks for drift.
func (w *world) serve(config Config) running {
	w.t.Helper()
	config.Repo, config.Listen, config.DataDir = w.dir, "127.0.0.1:0", cmp.Or(config.DataDir, w.t.TempDir())
	config.Interval, config.DriftInterval = cmp.Or(config.Interval, often), cmp.Or(config.DriftInterval, time.Hour)
	log, err := config.Logger(w)
	check(w.t, err)
	c, err := New(config, log)
	check(w.t, err)
	c.ownNode = "n0"
	c.runner.Open = func(spec *clusters.Cluster, _ download.Guard) (runner.Engine, error) {
		return standInEngine{w, spec.Folder, spec.Labels["release"]}, nil
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- c.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		check(w.t, <-ended)
	})
	w.t.Cleanup(stop)
	return running{c, w, cancel, stop}
}

// awaitState waits for a cluster to be in a state, as of the branch's tip.
func (r running) awaitState(name string, state status.State) status.Cluster {
	r.world.t.Helper()
	tip := r.world.git("rev-parse", "HEAD")
	var view status.Cluster
	r.world.await(fmt.Sprintf("%s to be %s", name, state), func() bool {
		view, _ = r.Cluster(name)
		return view.State == state && view.Commit.Hash == tip
	})
	return view
}

// awaitChecks waits until a cluster has been contacted three more times.
func (w *world) awaitChecks(name string) {
	w.t.Helper()
	want := w.contacts(name) + 3
	w.await("more checks of "+name, func() bool { return w.contacts(name) >= want })
}

// ask sends a request, with pairs of header and value, to the main address.
func (r running) ask(method, url, body string, headers ...string) (int, string) {
	request := httptest.NewRequest(method, url, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply := httptest.NewRecorder()
	r.servers[0].http.Handler.ServeHTTP(reply, request)
	text, _ := io.ReadAll(reply.Body)
	return reply.Code, string(text)
}

func (r running) wantMetrics(lines ...string) {
	r.world.t.Helper()
	_, all := r.ask(http.MethodGet, "/metrics", "")
	wantText(r.world.t, all, lines...)
}

func wantText(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Fatalf("want %q in:\n%s", want, got)
		}
	}
}

func (e standInEngine) Runs(_ context.Context, known ...plan.Run) (runs plan.Runs, _ error) {
	e.with(e.name, func(s *standIn) {
		runs.List = slices.DeleteFunc(slices.Clone(s.runs), func(run plan.Run) bool {
			return slices.ContainsFunc(known, func(k plan.Run) bool { return k.ID == run.ID })
		})
		s.downloads += len(runs.List)
	})
	return runs, nil
}
