package pullrequest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// testController is the least of a host: it brings the clusters that a push changes, or that it is woken
// for, to the branch.
type testController struct {
	*world
	dataDir  string
	interval time.Duration
	service  atomic.Pointer[Service]
	// kept counts the records of commands' rollouts that have ended, and live those from their middle.
	kept, live atomic.Int32
	// kill ends the process as a crash would.
	kill func()
}

// serve starts a controller, which hears of changes either by webhooks alone or by polling alone.
func (w *world) serve(webhooks bool) *testController {
	c := &testController{world: w, dataDir: w.t.TempDir(), interval: 700 * time.Millisecond}
	if webhooks {
		c.interval, w.config.WebhookSecretFile = time.Hour, tempFile(w.t, "webhook secret")
		server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			c.service.Load().Webhook().ServeHTTP(rw, r)
		}))
		w.t.Cleanup(server.Close)
		defer func() { check(w.t, w.Hook(server.URL, "webhook secret")) }()
	}
	c.start()
	return c
}

func (c *testController) start() {
	credentials := c.config.GitCredentials()
	repo := must(git.Mirror(c.Access().CloneURL, c.t.TempDir(),
		git.Options{Token: func(ctx context.Context) (string, error) {
			_, password, err := credentials(ctx)
			return password, err
		}}))(c.t)
	var s *Service
	var clusterLock, tipLock sync.Mutex
	var tip string
	woken := make(chan []string, 1000)
	host := c.fleet.host(c.t)
	s = must(New(c.config, Host{
		Repo: repo, Branch: "main", DataDir: c.dataDir, Interval: c.interval, PublicURL: "https://status.example.test",
		Runner: host.Runner, Log: host.Log,
		Follow: func(r runner.Record) {
			switch {
			case r.By.Via != plan.ViaComment || r.By.Who == "" || r.By.PullRequest == "":
				c.t.Errorf("a command's run was started by %+v", r.By)
			case r.Ending == runner.Running:
				c.live.Add(1)
			default:
				c.kept.Add(1)
			}
		},
		Tip: func(ctx context.Context) (string, error) {
			tipLock.Lock()
			defer tipLock.Unlock()
			commit, err := repo.Fetch(ctx, "refs/heads/main")
			if err == nil && commit != tip {
				changed, _ := s.affectedBetween(tip, commit)
				tip = commit
				woken <- changed
			}
			return commit, err
		},
		Lock: func(context.Context, string) (func(), error) { clusterLock.Lock(); return clusterLock.Unlock, nil },
		Wake: func(names ...string) { woken <- names },
	}))(c.t)
	s.progressEvery = 50 * time.Millisecond
	c.service.Store(s)
	// The first fetch wakes no cluster, so it must come before whatever the test pushes next.
	must(s.host.Tip(c.t.Context()))(c.t)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(ctx, nil); err != nil {
			c.t.Error(err)
		}
	})
	running.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case names := <-woken:
				clusterLock.Lock()
				tipLock.Lock()
				revision := tip
				tipLock.Unlock()
				c.reconcile(ctx, s, revision, names)
				clusterLock.Unlock()
			}
		}
	})
	c.kill = func() { cancel(); running.Wait() }
	c.t.Cleanup(c.kill)
}

func (c *testController) reconcile(ctx context.Context, s *Service, revision string, names []string) {
	for _, name := range names {
		at, err := runner.ReadRevision(s.host.Repo, revision)
		if err != nil {
			c.t.Error(err)
			return
		}
		cluster := s.cluster(at.Tree, name, branchTrust)
		s.Report(cluster.ApplyBranch(ctx, runner.Branch{At: at, Tip: s.host.Tip, Progress: s.Report}))
		cluster.Close()
	}
}
