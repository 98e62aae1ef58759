package talosdoc

import (
	"iter"
	"slices"

	"go.yaml.in/yaml/v4"
)

// Fields yields the keys and values of a mapping, and nothing for any other node.
func Fields(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if node == nil || node.Kind != yaml.MappingNode {
			return
		}
		for i := 0; i+1 < len(node.Content); i += 2 {
			if !yield(node.Content[i], node.Content[i+1]) {
				return
			}
		}
	}
}

// Get returns the value at a path of keys, or nil.
func Get(node *yaml.Node, path ...string) *yaml.Node {
	if len(path) == 0 {
		return node
	}
	for key, value := range Fields(node) {
		if key.Value == path[0] {
			return Get(value, path[1:]...)
		}
	}
	return nil
}

// Text returns the scalar at a path of keys, or "".
func Text(node *yaml.Node, path ...string) string {
	if node = Get(node, path...); node == nil || node.ShortTag() == "!!null" {
		return ""
	}
	return node.Value
}

// Set gives a mapping's key a value. A nil value removes the key.
func Set(mapping *yaml.Node, key string, value *yaml.Node) {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value != key {
			continue
		}
		if value == nil {
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
		} else {
			mapping.Content[i+1] = value
		}
		return
	}
	if value != nil {
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key}, value)
	}
}

// Scalars returns the scalar values in and under node, without the keys.
func Scalars(node *yaml.Node) []string {
	if node.Kind == yaml.ScalarNode {
		return []string{node.Value}
	}
	var values []string
	for i, child := range node.Content {
		if node.Kind != yaml.MappingNode || i%2 == 1 {
			values = append(values, Scalars(child)...)
		}
	}
	return values
}
