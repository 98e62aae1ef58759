// Package talhelper imports a talconfig.yaml, as talhelper v3.1.16 reads it.
//
// It works out the config that talhelper gives each node before the user's patches, has the importer
// fit a spec to that, and then lists the patches in an order that renders what talhelper's order does.
// It reads the files that the talconfig names and the user's age keys, and writes nothing.
package talhelper

import (
	"cmp"
	"errors"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// defaultTalosVersion is what talhelper v3.1.16 takes when a talconfig names none.
const defaultTalosVersion = "v1.13.8"

// Options say what to import.
type Options struct {
	// Path is the talconfig's.
	Path string
	// Folder names the cluster's folder; the default is its clusterName.
	Folder string
	// EnvFiles and SecretFile replace the talenv and talsecret files beside the talconfig.
	EnvFiles   []string
	SecretFile string
	// Reveal names the encrypted variables that may be written unencrypted.
	Reveal []string
	// IgnoreUnknown leaves out unknown keys, as talhelper does, instead of refusing them.
	IgnoreUnknown bool
	// KeepReferences is as in [importer.Draft].
	KeepReferences bool
}

// Import reads a talhelper repository, and returns a spec that renders what talhelper does.
// It checks that the fleet at root has room for it, and writes nothing.
func Import(options Options, root string) (*importer.Draft, error) {
	var failure error
	for next := released; next <= previous; {
		s := &source{
			options: options, draft: importer.New(options.Folder, options.Path), base: next,
			hidden: map[*yamlnode.Node][]string{},
		}
		s.Reader, s.draft.KeepReferences = importer.NewReader(s.draft), options.KeepReferences
		s.engine = s.newEngine()
		err := s.convert(root)
		if err == nil {
			return s.draft, nil
		}
		// The base with the fewest problems is the one that the patches were written for.
		if failure == nil || s.patching && countProblems(err) < countProblems(failure) {
			failure = err
		}
		if next = s.base + 1; !s.patching {
			// Another base mends nothing but patches that do not fit.
			return nil, failure
		}
	}
	return nil, failure
}

func countProblems(err error) int {
	problems, _ := errors.AsType[clusters.Problems](err)
	return max(1, len(problems))
}

func (s *source) convert(root string) error {
	if err := s.read(); err != nil {
		return err
	}
	s.describeCluster()
	nodes := s.describeNodes()
	patches := s.readPatches(nodes)
	s.chooseBase(patches)
	bundle := s.readBundle(patches.needSecrets() || s.base == alpha)
	if err := s.Err(); err != nil {
		return err
	}
	if err := importer.Vacant(root, s.draft.Folder); err != nil {
		return err
	}
	s.carryVars()
	wanted, err := s.generate(nodes, bundle)
	if err != nil {
		return err
	}
	s.patching = true
	if err := s.draft.Fit(wanted, importer.BeforePatches); err != nil {
		return err
	}
	if err := s.addPatches(patches, wanted); err != nil {
		return err
	}
	patched, err := s.draft.Configs()
	if err != nil {
		return err
	}
	s.draft.FollowInstallers(patched)
	s.draft.NotePinnedImages(patched)
	return s.draft.NoteRepeats()
}

// shown returns a value that the spec must hold unencrypted, as a string.
func (s *source) shown(parent *yamlnode.Node, key string) *yamlnode.Node {
	n := yamlnode.Get(parent, key)
	if n == nil || n.Value == "" {
		return nil
	}
	s.needsRevealing(n, "is part of "+key)
	value := yamlnode.String(n.Value)
	value.Line, value.LineComment = n.Line, n.LineComment
	return value
}

func (s *source) required(parent *yamlnode.Node, key string) *yamlnode.Node {
	n := s.shown(parent, key)
	if n == nil {
		s.fail(parent, key+" is missing", "")
		return yamlnode.String("")
	}
	return n
}

func withV(version *yamlnode.Node) *yamlnode.Node {
	version.Value = "v" + strings.TrimPrefix(version.Value, "v")
	return version
}

// describeCluster sets the cluster-wide fields that have a counterpart in the talconfig.
func (s *source) describeCluster() {
	d := s.draft
	name := s.required(s.root, "clusterName")
	if d.Folder = cmp.Or(d.Folder, name.Value); d.Folder != name.Value {
		yamlnode.Set(d.Spec, name, "name")
	}
	version := s.shown(s.root, "talosVersion")
	if version == nil {
		version = yamlnode.String(defaultTalosVersion)
		s.note(nil,
			"there is no talosVersion, so talos.version is talhelper's default, %s; check it against the nodes",
			version.Value)
	}
	yamlnode.Set(d.Spec, withV(version), "talos", "version")
	parts := strings.Split(version.Value, ".")
	contract := yamlnode.String(strings.Join(parts[:min(2, len(parts))], "."))
	contract.Line = version.Line
	yamlnode.Set(d.Spec, contract, "talos", "contract")
	factory := yamlnode.Get(s.root, "imageFactory")
	if s.shown(factory, "registryURL") != nil && s.registry() != importer.DefaultFactory {
		url := cmp.Or(yamlnode.Text(factory, "protocol"), "https") + "://" + s.registry()
		yamlnode.Set(d.Spec, yamlnode.String(url), "talos", "factory")
	}

	yamlnode.Set(d.Spec, withV(s.required(s.root, "kubernetesVersion")), "kubernetes", "version")
	yamlnode.Set(d.Spec, s.required(s.root, "endpoint"), "kubernetes", "endpoint")
	yamlnode.Set(d.Spec, s.shown(s.root, "domain"), "kubernetes", "dnsDomain")
	for _, names := range [][2]string{{"clusterPodNets", "podCIDRs"}, {"clusterSvcNets", "serviceCIDRs"}} {
		networks := yamlnode.Items(s.root, names[0])
		for _, network := range networks {
			s.needsRevealing(network, "is part of "+names[0])
		}
		yamlnode.Append(d.Spec, networks, "kubernetes", names[1])
	}
	for _, key := range []string{"schematicEndpoint", "ISOURLTmpl"} {
		if n := yamlnode.Get(s.root, "imageFactory", key); n != nil {
			s.note(n, "imageFactory.%s is not carried over; it is no part of a machine config", key)
		}
	}
	s.includeFiles(yamlnode.Get(s.root, "inlineManifests"), "contents")
}

func (s *source) registry() string {
	return cmp.Or(yamlnode.Text(s.root, "imageFactory", "registryURL"), importer.DefaultFactory)
}
