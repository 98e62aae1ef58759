package clusters

import (
	"cmp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A container image has no time zones of its own.

	"k8s.io/apimachinery/pkg/labels"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/spec/check"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

const (
	defaultDrainTimeout = 10 * time.Minute
	defaultNodeTimeout  = 15 * time.Minute
	defaultTrialTimeout = 2 * time.Minute
	defaultSettle       = 15 * time.Second
	// maxGates bounds the windows, and the checks.
	maxGates = 100
)

func (l *loader) rollout(c *Cluster, in spec.Rollout) {
	out, section := &c.Rollout, c.origin.Get("rollout")
	out.WorkerConcurrency = l.workerConcurrency(c, section.Get("workerConcurrency"))
	out.DrainTimeout = l.duration(section, "drainTimeout", defaultDrainTimeout, 1)
	out.NodeTimeout = l.duration(section, "nodeTimeout", defaultNodeTimeout, 1)
	out.TrialTimeout = l.duration(section, "trialTimeout", defaultTrialTimeout, 1)
	out.Settle = l.duration(section, "settle", defaultSettle, 0)
	l.snapshots(&out.Snapshots, in.Snapshots, section)

	if max(len(in.Windows), len(in.Checks)) > maxGates {
		l.fail(section, "", "rollout is past the limit of %d windows or checks", maxGates)
		return
	}
	for i, window := range in.Windows {
		out.Windows = append(out.Windows, l.window(window, section.Get("windows").Items[i]))
	}
	names := map[string]bool{}
	for i, gate := range in.Checks {
		at := section.Get("checks").Items[i]
		if names[gate.Name] && gate.Name != "" {
			l.fail(at, "", "duplicate check name %.80q", gate.Name)
		}
		names[gate.Name] = true
		l.checkGate(gate, at)
		out.Checks = append(out.Checks, Check(gate))
	}
}

// workerConcurrency rounds a percentage down, so that never more than that share is disrupted, but to at least one.
func (l *loader) workerConcurrency(c *Cluster, n *yamltree.Node) int {
	if !n.IsSet() {
		return 1
	}
	digits, isPercentage := strings.CutSuffix(n.Value, "%")
	number, err := strconv.Atoi(strings.TrimSpace(digits))
	if err != nil || number < 1 || (isPercentage && number > 100) {
		l.fail(n, "", "rollout.workerConcurrency must be a number from 1, or a percentage from 1%% to 100%%")
		return 1
	}
	if !isPercentage {
		return number
	}
	workers := 0
	for _, node := range c.Nodes {
		if node.Role == Worker && node.State != Absent {
			workers++
		}
	}
	return max(1, workers*number/100)
}

func (l *loader) duration(section *yamltree.Node, key string, fallback, least time.Duration) time.Duration {
	n := section.Get(key)
	if !n.IsSet() {
		return fallback
	}
	d, err := time.ParseDuration(strings.ReplaceAll(n.Value, " ", ""))
	if err != nil {
		l.fail(n, "write it with a unit, such as 30s, 10m or 1h30m", "rollout.%s %.40q is not a duration", key, n.Value)
	} else if d < least {
		l.fail(n, "", "rollout.%s must be longer than %s", key, n.Value)
	}
	return d
}

func (l *loader) window(in spec.Window, at *yamltree.Node) Window {
	out := Window{Start: l.clock(at.Get("start")), End: l.clock(at.Get("end"))}
	zone, err := time.LoadLocation(cmp.Or(in.TimeZone, "UTC"))
	// Local would mean another window on each machine that plans.
	if err != nil || in.TimeZone == "Local" {
		l.fail(at.Get("timeZone"), "use an IANA name, such as Europe/Berlin", "unknown time zone %.80q", in.TimeZone)
	}
	out.TimeZone = zone
	if in.Start == "24:00" {
		l.fail(at.Get("start"), "write 00:00, on the next day", "a window cannot start at 24:00")
	}
	var open [7]bool
	for _, item := range at.Get("days").Elements() {
		from, to, isRange := strings.Cut(item.Value, "-")
		if !isRange {
			to = from
		}
		first, last := weekday(from), weekday(to)
		if first < 0 || last < 0 {
			l.fail(item, "write a day such as Sat, or a range such as Mon-Fri", "%.40q is not a day", item.Value)
			continue
		}
		for open[last] = true; first != last; first = (first + 1) % 7 {
			open[first] = true
		}
	}
	for day, isOpen := range open {
		if isOpen {
			out.Days = append(out.Days, time.Weekday(day))
		}
	}
	return out
}

// weekday reads a day's name, or three letters or more of it. It returns -1 for anything else.
func weekday(text string) time.Weekday {
	text = strings.ToLower(strings.TrimSpace(text))
	for day := range time.Weekday(7) {
		if len(text) >= 3 && strings.HasPrefix(strings.ToLower(day.String()), text) {
			return day
		}
	}
	return -1
}

func (l *loader) clock(n *yamltree.Node) time.Duration {
	if n.Text() == "24:00" || n.Text() == "" {
		return 0
	}
	t, err := time.Parse("15:04", n.Value)
	if err != nil {
		l.fail(n, "write it as HH:MM, on the 24-hour clock", "%.40q is not a time of day", n.Value)
	}
	return time.Duration(t.Hour())*time.Hour + time.Duration(t.Minute())*time.Minute
}

func (l *loader) checkGate(in spec.Check, at *yamltree.Node) {
	if in.Object != "" && in.Selector != "" {
		l.fail(at, "", "a check has object or selector, not both")
	}
	if _, err := labels.Parse(in.Selector); err != nil {
		l.fail(at.Get("selector"), "write it as kubectl -l takes it, such as app=ceph",
			"%.80q is not a label selector", in.Selector)
	}
	if in.Expression == "" {
		return
	}
	if _, err := check.Compile(in.Expression); err != nil {
		l.fail(at.Get("expression"), `write CEL over object, such as object.status.phase == "Ready"`,
			"the expression is not valid: %.300v", err)
	}
}
