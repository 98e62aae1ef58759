// Command gitopsctl-lab runs a simulated fleet on loopback, to try and to test gitopsctl on.
package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func main() {
	root := &cobra.Command{
		Use:           "gitopsctl-lab",
		Short:         "Run a simulated fleet on loopback",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(newUpCommand(), newFaultCommand())
	if err := root.Execute(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
}

func newUpCommand() *cobra.Command {
	var options lab.Options
	cmd := &cobra.Command{
		Use:   "up --dir D",
		Short: "Start a lab, and run until signalled",
		Long: `Start a lab, and run until signalled.

D/repo is a fleet repository in sync with the machines, D/env has the shell exports to
work with it, and D/events.jsonl has what happens to the machines. D/ready comes last.
The lab needs git, etcd, kube-apiserver, kube-controller-manager and kube-scheduler on PATH.`,
		Example: "  gitopsctl-lab up --dir /tmp/lab\n  gitopsctl-lab up --dir /tmp/lab --distro talos,k3s --workers 1",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.ControlPlanes < 1 || cmd.Flags().Changed("clusters") && options.Clusters < 1 {
				return errors.New("a lab needs at least one cluster, with at least one control plane")
			}
			return up(cmd.Context(), options)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Dir, "dir", "", "the `folder` for the lab's files")
	flags.StringVar(&options.Distro, "distro", "talos", "talos or k3s; with a list, the clusters take turns")
	flags.IntVar(&options.Clusters, "clusters", 0, "number of clusters (default one for each distribution)")
	flags.IntVar(&options.ControlPlanes, "control-planes", 3, "control planes in each cluster")
	flags.IntVar(&options.Workers, "workers", 3, "workers in each cluster")
	flags.BoolVar(&options.Blank, "blank", false, "leave the machines unconfigured, for \"apply --bootstrap\"")
	flags.IntVar(&options.Spares, "spares", 0, "blank machines in each cluster that the spec does not name")
	flags.StringVar(&options.TalosVersion, "talos-version", "", "the Talos `version` to start on, v1.11 to v1.14")
	flags.StringVar(&options.TalosContract, "talos-contract", "",
		"the `version` of the Talos config contract (default that of Talos, and at most v1.12)")
	flags.StringVar(&options.KubernetesVersion, "kubernetes-version", "",
		"the Kubernetes `version` that Talos machines report")
	flags.StringVar(&options.K3sVersion, "k3s-version", "", "the K3s `version` to start on")
	flags.DurationVar(&options.RebootTime, "reboot-time", 500*time.Millisecond,
		"how long a reboot keeps a machine dark")
	flags.StringVar(&options.Forge, "forge", "", "also host the repository on a forge: gitea")
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	return cmd
}

func up(ctx context.Context, options lab.Options) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	l, err := lab.Up(ctx, options)
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Fprintf(os.Stderr, "The lab is ready. In another shell:\n\n  . %s\n  gitopsctl -C %s status\n",
		l.Path("env"), l.Repo)
	<-ctx.Done()
	return nil
}

func newFaultCommand() *cobra.Command {
	var dir, cluster string
	help := "Make a fault happen to a machine of a running lab.\n\nFaults:"
	for _, fault := range slices.Sorted(maps.Keys(sim.Faults)) {
		help += fmt.Sprintf("\n  %-16s%s", fault, sim.Faults[fault])
	}
	cmd := &cobra.Command{
		Use:     "fault --dir D MACHINE FAULT",
		Short:   "Make a fault happen to a machine",
		Long:    help,
		Example: "  gitopsctl-lab fault --dir /tmp/lab cp2 power-off\n  gitopsctl-lab fault --dir /tmp/lab cp2 heal",
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			return lab.SendFault(dir, cluster, args[0], sim.Fault(args[1]))
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the lab's `folder`")
	cmd.Flags().StringVar(&cluster, "cluster", "lab", "the machine's cluster")
	cobra.CheckErr(cmd.MarkFlagRequired("dir"))
	return cmd
}
