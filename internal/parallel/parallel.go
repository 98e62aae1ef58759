// Package parallel runs work side by side, so that a panic fails only the work that it belongs to.
// A panic in a goroutine comes up again in whoever waits for it, and Try turns it into an error.
//
// It touches nothing, and imports no other package of gitopsctl.
package parallel

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Calls is how many network calls one cluster may have under way.
const Calls = 128

// Panic is a panic as an error. It leaves out the panic's value, which may hold a secret.
type Panic struct {
	// Cause is the runtime's own complaint, or else the type of the value.
	Cause string
	// Stack is that of the goroutine that panicked. It is for a log, and not for a comment.
	Stack string
}

func (p *Panic) Error() string { return "internal error: " + p.Cause }

// Try returns the error of do, or a *Panic.
func Try(do func() error) (err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case *Panic:
			err = value
		case runtime.Error:
			err = &Panic{Cause: value.Error(), Stack: string(debug.Stack())}
		default:
			err = &Panic{Cause: fmt.Sprintf("a panic with a %T", value), Stack: string(debug.Stack())}
		}
	}()
	return do()
}

// Group is a set of goroutines. Its zero value has no limit.
type Group struct {
	running errgroup.Group
	panic   atomic.Pointer[Panic]
}

// SetLimit makes Go wait while that many functions run.
func (g *Group) SetLimit(limit int) { g.running.SetLimit(limit) }

// Go calls do in a new goroutine.
func (g *Group) Go(do func()) {
	g.running.Go(func() error {
		if p, ok := Try(func() error { do(); return nil }).(*Panic); ok { //nolint:errorlint // Try wraps nothing.
			g.panic.CompareAndSwap(nil, p)
		}
		return nil
	})
}

// Wait returns once all functions have ended. If one of them panicked, so does Wait.
func (g *Group) Wait() {
	_ = g.running.Wait()
	if p := g.panic.Swap(nil); p != nil {
		panic(p)
	}
}

// Map calls do for all items, at most limit at once, and returns the results in their order.
func Map[In, Out any](limit int, items []In, do func(In) Out) []Out {
	results := make([]Out, len(items))
	var group Group
	group.SetLimit(limit)
	for i, item := range items {
		group.Go(func() { results[i] = do(item) })
	}
	group.Wait()
	return results
}

// Read is Map for network calls, so that a plan takes about as long as its slowest node.
func Read[In, Out any](items []In, read func(In) Out) []Out { return Map(Calls, items, read) }

// Compute is Map for work that keeps a processor busy.
func Compute[In, Out any](items []In, do func(In) Out) []Out {
	return Map(runtime.GOMAXPROCS(0), items, do)
}

// Each is Map for work that can fail. It returns the error of the first item that has one.
func Each[In any](limit int, items []In, do func(In) error) error {
	return cmp.Or(Map(limit, items, do)...)
}
