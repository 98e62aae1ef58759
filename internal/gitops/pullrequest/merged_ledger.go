package pullrequest

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

const (
	mergedSubject = "merged"
	// ledgerNote starts the note of that comment's marker. The packed ledger follows.
	ledgerNote = "record1="
)

// ledger is all that a merged pull request has been told. Its comment's marker holds it, so that any later process
// can go on from there. Whoever can push can edit that, so it decides nothing but the comment and the check.
type ledger struct {
	// subject is the comment's, and empty while there is none.
	subject string
	Entries []entry `json:"entries"`
	Parts   []part  `json:"parts,omitempty"`
	// Check is a digest of the last status that the forge took.
	Check string `json:"check,omitempty"`
	// Cut is true once a part had to go for lack of room.
	Cut bool `json:"cut,omitempty"`
}

// entry is one cluster's.
type entry struct {
	outcome
	// Seen is the start of the last rollout that went into the outcome.
	Seen   time.Time `json:"seen,omitzero"`
	Advice nextMove  `json:"advice,omitzero"`
}

// partKind is what a part shows. The kinds are in the order in which they are shown, and in which they get room.
type partKind int

const (
	firstFailure partKind = iota
	lastFailure
	// waitedPlan is the plan as it was before any of it ran, and leftPlan what waits of it since.
	waitedPlan
	leftPlan
	// earlierReport is the text of a comment that had no ledger.
	earlierReport
)

// part is a passage of the comment that is kept word for word. The marker only says how to find it again.
type part struct {
	Cluster string   `json:"cluster,omitempty"`
	Kind    partKind `json:"kind"`
	// Head is a digest of its first line, and Sum of all its Lines.
	Head  string `json:"head"`
	Sum   string `json:"sum"`
	Lines int    `json:"lines"`
	// Public takes the place of a text with logs, should the repository stop being private.
	Public string `json:"public,omitempty"`
	text   string
}

func newPart(cluster string, kind partKind, text string) part {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return part{
		Cluster: cluster, Kind: kind, Head: digest(lines[0]), Sum: digest(lines...), Lines: len(lines),
		text: strings.Join(lines, "\n"),
	}
}

// entry returns "not started" for a cluster that has none.
func (l *ledger) entry(cluster string) entry {
	if i := slices.IndexFunc(l.Entries, func(e entry) bool { return e.Cluster == cluster }); i >= 0 {
		return l.Entries[i]
	}
	return entry{outcome: outcome{Cluster: cluster, Standing: standingNotStarted}}
}

func (l *ledger) hasEntry(cluster string) bool {
	return slices.ContainsFunc(l.Entries, func(e entry) bool { return e.Cluster == cluster })
}

func (l *ledger) setEntry(e entry) {
	l.Entries = append(slices.DeleteFunc(l.Entries, func(other entry) bool { return other.Cluster == e.Cluster }), e)
	slices.SortFunc(l.Entries, func(a, b entry) int { return cmp.Compare(a.Cluster, b.Cluster) })
}

func (l *ledger) outcomes() []outcome {
	outcomes := make([]outcome, len(l.Entries))
	for i, e := range l.Entries {
		outcomes[i] = e.outcome
	}
	return outcomes
}

func (l *ledger) hasPart(cluster string, kind partKind) bool {
	return slices.ContainsFunc(l.Parts, func(p part) bool { return p.Cluster == cluster && p.Kind == kind })
}

func (l *ledger) dropPart(cluster string, kind partKind) {
	l.Parts = slices.DeleteFunc(l.Parts, func(p part) bool { return p.Cluster == cluster && p.Kind == kind })
}

func (l *ledger) setPart(p part) {
	l.dropPart(p.Cluster, p.Kind)
	l.Parts = append(l.Parts, p)
	slices.SortFunc(l.Parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Cluster, b.Cluster))
	})
}

func (l *ledger) hasLogs() bool {
	return slices.ContainsFunc(l.Parts, func(p part) bool { return p.Public != "" })
}

func (l *ledger) dropLogs() {
	for i, p := range l.Parts {
		if p.Public != "" {
			l.Parts[i] = newPart(p.Cluster, p.Kind, p.Public)
		}
	}
}

// dropAdvice takes what to do out of a failure's report, once that is out of date.
func (l *ledger) dropAdvice(cluster string, kinds ...partKind) {
	for i, p := range l.Parts {
		if p.Cluster == cluster && slices.Contains(kinds, p.Kind) {
			l.Parts[i] = newPart(cluster, p.Kind, report.WithoutAdvice(p.text))
			l.Parts[i].Public = report.WithoutAdvice(p.Public)
		}
	}
}

func (l *ledger) note() string { return ledgerNote + pack(l) }

// readLedger returns an empty ledger for a pull request that has no report.
func readLedger(t *thread, pr forge.PullRequest) *ledger {
	l := &ledger{}
	for _, c := range t.comments {
		subject, note := t.markerOf(c)
		if subject != mergedSubject && !strings.HasPrefix(subject, mergedSubject+" ") {
			continue
		}
		lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(c.Body, "\r\n", "\n")), "\n")
		if stored := parseNote(note); stored != nil {
			stored.subject = subject
			stored.findParts(lines)
			return stored
		}
		l.subject = subject
		l.adopt(lines[:len(lines)-1], pr)
	}
	return l
}

func parseNote(note string) *ledger {
	encoded, ok := strings.CutPrefix(note, ledgerNote)
	var l ledger
	if !ok || !unpack(encoded, &l) || slices.ContainsFunc(l.Entries, entry.forged) {
		return nil
	}
	return &l
}

// findParts drops a part that somebody has edited, so that what they struck out never comes back.
func (l *ledger) findParts(lines []string) {
	starts := map[string][]int{}
	for i, line := range lines {
		starts[digest(line)] = append(starts[digest(line)], i)
	}
	for i, p := range l.Parts {
		for _, at := range starts[p.Head] {
			if p.Lines > 0 && p.Lines <= len(lines)-at && digest(lines[at:at+p.Lines]...) == p.Sum {
				l.Parts[i].text = strings.Join(lines[at:at+p.Lines], "\n")
				break
			}
		}
	}
	l.Parts = slices.DeleteFunc(l.Parts, func(p part) bool { return p.text == "" })
}

// saidBefore matches a cluster's heading in a report of the first release, and its line in one whose note is damaged.
var saidBefore = regexp.MustCompile("^(?:### |- )`?([A-Za-z0-9._-]+)`?: (?:\\*\\*)?(applied|no changes|failed)\\b")

// adopt takes over a report that has no ledger. The first release wrote one for each of its processes.
func (l *ledger) adopt(lines []string, pr forge.PullRequest) {
	for _, line := range lines {
		if match := saidBefore.FindStringSubmatch(line); match != nil {
			e := l.entry(match[1])
			if e.Standing, e.Begun = standing(match[2]), true; e.Standing == standingFailed {
				e.FailedAt = pr.MergeCommit
			}
			l.setEntry(e)
		}
	}
	l.setPart(newPart("", earlierReport, "<details><summary>An earlier report</summary>\n\n"+
		strings.TrimSpace(strings.Join(lines, "\n"))+"\n\n</details>"))
}
