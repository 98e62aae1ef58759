package web

import (
	"cmp"
	"fmt"
	"html/template"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// valueLines is how much of one long value the page shows. The JSON has all of it.
const valueLines = 40

var functions = template.FuncMap{
	"plain":      report.Plain,
	"notices":    report.Notices,
	"blockers":   report.Blockers,
	"progress":   report.Progress,
	"losses":     report.Losses,
	"removals":   report.Removals,
	"nodeSync":   report.NodeSync,
	"nodeHealth": report.NodeHealth,
	"verdict":    func(p *plan.Plan) string { return report.Verdict([]*plan.Plan{p}) },
	"groups":     groups,
	"order":      func(p *plan.Plan) []string { return report.Order(p, true) },
	"short":      report.ShortCommit,
	"firstLine":  func(text string) string { return report.Plain(strings.SplitN(text, "\n", 2)[0]) },
	"words":      func(state any) string { return strings.ReplaceAll(fmt.Sprint(state), "-", " ") },
	"tone":       toneOf,
	"markClass": func(mark string) string {
		return map[string]string{"+": "added", "-": "removed", "~": "changed", " ": "quiet"}[mark]
	},
	"states":    states,
	"tally":     tally,
	"byUrgency": byUrgency,
	"versions":  versions,
	"healthy":   healthy,
	"done":      done,
	"ago":       func(t time.Time) string { return ago(time.Since(t)) },
	"took":      func(r plan.Run) time.Duration { return r.Finished.Sub(r.Started).Round(time.Second) },
}

func groups(p *plan.Plan) []report.Group {
	return report.Groups(p, report.Layout{ValueLines: valueLines})
}

// tone is a colour, by its class in the style sheet.
type tone string

const (
	bad  tone = "bad"
	warn tone = "warn"
	busy tone = "busy"
	idle tone = "idle"
	good tone = "good"
)

// urgency lists the tones from the most urgent to the least.
var urgency = []tone{bad, warn, busy, idle, good}

// tones colours a cluster's state, a run's result, a step's outcome and a node's sync.
var tones = map[any]tone{
	status.Failed: bad, status.Error: bad, status.Blocked: bad,
	status.OutOfSync: warn, status.Drifted: warn, status.Paused: warn, status.Held: warn,
	status.Applying: busy, status.Waiting: busy, status.InSync: good,

	plan.RunFailed: bad, plan.RunInterrupted: warn, plan.RunRunning: busy, plan.RunSucceeded: good,

	plan.Failed: bad, plan.Running: busy, plan.Done: good,

	report.NodeOutOfSync: warn, report.NodeDrifted: warn, report.NodePaused: warn, report.NodeInSync: good,
}

func toneOf(state any) tone { return cmp.Or(tones[state], idle) }

// byUrgency puts the clusters that need a look first, and keeps the rest in their order.
func byUrgency(clusters []status.Cluster) []status.Cluster {
	return slices.SortedStableFunc(slices.Values(clusters), func(a, b status.Cluster) int {
		return slices.Index(urgency, toneOf(a.State)) - slices.Index(urgency, toneOf(b.State))
	})
}

type stateCount struct {
	State status.State
	Count int
}

func tally(clusters []status.Cluster) []stateCount {
	var counts []stateCount
	for _, c := range byUrgency(clusters) {
		i := slices.IndexFunc(counts, func(count stateCount) bool { return count.State == c.State })
		if i < 0 {
			i, counts = len(counts), append(counts, stateCount{State: c.State})
		}
		counts[i].Count++
	}
	return counts
}

// versions names what a cluster runs, or what its spec says while no node has answered.
func versions(c status.Cluster) []string {
	live := func(wanted string, of func(plan.Node) string) string {
		seen := map[string]bool{}
		if c.Plan != nil {
			for _, n := range c.Plan.Nodes {
				seen[of(n)] = true
			}
		}
		if delete(seen, ""); len(seen) == 0 {
			return wanted
		}
		return strings.Join(slices.Sorted(maps.Keys(seen)), ", ")
	}
	own := live(c.Version, func(n plan.Node) string { return n.Version })
	switch c.Distribution {
	case "talos":
		kubernetes := live(c.KubernetesVersion, func(n plan.Node) string { return n.KubernetesVersion })
		return []string{"Talos " + own, "Kubernetes " + kubernetes}
	case "k3s":
		return []string{"K3s " + own}
	default:
		return nil
	}
}

func healthy(p *plan.Plan) string {
	var well, all int
	for _, n := range p.Nodes {
		if n.State == "absent" {
			continue
		}
		if all++; n.Healthy {
			well++
		}
	}
	return fmt.Sprintf("%d of %d healthy", well, all)
}

func done(steps []plan.RunStep) int {
	n := 0
	for _, s := range steps {
		if s.Outcome == plan.Done {
			n++
		}
	}
	return n
}

func ago(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d < time.Minute:
		return "just now"
	case d < time.Hour:
		return fmt.Sprintf("%d min ago", d/time.Minute)
	case d < 2*day:
		return fmt.Sprintf("%d h ago", d/time.Hour)
	default:
		return fmt.Sprintf("%d days ago", d/day)
	}
}

// states returns a cluster's state, followed by a pause, hold or drift that the state hides.
func states(c status.Cluster) []status.State {
	all := []status.State{c.State}
	add := func(state status.State, holds bool) {
		if holds && state != c.State {
			all = append(all, state)
		}
	}
	if c.Plan != nil {
		add(status.Paused, c.Plan.Paused != "")
		add(status.Held, c.Plan.HeldBy != "")
		add(status.Drifted, c.Plan.Drifted())
	}
	return all
}
