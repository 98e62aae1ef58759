package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/inspect/explain"
)

func newExplainCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "explain CLUSTER NODE PATH",
		Short: "Tell which file and line set a value of a node",
		Long: `Show a node's value, the line that set it, and the lines that it overrides.

PATH is a path of the spec, or of the rendered config as diff shows it. A map is explained
key by key. Nothing is decrypted, and no secret is printed.`,
		Example: `  gitopsctl explain homelab worker1 kubelet.extraArgs.max-pods
  gitopsctl explain homelab cp1 machine.install
  gitopsctl explain homelab cp1 Layer2VIPConfig
  gitopsctl explain homelab cp1 patches`,
		Args: cobra.ExactArgs(3),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 1 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return a.completeClusterThenNodes(cmd, args, prefix)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			loaded, err := a.load(args[:1], clusters.Options{Offline: true})
			if err != nil {
				return err
			}
			answers, err := explain.Explain(loaded[0], args[1], args[2])
			for _, answer := range answers {
				_, _ = fmt.Fprint(a.stdout, answer)
			}
			return err
		},
	}
}
