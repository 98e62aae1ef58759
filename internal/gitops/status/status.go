// Package status holds what the controller knows of its fleet, as plain data without secrets.
// The status page shows it, and its JSON form is a contract. It touches nothing.
package status

import (
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// FormatVersion is the version of the JSON form.
const FormatVersion = 1

// Source is the controller, as the status page sees it. What it returns must not be changed.
type Source interface {
	Fleet() Fleet
	// Cluster reports false for a name that the controller does not manage.
	Cluster(name string) (Cluster, bool)
	// Runs returns a cluster's past applies, newest first.
	Runs(name string) []plan.Run
}

// Fleet is the controller and all of its clusters.
type Fleet struct {
	FormatVersion int    `json:"formatVersion"`
	Repository    string `json:"repository"`
	Branch        string `json:"branch"`
	// Commit is the branch's last accepted commit. It is zero before the first fetch.
	Commit    plan.Commit `json:"commit,omitzero"`
	FetchedAt time.Time   `json:"fetchedAt,omitzero"`
	// Leader is false while this controller stands by for another. It then lists no clusters.
	Leader bool `json:"leader"`
	// Problems are the controller's own, such as a failing fetch or a full disk.
	Problems []string `json:"problems,omitempty"`
	// Clusters are sorted by name.
	Clusters []Cluster `json:"clusters"`
}

// State sums up a cluster in one word.
type State string

// The states.
const (
	// Pending clusters have not been checked yet.
	Pending State = "pending"
	InSync  State = "in-sync"
	// OutOfSync clusters wait for a person's apply, or have a paused node.
	OutOfSync State = "out-of-sync"
	Drifted   State = "drifted"
	Applying  State = "applying"
	// Waiting clusters go on by themselves: after another cluster, a window or another run.
	Waiting State = "waiting"
	Paused  State = "paused"
	// Held clusters were applied from a pull request that is not merged yet.
	Held    State = "held"
	Blocked State = "blocked"
	// Failed clusters had a rollout fail, which only a new commit or a person retries.
	Failed State = "failed"
	// Error clusters could not be planned: the spec is invalid, or the cluster does not answer.
	Error State = "error"
)

// States lists every state.
var States = []State{Pending, InSync, OutOfSync, Drifted, Applying, Waiting, Paused, Held, Blocked, Failed, Error}

// Cluster is one cluster as of its last check.
type Cluster struct {
	// Name is the cluster's folder.
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels,omitempty"`
	// Distribution is "talos" or "k3s". It and the versions are the spec's; Plan.Nodes has the live ones.
	Distribution      string `json:"distribution,omitempty"`
	Version           string `json:"version,omitempty"`
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	State             State  `json:"state"`
	// Message says why the cluster is not in sync. It may have several lines.
	Message string `json:"message,omitempty"`
	// Commit is the revision that State refers to.
	Commit    plan.Commit `json:"commit,omitzero"`
	CheckedAt time.Time   `json:"checkedAt,omitzero"`
	// Plan is the current plan, with the nodes, holds and drift. It is nil if there is none.
	Plan *plan.Plan `json:"plan,omitempty"`
	// Rollout is the apply in progress, if any.
	Rollout *plan.Run `json:"rollout,omitempty"`
	// Snapshots is nil until the controller has looked for them.
	Snapshots *Snapshots `json:"snapshots,omitempty"`
}

// Snapshots is how well a cluster is backed up.
type Snapshots struct {
	// Newest is when the newest snapshot was taken. It is zero if there is none.
	Newest time.Time `json:"newest,omitzero"`
	// Due is when the schedule asks for the next. It is zero if the cluster has no schedule.
	Due time.Time `json:"due,omitzero"`
	// Error says why the last scheduled backup failed.
	Error string `json:"error,omitempty"`
}
