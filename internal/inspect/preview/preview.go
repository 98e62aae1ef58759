// Package preview compares two revisions of a fleet as they render. It needs no keys and no
// network, so it is safe on a tree that nobody has reviewed.
package preview

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/machineconfig"
	"github.com/gitopsctl/gitopsctl/manifests"
)

// Compare returns a plan without an ID for each folder. A cluster may be missing from either
// tree. The error holds the problems of head; those of base are only a warning.
func Compare(base, head fs.FS, folders []string) ([]*plan.Plan, error) {
	inBase, err := clusters.List(base)
	if err != nil {
		return nil, err
	}
	inHead, err := clusters.List(head)
	if err != nil {
		return nil, err
	}
	plans := make([]*plan.Plan, len(folders))
	failures := make([]error, len(folders))
	each(len(folders), func(i int) {
		var before, after revision
		var sides sync.WaitGroup
		if slices.Contains(inBase, folders[i]) {
			sides.Go(func() { before = read(base, folders[i]) })
		}
		if slices.Contains(inHead, folders[i]) {
			after = read(head, folders[i])
		}
		sides.Wait()
		plans[i], failures[i] = compare(folders[i], before, after)
	})
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	return plans, nil
}

// each calls do for 0 to n-1, on all processors.
func each(n int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range n {
		group.Go(func() error { do(i); return nil })
	}
	_ = group.Wait()
}

// revision is one side of a comparison. It is zero when the cluster does not exist there.
type revision struct {
	spec     *clusters.Cluster
	nodes    map[string]node
	warnings clusters.Problems
	err      error
}

type node struct {
	*clusters.Node
	config machineconfig.NodeConfig
}

func read(tree fs.FS, folder string) revision {
	c, err := clusters.Load(tree, folder, clusters.Options{Offline: true})
	if err != nil {
		return revision{err: err}
	}
	rendered, err := machineconfig.Render(c)
	if err != nil {
		return revision{err: err}
	}
	warnings, err := manifests.Validate(c)
	if err != nil {
		return revision{err: err}
	}
	r := revision{spec: c, nodes: map[string]node{}, warnings: slices.Concat(c.Warnings, rendered.Warnings, warnings)}
	for i := range c.Nodes {
		r.nodes[c.Nodes[i].Name] = node{&c.Nodes[i], rendered.Nodes[i]}
	}
	return r
}

// comparison builds one cluster's plan.
type comparison struct {
	before, after revision
	redactor      *redact.Redactor
	plan          *plan.Plan
	diffs         sync.Map
}

func compare(folder string, before, after revision) (*plan.Plan, error) {
	if after.err != nil {
		return nil, after.err
	}
	var sensitive []string
	for _, side := range []revision{before, after} {
		if side.spec != nil {
			sensitive = append(sensitive, side.spec.Sensitive...)
		}
	}
	c := comparison{before: before, after: after, redactor: redact.New(sensitive...), plan: &plan.Plan{Name: folder}}
	switch {
	case before.err != nil:
		first, _, _ := strings.Cut(before.err.Error(), "\n")
		c.warn("the base revision is not valid, so everything shows as new: %s", first)
	case before.spec == nil && after.spec != nil:
		c.warn("the cluster is new")
	}
	if after.spec == nil {
		if before.spec != nil {
			c.warn("the cluster leaves the fleet; its machines keep running, unmanaged")
			c.forgetNodes()
		}
		return c.plan, nil
	}
	if before.spec != nil && (before.spec.Talos == nil) != (after.spec.Talos == nil) {
		c.plan.Blockers = append(c.plan.Blockers, plan.Blocker{
			Name: "distribution", Final: true, Message: "a cluster cannot change between Talos and K3s", Hint: "add a new cluster instead",
		})
		return c.plan, nil
	}
	if err := c.addSteps(); err != nil {
		return nil, c.redactor.Error(fmt.Errorf("%s: %w", folder, err))
	}
	c.warnOfRest()
	return c.plan, nil
}

// addSteps adds the steps in the order that a live plan gives them.
func (c *comparison) addSteps() error {
	addOns, err := addons.Compare(c.before.spec, c.after.spec, c.redactor)
	if err != nil {
		return err
	}
	c.plan.Steps = addOns
	c.forgetNodes()
	if err := c.compareNodes(); err != nil {
		return err
	}
	slices.SortStableFunc(c.plan.Steps, func(a, b plan.Step) int { return rank(a) - rank(b) })
	for _, risk := range addons.Risks(c.before.spec, c.after.spec) {
		c.warn("%s", risk)
	}
	return nil
}

func rank(s plan.Step) int {
	return slices.Index([]bool{
		s.Action == plan.Remove || s.Action == forget,
		s.Role == "" && s.Action != plan.Prune,
		s.Role == string(clusters.ControlPlane),
		s.Role == string(clusters.Worker),
		true,
	}, true)
}

func (c *comparison) warn(format string, args ...any) {
	if warning := c.redactor.Text(fmt.Sprintf(format, args...)); !slices.Contains(c.plan.Warnings, warning) {
		c.plan.Warnings = append(c.plan.Warnings, warning)
	}
}

// unrendered are the parts of a spec that steer gitopsctl, and reach no node.
var unrendered = []string{"sync", "rollout", "prune", "after", "labels"}

// warnOfRest reports the warnings that this revision brings, and the changes that render to nothing.
func (c *comparison) warnOfRest() {
	for _, w := range c.after.warnings {
		if !slices.ContainsFunc(c.before.warnings, func(old clusters.Problem) bool { return old.File == w.File && old.Message == w.Message }) {
			c.warn("%s: %s", w.Position, w.Message)
		}
	}
	if c.before.spec == nil {
		return
	}
	var paths []string
	for _, key := range unrendered {
		for _, change := range confdiff.Values(key, setting(c.before.spec, key), setting(c.after.spec, key), c.redactor) {
			paths = append(paths, change.Path)
		}
	}
	if len(paths) > 0 {
		c.warn("settings change that reach no node: %s", strings.Join(slices.Compact(paths), ", "))
	}
}

func setting(c *clusters.Cluster, path string) any {
	if settings := c.Settings(path); len(settings) > 0 {
		return settings[0].Value
	}
	return nil
}
