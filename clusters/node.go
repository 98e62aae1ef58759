package clusters

import (
	"net"
	"slices"
	"strings"
)

// Role is what a node does in its cluster.
type Role string

// The roles.
const (
	ControlPlane Role = "controlplane"
	Worker       Role = "worker"
)

// State says whether a node should be part of its cluster.
type State string

// The states.
const (
	Present State = "present"
	Paused  State = "paused"
	Absent  State = "absent"
)

// Node is one machine, with the settings of all its layers merged.
type Node struct {
	Name string
	// Address is an IP address or a DNS name, with an optional port.
	Address         string
	PreviousAddress string
	Role            Role
	Groups          []string
	State           State
	Enroll          *Enroll

	// TalosVersion or K3sVersion is the release that the node should run: its own, or else the cluster's.
	// Cluster.VersionOf reads them, also where they were left empty.
	TalosVersion string
	K3sVersion   string
	// inherited is the release that Load filled in from the cluster's, and versionAt is where a node's own is set.
	inherited string
	versionAt Position

	InstallDisk  string
	InstallImage string
	Schematic    *Schematic
	// Platform names the factory's installer, such as "metal".
	Platform    string
	SecureBoot  bool
	SetHostname bool

	Nameservers   []string
	Interfaces    []Interface
	KernelModules []KernelModule
	Sysctls       map[string]string
	Kubelet       Kubelet
	Labels        map[string]string
	// RemovedLabels are the labels that the spec sets to null. That also removes one that Talos generates.
	RemovedLabels []string
	Annotations   map[string]string
	// Taints maps a key to "value:Effect", or to "Effect" alone.
	Taints  map[string]string
	Patches []Patch

	SSH *SSH
	// K3sConfig holds scalars and flat lists, as JSON types.
	K3sConfig map[string]any
}

// Host returns the node's address without its port.
func (n Node) Host() string {
	if host, _, err := net.SplitHostPort(n.Address); err == nil {
		return host
	}
	return strings.Trim(n.Address, "[]")
}

// HasSealedPatch reports whether the node's config is rendered without all that an encrypted patch says.
func (n Node) HasSealedPatch() bool {
	return slices.ContainsFunc(n.Patches, func(p Patch) bool { return p.Sealed })
}

// Enroll says how to trust a Talos node that has no config yet.
type Enroll struct {
	Fingerprint string
	Insecure    bool
}

// Schematic identifies a Talos image factory build.
type Schematic struct {
	ID string
	// YAML is what the factory hashes. It is empty when the spec gives only the ID.
	YAML       []byte
	Extensions []string
}

// Interface configures one network link.
type Interface struct {
	Name      string
	DHCP      bool
	MTU       int
	Addresses []string
	Gateway   string
}

// KernelModule is a module to load at boot.
type KernelModule struct {
	Name       string
	Parameters []string
}

// Kubelet holds a node's kubelet settings.
type Kubelet struct {
	ExtraArgs map[string]string
	// ExtraConfig is part of a KubeletConfiguration, as JSON types.
	ExtraConfig   map[string]any
	NodeIPSubnets []string
}

// Patch is a Talos config patch, with its variables replaced.
type Patch struct {
	// Position is where YAML starts: line 1 of a patch file, or an inline patch's line in the spec.
	Position Position
	YAML     []byte
	// Sealed is true when YAML stands in for a SOPS file that was not decrypted.
	// Any of its values, even a document's kind, may be a placeholder.
	Sealed bool
}

// SSH says how to reach a K3s host.
type SSH struct {
	User    string
	HostKey string
	Jump    *Jump
}

// Jump is an SSH host on the way to a node.
type Jump struct {
	Address string
	User    string
	HostKey string
}
