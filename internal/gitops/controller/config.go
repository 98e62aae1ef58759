package controller

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/pullrequest"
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

	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	err = decoder.Decode(&config)
	var second any
	switch {
	case config.Version > configVersion:
		return config, problem("version %d needs a later release of gitopsctl", config.Version)
	case err != nil && !errors.Is(err, io.EOF):
		return config, configProblems(path, err)
	case config.Version != configVersion:
		return config, problem(`the file needs "version: %d"`, configVersion)
	case decoder.Decode(&second) == nil && second != nil:
		return config, problem("the file has more than one YAML document")
	}
	var document yaml.Node
	_ = yaml.Unmarshal(content, &document)
	if problems := emptyGuards(path, &document); problems != nil {
		return config, problems
	}
	return config, nil
}

// emptyGuards finds the keys that ask for a safeguard, and without a value would turn it off.
func emptyGuards(path string, node *yaml.Node) clusters.Problems {
	var problems clusters.Problems
	for i, child := range node.Content {
		problems = append(problems, emptyGuards(path, child)...)
		if node.Kind != yaml.MappingNode || i%2 == 0 || child.ShortTag() != "!!null" {
			continue
		}
		if key := node.Content[i-1]; key.Value == "leaderElection" || key.Value == "signersFiles" {
			problems = append(problems, clusters.Problem{
				Position: clusters.Position{File: path, Line: key.Line},
				Message:  key.Value + " is empty", Hint: "give it a value, or remove it to turn it off",
			})
		}
	}
	return problems
}

var (
	unknownKey = regexp.MustCompile(`^field (.*) not found in type .*`)
	// The library quotes the value, which may be a secret in the wrong place.
	wrongType = regexp.MustCompile("(?s)^cannot \\w+ !!\\w+(?: `.*`)? into (.*)")
	lineOf    = regexp.MustCompile(`line (\d+)`)
)

func configProblems(path string, err error) error {
	mistakes, ok := errors.AsType[*yaml.LoadErrors](err)
	if !ok {
		at := clusters.Position{File: path}
		_, _ = fmt.Sscanf(lineOf.FindString(err.Error()), "line %d", &at.Line)
		return clusters.Problems{{Position: at, Message: err.Error()}}
	}
	var problems clusters.Problems
	for _, mistake := range mistakes.Errors {
		p := clusters.Problem{Position: clusters.Position{File: path, Line: mistake.Line}, Message: mistake.Err.Error()}
		if match := unknownKey.FindStringSubmatch(p.Message); match != nil {
			key := match[1]
			p.Message = fmt.Sprintf("unknown key %q", key)
			if key == "token" || key == "secret" {
				p.Hint = fmt.Sprintf("secrets stay out of this file: use %sFile or %sEnv", key, key)
			}
		} else if match := wrongType.FindStringSubmatch(p.Message); match != nil {
			p.Message = "expected " + describeType(match[1])
		}
		problems = append(problems, p)
	}
	return problems
}

func describeType(goType string) string {
	switch {
	case goType == "time.Duration":
		return "a duration with a unit, such as 30s"
	case goType == "bool":
		return "true or false"
	case strings.HasPrefix(goType, "[]"):
		return "a list"
	case strings.Contains(goType, "int"):
		return "a whole number"
	case strings.HasSuffix(goType, "Config"):
		return "a mapping"
	default:
		return "a single value"
	}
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
		return errors.New("webhook and pullRequests exclude each other: pullRequests has a webhook of its own, which takes pushes too")
	case c.DataDir != "":
		return nil
	}
	var err error
	c.DataDir, err = defaultDataDir()
	return err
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
