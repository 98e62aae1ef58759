package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// rollout is one apply command at work: its clusters one after the other, and its comment.
type rollout struct {
	service *Service
	thread  *thread
	posted  postedCommand
	review  *review
	// trust has an entry for each record.
	trust []trust

	mu      sync.Mutex
	records []runner.Record
}

// execute returns an error only if the command is to be taken up again.
func (r *rollout) execute(ctx context.Context) (succeeded bool, err error) {
	s := r.service
	if err := r.say(ctx); err != nil {
		return false, err
	}
	var names []string
	for _, record := range r.records {
		names = append(names, record.Cluster)
	}
	s.setStatus(ctx, r.review.checked(), verbApply, forge.Pending, "Applying "+strings.Join(names, ", "), names)
	failure := r.applyClusters(ctx)
	wrote := s.store.get(r.thread.number).Commands[r.posted.comment.ID] == writing
	if ctx.Err() != nil || (!wrote && errors.Is(failure, errTryLater)) {
		return false, errors.Join(failure, ctx.Err())
	}

	s.host.Log.Info("applied a pull request", "pullRequest", r.thread.number, "clusters", names, "error", failure)
	c := conclusion{
		Text: r.text() + r.closingWords(failure), Succeeded: failure == nil, Clusters: names,
		Commit: r.review.head, Ref: r.review.checked().ref,
	}
	if err := s.store.update(r.thread.number, func(m *memory) { m.Conclusion = &c }); err != nil {
		s.host.Log.Warn("cannot keep the outcome of an apply", "pullRequest", r.thread.number, "error", err)
	}
	return c.Succeeded, s.conclude(ctx, r.thread, r.posted, c)
}

// conclude tells the pull request how an apply ended.
func (s *Service) conclude(ctx context.Context, t *thread, posted postedCommand, c conclusion) error {
	if err := t.say(ctx, posted.subject(), c.Text); err != nil {
		return err
	}
	state, verdict := forge.Success, "Applied to "+strings.Join(c.Clusters, ", ")
	if !c.Succeeded {
		state, verdict = forge.Failure, "The apply did not finish: see the comment."
	}
	s.setStatus(ctx, checked{c.Commit, c.Ref}, verbApply, state, verdict, c.Clusters)
	return nil
}

// errTryLater marks a failure of ours, or of the forge's, that came before any write.
var errTryLater = errors.New("could not start")

// applyClusters stops at the first cluster that does not finish.
func (r *rollout) applyClusters(ctx context.Context) error {
	defer r.reportProgress(ctx)()
	for i, planned := range r.records {
		record, err := r.applyCluster(ctx, i)
		if err != nil {
			record = planned.Ended(err)
		}
		r.set(i, record)
		if keep := r.service.host.Keep; keep != nil && record.RolledOut() {
			keep(record)
		}
		if record.Ending != runner.Done {
			return record.Err
		}
	}
	return nil
}

// applyCluster returns an error if the apply did not get as far as the runner.
func (r *rollout) applyCluster(ctx context.Context, i int) (none runner.Record, _ error) {
	s, planned := r.service, r.records[i].Plan
	head, err := runner.ReadRevision(s.host.Repo, r.review.head)
	if err != nil {
		return none, fmt.Errorf("%w: %w", errTryLater, err)
	}
	unlock, err := s.host.Lock(ctx, planned.Name)
	if err != nil {
		return none, fmt.Errorf("%w: %w", errTryLater, err)
	}
	if s.remembers() {
		defer s.host.Wake(planned.Name) // The status page is to show the hold.
	}
	defer unlock()
	if err := r.begin(ctx, planned.Name); err != nil {
		return none, err
	}
	cluster := s.cluster(r.review.after, planned.Name, r.trust[i])
	defer cluster.Close()

	request := r.review.request(s.host.Repo)
	request.PlanID, request.Stop = planned.ID, s.stop
	request.By = plan.Starter{
		Via: plan.ViaComment, Who: r.posted.comment.Author, PullRequest: s.holder(r.thread.number),
	}
	if r.review.pr.State == forge.Open {
		request.PullRequest = s.holder(r.thread.number)
	}
	// Any other holder was found to be closed.
	if planned.HeldBy != "" && planned.HeldBy != request.PullRequest {
		if err := cluster.Release(ctx, planned.HeldBy); err != nil {
			return none, err
		}
	}
	record := cluster.ApplyAsked(ctx, head, request, func(record runner.Record) { r.set(i, record) })
	if record.Plan == nil {
		return none, record.Err
	}
	return record, nil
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
		m.Commands[r.posted.comment.ID] = writing
		if pr.State == forge.Open {
			m.Holds = union(m.Holds, []string{cluster})
		}
	})
	if err != nil {
		return fmt.Errorf("%w: %w", errTryLater, err)
	}
	return nil
}

func (r *rollout) set(i int, record runner.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records[i] = record
}

// reportProgress edits the comment at intervals, off the rollout's path: a slow forge delays no node.
func (r *rollout) reportProgress(ctx context.Context) (stop func()) {
	if r.service.quiet {
		return func() {}
	}
	done := make(chan struct{})
	var reporter parallel.Group
	reporter.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-time.After(r.service.progressEvery):
				err := r.service.try(func() error { return r.say(ctx) }, "pullRequest", r.thread.number)
				if err != nil {
					r.service.host.Log.Warn("cannot report progress", "pullRequest", r.thread.number, "error", err)
				}
			}
		}
	})
	return func() { close(done); reporter.Wait() }
}

func (r *rollout) say(ctx context.Context) error {
	return r.thread.say(ctx, r.posted.subject(), r.text())
}

func (r *rollout) text() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return fmt.Sprintf("%s\n\n%s Asked for by %s.",
		recordsText(r.records, r.thread.room()), r.review.commits(), code(r.posted.comment.Author))
}

// recordsText shows how far applies have got, and why any of them ended early.
func recordsText(records []runner.Record, room int) string {
	results := make([]*plan.Result, len(records))
	for i, record := range records {
		results[i] = record.ForReport()
	}
	return strings.TrimSpace(report.ResultsMarkdown(results, room))
}

func (r *rollout) closingWords(failure error) string {
	text := ""
	if failure != nil {
		text = " Nothing is retried: to go on, read the new plan and apply it."
	}
	if len(r.service.store.get(r.thread.number).Holds) > 0 {
		text += " What was applied is held for this pull request until it is merged or closed, " +
			"or someone comments `gitopsctl unlock`."
	}
	return text
}
