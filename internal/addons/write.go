package addons

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
)

// schemaLag is how long an API server may go on judging by a CRD's previous schema.
const schemaLag = 5 * time.Second

// The stages of applying. Deleting goes through them backwards.
const (
	stageNamespaces = iota
	stageCRDs
	stageBuiltIn
	// A webhook that came before its own Deployment could refuse that Deployment.
	stageWebhooks
	stageCustom
)

func stageOf(ref kube.Object) int {
	switch {
	case objects.Is(ref, objects.Namespace):
		return stageNamespaces
	case objects.Is(ref, objects.CRD):
		return stageCRDs
	case isCustom(ref):
		return stageCustom
	case strings.HasSuffix(ref.Kind, "WebhookConfiguration"):
		return stageWebhooks
	}
	return stageBuiltIn
}

// writer applies objects, server-side.
type writer struct {
	session
	// adopt makes the objects ours alone.
	adopt bool
	// before changes the inventories ahead of each write. It may be nil.
	before func(inventories, []kube.Object)
}

// sync applies the objects, and awaits all that the source has.
func (w writer) sync(ctx context.Context, wanted []*unstructured.Unstructured, s *source) error {
	stage := func(object *unstructured.Unstructured) int { return stageOf(objects.Ref(object)) }
	wanted = slices.Clone(wanted)
	slices.SortStableFunc(wanted, func(a, b *unstructured.Unstructured) int { return cmp.Compare(stage(a), stage(b)) })
	definitions := 0
	for definitions < len(wanted) && stage(wanted[definitions]) <= stageCRDs {
		definitions++
	}
	if err := w.applyAll(ctx, wanted[:definitions]); err != nil {
		return err
	}
	if err := w.awaitReady(ctx, wanted[:definitions]); err != nil {
		return err
	}
	if err := w.applyAll(ctx, wanted[definitions:]); err != nil {
		return err
	}
	if err := w.awaitReady(ctx, slices.Concat(wanted[definitions:], s.wanted)); err != nil {
		return err
	}
	return w.awaitNamed(ctx, s.WaitFor)
}

// applyAll goes over the objects until all are applied. One that has to wait, for its CRD, its
// namespace or a webhook, holds up no other: that may be the one that it waits for.
func (w writer) applyAll(ctx context.Context, pending []*unstructured.Unstructured) error {
	if len(pending) == 0 {
		return nil
	}
	started := time.Now()
	return w.repeat(ctx, func(ctx context.Context, k *kube.Client) (awaiting string, err error) {
		targets, err := w.enter(ctx, k, pending)
		if err != nil {
			return "", err
		}
		var again []*unstructured.Unstructured
		for _, target := range targets {
			switch err := w.apply(ctx, target); {
			case err == nil:
			case kube.IsOutage(err), kube.IsWebhookDown(err), apierrors.IsNotFound(err), errors.Is(err, errNotServed),
				isCustom(target.ref) && time.Since(started) < schemaLag:
				again = append(again, target.want)
				awaiting = cmp.Or(awaiting, "the API server to take "+refusal(target.ref, err))
			default:
				return "", errors.New("the API server refuses " + refusal(target.ref, err))
			}
		}
		pending = again
		return awaiting, nil
	})
}

// enter locates the objects and, before any is written, puts those that can be in the inventory.
func (w writer) enter(ctx context.Context, k *kube.Client, wanted []*unstructured.Unstructured) ([]located, error) {
	k.Mapper.Reset()
	targets := make([]located, len(wanted))
	var refs []kube.Object
	for i, object := range wanted {
		var err error
		if targets[i], err = locate(k, object, nil); err != nil {
			return nil, err
		}
		if targets[i].served {
			refs = append(refs, targets[i].ref)
		}
	}
	if w.before == nil {
		return targets, nil
	}
	return targets, updateInventories(ctx, k, func(all inventories) { w.before(all, refs) })
}

func (w writer) apply(ctx context.Context, target located) error {
	if !target.served {
		return errNotServed
	}
	object := withOwnMetadata(target.want)
	if w.adopt {
		annotations := map[string]string{objects.Managed: "true"}
		maps.Copy(annotations, object.GetAnnotations())
		object.SetAnnotations(annotations)
	}
	options := metav1.ApplyOptions{FieldManager: kube.FieldManager, Force: true}
	live, err := target.api.Apply(ctx, target.ref.Name, object, options)
	if err != nil || !w.adopt {
		return err
	}
	return takeOver(ctx, target, live)
}

// takeOver removes the claims of those who applied the object before us. Their fields stay.
func takeOver(ctx context.Context, target located, live *unstructured.Unstructured) error {
	entries := live.GetManagedFields()
	kept := slices.DeleteFunc(slices.Clone(entries), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && objects.IsFormerManager(entry.Manager)
	})
	claims := func(have, want map[string]string) map[string]*string {
		remove := map[string]*string{}
		for _, key := range objects.OwnerKeys() {
			if have[key] != want[key] {
				remove[key] = nil
			}
		}
		return remove
	}
	labels := claims(live.GetLabels(), target.want.GetLabels())
	annotations := claims(live.GetAnnotations(), target.want.GetAnnotations())
	if len(kept) == len(entries) && len(labels)+len(annotations) == 0 {
		return nil
	}
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{
		"resourceVersion": live.GetResourceVersion(), "managedFields": kept, "labels": labels,
		"annotations": annotations,
	}})
	if err != nil {
		return fmt.Errorf("take over %s: %w", objects.Name(target.ref), err)
	}
	options := metav1.PatchOptions{FieldManager: kube.FieldManager}
	_, err = target.api.Patch(ctx, target.ref.Name, types.MergePatchType, patch, options)
	return err
}
