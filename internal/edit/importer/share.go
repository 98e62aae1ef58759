package importer

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/tree"
)

// share moves the settings that nodes have in common from their entries to the spec's shared layers.
func (d *Draft) share(spec *tree.Node, entries []*tree.Node) {
	byRole := map[clusters.Role][]*tree.Node{}
	for i, node := range d.Nodes {
		byRole[node.Role] = append(byRole[node.Role], entries[i])
	}
	// K3s's agents refuse the servers' keys, so a cluster without agents keeps its defaults free for them.
	if len(byRole) > 1 || tree.Get(d.Spec, "k3s") == nil {
		tree.Set(spec, hoist(entries, len(entries)), "defaults")
	}
	for role, members := range byRole {
		tree.Set(spec, hoist(members, len(members)/2+1), roleKeys[role])
	}
	// A schematic is long, so the nodes that share one become a group.
	groups := 0
	for _, entry := range entries {
		schematic := tree.Get(entry, "schematic")
		members := holders(entries, "schematic", schematic)
		if len(members) < 2 || tree.Size(schematic) < 2 {
			continue
		}
		groups++
		for _, member := range members {
			tree.Set(join(spec, member, fmt.Sprintf("image-%d", groups)), schematic, "schematic")
			tree.Delete(member, "schematic")
		}
	}
}

// hoist takes out and returns the values that at least quorum of the settings share; nil if there are none.
// The others override them, so each must have a value of its own.
func hoist(settings []*tree.Node, quorum int) *tree.Node {
	if len(settings) < 2 {
		return nil
	}
	shared := tree.Map()
	for _, key := range tree.Keys(settings[0]) {
		var values []*tree.Node
		for _, s := range settings {
			values = append(values, tree.Get(s, key))
		}
		switch {
		case slices.Contains(values, nil):
		case len(holders(settings, key, values[0])) == len(settings):
			tree.Set(shared, values[0], key)
			for _, s := range settings {
				tree.Delete(s, key)
			}
		case key == "schematic":
			// Half a schematic means nothing.
		case !slices.ContainsFunc(values, func(v *tree.Node) bool { return !tree.IsMap(v) }):
			common := hoist(values, quorum)
			tree.Set(shared, common, key)
			for i, s := range settings {
				if common != nil && len(values[i].Content) == 0 {
					tree.Delete(s, key)
				}
			}
		default:
			tree.Set(shared, hoistCommonest(settings, key, quorum), key)
		}
	}
	if len(shared.Content) == 0 {
		return nil
	}
	return shared
}

func hoistCommonest(settings []*tree.Node, key string, quorum int) *tree.Node {
	for _, s := range settings[:len(settings)-quorum+1] {
		value := tree.Get(s, key)
		if members := holders(settings, key, value); len(members) >= quorum && !tree.IsMap(value) {
			for _, member := range members {
				tree.Delete(member, key)
			}
			return value
		}
	}
	return nil
}

// holders returns the settings that have value under key.
func holders(settings []*tree.Node, key string, value *tree.Node) []*tree.Node {
	return slices.DeleteFunc(slices.Clone(settings), func(s *tree.Node) bool {
		return value == nil || !tree.Equal(tree.Get(s, key), value)
	})
}

// groupTwins makes a group of the nodes whose own settings and patches are all the same.
func (d *Draft) groupTwins(spec *tree.Node, entries []*tree.Node) {
	const worthAGroup = 2
	for i, entry := range entries {
		own := tree.Clone(entry)
		tree.Delete(own, "groups")
		twins := slices.DeleteFunc(slices.Clone(entries[i:]), func(other *tree.Node) bool { return !tree.Equal(entry, other) })
		name := "like-" + d.Nodes[i].Label()
		if len(twins) < 2 || tree.Size(own) < worthAGroup || tree.Get(spec, "groups", name) != nil {
			continue
		}
		for _, twin := range twins {
			join(spec, twin, name).Content = own.Content
			twin.Content = tree.At(tree.Get(twin, "groups"), "groups").Content
		}
	}
}
