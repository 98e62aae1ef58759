package talos

import (
	"context"
	"errors"
	"fmt"
	"slices"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// bootstrapRank follows the control planes' enrollment.
const bootstrapRank = 1

// planBootstrap reports whether the cluster has yet to be founded, and then plans that.
// Talos checks only the node that it is sent to, so a second bootstrap is ours to prevent.
func (p *planner) planBootstrap(ctx context.Context) bool {
	if p.view.HasAPI() || len(p.view.Members) > 0 {
		return false
	}
	candidates := slices.DeleteFunc(slices.Clone(p.readings), func(r *reading) bool {
		return !r.controlPlane() || r.State != clusters.Present
	})
	if len(candidates) == 0 {
		return false
	}
	if doubt := proveUnfounded(ctx, p.readings); doubt != nil {
		blank := slices.ContainsFunc(p.readings, func(r *reading) bool { return r.state.Presence == driver.Blank })
		if blank || p.view.Bootstrap {
			p.forbid(nil, "etcd-data", fmt.Sprintf("etcd does not answer, and no new cluster is founded: %v", doubt),
				fmt.Sprintf("bring the existing control planes back; if too many are gone for good, "+
					"run %q at a terminal", "gitopsctl restore "+p.cluster.Folder))
		}
		return false
	}

	p.CheckFounding(p.view, p.formerMembers(ctx), `"Restoring etcd" in docs/talos.md`)
	// The first with the oldest etcd founds the cluster, since no member can join with an older one than that.
	n := slices.MinFunc(candidates, func(a, b *reading) int {
		first, _ := a.goal().etcd()
		second, _ := b.goal().etcd()
		return first.CompareMinor(second)
	}).node
	task := driver.NodeTask(plan.Bootstrap, n.Name)
	// The node has its config from its enrollment.
	task.Summary, task.Rank, task.Baseline, task.Run = "found etcd", bootstrapRank, driver.KeepBaseline, n.bootstrap
	task.Done = func(ctx context.Context) (string, error) {
		if view := n.viewEtcd(ctx); !view.healthy {
			return "etcd to start on " + n.Name, nil
		}
		return "", nil
	}
	task.Complete = remember(p.foundersInstall)
	p.Add(task)
	return true
}

// formerMembers names the nodes whose kubelet has a client certificate, which only a running cluster signs.
func (p *planner) formerMembers(ctx context.Context) []string {
	return slices.DeleteFunc(parallel.Read(p.readings, func(r *reading) (name string) {
		if r.state.Presence != driver.Configured {
			return ""
		}
		_ = r.reread(ctx, func(ctx context.Context, c *client.Client) error {
			signed, err := folderHas(ctx, c, constants.KubeletPKIDir, "kubelet-client-current.pem")
			if signed {
				name = r.Name
			}
			return err
		})
		return name
	}), func(name string) bool { return name == "" })
}

// errHoldsData is final, while any other doubt may pass.
var errHoldsData = errors.New("holds etcd data")

// proveUnfounded fails unless every control plane, paused and absent ones too, shows no etcd data.
func proveUnfounded(ctx context.Context, readings []*reading) error {
	return errors.Join(parallel.Read(readings, func(r *reading) error {
		switch {
		case !r.controlPlane() || r.state.Presence == driver.Blank:
			return nil
		case r.state.Presence != driver.Configured:
			return fmt.Errorf("%s cannot be asked for etcd data", r.Name)
		}
		holds, err := r.holdsEtcdData(ctx)
		if err != nil {
			return fmt.Errorf("%s cannot be asked for etcd data: %w", r.Name, err)
		}
		if holds {
			return fmt.Errorf("%s %w", r.Name, errHoldsData)
		}
		return nil
	})...)
}

// bootstrap proves again, before each attempt, that there is no cluster yet.
func (n *node) bootstrap(ctx context.Context, run driver.Run) error {
	sent := false
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		readings := parallel.Read(n.driver.controlPlanes(), func(n *node) *reading { return n.observe(ctx) })
		doubt := proveUnfounded(ctx, readings)
		switch {
		case errors.Is(doubt, errHoldsData) && sent:
			return "", nil
		case errors.Is(doubt, errHoldsData):
			return "", fmt.Errorf("nothing was bootstrapped: %w", doubt)
		case doubt != nil:
			return fmt.Sprintf("every control plane to show that it is empty (%v)", doubt), nil
		}
		err := n.write(ctx, run, writeTimeout, func(ctx context.Context, c *client.Client) error {
			return failed("bootstrap", c.Bootstrap(ctx, &machineapi.BootstrapRequest{}))
		})
		sent = sent || unanswered(err)
		if unanswered(err) || hasCode(err, codes.FailedPrecondition) {
			return fmt.Sprintf("%s to take the bootstrap (%v)", n.Name, err), nil
		}
		if sent && hasCode(err, codes.AlreadyExists) {
			return "", nil
		}
		return "", err
	})
}
