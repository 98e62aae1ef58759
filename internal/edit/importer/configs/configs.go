// Package configs imports whole Talos machine configs from a folder.
// It reads that folder and the user's age keys, makes no connection, and writes nothing.
package configs

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/adopt"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Options say what to import.
type Options struct {
	// Dir holds the configs, at any depth.
	Dir string
	// Folder names the cluster's folder; the default is its clusterName.
	Folder string
	// Nodes say which machines have a config, each as FILE=[NAME@]ADDRESS[,…].
	Nodes []string
	// Skip are files and folders to leave out, from Dir.
	Skip []string
	// TalosVersion is what all nodes run. The default is the tag of each config's installer.
	TalosVersion string
	// Reveal allows names and addresses to be written unencrypted that SOPS was told to encrypt.
	Reveal bool
	// KeepReferences is as in [importer.Draft].
	KeepReferences bool
}

// source is a folder being read.
type source struct {
	*importer.Reader
	options Options
	draft   *importer.Draft

	configs      []*config
	talosconfigs []talosconfig
}

// config is a machine config from a file. Several machines may have it.
type config struct {
	adopt.Machine
	at clusters.Position
	// file is its path from the folder, with slashes.
	file string
	// readAt is the address at which talosctl read it, if the file tells.
	readAt string
	nodes  []node
}

// node is a machine that has a config. Its name may be empty.
type node struct{ name, address string }

// Import reads a folder of configs, and returns a spec that renders them.
// It checks that the fleet at root has room for it, and writes nothing.
func Import(options Options, root string) (*importer.Draft, error) {
	d := importer.New(options.Folder, options.Dir)
	d.KeepReferences = options.KeepReferences
	s := &source{Reader: importer.NewReader(d), options: options, draft: d}
	for _, step := range []func() error{s.readFolder, s.checkOneCluster, s.findNodes} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	machines, err := s.machines()
	if err != nil {
		return nil, err
	}
	if err := s.setVersions(machines); err != nil {
		return nil, err
	}
	if err := importer.Vacant(root, cmp.Or(d.Folder, clusterName(machines[0]))); err != nil {
		return nil, err
	}
	return d, s.explain(adopt.Cluster(d, machines))
}

func clusterName(m *adopt.Machine) string {
	return m.Config.Documents().Text("cluster.clusterName")
}

func (s *source) checkOneCluster() error {
	slices.SortStableFunc(s.configs, func(a, b *config) int { return cmp.Compare(a.Role(), b.Role()) })
	first := s.configs[0]
	name := clusterName(&first.Machine)
	for _, c := range s.configs[1:] {
		// One bundle of secrets may have served for two clusters.
		if other := clusterName(&c.Machine); !c.SameCluster(&first.Machine) || other != "" && other != name {
			s.Fail(c.at, "this config and "+first.file+" belong to different clusters",
				"import one at a time, and leave out the other's files or folders with --skip")
		}
	}
	return s.Err()
}

// machines returns one for each node, with a control plane first.
func (s *source) machines() ([]*adopt.Machine, error) {
	var machines []*adopt.Machine
	owners := map[string]*config{}
	for _, c := range s.configs {
		for i, n := range c.nodes {
			m := c.Machine
			m.Name, m.Address = cmp.Or(n.name, s.nameOf(c, i)), n.address
			for _, claim := range []string{"the name " + m.Name, "the address " + m.Address} {
				if owner := owners[claim]; owner != nil {
					s.Fail(c.at, fmt.Sprintf("a node of %s has %s too", owner.file, claim),
						"leave one file out with --skip, or tell the nodes apart with --node FILE=NAME@ADDRESS")
				}
				owners[claim] = c
			}
			s.checkShown(c, &m)
			machines = append(machines, &m)
		}
	}
	slices.SortFunc(machines, adopt.Compare)
	if len(machines) == 0 || machines[0].Role() != clusters.ControlPlane {
		return nil, fmt.Errorf("%s has no control plane's config, and only that holds the cluster's secrets",
			s.options.Dir)
	}
	return machines, s.Err()
}

// checkShown refuses to give away what SOPS has picked for encryption, where a spec cannot keep it secret.
func (s *source) checkShown(c *config, m *adopt.Machine) {
	for _, shown := range [][2]string{
		{"node's name", m.Name}, {"node's address", m.Address}, {"cluster's name", clusterName(m)},
		{"cluster's endpoint", m.Config.Documents().Text(talosdoc.Endpoint)},
	} {
		if !s.options.Reveal && slices.ContainsFunc(m.Encrypted, func(value string) bool {
			address, _, _ := strings.Cut(value, "/")
			return strings.EqualFold(value, shown[1]) || address == shown[1] && address != ""
		}) {
			s.Fail(c.at, "the "+shown[0]+" is encrypted, and the spec must show it",
				"pass --reveal to write names and addresses unencrypted")
		}
	}
}

const versionHint = "pass the version that the nodes run with --talos-version"

// setVersions takes each node's Talos from its installer, or else from that of the first node that names one.
func (s *source) setVersions(machines []*adopt.Machine) error {
	usual := s.options.TalosVersion
	if _, err := version.Parse(usual); usual != "" && err != nil {
		return fmt.Errorf("--talos-version: %w", err)
	}
	for _, m := range machines {
		if release, named := m.Config.InstallerRelease(); named && s.options.TalosVersion == "" {
			m.Version, usual = release.String(), cmp.Or(usual, release.String())
			s.draft.Note("the Talos version is that of the configs' installer, which \"talosctl upgrade\" does not " +
				"change. If the nodes run another, set talos.version to it, or the first plan installs this one")
		}
	}
	if usual == "" {
		return fmt.Errorf("%s: no config has an installer image whose tag is a version of Talos\n  hint: %s",
			s.options.Dir, versionHint)
	}
	for _, m := range machines {
		m.Version = cmp.Or(m.Version, usual)
	}
	return nil
}

// explain adds to a refusal of the spec where its Talos version came from, since an old tag is a common cause.
func (s *source) explain(err error) error {
	if _, refused := errors.AsType[clusters.Problems](err); !refused || s.options.TalosVersion != "" {
		return err
	}
	return fmt.Errorf("%w\n  hint: the configs' installer names Talos %s; if that is out of date, %s", err,
		yamlnode.Text(s.draft.Spec, "talos", "version"), versionHint)
}
