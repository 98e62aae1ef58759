package configs

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	// maxFiles bounds the search of a folder. A cluster has at most half as many nodes.
	maxFiles = 20_000
	// maxListed is how many of the skipped files a note names.
	maxListed = 20

	resourceType = "MachineConfigs.config.talos.dev"
)

var (
	readable = regexp.MustCompile(`(?i)\.ya?ml$|(^|[/._-])talosconfig[^/]*$`)
	// looksWhole tells a config that cannot be parsed from a template or a patch that cannot.
	looksWhole = regexp.MustCompile(`(?m)^\s+(crt|token): ["']?[\w+/=.]{20,}["']?\s*(#.*)?$`)
	hasMachine = regexp.MustCompile(`(?m)^\s*machine:`)
)

// readFolder reads the configs and talosconfigs under the folder, and names the other files.
func (s *source) readFolder() error {
	files, err := s.listFiles()
	if err != nil {
		return err
	}
	var skipped []string
	for _, file := range files {
		if !readable.MatchString(file) || !s.readFile(file) {
			skipped = append(skipped, file)
		}
	}
	// A whole config holds the cluster's keys, so to stand in a plain one does not make a value public.
	s.draft.Vars.Public = nil
	if len(skipped) > maxListed {
		skipped = append(skipped[:maxListed], fmt.Sprintf("and %d more", len(skipped)-maxListed))
	}
	list := strings.Join(skipped, ", ")
	switch {
	case s.Err() != nil:
		return s.Err()
	case len(s.configs) == 0:
		return fmt.Errorf("%s has no whole machine config; its files are: %s\n  hint: a whole one is a .yaml or "+
			".yml file with machine.type and the cluster's keys, as \"talosctl gen config\" writes it",
			s.options.Dir, cmp.Or(list, "none"))
	case list != "":
		s.draft.Note("these files are no whole machine configs, and were skipped: %s", list)
	}
	return nil
}

// listFiles returns the paths from the folder, without those that are hidden or left out.
func (s *source) listFiles() (files []string, _ error) {
	if info, err := os.Stat(s.options.Dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder\n  hint: name the folder that holds the configs", s.options.Dir)
	}
	unused := slices.Clone(s.options.Skip)
	err := fs.WalkDir(os.DirFS(s.options.Dir), ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fmt.Errorf("%s: %w", s.options.Dir, err)
		}
		names := func(given string) bool { return s.isFile(given, file) }
		leftOut := strings.HasPrefix(entry.Name(), ".") || slices.ContainsFunc(s.options.Skip, names)
		unused = slices.DeleteFunc(unused, names)
		switch {
		case entry.IsDir() && leftOut && file != ".":
			return fs.SkipDir
		case len(files) == maxFiles:
			return fmt.Errorf("%s has more than %d files\n  hint: name the folder that holds only the configs",
				s.options.Dir, maxFiles)
		case !entry.IsDir() && !leftOut:
			files = append(files, file)
		}
		return nil
	})
	if err == nil && len(unused) > 0 {
		err = fmt.Errorf("--skip %s: %s has no such file", unused[0], s.options.Dir)
	}
	return files, err
}

// isFile reports whether a flag names a file, by its path from the folder or from where the user stands.
func (s *source) isFile(given, file string) bool {
	return path.Clean(filepath.ToSlash(given)) == file || filepath.Clean(given) == s.path(file)
}

func (s *source) path(file string) string {
	return filepath.Join(s.options.Dir, filepath.FromSlash(file))
}

// readFile reports whether a file is meant to hold a config. It looks before it decrypts: SOPS leaves the keys.
func (s *source) readFile(file string) bool {
	at := clusters.Position{File: s.path(file)}
	info, err := os.Stat(at.File)
	if err == nil && !info.Mode().IsRegular() {
		return false
	}
	var stored []byte
	if err == nil && info.Size() > importer.MaxFileSize {
		err = fmt.Errorf("it is larger than %d MiB", importer.MaxFileSize>>20)
	} else if err == nil {
		stored, err = os.ReadFile(at.File)
	}
	if err != nil {
		s.Fail(at, err.Error(), "if it is no machine config, leave it out with --skip")
		return true
	}
	stored = yamlnode.Normalize(stored)
	documents, err := yamlnode.Read(stored)
	switch {
	case err != nil && hasMachine.Match(stored) && looksWhole.Match(stored):
		s.FailYAML(at.File, err)
	case slices.ContainsFunc(documents, isWhole), slices.ContainsFunc(documents, mayBeResource):
		return s.readConfigs(file, documents)
	case len(documents) == 1 && yamlnode.Get(documents[0], "contexts") != nil:
		s.readTalosconfig(file, stored)
		return false
	default:
		return false
	}
	return true
}

// isWhole tells a config's main document from a patch, which has no need to repeat the cluster's keys.
func isWhole(document *yamlnode.Node) bool {
	machine := yamlnode.Get(document, "machine")
	return yamlnode.Get(machine, "type") != nil && yamlnode.Get(machine, "token") != nil &&
		yamlnode.Get(machine, "ca") != nil
}

// mayBeResource reports whether a document has the keys of what "talosctl get -o yaml" prints.
func mayBeResource(document *yamlnode.Node) bool {
	return yamlnode.Get(document, "metadata", "type") != nil && yamlnode.Get(document, "metadata", "id") != nil &&
		yamlnode.Get(document, "spec") != nil
}

func (s *source) readConfigs(file string, stored []*yamlnode.Node) bool {
	at := clusters.Position{File: s.path(file)}
	opened, err := s.Open(at.File)
	if err != nil {
		s.Fail(at, err.Error(), "")
		return true
	}
	documents, err := yamlnode.Read(opened.Plain)
	if err != nil {
		s.FailYAML(at.File, err)
		return true
	}
	found := s.split(at, documents)
	for _, part := range found {
		c := &config{at: at, file: file, readAt: part.readAt}
		if opened.Secret {
			c.Encrypted = s.chosenSecrets(stored, documents)
		}
		s.addConfig(c, part)
	}
	return len(found) > 0
}

// part is one node's documents in a file.
type part struct {
	documents []*yamlnode.Node
	readAt    string
	// offset is what the documents' lines lack to be lines of the file.
	offset int
}

// split returns the configs in a file: one, or one for each node that talosctl has asked.
func (s *source) split(at clusters.Position, documents []*yamlnode.Node) (parts []part) {
	if !slices.ContainsFunc(documents, mayBeResource) {
		return []part{{documents: documents}}
	}
	// The config that runs comes before the one that is only stored.
	isActive := func(n *yamlnode.Node) bool { return yamlnode.Text(n, "metadata", "id") == "v1alpha1" }
	anyActive, taken := slices.ContainsFunc(documents, isActive), false
	for _, document := range documents {
		if !mayBeResource(document) {
			// An old talosctl prints a config's further documents after the resource.
			if taken {
				parts[len(parts)-1].documents = append(parts[len(parts)-1].documents, document)
			}
			continue
		}
		taken = yamlnode.Text(document, "metadata", "type") == resourceType && isActive(document) == anyActive
		if !taken {
			continue
		}
		spec := yamlnode.Get(document, "spec")
		p := part{documents: []*yamlnode.Node{spec}, readAt: yamlnode.Text(document, "node")}
		if yamlnode.IsScalar(spec) {
			var err error
			if p.documents, err = yamlnode.Read([]byte(spec.Value)); err != nil {
				s.Fail(clusters.Position{File: at.File, Line: spec.Line}, "the resource's spec is not valid YAML", "")
			}
			p.offset = spec.Line
		}
		parts = append(parts, p)
	}
	return parts
}

func (s *source) addConfig(c *config, p part) {
	seen, valid := map[string]bool{}, true
	for _, document := range p.documents {
		at, id := clusters.Position{File: c.at.File, Line: p.offset + document.Line}, importer.DocumentID(document)
		if seen[id] {
			s.Fail(at, "the file has the document "+id+" twice", "give each node's config a file of its own")
			return
		}
		seen[id] = true
		valid = s.checkDocument(c, document, p.offset) && valid
	}
	if !valid {
		return
	}
	raw, err := yamlnode.Write(p.documents...)
	if err == nil {
		err = c.SetConfig(raw)
	}
	switch {
	case err != nil:
		s.Fail(c.at, err.Error(), "")
	case !isWhole(c.Config.Main()):
		s.Fail(c.at, "the config lacks machine.type, machine.token or machine.ca", "")
	default:
		s.configs = append(s.configs, c)
	}
}

// checkDocument reports the keys and values that Talos would refuse, each at its line.
func (s *source) checkDocument(c *config, node *yamlnode.Node, offset int) (valid bool) {
	document := talosdoc.DocumentOf(node)
	if !document.Known() {
		return true
	}
	typed, mistakes := document.Decode()
	if typed != nil {
		return true
	}
	for _, m := range mistakes {
		s.Fail(clusters.Position{File: c.at.File, Line: offset + m.Line}, m.Message,
			cmp.Or(m.Hint, "if the file is a template, render it first, or pass --skip "+c.file))
	}
	return false
}

// chosenSecrets returns the values that SOPS has encrypted, if it was told to pick some.
// Where it has encrypted a whole config, that says nothing about any one value.
func (s *source) chosenSecrets(stored, plain []*yamlnode.Node) (secrets []string) {
	if role := yamlnode.Text(importer.Config(stored).Main(), "machine", "type"); role == "" || isCiphertext(role) {
		s.draft.Note("the configs were encrypted whole. In the spec only their secrets are, so read it before you " +
			"commit it")
		return nil
	}
	var collect func(stored, plain *yamlnode.Node)
	collect = func(stored, plain *yamlnode.Node) {
		if isCiphertext(yamlnode.Text(stored)) && yamlnode.Text(plain) != "" {
			secrets = append(secrets, plain.Value)
		}
		for key, value := range yamlnode.Fields(plain) {
			collect(yamlnode.Get(stored, key.Value), value)
		}
		// SOPS stores a comment in a list as an item, so the items need not line up.
		items := slices.DeleteFunc(slices.Clone(yamlnode.Items(stored)), func(n *yamlnode.Node) bool {
			return isCiphertext(n.Value) && sops.TypeOf(n.Value) == "comment"
		})
		for i, item := range yamlnode.Items(plain)[:min(len(items), len(yamlnode.Items(plain)))] {
			collect(items[i], item)
		}
	}
	collect(yamlnode.List(stored...), yamlnode.List(plain...))
	return secrets
}

func isCiphertext(text string) bool { return sops.TypeOf(text) != "" }

// talosconfig is what a context of one says about the nodes.
type talosconfig struct {
	file, ca         string
	endpoints, nodes []string
}

// readTalosconfig passes over what it cannot read: a missing address is reported where it is needed.
func (s *source) readTalosconfig(file string, data []byte) {
	if sops.IsEncrypted(data) {
		data, _ = sops.Decrypt(data)
	}
	documents, _ := yamlnode.Read(data)
	for _, document := range documents {
		for _, context := range yamlnode.Fields(yamlnode.Get(document, "contexts")) {
			s.talosconfigs = append(s.talosconfigs, talosconfig{
				file: file, ca: yamlnode.Text(context, "ca"),
				endpoints: yamlnode.Texts(context, "endpoints"), nodes: yamlnode.Texts(context, "nodes"),
			})
		}
	}
}
