package talos

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// config is a machine config. It is read as plain YAML, since a node may run a newer Talos
// than machinery knows.
type config struct {
	raw       []byte
	digest    string
	documents []talosdoc.Document
}

func parseConfig(raw []byte) (*config, error) {
	documents, err := talosdoc.Parse(raw)
	if err != nil {
		return nil, err
	}
	digest, err := confdiff.Canonical(raw)
	return &config{raw: raw, digest: digest, documents: documents}, err
}

func mainDocument(documents []talosdoc.Document) *yaml.Node {
	for _, document := range documents {
		if document.Kind == "" {
			return document.Node
		}
	}
	return nil
}

// get returns the value at a dotted path of the main document, or nil.
func (c *config) get(path string) *yaml.Node {
	return talosdoc.Get(mainDocument(c.documents), strings.Split(path, ".")...)
}

func (c *config) text(path string) string {
	return talosdoc.Text(c.get(path))
}

// with returns a copy in which each dotted path has the given text, or nothing for "".
func (c *config) with(values map[string]string) (*config, error) {
	if len(values) == 0 {
		return c, nil
	}
	documents, err := talosdoc.Parse(c.raw)
	if err != nil {
		return nil, err
	}
	for path, text := range values {
		parent := mainDocument(documents)
		if parent == nil {
			return nil, errors.New("the config has no main document")
		}
		keys := strings.Split(path, ".")
		for _, key := range keys[:len(keys)-1] {
			if child := talosdoc.Get(parent, key); child == nil || child.Kind != yaml.MappingNode {
				talosdoc.Set(parent, key, &yaml.Node{Kind: yaml.MappingNode})
			}
			parent = talosdoc.Get(parent, key)
		}
		var value *yaml.Node
		if text != "" {
			value = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
		}
		talosdoc.Set(parent, keys[len(keys)-1], value)
	}
	raw, err := talosdoc.Join(documents)
	if err != nil {
		return nil, err
	}
	return parseConfig(raw)
}

func (c *config) hasKind(kind string) bool {
	return slices.ContainsFunc(c.documents, func(d talosdoc.Document) bool { return d.Kind == kind })
}

// nodename is the name that a static hostname gives the Node, or "".
func (c *config) nodename() string {
	hostname := c.text("machine.network.hostname")
	for _, document := range c.documents {
		if document.Kind == "HostnameConfig" {
			hostname = cmp.Or(talosdoc.Text(document.Node, "hostname"), hostname)
		}
	}
	return shortName(hostname)
}

func shortName(hostname string) string {
	short, _, _ := strings.Cut(strings.ToLower(hostname), ".")
	return short
}

// assigns reports whether the config gives a link this address statically.
func (c *config) assigns(host string) bool {
	address, err := netip.ParseAddr(host)
	if err != nil {
		return false
	}
	var links []*yaml.Node
	for _, link := range items(c.get("machine.network.interfaces")) {
		links = append(append(links, link), items(talosdoc.Get(link, "vlans"))...)
	}
	for _, document := range c.documents {
		if talosdoc.IsNetwork(document.Kind) {
			links = append(links, document.Node)
		}
	}
	for _, link := range links {
		for _, item := range append(items(talosdoc.Get(link, "addresses")), talosdoc.Get(link, "cidr")) {
			text, _, _ := strings.Cut(cmp.Or(talosdoc.Text(item), talosdoc.Text(item, "address")), "/")
			if assigned, err := netip.ParseAddr(text); err == nil && assigned == address {
				return true
			}
		}
	}
	return false
}

// hardwareLinks names the links that the config uses and does not create itself.
func (c *config) hardwareLinks() []string {
	var used, created []string
	scalars := func(list *yaml.Node) {
		for _, item := range items(list) {
			used = append(used, item.Value)
		}
	}
	for _, link := range items(c.get("machine.network.interfaces")) {
		name := talosdoc.Text(link, "interface")
		used = append(used, name)
		scalars(talosdoc.Get(link, "bond", "interfaces"))
		scalars(talosdoc.Get(link, "bridge", "interfaces"))
		if slices.ContainsFunc([]string{"bond", "bridge", "wireguard", "dummy", "ignore"}, func(key string) bool { return talosdoc.Get(link, key) != nil }) {
			created = append(created, name)
		}
	}
	for _, document := range c.documents {
		switch document.Kind {
		case "LinkConfig", "DHCPv4Config", "DHCPv6Config":
			used = append(used, document.Name)
		case "Layer2VIPConfig":
			used = append(used, talosdoc.Text(document.Node, "link"))
		case "BondConfig", "BridgeConfig", "VLANConfig", "VRFConfig", "DummyLinkConfig", "WireguardConfig", "LinkAliasConfig":
			created = append(created, document.Name)
			used = append(used, talosdoc.Text(document.Node, "parent"))
			scalars(talosdoc.Get(document.Node, "links"))
		}
	}
	slices.Sort(used)
	return slices.DeleteFunc(slices.Compact(used), func(name string) bool {
		// An alias such as net%d stands for net0, net1 and so on.
		return name == "" || slices.ContainsFunc(created, func(made string) bool {
			prefix, numbered := strings.CutSuffix(made, "%d")
			return name == made || numbered && strings.HasPrefix(name, prefix) || strings.HasPrefix(name, made+".")
		})
	})
}

func items(list *yaml.Node) []*yaml.Node {
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil
	}
	return slices.Clone(list.Content)
}
