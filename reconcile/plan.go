package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/spec"
)

// draft is a plan together with the means to carry it out: Tasks[i] does plan.Steps[i].
type draft struct {
	*survey
	driver.Proposal
	cluster *clusters.Cluster
	request Request
	plan    *Plan
	// rekeys is true while a change of SOPS recipients waits to be accepted.
	rekeys bool
	// revives is true when the plan's only step awaits the Kubernetes API, or brings it back.
	revives bool
	// restore is nil unless the plan is that of a restore.
	restore *restoration
}

// Plan reads the cluster and says what Apply would do. It changes nothing.
// A node that cannot be read is a blocker in the plan, not an error.
func (r *Reconciler) Plan(ctx context.Context, request Request) (*Plan, error) {
	d, err := r.draft(ctx, request)
	if err != nil {
		return nil, r.redactor.Error(err)
	}
	return d.plan, nil
}

// draft plans against the live cluster, and adds what only a plan that can be applied has.
func (r *Reconciler) draft(ctx context.Context, request Request) (d *draft, err error) {
	if err := errors.Join(CheckAllow(request.Allow), r.checkNodeNames(request)); err != nil {
		return nil, err
	}
	err = parallel.Try(func() error {
		s, err := r.survey(ctx, request)
		switch {
		case err != nil:
		case request.Restore != nil:
			d, err = r.restoreDraft(ctx, s, request)
		default:
			d, err = newDraft(ctx, r.cluster, s, r.addOns, request)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	d.warnOfSpec(r.warnings)
	d.warnOfKured(ctx)
	d.warnOfMaskedValues()
	d.checkSnapshotStore(r.options)
	d.liftBlockers()
	if slices.ContainsFunc(d.plan.Steps, func(s plan.Step) bool { return s.Window }) {
		d.plan.NotBefore = nextOpening(r.cluster.Rollout.Windows, time.Now())
	}
	d.plan.ID = r.planID(d)
	d.publish(r.redactor)
	return d, nil
}

func emptyDraft(cluster *clusters.Cluster, s *survey, request Request) *draft {
	record := s.view.Record
	return &draft{survey: s, cluster: cluster, request: request, plan: &Plan{
		Name:            cluster.Folder,
		Revision:        request.Revision,
		Steps:           []plan.Step{},
		Paused:          record.Paused,
		HeldBy:          record.HeldBy,
		AppliedRevision: record.AppliedRevision,
		FailedRevision:  record.FailedRevision,
	}}
}

// newDraft is the one planner. Plan gives it the nodes as they are, and Compare as an earlier
// revision would have left them.
func newDraft(
	ctx context.Context, cluster *clusters.Cluster, s *survey, addOns driver.Proposer, request Request,
) (*draft, error) {
	d := emptyDraft(cluster, s, request)
	if err := d.propose(ctx, addOns); err != nil {
		return nil, err
	}
	d.plan.CertificateExpiry = d.CertificateExpiry
	d.addFinishes()
	d.addReadyWait()
	d.checkLastControlPlane()
	d.describeNodes()
	d.checkNodes()
	d.keepChosenNodes()
	d.checkRoom()
	d.addRekey()
	d.excuseUnreachable()
	d.checkOwner()
	d.checkBehind()
	d.checkRestoring()
	d.order()
	d.completeTasks()
	d.checkBaselines()
	d.checkTenants(ctx)
	d.checkTaints(ctx)
	d.describeSteps()
	d.checkQuorum()
	d.checkSnapshots()
	d.checkRestored()
	d.checkUnattended()
	return d, nil
}

func (r *Reconciler) checkNodeNames(request Request) error {
	for _, name := range slices.Concat(request.Nodes, request.Reboot) {
		i := slices.IndexFunc(r.cluster.Nodes, func(n clusters.Node) bool { return n.Name == name })
		if i < 0 {
			names := make([]string, len(r.cluster.Nodes))
			for j, n := range r.cluster.Nodes {
				names[j] = n.Name
			}
			return fmt.Errorf("the spec has no node %.80q\n  hint: %s", name, spec.Suggest(name, names))
		}
		if state := r.cluster.Nodes[i].State; state != clusters.Present && slices.Contains(request.Reboot, name) {
			return fmt.Errorf("node %s has state: %s, so it is not rebooted", name, state)
		}
	}
	return nil
}

// propose joins the distribution's proposal and the add-ons'.
func (d *draft) propose(ctx context.Context, addOns driver.Proposer) (err error) {
	if d.Proposal, err = d.observation.Propose(ctx, d.view); err != nil {
		return err
	}
	if d.planRevival(); d.Rescue {
		d.forgoAPI()
	}
	if d.request.partial() {
		return nil
	}
	d.view.Founding = d.Founds()
	more, err := addOns.Propose(ctx, d.view)
	if err != nil {
		// A blocker, not an error, so that the nodes' status and changes still show.
		d.Block(plan.Blocker{Name: "add-ons", Final: true, Message: err.Error()})
		return context.Cause(ctx)
	}
	d.Join(more)
	d.plan.NewDownloads = more.NewDownloads
	return nil
}

// forgoAPI makes the request that of a person who mends the proposal's nodes with --node and --skip-gates.
// Even an API that still answers is left alone, since it may stop at the first step.
func (d *draft) forgoAPI() {
	d.request.SkipGates, d.view.Kube, d.view.Members = true, nil, nil
	if len(d.request.Nodes) == 0 {
		for _, task := range d.Tasks {
			d.request.Nodes = append(d.request.Nodes, task.Node)
		}
	}
}

func (d *draft) tasksOn(name string) []driver.Task {
	var tasks []driver.Task
	for _, task := range d.Tasks {
		if task.Node == name {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// unlisted names the Node objects that the spec does not know.
func (d *draft) unlisted() []string {
	others := maps.Clone(d.view.Nodes)
	for _, n := range d.nodes {
		delete(others, n.kubeName())
	}
	return slices.Sorted(maps.Keys(others))
}

func (d *draft) warnOfSpec(warnings clusters.Problems) {
	for _, warning := range warnings {
		d.Warn("%s: %s", warning.Position, warning.Message)
	}
}
