package controller

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gitopsctl/gitopsctl/internal/gitops/history"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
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

	mu sync.Mutex
	// fresh holds each cluster's runs that this process has under way, or that the file does not have yet.
	fresh map[string][]plan.Run
}

func newJournal(path string, log *slog.Logger) *journal {
	pending := make(chan func(*history.Store) error, 1024)
	return &journal{path: path, log: log, pending: pending, done: make(chan struct{}), fresh: map[string][]plan.Run{}}
}

func (j *journal) close() { close(j.done) }

func (j *journal) put(run plan.Run) {
	j.mu.Lock()
	j.fresh[run.Cluster] = runlog.Kept(runlog.Merged(j.fresh[run.Cluster], []plan.Run{runlog.Trimmed(run)}))
	j.mu.Unlock()
	name := run.Cluster
	j.enqueue(func(s *history.Store) error { return j.save(s, name) })
}

// save writes a cluster's fresh runs as they are by now, which makes up for any write that has failed.
func (j *journal) save(store *history.Store, cluster string) error {
	runs := j.freshRuns(cluster)
	if err := store.Put(runs...); err != nil {
		return err
	}
	saved := func(run plan.Run) bool {
		return run.Result != plan.RunRunning && slices.ContainsFunc(runs, func(written plan.Run) bool {
			return runlog.Same(run, written) && !runlog.Further(run, written)
		})
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.fresh[cluster] = slices.DeleteFunc(slices.Clone(j.fresh[cluster]), saved); len(j.fresh[cluster]) == 0 {
		delete(j.fresh, cluster)
	}
	return nil
}

func (j *journal) freshRuns(cluster string) []plan.Run {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.fresh[cluster]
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

// runs returns a cluster's runs, newest first, whether or not they are on the disk yet.
func (j *journal) runs(cluster string) []plan.Run {
	// A run may begin, or end and be saved, while the file is read.
	before := j.freshRuns(cluster)
	var saved []plan.Run
	if store := j.store.Load(); store != nil {
		var err error
		if saved, err = store.Runs(cluster); err != nil {
			j.report(err.Error())
		}
	}
	fresh := runlog.Merged(before, j.freshRuns(cluster))
	for i, run := range saved {
		same := func(other plan.Run) bool { return runlog.Same(run, other) }
		// The file is one process's at a time, so the run's own was killed before it could say more.
		if run.Result == plan.RunRunning && !slices.ContainsFunc(fresh, same) {
			saved[i] = runlog.CutOff(run)
		}
	}
	return runlog.Kept(runlog.Merged(saved, fresh))
}
