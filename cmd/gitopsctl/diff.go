package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newDiffCommand(a *app) *cobra.Command {
	var format, base string
	command := &cobra.Command{
		Use:   "diff [CLUSTER...]",
		Short: "Show how the working tree differs from the live clusters, or from a revision",
		Long: `Diff shows each change once, with the nodes that share it. Secrets are masked.

With --base it compares two revisions as rendered, and needs no keys and no network.
It exits with 0 for no differences, 1 for differences, and 2 for an error or a blocked plan.`,
		Example:           "  gitopsctl diff\n  gitopsctl diff --base origin/main --format markdown",
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, names []string) (err error) {
			var plans []*reconcile.Plan
			offline := command.Flags().Changed("base")
			if offline {
				plans, err = a.diffBase(base, names)
			} else {
				plans, err = a.livePlans(command.Context(), names, reconcile.Request{})
			}
			if err != nil && len(plans) == 0 {
				return err
			}
			err = errors.Join(report.Diff(a.stdout, format, plans), err)
			if !offline {
				err = errors.Join(err, blocked(plans))
			}
			if err != nil {
				return err
			}
			if slices.ContainsFunc(plans, func(p *reconcile.Plan) bool { return len(p.Steps)+len(p.Blockers) > 0 }) {
				return errDiffers
			}
			return nil
		},
	}
	addFormatFlag(command, &format)
	command.Flags().StringVar(&base, "base", "", "compare with this git `revision` instead of the live clusters")
	return command
}
