package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/configs"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/live"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/talhelper"
)

const (
	nameUsage           = "the cluster's `folder` (default: its clusterName, which is kept either way)"
	ignoreUnknownUsage  = "list unknown keys and leave them out, instead of stopping"
	keepReferencesUsage = "carry over text such as ref+vault://path as it is, instead of stopping"
)

func newImportCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Write the spec of a cluster that exists already",
		Long: `Write clusters/NAME/ for a cluster that exists already.

An import renders the spec before it writes it, and writes nothing unless the
result is what the cluster has. It never overwrites a folder.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newImportTalhelperCommand(a), newImportTopfCommand(a), newImportConfigsCommand(a), newImportLiveCommand(a))
	return cmd
}

func newImportTalhelperCommand(a *app) *cobra.Command {
	var options talhelper.Options
	cmd := &cobra.Command{
		Use:   "talhelper PATH/talconfig.yaml",
		Short: "Convert a talhelper repository",
		Long: `Convert a talhelper repository into a spec that renders the same machine configs.

Variables come from the talenv files beside the talconfig, never from the
environment. The secrets file is copied as it is, and what was encrypted stays
encrypted. Whatever is not carried over is listed. No connection is made.`,
		Example: `  gitopsctl import talhelper talos/talconfig.yaml
  gitopsctl import talhelper talos/talconfig.yaml --name home --reveal DOMAIN`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			options.Path = args[0]
			return a.writeImport(talhelper.Import(options, a.root))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Folder, "name", "", nameUsage)
	flags.StringSliceVar(&options.Reveal, "reveal", nil,
		"write the encrypted `variable` unencrypted, as a name or an address needs")
	flags.StringSliceVar(&options.EnvFiles, "env-file", nil,
		"read variables from this `file` instead of talenv.yaml and talenv.sops.yaml")
	flags.StringVar(&options.SecretFile, "secret-file", "",
		"the cluster's secrets `file` (default: talsecret.sops.yaml or talsecret.yaml)")
	flags.BoolVar(&options.IgnoreUnknown, "ignore-unknown", false, ignoreUnknownUsage)
	flags.BoolVar(&options.KeepReferences, "keep-references", false, keepReferencesUsage)
	return cmd
}

func newImportConfigsCommand(a *app) *cobra.Command {
	var options configs.Options
	cmd := &cobra.Command{
		Use:   "configs DIR",
		Short: "Convert a folder of whole Talos machine configs",
		Long: `Convert whole machine configs into a spec that renders the same ones.

They may come from "talosctl gen config", "talosctl get machineconfig -o yaml"
or a template tool, and may be encrypted with SOPS. Other files are skipped.

A node's address comes from its config, its file's name or a talosconfig in DIR.
Where none of them tells, pass --node, or replace the stand-in that the spec
then has. The cluster's secrets, and those in its configs, go straight into
SOPS files. No connection is made.`,
		Example: `  gitopsctl import configs talos/clusterconfig --name home
  gitopsctl import configs _out --node controlplane.yaml=192.0.2.11 \
    --node worker.yaml=192.0.2.21,192.0.2.22`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			options.Dir = args[0]
			return a.writeImport(configs.Import(options, a.root))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Folder, "name", "", nameUsage)
	flags.StringArrayVar(&options.Nodes, "node", nil,
		"the nodes that have a config, as `FILE=[NAME@]ADDRESS[,…]`; repeat it for each file")
	flags.StringSliceVar(&options.Skip, "skip", nil, "`files` or folders of DIR to leave out")
	flags.StringVar(&options.TalosVersion, "talos-version", "",
		"the `version` that the nodes run (default: the tag of each config's installer)")
	flags.BoolVar(&options.Reveal, "reveal", false,
		"write names and addresses unencrypted, even if SOPS was told to encrypt them")
	flags.BoolVar(&options.KeepReferences, "keep-references", false, keepReferencesUsage)
	return cmd
}

func newImportLiveCommand(a *app) *cobra.Command {
	var talos live.TalosOptions
	var k3s live.K3sOptions
	cmd := &cobra.Command{
		Use:   "live",
		Short: "Adopt a running cluster, however it was made",
		Long: `Write the spec of a running cluster: Talos from a talosconfig, K3s over SSH.

One node is enough; the others are found through it. The cluster's secrets, and
those in its configs, go straight into SOPS files. Nothing is written to a node.`,
		Example: `  gitopsctl import live --talosconfig ./talosconfig --name home
  gitopsctl import live --ssh core@192.0.2.31 --name edge`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if talos.Folder != "" {
				if err := importer.Vacant(a.root, talos.Folder); err != nil {
					return err
				}
			}
			if k3s.Folder, k3s.KeepReferences = talos.Folder, talos.KeepReferences; len(k3s.Hosts) > 0 {
				k3s.Hosts = append(k3s.Hosts, talos.Nodes...)
				return a.writeImport(live.K3s(cmd.Context(), k3s))
			}
			return a.writeImport(live.Talos(cmd.Context(), talos))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&talos.Folder, "name", "",
		"the cluster's `folder` (default: Talos's clusterName, which is kept either way, or k3s)")
	flags.StringVar(&talos.Talosconfig, "talosconfig", "",
		"a `file` with the role os:admin (default: $TALOSCONFIG, or ~/.talos/config)")
	flags.StringVar(&talos.Context, "context", "", "the talosconfig's context `name` (default: its current one)")
	flags.StringSliceVarP(&talos.Nodes, "nodes", "n", nil, "`addresses` to read, besides those that are found")
	flags.StringSliceVar(&talos.Skip, "skip", nil, "Talos `nodes` to leave out, by name or address")
	flags.StringSliceVar(&k3s.Hosts, "ssh", nil, "a K3s server, as `[USER@]HOST[:PORT]`")
	flags.StringVar(&k3s.HostKey, "host-key", "", "a public `key` to trust for SSH, besides those in known_hosts")
	flags.StringVar(&k3s.Jump, "jump", "", "an SSH host on the way, as `[USER@]HOST[:PORT]`")
	flags.BoolVar(&talos.KeepReferences, "keep-references", false, keepReferencesUsage)
	for _, name := range []string{"talosconfig", "context", "skip"} {
		cmd.MarkFlagsMutuallyExclusive("ssh", name)
	}
	return cmd
}

// writeImport writes the draft that an importer returns, and lists its files on stdout and its notes on stderr.
func (a *app) writeImport(draft *importer.Draft, err error) error {
	if err != nil {
		return err
	}
	defer startWriting()()
	a.noteRoot()
	paths, err := draft.Write(a.root)
	if err != nil {
		return err
	}
	for _, path := range paths {
		_, _ = fmt.Fprintln(a.stdout, path)
	}
	for _, note := range draft.Notes {
		_, _ = fmt.Fprintln(a.stderr, "note:", note)
	}
	_, _ = fmt.Fprintf(a.stderr, "Imported %s. Check that \"gitopsctl plan %s\" is empty before you apply anything.\n",
		draft.Dir(), draft.Folder)
	return nil
}
