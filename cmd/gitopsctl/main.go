// Command gitopsctl reconciles Talos Linux and K3s clusters with a git repository.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// The exit codes.
const (
	exitOK      = 0
	exitDiffers = 1
	exitError   = 2
)

// errDiffers ends a command that found differences, and has already shown them.
var errDiffers = errors.New("differences found")

// app is what all commands share.
type app struct {
	// root is the fleet's folder, and start the folder that the user is in, or named with -C.
	root, start string
	rootIsNamed func() bool
	stdin       io.Reader
	stdout      io.Writer
	stderr      io.Writer
	// warned holds the warnings that have been printed, since clusters share files.
	warned map[clusters.Problem]bool
}

func main() {
	os.Exit(run())
}

func run() int {
	// The first signal ends a command, or asks it to finish its step; the second one kills.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// make and timeout deliver one signal twice, so a second one counts only after a moment.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })

	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, warned: map[clusters.Problem]bool{}}
	err := execute(ctx, newRootCommand(a), os.Args[1:])
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errDiffers):
		return exitDiffers
	default:
		_, _ = fmt.Fprintln(a.stderr, report.Plain(report.Once(err).Error()))
		if bug, ok := errors.AsType[*reconcile.Panic](err); ok {
			_, _ = fmt.Fprint(a.stderr, bug.Stack)
		}
		return exitError
	}
}

func newRootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:           "gitopsctl",
		Short:         "Reconcile Talos Linux and K3s clusters with a git repository",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(command *cobra.Command, _ []string) {
			// A request for completions has not parsed -C yet, and finds the root when it reads the tree.
			if command.Name() != cobra.ShellCompRequestCmd {
				a.findRoot()
			}
		},
	}
	root.PersistentFlags().StringVarP(&a.root, "directory", "C", ".",
		"the fleet's root `folder`, instead of the nearest one that has clusters")
	a.rootIsNamed = func() bool { return root.PersistentFlags().Changed("directory") }
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Write specs", newInitCommand(a), newImportCommand(a), newSecretsCommand(a), newLockCommand(a),
		newBumpCommand(a))
	group("Read specs", newValidateCommand(a), newRenderCommand(a), newExplainCommand(a), newArtifactsCommand(a),
		newSchemaCommand(a))
	group("Look at clusters", newDiffCommand(a), newPlanCommand(a), newStatusCommand(a), newLogsCommand(a),
		newHistoryCommand(a), newKubeconfigCommand(a), newTalosconfigCommand(a), newSnapshotCommand(a))
	group("Change clusters", newApplyCommand(a), newRebootCommand(a), newRestoreCommand(a), newPauseCommand(a),
		newResumeCommand(a))
	group("Automate", newServeCommand(a), newCICommand(a))
	root.AddCommand(newVersionCommand(a))
	root.SetFlagErrorFunc(withUsage)
	explainArguments(root)
	return root
}

// explainArguments makes a wrong number of arguments say which ones a command takes.
func explainArguments(command *cobra.Command) {
	if check := command.Args; check != nil {
		command.Args = func(command *cobra.Command, args []string) error {
			return withUsage(command, check(command, args))
		}
	}
	for _, child := range command.Commands() {
		explainArguments(child)
	}
}

func withUsage(command *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w\n  hint: the usage is %q, and --help says more", err, command.UseLine())
}
