package machineconfig

import (
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// patching is a draft while patches are applied to it. Machinery's own patcher copies the whole config for each
// document of a patch. This changes one copy in place, by machinery's rules.
type patching struct {
	node *clusters.Node
	// main and mainText are as in draft.
	main     *v1alpha1.Config
	mainText []byte
	known    ordered[config.Document]
	// shared are the generated documents that other nodes have too. One is copied before it is changed.
	shared []config.Document
	// followed lists the kinds for which the spec's settings have gone to the form that the contract does not generate.
	followed []string
	// namesakes holds the known documents by their names, since only those of one name can be in conflict.
	namesakes map[string][]config.Document
	unknown   ordered[talosdoc.Document]
	// keys holds where each key is in the mappings of the unknown documents.
	keys map[*yaml.Node]map[string]int
	// trips counts how often the main document went through JSON.
	trips int
	// operationsFailed is true once JSON6902 patches failed together. Then each is applied alone, to find the mistakes.
	operationsFailed bool
}

// ordered holds values by ID, in the order in which they came.
type ordered[T any] struct {
	values []*T
	places map[string]int
}

func (o *ordered[T]) get(id string) *T {
	if i, found := o.places[id]; found {
		return o.values[i]
	}
	return nil
}

func (o *ordered[T]) add(id string, value T) {
	if o.places == nil {
		o.places = map[string]int{}
	}
	o.places[id], o.values = len(o.values), append(o.values, &value)
}

func (o *ordered[T]) remove(id string) {
	o.values[o.places[id]] = nil
	delete(o.places, id)
}

func (o *ordered[T]) all() (values []T) {
	for _, value := range o.values {
		if value != nil {
			values = append(values, *value)
		}
	}
	return values
}

// startPatching takes a node's generated documents, the main one first.
func startPatching(node *clusters.Node, generated []config.Document) *patching {
	// A generated config points into the spec, which nodes share.
	p := &patching{
		node: node, main: generated[0].Clone().(*v1alpha1.Config),
		namesakes: map[string][]config.Document{}, keys: map[*yaml.Node]map[string]int{},
	}
	for _, document := range generated[1:] {
		if _, isOpen := document.(*talosdoc.Open); isOpen {
			p.shared = append(p.shared, document)
		} else {
			document = document.Clone()
		}
		p.add(document)
	}
	return p
}

func (p *patching) finish() *draft {
	for mapping := range p.keys {
		p.closeGaps(mapping)
	}
	d := &draft{mainText: p.mainText, unknown: p.unknown.all(), trips: p.trips}
	if talosdoc.DropRepeats(p.main) {
		d.mainText, d.droppedRepeats = nil, true
	}
	d.decoded = append([]config.Document{p.main}, p.known.all()...)
	for _, document := range d.decoded[1:] {
		d.droppedRepeats = !p.isShared(document) && talosdoc.DropRepeats(document) || d.droppedRepeats
	}
	return d
}

func (p *patching) isShared(document config.Document) bool {
	return slices.Contains(p.shared, document)
}

// target returns the document that a patch's document or deletion is aimed at, to be changed, or nil.
func (p *patching) target(id string) config.Document {
	if id == talosdoc.Main {
		return p.main
	}
	found := p.known.get(id)
	if found == nil {
		return nil
	}
	if p.isShared(*found) {
		*found = (*found).Clone()
	}
	return *found
}

// merge applies one document of a strategic merge patch.
func (p *patching) merge(document config.Document) error {
	p.mainText = nil
	id := idOf(document)
	if target := p.target(id); target != nil {
		merged, err := talosdoc.Merge(target, document)
		if id != talosdoc.Main {
			*p.known.get(id) = merged
		}
		return err
	}
	if _, err := container.New(slices.Concat(p.namesakes[nameOf(document)], namesakeOf(document))...); err != nil {
		return err
	}
	p.add(document.Clone())
	return nil
}

// namesakeOf returns the document as machinery can tell it from another of its name, if it can.
func namesakeOf(document config.Document) []config.Document {
	if nameOf(document) == "" {
		return nil
	}
	seen := forMachinery(document)
	return seen[:min(len(seen), 1)]
}

func (p *patching) add(document config.Document) {
	p.known.add(idOf(document), document)
	p.namesakes[nameOf(document)] = append(p.namesakes[nameOf(document)], namesakeOf(document)...)
}

func (p *patching) remove(document config.Document) {
	name, seen := nameOf(document), namesakeOf(document)
	p.known.remove(idOf(document))
	p.namesakes[name] = slices.DeleteFunc(p.namesakes[name], func(other config.Document) bool {
		return len(seen) > 0 && other.Kind() == seen[0].Kind()
	})
	p.mainText = nil
}

// mergeNodes follows Talos's default rules: maps merge, lists append, scalars replace.
// It changes left, which is nil or an earlier result, and never right. A deleted key leaves a gap until finish.
func (p *patching) mergeNodes(left, right *yaml.Node) *yaml.Node {
	if right.Kind == yaml.ScalarNode {
		return right
	}
	if left == nil || left.Kind != right.Kind {
		left = &yaml.Node{Kind: right.Kind}
	}
	if yamlnode.IsMap(left) && p.keys[left] == nil {
		p.keys[left] = map[string]int{}
	}
	for key, value := range yamlnode.Fields(right) {
		switch i, has := p.keys[left][key.Value]; {
		case has && deletes(value):
			left.Content[i], left.Content[i+1] = nil, nil
			delete(p.keys[left], key.Value)
		case has:
			left.Content[i+1] = p.mergeNodes(left.Content[i+1], value)
		case !deletes(value):
			p.keys[left][key.Value] = len(left.Content)
			left.Content = append(left.Content, yamlnode.String(key.Value), p.mergeNodes(nil, value))
		}
	}
	for _, item := range yamlnode.Items(right) {
		if deletes(item) {
			left.Content = slices.DeleteFunc(left.Content, func(other *yaml.Node) bool { return selects(item, other) })
		} else {
			left.Content = append(left.Content, p.closeGaps(p.mergeNodes(nil, item)))
		}
	}
	return left
}

// closeGaps ends the merging into a mapping.
func (p *patching) closeGaps(n *yaml.Node) *yaml.Node {
	if _, open := p.keys[n]; open {
		n.Content = slices.DeleteFunc(n.Content, func(child *yaml.Node) bool { return child == nil })
		delete(p.keys, n)
	}
	return n
}

// selects reports whether a list item has the value that a deletion gives its first key.
func selects(deletion, item *yaml.Node) bool {
	for key, value := range yamlnode.Fields(deletion) {
		if key.Value != "$patch" {
			return yamlnode.Text(item, key.Value) == value.Value
		}
	}
	return false
}
