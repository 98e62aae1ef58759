package plan

import "slices"

// The blockers that more than one package speaks of.
const (
	// BlockerOwner is for a cluster whose record, or whose name, belongs to another spec.
	BlockerOwner = "owner"
	// BlockerBehind is for a revision that lacks the one that was applied.
	BlockerBehind = "behind"
	// BlockerRestoring is for a cluster whose restore has not ended.
	BlockerRestoring = "restoring"
	// BlockerForeignSnapshot is for a snapshot of another cluster.
	BlockerForeignSnapshot = "foreign-snapshot"
	// BlockerSnapshotSecrets is for a snapshot that the cluster's secrets do not open.
	BlockerSnapshotSecrets = "snapshot-secrets"
	// BlockerSnapshotVersion is for a snapshot that the control planes' versions may not read.
	BlockerSnapshotVersion = "snapshot-version"
)

// BlockedBy reports whether the plan has a blocker of that name.
func (p *Plan) BlockedBy(name string) bool {
	return HasBlocker(p.Blockers, name)
}

// HasBlocker is BlockedBy for blockers that are not yet part of a plan.
func HasBlocker(blockers []Blocker, name string) bool {
	return slices.ContainsFunc(blockers, func(b Blocker) bool { return b.Name == name })
}
