package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newSnapshotCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use: "snapshot", Short: "Save, list and verify snapshots of a cluster's datastore", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(newSnapshotSaveCommand(a), newSnapshotListCommand(a), newSnapshotVerifyCommand(a))
	return command
}

func (a *app) useSnapshots(name string, do func(*reconcile.Reconciler) error) error {
	cluster, err := a.loadOne(name)
	if err != nil {
		return err
	}
	return inCluster(cluster, use(cluster, do))
}

func newSnapshotSaveCommand(a *app) *cobra.Command {
	var request reconcile.Request
	command := &cobra.Command{
		Use:               "save CLUSTER",
		Short:             "Save an encrypted snapshot of a cluster's datastore, and print its path",
		Example:           "  gitopsctl snapshot save prod",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			return a.useSnapshots(args[0], func(r *reconcile.Reconciler) error {
				path, err := r.SaveSnapshot(command.Context(), request)
				if path != "" {
					_, printErr := fmt.Fprintln(a.stdout, path)
					err = errors.Join(err, printErr)
				}
				return err
			})
		},
	}
	addAllowFlag(command, &request)
	return command
}

func newSnapshotListCommand(a *app) *cobra.Command {
	var format string
	command := &cobra.Command{
		Use:               "list CLUSTER",
		Short:             "List a cluster's snapshots in its folder and its bucket, the newest first",
		Example:           "  gitopsctl snapshot list prod\n  gitopsctl snapshot list prod --format json",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			return a.useSnapshots(args[0], func(r *reconcile.Reconciler) error {
				list, err := r.ListSnapshots(command.Context())
				switch {
				case format == "json":
					return errors.Join(err, writeIndented(a.stdout, append([]reconcile.Snapshot{}, list...)))
				case len(list) > 0:
					return errors.Join(err, writeSnapshots(a.stdout, list))
				case err == nil:
					_, err = fmt.Fprintln(a.stdout, "No snapshots.")
				}
				return err
			})
		},
	}
	addTextOrJSONFlag(command, &format)
	return command
}

func newSnapshotVerifyCommand(a *app) *cobra.Command {
	var format, name string
	command := &cobra.Command{
		Use:   "verify CLUSTER [NAME]",
		Short: "Open a snapshot as a database, and check it against the cluster's secrets",
		Example: "  gitopsctl snapshot verify prod\n" +
			"  gitopsctl snapshot verify prod etcd-20260102T030405.000Z.snapshot.age",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: a.completeClusters,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 2 && name != "" {
				return errors.New("name the snapshot once: as an argument, or with --snapshot")
			} else if len(args) == 2 {
				name = args[1]
			}
			return a.useSnapshots(args[0], func(r *reconcile.Reconciler) error {
				verified, err := r.VerifySnapshot(command.Context(), name)
				switch {
				case err != nil:
					return err
				case format == "json":
					return writeIndented(a.stdout, verified)
				}
				return writeVerified(a.stdout, verified)
			})
		},
	}
	command.Flags().StringVar(&name, "snapshot", "", "the snapshot's `name`, or a file's path (default: the newest)")
	addTextOrJSONFlag(command, &format)
	return command
}

func addTextOrJSONFlag(command *cobra.Command, format *string) {
	formats := []string{"text", "json"}
	command.Flags().StringVar(format, "format", "text", "text or json")
	_ = command.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	command.PreRunE = func(*cobra.Command, []string) error {
		if !slices.Contains(formats, *format) {
			return fmt.Errorf("unknown format %q: use text or json", *format)
		}
		return nil
	}
}

func writeIndented[T reconcile.Snapshot | []reconcile.Snapshot](to io.Writer, value T) error {
	encoder := json.NewEncoder(to)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func writeSnapshots(to io.Writer, list []reconcile.Snapshot) error {
	rows := [][]string{{"NAME", "TAKEN", "SIZE", "WHERE", "REVISION", "VERSION", "MEMBERS", "NOTE"}}
	for _, s := range list {
		var places []string
		if s.Path != "" {
			places = append(places, "local")
		}
		if s.URL != "" {
			places = append(places, "s3")
		}
		revision, note := "", s.Problem
		if s.Revision > 0 {
			revision = strconv.FormatInt(s.Revision, 10)
		}
		if s.Salvage && note == "" {
			note = "saved by a restore, unchecked"
		}
		rows = append(rows, []string{
			s.Name, takenText(s), humanize.IBytes(uint64(s.Size)), strings.Join(places, ","), revision, versionsText(s),
			strings.Join(s.Members, ","), note,
		})
	}
	return writeRows(to, rows)
}

func writeVerified(to io.Writer, s reconcile.Snapshot) error {
	if _, err := fmt.Fprintf(to, "%s is whole, and fits the cluster's secrets.\n", report.Plain(s.Name)); err != nil {
		return err
	}
	rows := [][]string{
		{"file:", s.Path}, {"bucket:", s.URL}, {"taken:", takenText(s)},
		{"data:", fmt.Sprintf("%s at revision %d, with %d keys", s.Datastore, s.Revision, s.Keys)},
		{"versions:", versionsText(s)}, {"members:", strings.Join(s.Members, ", ")},
		{"commit:", report.ShortCommit(s.AppliedRevision)}, {"needs:", strings.Join(s.Secrets, ", ")},
	}
	for _, warning := range s.Warnings {
		rows = append(rows, []string{"warning:", warning})
	}
	return writeRows(to, slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
}

func takenText(s reconcile.Snapshot) string {
	if s.Taken.IsZero() {
		return ""
	}
	return s.Taken.UTC().Format(time.DateTime + " MST")
}

// versionsText has more than one version for a snapshot from the middle of an upgrade.
func versionsText(s reconcile.Snapshot) string {
	var versions []string
	for _, n := range s.Nodes {
		text := s.Distribution + " " + n.Version
		if s.Distribution == "talos" && n.KubernetesVersion != "" {
			text += ", kubernetes " + n.KubernetesVersion
		}
		if n.Version != "" && !slices.Contains(versions, text) {
			versions = append(versions, text)
		}
	}
	return strings.Join(versions, "; ")
}

func writeRows(to io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(report.Plain(strings.Join(strings.Fields(cell), " ")), "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}
