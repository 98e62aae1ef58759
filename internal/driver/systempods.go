package driver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// publishedCA is the ConfigMap from which pods get the CA of the API servers.
	publishedCA  = "kube-root-ca.crt"
	caAnnotation = "gitopsctl/kubernetes-ca"
)

// SystemPodsTask restarts the pods that the cluster itself needs, once the API servers have a new CA: a pod reads it
// only when it starts. Those are kube-system's, and the DaemonSets on the hosts' network, as a CNI is in any namespace.
// Each workload restarts once for a CA, however often the task runs.
func SystemPodsTask(ca string, timeout time.Duration) Task {
	task := ClusterTask(plan.Step{
		Action: plan.Rotate, Target: "system-pods",
		Summary: "restart the CNI, kube-proxy, CoreDNS and the rest of kube-system, which hold the old Kubernetes CA",
	})
	task.After = plan.Digest(ca)
	task.Prepare = func(ctx context.Context, run Run) error {
		return run.Await(ctx, timeout, OverKube(run.Kube, func(ctx context.Context, c *kube.Client) (string, error) {
			return awaitedCA(ctx, c, ca)
		}))
	}
	task.Run = func(ctx context.Context, run Run) error {
		restart := func(ctx context.Context, c *kube.Client) error { return restartSystemPods(ctx, c, task.After[:16]) }
		if err := Persist(ctx, run, restart); err != nil {
			return err
		}
		// A workload that was broken before must not hold a cluster between two CAs. The gates still need Ready Nodes.
		if err := run.Await(ctx, timeout, OverKube(run.Kube, awaitedSystemPods)); err != nil && ctx.Err() == nil {
			run.Say("going on, though not all of them have restarted: " + err.Error())
		}
		return context.Cause(ctx)
	}
	return task
}

func awaitedCA(ctx context.Context, c *kube.Client, ca string) (string, error) {
	published, err := c.Typed.CoreV1().ConfigMaps(kube.Namespace).Get(ctx, publishedCA, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return "", nil
	case err == nil && !strings.Contains(published.Data["ca.crt"], strings.TrimSpace(ca)):
		return "the controller manager to publish the new CA", nil
	}
	return "", err
}

func listSystemWorkloads(ctx context.Context, c *kube.Client) ([]appsv1.DaemonSet, []appsv1.Deployment, error) {
	sets, err := c.Typed.AppsV1().DaemonSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	deployments, err := c.Typed.AppsV1().Deployments(kube.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	return slices.DeleteFunc(sets.Items, func(set appsv1.DaemonSet) bool {
		return set.Namespace != kube.Namespace && !set.Spec.Template.Spec.HostNetwork
	}), deployments.Items, nil
}

func restartSystemPods(ctx context.Context, c *kube.Client, digest string) error {
	sets, deployments, err := listSystemWorkloads(ctx, c)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"annotations":{%q:%q}}}}}`, caAnnotation, digest)
	apps, options := c.Typed.AppsV1(), metav1.PatchOptions{FieldManager: kube.FieldManager}
	for _, set := range sets {
		_, err := apps.DaemonSets(set.Namespace).Patch(ctx, set.Name, types.MergePatchType, patch, options)
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("restart DaemonSet %s: %w", set.Name, err)
		}
	}
	for _, deployment := range deployments {
		_, err := apps.Deployments(kube.Namespace).Patch(ctx, deployment.Name, types.MergePatchType, patch, options)
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("restart Deployment %s: %w", deployment.Name, err)
		}
	}
	return nil
}

func awaitedSystemPods(ctx context.Context, c *kube.Client) (string, error) {
	sets, deployments, err := listSystemWorkloads(ctx, c)
	for _, set := range sets {
		if s := set.Status; s.ObservedGeneration < set.Generation ||
			min(s.UpdatedNumberScheduled, s.NumberAvailable) < s.DesiredNumberScheduled {
			return "DaemonSet " + set.Name + " to restart", nil
		}
	}
	for _, deployment := range deployments {
		if s := deployment.Status; s.ObservedGeneration < deployment.Generation ||
			min(s.UpdatedReplicas, s.AvailableReplicas) < s.Replicas {
			return "Deployment " + deployment.Name + " to restart", nil
		}
	}
	return "", err
}
