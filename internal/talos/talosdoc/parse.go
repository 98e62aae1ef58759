// Package talosdoc reads the documents of a Talos config or patch, known to machinery or not.
//
// Machinery's own errors quote the config, secrets included. The errors here name only
// a line and a path.
package talosdoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v4"
)

// maxExpansion limits the values that aliases may add to one config.
const maxExpansion = 100_000

// Document is one YAML document, with its aliases and merge keys expanded.
type Document struct {
	// Kind is empty for the main document, which holds "machine" and "cluster".
	APIVersion, Kind, Name string
	Node                   *yaml.Node
}

// ID tells a document from the others of its config. It is empty for the main document.
func (d Document) ID() string {
	if d.Kind == "" || d.Name == "" {
		return d.Kind
	}
	return d.Kind + "/" + d.Name
}

// Error is a mistake at a line of the input.
type Error struct {
	Line          int
	Message, Hint string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

var lineInError = regexp.MustCompile(`line (\d+)`)

// Parse splits data into its documents, leaving out the empty ones. Its error is an *Error.
func Parse(data []byte) ([]Document, error) {
	var documents []Document
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	budget := maxExpansion
	for {
		var root yaml.Node
		err := decoder.Decode(&root)
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err != nil {
			line := 1
			if match := lineInError.FindStringSubmatch(err.Error()); match != nil {
				line, _ = strconv.Atoi(match[1])
			}
			return nil, &Error{Line: line, Message: "not valid YAML"}
		}
		if len(root.Content) == 0 || root.Content[0].ShortTag() == "!!null" {
			continue
		}
		node := expand(root.Content[0], false, &budget)
		if budget < 0 {
			return nil, &Error{Line: node.Line, Message: fmt.Sprintf("aliases expand to more than %d values", maxExpansion)}
		}
		documents = append(documents, Document{
			APIVersion: Text(node, "apiVersion"), Kind: Text(node, "kind"), Name: Text(node, "name"), Node: node,
		})
	}
}

// expand returns a copy of node without aliases, merge keys and comments.
func expand(node *yaml.Node, aliased bool, budget *int) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		node, aliased = node.Alias, true
	}
	out := &yaml.Node{Kind: node.Kind, Style: node.Style, Tag: node.Tag, Value: node.Value, Line: node.Line}
	// Machinery panics when it copies a date.
	if out.Tag == "!!timestamp" {
		out.Tag = "!!str"
	}
	if aliased {
		if *budget--; *budget < 0 {
			return out
		}
	}
	var merged []*yaml.Node
	for i := 0; i < len(node.Content); i++ {
		child := node.Content[i]
		if node.Kind != yaml.MappingNode || i%2 == 1 || child.ShortTag() != "!!merge" {
			out.Content = append(out.Content, expand(child, aliased, budget))
			continue
		}
		i++
		if source := expand(node.Content[i], aliased, budget); source.Kind == yaml.SequenceNode {
			merged = append(merged, source.Content...)
		} else {
			merged = append(merged, source)
		}
	}
	for _, source := range merged {
		for key, value := range Fields(source) {
			if Get(out, key.Value) == nil {
				out.Content = append(out.Content, key, value)
			}
		}
	}
	return out
}

// Join encodes documents as one config.
func Join(documents []Document) ([]byte, error) {
	encoded := make([][]byte, len(documents))
	for i, d := range documents {
		var err error
		if encoded[i], err = yaml.Marshal(d.Node); err != nil {
			return nil, &Error{Line: d.Node.Line, Message: "the document cannot be encoded"}
		}
	}
	return bytes.Join(encoded, []byte("---\n")), nil
}
