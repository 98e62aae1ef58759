package spec

// Node is an item of nodes.
type Node struct {
	Name            string   `yaml:"name" spec:"required" jsonschema_description:"The node's name and, unless setHostname is false, its hostname."`
	Address         string   `yaml:"address" spec:"required" jsonschema_description:"An IP address or a DNS name, with an optional port."`
	PreviousAddress string   `yaml:"previousAddress" jsonschema_description:"Where the node answers until it is renumbered."`
	Role            string   `yaml:"role" spec:"required" jsonschema:"enum=controlplane,enum=worker" jsonschema_description:"What the node does. It cannot change in place."`
	Groups          []string `yaml:"groups" jsonschema_description:"The groups whose settings apply, in order."`
	State           string   `yaml:"state" jsonschema:"enum=present,enum=paused,enum=absent" jsonschema_description:"present (default); paused skips the node; absent removes it from the cluster."`
	Enroll          *Enroll  `yaml:"enroll" spec:"talos" jsonschema_description:"How to trust the node while it is in maintenance mode. Talos only."`
	Settings        `yaml:",inline"`
}

// Settings is one layer of a node's settings.
type Settings struct {
	InstallDisk   string            `yaml:"installDisk" spec:"talos" jsonschema_description:"The disk to install on, such as /dev/sda. Talos only."`
	InstallImage  string            `yaml:"installImage" spec:"talos" jsonschema_description:"An installer image, in place of the image factory's. Talos only."`
	Schematic     Any               `yaml:"schematic" spec:"talos" jsonschema:"anyof_type=object;string" jsonschema_description:"An image factory schematic: inline, the path of a file, or an ID. Talos only."`
	Platform      string            `yaml:"platform" spec:"talos" jsonschema_description:"The platform of the factory's installer image. Default: metal. Talos only."`
	SecureBoot    bool              `yaml:"secureBoot" spec:"talos" jsonschema_description:"Uses the Secure Boot installer. Talos only."`
	SetHostname   *bool             `yaml:"setHostname" spec:"talos" jsonschema_description:"Names the node after its entry. Default: true. Talos only."`
	Nameservers   []string          `yaml:"nameservers" spec:"talos" jsonschema_description:"IP addresses of DNS servers. Talos only."`
	Interfaces    []Interface       `yaml:"interfaces" spec:"talos" jsonschema_description:"Network links. Talos only."`
	KernelModules []KernelModule    `yaml:"kernelModules" spec:"talos" jsonschema_description:"Modules to load at boot. Talos only."`
	Sysctls       map[string]string `yaml:"sysctls" spec:"talos,secret" jsonschema_description:"Kernel parameters. Talos only."`
	Kubelet       Kubelet           `yaml:"kubelet" jsonschema_description:"The kubelet's settings."`
	Labels        map[string]string `yaml:"labels" spec:"secret" jsonschema_description:"Labels of the Kubernetes Node."`
	Annotations   map[string]string `yaml:"annotations" spec:"secret" jsonschema_description:"Annotations of the Kubernetes Node."`
	Taints        map[string]string `yaml:"taints" jsonschema_description:"Taints of the Kubernetes Node, as key: value:Effect or key: Effect."`
	Patches       []Any             `yaml:"patches" spec:"talos,secret" jsonschema_description:"Talos config patches, as paths or inline. They accumulate across layers. Talos only."`
	SSH           *SSH              `yaml:"ssh" spec:"k3s" jsonschema_description:"How to reach the host. K3s only."`
	K3sConfig     Any               `yaml:"k3sConfig" spec:"k3s,secret" jsonschema:"type=object" jsonschema_description:"Keys of K3s's config.yaml. K3s only."`
}

// Enroll is a node's enroll section.
type Enroll struct {
	Fingerprint string `yaml:"fingerprint" jsonschema_description:"The certificate fingerprint on the node's console."`
	Insecure    bool   `yaml:"insecure" jsonschema_description:"Sends the config to whatever answers at the address."`
}

// Interface is an item of interfaces.
type Interface struct {
	Name      string   `yaml:"name" spec:"required" jsonschema_description:"The link's name, such as eth0."`
	DHCP      bool     `yaml:"dhcp" jsonschema_description:"Runs DHCPv4 on the link."`
	MTU       int      `yaml:"mtu" jsonschema_description:"The link's MTU."`
	Addresses []string `yaml:"addresses" jsonschema_description:"Static addresses with their prefix length, such as 192.0.2.11/24."`
	Gateway   string   `yaml:"gateway" jsonschema_description:"The gateway of the default route."`
}

// KernelModule is an item of kernelModules.
type KernelModule struct {
	Name       string   `yaml:"name" spec:"required" jsonschema_description:"The module's name."`
	Parameters []string `yaml:"parameters" spec:"secret" jsonschema_description:"Its parameters, as key=value."`
}

// Kubelet is the kubelet section.
type Kubelet struct {
	ExtraArgs     map[string]string `yaml:"extraArgs" spec:"secret" jsonschema_description:"Flags, without their dashes."`
	ExtraConfig   Any               `yaml:"extraConfig" spec:"secret" jsonschema:"type=object" jsonschema_description:"Fields of a KubeletConfiguration."`
	NodeIPSubnets []string          `yaml:"nodeIPSubnets" spec:"talos" jsonschema_description:"The networks to take the node's IP from; a leading ! excludes one. Talos only."`
}

// SSH is the ssh section.
type SSH struct {
	User    string `yaml:"user" jsonschema_description:"The user to log in as. Default: root."`
	HostKey string `yaml:"hostKey" jsonschema_description:"The host's public key. Default: the one in known_hosts."`
	Jump    *Jump  `yaml:"jump" jsonschema_description:"An SSH host on the way."`
}

// Jump is ssh.jump.
type Jump struct {
	Address string `yaml:"address" spec:"required" jsonschema_description:"An IP address or a DNS name, with an optional port."`
	User    string `yaml:"user" jsonschema_description:"The user to log in as. Default: root."`
	HostKey string `yaml:"hostKey" jsonschema_description:"The jump host's public key. Default: the one in known_hosts."`
}

// K3sSecrets is the file that k3s.secrets names.
type K3sSecrets struct {
	Token      string `yaml:"token" spec:"required,secret"`
	AgentToken string `yaml:"agentToken" spec:"secret"`
}

// Schematic is an image factory schematic. Its ID is the digest of its YAML,
// so the order of the fields, and which are omitted when empty, are the factory's.
type Schematic struct {
	Owner   string `yaml:"owner,omitempty"`
	Overlay struct {
		Image   string         `yaml:"image"`
		Name    string         `yaml:"name"`
		Options map[string]any `yaml:"options,omitempty"`
	} `yaml:"overlay,omitempty"`
	Customization struct {
		EmbeddedMachineConfiguration string   `yaml:"embeddedMachineConfiguration,omitempty"`
		ExtraKernelArgs              []string `yaml:"extraKernelArgs,omitempty"`
		Meta                         []struct {
			Key   int    `yaml:"key"`
			Value string `yaml:"value"`
		} `yaml:"meta,omitempty"`
		SystemExtensions struct {
			OfficialExtensions []string `yaml:"officialExtensions,omitempty"`
		} `yaml:"systemExtensions,omitempty"`
		Bootloader string `yaml:"bootloader,omitempty" jsonschema:"enum=none,enum=auto,enum=dual-boot,enum=sd-boot,enum=grub"`
		SecureBoot struct {
			EnrollKeys                   string `yaml:"enrollKeys,omitempty"`
			IncludeWellKnownCertificates bool   `yaml:"includeWellKnownCertificates,omitempty"`
		} `yaml:"secureboot,omitempty"`
		DiskImage struct {
			SectorSize int `yaml:"sectorSize,omitempty"`
		} `yaml:"diskImage,omitempty"`
	} `yaml:"customization"`
}
