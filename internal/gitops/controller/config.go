package controller

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"

	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/pullrequest"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// The defaults that the command's help shows.
const (
	DefaultBranch   = "main"
	DefaultInterval = 30 * time.Second
	DefaultListen   = "127.0.0.1:8080"
)

const (
	configVersion = 1
	maxConfigSize = 1 << 20
)

// Config is the controller's configuration file. Flags override its first fields.
type Config struct {
	Version  int           `yaml:"version"`
	Repo     string        `yaml:"repo"`
	Branch   string        `yaml:"branch"`
	Interval time.Duration `yaml:"interval"`
	DataDir  string        `yaml:"dataDir"`
	Listen   string        `yaml:"listen"`
	// Selector is a Kubernetes label selector over the clusters' labels.
	Selector string `yaml:"selector"`
	// Folder is the fleet's root within the repository.
	Folder string `yaml:"folder"`
	// DriftInterval is how often a cluster is checked when no commit touches it.
	DriftInterval time.Duration `yaml:"driftInterval"`
	// PublicURL is where people reach the status page.
	PublicURL string `yaml:"publicURL"`

	Log            logConfig            `yaml:"log"`
	Git            gitConfig            `yaml:"git"`
	StatusPage     pageConfig           `yaml:"statusPage"`
	Webhook        *webhookConfig       `yaml:"webhook"`
	Notifications  []notificationConfig `yaml:"notifications"`
	LeaderElection *electionConfig      `yaml:"leaderElection"`
	PullRequests   *pullrequest.Config  `yaml:"pullRequests"`
}

type logConfig struct {
	Format string `yaml:"format"`
	Level  string `yaml:"level"`
}

type gitConfig struct {
	Username       string `yaml:"username"`
	TokenFile      string `yaml:"tokenFile"`
	TokenEnv       string `yaml:"tokenEnv"`
	CAFile         string `yaml:"caFile"`
	SSHKeyFile     string `yaml:"sshKeyFile"`
	KnownHostsFile string `yaml:"knownHostsFile"`
	// SignersFiles, if set, makes the controller ignore a commit that none of their keys signed.
	SignersFiles []string `yaml:"signersFiles"`
	MaxSizeMiB   uint32   `yaml:"maxSizeMiB"`
}

type pageConfig struct {
	// Listen moves the page to an address of its own.
	Listen    string `yaml:"listen"`
	TokenFile string `yaml:"tokenFile"`
	TokenEnv  string `yaml:"tokenEnv"`
	// Public serves the page beyond loopback without a token.
	Public bool `yaml:"public"`
}

// webhookConfig accepts push events where pull requests are not handled.
type webhookConfig struct {
	Forge      forge.Kind `yaml:"forge"`
	SecretFile string     `yaml:"secretFile"`
	SecretEnv  string     `yaml:"secretEnv"`
}

type notificationConfig struct {
	URL     string `yaml:"url"`
	URLFile string `yaml:"urlFile"`
	URLEnv  string `yaml:"urlEnv"`
}

type electionConfig struct {
	Name          string        `yaml:"name"`
	Namespace     string        `yaml:"namespace"`
	Kubeconfig    string        `yaml:"kubeconfig"`
	LeaseDuration time.Duration `yaml:"leaseDuration"`
}

// ReadConfig reads a configuration file. Mistakes in it are reported as clusters.Problems.
func ReadConfig(path string) (Config, error) {
	var config Config
	file, err := os.Open(path)
	if err != nil {
		return config, fmt.Errorf("read the configuration: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	if err != nil {
		return config, fmt.Errorf("read the configuration: %w", err)
	}
	problem := func(format string, args ...any) error {
		return clusters.Problems{{Position: clusters.Position{File: path}, Message: fmt.Sprintf(format, args...)}}
	}
	if len(content) > maxConfigSize {
		return config, problem("the file is larger than 1 MiB")
	}

	root, err := yamlnode.Decode(content, &config)
	mistakes, _ := errors.AsType[yamlnode.Errors](err)
	switch {
	case config.Version > configVersion:
		return config, problem("version %d needs a later release of gitopsctl", config.Version)
	case err == nil && config.Version != configVersion:
		return config, problem(`the file needs "version: %d"`, configVersion)
	}
	var problems clusters.Problems
	for _, mistake := range slices.Concat(mistakes, emptyGuards(root)) {
		hint := mistake.Hint
		if key := mistake.UnknownKey; key == "token" || key == "secret" {
			hint = fmt.Sprintf("secrets stay out of this file: use %sFile or %sEnv", key, key)
		}
		at := clusters.Position{File: path, Line: mistake.Line}
		problems = append(problems, clusters.Problem{Position: at, Message: mistake.Message, Hint: hint})
	}
	if problems != nil {
		return config, problems
	}
	return config, err
}

// emptyGuards finds the keys that ask for a safeguard, and without a value would turn it off.
func emptyGuards(root *yamlnode.Node) (mistakes yamlnode.Errors) {
	check := func(mapping *yamlnode.Node, name string) {
		if key := yamlnode.Key(mapping, name); key != nil && yamlnode.Get(mapping, name) == nil {
			mistakes = append(mistakes, &yamlnode.Error{
				Line: key.Line, Message: name + " is empty", Hint: "give it a value, or remove it to turn it off",
			})
		}
	}
	check(root, "leaderElection")
	check(yamlnode.Get(root, "git"), "signersFiles")
	return mistakes
}

// complete fills in the defaults, and checks what needs no other file.
func (c *Config) complete() error {
	c.Branch = cmp.Or(strings.TrimPrefix(c.Branch, "refs/heads/"), DefaultBranch)
	c.Listen = cmp.Or(c.Listen, DefaultListen)
	c.Interval = cmp.Or(c.Interval, DefaultInterval)
	c.DriftInterval = cmp.Or(c.DriftInterval, min(5*c.Interval, 5*time.Minute))
	c.PublicURL = strings.TrimSuffix(c.PublicURL, "/")
	switch {
	case c.Repo == "":
		return errors.New("no repository: pass --repo, or set repo in the configuration file")
	case plumbing.NewBranchReferenceName(c.Branch).Validate() != nil:
		return fmt.Errorf("%q is not a valid branch name", c.Branch)
	case c.Interval < 0 || c.DriftInterval < 0:
		return errors.New("interval and driftInterval must be positive")
	case c.Webhook != nil && c.PullRequests != nil:
		return errors.New("webhook and pullRequests exclude each other: " +
			"pullRequests has a webhook of its own, which takes pushes too")
	case c.DataDir != "":
		return nil
	}
	var err error
	if c.DataDir, err = reconcile.DefaultStateDir(); err != nil {
		return fmt.Errorf("pass --data-dir: %w", err)
	}
	return nil
}

// Logger returns the logger that the configuration asks for.
func (c *Config) Logger(w io.Writer) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(cmp.Or(c.Log.Level, "info"))); err != nil {
		return nil, fmt.Errorf("log.level is %q: use debug, info, warn or error", c.Log.Level)
	}
	options := &slog.HandlerOptions{Level: level}
	switch c.Log.Format {
	case "", "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	default:
		return nil, fmt.Errorf("log.format is %q: use text or json", c.Log.Format)
	}
}
