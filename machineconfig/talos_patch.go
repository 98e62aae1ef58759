package machineconfig

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// patch is a loaded patch. Nodes share it, so applying it never changes it.
type patch struct {
	steps    []patchStep
	findings []finding
	// standsIn reports whether a text holds a placeholder. If sealed is true, any value at all may be one.
	standsIn func(text string) bool
	sealed   bool
	// paths maps a line of the patch's text to the first value on it, as clusters names it.
	paths func() map[int]string
	// documents holds, by ID, how clusters names each of the patch's documents.
	documents map[string][]string
	// minor is that of the nodes' Talos.
	minor int
}

// patchStep is one document of a patch, or one deletion in it.
type patchStep interface {
	applyTo(d *patching) *finding
}

func (p *patch) applyTo(d *patching) []finding {
	var findings []finding
	for _, step := range p.steps {
		if f := step.applyTo(d); f != nil && !p.sealed {
			findings = append(findings, *f)
		}
	}
	return findings
}

func (p *patch) refuse(line int, message, hint string) {
	if !p.sealed {
		p.findings = append(p.findings, finding{line: line, message: message, hint: hint})
	}
}

// placeholder matches the text that clusters puts in place of an encrypted value.
var placeholder = regexp.MustCompile(`sealed[0-9a-f]{26}`)

// tolerates reports whether a value may only stand in for an encrypted one, and so cannot be judged.
func (p *patch) tolerates(value string) bool { return p.sealed || p.standsIn(value) }

// numberPlaceholder matches what stands for an encrypted number. It is one only if it is among the secrets.
var numberPlaceholder = regexp.MustCompile(`\b\d{5}(\.5)?\b`)

// standsIn reports whether a text holds a placeholder.
func (t *talosCluster) standsIn(text string) bool {
	return t.spec.Placeholders && (placeholder.MatchString(text) ||
		slices.ContainsFunc(numberPlaceholder.FindAllString(text, -1), t.redactor().Holds))
}

type patchKey struct {
	text   string
	sealed bool
}

func (t *talosCluster) load(source clusters.Patch) *patch {
	once, _ := t.patches.LoadOrStore(patchKey{string(source.YAML), source.Sealed},
		sync.OnceValue(func() *patch { return t.parse(source) }))
	return once.(func() *patch)()
}

// parse loads each document alone, since one unknown kind makes machinery refuse the whole patch.
func (t *talosCluster) parse(source clusters.Patch) *patch {
	p := &patch{standsIn: t.standsIn, sealed: source.Sealed, minor: t.version.Minor}
	p.documents = map[string][]string{}
	p.paths = sync.OnceValue(func() map[int]string { return pathsByLine(source.YAML) })
	documents, err := talosdoc.Parse(source.YAML)
	if mistake, ok := errors.AsType[*yamlnode.Error](err); ok {
		p.refuse(mistake.Line, mistake.Message, mistake.Hint)
	}
	for i, document := range documents {
		line, since := document.Node.Line, talosdoc.Since(document.Kind)
		switch {
		case yamlnode.IsList(document.Node):
			p.addOperations(document.Node)
		case !yamlnode.IsMap(document.Node):
			p.refuse(line, "a patch is a mapping, or a list of JSON6902 operations", "")
		case p.standsIn(document.Kind + document.APIVersion + document.Name):
			// There is no telling which document this is.
		case document.Kind != talosdoc.Main && document.APIVersion == "":
			p.refuse(line, fmt.Sprintf("%s has no apiVersion", document.Kind), "add apiVersion: v1alpha1")
		case document.Kind == talosdoc.Main && document.APIVersion != "":
			p.refuse(line, "the document has an apiVersion but no kind", "")
		case since > t.version.Minor:
			const message = "%s needs Talos v1.%d, and %s is %s"
			p.refuse(line, fmt.Sprintf(message, document.Kind, since, t.versionField, t.version),
				"upgrade Talos first, and add the document in a later commit")
		case !document.Known():
			p.addUnknown(document)
		default:
			p.documents[document.ID()] = append(p.documents[document.ID()], talosdoc.DocumentPrefix(i, len(documents)))
			p.addDeletions(document, document.Node, nil)
			p.addMerge(document)
		}
	}
	return p
}

func (p *patch) addMerge(document talosdoc.Document) {
	if len(document.Node.Content) == 0 {
		return
	}
	typed, mistakes := decodeTolerantly(document, p.minor, p.tolerates)
	for _, mistake := range mistakes {
		// Keys are not encrypted, so these count in a sealed patch too.
		f := finding{line: mistake.Line, message: mistake.Message, hint: mistake.Hint}
		if mistake.MayBeNewer {
			f.warning, f.message = true, f.message+" passes through unchecked; the node judges it at apply"
		}
		p.findings = append(p.findings, f)
	}
	if typed != nil {
		p.steps = append(p.steps, mergeStep{document: typed, line: document.Node.Line})
	}
}

// decodeTolerantly decodes a document without those placeholders that do not fit their fields.
func decodeTolerantly(
	document talosdoc.Document, minor int, tolerates func(string) bool,
) (config.Document, []talosdoc.Mistake) {
	typed, mistakes := document.DecodeOn(minor)
	if typed != nil {
		return typed, mistakes
	}
	mistakes = slices.DeleteFunc(mistakes, func(m talosdoc.Mistake) bool { return m.MayBeNewer })
	tolerated := func(m talosdoc.Mistake) bool {
		return !m.UnknownKey && slices.ContainsFunc(yamlnode.Scalars(m.Value), tolerates)
	}
	if left := slices.DeleteFunc(slices.Clone(mistakes), tolerated); len(left) > 0 {
		return nil, left
	}
	talosdoc.RemoveAll(mistakes)
	return document.DecodeOn(minor)
}

// addDeletions moves each "$patch: delete" out of node into a step of its own, which then
// has a line to report. It returns true if that leaves nothing of node.
func (p *patch) addDeletions(document talosdoc.Document, node *yaml.Node, parents []*yaml.Node) bool {
	if directive := yamlnode.Lookup(node, "$patch"); directive != nil {
		p.addDeletion(document, node, parents, directive)
		node.Content = nil
		return true
	}
	if len(node.Content) == 0 {
		return false
	}
	var kept []*yaml.Node
	for key, value := range yamlnode.Fields(node) {
		if !p.addDeletions(document, value, append(parents, key)) {
			kept = append(kept, key, value)
		}
	}
	if yamlnode.IsList(node) {
		kept = slices.DeleteFunc(node.Content, func(item *yaml.Node) bool {
			return p.addDeletions(document, item, append(parents, nil))
		})
	}
	node.Content = kept
	// What only names the document must not create it.
	if len(parents) == 0 && len(p.steps) > 0 && onlyNames(node) {
		if last, ok := p.steps[len(p.steps)-1].(deleteStep); ok && last.document.ID() == document.ID() {
			node.Content = nil
		}
	}
	return len(node.Content) == 0
}

func onlyNames(node *yaml.Node) bool {
	for key := range yamlnode.Fields(node) {
		if !slices.Contains([]string{"apiVersion", "kind", "name"}, key.Value) {
			return false
		}
	}
	return true
}

// addDeletion has machinery load one deletion. A nil among the parents stands for a list.
func (p *patch) addDeletion(document talosdoc.Document, node *yaml.Node, parents []*yaml.Node, directive *yaml.Node) {
	if directive.Value != "delete" {
		p.refuse(directive.Line, `$patch takes only "delete"`,
			"to replace a value, delete it in one patch and set it in the next")
		return
	}
	path := document.ID()
	for _, key := range parents {
		if key != nil {
			path = joinPath(path, key.Value)
		}
	}
	for _, key := range slices.Backward(parents) {
		if key == nil {
			node = yamlnode.List(node)
		} else {
			node = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, node}}
		}
	}
	step := deleteStep{document: document, path: path, line: directive.Line}
	if len(parents) > 0 {
		step.selector = selectorOf(node)
	}
	// The main document as a whole cannot go.
	if step.selector != nil || len(parents) == 0 && document.Kind != talosdoc.Main {
		p.steps = append(p.steps, step)
		return
	}
	p.refuse(directive.Line, "$patch: delete cannot be used here",
		"it deletes a key, a document, or a list item named by one of its keys; "+
			"for anything inside a list item use JSON6902")
}

// selectorOf returns what machinery makes of a main document that holds one deletion, or nil.
func selectorOf(deletion *yaml.Node) configloader.Selector {
	text, err := yaml.Marshal(deletion)
	if err != nil {
		return nil
	}
	loaded, err := configloader.NewFromBytes(text, configloader.WithAllowPatchDelete())
	if err != nil {
		return nil
	}
	for _, document := range loaded.Documents() {
		if selector, ok := document.(configloader.Selector); ok {
			return selector
		}
	}
	return nil
}

func joinPath(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
