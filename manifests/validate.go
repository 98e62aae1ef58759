package manifests

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/helmchart"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Validate checks the manifests in the repository, Cilium's values and the pairing of versions.
// Its error is clusters.Problems.
func Validate(c *clusters.Cluster) (warnings clusters.Problems, err error) {
	problems := checkManifests(c)
	if c.Cilium != nil {
		values, err := cilium.ValuesOf(c)
		if err != nil {
			return nil, append(problems, clusters.Problem{Position: c.Position("cilium.values"), Message: err.Error()})
		}
		warnings = append(misspeltValues(c), pairings(c, values)...)
		for _, trap := range cilium.Traps(c, values) {
			message := redact.New(c.Sensitive...).Text(trap.Message)
			problem := clusters.Problem{Position: trap.Position(c), Message: message, Hint: trap.Hint}
			if trap.Doubtful {
				warnings = append(warnings, problem)
			} else {
				problems = append(problems, problem)
			}
		}
	}
	if len(problems) > 0 {
		return warnings, problems
	}
	return warnings, nil
}

func checkManifests(c *clusters.Cluster) (problems clusters.Problems) {
	type definition struct {
		manifest string
		object   *unstructured.Unstructured
	}
	defined := map[kube.Object]definition{}
	for _, m := range c.Manifests {
		if m.URL != "" || m.Sealed {
			continue
		}
		parsed, err := objects.Parse(m.Content)
		if syntax, ok := errors.AsType[*yamlnode.Error](err); ok {
			at := clusters.Position{File: m.Path, Line: syntax.Line}
			problems = append(problems, clusters.Problem{Position: at, Message: syntax.Message, Hint: syntax.Hint})
		}
		// One that has been handed over is no longer compared with any other.
		if m.Sync == clusters.Bootstrap {
			continue
		}
		for _, object := range parsed {
			if chart := (helmchart.Chart{Unstructured: object}); rivalsCilium(c, chart) {
				problems = append(problems, clusters.Problem{
					Position: c.Position("manifests." + m.Name),
					Message:  fmt.Sprintf("cilium and %s in %s would undo each other", chart, m.Path),
					Hint:     "keep one of them. If the cluster has the HelmChart, " + chart.HandOver(),
				})
			}
			ref := objects.Ref(object)
			if first, twice := defined[ref]; !twice {
				defined[ref] = definition{m.Name, object}
			} else if objects.Digest(first.object) != objects.Digest(object) {
				message := objects.DefinedTwice(ref, first.manifest, m.Name).Error()
				problems = append(problems, clusters.Problem{Position: c.Position("manifests"), Message: message})
			}
		}
	}
	return problems
}

func rivalsCilium(c *clusters.Cluster, chart helmchart.Chart) bool {
	return c.Cilium != nil && c.Cilium.Sync != clusters.Bootstrap &&
		chart.Installs(cilium.Namespace, cilium.ReleaseName) && chart.Managed()
}

func misspeltValues(c *clusters.Cluster) (warnings clusters.Problems) {
	for _, key := range cilium.UnknownKeys(c.Cilium.Values) {
		warning := clusters.Problem{
			Position: c.Position("cilium.values." + key.Path),
			Message: fmt.Sprintf("the Cilium chart (as of %s) has no value %q, and ignores what it does not know",
				cilium.KeysVersion, key.Path),
		}
		switch {
		case key.Dotted:
			warning.Hint = "write it as nested maps: a dot in a key does not nest"
		case key.Nearest != "":
			warning.Hint = fmt.Sprintf("did you mean %q?", key.Nearest)
		}
		warnings = append(warnings, warning)
	}
	return warnings
}

// pairings only warns: whether a pairing blocks is for a plan to say.
func pairings(c *clusters.Cluster, values cilium.Values) (warnings clusters.Problems) {
	chart, err := version.Parse(c.Cilium.Version)
	if err != nil {
		return nil
	}
	at := c.Position("cilium.version")
	for _, release := range c.KubernetesVersions() {
		if kubernetes, err := version.Parse(release); err == nil {
			warning := clusters.Problem{Position: at, Message: cilium.Untested(chart, kubernetes)}
			if warning.Message != "" && !slices.Contains(warnings, warning) {
				warnings = append(warnings, warning)
			}
		}
	}
	if c.GatewayAPI == nil || !values.UsesGateway() {
		return warnings
	}
	if bundle, ok := gateway.Named(c.GatewayAPI); ok {
		if message := cilium.Clash(chart, bundle); message != "" {
			warnings = append(warnings, clusters.Problem{Position: at, Message: message, Hint: cilium.SafeOrder})
		}
	}
	return warnings
}
