package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newRestoreCommand(a *app) *cobra.Command {
	applier := a.newApplier()
	restore := &reconcile.Restore{}
	applier.request.Restore = restore
	var dryRun bool
	var format string
	command := &cobra.Command{
		Use:   "restore CLUSTER",
		Short: "Replace a cluster's data by a snapshot's",
		Long: `Restore checks the snapshot against the cluster's secrets and versions, shows what will be lost,
and asks. It then saves whatever data the control planes have left, and brings them back on the snapshot.
Blank machines that the spec names take the place of lost ones.

No other run touches the cluster until the restore has ended. If it is interrupted, run it again.`,
		Example: `  gitopsctl restore prod
  gitopsctl restore prod --snapshot etcd-20260301T020000.000Z.snapshot.age --dry-run`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			// An unset variable in a script must not come to mean the newest snapshot, or any plan.
			for _, name := range []string{"snapshot", "plan"} {
				if flag := command.Flag(name); flag.Changed && flag.Value.String() == "" {
					return errors.New("--" + name + " is empty")
				}
			}
			if !dryRun && command.Flags().Changed("format") {
				return errors.New("--format goes with --dry-run")
			}
			if dryRun {
				plans, err := a.livePlans(command.Context(), args, applier.request)
				if err != nil {
					return err
				}
				return errors.Join(commandFor(applier.request).Write(a.stdout, format, plans), blocked(plans))
			}
			cluster, err := a.loadOne(args[0])
			if err != nil {
				return err
			}
			return applier.apply(command.Context(), cluster)
		},
	}
	flags := command.Flags()
	flags.StringVar(&restore.Snapshot, "snapshot", "", "the snapshot's `name` or path, instead of the newest")
	flags.BoolVar(&restore.Abandon, "abandon", false, "give up a restore that was interrupted")
	flags.BoolVar(&dryRun, "dry-run", false, "show the plan, and stop")
	flags.StringVar(&applier.request.PlanID, "plan", "", "refuse any plan but the one with this `ID`")
	flags.BoolVarP(&applier.yes, "yes", "y", false, "do not ask")
	addFormatFlag(command, &format)
	addGateFlags(command, &applier.request)
	command.MarkFlagsMutuallyExclusive("snapshot", "abandon")
	return command
}
