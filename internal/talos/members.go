package talos

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// checkOneCall judges what MachineService.Upgrade checks by itself, once the node is drained. It reports whether that
// check of etcd is to be skipped, which comes to pass only if a person lifts the blocker.
func (r *route) checkOneCall() (force bool) {
	n := r.reading
	if !r.view.HasAPI() {
		r.Warn("Talos %s drains %s itself, and comes back on the old version if it cannot reach the Kubernetes API",
			r.at.version, n.Name)
	}
	if !n.controlPlane() {
		return false
	}
	var unhealthy []string
	for _, member := range r.view.Members {
		// The member of a node that is to leave, or was wiped, goes first. A node with an unfinished step is awaited.
		passes := slices.ContainsFunc(r.readings, func(other *reading) bool {
			_, marked := r.view.Marks[other.kubeName()]
			mended := other.State == clusters.Present && (other.state.Presence == driver.Blank || marked && other != n)
			return other.Name == member.Node && (other.State == clusters.Absent || mended)
		})
		// Talos's check is a read that no learner answers.
		if (!member.Healthy || member.Learner) && !passes {
			unhealthy = append(unhealthy, member.Node)
		}
	}
	if len(unhealthy) > 0 {
		r.block(n, "unhealthy-member",
			fmt.Sprintf("Talos %s refuses to upgrade %s while a member of etcd is not healthy: %s",
				r.at.version, n.Name, strings.Join(unhealthy, ", ")),
			"mend or remove that member first; going ahead skips Talos's check, and still keeps quorum")
	}
	return len(unhealthy) > 0
}

// checkUpgradedMembers is given the number of etcd's members after the plan's removals and joins.
func (p *planner) checkUpgradedMembers(size int) {
	for _, r := range p.running() {
		upgraded := p.Has(func(t driver.Task) bool { return t.Action == plan.Upgrade && t.Node == r.Name })
		if size == 2 && r.controlPlane() && upgraded && (condition{r.wanted, r.booted}).upgradesInOneCall() {
			p.forbid(r, "two-members", "Talos refuses to upgrade a control plane while etcd has exactly two members",
				"add a third control plane, or remove one, first")
		}
	}
}

// etcd returns the minor that a control plane runs. It is false for a pinned image whose tag is no version.
func (c condition) etcd() (version.Version, bool) {
	if image := c.config.text(talosdoc.EtcdImage); image != "" {
		pinned, err := version.Parse(installer.Parse(image).Version)
		return pinned, err == nil
	}
	return version.EtcdOf(c.version), true
}

// checkEtcdVersion keeps a member from starting on data that a newer etcd has written, which it refuses. It follows
// the plan's removals.
func (p *planner) checkEtcdVersion(ctx context.Context, r *reading) {
	from, fromKnown := r.live().etcd()
	to, known := r.goal().etcd()
	if r.State != clusters.Present || !r.controlPlane() || !known || fromKnown && to.CompareMinor(from) >= 0 {
		return
	}
	minor := fmt.Sprintf("%d.%d", to.Major, to.Minor)
	refusal := func(data version.Version) string {
		return fmt.Sprintf("%s would run etcd %s, which does not start on the data of etcd %d.%d",
			r.Name, minor, data.Major, data.Minor)
	}
	switch stored, oldest := p.etcdStorage(ctx); {
	case stored.CompareMinor(to) > 0:
		p.forbid(r, "etcd-version", refusal(stored),
			fmt.Sprintf("on one control plane, run talosctl etcd downgrade validate %s and then talosctl etcd "+
				"downgrade enable %[1]s; plan again when talosctl etcd status shows that storage version on each",
				minor))
	case oldest.CompareMinor(to) > 0 && p.Has(p.removesMember):
		// An older or a silent member is all that holds the format down, and removals come first.
		p.forbid(r, "etcd-version", refusal(oldest)+"; the data may become that when the plan removes a member",
			"go back first, and remove the member in a later commit; or apply the removal alone, in a commit "+
				"that keeps the version or with --node at a terminal, and plan again")
	case p.etcdRisesPast(to):
		p.forbid(r, "etcd-version", fmt.Sprintf("%s would go back to etcd %s while the plan upgrades every member "+
			"that keeps the data at that version", r.Name, minor),
			"go back first, and upgrade the others in a later commit")
	}
}

// checkJoiningEtcd keeps out a member whose etcd is older than the cluster's, since it would never start.
func (p *planner) checkJoiningEtcd(ctx context.Context, r *reading) {
	to, known := r.goal().etcd()
	if !known || p.Founds() {
		return
	}
	stored, oldest := p.etcdStorage(ctx)
	if stored.CompareMinor(to) > 0 || oldest.CompareMinor(to) > 0 && p.Has(p.removesMember) || p.etcdRisesPast(to) {
		p.forbid(r, "etcd-version",
			fmt.Sprintf("%s would run etcd %d.%d, which cannot join once every member runs a newer one",
				r.Name, to.Major, to.Minor),
			"give it the Talos of the other control planes, with talosVersion or talos.version")
	}
}

// etcdRisesPast reports whether the plan upgrades the last members that keep the data at a minor.
func (p *planner) etcdRisesPast(minor version.Version) (rises bool) {
	past := func(c condition) bool {
		etcd, known := c.etcd()
		return known && etcd.CompareMinor(minor) > 0
	}
	for _, r := range p.runningControlPlanes() {
		if !past(r.live()) {
			if rises = past(r.goal()); !rises {
				break
			}
		}
	}
	return rises
}

func (p *planner) removesMember(t driver.Task) bool {
	_, member := p.member(t.Node)
	// A member that never started is removed by a task on no node.
	return t.Action == plan.Remove && (member || t.Node == "")
}

func (p *planner) runningControlPlanes() []*reading {
	return slices.DeleteFunc(p.running(), func(r *reading) bool { return !r.controlPlane() })
}

func (p *planner) joiningControlPlanes() []*reading {
	return slices.DeleteFunc(slices.Clone(p.readings), func(r *reading) bool {
		return !r.controlPlane() || r.State != clusters.Present || r.state.Presence != driver.Blank
	})
}

// viewsOfEtcd asks each running control plane once for a whole plan, and returns their answers in their order.
func (p *planner) viewsOfEtcd(ctx context.Context) []etcdView {
	if p.etcdViews == nil {
		p.etcdViews = parallel.Read(p.runningControlPlanes(), func(r *reading) etcdView { return r.viewEtcd(ctx) })
	}
	return p.etcdViews
}

// etcdStorage returns the newest format that a member's data has, and the oldest etcd among the members that stay.
// Where no member tells its format, it goes by the rule: the format rises to the oldest etcd that a member runs.
func (p *planner) etcdStorage(ctx context.Context) (stored, oldest version.Version) {
	var told, running []version.Version
	if !p.view.Offline {
		for _, view := range p.viewsOfEtcd(ctx) {
			if stored, err := version.Parse(view.status.GetStorageVersion()); err == nil {
				told = append(told, stored)
			}
		}
	}
	for _, r := range p.runningControlPlanes() {
		if runs, known := r.live().etcd(); known {
			running = append(running, runs)
		}
	}
	if len(running) > 0 {
		oldest = slices.MinFunc(running, version.Compare)
	}
	if len(told) == 0 {
		return oldest, oldest
	}
	return slices.MaxFunc(told, version.Compare), oldest
}
