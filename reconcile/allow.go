package reconcile

import (
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/spec"
)

// The names that --allow takes for the engine's own blockers and gates.
const (
	allowUnreachable = "unreachable"
	allowQuorum      = "quorum"
	allowWindow      = "window"
	allowHeld        = "held"
	allowNewPods     = "new-pods"
	allowLostStore   = "snapshot-store"
	allowPlainCopy   = "unencrypted-snapshot"
	allowUnsaved     = "unsaved-data"
)

// allowNames are those and the names of all other blockers. A final one is among them, since its name is no
// misspelling, and since some are final only at times.
var allowNames = []string{
	allowUnreachable, allowQuorum, allowWindow, allowHeld, allowNewPods, allowLostStore, allowPlainCopy,
	plan.BlockerOwner, plan.BlockerBehind, lastControlPlane, allowUnsaved,
	plan.BlockerRestoring, plan.BlockerForeignSnapshot, plan.BlockerSnapshotSecrets, plan.BlockerSnapshotVersion,
	"add-ons", "distribution", "identity", "kubernetes-api", "order", "pod-range",

	"address", "architecture", "bootstrap", "ca", "checksum", "cidr", "cni", "data-dir", "datastore", "dead-member",
	"dns-domain", "download", "encryption-key", "endpoint", "enroll", "etcd-data", "hostname", "install-disk",
	"install-image", "link", "no-server", "node-exists", "node-ip", "not-enrolled", "role", "staged-config",
	"talos-version", "token", "two-members", "version-pairing", "version-skew", "version-step",

	"agent-token", "broken-file", "etcd-version", "firewall", "install-dir", "installer", "kernel-args", "kubeprism",
	"overridden", "platform", "secure-boot", "system-volume", "unhealthy-member", "volume-keys",

	"previous-ca", "rotation",

	"checksum-mismatch", "cilium-gateway-api", "cilium-pending", "cilium-values", "cilium-version-step",
	"gateway-api-downgrade", "manifest-refused", "other-owner", "stored-version",
}

// CheckAllow refuses a name in Request.Allow that is no blocker's, and gives the nearest one that is.
func CheckAllow(names []string) error {
	for _, name := range names {
		if !slices.Contains(allowNames, name) {
			nearest, _ := spec.Nearest(name, allowNames)
			return fmt.Errorf("--allow %.80q names no blocker: did you mean %q?", name, nearest)
		}
	}
	return nil
}
