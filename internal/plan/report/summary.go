package report

import (
	"fmt"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// maxNames is how many nodes are listed by name.
const maxNames = 12

// Verdict sums plans up in one line of plain text, such as "6 nodes change, 3 reboots".
func Verdict(plans []*plan.Plan) string {
	var nodes, addOns, reboots, restarts, upgrades, removals, blockers, losses int
	for _, p := range plans {
		nodes += countTargets(p, func(s plan.Step) bool { return s.Role != "" })
		addOns += countTargets(p, changesAddOn)
		restarts += countTargets(p, func(s plan.Step) bool { return s.Role != "" && s.Restart && !s.Reboot })
		upgrades += countTargets(p, func(s plan.Step) bool { return driver.TraitsOf(s.Action).Upgrades })
		removals += len(Removals(p))
		blockers += len(Blockers(p))
		losses += len(Losses(p))
		for _, s := range p.Steps {
			if s.Reboot {
				reboots += max(1, len(s.Nodes))
			}
		}
	}
	var parts []string
	add := func(n int, one, many string) {
		if n > 0 {
			parts = append(parts, counted(n, one, many))
		}
	}
	add(losses, "loss", "losses")
	add(blockers, "blocker", "blockers")
	add(nodes, "node changes", "nodes change")
	add(addOns, "add-on changes", "add-ons change")
	add(upgrades, "upgrade", "upgrades")
	add(removals, "removal", "removals")
	add(restarts, "service restart", "service restarts")
	add(reboots, "reboot", "reboots")

	steps := 0
	for _, p := range plans {
		steps += len(p.Steps)
	}
	if len(parts) == 0 {
		add(steps, "step", "steps")
	}
	if steps > 0 && reboots == 0 {
		parts = append(parts, "no reboots")
	}
	if len(parts) == 0 {
		return "no changes"
	}
	return strings.Join(parts, ", ")
}

func changesAddOn(s plan.Step) bool {
	traits := driver.TraitsOf(s.Action)
	releases := traits.Phase == driver.Prune && !traits.Deletes
	return s.Role == "" && (traits.Phase == driver.AddOns || traits.Upgrades || releases)
}

// prunes is true for a step whose changes are the objects that it deletes.
func prunes(s plan.Step) bool {
	traits := driver.TraitsOf(s.Action)
	return traits.Phase == driver.Prune && traits.Deletes
}

func countTargets(p *plan.Plan, counts func(plan.Step) bool) int {
	targets := map[string]bool{}
	for _, s := range p.Steps {
		if counts(s) {
			targets[s.Target] = true
		}
	}
	return len(targets)
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func nameList(names []string) string {
	if len(names) > maxNames {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNames-1], ", "), len(names)-maxNames+1)
	}
	return strings.Join(names, ", ")
}

// Removals names each node and object that a plan deletes.
func Removals(p *plan.Plan) []string {
	var removals []string
	for _, s := range p.Steps {
		switch {
		case !driver.TraitsOf(s.Action).Deletes:
		case s.Role != "":
			removals = append(removals, "node "+s.Target)
		case !prunes(s) || len(s.Changes) == 0:
			removals = append(removals, s.Target)
		default:
			for _, c := range s.Changes {
				if c.Note != "" {
					c.Path += " (" + c.Note + ")"
				}
				removals = append(removals, c.Path)
			}
		}
	}
	return removals
}

// Notices says what holds a plan back besides its blockers, and what was changed outside git.
func Notices(p *plan.Plan) []string {
	var notices, skipped []string
	if p.Paused != "" {
		notices = append(notices, "The cluster is paused: "+p.Paused)
	}
	if p.HeldBy != "" {
		notices = append(notices, "The cluster is held by pull request "+p.HeldBy)
	}
	if p.FailedRevision != "" {
		notices = append(notices, "The rollout of "+ShortCommit(p.FailedRevision)+" failed")
	}
	if !p.NotBefore.IsZero() {
		opens := p.NotBefore.Format("Mon 2 Jan 15:04 MST")
		notices = append(notices, "Disruptive steps wait for the window that opens "+opens)
	}
	for _, reason := range p.NeedsPerson {
		notices = append(notices, "Needs a person's apply: "+reason)
	}
	if drifted := p.DriftedTargets(); len(drifted) > 0 {
		notices = append(notices, "Changed outside git: "+nameList(drifted))
	}
	for _, n := range p.Nodes {
		if n.State == "paused" {
			skipped = append(skipped, n.Name)
		}
	}
	if len(skipped) > 0 {
		notices = append(notices, "Skipped while paused: "+nameList(skipped))
	}
	return notices
}

// ShortCommit is how every surface shortens a commit: to the 12 digits that a comment's --commit takes.
// A revision that is no full hash stays whole.
func ShortCommit(revision string) string {
	if len(revision) < 40 {
		return revision
	}
	return revision[:12]
}
