package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/pullrequest"
	"github.com/gitopsctl/gitopsctl/machineconfig"
	"github.com/gitopsctl/gitopsctl/manifests"
)

func newValidateCommand(a *app) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "validate [CLUSTER...]",
		Short: "Check specs, patches and manifests, without keys or network",
		Long: `Check each cluster's spec, render its node configs and check its manifests.
Check the pull request policy too, and that no two clusters claim the same machines.
Every problem is printed as file:line: message. Nothing is decrypted or downloaded.`,
		Example: `  gitopsctl validate
  gitopsctl validate --strict homelab`,
		ValidArgsFunction: a.completeClusters,
		RunE: func(_ *cobra.Command, names []string) error {
			return a.validate(names, strict)
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

func (a *app) validate(names []string, strict bool) error {
	tree, err := a.tree()
	if err != nil {
		return err
	}
	folders, err := a.folders(tree, names)
	if err != nil {
		return err
	}
	// A mistake in a shared file is shown once.
	shown := map[clusters.Problem]bool{}
	unseen := func(problems clusters.Problems) (fresh clusters.Problems) {
		for _, p := range problems {
			if !shown[p] {
				shown[p], fresh = true, append(fresh, p)
			}
		}
		return fresh
	}
	together, err := clusters.CheckFleet(tree, folders)
	if err != nil {
		return err
	}
	invalid := 0
	for _, folder := range folders {
		warnings, problems := validateCluster(tree, folder)
		problems = append(problems, together[folder]...)
		a.warn(warnings)
		for _, p := range unseen(problems) {
			_, _ = fmt.Fprintln(a.stderr, p.Error())
		}
		if len(problems) > 0 || (strict && len(warnings) > 0) {
			invalid++
		} else {
			_, _ = fmt.Fprintf(a.stdout, "%s: valid\n", folder)
		}
	}
	var failures []error
	if problems := pullrequest.CheckPolicy(tree); len(problems) > 0 {
		failures = append(failures, problems, errors.New("not valid: the pull request policy"))
	}
	if invalid > 0 {
		failures = append(failures, fmt.Errorf("not valid: %d of %d", invalid, len(folders)))
	}
	return errors.Join(failures...)
}

func validateCluster(tree fs.FS, folder string) (warnings, problems clusters.Problems) {
	c, err := clusters.Load(tree, folder, clusters.Options{Offline: true})
	if err != nil {
		return nil, asProblems(err, clusters.Position{File: folder})
	}
	warnings = c.Warnings
	rendered, err := machineconfig.Render(c)
	if err == nil {
		warnings = append(warnings, rendered.Warnings...)
	}
	problems = asProblems(err, c.Position(""))
	more, err := manifests.Validate(c)
	return append(warnings, more...), append(problems, asProblems(err, c.Position(""))...)
}

func asProblems(err error, fallback clusters.Position) clusters.Problems {
	if problems, ok := errors.AsType[clusters.Problems](err); ok || err == nil {
		return problems
	}
	return clusters.Problems{{Position: fallback, Message: err.Error()}}
}
