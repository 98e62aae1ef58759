package report

import (
	"cmp"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Starter says who started a run, in words that follow "by". It is empty where that was not recorded.
func Starter(by plan.Starter) string {
	switch by.Via {
	case plan.ViaTerminal:
		return cmp.Or(by.Who, "somebody") + " at a terminal"
	case plan.ViaComment:
		return cmp.Or(by.Who, "somebody") + " in a comment on " + cmp.Or(by.PullRequest, "a pull request")
	case plan.ViaController:
		return "the controller"
	case plan.ViaCI:
		return strings.TrimSpace("CI " + by.Who)
	default:
		return by.Who
	}
}
