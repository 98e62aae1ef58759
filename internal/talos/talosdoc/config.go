package talosdoc

import (
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Config is the documents of a config or a patch. Its methods change no node, so configs may share them.
type Config []Document

// index returns the place of the first document of a kind, or -1.
func (c Config) index(kind string) int {
	return slices.IndexFunc(c, func(d Document) bool { return d.Kind == kind })
}

// Has reports whether there is a document of a kind.
func (c Config) Has(kind string) bool { return c.index(kind) >= 0 }

// Get returns the value at a path in the first document of its kind, or nil.
func (c Config) Get(path Path) *yaml.Node {
	kind, keys := path.Split()
	if i := c.index(kind); i >= 0 {
		return yamlnode.Lookup(c[i].Node, keys...)
	}
	return nil
}

// Text returns a setting's scalar from the first of its homes that has one, as the path itself would spell it, or "".
func (c Config) Text(path Path) string {
	if move, moved := MoveOf(path); moved && move.spelling != reshaped {
		if text := yamlnode.Text(move.spelling.toOld(c.Get(move.New))); text != "" {
			return text
		}
	}
	for _, home := range path.Homes() {
		if text := yamlnode.Text(c.Get(home)); text != "" {
			return text
		}
	}
	return ""
}

// Home returns where a setting of the main document is to be written in this config. As for talosctl, that is its new
// place if the config has that document.
func (c Config) Home(path Path) Path {
	if move, moved := MoveOf(path); moved && move.spelling == same && c.Has(move.Kind()) {
		return move.New
	}
	return path
}

// NameOf returns what an operator knows a field of the main document by: the kind that holds it in this config, or
// else its path.
func (c Config) NameOf(path Path) string {
	for _, move := range Moves {
		if move.Old == path && c.Has(move.Kind()) {
			return string(move.New)
		}
		if strings.HasPrefix(string(move.Old), string(path)+".") && c.Has(move.Kind()) {
			return move.Kind()
		}
	}
	return string(path)
}

// OfKind returns the documents of a kind, in their order.
func (c Config) OfKind(kind string) Config {
	return slices.DeleteFunc(slices.Clone(c), func(d Document) bool { return d.Kind != kind })
}

// IsControlPlane reports whether the config is a control plane's.
func (c Config) IsControlPlane() bool {
	role, _ := machine.ParseType(c.Text(Role))
	return role.IsControlPlane()
}

// With returns a copy that has a value at a path, or nothing there for nil. The path's document must exist.
func (c Config) With(path Path, value *yaml.Node) Config {
	kind, keys := path.Split()
	changed, i := slices.Clone(c), c.index(kind)
	changed[i].Node = with(c[i].Node, keys, value)
	return changed
}

func with(node *yaml.Node, keys []string, value *yaml.Node) *yaml.Node {
	if len(keys) == 0 {
		return value
	}
	changed := yaml.Node{Kind: yaml.MappingNode}
	if yamlnode.IsMap(node) {
		changed = *node
		changed.Content = slices.Clone(node.Content)
	}
	yamlnode.Put(&changed, keys[0], with(yamlnode.Lookup(node, keys[0]), keys[1:], value))
	return &changed
}

// Holding returns the values of a sort, from all the fields that the table lists for it and that are not disabled.
func (c Config) Holding(content Content) []*yaml.Node {
	var found []*yaml.Node
	for _, d := range c {
		for _, row := range RowsOf(d.Kind) {
			switch {
			case row.Holds != content, row.Disabled != "" && c.Text(row.Disabled) == "true":
			case len(row.keys) == 0:
				found = append(found, all(d.Node, []string{"name"})...)
			default:
				found = append(found, all(d.Node, row.keys)...)
			}
		}
	}
	return found
}

// all returns the values at a path that may hold Any.
func all(node *yaml.Node, keys []string) []*yaml.Node {
	switch {
	case yamlnode.IsNull(node):
		return nil
	case len(keys) == 0:
		return []*yaml.Node{node}
	case keys[0] != Any:
		return all(yamlnode.Lookup(node, keys[0]), keys[1:])
	}
	var found []*yaml.Node
	for i, child := range node.Content {
		if isKey := yamlnode.IsMap(node) && i%2 == 0; !isKey {
			found = append(found, all(child, keys[1:])...)
		}
	}
	return found
}
