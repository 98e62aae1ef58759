package topf

import (
	"cmp"
	"net/netip"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer/templates"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// templateData is what a template sees. It has topf's names and types, since templates work round those.
type templateData struct {
	ClusterName, ClusterEndpoint    string
	KubernetesVersion, TalosVersion string
	SchematicID, Factory, Platform  string
	SecureBoot                      bool
	Data                            map[string]any
	Node                            *templateNode
	Nodes                           []*templateNode
}

type nodeRole string

type templateNode struct {
	Host                             string
	IP                               *netip.Addr
	Role                             nodeRole
	Data                             map[string]any
	Classes                          []string
	TalosVersion, Factory, Platform  string
	SchematicID, ResolvedSchematicID string
	SecureBoot                       bool
	Endpoint, Address                string
	RuntimeData                      runtimeData
}

// runtimeData is what topf asks a running node. The declared version stands in for the running one.
type runtimeData struct{ TalosVersion string }

func (runtimeData) SchematicID() (string, error) {
	return "", needsNode(".Node.RuntimeData.SchematicID")
}

func (runtimeData) Stage() (string, error) { return "", needsNode(".Node.RuntimeData.Stage") }

const putInData = "write the value in its place, or put it under data in topf.yaml"

func needsNode(field string) error {
	return &templates.Refusal{Message: field + " comes from the running node, and an import asks none", Hint: putInData}
}

// contexts returns what each node's templates see. They share the cluster's data, as in topf.
func (s *source) contexts() map[*node]*templateData {
	cluster := templateData{
		ClusterName: yamlnode.Text(s.root, "clusterName"), ClusterEndpoint: yamlnode.Text(s.root, "clusterEndpoint"),
		KubernetesVersion: yamlnode.Text(s.root, "kubernetesVersion"),
		TalosVersion:      yamlnode.Text(s.root, "talosVersion"),
		Factory:           yamlnode.Text(s.root, "factory"), Platform: yamlnode.Text(s.root, "platform"),
		SecureBoot: secureBoot(s.root), Data: dataOf(s.root),
	}
	seen := map[*node]*templateNode{}
	for _, n := range s.inTopfOrder() {
		field := func(key string) string { return yamlnode.Text(n.entry, key) }
		seen[n] = &templateNode{
			Host: n.host(), Role: nodeRole(field("role")), Data: dataOf(n.entry),
			Classes: yamlnode.Texts(n.entry, "classes"), TalosVersion: field("talosVersion"),
			Factory: field("factory"), Platform: field("platform"), SecureBoot: secureBoot(n.entry),
			SchematicID: field("schematicId"), ResolvedSchematicID: n.schematicID,
			Endpoint: n.Address.Value, Address: n.Address.Value,
			RuntimeData: runtimeData{strings.TrimPrefix(s.running(n), "v")},
		}
		if ip, err := netip.ParseAddr(field("ip")); err == nil {
			seen[n].IP = &ip
		}
		cluster.Nodes = append(cluster.Nodes, seen[n])
	}
	contexts := map[*node]*templateData{}
	for n, own := range seen {
		cluster.Node = own
		cluster.SchematicID = cmp.Or(n.schematicID, s.setting(n, "schematicId"), installer.EmptySchematic)
		contexts[n] = new(cluster)
	}
	return contexts
}

// running returns the version that a node's templates take it to run.
func (s *source) running(n *node) string {
	if s.oneVersion && s.compareMinor(n) > 0 {
		return s.talosVersion(nil)
	}
	return s.talosVersion(n.entry)
}

// setting returns an image setting of a node, or else the cluster's.
func (s *source) setting(n *node, key string) string {
	return cmp.Or(yamlnode.Text(n.entry, key), yamlnode.Text(s.root, key))
}

func dataOf(settings *yamlnode.Node) (data map[string]any) {
	if n := yamlnode.Get(settings, "data"); n != nil {
		_ = yamlnode.Unmarshal(n, &data) // checkKeys has seen that this works
	}
	return data
}

func secureBoot(settings *yamlnode.Node) (on bool) {
	n := yamlnode.Get(settings, "secureboot")
	return n != nil && yamlnode.Unmarshal(n, &on) == nil && on
}
