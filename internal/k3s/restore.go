package k3s

import (
	"context"
	"fmt"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// restoration is the plan of a restore, and what its tasks share.
//
// A host's last journal tells how far it has come: its action is "wipe" once its data lies aside, "restore" once the
// founder holds the snapshot, and "rejoin" from its start on. All journals of one restore have the same ID, which tells
// restored data from that of a server that was unreachable while the others were emptied.
type restoration struct {
	*proposal
	driver.Restore
	contents *contents
	id       string
	// servers are those that run afterwards, the founder among them, and leavers those that are only stopped.
	servers, leavers, agents []*observed
	founder                  *observed
	// loaded is true if the founder already holds the snapshot's data.
	loaded bool
	// strays are the names of the hosts that run another cluster than most servers do.
	strays []string
	staged map[*observed]*change
}

// astray reports whether a stranger is the spec's own machine, which has come to run another cluster.
func (o *observed) astray() bool {
	return o.presence == driver.Stranger && o.survey != nil &&
		identify(o.node, o.survey, nil).presence == driver.Configured
}

// ProposeRestore implements driver.RestoreProposer.
func (ob *observation) ProposeRestore(
	ctx context.Context, view driver.View, restore driver.Restore,
) (driver.Proposal, error) {
	p := &proposal{view: view, checksums: map[build]string{}}
	r := &restoration{proposal: p, Restore: restore, staged: map[*observed]*change{}}
	if r.contents = ob.openSnapshot(restore.Snapshot, &p.Proposal); r.contents == nil {
		return p.Proposal, nil
	}
	for _, o := range ob.seen {
		if o.astray() {
			r.strays = append(r.strays, o.Name)
		}
	}
	var err error
	if p.observation, err = ob.under(r.contents); err != nil {
		return driver.Proposal{}, err
	}
	if r.sortNodes(); len(r.servers) == 0 {
		r.Block(plan.Blocker{
			Name: "no-server", Final: true, Message: "no server of the spec can be reached, so none can be restored",
			Hint: "mend SSH to one, or put a blank host in the spec",
		})
		return p.Proposal, nil
	}
	r.chooseFounder()
	r.checkDatastore()
	if blocker, found := etcdGap(restore.Snapshot.Name, r.contents, version.MustParse(r.founder.version)); found {
		r.Block(blocker)
	}
	r.checkSettings()
	r.checkHosts()
	r.propose(ctx)
	return p.Proposal, nil
}

// under returns the hosts as a restore sees them: none is astray, and each is to have the snapshot's tokens.
func (ob *observation) under(c *contents) (*observation, error) {
	nodes := ob.nodes
	if c.hasFormerTokens(ob.cluster) {
		former, settings := *ob.cluster, *ob.cluster.K3s
		former.K3s, settings.Token, settings.AgentToken = &settings, c.token, c.agentToken
		rendered, err := machineconfig.Render(&former)
		if err != nil {
			return nil, fmt.Errorf("render the nodes with the snapshot's tokens: %w", err)
		}
		nodes = make([]*node, len(ob.nodes))
		for i, n := range ob.nodes {
			nodes[i] = nodeOf(&former, rendered, i, n.host)
		}
	}
	anew := &observation{Driver: ob.Driver}
	for i, o := range ob.seen {
		if o.presence == driver.Blank || o.presence == driver.Configured || o.astray() {
			o = identify(nodes[i], o.survey, nil)
			ob.compare(o)
		}
		anew.seen = append(anew.seen, o)
	}
	return anew, nil
}

func (r *restoration) sortNodes() {
	for _, o := range r.seen {
		switch {
		case o.presence != driver.Blank && o.presence != driver.Configured:
			if o.server() && o.State != clusters.Absent {
				r.Warn("%s is left out, and may still have the data from before: wipe it before it comes back", o.Name)
			}
		case o.State == clusters.Paused && o.server():
			// The engine blocks on it. It counts here so that no other blocker follows from its absence.
			r.servers = append(r.servers, o)
		case o.State == clusters.Paused:
			r.Warn("%s is paused, so its K3s is not restarted on the restored cluster", o.Name)
		case o.State == clusters.Absent:
			if o.server() && o.survey.installed {
				r.leavers = append(r.leavers, o)
			}
		case o.server():
			r.servers = append(r.servers, o)
		default:
			r.agents = append(r.agents, o)
		}
	}
}

// reached returns the action of the host's journal, if that is of this restore.
func (r *restoration) reached(o *observed) plan.Action {
	if last := o.survey.last; last != nil && last.ID == r.id {
		return last.Action
	}
	return ""
}

// holds reports whether a server has the restored data.
func (r *restoration) holds(o *observed) bool {
	return o.survey.joined() && (r.reached(o) == plan.Restore || r.reached(o) == plan.Rejoin)
}

func (r *restoration) chooseFounder() {
	named := slices.IndexFunc(r.servers, func(o *observed) bool { return o.Name == r.Founder })
	if r.founder = founderAmong(r.servers); named >= 0 {
		r.founder = r.servers[named]
	}
	// A later restore has a greater ID.
	fresh := stamp()
	switch {
	case r.Stage == driver.RestoreBegun:
		r.id = fresh
	case named >= 0 && r.founder.restoreID() != "":
		r.id = r.founder.restoreID()
	case r.Stage == driver.RestoreLoaded:
		// The founder is lost, and another server may have joined it by then.
		for _, o := range r.servers {
			r.id = max(r.id, o.restoreID())
		}
	}
	if r.id == "" {
		r.id = fresh
	}
	if i := slices.IndexFunc(r.servers, r.holds); i >= 0 && r.Stage == driver.RestoreLoaded && !r.holds(r.founder) {
		r.founder = r.servers[i]
	}
	r.loaded = r.holds(r.founder)
	unknown := slices.IndexFunc(r.servers, func(o *observed) bool { return o.survey.joined() && r.reached(o) == "" })
	if unknown >= 0 && r.Stage == driver.RestoreLoaded && !r.loaded {
		r.Block(plan.Blocker{
			Name: "datastore", Target: r.servers[unknown].Name, Final: true,
			Message: "the snapshot has been loaded before, and nothing tells whether the data on " +
				r.servers[unknown].Name + " is older or newer than that",
			Hint: "give this restore up with --abandon; then plan, or begin another",
		})
	}
}

func (o *observed) restoreID() string {
	last := o.survey.last
	if last == nil || !slices.Contains([]plan.Action{plan.Wipe, plan.Restore, plan.Rejoin}, last.Action) {
		return ""
	}
	return last.ID
}

// needsEmptying is true unless this restore has done that, and the host has got no data from elsewhere since.
func (r *restoration) needsEmptying(o *observed) bool {
	s := o.survey
	switch {
	case !s.installed:
		return false
	case r.reached(o) == "":
		return true
	case r.loaded && r.reached(o) != plan.Wipe:
		return false
	}
	// What a founder has by now is part of the snapshot, from a load that was cut short.
	return !s.stopped() || s.joined() && o != r.founder
}

// finished reports whether an earlier run has seen the node up on the restored cluster, and it still is.
func (r *restoration) finished(o *observed) bool {
	closed := r.reached(o) == plan.Rejoin && o.survey.last.Started != ""
	return r.loaded && closed && o.survey.problem() == "" && !slices.Contains(r.strays, o.Name)
}

func (r *restoration) checkHosts() {
	serverTokens, agentTokens := knownTokens(r.cluster)
	tokens := slices.Concat(serverTokens, agentTokens, []string{r.contents.agentToken})
	ours := func(token string) bool { return token != "" && slices.Contains(tokens, token) }
	for _, o := range slices.Concat(r.servers, r.leavers, r.agents) {
		s := o.survey
		sameCA := o.ca() != "" && o.ca() == r.contents.ca
		switch {
		case !s.joined() || sameCA:
		case !ours(s.config.token) && !ours(s.clusterToken()):
			r.Block(plan.Blocker{
				Name: "identity", Target: o.Name, Hint: "check its address; going ahead takes it out of its cluster",
				Message: o.Name + " has neither the spec's tokens nor the snapshot's certificate authority",
			})
		case o.ca() != "" && o.server() && r.reached(o) == "":
			r.Warn("the snapshot brings back another certificate authority than a server has now, so kubeconfigs " +
				"from its time work again, and later ones do not; the next plan makes any rotation since then anew")
		}
		if o.State != clusters.Absent {
			r.checkHost(o)
		}
	}
}

func (r *restoration) checkHost(o *observed) {
	s := o.survey
	if s.installed && s.config.server != o.wanted.server {
		r.Block(plan.Blocker{
			Name: "role", Target: o.Name, Final: true, Message: "the role of " + o.Name + " would change",
			Hint: "restore it in the role that it has, or wipe it first",
		})
	}
	// K3s would find no data in the spec's folder, and found an empty cluster.
	if dir := s.data(""); dir != path.Clean(o.wanted.settings.DataDir()) {
		r.Block(plan.Blocker{
			Name: "data-dir", Target: o.Name, Final: true, Hint: "give the spec the host's data-dir",
			Message: fmt.Sprintf("%s keeps its data in %s, which is not the spec's folder", o.Name, dir),
		})
	}
	if !s.installed {
		r.checkNodeIsDown(o)
		r.checkAddresses(o)
	}
	r.warnOfForeignFiles(o)
	r.checkOverrides(o)
	r.checkBrokenFiles(o, o.wanted)
}

func (r *restoration) propose(ctx context.Context) {
	others := slices.DeleteFunc(slices.Clone(r.servers), func(o *observed) bool { return o == r.founder })
	starting := slices.DeleteFunc(append([]*observed{r.founder}, others...), r.finished)
	emptied := slices.DeleteFunc(slices.Concat(r.leavers, others, []*observed{r.founder}), func(o *observed) bool {
		return !r.needsEmptying(o)
	})
	for _, o := range starting {
		r.Add(r.uploadTask(ctx, o))
	}
	for _, o := range emptied {
		r.Add(r.stopTask(o))
	}
	for _, o := range emptied {
		if o.survey.hasEtcd() || o.survey.hasSQLite() {
			r.Add(r.salvageTask(o))
		}
	}
	for _, o := range emptied {
		r.Add(r.wipeTask(o))
	}
	for _, o := range starting {
		if o == r.founder {
			r.Add(r.restoreTask())
		} else {
			r.Add(r.rejoinTask(o))
		}
	}
	for _, o := range r.agents {
		if !r.finished(o) {
			r.Add(r.agentTask(ctx, o))
		}
	}
	if !r.loaded {
		// Until then the snapshot waits on the founder, in the clear.
		last := slices.IndexFunc(r.Tasks, func(t driver.Task) bool { return t.Action == plan.Restore })
		for i := range last + 1 {
			r.Tasks[i].Check, r.Tasks[i].Run = r.tidily(r.Tasks[i].Check), r.tidily(r.Tasks[i].Run)
		}
	}
}

// goneNodes are those in the snapshot that no machine stands behind any more, or that would keep theirs from joining.
// Any other stays, with its labels and with the pod range that its running containers have.
func (r *restoration) goneNodes() (names []string) {
	for _, object := range r.contents.nodes {
		if r.isGone(object) {
			names = append(names, object.Name)
		}
	}
	slices.Sort(names)
	return names
}

func (r *restoration) isGone(object *corev1.Node) bool {
	i := slices.IndexFunc(r.seen, func(o *observed) bool { return o.kubeName == object.Name })
	if i < 0 {
		// An agent that no spec has named may be someone else's, and alive.
		origin := r.Snapshot.Origin
		named := func(n datastore.Node) bool { return n.Name == object.Name }
		return isServerNode(object) || origin != nil && slices.ContainsFunc(origin.Nodes, named)
	}
	switch o := r.seen[i]; {
	case o == r.founder:
		return false
	case slices.Contains(r.servers, o):
		return object.Annotations[leaveAnnotation] != "" || object.DeletionTimestamp != nil
	case isServerNode(object):
		// It would count as a member of etcd.
		return true
	default:
		// An agent that still runs gets a removal of its own.
		return o.State == clusters.Absent && o.presence != driver.Configured
	}
}
