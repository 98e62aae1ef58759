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

// maxCompared bounds Changed: a few small objects can describe billions of paths.
const maxCompared = 200_000

// Changed returns the sorted paths, within the fleet's folder, of the files that differ between
// two commits. It does not follow links: to learn whether a path reads differently, compare Tree.ID.
func (r *Repository) Changed(a, b string) ([]string, error) {
	before, err := r.Tree(a)
	if err != nil {
		return nil, err
	}
	after, err := r.Tree(b)
	if err != nil {
		return nil, err
	}
	c := comparison{tree: after, paths: map[string]bool{}}
	if err := c.folders(".", before.root, after.root); err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(c.paths)), nil
}

type comparison struct {
	tree     *Tree
	paths    map[string]bool
	compared int
}

func (c *comparison) folders(dir string, before, after plumbing.Hash) error {
	if before == after {
		return nil
	}
	pairs := map[string][2]object.TreeEntry{}
	for side, folder := range []plumbing.Hash{before, after} {
		entries, err := c.tree.entries(folder)
		if err != nil {
			return err
		}
		for _, e := range entries {
			pair := pairs[e.Name]
			pair[side] = e
			pairs[e.Name] = pair
		}
	}
	for name, pair := range pairs {
		if pair[0] == pair[1] {
			continue
		}
		if c.compared++; c.compared > maxCompared {
			return fmt.Errorf("the commits differ in more than %d paths", maxCompared)
		}
		var below [2]plumbing.Hash
		for side, e := range pair {
			if e.Mode == filemode.Dir {
				below[side] = e.Hash
			} else if e.Mode != filemode.Empty {
				c.paths[path.Join(dir, name)] = true
			}
		}
		if err := c.folders(path.Join(dir, name), below[0], below[1]); err != nil {
			return err
		}
	}
	return nil
}
