package talhelper

import (
	"errors"
	"os"
	"regexp"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

func isTemplate(text string) bool { return strings.Contains(text, "{{") }

// readsSecrets matches a template that may read the cluster's secrets. It can encode them past recognition.
var readsSecrets = regexp.MustCompile(`(?s)\{\{[^}]*(Secret|Token|CA\b|Key\b|ServiceAccount|ClusterID|Config\s*[|})])`)

// execute runs a Go template with Sprig's functions. secret is true if its output must be encrypted.
func (s *source) execute(text string, data any) (output string, secret bool, err error) {
	secret = readsSecrets.MatchString(text)
	lookup := func(name string) string {
		x := s.env.expand("${" + name + "}")
		secret = secret || len(x.secrets) > 0
		s.report(x, s.at(nil))
		return x.value
	}
	functions := sprig.TxtFuncMap()
	// These three would reach outside the repository.
	functions["env"] = lookup
	functions["expandenv"] = func(text string) string { return os.Expand(text, lookup) }
	delete(functions, "getHostByName")

	parsed, err := template.New("").Funcs(functions).Parse(text)
	if err != nil {
		return "", false, err
	}
	var out boundedText
	err = parsed.Execute(&out, data)
	return out.String(), secret, err
}

type boundedText struct{ strings.Builder }

func (b *boundedText) Write(p []byte) (int, error) {
	if b.Len()+len(p) > importer.MaxFileSize {
		return 0, errors.New("the template's output is too large")
	}
	return b.Builder.Write(p)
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
