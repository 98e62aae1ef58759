package addons

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Compare returns the add-on steps between two revisions of a spec, without the network: a
// remote manifest is compared by its URL and its digest. Either revision may be nil.
func Compare(before, after *clusters.Cluster, r *redact.Redactor) ([]plan.Step, error) {
	before, after = cmp.Or(before, &clusters.Cluster{}), cmp.Or(after, &clusters.Cluster{})
	old, err := outlineOf(before)
	if err != nil {
		return nil, err
	}
	wanted, err := outlineOf(after)
	if err != nil {
		return nil, err
	}
	ciliumSteps, err := compareCilium(before, after, r)
	if err != nil {
		return nil, err
	}
	var builtIn, own, prunes []plan.Step
	for _, s := range wanted.sources {
		step := plan.Step{Action: plan.Apply, Target: s.Name}
		step.Changes = confdiff.Values(s.Name, old.settings[s.Name], wanted.settings[s.Name], r)
		if wanted.sealed[s.Name] != "" && wanted.sealed[s.Name] != old.sealed[s.Name] {
			step.Changes = append(step.Changes, plan.Change{Op: plan.Changed, Path: s.Path, After: plan.Masked, Sensitive: true})
		}
		// A query is not shown, and may still choose another file.
		if was := old.urls[s.Name]; was != s.URL && download.Display(was) == download.Display(s.URL) {
			step.Changes = append(step.Changes, plan.Change{Op: plan.Changed, Path: s.Name + ".url", After: plan.Masked, Sensitive: true})
		}
		for _, object := range s.wanted {
			step.Changes = append(step.Changes, changesOf(objects.Ref(object), old.objects[objects.Ref(object)], object, r)...)
		}
		switch {
		case len(step.Changes) == 0:
		case s.builtIn():
			builtIn = append(builtIn, step)
		default:
			own = append(own, step)
		}
	}
	for _, s := range old.sources {
		if changes := wanted.lost(s, after.Prune); len(changes) > 0 {
			prunes = append(prunes, plan.Step{Action: plan.Prune, Target: s.Name, Changes: changes})
		}
	}
	steps := slices.Concat(builtIn, ciliumSteps, own, prunes)
	for _, step := range steps {
		for i := range step.Changes {
			step.Changes[i].Path = r.Text(step.Changes[i].Path)
		}
	}
	return steps, nil
}

// Risks returns what a live plan would block on, as far as two revisions of a spec tell.
func Risks(before, after *clusters.Cluster) (warnings []string) {
	if before == nil || after == nil {
		return nil
	}
	if before.Cilium != nil && after.Cilium != nil && after.Cilium.Sync != clusters.Bootstrap {
		if skip := cilium.Skip(version.MustParse(before.Cilium.Version), version.MustParse(after.Cilium.Version)); skip != "" {
			warnings = append(warnings, skip)
		}
	}
	if before.GatewayAPI != nil && after.GatewayAPI != nil {
		old, known := gateway.Named(before.GatewayAPI)
		if wanted, ok := gateway.Named(after.GatewayAPI); ok && known && wanted.Version.Compare(old.Version) < 0 {
			warnings = append(warnings, fmt.Sprintf("Gateway API %s to %s is a downgrade, which a plan blocks", old.Version, wanted.Version))
		}
	}
	return warnings
}

// specOutline is what a spec says of its manifests.
type specOutline struct {
	sources  []*source
	settings map[string]map[string]any
	urls     map[string]string
	// objects holds those of the manifests in the repository.
	objects map[kube.Object]*unstructured.Unstructured
	// sealed holds a digest of each encrypted manifest, of whose objects nothing is known.
	sealed map[string]string
}

func outlineOf(c *clusters.Cluster) (o specOutline, err error) {
	o = specOutline{
		settings: map[string]map[string]any{}, urls: map[string]string{},
		objects: map[kube.Object]*unstructured.Unstructured{}, sealed: map[string]string{},
	}
	if o.sources, err = sourcesOf(c); err != nil {
		return o, err
	}
	for _, s := range o.sources {
		settings := map[string]any{}
		o.settings[s.Name] = settings
		if s.installsOnce() {
			settings["sync"] = string(s.Sync)
		}
		if s.isGateway() {
			settings["version"] = c.GatewayAPI.Version
		}
		if digest := cmp.Or(s.SHA256, c.Lock[s.URL]); digest != "" {
			settings["sha256"] = digest
		}
		if s.URL != "" {
			settings["url"], o.urls[s.Name] = download.Display(s.URL), s.URL
			continue
		}
		if s.Sealed {
			o.sealed[s.Name] = driver.Digest(string(s.Content))
			continue
		}
		if err := s.parse(s.Content); err != nil {
			return o, err
		}
		for _, object := range s.wanted {
			o.objects[objects.Ref(object)] = object
		}
	}
	return o, nil
}

// lost returns the deletions that follow from an earlier revision's source.
func (o specOutline) lost(old *source, prune clusters.Prune) (changes []plan.Change) {
	now, stays := o.settings[old.Name]
	if old.installsOnce() || now["sync"] != nil || now["url"] != nil || o.sealed[old.Name] != "" {
		return nil
	}
	if (old.URL != "" || old.Sealed) && !stays {
		return []plan.Change{{Op: plan.Removed, Path: old.Name, Before: cmp.Or(old.Path, download.Display(old.URL)),
			Note: "its objects are deleted, but for CRDs and namespaces"}}
	}
	for _, object := range old.wanted {
		ref := objects.Ref(object)
		spared := (objects.Is(ref, objects.CRD) && !slices.Contains(prune.CRDs, ref.Name)) ||
			(objects.Is(ref, objects.Namespace) && !slices.Contains(prune.Namespaces, ref.Name))
		if o.objects[ref] == nil && !spared {
			changes = append(changes, changesOf(ref, object, nil, nil)...)
		}
	}
	return changes
}

func compareCilium(before, after *clusters.Cluster, r *redact.Redactor) (steps []plan.Step, err error) {
	if after.Cilium == nil || (before.Cilium != nil && after.Cilium.Sync == clusters.Bootstrap) {
		return nil, nil
	}
	goal, err := goalOf(after)
	if err != nil {
		return nil, err
	}
	if before.Cilium == nil {
		return []plan.Step{ciliumStep(nil, goal, r)}, nil
	}
	old, err := goalOf(before)
	if err != nil {
		return nil, err
	}
	if step := ciliumStep(&cilium.Release{Version: old.version, Values: old.values}, goal, r); len(step.Changes) > 0 {
		steps = append(steps, step)
	}
	if after.GatewayAPI != nil && (before.GatewayAPI == nil || gateway.URL(before.GatewayAPI) != gateway.URL(after.GatewayAPI)) {
		steps = append(steps, restartStep())
	}
	return steps, nil
}

// ciliumStep shows the version and the changed values, by key. running is nil before the first install.
func ciliumStep(running *cilium.Release, goal ciliumGoal, r *redact.Redactor) plan.Step {
	chart := cilium.Chart(goal.version)
	step := plan.Step{Action: plan.Upgrade, Target: ciliumName, Summary: "Cilium " + chart}
	old := cilium.Values{}
	switch {
	case running == nil:
		step.Action = plan.Install
		step.Changes = []plan.Change{{Op: plan.Added, Path: "cilium.version", After: chart}}
	case running.Version != goal.version:
		step.Summary = fmt.Sprintf("Cilium %s to %s", cilium.Chart(running.Version), chart)
		step.Changes = []plan.Change{{Op: plan.Changed, Path: "cilium.version", Before: cilium.Chart(running.Version), After: chart}}
		fallthrough
	default:
		old = running.Values
	}
	step.Changes = append(step.Changes, confdiff.Values("cilium.values", map[string]any(old), map[string]any(goal.values), r)...)
	return step
}
