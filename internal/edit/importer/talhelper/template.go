package talhelper

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"text/template"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer/templates"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

func isTemplate(text string) bool { return strings.Contains(text, "{{") }

// readsSecrets matches a template that may read the cluster's secrets. It can encode them past recognition.
var readsSecrets = regexp.MustCompile(`(?s)\{\{[^}]*(Secret|Token|CA\b|Key\b|ServiceAccount|ClusterID|Config\s*[|})])`)

// newEngine returns one whose env reads the talenv files, as talhelper's does once it has loaded them.
func (s *source) newEngine() *templates.Engine {
	lookup := func(name string) string {
		x := s.env.expand("${" + name + "}")
		s.lookedUpSecret = s.lookedUpSecret || len(x.secrets) > 0
		s.report(x, s.at(nil))
		return x.value
	}
	return templates.New(template.FuncMap{
		"env": lookup, "expandenv": func(text string) string { return os.Expand(text, lookup) },
	}, "write the value that the nodes have in its place, or put it in a talenv file")
}

// execute runs a Go template. secret is true if its output must be encrypted.
func (s *source) execute(text string, data any) (output string, secret bool, err error) {
	program, err := s.engine.Parse("", text)
	if err != nil {
		return "", false, err
	}
	var out strings.Builder
	s.lookedUpSecret = false
	err = s.engine.Execute(program, &out, data)
	return out.String(), s.lookedUpSecret || readsSecrets.MatchString(text), err
}

// failTemplate reports why the template at a place of the talconfig fails.
func (s *source) failTemplate(at *yamlnode.Node, err error, secret bool) {
	switch refusal, refused := errors.AsType[*templates.Refusal](err); {
	case refused:
		s.fail(at, refusal.Message, refusal.Hint)
	case secret || s.draft.Vars.Holds(err.Error()):
		s.fail(at, "the Go template fails; its message is withheld, since it may quote an encrypted value", "")
	default:
		s.fail(at, "the Go template fails: "+strings.TrimPrefix(err.Error(), "template: :"), "")
	}
}

// templateData returns what a template sees: the main document, as Talos's Go type.
func templateData(c importer.Config) (*v1alpha1.Config, error) {
	data, err := yamlnode.Write(c.Main())
	if err != nil {
		return nil, err
	}
	loaded, err := configloader.NewFromBytes(data)
	if err != nil {
		return nil, errors.New("the config that it reads is not valid")
	}
	return loaded.RawV1Alpha1(), nil
}
