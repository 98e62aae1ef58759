package topf

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// listing is a patch of the spec, for one node.
type listing struct {
	*importer.Patch
	// from is the file's whole result for the node, of which the patch may be a part.
	from *result
}

// convertPatches makes the spec's patches of the nodes' results.
func (s *source) convertPatches() {
	var places []*place
	results := map[*place][]*result{}
	for _, n := range s.nodes {
		for _, r := range n.results {
			if results[r.place] == nil {
				places = append(places, r.place)
			}
			results[r.place] = append(results[r.place], r)
		}
	}
	patches := map[*result][]*importer.Patch{}
	groups := map[string]bool{}
	for _, p := range places {
		groups[p.class] = true
	}
	for _, p := range places {
		switch {
		case !slices.ContainsFunc(results[p], func(r *result) bool { return len(r.documents) > 0 }):
			s.note(p.at(0), "the file gives no node anything, so it was left out")
		case p.template == nil:
			patch := s.plainPatch(p)
			for _, r := range results[p] {
				patches[r] = []*importer.Patch{patch}
			}
		default:
			for _, form := range s.formsOf(results[p], true) {
				patch := s.templatePatch(form, len(results[p]), groups)
				for _, o := range form.outlines {
					patches[o.result] = append(patches[o.result], patch)
				}
			}
		}
	}
	for _, n := range s.nodes {
		for _, r := range n.results {
			for _, patch := range patches[r] {
				n.listings = append(n.listings, listing{patch, r})
			}
		}
	}
}

func (s *source) plainPatch(p *place) *importer.Patch {
	patch := &importer.Patch{Layer: p.layer, Group: p.class, Path: p.name, Origin: p.at(0), File: *p.File}
	text := s.normalised(p.file, importer.Escape(p.plain.text))
	if !p.Secret {
		text = s.draft.FollowSharedVersions(text)
	}
	if text != p.plain.text {
		patch.Plain, patch.Sealed = []byte(text), nil
	}
	return patch
}

func (s *source) normalised(f *file, text string) string {
	text, lines := normalise(text)
	if len(lines) > 0 {
		line := lines[0]
		if f.template != nil {
			line = f.sourceLine(text)(line)
		}
		s.note(f.at(line), "an unquoted number or boolean is now spelt as topf reads it, such as 1.1 for 1.10")
	}
	return text
}

// form is a text that a template gives some nodes, but for values.
type form struct {
	outlines []*outline
	// alone is true if the template has no other form.
	alone bool
}

// formsOf sorts the results of one template by their outlines. For patches, it drops the empty ones.
func (s *source) formsOf(results []*result, patches bool) (forms []*form) {
	var outlines []*outline
	for _, r := range results {
		outlines = append(outlines, s.outlineOf(r))
	}
	first := outlines[0]
	if patches && slices.ContainsFunc(outlines, func(o *outline) bool { return o.text != first.text }) {
		if shared, rest := splitShared(outlines); shared != nil {
			forms, outlines = []*form{{outlines: shared}}, rest
		}
	}
	byText := map[string]*form{}
	for _, o := range outlines {
		if patches && len(mustRead(o.text)) == 0 {
			continue
		}
		if byText[o.text] == nil {
			byText[o.text] = &form{}
			forms = append(forms, byText[o.text])
		}
		byText[o.text].outlines = append(byText[o.text].outlines, o)
	}
	for _, f := range forms {
		f.alone = len(forms) == 1
	}
	s.noteLogic(first.file, slices.ContainsFunc(outlines, func(o *outline) bool { return len(o.written) > 0 }))
	return forms
}

func (s *source) noteLogic(f *file, insertsStructure bool) {
	conditions := f.template.conditions
	switch {
	case readsVersion(conditions):
		s.note(f.at(0), "the template chooses by version, and the spec has what it gives for the declared one")
	case insertsStructure || slices.ContainsFunc(conditions, func(r route) bool { return !r.is("Node", "Role") }):
		s.note(f.at(0), "the template has logic that a spec cannot have, so the spec has what it gives these nodes")
	}
}

var leadingNumber = regexp.MustCompile(`^\d+-`)

// templatePatch makes a patch of a form, in the widest layer that has only its nodes.
// The template's folder is for audience nodes, and groups holds the names that are taken.
func (s *source) templatePatch(f *form, audience int, groups map[string]bool) *importer.Patch {
	first := f.outlines[0]
	patch := &importer.Patch{Layer: importer.OneNode, Origin: first.at(0)}
	inRole := 0
	for _, n := range s.nodes {
		if n.Role == first.node.Role {
			inRole++
		}
	}
	wholeRole := first.class == "" && len(f.outlines) == inRole &&
		!slices.ContainsFunc(f.outlines, func(o *outline) bool { return o.node.Role != first.node.Role })
	// The only node of a role may have the form for reasons of its own, which the next one would not share.
	byChance := inRole == 1 && (len(first.written) > 0 ||
		slices.ContainsFunc(first.template.conditions, route.personal))
	suffix := first.node.Label()
	switch {
	case len(f.outlines) == audience:
		patch.Layer, patch.Group, suffix = first.layer, first.class, ""
	case wholeRole && !byChance:
		patch.Layer, suffix = importer.RoleNodes, string(first.node.Role)
	case len(f.outlines) > 1:
		suffix = "like-" + suffix
		stem, _, _ := strings.Cut(path.Base(f.name(suffix)), ".y")
		patch.Group = unused(leadingNumber.ReplaceAllString(importer.Slug(stem), ""), "-", func(name string) bool {
			return !groups[name]
		})
		groups[patch.Group] = true
	}
	text, secrets := s.spell(f, patch.Layer != importer.OneNode || patch.Group != "")
	text = s.draft.FollowSharedVersions(s.normalised(first.file, text))
	patch.Path, patch.Plain, patch.SourceLine = f.name(suffix), []byte(text), first.sourceLine(text)
	if len(secrets) > 0 {
		s.checkKeysArePublic(first, secrets)
		patch.Path, patch.Secret, patch.Recipients = suffixed(patch.Path, "sops"), true, s.draft.Vars.File.Recipients
		s.note(first.at(0), "no variable can stand for what the template makes of %s, so its result is encrypted whole",
			strings.Join(secrets, ", "))
	}
	return patch
}

// checkKeysArePublic refuses a result whose keys may come from an encrypted value. SOPS encrypts no key.
func (s *source) checkKeysArePublic(o *outline, secrets []string) {
	yamlnode.Each(yamlnode.List(mustRead(o.text)...), func(n *yamlnode.Node) {
		for _, key := range yamlnode.Keys(n) {
			if slices.ContainsFunc(holeWord.Split(key, -1), func(part string) bool {
				return !s.draft.Vars.IsPublic(part)
			}) {
				s.Fail(o.at(0), "the template makes a key from an encrypted value, and SOPS encrypts no key",
					revealHint(secrets...))
			}
		}
	})
}

// name returns the path of the form's file. The suffix tells it from the template's other forms.
func (f *form) name(suffix string) string {
	if f.alone {
		suffix = ""
	}
	return suffixed(f.outlines[0].name, suffix)
}

var extension = regexp.MustCompile(`(\.ya?ml[^/]*)?$`)

func suffixed(name, suffix string) string {
	if suffix == "" {
		return name
	}
	at := extension.FindStringIndex(name)[0]
	return name[:at] + "." + suffix + cmp.Or(name[at:], ".yaml")
}

// unused returns a name that is free, with a number if need be.
func unused(name, separator string, free func(string) bool) string {
	candidate := name
	for i := 2; !free(candidate); i++ {
		candidate = fmt.Sprint(name, separator, i)
	}
	return candidate
}
