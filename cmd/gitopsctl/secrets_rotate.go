package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/rotate"
)

func newSecretsRotateCommand(a *app) *cobra.Command {
	var shared bool
	cmd := &cobra.Command{
		Use:   "rotate CLUSTER WHAT",
		Short: "Write new secrets beside the old ones, for an apply to roll out",
		Long: fmt.Sprintf(`Put new secrets in the cluster's secrets file, and keep the old ones there under "previous".
No node is touched. Commit the file, and a person's apply replaces the secrets in phases.

On Talos, WHAT is one of: %s.
On K3s, it is one of: %s.`, strings.Join(rotate.Talos.Names(), ", "), strings.Join(rotate.K3s.Names(), ", ")),
		Example: "  gitopsctl secrets rotate prod talos-ca",
		Args:    cobra.ExactArgs(2),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return a.completeClusters(cmd, args, prefix)
			}
			names := slices.Concat(rotate.Talos.Names(), rotate.K3s.Names())
			return slices.Compact(slices.Sorted(slices.Values(names))), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(_ *cobra.Command, args []string) error { return a.rotateSecrets(args[0], args[1], shared) },
	}
	cmd.Flags().BoolVar(&shared, "shared", false, "rotate a secrets file that other clusters read too, for all of them")
	return cmd
}

func (a *app) rotateSecrets(folder, what string, shared bool) error {
	loaded, err := a.load([]string{folder}, clusters.Options{Offline: true})
	if err != nil {
		return err
	}
	c, distribution := loaded[0], rotate.Of(loaded[0])
	ends, err := distribution.Ends(what)
	if err != nil {
		return err
	}
	name, err := a.inFleet(c.SecretsFile())
	if err != nil {
		return err
	}
	readers, err := a.clustersThatRead(name)
	if err != nil {
		return err
	}
	if len(readers) > 1 && !shared {
		return fmt.Errorf("%s holds the secrets of several clusters: %s\n"+
			"  hint: pass --shared to rotate all of them, or first give %s a copy of the file",
			name, strings.Join(readers, ", "), c.Folder)
	}
	if err := distribution.File(a.secretFiles(), name, what); err != nil {
		return err
	}
	_, err = fmt.Fprintf(a.stdout, `Wrote new secrets to %s. What they replace there is kept under "previous".
No node was touched.

Next, commit the file and run "gitopsctl apply %s". No unattended run rolls this out.
That apply ends %s.
If an age key has leaked, it opens the new secrets too: take it out of .sops.yaml,
and run "gitopsctl secrets encrypt --rekey" on the file before you commit.

%s
`, name, strings.Join(readers, " "), ends, distribution.Remains)
	return err
}

// clustersThatRead finds the clusters that read a file, under any name.
func (a *app) clustersThatRead(name string) ([]string, error) {
	tree, err := a.tree()
	if err != nil {
		return nil, err
	}
	folders, err := clusters.List(tree)
	return slices.DeleteFunc(folders, func(folder string) bool {
		return !slices.ContainsFunc(clusters.Files(tree, folder), func(file string) bool {
			real, _ := a.inFleet(file)
			return real == name
		})
	}), err
}
