package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

const (
	// lookupRetries covers the moment between a merge's push and the forge's record of it.
	lookupRetries = 3
	// reportAttempts lets a report outlast an outage of some minutes.
	reportAttempts = 12
	// flushAttempts and flushTimeout bound the wait of a process that is about to end.
	flushAttempts = 3
	flushTimeout  = time.Minute
	// maxPending bounds a cluster's records that wait for the forge. The cluster's history has those that are dropped.
	maxPending = 16
)

// mergeReports takes records to the merged pull requests. All that it remembers only saves calls to the forge:
// what was said is in the comments, and what happened is in the clusters.
type mergeReports struct {
	// mergedAs maps a commit to its forge.PullRequest, or to nil. traces maps a cluster to its last *trace.
	mergedAs, traces *lru.Cache

	mu    sync.Mutex
	queue workqueue.TypedRateLimitingInterface[string]
	// pending holds each cluster's records that are yet to be reported, oldest first.
	pending map[string][]*runner.Record
	// last is a digest of each cluster's last news, and told the last commit up to which nothing is left to say.
	last, told map[string]string
}

func newMergeReports() *mergeReports {
	m := &mergeReports{mergedAs: lru.New(4096), traces: lru.New(256), pending: map[string][]*runner.Record{}}
	m.reopen()
	return m
}

// Report takes the record of each run of the branch, as it goes and at its end, even if it only planned.
// It does not block.
func (s *Service) Report(record runner.Record) {
	calledOff := record.Ending == runner.Interrupted && !errors.Is(record.Err, reconcile.ErrLocked)
	switch {
	case record.Ending == runner.Running && !record.RolledOut() && record.Awaiting == "":
		// A wait has ended, and the policy may yet say no.
	case record.Ending == runner.Running:
		s.merges.progress(record, s.progressEvery, s.quiet)
	case !record.RolledOut() && (calledOff || errors.Is(record.Err, policy.ErrOvertaken)):
		// The next run has the news.
	default:
		if record.Plan != nil {
			s.noteHold(record.Plan)
		}
		s.merges.finished(record)
	}
}

// errRemoved ends the record that stands in for the run which a removed cluster never gets.
var errRemoved = errors.New("the cluster has left the repository")

// ReportRemoval takes a cluster that a commit of the branch no longer has. That may be the revert of a pull request
// which added it. It does not block.
func (s *Service) ReportRemoval(cluster string, at plan.Commit) {
	s.merges.finished(runner.Record{Run: plan.Run{Cluster: cluster, Commit: at}}.Ended(errRemoved))
}

// noteHold learns from a cluster of a hold that we have forgotten.
func (s *Service) noteHold(p *plan.Plan) {
	number, ours := s.holderNumber(p.HeldBy)
	if !ours || slices.Contains(s.store.get(number).Holds, p.Name) {
		return
	}
	if err := s.store.update(number, func(m *memory) { m.Holds = union(m.Holds, []string{p.Name}) }); err != nil {
		s.host.Log.Warn("cannot note a hold", "cluster", p.Name, "error", err)
	}
	s.wakeups.add(number)
}

// progress reports a rollout's start at once and, unless quiet, its events after a delay.
func (m *mergeReports) progress(record runner.Record, delay time.Duration, quiet bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	news := digest(record.Commit.Hash, record.Started.String())
	if m.last[record.Cluster] != news {
		delay = 0
	} else if quiet {
		return
	}
	m.add(record, news, delay)
}

func (m *mergeReports) finished(record runner.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	parts := []string{record.Commit.Hash, record.Started.String(), record.Error}
	if p := record.Plan; p != nil {
		parts = append(parts, p.ID, p.HeldBy, p.Paused, p.AppliedRevision, p.FailedRevision, fmt.Sprint(p.Blockers))
	}
	if news := digest(parts...); m.last[record.Cluster] != news {
		m.add(record, news, 0)
	}
}

// add queues a record. m.mu must be held.
func (m *mergeReports) add(record runner.Record, news string, delay time.Duration) {
	name := record.Cluster
	// Later runs of a commit that was applied mend drift, which is no pull request's business.
	if m.told[name] == record.Commit.Hash {
		return
	}
	// Only the end of a rollout says something that the next record does not.
	records := slices.DeleteFunc(m.pending[name], func(r *runner.Record) bool { return r.Ending == runner.Running })
	m.pending[name], m.last[name] = append(records[max(0, len(records)+1-maxPending):], &record), news
	m.queue.AddAfter(name, delay)
}

// oldest returns nil if a cluster has nothing to report.
func (m *mergeReports) oldest(name string) (_ *runner.Record, told string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.pending[name]) == 0 {
		return nil, ""
	}
	return m.pending[name][0], m.told[name]
}

// drop ends the attempts at a record. If they failed, the cluster's next check is news again.
func (m *mergeReports) drop(record *runner.Record, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := record.Cluster
	m.pending[name] = slices.DeleteFunc(m.pending[name], func(r *runner.Record) bool { return r == record })
	if len(m.pending[name]) == 0 {
		delete(m.pending, name)
	} else if record.Ending != runner.Running || m.pending[name][0].Ending != runner.Running {
		m.queue.Add(name)
	}
	switch {
	case err != nil && !errors.Is(err, forge.ErrNotFound):
		delete(m.last, name)
	case record.Ending == runner.Done:
		m.told[name] = record.Commit.Hash
	}
}

// reopen lets reportMerges run again, as when leadership is regained. Another leader may have reported meanwhile.
func (m *mergeReports) reopen() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue, m.last, m.told = newQueue[string](), map[string]string{}, map[string]string{}
	m.traces.Clear()
}

// reportMerges works until the queue is shut down.
func (s *Service) reportMerges(ctx context.Context) {
	m := s.merges
	for name, shutDown := m.queue.Get(); !shutDown; name, shutDown = m.queue.Get() {
		if record, told := m.oldest(name); record != nil {
			err, limit := s.tryReport(ctx, record, told), reportAttempts
			if errors.Is(err, forge.ErrNotFound) {
				limit = lookupRetries
			}
			if err != nil && m.queue.NumRequeues(name) < limit {
				m.queue.AddRateLimited(name)
			} else {
				m.queue.Forget(name)
				m.drop(record, err)
			}
		}
		m.queue.Done(name)
	}
}

// Flush reports what is left. A host calls it once Run has returned and its own runs have ended, so that a rollout
// which a shutdown stopped does not stay "applying".
func (s *Service) Flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	m, attempts := s.merges, flushAttempts
	m.mu.Lock()
	names := slices.Sorted(maps.Keys(m.pending))
	m.mu.Unlock()
	for _, name := range names {
		for record, told := m.oldest(name); record != nil; record, told = m.oldest(name) {
			err := retry(ctx, attempts, func() error {
				if err := s.tryReport(ctx, record, told); !errors.Is(err, forge.ErrNotFound) {
					return err
				}
				return nil
			})
			if m.drop(record, err); err != nil {
				attempts = 1
			}
		}
	}
}

func (s *Service) tryReport(ctx context.Context, record *runner.Record, told string) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err := s.try(func() error { return s.reportRun(ctx, *record, told) }, "cluster", record.Cluster)
	if err != nil && !errors.Is(err, forge.ErrNotFound) {
		s.host.Log.Warn("cannot report on a merged pull request", "cluster", record.Cluster, "error", err)
	}
	return err
}

// reportRun returns forge.ErrNotFound if a commit that is new to the cluster has no pull request.
func (s *Service) reportRun(ctx context.Context, record runner.Record, told string) error {
	if told == record.Commit.Hash {
		return nil
	}
	// A hold that is about to end is no news.
	if errors.Is(record.Err, policy.ErrHeld) && record.Plan != nil && !record.RolledOut() {
		if abandoned, err := s.abandoned(ctx, record.Plan.HeldBy); err != nil || abandoned {
			return err
		}
	}
	if err := s.identify(ctx); err != nil {
		return err
	}
	t, err := s.traceOf(ctx, record, told)
	if err != nil {
		return err
	}
	history := sync.OnceValue(func() []plan.Run { return s.runsOf(ctx, record) })
	// The oldest comes first, so that a line which is settled vouches for those before it.
	for _, merged := range slices.Backward(t.merged) {
		if merged.over {
			continue
		}
		u := update{Service: s, merged: merged, record: record, history: history}
		if err := u.write(ctx); err != nil {
			return err
		}
	}
	return t.unexplained
}

// runsOf returns none if the history cannot be read: the cluster's own record has the gist of it.
func (s *Service) runsOf(ctx context.Context, record runner.Record) []plan.Run {
	tree, err := s.host.Repo.Tree(record.Commit.Hash)
	if err != nil || record.Plan == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, flushTimeout/2)
	defer cancel()
	cluster := s.cluster(tree, record.Cluster, branchTrust)
	defer cluster.Close()
	runs, err := cluster.Runs(ctx)
	if err != nil {
		s.host.Log.Warn("cannot read the history for a merged pull request", "cluster", record.Cluster, "error", err)
	}
	return runs
}
