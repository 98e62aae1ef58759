package topf

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// A spec renders a few things that topf does not. The patches of this file take them out again.

func deletion() *yamlnode.Node { return yamlnode.At(yamlnode.String("delete"), "$patch") }

// These come before the user's patches, and do nothing to a node that lacks the field.
var (
	withoutAddress = correction("topf does not put a node's DNS name in its certificate.", "machine", "certSANs")
	withoutOldKey  = correction("topf leaves out the older encryption key of the secrets.",
		"cluster", "aescbcEncryptionSecret")
)

func correction(why string, field ...string) *importer.Patch {
	inline := yamlnode.At(deletion(), field...)
	inline.HeadComment = "# " + why
	return &importer.Patch{Layer: importer.AllNodes, Inline: inline}
}

// corrections returns the patches that all nodes start with. named tells whose hostname the spec sets.
func (s *source) corrections(named func(*node) bool) (patches []*importer.Patch) {
	if slices.ContainsFunc(s.nodes, func(n *node) bool {
		_, err := netip.ParseAddr(n.dialled())
		return err != nil && (!named(n) || n.dialled() != n.host())
	}) {
		patches = append(patches, withoutAddress)
	}
	switch {
	case s.bundle.Secrets.AESCBCEncryptionSecret == "":
	case s.hasNewDocuments():
		s.note(s.at(nil), "the secrets have an aescbc key, which topf lists under the wrong provider; "+
			"the spec lists it so that old Secrets can be read, and the first plan shows that")
	default:
		patches = append(patches, withoutOldKey)
	}
	return patches
}

// correctOldBlocks gives the nodes a last patch where they need one, and reports whether any does.
//
// Where patches delete a document of Talos 1.14 and bring back the block that it replaces, a spec fills that block
// with its own values, such as the image. In topf it has only what the patches say.
func (s *source) correctOldBlocks(unpatched, patched []importer.Config) bool {
	patches := map[string]*importer.Patch{}
	for i, n := range s.nodes {
		var documents []*yamlnode.Node
		for _, r := range n.results {
			documents = append(documents, r.documents...)
		}
		main := patched[i].Main()
		extra, fields := extraFields(importer.DocumentID(main), main, unpatched[i].Main(), touches(documents))
		if extra == nil {
			continue
		}
		extra.HeadComment = "# topf leaves these unset. Without this patch, they follow the spec."
		text, _ := yamlnode.Write(extra)
		if patches[string(text)] == nil {
			patches[string(text)] = &importer.Patch{
				Layer: importer.OneNode, Path: "patches/as-in-topf.yaml", File: importer.File{Plain: text},
			}
			s.note(s.at(nil), "topf sets none of %s, so a last patch takes them out; "+
				"remove it to let them follow the spec", strings.Join(fields, ", "))
		}
		n.last = patches[string(text)]
	}
	first := s.nodes[0].last
	if first != nil && !slices.ContainsFunc(s.nodes, func(n *node) bool { return n.last != first }) {
		first.Layer = importer.Final
	}
	return len(patches) > 0
}

// extraFields returns a patch that deletes what a mapping has neither from before nor from a patch, and their names.
func extraFields(path string, now, before *yamlnode.Node, touched map[string]bool) (*yamlnode.Node, []string) {
	var names []string
	patch := yamlnode.Map()
	for key, value := range yamlnode.Fields(now) {
		inner, was := path+"\n"+key.Value, yamlnode.Lookup(before, key.Value)
		_, isTouched := touched[inner]
		switch {
		case was == nil && !isTouched && strings.Join(yamlnode.Scalars(value), "") != "":
			yamlnode.Set(patch, deletion(), key.Value)
			names = append(names, strings.Join(strings.Split(inner, "\n")[1:], "."))
		case yamlnode.IsMap(value) && !touched[inner]:
			below, more := extraFields(inner, value, was, touched)
			yamlnode.Set(patch, below, key.Value)
			names = append(names, more...)
		}
	}
	if names == nil {
		return nil, nil
	}
	return patch, names
}
