package controller

import (
	"log/slog"
	"sync/atomic"

	"github.com/gitopsctl/gitopsctl/internal/gitops/history"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// journal writes the history in the background, so that no rollout waits for the disk.
type journal struct {
	path    string
	log     *slog.Logger
	pending chan func(*history.Store) error
	done    chan struct{}
	// store is nil until the file could be opened.
	store   atomic.Pointer[history.Store]
	failure atomic.Pointer[string]
}

func newJournal(path string, log *slog.Logger) *journal {
	pending := make(chan func(*history.Store) error, 1024)
	return &journal{path: path, log: log, pending: pending, done: make(chan struct{})}
}

func (j *journal) close() { close(j.done) }

func (j *journal) put(run plan.Run) {
	j.enqueue(func(s *history.Store) error { return s.Put(run) })
}

func (j *journal) prune(inFleet func(string) bool) {
	j.enqueue(func(s *history.Store) error { return s.Prune(inFleet) })
}

func (j *journal) enqueue(change func(*history.Store) error) {
	select {
	case j.pending <- change:
	default:
		j.report("the disk does not keep up")
	}
}

// write works until close, and then until nothing is pending.
func (j *journal) write() {
	j.apply(func(*history.Store) error { return nil })
	for {
		select {
		case change := <-j.pending:
			j.apply(change)
		case <-j.done:
			for len(j.pending) > 0 {
				j.apply(<-j.pending)
			}
			if store := j.store.Swap(nil); store != nil {
				_ = store.Close()
			}
			return
		}
	}
}

// apply opens the store if need be, so that the history comes back once the disk has room.
func (j *journal) apply(change func(*history.Store) error) {
	store := j.store.Load()
	var err error
	if store == nil {
		store, err = history.Open(j.path)
		j.store.Store(store)
	}
	if err == nil {
		err = runner.Try(j.log, func() error { return change(store) })
	}
	if err != nil {
		j.report(err.Error())
	} else {
		j.failure.Store(nil)
	}
}

func (j *journal) report(problem string) {
	if last := j.failure.Swap(&problem); last == nil || *last != problem {
		j.log.Error("history is not being saved; the clusters are not affected", "error", problem)
	}
}

func (j *journal) problem() string {
	if problem := j.failure.Load(); problem != nil {
		return *problem
	}
	return ""
}

func (j *journal) runs(cluster string) []plan.Run {
	store := j.store.Load()
	if store == nil {
		return nil
	}
	runs, err := store.Runs(cluster)
	if err != nil {
		j.report(err.Error())
	}
	return runs
}
