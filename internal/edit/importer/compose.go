package importer

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// folder is a draft as files.
type folder struct {
	files   map[string]*File
	origins map[string]Origin
	spec    *yamlnode.Node
}

var roleKeys = map[clusters.Role]string{clusters.ControlPlane: "controlPlanes", clusters.Worker: "workers"}

// fieldOrder is the order in which a reader expects fields. Others keep their place after these.
var fieldOrder = []string{
	"apiVersion", "kind", "name", "address", "role", "talos", "k3s", "version", "contract", "secrets", "factory",
	"kubernetes", "endpoint", "vip", "proxy", "mirrors", "vars", "secretVars", "defaults", "controlPlanes", "workers",
	"groups", "nodes", "finalPatches", "installDisk", "installImage", "platform", "secureBoot", "schematic",
}

// compose writes the draft out, with each setting and patch in the widest layer that it fits.
func (d *Draft) compose() (*folder, error) {
	f := &folder{files: maps.Clone(d.Files), origins: maps.Clone(d.Origins), spec: d.spell(d.Spec)}
	yamlnode.Set(f.spec, yamlnode.String("gitopsctl/v1"), "apiVersion")
	yamlnode.Set(f.spec, yamlnode.String("Cluster"), "kind")

	entries := make([]*yamlnode.Node, len(d.Nodes))
	for i, node := range d.Nodes {
		entries[i] = d.spell(node.Settings)
		for key, value := range yamlnode.Fields(yamlnode.Clone(node.Spelt)) {
			yamlnode.Set(entries[i], value, key.Value)
		}
	}
	d.share(f.spec, entries)
	d.listPatches(f, entries)
	d.groupTwins(f.spec, entries)
	for i, node := range d.Nodes {
		yamlnode.Set(entries[i], d.spell(node.Name), "name")
		yamlnode.Set(entries[i], d.spell(node.Address), "address")
		yamlnode.Set(entries[i], yamlnode.String(string(node.Role)), "role")
	}
	yamlnode.Set(f.spec, yamlnode.List(entries...), "nodes")
	if err := d.addVars(f); err != nil {
		return nil, err
	}
	for _, n := range append(entries, f.spec) {
		sortFields(n)
	}
	for _, key := range []string{"talos", "defaults", "controlPlanes", "workers"} {
		sortFields(yamlnode.Get(f.spec, key))
	}
	for _, group := range yamlnode.Keys(yamlnode.Get(f.spec, "groups")) {
		sortFields(yamlnode.Get(f.spec, "groups", group))
	}
	text, err := yamlnode.Write(f.spec)
	spaced := sectionStart.ReplaceAll(text, []byte("\n$0"))
	f.files[SpecFile] = &File{Plain: append([]byte(spec.SchemaLine+"\n"), spaced...)}
	if err != nil {
		return nil, err
	}
	return f, d.settleReferences(f)
}

var sectionStart = regexp.MustCompile(
	`(?m)^(#.*\n)*(talos|k3s|vars|defaults|controlPlanes|workers|groups|nodes|finalPatches):`)

func (d *Draft) addVars(f *folder) (err error) {
	yamlnode.Set(f.spec, yamlnode.Clone(d.Vars.Spelt), "vars")
	if len(d.Vars.Plain) > 0 {
		vars := varsNode(d.Vars.Plain)
		yamlnode.Walk(vars, func(_ string, n *yamlnode.Node) { n.Value = Escape(n.Value) })
		yamlnode.Set(f.spec, vars, "vars")
	}
	if len(d.Vars.Secret) > 0 {
		file := d.Vars.File
		file.Secret = true
		secrets := varsNode(d.Vars.Secret)
		for _, name := range d.Vars.AsText {
			yamlnode.Set(secrets, yamlnode.String(d.Vars.Secret[name]), name)
		}
		file.Plain, err = yamlnode.Write(secrets)
		f.files[VarsFile] = &file
		yamlnode.Set(f.spec, yamlnode.String(VarsFile), "secretVars")
	}
	return err
}

func sortFields(n *yamlnode.Node) {
	if n == nil {
		return
	}
	rank := func(pair []*yamlnode.Node) int {
		if i := slices.Index(fieldOrder, pair[0].Value); i >= 0 {
			return i
		}
		return len(fieldOrder)
	}
	pairs := slices.Collect(slices.Chunk(n.Content, 2))
	slices.SortStableFunc(pairs, func(a, b []*yamlnode.Node) int { return rank(a) - rank(b) })
	n.Content = slices.Concat(pairs...)
}

// listPatches adds each patch to its layer, inline or as a file.
func (d *Draft) listPatches(f *folder, entries []*yamlnode.Node) {
	type listing struct {
		layer *yamlnode.Node
		key   string
		patch *Patch
	}
	var listings []listing
	uses := map[*Patch]int{}
	for i, node := range d.Nodes {
		for _, patch := range node.Patches {
			l := listing{entries[i], "patches", patch}
			switch {
			case patch.Group != "":
				l.layer = join(f.spec, entries[i], patch.Group)
			case patch.Layer == AllNodes:
				l.layer = section(f.spec, "defaults")
			case patch.Layer == RoleNodes:
				l.layer = section(f.spec, roleKeys[node.Role])
			case patch.Layer == Final:
				l.layer, l.key = f.spec, "finalPatches"
			}
			if !slices.Contains(listings, l) {
				listings = append(listings, l)
				uses[patch]++
			}
		}
	}
	for _, l := range listings {
		item := l.patch.Inline
		if item == nil || uses[l.patch] > 1 {
			item = yamlnode.String(f.add(l.patch))
			item.HeadComment = l.patch.Comment
		}
		yamlnode.Append(l.layer, []*yamlnode.Node{item}, l.key)
	}
}

// add stores a patch under its own name, or a numbered one if that holds something else.
func (f *folder) add(patch *Patch) string {
	stem, extension, _ := strings.Cut(path.Base(patch.Path), ".")
	name := patch.Path
	for i := 2; f.files[name] != nil && !bytes.Equal(f.files[name].Plain, patch.Plain); i++ {
		name = path.Join(path.Dir(patch.Path), strings.TrimSuffix(fmt.Sprintf("%s-%d.%s", stem, i, extension), "."))
	}
	if f.files[name] == nil || patch.Secret {
		f.files[name], f.origins[name] = &patch.File, Origin{patch.Origin, patch.SourceLine}
	}
	return name
}

// section returns the mapping under path, which it makes if need be.
func section(n *yamlnode.Node, path ...string) *yamlnode.Node {
	if yamlnode.Get(n, path...) == nil {
		yamlnode.Set(n, yamlnode.Map(), path...)
	}
	return yamlnode.Get(n, path...)
}

// join puts a node in a group, and returns the group's settings.
func join(spec, entry *yamlnode.Node, group string) *yamlnode.Node {
	if !slices.Contains(yamlnode.Texts(entry, "groups"), group) {
		yamlnode.Append(entry, []*yamlnode.Node{yamlnode.String(group)}, "groups")
		yamlnode.Get(entry, "groups").Style = yaml.FlowStyle
	}
	return section(spec, "groups", group)
}

// sourceLine returns the line of the source that a line of the written spec came from, or 0.
func (f *folder) sourceLine(line int) int {
	written, err := yamlnode.Parse(f.files[SpecFile].Plain)
	if err != nil {
		return 0
	}
	var lines []int
	yamlnode.Each(written[0].Content[0], func(n *yamlnode.Node) { lines = append(lines, n.Line) })
	found, i := 0, 0
	yamlnode.Each(f.spec, func(n *yamlnode.Node) {
		if i < len(lines) && lines[i] == line && found == 0 {
			found = n.Line
		}
		i++
	})
	return found
}

// line returns a line of one of the files, or "".
func (f *folder) line(name string, number int) string {
	if f.files[name] == nil {
		return ""
	}
	lines := strings.Split(string(f.files[name].Plain), "\n")
	if number < 1 || number > len(lines) {
		return ""
	}
	return lines[number-1]
}
