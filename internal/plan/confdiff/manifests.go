package confdiff

import (
	"path"

	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// openManifests replaces each inline manifest by its objects, so that they are compared one
// by one. A manifest that cannot be taken apart safely stays text, and is masked.
func openManifests(reader yamlnode.Reader, before, after *tree, r *redact.Redactor) {
	if !before.is(mapping) && !after.is(mapping) {
		before.each(hide, talosdoc.Any, "contents")
		after.each(hide, talosdoc.Any, "contents")
		return
	}
	for _, name := range keysOf(before, after) {
		openManifest(reader, "contents", before.field(name), after.field(name), r)
	}
}

// openManifest does so for one manifest, whose text is at a key of each side.
func openManifest(reader yamlnode.Reader, key string, before, after *tree, r *redact.Redactor) {
	if before.equal(after) {
		return
	}
	sides := []*tree{before, after}
	var objects [2]*tree
	opaque := false
	for i, manifest := range sides {
		if manifest != nil {
			objects[i] = objectsOf(reader, manifest.text(key), r)
			opaque = opaque || objects[i] == nil || len(manifest.fields) > 1
		}
	}
	sameObjects := objects[0].equal(objects[1])
	for i, manifest := range sides {
		switch {
		case manifest == nil:
		case opaque:
			manifest.each(hide, key)
		case sameObjects:
			// The node still has to be given the new text.
			manifest.fields[key] = fromGo([]string{"(text)", "(the same objects, written differently)"}[i])
		default:
			*manifest = *objects[i]
		}
	}
}

// manifestReader reads the inline manifests of one config. They stand in one file, so they share its limit on aliases.
func manifestReader() yamlnode.Reader { return yamlnode.Reader{Expansion: new(int)} }

// objectsOf returns a manifest's objects by kind, namespace and name. It returns nil if the
// text is anything else, or if parsing it breaks up a secret.
func objectsOf(reader yamlnode.Reader, contents string, r *redact.Redactor) *tree {
	documents, err := talosdoc.ParseWith(reader, []byte(contents))
	if err != nil {
		return nil
	}
	objects := &tree{shape: mapping, fields: map[string]*tree{}}
	var scalars []string
	for _, document := range documents {
		scalars = append(scalars, yamlnode.Scalars(document.Node)...)
		object := fromYAML(document.Node)
		markByName(object, "")
		name := object.text("metadata", "name")
		id := path.Join(document.Kind, object.text("metadata", "namespace"), name)
		if document.Kind == "" || name == "" || objects.fields[id] != nil {
			return nil
		}
		object.whole = true
		objects.fields[id] = object
	}
	if r.Splits(contents, scalars) {
		return nil
	}
	return objects
}
