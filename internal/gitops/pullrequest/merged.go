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

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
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
	result *plan.Result
	// since is the last commit that the cluster was known to have.
	since   string
	running bool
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

// Progress takes an event of the host's own apply. It does not block.
func (s *Service) Progress(p *plan.Plan, e plan.Event) {
	m, key := s.merges, runKey{p.Name, p.Revision}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hasReached(p) {
		return
	}
	run, result, delay := m.pending[key], notStarted(p), s.progressEvery
	if run != nil && run.running {
		result = run.result
	} else {
		delay = 0
	}
	m.pending[key] = &branchRun{result: advanced(result, e), since: m.since(p), running: true}
	m.queue.AddAfter(key, delay)
}

// Finished takes the outcome of each of the host's runs, even one that only planned. It does not block.
func (s *Service) Finished(result *plan.Result) {
	p, m := result.Plan, s.merges
	if number, ours := s.holderNumber(p.HeldBy); ours && !slices.Contains(s.store.get(number).Holds, p.Name) {
		// The cluster knows of a hold that we have forgotten.
		if err := s.store.update(number, func(m *memory) { m.Holds = union(m.Holds, []string{p.Name}) }); err != nil {
			s.host.Log.Warn("cannot note a hold", "cluster", p.Name, "error", err)
		}
		s.wakeups.add(number)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	key, news := runKey{p.Name, p.Revision}, digest(p.Revision, p.ID, p.HeldBy, p.Paused, result.Error, fmt.Sprint(result.Outcomes))
	run := m.pending[key]
	if run == nil || !run.running {
		// A failure stays on show until something is done about it.
		stillFailed := !started(result) && p.FailedRevision == p.Revision && len(p.Steps) > 0
		if m.hasReached(p) || m.last[p.Name] == news || stillFailed || len(m.pending) >= maxQueued {
			return
		}
	}
	m.pending[key] = &branchRun{result: result, since: m.since(p)}
	m.last[p.Name] = news
	if complete(result) {
		m.reached[p.Name] = p.Revision
	}
	m.queue.Add(key)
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

func started(r *plan.Result) bool {
	return r != nil && slices.ContainsFunc(r.Outcomes, func(o plan.Outcome) bool { return o != plan.NotReached })
}

func complete(r *plan.Result) bool {
	return r.Error == "" && len(r.Plan.Blockers) == 0 && len(r.Outcomes) >= len(r.Plan.Steps) &&
		!slices.ContainsFunc(r.Outcomes, func(o plan.Outcome) bool { return o != plan.Done })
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
			err = s.reportRun(ctx, key, run)
		}
		limit := lookupRetries
		if err != nil && !errors.Is(err, forge.ErrNotFound) {
			limit = reportAttempts
			s.host.Log.Warn("cannot report on a merged pull request", "cluster", key.cluster, "error", err)
		}
		m.mu.Lock()
		if err != nil && m.queue.NumRequeues(key) < limit {
			m.queue.AddRateLimited(key)
		} else if run != nil && m.pending[key] == run && !run.running {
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
	if abandoned, err := s.abandoned(ctx, run.result.Plan.HeldBy); err != nil || (abandoned && !started(run.result) && !complete(run.result)) {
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
		if !run.running && !started(run.result) &&
			slices.ContainsFunc(t.comments, func(c forge.Comment) bool { return strings.HasPrefix(t.subjectOf(c), mergedSubject) }) {
			return nil
		}
		cached = &mergeComment{subject: mergedSubject + " " + digest(key.cluster, key.revision), runs: map[string]*branchRun{}}
		s.merges.comments.Add(pr.Number, cached)
	}
	comment := cached.(*mergeComment)
	comment.runs[key.cluster] = run
	text, state, waiting := s.mergeText(pr, comment, t.room())
	if err := t.say(ctx, comment.subject, text); err != nil {
		return err
	}
	names := slices.Sorted(maps.Keys(comment.runs))
	verdicts := map[forge.StatusState]string{forge.Success: "Applied to ", forge.Pending: "Not yet applied to ", forge.Failure: "Failed on "}
	s.setStatus(ctx, pr.MergeCommit, verbApply, state, verdicts[state]+strings.Join(names, ", "), names)
	if waiting.ID == "" {
		return nil
	}
	waiting.PlanAfter = t.last()
	return s.remember(pr.Number, waiting)
}

// mergeText reports the runs that happened, and shows the plans that still wait.
func (s *Service) mergeText(pr forge.PullRequest, c *mergeComment, room int) (text string, state forge.StatusState, waiting shown) {
	var results []*plan.Result
	var plans []*plan.Plan
	var reasons []string
	state = forge.Success
	for _, name := range slices.Sorted(maps.Keys(c.runs)) {
		run := c.runs[name]
		r := run.result
		if run.running || started(r) || complete(r) {
			results = append(results, r)
		} else {
			plans, waiting.Head = append(plans, r.Plan), r.Plan.Revision
			if r.Error != "" {
				reasons = union(reasons, []string{r.Error})
			}
		}
		if len(r.Plan.Blockers) > 0 || (r.Error != "" && started(r)) {
			state = forge.Failure
		} else if !complete(r) && state != forge.Failure {
			state = forge.Pending
		}
	}
	if len(results) > 0 {
		text = strings.TrimSpace(report.ResultsMarkdown(results, room/2)) + "\n\n"
	}
	merged := fmt.Sprintf("Merged into %s as %s.", code(pr.Branch), code(short(pr.MergeCommit)))
	if len(plans) == 0 {
		return text + merged, state, waiting
	}
	waiting.Base, waiting.Plans = waiting.Head, planIDs(plans)
	waiting.ID = planID(s.binding(pr.Number, waiting.Head, waiting.Base), waiting.Plans)
	merged += " This plan has not been applied yet"
	if len(reasons) > 0 {
		merged += ": " + codeList(reasons[:min(len(reasons), 3)])
	}
	merged += "."
	if waiting.ID != "" {
		apply := command{verb: verbApply, clusters: slices.Sorted(maps.Keys(waiting.Plans)), planID: waiting.ID}
		merged += fmt.Sprintf(" If it waits for a person, comment %s.", report.Code(apply.String()))
	}
	return text + report.Markdown(plans, report.Options{Limit: room / 2, Footer: merged}), state, waiting
}
