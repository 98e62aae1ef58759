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
	// FetchFailing is true while the branch may have moved on from Commit unseen. Problems says why.
	FetchFailing bool `json:"fetchFailing,omitempty"`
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
	// InSync clusters match git and have only healthy nodes. Unhealthy ones match git too.
	InSync    State = "in-sync"
	Unhealthy State = "unhealthy"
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
var States = []State{
	Pending, InSync, Unhealthy, OutOfSync, Drifted, Applying, Waiting, Paused, Held, Blocked, Failed, Error,
}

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
	// Failures are the reports of the newest run, while the cluster has not got over it. See Explained.
	Failures []plan.Failure `json:"failures,omitempty"`
	// Awaiting is what a run that has not reached its first step waits for at this moment, such as the Lease.
	Awaiting string `json:"awaiting,omitempty"`
	// Commit is the revision that State refers to. The cluster need not run it.
	Commit plan.Commit `json:"commit,omitzero"`
	// Applied is the last commit that the cluster got in full. It is zero if that is not known, or if the files were
	// not committed. Of a commit that was never fetched, only the hash is known.
	Applied   plan.Commit `json:"applied,omitzero"`
	CheckedAt time.Time   `json:"checkedAt,omitzero"`
	// CheckDue is when the next check should begin at the latest.
	CheckDue time.Time `json:"checkDue,omitzero"`
	// Plan is the current plan, with the nodes, holds and drift. It is nil if there is none.
	Plan *plan.Plan `json:"plan,omitempty"`
	// Rollout is the apply in progress, if any.
	Rollout *plan.Run `json:"rollout,omitempty"`
	// Snapshots is nil until the controller has looked for them.
	Snapshots *Snapshots `json:"snapshots,omitempty"`
}

// Explained returns the cluster with its Failures. It asks for the past runs, newest first, only if they may matter.
func (c Cluster) Explained(runs func(name string) []plan.Run) Cluster {
	if c.Rollout != nil {
		c.Failures = c.Rollout.Failures
		return c
	}
	marked := c.State == Failed || c.Plan != nil && c.Plan.FailedRevision != ""
	if c.State == InSync || !marked && c.State != Error {
		return c
	}
	for _, run := range runs(c.Name) {
		// Giving up at a gate leaves no mark. It explains an error only as that of the very last check.
		if !marked && run.Error != c.Message {
			break
		}
		// A retry that was interrupted says nothing new, nor does the success of a part, such as a reboot.
		if run.Result != plan.RunInterrupted && (!run.Partial || run.Result == plan.RunFailed) {
			c.Failures = run.Failures
			break
		}
	}
	return c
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
