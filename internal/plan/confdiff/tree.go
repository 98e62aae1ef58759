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
)

type shape int

const (
	// literal is a number, a boolean or null.
	literal shape = iota
	text
	mapping
	list
)

// tree is a JSON-like value. A nil tree is a value that is absent.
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
		for key, value := range talosdoc.Fields(node) {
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

// get follows a dotted path of keys.
func (t *tree) get(path string) *tree {
	for key := range strings.SplitSeq(path, ".") {
		t = t.field(key)
	}
	return t
}

func (t *tree) field(key string) *tree {
	if t == nil {
		return nil
	}
	return t.fields[key]
}

// text returns the scalar at a dotted path, or "".
func (t *tree) text(path string) string {
	if t = t.get(path); t == nil {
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

// each visits the values at a dotted path, in which * is any key or any item.
func (t *tree) each(path string, visit func(*tree)) {
	key, rest, more := strings.Cut(path, ".")
	next := []*tree{t.field(key)}
	if key == "*" {
		next = t.children()
	}
	for _, child := range next {
		switch {
		case child == nil:
		case more:
			child.each(rest, visit)
		default:
			visit(child)
		}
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
	if t == nil || other == nil {
		return t == other
	}
	return t.shape == other.shape && t.value == other.value &&
		slices.EqualFunc(t.items, other.items, (*tree).equal) && maps.EqualFunc(t.fields, other.fields, (*tree).equal)
}

// canonical returns a text that is the same for equal trees only. It holds their secrets.
func (t *tree) canonical() string {
	var out strings.Builder
	t.writeCanonical(&out)
	return out.String()
}

func (t *tree) writeCanonical(out *strings.Builder) {
	if t == nil {
		return
	}
	fmt.Fprintf(out, "(%d %d:%s", t.shape, len(t.value), t.value)
	for _, item := range t.items {
		item.writeCanonical(out)
	}
	for _, key := range keysOf(t) {
		fmt.Fprintf(out, "%d:%s", len(key), key)
		t.fields[key].writeCanonical(out)
	}
	out.WriteByte(')')
}
