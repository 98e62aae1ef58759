package driver

import (
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// CheckFounding guards a plan that founds a cluster, since a cluster that has lost its data looks much like a new one.
// witnesses are the nodes that show that it ran before. runbook is where the docs describe a restore.
func (p *Proposal) CheckFounding(view View, witnesses []string, runbook string) {
	restore := "restore a snapshot with gitopsctl restore at a terminal, as " + runbook + " describes"
	switch {
	case len(witnesses) > 0:
		p.Block(plan.Blocker{
			Name: "etcd-data", Final: !view.Bootstrap, Hint: restore,
			Message: "the cluster has lost its data: no control plane holds any, and it has run before on " +
				strings.Join(witnesses, ", "),
		})
	case !view.Bootstrap:
		p.Block(plan.Blocker{
			Name: "bootstrap", Final: true,
			Message: "no control plane holds a cluster's data, so this plan founds a new, empty cluster",
			Hint: "if the cluster has run before, " + restore +
				"; only if it never has, plan and apply with --bootstrap",
		})
	}
}
