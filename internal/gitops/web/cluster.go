package web

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// checkGrace is how long a check that is due may take before the last one counts as old.
const checkGrace = 2 * time.Minute

// cluster tells what is known of a cluster from what git wants, and from what was true once.
type cluster struct {
	status.Cluster
	fetchFailing bool
}

// needsALookFirst returns the fleet's clusters by urgency, and otherwise in their order.
func needsALookFirst(fleet status.Fleet) []cluster {
	type ranked struct {
		cluster
		worst badge
	}
	all := make([]ranked, len(fleet.Clusters))
	for i, c := range fleet.Clusters {
		all[i].cluster = cluster{c, fleet.FetchFailing}
		all[i].worst = all[i].worstBadge()
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return byUrgency(a.worst, b.worst) })
	clusters := make([]cluster, len(all))
	for i := range all {
		clusters[i] = all[i].cluster
	}
	return clusters
}

// tally counts each cluster once, under the most urgent thing that is true of it.
func tally(clusters []cluster) []badge {
	var badges []badge
	counts := map[badge]int{}
	for _, c := range clusters {
		worst := c.worstBadge()
		if counts[worst]++; counts[worst] == 1 {
			badges = append(badges, worst)
		}
	}
	for i, b := range badges {
		badges[i].Text = fmt.Sprint(counts[b], " ", b.Text)
	}
	return badges
}

// Changing is true from a rollout's start until the next check. The plan and the nodes are then those from before.
func (c cluster) Changing() bool { return c.Rollout != nil || c.State == status.Applying }

// Overdue is true if a check should have ended by now, and no run explains why it has not.
func (c cluster) Overdue() bool {
	return !c.Changing() && c.Awaiting == "" && !c.CheckDue.IsZero() && time.Since(c.CheckDue) > checkGrace
}

func (c cluster) outdated() bool { return c.Changing() || c.Overdue() }

// Badge is the cluster's state at this moment.
func (c cluster) Badge() badge {
	switch {
	case c.Rollout != nil && c.Rollout.Result == plan.RunRunning:
		return badgeOf(status.Applying)
	case c.Rollout != nil && c.Rollout.Result == plan.RunFailed:
		return badgeOf(status.Failed)
	case c.Awaiting != "":
		return badgeOf(status.Waiting)
	case c.Changing():
		return badge{"being checked", unknown}
	case c.State == status.Pending:
		return badge{"not checked yet", unknown}
	case c.State == status.InSync && (c.fetchFailing || c.Overdue()):
		return badge{"in sync when last seen", unknown}
	default:
		return badgeOf(c.State)
	}
}

// Badges returns the state, followed by whatever that hides.
func (c cluster) Badges() []badge {
	all := []badge{c.Badge()}
	add := func(b badge, holds bool) {
		if holds && b != all[0] {
			all = append(all, b)
		}
	}
	if p := c.Plan; p != nil && !c.Changing() {
		sick := len(policy.Unhealthy(p)) > 0
		add(badgeOf(status.Unhealthy), sick && c.Answers())
		add(badge{"unreachable", bad}, sick && !c.Answers())
		add(badgeOf(status.Paused), p.Paused != "")
		add(badgeOf(status.Held), p.HeldBy != "")
		add(badgeOf(status.Drifted), p.Drifted())
	}
	add(badge{"check overdue", warn}, c.Overdue())
	add(badge{"backup failed", warn}, c.Snapshots != nil && c.Snapshots.Error != "")
	return all
}

func (c cluster) worstBadge() badge { return slices.MinFunc(c.Badges(), byUrgency) }

// Reason is the message, unless something newer or a failure's report takes its place.
func (c cluster) Reason() string {
	// How to retry would vie with the report's advice. The plan says that too, and all else that stands in the way.
	reported := len(c.Failures) > 0 && (c.State == status.Error || c.State == status.Failed && c.Plan != nil)
	if reported || c.Changing() || c.Awaiting != "" {
		return ""
	}
	return c.Message
}

// Brief says in a few lines what has failed, what is awaited, or why else the cluster is not in sync.
func (c cluster) Brief() (lines []string) {
	switch {
	case c.Rollout != nil && c.Rollout.Error != "" && len(c.Failures) == 0:
		lines = []string{firstLine(c.Rollout.Error)}
	case c.Rollout != nil:
		lines = c.Run().Doing()
	case c.Awaiting != "":
		lines = []string{"waiting for " + c.Awaiting}
	case c.Reason() != "":
		lines = []string{firstLine(c.Reason())}
	}
	if len(c.Failures) > 0 {
		f := c.Failures[0]
		if lines = append(lines, report.FailureTitle(f)); len(f.Unwell) > 0 {
			lines = append(lines, f.Unwell[0].Name+": "+f.Unwell[0].State)
		}
	}
	return lines
}

// Run is the rollout, which must not be nil.
func (c cluster) Run() run { return run{*c.Rollout} }

// LastApplied is zero if it is not known.
func (c cluster) LastApplied() plan.Commit {
	// A controller that began with a rollout has not concluded a check yet.
	if c.Applied.Hash == "" && c.Plan != nil {
		return plan.Commit{Hash: c.Plan.AppliedRevision}
	}
	return c.Applied
}

// members are the nodes that belong in the cluster.
func (c cluster) members() []plan.Node {
	if c.Plan == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.Plan.Nodes), absent)
}

// Answers is true if any node did. Otherwise the fault may as well be on the way to them.
func (c cluster) Answers() bool {
	return slices.ContainsFunc(c.members(), func(n plan.Node) bool { return n.Reachable })
}

func absent(n plan.Node) bool { return report.NodeSync(n) == report.NodeAbsent }

// version is what the nodes run of one product.
type version struct {
	Product string
	// Seen is empty if no node told. Note then says so, or else for how many nodes Seen does not speak.
	Seen, Note string
	// Wanted is git's, unless that is just what was seen.
	Wanted string
}

// Versions is empty until the spec has been read.
func (c cluster) Versions() []version {
	own := func(n plan.Node) string { return n.Version }
	switch c.Distribution {
	case "talos":
		kubernetes := func(n plan.Node) string { return n.KubernetesVersion }
		return []version{c.version("Talos", c.Version, own), c.version("Kubernetes", c.KubernetesVersion, kubernetes)}
	case "k3s":
		return []version{c.version("K3s", c.Version, own)}
	default:
		return nil
	}
}

func (c cluster) version(product, wanted string, of func(plan.Node) string) version {
	seen, silent := map[string]bool{}, 0
	for _, n := range c.members() {
		if n.Reachable && of(n) != "" {
			seen[of(n)] = true
		} else {
			silent++
		}
	}
	v := version{Product: product, Seen: strings.Join(slices.Sorted(maps.Keys(seen)), ", ")}
	switch {
	case v.Seen == "":
		v.Note = notKnown.Text
	case silent > 0:
		v.Note = fmt.Sprintf("unknown on %d of %d", silent, len(c.members()))
	}
	if strings.TrimPrefix(v.Seen, "v") != strings.TrimPrefix(wanted, "v") {
		v.Wanted = wanted
	}
	return v
}

// Health sums up the nodes.
func (c cluster) Health() badge {
	members, well := c.members(), 0
	for _, n := range members {
		if n.Healthy {
			well++
		}
	}
	text := fmt.Sprintf("%d of %d healthy", well, len(members))
	switch {
	case len(members) == 0:
		return notKnown
	case !c.Answers():
		return badge{"no node answered", unknown}
	case c.outdated():
		return badge{fmt.Sprintf("%d of %d were healthy", well, len(members)), unknown}
	case well == len(members):
		return badge{text, good}
	case len(policy.Unhealthy(c.Plan)) == 0:
		// Only nodes that the spec has paused are unwell.
		return badge{text, warn}
	default:
		return badge{text, bad}
	}
}

// node is a row of the table of nodes.
type node struct {
	plan.Node
	Sync, Health badge
}

// Nodes needs a plan.
func (c cluster) Nodes() []node {
	rows := make([]node, len(c.Plan.Nodes))
	for i, n := range c.Plan.Nodes {
		row := node{n, badgeOf(report.NodeSync(n)), badge{report.NodeHealth(n), bad}}
		switch {
		case absent(n):
			row.Health.Tone = idle
		case n.Healthy:
			row.Health.Tone = good
		}
		if c.outdated() {
			row.Sync, row.Health = row.Sync.past(), row.Health.past()
		}
		// Kubernetes remembers the version of a node that has fallen silent.
		if !n.Reachable {
			row.Version, row.KubernetesVersion = "", ""
		}
		rows[i] = row
	}
	return rows
}

// LogsCommand shows what is unwell on the first sick node that answers. It is empty if there is none.
func (c cluster) LogsCommand() string {
	for _, n := range c.members() {
		if n.Reachable && !n.Healthy && !c.Changing() {
			return "gitopsctl logs " + c.Name + " " + n.Name
		}
	}
	return ""
}
