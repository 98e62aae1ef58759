package yamltree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Opening starts a variable.
const Opening = "${{"

// The limits of one file.
const (
	// MaxSize bounds Node.Size: about a million values, or as many bytes of text.
	MaxSize  = 64 << 20
	maxDepth = 200
)

// Error is a mistake at a line. It never quotes a value.
type Error struct {
	Line    int
	Message string
	Hint    string
}

func (e *Error) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// UTF8 returns text as UTF-8 without a byte order mark.
func UTF8(data []byte) []byte {
	// Neither decoder fails: one copies, and the others replace what they cannot read.
	text, _, _ := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	return text
}

// File is a parsed YAML stream.
type File struct {
	// Documents leaves out the empty ones.
	Documents []*Node
	// Aliased is true when the text uses aliases or merge keys.
	Aliased bool
}

// Parse reads every document of a file. Its error is an *Error.
func Parse(name string, data []byte) (File, error) {
	p := parser{file: name, anchors: map[*yaml.Node]*Node{}}
	var file File
	size := 0
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			file.Aliased = p.aliased
			return file, nil
		} else if err != nil {
			return File{}, SyntaxError(err, data)
		}
		if len(document.Content) == 0 {
			continue
		}
		root, err := p.convert(document.Content[0], 0)
		if err != nil {
			return File{}, err
		}
		if size += root.Size; size > MaxSize {
			return File{}, tooLarge(root.Line)
		}
		if root.IsSet() {
			file.Documents = append(file.Documents, root)
		}
	}
}

type parser struct {
	file    string
	anchors map[*yaml.Node]*Node
	aliased bool
	// merged counts what merge keys copied, which is not shared as an alias is.
	merged int
}

func (p *parser) convert(in *yaml.Node, depth int) (*Node, error) {
	if depth > maxDepth {
		return nil, &Error{Line: in.Line, Message: fmt.Sprintf("nesting is deeper than the limit of %d levels", maxDepth)}
	}
	n := &Node{File: p.file, Line: in.Line, Size: valueSize}
	var err error
	switch in.Kind {
	case yaml.AliasNode:
		target, ok := p.anchors[in.Alias]
		if !ok {
			return nil, &Error{Line: in.Line, Message: "an alias refers to the value that holds it"}
		}
		*n, p.aliased = *target, true
		n.Line = in.Line
	case yaml.MappingNode:
		err = p.fillMap(n, in, depth)
	case yaml.SequenceNode:
		err = p.fillList(n, in, depth)
	default:
		err = fillScalar(n, in)
	}
	if err != nil {
		return nil, err
	}
	if n.Size > MaxSize || p.merged > MaxSize {
		return nil, tooLarge(in.Line)
	}
	if in.Anchor != "" {
		p.anchors[in] = n
	}
	return n, nil
}

func fillScalar(n *Node, in *yaml.Node) error {
	tag := in.ShortTag()
	if !strings.HasPrefix(tag, "!!") {
		return &Error{Line: in.Line, Message: "YAML tags are not supported", Hint: "put a value that starts with ! in quotes"}
	}
	if tag != "!!null" {
		n.Kind, n.Tag, n.Value = Scalar, tag, in.Value
		n.Quoted = tag == String && in.Style != 0
		n.Templated = strings.Contains(in.Value, Opening)
		n.Size += len(in.Value)
	}
	return nil
}

func (p *parser) fillList(n *Node, in *yaml.Node, depth int) error {
	n.Kind, n.Items = List, make([]*Node, len(in.Content))
	for i, child := range in.Content {
		item, err := p.convert(child, depth+1)
		if err != nil {
			return err
		}
		n.Items[i] = item
	}
	n.measure()
	return nil
}

func (p *parser) fillMap(n *Node, in *yaml.Node, depth int) error {
	n.Kind, n.Entries = Map, make([]Entry, 0, len(in.Content)/2)
	lines := make(map[string]int, len(in.Content)/2)
	var merges []*Node
	for i := 0; i+1 < len(in.Content); i += 2 {
		key, err := p.convert(in.Content[i], depth+1)
		if err != nil {
			return err
		}
		value, err := p.convert(in.Content[i+1], depth+1)
		if err != nil {
			return err
		}
		value.Line = key.Line
		if key.Kind == Null {
			key.Value, key.Quoted = in.Content[i].Value, true
		}
		switch first, twice := lines[key.Value]; {
		case key.Kind == Map || key.Kind == List:
			return &Error{Line: key.Line, Message: "a key must be a single value", Hint: "put a value that starts with { in quotes"}
		case key.Tag == "!!merge" && value.Kind == List:
			merges = append(merges, value.Items...)
		case key.Tag == "!!merge":
			merges = append(merges, value)
		case twice:
			return &Error{Line: key.Line, Message: fmt.Sprintf("duplicate key %.80q", key.Value), Hint: fmt.Sprintf("it is also on line %d", first)}
		default:
			lines[key.Value] = key.Line
			n.Entries = append(n.Entries, Entry{Key: key.Value, Quoted: key.Quoted, Templated: key.Templated, Value: value})
		}
	}
	return p.mergeKeys(n, merges, lines)
}

// mergeKeys adds the entries of each "<<" that the map does not have yet.
func (p *parser) mergeKeys(n *Node, merges []*Node, lines map[string]int) error {
	for _, from := range merges {
		if from.Kind != Map {
			return &Error{Line: from.Line, Message: "<< takes a map, or a list of maps"}
		}
		p.aliased = true
		if p.merged += len(from.Entries) * valueSize; p.merged > MaxSize {
			return tooLarge(from.Line)
		}
		for _, e := range from.Entries {
			if _, set := lines[e.Key]; !set {
				lines[e.Key] = e.Value.Line
				n.Entries = append(n.Entries, e)
			}
		}
	}
	n.measure()
	return nil
}

func tooLarge(line int) *Error {
	return &Error{Line: line, Message: fmt.Sprintf(
		"with its aliases expanded, the file is past the limit of a million values or %d MiB", MaxSize>>20)}
}

// The library keeps its error types to itself, so its text is all there is to read.
var (
	errorPlace = regexp.MustCompile(`line (\d+)(?:, column \d+)?: `)
	// An unquoted password that starts with * would come back as an anchor's name.
	anchorName = regexp.MustCompile(`anchor '.*'`)
)

// SyntaxError explains an error of the YAML library about data.
func SyntaxError(err error, data []byte) *Error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	out := &Error{Line: 1}
	if places := errorPlace.FindAllStringSubmatchIndex(text, -1); places != nil {
		last := places[len(places)-1]
		out.Line, _ = strconv.Atoi(text[last[2]:last[3]])
		text = text[last[1]:]
	}
	out.Message = "invalid YAML: " + anchorName.ReplaceAllString(text, "anchor")
	switch {
	case strings.Contains(text, "expected ',' or") && bytes.Contains(data, []byte(Opening)):
		out.Hint = `inside { } or [ ], put a variable in quotes: "${{ vars.x }}"`
	case bytes.Contains(data, []byte("\n<<<<<<< ")):
		out.Hint = "the file holds the markers of a merge conflict"
	case bytes.Contains(data, []byte("\u00a0")):
		out.Hint = "the file has a no-break space, as text copied from a web page can; YAML needs a plain one"
	case bytes.Contains(data, []byte("\n\t")):
		out.Hint = "indent with spaces, not tabs"
	}
	return out
}
