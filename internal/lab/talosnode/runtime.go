package talosnode

import (
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/files"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const containerRuntime = "cri"

// configureRuntime follows Talos 1.14, which rewrites containerd's files and then restarts it, late.
func (n *Node) configureRuntime(c *machineConfig) {
	if n.image.minor < 14 {
		return
	}
	inputs := []any{c.Machine().BaseRuntimeSpecOverrides()}
	for _, file := range c.RawV1Alpha1().MachineConfig.MachineFiles {
		if file.FilePath == "/etc/"+constants.CRICustomizationConfigPart {
			inputs = append(inputs, file.FileContent)
		}
	}
	parts := map[string]string{}
	for _, part := range c.newer.customizations {
		parts[part.Name] = part.Content
	}
	inputs = append(inputs, parts)
	written := files.NewEtcFileStatus(files.NamespaceName, constants.CRIConfig)
	written.TypedSpec().SpecVersion = checksum(inputs...)
	b, version := n.boot, n.put(written).Value()
	switch {
	case b.runtimeFiles == 0:
		n.setService(containerRuntime, true, true)
	case b.runtimeFiles != version:
		n.after(4*n.site.moment(), func() {
			n.record(sim.EventRestart, containerRuntime)
			n.setService(containerRuntime, false, false)
			n.after(n.site.moment(), func() { n.setService(containerRuntime, true, true) })
		})
	}
	b.runtimeFiles = version
}

// withService is the one extension that brings a service.
const withService = "tailscale"

// awaitsExtension reports whether the boot waits for an extension's service, which waits for its config.
func (n *Node) awaitsExtension() bool {
	configures := func(c config.ExtensionServiceConfig) bool { return c.Name() == withService }
	return slices.Contains(n.boot.extensions, "siderolabs/"+withService) &&
		!slices.ContainsFunc(n.boot.active.ExtensionServiceConfigs(), configures)
}

// extensionServices have no health check, so their health stays unknown.
func (n *Node) extensionServices() map[string]*service {
	if n.boot.active == nil || !slices.Contains(n.boot.extensions, "siderolabs/"+withService) {
		return map[string]*service{}
	}
	const id = "ext-" + withService
	s := &service{}
	if s.note("Waiting", "Waiting for extension service config"); !n.awaitsExtension() {
		s.note("Running", "Started task "+id)
		n.boot.log(id)
	}
	return map[string]*service{id: s}
}
