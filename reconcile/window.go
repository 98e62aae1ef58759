package reconcile

import (
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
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
	n := d.byName[task.Node]
	disruptive := task.Disrupts || task.Action == plan.UpgradeKubernetes
	return disruptive && task.Phase != driver.Create && (n == nil || !n.mark.Cordoned) &&
		!d.request.SkipGates && !d.request.allows(allowWindow)
}

// checkWindows notes the steps that need an open window, and when the next one opens.
func (d *draft) checkWindows(now time.Time) {
	for i, task := range d.tasks {
		if len(d.cluster.Rollout.Windows) > 0 && d.waitsForWindow(task) {
			d.plan.Steps[i].Window = true
			d.plan.NotBefore = nextOpening(d.cluster.Rollout.Windows, now)
		}
	}
}
