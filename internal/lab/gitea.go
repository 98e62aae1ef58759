package lab

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
)

const labPolicy = `apiVersion: gitopsctl/v1
kind: PullRequestPolicy

apply: [` + hosting.Operator + `, ` + hosting.Reviewer + `]
approvals: 1
`

const labController = `version: 1
repo: %s
listen: %s
publicURL: http://%[2]s
dataDir: %q
interval: 5s
pullRequests:
  forge: gitea
  url: %s
  repository: %s
  tokenEnv: GITOPSCTL_TOKEN
  webhookSecretEnv: GITOPSCTL_WEBHOOK_SECRET
`

// startGitea hosts the repository on a real Gitea, with a policy and a webhook, and writes
// serve.yaml, which configures a controller for them.
func startGitea(ctx context.Context, l *Lab) error {
	g, err := hosting.StartGitea(ctx)
	if err != nil {
		return err
	}
	l.OnClose(g.Stop)
	if l.Gitea, err = g.NewRepository("fleet"); err != nil {
		return err
	}
	if err := l.WriteFile("repo/pull-requests.yaml", []byte(labPolicy)); err != nil {
		return err
	}
	for _, args := range [][]string{
		{"add", "--all"},
		{"commit", "--message=Say who may apply from a pull request"},
		{"remote", "add", "origin", l.Gitea.Remote(hosting.Operator)},
		{"push", "--set-upstream", "origin", "main"},
	} {
		if err := l.Git(ctx, args...); err != nil {
			return err
		}
	}

	// The webhook needs the controller's address before there is a controller.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	access, listen, secret := l.Gitea.Access(), listener.Addr().String(), rand.Text()
	l.Export("GITOPSCTL_TOKEN", access.Token)
	l.Export("GITOPSCTL_WEBHOOK_SECRET", secret)
	l.Export("GITEA_URL", g.URL)
	l.Export("GITEA_REPOSITORY", access.Repository)
	l.Export("GITEA_PASSWORD", g.Password)
	for _, user := range []string{hosting.Operator, hosting.Reviewer, hosting.Stranger} {
		l.Export("GITEA_TOKEN_"+strings.ToUpper(user), g.Tokens[user])
	}
	return errors.Join(
		listener.Close(),
		l.Gitea.Hook("http://"+listen+"/webhook", secret),
		l.WriteFile("serve.yaml",
			fmt.Appendf(nil, labController, access.CloneURL, listen, l.Path("data"), g.URL, access.Repository)),
	)
}
