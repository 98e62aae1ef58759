package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newStatusCommand(a *app) *cobra.Command {
	var format string
	command := &cobra.Command{
		Use:               "status [CLUSTER...]",
		Short:             "Show each node's reachability, versions, health and sync state",
		Example:           "  gitopsctl status\n  gitopsctl status prod --format json",
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			plans, err := a.livePlans(command.Context(), names, reconcile.Request{})
			if len(plans) == 0 {
				return err
			}
			return errors.Join(report.Status(a.stdout, format, plans), err)
		},
	}
	addFormatFlag(command, &format)
	return command
}
