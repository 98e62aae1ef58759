package talosnode

import (
	"maps"
	"slices"
)

// Effect is what holds on a machine, which is not always what its config says.
type Effect struct {
	// InstallDisk is where a machine that started blank has been installed.
	InstallDisk string
	// WorkloadIsolation is read once, at boot.
	WorkloadIsolation bool
	// KernelModules has the parameters of each loaded module. None is unloaded, or loaded again, before a reboot.
	KernelModules map[string][]string
	Sysctls       map[string]string
	// TalosAPIRoles are those that pods may ask for.
	TalosAPIRoles []string
	// TokenIssuer is that of the API server which runs.
	TokenIssuer string
}

// InEffect returns the zero value for a machine that is down or blank.
func (n *Node) InEffect() Effect {
	n.mu.Lock()
	defer n.mu.Unlock()
	b := n.boot
	if b == nil || b.active == nil {
		return Effect{}
	}
	machine := b.active.Machine()
	return Effect{
		InstallDisk: n.systemDisk, WorkloadIsolation: b.isolated, KernelModules: maps.Clone(b.modules),
		Sysctls:       maps.Clone(machine.Sysctls()),
		TalosAPIRoles: slices.Clone(machine.Features().KubernetesTalosAPIAccess().AllowedRoles()),
		TokenIssuer:   orZero(b.components[apiServer]).current.issuer,
	}
}

func (n *Node) loadModules(c *machineConfig) {
	for _, module := range c.Machine().Kernel().Modules() {
		if _, loaded := n.boot.modules[module.Name()]; !loaded {
			n.boot.modules[module.Name()] = module.Parameters()
		}
	}
}
