package git

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// Merge returns the fleet's folder as merging head into base would leave it. It merges whole
// files: those that the two sides changed differently are conflicts, and are head's in the tree.
func (r *Repository) Merge(base, head string) (merged *Tree, conflicts []string, err error) {
	ancestor, err := r.MergeBase(base, head)
	if err != nil {
		return nil, nil, err
	}
	var roots sides
	for side, commit := range []string{ancestor, base, head} {
		if merged, err = r.Tree(commit); err != nil {
			return nil, nil, err
		}
		roots[side] = object.TreeEntry{Mode: filemode.Dir, Hash: merged.root}
	}
	m := merger{tree: merged}
	root, err := m.entry(".", roots)
	if err != nil {
		return nil, nil, err
	}
	merged.root = root.Hash
	return merged, m.conflicts, nil
}

// sides is one path in the common ancestor, the base and the head. A missing one is zero.
type sides [3]object.TreeEntry

type merger struct {
	tree      *Tree
	conflicts []string
	compared  int
}

func (m *merger) entry(name string, s sides) (object.TreeEntry, error) {
	ancestor, base, head := s[0], s[1], s[2]
	isFile := func(e object.TreeEntry) bool { return e.Mode != filemode.Dir && e.Mode != filemode.Empty }
	switch {
	case base == head || ancestor == head:
		return base, nil
	case ancestor == base:
		return head, nil
	case isFile(base) || isFile(head):
		m.conflicts = append(m.conflicts, name)
		return head, nil
	}
	return m.folder(name, s)
}

// folder merges a folder that both sides changed. The result lives only in the tree's cache.
func (m *merger) folder(dir string, s sides) (object.TreeEntry, error) {
	children := map[string]sides{}
	for side, folder := range s {
		if folder.Mode != filemode.Dir {
			continue
		}
		entries, err := m.tree.entries(folder.Hash)
		if err != nil {
			return object.TreeEntry{}, err
		}
		for _, e := range entries {
			child := children[e.Name]
			child[side] = e
			children[e.Name] = child
		}
	}
	if m.compared += len(children); m.compared > maxCompared {
		return object.TreeEntry{}, fmt.Errorf("the merge covers more than %d paths", maxCompared)
	}
	var entries []object.TreeEntry
	for _, name := range slices.Sorted(maps.Keys(children)) {
		e, err := m.entry(path.Join(dir, name), children[name])
		if err != nil {
			return e, err
		}
		if e.Mode != filemode.Empty {
			entries = append(entries, e)
		}
	}
	if len(entries) == 0 {
		return object.TreeEntry{}, nil
	}
	hash := plumbing.ComputeHash(plumbing.TreeObject, fmt.Appendf(nil, "%q", entries))
	m.tree.folders[hash] = entries
	return object.TreeEntry{Name: path.Base(dir), Mode: filemode.Dir, Hash: hash}, nil
}
