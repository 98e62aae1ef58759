package machineconfig

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"

	coreconfig "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// draft is a node's config before it is encoded.
type draft struct {
	// decoded are the documents of the known kinds, the main one first.
	decoded []config.Document
	// known is the config as machinery can know it. What Talos 1.14 moved is back in the main document.
	known coreconfig.Provider
	// written is nil, unless a document is beyond machinery. Then it has the main one and all of those.
	written talosdoc.Config
	// mainText is the main document as a JSON6902 patch left it, until another patch follows.
	// It is written as it is, so that the output equals talosctl's.
	mainText []byte
	unknown  talosdoc.Config
	// trips is as in patching.
	trips          int
	droppedRepeats bool
}

type mergeStep struct {
	document config.Document
	line     int
}

func (s mergeStep) applyTo(d *patching) *finding {
	if err := d.merge(s.document); err != nil {
		return &finding{line: s.line, message: "the patch does not merge: " + err.Error()}
	}
	return nil
}

type deleteStep struct {
	// selector is nil for a whole document.
	selector configloader.Selector
	document talosdoc.Document
	path     string
	line     int
}

func (s deleteStep) applyTo(d *patching) *finding {
	target := d.target(s.document.ID())
	switch {
	case target == nil:
		return s.withoutTarget(d)
	case s.selector == nil:
		d.remove(target)
		return nil
	}
	elsewhere := s.movedTo(d)
	d.mainText = nil
	switch err := talosdoc.Delete(s.selector, target); {
	case errors.Is(err, configloader.ErrLookupFailed):
		return &finding{
			line: s.line, message: fmt.Sprintf("$patch: delete finds nothing at %s", s.path),
			hint: cmp.Or(elsewhere, "move the patch to the nodes that have it, such as controlPlanes"),
		}
	case err != nil:
		return &finding{line: s.line, message: fmt.Sprintf("$patch: delete cannot delete %s", s.path)}
	case elsewhere != "":
		message := fmt.Sprintf("$patch: delete finds nothing at %s", s.path)
		return &finding{warning: true, line: s.line, message: message, hint: elsewhere}
	}
	return nil
}

func nothingToDelete(line int, id string) *finding {
	return &finding{warning: true, line: line, message: fmt.Sprintf("$patch: delete finds no document %s", id)}
}

func nameOf(document config.Document) string {
	if named, ok := document.(config.NamedDocument); ok {
		return named.Name()
	}
	return ""
}

// idOf is as [talosdoc.Document.ID].
func idOf(document config.Document) string {
	if document.Kind() == v1alpha1.Version {
		return talosdoc.Main
	}
	if name := nameOf(document); name != "" {
		return document.Kind() + "/" + name
	}
	return document.Kind()
}

// unknownStep merges a document of a kind that machinery does not know.
type unknownStep struct {
	document talosdoc.Document
	line     int
}

var kindName = regexp.MustCompile(`^[A-Za-z0-9]+$`)

func (p *patch) addUnknown(document talosdoc.Document) {
	line, similar := document.Node.Line, talosdoc.SimilarKind(document.Kind)
	if similar != "" && similar != document.Kind {
		p.refuse(line, "there is no document kind "+document.Kind, fmt.Sprintf("did you mean %s?", similar))
		return
	}
	if !kindName.MatchString(document.Kind) {
		p.refuse(line, "there is no document kind "+yamlnode.QuoteKey(document.Kind),
			"a kind has only plain letters and digits")
		return
	}
	p.steps = append(p.steps, unknownStep{document: document, line: line})
	if deletes(document.Node) {
		return
	}
	const message = "unknown document kind %s passes through unchecked; the node judges it at apply"
	warning := finding{warning: true, line: line, message: fmt.Sprintf(message, document.Kind)}
	if similar != "" {
		warning.hint = "its known apiVersion is v1alpha1"
	}
	p.findings = append(p.findings, warning)
}

func (s unknownStep) applyTo(d *patching) *finding {
	id := s.document.ID()
	switch target := d.unknown.get(id); {
	case target == nil && deletes(s.document.Node):
		return nothingToDelete(s.line, id)
	case target == nil:
		added := s.document
		added.Node = d.mergeNodes(nil, added.Node)
		d.unknown.add(id, added)
	case deletes(s.document.Node):
		d.unknown.remove(id)
	default:
		target.Node = d.mergeNodes(target.Node, s.document.Node)
	}
	return nil
}

func deletes(node *yaml.Node) bool { return yamlnode.Text(node, "$patch") == "delete" }
