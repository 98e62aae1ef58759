// Package topf imports a topf repository, as topf v0.5 reads it and with what later releases add.
//
// It runs each template for each node, and works out the config that topf gives the node. Then it writes each
// template once, with the spec's variables in place of what it inserts, and lists the patches so that they render
// those configs. It reads the files that topf would and the user's age keys. It runs no program, and writes nothing.
package topf

import (
	"errors"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/templates"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Options say what to import.
type Options struct {
	// Path is that of topf.yaml.
	Path string
	// Folder names the cluster's folder; the default is its clusterName.
	Folder string
	// SecretFile replaces secretsPath and secretsProvider.
	SecretFile string
	// Contract is the minor whose base config the nodes have. The default follows talosVersion and the patches.
	Contract string
	// Reveal names the encrypted values of topf.yaml that may be written unencrypted, such as data.vip.
	Reveal []string
	// IgnoreUnknown leaves out unknown keys, as topf does, instead of refusing them.
	IgnoreUnknown bool
	// KeepReferences is as in [importer.Draft].
	KeepReferences bool
}

// source is a topf repository being read.
type source struct {
	*importer.Reader
	options Options
	draft   *importer.Draft
	// root is topf.yaml, decrypted.
	root   *yamlnode.Node
	nodes  []*node
	bundle *secrets.Bundle
	// encrypted holds the values of root that must stay so, each with its name for --reveal.
	encrypted map[*yamlnode.Node]string
	// sensitive is every text that was encrypted, or was made from one.
	sensitive []string
	// files holds each patch and schematic by its real path.
	files  map[fileKey]*file
	engine *templates.Engine
	// oneVersion tells the templates that a node of a newer minor runs the cluster's version.
	oneVersion bool
	// stirred is what the templates read that change their data. Any value may come from there.
	stirred []route
	vars    variables
}

// Import reads a topf repository, and returns a spec that renders what topf does.
// It checks that the fleet at root has room for it, and writes nothing.
func Import(options Options, root string) (*importer.Draft, error) {
	s := newSource(options)
	err := s.convert(root)
	// What a template gives a node of a newer minor may not fit the cluster's contract.
	if again := newSource(options); err != nil && s.asksNewerNode() {
		if again.oneVersion = true; again.convert(root) == nil {
			return again.draft, nil
		}
	}
	if err != nil {
		return nil, s.mask(err)
	}
	return s.draft, nil
}

func newSource(options Options) *source {
	s := &source{
		options: options, draft: importer.New(options.Folder, options.Path), engine: templates.New(nil, putInData),
		encrypted: map[*yamlnode.Node]string{}, files: map[fileKey]*file{},
		vars: variables{
			used: map[*yamlnode.Node]*yamlnode.Node{}, made: map[*node]*yamlnode.Node{},
			secretNames: map[*yamlnode.Node]string{},
		},
	}
	s.draft.Vars.Secret, s.draft.Vars.RevealHints = map[string]string{}, map[string]string{}
	// The spec may name this disk whatever the user has encrypted.
	s.draft.Vars.Public = []string{topfDisk}
	s.Reader, s.draft.KeepReferences = importer.NewReader(s.draft), options.KeepReferences
	return s
}

func (s *source) convert(root string) error {
	if err := s.readSettings(); err != nil {
		return err
	}
	s.describeCluster()
	s.describeNodes()
	if err := s.Err(); err != nil {
		return err
	}
	s.readSchematics()
	s.readFolders()
	s.bundle = s.readBundle()
	if err := s.Err(); err != nil {
		return err
	}
	if err := importer.Vacant(root, s.draft.Folder); err != nil {
		return err
	}
	if err := s.identifySchematics(); err != nil {
		return err
	}
	if err := s.runPatches(); err != nil {
		return err
	}
	if err := s.chooseContract(); err != nil {
		return err
	}
	wanted, err := s.topfConfigs()
	if err != nil {
		return err
	}
	s.convertPatches()
	s.setImages(wanted)
	s.carryVars()
	if err := s.Err(); err != nil {
		return err
	}
	if err := s.arrange(wanted); err != nil {
		return err
	}
	s.followPatchedVersions(wanted)
	s.draft.NotePinnedImages(wanted)
	return s.draft.NoteRepeats()
}

// mask takes the encrypted values out of an error. A draft is rendered with nothing encrypted, so it may quote one.
func (s *source) mask(err error) error {
	redactor := redact.New(slices.DeleteFunc(slices.Clone(s.sensitive), s.draft.Vars.IsPublic)...)
	problems, ok := errors.AsType[clusters.Problems](err)
	if !ok {
		return redactor.Error(err)
	}
	for i, problem := range problems {
		problems[i].Message, problems[i].Hint = redactor.Text(problem.Message), redactor.Text(problem.Hint)
	}
	return problems
}

// at is the place of a value of topf.yaml, or that file if there is none.
func (s *source) at(n *yamlnode.Node) clusters.Position {
	if n == nil {
		return clusters.Position{File: s.options.Path}
	}
	return clusters.Position{File: s.options.Path, Line: n.Line}
}

func (s *source) note(at clusters.Position, format string, args ...any) {
	s.draft.Note("%s: %s", at, fmt.Sprintf(format, args...))
}
