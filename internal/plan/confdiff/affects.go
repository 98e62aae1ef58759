package confdiff

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// reader reports whether a component reads one change. As a function it keeps the change's real keys, which may hold a
// secret, out of a Diff that is printed.
type reader func(change plan.Change, component string) bool

func readerOf(shown, document string, keys []string) reader {
	kind, name, _ := strings.Cut(document, "/")
	return func(change plan.Change, component string) bool {
		return change.Path == shown && talosdoc.Reads(component, kind, name, keys...)
	}
}

// Affects reports whether a service or a static pod is known to read what one of the changes sets.
func (diff Diff) Affects(change plan.Change, component string) bool {
	return slices.ContainsFunc(diff.readers, func(reads reader) bool { return reads(change, component) })
}
