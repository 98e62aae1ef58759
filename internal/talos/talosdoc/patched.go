package talosdoc

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Patched is a node's patches, for what must be known before its config is rendered.
type Patched struct {
	node    string
	patches [][]*yamlnode.Node
	// newForm is true if the contract generates the documents of Talos 1.14.
	newForm bool
}

// PatchesOf reads a node's patches. Rendering reports one that cannot be read.
func PatchesOf(c *clusters.Cluster, node clusters.Node) Patched {
	p := Patched{node: node.Name, newForm: generatesNewKinds(c)}
	for _, patch := range node.Patches {
		documents, _ := yamlnode.Read(patch.YAML)
		p.patches = append(p.patches, documents)
	}
	return p
}

func generatesNewKinds(c *clusters.Cluster) bool {
	if c.Talos == nil {
		return false
	}
	contract, err := version.Parse(c.Talos.Contract)
	return err == nil && contract.Minor >= newkinds.Since
}

// GeneratedAt returns where a cluster's contract has a field of the main document.
func GeneratedAt(c *clusters.Cluster, old Path) Path {
	if move, moved := MoveOf(old); moved && generatesNewKinds(c) {
		return move.New
	}
	return old
}

// At returns what the patches leave at a dotted path, or where Talos 1.14 has moved it, and the spec's field that does
// it. The field is empty if no patch touches the path. The value is nil if one deletes it, or edits only a part of it.
func (p Patched) At(path string) (value *yamlnode.Node, field string) {
	value, field = p.literallyAt(Path(path))
	move, rest, moved := MoveAbove(path)
	// A node refuses both forms at once, so the one that has a value is the one that is left.
	if !moved || value != nil {
		return value, field
	}
	switch inDocument, itsField, added := p.inDocument(move, rest); {
	case itsField != "":
		return inDocument, itsField
	case p.newForm, added && move.Old.RenderedFrom() != "":
		// What was deleted was not there, or the spec's value follows it to the document.
		return nil, ""
	}
	return nil, field
}

// documents yields each document of each patch, with the spec's field that it is.
func (p Patched) documents(yield func(field string, document *yamlnode.Node) bool) {
	for i, documents := range p.patches {
		for j, document := range documents {
			if !yield(fmt.Sprintf("nodes.%s.patches.%d%s", p.node, i, DocumentPrefix(j, len(documents))), document) {
				return
			}
		}
	}
}

func (p Patched) literallyAt(path Path) (value *yamlnode.Node, field string) {
	kind, keys := path.Split()
	for start, document := range p.documents {
		leaves := leftByMerge
		if yamlnode.IsList(document) {
			leaves = leftByOperations
		}
		if left, touches := leaves(document, keys); touches && yamlnode.Text(document, "kind") == kind {
			value, field = left, start+"."+strings.Join(keys, ".")
		}
	}
	return value, field
}

// inDocument is At for the new form alone, in the old spelling. added is true if the patches leave such a document.
func (p Patched) inDocument(move Move, rest string) (value *yamlnode.Node, field string, added bool) {
	keys := (move.New + Path(rest)).keys()
	for start, document := range p.documents {
		if yamlnode.Text(document, "kind") != move.Kind() {
			continue
		}
		added = yamlnode.Text(document, "$patch") != "delete"
		left, touches := leftByMerge(document, keys)
		switch {
		case move.New == Path(move.Kind()):
			value, field = move.presence(added), start
		case !added && p.newForm && move.Old.RenderedFrom() == "":
			// The generated value goes with the document. One of the spec's would follow to the old field.
			value, field = nil, start
		case !added:
			value, field = nil, ""
		case touches:
			value, field = move.spelling.toOld(left), start+"."+strings.Join(keys, ".")
		}
	}
	return value, field, added
}

// presence returns the old field's value for a setting that is now whether there is a document.
func (m Move) presence(there bool) *yamlnode.Node {
	switch {
	case m.Old != CNI:
		return yamlnode.Bool(there)
	case there:
		return yamlnode.String(constants.FlannelCNI)
	}
	return yamlnode.String(constants.NoneCNI)
}

// DocumentPrefix is how clusters names one document of a patch in a path.
func DocumentPrefix(index, count int) string {
	if count == 1 {
		return ""
	}
	return "." + strconv.Itoa(index)
}

// leftByMerge reads a strategic merge patch.
func leftByMerge(patch *yamlnode.Node, keys []string) (value *yamlnode.Node, touched bool) {
	value = patch
	for _, key := range keys {
		if value = yamlnode.Get(value, key); yamlnode.Text(value, "$patch") == "delete" {
			return nil, true
		}
	}
	return value, value != nil
}

// leftByOperations reads a JSON6902 patch. An operation on a parent takes all that was below it away.
func leftByOperations(patch *yamlnode.Node, keys []string) (value *yamlnode.Node, touched bool) {
	for _, operation := range yamlnode.Items(patch) {
		target := strings.Split(yamlnode.Text(operation, "path"), "/")[1:]
		shared := min(len(target), len(keys))
		writes := slices.Contains([]string{"add", "replace", "remove"}, yamlnode.Text(operation, "op"))
		if !writes || !slices.Equal(target[:shared], keys[:shared]) {
			continue
		}
		if value, touched = nil, true; len(target) <= len(keys) {
			value = yamlnode.Get(yamlnode.Get(operation, "value"), keys[shared:]...)
		}
	}
	return value, touched
}
