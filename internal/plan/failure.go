package plan

import "slices"

// Failure explains a step that failed, or that gave up at its gates. Every surface shows this same report.
type Failure struct {
	// Step is an index into the plan's steps.
	Step   int    `json:"step"`
	Action Action `json:"action"`
	Target string `json:"target"`
	Stage  Stage  `json:"stage"`
	// Error is what went wrong with the step itself. It never holds a log.
	Error string `json:"error"`
	// Awaited is what the step waited for in vain, if it ended so. Error names it too.
	Awaited string `json:"awaited,omitempty"`
	// Unwell are the components as they were before anything was undone, the likeliest origin first.
	Unwell []Component `json:"unwell,omitempty"`
	// Suspects are the step's changes that most likely caused the failure. There are none if nothing points to one.
	Suspects  []Change  `json:"suspects,omitempty"`
	Aftermath Aftermath `json:"aftermath"`
	// Next is what to do, in order.
	Next []NextStep `json:"next"`
}

// Component is a service, a static pod or a pod, as it was seen at one moment.
type Component struct {
	// Node is empty where the component belongs to no node of the spec.
	Node string `json:"node,omitempty"`
	// Name is what "gitopsctl logs" takes as its service, such as "kubelet" or "kube-apiserver".
	Name string `json:"name"`
	// State is one short phrase, such as "CrashLoopBackOff, restarted 4 times, last exit code 1".
	State   string `json:"state"`
	Healthy bool   `json:"healthy"`
	// Log is the masked end of its log. A mask can miss what it does not know, so no public place may show it.
	Log []string `json:"log,omitempty"`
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

// Aftermath is how a failed step left its target.
type Aftermath struct {
	Fate Fate `json:"fate"`
	// Why says, for Left, why the change was not undone.
	Why string `json:"why,omitempty"`
	// Healthy is true if the target is a node, and was seen healthy afterwards. Problem is set if it was seen not to be.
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
		for j := range failures[i].Unwell {
			failures[i].Unwell[j].Log = nil
		}
	}
	return failures
}
