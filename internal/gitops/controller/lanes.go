package controller

import (
	"context"
	"sync"
	"time"
)

// laneTime is when a run gives up its place. By then it is waiting for the network.
const laneTime = 5 * time.Second

// lanes bound the runs that plan at once, and so the memory. A commit never waits behind
// routine checks, and neither of them waits behind clusters that did not answer last time.
type lanes struct {
	changed, routine, faulty lane
}

// lane has a place for each run that it admits.
type lane chan struct{}

// newLanes leaves a commit room beside a score of clusters that have only just gone silent.
func newLanes() lanes {
	return lanes{changed: make(lane, 24), routine: make(lane, 8), faulty: make(lane, 24)}
}

// enter waits for a place. A routine check moves to the lane of commits once changed is closed.
func (l lanes) enter(ctx context.Context, faulty bool, changed <-chan struct{}) (leave func(), err error) {
	chosen := l.routine
	if faulty {
		chosen, changed = l.faulty, nil
	} else if closed(changed) {
		chosen, changed = l.changed, nil
	}
	for entered := false; !entered; {
		select {
		case chosen <- struct{}{}:
			entered = true
		case <-changed:
			chosen, changed = l.changed, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	free := sync.OnceFunc(func() { <-chosen })
	timer := time.AfterFunc(laneTime, free)
	return func() {
		timer.Stop()
		free()
	}, nil
}
