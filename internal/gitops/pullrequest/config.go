package pullrequest

import (
	"context"

	"github.com/gitopsctl/gitopsctl/internal/gitops/credential"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

// Config is the pullRequests section of the controller's configuration.
type Config struct {
	// Forge is gitea, forgejo, github or gitlab.
	Forge      string `yaml:"forge"`
	URL        string `yaml:"url"`
	Repository string `yaml:"repository"`

	TokenFile string `yaml:"tokenFile"`
	TokenEnv  string `yaml:"tokenEnv"`
	App       *App   `yaml:"app"`

	// Without a webhook secret there is no webhook, and polling does the work.
	WebhookSecretFile string `yaml:"webhookSecretFile"`
	WebhookSecretEnv  string `yaml:"webhookSecretEnv"`

	// StatusPrefix starts the names of the commit statuses. Controllers that split a fleet each need their own.
	StatusPrefix string `yaml:"statusPrefix"`
	// Policy, if set, replaces the one on the branch.
	Policy *Policy `yaml:"policy"`

	// login is the token's account, for a CI token that may not ask who it is.
	login string
}

// App is the identity of a GitHub App.
type App struct {
	ID             int64  `yaml:"id"`
	InstallationID int64  `yaml:"installationID"`
	PrivateKeyFile string `yaml:"privateKeyFile"`
	PrivateKeyEnv  string `yaml:"privateKeyEnv"`
}

// GitCredentials returns a function that gives the forge's credentials for fetching over HTTP.
func (c Config) GitCredentials() func(context.Context) (user, password string, err error) {
	f, err := c.open()
	if err != nil {
		return func(context.Context) (string, string, error) { return "", "", err }
	}
	return f.GitCredentials
}

func (c Config) open() (*watchedForge, error) {
	options := forge.Options{Kind: forge.Kind(c.Forge), URL: c.URL, Repository: c.Repository, Login: c.login}
	var err error
	if options.Token, err = credential.Read("token", c.TokenFile, c.TokenEnv); err != nil {
		return nil, err
	}
	if c.App != nil {
		key, err := credential.Read("privateKey", c.App.PrivateKeyFile, c.App.PrivateKeyEnv)
		if err != nil {
			return nil, err
		}
		options.App = &forge.App{ID: c.App.ID, InstallationID: c.App.InstallationID, PrivateKey: []byte(key)}
	}
	f, err := forge.New(options)
	if err != nil {
		return nil, err
	}
	return watch(f), nil
}
