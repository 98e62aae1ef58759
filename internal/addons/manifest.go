package addons

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// handedOver reports whether a source has been installed once, and is no longer even downloaded.
func (p *planner) handedOver(s *source) bool {
	return s.installsOnce() && p.view.Record.Manifests[s.Name].Digest == handsOff
}

// planManifest adds a source's step, unless it is in sync, inventoried and was seen ready.
// owesRestart is true when Cilium's operator has to restart after it.
func (p *planner) planManifest(s *source, owesRestart bool) {
	if s.installsOnce() {
		p.planOnce(s)
		return
	}
	inventory := p.view.Record.Manifests[s.Name]
	inventoried := setOf(inventory.Objects)
	digest := p.view.Key(s.digest)
	step := plan.Step{Action: plan.Apply, Target: s.Name, Summary: p.summary(s)}
	var writes []*comparison
	for _, c := range s.compared {
		switch {
		case c.live == nil && objects.Expires(c.want) && inventory.Digest == digest:
			continue
		case c.differs():
			step.Changes = append(step.Changes, c.changes...)
			deleted := c.live == nil && inventory.Digest != begun && !objects.Expires(c.want)
			step.Drift = step.Drift || c.edited || (inventoried[c.ref] && (deleted || inventory.Digest == digest))
		case !objects.IsManaged(c.live) || !inventoried[c.ref]:
			step.Changes = append(step.Changes, plan.Change{
				Op: plan.Changed, Path: objects.Name(c.ref), Before: "not in this manifest's inventory",
				After: "adopted as it is",
			})
		case p.owner(c) == objects.Owner{}:
			continue
		}
		writes = append(writes, c)
	}
	p.checkOwners(s)
	p.checkStoredVersions(s)
	p.checkRefusals(s, writes)
	if len(writes) == 0 {
		// An earlier run may have been killed, or have failed, while it waited.
		if inventory.Digest != begun {
			return
		}
		step.Summary = "wait until its objects are ready"
	}
	p.addManifest(s, step, writes, func(ctx context.Context, in session) error {
		err := in.record(ctx, func(all inventories) {
			all.setDigest(s.Name, begun)
			p.noteDownload(all, s)
			if owesRestart && s.isGateway() {
				all.setDigest(restartEntry, begun)
			}
		})
		if err != nil {
			return err
		}
		writer := writer{session: in, inventory: s.Name}
		if err := writer.sync(ctx, wants(writes), s); err != nil {
			return err
		}
		return in.record(ctx, func(all inventories) { all.setDigest(s.Name, digest) })
	})
}

// planOnce plans "sync: bootstrap": it creates what is missing, once, and gives up whatever we managed.
func (p *planner) planOnce(s *source) {
	var missing []*comparison
	ours, theirs := false, false
	for _, c := range s.compared {
		_, inventoried := p.inventoried[c.ref]
		ours = ours || inventoried
		if c.live == nil {
			missing = append(missing, c)
		} else if !objects.Is(c.ref, objects.Namespace) && p.owner(c) != (objects.Owner{}) {
			theirs = true
		}
	}
	if theirs {
		missing = nil
	}
	if len(missing) == 0 && !ours && p.view.Record.Manifests[s.Name].Digest != begun {
		return
	}
	step := plan.Step{Action: plan.Apply, Target: s.Name, Summary: "install once, then hands off"}
	awaited := s
	if len(missing) == 0 && ours {
		step.Summary, awaited = "hand over: no longer synced or pruned", &source{}
		step.Changes = []plan.Change{{Op: plan.Changed, Path: "sync", Before: "managed", After: "bootstrap"}}
	}
	for _, c := range missing {
		step.Changes = append(step.Changes, c.changes...)
	}
	p.checkRefusals(s, missing)
	p.addManifest(s, step, missing, func(ctx context.Context, in session) error {
		err := in.record(ctx, func(all inventories) {
			all.forget(refsOf(s.compared), "")
			all[s.Name] = kube.Inventory{Digest: begun}
			p.noteDownload(all, s)
		})
		if err != nil {
			return err
		}
		if err := (writer{session: in}).sync(ctx, wants(missing), awaited); err != nil {
			return err
		}
		return in.record(ctx, func(all inventories) { all.setDigest(s.Name, handsOff) })
	})
}

func (p *planner) addManifest(
	s *source, step plan.Step, writes []*comparison, run func(context.Context, session) error,
) {
	task := driver.ClusterTask(step)
	task.Before, task.After, task.Run = contentDigest(writes), s.digest, p.in(run)
	diagnosing(&task, s.wanted...)
	for _, c := range writes {
		task.Losses = append(task.Losses, c.losses...)
	}
	if len(writes) > 0 {
		task.NeedsPerson = p.unreviewed(s)
	}
	task.Check = p.in(func(ctx context.Context, in session) error {
		return in.retry(ctx, func(ctx context.Context, k *kube.Client) error {
			return inParallel(writes, func(c *comparison) error { return p.unmoved(ctx, k, c) })
		})
	})
	p.add(task)
}

// unmoved fails if applying would overwrite something that the plan did not show. It minds only
// the fields that the manifest sets, as an earlier step may have had the others defaulted.
func (p *planner) unmoved(ctx context.Context, k *kube.Client, planned *comparison) (err error) {
	now := &comparison{located: planned.located, source: planned.source}
	if !now.served && !p.view.Founding {
		// An earlier step may have brought the kind, and its operator the object.
		if now.located, err = locate(k, planned.want, nil); err != nil {
			return err
		}
	}
	if now.live, err = now.get(ctx); err != nil || now.live == nil {
		return err
	}
	live := now.live
	if owner := p.owner(now); owner != (objects.Owner{}) && owner != p.owner(planned) {
		return fmt.Errorf("%s has come to belong to %s since the plan: plan again", objects.Name(now.ref), owner)
	}
	digest := func(object *unstructured.Unstructured) string {
		return objects.Digest(objects.Content(now.concerned(object)))
	}
	if planned.live != nil && planned.refused == nil && digest(live) != digest(planned.live) {
		return fmt.Errorf("%s has changed since the plan: plan again", objects.Name(now.ref))
	}
	if planned.live != nil && live.GetResourceVersion() == planned.live.GetResourceVersion() {
		return nil
	}
	if err := p.judge(ctx, now); err != nil {
		return err
	}
	return unplanned(now.losses, planned.losses)
}

func (p *planner) summary(s *source) string {
	if !s.isGateway() {
		return ""
	}
	wanted, _ := gateway.Newest(s.wanted)
	var live []*unstructured.Unstructured
	for _, c := range s.compared {
		live = append(live, c.live)
	}
	if installed, ok := gateway.Newest(live); ok && installed != wanted {
		return fmt.Sprintf("Gateway API %s to %s", installed, wanted)
	}
	return "Gateway API " + wanted.String()
}

func wants(compared []*comparison) []*unstructured.Unstructured {
	wanted := make([]*unstructured.Unstructured, len(compared))
	for i, c := range compared {
		wanted[i] = c.want
	}
	return wanted
}

// changesCRDs reports whether the source adds or changes a CRD.
func (s *source) changesCRDs() bool {
	return slices.ContainsFunc(s.compared, func(c *comparison) bool {
		return c.differs() && objects.Is(c.ref, objects.CRD)
	})
}
