// Package pullrequest plans and applies from pull requests, for both "serve" and "ci".
//
// A pull request is untrusted input to a process that holds the clusters' keys. Whatever wakes
// the workflow, it reads the facts anew from the forge's API and from git, and takes its policy
// from the watched branch. Its comments and statuses are display only.
//
// It talks to the forge, fetches from git, and keeps one file in the data folder. It reaches clusters
// through the runner.
package pullrequest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/parallel/budget"
)

// Host is what the workflow needs from the process that runs it.
type Host struct {
	Repo   *git.Repository
	Branch string
	// DataDir is empty in CI, where nothing outlives the job.
	DataDir string
	// Interval is the time between two polls of the forge.
	Interval time.Duration
	// PublicURL is the status page's address, if it has one.
	PublicURL string
	Runner    *runner.Runner
	Log       *slog.Logger
	// Memory is shared with the host's own runs. Nil has no limit.
	Memory *budget.Memory
	// Selects picks this controller's share of the fleet. Nil picks all.
	Selects func(*clusters.Cluster) bool

	// Tip fetches the branch. Every run of the host's that starts later uses that commit or a newer one.
	Tip func(context.Context) (commit string, err error)
	// Lock keeps the host's own runs away from a cluster.
	Lock func(ctx context.Context, cluster string) (unlock func(), err error)
	// Wake asks the host to reconcile clusters or, given none, to fetch. It must not block.
	Wake func(clusters ...string)
	// Follow takes the record of each apply that a command asked for, as it goes and at its end. It may be nil.
	Follow func(runner.Record)
}

// Service runs the workflow for one repository and branch.
type Service struct {
	config  Config
	host    Host
	forge   forge.Forge
	store   *store
	history *secretHistory
	merges  *mergeReports
	wakeups *wakeups
	webhook http.Handler
	// strangers is nil until Run: a CI job has one pull request.
	strangers *turns
	// watched is the forge, with what has gone wrong there.
	watched *watchedForge
	// refusals are the statuses that the forge would not take.
	refusals refusals
	// readings maps the name of each of the branch's clusters to its reading.
	readings sync.Map
	// progressEvery keeps edits well under GitHub's 500 writes an hour.
	progressEvery time.Duration
	// quiet leaves those edits out. Only the start of a rollout and its end are reported.
	quiet bool
	// cancels is set in a CI job that the forge may cancel at any moment.
	cancels *forge.Outdated
	// jobURL is what statuses link to in CI.
	jobURL string
	// replan makes a CI job plan again even if its comment looks current.
	replan bool
	// failed is set by whatever should turn a CI job red.
	failed atomic.Bool
	// stop ends an apply after its current step.
	stop <-chan struct{}

	mu sync.Mutex
	// self and repository are set by identify.
	self       string
	repository forge.Repository
}

// New checks the configuration. It does not connect.
func New(config Config, host Host) (*Service, error) {
	f, err := config.open()
	if err == nil && config.Policy != nil {
		err = config.Policy.check()
	}
	if err != nil {
		return nil, fmt.Errorf("pull requests: %w", err)
	}
	config.StatusPrefix = cmp.Or(config.StatusPrefix, "gitopsctl")
	host.Log = cmp.Or(host.Log, slog.Default())
	s := &Service{
		config: config, host: host, forge: f, watched: f, progressEvery: 15 * time.Second,
		store: &store{data: storeData{
			Version: storeVersion, Repository: config.Repository, PullRequests: map[int]memory{},
		}},
		history: newSecretHistory(), merges: newMergeReports(), wakeups: newWakeups(),
	}
	if host.DataDir != "" {
		s.store.path = filepath.Join(host.DataDir, storeFile)
	}
	if s.webhook, err = s.newWebhook(); err != nil {
		return nil, fmt.Errorf("pull requests: %w", err)
	}
	return s, nil
}

// identify learns, once, who we are and which repository this is.
func (s *Service) identify(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.self != "" {
		return nil
	}
	self, err := s.forge.Self(ctx)
	if err != nil {
		return fmt.Errorf("ask the forge whose token this is: %w", err)
	}
	if s.repository, err = s.forge.Repository(ctx); err != nil {
		return fmt.Errorf("read the repository %s: %w", s.config.Repository, err)
	}
	s.self = self
	return nil
}

// remembers reports whether what was shown is still known when a command arrives.
func (s *Service) remembers() bool { return s.host.DataDir != "" }

// holder is the name under which a pull request holds a cluster.
func (s *Service) holder(number int) string { return fmt.Sprintf("%s#%d", s.config.Repository, number) }

// holderNumber is the reverse of holder. It fails for another repository's pull request.
func (s *Service) holderNumber(holder string) (int, bool) {
	repository, digits, _ := strings.Cut(holder, "#")
	number, err := strconv.Atoi(digits)
	return number, err == nil && strings.EqualFold(repository, s.config.Repository)
}

// retry tries something again after a quarter of a second, and then after ever longer pauses.
func retry(ctx context.Context, attempts int, try func() error) error {
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, time.Minute) {
		err := try()
		if attempts--; err == nil || attempts == 0 {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// try keeps a panic to the one pull request or cluster that the attributes name for the log.
func (s *Service) try(do func() error, attributes ...any) error {
	return runner.Try(s.host.Log.With(attributes...), do)
}
