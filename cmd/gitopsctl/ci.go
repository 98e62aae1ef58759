package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/internal/gitops/pullrequest"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

func newCICommand(a *app) *cobra.Command {
	var branch string
	var number int
	cmd := &cobra.Command{
		Use:   "ci",
		Short: "Plan, comment or apply from inside a CI job",
		Long: `Run the pull request workflow once, with no server, in a job of Forgejo Actions,
Gitea Actions, GitHub Actions or GitLab CI. What started the job decides what it does:

  a pull request or a comment   run new commands, update the plan, release the holds of a closed one
  a push                        apply the branch to the clusters that it changes or that lack an
                                earlier one, and report on merges
  a schedule, or a person       both, for every pull request and every cluster
  a merge queue                 check the queued commit offline, and set its status

It needs no checkout, and reads the policy from pull-requests.yaml on the branch. The forge's
token comes from GITOPSCTL_TOKEN, or else from the CI system's usual variable.`,
		Example: `  gitopsctl ci
  gitopsctl ci -C fleet --branch production`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			job, err := pullrequest.DetectJob(os.Getenv)
			if errors.Is(err, pullrequest.ErrNothingToDo) {
				_, err = fmt.Fprintln(a.stderr, err)
				return err
			}
			if err != nil {
				return err
			}
			job.Branch, job.Folder, job.Output = branch, folderInRepository(a.root), a.stderr
			if number > 0 {
				job.PullRequest, job.Sweep, job.Replan, job.Queued = number, false, true, nil
			}
			// A signal lets the current step finish.
			return pullrequest.RunJob(context.WithoutCancel(cmd.Context()), cmd.Context().Done(), job,
				reconcile.Options{Holder: job.URL}, slog.New(slog.NewTextHandler(a.stderr, nil)))
		},
	}
	cmd.Flags().StringVar(&branch, "branch", "",
		"the `branch` that the clusters follow (default: the repository's default branch)")
	cmd.Flags().IntVar(&number, "pull-request", 0,
		"work on the pull request with this `number`, whatever started the job")
	return cmd
}

// folderInRepository returns a fleet's path from the top of its checkout. With no checkout, root already is that.
func folderInRepository(root string) string {
	fleet, err := filepath.Abs(root)
	if _, missing := os.Stat(filepath.Join(fleet, "clusters")); err != nil || missing != nil {
		return root
	}
	for top := fleet; top != filepath.Dir(top); top = filepath.Dir(top) {
		if _, err := os.Stat(filepath.Join(top, ".git")); err == nil {
			folder, _ := filepath.Rel(top, fleet)
			return folder
		}
	}
	return root
}
