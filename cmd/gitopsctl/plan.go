package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newPlanCommand(a *app) *cobra.Command {
	var format string
	var request reconcile.Request
	command := &cobra.Command{
		Use:   "plan [CLUSTER...]",
		Short: "Show the steps that apply would take, with their risks and a plan ID",
		Long: `Plan compares the working tree with the live clusters, and changes nothing.

It exits with 2 if a plan is blocked.`,
		Example:           "  gitopsctl plan\n  gitopsctl plan prod --format json",
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			plans, err := a.livePlans(command.Context(), names, request)
			if len(plans) == 0 {
				return err
			}
			return errors.Join(commandFor(request).Write(a.stdout, format, plans), err, blocked(plans))
		},
	}
	addFormatFlag(command, &format)
	addPlanFlags(command, &request)
	return command
}
