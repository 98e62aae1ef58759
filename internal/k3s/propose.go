package k3s

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// proposal is one plan in the making.
type proposal struct {
	*observation
	driver.Proposal
	view      driver.View
	checksums map[build]string
	// removedAPIs holds the answer for each minor that a server's upgrade has asked about.
	removedAPIs map[int][]plan.Loss
	// rotatesTokens is true if the plan's first steps give the datastore the spec's tokens.
	rotatesTokens bool
}

// Propose implements driver.Observation.
func (ob *observation) Propose(ctx context.Context, view driver.View) (driver.Proposal, error) {
	p := &proposal{observation: ob, view: view, checksums: map[build]string{}, removedAPIs: map[int][]plan.Loss{}}
	p.CertificateExpiry = ob.certificateExpiry()
	if len(view.Reboot) > 0 {
		p.proposeReboots()
		err := p.checkAsTheyAre(ctx)
		return p.Proposal, err
	}
	if p.proposeRevival() {
		err := p.checkAsTheyAre(ctx)
		return p.Proposal, err
	}
	r := p.findRotation()
	if r != nil && p.proposeRescue(r) {
		return p.Proposal, nil
	}
	p.warnOfUpdaters()
	p.WarnOfHeldNodes(p.cluster)
	p.proposeRemovals()
	if r != nil {
		p.proposeRotation(r)
	}
	for _, o := range p.present(driver.Configured) {
		p.warnOfForeignFiles(o)
		if err := p.proposeChange(ctx, o); err != nil {
			return driver.Proposal{}, err
		}
	}
	p.checkSkew()
	p.proposeEnrollments(ctx)
	err := errors.Join(p.checkConfigs(ctx), p.checkUpgradePlans(ctx), p.protectGatewayCRDs(ctx))
	return p.Proposal, err
}

// present returns the nodes that should be in the cluster, and are in the given condition.
func (ob *observation) present(presence driver.Presence) []*observed {
	return slices.DeleteFunc(slices.Clone(ob.seen), func(o *observed) bool {
		return o.State != clusters.Present || o.presence != presence
	})
}

func (p *proposal) object(o *observed) *corev1.Node { return p.view.Nodes[o.kubeName] }

// taskOn starts a task. Its rank keeps agents behind servers even where they are unhealthy,
// since a kubelet must never lead its API server.
func (p *proposal) taskOn(o *observed, action plan.Action) driver.Task {
	task := driver.NodeTask(action, o.Name)
	task.Before, task.After = o.liveDigest, o.wantedDigest
	if traits := task.Traits(); !o.server() && (traits.Upgrades || traits.Joins) {
		task.Rank = 1
	}
	// Pods on a node that is down cannot stop, so its drain would never end.
	task.Drain = task.Drain && o.presence == driver.Configured && o.survey.problem() == ""
	return task
}

// proposeChange plans at most one task for a node that has K3s.
func (p *proposal) proposeChange(ctx context.Context, o *observed) error {
	s, wanted := o.survey, o.version
	labels, err := o.labeling().Compare(p.object(o), p.redactor)
	if err != nil {
		return err
	}
	if s.joined() {
		p.checkChange(o)
	}
	running := p.runningVersion(o)
	why, behindOurBack := p.pendingRestart(o)
	leaf, due := p.dueLeaf(o)
	var task driver.Task
	switch {
	case o.differs || s.facts.Version != wanted || running != wanted || why != "":
		task = p.restartTask(ctx, o, running, why)
		task.Drift = behindOurBack && len(task.Changes) == 0
	case s.open != nil:
		task = p.finishTask(o, s.open)
	case p.wasSettling(o):
		task = p.finishTask(o, s.last)
	case due:
		task = p.renewalTask(o, leaf)
	case len(labels.Changes) > 0:
		task = p.taskOn(o, plan.Label)
		task.Run = func(ctx context.Context, run driver.Run) error { return o.labeling().Apply(ctx, run, o.kubeName) }
	default:
		return nil
	}
	task.Changes, task.Losses = append(task.Changes, labels.Changes...), append(task.Losses, labels.Losses...)
	task.Drift = task.Drift || labels.Drift
	p.Add(task)
	return nil
}

func (p *proposal) restartTask(ctx context.Context, o *observed, running, why string) driver.Task {
	s, wanted := o.survey, o.version
	task := p.taskOn(o, plan.Configure)
	task.Disrupts = true
	switch {
	case s.open != nil && s.open.enrolls() && !s.joined():
		task = p.taskOn(o, s.open.Action)
		task.Phase, task.Summary = p.enrollmentPhase(s.open), "start K3s again, since it has not joined yet"
	case running != wanted && running != "":
		task = p.taskOn(o, plan.Upgrade)
		task.Summary, task.Changes = fmt.Sprintf("K3s %s to %s", running, wanted), versionChange(running, wanted)
		task.Snapshot = o.wanted.server && !o.wanted.externalDatastore()
		task.Minor = driver.MinorOf(running, wanted, o.server())
		p.judgeUpgrade(ctx, o, running, &task)
	case s.facts.Version != wanted:
		task.Changes = versionChange(s.facts.Version, wanted)
	case !o.differs:
		task = p.taskOn(o, plan.Restart)
		task.Summary = "restart K3s, since " + why
	}
	task.Restart, task.Changes = true, append(task.Changes, p.changes(o)...)
	p.newChange(ctx, o, task.Action, running).attach(&task)
	return task
}

// wasSettling reports whether a run ended after K3s had come up on a step's files, and before it had stayed up.
func (p *proposal) wasSettling(o *observed) bool {
	mark, last := p.view.Marks[o.kubeName], o.survey.last
	return last != nil && !last.enrolls() && mark.Boot == last.Boot && last.Config == o.survey.config.digest("")
}

// finishTask sees a step through whose restart a killed run had already sent.
func (p *proposal) finishTask(o *observed, open *journal) driver.Task {
	task := driver.FinishTask(o.Name, open.Action)
	task.Before, task.After = o.liveDigest, o.wantedDigest
	if open.enrolls() {
		task.Phase = p.enrollmentPhase(open)
	}
	if open.Action == plan.Bootstrap && p.view.Kube == nil {
		// Without the API there is no Lease, and the add-ons must know that the cluster is new.
		task.Action = plan.Bootstrap
	}
	c := &change{Driver: p.Driver, seen: o, peers: p.seen, journal: open}
	task.Done, task.Complete, task.Undo = c.done, c.complete, c.undo
	return task
}
