package confdiff

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

type shape int

const (
	// literal is a number, a boolean or null.
	literal shape = iota
	text
	mapping
	list
)

// tree is a value as it is compared: unlike a YAML node it has no order of keys and no spelling, and it knows what
// to mask. A nil tree is a value that is absent. The numbers of the shapes are part of the stored digests.
type tree struct {
	shape  shape
	value  string
	fields map[string]*tree
	items  []*tree
	// keyed marks a mapping that stands for a list whose items have names.
	keyed bool
	// whole marks a mapping that is added or removed as one change.
	whole bool
	// secret masks everything in and under the tree.
	secret bool
}

func fromYAML(node *yaml.Node) *tree {
	switch node.Kind {
	case yaml.MappingNode:
		t := &tree{shape: mapping, fields: map[string]*tree{}}
		for key, value := range yamlnode.Fields(node) {
			t.fields[key.Value] = fromYAML(value)
		}
		return t
	case yaml.SequenceNode:
		t := &tree{shape: list}
		for _, item := range node.Content {
			t.items = append(t.items, fromYAML(item))
		}
		return t
	}
	switch node.ShortTag() {
	case "!!null":
		return &tree{value: "null"}
	case "!!bool", "!!int", "!!float":
		return &tree{value: strings.ToLower(node.Value)}
	}
	return &tree{shape: text, value: node.Value}
}

func fromGo(value any) *tree {
	switch v := value.(type) {
	case nil:
		return &tree{value: "null"}
	case string:
		return &tree{shape: text, value: v}
	case bool, int, int64, json.Number:
		return &tree{value: fmt.Sprint(v)}
	case float64:
		return &tree{value: strconv.FormatFloat(v, 'f', -1, 64)}
	case map[string]any:
		t := &tree{shape: mapping, fields: make(map[string]*tree, len(v))}
		for key, item := range v {
			t.fields[key] = fromGo(item)
		}
		return t
	case []any:
		t := &tree{shape: list}
		for _, item := range v {
			t.items = append(t.items, fromGo(item))
		}
		return t
	}
	var generic any
	if encoded, err := json.Marshal(value); err != nil || json.Unmarshal(encoded, &generic) != nil {
		return &tree{shape: text, value: fmt.Sprint(value), secret: true}
	}
	return fromGo(generic)
}

func (t *tree) is(s shape) bool { return t != nil && t.shape == s }

func (t *tree) isScalar() bool { return t.is(text) || t.is(literal) }

func (t *tree) isEmpty() bool {
	return (t.is(mapping) || t.is(list)) && len(t.fields) == 0 && len(t.items) == 0
}

// field returns the value at a path of keys.
func (t *tree) field(keys ...string) *tree {
	for _, key := range keys {
		if t == nil {
			break
		}
		t = t.fields[key]
	}
	return t
}

// text returns the scalar at a path of keys, or "".
func (t *tree) text(keys ...string) string {
	if t = t.field(keys...); t == nil {
		return ""
	}
	return t.value
}

// keysOf returns the keys that any of the mappings has, sorted.
func keysOf(trees ...*tree) []string {
	var keys []string
	for _, t := range trees {
		if t != nil {
			keys = slices.AppendSeq(keys, maps.Keys(t.fields))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// children returns the values of a mapping or the items of a list.
func (t *tree) children() []*tree {
	if t == nil {
		return nil
	}
	children := slices.Clone(t.items)
	for _, key := range keysOf(t) {
		children = append(children, t.fields[key])
	}
	return children
}

// each visits the values at a path of keys, which may hold talosdoc.Any.
func (t *tree) each(visit func(*tree), keys ...string) {
	switch {
	case t == nil:
	case len(keys) == 0:
		visit(t)
	case keys[0] == talosdoc.Any:
		for _, child := range t.children() {
			child.each(visit, keys[1:]...)
		}
	default:
		t.field(keys[0]).each(visit, keys[1:]...)
	}
}

// walk visits the tree and everything under it.
func (t *tree) walk(visit func(*tree)) {
	if t == nil {
		return
	}
	visit(t)
	for _, child := range t.children() {
		child.walk(visit)
	}
}

func (t *tree) equal(other *tree) bool {
	if t == other || t == nil || other == nil {
		return t == other
	}
	return t.shape == other.shape && t.value == other.value &&
		slices.EqualFunc(t.items, other.items, (*tree).equal) && maps.EqualFunc(t.fields, other.fields, (*tree).equal)
}

func (t *tree) shallowCopy() *tree {
	copied := *t
	copied.fields = maps.Clone(t.fields)
	return &copied
}

// copyBeside returns a deep copy, without the fields whose very values other shares. Those need no comparing.
func (t *tree) copyBeside(other *tree) *tree {
	if t == nil {
		return nil
	}
	copied := t.shallowCopy()
	for key, value := range t.fields {
		if value == other.field(key) {
			delete(copied.fields, key)
		} else {
			copied.fields[key] = value.copyBeside(other.field(key))
		}
	}
	copied.items = nil
	for _, item := range t.items {
		copied.items = append(copied.items, item.copyBeside(nil))
	}
	return copied
}

// canonical returns a text that is the same for equal trees only. It holds their secrets.
func (t *tree) canonical() string { return string(t.appendCanonical(nil)) }

func (t *tree) appendCanonical(out []byte) []byte {
	if t == nil {
		return out
	}
	out = appendSized(append(out, '(', '0'+byte(t.shape), ' '), t.value)
	for _, item := range t.items {
		out = item.appendCanonical(out)
	}
	for _, key := range keysOf(t) {
		out = t.fields[key].appendCanonical(appendSized(out, key))
	}
	return append(out, ')')
}

func appendSized(out []byte, text string) []byte {
	out = strconv.AppendInt(out, int64(len(text)), 10)
	return append(append(out, ':'), text...)
}
