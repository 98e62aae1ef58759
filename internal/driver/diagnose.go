package driver

import (
	"context"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Diagnoser says what runs on a node, and what that has logged. It only reads, needs no Kubernetes API where the
// node itself can tell, and masks nothing: the engine does that.
type Diagnoser interface {
	// Components lists the node's services and static pods, without their logs. What others depend on comes first,
	// so the first one that is not healthy is the likeliest origin of a failure.
	Components(ctx context.Context, node string) ([]plan.Component, error)
	// Log gives a component's log to line, oldest first, and without colour codes or a container runtime's prefix.
	// For one that crashes again and again it is the log of a start that failed.
	Log(ctx context.Context, node, component string, options LogOptions, line func(string)) error
}

// LogOptions says how much of a log is wanted.
type LogOptions struct {
	// Tail is how many of the last lines, or all of them if it is negative.
	Tail int
	// Follow goes on with new lines until the context ends.
	Follow bool
}
