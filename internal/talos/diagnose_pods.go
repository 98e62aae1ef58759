package talos

import (
	"context"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// readPods returns a control plane's static pods: those that its config calls for, and then any others.
func readPods(ctx context.Context, c *client.Client, nodename string, active *config) (pods []part, _ error) {
	statuses, err := safe.StateListAll[*k8s.StaticPodStatus](ctx, c.COSI)
	if err != nil {
		return nil, failed("list the static pods", err)
	}
	var listed []part
	for found := range statuses.All() {
		id := found.Metadata().ID()
		var status corev1.PodStatus
		view := driver.PodView{State: "unknown: its status cannot be read"}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(found.TypedSpec().PodStatus, &status) == nil {
			view = driver.ViewOf(status)
		}
		name := strings.TrimPrefix(strings.TrimSuffix(id, "-"+nodename), kube.Namespace+"/")
		p := part{
			Component: plan.Component{Name: name, State: view.State, Healthy: view.Healthy},
			pod:       id, container: view.Container.Name, start: view.Container.ContainerID, remark: view.Message,
		}
		if view.Earlier {
			p.start = view.Container.LastTerminationState.Terminated.ContainerID
		}
		listed = append(listed, p)
	}
	for _, component := range talosdoc.Components {
		if i := slices.IndexFunc(listed, called(component.Name)); i >= 0 {
			pods, listed = append(pods, listed[i]), slices.Delete(listed, i, i+1)
		} else if staticPods[component.Name] != "" && active.text(component.Disabled) != "true" {
			pods = append(pods, unlistedPod(ctx, c, component.Name, nodename))
		}
	}
	return append(pods, listed...), nil
}

// unlistedPod tells a pod that was never made from one that has outlived the kubelet, which alone knows its status.
func unlistedPod(ctx context.Context, c *client.Client, name, nodename string) part {
	p := part{Component: plan.Component{Name: name}, pod: kube.Namespace + "/" + name + "-" + nodename, container: name}
	switch starts, err := p.starts(ctx, c); {
	case err != nil:
		p.State = "unknown: " + err.Error()
	case slices.ContainsFunc(starts, runs):
		p.State, p.Healthy = "running, though the kubelet does not report on it", true
	case len(starts) > 0:
		p.State = "exited"
	default:
		p.State = "not created"
	}
	return p
}

// starts lists what is left of the container's starts, in no order.
func (p part) starts(ctx context.Context, c *client.Client) (starts []*machineapi.ContainerInfo, _ error) {
	reply, err := c.Containers(ctx, constants.K8sContainerdNamespace, common.ContainerDriver_CRI)
	for _, message := range reply.GetMessages() {
		for _, container := range message.GetContainers() {
			// One that is only created has no log yet.
			if container.GetPodId() == p.pod && container.GetName() == p.container &&
				container.GetStatus() != "CONTAINER_CREATED" {
				starts = append(starts, container)
			}
		}
	}
	return starts, failed("list the containers", err)
}

func runs(container *machineapi.ContainerInfo) bool {
	return container.GetStatus() == "CONTAINER_RUNNING"
}

// telling picks the start whose log tells most, or nil. The one that the pod's status names may be gone by now.
func (p part) telling(starts []*machineapi.ContainerInfo) (best *machineapi.ContainerInfo) {
	for _, start := range starts {
		_, id, _ := strings.Cut(p.start, "://")
		if id != "" && start.GetInternalId() == id {
			return start
		}
		if best == nil || runs(start) == p.Healthy {
			best = start
		}
	}
	return best
}
