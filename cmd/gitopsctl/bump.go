package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/edit/bump"
)

func newBumpCommand(a *app) *cobra.Command {
	var options bump.Options
	var check bool
	cmd := &cobra.Command{
		Use:   "bump [CLUSTER...]",
		Short: "Move pinned versions to their newest compatible release",
		Long: `Move Talos, Kubernetes, K3s, Gateway API, Cilium and manifests from GitHub to their newest
compatible patch release, and refresh the lock files. Only the version's text changes, in the
file that sets it; talos.contract never does. Needs no keys, and touches no cluster.

Releases come from api.github.com, through the spec's proxy and mirrors. GITHUB_TOKEN, if
set, lifts GitHub's rate limit.`,
		Example: `  gitopsctl bump
  gitopsctl bump --minor homelab
  gitopsctl bump --check`,
		ValidArgsFunction: a.completeClusters,
		RunE: func(cmd *cobra.Command, names []string) error {
			options.Token = os.Getenv("GITHUB_TOKEN")
			return a.bump(cmd.Context(), names, options, check)
		},
	}
	cmd.Flags().BoolVar(&options.Minor, "minor", false, "also move to the next minor, where that is safe")
	cmd.Flags().BoolVar(&check, "check", false, "write nothing, and exit 1 if there is a newer release")
	return cmd
}

func (a *app) bump(ctx context.Context, names []string, options bump.Options, check bool) error {
	tree, err := a.tree()
	if err != nil {
		return err
	}
	folders, err := a.folders(tree, names)
	if err != nil {
		return err
	}
	result, err := bump.Fleet(ctx, tree, folders, options)
	if err != nil {
		return err
	}
	for _, note := range result.Notes {
		_, _ = fmt.Fprintln(a.stderr, note)
	}
	if len(result.Moves) == 0 {
		_, err = fmt.Fprintln(a.stdout, "Nothing to bump.")
		return err
	}
	for _, move := range result.Moves {
		_, _ = fmt.Fprintf(a.stdout, "%s: %s %s to %s (%s)\n",
			move.Position, move.Name, move.From, move.To, strings.Join(move.Clusters, ", "))
	}
	if check {
		return errDiffers
	}
	files, err := a.lockFiles(ctx, result.Clusters, true)
	if err != nil {
		return fmt.Errorf("%w\nno file was changed", err)
	}
	maps.Copy(files, result.Files)
	return a.writeFiles(files)
}
