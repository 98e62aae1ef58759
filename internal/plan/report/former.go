package report

import (
	"regexp"
	"slices"
	"sync"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// plainValue is a switch, a small number or a version.
var plainValue = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(|true|false|\d{1,5}|v\d+\.\d+\.\d+(\+k3s\d+)?)$`)
})

// WithoutFormerValues masks each former value that is not known, and could be a secret that somebody set by hand.
func WithoutFormerValues(changes []plan.Change, known map[string]bool) []plan.Change {
	changes = slices.Clone(changes)
	for i, change := range changes {
		if !known[change.Before] && !plainValue().MatchString(change.Before) {
			changes[i].Before = redact.Mask
		}
	}
	return changes
}
