package machineconfig

import (
	"errors"
	"fmt"
	"slices"

	coreconfig "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// draft is a node's config while it is being patched.
type draft struct {
	known coreconfig.Provider
	// mainText is the main document as a JSON6902 patch left it, until another patch follows.
	// It is written as it is, so that the output equals talosctl's.
	mainText []byte
	unknown  talosdoc.Config
}

// merge has machinery apply one document of a strategic merge patch.
func (d *draft) merge(document config.Document) error {
	// Machinery lets its result point into the patch.
	single, err := container.New(document.Clone())
	if err != nil {
		return err
	}
	merged, err := configpatcher.StrategicMerge(d.known, configpatcher.NewStrategicMergePatch(single))
	if err != nil {
		return err
	}
	d.known, d.mainText = merged, nil
	return nil
}

type mergeStep struct {
	document config.Document
	line     int
}

func (s mergeStep) applyTo(d *draft) *finding {
	if err := d.merge(s.document); err != nil {
		return &finding{line: s.line, message: "the patch does not merge: " + err.Error()}
	}
	return nil
}

type deleteStep struct {
	selector configloader.Selector
	id, path string
	line     int
}

func (s deleteStep) applyTo(d *draft) *finding {
	// Machinery would append the deletion itself, and then fail to encode it.
	isTarget := func(document config.Document) bool { return idOf(document) == s.id }
	if s.id != talosdoc.Main && !slices.ContainsFunc(d.known.Documents(), isTarget) {
		return nothingToDelete(s.line, s.id)
	}
	switch err := d.merge(s.selector); {
	case errors.Is(err, configloader.ErrLookupFailed):
		return &finding{
			line: s.line, message: fmt.Sprintf("$patch: delete finds nothing at %s", s.path),
			hint: "move the patch to the nodes that have it, such as controlPlanes",
		}
	case err != nil:
		return &finding{line: s.line, message: fmt.Sprintf("$patch: delete cannot delete %s", s.path)}
	}
	return nil
}

func nothingToDelete(line int, id string) *finding {
	return &finding{warning: true, line: line, message: fmt.Sprintf("$patch: delete finds no document %s", id)}
}

func idOf(document config.Document) string {
	if named, ok := document.(config.NamedDocument); ok && named.Name() != "" {
		return document.Kind() + "/" + named.Name()
	}
	return document.Kind()
}

// unknownStep merges a document of a kind that machinery does not know.
type unknownStep struct {
	document talosdoc.Document
	line     int
}

func (p *patch) addUnknown(document talosdoc.Document) {
	line := document.Node.Line
	p.steps = append(p.steps, unknownStep{document: document, line: line})
	if deletes(document.Node) {
		return
	}
	const message = "unknown document kind %s passes through unchecked; the node judges it at apply"
	warning := finding{warning: true, line: line, message: fmt.Sprintf(message, document.Kind)}
	switch similar := talosdoc.SimilarKind(document.Kind); similar {
	case "":
	case document.Kind:
		warning.hint = "its known apiVersion is v1alpha1"
	default:
		warning.hint = fmt.Sprintf("did you mean %s?", similar)
	}
	p.findings = append(p.findings, warning)
}

func (s unknownStep) applyTo(d *draft) *finding {
	i := slices.IndexFunc(d.unknown, func(other talosdoc.Document) bool { return other.ID() == s.document.ID() })
	switch {
	case i < 0 && deletes(s.document.Node):
		return nothingToDelete(s.line, s.document.ID())
	case i < 0:
		added := s.document
		added.Node = mergeNodes(nil, added.Node)
		d.unknown = append(d.unknown, added)
	case deletes(s.document.Node):
		d.unknown = slices.Delete(d.unknown, i, i+1)
	default:
		d.unknown[i].Node = mergeNodes(d.unknown[i].Node, s.document.Node)
	}
	return nil
}

func deletes(node *yaml.Node) bool { return yamlnode.Text(node, "$patch") == "delete" }

// mergeNodes follows Talos's default rules: maps merge, lists append, scalars replace.
// It changes neither argument.
func mergeNodes(left, right *yaml.Node) *yaml.Node {
	if right.Kind == yaml.ScalarNode {
		return right
	}
	out := &yaml.Node{Kind: right.Kind}
	if left != nil && left.Kind == right.Kind {
		out.Content = slices.Clone(left.Content)
	}
	for key, value := range yamlnode.Fields(right) {
		if deletes(value) {
			yamlnode.Put(out, key.Value, nil)
		} else {
			yamlnode.Put(out, key.Value, mergeNodes(yamlnode.Lookup(out, key.Value), value))
		}
	}
	if right.Kind != yaml.SequenceNode {
		return out
	}
	for _, item := range right.Content {
		if deletes(item) {
			out.Content = slices.DeleteFunc(out.Content, func(other *yaml.Node) bool { return selects(item, other) })
		} else {
			out.Content = append(out.Content, mergeNodes(nil, item))
		}
	}
	return out
}

// selects reports whether a list item has the value that a deletion gives its first key.
func selects(deletion, item *yaml.Node) bool {
	for key, value := range yamlnode.Fields(deletion) {
		if key.Value != "$patch" {
			return yamlnode.Text(item, key.Value) == value.Value
		}
	}
	return false
}
