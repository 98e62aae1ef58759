package main

import (
	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/spec/schema"
)

func newSchemaCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of cluster.yaml, for editors",
		Long: `Print the JSON Schema of cluster.yaml. An editor with a YAML language server
completes and explains the fields of a spec that starts with:

  ` + spec.SchemaLine,
		Example:           "  gitopsctl schema > " + spec.SchemaFile,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			text, err := schema.JSON()
			if err == nil {
				_, err = a.stdout.Write(text)
			}
			return err
		},
	}
}
