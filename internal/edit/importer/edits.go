package importer

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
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
	// order names the documents among which this one has its place. Only nodes that agree in it share the edit.
	order string
}

// edits returns what turns the config into the wanted one.
func (c Config) edits(wanted Config) []edit {
	var edits []edit
	for _, document := range c {
		if wanted.Find(DocumentID(document)) == nil {
			edits = append(edits, edit{document: document, remove: true})
		}
	}
	order, misplaced := strings.Join(wanted.authorizers(), " "), c.misplacedAuthorizers(wanted)
	for _, document := range wanted {
		id := DocumentID(document)
		if have := c.Find(id); slices.Contains(misplaced, id) {
			edits = append(edits, edit{document: document, remove: have != nil, value: document, order: order})
		} else {
			edits = append(edits, documentEdits(have, document)...)
		}
	}
	return edits
}

// misplacedAuthorizers returns the wanted ones that must be added anew. A patch can put one only at the end.
func (c Config) misplacedAuthorizers(wanted Config) []string {
	left := wanted.authorizers()
	for _, id := range c.authorizers() {
		if len(left) > 0 && id == left[0] && yamlnode.Equal(c.Find(id), wanted.Find(id)) {
			left = left[1:]
		}
	}
	return left
}

func documentEdits(have, want *yamlnode.Node) []edit {
	changes := compare(nil, have, want)
	for i := range changes {
		changes[i].document = want
	}
	kind := yamlnode.Text(want, "kind")
	switch {
	case kind == talosdoc.Main || len(changes) == 0:
		return changes
	case have == nil:
		return []edit{{document: want, value: want}}
	case kind == talosdoc.ResolverKind, kind == "HostnameConfig",
		kind != talosdoc.EncryptionKind && talosdoc.Since(kind) > version.Machinery:
		// The spec's fields render into these, and would be lost with the document.
		for _, edits := range [][]edit{changes, wholeFields(changes)} {
			if reaches(have, edits, want) {
				return edits
			}
		}
	case !slices.ContainsFunc(changes, func(e edit) bool { return e.remove }):
		partial := header(want)
		for _, e := range changes {
			yamlnode.Set(partial, e.value, e.path...)
		}
		if edits := []edit{{document: want, value: partial}}; reaches(have, edits, want) {
			return edits
		}
	}
	return []edit{{document: want, remove: true, value: want}}
}

// wholeFields widens edits to the document's own fields, for those that a patch replaces.
func wholeFields(edits []edit) (whole []edit) {
	for _, e := range edits {
		if !slices.ContainsFunc(whole, func(w edit) bool { return w.path[0] == e.path[0] }) {
			value := yamlnode.Get(e.document, e.path[0])
			whole = append(whole, edit{document: e.document, path: e.path[:1], remove: value == nil, value: value})
		}
	}
	return whole
}

// reaches reports whether Talos's rules of merging make the wanted document of another and its edits.
func reaches(have *yamlnode.Node, edits []edit, want *yamlnode.Node) bool {
	left, patch := yamlnode.Clone(have), header(want)
	for _, e := range edits {
		if len(e.path) == 0 {
			patch = e.value
			continue
		}
		if e.remove {
			yamlnode.Delete(left, e.path...)
		}
		yamlnode.Set(patch, yamlnode.Clone(e.value), e.path...)
	}
	pair := Config{left, patch}.Documents()
	if !pair[0].Known() {
		return true
	}
	target, _ := pair[0].Decode()
	change, _ := pair[1].Decode()
	if target == nil || change == nil {
		return false
	}
	merged, err := talosdoc.Merge(target, change)
	if err != nil {
		return false
	}
	written, err := talosdoc.Written(merged)
	return err == nil && len(Config{written.Node}.Differences(Config{want})) == 0
}

// keyedMaps lose their keys one by one. To delete the whole map would also delete any key that the user adds later.
var keyedMaps = []string{"machine.nodeLabels", "labels", "taints"}

func compare(path []string, have, want *yamlnode.Node) []edit {
	joined := strings.Join(path, ".")
	switch {
	case yamlnode.Equal(have, want):
		return nil
	case want == nil && slices.Contains(keyedMaps, joined):
		want = yamlnode.Map()
	case want == nil:
		return []edit{{path: path, remove: true}}
	case joined == "cluster.apiServer.auditPolicy", yamlnode.IsScalar(want), have == nil && len(want.Content) == 0,
		yamlnode.Get(want, "crt") != nil:
		// A patch replaces these whole, and a certificate together with its key.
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
			id := DocumentID(e.document)
			if missing := Config(*patch).Find(id) == nil; missing && id == mainID {
				*patch = slices.Insert(*patch, 0, yamlnode.Map())
			} else if missing {
				*patch = append(*patch, header(e.document))
			}
			if value == nil {
				value = deletion()
			}
			yamlnode.Set(Config(*patch).Find(id), yamlnode.Clone(value), e.path...)
		case value == nil:
			document := header(e.document)
			yamlnode.Set(document, yamlnode.String("delete"), "$patch")
			*patch = append(*patch, document)
		default:
			*patch = append(*patch, value)
		}
	}
	for _, e := range edits {
		switch {
		case !e.remove || e.value == nil:
		case len(e.path) == 0 && talosdoc.Since(yamlnode.Text(e.document, "kind")) > version.Machinery:
			// A config may be invalid without the document, so one patch does both.
			add(&setting, e, nil)
		default:
			add(&clearing, e, nil)
		}
		add(&setting, e, e.value)
	}
	return clearing, setting
}
