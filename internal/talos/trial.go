package talos

import (
	"context"
	"errors"
	"fmt"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// beforeTrial is how well a node worked before its trial, and so has to work in it.
type beforeTrial struct{ healthy, beating, relayed bool }

// try applies the network part on trial, and keeps it only if the node still works.
// Until then nothing else is sent: any other apply would cancel the rollback.
func (c *change) try(ctx context.Context, run driver.Run) error {
	timeout := c.driver.cluster.Rollout.TrialTimeout
	c.findWay(ctx)
	was := beforeTrial{healthy: c.health(ctx, false).Problem == "", relayed: c.relay() != nil}
	was.beating = was.healthy && !c.heartbeat(ctx).IsZero()
	before := c.address()
	run.Say(fmt.Sprintf("trying the network change; it undoes itself after %s", timeout))

	var until time.Time
	err := c.writeOnce(ctx, run, timeout/2, func(call context.Context, talos *client.Client) error {
		until = time.Now().Add(timeout)
		onTrial := func(mark *kube.Mark) { mark.Trial, mark.TrialUntil = c.key(c.trial.digest), until }
		if err := run.Mark(ctx, onTrial); err != nil {
			return err
		}
		err := c.trial.send(call, talos, &machineapi.ApplyConfigurationRequest{
			Mode: machineapi.ApplyConfigurationRequest_TRY, TryModeTimeout: durationpb.New(timeout),
		})
		return failed("try the config", err)
	})
	if err == nil {
		c.applied = true
		c.moveTo(c.Address)
		if err = c.survives(ctx, run, time.Until(until)*3/4, was); err != nil {
			c.moveTo(before)
			return c.rollBack(ctx, run, until, err)
		}
		if err = c.apply(ctx, run, c.trial, machineapi.ApplyConfigurationRequest_NO_REBOOT); err != nil {
			return err
		}
	}
	return errors.Join(err, c.endTrial(ctx, run))
}

// survives waits until new connections have found the node working, on the tried config, for
// a while: links and routes change some time after the reply. A node that was unhealthy
// before need only answer.
func (c *change) survives(ctx context.Context, run driver.Run, timeout time.Duration, was beforeTrial) error {
	hold := min(max(c.driver.cluster.Rollout.Settle, time.Second), timeout/3)
	deadline := time.Now().Add(timeout)
	var since, firstBeat time.Time
	probe := func(ctx context.Context) string {
		// A firewall lets an open connection live on.
		c.disconnect(nil)
		c.driver.kube.Close()
		c.driver.pinnedKube.Close()
		c.findWay(ctx)
		awaiting := ""
		if now, err := c.now(ctx); err != nil {
			awaiting = fmt.Sprintf("%s to answer at %s (%v)", c.Name, c.Address, err)
		} else if now.stored.active.digest != c.trial.digest {
			awaiting = c.Name + " to run the tried config"
		} else if problem := c.health(ctx, false).Problem; was.healthy && problem != "" {
			awaiting = fmt.Sprintf("%s to be healthy (%s)", c.Name, problem)
		} else {
			awaiting = c.awaitedWay(ctx, was.relayed)
		}
		if awaiting != "" || since.IsZero() {
			since, firstBeat = time.Now(), time.Time{}
		}
		if awaiting != "" {
			return awaiting
		}
		// A node that is cut off from the control planes looks ready for most of a minute.
		if was.beating {
			beat := c.heartbeat(ctx)
			if firstBeat.IsZero() {
				firstBeat = beat
			}
			if !beat.After(firstBeat) {
				return "the kubelet of " + c.Name + " to reach the Kubernetes API"
			}
		}
		if time.Since(since) < hold {
			return c.Name + " to stay reachable"
		}
		return ""
	}
	awaiting := ""
	return run.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		// A probe that the deadline cut short says less than the one before it.
		if found := probe(ctx); ctx.Err() == nil || awaiting == "" {
			awaiting = found
		}
		return awaiting, nil
	})
}

// heartbeat returns when the kubelet last renewed its Lease, or the zero time if that cannot be read.
func (n *node) heartbeat(ctx context.Context) time.Time {
	leases := n.driver.kube.Typed.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, n.kubeName(), metav1.GetOptions{})
	if err != nil || lease.Spec.RenewTime == nil {
		return time.Time{}
	}
	return lease.Spec.RenewTime.Time
}

// rollBack waits for the node to undo a trial by itself, and returns the step's error.
func (c *change) rollBack(ctx context.Context, run driver.Run, until time.Time, cause error) error {
	if ctx.Err() != nil {
		return cause
	}
	run.Say("the trial failed; waiting for the node to roll it back")
	timeout := time.Until(until) + c.driver.cluster.Rollout.NodeTimeout
	err := run.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		if now, err := c.now(ctx); err != nil || now.stored.active.digest != c.from.config.digest {
			return c.Name + " to roll the trial back", nil
		}
		return "", nil
	})
	if err != nil {
		return fmt.Errorf("the network change failed its trial: %w; then %w", cause, err)
	}
	// Its health lags behind its network. The engine judges it; this only gives it time.
	_ = run.Await(ctx, reconnectTimeout, func(ctx context.Context) (string, error) {
		return c.health(ctx, false).Problem, nil
	})
	return errors.Join(fmt.Errorf("the network change failed its trial, and was rolled back: %w", cause),
		c.endTrial(ctx, run))
}

func (c *change) endTrial(ctx context.Context, run driver.Run) error {
	return run.Mark(ctx, func(mark *kube.Mark) { mark.TrialUntil = time.Time{} })
}
