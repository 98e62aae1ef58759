package ciliumjob

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apps "k8s.io/client-go/applyconfigurations/apps/v1"
	core "k8s.io/client-go/applyconfigurations/core/v1"
	meta "k8s.io/client-go/applyconfigurations/meta/v1"
)

// checkGatewayClass fails as Helm does on a kind that the cluster lacks.
func (c *cli) checkGatewayClass(ctx context.Context, config values) error {
	wantsClass := fmt.Sprint(config.at("gatewayAPI", "gatewayClass", "create")) == "true"
	if config.at("gatewayAPI", "enabled") != true || !wantsClass {
		return nil
	}
	crds := schema.GroupVersionResource{
		Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
	}
	const name = "gatewayclasses.gateway.networking.k8s.io"
	if _, err := c.kube.Dynamic.Resource(crds).Get(ctx, name, metav1.GetOptions{}); err != nil {
		return errors.New(`no matches for kind "GatewayClass" in version "gateway.networking.k8s.io/v1": ` +
			"ensure CRDs are installed first")
	}
	return nil
}

// applyChart applies the chart's three workloads, which the lab's controllers then roll out.
func (c *cli) applyChart(ctx context.Context, r *release) error {
	labels := map[string]string{"app.kubernetes.io/managed-by": "Helm"}
	annotations := map[string]string{"meta.helm.sh/release-name": r.Name, "meta.helm.sh/release-namespace": r.Namespace}
	options := metav1.ApplyOptions{FieldManager: "cilium", Force: true}
	selector := func(name string) *meta.LabelSelectorApplyConfiguration {
		return meta.LabelSelector().WithMatchLabels(map[string]string{"k8s-app": name})
	}
	for name, template := range map[string]*core.PodTemplateSpecApplyConfiguration{
		"cilium":       r.pods("cilium", r.Config, "rollOutCiliumPods"),
		"cilium-envoy": r.pods("cilium-envoy", r.Config.below("envoy"), "rollOutPods"),
	} {
		set := apps.DaemonSet(name, namespace).WithLabels(labels).WithAnnotations(annotations).
			WithSpec(apps.DaemonSetSpec().WithSelector(selector(name)).WithTemplate(template))
		if _, err := c.kube.Typed.AppsV1().DaemonSets(namespace).Apply(ctx, set, options); err != nil {
			return err
		}
	}
	replicas, set := r.Config.at("operator", "replicas").(float64)
	if !set {
		replicas = 2
	}
	const name = "cilium-operator"
	operator := apps.Deployment(name, namespace).WithLabels(labels).WithAnnotations(annotations).
		WithSpec(apps.DeploymentSpec().WithReplicas(int32(replicas)).WithSelector(selector(name)).
			WithTemplate(r.pods(name, r.Config.below("operator"), "rollOutPods")))
	_, err := c.kube.Typed.AppsV1().Deployments(namespace).Apply(ctx, operator, options)
	return err
}

// pods change with the values only if the component's rollOut switch is on.
func (r *release) pods(name string, component values, rollOut string) *core.PodTemplateSpecApplyConfiguration {
	repository, set := component.at("image", "repository").(string)
	if !set {
		repository = "quay.io/cilium/" + name
	}
	template := core.PodTemplateSpec().WithLabels(map[string]string{"k8s-app": name}).WithSpec(core.PodSpec().
		WithHostNetwork(true).
		WithTolerations(core.Toleration().WithOperator(corev1.TolerationOpExists)).
		WithContainers(core.Container().WithName(name).WithImage(repository + ":v" + r.Chart.Metadata.Version)))
	if component[rollOut] == true {
		config, _ := json.Marshal(r.Config)
		template.WithAnnotations(map[string]string{
			"cilium.io/cilium-configmap-checksum": fmt.Sprintf("%x", sha256.Sum256(config)),
		})
	}
	return template
}

func (v values) below(key string) values {
	inner, _ := v[key].(map[string]any)
	return inner
}
