// Package reconcile compares a cluster with its spec, and applies the resulting plan
// without losing quorum. Talos, K3s and the add-ons share its planner and its executor.
//
// It reaches nodes, the Kubernetes API and downloads only through those drivers, and writes no
// file but snapshots, cached downloads, and the records of runs that the cluster could not take.
package reconcile

import (
	"io/fs"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// Options says where a reconciler keeps files, and what it calls itself.
type Options struct {
	// CacheDir holds downloads. It defaults to the user's cache folder.
	CacheDir string
	// StateDir holds etcd snapshots, unless the spec names a folder, and the runs that a cluster's history does not
	// have yet. It defaults to the user's state folder.
	StateDir string
	// Holder is shown to whoever finds the Lease taken. It defaults to the host's name.
	Holder string
}

// Request shapes a plan or an apply. Its zero value asks for the whole spec, behind all gates.
type Request struct {
	// Revision is the commit that the spec came from.
	Revision string
	// Commit describes Revision to the history, and By says who asks.
	Commit Commit
	By     Starter
	// Fleet is the tree that the spec came from, and History its git history. Without them nothing tells a stale
	// revision, and a renamed folder counts as another owner.
	Fleet   fs.FS
	History History
	// Allow lifts blockers by name.
	Allow []string
	// Nodes limits the plan to steps on these nodes.
	Nodes []string
	// Reboot asks for a reboot of these nodes, and nothing else.
	Reboot []string
	// Restore, if set, asks for a restore, and nothing else.
	Restore *Restore
	// Bootstrap allows founding a new cluster.
	Bootstrap bool
	// SkipGates takes no Lease and waits for no health. Identity checks stay.
	SkipGates bool

	// PlanID, if set, makes Apply refuse any other plan.
	PlanID string
	// Unattended makes Apply refuse a plan that needs a person.
	Unattended bool
	// PullRequest makes Apply hold the cluster for that pull request, until Release.
	PullRequest string
	// Approve sees the plan before Apply's first write, and may refuse it with an error.
	Approve func(*Plan) error
	// Progress is called for each event, by one goroutine at a time.
	Progress func(Event)
	// Watch gets the plan and the run's record after each event and each change of stage, by one goroutine at a
	// time. It may keep them. The record's last state is in the Result.
	Watch func(*Plan, Run)
	// Stop, once closed, ends Apply after the steps that are running.
	Stop <-chan struct{}
}

// Backups is how well a cluster is backed up.
type Backups struct {
	// Newest is when the newest snapshot was taken, and zero if there is none.
	Newest time.Time
	// Due is when the schedule asks for the next, and zero if it never does.
	Due time.Time
}

// The reasons for which Apply declines or stops, without a step having failed.
var (
	ErrBlocked     = policy.ErrBlocked
	ErrPlanChanged = runlog.ErrPlanChanged
	ErrNeedsPerson = policy.ErrNeedsPerson
	ErrLocked      = runlog.ErrLocked
	ErrPaused      = policy.ErrPaused
	ErrHeld        = policy.ErrHeld
	ErrWindow      = policy.ErrWindow
	ErrStopped     = runlog.ErrStopped
)

func (r Request) circumstances() policy.Circumstances {
	return policy.Circumstances{Attended: !r.Unattended, PullRequest: r.PullRequest, IgnoreHold: r.allows(allowHeld)}
}

// partial reports whether the request leaves part of the spec aside.
func (r Request) partial() bool {
	return len(r.Nodes) > 0 || len(r.Reboot) > 0 || r.Restore != nil
}

func (r Request) allows(name string) bool {
	return slices.Contains(r.Allow, name)
}

// commit is what the history says of the spec's origin.
func (r Request) commit() Commit {
	if r.Commit.Hash != r.Revision {
		return Commit{Hash: r.Revision}
	}
	return r.Commit
}
