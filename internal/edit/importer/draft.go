// Package importer turns the configs that a cluster has into a spec that renders them.
//
// An importer fills a Draft. Whether a typed field or a layout is right is never reasoned about:
// the draft is loaded and rendered like any spec, and the result is compared with the wanted configs.
// Only [Reader], [Draft.Write] and [Vacant] touch files: those that are imported, the fleet's folder and, through
// package sops, the user's age keys.
package importer

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// The files of a cluster's folder that every importer writes under the same name.
const (
	SpecFile = "cluster.yaml"
	VarsFile = "vars.sops.yaml"
	// SecretsFile holds the cluster's own secrets, unless a file of them is carried over as it is.
	SecretsFile = "secrets.sops.yaml"
)

// Draft is a cluster's folder before it is written.
type Draft struct {
	Folder string
	// Source names what was imported. The lines of Spec's and the nodes' values are lines of it.
	Source string
	// Spec holds the cluster-wide fields.
	Spec  *yamlnode.Node
	Nodes []*Node
	// Files are the files besides the spec and the patches, by path in the folder.
	Files map[string]*File
	// Origins says which of the user's files each of them was, for errors.
	Origins map[string]Origin
	Vars    Vars
	// KeepReferences takes text such as ref+vault://path as meant for another tool.
	KeepReferences bool
	// Notes tell the user what was not carried over, or not as it was.
	Notes []string

	marks []*mark
}

// New returns an empty draft of clusters/folder.
func New(folder, source string) *Draft {
	return &Draft{
		Folder: folder, Source: source, Spec: yamlnode.Map(), Files: map[string]*File{}, Origins: map[string]Origin{},
	}
}

// Node is one machine with all its settings. What nodes share is found when the draft is written.
type Node struct {
	Name     *yamlnode.Node
	Address  *yamlnode.Node
	Role     clusters.Role
	Settings *yamlnode.Node
	// Spelt holds more settings, which have their variables in place already. It may be nil.
	Spelt   *yamlnode.Node
	Patches []*Patch
}

// Layer is where the spec lists a patch.
type Layer int

// The layers, in the order in which they apply.
const (
	AllNodes Layer = iota
	RoleNodes
	OneNode
	Final
)

// Patch is a Talos config patch. Nodes that share one hold the same pointer.
type Patch struct {
	Layer Layer
	// Group, if set, lists the patch in place of Layer. The nodes that have the patch join it.
	Group string
	// Inline is the patch as a mapping. It is used unless several layers list the patch.
	Inline *yamlnode.Node
	// Path is the wanted name of its file. A number is added if another patch has it.
	Path string
	File
	// Comment stands above its entry in the list.
	Comment string
	// Origin is where the user wrote it, for errors.
	Origin clusters.Position
	// SourceLine is as in [Origin].
	SourceLine func(line int) int
}

// Origin is where the user wrote a file's text: its line 0.
type Origin struct {
	clusters.Position
	// SourceLine finds the line of a template that gave a line of the text. It is nil for other files.
	SourceLine func(line int) int
}

// File is the content of a file in the cluster's folder.
type File struct {
	Plain []byte
	// Secret files are written with SOPS.
	Secret bool
	// Sealed is Plain as the user had it encrypted. It is written unchanged.
	Sealed []byte
	// Recipients are the age keys for a secret file that is not Sealed; none means those of .sops.yaml.
	Recipients []string
}

// Note records something that the user must know, once.
func (d *Draft) Note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(d.Notes, note) {
		d.Notes = append(d.Notes, note)
	}
}

// Dir returns the cluster's folder, from the fleet's root.
func (d *Draft) Dir() string { return path.Join("clusters", d.Folder) }

// Try loads and renders the draft as it stands, with nothing encrypted.
func (d *Draft) Try() (*clusters.Cluster, *machineconfig.Rendered, error) {
	return d.try(machineconfig.Render)
}

func (d *Draft) try(
	render func(*clusters.Cluster) (*machineconfig.Rendered, error),
) (*clusters.Cluster, *machineconfig.Rendered, error) {
	folder, err := d.compose()
	if err != nil {
		return nil, nil, err
	}
	fleet := fstest.MapFS{}
	for name, file := range folder.files {
		fleet[path.Join(d.Dir(), name)] = &fstest.MapFile{Data: file.Plain}
	}
	c, err := clusters.Load(fleet, d.Folder, clusters.Options{})
	if err != nil {
		return nil, nil, d.relocate(err, folder)
	}
	rendered, err := render(c)
	return c, rendered, d.relocate(err, folder)
}

// Configs renders the draft of a Talos cluster, and returns each node's config. The draft may be unfinished.
func (d *Draft) Configs() ([]Config, error) {
	_, rendered, err := d.try(machineconfig.RenderUnfinished)
	if err != nil {
		return nil, err
	}
	configs := make([]Config, len(rendered.Nodes))
	for i, node := range rendered.Nodes {
		if configs[i], err = ParseConfig(node.Files[0].Content); err != nil {
			return nil, err
		}
	}
	return configs, nil
}

// NoteRepeats names the nodes for which the spec, on purpose, does not render what their patches say.
func (d *Draft) NoteRepeats() error {
	_, rendered, err := d.Try()
	if err != nil {
		return err
	}
	for _, node := range rendered.Nodes {
		if node.DroppedRepeats {
			d.Note("%s: its patches repeat an item of a list, which the node cannot take; "+
				"the spec renders it once, so the first plan changes that list", node.Node)
		}
	}
	return nil
}

// relocate points problems at what the user wrote, since the files that they name do not exist yet.
func (d *Draft) relocate(err error, folder *folder) error {
	var problems clusters.Problems
	if !errors.As(err, &problems) {
		return err
	}
	var moved clusters.Problems
	for _, problem := range problems {
		name := strings.TrimPrefix(problem.File, d.Dir()+"/")
		if problem.MisplacedSecret {
			d.Vars.blame(&problem, folder.line(name, problem.Line))
		}
		switch origin := folder.origins[name]; {
		case name == SpecFile:
			problem.Position = clusters.Position{File: d.Source, Line: folder.sourceLine(problem.Line)}
		case origin.SourceLine != nil:
			problem.Position = clusters.Position{File: origin.File, Line: origin.SourceLine(problem.Line)}
		case origin.File != "":
			problem.Position = clusters.Position{File: origin.File, Line: origin.Line + problem.Line}
		default:
			problem.Position = clusters.Position{File: d.Source}
		}
		if !slices.Contains(moved, problem) {
			moved = append(moved, problem)
		}
	}
	return moved
}

// snapshot returns a function that undoes any change to the spec's fields and the nodes' settings.
func (d *Draft) snapshot() (restore func()) {
	spec := yamlnode.Clone(d.Spec)
	settings := map[*Node]*yamlnode.Node{}
	for _, node := range d.Nodes {
		settings[node] = yamlnode.Clone(node.Settings)
	}
	return func() {
		d.Spec = spec
		for node, saved := range settings {
			node.Settings = saved
		}
	}
}
