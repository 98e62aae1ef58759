// Package talosdoc reads the documents of a Talos config or patch, known to machinery or not, and has the one table
// of what their kinds and fields mean: see [Row]. It touches no file and no network.
//
// Machinery's own errors quote the config, secrets included. The errors here name only a line and a path.
package talosdoc

import (
	"bytes"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Document is one YAML document, with its aliases and merge keys expanded, and without its comments.
type Document struct {
	APIVersion, Kind, Name string
	Node                   *yaml.Node
}

// DocumentOf reads what names a document.
func DocumentOf(node *yaml.Node) Document {
	return Document{
		APIVersion: yamlnode.Text(node, "apiVersion"),
		Kind:       yamlnode.Text(node, "kind"),
		Name:       yamlnode.Text(node, "name"),
		Node:       node,
	}
}

// ID tells a document from the others of its config. It is empty for the main document.
func (d Document) ID() string {
	if d.Kind == Main || d.Name == "" {
		return d.Kind
	}
	return d.Kind + "/" + d.Name
}

// Parse splits data into its documents, leaving out the empty ones. Its error is a *yamlnode.Error.
func Parse(data []byte) (Config, error) {
	return ParseWith(yamlnode.Reader{}, data)
}

// ParseWith is Parse for a caller that sets the reader's options.
func ParseWith(reader yamlnode.Reader, data []byte) (Config, error) {
	file, err := reader.Read(data)
	var documents Config
	for _, node := range file.Values() {
		yamlnode.StripComments(node)
		yamlnode.Each(node, func(n *yaml.Node) {
			// Machinery panics when it copies a date.
			if n.Tag == "!!timestamp" {
				n.Tag = "!!str"
			}
		})
		documents = append(documents, DocumentOf(node))
	}
	return documents, err
}

// Encode writes the documents as one text, indented as machinery does it.
func (c Config) Encode() ([]byte, error) {
	encoded := make([][]byte, len(c))
	for i, d := range c {
		var err error
		if encoded[i], err = yaml.Marshal(d.Node); err != nil {
			return nil, &yamlnode.Error{Line: d.Node.Line, Message: "the document cannot be encoded"}
		}
	}
	return bytes.Join(encoded, []byte("---\n")), nil
}
