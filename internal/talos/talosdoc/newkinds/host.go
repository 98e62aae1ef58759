package newkinds

import "github.com/siderolabs/talos/pkg/machinery/config/types/meta"

// DiscoveryIdentityConfig is what the nodes of a cluster find each other by.
type DiscoveryIdentityConfig struct {
	meta.Meta     `yaml:",inline"`
	ClusterID     string `yaml:"clusterID"     check:"required"`
	ClusterSecret string `yaml:"clusterSecret" check:"required"`
}

// DiscoveryServiceConfig is one discovery service.
type DiscoveryServiceConfig struct {
	Named    `yaml:",inline"`
	Endpoint meta.URL `yaml:"endpoint" check:"required"`
}

// Selector picks disks. Its expression is text, so that a patch without one keeps it, as from Talos v1.14.5. The
// releases before clear it, and then refuse the config.
type Selector struct {
	Match string `yaml:"match,omitempty" check:"required"`
}

// UnattendedInstallConfig installs Talos on a machine that has none.
type UnattendedInstallConfig struct {
	meta.Meta `yaml:",inline"`
	Reboot    *bool `yaml:"reboot,omitempty"`
	Installer struct {
		Image string `yaml:"image,omitempty"`
	} `yaml:"installer"`
	Provisioning struct {
		DiskSelector Selector `yaml:"diskSelector,omitempty"`
		Wipe         *bool    `yaml:"wipe,omitempty"`
	} `yaml:"provisioning"`
}

// SecurityProfileConfig hardens the node.
type SecurityProfileConfig struct {
	meta.Meta         `yaml:",inline"`
	WorkloadIsolation *bool `yaml:"workloadIsolation,omitempty"`
}

// KernelModuleConfig loads one module.
type KernelModuleConfig struct {
	Named      `yaml:",inline"`
	Parameters []string `yaml:"parameters,omitempty"`
}

// SysctlConfig sets the kernel's parameters.
type SysctlConfig struct {
	meta.Meta `yaml:",inline"`
	Params    map[string]string `yaml:"params"`
}

// SysfsConfig writes to sysfs.
type SysfsConfig SysctlConfig

// UdevRulesConfig holds udev's rules.
type UdevRulesConfig struct {
	meta.Meta `yaml:",inline"`
	Rules     []string `yaml:"rules,omitempty"`
}

// EtcFileConfig is a file, named by its path below /etc.
type EtcFileConfig struct {
	Named    `yaml:",inline"`
	Mode     FileMode `yaml:"mode"`
	Contents string   `yaml:"contents"`
}

// CRICustomizationConfig is a part of containerd's config.
type CRICustomizationConfig struct {
	Named   `yaml:",inline"`
	Content string `yaml:"content"`
}

// CRIBaseRuntimeSpecConfig changes what every container starts from.
type CRIBaseRuntimeSpecConfig struct {
	meta.Meta `yaml:",inline"`
	Overrides Object `yaml:"overrides,omitempty" merge:"replace"`
}

// ImageCacheConfig turns the image cache on.
type ImageCacheConfig struct {
	meta.Meta `yaml:",inline"`
	Local     struct {
		Enabled *bool `yaml:"enabled,omitempty"`
	} `yaml:"local"`
}

// ContainerConfig is a container that runs outside Kubernetes.
type ContainerConfig struct {
	Named      `yaml:",inline"`
	Image      string   `yaml:"image" check:"required"`
	Entrypoint []string `yaml:"entrypoint,omitempty"`
	Args       []string `yaml:"args,omitempty"`
	WorkingDir string   `yaml:"workingDir,omitempty"`
	RunAs      *struct {
		UID *int32 `yaml:"uid,omitempty"`
		GID *int32 `yaml:"gid,omitempty"`
	} `yaml:"runAs,omitempty"`
	Environment []string         `yaml:"environment,omitempty"`
	Mounts      []containerMount `yaml:"mounts,omitempty"`
	Security    *struct {
		Profile      string `yaml:"profile,omitempty" enum:"restricted privileged"`
		Capabilities *struct {
			Add  []string `yaml:"add,omitempty"`
			Drop []string `yaml:"drop,omitempty"`
		} `yaml:"capabilities,omitempty"`
	} `yaml:"security,omitempty"`
	Network *struct {
		Mode string `yaml:"mode,omitempty" enum:"none host"`
	} `yaml:"network,omitempty"`
	Resources *struct {
		Limits *struct {
			CPU    string `yaml:"cpu,omitempty"`
			Memory string `yaml:"memory,omitempty"`
		} `yaml:"limits,omitempty"`
	} `yaml:"resources,omitempty"`
	DependsOn *struct {
		Paths      []string `yaml:"paths,omitempty"`
		Networks   []string `yaml:"networks,omitempty"`
		Time       *bool    `yaml:"time,omitempty"`
		Containers []string `yaml:"containers,omitempty"`
	} `yaml:"dependsOn,omitempty"`
}

type containerMount struct {
	UserVolume *struct {
		Name        string   `yaml:"name"        check:"required"`
		Destination string   `yaml:"destination" check:"required"`
		Options     []string `yaml:"options,omitempty"`
	} `yaml:"userVolume,omitempty" check:"one-of"`
	Tmpfs *struct {
		Destination string   `yaml:"destination" check:"required"`
		Size        string   `yaml:"size,omitempty"`
		Options     []string `yaml:"options,omitempty"`
	} `yaml:"tmpfs,omitempty" check:"one-of"`
	HostPath *struct {
		Source      string   `yaml:"source"      check:"required"`
		Destination string   `yaml:"destination" check:"required"`
		Options     []string `yaml:"options,omitempty"`
	} `yaml:"hostPath,omitempty" check:"one-of"`
}
