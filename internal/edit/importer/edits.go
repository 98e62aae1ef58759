package importer

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer/tree"
)

// edit is one thing that a strategic merge patch must do to a config.
type edit struct {
	// document is the one that is edited; only its apiVersion, kind and name matter.
	document *tree.Node
	// path is empty for a whole document.
	path []string
	// remove deletes what is there first. Lists append, so that is the only way to replace one.
	remove bool
	// value is merged in. It is nil for a removal alone.
	value *tree.Node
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
				tree.Set(partial, e.value, e.path...)
			}
			edits = append(edits, edit{document: document, value: partial})
		}
	}
	return edits
}

func compare(path []string, have, want *tree.Node) []edit {
	joined := strings.Join(path, ".")
	switch {
	case tree.Equal(have, want):
		return nil
	case want == nil && joined == "machine.nodeLabels":
		// Deleting the whole map would also delete any label that the user adds later.
		want = tree.Map()
	case want == nil:
		return []edit{{path: path, remove: true}}
	case joined == "cluster.apiServer.auditPolicy", tree.IsScalar(want), have == nil && len(want.Content) == 0:
		// A patch replaces these whole.
		return []edit{{path: path, value: want}}
	}
	if tree.IsList(want) {
		had := tree.Items(have)
		if len(had) <= len(want.Content) && slices.EqualFunc(had, want.Content[:len(had)], tree.Equal) {
			return []edit{{path: path, value: tree.List(want.Content[len(had):]...)}}
		}
		if len(want.Content) == 0 {
			want = nil
		}
		return []edit{{path: path, remove: true, value: want}}
	}
	var edits []edit
	keys := tree.Keys(want)
	for _, key := range tree.Keys(have) {
		if !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		edits = append(edits, compare(append(slices.Clip(path), key), tree.Get(have, key), tree.Get(want, key))...)
	}
	return edits
}

// header returns the fields that identify a document. The main document needs none.
func header(document *tree.Node) *tree.Node {
	n := tree.Map()
	for _, key := range []string{"apiVersion", "kind", "name"} {
		tree.Set(n, tree.Get(document, key), key)
	}
	return n
}

// distance is how much patching a config needs.
type distance struct{ removals, size int }

func measure(edits []edit) (d distance) {
	for _, e := range edits {
		d.size += tree.Size(e.value)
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

func deletion() *tree.Node { return tree.At(tree.Text("delete"), "$patch") }

// documents returns the edits as two patches: what must go before it is set again, and the rest.
func documents(edits []edit) (clearing, setting []*tree.Node) {
	add := func(patch *[]*tree.Node, e edit, value *tree.Node) {
		switch {
		case len(e.path) > 0:
			if Config(*patch).Main() == nil {
				*patch = slices.Insert(*patch, 0, tree.Map())
			}
			if value == nil {
				value = deletion()
			}
			tree.Set(Config(*patch).Main(), tree.Clone(value), e.path...)
		case value == nil:
			document := header(e.document)
			tree.Set(document, tree.Text("delete"), "$patch")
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
