package driver

import (
	"cmp"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Traits is all that the engine knows of an action.
type Traits struct {
	// Verb is how a plan tells the action. It defaults to the action's name.
	Verb string

	// A task on a node starts with these. Its driver changes them where it knows better, as when a
	// config needs a reboot, or a node is too broken to drain.
	Phase Phase
	// Disrupts takes the node down, and on a control plane its etcd member.
	Disrupts         bool
	Drains, Snapshot bool
	Baseline         Baseline

	// Founds makes a new cluster. Joins adds a node, and Leaves takes one out, with its etcd member.
	Founds, Joins, Leaves bool
	// Upgrades moves a version, so a lower rank must be done before a higher one.
	Upgrades bool
	// Deletes makes a plan list the step among its removals.
	Deletes bool
	// Resumes sees another run's step through, under that step's mark and without gates.
	Resumes bool
	// Instant changes only the Node object, so nothing has to settle.
	Instant bool
	// OnlyObjects needs nothing of any node, so one that is down does not hold it up.
	OnlyObjects bool
	// Window waits for a rollout window, although nothing goes down.
	Window bool
	// Stays says why a failed step that has begun is left, where its Undo does not tell. Obstacle is that reason's
	// kind, and defaults to plan.NeedsCommit.
	Stays    string
	Obstacle plan.Obstacle
	// Salvages saves a node's data beside the snapshots, under the same guards.
	Salvages bool
	// Person says why the action never runs unattended.
	Person string
}

// Baseline is what a finished task leaves in the record, against which later drift shows.
type Baseline int

// The baselines.
const (
	// KeepBaseline leaves the record alone, so that a hand edit still shows.
	KeepBaseline Baseline = iota
	// NewBaseline records the task's After.
	NewBaseline
	// NoBaseline forgets the node.
	NoBaseline
)

const keepsObjects = "the objects that it has changed stay as they are"

var actions = map[plan.Action]Traits{
	plan.Configure: {Phase: Nodes, Baseline: NewBaseline},
	plan.Restart:   {Phase: Nodes, Disrupts: true, Baseline: NewBaseline},
	plan.Reboot:    {Phase: Nodes, Disrupts: true, Drains: true, Stays: "a reboot cannot be taken back"},
	plan.Label:     {Phase: Nodes, Instant: true, Stays: "the labels and taints that it has set stay"},
	plan.Finish: {
		Phase: Nodes, Baseline: NewBaseline, Resumes: true, Stays: "the earlier run has left no way back",
	},
	plan.Upgrade: {
		Phase: Nodes, Disrupts: true, Drains: true, Snapshot: true, Baseline: NewBaseline, Upgrades: true,
	},
	plan.UpgradeKubernetes: {
		Verb: "upgrade Kubernetes on", Phase: Kubernetes, Snapshot: true, Baseline: NewBaseline,
		Upgrades: true, Window: true,
	},

	plan.Bootstrap: {
		Phase: Create, Baseline: NewBaseline, Founds: true, Person: "it founds a cluster",
		Stays: "the cluster may have been founded", Obstacle: plan.OneWay,
	},
	plan.Enroll: {Phase: Join, Baseline: NewBaseline, Joins: true, Stays: "the machine may have joined the cluster"},
	plan.Remove: {
		Phase: Remove, Disrupts: true, Drains: true, Snapshot: true, Baseline: NoBaseline,
		Leaves: true, Deletes: true, Person: "it removes a node",
		Stays: "the node may have left the cluster", Obstacle: plan.OneWay,
	},
	plan.Forget: {Phase: Remove, Stays: "what it has removed stays away", Obstacle: plan.OneWay},
	plan.Wait:   {Verb: "wait for", Phase: Ready},

	plan.Apply:   {Phase: AddOns, OnlyObjects: true, Stays: keepsObjects},
	plan.Install: {Phase: AddOns, Stays: keepsObjects},
	plan.Prune:   {Phase: Prune, Deletes: true, OnlyObjects: true, Stays: "the objects that it has deleted stay away"},
	plan.Release: {Phase: Prune, OnlyObjects: true, Stays: keepsObjects},

	plan.Rotate: {
		Verb: "rotate on", Phase: Rotation, Snapshot: true, Baseline: NewBaseline,
		Person:   "it replaces credentials of the cluster",
		Stays:    "a rotation only goes forward, since the cluster may rely on the new secrets by now",
		Obstacle: plan.OneWay,
	},

	plan.Lock:    ofRestore(Traits{}),
	plan.Upload:  ofRestore(Traits{Verb: "upload to"}),
	plan.Stop:    ofRestore(Traits{Disrupts: true}),
	plan.Salvage: ofRestore(Traits{Verb: "save what is left on", Salvages: true}),
	plan.Wipe:    ofRestore(Traits{Disrupts: true}),
	plan.Restore: ofRestore(Traits{Verb: "restore on", Disrupts: true}),
	plan.Rejoin:  ofRestore(Traits{}),
	plan.Unlock:  ofRestore(Traits{}),

	plan.Rekey: {Phase: Keys, OnlyObjects: true, Person: "it changes who can read the secrets and etcd snapshots"},
}

func ofRestore(traits Traits) Traits {
	traits.Phase, traits.Person = Create, "it restores a snapshot"
	traits.Stays, traits.Obstacle = "a restore only goes forward", plan.OneWay
	return traits
}

// TraitsOf returns an action's row. An action without one is taken to disrupt, and needs a person,
// so that forgetting the row is safe.
func TraitsOf(action plan.Action) Traits {
	traits, listed := actions[action]
	if !listed {
		traits = Traits{Phase: Nodes, Disrupts: true, Person: "nothing says that " + string(action) + " is safe"}
	}
	traits.Verb = cmp.Or(traits.Verb, string(action))
	return traits
}

// Traits returns the row of the task's action.
func (t Task) Traits() Traits { return TraitsOf(t.Action) }

// NodeTask starts a task on a node of the spec from its action's row.
func NodeTask(action plan.Action, node string) Task {
	traits := TraitsOf(action)
	return Task{
		Step:  plan.Step{Action: action, Target: node, Drain: traits.Drains, Snapshot: traits.Snapshot},
		Phase: traits.Phase, Node: node, Disrupts: traits.Disrupts, Baseline: traits.Baseline,
	}
}

// ClusterTask starts a task that is on no node. What is done to nodes too, such as an upgrade,
// then comes with the add-ons.
func ClusterTask(step plan.Step) Task {
	task := Task{Step: step, Phase: TraitsOf(step.Action).Phase}
	if task.Phase == Nodes {
		task.Phase = AddOns
	}
	return task
}

// FinishTask starts the task that sees a killed run's step through, before any other node is touched.
func FinishTask(node string, interrupted plan.Action) Task {
	task := NodeTask(plan.Finish, node)
	task.Rank, task.Summary = -1, "see an interrupted "+string(interrupted)+" through"
	if TraitsOf(interrupted).Baseline == KeepBaseline {
		task.Baseline = KeepBaseline
	}
	return task
}

// ReadyTask is the wait that ends a bootstrap.
func ReadyTask(ready Probe) Task {
	task := ClusterTask(plan.Step{Action: plan.Wait, Target: "nodes", Summary: "until every node is Ready"})
	task.Done = ready
	return task
}
