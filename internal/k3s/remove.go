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
		installed := o.presence == driver.Configured || o.presence == driver.Blank && o.survey.installed && o.survey.name() == o.kubeName
		object := p.object(o)
		if o.State != clusters.Absent || !installed && object == nil {
			continue
		}
		task := p.taskOn(o, plan.Remove, driver.Remove)
		task.After, task.NeedsPerson = "", "it removes a node"
		task.Summary, task.Done = "delete the Node; the host is not touched", deleteNode(o.kubeName)
		ready := object != nil && kube.NodeReady(object)
		if installed {
			task.Summary = "leave the cluster, stop K3s, and delete its config and its data but for volumes"
			task.Disrupts, task.Drain = true, ready && o.survey.problem() == ""
			task.Run = func(ctx context.Context, run driver.Run) error { return p.uninstall(ctx, run, o) }
			task.Check = func(ctx context.Context, _ driver.Run) error {
				_, err := o.unchanged(ctx)
				return err
			}
		} else if ready && o.presence != driver.Blank {
			p.block(plan.Blocker{
				Name: "unreachable", Target: o.Name,
				Message: fmt.Sprintf("the Node %s is Ready, but its K3s cannot be stopped: %s", o.kubeName, o.problem),
				Hint:    "mend SSH to the host, or switch it off",
			})
		}
		p.checkServerRemoval(o, &task)
		p.Tasks = append(p.Tasks, task)
	}
}

func (p *proposal) checkServerRemoval(o *observed, task *driver.Task) {
	object := p.object(o)
	server := o.presence == driver.Configured && o.survey.config.server || object != nil && object.Labels[controlPlaneLabel] == "true"
	if server && o.Role != clusters.ControlPlane {
		// The quorum gate goes by the spec's role.
		p.block(plan.Blocker{
			Name: "role", Target: o.Name, Final: true, Message: o.Name + " is a server, and the spec calls it a worker",
			Hint: "give it role: controlplane until it is removed",
		})
	}
	if !server {
		return
	}
	task.Snapshot = !o.spec.externalDatastore()
	stays := func(other *observed) bool {
		return other.State != clusters.Absent && other.presence != driver.Blank && other.presence != driver.Stranger
	}
	if !slices.ContainsFunc(servers(p.seen), stays) {
		p.block(plan.Blocker{
			Name: "last-control-plane", Target: o.Name, Final: true,
			Message: fmt.Sprintf("removing %s would leave the cluster without a server", o.Name),
			Hint:    "let another server join first, in a change of its own",
		})
	}
}

// uninstall takes a server out of etcd while it still runs: of two members, the other could
// not remove it once it has stopped. The unit goes last, so that the next plan sees a removal
// that was cut short.
func (p *proposal) uninstall(ctx context.Context, run driver.Run, o *observed) error {
	s := o.survey
	if s.hasEtcd() {
		if err := run.Await(ctx, p.cluster.Rollout.NodeTimeout, leaveEtcd(o.kubeName)); err != nil {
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
		err = run.Await(ctx, p.cluster.Rollout.NodeTimeout, func(ctx context.Context, _ driver.Run) (string, error) {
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

func leaveEtcd(name string) driver.Probe {
	return func(ctx context.Context, run driver.Run) (string, error) {
		client, err := run.Kube(ctx)
		if err != nil {
			return awaitedAPI(err), nil
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true"}}}`, leaveAnnotation)
		object, err := client.Typed.CoreV1().Nodes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		switch {
		case apierrors.IsNotFound(err):
			return "", nil
		case err != nil:
			return awaitedAPI(err), nil
		case object.Annotations[leftAnnotation] == "":
			return name + " to leave etcd", nil
		}
		return "", nil
	}
}

// deleteNode also makes K3s remove the etcd member and the node password.
func deleteNode(name string) driver.Probe {
	return func(ctx context.Context, run driver.Run) (string, error) {
		client, err := run.Kube(ctx)
		if err == nil {
			err = client.DeleteNode(ctx, name)
		}
		if err == nil {
			_, err = client.Typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		}
		switch {
		case apierrors.IsNotFound(err):
			return "", nil
		case err != nil:
			return awaitedAPI(err), nil
		}
		return "K3s to let go of the Node " + name, nil
	}
}
