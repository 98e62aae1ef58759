package policy

import (
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Earlier is a cluster that another comes after.
type Earlier struct {
	Name string
	// Ready is true when it has the commit and is healthy.
	Ready bool
	// Why completes "NAME, which …" for one that is not ready.
	Why string
}

// Readiness judges a cluster by its plan of the commit, which is nil if none could be made.
func Readiness(name string, p *plan.Plan) Earlier {
	switch {
	case p == nil:
		return Earlier{Name: name, Why: "cannot be planned"}
	case p.FailedRevision != "":
		return WithFailure(name)
	case !p.InSync():
		return Earlier{Name: name, Why: "is not in sync"}
	case len(Unhealthy(p)) > 0:
		return Earlier{Name: name, Why: "is not healthy: " + strings.Join(Unhealthy(p), "; ")}
	}
	return Earlier{Name: name, Ready: true}
}

// WithFailure is a cluster whose last rollout failed.
func WithFailure(name string) Earlier { return Earlier{Name: name, Why: "has a failed rollout"} }

// Unhealthy describes the nodes that should be healthy and are not.
func Unhealthy(p *plan.Plan) (nodes []string) {
	for _, n := range p.Nodes {
		if !n.Healthy && n.State == "present" {
			nodes = append(nodes, n.Name+": "+n.Problem)
		}
	}
	return nodes
}

func (c Circumstances) awaited() (clusters []string) {
	for _, earlier := range c.After {
		if !earlier.Ready {
			clusters = append(clusters, earlier.Name+", which "+earlier.Why)
		}
	}
	return clusters
}
