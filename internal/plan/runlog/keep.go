package runlog

import (
	"cmp"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// MaxRuns is how many runs of a cluster are kept, wherever that is.
	MaxRuns = 50
	// maxIdle is how many of those may have ended before their first step.
	maxIdle = 10
	// pastEvents is how many of a run's last events are kept.
	pastEvents = 30
)

// Trimmed returns a run as it is kept.
func Trimmed(run plan.Run) plan.Run {
	run.Events = slices.Clone(run.Events[max(0, len(run.Events)-pastEvents):])
	return run
}

// Same reports whether two records are of one run.
func Same(a, b plan.Run) bool { return a.ID == b.ID && a.Started.Equal(b.Started) }

// Further reports whether a record says more of its run than another does. The run's own word of its end comes first.
// Short of that the later news counts, since a process that was taken for gone may only have slept.
func Further(a, b plan.Run) bool {
	rank := func(yes bool) int {
		if yes {
			return 1
		}
		return 0
	}
	ended := func(run plan.Run) int { return rank(run.Result != plan.RunRunning && !run.Lost) }
	return cmp.Or(ended(a)-ended(b), lastSign(a).Compare(lastSign(b)), rank(a.Lost)-rank(b.Lost)) > 0
}

// lastSign is the last moment at which a run is known to have lived.
func lastSign(run plan.Run) time.Time {
	if n := len(run.Events); n > 0 && run.Events[n-1].Time.After(run.Started) {
		return run.Events[n-1].Time
	}
	return run.Started
}

// Merged has each run once, as far as any of the lists knows it, newest first. Of equal records it takes the last.
func Merged(lists ...[]plan.Run) (merged []plan.Run) {
	for _, run := range slices.Concat(lists...) {
		i := slices.IndexFunc(merged, func(other plan.Run) bool { return Same(run, other) })
		if i < 0 {
			merged = append(merged, run)
		} else if !Further(merged[i], run) {
			merged[i] = run
		}
	}
	slices.SortStableFunc(merged, func(a, b plan.Run) int { return b.Started.Compare(a.Started) })
	return merged
}

// Kept returns those of a cluster's runs, given newest first, that its history keeps. A gate that fails is tried again
// and again, and those tries must not push out the runs that changed something.
func Kept(runs []plan.Run) (kept []plan.Run) {
	idles := 0
	for i, run := range runs {
		if isIdle(run) {
			if i > 0 && repeats(runs[i-1], run) || idles == maxIdle {
				continue
			}
			idles++
		}
		kept = append(kept, run)
	}
	return kept[:min(len(kept), MaxRuns)]
}

func isIdle(run plan.Run) bool {
	return run.Result != plan.RunRunning && len(run.Steps) > 0 && run.Count(plan.NotReached) == len(run.Steps)
}

func repeats(later, run plan.Run) bool {
	return isIdle(later) && later.PlanID == run.PlanID && later.Commit.Hash == run.Commit.Hash &&
		later.Result == run.Result && later.By.Via == run.By.Via
}

// Milestones grows as steps begin and end. A record is saved at once when it does.
func Milestones(run plan.Run) int {
	return len(run.Steps) - run.Count(plan.NotReached) + run.Count(plan.Done) + run.Count(plan.Failed) +
		len(run.Failures)
}
