package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// Probe says what it still awaits, or "" once that has come. It only reads. An error ends the
// wait, so a failed read is something awaited, not an error.
type Probe func(ctx context.Context) (awaiting string, err error)

// Attempt answers as a Probe does, and may write. Its writes must be safe to repeat.
type Attempt func(ctx context.Context) (awaiting string, err error)

// Run is what the engine lends to a running task.
type Run interface {
	// Kube returns the cluster's client, also for a cluster founded in this run.
	Kube(ctx context.Context) (*kube.Client, error)
	// Say reports progress.
	Say(message string)
	// Await polls the probe. After the timeout it fails with what was last awaited.
	Await(ctx context.Context, timeout time.Duration, probe Probe) error
	// Repeat is Await for an attempt, with rollout.nodeTimeout.
	Repeat(ctx context.Context, attempt Attempt) error
	// Mark changes the mark on the task's node, and Record the cluster's record. Both do nothing
	// while a person mends a cluster whose API is down.
	Mark(ctx context.Context, change func(*kube.Mark)) error
	Record(ctx context.Context, change func(*kube.Record)) error
}

// Connect returns a cluster's client, as Run.Kube and Distribution.Kubernetes do.
type Connect func(ctx context.Context) (*kube.Client, error)

// KubeCall is a probe or an attempt that needs the Kubernetes API.
type KubeCall func(ctx context.Context, client *kube.Client) (awaiting string, err error)

// OverKube gives a call its client, and takes an outage of the API for something awaited:
// an outage pauses a run, and does not end it.
func OverKube(connect Connect, call KubeCall) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		client, err := connect(ctx)
		if err != nil {
			return AwaitedAPI(err), nil
		}
		awaiting, err := call(ctx, client)
		if kube.MayPass(err) {
			return AwaitedAPI(err), nil
		}
		return awaiting, err
	}
}

// Persist repeats a call until the Kubernetes API has answered it.
func Persist(ctx context.Context, run Run, call func(context.Context, *kube.Client) error) error {
	return run.Repeat(ctx, OverKube(run.Kube, func(ctx context.Context, client *kube.Client) (string, error) {
		return "", call(ctx, client)
	}))
}

// AwaitedAPI words an outage as something awaited.
func AwaitedAPI(err error) string { return fmt.Sprintf("the Kubernetes API (%v)", kube.Cause(err)) }
