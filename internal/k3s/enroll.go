package k3s

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const runbook = `"Restoring a snapshot" in docs/k3s.md`

const foundingLine = "cluster-init: true\n"

// enrollment is how a node finds its cluster. With neither field set it founds one on SQLite.
type enrollment struct {
	founds bool
	server string
	// taints are there from the Node's first moment, before any pod can land on it.
	taints map[string]string
}

func (e enrollment) file() []byte {
	text := k3sconf.Header
	if e.founds {
		text += foundingLine
	}
	if e.server != "" {
		text += "server: " + strconv.Quote(e.server) + "\n"
	}
	if len(e.taints) > 0 {
		text += "node-taint+:\n"
	}
	for _, key := range slices.Sorted(maps.Keys(e.taints)) {
		taint := nodemeta.ParseTaint(key, e.taints[key])
		text += "  - " + strconv.Quote(taint.ToString()) + "\n"
	}
	return []byte(text)
}

func servers(nodes []*observed) []*observed {
	return slices.DeleteFunc(slices.Clone(nodes), func(o *observed) bool { return !o.server() })
}

// enrollmentPhase is where an interrupted enrollment is taken up again.
func (p *proposal) enrollmentPhase(open *journal) driver.Phase {
	if open.Action == plan.Bootstrap && p.view.Kube == nil {
		return driver.Create
	}
	return driver.Join
}

// proposeEnrollments founds the cluster only if no trace of one is anywhere. Otherwise every
// blank node joins, the spec's first server too.
func (p *proposal) proposeEnrollments(ctx context.Context) {
	blank := p.present(driver.Blank)
	hasK3s := func(o *observed) bool { return o.presence == driver.Configured }
	exists := p.view.HasAPI() || slices.ContainsFunc(p.seen, hasK3s)
	if !exists && len(servers(blank)) > 0 {
		p.proposeFounding(ctx, blank)
		return
	}
	phase := driver.Join
	if p.Founds() {
		p.CheckFounding(p.view, nil, runbook)
		phase = driver.Create
	} else if p.serversMove() {
		phase = driver.JoinLate
	}
	anyServer := slices.ContainsFunc(servers(p.seen), func(o *observed) bool { return o.presence != driver.Blank })
	if len(blank) > 0 && !anyServer && !p.view.HasAPI() {
		p.Block(plan.Blocker{
			Name: "no-server", Final: true,
			Message: "no server has K3s, but agents belong to a cluster, so none is founded",
			Hint:    "restore a snapshot with gitopsctl restore at a terminal; or wipe the agents too",
		})
	}
	if len(servers(blank)) > 0 || p.cluster.K3s.EmbeddedEtcd {
		p.proposeEtcd(ctx, phase)
	}
	for _, o := range blank {
		p.forgetFormerNode(o)
		p.Add(p.joinTask(ctx, o, phase))
	}
}

// serversMove reports whether a node could not join the servers as they are now: its kubelet
// would lead them, or its tokens or critical values differ from theirs.
func (p *proposal) serversMove() bool {
	return slices.ContainsFunc(servers(p.present(driver.Configured)), func(o *observed) bool {
		return p.runningVersion(o) != o.version || o.tokensMove() ||
			slices.ContainsFunc(keysOfBoth(o.live.settings, o.wanted.settings), func(key string) bool {
				flag, _ := k3sconf.Lookup(key)
				return flag.Critical && !slices.Equal(o.live.settings[key], o.wanted.settings[key])
			})
	})
}

// formerMembers names the blank hosts on which K3s has been up. A removal leaves no such trace, and a founding that
// was cut short has its journal open.
func (p *proposal) formerMembers() (names []string) {
	for _, o := range p.seen {
		if o.presence != driver.Blank {
			continue
		}
		s := o.survey
		joining := s.open != nil && s.open.enrolls()
		if !joining && (s.last != nil || len(s.files[s.data(clusterCA)]) > 0) {
			names = append(names, o.Name)
		}
	}
	return names
}

func (p *proposal) proposeFounding(ctx context.Context, blank []*observed) {
	p.CheckFounding(p.view, p.formerMembers(), runbook)
	for _, o := range servers(p.seen) {
		if o.presence != driver.Blank && o.State != clusters.Absent {
			p.Block(plan.Blocker{
				Name: "bootstrap", Final: true,
				Message: o.Name + " has not proved that it holds no cluster: " + o.problem,
				Hint:    "a cluster is founded only once every server can be read",
			})
		}
	}
	if token := p.cluster.K3s.Token; k3sconf.Password(token) != strings.TrimSpace(token) {
		p.Block(plan.Blocker{
			Name: "token", Final: true,
			Message: "a token of the form K10... names a certificate authority, and a new cluster has none yet",
			Hint:    "keep only the password, which follows the token's last colon",
		})
	}
	first := founderAmong(servers(blank))
	planned := p.plannedServers()
	how := enrollment{founds: p.getsEtcd(first), taints: first.labeling().Wanted.Taints}
	datastore := "SQLite"
	if how.founds {
		datastore = "embedded etcd"
	} else if first.wanted.externalDatastore() {
		datastore = "its external datastore"
	}
	task := p.enrollTask(ctx, first, plan.Bootstrap, driver.Create, func(ctx context.Context) (enrollment, error) {
		return how, errors.Join(parallel.Read(planned, func(o *observed) error {
			_, err := o.unchanged(ctx)
			return err
		})...)
	})
	task.Rank, task.Summary = -1, fmt.Sprintf("found the cluster on K3s %s with %s", first.version, datastore)
	p.Add(task)
	for _, o := range blank {
		if o != first {
			p.Add(p.joinTask(ctx, o, driver.Create))
		}
	}
}

// founderAmong picks the first server on the oldest minor, since an older etcd could not join.
func founderAmong(servers []*observed) *observed {
	return slices.MinFunc(servers, func(a, b *observed) int {
		return version.MustParse(a.version).CompareMinor(version.MustParse(b.version))
	})
}

func (p *proposal) joinTask(ctx context.Context, o *observed, phase driver.Phase) driver.Task {
	task := p.enrollTask(ctx, o, plan.Enroll, phase, func(ctx context.Context) (enrollment, error) {
		// The endpoint is no choice: its VIP or load balancer may not exist yet.
		for _, server := range servers(p.seen) {
			stays := server.State != clusters.Absent && server.presence != driver.Stranger
			if server != o && stays && server.health(ctx).Problem == "" {
				return enrollment{server: server.joinURL(), taints: o.labeling().Wanted.Taints}, nil
			}
		}
		return enrollment{}, errors.New("no server is healthy, so there is none to join")
	})
	task.Summary = "install K3s " + o.version + " and join"
	return task
}

func (p *proposal) enrollTask(
	ctx context.Context, o *observed, action plan.Action, phase driver.Phase,
	how func(context.Context) (enrollment, error),
) driver.Task {
	p.warnOfForeignFiles(o)
	task := p.taskOn(o, action)
	task.Phase = phase
	labels := o.labeling().Joining(p.redactor)
	task.Changes = slices.Concat(versionChange("", o.version), p.changes(o), labels)
	c := p.newChange(ctx, o, action, "")
	c.enroll = how
	c.attach(&task)
	return task
}

// forgetFormerNode deletes the Node of a host that was wiped. Its etcd member and its node
// password go with it; either would keep the host from joining under the same name.
func (p *proposal) forgetFormerNode(o *observed) {
	object := p.object(o)
	if object == nil {
		return
	}
	p.checkNodeIsDown(o)
	task := p.deleteNodeTask(o, "delete the Node that the host had before it was wiped")
	task.After, task.Check = task.Before, o.check
	p.Add(task)
}

// checkNodeIsDown is for a host without K3s, whose address may be a mistake.
func (p *proposal) checkNodeIsDown(o *observed) {
	if object := p.object(o); object != nil && kube.NodeReady(object) {
		p.Block(plan.Blocker{
			Name: "node-exists", Target: o.Name,
			Message: fmt.Sprintf("the host at %s has no K3s, but the Node %s is Ready", o.Address, o.kubeName),
			Hint:    "check the address; the Node of a wiped host stops being Ready within a minute",
		})
	}
}
