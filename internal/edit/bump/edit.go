package bump

import (
	"bytes"
	"cmp"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// draft is a tree with some files rewritten.
type draft struct {
	base   fs.FS
	edited fstest.MapFS
}

func (d draft) Open(name string) (fs.File, error) {
	if d.edited[name] != nil {
		return d.edited.Open(name)
	}
	return d.base.Open(name)
}

func (d draft) Lstat(name string) (fs.FileInfo, error) {
	if d.edited[name] != nil {
		return d.edited.Lstat(name)
	}
	return fs.Lstat(d.base, name)
}

func (d draft) ReadLink(name string) (string, error) { return fs.ReadLink(d.base, name) }

func (d draft) with(name string, content []byte) draft {
	edited := fstest.MapFS{name: {Data: content}}
	for other, file := range d.edited {
		if other != name {
			edited[other] = file
		}
	}
	return draft{base: d.base, edited: edited}
}

// spot is the scalar in which a version is written.
type spot struct {
	clusters.Position
	content []byte
	// start and end enclose the scalar's text in content.
	start, end int
}

var variable = regexp.MustCompile(`\$\{\{\s*(node\.)?(vars\.[\w.-]+)\s*\}\}`)

// find follows a pin's field through aliases and variables to the scalar that holds its version.
func find(tree fs.FS, c *clusters.Cluster, p pin) (spot, bool) {
	// A line may hold several versions, and 1.2.3 is neither 1.2.30 nor 1.2.3-rc.1.
	text := regexp.MustCompile(`(^|\D)` + regexp.QuoteMeta(bare(p.version)) + `($|[^\d-])`)
	at := c.Position(p.path)
	content, err := fs.ReadFile(tree, at.File)
	if err != nil {
		return spot{}, false
	}
	documents, err := yamlnode.Parse(content)
	if err != nil {
		return spot{}, false
	}
	for _, scalar := range valuesOnLine(yamlnode.List(documents...), at.Line, p.path) {
		if text.MatchString(scalar.Value) {
			from := offset(content, scalar.Line, scalar.Column)
			i := bytes.Index(content[from:], []byte(scalar.Value))
			line := clusters.Position{File: at.File, Line: scalar.Line}
			return spot{line, content, from + i, from + i + len(scalar.Value)}, i >= 0
		}
		for _, match := range variable.FindAllStringSubmatch(scalar.Value, -1) {
			next := p
			if next.path = match[2]; match[1] != "" {
				next.path = p.node + "." + match[2]
			}
			if found, ok := find(tree, c, next); ok {
				return found, true
			}
		}
	}
	return spot{}, false
}

// rewrite moves a pin, and returns where. Nodes that stand on one line may each have a copy of their release.
func rewrite(tree draft, c *clusters.Cluster, p pin, to version.Version) (_ draft, places []clusters.Position) {
	for at, found := find(tree, c, p); found; at, found = find(tree, c, p) {
		tree, places = tree.with(at.File, at.replace(bare(p.version), bare(to))), append(places, at.Position)
		if p.node == "" {
			break
		}
	}
	return tree, slices.Compact(places)
}

// valuesOnLine returns the values of the keys on a line that a path could end in.
func valuesOnLine(root *yamlnode.Node, line int, path string) (values []*yamlnode.Node) {
	yamlnode.Each(root, func(n *yamlnode.Node) {
		for key, value := range yamlnode.Fields(n) {
			if key.Line == line && strings.HasSuffix(path, "."+key.Value) {
				values = append(values, cmp.Or(value.Alias, value))
			}
		}
	})
	return values
}

// offset is never past the position, since a column counts characters and they take a byte or more.
func offset(content []byte, line, column int) int {
	start := 0
	for text := range bytes.Lines(content) {
		if line--; line == 0 {
			break
		}
		start += len(text)
	}
	return min(start+column-1, len(content))
}

// replace changes the version, and no other byte of the file.
func (s spot) replace(from, to string) []byte {
	scalar := bytes.ReplaceAll(s.content[s.start:s.end], []byte(from), []byte(to))
	return slices.Concat(s.content[:s.start], scalar, s.content[s.end:])
}
