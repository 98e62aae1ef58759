package sops

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// ConfigName is the file that holds SOPS's creation rules.
const ConfigName = ".sops.yaml"

const maxConfigSize = 1 << 20

// The reasons why a file has no rule.
var (
	ErrNoConfig = errors.New("there is no " + ConfigName)
	ErrNoRule   = errors.New("no creation rule matches")
)

// Rule says how a new file is encrypted.
type Rule struct {
	Recipients []string
	Selection
}

type creationRule struct {
	PathRegex string        `yaml:"path_regex"`
	Age       recipientList `yaml:"age"`
	KeyGroups []struct {
		Age recipientList `yaml:"age"`
	} `yaml:"key_groups"`
	Selection `yaml:",inline"`
}

// recipientList is written as a list, or as one string with commas.
type recipientList []string

func (l *recipientList) UnmarshalYAML(n *yaml.Node) error {
	items := strings.Split(n.Value, ",")
	if n.Kind != yaml.ScalarNode {
		if err := n.Decode(&items); err != nil {
			return err
		}
	}
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" {
			*l = append(*l, item)
		}
	}
	return nil
}

// RuleFor returns the first creation rule that matches a path, from the nearest .sops.yaml at or above it.
func RuleFor(fsys fs.FS, name string) (Rule, error) {
	for dir := path.Dir(name); ; dir = path.Dir(dir) {
		config := path.Join(dir, ConfigName)
		info, err := fs.Stat(fsys, config)
		switch {
		case errors.Is(err, fs.ErrNotExist) && dir != path.Dir(dir):
			continue
		case errors.Is(err, fs.ErrNotExist):
			return Rule{}, ErrNoConfig
		case err != nil:
			return Rule{}, err
		case !info.Mode().IsRegular() || info.Size() > maxConfigSize:
			return Rule{}, fmt.Errorf("%s is not a file of at most 1 MiB", config)
		}
		data, err := fs.ReadFile(fsys, config)
		if err != nil {
			return Rule{}, err
		}
		rule, err := matchRule(data, strings.TrimPrefix(name, dir+"/"))
		if err != nil {
			return Rule{}, fmt.Errorf("%s: %w", config, err)
		}
		return rule, nil
	}
}

func matchRule(data []byte, name string) (Rule, error) {
	var config struct {
		Rules []creationRule `yaml:"creation_rules"`
	}
	// The rules also hold keys that only sops itself reads.
	documents, err := yamlnode.Read(data)
	if len(documents) > 0 {
		err = documents[0].Decode(&config)
	}
	if err != nil {
		return Rule{}, err
	}
	for _, rule := range config.Rules {
		matches, err := regexp.MatchString(rule.PathRegex, name)
		if err != nil {
			return Rule{}, err
		}
		if !matches {
			continue
		}
		if len(rule.KeyGroups) > 1 {
			return Rule{}, fmt.Errorf("the rule for %s has several key groups, which are not supported", name)
		}
		if len(rule.KeyGroups) == 1 {
			rule.Age = rule.KeyGroups[0].Age
		}
		if len(rule.Age) == 0 {
			return Rule{}, fmt.Errorf("the rule for %s has no age recipient, and only age keys are used", name)
		}
		return Rule{Recipients: rule.Age, Selection: rule.Selection}, nil
	}
	return Rule{}, fmt.Errorf("%w %s", ErrNoRule, name)
}

// Config returns a .sops.yaml that encrypts every file to the recipients.
func Config(recipients []string) []byte {
	const config = `# Who can read new secret files. Add a teammate's or the controller's public key after a comma,
# then run "gitopsctl secrets encrypt --rekey" on the files that exist.
creation_rules:
  - age: %s
`
	return fmt.Appendf(nil, config, strings.Join(recipients, ","))
}
