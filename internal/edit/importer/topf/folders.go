package topf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// maxEntries bounds what one patch folder holds, with its links followed.
const maxEntries = 10_000

var (
	// topf applies a file whose name has this anywhere.
	patchName = regexp.MustCompile(`\.ya?ml`)
	usualName = regexp.MustCompile(`^[^.].*\.ya?ml(\.tpl)?$`)
)

// file is a patch or a schematic of the repository.
type file struct {
	*importer.File
	// path is for messages, and name is the one that it keeps in the cluster's folder.
	path, name string
	// template is nil for a plain file, and plain is what such a file gives every node.
	template *template
	plain    *outcome
}

type fileKey struct {
	real                  string
	isTemplate, schematic bool
}

func (f *file) at(line int) clusters.Position { return clusters.Position{File: f.path, Line: line} }

// place is a file in one of the patch folders. Nodes that get it from the same folder hold the same pointer.
type place struct {
	*file
	// layer, or class if it is set, says which nodes the folder is for.
	layer importer.Layer
	class string
}

// walk reads the folders under patchesDir.
type walk struct {
	*source
	dir string
	// bounds are the real paths under which a link may lead.
	bounds  []string
	folders map[string][]*place
	entries int
}

// readFolders gives each node its patch files, in topf's order.
func (s *source) readFolders() {
	w := &walk{source: s, dir: s.path(yamlnode.Text(s.root, "patchesDir")), folders: map[string][]*place{}}
	if info, err := os.Stat(w.dir); err != nil || !info.IsDir() {
		s.Fail(s.at(yamlnode.Get(s.root, "patchesDir")), w.dir+" is not a folder", "")
		return
	}
	w.bounds = []string{realPath(w.dir), repositoryOf(realPath(filepath.Dir(s.options.Path)))}
	for _, n := range s.nodes {
		places := slices.Concat(w.folder(place{layer: importer.AllNodes}, "all"),
			w.folder(place{layer: importer.RoleNodes}, yamlnode.Text(n.entry, "role")))
		classes := yamlnode.Texts(n.entry, "classes")
		for i, class := range classes {
			at := s.at(yamlnode.Items(n.entry, "classes")[i])
			switch _, err := os.Stat(filepath.Join(w.dir, "class", class)); {
			case err != nil || !filepath.IsLocal(class):
				s.Fail(at, fmt.Sprintf("%s has no folder %q", filepath.Join(w.dir, "class"), class), "")
			case slices.Index(classes, class) < i:
				s.Fail(at, fmt.Sprintf("the node has class %q twice", class), "")
			default:
				places = append(places, w.folder(place{layer: importer.OneNode, class: class}, "class", class)...)
			}
		}
		// The spec refuses any other name.
		if filepath.IsLocal(n.host()) {
			places = append(places, w.folder(place{layer: importer.OneNode}, "node", n.host())...)
		}
		for _, p := range places {
			n.results = append(n.results, &result{place: p, node: n})
		}
	}
	w.noteIgnored()
}

// folder returns the files of a patch folder, each placed like the given one.
func (w *walk) folder(like place, names ...string) []*place {
	name := filepath.Join(names...)
	places, known := w.folders[name]
	if known {
		return places
	}
	w.entries = 0
	for _, f := range w.visit(filepath.Join(w.dir, name), nil) {
		like.file = f
		places = append(places, new(like))
	}
	w.folders[name] = places
	return places
}

// visit returns the files at and under a path. above holds the real paths of the folders on the way.
func (w *walk) visit(path string, above []string) (files []*file) {
	at := clusters.Position{File: path}
	if w.entries++; w.entries > maxEntries {
		w.Fail(clusters.Position{File: w.dir}, fmt.Sprintf("a patch folder has over %d entries", maxEntries), "")
		return nil
	}
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	real := realPath(path)
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		w.Fail(at, "the link leads nowhere, so topf leaves out every patch of its folder",
			"mend or remove the link; the first plan shows whether the nodes have those patches")
	case err != nil:
		w.Fail(at, err.Error(), "")
	case !info.IsDir() && !patchName.MatchString(filepath.Base(real)):
		if name := strings.ToLower(filepath.Base(path)); patchName.MatchString(name) || filepath.Ext(name) == ".tpl" {
			w.note(at, "topf applies only files named like x.yaml or x.yaml.tpl, so this one was left out")
		}
	case !slices.ContainsFunc(w.bounds, func(bound string) bool { return within(bound, real) }):
		w.Fail(at, "a link leads out of the repository", "put a copy in its place")
	case slices.Contains(above, real):
		w.Fail(at, "the link leads to a folder that holds it", "")
	case info.IsDir():
		entries, err := os.ReadDir(path)
		if err != nil {
			w.Fail(at, err.Error(), "")
		}
		for _, entry := range entries {
			files = append(files, w.visit(filepath.Join(path, entry.Name()), append(above, real))...)
		}
	default:
		if !usualName.MatchString(filepath.Base(path)) {
			w.note(at, "this looks like a backup or a hidden file, but topf applies it, and so does the spec")
		}
		name, _ := filepath.Rel(w.dir, path)
		if within(w.bounds[0], real) {
			name, _ = filepath.Rel(w.bounds[0], real)
		}
		name = "patches/" + strings.TrimPrefix(filepath.ToSlash(name), "patches/")
		return []*file{w.load(at, path, name, false)}
	}
	return files
}

// load reads a file once, however many links lead to it. If it cannot, the problem is at the given place.
func (s *source) load(at clusters.Position, path, name string, schematic bool) *file {
	key := fileKey{realPath(path), strings.HasSuffix(path, ".tpl"), schematic}
	if s.files[key] != nil {
		return s.files[key]
	}
	f := &file{File: &importer.File{}, path: path, name: strings.TrimSuffix(name, ".tpl")}
	s.files[key] = f
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		s.Fail(at, path+" is not a regular file", "")
		return f
	}
	opened, err := s.Open(path)
	switch {
	case err != nil:
		s.Fail(at, err.Error(), "")
	case opened.Secret && (key.isTemplate || schematic):
		s.Fail(f.at(0), "the file is encrypted, and topf decrypts no template and no schematic", "")
	default:
		f.File, opened.Plain = opened, yamlnode.Normalize(opened.Plain)
		if key.isTemplate {
			s.parseTemplate(f)
		}
	}
	return f
}

// realPath returns a path with its links resolved, as far as they can be.
func realPath(path string) string {
	path, _ = filepath.Abs(path)
	real, _ := filepath.EvalSymlinks(path)
	return cmp.Or(real, path)
}

func within(dir, path string) bool {
	below, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(below) &&
		!slices.Contains(strings.Split(filepath.ToSlash(below), "/"), ".git")
}

// repositoryOf returns the git working tree that holds a folder.
// Without one, it is the working directory if that holds the folder, or else the folder itself.
func repositoryOf(dir string) string {
	for above := dir; above != filepath.Dir(above); above = filepath.Dir(above) {
		if _, err := os.Lstat(filepath.Join(above, ".git")); err == nil {
			return above
		}
	}
	if here := realPath("."); here != filepath.Dir(here) && within(here, dir) {
		return here
	}
	return dir
}

// noteIgnored names the folders that look as if they held patches, and that topf reads for no node.
func (w *walk) noteIgnored() {
	const slip = "topf reads only all/, control-plane/, worker/, class/ and node/"
	reasons := map[string]string{"control-plane": "no node has this role", "worker": "no node has this role"}
	names := []string{"patches", "nodes", "controlplane", "control-planes", "workers", "control-plane", "worker"}
	for _, parent := range []string{"class", "node"} {
		entries, _ := os.ReadDir(filepath.Join(w.dir, parent))
		for _, entry := range entries {
			name := filepath.Join(parent, entry.Name())
			names, reasons[name] = append(names, name), "no node has this "+strings.Replace(parent, "node", "host", 1)
		}
	}
	for _, name := range names {
		path := filepath.Join(w.dir, name)
		_, used := w.folders[name]
		entries, _ := os.ReadDir(path)
		if !used && slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
			return e.IsDir() || patchName.MatchString(e.Name())
		}) {
			w.note(clusters.Position{File: path}, "%s, so the folder was left out", cmp.Or(reasons[name], slip))
		}
	}
}
