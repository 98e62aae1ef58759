package k3s

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// enrollmentOf is how a node finds the restored cluster.
func (r *restoration) enrollmentOf(o *observed) enrollment {
	how := enrollment{server: r.founder.joinURL(), taints: o.labeling().Wanted.Taints}
	known := o.survey.config.enrollment.Get("server")
	serves := known == r.cluster.Kubernetes.Endpoint ||
		slices.ContainsFunc(r.servers, func(server *observed) bool { return server.joinURL() == known })
	switch {
	case o == r.founder:
		how.server, how.founds = "", r.contents.kind == datastore.Etcd
	case !o.server() && serves:
		how.server = known
	}
	return how
}

// stagingTask starts a task that puts the spec's files and binary beside those that a host has.
func (r *restoration) stagingTask(ctx context.Context, o *observed, action plan.Action) (driver.Task, *change) {
	c := r.newChange(ctx, o, plan.Rejoin, "")
	c.enroll = func(context.Context) (enrollment, error) { return r.enrollmentOf(o), nil }
	r.staged[o] = c
	task := r.taskOn(o, action)
	task.Check, task.Losses = o.check, c.losses
	if o.survey.facts.Version != o.version {
		task.Changes = versionChange(o.survey.facts.Version, o.version)
	}
	if o.presence == driver.Configured {
		task.Changes = append(task.Changes, r.changes(o)...)
	}
	return task, c
}

func (r *restoration) uploadTask(ctx context.Context, o *observed) driver.Task {
	task, c := r.stagingTask(ctx, o, plan.Upload)
	task.Summary, task.Run = "the files of K3s "+o.version+", where they differ", c.prepare
	if o == r.founder && !r.loaded {
		task.Summary = "the snapshot, and " + task.Summary
		task.Run = func(ctx context.Context, run driver.Run) error {
			if err := c.prepare(ctx, run); err != nil {
				return err
			}
			return r.upload(ctx, run)
		}
	}
	return task
}

// installing puts the staged files in their places, and leaves the guard. It can be repeated, and keeps nothing
// for an undo.
func (c *change) installing() (ops []host.Op) {
	for _, name := range c.paths {
		if _, stays := c.wanted[name]; stays {
			ops = append(ops, host.Op{Verb: host.MoveBack, Path: staged(name), To: name})
		} else if name != restoreGuard(c.seen.survey.unit) {
			ops = append(ops, removals(name)...)
		}
	}
	return ops
}

func (r *restoration) restoreTask() driver.Task {
	o, gone := r.founder, r.goneNodes()
	task := r.taskOn(o, plan.Restore)
	if r.loaded && r.Stage == driver.RestoreLoaded {
		task = r.taskOn(o, plan.Rejoin)
	} else {
		task.Losses = r.disabledSince()
		r.checkGatewayCRDs()
	}
	task.Summary = "load the snapshot, and start K3s on it"
	if r.loaded {
		task.Summary = "start K3s on the snapshot's data, which it has"
	}
	if len(gone) == 1 {
		task.Summary += "; then delete the Node " + gone[0]
	} else if len(gone) > 1 {
		task.Summary += "; then delete the Nodes " + strings.Join(gone, ", ")
	}
	task.Run = func(ctx context.Context, run driver.Run) error {
		if !r.loaded {
			if err := r.Advance(ctx, run, max(r.Stage, driver.RestoreEmptied), o.Name); err != nil {
				return err
			}
			if err := r.load(ctx, run); err != nil {
				return err
			}
		}
		if err := r.start(ctx, run, o); err != nil {
			return err
		}
		if err := r.awaitRestoredAPI(ctx, run); err != nil {
			return err
		}
		if err := r.Advance(ctx, run, driver.RestoreLoaded, o.Name); err != nil {
			return err
		}
		for _, name := range gone {
			if err := deleteNode(ctx, run, name); err != nil {
				return err
			}
		}
		if err := o.dropOtherPassword(ctx, run); err != nil {
			return err
		}
		return r.settle(ctx, run, o)
	}
	return task
}

// awaitRestoredAPI makes sure that what follows is done to the snapshot's cluster, and to no other.
func (r *restoration) awaitRestoredAPI(ctx context.Context, run driver.Run) error {
	o, boot := r.founder, r.staged[r.founder].journal.Boot
	err := run.Await(ctx, r.cluster.Rollout.NodeTimeout, func(ctx context.Context) (string, error) {
		if health := o.health(ctx); health.Problem != "" || health.Boot == boot {
			return awaitedStart(health.Problem), nil
		}
		return "", nil
	})
	if err != nil {
		return err
	}
	r.forgetClient()
	return driver.Persist(ctx, run, func(ctx context.Context, client *kube.Client) error {
		namespace, err := client.Typed.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		switch {
		case r.contents.uid == "" && !kube.MayPass(err):
			return nil
		case err == nil && namespace.UID != r.contents.uid:
			return fmt.Errorf("the Kubernetes API serves another cluster than the snapshot's; "+
				"check that %s leads to %s", r.cluster.Kubernetes.Endpoint, o.Name)
		}
		return err
	})
}

// forgetClient makes the next client take its credentials from a server again, since the authorities may have changed.
func (d *Driver) forgetClient() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.client != nil {
		d.client.Close()
	}
	d.client = nil
}

func (r *restoration) rejoinTask(o *observed) driver.Task {
	task := r.taskOn(o, plan.Rejoin)
	task.Summary = "start K3s, and join " + r.founder.Name
	// A host that this restore has not seen may stand in for one that had joined, and whose member is in its way.
	unseen := r.loaded && r.reached(o) == ""
	if unseen {
		task.Summary = "delete its Node, " + task.Summary
	}
	task.Run = func(ctx context.Context, run driver.Run) error {
		if unseen {
			if err := o.deleteNode(ctx, run); err != nil {
				return err
			}
		}
		return r.rejoin(ctx, run, o)
	}
	return task
}

func (r *restoration) agentTask(ctx context.Context, o *observed) driver.Task {
	task, c := r.stagingTask(ctx, o, plan.Rejoin)
	task.Summary = "restart K3s " + o.version + " on the restored cluster, with the spec's labels and taints"
	if o.presence == driver.Blank {
		task.Summary = "install K3s " + o.version + " and join"
	}
	task.Run = func(ctx context.Context, run driver.Run) error {
		if err := c.prepare(ctx, run); err != nil {
			return err
		}
		return r.rejoin(ctx, run, o)
	}
	return task
}

func (r *restoration) rejoin(ctx context.Context, run driver.Run, o *observed) error {
	if err := o.dropOtherPassword(ctx, run); err != nil {
		return err
	}
	if err := r.start(ctx, run, o); err != nil {
		return err
	}
	return r.settle(ctx, run, o)
}

// start installs the spec's files, lifts the guard and starts K3s.
func (r *restoration) start(ctx context.Context, run driver.Run, o *observed) error {
	c := r.staged[o]
	s, err := o.read(ctx)
	if err != nil {
		return err
	}
	if o == r.founder && !s.joined() {
		return fmt.Errorf("the restored data is gone from %s, which would found an empty cluster", o.Name)
	}
	ops := c.installing()
	if ca := strings.TrimSpace(string(s.files[s.data(clusterCA)])); !o.server() && ca != "" && ca != r.contents.ca {
		var paths []string
		for _, name := range agentTrust {
			paths = append(paths, s.data(name))
		}
		ops = append(ops, moveInto(s.data("agent/before-restore-"+stamp()), paths)...)
	}
	c.journal = &journal{Action: plan.Rejoin, Boot: bootOf(s.status), Config: parseConfig(c.wanted, s.unit).digest("")}
	run.Say("starting " + string(s.unit))
	return r.advanceHost(ctx, run, o, s, c.journal, ops,
		append(removals(restoreGuard(s.unit)), unitOp(host.Restart, s.unit)))
}

// settle awaits a node that has been started, and closes its journal.
func (r *restoration) settle(ctx context.Context, run driver.Run, o *observed) error {
	c := r.staged[o]
	if err := run.Await(ctx, r.cluster.Rollout.NodeTimeout, c.done); err != nil {
		return err
	}
	if err := o.labeling().Apply(ctx, run, o.kubeName); err != nil {
		return err
	}
	if i := slices.IndexFunc(r.servers, func(peer *observed) bool {
		return peer != r.founder && (peer == o || o == r.founder && r.finished(peer))
	}); i >= 0 {
		// As after any founding: a server that names no other founds a second cluster if it loses its data.
		tell := func(ctx context.Context) error { return r.founder.learnOf(ctx, r.servers[i].node) }
		if err := r.founder.insist(ctx, run, tell); err != nil {
			return err
		}
	}
	return o.insist(ctx, run, c.closeJournal)
}
