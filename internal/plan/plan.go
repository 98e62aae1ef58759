// Package plan holds a plan and its outcome as plain, already redacted data. Below it, confdiff
// compares, redact masks, policy decides whether a plan may run, and report shows it.
//
// None of them touches a file, the network or a clock of its own.
package plan

import (
	"slices"
	"time"
)

// FormatVersion is the version of the JSON form.
const FormatVersion = 1

// Plan is what it takes to bring one cluster to its spec.
type Plan struct {
	// Name is the cluster's folder.
	Name string `json:"name"`
	// ID is empty in a comparison of two revisions, which cannot be applied.
	ID       string    `json:"id"`
	Revision string    `json:"revision,omitempty"`
	Blockers []Blocker `json:"blockers"`
	Warnings []string  `json:"warnings"`
	// Steps are in the order of execution.
	Steps []Step `json:"steps"`
	Nodes []Node `json:"nodes,omitempty"`
	// NeedsPerson says why the controller will not apply this plan on its own.
	NeedsPerson []string `json:"needsPerson,omitempty"`
	// NotBefore is when the next window opens, if disruptive steps have to wait for it.
	NotBefore time.Time `json:"notBefore,omitzero"`
	// Paused is the reason given to "gitopsctl pause".
	Paused string `json:"paused,omitempty"`
	// HeldBy is the pull request that was applied before its merge.
	HeldBy          string `json:"heldBy,omitempty"`
	AppliedRevision string `json:"appliedRevision,omitempty"`
	FailedRevision  string `json:"failedRevision,omitempty"`
	// NewDownloads maps a digest of each unlocked URL that is applied for the first time to its file's SHA-256.
	NewDownloads map[string]string `json:"-"`
	// CertificateExpiry maps a certificate authority's name to its end.
	CertificateExpiry map[string]time.Time `json:"certificateExpiry,omitempty"`
}

// InSync reports whether nothing is left to do and nothing is unknown.
func (p *Plan) InSync() bool {
	for _, n := range p.Nodes {
		if !n.InSync {
			return false
		}
	}
	return len(p.Steps) == 0 && len(p.Blockers) == 0
}

// Drifted reports whether something was changed behind git's back.
func (p *Plan) Drifted() bool { return len(p.DriftedTargets()) > 0 }

// DriftedTargets names each node and add-on that was changed behind git's back.
func (p *Plan) DriftedTargets() (targets []string) {
	for _, s := range p.Steps {
		if s.Drift && !slices.Contains(targets, s.Target) {
			targets = append(targets, s.Target)
		}
	}
	return targets
}

// Action is the kind of a step.
type Action string

// The actions.
const (
	Configure         Action = "configure"
	Upgrade           Action = "upgrade"
	UpgradeKubernetes Action = "upgrade-kubernetes"
	Reboot            Action = "reboot"
	Enroll            Action = "enroll"
	Bootstrap         Action = "bootstrap"
	Remove            Action = "remove"
	Label             Action = "label"
	Finish            Action = "finish"
	Wait              Action = "wait"
	Apply             Action = "apply"
	Install           Action = "install"
	Restart           Action = "restart"
	Prune             Action = "prune"
	// Release takes our fields off objects that left the spec, and leaves the objects.
	Release Action = "release"
	// Rekey accepts a change of the keys that can read the cluster's secrets and snapshots.
	Rekey Action = "rekey"
	// Rotate takes a node, or the cluster, through one phase of a change of credentials.
	Rotate Action = "rotate"
	// Lock keeps other runs away from a cluster that is being restored, until Unlock.
	Lock   Action = "lock"
	Unlock Action = "unlock"
	// Upload brings a snapshot to a host, and Stop stops K3s there.
	Upload Action = "upload"
	Stop   Action = "stop"
	// Salvage saves the data that a control plane has left, before Wipe takes it away.
	Salvage Action = "salvage"
	Wipe    Action = "wipe"
	// Restore starts the datastore from a snapshot, and Rejoin brings another control plane back to it.
	Restore Action = "restore"
	Rejoin  Action = "rejoin"
	// Forget shows, in a comparison of two revisions, a node that left the spec. Nothing is done to it.
	Forget Action = "forget"
)

// Step is one thing done to one target: a node, or an add-on such as "cilium".
type Step struct {
	Action Action `json:"action"`
	Target string `json:"target"`
	// Role is "controlplane" or "worker" when the target is a node, and empty otherwise.
	Role string `json:"role,omitempty"`
	// Nodes are those of a step that acts on several at once. It has no role.
	Nodes []string `json:"nodes,omitempty"`
	// Reboot is true when the machine restarts.
	Reboot bool `json:"reboot"`
	// Restart is true when a service restarts, and the machine does not.
	Restart bool `json:"restart,omitempty"`
	Drain   bool `json:"drain,omitempty"`
	// Trial is true when the change undoes itself unless the node stays reachable.
	Trial bool `json:"trial,omitempty"`
	// Snapshot is true when etcd is saved first.
	Snapshot bool `json:"snapshot,omitempty"`
	// Drift is true when the target was changed behind git's back.
	Drift bool `json:"drift,omitempty"`
	// Window is true when the step starts only inside one of the spec's rollout windows.
	Window bool `json:"window,omitempty"`
	// Move is set when the step takes one component of Kubernetes to another version.
	Move Move `json:"move,omitzero"`
	// Summary is a short phrase that names no node, such as "Talos v1.12.6 to v1.12.7".
	Summary string   `json:"summary,omitempty"`
	Changes []Change `json:"changes"`
	// Losses are what the step destroys that a revert cannot give back.
	Losses []Loss `json:"losses,omitempty"`
	// Unvouched is true where a hand edit would not show as Drift: after a killed run, or with the API down.
	Unvouched bool `json:"-"`
}

// Move is a component's change of version.
type Move struct {
	Component string `json:"component"`
	From      string `json:"from"`
	To        string `json:"to"`
}

// Op is the kind of a change.
type Op string

// The kinds of change.
const (
	Added   Op = "add"
	Removed Op = "remove"
	Changed Op = "change"
)

// Masked is the After of a change whose values are secret.
const Masked = "(sensitive value changed)"

// Change is one field that differs.
type Change struct {
	Op        Op     `json:"op"`
	Path      string `json:"path"`
	Before    string `json:"before"`
	After     string `json:"after"`
	Sensitive bool   `json:"sensitive,omitempty"`
	// Note is a caveat, such as "takes effect at the next reinstall".
	Note string `json:"note,omitempty"`
}

// NewChange returns the change of a field that is no secret from one value to another.
func NewChange(path, before, after string) Change {
	return Change{Op: Changed, Path: path, Before: before, After: after}
}

// Blocker is a reason not to apply a plan.
type Blocker struct {
	// Name is what --allow takes.
	Name    string `json:"name"`
	Target  string `json:"target,omitempty"`
	Message string `json:"message"`
	// Hint is the way forward.
	Hint string `json:"hint,omitempty"`
	// Final is true when --allow cannot lift the blocker.
	Final bool `json:"final,omitempty"`
}

// Node is the status of one node of the spec.
type Node struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	Role    string `json:"role"`
	// State is the spec's: present, paused or absent.
	State             string `json:"state"`
	Reachable         bool   `json:"reachable"`
	Version           string `json:"version,omitempty"`
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	Healthy           bool   `json:"healthy"`
	// Problem says why the node is not healthy.
	Problem string `json:"problem,omitempty"`
	InSync  bool   `json:"inSync"`
	Drift   bool   `json:"drift,omitempty"`
	// CertificateExpiry is the end of the node's earliest leaf certificate, where its distribution tells.
	CertificateExpiry time.Time `json:"certificateExpiry,omitzero"`
}
