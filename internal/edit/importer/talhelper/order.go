package talhelper

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
)

// addPatches lists the user's patches in the fitted draft.
//
// talhelper applies the global patches last, and a spec applies its defaults first. That often makes
// no difference, so the plainest layout is tried first, and the ones that force the order after it.
func (s *source) addPatches(st stages, base []importer.Config) error {
	d := s.draft
	generated := make([][]*importer.Patch, len(d.Nodes))
	for i, n := range d.Nodes {
		generated[i] = slices.Clip(n.Patches)
	}
	forms, wanted, err := s.applyInOrder(st, base)
	if err != nil {
		return err
	}
	s.followPatchedImages(base, wanted)
	// Templates may have used more variables.
	s.carryVars()
	for i, n := range d.Nodes {
		n.Patches = generated[i]
		for _, f := range forms[i] {
			n.Patches = append(n.Patches, f.kept)
		}
	}
	narrow(d.Nodes, forms)

	move := func(from, to importer.Layer, role clusters.Role) {
		for i, n := range d.Nodes {
			for _, f := range forms[i] {
				if f.kept.Layer == from && (role == "" || n.Role == role) {
					f.kept.Layer = to
				}
			}
		}
	}
	role, err := s.compare(wanted)
	for _, force := range []func(){
		func() { move(importer.AllNodes, importer.Final, "") },
		func() { move(importer.RoleNodes, importer.OneNode, role) },
		func() { move(importer.RoleNodes, importer.OneNode, "") },
		func() { move(importer.Final, importer.OneNode, "") },
	} {
		if err != nil {
			force()
			role, err = s.compare(wanted)
		}
	}
	return err
}

// applyInOrder renders each node with its patches in talhelper's order, with their values in place.
func (s *source) applyInOrder(st stages, configs []importer.Config) ([][]*form, []importer.Config, error) {
	forms := make([][]*form, len(s.draft.Nodes))
	for round, stage := range st {
		templated := func(p *patch) bool { return isTemplate(string(p.file.Plain)) }
		if round > 0 && slices.ContainsFunc(slices.Concat(stage...), templated) {
			// A config may be invalid until a later round. Its templates then see the one before.
			if patched, err := s.draft.Configs(); err == nil {
				configs = patched
			}
		}
		for i, n := range s.draft.Nodes {
			for _, p := range stage[i] {
				f := s.form(p, configs[i])
				forms[i], n.Patches = append(forms[i], f), append(n.Patches, f.resolved)
			}
		}
	}
	if err := s.Err(); err != nil {
		return nil, nil, err
	}
	configs, err := s.draft.Configs()
	return forms, configs, err
}

// narrow takes a patch out of a shared layer if some node of that layer does not have it.
func narrow(nodes []*importer.Node, forms [][]*form) {
	for i, n := range nodes {
		for _, f := range forms[i] {
			users, layer := 0, 0
			for j, other := range nodes {
				if f.kept.Layer == importer.AllNodes || other.Role == n.Role {
					layer++
				}
				if slices.Contains(forms[j], f) {
					users++
				}
			}
			if users != layer && f.kept.Layer <= importer.RoleNodes {
				f.kept.Layer = importer.OneNode
			}
		}
	}
}

// compare renders the draft. If a node differs from what is wanted, it returns that node's role too.
func (s *source) compare(wanted []importer.Config) (clusters.Role, error) {
	configs, err := s.draft.Configs()
	if err != nil {
		return "", err
	}
	for i, n := range s.draft.Nodes {
		if paths := configs[i].Differences(wanted[i]); len(paths) > 0 {
			return n.Role, s.draft.Mismatch(n, paths)
		}
	}
	return "", nil
}
