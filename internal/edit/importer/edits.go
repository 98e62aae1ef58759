package importer

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// edit is one thing that a strategic merge patch must do to a config.
type edit struct {
	// document is the one that is edited; only its apiVersion, kind and name matter.
	document *yamlnode.Node
	// path is empty for a whole document.
	path []string
	// remove deletes what is there first. Lists append, so that is the only way to replace one.
	remove bool
	// value is merged in. It is nil for a removal alone.
	value *yamlnode.Node
}

// edits returns what turns the config into the wanted one.
func (c Config) edits(wanted Config) []edit {
	var edits []edit
	for _, document := range c {
		if wanted.Find(DocumentID(document)) == nil {
			edits = append(edits, edit{document: document, remove: true})
		}
	}
	for _, document := range wanted {
		id := DocumentID(document)
		changes := compare(nil, c.Find(id), document)
		switch {
		case id == mainID || len(changes) == 0:
			for _, e := range changes {
				e.document = document
				edits = append(edits, e)
			}
		case c.Find(id) == nil:
			edits = append(edits, edit{document: document, value: document})
		case slices.ContainsFunc(changes, func(e edit) bool { return e.remove }):
			edits = append(edits, edit{document: document, remove: true, value: document})
		default:
			partial := header(document)
			for _, e := range changes {
				yamlnode.Set(partial, e.value, e.path...)
			}
			edits = append(edits, edit{document: document, value: partial})
		}
	}
	return edits
}

func compare(path []string, have, want *yamlnode.Node) []edit {
	joined := strings.Join(path, ".")
	switch {
	case yamlnode.Equal(have, want):
		return nil
	case want == nil && joined == "machine.nodeLabels":
		// Deleting the whole map would also delete any label that the user adds later.
		want = yamlnode.Map()
	case want == nil:
		return []edit{{path: path, remove: true}}
	case joined == "cluster.apiServer.auditPolicy", yamlnode.IsScalar(want), have == nil && len(want.Content) == 0:
		// A patch replaces these whole.
		return []edit{{path: path, value: want}}
	}
	if yamlnode.IsList(want) {
		had := yamlnode.Items(have)
		if len(had) <= len(want.Content) && slices.EqualFunc(had, want.Content[:len(had)], yamlnode.Equal) {
			return []edit{{path: path, value: yamlnode.List(want.Content[len(had):]...)}}
		}
		if len(want.Content) == 0 {
			want = nil
		}
		return []edit{{path: path, remove: true, value: want}}
	}
	var edits []edit
	keys := yamlnode.Keys(want)
	for _, key := range yamlnode.Keys(have) {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		inner := append(slices.Clip(path), key)
		edits = append(edits, compare(inner, yamlnode.Get(have, key), yamlnode.Get(want, key))...)
	}
	return edits
}

// header returns the fields that identify a document. The main document needs none.
func header(document *yamlnode.Node) *yamlnode.Node {
	n := yamlnode.Map()
	for _, key := range []string{"apiVersion", "kind", "name"} {
		yamlnode.Set(n, yamlnode.Get(document, key), key)
	}
	return n
}

// distance is how much patching a config needs.
type distance struct{ removals, size int }

func measure(edits []edit) (d distance) {
	for _, e := range edits {
		d.size += yamlnode.Leaves(e.value)
		if e.remove {
			d.removals++
			d.size++
		}
	}
	return d
}

// closer reports whether d is an improvement. A field whose effect a patch must undo is none.
func (d distance) closer(than distance) bool {
	return d.removals <= than.removals && d.size < than.size
}

func deletion() *yamlnode.Node { return yamlnode.At(yamlnode.String("delete"), "$patch") }

// documents returns the edits as two patches: what must go before it is set again, and the rest.
func documents(edits []edit) (clearing, setting []*yamlnode.Node) {
	add := func(patch *[]*yamlnode.Node, e edit, value *yamlnode.Node) {
		switch {
		case len(e.path) > 0:
			if Config(*patch).Main() == nil {
				*patch = slices.Insert(*patch, 0, yamlnode.Map())
			}
			if value == nil {
				value = deletion()
			}
			yamlnode.Set(Config(*patch).Main(), yamlnode.Clone(value), e.path...)
		case value == nil:
			document := header(e.document)
			yamlnode.Set(document, yamlnode.String("delete"), "$patch")
			*patch = append(*patch, document)
		default:
			*patch = append(*patch, value)
		}
	}
	for _, e := range edits {
		if e.remove && e.value != nil {
			add(&clearing, e, nil)
		}
		add(&setting, e, e.value)
	}
	return clearing, setting
}
