package pullrequest

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"

	"github.com/gitopsctl/gitopsctl/internal/git"
)

// maxCompared is the size past which a file is compared only as a whole.
const maxCompared = 1 << 20

// edit is what a pull request did to the files of one cluster. It tells from later trees, and never from a commit's
// message, whether that still stands. Where a tree cannot be read, the edit is neither reverted nor intact.
type edit struct {
	service       *Service
	cluster       string
	before, after *git.Tree
	// files are those that differ. readBefore are all that the cluster read without the edit.
	files, readBefore []string
}

// editOf takes the commits before and after the edit, and the one that brought it to the branch.
func (s *Service) editOf(cluster, before, after, merged string) *edit {
	e := &edit{service: s, cluster: cluster, before: s.treeOf(before), after: s.treeOf(after)}
	if e.before == nil || e.after == nil {
		return e
	}
	e.readBefore = e.reads(e.before)
	unchanged := func(file string) bool { return e.before.ID(file) == e.after.ID(file) }
	e.files = slices.DeleteFunc(union(e.readBefore, e.reads(s.treeOf(merged))), unchanged)
	return e
}

func (s *Service) treeOf(commit string) *git.Tree {
	tree, err := s.host.Repo.Tree(commit)
	if err != nil {
		return nil
	}
	return tree
}

func (e *edit) reads(tree *git.Tree) []string {
	if tree == nil {
		return nil
	}
	files, _ := e.service.filesOf(tree, e.cluster, false)
	return files
}

// revertedBy reports whether a commit changes the edit's files so that nothing of the edit is left.
func (e *edit) revertedBy(commit git.Commit) bool {
	parent, tree := e.service.treeOf(commit.Parents[0]), e.service.treeOf(commit.Hash)
	if parent == nil || tree == nil || parent.SameAs(tree, e.files) {
		return false
	}
	for _, file := range e.files {
		if tree.ID(file) == e.before.ID(file) {
			continue
		}
		// A new file that was left behind does nothing once the cluster no longer reads it.
		if !slices.Contains(e.readBefore, file) && !slices.Contains(e.reads(tree), file) {
			continue
		}
		// Against the parent, lines that others have added next to the edit's are no part of the difference.
		made := hunksOf(e.before, e.after, file)
		if !undoes(hunksOf(e.after, tree, file), made) && !undoes(hunksOf(parent, tree, file), made) {
			return false
		}
	}
	return true
}

// intactAt reports whether a commit has every line that the edit wrote, and has put back none that it removed.
func (e *edit) intactAt(commit string) bool {
	tree := e.service.treeOf(commit)
	if tree == nil || e.before == nil || e.after == nil {
		return false
	}
	for _, file := range e.files {
		if tree.ID(file) == e.after.ID(file) {
			continue
		}
		made, later := hunksOf(e.before, e.after, file), hunksOf(e.after, tree, file)
		if len(made) == 0 || len(later) == 0 {
			return false
		}
		for _, h := range made {
			if slices.ContainsFunc(later, h.rewrittenBy) {
				return false
			}
		}
	}
	return true
}

// hunk is one run of lines that differ between two files.
type hunk struct {
	lcs.Diff
	// removed and added are sorted: where lines repeat, a comparison may start the same hunk at any of them.
	removed, added []string
}

// hunksOf returns none for a file that is too large.
func hunksOf(from, to *git.Tree, file string) (hunks []hunk) {
	a, okA := linesOf(from, file)
	b, okB := linesOf(to, file)
	if !okA || !okB {
		return nil
	}
	sorted := func(lines []string) []string { return slices.Sorted(slices.Values(lines)) }
	for _, d := range lcs.DiffLines(a, b) {
		hunks = append(hunks, hunk{d, sorted(a[d.Start:d.End]), sorted(b[d.ReplStart:d.ReplEnd])})
	}
	return hunks
}

// linesOf takes a missing file for an empty one, and leaves line endings out.
func linesOf(tree *git.Tree, file string) (lines []string, ok bool) {
	if tree.ID(file) == "" {
		return nil, true
	}
	if info, err := fs.Stat(tree, file); err != nil || info.Size() > maxCompared {
		return nil, false
	}
	data, err := fs.ReadFile(tree, file)
	for line := range strings.Lines(string(data)) {
		lines = append(lines, strings.TrimRight(line, "\r\n"))
	}
	return lines, err == nil
}

// undoes reports whether each of the hunks that were made has its opposite among the later ones.
func undoes(later, made []hunk) bool {
	later = slices.Clone(later)
	for _, h := range made {
		i := slices.IndexFunc(later, h.undoneBy)
		if i < 0 {
			return false
		}
		// Each line undoes only one, so that a change to three nodes is not reverted by its opposite on the first.
		later[i].removed, _ = without(later[i].removed, h.added)
		later[i].added, _ = without(later[i].added, h.removed)
	}
	return len(made) > 0
}

func (h hunk) undoneBy(later hunk) bool {
	_, gone := without(later.removed, h.added)
	_, back := without(later.added, h.removed)
	// New lines that give way to others were mended, not reverted.
	return gone && back && (len(h.removed) > 0 || len(later.added) == 0)
}

// rewrittenBy takes a hunk of a comparison that starts from the file which h ends in.
func (h hunk) rewrittenBy(later hunk) bool {
	if max(h.ReplStart, later.Start) < min(h.ReplEnd, later.End) {
		return true
	}
	rest, _ := without(later.added, h.removed)
	return later.Start <= h.ReplEnd && h.ReplStart <= later.End && len(rest) < len(later.added)
}

// without takes some sorted lines from others, and reports whether all were there.
func without(lines, some []string) (rest []string, all bool) {
	all = true
	for _, line := range lines {
		for len(some) > 0 && some[0] < line {
			some, all = some[1:], false
		}
		if len(some) > 0 && some[0] == line {
			some = some[1:]
		} else {
			rest = append(rest, line)
		}
	}
	return rest, all && len(some) == 0
}
