package confdiff

import (
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
)

// livePaths are the fields of the main document that Talos 1.11 to 1.13 changes without a
// reboot. Later versions accept any change, and leave it to the client to know.
var livePaths = []string{
	"debug", "cluster",
	"machine.ca", "machine.acceptedCAs", "machine.certSANs", "machine.time", "machine.install", "machine.network",
	"machine.sysfs", "machine.sysctls", "machine.logging", "machine.controlPlane", "machine.kubelet", "machine.kernel",
	"machine.registries", "machine.pods", "machine.seccompProfiles",
	"machine.nodeAnnotations", "machine.nodeLabels", "machine.nodeTaints",
	"machine.features.kubernetesTalosAPIAccess", "machine.features.kubePrism", "machine.features.hostDNS",
	"machine.features.imageCache", "machine.features.nodeAddressSortAlgorithm",
}

// bootPaths are accepted without a reboot, and do nothing until one.
var bootPaths = []string{"cluster.etcd", "EnvironmentConfig"}

func appliesLive(path string) bool { return under(path, livePaths...) }

// needsReboot judges a document that differs.
func needsReboot(kind string, before, after *tree) bool {
	if kind != "" {
		return under(kind, bootPaths...)
	}
	return differsOutsideLive("", before, after) ||
		slices.ContainsFunc(bootPaths, func(path string) bool { return !before.get(path).equal(after.get(path)) })
}

func differsOutsideLive(path string, before, after *tree) bool {
	switch {
	case before.equal(after) || appliesLive(path):
		return false
	case !slices.Contains([]string{"", "machine", "machine.features"}, path) || before == nil || after == nil:
		return true
	}
	return slices.ContainsFunc(keysOf(before, after), func(key string) bool {
		return differsOutsideLive(strings.TrimPrefix(path+"."+key, "."), before.field(key), after.field(key))
	})
}

var volumeKinds = []string{"VolumeConfig", "UserVolumeConfig", "RawVolumeConfig", "SwapVolumeConfig"}

// noteOn says when a change does less than it seems to, or why it reboots the node.
func noteOn(c plan.Change) string {
	path := c.Path
	switch {
	case under(path, "machine.install.extraKernelArgs"):
		return "takes effect at the next upgrade, and only with GRUB"
	case path == "machine.install.image" && installer.Parse(c.Before).SecureBoot != installer.Parse(c.After).SecureBoot:
		return "Secure Boot itself is turned on or off only by a reinstall"
	case under(path, "machine.install.image"):
		return "" // Booting a new image is a step of its own.
	case under(path, "machine.install"):
		return "has no effect until a reinstall"
	case under(path, "machine.systemDiskEncryption"), under(path, volumeKinds...) && strings.Contains(path, ".encryption"):
		return "an existing volume keeps its format until it is wiped"
	case under(path, volumeKinds...) && strings.Contains(path, ".provisioning"):
		return "an existing volume is not moved or shrunk until it is wiped"
	case under(path, "RegistryAuthConfig"), under(path, "machine.registries.config") && strings.Contains(path, ".auth."):
		return "pods may use new credentials only after the next reboot"
	case under(path, "machine.kernel.modules") && c.Op != plan.Added:
		return "a loaded module stays as it is until the next reboot"
	case under(path, "cluster.extraManifests", "cluster.inlineManifests") && c.Op != plan.Added:
		return "Talos itself only creates missing objects"
	case under(path, bootPaths...):
		return "takes effect only with a reboot"
	case under(path, "machine") && !appliesLive(path):
		return "needs a reboot"
	}
	return ""
}
