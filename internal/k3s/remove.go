package k3s

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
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
			task.Losses = o.lostByRemoval()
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
		task.Snapshot = p.savedBeforeRemoval(o)
		p.Add(task)
	}
}

// savedBeforeRemoval reports whether a node is a server with a datastore of its own, whatever the spec calls it.
func (p *proposal) savedBeforeRemoval(o *observed) bool {
	if o.presence == driver.Configured {
		return o.server() && !o.survey.config.externalDatastore()
	}
	object := p.object(o)
	external := slices.ContainsFunc(p.nodes, func(n *node) bool { return n.spec.externalDatastore() })
	return object != nil && object.Labels[nodemeta.ControlPlaneLabel] == "true" && !external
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
		if err := o.guardRemoval(ctx, run); err != nil {
			return err
		}
		if err := o.leaveEtcd(ctx, run); err != nil {
			return err
		}
	}
	ops := []host.Op{
		unitOp(host.Disable, s.unit),
		{Verb: host.RemoveAll, Path: s.data("server")},
		{Verb: host.RemoveAll, Path: s.data("agent")},
	}
	switch kept := readRegistries(s.files[k3sconf.RegistriesFile]).with(nil); {
	case kept == nil:
		ops = append(ops, removals(k3sconf.RegistriesFile)...)
	case !bytes.Equal(kept, s.files[k3sconf.RegistriesFile]):
		if err := put(ctx, o.host, staged(k3sconf.RegistriesFile), 0o600, kept); err != nil {
			return fmt.Errorf("write %s: %w", k3sconf.RegistriesFile, err)
		}
		ops = append(ops, host.Op{Verb: host.Move, Path: staged(k3sconf.RegistriesFile), To: k3sconf.RegistriesFile})
	}
	ops = slices.Concat(ops, s.open.forget(), s.last.forget(), removals(
		openJournal, lastJournal, nodePassword, k3sconf.Kubeconfig, k3sconf.TokenFile, k3sconf.AgentTokenFile,
		k3sconf.EnrollmentFile, s.unit.EnvFile(), k3sconf.ConfigFile, removalGuard(s.unit), restoreGuard(s.unit),
		s.unit.File()))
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

func removalGuard(unit k3sconf.Unit) string { return unit.DropInDir() + "gitopsctl-removal.conf" }

// guardRemoval keeps K3s from starting once it has left etcd. It would set its data aside, and then join again or
// found an empty cluster. Until it has left it may start, since etcd may still need it.
func (o *observed) guardRemoval(ctx context.Context, run driver.Run) error {
	return o.forbidStart(ctx, run, removalGuard(o.survey.unit), o.survey.data(tombstone))
}

// forbidStart gives the unit a drop-in that keeps it from starting while a file exists.
func (n *node) forbidStart(ctx context.Context, run driver.Run, dropIn, file string) error {
	text := k3sconf.Header + "[Service]\nExecStartPre=/usr/bin/env test ! -e " + unitWord(file) + "\n"
	err := n.insist(ctx, run, func(ctx context.Context) error {
		if err := put(ctx, n.host, dropIn, 0o644, []byte(text)); err != nil {
			return err
		}
		return n.host.Do(ctx, []host.Op{{Verb: host.Reload}})
	})
	if err != nil {
		return fmt.Errorf("write %s: %w", dropIn, err)
	}
	return nil
}

// unitWord is one word of a unit's command, in which systemd expands nothing.
func unitWord(text string) string {
	return strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(text))
}

// insist repeats a call for as long as the connection breaks under it.
func (n *node) insist(ctx context.Context, run driver.Run, call func(context.Context) error) error {
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		err := call(ctx)
		if errors.Is(err, host.ErrLost) {
			return fmt.Sprintf("%s to answer (%v)", n.Name, err), nil
		}
		return "", err
	})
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

func (n *node) deleteNode(ctx context.Context, run driver.Run) error {
	return deleteNode(ctx, run, n.kubeName)
}

// deleteNode also makes K3s remove the etcd member and the node password.
func deleteNode(ctx context.Context, run driver.Run, name string) error {
	return run.Repeat(ctx, driver.OverKube(run.Kube, func(ctx context.Context, client *kube.Client) (string, error) {
		err := client.DeleteNode(ctx, name)
		if err == nil {
			_, err = client.Typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		}
		if apierrors.IsNotFound(err) {
			return "", nil
		}
		return "K3s to let go of the Node " + name, err
	}))
}
