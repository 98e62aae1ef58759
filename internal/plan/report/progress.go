package report

import (
	"cmp"
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// Progress returns one event of an apply as a line, without a newline.
func Progress(e plan.Event) string {
	message := cmp.Or(e.Message, string(e.Outcome))
	if e.Outcome == plan.Failed && e.Message != "" {
		message = "failed: " + message
	}
	if e.Target != "" {
		message = fmt.Sprintf("%s %s: %s", e.Action, e.Target, message)
	}
	return e.Time.Format("15:04:05") + "  " + oneLine(message)
}
