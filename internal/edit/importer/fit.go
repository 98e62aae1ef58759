package importer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Extent says whether the configs to fit are all there is.
type Extent bool

// The extents.
const (
	Whole         Extent = true
	BeforePatches Extent = false
)

// Fit makes a Talos draft render the wanted configs, which are Normal and in the order of its nodes.
// It uses each typed field that brings a node closer, and patches for the rest.
func (d *Draft) Fit(wanted []Config, extent Extent) error {
	f := &fitting{Draft: d, wanted: wanted, extent: extent}
	var err error
	if f.edits, err = f.remaining(); err != nil {
		return err
	}
	for _, field := range nodeFields {
		f.tryOnNodes(field)
	}
	for _, field := range clusterFields {
		f.tryOnCluster(field)
	}
	f.tryOnNodes(interfacesField)
	for registry, urls := range yamlnode.Fields(f.mirrors()) {
		f.tryOnCluster(func(f *fitting) bool {
			yamlnode.Set(f.Spec, urls, "mirrors", registry.Value)
			return true
		})
	}
	if err := f.selectDisks(); err != nil {
		return err
	}
	if err := d.factor(f.edits, AllNodes); err != nil {
		return err
	}
	// A second round comes after all of the first. An old block that takes the place of a generated document
	// gets the spec's values, which the node may lack.
	if f.edits, err = f.remaining(); err != nil {
		return err
	}
	if err := d.factor(f.edits, OneNode); err != nil {
		return err
	}
	return d.expect(wanted)
}

// fitting is a draft on its way to the wanted configs.
type fitting struct {
	*Draft
	wanted []Config
	extent Extent
	// edits are what each node still needs.
	edits [][]edit
}

// remaining renders the draft, and returns what each node lacks.
func (f *fitting) remaining() ([][]edit, error) {
	configs, err := f.Configs()
	edits := make([][]edit, len(configs))
	for i, config := range configs {
		edits[i] = config.edits(f.wanted[i])
	}
	return edits, err
}

// selectDisks adds the disk selectors that installDisk cannot say. From contract v1.14 a selector brings the
// install document with it, so what else that needs shows only then.
func (f *fitting) selectDisks() (err error) {
	if version.MustParse(yamlnode.Text(f.Spec, "talos", "contract")).Minor <= version.Machinery {
		return nil
	}
	_, path := talosdoc.InstallDiskSelector.Split()
	selectors := make([][]edit, len(f.Nodes))
	for i, edits := range f.edits {
		for _, e := range edits {
			if DocumentID(e.document) == talosdoc.InstallKind && len(e.path) == 0 && !e.remove {
				selectors[i] = []edit{{document: e.document, path: path, value: yamlnode.Get(e.value, path...)}}
			}
		}
	}
	if err = f.factor(selectors, AllNodes); err == nil && len(slices.Concat(selectors...)) > 0 {
		f.edits, err = f.remaining()
	}
	return err
}

// tryOnNodes sets a field on the nodes that it brings closer.
func (f *fitting) tryOnNodes(field nodeField) {
	var candidates []int
	for i := range f.Nodes {
		if field.value(f.wanted[i]) != nil {
			candidates = append(candidates, i)
		}
	}
	if len(candidates) == 0 || f.tryTogether(field, candidates) || len(candidates) == 1 {
		return
	}
	for _, i := range candidates {
		f.tryTogether(field, []int{i})
	}
}

// tryTogether returns false if the spec refuses the field on one of the candidates.
func (f *fitting) tryTogether(field nodeField, candidates []int) bool {
	before := map[int]*yamlnode.Node{}
	for _, i := range candidates {
		before[i] = yamlnode.Clone(f.Nodes[i].Settings)
		field.set(f.Nodes[i].Settings, f.wanted[i])
	}
	edits, err := f.remaining()
	for _, i := range candidates {
		if err == nil && measure(edits[i]).closer(measure(f.edits[i])) {
			f.edits[i] = edits[i]
		} else {
			f.Nodes[i].Settings = before[i]
		}
	}
	return err == nil
}

// tryOnCluster keeps a cluster-wide field if it brings the nodes closer and none needs it undone.
func (f *fitting) tryOnCluster(field func(*fitting) bool) {
	restore := f.snapshot()
	if !field(f) {
		restore()
		return
	}
	edits, err := f.remaining()
	better := err == nil && measure(slices.Concat(edits...)).closer(measure(slices.Concat(f.edits...)))
	for i := 0; better && i < len(edits); i++ {
		better = measure(edits[i]).removals <= measure(f.edits[i]).removals
	}
	if !better {
		restore()
		return
	}
	f.edits = edits
}

// expect fails unless the draft renders the wanted configs.
func (d *Draft) expect(wanted []Config) error {
	configs, err := d.Configs()
	if err != nil {
		return err
	}
	for i, config := range configs {
		if paths := config.Differences(wanted[i]); len(paths) > 0 {
			return d.Mismatch(d.Nodes[i], paths)
		}
	}
	return nil
}

// Mismatch is the error for a node whose config the spec would change.
func (d *Draft) Mismatch(node *Node, paths []string) error {
	return fmt.Errorf("%s: the imported spec would change node %s at %s, so nothing was written",
		d.Source, node.Name.Value, strings.Join(paths[:min(10, len(paths))], ", "))
}
