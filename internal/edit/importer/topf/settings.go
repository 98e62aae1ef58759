package topf

import (
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

var (
	imageKeys   = []string{"talosVersion", "schematicId", "factory", "platform", "secureboot"}
	nodeKeys    = append([]string{"host", "ip", "endpoint", "role", "classes", "data"}, imageKeys...)
	clusterKeys = append([]string{
		"clusterName", "clusterEndpoint", "kubernetesVersion", "patchesDir", "configDir", "secretsPath",
		"secretsProvider", "nodesProvider", "data", "nodes",
	}, imageKeys...)

	roles = map[string]clusters.Role{"control-plane": clusters.ControlPlane, "worker": clusters.Worker}
)

// node is one machine of topf.yaml.
type node struct {
	*importer.Node
	// entry is its item of "nodes".
	entry *yamlnode.Node
	// view is the data that its templates can reach, by the names that they use.
	view *yamlnode.Node
	// schematic is nil if the node has an ID alone.
	schematic   *result
	schematicID string
	// results are its patch files, in topf's order.
	results []*result
	// listings are the same patches as the spec has them.
	listings []listing
	// last is a correction that follows them, or nil.
	last *importer.Patch
}

func (n *node) host() string { return n.Name.Value }

// dialled returns the node's address without a port.
func (n *node) dialled() string { return clusters.Node{Address: n.Address.Value}.Host() }

// readSettings parses topf.yaml, and checks its keys.
func (s *source) readSettings() error {
	path := s.options.Path
	file, err := s.Open(path)
	if err != nil {
		return err
	}
	read, err := yamlnode.Reader{Strict: true, KeepAnchors: true}.Read(file.Plain)
	if err != nil {
		s.FailYAML(path, err)
		return s.Err()
	}
	documents := read.Values()
	if len(documents) != 1 || !yamlnode.IsMap(documents[0]) {
		return fmt.Errorf("%s: a topf.yaml is one YAML mapping, with clusterName, clusterEndpoint and nodes", path)
	}
	s.root = documents[0]
	if file.Secret {
		if err := s.unseal(file.Sealed); err != nil {
			return err
		}
	}
	if err := s.reveal(); err != nil {
		return err
	}
	s.refuseReferences(path, s.root)
	s.checkKeys(s.root, clusterKeys)
	for _, entry := range yamlnode.Items(s.root, "nodes") {
		if !yamlnode.IsMap(entry) {
			s.Fail(s.at(entry), "a node must be a mapping, with host and role", "")
		}
		s.checkKeys(entry, nodeKeys)
	}
	if n := yamlnode.Get(s.root, "configDir"); yamlnode.Text(n) != "" {
		s.Fail(s.at(n), "configDir is the old name of patchesDir",
			"rename it; its path now starts at the folder of this file")
	}
	if n := yamlnode.Get(s.root, "nodesProvider"); yamlnode.Text(n) != "" {
		s.Fail(s.at(n), "nodesProvider names a program, and an import runs none",
			`add what "PROGRAM nodes CLUSTER" prints to nodes, and take nodesProvider out`)
	}
	return s.Err()
}

// checkKeys refuses the keys that topf does not know, and values of the wrong shape.
func (s *source) checkKeys(n *yamlnode.Node, known []string) {
	for key, value := range yamlnode.Fields(n) {
		name, at := key.Value, s.at(key)
		wantsList := name == "nodes" || name == "classes"
		switch {
		case !slices.Contains(known, name) && n == s.root && importer.HoldsAnchor(value):
			s.note(at, "%s is no key of topf; its anchors were used, and it was left out", yamlnode.QuoteKey(name))
		case !slices.Contains(known, name) && s.options.IgnoreUnknown:
			s.note(at, "unknown key %s was left out", yamlnode.QuoteKey(name))
		case !slices.Contains(known, name):
			hint := "topf ignores it, and so does --ignore-unknown"
			if guess := spec.Suggest(name, known); strings.HasSuffix(guess, "?") {
				hint = guess + " " + hint
			}
			s.Fail(at, "unknown key "+yamlnode.QuoteKey(name), hint)
		case yamlnode.IsNull(value):
		case name == "data":
			if !yamlnode.IsMap(value) || yamlnode.Unmarshal(value, new(map[string]any)) != nil {
				s.Fail(at, "data must be a mapping", "")
			}
		case wantsList && !yamlnode.IsList(value):
			s.Fail(at, name+" must be a list", "")
		case !wantsList && !yamlnode.IsScalar(value):
			s.Fail(at, name+" must be a single value", "")
		case name == "secureboot" && yamlnode.Unmarshal(value, new(bool)) != nil:
			s.Fail(at, "secureboot must be true or false", "")
		case name != "nodes":
			s.needsRevealing(value)
		}
	}
}

// refuseReferences stops at the values that topf has the tool vals replace. No flag keeps those.
func (s *source) refuseReferences(path string, documents ...*yamlnode.Node) {
	yamlnode.Walk(yamlnode.List(documents...), func(_ string, n *yamlnode.Node) {
		if s.options.KeepReferences && strings.HasPrefix(n.Value, "ref+") && spec.HoldsReference(n.Value) {
			s.Fail(clusters.Position{File: path, Line: n.Line}, spec.UnresolvedReference,
				`topf replaces this one, so it cannot be kept: put the value there, as "vals eval" prints it`)
		}
	})
}

// text returns a setting as a string that has its line and the comment beside it, or nil.
func text(parent *yamlnode.Node, key string) *yamlnode.Node {
	n := yamlnode.Get(parent, key)
	if yamlnode.Text(n) == "" {
		return nil
	}
	value := yamlnode.String(n.Value)
	value.Line, value.LineComment = n.Line, n.LineComment
	return value
}

func (s *source) required(parent *yamlnode.Node, key, hint string) *yamlnode.Node {
	n := text(parent, key)
	if n == nil {
		s.Fail(s.at(parent), key+" is missing", hint)
		return yamlnode.String("")
	}
	return n
}

func withV(release string) string { return "v" + strings.TrimPrefix(release, "v") }

// carry makes a setting a field of the spec, with the comment above it.
func carry(from *yamlnode.Node, key string, to, value *yamlnode.Node, field ...string) {
	yamlnode.Set(to, value, field...)
	if written := yamlnode.Key(from, key); written != nil && value != nil {
		last := len(field) - 1
		yamlnode.Key(yamlnode.Get(to, field[:last]...), field[last]).HeadComment = written.HeadComment
	}
}

// describeCluster sets the cluster-wide fields that have a counterpart in topf.yaml.
func (s *source) describeCluster() {
	d := s.draft
	name := s.required(s.root, "clusterName", "")
	if d.Folder = cmp.Or(d.Folder, name.Value); d.Folder != name.Value {
		yamlnode.Set(d.Spec, name, "name")
	}
	for _, of := range []struct{ section, without string }{
		{"talos", "topf then takes the version that it was built with"},
		{"kubernetes", "each node then runs the default of its Talos release"},
	} {
		key := of.section + "Version"
		release := s.required(s.root, key, of.without+"; add the version that the nodes run")
		release.Value = withV(release.Value)
		carry(s.root, key, d.Spec, release, of.section, "version")
		d.MoveMarksAt(s.at(release), of.section, "version")
	}
	// Until the patches are known, any contract that loads will do.
	if release, err := version.Parse(s.talosVersion(nil)); err == nil {
		s.setContract(release.MinorString())
	} else if n := yamlnode.Get(s.root, "talosVersion"); n != nil {
		s.Fail(s.at(n), "talosVersion is not a version", "write it as v1.13.2")
	}
	if factory := text(s.root, "factory"); factory != nil && factory.Value != importer.DefaultFactory {
		factory.Value = "https://" + factory.Value
		carry(s.root, "factory", d.Spec, factory, "talos", "factory")
	}
	carry(s.root, "clusterEndpoint", d.Spec, s.required(s.root, "clusterEndpoint", ""), "kubernetes", "endpoint")
}

func (s *source) setContract(minor string) {
	contract := yamlnode.String(withV(minor))
	contract.Line = yamlnode.Get(s.draft.Spec, "talos", "version").Line
	yamlnode.Set(s.draft.Spec, contract, "talos", "contract")
}

// talosVersion returns the version that is declared for a node's entry or, without one, for the cluster.
func (s *source) talosVersion(entry *yamlnode.Node) string {
	return withV(cmp.Or(yamlnode.Text(entry, "talosVersion"), yamlnode.Text(s.root, "talosVersion")))
}

func (s *source) describeNodes() {
	entries := yamlnode.Items(s.root, "nodes")
	if len(entries) == 0 {
		s.Fail(s.at(nil), "there are no nodes", "")
	}
	carry(s.root, "nodes", s.draft.Spec, yamlnode.List(), "nodes")
	all := yamlnode.List()
	lines := map[string]int{}
	for _, entry := range entries {
		host, role := s.required(entry, "host", ""), s.required(entry, "role", "")
		n := &node{entry: entry, Node: &importer.Node{
			Name: host, Role: roles[role.Value], Settings: yamlnode.Map(), Spelt: yamlnode.Map(),
			Address: cmp.Or(text(entry, "endpoint"), text(entry, "ip"), yamlnode.String(host.Value)),
		}}
		if n.Role == "" && role.Value != "" {
			s.Fail(s.at(role), "role must be control-plane or worker", "")
		}
		if ip := text(entry, "ip"); ip != nil {
			if _, err := netip.ParseAddr(ip.Value); err != nil {
				s.Fail(s.at(ip), "ip must be an IP address, with no port or prefix length", "")
			}
		}
		if first, twice := lines[host.Value]; twice && host.Value != "" {
			s.Fail(s.at(host), fmt.Sprintf("host %q is on line %d too", host.Value, first),
				"topf renders one file for both; remove or rename one")
		}
		lines[host.Value] = host.Line
		if own := text(entry, "talosVersion"); own != nil {
			own.Value = withV(own.Value)
			carry(entry, "talosVersion", n.Settings, own, "talosVersion")
		}
		comments := []string{entry.HeadComment}
		for key := range yamlnode.Fields(entry) {
			if !slices.Contains([]string{"talosVersion", "schematicId"}, key.Value) {
				comments = append(comments, key.HeadComment)
			}
		}
		n.Settings.HeadComment = joinComments(comments...)

		own := yamlnode.Map()
		yamlnode.Set(own, yamlnode.Get(entry, "data"), "Data")
		all.Content = append(all.Content, own)
		n.view = yamlnode.At(own, "Node")
		yamlnode.Set(n.view, all, "Nodes")
		yamlnode.Set(n.view, yamlnode.Get(s.root, "data"), "Data")
		s.nodes, s.draft.Nodes = append(s.nodes, n), append(s.draft.Nodes, n.Node)
	}
}

func joinComments(comments ...string) string {
	return strings.Join(slices.DeleteFunc(comments, func(c string) bool { return c == "" }), "\n")
}

// path resolves a name that topf.yaml gives.
func (s *source) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(s.options.Path), name)
}

// readBundle carries the secrets file over, and returns its content.
func (s *source) readBundle() *secrets.Bundle {
	path, at := s.options.SecretFile, s.at(yamlnode.Get(s.root, "secretsPath"))
	if provider := text(s.root, "secretsProvider"); provider != nil && path == "" {
		s.Fail(s.at(provider), "secretsProvider names a program, and an import runs none",
			`save what "PROGRAM secrets get CLUSTER" prints, and name that file with --secret-file`)
		return nil
	}
	path = cmp.Or(path, s.path(cmp.Or(yamlnode.Text(s.root, "secretsPath"), "secrets.yaml")))
	file, err := s.OpenBundle(path, false)
	if err != nil {
		s.Fail(at, "the secrets: "+err.Error(),
			"name the file that holds this cluster's secrets with --secret-file; new ones would lock you out")
		return nil
	}
	documents, _ := yamlnode.Read(file.Plain)
	s.refuseReferences(path, documents...)
	if len(spec.ReferenceLines(file.Plain)) > 0 {
		return nil
	}
	// Such a file is mostly a copy of what a provider, vals or a key of another kind had kept out of git.
	if s.options.SecretFile != "" && !sops.IsEncrypted(file.Sealed) {
		file.Sealed, file.Recipients = nil, s.draft.Vars.File.Recipients
		return s.CarryBundle(path, importer.SecretsFile, file)
	}
	return s.CarryBundle(path, filepath.Base(path), file)
}
