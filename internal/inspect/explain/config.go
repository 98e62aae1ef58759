package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// documentID is what a path starts with in a diff: nothing for the main document, else Kind or Kind/name.
func documentID(document *yamltree.Node) string {
	return strings.TrimSuffix(document.Get("kind").Text()+"/"+document.Get("name").Text(), "/")
}

func (e *explainer) fromConfig(path string) ([]Answer, error) {
	file, err := yamltree.Parse("", e.config)
	if err != nil {
		return nil, err
	}
	if answers := e.inDocuments(file.Documents, path); answers != nil {
		return answers, nil
	}
	var answers []Answer
	for _, home := range newHomes(path) {
		kind, _ := talosdoc.Path(home).Split()
		if !slices.ContainsFunc(file.Documents, func(d *yamltree.Node) bool { return d.Get("kind").Text() == kind }) {
			continue
		}
		found := e.inDocuments(file.Documents, home)
		if found == nil {
			found = e.removal(home)
		}
		answers = append(answers, found...)
	}
	if answers == nil {
		return e.removal(path), nil
	}
	return answers, nil
}

// newHomes returns where Talos 1.14 has a field of the main document, or each field of a block.
func newHomes(path string) (homes []string) {
	if move, rest, moved := talosdoc.MoveAbove(path); moved {
		return []string{string(move.New) + rest}
	}
	for _, move := range talosdoc.Moves {
		home := string(move.New)
		if move.Old != move.Field() {
			home = move.Kind()
		}
		if _, inBlock := within(string(move.Old), path); inBlock && !slices.Contains(homes, home) {
			homes = append(homes, home)
		}
	}
	// A whole document has its fields.
	return slices.DeleteFunc(slices.Clone(homes), func(home string) bool {
		kind, keys := talosdoc.Path(home).Split()
		return len(keys) > 0 && slices.Contains(homes, kind)
	})
}

func (e *explainer) inDocuments(documents []*yamltree.Node, path string) (answers []Answer) {
	for _, document := range documents {
		id := documentID(document)
		inner, ok := within(path, id)
		if kind := document.Get("kind").Text(); path == kind {
			inner, ok = "", true
		}
		if n, rest := document.Find(inner); ok && rest == "" {
			answers = append(answers, e.leaves(document, inner, n)...)
		}
	}
	return answers
}

// removal explains a path that a patch or a null took out of the config.
func (e *explainer) removal(path string) []Answer {
	id, inner := talosdoc.Main, path
	if kind, _ := talosdoc.Path(path).Split(); kind != talosdoc.Main {
		id, inner, _ = strings.Cut(path, ".")
	}
	found := e.patchesAt(id, inner)
	fields := e.fieldsAt(path)
	switch {
	case found != nil || fields == nil:
	case fields[0].removed:
		found = fields
	case e.throughAPI(path):
		reason := "a worker cannot set it, so it goes through the Kubernetes API, from " + fields[0].String()
		return []Answer{{Path: path, Value: "(not set)", Reasons: []string{reason}}}
	}
	if found == nil {
		return nil
	}
	return []Answer{{Path: path, Value: "(not set)", Reasons: []string{"removed at " + found[0].String()}}}
}

// throughAPI reports whether the spec's value for a path of a Talos config goes to the Node, and not there.
func (e *explainer) throughAPI(path string) bool {
	if e.cluster.Talos == nil {
		return false
	}
	elsewhere := nodemeta.ThroughAPI(e.cluster, e.node)
	for section, values := range map[string]map[string]string{
		"machine.nodeLabels": elsewhere.Labels, "machine.nodeTaints": elsewhere.Taints,
		talosdoc.NodeKind + ".labels": elsewhere.Labels, talosdoc.NodeKind + ".taints": elsewhere.Taints,
	} {
		key, ok := within(path, section)
		if _, has := values[key]; ok && (has || key == "" && len(values) > 0) {
			return true
		}
	}
	return false
}

// within returns the part of a path after a prefix.
func within(path, prefix string) (string, bool) {
	rest, ok := strings.CutPrefix(path, prefix)
	if prefix == "" || rest == "" {
		return rest, ok
	}
	return rest[1:], ok && (rest[0] == '.' || rest[0] == '/')
}

func join(parent, child string) string {
	return strings.Trim(parent+"."+child, ".")
}

func (e *explainer) leaves(document *yamltree.Node, inner string, n *yamltree.Node) (answers []Answer) {
	for _, entry := range n.Entries {
		answers = append(answers, e.leaves(document, join(inner, entry.Key), entry.Value)...)
	}
	if answers != nil {
		return answers
	}
	id := documentID(document)
	answer := Answer{Path: join(id, inner), Value: e.show(inner, n.JSON(true))}
	// Patches append to lists, so an index says nothing of where an item came from: all that fed the list are named.
	traced, isList := enclosingList(document, inner)
	found := append(e.patchesAt(id, traced), e.fieldsAt(join(id, traced))...)
	found = slices.DeleteFunc(found, func(r reason) bool {
		return r.removed || !r.inPatch && e.throughAPI(answer.Path)
	})
	replacedByPatch := len(found) > 0 && found[0].inPatch && !isList
	for i, r := range found {
		verb := "set at "
		switch {
		case r.overridden, i > 0 && replacedByPatch:
			verb = "overrides "
		case i > 0 || isList:
			verb = "from "
		}
		answer.Reasons = append(answer.Reasons, verb+r.String())
	}
	if len(found) == 0 {
		answer.Reasons = []string{e.generated()}
	}
	return []Answer{answer}
}

func (e *explainer) generated() string {
	reason := "a generated default"
	if talos := e.cluster.Talos; talos != nil {
		reason += fmt.Sprintf(" of contract %s, which %s selects", talos.Contract, e.cluster.Position("talos.contract"))
	}
	for _, patch := range e.node.Patches {
		if patch.Sealed && strings.Contains(string(patch.YAML), "kind:") {
			reason += "; the encrypted " + patch.Position.File + " may change it"
		}
	}
	return reason
}

func enclosingList(document *yamltree.Node, path string) (string, bool) {
	prefix := ""
	for key := range strings.SplitSeq(path, ".") {
		prefix = join(prefix, key)
		if n, rest := document.Find(prefix); rest == "" && n.Kind == yamltree.List {
			return prefix, true
		}
	}
	return path, false
}

// reason is a line that has a say in a value.
type reason struct {
	position clusters.Position
	// field is the spec's, unless the line is in a patch.
	field   string
	inPatch bool
	// overridden marks an earlier layer's value, and removed each layer of a field that ends in a null.
	overridden, removed bool
}

func (r reason) String() string {
	if r.inPatch {
		return r.position.String() + " (patch)"
	}
	return r.position.String() + " (" + r.field + ")"
}

// patchesAt returns the patches that name a path of a document, the last first.
func (e *explainer) patchesAt(id, path string) (found []reason) {
	for i, patch := range e.node.Patches {
		file, _ := yamltree.Parse("", patch.YAML)
		for j, document := range file.Documents {
			at := e.nodePath(fmt.Sprintf("patches.%d", i))
			if len(file.Documents) > 1 {
				at += fmt.Sprintf(".%d", j)
			}
			for _, inner := range mentions(document, id, path) {
				found = append([]reason{{position: e.cluster.Position(join(at, inner)), inPatch: true}}, found...)
			}
		}
	}
	return found
}

// pointerEscapes turns a JSON pointer into a dotted path.
var pointerEscapes = strings.NewReplacer("/", ".", "~1", "/", "~0", "~")

// mentions returns where in one document of a patch a path is set.
func mentions(document *yamltree.Node, id, path string) (places []string) {
	n, rest := document.Find(path)
	if document.Kind == yamltree.Map && documentID(document) == id && (rest == "" || n.Get("$patch") != nil) {
		return []string{path}
	}
	for i, operation := range document.Items {
		target := pointerEscapes.Replace(strings.TrimPrefix(operation.Get("path").Text(), "/"))
		_, inside := within(target, path)
		below, above := within(path, target)
		_, rest := operation.Get("value").Find(below)
		reaches := inside || above && rest == ""
		if id == talosdoc.Main && operation.Get("op").Text() != "test" && reaches {
			places = append(places, fmt.Sprint(i))
		}
	}
	return places
}

// fieldsAt returns the typed fields that are rendered at a path.
func (e *explainer) fieldsAt(path string) (found []reason) {
	fields, rest := e.sourceOf(path)
	for _, field := range fields {
		if strings.HasSuffix(field, ".") {
			field = join(strings.TrimSuffix(field, "."), rest)
		}
		field, isOwn := strings.CutPrefix(field, "node.")
		lookUp := func() []clusters.Setting {
			if isOwn {
				return e.cluster.Settings(e.nodePath(field))
			}
			return e.cluster.Settings(field)
		}
		settings := lookUp()
		// A link's document has other keys than its entry in the spec, so its name has to do.
		if name, _, _ := strings.Cut(rest, "."); settings == nil && strings.Contains(path, "Config/") {
			field = strings.TrimSuffix(field, rest) + name
			settings = lookUp()
		}
		for i, setting := range settings {
			removed := settings[0].Value == nil
			for _, at := range append([]clusters.Position{setting.Position}, setting.AddsTo...) {
				found = append(found, reason{position: at, field: field, overridden: i > 0, removed: removed})
			}
		}
	}
	return found
}
