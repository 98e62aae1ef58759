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

// Stage is a part of a step. docs/applying.md says what happens in each.
type Stage string

// The stages, in order. A step skips those that it has no use for, and only one that has failed is undone.
const (
	StageGates   Stage = "gates"
	StagePrepare Stage = "prepare"
	StageDrain   Stage = "drain"
	StageChange  Stage = "change"
	StageSettle  Stage = "settle"
	StageRelease Stage = "release"
	StageUndo    Stage = "undo"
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
	// Stage is the step's. Awaiting is set if the event is a wait, and Message then says the same as a sentence.
	Stage    Stage  `json:"stage,omitempty"`
	Awaiting string `json:"awaiting,omitempty"`
}

// Result is what an apply did with its plan.
type Result struct {
	Plan *Plan `json:"plan"`
	// Outcomes has an entry for each of the plan's steps.
	Outcomes []Outcome `json:"outcomes"`
	// Error is why the apply ended early.
	Error string `json:"error,omitempty"`
	// Failures has a report for each step that failed, or that gave up at its gates.
	Failures []Failure `json:"failures,omitempty"`
	// Run is the apply's record, with its times.
	Run Run `json:"-"`
}
