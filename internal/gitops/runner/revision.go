package runner

import (
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// Revision is a commit of the fleet.
type Revision struct {
	Commit plan.Commit
	Tree   *git.Tree
	// Empty is true for a commit that changes no file, which asks for failed rollouts to be retried.
	Empty bool
	repo  *git.Repository
}

// ReadRevision reads a commit that the repository has.
func ReadRevision(repo *git.Repository, hash string) (*Revision, error) {
	commit, err := repo.Commit(hash)
	if err != nil {
		return nil, err
	}
	tree, err := repo.Tree(hash)
	if err != nil {
		return nil, err
	}
	r := &Revision{repo: repo, Tree: tree, Commit: plan.Commit{
		Hash: hash, Subject: runlog.Brief(commit.Subject), Author: runlog.Brief(commit.Author), Time: commit.Time,
	}}
	if len(commit.Parents) == 1 {
		parent, err := repo.Commit(commit.Parents[0])
		r.Empty = err == nil && parent.Tree == commit.Tree
	}
	return r, nil
}

// Request asks for the plan of this commit.
func (r *Revision) Request() reconcile.Request {
	return reconcile.Request{Revision: r.Commit.Hash, Fleet: r.Tree, History: r.repo.BranchLine(r.Commit.Hash)}
}

// sameFiles reports whether the files read the same at another commit.
// It reports false for a commit that the repository does not have.
func (r *Revision) sameFiles(commit string, files []string) bool {
	if commit == r.Commit.Hash {
		return true
	}
	// Most clusters have no failed commit, and a search that misses makes the repository read its packs again.
	if commit == "" {
		return false
	}
	tree, err := r.repo.Tree(commit)
	return err == nil && tree.SameAs(r.Tree, files)
}

// Repeats reports whether a rollout of this revision would only repeat one that failed, at any of the
// commits. So a commit for some other cluster does not retry this one's failed rollout.
func (r *Revision) Repeats(files []string, failed ...string) bool {
	return slices.ContainsFunc(failed, func(commit string) bool {
		return commit == r.Commit.Hash || (!r.Empty && r.sameFiles(commit, files))
	})
}
