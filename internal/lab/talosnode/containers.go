package talosnode

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// podStart is the container of one start of a static pod.
type podStart struct {
	id string
	logFile
}

func (n *Node) podID(name string) string { return "kube-system/" + name + "-" + n.name }

// greeting is the first line of a program that stays up.
func (n *Node) greeting(name string, at time.Time) string {
	if c := n.boot.components[name]; c != nil {
		return sim.Klog('I', at, "server.go:150", fmt.Sprintf(`"Starting" version=%q`, tagOf(c.current.image)))
	}
	return fmt.Sprintf(`{"level":"info","ts":%q,"msg":"starting %s"}`, at.UTC().Format(time.RFC3339), name)
}

// catchUp makes the starts that are due, so that a crash loop needs no timer.
func (n *Node) catchUp() {
	for name, c := range n.boot.components {
		switch {
		case !c.running:
		case sim.BrokenImage(c.current.image):
			if s := n.boot.services[name]; s != nil {
				s.noteOnce("Failed", fmt.Sprintf("Failed to run pre stage: failed to pull image %q", c.current.image))
			}
		default:
			for c.attempts == 0 || c.current.lastWords != "" && !c.due(name).After(time.Now()) {
				n.attempt(name, c)
			}
		}
	}
}

// due is when the next start comes. Talos waits five seconds. A kubelet doubles its ten, up to five minutes.
func (c *component) due(name string) time.Time {
	if name == kubelet {
		return c.since.Add(time.Duration(c.attempts) * 5 * time.Second)
	}
	doubled := min(c.attempts, 5)
	return c.since.Add((1<<doubled-1)*10*time.Second + time.Duration(c.attempts-doubled)*5*time.Minute)
}

func (n *Node) attempt(name string, c *component) {
	at, words := c.due(name), c.current.lastWords
	c.attempts++
	if name != kubelet {
		line := n.greeting(name, at)
		if words != "" {
			line = "Error: " + words
		}
		started := &podStart{id: fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, n.boot.id, name, at.UnixNano())))}
		started.add(at.UTC().Format(time.RFC3339Nano) + " stderr F " + line)
		// The kubelet collects all dead containers but the last.
		c.containers = []*podStart{started}
	} else if s := n.boot.services[name]; words != "" {
		line := sim.Klog('E', at, "run.go:72",
			fmt.Sprintf(`"command failed" err=%q`, "failed to parse kubelet flag: "+words))
		n.boot.log(name).add(line)
		s.exited = true
		s.note("Running", "Started task kubelet")
		s.note("Waiting", fmt.Sprintf(`Error running Containerd(kubelet), going to restart forever: `+
			`task "kubelet" failed: exit code 1 (last log %q)`, line))
	}
}

// Containers lists the static pods. The lab has no containers in the system's namespace.
func (machineAPI) Containers(
	ctx context.Context, request *machine.ContainersRequest,
) (*machine.ContainersResponse, error) {
	return answer(ctx, func(n *Node) (*machine.ContainersResponse, error) {
		n.catchUp()
		list := &machine.Container{}
		for _, name := range staticPods {
			c, pod := n.boot.components[name], n.podID(name)
			if c == nil || !c.running || request.Namespace != constants.K8sContainerdNamespace {
				continue
			}
			list.Containers = append(list.Containers, &machine.ContainerInfo{
				Namespace: request.Namespace, Id: pod, PodId: pod, Name: pod, Status: "SANDBOX_READY",
			})
			for _, started := range c.containers {
				list.Containers = append(list.Containers, &machine.ContainerInfo{
					Namespace: request.Namespace, Id: pod + ":" + name + ":" + started.id[:12], InternalId: started.id,
					PodId: pod, Name: name, Image: c.current.image,
					Status: map[bool]string{true: "CONTAINER_RUNNING", false: "CONTAINER_EXITED"}[c.works()],
				})
			}
		}
		reply := &machine.ContainersResponse{Messages: []*machine.Container{list}}
		return reply, checkNamespace(request.Namespace, request.Driver)
	})
}

// publishPods runs when a client asks. Talos has a pod's status from the kubelet, and drops it when that stops.
func (n *Node) publishPods() {
	n.catchUp()
	var all []resource.Resource
	for _, name := range staticPods {
		if c := n.boot.components[name]; c != nil && c.running && n.boot.components[kubelet].works() {
			published := k8s.NewStaticPodStatus(k8s.NamespaceName, n.podID(name))
			encoded, err := json.Marshal(n.podStatus(name, c))
			must(err)
			must(json.Unmarshal(encoded, &published.TypedSpec().PodStatus))
			all = append(all, published)
		}
	}
	n.putAll(k8s.StaticPodStatusType, all)
}

func (n *Node) podStatus(name string, c *component) corev1.PodStatus {
	phase, ready := corev1.PodRunning, corev1.ConditionFalse
	status := corev1.ContainerStatus{Name: name, Image: c.current.image, Ready: n.podReady(name)}
	if status.Ready {
		ready = corev1.ConditionTrue
	}
	for _, started := range c.containers {
		status.ContainerID, status.RestartCount = "containerd://"+started.id, int32(c.attempts-1)
	}
	switch {
	case c.works():
		status.State.Running = &corev1.ContainerStateRunning{}
	case len(c.containers) == 0:
		phase = corev1.PodPending
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason: "ImagePullBackOff", Message: fmt.Sprintf("Back-off pulling image %q", c.current.image),
		}
	default:
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason: "CrashLoopBackOff", Message: "back-off restarting failed container=" + name,
		}
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{
			ExitCode: 1, Reason: "Error", ContainerID: status.ContainerID,
		}
	}
	return corev1.PodStatus{
		Phase: phase, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}},
		ContainerStatuses: []corev1.ContainerStatus{status},
	}
}
