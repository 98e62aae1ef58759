package k3s

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// observed is a node as a plan sees it.
type observed struct {
	*node
	presence driver.Presence
	// survey is nil if the host could not be read, and problem then says why.
	survey  *survey
	problem string
	// hint is the way forward from a problem with SSH keys.
	hint string
	// twin is true for a stranger that TLS cannot tell from the cluster's own servers.
	twin bool

	// These are set by compare.
	live, wanted             config
	differs                  bool
	liveDigest, wantedDigest string
}

type observation struct {
	*Driver
	seen []*observed
}

// Observe implements driver.Distribution.
func (d *Driver) Observe(ctx context.Context) (driver.Observation, error) {
	seen := d.observe(ctx, d.nodes)
	for _, o := range seen {
		d.compare(o)
	}
	return &observation{Driver: d, seen: seen}, context.Cause(ctx)
}

func (d *Driver) observe(ctx context.Context, nodes []*node) []*observed {
	seen := parallel.Read(nodes, func(n *node) *observed {
		s, err := n.readShared(ctx)
		return identify(n, s, err)
	})
	ours := commonCA(seen)
	for _, o := range seen {
		if ca := bundleOf(o.ca()); ca != nil && ours != nil && !ca.overlaps(ours) {
			o.presence, o.problem = driver.Stranger, "it belongs to a K3s cluster with another certificate authority"
		}
	}
	cluster := commonCluster(seen)
	for _, o := range seen {
		if uid := o.cluster().UID; uid != "" && uid != cluster.UID {
			o.presence, o.twin = driver.Stranger, true
			o.problem = fmt.Sprintf("it runs a second cluster with the same certificate authority; to have it join "+
				"again, disable and stop %s there, and move %s aside", o.survey.unit, o.survey.data("server/db"))
		}
	}
	return seen
}

// identify says what answered at a node's address.
func identify(n *node, s *survey, err error) *observed {
	if err == nil {
		err = s.unmanageable()
	}
	o := &observed{node: n, survey: s, presence: driver.Configured}
	switch {
	case errors.Is(err, host.ErrWrongKey):
		o.presence, o.problem = driver.Stranger, briefly(err)
		o.hint = "correct the node's address; only if the host was installed anew, check its new key there, " +
			"and put that in ssh.hostKey or known_hosts"
	case errors.As(err, new(*host.LoginError)):
		o.presence, o.problem = driver.Unreachable, briefly(err)
		o.hint = "the node may be well: check our key (GITOPSCTL_SSH_KEY or ssh-agent), ssh.user and ssh.hostKey"
	case err != nil:
		o.presence, o.problem = driver.Unreachable, briefly(err)
	case s.blank():
		o.presence, o.problem = driver.Blank, "K3s is not installed"
	case s.name() != n.kubeName && s.config.readable():
		o.presence, o.problem = driver.Stranger, fmt.Sprintf("its K3s is the node %q", s.name())
	}
	return o
}

// briefly leaves out of a failed connection the address, which stands beside a node's problem anyway.
func briefly(err error) string {
	if login, ok := errors.AsType[*host.LoginError](err); ok {
		return login.Error()
	}
	// What is wrapped has happened on the way, as at a jump host.
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" && dial.Error() == err.Error() {
		return strings.TrimPrefix(dial.Err.Error(), "connect: ")
	}
	return err.Error()
}

// server goes by what the host runs as, and by the spec only where there is no K3s to ask.
func (o *observed) server() bool {
	if o.presence == driver.Configured {
		return o.survey.config.server
	}
	return o.Role == clusters.ControlPlane
}

func (o *observed) ca() string {
	if o.presence != driver.Configured {
		return ""
	}
	return strings.TrimSpace(string(o.survey.files[o.survey.data(clusterCA)]))
}

// commonCA picks the cluster that most servers are in. A wiped server that has founded one of
// its own is thus a stranger, and its kubeconfig is never used. During a rotation nodes have different
// bundles, and any two of those share an authority.
func commonCA(seen []*observed) (common bundle) {
	var bundles []bundle
	// A founder is likelier to have strayed than a joiner, so a tie goes to the later server.
	for _, o := range slices.Backward(seen) {
		if ca := bundleOf(o.ca()); ca != nil && o.server() {
			bundles = append(bundles, ca)
		}
	}
	most := 0
	for _, ca := range bundles {
		votes := slices.DeleteFunc(slices.Clone(bundles), func(other bundle) bool { return !other.overlaps(ca) })
		if len(votes) > most {
			common, most = ca, len(votes)
		}
	}
	return common
}

func (o *observed) cluster() host.Cluster {
	if o.presence != driver.Configured {
		return host.Cluster{}
	}
	return o.survey.cluster
}

// commonCluster picks the one that most servers are in, and of two such the older. A founder that starts without its
// data makes a new one, and keeps the certificate authority.
func commonCluster(seen []*observed) (common host.Cluster) {
	votes := map[string]int{}
	for _, o := range seen {
		if c := o.cluster(); c.UID != "" {
			votes[c.UID]++
			if lead := votes[c.UID] - votes[common.UID]; lead > 0 || lead == 0 && c.Founded.Before(common.Founded) {
				common = c
			}
		}
	}
	return common
}

// compare finds what differs on a host that is ours, or blank.
func (d *Driver) compare(o *observed) {
	if o.presence != driver.Blank && o.presence != driver.Configured {
		return
	}
	s, version := o.survey, o.version
	files := o.wantedFiles(s, cmp.Or(s.config.binary, s.binaryTarget()))
	o.wanted = parseConfig(files, s.unit)
	o.liveDigest, o.wantedDigest = s.digest(), s.own(files).digest(version)
	if o.presence == driver.Blank {
		o.live = config{server: o.wanted.server}
		return
	}
	o.live = excuse(s.config, o.wanted, s.facts.Hostname, d.cluster, o.Node)
	if o.live.server {
		// A first server may have made up its own token.
		o.live.token = cmp.Or(o.live.token, s.clusterToken())
	}
	o.differs = len(configChanges(o.live, o.wanted, nil)) > 0
	if !o.differs && s.facts.Version == version {
		o.wantedDigest = o.liveDigest
	}
}

// changes are for a proposal to ask for. While hosts are observed, the cluster's retired secrets are not known yet.
func (p *proposal) changes(o *observed) []plan.Change {
	return configChanges(o.live, o.wanted, p.redactor)
}

func (s *survey) digest() string { return s.own(s.files).digest(s.facts.Version) }

// Nodes implements driver.Observation.
func (ob *observation) Nodes() []driver.NodeState {
	states := make([]driver.NodeState, len(ob.seen))
	for i, o := range ob.seen {
		state := driver.NodeState{
			Name: o.Name, Presence: o.presence, KubeName: o.kubeName,
			Health: driver.Health{Problem: o.problem, Reachable: o.survey != nil}, Hint: o.hint,
			Live: o.liveDigest, Wanted: o.wantedDigest, Piecemeal: true,
		}
		if o.presence == driver.Configured {
			state.Health, state.Version = healthOf(o.survey, o.survey.status), o.survey.facts.Version
			state.Health.Problem, state.CertificateExpiry = o.survey.problem(), o.survey.earliestLeaf().end
			state.ControlPlane = o.server()
			if o.survey.digestBeforeTokens() != "" {
				// All servers get their tokens in the step of the first, and only that one has the engine's mark.
				state.FormerLive = o.survey.digestBeforeTokens
			}
		}
		states[i] = state
	}
	return states
}
