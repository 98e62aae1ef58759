package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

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
	if err := r.say(ctx); err != nil {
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

	s.host.Log.Info("applied a pull request", "pullRequest", r.thread.number, "clusters", names, "error", failure)
	c := conclusion{Text: r.text() + r.closingWords(failure), Succeeded: failure == nil, Commit: r.review.head, Clusters: names}
	if err := s.store.update(r.thread.number, func(m *memory) { m.Conclusion = &c }); err != nil {
		s.host.Log.Warn("cannot keep the outcome of an apply", "pullRequest", r.thread.number, "error", err)
	}
	return c.Succeeded, s.conclude(ctx, r.thread, r.order, c)
}

// conclude tells the pull request how an apply ended.
func (s *Service) conclude(ctx context.Context, t *thread, o order, c conclusion) error {
	if err := t.say(ctx, o.subject(), c.Text); err != nil {
		return err
	}
	state, verdict := forge.Success, "Applied to "+strings.Join(c.Clusters, ", ")
	if !c.Succeeded {
		state, verdict = forge.Failure, "The apply did not finish: see the comment."
	}
	s.setStatus(ctx, c.Commit, verbApply, state, verdict, c.Clusters)
	return nil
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
	e, err := s.openCluster(r.review.after, planned.Name, r.cleared[i])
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
	result, err := e.Apply(ctx, request)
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
				if err := r.say(ctx); err != nil {
					r.service.host.Log.Warn("cannot report progress", "pullRequest", r.thread.number, "error", err)
				}
			}
		}
	})
	return func() { close(done); reporter.Wait() }
}

func (r *rollout) say(ctx context.Context) error {
	return r.thread.say(ctx, r.order.subject(), r.text())
}

func (r *rollout) text() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return fmt.Sprintf("%s\n\n%s %s %s.", strings.TrimSpace(report.ResultsMarkdown(r.results, r.thread.room())),
		r.review.commits(), askedForBy, code(r.order.comment.Author))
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
