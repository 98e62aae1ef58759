package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newHistoryCommand(a *app) *cobra.Command {
	var format, id string
	command := &cobra.Command{
		Use:   "history [CLUSTER...]",
		Short: "List the latest runs, whoever started them, and say why the last failure came about",
		Long: `History lists each cluster's latest 50 runs, newest first: those of a terminal, of CI, of a
comment and of the controller. Below them it shows the report of the last one that failed.

Markdown has no logs, and no format has any where the variable CI is set.`,
		Example:           "  gitopsctl history\n  gitopsctl history prod --run 5f3a9c01",
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			one := command.Flags().Changed("run")
			loaded, err := a.load(names, clusters.Options{})
			if err != nil {
				return err
			}
			histories, err := readHistories(command.Context(), loaded)
			if one {
				if histories = withRun(histories, id); len(histories) == 0 {
					return errors.Join(err, fmt.Errorf("found no run %q; leave --run out to list them", id))
				}
			}
			options := report.HistoryOptions{Steps: one, Public: inJob()}
			return errors.Join(report.History(a.stdout, format, histories, options), err)
		},
	}
	addFormatFlag(command, &format)
	command.Flags().StringVar(&id, "run", "", "show the steps, events and report of the run with this `ID`")
	return command
}

// readHistories asks the clusters side by side. One that fails does not hide the others.
func readHistories(ctx context.Context, loaded []*clusters.Cluster) (histories []report.ClusterHistory, err error) {
	type attempt struct {
		runs reconcile.Runs
		err  error
	}
	for i, outcome := range parallel.Read(loaded, func(cluster *clusters.Cluster) (outcome attempt) {
		outcome.err = use(cluster, func(r *reconcile.Reconciler) (err error) {
			outcome.runs, err = r.Runs(ctx)
			return err
		})
		return outcome
	}) {
		history := report.ClusterHistory{Name: loaded[i].Folder, Runs: outcome.runs}
		if outcome.err != nil {
			history.Error, err = outcome.err.Error(), errors.Join(err, inCluster(loaded[i], outcome.err))
		}
		histories = append(histories, history)
	}
	return histories, err
}

// withRun narrows histories down to one run.
func withRun(histories []report.ClusterHistory, id string) (found []report.ClusterHistory) {
	matches := func(run plan.Run) bool { return strings.EqualFold(run.ID, id) }
	for _, history := range histories {
		if i := slices.IndexFunc(history.List, matches); i >= 0 {
			history.List = history.List[i : i+1]
			found = append(found, history)
		}
	}
	return found
}

// atTerminal names the person who typed the command, as LOGIN@HOST.
func atTerminal() plan.Starter {
	login := ""
	if current, err := user.Current(); err == nil {
		login = current.Username
	}
	host, _ := os.Hostname()
	return plan.Starter{Via: plan.ViaTerminal, Who: strings.Trim(login+"@"+host, "@")}
}
