package k3s

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func (p *proposal) proposeRemovals() {
	for _, o := range p.seen {
		// A removal that was cut short leaves a blank host with its unit.
		halfRemoved := o.presence == driver.Blank && o.survey.installed && o.survey.name() == o.kubeName
		installed := o.presence == driver.Configured || halfRemoved
		object := p.object(o)
		if o.State != clusters.Absent || !installed && object == nil {
			continue
		}
		task := p.deleteNodeTask(o, "delete the Node; the host is not touched")
		ready := object != nil && kube.NodeReady(object)
		if installed {
			task.Summary = "leave the cluster, stop K3s, and delete its config and its data but for volumes"
			task.Disrupts, task.Drain, task.Check = true, ready && o.survey.problem() == "", o.check
			task.Run = func(ctx context.Context, run driver.Run) error {
				if err := p.uninstall(ctx, run, o); err != nil {
					return err
				}
				return o.deleteNode(ctx, run)
			}
		} else if ready && o.presence != driver.Blank {
			p.Block(plan.Blocker{
				Name: "unreachable", Target: o.Name,
				Message: fmt.Sprintf("the Node %s is Ready, but its K3s cannot be stopped: %s", o.kubeName, o.problem),
				Hint:    "mend SSH to the host, or switch it off",
			})
		}
		p.checkServerRemoval(o, &task)
		p.Add(task)
	}
}

func (p *proposal) checkServerRemoval(o *observed, task *driver.Task) {
	object := p.object(o)
	runsServer := o.presence == driver.Configured && o.survey.config.server
	server := runsServer || object != nil && object.Labels[controlPlaneLabel] == "true"
	if server && o.Role != clusters.ControlPlane {
		// The quorum gate goes by the spec's role.
		p.Block(plan.Blocker{
			Name: "role", Target: o.Name, Final: true, Message: o.Name + " is a server, and the spec calls it a worker",
			Hint: "give it role: controlplane until it is removed",
		})
	}
	task.Snapshot = server && !o.spec.externalDatastore()
}

// deleteNodeTask is a removal that leaves the host alone.
func (p *proposal) deleteNodeTask(o *observed, summary string) driver.Task {
	task := p.taskOn(o, plan.Remove)
	task.Disrupts, task.Drain, task.Snapshot = false, false, false
	task.Summary, task.After, task.Run = summary, "", o.deleteNode
	return task
}

// uninstall takes a server out of etcd while it still runs: of two members, the other could
// not remove it once it has stopped. The unit goes last, so that the next plan sees a removal
// that was cut short.
func (p *proposal) uninstall(ctx context.Context, run driver.Run, o *observed) error {
	s := o.survey
	if s.hasEtcd() {
		if err := o.leaveEtcd(ctx, run); err != nil {
			return err
		}
	}
	ops := []host.Op{
		unitOp(host.Disable, s.unit),
		{Verb: host.RemoveAll, Path: s.data("server")},
		{Verb: host.RemoveAll, Path: s.data("agent")},
	}
	ops = slices.Concat(ops, s.open.forget(), s.last.forget(), removals(
		openJournal, lastJournal, nodePassword, k3sconf.Kubeconfig, k3sconf.TokenFile, k3sconf.AgentTokenFile,
		k3sconf.RegistriesFile, k3sconf.EnrollmentFile, s.unit.EnvFile(), k3sconf.ConfigFile, s.unit.File()))
	defer o.latest.Store(nil)
	err := o.host.Do(ctx, ops)
	if errors.Is(err, host.ErrLost) {
		err = run.Await(ctx, p.cluster.Rollout.NodeTimeout, func(ctx context.Context) (string, error) {
			if s, err := o.read(ctx); err != nil || s.installed {
				return "K3s to be gone, after the SSH connection broke", nil
			}
			return "", nil
		})
	}
	if err == nil {
		run.Say("K3s is gone; the containers of its DaemonSets run until the host reboots")
	}
	return err
}

func (n *node) leaveEtcd(ctx context.Context, run driver.Run) error {
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, leaveAnnotation)
	return run.Repeat(ctx, driver.OverKube(run.Kube, func(ctx context.Context, client *kube.Client) (string, error) {
		nodes := client.Typed.CoreV1().Nodes()
		object, err := nodes.Patch(ctx, n.kubeName, types.MergePatchType, patch, metav1.PatchOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return "", nil
		case err == nil && object.Annotations[leftAnnotation] == "":
			return n.kubeName + " to leave etcd", nil
		}
		return "", err
	}))
}

// deleteNode also makes K3s remove the etcd member and the node password.
func (n *node) deleteNode(ctx context.Context, run driver.Run) error {
	return run.Repeat(ctx, driver.OverKube(run.Kube, func(ctx context.Context, client *kube.Client) (string, error) {
		err := client.DeleteNode(ctx, n.kubeName)
		if err == nil {
			_, err = client.Typed.CoreV1().Nodes().Get(ctx, n.kubeName, metav1.GetOptions{})
		}
		if apierrors.IsNotFound(err) {
			return "", nil
		}
		return "K3s to let go of the Node " + n.kubeName, err
	}))
}
