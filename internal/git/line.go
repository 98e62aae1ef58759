package git

import (
	"bytes"
	"io/fs"
	"slices"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
)

// Line is the history behind a commit, or behind a merge that is not made yet.
type Line struct {
	repo  *Repository
	heads []string
	// checkout is false for the watched branch, which alone says what the clusters should be.
	checkout bool
}

// BranchLine returns the history of a commit of the watched branch, and of any commits that are to be merged into it.
func (r *Repository) BranchLine(head string, merged ...string) Line {
	return Line{repo: r, heads: append([]string{head}, merged...)}
}

// CheckoutLine returns the history of a commit that somebody has checked out.
func (r *Repository) CheckoutLine(head string) Line {
	return Line{repo: r, heads: []string{head}, checkout: true}
}

// Head returns the commit that the line ends in, and when it was made.
func (l Line) Head() (hash string, made time.Time) {
	commit, _ := l.repo.Commit(l.heads[0])
	return l.heads[0], commit.Time
}

// Root is the fleet's path in the repository.
func (l Line) Root() string { return l.repo.folder }

// Fork returns the last commit that the line shares with another commit's history.
func (l Line) Fork(hash string) (_ string, known bool) {
	fork, err := l.repo.MergeBase(l.heads[0], hash)
	return fork, err == nil
}

// Since lists the commits on the way back from each head to another commit, by first parents. It is not complete if
// some way misses that commit, or if they are more than the limit.
func (l Line) Since(hash string, limit int) (commits []string, complete bool) {
	for _, at := range l.heads {
		for at != hash && !slices.Contains(commits, at) {
			commit, err := l.repo.Commit(at)
			if err != nil || len(commit.Parents) == 0 || len(commits) == limit {
				return commits, false
			}
			commits, at = append(commits, at), commit.Parents[0]
		}
	}
	return commits, true
}

// Parents returns those of a commit, or none if the repository lacks it.
func (l Line) Parents(hash string) []string {
	commit, _ := l.repo.Commit(hash)
	return commit.Parents
}

// Tree returns the fleet at any commit that the repository has.
func (l Line) Tree(hash string) (fs.FS, error) {
	tree, err := l.repo.Tree(hash)
	if err != nil {
		return nil, err
	}
	return tree, nil
}

// Includes reports whether a commit is known to be in the line.
func (l Line) Includes(hash string) bool {
	return slices.ContainsFunc(l.heads, func(head string) bool { return l.repo.reaches(head, hash) })
}

// Behind reports whether the line stops short of a commit. Where the two have parted, the newer one wins: history was
// rewritten. But a checkout that lacks what others have pushed is stale, however new its own commits are.
func (l Line) Behind(hash string, made time.Time) bool {
	if l.Includes(hash) {
		return false
	}
	head, headMade := l.Head()
	commit, err := l.repo.Commit(hash)
	if err != nil {
		// A shallow clone lacks its older commits too, so there only the time can tell.
		return l.checkout && !l.repo.isShallow() || !headMade.After(made)
	}
	return headMade.Before(commit.Time) || l.repo.reaches(hash, head) ||
		l.checkout && !l.repo.isShallow() && l.repo.wasPushed(hash)
}

func (r *Repository) reaches(from, hash string) bool {
	is, _ := r.IsAncestor(hash, from)
	return is
}

// wasPushed reports whether a remote-tracking branch has the commit.
func (r *Repository) wasPushed(hash string) bool {
	var tips []string
	_ = r.read(func() error {
		refs, err := r.store.IterReferences()
		if err != nil {
			return err
		}
		return refs.ForEach(func(ref *plumbing.Reference) error {
			if ref.Name().IsRemote() && ref.Type() == plumbing.HashReference {
				tips = append(tips, ref.Hash().String())
			}
			return nil
		})
	})
	return slices.ContainsFunc(tips, func(tip string) bool { return r.reaches(tip, hash) })
}

func (r *Repository) isShallow() (shallow bool) {
	_ = r.read(func() error {
		cut, err := r.store.Shallow()
		shallow = len(cut) > 0
		return err
	})
	return shallow
}

// SameFiles reports whether each of the paths reads the same in two trees of any kind, or is missing from both.
func SameFiles(a, b fs.FS, paths []string) bool {
	return !slices.ContainsFunc(paths, func(path string) bool {
		inA, _ := fs.ReadFile(a, path)
		inB, _ := fs.ReadFile(b, path)
		return !bytes.Equal(inA, inB)
	})
}
