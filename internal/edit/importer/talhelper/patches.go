package talhelper

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// patch is one entry of a "patches" or "extraManifests" list.
type patch struct {
	entry *yamlnode.Node
	layer importer.Layer
	// file holds its text, before templates and variables. path is empty for an inline patch.
	file *importer.File
	path string
	// dir is where its file goes if it needs one and has none.
	dir string
	// verbatim patches have no variables.
	verbatim bool
	// forms are what it became, by the output of its template.
	forms map[string]*form
}

// form is a patch as the spec will have it, and as talhelper applies it.
type form struct {
	kept, resolved *importer.Patch
}

// stages holds each node's patches in talhelper's three rounds: its role's and its own, the global ones,
// and its extra documents. The templates of a round see the config that the round before left.
type stages [3][][]*patch

func (st stages) needSecrets() bool {
	return slices.ContainsFunc(slices.Concat(slices.Concat(st[:]...)...), func(p *patch) bool {
		return readsSecrets.Match(p.file.Plain)
	})
}

// readPatches reads every patch that a node uses, so that all that is missing is reported together.
func (s *source) readPatches(nodes []node) stages {
	known := map[*yamlnode.Node]*patch{}
	list := func(entries []*yamlnode.Node, layer importer.Layer, dir string, extra bool) (patches []*patch) {
		for _, entry := range entries {
			if known[entry] == nil {
				p := &patch{entry: entry, layer: layer, dir: dir, verbatim: extra, forms: map[string]*form{}}
				known[entry] = s.readPatch(p)
			}
			patches = append(patches, known[entry])
		}
		return patches
	}
	var st stages
	for _, n := range nodes {
		own, role := n.lists("patches", "overridePatches")
		ofRole := list(role, importer.RoleNodes, string(n.Role), false)
		st[0] = append(st[0], append(ofRole, list(own, importer.OneNode, n.Label(), false)...))
		st[1] = append(st[1], list(yamlnode.Items(s.root, "patches"), importer.AllNodes, "", false))
		own, role = n.lists("extraManifests", "overrideExtraManifests")
		ofNode := list(own, importer.OneNode, "", true)
		st[2] = append(st[2], append(ofNode, list(role, importer.RoleNodes, "", true)...))
	}
	return st
}

func (s *source) readPatch(p *patch) *patch {
	text := p.entry.Value
	p.file = &importer.File{Plain: []byte(text)}
	// Talos takes a single word for a file's name, and talhelper replaces nothing in such a file.
	bare := !strings.ContainsAny(text, " \n[{@") && text != ""
	if p.verbatim = p.verbatim || bare; p.verbatim || strings.HasPrefix(text, "@") {
		p.path = s.path(text)
		s.needsRevealing(p.entry, "is part of a file's name")
		file, err := s.Open(p.path)
		if err != nil {
			s.fail(p.entry, "patch "+err.Error(), "")
			file = &importer.File{}
		}
		file.Plain = yamlnode.UTF8(file.Plain)
		p.file = file
	}
	if !isTemplate(string(p.file.Plain)) {
		s.form(p, nil)
	}
	return p
}

// origin is where line 0 of the patch's text is.
func (s *source) origin(p *patch) clusters.Position {
	switch {
	case p.path != "":
		return clusters.Position{File: p.path}
	case p.entry.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		return s.at(p.entry)
	default:
		return clusters.Position{File: s.options.Path, Line: p.entry.Line - 1}
	}
}

// form converts a patch for the node whose config is given. Only a template reads that.
func (s *source) form(p *patch, c importer.Config) *form {
	text, substitute, secret := string(p.file.Plain), !p.verbatim, p.file.Secret
	if isTemplate(text) {
		// An inline patch has had its variables replaced with the talconfig's, before its template runs.
		if p.path == "" {
			x := s.expandInline(p, text)
			text, substitute, secret = x.value, false, len(x.secrets) > 0
		}
		data, err := templateData(c)
		sensitive := false
		if err == nil {
			text, sensitive, err = s.execute(text, data)
		}
		if secret = secret || sensitive; err != nil {
			s.failTemplate(p.entry, err, secret)
			text = ""
		}
		s.note(p.entry, "the patch's Go template was run once for each node, and the results are in the spec")
	}
	if p.forms[text] == nil {
		p.forms[text] = s.newForm(p, text, substitute, secret)
	}
	return p.forms[text]
}

func (s *source) expandInline(p *patch, text string) expansion {
	at := s.origin(p)
	for line := range strings.Lines(text) {
		if at.Line++; !strings.HasPrefix(strings.TrimSpace(line), "#") {
			s.report(s.env.expand(line), at)
		}
	}
	return s.env.expand(text)
}

func (s *source) newForm(p *patch, text string, substitute, secret bool) *form {
	x := expansion{value: text}
	switch {
	case substitute && p.path == "":
		x = s.expandInline(p, text)
	case substitute:
		x = s.expandFile(p.path, []byte(text))
	}
	if len(x.names) == 0 && !strings.Contains(text, "$$") {
		// The user's own text keeps the lines of errors right.
		x.value = text
	}
	spelt, ok := s.respell(text, x.value, substitute)
	if !ok {
		spelt, secret = importer.Escape(x.value), secret || len(x.secrets) > 0
		s.note(p.entry, "a variable in this patch stands for more than one value, so the patch has the values in "+
			"place of its variables")
	}
	spelt = s.draft.FollowVersions(spelt)

	kept := &importer.Patch{Layer: p.layer, Origin: s.origin(p), Comment: p.entry.HeadComment}
	kept.File = importer.File{Plain: []byte(spelt), Secret: secret, Recipients: s.draft.Vars.File.Recipients}
	if p.file.Secret {
		kept.Recipients = p.file.Recipients
	}
	if spelt == string(p.file.Plain) {
		kept.Sealed = p.file.Sealed
	}
	s.place(kept, p)
	resolved := &importer.Patch{Layer: importer.OneNode, Path: kept.Path, Origin: kept.Origin}
	resolved.Plain = []byte(importer.Escape(x.value))
	return &form{kept, resolved}
}

// place keeps a file under its own name and an inline mapping inline. Any other inline patch needs a file.
func (s *source) place(kept *importer.Patch, p *patch) {
	if p.path != "" {
		name, err := filepath.Rel(filepath.Dir(s.options.Path), p.path)
		if _, below, found := strings.Cut("/"+filepath.ToSlash(cmp.Or(name, p.path)), "/patches/"); found {
			name = below
		} else if err != nil || !filepath.IsLocal(name) {
			name = filepath.Base(p.path)
		}
		kept.Path = "patches/" + filepath.ToSlash(name)
		return
	}
	documents, _ := yamlnode.Parse(kept.Plain)
	name := "patch"
	if len(documents) > 0 && len(documents[0].Content) > 0 {
		body := documents[0].Content[0]
		name = importer.Topic(body)
		if len(documents) == 1 && yamlnode.IsMap(body) && !kept.Secret {
			comments := []string{p.entry.HeadComment, documents[0].HeadComment, body.HeadComment, firstComment(body)}
			body.HeadComment = strings.Join(slices.DeleteFunc(comments, func(c string) bool { return c == "" }), "\n")
			body.FootComment += documents[0].FootComment
			yamlnode.Each(body, func(n *yamlnode.Node) { n.Line += kept.Origin.Line })
			kept.Inline = body
		}
	}
	if p.entry.Anchor != "" {
		name = importer.Slug(p.entry.Anchor)
	}
	if kept.Secret {
		name += ".sops"
	}
	kept.Path = filepath.ToSlash(filepath.Join("patches", p.dir, name+".yaml"))
	if !strings.HasSuffix(string(kept.Plain), "\n") {
		// A final newline would become part of a block scalar that ends the patch.
		before, _ := yamlnode.Read(kept.Plain)
		after, _ := yamlnode.Read(append(slices.Clip(kept.Plain), '\n'))
		if slices.EqualFunc(before, after, yamlnode.Equal) {
			kept.Plain = append(kept.Plain, '\n')
		}
	}
}

// respell writes a patch with the spec's variables. It fails if that would not mean what resolved does.
func (s *source) respell(text, resolved string, substitute bool) (string, bool) {
	if !substitute || !strings.Contains(text, "$") {
		return importer.Escape(text), true
	}
	spelt, err := yamlnode.Parse([]byte(text))
	if err != nil {
		return "", false
	}
	values, _ := yamlnode.Read([]byte(text))
	yamlnode.Each(yamlnode.List(values...), func(n *yamlnode.Node) { s.env.resolve(n) })
	wanted, err := yamlnode.Read([]byte(resolved))
	ok := err != nil || slices.EqualFunc(values, wanted, yamlnode.Equal)
	yamlnode.Each(yamlnode.List(spelt...), func(n *yamlnode.Node) {
		if !yamlnode.IsScalar(n) {
			return
		}
		value := yamlnode.Clone(n)
		x := s.env.resolve(value)
		if !x.inlined {
			n.Value = x.spelt
			return
		}
		ok = ok && len(x.secrets) == 0
		yamlnode.Each(value, func(n *yamlnode.Node) { n.Value = importer.Escape(n.Value) })
		*n = *value
	})
	importer.Unflow(yamlnode.List(spelt...))
	rewritten, err := yamlnode.Write(spelt...)

	// Editing the text keeps its blank lines and indentation, so that is preferred where it gives the same.
	edited := s.env.expand(text).spelt
	a, errEdited := yamlnode.Read([]byte(edited))
	b, _ := yamlnode.Read(rewritten)
	if errEdited == nil && slices.EqualFunc(a, b, yamlnode.Equal) {
		return edited, ok
	}
	return string(rewritten), ok && err == nil
}
