package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// use runs do with the cluster's reconciler.
func use(cluster *clusters.Cluster, do func(*reconcile.Reconciler) error) error {
	reconciler, err := reconcile.Open(cluster, reconcile.Options{})
	if err != nil {
		return err
	}
	return errors.Join(do(reconciler), reconciler.Close())
}

func (a *app) loadOne(name string) (*clusters.Cluster, error) {
	loaded, err := a.load([]string{name}, clusters.Options{})
	if err != nil {
		return nil, err
	}
	return loaded[0], nil
}

// livePlans plans the clusters side by side. One that fails does not hide the others.
func (a *app) livePlans(ctx context.Context, names []string, request reconcile.Request) ([]*reconcile.Plan, error) {
	if err := reconcile.CheckAllow(request.Allow); err != nil {
		return nil, err
	}
	loaded, err := a.load(names, clusters.Options{})
	if err != nil {
		return nil, err
	}
	type attempt struct {
		plan *reconcile.Plan
		err  error
	}
	var plans []*reconcile.Plan
	for i, outcome := range parallel.Read(loaded, func(cluster *clusters.Cluster) (outcome attempt) {
		outcome.err = use(cluster, func(r *reconcile.Reconciler) (err error) {
			outcome.plan, err = r.Plan(ctx, a.fromCheckout(request, cluster))
			return err
		})
		return outcome
	}) {
		if outcome.err != nil {
			err = errors.Join(err, inCluster(loaded[i], outcome.err))
		} else {
			plans = append(plans, outcome.plan)
		}
	}
	return plans, err
}

// inCluster names the cluster, unless the error names a file.
func inCluster(cluster *clusters.Cluster, err error) error {
	if _, ok := errors.AsType[clusters.Problems](err); ok || err == nil {
		return err
	}
	return fmt.Errorf("%s: %w", cluster.Folder, err)
}

// fromCheckout tells a request where the spec came from. Its revision is the checked-out commit, if the cluster's
// files are as that has them.
func (a *app) fromCheckout(request reconcile.Request, cluster *clusters.Cluster) reconcile.Request {
	working, err := a.tree()
	if err != nil {
		return request
	}
	repository, err := git.Open(a.root)
	if err != nil {
		return request
	}
	commit, err := repository.Resolve("HEAD")
	if err != nil {
		return request
	}
	request.Fleet, request.History = working, repository.CheckoutLine(commit)
	if committed, err := repository.Tree(commit); err == nil && git.SameFiles(committed, working, cluster.Files) {
		made, _ := repository.Commit(commit)
		request.Revision = commit
		request.Commit = reconcile.Commit{Hash: commit, Subject: made.Subject, Author: made.Author, Time: made.Time}
	}
	return request
}

// commandFor is the command line that carries a request out.
func commandFor(request reconcile.Request) report.Command {
	command := report.Command{Verb: "apply"}
	add := func(applies bool, words ...string) {
		if applies {
			command.Args = append(command.Args, words...)
		}
	}
	if restore := request.Restore; restore != nil {
		command.Verb = "restore"
		add(restore.Snapshot != "", "--snapshot", restore.Snapshot)
		add(restore.Abandon, "--abandon")
	} else if len(request.Reboot) > 0 {
		command.Verb = "reboot"
		add(true, request.Reboot...)
	}
	add(len(request.Nodes) > 0, "--node", strings.Join(request.Nodes, ","))
	add(request.Bootstrap, "--bootstrap")
	add(request.SkipGates, "--skip-gates")
	add(len(request.Allow) > 0, "--allow", strings.Join(request.Allow, ","))
	return command
}

// blocked is the error of plans that have blockers, which have been shown already.
func blocked(plans []*reconcile.Plan) error {
	var names []string
	for _, p := range plans {
		if len(p.Blockers) > 0 {
			names = append(names, p.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", strings.Join(names, ", "), reconcile.ErrBlocked)
}

func addFormatFlag(command *cobra.Command, format *string) {
	command.Flags().StringVar(format, "format", "text", "text, json or markdown")
	_ = command.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions(report.Formats, cobra.ShellCompDirectiveNoFileComp))
	command.PreRunE = func(*cobra.Command, []string) error { return report.CheckFormat(*format) }
}

func addAllowFlag(command *cobra.Command, request *reconcile.Request) {
	command.Flags().StringSliceVar(&request.Allow, "allow", nil, "lift the blocker of this `name`, for this run")
}

// addGateFlags adds the flags by which a person overrides the plan's caution.
func addGateFlags(command *cobra.Command, request *reconcile.Request) {
	addAllowFlag(command, request)
	command.Flags().BoolVar(&request.SkipGates, "skip-gates", false,
		"take no Lease and wait for no health, to mend a broken cluster")
}

// addPlanFlags adds the flags that shape a plan, so that plan and apply agree on its ID.
func addPlanFlags(command *cobra.Command, request *reconcile.Request) {
	addGateFlags(command, request)
	command.Flags().StringSliceVar(&request.Nodes, "node", nil, "take only the steps on the node of this `name`")
	command.Flags().BoolVar(&request.Bootstrap, "bootstrap", false, "allow founding a new cluster")
}
