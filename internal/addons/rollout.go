package addons

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// awaitRollout waits until the release is deployed and its workloads run. The timeout is one
// node's, so it starts again with each agent that has been replaced.
func (s session) awaitRollout(ctx context.Context, goal ciliumGoal) error {
	var replaced int32
	for awaiting := "the rollout"; awaiting != ""; {
		err := s.await(ctx, func(ctx context.Context, k *kube.Client) (string, error) {
			live, err := readCilium(ctx, k)
			if err != nil {
				return "", err
			}
			if !goal.releasedAs(live.newest) {
				return "", errors.New("the Job has finished, but the Helm release cilium is not deployed with the " +
					"spec's version and values")
			}
			if awaiting, err = workloads(ctx, k, goal, live.agents); err != nil {
				return "", err
			}
			agents := live.agents
			current := agents != nil && agents.Status.ObservedGeneration >= agents.Generation
			if current && agents.Status.UpdatedNumberScheduled > replaced {
				replaced = agents.Status.UpdatedNumberScheduled
				return "", nil
			}
			return awaiting, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func workloads(
	ctx context.Context, k *kube.Client, goal ciliumGoal, agents *appsv1.DaemonSet,
) (awaiting string, err error) {
	if agents == nil {
		return "the DaemonSet " + agentsName + " to exist", nil
	}
	if awaiting := daemonSetRollout(agents); awaiting != "" {
		return awaiting, nil
	}
	envoy, err := orNil(k.Typed.AppsV1().DaemonSets(cilium.Namespace).Get(ctx, envoyName, metav1.GetOptions{}))
	if err != nil {
		return "", err
	}
	if envoy != nil && daemonSetRollout(envoy) != "" {
		return daemonSetRollout(envoy), nil
	}
	if goal.values.Text("operator.enabled") == "false" {
		return "", nil
	}
	return operatorRollout(ctx, k)
}

func daemonSetRollout(set *appsv1.DaemonSet) (awaiting string) {
	status := set.Status
	wanted := status.DesiredNumberScheduled
	current := status.ObservedGeneration >= set.Generation
	if current && wanted > 0 && min(status.UpdatedNumberScheduled, status.NumberAvailable) >= wanted {
		return ""
	}
	return fmt.Sprintf("the DaemonSet %s to roll out (%d updated and %d available, of %d)",
		set.Name, status.UpdatedNumberScheduled, status.NumberAvailable, wanted)
}

func operatorRollout(ctx context.Context, k *kube.Client) (awaiting string, err error) {
	operator, err := orNil(k.Typed.AppsV1().Deployments(cilium.Namespace).Get(ctx, operatorName, metav1.GetOptions{}))
	if err != nil || operator == nil {
		return "the Deployment " + operatorName + " to exist", err
	}
	status, wanted := operator.Status, *operator.Spec.Replicas
	current := status.ObservedGeneration >= operator.Generation
	if current && status.Replicas == wanted && min(status.UpdatedReplicas, status.AvailableReplicas) >= wanted {
		return "", nil
	}
	return fmt.Sprintf("the Deployment %s to roll out (%d updated and %d available, of %d)",
		operatorName, status.UpdatedReplicas, status.AvailableReplicas, wanted), nil
}

func restartStep() plan.Step {
	return plan.Step{
		Action: plan.Restart, Target: operatorName, Restart: true,
		Summary: "it looks for the Gateway API CRDs only as it starts",
	}
}

func (p *planner) planRestart() {
	task := driver.ClusterTask(restartStep())
	task.Run = p.in(func(ctx context.Context, in session) error {
		patch := fmt.Appendf(nil,
			`{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":%q}}}}}`,
			time.Now().UTC().Format(time.RFC3339Nano))
		var operator *appsv1.Deployment
		err := in.retry(ctx, func(ctx context.Context, k *kube.Client) (err error) {
			options := metav1.PatchOptions{FieldManager: kube.FieldManager}
			deployments := k.Typed.AppsV1().Deployments(cilium.Namespace)
			operator, err = orNil(deployments.Patch(ctx, operatorName, types.MergePatchType, patch, options))
			return err
		})
		if err == nil && operator != nil {
			err = in.await(ctx, operatorRollout)
		}
		if err != nil {
			return err
		}
		return in.record(ctx, func(all inventories) { delete(all, restartEntry) })
	})
	diagnosing(&task, ciliumWorkload("Deployment", operatorName))
	p.add(task)
}
