package explain

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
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
		sources = talosSources(e.node)
	}
	for _, s := range sources {
		// Several old fields may have moved to one place.
		if under, ok := within(path, s.path); ok && !slices.Contains(fields, strings.Fields(s.fields)[0]) {
			fields, rest = append(fields, strings.Fields(s.fields)...), under
		}
	}
	if fields == nil {
		return []string{"node.k3sConfig."}, path
	}
	return fields, rest
}

func talosSources(node clusters.Node) (sources []source) {
	for _, row := range talosdoc.Rows {
		if row.From != "" {
			sources = append(sources, source{string(row.Path), row.From})
		}
	}
	// A field that moved is rendered from the same. Of a kind with names, the spec renders only these.
	names := map[string][]string{
		talosdoc.InlineManifestKind:   {talosdoc.CiliumManifest},
		talosdoc.ExternalManifestKind: {talosdoc.GatewayManifest},
	}
	for _, module := range node.KernelModules {
		names[talosdoc.ModuleKind] = append(names[talosdoc.ModuleKind], module.Name)
	}
	for _, move := range talosdoc.Moves {
		if fields := move.Old.RenderedFrom(); fields != "" {
			sources = append(sources, source{string(move.New), fields})
			for _, name := range names[move.Kind()] {
				sources = append(sources, source{move.Kind() + "/" + name, fields})
			}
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
