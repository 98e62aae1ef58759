package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/forge"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/report"
)

// reportAttempts lets the outcome of an apply outlast an outage of some minutes.
const reportAttempts = 12

// askedForBy is in the comment of every apply that started.
const askedForBy = "Asked for by"

// apply runs "gitopsctl apply".
func (s *Service) apply(ctx context.Context, t *thread, p *proposal, o order) (bool, error) {
	j, err := s.judge(ctx, p, o)
	if err != nil {
		return false, err
	}
	if len(j.unmet) > 0 {
		// The refusal points at the plan comment, so that comes first.
		if j.stale && j.review != nil {
			err = s.show(ctx, t, j.review)
		} else if last := s.store.get(t.number).Shown; j.stale && (last.Head != p.head || last.Base != p.base) {
			err = s.showUnasked(ctx, t, p)
		}
		if err != nil {
			return false, err
		}
		return false, s.refuse(ctx, t, o, j.unmet)
	}

	r := j.review
	run := &rollout{service: s, thread: t, order: o, review: r}
	targets := slices.DeleteFunc(slices.Clone(p.targets(o)), func(name string) bool { return !exists(p.after, name) })
	for _, name := range inRolloutOrder(p.after, targets) {
		i := slices.IndexFunc(r.plans, func(p *plan.Plan) bool { return p.Name == name })
		run.results, run.cleared = append(run.results, notStarted(r.plans[i])), append(run.cleared, r.cleared[i])
	}
	succeeded, err := run.execute(ctx)
	if err != nil || s.stopping() || (succeeded && len(targets) == len(r.plans)) {
		return succeeded, err
	}
	// What is left needs a plan of its own.
	left, err := s.review(ctx, p, command{allow: o.allow}, union(r.live, shownClusters(s.store.get(t.number).Shown)))
	if err == nil {
		err = s.show(ctx, t, left)
	}
	if err != nil {
		s.host.Log.Warn("cannot show what is left to apply", "pullRequest", t.number, "error", err)
	}
	return succeeded, nil
}

func shownClusters(last shown) []string {
	var names []string
	for name := range last.Plans {
		names = append(names, name)
	}
	return names
}

// inRolloutOrder puts each cluster behind those that its spec says it comes after.
func inRolloutOrder(tree *git.Tree, names []string) []string {
	var ordered []string
	visited := map[string]bool{}
	var visit func(string)
	visit = func(name string) {
		if visited[name] || !slices.Contains(names, name) {
			return
		}
		visited[name] = true
		if c, err := loadOffline(tree, name); err == nil {
			for _, earlier := range c.After {
				visit(earlier)
			}
		}
		ordered = append(ordered, name)
	}
	for _, name := range names {
		visit(name)
	}
	return ordered
}

func notStarted(p *plan.Plan) *plan.Result {
	return &plan.Result{Plan: p, Outcomes: slices.Repeat([]plan.Outcome{plan.NotReached}, len(p.Steps))}
}

// advanced returns a copy of a result that has taken in an event.
func advanced(r *plan.Result, e plan.Event) *plan.Result {
	next := &plan.Result{Plan: r.Plan, Outcomes: slices.Clone(r.Outcomes)}
	if e.Step >= 0 && e.Step < len(next.Outcomes) {
		next.Outcomes[e.Step] = e.Outcome
	}
	return next
}

// rollout is one apply command at work: its clusters one after the other, and its comment.
type rollout struct {
	service *Service
	thread  *thread
	order   order
	review  *review
	cleared []clearance

	mu      sync.Mutex
	results []*plan.Result
}

// execute stops at the first cluster that fails.
func (r *rollout) execute(ctx context.Context) (succeeded bool, err error) {
	s := r.service
	if err := r.say(ctx, ""); err != nil {
		return false, err
	}
	var names []string
	for _, result := range r.results {
		names = append(names, result.Plan.Name)
	}
	s.setStatus(ctx, r.review.head, verbApply, forge.Pending, "Applying "+strings.Join(names, ", "), names)
	stopReporting := r.reportProgress(ctx)
	var failure error
	for i := 0; i < len(names) && failure == nil; i++ {
		failure = r.applyCluster(ctx, i)
	}
	stopReporting()
	wrote := s.store.get(r.thread.number).Commands[r.order.comment.ID] == writing
	if ctx.Err() != nil || (!wrote && errors.Is(failure, errTryLater)) {
		return false, errors.Join(failure, ctx.Err())
	}

	state, verdict := forge.Success, "Applied to "+strings.Join(names, ", ")
	if failure != nil {
		state, verdict = forge.Failure, "The apply did not finish: see the comment."
	}
	s.host.Log.Info("applied a pull request", "pullRequest", r.thread.number, "clusters", names, "error", failure)
	if err := persist(ctx, reportAttempts, func() error { return r.say(ctx, r.closingWords(failure)) }); err != nil {
		return false, err
	}
	s.setStatus(ctx, r.review.head, verbApply, state, verdict, names)
	return failure == nil, nil
}

// errTryLater marks a failure of ours, or of the forge's, that came before any write.
var errTryLater = errors.New("could not start")

func (r *rollout) applyCluster(ctx context.Context, i int) (err error) {
	s, planned := r.service, r.results[i].Plan
	defer func() {
		if err != nil {
			r.update(i, func(last *plan.Result) *plan.Result {
				return &plan.Result{Plan: last.Plan, Outcomes: last.Outcomes, Error: err.Error()}
			})
		}
	}()
	unlock, err := s.host.Lock(ctx, planned.Name)
	if err != nil {
		return fmt.Errorf("%w: %w", errTryLater, err)
	}
	if s.remembers() {
		defer s.host.Wake(planned.Name) // The status page is to show the hold.
	}
	defer unlock()
	if err := r.begin(ctx, planned.Name); err != nil {
		return err
	}
	e, err := s.openCluster(r.review.after, planned.Name)
	if err != nil {
		return err
	}
	defer e.Close()

	request := r.review.request()
	request.PlanID, request.Stop = planned.ID, s.stop
	request.Progress = func(event plan.Event) {
		r.update(i, func(last *plan.Result) *plan.Result { return advanced(last, event) })
	}
	if r.review.pr.State == forge.Open {
		request.PullRequest = s.holder(r.thread.number)
	}
	// Any other holder was found to be closed.
	if planned.HeldBy != "" && planned.HeldBy != request.PullRequest {
		if err := e.Release(ctx, planned.HeldBy); err != nil {
			return err
		}
	}
	result, err := e.Apply(r.cleared[i].guard(ctx), request)
	if result != nil {
		r.update(i, func(*plan.Result) *plan.Result { return result })
	}
	return err
}

// begin looks once more at what may have moved while we waited for the cluster, and then
// records that this command must never start again.
func (r *rollout) begin(ctx context.Context, cluster string) error {
	s, p := r.service, r.review.proposal
	pr, err := s.forge.PullRequest(ctx, p.pr.Number)
	if err != nil {
		return fmt.Errorf("%w: %w", errTryLater, err)
	}
	base, err := s.host.Tip(ctx)
	if err != nil {
		return fmt.Errorf("%w: %w", errTryLater, err)
	}
	if pr.Head != p.pr.Head || pr.State != p.pr.State || pr.Branch != p.pr.Branch || base != p.base {
		return errors.New("the pull request or its base has moved since the plan")
	}
	if s.stopping() {
		return fmt.Errorf("%w: gitopsctl is shutting down", errTryLater)
	}
	err = s.store.update(pr.Number, func(m *memory) {
		m.Commands[r.order.comment.ID] = writing
		if pr.State == forge.Open {
			m.Holds = union(m.Holds, []string{cluster})
		}
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errTryLater, err)
	}
	return nil
}

func (r *rollout) update(i int, change func(*plan.Result) *plan.Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results[i] = change(r.results[i])
}

// reportProgress edits the comment at intervals, off the rollout's path: a slow forge delays no node.
func (r *rollout) reportProgress(ctx context.Context) (stop func()) {
	done := make(chan struct{})
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(r.service.progressEvery):
				if err := r.say(ctx, ""); err != nil {
					r.service.host.Log.Warn("cannot report progress", "pullRequest", r.thread.number, "error", err)
				}
			}
		}
	})
	return func() { close(done); reporter.Wait() }
}

func (r *rollout) say(ctx context.Context, closing string) error {
	r.mu.Lock()
	text := report.ResultsMarkdown(r.results, r.thread.room())
	r.mu.Unlock()
	return r.thread.say(ctx, r.order.subject(), fmt.Sprintf("%s\n\n%s %s %s.%s",
		strings.TrimSpace(text), r.review.commits(), askedForBy, code(r.order.comment.Author), closing))
}

func (r *rollout) closingWords(failure error) string {
	text := ""
	if failure != nil {
		text = " Nothing is retried: to go on, read the new plan and apply it."
	}
	if len(r.service.store.get(r.thread.number).Holds) > 0 {
		text += " What was applied is held for this pull request until it is merged or closed, or someone comments `gitopsctl unlock`."
	}
	return text
}

// interrupted answers an apply whose process died in the middle. What is left of it is a
// plan that nobody has read, so a person has to ask again.
func (s *Service) interrupted(ctx context.Context, t *thread, o order) error {
	pr, err := s.forge.PullRequest(ctx, t.number)
	if err != nil {
		return err
	}
	p, err := s.propose(ctx, pr)
	if err != nil {
		return err
	}
	if last := s.store.get(t.number).Shown; s.isOpen(pr) && last.Head == p.head {
		left, err := s.review(ctx, p, command{allow: o.allow}, shownClusters(last))
		if err == nil {
			err = s.show(ctx, t, left)
		}
		if err != nil {
			return err
		}
	}
	s.setStatus(ctx, p.head, verbApply, forge.Failure, "The apply was interrupted.", p.affected)
	return t.say(ctx, o.subject(), fmt.Sprintf("### Interrupted\n\nThe apply that %s asked for was cut off, and is not run again. "+
		"Its clusters stay held. The plan comment shows what is left; apply that to finish.", code(o.comment.Author)))
}
