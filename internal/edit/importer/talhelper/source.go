package talhelper

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// maxFileSize is the largest file of a talhelper repository that is read. Any may hold a manifest.
const maxFileSize = yamlnode.MaxManifestSize

// source is a talhelper repository being read.
type source struct {
	options Options
	draft   *importer.Draft
	// root is the talconfig, with its variables replaced everywhere but in inline patches.
	root *yamlnode.Node
	env  *env
	// hidden names the encrypted variables that each of root's values was made from.
	hidden   map[*yamlnode.Node][]string
	problems clusters.Problems
}

func (s *source) at(n *yamlnode.Node) clusters.Position {
	if n == nil {
		return clusters.Position{File: s.options.Path}
	}
	return clusters.Position{File: s.options.Path, Line: n.Line}
}

func (s *source) fail(n *yamlnode.Node, message, hint string) { s.failAt(s.at(n), message, hint) }

func (s *source) failAt(at clusters.Position, message, hint string) {
	problem := clusters.Problem{Position: at, Message: message, Hint: hint}
	if !slices.Contains(s.problems, problem) {
		s.problems = append(s.problems, problem)
	}
}

// failYAML reports why a file cannot be parsed.
func (s *source) failYAML(path string, err error) {
	bad, ok := errors.AsType[*yamlnode.Error](err)
	if !ok {
		bad = &yamlnode.Error{Message: err.Error()}
	}
	s.failAt(clusters.Position{File: path, Line: bad.Line}, bad.Message, bad.Hint)
}

func (s *source) note(n *yamlnode.Node, format string, args ...any) {
	s.draft.Note("%s: %s", s.at(n), fmt.Sprintf(format, args...))
}

func (s *source) err() error {
	if len(s.problems) == 0 {
		return nil
	}
	return s.problems
}

// path resolves a name that the talconfig gives, with or without its "@".
func (s *source) path(name string) string {
	name = strings.TrimSpace(strings.TrimPrefix(name, "@"))
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(s.options.Path), name)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist", path)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	return data, err
}

// open reads a file, and decrypts it if it is a SOPS file. If only that fails, the file is returned too.
func (s *source) open(path string) (*importer.File, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	if !sops.IsEncrypted(data) {
		s.draft.Vars.Public = append(s.draft.Vars.Public, string(data))
		s.checkReferences(path, data)
		s.draft.ReadMarks(path, data)
		return &importer.File{Plain: data}, nil
	}
	file := &importer.File{Secret: true, Sealed: data, Recipients: sops.Recipients(data)}
	if s.draft.Vars.File.Recipients == nil {
		s.draft.Vars.File.Recipients = file.Recipients
	}
	if file.Plain, err = sops.Decrypt(data); err != nil {
		return file, fmt.Errorf("decrypt %s: %w", path, err)
	}
	s.checkReferences(path, file.Plain)
	return file, nil
}

func (s *source) checkReferences(path string, text []byte) {
	if !s.options.KeepReferences {
		for _, problem := range importer.References(path, text) {
			s.failAt(problem.Position, problem.Message, problem.Hint)
		}
	}
}

// read parses the talconfig, replaces its variables and checks its keys.
func (s *source) read() error {
	file, err := s.open(s.options.Path)
	if err != nil {
		return err
	}
	if file.Secret {
		return fmt.Errorf("%s is encrypted, and talhelper reads only a plain talconfig", s.options.Path)
	}
	// An anchor names its patch's file, and a mistake in that patch is at the anchor's line.
	read, err := yamlnode.Reader{KeepAnchors: true}.Read(file.Plain)
	if err != nil {
		s.failYAML(s.options.Path, err)
		return s.err()
	}
	documents := read.Values()
	if len(documents) != 1 || !yamlnode.IsMap(documents[0]) {
		return fmt.Errorf("%s: a talconfig is one YAML mapping, with clusterName, endpoint and nodes", s.options.Path)
	}
	s.root = documents[0]
	if err := s.readEnv(); err != nil {
		return err
	}
	s.substitute()
	if s.err() == nil {
		s.check(s.root, talconfigShape, "the talconfig")
	}
	return s.err()
}

// substitute replaces the talconfig's variables, and tells the draft how each value was spelt.
func (s *source) substitute() {
	literals := map[string]bool{}
	yamlnode.Walk(s.root, func(_ string, n *yamlnode.Node) { literals[n.Value] = true })
	for _, section := range []string{"talos", "kubernetes"} {
		s.draft.MoveMarks(s.options.Path, section+"Version", section, "version")
		if name := s.env.tieToVersion(yamlnode.Text(s.root, section+"Version"), section+".version"); name != "" {
			s.draft.MoveMarks(s.env.files[name], name, section, "version")
		}
	}

	done := map[*yamlnode.Node]bool{}
	replace := func(key string, n *yamlnode.Node) {
		if !yamlnode.IsScalar(n) || done[n] {
			return
		}
		x := s.env.resolve(n)
		s.report(x, s.at(n))
		yamlnode.Each(n, func(n *yamlnode.Node) { done[n], s.hidden[n] = true, x.secrets })
		switch {
		case x.inlined && len(x.secrets) > 0:
			s.needsRevealing(n, "stands for a list, a mapping or part of a number")
		case x.inlined || len(x.names) == 0 || strings.HasSuffix(key, "Version"):
		case literals[n.Value] || n.ShortTag() != "!!str":
			s.draft.Vars.Spell(key, n.Value, x.spelt)
		default:
			s.draft.Vars.Spell("", n.Value, x.spelt)
		}
	}
	yamlnode.Walk(s.root, func(key string, n *yamlnode.Node) {
		for i := 0; yamlnode.IsMap(n) && i < len(n.Content); i += 2 {
			replace("", n.Content[i])
			s.needsRevealing(n.Content[i], "is part of a key")
		}
		// An inline patch is a file of its own, with its own comments.
		if key != "patches" || strings.HasPrefix(n.Value, "@") {
			replace(key, n)
		}
	})
	yamlnode.Walk(s.root, func(_ string, n *yamlnode.Node) { normaliseNumber(n) })
}

// normaliseNumber spells a number or a boolean as talhelper does once it has decoded it: 1.10 is "1.1".
func normaliseNumber(n *yamlnode.Node) {
	var value any
	if tag := n.ShortTag(); (tag == "!!int" || tag == "!!float" || tag == "!!bool") && n.Decode(&value) == nil {
		n.Value, n.Tag = fmt.Sprint(value), ""
	}
}

// report turns the variables that an expansion lacked into problems.
func (s *source) report(x expansion, at clusters.Position) {
	for _, name := range x.unset {
		if err := s.env.locked[name]; err != nil {
			s.failAt(at, fmt.Sprintf("variable %s is encrypted: %v", name, err), "")
			continue
		}
		s.failAt(at, fmt.Sprintf("variable %s is not set", name),
			"the environment is not read: add it to talenv.yaml or to a file named with --env-file; "+
				"a plain $ is written $$")
	}
}

// needsRevealing refuses a value that was made from an encrypted variable.
func (s *source) needsRevealing(n *yamlnode.Node, why string) {
	for _, name := range s.hidden[n] {
		s.fail(n, fmt.Sprintf("the encrypted variable %s %s, which the spec must show", name, why),
			revealHint(name))
	}
}
