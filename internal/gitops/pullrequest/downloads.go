package pullrequest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// downloadNote starts a word of the plan comment's note: url=URL:CONTENT, each as a digest. No commit says
// what an unlocked URL holds, so only the comment can tell later what its readers saw.
const downloadNote = "url="

// mostNoted keeps the note within the room that a comment leaves for it.
const mostNoted = 18

// tooManyNoted stands for all URLs past that. It matches no content, so while such a pull request is open or
// lately merged, every new URL needs a person.
const tooManyNoted = downloadNote + "more"

func downloadsNote(plans []*plan.Plan) (note string) {
	all := map[string]string{}
	for _, p := range plans {
		maps.Copy(all, p.NewDownloads)
	}
	for i, url := range slices.Sorted(maps.Keys(all)) {
		if i == mostNoted {
			return note + " " + tooManyNoted
		}
		note += " " + downloadNote + url + ":" + all[url]
	}
	return note
}

// contradicts reports whether a note shows other content than a plan has, for any of that plan's new URLs.
func contradicts(note string, p *plan.Plan) bool {
	return slices.ContainsFunc(strings.Fields(note), func(word string) bool {
		noted, isDownload := strings.CutPrefix(word, downloadNote)
		url, content, _ := strings.Cut(noted, ":")
		now, planned := p.NewDownloads[url]
		return word == tooManyNoted || isDownload && planned && now != content
	})
}

// ChangedSinceReview reports whether a pull request's plan showed other content for one of a plan's new URLs. A merge
// reaches the branch before the forge records it, so this asks the open ones too.
func (s *Service) ChangedSinceReview(ctx context.Context, p *plan.Plan) (bool, error) {
	if err := s.identify(ctx); err != nil {
		return false, err
	}
	since := time.Now().Add(-lookBack)
	if applied, err := s.host.Repo.Commit(p.AppliedRevision); err == nil && applied.Time.Before(since) {
		since = applied.Time
	}
	candidates, err := s.openOrUpdated(ctx, since)
	if err != nil {
		return false, err
	}
	for _, pr := range candidates {
		if pr.State == forge.Closed {
			continue
		}
		t, err := s.readThread(ctx, pr.Number)
		if err != nil {
			return false, err
		}
		if note, _, _ := t.lastPlan(); contradicts(note, p) {
			return true, nil
		}
	}
	return false, nil
}

// openOrUpdated lists each such pull request once, by number.
func (s *Service) openOrUpdated(ctx context.Context, since time.Time) ([]forge.PullRequest, error) {
	open, err := s.forge.PullRequests(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	recent, err := s.forge.PullRequests(ctx, since)
	all := slices.Concat(open, recent)
	slices.SortStableFunc(all, func(a, b forge.PullRequest) int { return a.Number - b.Number })
	return slices.CompactFunc(all, func(a, b forge.PullRequest) bool { return a.Number == b.Number }), err
}
