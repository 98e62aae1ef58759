package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/machineconfig"
	"github.com/gitopsctl/gitopsctl/manifests"
)

// Compare plans the way from one revision of a fleet to another, for each of the named folders.
// It gives the planner the nodes as base would have left them, so it needs no keys and no network,
// and is safe on a tree that nobody has reviewed. Its plans have no ID, and cannot be applied.
//
// A cluster may be missing from either tree. The error holds the problems of head; those of base
// are only a warning.
func Compare(base, head fs.FS, folders []string) ([]*Plan, error) {
	inBase, err := clusters.List(base)
	if err != nil {
		return nil, err
	}
	inHead, err := clusters.List(head)
	if err != nil {
		return nil, err
	}

	plans, failures := make([]*Plan, len(folders)), make([]error, len(folders))
	var group parallel.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, folder := range folders {
		compareFolder := func() (err error) {
			var before, after revision
			var sides parallel.Group
			if slices.Contains(inBase, folder) {
				sides.Go(func() { before = readRevision(base, folder) })
			}
			if slices.Contains(inHead, folder) {
				after = readRevision(head, folder)
			}
			sides.Wait()
			plans[i], err = compare(folder, before, after)
			return err
		}
		group.Go(func() { failures[i] = parallel.Try(compareFolder) })
	}
	group.Wait()
	if err := errors.Join(failures...); err != nil {
		return nil, report.Once(err)
	}
	return plans, nil
}

// revision is one side of a comparison. It has no spec if the cluster is missing there, or not valid.
type revision struct {
	spec     *clusters.Cluster
	rendered *machineconfig.Rendered
	warnings clusters.Problems
	err      error
}

func readRevision(tree fs.FS, folder string) revision {
	spec, err := clusters.Load(tree, folder, clusters.Options{Offline: true})
	if err != nil {
		return revision{err: err}
	}
	rendered, err := machineconfig.Render(spec)
	if err != nil {
		return revision{err: err}
	}
	warnings, err := manifests.Validate(spec)
	if err != nil {
		return revision{err: err}
	}
	return revision{spec: spec, rendered: rendered, warnings: slices.Concat(spec.Warnings, rendered.Warnings, warnings)}
}

func (r revision) nodes() []clusters.Node {
	if r.spec == nil {
		return nil
	}
	return r.spec.Nodes
}

func (r revision) sensitive() []string {
	if r.spec == nil {
		return nil
	}
	return r.spec.Sensitive
}

func compare(folder string, before, after revision) (*Plan, error) {
	if after.err != nil {
		return nil, after.err
	}
	redactor := redact.New(slices.Concat(before.sensitive(), after.sensitive())...)
	d := &draft{plan: &Plan{Name: folder}}
	switch {
	case after.spec == nil:
		if before.spec != nil {
			d.Warn("the cluster leaves the fleet; its machines keep running, unmanaged")
			d.forgetNodes(before.nodes())
		}
	case before.spec != nil && (before.spec.Talos == nil) != (after.spec.Talos == nil):
		d.Block(plan.Blocker{
			Name: "distribution", Final: true,
			Message: "a cluster cannot change between Talos and K3s", Hint: "add a new cluster instead",
		})
	default:
		var err error
		if d, err = draftBetween(before, after, redactor); err != nil {
			return nil, redactor.Error(fmt.Errorf("%s: %w", folder, err))
		}
	}
	return d.publish(redactor), nil
}

func draftAssuming(before, after revision, redactor *redact.Redactor) (*draft, error) {
	s, err := assume(before, after, redactor)
	if err != nil {
		return nil, err
	}
	addOns := addons.Between(before.spec, after.spec, redactor)
	// Whether a new cluster may be founded is for its apply to say.
	return newDraft(context.Background(), after.spec, s, addOns, Request{Bootstrap: true})
}

func draftBetween(before, after revision, redactor *redact.Redactor) (*draft, error) {
	d, err := draftAssuming(before, after, redactor)
	if err == nil {
		err = d.noteHeldBack(before, after, redactor)
	}
	if err != nil {
		return nil, err
	}
	// An assumed health must not be shown as a fact.
	d.plan.Nodes = nil

	switch {
	case before.err != nil:
		first, _, _ := strings.Cut(before.err.Error(), "\n")
		d.Warn("the base revision is not valid, so everything shows as new: %s", first)
	case before.spec == nil:
		d.Warn("the cluster is new")
	default:
		d.noteNodes(before.spec.Nodes)
		d.warnOfSettings(before.spec, redactor)
	}
	warned := map[[2]string]bool{}
	for _, old := range before.warnings {
		warned[[2]string{old.File, old.Message}] = true
	}
	d.warnOfSpec(slices.DeleteFunc(after.warnings, func(now clusters.Problem) bool {
		return warned[[2]string{now.File, now.Message}]
	}))
	return d, nil
}

// noteNodes says what only two revisions tell of the nodes.
func (d *draft) noteNodes(before []clusters.Node) {
	formers, stays := matchMachines(before, d.cluster.Nodes), map[string]bool{}
	for _, n := range d.nodes {
		i, existed := formers[n.Name]
		if !existed {
			continue
		}
		old := before[i]
		stays[old.Name] = true
		if old.Name != n.Name {
			d.Warn("the machine at %s was %s, and is now %s", old.Address, old.Name, n.Name)
		}
		if old.Address != n.Address {
			d.Warn("%s is now reached at %s, no longer at %s", n.Name, n.Address, old.Address)
		}
		switch {
		case n.State == clusters.Paused && old.State != clusters.Paused:
			d.Warn("%s is paused, and takes no change until it is present again", n.Name)
		case n.State == clusters.Present && old.State == clusters.Paused:
			d.Warn("%s is no longer paused, and catches up with what it has missed", n.Name)
		}
	}
	d.forgetNodes(slices.DeleteFunc(slices.Clone(before), func(n clusters.Node) bool { return stays[n.Name] }))
}

// noteHeldBack names what the revision changes on paused nodes. No step shows it, and the commit
// that ends the pause will not either, so this is the only review that it gets offline.
func (d *draft) noteHeldBack(before, after revision, redactor *redact.Redactor) error {
	paused := slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool { return n.State != clusters.Paused })
	if len(paused) == 0 {
		return nil
	}
	resumed := *after.spec
	resumed.Nodes = slices.Clone(resumed.Nodes)
	for i, n := range resumed.Nodes {
		if n.State == clusters.Paused {
			resumed.Nodes[i].State = clusters.Present
		}
	}
	after.spec = &resumed
	later, err := draftAssuming(before, after, redactor)
	if err != nil {
		return err
	}
	waiting := map[string][]string{}
	for _, task := range later.Tasks {
		for _, change := range task.Changes {
			waiting[task.Node] = append(waiting[task.Node], change.Path)
		}
	}
	for _, n := range paused {
		if paths := waiting[n.Name]; len(paths) > 0 {
			slices.Sort(paths)
			d.Warn("%s is paused, and these changes wait for it: %s", n.Name, strings.Join(slices.Compact(paths), ", "))
		}
	}
	for _, blocker := range later.Blockers {
		if n := d.byName[blocker.Target]; n != nil && n.State == clusters.Paused {
			d.Warn("%s is paused, and will be blocked once it is present: %s", n.Name, blocker.Message)
		}
	}
	return nil
}

// forgetNodes shows the nodes that only leave the spec. No plan does anything to their machines.
func (d *draft) forgetNodes(nodes []clusters.Node) {
	steps := []Step{}
	for _, n := range nodes {
		if n.State != clusters.Absent {
			steps = append(steps, Step{
				Action: plan.Forget, Target: n.Name, Role: string(n.Role),
				Changes: []Change{{Op: plan.Removed, Path: "nodes." + n.Name, Before: describe(n)}},
			})
		}
	}
	d.plan.Steps = append(steps, d.plan.Steps...)
}

// unrendered are the parts of a spec that steer gitopsctl, and reach no node.
var unrendered = []string{"sync", "rollout", "prune", "after", "labels"}

func (d *draft) warnOfSettings(before *clusters.Cluster, redactor *redact.Redactor) {
	var paths []string
	for _, key := range unrendered {
		for _, change := range confdiff.Values(key, setting(before, key), setting(d.cluster, key), redactor) {
			paths = append(paths, change.Path)
		}
	}
	if len(paths) > 0 {
		d.Warn("settings change that reach no node: %s", strings.Join(slices.Compact(paths), ", "))
	}
}

func setting(c *clusters.Cluster, path string) any {
	if settings := c.Settings(path); len(settings) > 0 {
		return settings[0].Value
	}
	return nil
}
