package importer

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// maxInlineLines is the longest generated patch that stays in the spec itself.
const maxInlineLines = 12

// batch is the edits of one topic that the same nodes need.
type batch struct {
	topic string
	nodes []*Node
	edits []edit
	layer Layer
}

// factor gives the nodes patches that make their edits, each edit written once and in no layer before first.
func (d *Draft) factor(edits [][]edit, first Layer) error {
	var batches []*batch
	seen := map[string]bool{}
	holders := map[string][]*Node{}
	for i, node := range d.Nodes {
		for _, e := range edits[i] {
			holders[e.key()] = append(holders[e.key()], node)
		}
	}
	for _, e := range slices.Concat(edits...) {
		if seen[e.key()] {
			continue
		}
		seen[e.key()] = true
		for _, nodes := range d.audiences(holders[e.key()]) {
			i := slices.IndexFunc(batches, func(b *batch) bool {
				return b.topic == e.topic() && slices.Equal(b.nodes, nodes)
			})
			if i < 0 {
				i, batches = len(batches), append(batches, &batch{topic: e.topic(), nodes: nodes})
			}
			batches[i].edits = append(batches[i].edits, e)
		}
	}
	for _, b := range batches {
		b.layer = max(first, d.layerOf(b))
		clearing, setting := documents(b.edits)
		if err := d.addGenerated(b, b.topic+"-reset", clearing); err != nil {
			return err
		}
		if err := d.addGenerated(b, b.topic, setting); err != nil {
			return err
		}
	}
	return nil
}

// audiences splits off a role whose nodes all need an edit, so that the role's layer can hold it.
func (d *Draft) audiences(nodes []*Node) [][]*Node {
	if len(nodes) == len(d.Nodes) {
		return [][]*Node{nodes}
	}
	for _, role := range []clusters.Role{clusters.ControlPlane, clusters.Worker} {
		if members := withRole(nodes, role); len(members) > 1 && len(members) < len(nodes) &&
			len(members) == len(withRole(d.Nodes, role)) {
			others := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.Role == role })
			return [][]*Node{members, others}
		}
	}
	return [][]*Node{nodes}
}

func withRole(nodes []*Node, role clusters.Role) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.Role != role })
}

var (
	// controlPlaneTopics must not reach a worker, even one that is added later.
	controlPlaneTopics = regexp.MustCompile(`^(vip|machine-(features|node-labels)|kube-(node|.*manifest)|` +
		`cluster-(api-server|etcd|controller-manager|scheduler|proxy|.*manifests))$`)
	// machineTopics describe one machine, even if it is the only one of its role.
	machineTopics = regexp.MustCompile(`^(network|hostname|unattended-install|` +
		`machine-(network|install|disks)|.*volume.*)$`)
)

func (d *Draft) layerOf(b *batch) Layer {
	role := b.nodes[0].Role
	wholeRole := slices.Equal(b.nodes, withRole(d.Nodes, role))
	forControlPlanes := controlPlaneTopics.MatchString(b.topic) ||
		talosdoc.ControlPlaneOnly(yamlnode.Text(b.edits[0].document, "kind"))
	switch {
	case len(b.nodes) == 1 && machineTopics.MatchString(b.topic):
		return OneNode
	case wholeRole && role == clusters.ControlPlane && forControlPlanes:
		return RoleNodes
	case len(b.nodes) == len(d.Nodes):
		return AllNodes
	case wholeRole:
		return RoleNodes
	default:
		return OneNode
	}
}

func (d *Draft) addGenerated(b *batch, name string, documents []*yamlnode.Node) error {
	if len(documents) == 0 {
		return nil
	}
	secret := false
	yamlnode.Each(yamlnode.List(documents...), func(n *yamlnode.Node) {
		secret = secret || slices.Contains(d.Vars.Whole, n.Value)
	})
	seen := d.seenBy(b.nodes)
	for i, document := range documents {
		documents[i] = seen.spell(document)
	}
	text, err := yamlnode.Write(documents...)
	if err != nil {
		return err
	}
	patch := &Patch{Layer: b.layer, File: File{Plain: text, Secret: secret}}
	patch.Recipients = d.Vars.File.Recipients
	switch {
	case patch.Layer == RoleNodes:
		name = string(b.nodes[0].Role) + "/" + name
	case patch.Layer == OneNode && len(b.nodes) == 1:
		name = b.nodes[0].Label() + "/" + name
	}
	if secret {
		name += ".sops"
	}
	patch.Path = "patches/" + name + ".yaml"
	if !secret && len(documents) == 1 && bytes.Count(text, []byte("\n")) <= maxInlineLines {
		patch.Inline = documents[0]
	}
	for _, node := range b.nodes {
		node.Patches = append(node.Patches, patch)
	}
	return nil
}

// Label returns the node's name without its domain, for the names of files.
func (n *Node) Label() string {
	label, _, _ := strings.Cut(n.Name.Value, ".")
	return Slug(label)
}

func (e edit) key() string {
	var value strings.Builder
	yamlnode.Each(e.value, func(n *yamlnode.Node) { fmt.Fprintf(&value, "%d %q ", len(n.Content), n.Value) })
	return fmt.Sprintf("%s %q %t %q %s", DocumentID(e.document), e.path, e.remove, e.order, value.String())
}

func (e edit) topic() string {
	// Unlike the other features, this one is for workers too.
	if strings.HasPrefix(strings.Join(e.path, "."), "machine.features.hostDNS") {
		return "resolver"
	}
	if DocumentID(e.document) == mainID {
		return Slug(strings.Join(e.path[:min(2, len(e.path))], "-"))
	}
	return Topic(e.document)
}

var (
	linkKinds = regexp.MustCompile(`^(Link|LinkAlias|Bond|Bridge|VLAN|DHCPv4|DHCPv6|Wireguard|DummyLink)Config$`)
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})`)
)

// Topic names what a patch's document is about, for the name of its file.
func Topic(document *yamlnode.Node) string {
	switch kind := yamlnode.Text(document, "kind"); {
	case linkKinds.MatchString(kind):
		return "network"
	case kind == "NetworkRuleConfig", kind == "NetworkDefaultActionConfig":
		return "firewall"
	case strings.HasSuffix(kind, "VIPConfig"):
		return "vip"
	case kind != "":
		return Slug(strings.TrimSuffix(kind, "Config"))
	}
	var path []string
	if operations := yamlnode.Items(document); len(operations) > 0 {
		path = strings.Split(strings.Trim(yamlnode.Text(operations[0], "path"), "/"), "/")
	}
	for keys := yamlnode.Keys(document); len(keys) > 0; keys = yamlnode.Keys(document) {
		path, document = append(path, keys[0]), yamlnode.Get(document, keys[0])
	}
	return Slug(strings.Join(path[:min(2, len(path))], "-"))
}

// Slug turns any text into a file name: "nodeLabels" becomes "node-labels".
func Slug(text string) string {
	text = notInName.ReplaceAllString(wordStart.ReplaceAllString(text, "$1$3-$2$4"), "-")
	if text = strings.ToLower(strings.Trim(text, "-")); text == "" {
		return "patch"
	}
	return text
}
