package newkinds

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/block"
)

var (
	containerName = regexp.MustCompile(`^[a-z0-9-]{0,63}$`)
	millicores    = regexp.MustCompile(`^0*[1-9]\d*m$`)
	capability    = regexp.MustCompile(`^[A-Z_]+$`)

	mountOptions      = []string{"ro", "rw", "noexec", "nosuid", "nodev", "noatime", "rbind", "rshared"}
	networkConditions = []string{"addresses", "connectivity", "hostname", "etcfiles"}
)

func (c *ContainerConfig) faults() []Fault {
	faults := faultIf(!containerName.MatchString(c.Name), "name",
		"may hold only up to 63 lower-case letters, digits and dashes")
	for i, variable := range c.Environment {
		at := fmt.Sprintf("environment.%d", i)
		faults = append(faults, faultIf(!strings.Contains(variable, "="), at, "is not NAME=value")...)
	}
	if user := c.RunAs; user != nil {
		negative := user.UID != nil && *user.UID < 0 || user.GID != nil && *user.GID < 0
		faults = append(faults, faultIf(negative, "runAs", "has a negative ID")...)
	}
	return slices.Concat(faults, c.checkMounts(), c.checkCapabilities(), c.checkLimits(), c.checkDependencies())
}

func (c *ContainerConfig) checkMounts() (faults []Fault) {
	taken := map[string]bool{}
	for i, mount := range c.Mounts {
		source, destination, options := "/", "", []string(nil)
		switch {
		case mount.UserVolume != nil:
			destination, options = mount.UserVolume.Destination, mount.UserVolume.Options
		case mount.Tmpfs != nil:
			destination, options = mount.Tmpfs.Destination, mount.Tmpfs.Options
		case mount.HostPath != nil:
			source, destination, options = mount.HostPath.Source, mount.HostPath.Destination, mount.HostPath.Options
		}
		// What is missing has a fault already.
		if source == "" || destination == "" {
			continue
		}
		at, both := fmt.Sprintf("mounts.%d", i), slices.Contains(options, "ro") && slices.Contains(options, "rw")
		faults = append(faults, slices.Concat(
			faultIf(!path.IsAbs(source) || !path.IsAbs(destination), at, "has a path that is not absolute"),
			faultIf(taken[destination], at, "repeats an earlier destination"),
			faultIf(both, at, "has both ro and rw"), checkAllAmong(at, options, mountOptions))...)
		taken[destination] = true
	}
	return faults
}

func checkAllAmong(field string, values, allowed []string) []Fault {
	return faultIf(slices.ContainsFunc(values, func(value string) bool { return !slices.Contains(allowed, value) }),
		field, "takes only "+strings.Join(allowed, ", "))
}

func (c *ContainerConfig) checkCapabilities() []Fault {
	if c.Security == nil || c.Security.Capabilities == nil {
		return nil
	}
	added, dropped := c.Security.Capabilities.Add, c.Security.Capabilities.Drop
	barred := map[string]bool{"ALL": true}
	for _, name := range dropped {
		barred[name] = true
	}
	const at, message = "security.capabilities.", "has a name that is not written like NET_ADMIN"
	misspelt := func(name string) bool { return !capability.MatchString(name) || strings.HasPrefix(name, "CAP_") }
	return slices.Concat(
		faultIf(slices.ContainsFunc(added, func(name string) bool { return barred[name] }), at+"add",
			"has ALL, or a name that is also in drop"),
		faultIf(slices.ContainsFunc(added, misspelt), at+"add", message),
		faultIf(slices.ContainsFunc(dropped, misspelt), at+"drop", message))
}

func (c *ContainerConfig) checkLimits() []Fault {
	if c.Resources == nil || c.Resources.Limits == nil {
		return nil
	}
	cpu, memory := c.Resources.Limits.CPU, c.Resources.Limits.Memory
	return slices.Concat(
		faultIf(cpu != "" && !millicores.MatchString(cpu), "resources.limits.cpu",
			"is not in millicores, such as 500m"),
		faultIf(new(block.ByteSize).UnmarshalText([]byte(memory)) != nil, "resources.limits.memory",
			"is not a size, such as 1GiB"))
}

func (c *ContainerConfig) checkDependencies() []Fault {
	on := c.DependsOn
	if on == nil {
		return nil
	}
	return slices.Concat(
		faultIf(slices.ContainsFunc(on.Paths, func(name string) bool { return !path.IsAbs(name) }),
			"dependsOn.paths", "has a path that is not absolute"),
		checkAllAmong("dependsOn.networks", on.Networks, networkConditions),
		faultIf(slices.Contains(on.Containers, c.Name), "dependsOn.containers", "has the container itself"))
}
