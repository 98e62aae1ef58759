package runner

import (
	"context"
	"log/slog"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// ApplyAsked runs the plan that a person asked for. The engine knows all that the policy needs for that.
// progress is as that of a Branch.
func (c *Cluster) ApplyAsked(
	ctx context.Context, at *Revision, request reconcile.Request, progress func(Record),
) Record {
	return c.apply(ctx, at, request, func(*plan.Plan) error { return nil }, progress)
}

// ApplyBranch brings the cluster to a commit of the branch, if the policy lets that run unattended.
func (c *Cluster) ApplyBranch(ctx context.Context, b Branch) Record {
	approve := func(p *plan.Plan) error {
		if err := c.decide(ctx, b, p); err != nil || b.Begin == nil {
			return err
		}
		return b.Begin()
	}
	request := b.At.Request()
	request.Unattended, request.Stop, request.By = true, b.Stop, b.By
	record := c.apply(ctx, b.At, request, approve, b.Progress)
	if record.Ending == Blocked && record.Plan.BlockedBy(plan.BlockerBehind) {
		// It is no fault to be behind a commit that was pushed and applied since the last look at the branch.
		var known policy.Circumstances
		if c.lookAtTip(ctx, b, record.Plan, &known) == nil {
			if reason := policy.Decide(&plan.Plan{Steps: record.Plan.Steps}, known).Reason; reason != nil {
				return record.Ended(reason)
			}
		}
	}
	return record
}

func (c *Cluster) apply(
	ctx context.Context, at *Revision, request reconcile.Request, approve func(*plan.Plan) error, progress func(Record),
) Record {
	record := Record{Run: plan.Run{Cluster: c.name, Commit: at.Commit, By: request.By, Result: plan.RunRunning}}
	log := c.log.With("revision", at.Commit.Hash)
	request.Revision, request.Commit, request.Progress = at.Commit.Hash, at.Commit, c.logEvent
	request.Approve = func(p *plan.Plan) error {
		record.Run, record.Plan = runlog.WithPlan(record.Run, p), p
		return approve(p)
	}
	request.Watch = func(p *plan.Plan, run plan.Run) {
		if !record.RolledOut() && !run.Started.IsZero() {
			log.Info("rollout started", "plan", run.PlanID, "steps", len(run.Steps))
		}
		record = Record{Run: run, Plan: p}
		progress(record)
	}
	var result *reconcile.Result
	err := c.use(func() (err error) {
		result, err = c.engine.Apply(ctx, request)
		return err
	})
	if result != nil {
		record = Record{Run: result.Run, Plan: result.Plan, Ending: runlog.EndingOf(result.Run, err), Err: err}
	} else {
		record = record.Ended(err)
	}
	if record.RolledOut() {
		c.logRollout(log, record)
	}
	return record
}

func (c *Cluster) logEvent(e plan.Event) {
	var attributes []any
	if e.Step >= 0 {
		attributes = []any{"action", e.Action, "target", e.Target, "outcome", e.Outcome}
	}
	if e.Outcome != plan.Failed || !c.runner.PrintsFailures {
		attributes = append(attributes, "message", e.Message)
	}
	c.log.Info("progress", attributes...)
}

func (c *Cluster) logRollout(log *slog.Logger, r Record) {
	log = log.With("duration", r.Finished.Sub(r.Started).Round(time.Millisecond).String())
	if r.Err != nil && !c.runner.PrintsFailures {
		log = log.With("error", r.Error)
	}
	if r.Ending == Failed {
		log.Error("rollout failed")
	} else {
		log.Info("rollout " + string(r.Result))
	}
}
