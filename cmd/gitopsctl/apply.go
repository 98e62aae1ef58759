package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// applier applies clusters at a terminal.
type applier struct {
	*app
	request reconcile.Request
	yes     bool
	answers *bufio.Reader
}

func (a *app) newApplier() *applier {
	return &applier{app: a, answers: bufio.NewReader(a.stdin)}
}

func newApplyCommand(a *app) *cobra.Command {
	applier := a.newApplier()
	command := &cobra.Command{
		Use:   "apply [CLUSTER...]",
		Short: "Plan again, ask, and bring the clusters to the working tree",
		Long: `Apply takes the clusters in turn, and stops at the first failure.

An interrupt lets the running step finish. A second one stops at once; the next apply
finishes what was begun.`,
		Example: `  gitopsctl apply prod
  gitopsctl apply prod --plan 3f9c2a71d04be856 --yes
  gitopsctl apply prod --node cp1 --skip-gates`,
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, names []string) error {
			if command.Flags().Changed("plan") && applier.request.PlanID == "" {
				return errors.New("--plan is empty; give the ID that plan printed")
			}
			loaded, err := a.load(names, clusters.Options{})
			if err != nil {
				return err
			}
			if len(loaded) > 1 && (applier.request.PlanID != "" || len(applier.request.Nodes) > 0) {
				return errors.New("--plan and --node belong to one cluster; name it")
			}
			for _, cluster := range clusters.InRolloutOrder(loaded) {
				if err := applier.apply(command.Context(), cluster); err != nil {
					return err
				}
			}
			return nil
		},
	}
	addPlanFlags(command, &applier.request)
	command.Flags().StringVar(&applier.request.PlanID, "plan", "", "refuse any plan but the one with this `ID`")
	command.Flags().BoolVarP(&applier.yes, "yes", "y", false, "do not ask")
	return command
}

func newRebootCommand(a *app) *cobra.Command {
	applier := a.newApplier()
	command := &cobra.Command{
		Use:               "reboot CLUSTER NODE...",
		Short:             "Drain and reboot nodes, behind the same gates as apply",
		Example:           "  gitopsctl reboot prod cp1 cp2 cp3",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: a.completeClusterThenNodes,
		RunE: func(command *cobra.Command, args []string) error {
			cluster, err := a.loadOne(args[0])
			if err != nil {
				return err
			}
			applier.request.Reboot = args[1:]
			return applier.apply(command.Context(), cluster)
		},
	}
	addGateFlags(command, &applier.request)
	command.Flags().BoolVarP(&applier.yes, "yes", "y", false, "do not ask")
	return command
}

func (a *app) completeClusterThenNodes(
	command *cobra.Command, args []string, prefix string,
) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.completeClusters(command, args, prefix)
	}
	if tree, err := a.tree(); err == nil {
		if cluster, err := clusters.Load(tree, args[0], clusters.Options{Offline: true}); err == nil {
			for _, node := range cluster.Nodes {
				names = append(names, node.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (a *applier) apply(interrupt context.Context, cluster *clusters.Cluster) error {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(interrupt))
	defer cancel(nil)
	var stepping atomic.Bool
	defer context.AfterFunc(interrupt, func() {
		if stepping.Load() {
			_, _ = fmt.Fprintln(a.stderr, "Stopping after the running step. Interrupt again to stop now.")
		} else {
			cancel(reconcile.ErrStopped)
		}
	})()

	shown := false
	show := func(p *reconcile.Plan) error {
		shown = true
		return commandFor(a.request).Write(a.stdout, "text", []*reconcile.Plan{p})
	}
	request := a.fromCheckout(a.request, cluster)
	request.Stop, request.By = interrupt.Done(), atTerminal()
	request.Approve = func(p *reconcile.Plan) error { return errors.Join(show(p), a.confirm(ctx, p)) }
	narrator := report.NewNarrator(a.stderr)
	request.Watch = func(_ *reconcile.Plan, run reconcile.Run) {
		stepping.Store(!run.Started.IsZero())
		narrator.Watch(run)
	}
	return inCluster(cluster, use(cluster, func(r *reconcile.Reconciler) error {
		result, err := r.Apply(ctx, request)
		switch {
		case result == nil:
			return err
		case !shown:
			err = errors.Join(show(result.Plan), err)
		case stepping.Load() || len(result.Failures) > 0:
			_, _ = fmt.Fprint(a.stdout, "\n", report.Result(result))
		}
		return a.explain(result, err)
	}))
}

// explain shows an apply's failure reports, and returns an error that does not repeat them.
func (a *applier) explain(result *reconcile.Result, err error) error {
	failures := result.Failures
	switch {
	case errors.Is(err, reconcile.ErrLocked) && len(failures) == 0 && a.request.Restore == nil:
		return fmt.Errorf("%w\n  hint: try again once that run has ended; %q shows how far it is",
			err, "gitopsctl history "+result.Plan.Name)
	case err == nil || len(failures) == 0:
		return err
	case inJob():
		failures = plan.WithoutLogs(failures)
	}
	_, _ = fmt.Fprintln(a.stderr)
	_ = report.WriteFailures(a.stderr, failures)
	_, _ = fmt.Fprintln(a.stderr)
	return report.Reworded(err, "the "+commandFor(a.request).Verb+" failed")
}

func (a *applier) confirm(ctx context.Context, p *reconcile.Plan) error {
	if a.yes {
		return nil
	}
	_, _ = fmt.Fprintf(a.stderr, "\nApply this plan to %s? [y/N] ", p.Name)
	answer := make(chan string, 1)
	go func() {
		line, _ := a.answers.ReadString('\n')
		answer <- line
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case line := <-answer:
		if !strings.HasSuffix(line, "\n") || !isTerminal(a.stdin) {
			// No echo has ended the question's line.
			_, _ = fmt.Fprintln(a.stderr)
		}
		switch text := strings.ToLower(strings.TrimSpace(line)); {
		case text == "y" || text == "yes":
			return nil
		case line != "":
			return errors.New("not confirmed, so nothing was changed")
		}
		return errors.New("not confirmed, so nothing was changed: the input ended; --yes skips the question")
	}
}

func isTerminal(input io.Reader) bool {
	file, ok := input.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
