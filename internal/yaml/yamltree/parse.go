package yamltree

import (
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Opening starts a variable.
const Opening = "${{"

// File is a parsed YAML stream.
type File struct {
	// Documents leaves out the empty ones.
	Documents []*Node
	// Aliased is true when the text uses aliases or merge keys.
	Aliased bool
}

// Parse reads every document of a file. Its error is a *yamlnode.Error.
func Parse(name string, data []byte) (File, error) {
	read, err := yamlnode.Reader{Strict: true, Shared: true}.Read(data)
	if err != nil {
		return File{}, err
	}
	c := converter{file: name}
	if read.Aliased {
		c.converted = map[**yamlnode.Node]*Node{}
	}
	file := File{Aliased: read.Aliased}
	for _, root := range read.Values() {
		file.Documents = append(file.Documents, c.convert(root, root.Line))
	}
	return file, nil
}

type converter struct {
	file string
	// converted holds each map and list by where its children are kept, so that aliases go on sharing them.
	// It is nil in a file without aliases.
	converted map[**yamlnode.Node]*Node
}

func (c converter) convert(in *yamlnode.Node, line int) *Node {
	n := &Node{File: c.file, Line: line, Size: yamlnode.ValueSize}
	if c.converted != nil && len(in.Content) > 0 {
		if first, known := c.converted[&in.Content[0]]; known {
			*n = *first
			n.Line = line
			return n
		}
		c.converted[&in.Content[0]] = n
	}
	switch {
	case yamlnode.IsMap(in):
		n.Kind, n.Entries = Map, make([]Entry, 0, len(in.Content)/2)
		for key, value := range yamlnode.Fields(in) {
			n.Entries = append(n.Entries, Entry{
				Key: key.Value, Quoted: isQuoted(key) || yamlnode.IsNull(key),
				Templated: strings.Contains(key.Value, Opening), Value: c.convert(value, key.Line),
			})
		}
		n.measure()
	case yamlnode.IsList(in):
		n.Kind, n.Items = List, make([]*Node, len(in.Content))
		for i, item := range in.Content {
			n.Items[i] = c.convert(item, item.Line)
		}
		n.measure()
	case !yamlnode.IsNull(in):
		n.Kind, n.Tag, n.Value, n.Quoted = Scalar, in.ShortTag(), in.Value, isQuoted(in)
		n.Templated = strings.Contains(in.Value, Opening)
		n.Size += len(in.Value)
	}
	return n
}

func isQuoted(scalar *yamlnode.Node) bool { return scalar.Style != 0 && scalar.ShortTag() == String }
