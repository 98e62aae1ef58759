package talos

import (
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// The rotations of one plan, by their first ranks. The Talos CA leads, so that no other new secret lands on a node that
// an old talosconfig opens. The tokens precede the Kubernetes CA, so that the old one gets nobody a new certificate.
const (
	// begunTokensRank is for tokens that differ among the nodes. A worker needs its own to follow a new Talos CA.
	begunTokensRank  = 0
	talosCARank      = 10
	tokensRank       = 20
	kubernetesCARank = 30
)

// The ranks within a CA's rotation. Control planes and workers never share one, since the engine puts a node that is
// broken or marked ahead of its rank.
const (
	trustOnControlPlanes = iota
	trustOnWorkers
	issueOnControlPlanes
	restartPods
	issueOnWorkers
	dropFirst
	dropLast
)

// rotate adds what is left of each rotation on the node, before any other change.
func (r *route) rotate() error {
	// These belong to the node's ordinary steps.
	sealed := r.sealed
	r.sealed = nil
	defer func() { r.sealed = sealed }()

	steps := []func() error{
		func() error { return r.rotateCA(r.talosCA, talosCARank) },
		r.rotateTokens,
		func() error { return r.rotateCA(r.kubernetesCA, kubernetesCARank) },
	}
	if r.firstTokensRank() == begunTokensRank {
		steps[0], steps[1] = steps[1], steps[0]
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (r *route) rotateCA(ca authority, firstRank int) error {
	if len(ca.previous) == 0 {
		return nil
	}
	n, now, own := r.reading, ca.on(r.at.config), ca.on(r.reading.wanted).Accepted
	if !ca.knows(now.Certificate) {
		return nil
	}
	trustRank, issueRank, dropRank := trustOnWorkers, issueOnWorkers, dropLast
	if n.controlPlane() {
		trustRank, issueRank = trustOnControlPlanes, issueOnControlPlanes
	}
	// A worker takes its Talos clients' CAs from a control plane, so those drop first. But a kubelet keeps its old
	// certificate until its own node drops the CA, and an API server that was ahead of it would turn it away.
	ofKubernetes := ca.path == talosdoc.KubernetesCA
	if n.controlPlane() != ofKubernetes {
		dropRank = dropFirst
	}
	step := func(rank int, summary string, adapt func(*driver.Task)) error {
		return r.takeRotation(r.at.config.documents.WithAuthority(ca.path, now), firstRank+rank, summary,
			func(task *driver.Task) {
				task.Disrupts = task.Disrupts || ofKubernetes && n.controlPlane()
				task.Done = both(task.Done, n.proves(ca, now))
				adapt(task)
			})
	}

	if !now.Trusts(ca.current) {
		now.Accepted = append(now.Accepted, ca.current)
		if err := step(trustRank, "trust the new "+ca.name+" beside the old", func(*driver.Task) {}); err != nil {
			return err
		}
	}
	if now.Certificate != ca.current {
		now = ca.issuedFrom(now, own)
		if err := step(issueRank, "issue from the new "+ca.name, func(*driver.Task) {}); err != nil {
			return err
		}
	}
	dropped := func(old string) bool { return ca.replaces(old) && !slices.Contains(own, old) }
	if !slices.ContainsFunc(now.Accepted, dropped) {
		return nil
	}
	now.Accepted = orderedAs(own, slices.DeleteFunc(slices.Clone(now.Accepted), dropped))
	return step(dropRank, "drop the old "+ca.name, func(task *driver.Task) { r.guardDrop(ca, task) })
}

// issuedFrom makes the spec's CA the issuing one, and goes on accepting all others. own are the spec's acceptedCAs.
func (a authority) issuedFrom(now talosdoc.Authority, own []string) talosdoc.Authority {
	next := talosdoc.Authority{Certificate: a.current}
	if now.Key != "" {
		next.Key = a.key
	}
	next.Accepted = slices.DeleteFunc(slices.Clone(now.Accepted), func(ca string) bool {
		return ca == a.current && !slices.Contains(own, ca)
	})
	if !slices.Contains(next.Accepted, now.Certificate) {
		next.Accepted = append(next.Accepted, now.Certificate)
	}
	next.Accepted = orderedAs(own, next.Accepted)
	return next
}

// orderedAs returns the spec's list if it has the same items, so that their order is left as no change.
func orderedAs(own, accepted []string) []string {
	if slices.Equal(slices.Sorted(slices.Values(own)), slices.Sorted(slices.Values(accepted))) {
		return slices.Clone(own)
	}
	return accepted
}

// takeRotation adds one step of a rotation. Its change is the one that the guards on secrets refuse.
func (r *route) takeRotation(documents talosdoc.Config, rank int, summary string, adapt func(*driver.Task)) error {
	n := r.reading
	to, err := configWith(documents)
	if err != nil {
		return err
	}
	if to.digest == n.wanted.digest {
		to = n.wanted
	}
	return r.take(leg{action: plan.Rotate, to: condition{to, r.at.release}, adapt: func(task *driver.Task) {
		task.Rank, task.Summary = rank, summary
		adapt(task)
		task.Prepare = inOrder(r.awaitInterrupted(n), task.Prepare)
	}})
}

// awaitInterrupted waits for what a killed run has set going on other nodes. Their configs are a step further, so they
// have no task in this phase, and the phase has not ended on them.
func (p *planner) awaitInterrupted(own *reading) driver.Stage {
	return func(ctx context.Context, run driver.Run) error {
		for _, r := range p.running() {
			if r == own || !p.interrupted(r) || r.state.Health.Problem != "" && own.state.Health.Problem != "" {
				continue
			}
			if err := run.Await(ctx, p.cluster.Rollout.NodeTimeout, r.settled); err != nil {
				return err
			}
		}
		return nil
	}
}

func (p *planner) interrupted(r *reading) bool {
	return p.view.Marks[r.kubeName()].Action == string(plan.Rotate)
}

var lostWithCA = map[talosdoc.Path]plan.Loss{
	talosdoc.TalosCA: {
		Kind: plan.LostCredential, Target: "the old Talos CA",
		Why: `every talosconfig from it stops working; "gitopsctl talosconfig" signs a new one`,
	},
	talosdoc.KubernetesCA: {
		Kind: plan.LostCredential, Target: "the old Kubernetes CA",
		Why: `every kubeconfig and certificate from it stops working; "gitopsctl kubeconfig" signs a new one`,
	},
}

// guardDrop has a task drop a CA only once the new one has let us in everywhere.
func (r *route) guardDrop(ca authority, task *driver.Task) {
	n, timeout := r.reading, r.cluster.Rollout.NodeTimeout
	if n.controlPlane() {
		task.Losses = append(task.Losses, lostWithCA[ca.path])
	}
	task.Prepare = inOrder(r.proveEverywhere(ca), task.Prepare)
	if ca.path == talosdoc.KubernetesCA {
		// The kubelet loses its certificate, and gets a new one with its token.
		token := r.at.config.text(talosdoc.BootstrapToken)
		task.Prepare = inOrder(waitFor(timeout, r.awaitedTokenSecret(token)), task.Prepare)
		task.Done = n.andHeartbeat(task.Done, r.view.Nodes[n.kubeName()] != nil)
	}
}

// completeRotation adds the steps that are on no node, and the blockers. It follows all tasks on nodes.
func (p *planner) completeRotation(ctx context.Context) error {
	onNodes := p.Has(func(t driver.Task) bool { return t.Action == plan.Rotate })
	p.checkRotation(onNodes)
	p.restartSystemPods()
	if err := p.deleteOldTokens(ctx); err != nil || !onNodes {
		return err
	}
	p.RemoveBeforeRotating()
	p.Warn(`keep "previous" in the secrets file until this is applied; "gitopsctl secrets edit" may then delete it, ` +
		"since no snapshot needs it")
	return nil
}

// restartSystemPods follows the API servers' move to a new CA. It is left out once a node has dropped the old one,
// which none does before it.
func (p *planner) restartSystemPods() {
	ca, staying := p.kubernetesCA, p.staying()
	inRanks := func(first, last int) bool {
		return p.Has(func(t driver.Task) bool {
			return t.Action == plan.Rotate && t.Rank >= kubernetesCARank+first && t.Rank <= kubernetesCARank+last
		})
	}
	someIsThrough := slices.ContainsFunc(staying, func(r *reading) bool { return ca.isThrough(r.stored.active) })
	if !inRanks(issueOnControlPlanes, issueOnControlPlanes) && (someIsThrough || !inRanks(issueOnWorkers, dropLast)) {
		return
	}
	p.Warn("every kubeconfig from before stops working once the control planes issue from the new Kubernetes CA, " +
		"and so does each running pod that calls the API: this plan restarts the cluster's own, and you the others")
	if p.view.HasAPI() {
		task := driver.SystemPodsTask(ca.pem(), p.cluster.Rollout.NodeTimeout)
		task.Rank = kubernetesCARank + restartPods
		p.Add(task)
	}
}

// staying returns the running nodes that a plan may change.
func (p *planner) staying() []*reading {
	return slices.DeleteFunc(p.running(), func(r *reading) bool { return r.State != clusters.Present })
}
