package reconcile

import (
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
)

// nextOpening returns when the next window opens, or the zero time if one is open now.
func nextOpening(windows []clusters.Window, now time.Time) time.Time {
	var next time.Time
	for _, window := range windows {
		year, month, day := now.In(window.TimeZone).Date()
		// Clock times, not elapsed ones: a day may have 23 or 25 hours.
		at := func(day int, clock time.Duration) time.Time {
			return time.Date(year, month, day, 0, 0, int(clock/time.Second), 0, window.TimeZone)
		}
		for day := day - 1; at(day, 0).Before(now.AddDate(0, 0, 8)); day++ {
			if len(window.Days) > 0 && !slices.Contains(window.Days, at(day, 12*time.Hour).Weekday()) {
				continue
			}
			start, end := at(day, window.Start), at(day, window.End)
			if window.End <= window.Start {
				end = at(day+1, window.End)
			}
			if !now.Before(start) && now.Before(end) {
				return time.Time{}
			}
			if start.After(now) && (next.IsZero() || start.Before(next)) {
				next = start
			}
		}
	}
	return next
}

// waitsForWindow is false for a node that is already drained: leaving it so is worse.
func (d *draft) waitsForWindow(task driver.Task) bool {
	if len(d.cluster.Rollout.Windows) == 0 || d.request.SkipGates || d.request.allows(allowWindow) {
		return false
	}
	n := d.byName[task.Node]
	drained := n != nil && n.mark.Cordoned
	return (task.Disrupts || task.Traits().Window) && task.Phase != driver.Create && !drained
}
