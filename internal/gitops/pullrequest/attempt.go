package pullrequest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// mostLines keeps an apply to a whole fleet within one comment.
const mostLines = 60

// attemptNote starts the note that holds an attempt.
const attemptNote = "attempt1="

// attempt is what one apply command has done. Its reply shows it, and keeps it in its marker, so that any later process
// can finish the reply and tell the check. Whoever can push can change a marker, so it decides only what is shown.
type attempt struct {
	Head string `json:"head"`
	Base string `json:"base,omitempty"`
	// Ref is the one that the check on Head belongs to.
	Ref string `json:"ref,omitempty"`
	// Merged is true if the pull request was merged before the command.
	Merged  bool      `json:"merged,omitempty"`
	By      string    `json:"by,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Running bool      `json:"running,omitempty"`
	// Outcomes are in the order of the rollout.
	Outcomes []outcome `json:"outcomes,omitempty"`
	// Unasked are the pull request's other clusters.
	Unasked []string `json:"unasked,omitempty"`
	// Released stands alone with Head, in the comment that tells of a hold's end.
	Released []string `json:"released,omitempty"`
}

// note leaves out the reasons, which have no bound.
func (a attempt) note() string {
	a.Outcomes = slices.Clone(a.Outcomes)
	for i := range a.Outcomes {
		a.Outcomes[i].Why = ""
	}
	return attemptNote + pack(a)
}

// attemptIn reads the marker of a reply, or of a release.
func (t *thread) attemptIn(c forge.Comment) (a attempt, ok bool) {
	_, note := t.markerOf(c)
	packed, ok := strings.CutPrefix(note, attemptNote)
	return a, ok && unpack(packed, &a) && !slices.ContainsFunc(a.Outcomes, outcome.forged)
}

// forged is true for a standing that is none of ours. It is the one word of a marker that a comment shows unquoted.
func (o outcome) forged() bool {
	for _, p := range checkPhrases {
		if p.verdict == string(o.Standing) {
			return false
		}
	}
	return true
}

// attemptsOn returns what was done with a head before the merge, oldest first.
func (t *thread) attemptsOn(head string) (attempts []attempt) {
	for _, c := range t.comments {
		if a, ok := t.attemptIn(c); ok && a.Head == head && !a.Merged {
			attempts = append(attempts, a)
		}
	}
	return attempts
}

func (a attempt) succeeded() bool {
	return !a.Running && !slices.ContainsFunc(a.Outcomes, func(o outcome) bool { return !o.settled() })
}

// ended returns the attempt as it stays. Nothing comes back for a command, so none of its clusters waits any more.
func (a attempt) ended() attempt {
	a.Running, a.Outcomes = false, slices.Clone(a.Outcomes)
	stoppedAt := ""
	for i, o := range a.Outcomes {
		if o.Standing == standingWaiting || o.Standing == standingApplying {
			o.Standing = standingNotStarted
			if o.Begun {
				o.Standing = standingInterrupted
			}
		}
		if stoppedAt != "" && o.Standing == standingNotStarted {
			o.Why = "the apply stopped at " + stoppedAt
		} else if stoppedAt == "" && !o.settled() {
			stoppedAt = o.Cluster
		}
		a.Outcomes[i] = o
	}
	return a
}

func (a attempt) heading() string {
	has := func(s standing) bool {
		return slices.ContainsFunc(a.Outcomes, func(o outcome) bool { return o.Standing == s })
	}
	switch {
	case a.Running:
		return "Applying"
	case a.succeeded() && has(standingApplied):
		return "Applied"
	case a.succeeded():
		return "Nothing to apply"
	case has(standingFailed):
		return "The apply failed"
	case has(standingInterrupted):
		return "Interrupted"
	}
	return "The apply did not finish"
}

// lines has a line for each cluster or, if those are too many, for the ones at which the apply stands.
func (a attempt) lines() string {
	if len(a.Outcomes) <= mostLines {
		return outcomeLines(a.Outcomes)
	}
	at := slices.IndexFunc(a.Outcomes, func(o outcome) bool { return !o.settled() })
	if at < 0 {
		return fmt.Sprintf("All %d clusters have the change.", len(a.Outcomes))
	}
	return fmt.Sprintf("%d of %d clusters have the change. The next ones:\n\n%s",
		at, len(a.Outcomes), outcomeLines(a.Outcomes[at:min(at+mostLines, len(a.Outcomes))]))
}

// reply is the whole comment. The failures must have passed the gate, and held names the clusters that it put on hold.
func (a attempt) reply(t *thread, branch string, failures []plan.Failure, held []string) string {
	of := proposal{head: a.Head, base: a.Base, pr: forge.PullRequest{State: forge.Open, Branch: branch}}
	if a.Merged {
		of.pr.State = forge.Merged
	}
	start := fmt.Sprintf("### %s\n\n%s\n\n", a.heading(), a.lines())
	end := fmt.Sprintf("%s Asked for by %s.%s", of.commits(), code(a.By), a.closingWords(held))
	if len(failures) > 0 {
		room := t.room() - len(start) - len(end) - len(a.note())
		start += strings.TrimSpace(report.FailuresMarkdown(failures, max(room, 1))) + "\n\n"
	}
	return start + end
}

// closingWords stay true whatever becomes of the pull request, since the reply is not edited again.
func (a attempt) closingWords(held []string) (text string) {
	switch {
	case a.Running:
		return ""
	case a.Merged && !a.succeeded():
		return " This pull request is merged, so it holds nothing. " +
			"To go on from here, comment `gitopsctl plan`, and apply that plan."
	case !a.succeeded():
		text = " The command is not run again. What is left gets a new plan while this pull request is open."
	}
	if len(held) > 0 {
		text += fmt.Sprintf(" This apply put a hold on %s, which lasts until this pull request is merged or closed, "+
			"or someone comments `gitopsctl unlock`.", codeList(held))
	}
	return text
}

// headCheck sums up all that was done with one head, so that an apply to one cluster hides no failure on another.
// It is pending only while a command runs, since nothing else would end that. Clusters that nobody asked for are named,
// and keep no pull request from being merged.
func headCheck(attempts []attempt) (_ forge.StatusState, description string, names []string) {
	outcomes, released := map[string]outcome{}, map[string]bool{}
	var last attempt
	for _, a := range attempts {
		for _, name := range a.Released {
			released[name] = true
		}
		for _, name := range a.Unasked {
			outcomes[name] = cmp.Or(outcomes[name], outcome{Cluster: name, Standing: standingNotStarted})
		}
		for _, o := range a.Outcomes {
			earlier, known := outcomes[o.Cluster]
			if last = a; known && o.Standing == standingNotStarted {
				continue
			}
			if o.Begun {
				delete(released, o.Cluster)
			}
			if !earlier.settled() {
				o.FailedAt = cmp.Or(earlier.FailedAt, o.FailedAt)
			}
			outcomes[o.Cluster] = o
		}
	}
	names = slices.Sorted(maps.Keys(outcomes))
	var all []outcome
	for _, name := range names {
		all = append(all, outcomes[name])
	}
	state, description := checkOf(all)
	cutShort := slices.ContainsFunc(all, func(o outcome) bool { return o.Standing == standingInterrupted })
	switch {
	case state == forge.Failure:
	case last.Running:
		state = forge.Pending
	case cutShort || !last.succeeded():
		state = forge.Failure
	default:
		state = forge.Success
	}
	if len(released) > 0 {
		description += "; since unlocked: " + strings.Join(slices.Sorted(maps.Keys(released)), ", ")
	}
	return state, description, names
}

// checkHead sets the apply check of a head from the thread, and from what that does not show yet.
// A head that was never applied gets none.
func (s *Service) checkHead(ctx context.Context, t *thread, on checked, newer ...attempt) {
	if state, description, names := headCheck(append(t.attemptsOn(on.commit), newer...)); len(names) > 0 {
		s.setStatus(ctx, on, verbApply, state, description, names)
	}
}
