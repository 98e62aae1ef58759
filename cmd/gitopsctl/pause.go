package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newPauseCommand(a *app) *cobra.Command {
	var reason string
	command := &cobra.Command{
		Use:               "pause CLUSTER",
		Short:             "Stop every run on a cluster before its next step, until resume",
		Example:           `  gitopsctl pause prod --reason "storage is rebalancing"`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			return a.setBrake(args[0], "paused", func(r *reconcile.Reconciler) error {
				return r.Pause(command.Context(), reason)
			})
		},
	}
	command.Flags().StringVar(&reason, "reason", "", "`text` that plans and refused runs show")
	return command
}

func newResumeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "resume CLUSTER",
		Short:             "Lift a cluster's pause",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			return a.setBrake(args[0], "resumed", func(r *reconcile.Reconciler) error {
				return r.Resume(command.Context())
			})
		},
	}
}

func (a *app) setBrake(name, done string, set func(*reconcile.Reconciler) error) error {
	cluster, err := a.loadOne(name)
	if err == nil {
		err = inCluster(cluster, use(cluster, set))
	}
	if err == nil {
		_, err = fmt.Fprintf(a.stdout, "%s is %s\n", cluster.Folder, done)
	}
	return err
}
