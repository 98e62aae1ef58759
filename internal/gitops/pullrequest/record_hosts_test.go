package pullrequest

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const stepTime = time.Second

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// process is a controller, or all the CI jobs between two crashes.
type process struct {
	ctx     context.Context
	kill    func()
	stop    chan struct{}
	running sync.WaitGroup
	// service is the controller's, and wake has it check clusters.
	service *Service
	wake    func(...string)
	// turns keeps to one job at a time for each pull request.
	turns map[int]chan struct{}
}

func (s *story) newService(host Host) *Service {
	host.Log = slog.New(slog.NewTextHandler(publicLog{s}, nil))
	host.Runner = &runner.Runner{Open: s.fleet.open, Log: host.Log}
	service := must(New(s.config, host))(s.t)
	service.forge = s.forge
	s.t.Cleanup(func() { service.merges.queue.ShutDown() })
	return service
}

// start begins a process. Under CI, that is the scheduled job.
func (s *story) start() {
	p := &process{stop: make(chan struct{}), turns: map[int]chan struct{}{}}
	p.ctx, p.kill = context.WithCancel(context.Background())
	if s.process = p; s.dataDir == "" {
		s.job(Job{Sweep: true})
		return
	}
	locks, woken := map[string]chan struct{}{}, map[string]chan struct{}{}
	for _, name := range s.names {
		locks[name], woken[name] = make(chan struct{}, 1), make(chan struct{}, 1)
	}
	p.wake = func(names ...string) {
		for _, name := range names {
			select {
			case woken[name] <- struct{}{}:
			default:
			}
		}
	}
	repo := must(git.Open(s.forge.dir))(s.t)
	p.service = s.newService(Host{
		Repo: repo, Branch: "main", DataDir: s.dataDir, Interval: time.Hour, Wake: p.wake,
		Tip: func(ctx context.Context) (string, error) { return repo.Fetch(ctx, "refs/heads/main") },
		Lock: func(ctx context.Context, name string) (func(), error) {
			select {
			case locks[name] <- struct{}{}:
				return func() { <-locks[name] }, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		},
	})
	var working sync.WaitGroup
	working.Go(func() {
		if err := p.service.Run(p.ctx, p.stop); err != nil {
			s.t.Error(err)
		}
	})
	for _, name := range s.names {
		working.Go(func() {
			for {
				select {
				case <-p.ctx.Done():
					return
				case <-p.stop:
					return
				case <-woken[name]:
					p.reconcile(name)
				}
			}
		})
	}
	p.running.Go(func() {
		working.Wait()
		p.service.Flush(p.ctx)
	})
	p.wake(s.names...)
}

func (p *process) reconcile(name string) {
	host := p.service.host
	unlock, err := host.Lock(p.ctx, name)
	if err != nil {
		return
	}
	defer unlock()
	tip, _ := host.Tip(p.ctx)
	at, err := runner.ReadRevision(host.Repo, tip)
	if err != nil {
		panic(err)
	}
	cluster := host.Runner.OnBranch(at.Tree, name)
	defer cluster.Close()
	record := cluster.ApplyBranch(p.ctx, runner.Branch{
		At: at, Tip: host.Tip, Stop: p.stop, Progress: p.service.Report, By: plan.Starter{Via: plan.ViaController},
	})
	if p.ctx.Err() == nil {
		p.service.Report(record)
	}
}

// job starts a CI job, which shares nothing with any other.
func (s *story) job(job Job) {
	p := s.process
	turn := make(chan struct{}, 1)
	if job.PullRequest != 0 {
		if p.turns[job.PullRequest] == nil {
			p.turns[job.PullRequest] = turn
		}
		turn = p.turns[job.PullRequest]
	}
	job.Config, job.Output = s.config, publicLog{s}
	service := s.newService(Host{})
	// A runner takes a moment to start, and no two start together.
	s.jobs++
	delay := time.Duration(s.jobs%8) * 10 * time.Millisecond
	p.running.Go(func() {
		pause(p.ctx, delay)
		turn <- struct{}{}
		defer func() { <-turn }()
		if c, err := service.asJob(p.ctx, job, ""); err == nil && p.ctx.Err() == nil {
			c.stop = p.stop
			if err := c.run(p.ctx); err != nil {
				_, _ = job.Output.Write([]byte(err.Error() + "\n"))
			}
		}
	})
}

// changed delivers the forge's event for a pull request.
func (s *story) changed(number int, replan bool) {
	if s.dataDir == "" {
		s.job(Job{PullRequest: number, Replan: replan})
	} else {
		s.process.service.wakeups.add(number)
	}
}

// pushed delivers the forge's event for a move of the branch.
func (s *story) pushed(before string) {
	if s.dataDir == "" {
		s.job(Job{Before: before})
		return
	}
	s.tick()
}

// tick is the controller's interval, or CI's schedule.
func (s *story) tick() {
	if s.dataDir == "" {
		s.job(Job{Sweep: true})
		return
	}
	s.process.wake(s.names...)
	select {
	case s.process.service.wakeups.poll <- struct{}{}:
	default:
	}
}

// publicLog is a process's output, which under CI is as public as the repository.
type publicLog struct{ *story }

func (l publicLog) Write(line []byte) (int, error) {
	l.forge.mu.Lock()
	defer l.forge.mu.Unlock()
	l.written(string(line), l.forge.private && l.dataDir == "")
	if *storyLog {
		l.t.Log(time.Now().Format(time.TimeOnly), string(line))
	}
	return len(line), nil
}
