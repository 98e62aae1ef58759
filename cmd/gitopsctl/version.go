package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/version"
)

// buildVersion is set for a release, with -ldflags "-X main.buildVersion=v1.2.3".
var buildVersion string

func newVersionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print this program's version, and the Talos releases that it supports",
		Example:           "  gitopsctl version",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintf(a.stdout,
				"gitopsctl %s (%s, %s/%s)\nTalos nodes v1.%d to v1.%d, contracts v1.%d to v1.%d\n",
				ownVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH,
				version.OldestManaged, version.NewestManaged, version.OldestContract, version.NewestContract)
			return err
		},
	}
}

func ownVersion() string {
	if buildVersion != "" {
		return buildVersion
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
