package importer

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// share moves the settings that nodes have in common from their entries to the spec's shared layers.
func (d *Draft) share(spec *yamlnode.Node, entries []*yamlnode.Node) {
	byRole := map[clusters.Role][]*yamlnode.Node{}
	for i, node := range d.Nodes {
		byRole[node.Role] = append(byRole[node.Role], entries[i])
	}
	// K3s's agents refuse the servers' keys, so a cluster without agents keeps its defaults free for them.
	if len(byRole) > 1 || yamlnode.Get(d.Spec, "k3s") == nil {
		yamlnode.Set(spec, hoist(entries, len(entries)), "defaults")
	}
	for role, members := range byRole {
		yamlnode.Set(spec, hoist(members, len(members)/2+1), roleKeys[role])
	}
	// A schematic is long, so the nodes that share one become a group.
	groups := 0
	for _, entry := range entries {
		schematic := yamlnode.Get(entry, "schematic")
		members := holders(entries, "schematic", schematic)
		if len(members) < 2 || yamlnode.Leaves(schematic) < 2 {
			continue
		}
		groups++
		for _, member := range members {
			yamlnode.Set(join(spec, member, fmt.Sprintf("image-%d", groups)), schematic, "schematic")
			yamlnode.Delete(member, "schematic")
		}
	}
}

// hoist takes out and returns the values that at least quorum of the settings share; nil if there are none.
// The others override them, so each must have a value of its own.
func hoist(settings []*yamlnode.Node, quorum int) *yamlnode.Node {
	if len(settings) < 2 {
		return nil
	}
	shared := yamlnode.Map()
	for _, key := range yamlnode.Keys(settings[0]) {
		var values []*yamlnode.Node
		comment := yamlnode.Key(settings[0], key).HeadComment
		for _, s := range settings {
			values = append(values, yamlnode.Get(s, key))
		}
		switch {
		case slices.Contains(values, nil):
		case len(holders(settings, key, values[0])) == len(settings):
			yamlnode.Set(shared, values[0], key)
			for _, s := range settings {
				yamlnode.Delete(s, key)
			}
		case key == "schematic" && slices.ContainsFunc(values, yamlnode.IsMap):
			// Half a schematic means nothing.
		case !slices.ContainsFunc(values, func(v *yamlnode.Node) bool { return !yamlnode.IsMap(v) }):
			common := hoist(values, quorum)
			yamlnode.Set(shared, common, key)
			for i, s := range settings {
				if common != nil && len(values[i].Content) == 0 {
					yamlnode.Delete(s, key)
				}
			}
		default:
			yamlnode.Set(shared, hoistCommonest(settings, key, quorum), key)
		}
		if moved := yamlnode.Key(shared, key); moved != nil && yamlnode.Key(settings[0], key) == nil {
			moved.HeadComment = comment
		}
	}
	if len(shared.Content) == 0 {
		return nil
	}
	return shared
}

func hoistCommonest(settings []*yamlnode.Node, key string, quorum int) *yamlnode.Node {
	for _, s := range settings[:len(settings)-quorum+1] {
		value := yamlnode.Get(s, key)
		if members := holders(settings, key, value); len(members) >= quorum && !yamlnode.IsMap(value) {
			for _, member := range members {
				yamlnode.Delete(member, key)
			}
			return value
		}
	}
	return nil
}

// holders returns the settings that have value under key.
func holders(settings []*yamlnode.Node, key string, value *yamlnode.Node) []*yamlnode.Node {
	return slices.DeleteFunc(slices.Clone(settings), func(s *yamlnode.Node) bool {
		return value == nil || !yamlnode.Equal(yamlnode.Get(s, key), value)
	})
}

// groupTwins makes a group of the nodes whose own settings and patches are all the same.
func (d *Draft) groupTwins(spec *yamlnode.Node, entries []*yamlnode.Node) {
	const worthAGroup = 2
	for i, entry := range entries {
		own := yamlnode.Clone(entry)
		yamlnode.Delete(own, "groups")
		twins := slices.DeleteFunc(slices.Clone(entries[i:]), func(other *yamlnode.Node) bool {
			return !yamlnode.Equal(entry, other)
		})
		name := "like-" + d.Nodes[i].Label()
		if len(twins) < 2 || yamlnode.Leaves(own) < worthAGroup || yamlnode.Get(spec, "groups", name) != nil {
			continue
		}
		for _, twin := range twins {
			join(spec, twin, name).Content = own.Content
			twin.Content = yamlnode.At(yamlnode.Get(twin, "groups"), "groups").Content
		}
	}
}
