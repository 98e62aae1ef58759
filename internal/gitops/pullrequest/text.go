package pullrequest

import (
	"fmt"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

const helpText = "### Commands\n\n" +
	"| Comment | Effect |\n" +
	"|---|---|\n" +
	"| `gitopsctl plan [CLUSTER…]` | Plans the merge against the live clusters. |\n" +
	"| `gitopsctl apply [CLUSTER…] [--plan ID]` | Applies the plan that is shown, " +
	"and holds its clusters until this pull request is merged or closed. |\n" +
	"| `gitopsctl unlock [CLUSTER…]` | Ends the hold, and hands the clusters back to the branch. |\n" +
	"| `gitopsctl help` | Shows this table. |\n\n" +
	"`plan` and `apply` also take `--bootstrap`, to found a new cluster, and `--allow NAME`, to lift a blocker. " +
	"A command is the first line of a new comment; edits do not count."

// code is the only way by which text that is not ours gets into a comment.
func code(text string) string {
	const limit = 400
	if runes := []rune(text); len(runes) > limit {
		text = string(runes[:limit]) + "…"
	}
	return report.Code(text)
}

func commitCode(commit string) string { return code(report.ShortCommit(commit)) }

func codeList(names []string) string {
	const limit = 10
	var spans []string
	for _, name := range names[:min(len(names), limit)] {
		spans = append(spans, code(name))
	}
	if len(names) > limit {
		spans = append(spans, fmt.Sprintf("and %d more", len(names)-limit))
	}
	return strings.Join(spans, ", ")
}

func refusalText(author string, unmet []string) string {
	const limit = 25
	if len(unmet) > limit {
		unmet = append(unmet[:limit:limit], fmt.Sprintf("And %d more.", len(unmet)-limit))
	}
	return fmt.Sprintf("### Refused\n\nThe command from %s changed nothing:\n\n- %s",
		code(author), strings.Join(unmet, "\n- "))
}

// notListed is the unmet requirement of someone whom a list of the policy leaves out.
func (p *proposal) notListed(user string, v verb) string {
	if p.policyError != nil {
		return fmt.Sprintf("Nobody may %s, because the policy on %s is broken: %s.",
			v, code(p.pr.Branch), code(p.policyError.Error()))
	}
	if len(p.policy.planners()) == 0 {
		return fmt.Sprintf("Nobody may %s by comment: no policy lists anyone. Add %s to %s.",
			v, code(policyFile), code(p.pr.Branch))
	}
	return fmt.Sprintf("%s is not allowed to %s by the policy.", code(user), v)
}

func (p *proposal) commits() string {
	if p.pr.State == forge.Merged {
		return fmt.Sprintf("Commit %s of %s.", commitCode(p.base), code(p.pr.Branch))
	}
	return fmt.Sprintf("Commit %s, merged with %s at %s.", commitCode(p.head), code(p.pr.Branch), commitCode(p.base))
}

// footer says what was planned, and what to do next.
func (r *review) footer(holder, id string) string {
	if id == "" {
		return r.commits() + r.offlineNote()
	}
	return strings.TrimSpace(fmt.Sprintf("%s Plan ID %s.\n\n%s", r.commits(), code(id), r.advice(holder, id)))
}

func (r *review) offlineNote() string {
	const offline = " This is an offline diff: no cluster was contacted"
	switch {
	case len(r.live) > 0:
		return "" // Each plan says what kept it from its cluster.
	case r.policyError != nil:
		return fmt.Sprintf("%s, because the policy is broken: %s.", offline, code(r.policyError.Error()))
	case len(r.policy.planners()) == 0:
		text := fmt.Sprintf("%s, because %s has no policy in %s.", offline, code(r.pr.Branch), code(policyFile))
		if len(r.leftByMerge()) > 0 {
			return text + " A merge alone does not apply it."
		}
		return text + " Merge to apply it."
	}
	reason := "the policy does not list its author"
	if r.pr.Fork {
		reason = "it comes from outside the repository's branches"
	}
	return fmt.Sprintf("%s, because %s.\n\nFor a live plan, a listed user can comment %s.",
		offline, reason, code(command{verb: verbPlan, commit: report.ShortCommit(r.head)}.String()))
}
