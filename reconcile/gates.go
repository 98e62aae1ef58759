package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

// gate holds a batch back until it is safe to start. Nothing has been written when it fails.
func (x *execution) gate(ctx context.Context, first, end int) error {
	task, run := x.Tasks[first], x.step(first)
	if task.Phase == driver.Create {
		return x.stopped()
	}
	if err := x.mayGoOn(ctx, first, end); err != nil {
		return err
	}
	if x.request.SkipGates || task.Node == "" || task.Traits().Resumes {
		return nil
	}

	others := x.others(first, end)
	err := run.Await(ctx, x.cluster.Rollout.NodeTimeout, func(ctx context.Context) (string, error) {
		if err := x.stopped(); err != nil {
			return "", err
		}
		if awaiting := awaitedHealth(ctx, x.distribution, others); awaiting != "" {
			return awaiting, nil
		}
		if awaiting := x.awaitedTurn(ctx, task); awaiting != "" {
			return awaiting, nil
		}
		// A node that is broken, or that we drained, may be the very reason why a check fails.
		if x.turn(task) == turnBroken || x.byName[task.Node].mark.Cordoned || task.Traits().Joins {
			return "", nil
		}
		return x.awaitedChecks(ctx)
	})
	if _, gaveUp := errors.AsType[*timedOut](err); gaveUp {
		run.explain(ctx, run.diagnose(ctx, err), plan.Aftermath{Fate: plan.Untouched})
	}
	if err != nil {
		return fmt.Errorf("%s was not touched: %w", task.Target, err)
	}
	// The wait may have been long.
	return x.mayGoOn(ctx, first, end)
}

// mayGoOn asks the policy about a batch, with the pause, the hold and the window as they are now.
func (x *execution) mayGoOn(ctx context.Context, first, end int) error {
	if err := x.stopped(); err != nil {
		return err
	}
	var record kube.Record
	if x.usesKubernetes() {
		err := driver.Persist(ctx, x.step(first), func(ctx context.Context, client *kube.Client) (err error) {
			record, err = client.Record(ctx)
			return err
		})
		if err != nil {
			return err
		}
	}
	opens := nextOpening(x.cluster.Rollout.Windows, time.Now())
	now := Plan{Name: x.plan.Name, Paused: record.Paused, HeldBy: record.HeldBy, NotBefore: opens}
	for i := first; i < end; i++ {
		now.Steps = x.plan.Steps[i:]
		if decision := policy.Decide(&now, x.request.circumstances()); decision.Verdict != policy.Run {
			return decision.Reason
		}
	}
	return nil
}

func (x *execution) stopped() error {
	select {
	case <-x.request.Stop:
		return ErrStopped
	default:
		return nil
	}
}

// others returns the nodes that must be healthy before the batch.
func (x *execution) others(first, end int) []*node {
	on := func(tasks []driver.Task, n *node) bool {
		return slices.ContainsFunc(tasks, func(t driver.Task) bool { return t.Node == n.Name })
	}
	mending := x.turn(x.Tasks[first]) == turnBroken
	return slices.DeleteFunc(slices.Clone(x.nodes), func(n *node) bool {
		switch {
		case n.State != clusters.Present || on(x.Tasks[first:end], n):
			return true
		case n.live.Presence == driver.Blank:
			enrolls := func(t driver.Task) bool { return t.Node == n.Name && !t.Traits().Leaves }
			return !slices.ContainsFunc(x.Tasks[:first], enrolls)
		case n.live.Presence == driver.Unreachable:
			return x.request.allows(allowUnreachable)
		default:
			// Two broken nodes must not wait for each other.
			return mending && n.broken() && on(x.Tasks[end:], n) && !on(x.Tasks[:first], n)
		}
	})
}

// awaitedHealth names a node that is not healthy now, or returns "".
func awaitedHealth(ctx context.Context, distribution driver.Distribution, nodes []*node) string {
	var objects map[string]*corev1.Node
	client, err := distribution.Kubernetes(ctx)
	if err == nil {
		objects, err = client.Nodes(ctx)
	}
	if err != nil {
		return driver.AwaitedAPI(err)
	}
	for _, awaiting := range parallel.Read(nodes, func(n *node) string {
		if problem := problemOf(distribution.Health(ctx, n.Name), objects[n.kubeName()]); problem != "" {
			return fmt.Sprintf("%s to be healthy (%s)", n.Name, problem)
		}
		return ""
	}) {
		if awaiting != "" {
			return awaiting
		}
	}
	return ""
}

// awaitedTurn says what keeps the task's node from going down at this moment, or "".
func (x *execution) awaitedTurn(ctx context.Context, task driver.Task) string {
	if awaiting := x.awaitedKured(ctx, task); awaiting != "" {
		return awaiting
	}
	return x.awaitedQuorum(ctx, task)
}

func (x *execution) awaitedQuorum(ctx context.Context, task driver.Task) string {
	if !risksQuorum(task) || x.request.SkipGates || x.request.allows(allowQuorum) {
		return ""
	}
	members, _ := x.distribution.Members(ctx)
	if problem := quorumProblem(members, task); problem != "" {
		return fmt.Sprintf("etcd to spare %s (%s)", task.Node, problem)
	}
	return ""
}
