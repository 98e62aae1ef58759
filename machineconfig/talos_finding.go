package machineconfig

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// namedNodes is how many nodes a problem lists by name.
const namedNodes = 3

// finding is an error or a warning about one node's config.
type finding struct {
	warning bool
	// missing marks a finding that a further patch could mend by adding something.
	missing       bool
	message, hint string
	// position is set when a patch is the cause. Otherwise field names the node's setting.
	position clusters.Position
	field    string
	// path is the finding's place in the main document, by which a line of the patch is found.
	path string
	// moved is its place in another document, which is looked for after path.
	moved place
	// line is a line of the patch's text, which for an inline patch is not that of any file.
	line int
}

// place is a dotted path in the document of an ID.
type place struct{ document, path string }

func (f finding) isError() bool { return !f.warning }

// quotePart quotes a part or another spelling of a value, unless the value holds a secret. Masking would miss it.
func (t *talosCluster) quotePart(part, value string) string {
	if t.redactor().Holds(value) {
		return redact.Mask
	}
	return strconv.Quote(part)
}

// positionIn turns a line of the text of one of a node's patches into a line of the user's file.
func (t *talosCluster) positionIn(node *clusters.Node, index int, p *patch, line int) clusters.Position {
	start := node.Patches[index].Position
	found := t.spec.Position(fmt.Sprintf("nodes.%s.patches.%d%s", node.Name, index, p.paths()[line]))
	if found.File == start.File {
		return found
	}
	return start
}

// positionOf returns where one of a node's patches says what a finding is about, or else the patch's start.
func (t *talosCluster) positionOf(f finding, node *clusters.Node, index int) clusters.Position {
	start := node.Patches[index].Position
	var places []place
	if f.path != "" {
		places = append(places, place{talosdoc.Main, f.path})
	}
	if f.moved.document != "" {
		// A document that lacks the field is still nearer than the patch's start.
		for path := f.moved.path; path != ""; path = path[:max(strings.LastIndex(path, "."), 0)] {
			places = append(places, place{f.moved.document, path})
		}
		places = append(places, place{f.moved.document, "kind"})
	}
	for _, at := range places {
		for _, prefix := range t.load(node.Patches[index]).documents[at.document] {
			found := t.spec.Settings(fmt.Sprintf("nodes.%s.patches.%d%s.%s", node.Name, index, prefix, at.path))
			if len(found) > 0 && found[0].Position.File == start.File {
				return found[0].Position
			}
		}
	}
	return clusters.Position{File: start.File, Line: max(start.Line, 1)}
}

func pathsByLine(text []byte) map[int]string {
	paths := map[int]string{}
	var visit func(node *yaml.Node, line int, path string)
	visit = func(node *yaml.Node, line int, path string) {
		// A mapping starts on the line of its first key, which is the more exact of the two.
		for key, value := range yamlnode.Fields(node) {
			visit(value, key.Line, path+"."+key.Value)
		}
		for i, item := range yamlnode.Items(node) {
			visit(item, item.Line, path+"."+strconv.Itoa(i))
		}
		if paths[line] == "" {
			paths[line] = path
		}
	}
	documents, _ := talosdoc.Parse(text)
	for i, document := range documents {
		visit(document.Node, document.Node.Line, talosdoc.DocumentPrefix(i, len(documents)))
	}
	return paths
}

// summarise reports each finding once, with the nodes that share it.
func (t *talosCluster) summarise(byNode [][]finding) (problems, warnings clusters.Problems) {
	var order []finding
	nodes := map[finding][]string{}
	for i, findings := range byNode {
		name := t.spec.Nodes[i].Name
		for _, f := range findings {
			if f.position.File == "" {
				f.position = t.spec.Position(strings.TrimSuffix("nodes."+name+"."+f.field, "."))
			}
			if nodes[f] == nil {
				order = append(order, f)
			}
			if names := nodes[f]; len(names) == 0 || names[len(names)-1] != name {
				nodes[f] = append(names, name)
			}
		}
	}
	for _, f := range order {
		names := nodes[f]
		list := strings.Join(names[:min(len(names), namedNodes)], ", ")
		if len(names) > namedNodes {
			list += fmt.Sprintf(" and %d more", len(names)-namedNodes)
		}
		message := fmt.Sprintf("%s (on %s)", t.redactor().Text(f.message), list)
		problem := clusters.Problem{Position: f.position, Message: message, Hint: f.hint}
		if f.warning {
			warnings = append(warnings, problem)
		} else {
			problems = append(problems, problem)
		}
	}
	return problems, warnings
}
