package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

const (
	markAnnotation = "gitopsctl/step"
	markVersion    = 1
)

// Mark sits on a Node from before a step's first write until the step is seen done, so that
// a new plan can finish what a killed run began. Its digests are keyed.
type Mark struct {
	Version int    `json:"version"`
	Action  string `json:"action"`
	// Boot is the boot that a disruptive step started from.
	Boot string `json:"boot,omitempty"`
	// Before and After are the node's config around the step.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
	// Staged lists the configs that we may have left waiting for a reboot.
	Staged []string `json:"staged,omitempty"`
	// Trial is a config that the node drops again by TrialUntil, unless it is confirmed.
	Trial      string    `json:"trial,omitempty"`
	TrialUntil time.Time `json:"trialUntil,omitzero"`
	// Sent is when the request that takes the node down was about to be sent.
	Sent time.Time `json:"sent,omitzero"`
	// Undoing is when the step, having failed, began to be undone.
	Undoing time.Time `json:"undoing,omitzero"`
	// Cordoned is true when the cordon is ours to lift.
	Cordoned bool `json:"cordoned,omitempty"`
}

// MarkOf returns the mark on a Node, if there is one.
func MarkOf(node *corev1.Node) (mark Mark, found bool, err error) {
	text, found := node.Annotations[markAnnotation]
	if !found {
		return mark, false, nil
	}
	if err := DecodeStored([]byte(text), markVersion, &mark); err != nil {
		return mark, true, fmt.Errorf("annotation %s on Node %s: %w", markAnnotation, node.Name, err)
	}
	return mark, true, nil
}

// Mark sets or changes a Node's mark.
func (c *Client) Mark(ctx context.Context, name string, change func(*Mark)) error {
	return c.changeNode(ctx, name, func(_ *corev1.Node, mark *Mark) bool {
		change(mark)
		return true
	})
}

// Remark changes a Node's mark, if it has one.
func (c *Client) Remark(ctx context.Context, name string, change func(*Mark)) error {
	return c.changeNode(ctx, name, func(_ *corev1.Node, mark *Mark) bool {
		change(mark)
		return mark.Action != ""
	})
}

// Cordon cordons a Node and says so in its mark, in one write. Another's cordon stays theirs.
func (c *Client) Cordon(ctx context.Context, name string) error {
	return c.changeNode(ctx, name, func(node *corev1.Node, mark *Mark) bool {
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable, mark.Cordoned = true, true
		}
		return true
	})
}

// Uncordon lifts our cordon from a node that is healthy again, and keeps the mark.
func (c *Client) Uncordon(ctx context.Context, name string) error {
	return c.changeNode(ctx, name, func(node *corev1.Node, mark *Mark) bool {
		uncordon(node, mark)
		mark.Undoing = time.Time{}
		return mark.Action != ""
	})
}

// Unmark lifts our cordon and removes the mark, in one write.
func (c *Client) Unmark(ctx context.Context, name string) error {
	return c.changeNode(ctx, name, func(node *corev1.Node, mark *Mark) bool {
		uncordon(node, mark)
		return false
	})
}

func uncordon(node *corev1.Node, mark *Mark) {
	if mark.Cordoned {
		node.Spec.Unschedulable, mark.Cordoned = false, false
	}
}

// changeNode does nothing without a Node: a machine that never registered must stay mendable.
func (c *Client) changeNode(ctx context.Context, name string, change func(*corev1.Node, *Mark) (keep bool)) error {
	nodes := c.Typed.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := nodes.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		mark, _, err := MarkOf(node)
		if err != nil {
			return err
		}
		delete(node.Annotations, markAnnotation)
		if change(node, &mark) {
			mark.Version = markVersion
			text, err := json.Marshal(mark)
			if err != nil {
				return err
			}
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, markAnnotation, string(text))
		}
		_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
