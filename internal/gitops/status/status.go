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
	Runs(name string) []Run
}

// Fleet is the controller and all of its clusters.
type Fleet struct {
	FormatVersion int    `json:"formatVersion"`
	Repository    string `json:"repository"`
	Branch        string `json:"branch"`
	// Commit is the branch's last accepted commit. It is zero before the first fetch.
	Commit    Commit    `json:"commit,omitzero"`
	FetchedAt time.Time `json:"fetchedAt,omitzero"`
	// Leader is false while this controller stands by for another. It then lists no clusters.
	Leader bool `json:"leader"`
	// Problems are the controller's own, such as a failing fetch or a full disk.
	Problems []string `json:"problems,omitempty"`
	// Clusters are sorted by name.
	Clusters []Cluster `json:"clusters"`
}

// Commit is a revision of the fleet.
type Commit struct {
	Hash    string    `json:"hash"`
	Subject string    `json:"subject"`
	Author  string    `json:"author"`
	Time    time.Time `json:"time"`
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
	Commit    Commit    `json:"commit,omitzero"`
	CheckedAt time.Time `json:"checkedAt,omitzero"`
	// Plan is the current plan, with the nodes, holds and drift. It is nil if there is none.
	Plan *plan.Plan `json:"plan,omitempty"`
	// Rollout is the apply in progress, if any.
	Rollout *Run `json:"rollout,omitempty"`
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

// Result is how a run ended.
type Result string

// The results.
const (
	RunRunning   Result = "running"
	RunSucceeded Result = "succeeded"
	RunFailed    Result = "failed"
	// RunInterrupted runs were stopped between steps, or lost their controller. A later run goes on.
	RunInterrupted Result = "interrupted"
)

// Run is one apply.
type Run struct {
	Cluster  string    `json:"cluster"`
	Commit   Commit    `json:"commit"`
	PlanID   string    `json:"planId"`
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished,omitzero"`
	Result   Result    `json:"result"`
	Error    string    `json:"error,omitempty"`
	// Steps are the plan's, in order.
	Steps []Step `json:"steps"`
	// Events are the latest ones, oldest first. A past run keeps few.
	Events []plan.Event `json:"events,omitempty"`
}

// Step is how far one step of a run got.
type Step struct {
	Action  plan.Action  `json:"action"`
	Target  string       `json:"target"`
	Summary string       `json:"summary,omitempty"`
	Reboot  bool         `json:"reboot"`
	Outcome plan.Outcome `json:"outcome"`
}
