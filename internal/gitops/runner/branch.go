package runner

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// Branch is an unattended apply, with what only its front end knows.
type Branch struct {
	At *Revision
	By plan.Starter
	// Tip fetches the branch. It is called only for a plan that could otherwise run.
	Tip func(context.Context) (commit string, err error)
	// Progress gets the record after each event and each change of stage. Before the rollout has begun, it hears only
	// of waits, and of their end.
	Progress func(Record)
	// Stop, once closed, ends the rollout after the steps that are running.
	Stop <-chan struct{}

	// ChangedSinceReview asks the pull requests about a plan's NewDownloads. It is nil where there are none to ask.
	ChangedSinceReview func(context.Context, *plan.Plan) (bool, error)
	// MayBeCancelled is the policy's circumstance of that name.
	MayBeCancelled error

	// The rest is for a front end that outlives one run, and may be left out.

	// OutlastOutage lets a rollout start while Tip fails, unless the cluster is at a commit that was never fetched.
	OutlastOutage bool
	// Failed is the commit of a rollout that failed while the cluster could not record that.
	Failed string
	// Earlier says how a cluster under "after" is doing. One that it does not know is planned.
	Earlier func(name string) (_ policy.Earlier, known bool)
	// Begin is called once the policy says run, and may still call the rollout off.
	Begin func() error
}

// OnBranch returns a cluster as a commit of the branch describes it. What was merged is trusted.
func (r *Runner) OnBranch(tree fs.FS, name string) *Cluster {
	load := func() (*clusters.Cluster, error) { return clusters.Load(tree, name, clusters.Options{}) }
	return r.Cluster(name, load, download.AnyHost)
}

// decide returns the policy's reason against a plan, or nil. It asks again after each circumstance that
// takes the network, so that a plan which cannot run anyway costs no fetch and no look at another cluster.
func (c *Cluster) decide(ctx context.Context, b Branch, p *plan.Plan) error {
	known := policy.Circumstances{
		FailedBefore: b.At.Repeats(c.spec.Files, b.Failed, p.FailedRevision), MayBeCancelled: b.MayBeCancelled,
	}
	if reason := policy.Decide(p, known).Reason; reason != nil {
		return reason
	}

	if err := c.lookAtTip(ctx, b, p, &known); err != nil {
		return err
	}
	if reason := policy.Decide(p, known).Reason; reason != nil {
		return reason
	}

	if len(p.NewDownloads) > 0 && b.ChangedSinceReview != nil {
		var err error
		if known.ChangedSinceReview, err = b.ChangedSinceReview(ctx, p); err != nil {
			return fmt.Errorf("ask the forge what an unlocked URL held at its review: %w", err)
		}
	}
	// Mending a cluster that has these files already waits for nobody.
	if !b.At.sameFiles(p.AppliedRevision, c.spec.Files) {
		for _, name := range c.spec.After {
			known.After = append(known.After, c.runner.earlier(ctx, b, name))
		}
	}
	return policy.Decide(p, known).Reason
}

// lookAtTip learns whether a person, or another job, may have applied a newer commit, which this rollout would undo.
func (c *Cluster) lookAtTip(ctx context.Context, b Branch, p *plan.Plan, known *policy.Circumstances) error {
	tip, err := b.Tip(ctx)
	switch {
	case err == nil:
		known.Overtaken = !b.At.sameFiles(tip, c.spec.Files)
	case !b.OutlastOutage:
		return err
	case p.AppliedRevision != "":
		if _, err := b.At.repo.Commit(p.AppliedRevision); err != nil {
			known.Unfetched = report.ShortCommit(p.AppliedRevision)
		}
	}
	return nil
}

// earlier plans a cluster that the front end does not know. That only reads, but needs the cluster's key.
func (r *Runner) earlier(ctx context.Context, b Branch, name string) policy.Earlier {
	if b.Earlier != nil {
		if earlier, known := b.Earlier(name); known {
			return earlier
		}
	}
	c := r.OnBranch(b.At.Tree, name)
	defer c.Close()
	p, err := c.Plan(ctx, b.At.Request())
	if err != nil {
		return policy.Earlier{Name: name, Why: "cannot be planned: " + err.Error()}
	}
	earlier := policy.Readiness(name, p)
	// Its last node can have the new config while its own run still awaits that node's health.
	if earlier.Ready && !b.At.sameFiles(p.AppliedRevision, c.spec.Files) {
		return policy.Earlier{Name: name, Why: "has not finished this commit yet"}
	}
	return earlier
}
