package topf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config"
	machineconfig "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// topfDisk is the install disk that topf's own patch selects from contract v1.14.
const topfDisk = "/dev/sda"

// chooseContract takes the minor of talosVersion, as topf does. But topf 0.5 gives Talos 1.14 the documents of 1.13,
// and only the patches tell which topf is in use.
func (s *source) chooseContract() error {
	declared, _ := version.Parse(s.talosVersion(nil))
	switch {
	case s.options.Contract != "":
		s.setContract(s.options.Contract)
	case declared.Minor > version.Machinery && !slices.ContainsFunc(s.nodes, s.needsLaterTopf):
		s.setContract(fmt.Sprintf("v1.%d", version.Machinery))
		s.note(s.at(yamlnode.Get(s.root, "talosVersion")),
			"no patch uses a document of Talos 1.14, so talos.contract is v1.%d, as with topf 0.5. "+
				"If a later topf configured the nodes, import again with --contract %s",
			version.Machinery, declared.MinorString())
	}
	contract, _ := version.Parse(yamlnode.Text(s.draft.Spec, "talos", "contract") + ".0")
	for _, n := range s.nodes {
		at := s.at(yamlnode.Get(n.entry, "talosVersion"))
		switch own, _ := version.Parse(s.talosVersion(n.entry)); {
		case s.compareMinor(n) == 0:
		case own.CompareMinor(contract) < 0:
			s.Fail(at, fmt.Sprintf("a cluster has one contract, and %s is too old for the others' %s",
				n.host(), contract.MinorString()),
				`finish the upgrade first, or adopt what each node has with "import live"`)
		case s.running(n) != s.talosVersion(n.entry):
			s.note(at, "what the templates give this version does not fit contract %s, so %s has what they give "+
				"the cluster's; the first plan shows any difference", contract.MinorString(), n.host())
		default:
			s.note(at, `a cluster has one contract, while "topf apply" gives a node that of the release it runs; `+
				"the first plan shows any difference")
		}
	}
	return s.Err()
}

// compareMinor compares a node's declared minor with the cluster's. It is 0 if either is no version.
func (s *source) compareMinor(n *node) int {
	own, ownErr := version.Parse(s.talosVersion(n.entry))
	usual, err := version.Parse(s.talosVersion(nil))
	if ownErr != nil || err != nil {
		return 0
	}
	return own.CompareMinor(usual)
}

// asksNewerNode reports whether a template reads the running version of a node that is a minor ahead.
func (s *source) asksNewerNode() bool {
	return slices.ContainsFunc(s.nodes, func(n *node) bool {
		return s.compareMinor(n) > 0 && slices.ContainsFunc(n.results, (*result).asksNode)
	})
}

func (r *result) asksNode() bool {
	return r.template != nil && slices.ContainsFunc(r.template.reads, func(read route) bool {
		_, ok := read.under("Node", "RuntimeData")
		return ok
	})
}

// needsLaterTopf reports whether the node's files use what topf 0.5 does not know.
func (s *source) needsLaterTopf(n *node) bool {
	return s.takesNewDocuments(n) ||
		slices.ContainsFunc(n.results, func(r *result) bool { return r.asksNode() || r.class != "" })
}

// takesNewDocuments reports whether a node is newer than Talos's library, and has a patch that shows it.
func (s *source) takesNewDocuments(n *node) bool {
	own, _ := version.Parse(s.talosVersion(n.entry))
	return own.Minor > version.Machinery && slices.ContainsFunc(n.results, func(r *result) bool {
		return slices.ContainsFunc(r.documents, func(document *yamlnode.Node) bool {
			kind := yamlnode.Text(document, "kind")
			// The main document has gained nothing, so what is wrong there is a mistake.
			_, err := loadPatch(document)
			return kind != "" && (err != nil || talosdoc.Since(kind) > version.Machinery)
		})
	})
}

// hasNewDocuments reports whether the contract is newer than the one that Talos's library generates here.
func (s *source) hasNewDocuments() bool {
	contract, err := version.Parse(yamlnode.Text(s.draft.Spec, "talos", "contract") + ".0")
	return err == nil && contract.Minor > version.Machinery
}

// trial returns a draft of the same cluster whose nodes have no settings.
func (s *source) trial() *importer.Draft {
	d := importer.New(s.draft.Folder, s.draft.Source)
	d.Spec, d.Files, d.KeepReferences = yamlnode.Clone(s.draft.Spec), maps.Clone(s.draft.Files), s.draft.KeepReferences
	for _, n := range s.nodes {
		bare := &importer.Node{Name: n.Name, Address: n.Address, Role: n.Role, Settings: yamlnode.Map()}
		d.Nodes = append(d.Nodes, bare)
	}
	return d
}

// topfConfigs returns what topf renders for each node.
//
// First it renders a spec that has each node's results as they are, which finds the line of any mistake. That is also
// the answer for a contract or a document that Talos's library does not know. Otherwise the library does as topf does.
func (s *source) topfConfigs() ([]importer.Config, error) {
	configs, err := s.renderResults(true)
	switch {
	case err != nil:
		return nil, err
	case s.hasNewDocuments(), slices.ContainsFunc(s.nodes, s.takesNewDocuments):
		unpatched, err := s.renderResults(false)
		if err != nil || !s.correctOldBlocks(unpatched, configs) {
			return configs, err
		}
		return s.renderResults(true)
	}
	contract, err := config.ParseContractFromVersion(yamlnode.Text(s.draft.Spec, "talos", "contract"))
	if err != nil {
		return nil, err
	}
	input, err := generate.NewInput(yamlnode.Text(s.root, "clusterName"), yamlnode.Text(s.root, "clusterEndpoint"),
		strings.TrimPrefix(yamlnode.Text(s.root, "kubernetesVersion"), "v"),
		generate.WithSecretsBundle(s.bundle), generate.WithVersionContract(contract))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.options.Path, err)
	}
	for i, n := range s.nodes {
		if configs[i], err = s.generate(input, n); err != nil {
			return nil, err
		}
	}
	return configs, nil
}

// renderResults renders a spec that has topf's base config and, if patched, each node's results as they are.
func (s *source) renderResults(patched bool) ([]importer.Config, error) {
	trial, corrections := s.trial(), s.corrections(func(*node) bool { return false })
	patches := map[*outcome]*importer.Patch{}
	for i, n := range s.nodes {
		plain := trial.Nodes[i]
		yamlnode.Set(plain.Settings, yamlnode.Get(n.Settings, "talosVersion"), "talosVersion")
		yamlnode.Set(plain.Settings, yamlnode.Bool(false), "setHostname")
		plain.Spelt, plain.Patches = yamlnode.At(yamlnode.String(s.image(n)), "installImage"), slices.Clone(corrections)
		if s.hasNewDocuments() {
			yamlnode.Set(plain.Settings, yamlnode.String(topfDisk), "installDisk")
		}
		for _, r := range n.results {
			if !patched || len(r.documents) == 0 {
				continue
			}
			// Links can give a node one file twice.
			if patches[r.outcome] == nil || slices.Contains(plain.Patches, patches[r.outcome]) {
				text, _ := normalise(importer.Escape(r.text))
				patches[r.outcome] = &importer.Patch{
					Layer: importer.OneNode, Path: fmt.Sprintf("patches/%d.yaml", len(patches)),
					File: importer.File{Plain: []byte(text)}, Origin: r.at(0), SourceLine: r.sourceLine(text),
				}
			}
			plain.Patches = append(plain.Patches, patches[r.outcome])
		}
		if n.last != nil {
			plain.Patches = append(plain.Patches, n.last)
		}
	}
	return trial.Configs()
}

// generate builds a node's config as topf does.
func (s *source) generate(input *generate.Input, n *node) (importer.Config, error) {
	role := machine.TypeWorker
	if n.Role == clusters.ControlPlane {
		role = machine.TypeControlPlane
	}
	generated, err := input.Config(role)
	if err == nil {
		generated, err = apply(generated, yamlnode.At(yamlnode.String(s.image(n)), "machine", "install", "image"))
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.options.Path, err)
	}
	for _, r := range n.results {
		for _, document := range r.documents {
			if generated, err = apply(generated, document); err != nil {
				line := document.Line
				if r.template != nil {
					line = r.sourceLine(r.text)(line)
				}
				// The library's message quotes the patch.
				return nil, clusters.Problems{{
					Position: r.at(line), Message: "topf cannot apply this document to " + n.host(),
					Hint: `"topf render" says why; look for an unquoted date, or a kind of another Talos release`,
				}}
			}
		}
	}
	data, err := generated.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
	if err != nil {
		return nil, fmt.Errorf("%s: the config of %s cannot be encoded", s.options.Path, n.host())
	}
	c, err := importer.ParseConfig(data)
	if err != nil {
		return nil, err
	}
	return c.Normal()
}

var errPatch = errors.New("the patch cannot be processed")

// loadPatch loads one document as topf does: decoded, and written again.
func loadPatch(document *yamlnode.Node) (patch configpatcher.Patch, err error) {
	// The library panics on some patches.
	defer func() {
		if recover() != nil {
			err = errPatch
		}
	}()
	var value any
	if err := yamlnode.Unmarshal(document, &value); err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(value)
	if err != nil {
		return nil, err
	}
	return configpatcher.LoadPatch(text)
}

func apply(to config.Provider, document *yamlnode.Node) (patched config.Provider, err error) {
	defer func() {
		if recover() != nil {
			err = errPatch
		}
	}()
	patch, err := loadPatch(document)
	if err != nil {
		return nil, err
	}
	out, err := configpatcher.Apply(configpatcher.WithConfig(to), []configpatcher.Patch{patch})
	if err == nil {
		patched, err = out.Config()
	}
	if err != nil {
		return nil, err
	}
	// The library keeps the deletion of a document that is not there as if it were one. It means nothing.
	return container.New(slices.DeleteFunc(patched.Documents(), func(d machineconfig.Document) bool {
		_, isDeletion := d.(configloader.Selector)
		return isDeletion
	})...)
}
