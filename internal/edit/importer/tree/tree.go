// Package tree builds, reads and edits YAML as nodes, which keep their order, comments and lines.
package tree

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// Node is a YAML value. Every function here takes nil for an absent one.
type Node = yaml.Node

// Text returns a string.
func Text(value string) *Node {
	return &Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// Bool returns true or false.
func Bool(value bool) *Node {
	return &Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: strconv.FormatBool(value)}
}

// List returns a sequence of the items that are present.
func List(items ...*Node) *Node {
	list := &Node{Kind: yaml.SequenceNode, Tag: "!!seq"}
	for _, item := range items {
		if item != nil {
			list.Content = append(list.Content, item)
		}
	}
	return list
}

// Texts returns a sequence of strings.
func Texts(values ...string) *Node {
	list := List()
	for _, value := range values {
		list.Content = append(list.Content, Text(value))
	}
	return list
}

// Map returns an empty mapping.
func Map() *Node {
	return &Node{Kind: yaml.MappingNode, Tag: "!!map"}
}

// At returns a mapping that holds only value, under path.
func At(value *Node, path ...string) *Node {
	root := Map()
	Set(root, value, path...)
	return root
}

// IsMap reports whether n is a mapping.
func IsMap(n *Node) bool { return n != nil && n.Kind == yaml.MappingNode }

// IsList reports whether n is a sequence.
func IsList(n *Node) bool { return n != nil && n.Kind == yaml.SequenceNode }

// IsScalar reports whether n is a scalar.
func IsScalar(n *Node) bool { return n != nil && n.Kind == yaml.ScalarNode }

// IsNull reports whether n is absent or null.
func IsNull(n *Node) bool { return n == nil || IsScalar(n) && n.ShortTag() == "!!null" }

// Keys returns a mapping's keys in order.
func Keys(n *Node) []string {
	var keys []string
	for i := 0; IsMap(n) && i < len(n.Content); i += 2 {
		keys = append(keys, n.Content[i].Value)
	}
	return keys
}

// Items returns a sequence's items.
func Items(n *Node) []*Node {
	if !IsList(n) {
		return nil
	}
	return n.Content
}

// Values returns the text of a sequence's items.
func Values(n *Node) []string {
	var values []string
	for _, item := range Items(n) {
		values = append(values, item.Value)
	}
	return values
}

func index(n *Node, key string) int {
	for i := 0; IsMap(n) && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// Key returns the node of a mapping's key, which carries its line and comments.
func Key(n *Node, key string) *Node {
	if i := index(n, key); i >= 0 {
		return n.Content[i]
	}
	return nil
}

// Get returns the value under path, or nil if it is absent or null.
func Get(n *Node, path ...string) *Node {
	for _, key := range path {
		i := index(n, key)
		if i < 0 {
			return nil
		}
		n = n.Content[i+1]
	}
	if IsNull(n) {
		return nil
	}
	return n
}

// Value returns the text of the scalar under path.
func Value(n *Node, path ...string) string {
	if n = Get(n, path...); IsScalar(n) {
		return n.Value
	}
	return ""
}

// True reports whether the value under path is true.
func True(n *Node, path ...string) bool {
	var value bool
	n = Get(n, path...)
	return n != nil && n.Decode(&value) == nil && value
}

// Set puts value under path, making mappings on the way. A nil value changes nothing.
func Set(n, value *Node, path ...string) {
	if value == nil {
		return
	}
	if len(path) > 1 {
		if !IsMap(Get(n, path[0])) {
			Set(n, Map(), path[0])
		}
		Set(Get(n, path[0]), value, path[1:]...)
		return
	}
	if i := index(n, path[0]); i >= 0 {
		n.Content[i+1] = value
		return
	}
	if len(n.Content) == 0 {
		n.Style = 0
	}
	n.Content = append(n.Content, Text(path[0]), value)
}

// Append adds items to the sequence under path, which it makes if there are any.
func Append(n *Node, items []*Node, path ...string) {
	if len(items) > 0 {
		Set(n, List(slices.Concat(Items(Get(n, path...)), items)...), path...)
	}
}

// Delete removes the value under path, and the mappings that this leaves empty.
func Delete(n *Node, path ...string) {
	i := index(n, path[0])
	if i < 0 {
		return
	}
	if child := n.Content[i+1]; len(path) > 1 {
		if index(child, path[1]) < 0 {
			return
		}
		if Delete(child, path[1:]...); len(child.Content) > 0 {
			return
		}
	}
	n.Content = slices.Delete(n.Content, i, i+2)
}

// Clone returns a deep copy.
func Clone(n *Node) *Node {
	if n == nil {
		return nil
	}
	clone := *n
	clone.Content = make([]*Node, len(n.Content))
	for i, child := range n.Content {
		clone.Content[i] = Clone(child)
	}
	return &clone
}

// Equal compares content. Quoting, comments and the order of keys do not count.
func Equal(a, b *Node) bool {
	switch {
	case IsNull(a) || IsNull(b):
		return IsNull(a) && IsNull(b)
	case a.Kind != b.Kind || len(a.Content) != len(b.Content):
		return false
	case IsMap(a):
		return !slices.ContainsFunc(Keys(a), func(key string) bool {
			return index(b, key) < 0 || !Equal(Get(a, key), Get(b, key))
		})
	default:
		return a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, Equal)
	}
}

// Walk visits n and every value below it, parents first, with the nearest key above each.
func Walk(n *Node, visit func(key string, n *Node)) {
	walk("", n, visit)
}

func walk(key string, n *Node, visit func(key string, n *Node)) {
	if n == nil {
		return
	}
	visit(key, n)
	for i, child := range n.Content {
		switch {
		case !IsMap(n):
			walk(key, child, visit)
		case i%2 == 1:
			walk(n.Content[i-1].Value, child, visit)
		}
	}
}

// Each visits n and every node below it, keys included.
func Each(n *Node, visit func(n *Node)) {
	if n == nil {
		return
	}
	visit(n)
	for _, child := range n.Content {
		Each(child, visit)
	}
}

// Size counts the scalars and empty collections in n.
func Size(n *Node) int {
	size := 0
	Walk(n, func(_ string, n *Node) {
		if len(n.Content) == 0 {
			size++
		}
	})
	return size
}
