package pullrequest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
)

const (
	// maxWalk bounds the commits that one run is traced back through, and maxLookups those that change its cluster.
	maxWalk    = 300
	maxLookups = 30
	// maxMisses bounds the commits without a pull request that are looked up although the cluster has had them.
	maxMisses = 3
	// maxRebased is how far before a rebase merge's newest commit its others are recognised.
	maxRebased = 20
)

// trace is the merged pull requests that a cluster's run at one commit has something to tell.
type trace struct {
	*Service
	cluster, revision, applied string
	// walked goes back from the revision by first parents, and changed indexes those that change the cluster.
	walked  []git.Commit
	changed []int
	// merged has the newest first.
	merged []*mergedChange
	// unexplained is forge.ErrNotFound if a commit that is new to the cluster belongs to no pull request.
	unexplained error
	// missing holds the commits that the forge knew no pull request for in this trace.
	missing map[string]bool
}

// mergedChange is what one merged pull request does to one cluster.
type mergedChange struct {
	pr   forge.PullRequest
	edit *edit
	// revertedBy and changedBy are as an outcome's.
	revertedBy, changedBy string
	// later are the commits that have changed the cluster since, oldest first.
	later []string
	// over is set once the line can change no more at this commit.
	over bool
}

// traceOf makes one trace for all the records of a run.
func (s *Service) traceOf(ctx context.Context, record runner.Record, told string) (*trace, error) {
	t := &trace{Service: s, cluster: record.Cluster, revision: record.Commit.Hash, missing: map[string]bool{}}
	if t.applied = told; record.Plan != nil {
		t.applied = record.Plan.AppliedRevision
	}
	if known, ok := s.merges.traces.Get(t.cluster); ok {
		if last := known.(*trace); last.revision == t.revision && last.applied == t.applied && last.unexplained == nil {
			return last, nil
		}
	}
	if err := t.find(ctx, told); err != nil {
		return nil, err
	}
	s.merges.traces.Add(t.cluster, t)
	return t, nil
}

// find takes three kinds of pull request: those that are new to the cluster, those whose line another process left
// open, and those that any of these commits reverts. Only the first two cost calls to the forge for each commit.
func (t *trace) find(ctx context.Context, told string) error {
	// Either may be the head of a pull request, and so not on the branch itself.
	had, _ := t.host.Repo.MergeBase(t.applied, t.revision)
	told, _ = t.host.Repo.MergeBase(told, t.revision)
	var fresh []git.Commit
	isHad, caughtUp, misses := false, false, 0
	for hash := t.revision; len(t.walked) < maxWalk && len(t.changed) < maxLookups; {
		commit, err := t.host.Repo.Commit(hash)
		if err != nil || len(commit.Parents) == 0 {
			break
		}
		isHad, caughtUp = isHad || hash == had, caughtUp || hash == told
		if caughtUp && len(fresh) == 0 {
			break
		}
		t.walked, hash = append(t.walked, commit), commit.Parents[0]
		if !t.changes(t.cluster, hash, commit.Hash) {
			continue
		}
		t.changed = append(t.changed, len(t.walked)-1)
		isHad, caughtUp = isHad || t.includes(had, commit.Hash), caughtUp || t.includes(told, commit.Hash)
		if caughtUp && !t.anyReverts(fresh, commit) {
			continue
		}
		// Where the cluster does not say what it has, only the time tells whether a commit can be new to it.
		recent := time.Since(commit.Time) < lookBack
		isNew := !isHad && !caughtUp && (had != "" || recent || len(t.walked) == 1)
		pr, err := t.mergedWith(ctx, isNew)
		switch {
		case errors.Is(err, forge.ErrNotFound) && isNew:
			t.unexplained = err
		case errors.Is(err, forge.ErrNotFound):
			misses++
		case err != nil:
			return err
		case slices.ContainsFunc(t.merged, func(m *mergedChange) bool { return m.pr.Number == pr.Number }):
		case isNew:
			if err := t.take(ctx, pr); err != nil {
				return err
			}
		default:
			line, reported, err := t.lineOn(ctx, pr)
			if err != nil {
				return err
			}
			open := reported && !line.settled() || !reported && recent && !caughtUp
			if open || reported && len(fresh) > 0 {
				if err := t.take(ctx, pr); err != nil {
					return err
				}
			}
			caughtUp = caughtUp || !open
		}
		if !caughtUp {
			fresh, caughtUp = append(fresh, commit), misses >= maxMisses
		}
	}
	return nil
}

// includes is false for a commit that is unknown.
func (s *Service) includes(commit, ancestor string) bool {
	if commit == "" {
		return false
	}
	is, _ := s.host.Repo.IsAncestor(ancestor, commit)
	return is
}

// anyReverts needs only git.
func (t *trace) anyReverts(later []git.Commit, commit git.Commit) bool {
	if len(later) == 0 {
		return false
	}
	e := t.editOf(t.cluster, commit.Parents[0], commit.Hash, commit.Hash)
	return slices.ContainsFunc(later, e.revertedBy)
}

// lineOn reads what a pull request says of the cluster, if it has a report at all.
func (t *trace) lineOn(ctx context.Context, pr forge.PullRequest) (_ outcome, reported bool, _ error) {
	thread, err := t.readThread(ctx, pr.Number)
	if err != nil {
		return outcome{}, false, err
	}
	l := readLedger(thread, pr)
	return l.entry(t.cluster).outcome, l.subject != "", nil
}

// take adds a pull request, with what the commits after it have made of its change.
func (t *trace) take(ctx context.Context, pr forge.PullRequest) error {
	at := slices.IndexFunc(t.walked, func(c git.Commit) bool { return c.Hash == pr.MergeCommit })
	if at < 0 {
		at = len(t.walked) - 1
	}
	before, after, err := t.ownCommits(ctx, pr)
	if err != nil {
		return err
	}
	m := &mergedChange{pr: pr, edit: t.editOf(t.cluster, before, after, t.walked[at].Hash)}
	t.merged = append(t.merged, m)
	for _, i := range slices.Backward(t.changed) {
		if i >= at {
			continue
		}
		later := t.walked[i]
		switch m.later = append(m.later, later.Hash); {
		case m.edit.revertedBy(later):
			m.revertedBy, m.changedBy = later.Hash, ""
			return nil
		case m.edit.intactAt(later.Hash):
			m.changedBy = ""
		case m.changedBy == "":
			m.changedBy = later.Hash
		}
	}
	return nil
}

// ownCommits returns two commits whose difference is a merged pull request's own change, however it was merged.
func (s *Service) ownCommits(ctx context.Context, pr forge.PullRequest) (before, after string, _ error) {
	merge, err := s.host.Repo.Commit(pr.MergeCommit)
	if err != nil || len(merge.Parents) == 0 {
		return pr.MergeCommit, pr.MergeCommit, nil // A force push has taken it off the branch.
	}
	if len(merge.Parents) > 1 {
		return merge.Parents[0], merge.Hash, nil
	}
	// A rebased commit may hold only the end of the change, and nothing tells it from a squashed one.
	base := merge.Parents[0]
	if pr.Head == merge.Hash {
		// After a fast-forward, only our plan still says where the branch was.
		t, err := s.readThread(ctx, pr.Number)
		if err != nil {
			return "", "", err
		}
		note, _, _ := t.lastPlan()
		if _, noted, ok := strings.Cut(note, " base="); ok {
			if noted, _, _ = strings.Cut(noted, " "); s.includes(base, noted) {
				base = noted
			}
		}
	} else if err := s.fetchHead(ctx, pr); errors.Is(err, git.ErrNotFound) || errors.Is(err, git.ErrTooLarge) {
		return base, merge.Hash, nil
	} else if err != nil {
		return "", "", err
	}
	start, err := s.host.Repo.MergeBase(base, pr.Head)
	return start, pr.Head, err
}

// mergedWith finds the pull request that brought the last of the walked commits. A rebase merge
// is known only by its newest commit, so the newer ones are tried too.
func (t *trace) mergedWith(ctx context.Context, mayBeRecordedLate bool) (forge.PullRequest, error) {
	last := len(t.walked) - 1
	for i := last; i >= max(0, last-maxRebased); i-- {
		// A rebase makes no merge commit.
		if i < last && (len(t.walked[i].Parents) > 1 || len(t.walked[last].Parents) > 1) {
			break
		}
		pr, err := t.mergedAs(ctx, t.walked[i].Hash, mayBeRecordedLate)
		if errors.Is(err, forge.ErrNotFound) {
			continue
		}
		if err != nil || i == last {
			return pr, err
		}
		before, after, err := t.ownCommits(ctx, pr)
		if err != nil || !t.includes(before, t.walked[last].Hash) && t.changes(t.cluster, before, after) {
			return pr, err
		}
		break
	}
	return forge.PullRequest{}, forge.ErrNotFound
}

// mergedAs asks the forge about a commit once for all clusters, unless its answer may yet change.
func (t *trace) mergedAs(ctx context.Context, commit string, mayBeRecordedLate bool) (forge.PullRequest, error) {
	known, asked := t.merges.mergedAs.Get(commit)
	if pr, found := known.(forge.PullRequest); found {
		return pr, nil
	}
	if t.missing[commit] || asked && !mayBeRecordedLate {
		return forge.PullRequest{}, forge.ErrNotFound
	}
	pr, err := t.forge.MergedAs(ctx, commit)
	if errors.Is(err, forge.ErrNotFound) || (err == nil && pr.Branch != t.host.Branch) {
		t.missing[commit] = true
		t.merges.mergedAs.Add(commit, nil)
		return pr, forge.ErrNotFound
	}
	if err == nil {
		t.merges.mergedAs.Add(commit, pr)
	}
	return pr, err
}

// changes reports whether a cluster reads differently at two commits.
func (s *Service) changes(cluster, from, to string) bool {
	before, err := s.host.Repo.Tree(from)
	if err != nil {
		return false
	}
	after, err := s.host.Repo.Tree(to)
	if err != nil {
		return false
	}
	differs, _ := s.differs(before, after, cluster)
	return differs
}
