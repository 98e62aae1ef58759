package talos

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

const (
	rotationBlocker   = "rotation"
	previousCABlocker = "previous-ca"
)

// checkRotation adds the blockers of a plan whose nodes have secrets that are not the spec's.
// Those on a node that would miss a phase name no target, so that --node does not leave them out.
func (p *planner) checkRotation(rotates bool) {
	p.checkPreviousCA()
	p.checkReverted()
	p.checkKeptCAs(rotates)
	if !rotates {
		return
	}
	begun := slices.ContainsFunc(p.running(), p.interrupted) || p.isMidway()
	for _, r := range p.readings {
		switch object := p.view.Nodes[r.kubeName()]; {
		case r.State == clusters.Paused:
			p.forbid(nil, rotationBlocker,
				r.Name+" is paused, and a node that misses a phase of a rotation is locked out",
				"set its state to present, or to absent")
		case r.State == clusters.Absent || r.state.Presence == driver.Blank:
		case r.state.Presence != driver.Configured:
			p.forbid(nil, rotationBlocker,
				r.Name+" cannot be read, and a node that misses a phase of a rotation is locked out",
				"mend it, or set its state to absent")
		case !begun && (r.state.Health.Problem != "" || object != nil && !kube.NodeReady(object)):
			p.block(nil, rotationBlocker, r.Name+" is not healthy, and a rotation begins only on a healthy cluster",
				"mend it; if that takes a commit, revert the rotation until then")
		}
	}
}

// held lists, for each secret, what a config has of it: the one in use first.
func (r *rotation) held(c *config) map[*succession][]string {
	talos, kubernetes := r.talosCA.on(c), r.kubernetesCA.on(c)
	return map[*succession][]string{
		&r.talosCA.succession:      slices.Insert(talos.Accepted, 0, talos.Certificate),
		&r.kubernetesCA.succession: slices.Insert(kubernetes.Accepted, 0, kubernetes.Certificate),
		&r.trustdToken:             {c.text(talosdoc.TrustdToken)},
		&r.bootstrapToken:          {c.text(talosdoc.BootstrapToken)},
	}
}

// mixed names the secrets of which the nodes hold the spec's, and also one of another kind that their spec lacks.
func (p *planner) mixed(other func(secret *succession, value string) bool) (names []string) {
	current, others := map[string]bool{}, map[string]bool{}
	for _, r := range p.running() {
		wanted := p.held(r.wanted)
		for secret, values := range p.held(r.stored.active) {
			for _, value := range values {
				current[secret.name] = current[secret.name] || value == secret.current
				if other(secret, value) && !slices.Contains(wanted[secret], value) {
					others[secret.name] = true
				}
			}
		}
	}
	for name := range current {
		if current[name] && others[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (p *planner) isMidway() bool { return len(p.mixed((*succession).replaces)) > 0 }

// checkReverted says what has probably happened when the nodes hold a secret beside the spec's that the file does not
// know. Each such node has a blocker of its own, whose name this one shares.
func (p *planner) checkReverted() {
	if p.view.Offline {
		return
	}
	for _, secret := range p.mixed(func(secret *succession, value string) bool { return !secret.knows(value) }) {
		name := "token"
		if strings.HasSuffix(secret, "CA") {
			name = "ca"
		}
		if plan.HasBlocker(p.Blockers, name) {
			p.block(nil, name, "the nodes hold the spec's "+secret+" and one that the secrets file does not know, "+
				"as after the revert of a rotation that had begun",
				"bring the rotation's commit back, and apply it: a rotation that has begun only goes forwards")
		}
	}
}

// checkKeptCAs keeps a commit from undoing a rotation unnoticed: an old CA's certificate is public, and no step would
// show that it stays.
func (p *planner) checkKeptCAs(rotates bool) {
	for _, ca := range []authority{p.talosCA, p.kubernetesCA} {
		message := "the spec's acceptedCAs name a previous " + ca.name + ", so its certificates go on working"
		switch {
		case len(ca.kept) == 0:
		case rotates:
			p.block(nil, "ca", message, "take it out of acceptedCAs")
		default:
			p.Warn("%s", message)
		}
	}
}

// checkPreviousCA stops the new secrets from going to a machine that only a previous Talos CA vouches for, after its
// rotation, and also during a later one. No node drops a CA while another still has a certificate from it.
func (p *planner) checkPreviousCA() {
	ca, running := p.talosCA, p.running()
	if len(ca.previous) == 0 || p.view.Offline {
		return
	}
	for _, r := range p.staying() {
		if r.caAge == 0 {
			continue
		}
		own := spelt(p.credentials.talos.previous[r.caAge-1].Crt)
		dropped := slices.ContainsFunc(running, func(other *reading) bool {
			return other.caAge < r.caAge && !ca.on(other.stored.active).Trusts(own)
		})
		wasThrough := p.view.Record.Nodes[r.Name] == p.view.Key(r.state.Wanted) && len(ca.kept) == 0
		if dropped || wasThrough || ca.isThrough(r.stored.active) {
			p.block(r, previousCABlocker,
				fmt.Sprintf("the machine at %s has only a previous Talos CA, although that rotation is through: "+
					"it may be whoever took the CA, and not %s", r.address(), r.Name),
				"see at its console that it is yours; going ahead sends it the new secrets")
		}
	}
}

// checkRebootedTokens keeps a worker up whose machine token no control plane takes any more.
func (p *planner) checkRebootedTokens() {
	for _, worker := range p.running() {
		token := worker.machineToken()
		takes := func(r *reading) bool { return r.controlPlane() && r.machineToken() == token }
		if slices.Contains(p.view.Reboot, worker.Name) && p.trustdToken.replaces(token) &&
			!slices.ContainsFunc(p.running(), takes) {
			p.block(worker, rotationBlocker,
				"no control plane takes the machine token of "+worker.Name+", so it would boot without its Talos API",
				"apply the spec first, which finishes the rotation")
		}
	}
}

// checkRestoreInRotation lets a restore run in any phase, since nodes keep their secrets through it. But a blank
// machine would get the spec's.
func (p *planner) checkRestoreInRotation() {
	p.checkPreviousCA()
	enrolls := slices.ContainsFunc(p.readings, func(r *reading) bool {
		return r.State == clusters.Present && r.state.Presence == driver.Blank
	})
	for _, r := range p.staying() {
		for secret, values := range p.held(r.stored.active) {
			if enrolls && secret.replaces(values[0]) {
				p.forbid(nil, rotationBlocker,
					"a blank machine would get new secrets that the other nodes have yet to be rotated to",
					"if the rotation has not begun, restore from the commit before it; "+
						"else restore with the blank machines left out of the spec, and add them afterwards")
			}
		}
	}
}
