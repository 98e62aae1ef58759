package main

import (
	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer/topf"
)

func newImportTopfCommand(a *app) *cobra.Command {
	var options topf.Options
	cmd := &cobra.Command{
		Use:   "topf PATH/topf.yaml",
		Short: "Convert a topf repository",
		Long: `Convert a topf repository into a spec that renders the same machine configs.

Patch files keep their names and comments, and what a template inserts becomes a
variable. The secrets file is copied as it is, and what was encrypted stays
encrypted. Whatever is not carried over is listed. No program is run, the
environment is not read, and no connection is made.`,
		Example: `  gitopsctl import topf talos/topf.yaml
  gitopsctl import topf talos/topf.yaml --name home --reveal clusterEndpoint,nodes.ip`,
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			options.Path = args[0]
			return a.writeImport(topf.Import(options, a.root))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Folder, "name", "", nameUsage)
	flags.StringSliceVar(&options.Reveal, "reveal", nil,
		"write the encrypted values under these `keys` of topf.yaml unencrypted, such as nodes.ip or data.vip")
	flags.StringVar(&options.SecretFile, "secret-file", "",
		"the cluster's secrets `file` (default: secretsPath, or secrets.yaml); a plain one is encrypted")
	flags.StringVar(&options.Contract, "contract", "",
		"the `minor` whose base config the nodes have, such as v1.13 (default: from talosVersion and the patches)")
	flags.BoolVar(&options.IgnoreUnknown, "ignore-unknown", false, ignoreUnknownUsage)
	flags.BoolVar(&options.KeepReferences, "keep-references", false, keepReferencesUsage)
	return cmd
}
