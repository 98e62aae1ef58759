package plan

import (
	"slices"
	"time"
)

// Commit is a revision of the fleet.
type Commit struct {
	Hash    string    `json:"hash"`
	Subject string    `json:"subject"`
	Author  string    `json:"author"`
	Time    time.Time `json:"time"`
}

// RunResult is how a run ended.
type RunResult string

// The results.
const (
	RunRunning   RunResult = "running"
	RunSucceeded RunResult = "succeeded"
	RunFailed    RunResult = "failed"
	// RunInterrupted runs were stopped between steps, or lost their process. A later run goes on.
	RunInterrupted RunResult = "interrupted"
)

// Via is the way by which a run was started.
type Via string

// The ways.
const (
	ViaTerminal   Via = "terminal"
	ViaCI         Via = "ci"
	ViaComment    Via = "comment"
	ViaController Via = "controller"
)

// Starter is who started a run.
type Starter struct {
	Via Via `json:"via"`
	// Who is a login, or the name of a machine or a job.
	Who string `json:"who,omitempty"`
	// PullRequest is the one in which a comment asked for the run.
	PullRequest string `json:"pullRequest,omitempty"`
}

// Run is the record of one apply. The history, the page, comments, checks and notifications all derive from it.
type Run struct {
	// ID and By are zero in the runs that the first release stored.
	ID      string  `json:"id,omitempty"`
	By      Starter `json:"by,omitzero"`
	Cluster string  `json:"cluster"`
	// Commit is zero if the spec was not that of a commit.
	Commit Commit `json:"commit"`
	PlanID string `json:"planId"`
	// Partial runs left part of the spec aside, so that their success does not put the cluster at Commit.
	// They are reboots, restores, applies to chosen nodes, and waits for the only API server.
	Partial bool `json:"partial,omitempty"`
	// Started is zero until the first step, or its gate, is reached.
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished,omitzero"`
	Result   RunResult `json:"result"`
	// Lost is true if the run's process went without recording its end. Finished is then its last sign of life.
	Lost bool `json:"lost,omitempty"`
	// Error is why the run ended early. Where there are Failures, show those instead: they say the same and more.
	Error    string    `json:"error,omitempty"`
	Failures []Failure `json:"failures,omitempty"`
	// Awaiting is what the run as a whole waits for at this moment, such as the Lease.
	Awaiting string `json:"awaiting,omitempty"`
	// Steps are the plan's, in order.
	Steps []RunStep `json:"steps"`
	// Events are the latest ones, oldest first. A past run keeps few.
	Events []Event `json:"events,omitempty"`
}

// Count says how many steps have an outcome.
func (r Run) Count(outcome Outcome) (n int) {
	for _, step := range r.Steps {
		if step.Outcome == outcome {
			n++
		}
	}
	return n
}

// IsReboot is true for the run of a person who only asked for reboots.
func (r Run) IsReboot() bool {
	other := func(s RunStep) bool { return s.Action != Reboot }
	return r.Partial && len(r.Steps) > 0 && !slices.ContainsFunc(r.Steps, other)
}

// IsRestore is true for the run that restores a snapshot, or gives that up.
func (r Run) IsRestore() bool {
	return r.Partial && len(r.Steps) > 0 && r.Steps[len(r.Steps)-1].Action == Unlock
}

// Runs is what could be read of a cluster's history.
type Runs struct {
	// List has the newest run first.
	List []Run `json:"runs"`
	// Skipped says of each record that could not be read why not.
	Skipped []string `json:"skipped,omitempty"`
}

// RunStep is how far one step of a run got. One that waits at its gates is NotReached, with that Stage.
// One that is Running in a run that has ended was cut off.
type RunStep struct {
	Action  Action  `json:"action"`
	Target  string  `json:"target"`
	Summary string  `json:"summary,omitempty"`
	Reboot  bool    `json:"reboot"`
	Outcome Outcome `json:"outcome"`
	// Started and Finished leave out the wait at the gates.
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
	// Stage is where the step is, or where it failed. Awaiting is what it waits for there at this moment.
	Stage    Stage  `json:"stage,omitempty"`
	Awaiting string `json:"awaiting,omitempty"`
}
