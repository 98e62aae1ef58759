package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// MaxNodes bounds what aliases may expand to.
const MaxNodes = 1_000_000

// Parse returns the documents of a stream as written, with their comments and aliases.
func Parse(data []byte) ([]*Node, error) {
	var documents []*Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		document := new(Node)
		if err := decoder.Decode(document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, yamltree.SyntaxError(err, data)
		}
		documents = append(documents, document)
	}
}

// Read returns the value of each document that is not empty, with aliases and merge keys written out.
func Read(data []byte) ([]*Node, error) {
	documents, err := Parse(data)
	if err != nil {
		return nil, err
	}
	var values []*Node
	budget := MaxNodes
	for _, document := range documents {
		if len(document.Content) == 0 || IsNull(document.Content[0]) {
			continue
		}
		value, err := expand(document.Content[0], map[*Node]bool{}, &budget)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func expand(n *Node, open map[*Node]bool, budget *int) (*Node, error) {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if *budget--; *budget < 0 || open[n] {
		return nil, &yamltree.Error{Line: n.Line, Message: fmt.Sprintf("aliases expand to more than %d values", MaxNodes)}
	}
	open[n] = true
	defer delete(open, n)

	clone := *n
	clone.Content = nil
	for _, child := range n.Content {
		child, err := expand(child, open, budget)
		if err != nil {
			return nil, err
		}
		clone.Content = append(clone.Content, child)
	}
	if IsMap(n) {
		merge(&clone)
	}
	return &clone, nil
}

// merge replaces a mapping's "<<" with the keys that it lends.
func merge(n *Node) {
	lent := Get(n, "<<")
	if lent == nil {
		return
	}
	Delete(n, "<<")
	sources := []*Node{lent}
	if IsList(lent) {
		sources = lent.Content
	}
	for _, source := range sources {
		for i, key := range Keys(source) {
			if index(n, key) < 0 {
				n.Content = append(n.Content, source.Content[2*i], source.Content[2*i+1])
			}
		}
	}
}

// Write encodes documents as one stream, indented by two.
func Write(documents ...*Node) ([]byte, error) {
	return yamltree.Stream(documents...)
}

// StripComments removes every comment in n.
func StripComments(n *Node) {
	Each(n, func(n *Node) { n.HeadComment, n.LineComment, n.FootComment = "", "", "" })
}
