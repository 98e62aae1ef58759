package topf

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// arrange lists the patches so that the draft renders the wanted configs.
//
// A patch that only some nodes of its folder get is listed in a narrower layer, and so applies later than in topf.
// That seldom matters, so the plainest layout is tried first, and the ones that force the order after it.
func (s *source) arrange(wanted []importer.Config) (err error) {
	for _, force := range []func(){func() {}, s.keepOverlapsInOrder, s.listOnEachNode} {
		force()
		// Where a patch gives a node its own name, our default says the same.
		for _, named := range []bool{true, false} {
			if err = s.try(wanted, named); err == nil {
				s.dropDisk(wanted)
				s.noteHostnames()
				return nil
			}
		}
	}
	return err
}

func (s *source) try(wanted []importer.Config, named bool) error {
	setsHostname := map[*node]bool{}
	for i, n := range s.nodes {
		hostname := wanted[i].Documents().Text(talosdoc.Hostname)
		setsHostname[n] = named && hostname == n.host()
	}
	corrections := s.corrections(func(n *node) bool { return setsHostname[n] })
	for _, n := range s.nodes {
		if yamlnode.Delete(n.Settings, "setHostname"); !setsHostname[n] {
			yamlnode.Set(n.Settings, yamlnode.Bool(false), "setHostname")
		}
		if s.hasNewDocuments() {
			yamlnode.Set(n.Settings, yamlnode.String(topfDisk), "installDisk")
		}
		n.Patches = slices.Clone(corrections)
		for _, l := range n.listings {
			n.Patches = append(n.Patches, l.Patch)
		}
		if n.last != nil {
			n.Patches = append(n.Patches, n.last)
		}
	}
	return s.compare(wanted)
}

func (s *source) noteHostnames() {
	var unnamed []string
	for _, n := range s.nodes {
		if yamlnode.Get(n.Settings, "setHostname") != nil {
			unnamed = append(unnamed, n.host())
		}
	}
	if len(unnamed) > 0 {
		s.note(s.at(nil), "setHostname is false where host alone does not give the hostname, so that no node is "+
			"renamed: %s", strings.Join(unnamed, ", "))
	}
}

// dropDisk takes topf's install disk out of the spec if the patches make it needless.
func (s *source) dropDisk(wanted []importer.Config) {
	if !s.hasNewDocuments() {
		return
	}
	for _, n := range s.nodes {
		yamlnode.Delete(n.Settings, "installDisk")
	}
	if s.compare(wanted) == nil {
		return
	}
	disk := yamlnode.String(topfDisk)
	disk.LineComment = "# topf's default, unless a patch selects another"
	for _, n := range s.nodes {
		yamlnode.Set(n.Settings, disk, "installDisk")
	}
}

// aliasKind's documents are tried on a link in their order.
const aliasKind = "LinkAliasConfig"

// compare fails unless the draft renders the wanted configs.
func (s *source) compare(wanted []importer.Config) error {
	configs, err := s.draft.Configs()
	if err != nil {
		return err
	}
	for i, n := range s.nodes {
		paths := configs[i].Differences(wanted[i])
		if len(paths) == 0 && !slices.EqualFunc(configs[i].OfKind(aliasKind), wanted[i].OfKind(aliasKind),
			func(a, b *yamlnode.Node) bool { return importer.DocumentID(a) == importer.DocumentID(b) }) {
			paths = []string{"the order of the " + aliasKind + " documents"}
		}
		if len(paths) > 0 {
			return s.draft.Mismatch(n.Node, paths)
		}
	}
	return nil
}

// appliesAfter reports whether the spec may apply a later than b, although the node lists a first.
func appliesAfter(a, b *importer.Patch) bool {
	rank := func(p *importer.Patch) int {
		if p.Group != "" {
			return 2*int(importer.OneNode) - 1
		}
		return 2 * int(p.Layer)
	}
	return rank(a) > rank(b)
}

// keepOverlapsInOrder moves each patch behind an earlier one that sets some of the same.
func (s *source) keepOverlapsInOrder() {
	touched := map[*importer.Patch]map[string]bool{}
	for _, n := range s.nodes {
		for _, l := range n.listings {
			if touched[l.Patch] == nil {
				touched[l.Patch] = touches(l.from.documents)
			}
		}
	}
	for moved := true; moved; {
		moved = false
		for _, n := range s.nodes {
			for i, later := range n.listings {
				for _, earlier := range n.listings[:i] {
					if appliesAfter(earlier.Patch, later.Patch) &&
						overlap(touched[earlier.Patch], touched[later.Patch]) {
						later.Layer, later.Group, moved = earlier.Layer, "", true
					}
				}
			}
		}
	}
}

// touches holds the path of all that documents set or delete as true, and those of the mappings on the way as false.
// A kind whose order matters is a path too.
func touches(documents []*yamlnode.Node) map[string]bool {
	paths := map[string]bool{}
	var add func(path string, n *yamlnode.Node)
	add = func(path string, n *yamlnode.Node) {
		paths[path] = paths[path] || !yamlnode.IsMap(n) || yamlnode.Get(n, "$patch") != nil
		for key, value := range yamlnode.Fields(n) {
			if strings.Contains(path, "\n") || !slices.Contains([]string{"apiVersion", "kind", "name"}, key.Value) {
				add(path+"\n"+key.Value, value)
			}
		}
	}
	for _, document := range documents {
		add(importer.DocumentID(document), document)
		if kind := yamlnode.Text(document, "kind"); kind == aliasKind || kind == talosdoc.AuthorizerKind {
			paths[kind] = true
		}
	}
	return paths
}

func overlap(a, b map[string]bool) bool {
	for path, sets := range a {
		if alsoSets, shared := b[path]; shared && (sets || alsoSets) {
			return true
		}
	}
	return false
}

// listOnEachNode has each node list all the patches from the first that is out of order, which is topf's order exactly.
func (s *source) listOnEachNode() {
	for moved := true; moved; {
		moved = false
		for _, n := range s.nodes {
			for i := 1; i < len(n.listings); i++ {
				earlier, l := n.listings[i-1], n.listings[i]
				if l.Group != "" || appliesAfter(earlier.Patch, l.Patch) {
					l.Layer, l.Group, moved = importer.OneNode, "", true
				}
			}
		}
	}
}
