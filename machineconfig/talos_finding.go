package machineconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talosdoc"
)

// namedNodes is how many nodes a problem lists by name.
const namedNodes = 3

// finding is an error or a warning about one node's config.
type finding struct {
	warning       bool
	message, hint string
	// position is set when a patch is the cause. Otherwise field names the node's setting.
	position clusters.Position
	field    string
}

func (f finding) isError() bool { return !f.warning }

// blame finds the patch that brought a finding about, by building the config again with ever
// fewer patches. It returns false if that patch holds placeholders, and so cannot be judged.
func (t *talosCluster) blame(node *clusters.Node, f finding) (finding, bool) {
	key := f.message + string(node.Role)
	for _, p := range node.Patches {
		key += "\n" + p.Position.String()
	}
	cached, ok := t.blamed.Load(key)
	if !ok {
		needed := len(node.Patches)
		for ; needed > 0; needed-- {
			d, _ := t.build(node, node.Patches[:needed-1])
			if !slices.ContainsFunc(t.check(node, d), func(other finding) bool { return other.message == f.message }) {
				break
			}
		}
		cached = needed
		t.blamed.Store(key, cached)
	}
	needed := cached.(int)
	if needed == 0 {
		return f, !t.tolerates(f.message)
	}
	cause := node.Patches[needed-1]
	f.position = clusters.Position{File: cause.Position.File, Line: max(cause.Position.Line, 1)}
	return f, !t.spec.Placeholders || !t.holdsPlaceholders(cause)
}

func (t *talosCluster) holdsPlaceholders(source clusters.Patch) bool {
	documents, _ := talosdoc.Parse(source.YAML)
	return slices.ContainsFunc(documents, func(d talosdoc.Document) bool {
		return slices.ContainsFunc(talosdoc.Scalars(d.Node), t.tolerates)
	})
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
		problem := clusters.Problem{Position: f.position, Message: fmt.Sprintf("%s (on %s)", t.redactor().Text(f.message), list), Hint: f.hint}
		if f.warning {
			warnings = append(warnings, problem)
		} else {
			problems = append(problems, problem)
		}
	}
	return problems, warnings
}
