package pullrequest

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// overriderOf returns the first commit to take away the effect of a change whose lines still stand, as another layer
// of the spec can. It returns "" if the change has its effect at a commit, or if that cannot be told.
func (s *Service) overriderOf(m *mergedChange, commit string) string {
	e, merged := m.edit, s.treeOf(m.pr.MergeCommit)
	later := slices.DeleteFunc(slices.Clone(m.later), func(hash string) bool { return !s.includes(commit, hash) })
	if len(later) == 0 || merged == nil || e.before == nil || e.after == nil {
		return ""
	}
	made := s.offlineSteps(&proposal{before: e.before, after: e.after}, e.cluster)
	overridden := func(commit string) bool {
		tree := s.treeOf(commit)
		return tree != nil && overrides(s.offlineSteps(&proposal{before: merged, after: tree}, e.cluster), made)
	}
	last := len(later) - 1
	if !overridden(later[last]) {
		return ""
	}
	if i := slices.IndexFunc(later[:last], overridden); i >= 0 {
		return later[i]
	}
	return later[last]
}

// overrides reports whether later steps take back any value that earlier ones gave a target.
func overrides(later, made []plan.Step) bool {
	type field struct{ target, path string }
	given := map[field]plan.Change{}
	for _, step := range made {
		for _, change := range step.Changes {
			given[field{step.Target, change.Path}] = change
		}
	}
	for _, step := range later {
		for _, change := range step.Changes {
			if first, same := given[field{step.Target, change.Path}]; same && !outlasts(first, change.After) {
				return true
			}
		}
	}
	return false
}

// outlasts goes by words, so that a list which gains an item keeps the one that a change gave it.
func outlasts(change plan.Change, value string) bool {
	before, after, now := wordsIn(change.Before), wordsIn(change.After), wordsIn(value)
	for word := range after {
		if !before[word] && !now[word] {
			return false
		}
	}
	for word := range before {
		if !after[word] && now[word] {
			return false
		}
	}
	return true
}

func wordsIn(value string) map[string]bool {
	words := map[string]bool{}
	parts := func(r rune) bool { return strings.ContainsRune(" \n,[]{}\"'", r) }
	for word := range strings.FieldsFuncSeq(value, parts) {
		words[word] = true
	}
	return words
}
