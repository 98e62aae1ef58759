// Package clusters reads cluster specs from a fleet repository.
//
// A spec is merged, checked and resolved once, by Load. It reads the given file system and, to decrypt, the user's
// age keys. Nothing here writes a file or uses the network.
package clusters

import (
	"time"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// Cluster is one loaded spec: layers merged, variables replaced and defaults filled in.
// Versions are normalised: Cilium's chart version has no "v", all others have one.
type Cluster struct {
	// Folder identifies the cluster in arguments, paths, JSON and metrics.
	Folder string
	// Name is Talos's clusterName.
	Name string
	// Labels let a controller select its share of a fleet.
	Labels map[string]string
	// After names the clusters that must take a commit first.
	After []string

	// Exactly one of Talos and K3s is set.
	Talos *Talos
	K3s   *K3s

	Kubernetes Kubernetes
	VIP        *VIP
	GatewayAPI *GatewayAPI
	Cilium     *Cilium
	Manifests  []Manifest
	Prune      Prune
	Proxy      *Proxy
	// Mirrors maps a registry host, or a URL prefix with its scheme, to replacements in order.
	Mirrors map[string][]string
	Sync    Sync
	Rollout Rollout
	Nodes   []Node

	// Lock maps a URL, before mirrors, to its SHA-256 in gitopsctl.lock.
	Lock map[string]string
	// Files lists every path of the tree that the spec read or looked for.
	Files []string
	// Sensitive holds each value that came from the secrets or from a SOPS file.
	Sensitive []string
	// Recipients maps each SOPS file of the spec to the keys that it names as its readers, sorted.
	Recipients map[string][]string
	// Placeholders is true when encrypted values were stood in for, not decrypted.
	Placeholders bool
	Warnings     Problems

	// origin is the merged spec, with each node's settings and patches in full.
	origin *yamltree.Node
}

// Talos holds the settings of a Talos cluster.
type Talos struct {
	// Version is the release of the nodes that have none of their own. See Cluster.VersionOf.
	Version  string
	Contract string
	Factory  string
	// Secrets is the decrypted bundle, in the form that "talosctl gen secrets" writes.
	Secrets []byte
	// Previous holds what rotations have replaced, the latest first. Nodes may still have any of it.
	Previous []PreviousTalosSecrets
}

// K3s holds the settings of a K3s cluster.
type K3s struct {
	// Version is the release of the nodes that have none of their own. See Cluster.VersionOf.
	Version    string
	Token      string
	AgentToken string
	// Previous holds what rotations have replaced, the latest first. Nodes and snapshots may still have any of it.
	Previous []PreviousK3sSecrets
	// Authorities are those that a rotation has made. K3s keeps its own until then.
	Authorities *K3sAuthorities
	// EmbeddedEtcd asks for etcd even on a single server.
	EmbeddedEtcd bool
	Registries   Registries
}

// Kubernetes holds the cluster-wide Kubernetes settings.
type Kubernetes struct {
	// Version is empty for K3s, whose own version names it.
	Version                 string
	Endpoint                string
	PodCIDRs                []string
	ServiceCIDRs            []string
	DNSDomain               string
	CertSANs                []string
	ScheduleOnControlPlanes bool
}

// VIP is the address that the control planes share.
type VIP struct {
	Address   string
	Interface string
}

// GatewayAPI selects a bundle of the Gateway API CRDs.
type GatewayAPI struct {
	Version string
	Channel string
	// URL overrides the release's own.
	URL                 string
	IgnoreCompatibility bool
}

// Cilium selects the Cilium chart and its values.
type Cilium struct {
	Version    string
	CLIVersion string
	// Values are the valuesFiles in order, then the inline values, as JSON types.
	// A nil asks Helm to drop a default of the chart.
	Values map[string]any
	Sync   SyncMode
}

// SyncMode says whether an add-on is kept in sync after it is installed.
type SyncMode string

// The sync modes.
const (
	Managed   SyncMode = "managed"
	Bootstrap SyncMode = "bootstrap"
)

// Manifest is a set of Kubernetes objects, from a URL or from the repository.
type Manifest struct {
	Name string
	URL  string
	// Path is relative to the fleet root, and Content is what it holds.
	Path    string
	Content []byte
	// Sealed is true when Content stands in for a SOPS file, as in Patch.
	Sealed  bool
	SHA256  string
	WaitFor []WaitFor
	Sync    SyncMode
}

// WaitFor names an object that must be ready before the next step.
type WaitFor struct {
	APIVersion string
	Kind       string
	Namespace  string
	Name       string
}

// Prune names the CRDs and namespaces that may be deleted once they leave the spec.
type Prune struct {
	CRDs       []string
	Namespaces []string
}

// Proxy holds the HTTP proxy of the nodes and of downloads.
type Proxy struct {
	HTTP  string
	HTTPS string
	// NoProxy includes every node address, the VIP, the CIDRs and the cluster domain.
	NoProxy []string
}

// Sync says what the controller does without a person.
type Sync struct {
	// Manual is "policy: manual".
	Manual bool
	// CorrectDrift is "drift: correct".
	CorrectDrift bool
}

// Rollout paces and gates an apply.
type Rollout struct {
	// WorkerConcurrency is a number of nodes, at least one; a percentage is already resolved.
	WorkerConcurrency int
	DrainTimeout      time.Duration
	NodeTimeout       time.Duration
	// TrialTimeout is how long a node keeps an unconfirmed network change.
	TrialTimeout time.Duration
	Settle       time.Duration
	Windows      []Window
	Checks       []Check
	Snapshots    Snapshots
}

// Window is a weekly period in which nodes may be disrupted.
type Window struct {
	// Days are the days on which the window opens; none means every day.
	Days []time.Weekday
	// Start and End are clock times, counted from midnight. An End at or before Start is on the next day.
	Start    time.Duration
	End      time.Duration
	TimeZone *time.Location
}

// Check is a CEL expression that each selected object must satisfy before each node.
type Check struct {
	Name       string
	APIVersion string
	Kind       string
	Namespace  string
	// Object selects one object by name, and Selector several by label.
	Object     string
	Selector   string
	Expression string
}

// Snapshots says when etcd snapshots are taken, and where they are kept.
type Snapshots struct {
	// Dir is empty for the user's state folder.
	Dir  string
	Keep int
	// Recipients are the age keys that the cluster's secrets are encrypted to.
	Recipients []string
	// Schedule is as the spec writes it, and empty for daily. See Due.
	Schedule string
	// S3 is nil if snapshots stay in Dir alone.
	S3 *S3
}

// S3 is a bucket that gets a copy of each snapshot.
type S3 struct {
	// Endpoint is a URL with a scheme and a host, and nothing else.
	Endpoint string
	Bucket   string
	// Prefix has no slash at either end.
	Prefix          string
	Region          string
	AccessKeyID     string
	SecretAccessKey string
}
