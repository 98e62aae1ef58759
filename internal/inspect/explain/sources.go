package explain

import (
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// source says which fields of the spec are rendered at, and under, a path of the config.
type source struct {
	path string
	// fields are written as in [talosdoc.Row.From].
	fields string
}

// sourceOf returns the fields that are rendered at a path, and the part of the path that lies under theirs.
func (e *explainer) sourceOf(path string) (fields []string, rest string) {
	sources := k3sSources
	if e.cluster.Talos != nil {
		sources = talosSources()
	}
	for _, s := range sources {
		if rest, ok := within(path, s.path); ok {
			return strings.Fields(s.fields), rest
		}
	}
	return []string{"node.k3sConfig."}, path
}

func talosSources() (sources []source) {
	for _, row := range talosdoc.Rows {
		if row.From != "" {
			sources = append(sources, source{string(row.Path), row.From})
		}
	}
	return sources
}

// k3sSources are the keys of config.yaml that do not come from k3sConfig alone.
var k3sSources = []source{
	{"kubelet-arg", "node.k3sConfig.kubelet-arg node.kubelet.extraArgs"},
	{"node-name", "node.k3sConfig.node-name node.name"},
	{"tls-san", "node.k3sConfig.tls-san kubernetes.certSANs kubernetes.endpoint vip.address"},
	{"cluster-cidr", "kubernetes.podCIDRs"},
	{"service-cidr", "kubernetes.serviceCIDRs"},
	{"cluster-domain", "kubernetes.dnsDomain"},
}
