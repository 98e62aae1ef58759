package talhelper

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/templates"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// source is a talhelper repository being read.
type source struct {
	*importer.Reader
	options Options
	draft   *importer.Draft
	// root is the talconfig, with its variables replaced everywhere but in inline patches.
	root *yamlnode.Node
	env  *env
	// base is what the patches apply to. laterKinds are those of theirs that talhelper does not know.
	base       base
	laterKinds []string
	// patching is true once all is read and generated.
	patching bool
	// hidden names the encrypted variables that each of root's values was made from.
	hidden map[*yamlnode.Node][]string
	engine *templates.Engine
	// lookedUpSecret is true once the running template has read an encrypted variable.
	lookedUpSecret bool
}

func (s *source) at(n *yamlnode.Node) clusters.Position {
	if n == nil {
		return clusters.Position{File: s.options.Path}
	}
	return clusters.Position{File: s.options.Path, Line: n.Line}
}

func (s *source) fail(n *yamlnode.Node, message, hint string) { s.Fail(s.at(n), message, hint) }

func (s *source) note(n *yamlnode.Node, format string, args ...any) {
	s.draft.Note("%s: %s", s.at(n), fmt.Sprintf(format, args...))
}

// path resolves a name that the talconfig gives, with or without its "@".
func (s *source) path(name string) string {
	name = strings.TrimSpace(strings.TrimPrefix(name, "@"))
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(s.options.Path), name)
}

// read parses the talconfig, replaces its variables and checks its keys.
func (s *source) read() error {
	file, err := s.Open(s.options.Path)
	if err != nil {
		return err
	}
	if file.Secret {
		return fmt.Errorf("%s is encrypted, and talhelper reads only a plain talconfig", s.options.Path)
	}
	// An anchor names its patch's file, and a mistake in that patch is at the anchor's line.
	read, err := yamlnode.Reader{KeepAnchors: true}.Read(file.Plain)
	if err != nil {
		s.FailYAML(s.options.Path, err)
		return s.Err()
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
	if s.Err() == nil {
		s.check(s.root, talconfigShape, "the talconfig")
	}
	return s.Err()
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
	yamlnode.Walk(s.root, func(_ string, n *yamlnode.Node) { importer.NormaliseNumber(n) })
}

// report turns the variables that an expansion lacked into problems.
func (s *source) report(x expansion, at clusters.Position) {
	for _, name := range x.unset {
		if err := s.env.locked[name]; err != nil {
			s.Fail(at, fmt.Sprintf("variable %s is encrypted: %v", name, err), "")
			continue
		}
		s.Fail(at, fmt.Sprintf("variable %s is not set", name),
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
