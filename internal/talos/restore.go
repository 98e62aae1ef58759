package talos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// restorer plans a restore, and carries it out. What is left to do it reads from the control planes' disks, so a
// restore that was killed takes up from wherever it stood.
type restorer struct {
	*planner
	driver.Restore
	held *contents
	// planes are the control planes that take part: those that answer with a config, and the blank ones.
	planes []*reading
	// notes holds what those with a config keep in META.
	notes   map[string]noteSlot
	founder *reading
	// emptied is true once whatever data the founder holds is the snapshot's.
	emptied bool
	// installers is what the enrollments have to leave in the record.
	installers map[string]string
	// wiped and rebooted name the control planes that the plan says so of.
	wiped, rebooted []string
	// restarts holds the boot that each control plane was rebooted from, after its etcd had given up.
	restarts map[string]string
	// unstarted holds when each member was first seen to be waiting for its start.
	unstarted map[uint64]time.Time
}

// ProposeRestore implements driver.RestoreProposer.
func (o *observation) ProposeRestore(
	ctx context.Context, view driver.View, restore driver.Restore,
) (driver.Proposal, error) {
	x := &restorer{
		planner: &planner{observation: o, view: view}, Restore: restore,
		notes: map[string]noteSlot{}, installers: map[string]string{}, restarts: map[string]string{},
		unstarted: map[uint64]time.Time{},
	}
	if restore.Snapshot.Data.Kind != datastore.Etcd {
		return o.CheckSnapshot(restore.Snapshot), nil
	}
	var err error
	if x.held, err = readContents(restore.Snapshot.Data); err != nil {
		return x.Proposal, fmt.Errorf("read %s: %w", restore.Snapshot.Name, err)
	}
	if err := x.findPlanes(ctx); err != nil || len(x.planes) == 0 {
		return x.Proposal, err
	}

	disks := readEtcdDisks(ctx, x.withPresence(driver.Configured))
	old, restored := x.sortData(ctx, disks)
	x.emptied = x.Stage >= driver.RestoreEmptied && (restored || len(old) == 0)
	x.chooseFounder(disks, restored)
	x.planWipe(old, restored)
	// A blank control plane joins whatever etcd it finds, so it gets its config only once no old one is left.
	if !restored {
		x.planEnrollments(ctx, x.withPresence(driver.Blank))
	}
	if !restored || x.Stage < driver.RestoreLoaded {
		x.planLoad(disks)
	}
	if restored {
		x.planEnrollments(ctx, x.withPresence(driver.Blank))
	}
	x.planRejoin(disks)
	x.planWorkers(ctx)
	x.planNodes()
	x.checkRestoreInRotation()
	return x.Proposal, nil
}

func (x *restorer) withPresence(presence driver.Presence) []*reading {
	return slices.DeleteFunc(slices.Clone(x.planes), func(r *reading) bool { return r.state.Presence != presence })
}

func (x *restorer) plane(name string) *reading {
	if i := slices.IndexFunc(x.planes, func(r *reading) bool { return r.Name == name }); i >= 0 {
		return x.planes[i]
	}
	return nil
}

func (x *restorer) findPlanes(ctx context.Context) error {
	for _, r := range x.readings {
		switch configured := r.state.Presence == driver.Configured; {
		case !r.controlPlane() || r.State == clusters.Paused:
		case r.State == clusters.Absent && configured:
			x.forbid(r, "datastore", r.Name+" is absent in the spec and still answers, so it would keep the old data",
				"turn it off, or set its state to present until the restore is through")
		case r.State == clusters.Absent:
		case configured:
			x.planes = append(x.planes, r)
		case r.state.Presence == driver.Blank:
			wanted, err := x.held.configFor(r.node, r.wanted)
			if err != nil {
				return fmt.Errorf("config of %s: %w", r.Name, err)
			}
			replacement := *r
			replacement.want(wanted)
			x.planes = append(x.planes, &replacement)
		}
	}
	if len(x.planes) == 0 {
		x.forbid(nil, "no-server", "no control plane answers, so there is nothing to restore on",
			"bring one back, or add a blank machine to the spec as a control plane")
	}
	for _, r := range x.planes {
		x.checkPlane(r)
	}
	return x.readNotes(ctx)
}

func (x *restorer) readNotes(ctx context.Context) error {
	configured := x.withPresence(driver.Configured)
	type answer struct {
		noteSlot
		err error
	}
	for i, got := range parallel.Read(configured, func(r *reading) (got answer) {
		got.err = r.reread(ctx, func(ctx context.Context, c *client.Client) (err error) {
			got.noteSlot, err = readNote(ctx, c)
			return err
		})
		return got
	}) {
		r := configured[i]
		if got.err != nil {
			return fmt.Errorf("%s: %w", r.Name, got.err)
		}
		if x.notes[r.Name] = got.noteSlot; got.key == 0 {
			x.forbid(r, "datastore", fmt.Sprintf("%s: %v", r.Name, errNoFreeKey),
				"free one of 0x0c, 0x0d and 0x0e with talosctl meta delete until the restore is through")
		}
	}
	return nil
}

// throughRestore returns what a control plane runs while it is restored, which changes neither config nor Talos.
func (r *reading) throughRestore() condition {
	if r.state.Presence == driver.Configured {
		return r.live()
	}
	return r.goal()
}

// foundingArgs make an etcd found or join a cluster on its own terms.
var foundingArgs = []string{"force-new-cluster", "initial-cluster", "initial-cluster-state"}

func (x *restorer) checkPlane(r *reading) {
	runs := r.throughRestore()
	if runs.config.text(talosdoc.Role) == "init" {
		x.forbid(r, "role", r.Name+" has the type init, so it would found an empty etcd as soon as it is wiped",
			"set its machine.type to controlplane first")
	}
	for _, arg := range foundingArgs {
		if runs.config.get(talosdoc.Path("cluster.etcd.extraArgs."+arg)) != nil {
			x.forbid(r, "datastore",
				fmt.Sprintf("%s gives etcd the argument %s, so it would not join the restored cluster", r.Name, arg),
				"take that out of its cluster.etcd.extraArgs first")
		}
	}
	if misfit := etcdMisfit(runs, x.Snapshot.Data); misfit != "" {
		x.forbid(r, plan.BlockerSnapshotVersion, fmt.Sprintf("%s runs %s", r.Name, misfit),
			"choose another snapshot, or give the control planes the Talos that they had when it was taken")
	}
	if r.state.Presence != driver.Configured {
		// Later on, the Nodes are the snapshot's, and Ready whatever has become of their machines.
		if x.Stage == driver.RestoreBegun {
			x.checkNotRunningElsewhere(r)
		}
		return
	}
	// What the spec itself cannot read, CheckSnapshot has reported.
	if problem := x.held.unreadable(runs.config); problem != "" && problem != x.held.unreadableBySpec(r.node) {
		x.forbid(r, plan.BlockerSnapshotSecrets,
			fmt.Sprintf("the config that %s runs cannot read %s: %s", r.Name, x.Snapshot.Name, problem),
			"give it that provider or key first, or reset it to maintenance mode, so that the restore enrolls it")
	}
}

// sortData returns the control planes whose data has to go, and reports whether the snapshot's data is on the others.
func (x *restorer) sortData(ctx context.Context, disks []etcdDisk) (old []etcdDisk, restored bool) {
	where := func(is func(etcdDisk) bool) []etcdDisk {
		return slices.DeleteFunc(slices.Clone(disks), func(d etcdDisk) bool { return !is(d) })
	}
	mayHold := where(func(d etcdDisk) bool { return d.holds || !d.empty() && !d.gaveUp() })
	// While an etcd has a leader, an empty control plane may join it at any moment.
	everything := func() []etcdDisk {
		if len(x.view.Members) > 0 {
			return disks
		}
		return mayHold
	}
	wasAway := func(d etcdDisk) bool { return d.holds && !x.wasEmptied(d.Name) }
	if x.Stage == driver.RestoreBegun || x.Stage == driver.RestoreEmptied && slices.ContainsFunc(disks, wasAway) {
		// Those that were away may have made a quorum again, and the founder may have joined them.
		return everything(), false
	}

	holders := where(func(d etcdDisk) bool { return d.holds })
	switch {
	case len(holders) == 0:
		// At this stage the founder has served, and one that is only starting does not show its data yet.
		starts := slices.ContainsFunc(mayHold, func(d etcdDisk) bool { return d.Name == x.Founder })
		return nil, starts && x.Stage == driver.RestoreLoaded
	case len(holders) == 1 && holders[0].Name == x.Founder && holders[0].halfWritten():
		return holders, false
	}
	if members := x.restoredMembers(ctx); members != nil {
		return where(func(d etcdDisk) bool { return d.holds && !members[d.Name] }), true
	}
	// Waiting brings a leader only while some member has yet to start, or if none is missing.
	starting := slices.ContainsFunc(mayHold, func(d etcdDisk) bool { return !running(d.service) })
	restoredHolders := len(holders) - len(where(wasAway))
	if restoredHolders > 0 && (starting || restoredHolders == len(x.controlPlanes())) {
		return nil, true
	}
	x.block(nil, "etcd-data", "the snapshot was restored, and the etcd that came of it has no quorum",
		"bring the missing control plane back; going ahead saves what is there, wipes it, and restores once more")
	return everything(), false
}

// wasEmptied reports whether a control plane has taken part in this restore.
func (x *restorer) wasEmptied(name string) bool { return x.notes[name].EmptiedFor == x.Snapshot.Name }

// restoredView asks the founder about etcd or, if that has no leader, the others that were emptied for this snapshot.
func (x *restorer) restoredView(ctx context.Context) etcdView {
	if founder := x.plane(x.Founder); founder != nil && x.wasEmptied(founder.Name) {
		if view := founder.viewEtcd(ctx); len(view.members) > 0 {
			return view
		}
	}
	others := slices.DeleteFunc(slices.Clone(x.planes), func(r *reading) bool {
		return r.Name == x.Founder || !x.wasEmptied(r.Name)
	})
	return freshest(parallel.Read(others, func(r *reading) etcdView { return r.viewEtcd(ctx) }))
}

// restoredMembers returns the nodes that the restored etcd lists, or nil while it has no leader. A control plane adds
// itself before it gets any data, so data that was seen earlier on one that is not listed is the old.
func (x *restorer) restoredMembers(ctx context.Context) map[string]bool {
	view := x.restoredView(ctx)
	if len(view.members) == 0 {
		return nil
	}
	names := map[string]bool{}
	for _, member := range view.members {
		if n := x.nodeOfMember(member); n != nil {
			names[n.Name] = true
		}
	}
	return names
}

func (x *restorer) nodeOfMember(member *machineapi.EtcdMember) *node {
	var views []etcdView
	for _, r := range x.planes {
		views = append(views, etcdView{node: r.node})
	}
	return nodeOf(member, views)
}

// chooseFounder keeps the one that is named. Otherwise it takes the first with the oldest etcd, since no member can
// join with an older one than that.
func (x *restorer) chooseFounder(disks []etcdDisk, restored bool) {
	candidates := x.planes
	if named := x.plane(x.Founder); named != nil && (!restored || named.state.Presence == driver.Configured) {
		candidates = []*reading{named}
	}
	if i := slices.IndexFunc(disks, func(d etcdDisk) bool { return d.holds }); restored && i >= 0 &&
		!slices.ContainsFunc(disks, func(d etcdDisk) bool { return d.Name == x.Founder && !d.empty() }) {
		candidates = []*reading{x.plane(disks[i].Name)}
	}
	x.founder = slices.MinFunc(candidates, func(a, b *reading) int {
		first, _ := a.throughRestore().etcd()
		second, _ := b.throughRestore().etcd()
		return first.CompareMinor(second)
	})
}

func (x *restorer) planEnrollments(ctx context.Context, blank []*reading) {
	for i, found := range parallel.Read(blank, func(r *reading) examined { return r.examine(ctx) }) {
		r := blank[i]
		if !r.controlPlane() && len(found.blockers) > 0 {
			x.Warn("%s is left for the next apply: %s", r.Name, found.blockers[0].Message)
			continue
		}
		x.installers[r.Name] = r.installerEntry(found.installation)
		task := x.enrollmentOf(r, found, nil)
		if !r.controlPlane() {
			task.Changes = append(task.Changes, r.labeling(noLabels).Joining(x.redactor)...)
			task.Complete = inOrder(task.Complete, r.relabelRestored)
		}
		x.Add(task)
	}
}

func namesOf(disks []etcdDisk) string {
	var names []string
	for _, d := range disks {
		names = append(names, d.Name)
	}
	return strings.Join(names, ", ")
}

// errPlanAgain ends a step that finds more to do than the plan showed.
var errPlanAgain = errors.New("run restore again, which plans what is left")
