package talos

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	configres "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/files"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// staticPods maps a component to the type of resource whose version its static pod carries.
var staticPods = map[string]string{
	k8s.APIServerID:         k8s.APIServerConfigType,
	k8s.ControllerManagerID: k8s.ControllerManagerConfigType,
	k8s.SchedulerID:         k8s.SchedulerConfigType,
}

// converged awaits each component that has yet to restart on the active config. It compares
// the node's own records, so it needs no memory of the change, nor our clock.
func (n *node) converged(ctx context.Context) (awaiting string, _ error) {
	now := &reading{node: n}
	err := n.read(ctx, func(ctx context.Context, c *client.Client) (err error) {
		if err := now.readCondition(ctx, c); err != nil {
			return err
		}
		if awaiting, err = awaitedKubelet(ctx, c); err != nil || awaiting != "" {
			return err
		}
		if now.booted.version.Minor >= 14 {
			awaiting, err = awaitedRuntime(ctx, c)
		}
		for _, component := range talosdoc.Components {
			if staticPods[component.Name] != "" && n.controlPlane() && awaiting == "" && err == nil {
				awaiting, err = now.awaitedPod(ctx, c, component)
			}
		}
		return err
	})
	if err != nil {
		return fmt.Sprintf("%s to answer (%v)", n.Name, err), nil
	}
	return awaiting, nil
}

func awaitedKubelet(ctx context.Context, c *client.Client) (string, error) {
	for _, input := range []resource.Metadata{
		resource.NewMetadata(k8s.NamespaceName, k8s.KubeletSpecType, k8s.KubeletID, resource.VersionUndefined),
		// This one holds its way to the API, the CAs that it trusts and its token.
		resource.NewMetadata(secrets.NamespaceName, secrets.KubeletType, secrets.KubeletID, resource.VersionUndefined),
	} {
		if restarts, err := yetToRestart(ctx, c, "kubelet", input); restarts || err != nil {
			return "the kubelet to restart on the new config", err
		}
	}
	return "", nil
}

// awaitedRuntime is for Talos 1.14 and later, which restart containerd when one of its files changes.
func awaitedRuntime(ctx context.Context, c *client.Client) (string, error) {
	for _, file := range []string{constants.CRIConfig, constants.CRIBaseRuntimeSpec} {
		input := resource.NewMetadata(files.NamespaceName, files.EtcFileStatusType, file, resource.VersionUndefined)
		if restarts, err := yetToRestart(ctx, c, "cri", input); restarts || err != nil {
			return "containerd to restart on the new config", err
		}
	}
	return "", nil
}

// yetToRestart reports whether a service does not yet run well on a resource that has changed since the boot.
func yetToRestart(ctx context.Context, c *client.Client, name string, input resource.Metadata) (bool, error) {
	active, err := readUndecoded(ctx, c, configres.NamespaceName, configres.MachineConfigType, configres.ActiveID)
	if err != nil || active == nil || active.Metadata().Version().Value() == 1 {
		// In a fresh boot no old process runs, and the clock may have jumped.
		return false, err
	}
	spec, err := readUndecoded(ctx, c, input.Namespace(), input.Type(), input.ID())
	if err != nil || spec == nil || spec.Metadata().Version().Value() == 1 {
		return false, err
	}
	service, err := readService(ctx, c, name)
	if err != nil {
		return false, err
	}
	restarted := slices.ContainsFunc(service.GetEvents().GetEvents(), func(event *machineapi.ServiceEvent) bool {
		return event.GetState() == "Running" && !strings.HasPrefix(event.GetMsg(), "Health check") &&
			!event.GetTs().AsTime().Before(spec.Metadata().Updated())
	})
	unaffected := spec.Metadata().Updated().Before(active.Metadata().Updated())
	return !restarted && !unaffected || !running(service) || !service.GetHealth().GetHealthy(), nil
}

func (r *reading) awaitedPod(ctx context.Context, c *client.Client, component talosdoc.Component) (string, error) {
	if r.stored.active.text(component.Disabled) == "true" {
		return "", nil
	}
	inputs, err := r.podInputs(ctx, c, component)
	if err != nil {
		return "", err
	}
	awaiting := fmt.Sprintf("%s on %s to be ready on the new config", component.Name, r.Name)
	pods := r.driver.kube.Typed.CoreV1().Pods(kube.Namespace)
	pod, err := pods.Get(ctx, component.Name+"-"+r.kubeName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return awaiting, nil
	case kube.IsUnreachable(err):
		// The error names whichever address was tried last, and each new wording is a line of progress.
		return awaiting + " (the Kubernetes API does not answer)", nil
	case err != nil:
		return fmt.Sprintf("%s (%v)", awaiting, kube.Cause(err)), nil
	}

	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	image := r.stored.active.text(component.Image)
	onImage := image == "" ||
		slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Image == image })
	for annotation, wanted := range inputs {
		if started, ok := pod.Annotations[annotation]; ok && started != wanted {
			return awaiting, nil
		}
	}
	if ready && onImage {
		return "", nil
	}
	return awaiting, nil
}

// podInputs returns the version of each input of a static pod, by the annotation that says
// which one the pod started with.
func (r *reading) podInputs(
	ctx context.Context, c *client.Client, component talosdoc.Component,
) (map[string]string, error) {
	inputs := map[string]string{}
	config, err := r.podConfig(ctx, c, component.Name)
	if err != nil {
		return nil, err
	}
	if config != nil {
		inputs[constants.AnnotationStaticPodConfigVersion] = config.Metadata().Version().String()
	}
	status, err := safe.StateGetByID[*k8s.ConfigStatus](ctx, c.COSI, k8s.ConfigStatusStaticPodID)
	if err == nil {
		inputs[constants.AnnotationStaticPodConfigFileVersion] = status.TypedSpec().Version
	} else if !state.IsNotFoundError(err) {
		return nil, failed("read the static pods' files", err)
	}
	keys, err := safe.StateGetByID[*k8s.SecretsStatus](ctx, c.COSI, k8s.StaticPodSecretsStaticPodID)
	if err == nil {
		inputs[constants.AnnotationStaticPodSecretsVersion] = keys.TypedSpec().Version
	} else if !state.IsNotFoundError(err) {
		return nil, failed("read the static pods' secrets", err)
	}
	return inputs, nil
}

// finalLag is how long the final config of a static pod is given to follow the plain one.
const finalLag = time.Second

// podConfig returns the resource whose version a static pod carries, or nil. From Talos 1.14 that is a second one,
// which follows the first a moment later, and only if the pod's command changes.
func (r *reading) podConfig(ctx context.Context, c *client.Client, name string) (resource.Resource, error) {
	plain, err := readUndecoded(ctx, c, k8s.ControlPlaneNamespaceName, staticPods[name], name)
	if err != nil || plain == nil || r.booted.version.Minor < 14 {
		return plain, err
	}
	var final resource.Resource
	_ = wait.PollUntilContextTimeout(ctx, finalLag/10, finalLag, true, func(context.Context) (bool, error) {
		final, err = readUndecoded(ctx, c, k8s.ControlPlaneNamespaceName, staticPods[name], "final-"+name)
		return err != nil || final != nil && !final.Metadata().Updated().Before(plain.Metadata().Updated()), nil
	})
	return final, err
}
