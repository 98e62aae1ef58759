package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// tree returns the working tree. No path or symlink leads out of it.
func (a *app) tree() (fs.FS, error) {
	a.findRoot()
	root, err := os.OpenRoot(a.root)
	if err != nil {
		return nil, fmt.Errorf("open the fleet's folder: %w", err)
	}
	return root.FS(), nil
}

// folders checks the cluster names of a command line, and returns all clusters for none.
func (a *app) folders(tree fs.FS, names []string) ([]string, error) {
	all, err := clusters.List(tree)
	if err != nil {
		return nil, err
	}
	return a.choose(all, names)
}

// choose is folders for a list of clusters that the caller has made.
func (a *app) choose(all, names []string) ([]string, error) {
	if len(all) == 0 {
		return nil, fmt.Errorf("%s has no clusters/NAME/cluster.yaml\n"+
			"  hint: name the fleet's root with -C, or start one with \"gitopsctl init NAME\"", a.root)
	}
	if len(names) == 0 {
		return all, nil
	}
	var chosen []string
	for _, name := range names {
		// A shell completes a name to its folder.
		name = strings.TrimPrefix(strings.TrimSuffix(name, "/"), "clusters/")
		if folder, ok := strings.CutPrefix(a.fromRoot(name), "clusters/"); ok && slices.Contains(all, folder) &&
			!slices.Contains(all, name) {
			name = folder
		}
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("no cluster %q\n  hint: the clusters are %s", name, strings.Join(all, ", "))
		}
		if !slices.Contains(chosen, name) {
			chosen = append(chosen, name)
		}
	}
	return chosen, nil
}

// load reads the named clusters, or all of them, and prints their warnings.
// Its error holds the problems of every one.
func (a *app) load(names []string, opts clusters.Options) ([]*clusters.Cluster, error) {
	tree, err := a.tree()
	if err != nil {
		return nil, err
	}
	folders, err := a.folders(tree, names)
	if err != nil {
		return nil, err
	}
	var loaded []*clusters.Cluster
	var failures []error
	for _, folder := range folders {
		c, err := clusters.Load(tree, folder, opts)
		if err != nil {
			failures = append(failures, err)
			continue
		}
		a.warn(c.Warnings)
		loaded = append(loaded, c)
	}
	if len(failures) > 0 {
		return nil, errors.Join(failures...)
	}
	return loaded, nil
}

// warn prints problems that stop nothing.
func (a *app) warn(warnings clusters.Problems) {
	for _, w := range warnings {
		if a.warned[w] {
			continue
		}
		a.warned[w] = true
		w.Message = "warning: " + w.Message
		_, _ = fmt.Fprintln(a.stderr, w.Error())
	}
}

// completeClusters offers the clusters that the command line does not name yet.
func (a *app) completeClusters(_ *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	tree, err := a.tree()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	names, _ := clusters.List(tree)
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, prefix) || slices.Contains(args, name)
	}), cobra.ShellCompDirectiveNoFileComp
}
