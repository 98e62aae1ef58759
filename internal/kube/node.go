package kube

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubectl/pkg/drain"
)

// Nodes lists the Node objects by name.
func (c *Client) Nodes(ctx context.Context) (map[string]*corev1.Node, error) {
	list, err := c.Typed.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	nodes := make(map[string]*corev1.Node, len(list.Items))
	for i := range list.Items {
		nodes[list.Items[i].Name] = &list.Items[i]
	}
	return nodes, nil
}

// DeleteNode deletes a Node object, if it is still there.
func (c *Client) DeleteNode(ctx context.Context, name string) error {
	err := c.Typed.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// NodeReady reports whether the Node's Ready condition is true.
func NodeReady(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}

// Evict asks the pods of a cordoned node to leave, and describes those that are still there.
// It is one round of a drain, so that the caller's deadline and API outages need no care here.
// PodDisruptionBudgets are honoured: a pod is never deleted outright.
func (c *Client) Evict(ctx context.Context, name string) (remaining string, err error) {
	helper := &drain.Helper{
		Ctx:                 ctx,
		Client:              c.Typed,
		Force:               true,
		GracePeriodSeconds:  -1,
		IgnoreAllDaemonSets: true,
		DeleteEmptyDirData:  true,
		Out:                 io.Discard,
		ErrOut:              io.Discard,
	}
	list, errs := helper.GetPodsForDeletion(name)
	if len(errs) > 0 {
		return "", errs[0]
	}
	var blocked, leaving []string
	for _, pod := range list.Pods() {
		id := "pod " + pod.Namespace + "/" + pod.Name
		if pod.DeletionTimestamp != nil {
			// The deletion timestamp is the end of the grace period. A dead kubelet confirms nothing.
			if time.Since(pod.DeletionTimestamp.Time) < time.Minute {
				leaving = append(leaving, id+" to stop")
			}
			continue
		}
		switch err := helper.EvictPod(pod, policyv1.SchemeGroupVersion); {
		case err == nil:
			leaving = append(leaving, id+" to stop")
		case apierrors.IsTooManyRequests(err):
			blocked = append(blocked, id+", whose PodDisruptionBudget forbids its eviction")
		case !apierrors.IsNotFound(err):
			blocked = append(blocked, fmt.Sprintf("%s, which cannot be evicted (%v)", id, err))
		}
	}
	const shown = 3
	pods := append(blocked, leaving...)
	if len(pods) > shown {
		pods = append(pods[:shown], fmt.Sprintf("%d more pods", len(pods)-shown))
	}
	return strings.Join(pods, "; "), nil
}
