package addons

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// leftovers are the objects of one inventory that the spec no longer has.
type leftovers struct {
	manifest string
	doomed   []*comparison
	// stale objects are gone, or no longer ours. They only leave the inventory.
	stale []kube.Object
}

// planPrune adds a step for each manifest that has lost objects.
func (p *planner) planPrune(ctx context.Context) error {
	if p.view.Kube == nil {
		return nil
	}
	var all []leftovers
	for _, name := range slices.Sorted(maps.Keys(p.view.Record.Manifests)) {
		// A manifest that is being handed over keeps everything.
		if slices.ContainsFunc(p.sources, func(s *source) bool { return s.Name == name && s.installsOnce() }) {
			continue
		}
		left, err := p.leftoversOf(ctx, name)
		if err != nil {
			return err
		}
		if len(left.doomed) > 0 {
			all = append(all, left)
		}
	}
	// An operator has to outlive its resources, or their finalizers never finish.
	slices.SortStableFunc(all, func(a, b leftovers) int {
		lastA, lastB := a.doomed[len(a.doomed)-1], b.doomed[len(b.doomed)-1]
		return cmp.Or(deletionOrder(a.doomed[0], b.doomed[0]), deletionOrder(lastA, lastB))
	})
	for _, left := range all {
		p.add(p.pruneTask(left))
	}
	return nil
}

func deletionOrder(a, b *comparison) int { return cmp.Compare(stageOf(b.ref), stageOf(a.ref)) }

func (p *planner) leftoversOf(ctx context.Context, name string) (leftovers, error) {
	var found []*comparison
	for _, ref := range slices.Backward(p.view.Record.Manifests[name].Objects) {
		if p.wanted[ref] != nil {
			continue
		}
		target, err := locate(p.view.Kube, named(ref, ""), nil)
		if err != nil {
			return leftovers{}, err
		}
		found = append(found, &comparison{located: target})
	}
	err := inParallel(found, func(c *comparison) (err error) {
		c.live, err = c.get(ctx)
		return err
	})
	if err != nil {
		return leftovers{}, err
	}
	left := leftovers{manifest: name}
	kept := map[string][]string{}
	for _, c := range found {
		if !c.isOurs() {
			left.stale = append(left.stale, c.ref)
		} else if reason := p.spared(c); reason != "" {
			kept[reason] = append(kept[reason], objects.Name(c.ref))
		} else {
			left.doomed = append(left.doomed, c)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(kept)) {
		p.Warn("%s: no longer in the spec, but kept: %s; %s", name, few(kept[reason], ", "), reason)
	}
	slices.SortStableFunc(left.doomed, deletionOrder)
	return left, nil
}

// isOurs is false once somebody has replaced the object, or another tool has taken it over.
func (c *comparison) isOurs() bool {
	return c.live != nil && objects.IsManaged(c.live) && objects.OwnerOf(c.live, nil) == objects.Owner{}
}

// spared says why an object must not be deleted, or "" if it may.
func (p *planner) spared(c *comparison) string {
	inUse := func(uses func(kube.Object) bool) bool {
		return slices.ContainsFunc(slices.Collect(maps.Keys(p.wanted)), uses)
	}
	switch {
	case objects.Is(c.ref, objects.CRD):
		kind := objects.Define(c.live).Kind
		if inUse(func(ref kube.Object) bool { return objects.Is(ref, kind) }) {
			return "the spec still has objects of that kind"
		}
		if !slices.Contains(p.cluster.Prune.CRDs, c.ref.Name) {
			return "to delete a CRD with all of its objects, name it in prune.crds"
		}
	case objects.Is(c.ref, objects.Namespace):
		if inUse(func(ref kube.Object) bool { return ref.Namespace == c.ref.Name }) {
			return "the spec still has objects in it"
		}
		if !slices.Contains(p.cluster.Prune.Namespaces, c.ref.Name) {
			return "to delete a namespace with all that is in it, name it in prune.namespaces"
		}
	case c.ref.Name == gateway.Policy:
		return "this policy guards the CRDs, so it is only ever deleted by hand"
	}
	return ""
}

func (p *planner) pruneTask(left leftovers) driver.Task {
	task := driver.ClusterTask(plan.Step{Action: plan.Prune, Target: left.manifest})
	var before []string
	for _, c := range left.doomed {
		changes := changesOf(c.ref, c.live, nil, p.redactor)
		if stageOf(c.ref) <= stageCRDs {
			changes[0].Note = "deletes every object that it holds"
			task.NeedsPerson = "it deletes " + objects.Name(c.ref) + " with every object that it holds"
		}
		task.Changes = append(task.Changes, changes...)
		before = append(before, objects.Digest(objects.Content(c.live)))
	}
	task.Before = plan.Digest(before...)
	task.Check = p.in(func(ctx context.Context, in session) error {
		return in.retry(ctx, func(ctx context.Context, k *kube.Client) error {
			return inParallel(left.doomed, func(c *comparison) error { return c.stillOurs(ctx, k) })
		})
	})
	task.Run = p.in(func(ctx context.Context, in session) error {
		for stage := stageCustom; stage >= stageNamespaces; stage-- {
			batch := slices.DeleteFunc(slices.Clone(left.doomed), func(c *comparison) bool {
				return stageOf(c.ref) != stage
			})
			if err := in.delete(ctx, batch); err != nil {
				return err
			}
		}
		return in.record(ctx, func(all inventories) {
			all.forget(left.stale, "")
			// If the manifest only lost objects, no other step has recorded it as applied.
			for _, s := range p.sources {
				if inventory, kept := all[s.Name]; kept && s.Name == left.manifest && inventory.Digest != begun {
					all.setDigest(s.Name, p.view.Key(s.digest))
				}
			}
		})
	})
	return task
}

// relocate finds a leftover again: an earlier step may have retired the version that the plan read it in.
func (c *comparison) relocate(k *kube.Client) (located, error) {
	return locate(k, named(c.ref, ""), nil)
}

func (c *comparison) stillOurs(ctx context.Context, k *kube.Client) error {
	target, err := c.relocate(k)
	if err != nil {
		return err
	}
	live, err := target.get(ctx)
	if err != nil || live == nil {
		return err
	}
	if now := (&comparison{live: live}); live.GetUID() != c.live.GetUID() || !now.isOurs() {
		return fmt.Errorf("%s has been replaced or taken over since the plan: plan again", objects.Name(c.ref))
	}
	return nil
}

// delete removes the objects. They leave the inventory only once they are seen gone.
func (s session) delete(ctx context.Context, doomed []*comparison) error {
	if len(doomed) == 0 {
		return nil
	}
	var refs []kube.Object
	for _, c := range doomed {
		refs = append(refs, c.ref)
	}
	err := s.repeat(ctx, func(ctx context.Context, k *kube.Client) (string, error) {
		var remaining []string
		for _, c := range doomed {
			gone, err := c.delete(ctx, k)
			if err != nil {
				return "", fmt.Errorf("delete %s: %w", objects.Name(c.ref), err)
			}
			if !gone {
				remaining = append(remaining, objects.Name(c.ref)+" to be gone")
			}
		}
		return few(remaining, ", "), nil
	})
	if err != nil {
		return err
	}
	return s.record(ctx, func(all inventories) { all.forget(refs, "") })
}

// delete removes the very object that the plan saw, and no other of its name.
func (c *comparison) delete(ctx context.Context, k *kube.Client) (gone bool, err error) {
	target, err := c.relocate(k)
	if err != nil || target.api == nil {
		return true, err
	}
	err = target.api.Delete(ctx, c.ref.Name, metav1.DeleteOptions{
		Preconditions:     metav1.NewUIDPreconditions(string(c.live.GetUID())),
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return false, err
	}
	live, err := target.get(ctx)
	return live == nil || live.GetUID() != c.live.GetUID(), err
}
