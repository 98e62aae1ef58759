package talos

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// planner turns one observation into a proposal.
type planner struct {
	*observation
	view driver.View
	driver.Proposal
	// kubernetes is the move between Kubernetes versions that the spec asks for, if any.
	kubernetes kubernetesMove
	// movesManifests is true once a task changes what Talos makes its own manifests from.
	movesManifests bool
	// etcdViews is nil until viewsOfEtcd has asked.
	etcdViews []etcdView
	// stale lists the control planes whose etcd gives a former address.
	stale []*reading
	// foundersInstall is what the bootstrap records of the enrollments around it.
	foundersInstall map[string]string
	// proved is true for a CA, by its path, once this plan's run has got in with it everywhere.
	proved sync.Map
}

// Propose implements driver.Proposer.
func (o *observation) Propose(ctx context.Context, view driver.View) (driver.Proposal, error) {
	p := &planner{observation: o, view: view, foundersInstall: map[string]string{}}
	if !view.Offline {
		p.CertificateExpiry = o.credentials.expiry()
	}
	if len(view.Reboot) > 0 {
		p.reboots()
		p.checkRebootedTokens()
		return p.Proposal, nil
	}

	p.Finish = p.resumeChanges(ctx)
	p.mendEtcd(ctx)
	p.planKubernetesMove(ctx)
	for _, r := range p.readings {
		switch {
		case r.State == clusters.Absent:
			p.remove(r)
		case r.State == clusters.Present && r.state.Presence == driver.Configured:
			if err := p.reconcile(ctx, r); err != nil {
				return p.Proposal, fmt.Errorf("compare %s: %w", r.Name, err)
			}
			p.checkRenumbering(r)
		}
	}
	p.enrollments(ctx)
	for _, r := range p.running() {
		p.checkEtcdVersion(ctx, r)
	}
	for _, r := range p.joiningControlPlanes() {
		p.checkJoiningEtcd(ctx, r)
	}
	if err := p.completeRotation(ctx); err != nil {
		return p.Proposal, err
	}
	p.checkSpread()
	p.WarnOfHeldNodes(p.cluster)
	if err := p.checkFirewalls(ctx); err != nil {
		return p.Proposal, err
	}
	p.checkKubePrism()
	p.checkMembership()
	if err := p.labels(); err != nil {
		return p.Proposal, err
	}
	err := p.systemManifests(ctx)
	return p.Proposal, err
}

// block adds a blocker that a person can lift. r is nil for one on the whole cluster.
func (p *planner) block(r *reading, name, message, hint string) {
	p.addBlocker(r, plan.Blocker{Name: name, Message: message, Hint: hint})
}

// forbid adds a blocker that nobody can lift.
func (p *planner) forbid(r *reading, name, message, hint string) {
	p.addBlocker(r, plan.Blocker{Name: name, Message: message, Hint: hint, Final: true})
}

func (p *planner) addBlocker(r *reading, blocker plan.Blocker) {
	if r != nil {
		blocker.Target = r.Name
	}
	p.Block(blocker)
}

// running returns the nodes that are ours and are to stay.
func (p *planner) running() []*reading {
	return slices.DeleteFunc(slices.Clone(p.readings), func(r *reading) bool {
		return r.State == clusters.Absent || r.state.Presence != driver.Configured
	})
}

func (p *planner) member(name string) (driver.Member, bool) {
	i := slices.IndexFunc(p.view.Members, func(m driver.Member) bool { return m.Node == name })
	if i < 0 {
		return driver.Member{}, false
	}
	return p.view.Members[i], true
}
