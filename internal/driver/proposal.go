package driver

import (
	"fmt"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Proposal is one proposer's share of a plan. The engine masks its blockers and warnings.
type Proposal struct {
	Tasks    []Task
	Blockers []plan.Blocker
	Warnings []string
	// Inputs are digests of whatever else the plan ID must cover, such as unlocked downloads.
	Inputs            []string
	CertificateExpiry map[string]time.Time
	// Rescue is true when the tasks are what brings the Kubernetes API back. They run without it and without gates,
	// and nothing else is planned.
	Rescue bool
	// Finish, if set, completes a FinishTask that the engine adds, with what awaits or undoes the earlier run's step.
	Finish func(*Task)
	// InSync records baselines for what needs no task. Every apply calls each, an empty one too.
	InSync []func(*kube.Record)
	// NewDownloads becomes the plan's.
	NewDownloads map[string]string
}

// Add adds tasks. Those of one phase, rank and turn keep this order.
func (p *Proposal) Add(tasks ...Task) { p.Tasks = append(p.Tasks, tasks...) }

// Block adds each blocker once.
func (p *Proposal) Block(blockers ...plan.Blocker) {
	for _, blocker := range blockers {
		if !slices.Contains(p.Blockers, blocker) {
			p.Blockers = append(p.Blockers, blocker)
		}
	}
}

// Warn adds a warning once.
func (p *Proposal) Warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(p.Warnings, text) {
		p.Warnings = append(p.Warnings, text)
	}
}

// Join adds another proposal's tasks, blockers, warnings, inputs and baselines.
func (p *Proposal) Join(other Proposal) {
	p.Add(other.Tasks...)
	p.Block(other.Blockers...)
	for _, warning := range other.Warnings {
		p.Warn("%s", warning)
	}
	p.Inputs, p.InSync = append(p.Inputs, other.Inputs...), append(p.InSync, other.InSync...)
}

// RemoveBeforeRotating puts the removals ahead of a rotation, whose own ranks start at zero. A machine that leaves
// must not get the new secrets, and a dead member would fail the quorum gate.
func (p *Proposal) RemoveBeforeRotating() {
	// They keep their order among themselves.
	const ahead = 100
	for i, task := range p.Tasks {
		if task.Phase == Remove {
			p.Tasks[i].Phase, p.Tasks[i].Rank = Rotation, task.Rank-ahead
		}
	}
}

// Has reports whether some task is of the kind.
func (p *Proposal) Has(kind func(Task) bool) bool { return slices.ContainsFunc(p.Tasks, kind) }

// Founds reports whether the proposal makes a new cluster.
func (p *Proposal) Founds() bool { return p.Has(func(t Task) bool { return t.Traits().Founds }) }

// SkippedMinor returns the blocker for a product's move past a minor version. field sets that version in a spec.
func SkippedMinor(product, field string, from, to version.Version) (plan.Blocker, bool) {
	next, skips := version.Skips(from, to)
	return plan.Blocker{
		Name:    "version-step",
		Message: fmt.Sprintf("%s %s to %s skips a minor version", product, from, to),
		Hint:    fmt.Sprintf("set %s to the newest %s release first", field, next.MinorString()),
	}, skips
}
