package plan

import "slices"

// Failure explains a step that failed, or that gave up at its gates. Every surface shows this same report.
type Failure struct {
	Cluster string `json:"cluster"`
	// Step is an index into the plan's steps.
	Step    int    `json:"step"`
	Action  Action `json:"action"`
	Target  string `json:"target"`
	Summary string `json:"summary,omitempty"`
	Stage   Stage  `json:"stage"`
	// Error is what went wrong with the step itself. It never holds a log.
	Error string `json:"error"`
	// Awaited is what the step waited for in vain, if it ended so. Error names it too.
	Awaited string `json:"awaited,omitempty"`
	// Unwell are the components as they were before anything was undone, the likeliest origin first.
	Unwell []Component `json:"unwell,omitempty"`
	// Unreachable are the nodes that could not be asked.
	Unreachable []string `json:"unreachable,omitempty"`
	// Suspects are the step's changes that most likely caused the failure, and Evidence is what points to them.
	// MoreSuspects counts those that are left out.
	Suspects     []Change  `json:"suspects,omitempty"`
	MoreSuspects int       `json:"moreSuspects,omitempty"`
	Evidence     Evidence  `json:"evidence,omitempty"`
	Aftermath    Aftermath `json:"aftermath"`
	// Next is what to do, in order.
	Next []NextStep `json:"next"`
}

// Evidence is what points to a change as the cause of a failure.
type Evidence string

// The kinds of evidence, the strongest first.
const (
	// NamedInLog changes are named by the log of a component that is unwell, and NamedInError by the step's error.
	NamedInLog   Evidence = "log"
	NamedInError Evidence = "error"
	// ReadByUnwell changes are settings of a component that is unwell.
	ReadByUnwell Evidence = "setting"
	// JustMade changes only came before the failure.
	JustMade Evidence = "timing"
)

// Component is a service, a static pod or a pod, as it was seen at one moment.
type Component struct {
	// Node is empty where the component belongs to no node of the spec.
	Node string `json:"node,omitempty"`
	// Name is that of a service, as "gitopsctl logs" takes it, or else of a pod or of a command that has failed.
	Name string `json:"name"`
	// State is one short phrase, such as "CrashLoopBackOff, restarted 4 times, last exit code 1".
	State   string `json:"state"`
	Healthy bool   `json:"healthy"`
	// Log is the masked end of its log. A mask can miss what it does not know, so no public place may show it.
	Log []string `json:"log,omitempty"`
	// LogError says why the log could not be read. LogWithheld is true where it was, and is not shown.
	LogError    string `json:"logError,omitempty"`
	LogWithheld bool   `json:"logWithheld,omitempty"`
}

// Fate is what became of a failed step's change.
type Fate string

// The fates.
const (
	// Untouched targets never ran with the change.
	Untouched Fate = "untouched"
	// Undone targets have back what they had before.
	Undone Fate = "undone"
	// Left targets keep the change, or a part of it, or cannot be asked.
	Left Fate = "left"
)

// Obstacle is the kind of reason for which a change was left.
type Obstacle string

// The obstacles.
const (
	// NeedsCommit changes are taken back or mended by another commit.
	NeedsCommit Obstacle = "needs-commit"
	// OneWay changes are not safe to take back, not even by a revert.
	OneWay Obstacle = "one-way"
	// Worked changes are fine, and the step failed after them.
	Worked Obstacle = "worked"
	// NotRecovered nodes have got back what they had, and were not seen healthy on it.
	NotRecovered Obstacle = "not-recovered"
	// Unreachable is a node, or the Kubernetes API, that did not answer or refused. The next run takes the step up.
	Unreachable Obstacle = "unreachable"
	// Overtaken targets are another run's now, or somebody else has changed them.
	Overtaken Obstacle = "overtaken"
)

// Aftermath is how a failed step left its target.
type Aftermath struct {
	Fate Fate `json:"fate"`
	// Obstacle and Why say, for Left, why the change was not undone.
	Obstacle Obstacle `json:"obstacle,omitempty"`
	Why      string   `json:"why,omitempty"`
	// Snapshot names the one from before an upgrade that is OneWay, if that is known.
	Snapshot string `json:"snapshot,omitempty"`
	// Healthy is true if the target is a node, and was seen healthy afterwards. Problem is set if it was seen unwell.
	Healthy bool   `json:"healthy,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// NextStep is one thing for the operator to do.
type NextStep struct {
	// Text is a whole sentence without its full stop. It says where a Command is to be run.
	Text    string `json:"text"`
	Command string `json:"command,omitempty"`
}

// WithoutLogs returns the failures as a public place may show them.
func WithoutLogs(failures []Failure) []Failure {
	failures = slices.Clone(failures)
	for i := range failures {
		failures[i].Unwell = slices.Clone(failures[i].Unwell)
		for j, c := range failures[i].Unwell {
			failures[i].Unwell[j].Log, failures[i].Unwell[j].LogWithheld = nil, c.LogWithheld || len(c.Log) > 0
		}
	}
	return failures
}
