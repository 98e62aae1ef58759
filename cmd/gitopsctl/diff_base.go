package main

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// diffBase compares the working tree with a git revision, without keys or network.
// The clusters that only one of the two has count as well.
func (a *app) diffBase(ref string, names []string) ([]*plan.Plan, error) {
	head, err := a.tree()
	if err != nil {
		return nil, err
	}
	base, err := a.treeAt(ref)
	if err != nil {
		return nil, fmt.Errorf("--base %s: %w", ref, err)
	}
	inBase, err := clusters.List(base)
	if err != nil {
		return nil, fmt.Errorf("--base %s: %w", ref, err)
	}
	inHead, err := clusters.List(head)
	if err != nil {
		return nil, err
	}
	folders, err := a.choose(slices.Compact(slices.Sorted(slices.Values(append(inBase, inHead...)))), names)
	if err != nil {
		return nil, err
	}
	return reconcile.Compare(base, head, folders)
}

func (a *app) treeAt(ref string) (*git.Tree, error) {
	repository, err := git.Open(a.root)
	if err != nil {
		return nil, err
	}
	commit, err := repository.Resolve(ref)
	if err != nil {
		return nil, err
	}
	return repository.Tree(commit)
}
