package yamlnode

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// String returns a string.
func String(value string) *Node { return &Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value} }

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

// Map returns an empty mapping.
func Map() *Node { return &Node{Kind: yaml.MappingNode, Tag: "!!map"} }

// At returns a mapping that holds only value, at a path of keys.
func At(value *Node, path ...string) *Node {
	root := Map()
	Set(root, value, path...)
	return root
}

// Set puts value at a path of keys, and makes the mappings on the way. A nil value changes nothing.
// A mapping that was written as {} becomes a block.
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
	if len(n.Content) == 0 {
		n.Style = 0
	}
	Put(n, path[0], value)
}

// Put gives one key of a mapping a value. A nil value removes the key.
func Put(mapping *Node, key string, value *Node) {
	switch i := index(mapping, key); {
	case i >= 0 && value == nil:
		mapping.Content = slices.Delete(mapping.Content, i, i+2)
	case i >= 0:
		mapping.Content[i+1] = value
	case value != nil:
		mapping.Content = append(mapping.Content, String(key), value)
	}
}

// Append adds items to the sequence at a path of keys, which it makes if there are any.
func Append(n *Node, items []*Node, path ...string) {
	if len(items) > 0 {
		Set(n, List(slices.Concat(Items(n, path...), items)...), path...)
	}
}

// Delete removes the value at a path of keys, and the mappings that this leaves empty.
func Delete(n *Node, path ...string) {
	if Lookup(n, path...) == nil {
		return
	}
	if child := Lookup(n, path[0]); len(path) > 1 {
		if Delete(child, path[1:]...); len(child.Content) > 0 {
			return
		}
	}
	Put(n, path[0], nil)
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

// StripComments removes every comment in n.
func StripComments(n *Node) {
	Each(n, func(n *Node) { n.HeadComment, n.LineComment, n.FootComment = "", "", "" })
}
