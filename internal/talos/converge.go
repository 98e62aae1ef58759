package talos

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/safe"
	"github.com/cosi-project/runtime/pkg/state"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	configres "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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
	active, err := readUndecoded(ctx, c, configres.NamespaceName, configres.MachineConfigType, configres.ActiveID)
	if err != nil || active == nil || active.Metadata().Version().Value() == 1 {
		// In a fresh boot no old kubelet runs, and the clock may have jumped.
		return "", err
	}
	spec, err := readUndecoded(ctx, c, k8s.NamespaceName, k8s.KubeletSpecType, k8s.KubeletID)
	if err != nil || spec == nil || spec.Metadata().Version().Value() == 1 {
		return "", err
	}
	kubelet, err := readService(ctx, c, "kubelet")
	if err != nil {
		return "", err
	}
	restarted := slices.ContainsFunc(kubelet.GetEvents().GetEvents(), func(event *machineapi.ServiceEvent) bool {
		return event.GetState() == "Running" && !strings.HasPrefix(event.GetMsg(), "Health check") &&
			!event.GetTs().AsTime().Before(spec.Metadata().Updated())
	})
	unaffected := spec.Metadata().Updated().Before(active.Metadata().Updated())
	if !restarted && !unaffected || !running(kubelet) || !kubelet.GetHealth().GetHealthy() {
		return "the kubelet to restart on the new config", nil
	}
	return "", nil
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
	if apierrors.IsNotFound(err) {
		return awaiting, nil
	}
	if err != nil {
		return fmt.Sprintf("%s (%v)", awaiting, err), nil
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
	// From 1.14 a pod follows another resource, so its image and the settling have to do.
	if r.booted.version.Minor < 14 {
		config, err := readUndecoded(ctx, c, k8s.ControlPlaneNamespaceName, staticPods[component.Name], component.Name)
		if err != nil {
			return nil, err
		}
		if config != nil {
			inputs[constants.AnnotationStaticPodConfigVersion] = config.Metadata().Version().String()
		}
	}
	files, err := safe.StateGetByID[*k8s.ConfigStatus](ctx, c.COSI, k8s.ConfigStatusStaticPodID)
	if err == nil {
		inputs[constants.AnnotationStaticPodConfigFileVersion] = files.TypedSpec().Version
	} else if !state.IsNotFoundError(err) {
		return nil, failed("read the static pods' files", err)
	}
	secrets, err := safe.StateGetByID[*k8s.SecretsStatus](ctx, c.COSI, k8s.StaticPodSecretsStaticPodID)
	if err == nil {
		inputs[constants.AnnotationStaticPodSecretsVersion] = secrets.TypedSpec().Version
	} else if !state.IsNotFoundError(err) {
		return nil, failed("read the static pods' secrets", err)
	}
	return inputs, nil
}
