package reconcile

import (
	"io/fs"

	"github.com/gitopsctl/gitopsctl/internal/inspect/preview"
)

// Compare returns a plan without an ID for each folder, from two revisions of a fleet.
func Compare(base, head fs.FS, folders []string) ([]*Plan, error) {
	return preview.Compare(base, head, folders)
}
