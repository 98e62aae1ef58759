package talosdoc

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Patched is a node's patches, for what must be known before its config is rendered.
type Patched struct {
	node    string
	patches [][]*yamlnode.Node
}

// PatchesOf reads a node's patches. Rendering reports one that cannot be read.
func PatchesOf(node clusters.Node) Patched {
	p := Patched{node: node.Name}
	for _, patch := range node.Patches {
		documents, _ := yamlnode.Read(patch.YAML)
		p.patches = append(p.patches, documents)
	}
	return p
}

// At returns what the patches leave at a dotted path, or where Talos 1.14 has moved it, and the spec's field that does
// it. The field is empty if no patch touches the path. The value is nil if one deletes it, or edits only a part of it.
func (p Patched) At(path string) (value *yamlnode.Node, field string) {
	move, rest, moved := MoveAbove(path)
	ownKind, keys := Path(path).Split()
	for i, documents := range p.patches {
		for j, document := range documents {
			at, leaves := strings.Join(keys, "."), leftByMerge
			switch kind := yamlnode.Text(document, "kind"); {
			case yamlnode.IsList(document) && ownKind == Main:
				leaves = leftByOperations
			case moved && kind == move.Kind():
				at, leaves = strings.Join(move.New.keys(), ".")+rest, move.leftByDocument
			case kind != ownKind:
				continue
			}
			if left, touches := leaves(document, strings.Split(at, ".")); touches {
				value = left
				field = fmt.Sprintf("nodes.%s.patches.%d%s.%s", p.node, i, DocumentPrefix(j, len(documents)), at)
			}
		}
	}
	return value, strings.TrimSuffix(field, ".")
}

// DocumentPrefix is how clusters names one document of a patch in a path.
func DocumentPrefix(index, count int) string {
	if count == 1 {
		return ""
	}
	return "." + strconv.Itoa(index)
}

// leftByDocument reads a patch of the move's new kind.
func (m Move) leftByDocument(patch *yamlnode.Node, keys []string) (value *yamlnode.Node, touched bool) {
	deleted := yamlnode.Text(patch, "$patch") == "delete"
	switch {
	case m.Old == CNI && deleted:
		return yamlnode.String(constants.NoneCNI), true
	case m.Old == CNI:
		return yamlnode.String(constants.FlannelCNI), true
	case m.New == Path(m.Kind()):
		return yamlnode.Bool(!deleted), true
	case deleted:
		// What the spec says goes to the old field, if a patch brings that back.
		return nil, false
	}
	value, touched = leftByMerge(patch, keys)
	return m.spelling.toOld(value), touched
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
