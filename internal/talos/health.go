package talos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/gitopsctl/gitopsctl/internal/driver"
)

// Health implements driver.Distribution.
func (d *Driver) Health(ctx context.Context, name string) driver.Health {
	return d.node(name).health(ctx, false)
}

// health may, while observing, learn that the node's API server is behind a firewall.
func (n *node) health(ctx context.Context, observing bool) (health driver.Health) {
	err := n.reread(ctx, func(ctx context.Context, c *client.Client) (err error) {
		if health.Boot, err = readBoot(ctx, c); err != nil {
			return err
		}
		health.Reachable = true
		if health.Problem, err = machineProblem(ctx, c); err != nil || health.Problem != "" || !n.controlPlane() {
			return err
		}
		_, health.Problem, err = etcdStatus(ctx, c)
		return err
	})
	if err != nil {
		health.Problem = err.Error()
	}
	if health.Problem != "" || !n.controlPlane() || n.apiHidden.Load() {
		return health
	}

	err = n.driver.network.ServerReady(ctx, n.driver.kube, n.apiServer(n.address()))
	if observing && isDropped(err) {
		// The machine's own readiness covers its static pods, if less promptly.
		n.apiHidden.Store(true)
	} else if err != nil {
		health.Problem = fmt.Sprintf("its API server is not ready: %v", err)
	}
	return health
}

// isDropped reports whether a connection got no answer at all, as behind a firewall.
func isDropped(err error) bool {
	dial, ok := errors.AsType[*net.OpError](err)
	return ok && dial.Op == "dial" && dial.Timeout()
}

// machineProblem needs both the stage and readiness: outside a boot, Talos checks nothing.
func machineProblem(ctx context.Context, c *client.Client) (string, error) {
	machine, err := safe.StateGetByID[*runtime.MachineStatus](ctx, c.COSI, runtime.MachineStatusID)
	if err != nil {
		return "", failed("read the machine's status", err)
	}
	spec := machine.TypedSpec()
	var problems []string
	if spec.Stage != runtime.MachineStageRunning {
		problems = append(problems, "it is "+spec.Stage.String())
	}
	for _, unmet := range spec.Status.UnmetConditions {
		problems = append(problems, unmet.Name+": "+unmet.Reason)
	}
	if len(problems) == 0 && !spec.Status.Ready {
		return "it is not ready", nil
	}
	return strings.Join(problems, "; "), nil
}
