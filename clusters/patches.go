package clusters

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// The places in users' own YAML whose values are fetched, or identify something in a plan.
var (
	talosNames = regexp.MustCompile(`^(kind|name|hostname|machine\.network\.hostname|machine\.install\.image|` +
		`cluster\.(clusterName|controlPlane\.endpoint|extraManifests|externalCloudProvider\.manifests|` +
		`network\.cni\.urls|inlineManifests\.name))$`)
	objectNames = regexp.MustCompile(`^(apiVersion|kind|metadata\.(name|namespace))$`)
	listIndex   = regexp.MustCompile(`/(\d+|-)(/|$)`)
)

// patch resolves an item of patches. It also returns the patch's tree, for Position.
func (l *loader) patch(item *yamltree.Node, node *nodeVariables) (Patch, *yamltree.Node) {
	switch {
	case !item.IsSet() || l.rejected[item]:
		return Patch{}, item
	case item.Kind != yamltree.Scalar:
		return Patch{Position: positionOf(item), YAML: l.patchText(item)}, item
	case strings.Contains(item.Value, "\n"):
		l.reject(item, "remove the | and write the patch as YAML, or put it in a file",
			"a patch is a path or a map, not a block of text")
		return Patch{}, item
	}
	s := l.open(item, asPatch)
	if s == nil || !l.spend(item, len(s.text)) {
		return Patch{}, item
	}
	out := Patch{Position: positionOf(s.start()), YAML: s.text, Sealed: s.encrypted && l.offline}
	documents, changed := l.substituteAll(s, node)
	if changed || !s.verbatim {
		texts := make([][]byte, len(documents))
		for i, document := range documents {
			if texts[i] = l.patchText(document); !l.spend(item, len(texts[i])) {
				return Patch{}, item
			}
		}
		out.YAML = bytes.Join(texts, []byte("---\n"))
	}
	switch len(documents) {
	case 0:
		l.warn(s.start(), "", "the patch is empty")
		return Patch{}, nil
	case 1:
		return out, documents[0]
	default:
		return out, s.start().WithItems(documents)
	}
}

// patchText encodes one document of a patch, once for all the nodes that share it.
func (l *loader) patchText(document *yamltree.Node) []byte {
	text, known := l.patches[document]
	if known || !l.spend(document, document.Size) {
		return text
	}
	l.checkNoSecretNames(document, talosNames)
	for _, operation := range document.Items {
		pointer := listIndex.ReplaceAllString(operation.Get("path").Text(), "$2")
		if value := operation.Get("value"); value != nil {
			key := strings.ReplaceAll(strings.TrimPrefix(pointer, "/"), "/", ".")
			l.checkNoSecretNames(value.WithEntries([]yamltree.Entry{{Key: key, Value: value}}), talosNames)
		}
	}
	text = l.encode(document)
	l.patches[document] = text
	return text
}

// checkNoSecretNames refuses a secret variable in the places that a pattern matches.
func (l *loader) checkNoSecretNames(document *yamltree.Node, places *regexp.Regexp) {
	document.Walk(func(keys []string, n *yamltree.Node) {
		if !l.variables.holdsSecret[n] {
			return
		}
		if place := strings.Join(keys, "."); places.MatchString(place) {
			l.report(n, misplacedSecret(shownHint, place))
		}
	})
}

// schematic resolves a node's schematic: inline, a file, or a bare ID.
func (l *loader) schematic(n *yamltree.Node, node *nodeVariables) *Schematic {
	if !n.IsSet() || l.rejected[n] {
		return nil
	}
	if id := strings.ToLower(n.Value); digestPattern.MatchString(id) {
		return &Schematic{ID: id}
	}
	if n.Kind == yamltree.Scalar {
		if n = l.substitute(l.onlyMap(l.open(n, asSchematic)), node); n == nil {
			return nil
		}
	}
	if known, ok := l.schematics[n]; ok || !l.spend(n, n.Size) {
		return known
	}
	var in spec.Schematic
	l.decoder.Decode(n, "schematic", &in)
	text, err := yaml.Marshal(in)
	if err != nil {
		l.fail(n, "", "the schematic cannot be written as YAML")
	}
	digest := sha256.Sum256(text)
	out := &Schematic{
		ID: hex.EncodeToString(digest[:]), YAML: text, Extensions: in.Customization.SystemExtensions.OfficialExtensions,
	}
	l.schematics[n] = out
	return out
}
