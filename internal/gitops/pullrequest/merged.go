package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/lru"

	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

const (
	mergedSubject = "merged"
	// lookupRetries covers the moment between a merge's push and the forge's record of it.
	lookupRetries = 3
	// reportAttempts lets a report outlast an outage of some minutes.
	reportAttempts = 12
)

// runKey is a cluster at a commit of the branch.
type runKey struct{ cluster, revision string }

// branchRun is what the host did, or could not do, about a runKey.
type branchRun struct {
	runner.Record
	// since is the last commit that the cluster was known to have.
	since string
}

// onlyPlanned is true for a run that ended with its steps still to be taken.
func (r *branchRun) onlyPlanned() bool {
	return r.Ending != runner.Running && r.Ending != runner.Done && !r.Touched()
}

// mergeReports tells merged pull requests what became of them.
type mergeReports struct {
	queue workqueue.TypedRateLimitingInterface[runKey]
	// comments maps a pull request to its *mergeComment. Only the reporting goroutine uses it.
	comments *lru.Cache

	mu sync.Mutex
	// pending holds the runs that are yet to be reported in full.
	pending map[runKey]*branchRun
	// last is a digest of each cluster's last news, and reached the last commit that it fully had.
	last, reached map[string]string
}

// mergeComment is the one report on a merged pull request, for all of its clusters.
type mergeComment struct {
	// subject names the first run, so that a restarted process never overwrites what it does not know.
	subject string
	runs    map[string]*branchRun
}

func newMergeReports() *mergeReports {
	return &mergeReports{
		queue: newQueue[runKey](), comments: lru.New(64),
		pending: map[runKey]*branchRun{}, last: map[string]string{}, reached: map[string]string{},
	}
}

// Report takes the record of each of the host's runs, as it goes and at its end, even if it only planned.
// It does not block.
func (s *Service) Report(record runner.Record) {
	if record.Plan == nil {
		record.Plan = failedPlan(record.Cluster, errors.New(record.Error))
		record.Plan.Revision = record.Commit.Hash
	}
	switch {
	case record.Ending == runner.Running && !record.RolledOut():
		// The policy may yet say no to a run that only waits.
	case record.Ending == runner.Running:
		s.merges.progress(record, s.progressEvery, s.quiet)
	case errors.Is(record.Err, policy.ErrOvertaken):
		// The newer commit's run has the news.
	default:
		s.noteHold(record.Plan)
		s.merges.finished(record)
	}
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
	key := runKey{record.Cluster, record.Commit.Hash}
	if m.hasReached(record.Plan) {
		return
	}
	if !m.isRunning(key) {
		delay = 0
	} else if quiet {
		return
	}
	m.pending[key] = &branchRun{record, m.since(record.Plan)}
	m.queue.AddAfter(key, delay)
}

func (m *mergeReports) finished(record runner.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	key, p := runKey{record.Cluster, record.Commit.Hash}, record.Plan
	news := digest(p.Revision, p.ID, p.HeldBy, p.Paused, record.Error, fmt.Sprint(record.Steps))
	// A failure stays on show until something is done about it.
	stillFailed := !record.Touched() && p.FailedRevision == p.Revision && len(p.Steps) > 0
	noNews := m.hasReached(p) || m.last[p.Name] == news || stillFailed
	if !m.isRunning(key) && (noNews || len(m.pending) >= maxQueued) {
		return
	}
	m.pending[key] = &branchRun{record, m.since(p)}
	m.last[p.Name] = news
	if record.Ending == runner.Done {
		m.reached[p.Name] = p.Revision
	}
	m.queue.Add(key)
}

func (m *mergeReports) isRunning(key runKey) bool {
	return m.pending[key] != nil && m.pending[key].Ending == runner.Running
}

// hasReached is true once a commit has been applied: later runs mend drift, and are no pull request's business.
func (m *mergeReports) hasReached(p *plan.Plan) bool { return m.since(p) == p.Revision }

func (m *mergeReports) since(p *plan.Plan) string {
	if m.reached[p.Name] == "" {
		m.reached[p.Name] = p.AppliedRevision
	}
	return m.reached[p.Name]
}

// flush ends reportMerges, once it has tried what is pending.
func (m *mergeReports) flush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key := range m.pending {
		m.queue.Add(key)
	}
	m.queue.ShutDown()
}

// reopen lets reportMerges run again, as when leadership is regained.
func (m *mergeReports) reopen() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.queue = newQueue[runKey]()
	clear(m.pending)
}

func (s *Service) reportMerges(ctx context.Context) {
	m := s.merges
	for {
		key, shutDown := m.queue.Get()
		if shutDown {
			return
		}
		m.mu.Lock()
		run := m.pending[key]
		m.mu.Unlock()
		var err error
		if run != nil && ctx.Err() == nil {
			err = s.try(func() error { return s.reportRun(ctx, key, run) }, "cluster", key.cluster)
		}
		limit := lookupRetries
		if err != nil && !errors.Is(err, forge.ErrNotFound) {
			limit = reportAttempts
			s.host.Log.Warn("cannot report on a merged pull request", "cluster", key.cluster, "error", err)
		}
		m.mu.Lock()
		if err != nil && m.queue.NumRequeues(key) < limit {
			m.queue.AddRateLimited(key)
		} else if run != nil && m.pending[key] == run && run.Ending != runner.Running {
			m.queue.Forget(key)
			delete(m.pending, key)
		}
		m.mu.Unlock()
		m.queue.Done(key)
	}
}

// reportRun returns forge.ErrNotFound if a commit that changed the cluster has no pull request.
func (s *Service) reportRun(ctx context.Context, key runKey, run *branchRun) error {
	// A hold that is about to end is no news.
	if abandoned, err := s.abandoned(ctx, run.Plan.HeldBy); err != nil || (abandoned && run.onlyPlanned()) {
		return err
	}
	merged, lookupErr := s.mergedSince(ctx, key, run.since)
	for _, pr := range merged {
		if err := s.reportOn(ctx, pr, key, run); err != nil {
			return err
		}
	}
	return lookupErr
}

func (s *Service) reportOn(ctx context.Context, pr forge.PullRequest, key runKey, run *branchRun) error {
	if err := s.identify(ctx); err != nil {
		return err
	}
	t, err := s.readThread(ctx, pr.Number)
	if err != nil {
		return err
	}
	cached, known := s.merges.comments.Get(pr.Number)
	if !known {
		// A run that did nothing adds nothing to an earlier process's report.
		didNothing := run.Ending != runner.Running && !run.Touched()
		if didNothing && t.has(func(subject, _ string) bool { return strings.HasPrefix(subject, mergedSubject) }) {
			return nil
		}
		subject := mergedSubject + " " + digest(key.cluster, key.revision)
		cached = &mergeComment{subject: subject, runs: map[string]*branchRun{}}
		s.merges.comments.Add(pr.Number, cached)
	}
	comment := cached.(*mergeComment)
	comment.runs[key.cluster] = run
	text, waiting := s.mergeText(pr, comment, t.room())
	if err := t.say(ctx, comment.subject, text); err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(comment.runs))
	state, verdict := comment.status()
	s.setStatus(ctx, checked{pr.MergeCommit, pr.Branch}, verbApply, state, verdict+strings.Join(names, ", "), names)
	if waiting.ID == "" {
		return nil
	}
	waiting.PlanAfter = t.last()
	return s.remember(pr.Number, waiting)
}

// status is the check on the merge commit. To wait is no failure, even in the middle of a rollout.
func (c *mergeComment) status() (state forge.StatusState, verdict string) {
	state, verdict = forge.Success, "Applied to "
	for _, run := range c.runs {
		if run.Ending.Faulty() {
			return forge.Failure, "Failed on "
		}
		if run.Ending != runner.Done {
			state, verdict = forge.Pending, "Not yet applied to "
		}
	}
	return state, verdict
}

// mergeText reports the runs that happened, and shows the plans that still wait.
func (s *Service) mergeText(pr forge.PullRequest, c *mergeComment, room int) (text string, waiting shown) {
	var records []runner.Record
	var plans []*plan.Plan
	var reasons []string
	for _, name := range slices.Sorted(maps.Keys(c.runs)) {
		if run := c.runs[name]; run.onlyPlanned() {
			plans, waiting.Head = append(plans, withoutHandEdits(run.Plan, nil)), run.Plan.Revision
			reasons = union(reasons, []string{run.Error})
		} else {
			records = append(records, run.Record)
		}
	}
	if len(records) > 0 {
		text = recordsText(records, room/2) + "\n\n"
	}
	merged := fmt.Sprintf("Merged into %s as %s.", code(pr.Branch), commitCode(pr.MergeCommit))
	if len(plans) == 0 {
		return text + merged, waiting
	}
	waiting.Base, waiting.Plans = waiting.Head, planIDs(plans)
	waiting.ID = planID(s.binding(pr.Number, waiting.Head, waiting.Base), waiting.Plans)
	merged += " This plan has not been applied yet: " + codeList(reasons[:min(len(reasons), 3)]) + "."
	if waiting.ID != "" {
		apply := command{verb: verbApply, clusters: slices.Sorted(maps.Keys(waiting.Plans)), planID: waiting.ID}
		merged += fmt.Sprintf(" If it waits for a person, comment %s.", report.Code(apply.String()))
	}
	return text + report.Markdown(plans, report.Options{Limit: room / 2, Footer: merged}), waiting
}
