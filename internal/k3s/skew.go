package k3s

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// The releases of a spec go together, or it would not load. This file judges the way there from those that run.

// checkSkew refuses to move away from a node that this plan cannot move, or that has its turn too late.
func (p *proposal) checkSkew() {
	var moving []version.Version
	var servers, agents []driver.Course
	movers := make([]driver.Mover, len(p.seen))
	for i, o := range p.seen {
		movers[i] = driver.MoverOf(o.Node, o.kubeName, o.presence)
		course, known := p.courseOf(o)
		switch {
		case !known:
			continue
		case o.server():
			servers = append(servers, course)
		default:
			agents = append(agents, course)
		}
		if course.From != nil && *course.From != course.To {
			moving = append(moving, *course.From)
		}
	}
	if len(moving) > 0 {
		wanted := p.cluster.Versions(clusters.ControlPlane)
		oldest, newest := version.MustParse(wanted[0]), version.MustParse(wanted[len(wanted)-1])
		p.Block(p.view.Skew(slices.MinFunc(moving, version.Compare), oldest, newest, movers)...)
	}
	p.Block(driver.Spread("K3s", servers)...)
	for _, server := range servers {
		p.checkJoiningServer(server, servers)
		p.checkEtcdBridge(server)
		for _, agent := range agents {
			p.checkPair(server, agent)
		}
	}
}

// courseOf is false for a node that leaves, or whose release is not known.
func (p *proposal) courseOf(o *observed) (driver.Course, bool) {
	course := driver.Course{Name: o.Name, To: version.MustParse(o.version)}
	if o.State == clusters.Absent || o.presence != driver.Configured {
		return course, o.State == clusters.Present && o.presence == driver.Blank
	}
	from, err := version.Parse(p.runningVersion(o))
	if course.From = &from; o.State == clusters.Paused {
		course.To = from
	}
	return course, err == nil
}

func (p *proposal) blockSkew(c driver.Course, hint, format string, args ...any) {
	p.Block(plan.Blocker{Name: "version-skew", Target: c.Name, Message: fmt.Sprintf(format, args...), Hint: hint})
}

// checkJoiningServer keeps an older minor from data that only newer ones have written.
func (p *proposal) checkJoiningServer(joining driver.Course, servers []driver.Course) {
	running := slices.DeleteFunc(slices.Clone(servers), func(c driver.Course) bool { return c.From == nil })
	keepsUp := func(c driver.Course) bool { return c.To.CompareMinor(joining.To) <= 0 }
	if joining.From == nil && len(running) > 0 && !slices.ContainsFunc(running, keepsUp) {
		p.blockSkew(joining, "give it the k3sVersion of the other servers",
			"%s would join on K3s %s, an older minor than that of every server", joining.Name, joining.To)
	}
}

func (p *proposal) checkPair(server, agent driver.Course) {
	switch {
	case agent.From == nil && agent.To.CompareMinor(server.To) > 0:
		p.blockSkew(agent, "upgrade "+server.Name+" first", "%s would join on K3s %s, a newer minor than the %s of %s",
			agent.Name, agent.To, server.To, server.Name)
	case agent.From != nil && agent.Steps() && server.Steps() && server.To.Minor-agent.From.Minor > version.KubeletLag:
		p.blockSkew(server, "servers go first, so upgrade the agents in a commit of their own",
			"%s would run K3s %s while agents are more than %d minors behind",
			server.Name, server.To, version.KubeletLag)
	}
}

// etcdBridge is the first K3s with etcd 3.5.26. The next minor has etcd 3.6.
var etcdBridge = version.MustParse("v1.33.7+k3s3")

// checkEtcdBridge lets a server come to etcd 3.6 only once every member is prepared for it.
func (p *proposal) checkEtcdBridge(server driver.Course) {
	unprepared := func(o *observed) bool {
		c, known := p.courseOf(o)
		return known && c.From != nil && o.survey.hasEtcd() &&
			c.From.Minor == etcdBridge.Minor && c.From.Compare(etcdBridge) < 0
	}
	arrives := server.To.Minor == etcdBridge.Minor+1 && (server.From == nil || server.From.Minor == etcdBridge.Minor)
	if arrives && slices.ContainsFunc(servers(p.seen), unprepared) {
		p.Block(plan.Blocker{
			Name: "version-step", Target: server.Name,
			Message: fmt.Sprintf("K3s %s brings etcd 3.6, which can lose quorum unless it follows etcd 3.5.26",
				server.To),
			Hint: fmt.Sprintf("bring every server to %s or a later %s release first",
				etcdBridge, etcdBridge.MinorString()),
		})
	}
}
