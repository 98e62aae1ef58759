package web

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// WithoutLogs returns a source for a page that anybody may read. A mask can miss a secret in a log.
func WithoutLogs(source status.Source) status.Source { return public{source} }

type public struct{ source status.Source }

func (p public) Fleet() status.Fleet {
	fleet := p.source.Fleet()
	fleet.Clusters = slices.Clone(fleet.Clusters)
	for i, c := range fleet.Clusters {
		fleet.Clusters[i] = publicCluster(c)
	}
	return fleet
}

func (p public) Cluster(name string) (status.Cluster, bool) {
	c, known := p.source.Cluster(name)
	return publicCluster(c), known
}

func (p public) Runs(name string) []plan.Run {
	runs := slices.Clone(p.source.Runs(name))
	for i, r := range runs {
		runs[i] = publicRun(r)
	}
	return runs
}

func publicCluster(c status.Cluster) status.Cluster {
	c.Failures = plan.WithoutLogs(c.Failures)
	if c.Rollout != nil {
		c.Rollout = new(publicRun(*c.Rollout))
	}
	return c
}

func publicRun(r plan.Run) plan.Run {
	r.Failures = plan.WithoutLogs(r.Failures)
	return r
}
