package plan

import "time"

// Outcome is how far a step got.
type Outcome string

// The outcomes.
const (
	NotReached Outcome = "not-reached"
	Running    Outcome = "running"
	Done       Outcome = "done"
	Failed     Outcome = "failed"
)

// Event is one moment of an apply.
type Event struct {
	Time time.Time `json:"time"`
	// Step is an index into the plan's steps, or -1 for the run as a whole.
	Step    int     `json:"step"`
	Action  Action  `json:"action,omitempty"`
	Target  string  `json:"target,omitempty"`
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message"`
}

// Result is what an apply did with its plan.
type Result struct {
	Plan *Plan `json:"plan"`
	// Outcomes has an entry for each of the plan's steps.
	Outcomes []Outcome `json:"outcomes"`
	// Error is why the apply ended early.
	Error string `json:"error,omitempty"`
}
