package pullrequest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// rollout is one apply command at work: its clusters one after the other, and its comment.
type rollout struct {
	service *Service
	thread  *thread
	posted  postedCommand
	review  *review
	// trust has an entry for each record.
	trust []trust
	// attempt lacks its outcomes, which derive from the records.
	attempt attempt

	// saying guards the thread, and checked, which is what the status last said.
	saying  sync.Mutex
	checked string

	mu      sync.Mutex
	records []runner.Record
}

// execute returns an error only if the command is to be taken up again.
func (r *rollout) execute(ctx context.Context) (succeeded bool, err error) {
	s := r.service
	if err := r.say(ctx); err != nil {
		return false, err
	}
	failure := r.applyClusters(ctx)
	wrote := s.store.get(r.thread.number).Commands[r.posted.comment.ID] == writing
	if ctx.Err() != nil || (!wrote && errors.Is(failure, errTryLater)) {
		return false, errors.Join(failure, ctx.Err())
	}

	a := r.now().ended()
	var failures []plan.Failure
	for _, record := range r.records {
		failures = append(failures, s.shareable(ctx, record.Plan, record.Failures)...)
	}
	// What is kept may be posted when the repository is no longer private.
	c := a.concluded(a.reply(r.thread, s.host.Branch, plan.WithoutLogs(failures), r.held()))
	s.host.Log.Info("applied a pull request", "pullRequest", r.thread.number, "clusters", c.Clusters, "error", failure)
	if err := s.store.update(r.thread.number, func(m *memory) { m.Conclusion = new(c) }); err != nil {
		s.host.Log.Warn("cannot keep the outcome of an apply", "pullRequest", r.thread.number, "error", err)
	}
	c.Text = a.reply(r.thread, s.host.Branch, failures, r.held())
	return c.Succeeded, s.conclude(ctx, r.thread, r.posted.subject(), c)
}

// concluded pairs an attempt that has ended with its reply.
func (a attempt) concluded(text string) conclusion {
	c := conclusion{Text: text, Note: a.note(), Succeeded: a.succeeded()}
	// After the merge, the report of the branch's runs has the check.
	if !a.Merged {
		c.Commit, c.Ref = a.Head, a.Ref
	}
	for _, o := range a.Outcomes {
		c.Clusters = append(c.Clusters, o.Cluster)
	}
	return c
}

// conclude tells the pull request how an apply ended.
func (s *Service) conclude(ctx context.Context, t *thread, subject string, c conclusion) error {
	if err := t.say(ctx, subject, c.Note, c.Text); err != nil || c.Commit == "" {
		return err
	}
	on := checked{c.Commit, c.Ref}
	switch {
	case c.Note != "":
		s.checkHead(ctx, t, on)
	case c.Succeeded:
		s.setStatus(ctx, on, verbApply, forge.Success, "Applied to "+strings.Join(c.Clusters, ", "), c.Clusters)
	default:
		s.setStatus(ctx, on, verbApply, forge.Failure, "The apply did not finish: see the comment.", c.Clusters)
	}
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
			r.set(i, planned.Ended(err))
			return err
		}
		r.set(i, record)
		if r.attempt.Merged && ctx.Err() == nil {
			r.service.Report(record)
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
	r.await(i, "the end of the controller's own run")
	unlock, err := s.host.Lock(ctx, planned.Name)
	r.await(i, "")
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
	record := cluster.ApplyAsked(ctx, head, request, func(record runner.Record) {
		r.set(i, record)
		s.tellHost(record)
	})
	s.tellHost(record)
	if record.Plan == nil {
		return none, record.Err
	}
	return record, nil
}

func (s *Service) tellHost(record runner.Record) {
	if s.host.Follow != nil {
		s.host.Follow(record)
	}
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
	r.saying.Lock()
	defer r.saying.Unlock()
	r.check(ctx)
	return nil
}

// check sets the head's status while the apply runs, if that has news. r.saying must be held.
func (r *rollout) check(ctx context.Context) {
	a := r.now()
	next := slices.IndexFunc(a.Outcomes, func(o outcome) bool { return !o.settled() })
	if a.Merged || next < 0 {
		return
	}
	if a.Outcomes[next].Standing == standingNotStarted {
		a.Outcomes[next].Standing = standingApplying
	}
	if _, news := checkOf(a.Outcomes); news != r.checked {
		r.checked = news
		r.service.checkHead(ctx, r.thread, r.review.checked(), a)
	}
}

func (r *rollout) set(i int, record runner.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records[i] = record
}

func (r *rollout) await(i int, what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records[i].Awaiting = what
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

// say shows how far the apply has got. Failure reports come with its end.
func (r *rollout) say(ctx context.Context) error {
	r.saying.Lock()
	defer r.saying.Unlock()
	// Until the first write the command may yet be refused, which would leave a status pending.
	if r.checked != "" {
		r.check(ctx)
	}
	a := r.now()
	return r.thread.say(ctx, r.posted.subject(), a.note(), a.reply(r.thread, r.service.host.Branch, nil, nil))
}

// now returns the attempt with its outcomes.
func (r *rollout) now() attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := r.attempt
	for _, record := range r.records {
		a.Outcomes = append(a.Outcomes, attemptedOutcome(record))
	}
	return a
}

// attemptedOutcome is a cluster's outcome in a reply, which names its commit once for all.
func attemptedOutcome(record runner.Record) outcome {
	o := outcomeOf(record)
	o.Commit = ""
	// An error before the first step says nothing about the change.
	if record.Ending == runner.Failed && !record.RolledOut() && !o.Begun {
		o.Standing, o.FailedAt, o.At = standingNotStarted, "", 0
	}
	return o
}

// held names the clusters that are known to have recorded a hold. A new one does so only once it is founded.
func (r *rollout) held() (names []string) {
	for _, record := range r.records {
		if !r.attempt.Merged && record.RolledOut() && (!r.posted.bootstrap || record.Ending == runner.Done) {
			names = append(names, record.Cluster)
		}
	}
	return names
}
