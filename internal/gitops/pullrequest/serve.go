package pullrequest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"

	"github.com/gitopsctl/gitopsctl/internal/gitops/credential"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

const (
	// workers bounds the pull requests at work. An apply keeps one for as long as it takes.
	workers = 16
	// lookBack is how far before its start the service looks for commands on closed pull requests.
	lookBack = 24 * time.Hour
	// settleTime is how long a pull request is read again, ever less often, after its time of
	// update changed. That time is coarse: GitLab moves it once a minute at most.
	settleTime = 70 * time.Second
	// maxQueued bounds what a flood of webhooks can pile up. Polling finds whatever is dropped.
	maxQueued = 10_000
	// notFoundRetries covers the moment for which GitHub denies a new pull request.
	notFoundRetries = 4
)

// wakeups collects the reasons to look at pull requests.
type wakeups struct {
	poll   chan struct{}
	edited *lru.Cache

	mu sync.Mutex
	// queue is nil until Run: a standby has nobody to work it off.
	queue   workqueue.TypedRateLimitingInterface[int]
	lastTip string
}

func newWakeups() *wakeups { return &wakeups{poll: make(chan struct{}, 1), edited: lru.New(maxQueued)} }

func newQueue[T comparable]() workqueue.TypedRateLimitingInterface[T] {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[T](250*time.Millisecond, time.Minute)
	return workqueue.NewTypedRateLimitingQueue(backoff)
}

func (w *wakeups) add(number int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queue != nil && w.queue.Len() < maxQueued {
		w.queue.Add(number)
	}
}

func (w *wakeups) wasEdited(comment int64) bool {
	_, edited := w.edited.Get(comment)
	return edited
}

// tip returns the branch's commit at the last poll.
func (w *wakeups) tip() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lastTip
}

func (w *wakeups) setTip(commit string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lastTip = commit
}

// Webhook returns the handler for the forge's deliveries.
func (s *Service) Webhook() http.Handler { return s.webhook }

func (s *Service) newWebhook() (http.Handler, error) {
	secret, err := credential.Read("webhookSecret", s.config.WebhookSecretFile, s.config.WebhookSecretEnv)
	if err != nil {
		return nil, err
	}
	if secret == "" {
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, "webhooks are off: no webhook secret is configured", http.StatusForbidden)
		}), nil
	}
	return forge.Webhook(forge.Kind(s.config.Forge), s.config.Repository, secret, func(e forge.Event) {
		if e.EditedComment != 0 {
			s.wakeups.edited.Add(e.EditedComment, nil)
		} else if e.PullRequest > 0 {
			s.wakeups.add(e.PullRequest)
		} else if e.Push || e.Queued != nil {
			s.host.Wake()
			select {
			case s.wakeups.poll <- struct{}{}:
			default:
			}
		}
	})
}

// Run works until stop is closed and the current steps are done, or until ctx is cancelled.
func (s *Service) Run(ctx context.Context, stop <-chan struct{}) error {
	if err := s.store.load(); err != nil {
		return err
	}
	s.stop = stop
	queue := newQueue[int]()
	s.strangers = &turns{wake: queue.Add}
	s.wakeups.mu.Lock()
	s.wakeups.queue = queue
	s.wakeups.mu.Unlock()
	for number, m := range s.store.all() {
		if m.Closed.IsZero() || len(m.Holds) > 0 {
			queue.Add(number)
		}
	}

	var running parallel.Group
	for range workers {
		running.Go(func() {
			for s.work(ctx, queue) {
			}
		})
	}
	running.Go(func() { s.reportMerges(ctx) })
	poller := poller{service: s, since: time.Now().Add(-lookBack), seen: map[int]lastUpdate{}}
	for ctx.Err() == nil && !s.stopping() {
		if err := s.try(func() error { return poller.poll(ctx) }); err != nil && ctx.Err() == nil {
			s.host.Log.Warn("cannot poll the forge", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-stop:
		case <-s.wakeups.poll:
		case <-time.After(cmp.Or(s.host.Interval, time.Minute)):
		}
	}
	queue.ShutDown()
	s.merges.queue.ShutDown()
	running.Wait()
	s.Flush(ctx)
	s.merges.reopen()
	return nil
}

func (s *Service) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[int]) bool {
	number, shutDown := queue.Get()
	if shutDown || s.stopping() {
		return false
	}
	defer queue.Done(number)
	err := s.sync(ctx, number)
	if errors.Is(err, errNotItsTurn) {
		return true
	}
	s.strangers.leave(number)
	if err == nil || (errors.Is(err, forge.ErrNotFound) && queue.NumRequeues(number) >= notFoundRetries) {
		queue.Forget(number)
	} else if ctx.Err() == nil && !s.stopping() {
		s.host.Log.Warn("will try a pull request again", "pullRequest", number, "error", err)
		queue.AddRateLimited(number)
	}
	return true
}

// poller finds the pull requests that need a look, in one call when nothing has happened.
type poller struct {
	service *Service
	// since is by the forge's clock, once anything has been seen.
	since time.Time
	seen  map[int]lastUpdate
	// listedAt is the branch's commit when all open pull requests were last queued.
	listedAt string
	// queued holds the commits of the merge queue that have their status.
	queued map[string]bool
}

// lastUpdate is a pull request's last update, and when we noticed it.
type lastUpdate struct {
	updated, noticed time.Time
	head             string
	// read is how long after noticing it we last looked.
	read time.Duration
}

func (p *poller) poll(ctx context.Context) error {
	if err := p.pollPullRequests(ctx); err != nil {
		return err
	}
	return p.pollMergeQueue(ctx)
}

func (p *poller) pollPullRequests(ctx context.Context) error {
	s := p.service
	recent, err := s.forge.PullRequests(ctx, p.since.Add(-settleTime))
	if err != nil {
		return err
	}
	seen := map[int]lastUpdate{}
	for _, pr := range recent {
		last, known := p.seen[pr.Number]
		if !known || !last.updated.Equal(pr.Updated) || last.head != pr.Head {
			last = lastUpdate{updated: pr.Updated, head: pr.Head, noticed: time.Now()}
			s.wakeups.add(pr.Number)
		} else if age := time.Since(last.noticed); last.read <= settleTime && age > 2*last.read+time.Second {
			last.read = age
			s.wakeups.add(pr.Number)
		}
		seen[pr.Number] = last
		if pr.Updated.After(p.since) {
			p.since = pr.Updated
		}
	}
	p.seen = seen

	tip, err := s.host.Tip(ctx)
	if err != nil || tip == p.listedAt {
		return err
	}
	s.wakeups.setTip(tip)
	open, err := s.forge.PullRequests(ctx, time.Time{})
	if err != nil {
		return err
	}
	for _, pr := range open {
		s.wakeups.add(pr.Number)
	}
	p.listedAt = tip
	return nil
}
