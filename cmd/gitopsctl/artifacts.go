package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/inspect/artifacts"
)

func newArtifactsCommand(a *app) *cobra.Command {
	var format string
	var fetch bool
	cmd := &cobra.Command{
		Use:   "artifacts [CLUSTER...]",
		Short: "List the images and files that a cluster needs, for an air-gapped mirror",
		Long: `List each image and file that a cluster needs, under its original name, and say which
cannot be known. Each line is a cluster, then "image", "file" or "unknown", then the name.

Needs no keys. It uses the network only with --fetch.`,
		Example: `  gitopsctl artifacts homelab
  gitopsctl artifacts --fetch | awk '$2 == "image" {print $3}' | sort -u`,
		ValidArgsFunction: a.completeClusters,
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.artifacts(cmd.Context(), names, format, fetch)
		},
	}
	cmd.Flags().StringVar(&format, "format", "text", "text or json")
	cmd.Flags().BoolVar(&fetch, "fetch", false,
		"download remote manifests and K3s's image list, to name their images too")
	return cmd
}

func (a *app) artifacts(ctx context.Context, names []string, format string, fetch bool) error {
	if format != "text" && format != "json" {
		return fmt.Errorf("unknown format %q: use text or json", format)
	}
	loaded, err := a.load(names, clusters.Options{Offline: true})
	if err != nil {
		return err
	}
	lists := make([]artifacts.List, len(loaded))
	for i, c := range loaded {
		if lists[i], err = artifacts.Of(ctx, c, fetch); err != nil {
			return err
		}
	}
	if format == "json" {
		encoder := json.NewEncoder(a.stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(struct {
			FormatVersion int              `json:"formatVersion"`
			Clusters      []artifacts.List `json:"clusters"`
		}{1, lists})
	}
	for _, list := range lists {
		say := func(kind, name string) { _, _ = fmt.Fprintf(a.stdout, "%s  %-7s  %s\n", list.Name, kind, name) }
		for _, image := range list.Images {
			say("image", image)
		}
		for _, file := range list.Files {
			say("file", file.URL)
		}
		for _, unknown := range list.Unknown {
			say("unknown", unknown)
		}
	}
	return nil
}
