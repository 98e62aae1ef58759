package talhelper

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// node is one machine of a talconfig.
type node struct {
	*importer.Node
	// entry is its item of "nodes", which it shares with the item's other addresses.
	entry *yamlnode.Node
	// role is the "controlPlane" or "worker" section.
	role *yamlnode.Node
}

// get returns a setting. A node's own replaces its role's whole, unless it is empty.
func (n node) get(key string) *yamlnode.Node {
	own := yamlnode.Get(n.entry, key)
	unset := func(v *yamlnode.Node) bool {
		return v == nil || yamlnode.IsScalar(v) && (v.Value == "" || v.Value == "false")
	}
	isSet := func(field string) bool { return !unset(yamlnode.Get(own, field)) }
	emptySpec := key == "machineSpec" && !slices.ContainsFunc(yamlnode.Keys(own), isSet)
	if unset(own) || emptySpec {
		return yamlnode.Get(n.role, key)
	}
	return own
}

// lists returns the node's and the role's items of a list that adds up, unless the override flag is set.
func (n node) lists(key, override string) (own, role []*yamlnode.Node) {
	if yamlnode.True(n.entry, override) && yamlnode.Get(n.entry, key) != nil {
		return yamlnode.Items(n.entry, key), nil
	}
	return yamlnode.Items(n.entry, key), yamlnode.Items(n.role, key)
}

// describeNodes adds a node to the draft for each address of each entry.
func (s *source) describeNodes() []node {
	entries := yamlnode.Items(s.root, "nodes")
	if len(entries) == 0 {
		s.fail(nil, "the talconfig has no nodes", "")
	}
	var nodes []node
	for _, entry := range entries {
		n, role := node{entry: entry, role: yamlnode.Get(s.root, "worker")}, clusters.Worker
		if yamlnode.True(entry, "controlPlane") {
			n.role, role = yamlnode.Get(s.root, "controlPlane"), clusters.ControlPlane
		}
		hostname, addresses := s.required(entry, "hostname"), s.required(entry, "ipAddress")
		for i, address := range strings.Split(addresses.Value, ",") {
			n.Node = &importer.Node{
				Name: yamlnode.Clone(hostname), Address: yamlnode.Clone(addresses), Role: role,
				Settings: yamlnode.Map(),
			}
			n.Address.Value = strings.TrimSpace(address)
			n.Settings.HeadComment = entry.HeadComment + firstComment(entry)
			if i > 0 {
				n.Name.Value, n.Settings.HeadComment = fmt.Sprintf("%s-%d", hostname.Value, i+1), ""
				s.note(addresses, "%s lists several addresses; each became a node, and the names after the first "+
					"end in -2, -3 and so on", hostname.Value)
			}
			nodes, s.draft.Nodes = append(nodes, n), append(s.draft.Nodes, n.Node)
		}
		s.checkLinks(n.get("networkInterfaces"))
	}
	for _, role := range []string{"controlPlane", "worker"} {
		section := yamlnode.Get(s.root, role)
		if slices.ContainsFunc(nodes, func(n node) bool { return n.role == section }) {
			entries = append(slices.Clip(entries), section)
		} else if section != nil {
			s.note(yamlnode.Key(s.root, role), "no node has this role, so the %s section is not carried over", role)
		}
	}
	for _, settings := range entries {
		s.includeFiles(yamlnode.Get(settings, "machineFiles"), "content")
		s.noteBootMedia(settings)
	}
	return nodes
}

// noteBootMedia lists the settings that only talhelper's own commands read.
func (s *source) noteBootMedia(settings *yamlnode.Node) {
	for _, path := range []string{
		"imageSchematic", "filenameTmpl", "noSchematicValidate", "machineSpec.arch", "machineSpec.bootMethod",
		"machineSpec.imageSuffix",
	} {
		if yamlnode.Get(settings, strings.Split(path, ".")...) != nil {
			s.note(nil, "%s is not carried over; it is no part of a machine config", path)
		}
	}
}

// includeFiles replaces each "@path" under key, in a list of files or manifests, with that file's content.
func (s *source) includeFiles(list *yamlnode.Node, key string) {
	for _, item := range yamlnode.Items(list) {
		verbatim := yamlnode.True(item, "skipEnvsubst")
		yamlnode.Delete(item, "skipEnvsubst")
		n := yamlnode.Get(item, key)
		if n == nil || !strings.HasPrefix(n.Value, "@") {
			continue
		}
		path := s.path(n.Value)
		file, err := s.openContent(path)
		if err != nil {
			s.fail(n, err.Error(), "")
			continue
		}
		x := expansion{value: string(file.Plain)}
		if !verbatim {
			x = s.expandFile(path, file.Plain)
		}
		switch {
		case file.Secret || x.inlined && len(x.secrets) > 0:
			s.draft.Vars.Hide(yamlnode.Text(item, "name")+yamlnode.Text(item, "path"), key, x.value)
		case len(x.names) > 0 && !x.inlined:
			s.draft.Vars.Spell("", x.value, x.spelt)
		}
		s.note(n, "the content of %s now stands in a patch", path)
		yamlnode.Set(item, yamlnode.String(x.value), key)
	}
}

// firstComment takes the comment off a mapping's first key, where the parser puts one that stands above the mapping.
func firstComment(n *yamlnode.Node) (comment string) {
	if len(n.Content) > 0 {
		comment, n.Content[0].HeadComment = n.Content[0].HeadComment, ""
	}
	return comment
}
