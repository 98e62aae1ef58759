package spec

// Node is an item of nodes.
type Node struct {
	// The node's name and, unless setHostname is false, its hostname.
	Name string `yaml:"name" spec:"required"`
	// An IP address or a DNS name, with an optional port.
	Address string `yaml:"address" spec:"required"`
	// Where the node answers until it is renumbered.
	PreviousAddress string `yaml:"previousAddress"`
	// What the node does. It cannot change in place.
	Role string `yaml:"role" spec:"required" jsonschema:"enum=controlplane,enum=worker"`
	// The groups whose settings apply, in order.
	Groups []string `yaml:"groups"`
	// present (default); paused skips the node; absent removes it from the cluster.
	State string `yaml:"state" jsonschema:"enum=present,enum=paused,enum=absent"`
	// How to trust the node while it is in maintenance mode. Talos only.
	Enroll   *Enroll `yaml:"enroll" spec:"talos"`
	Settings `yaml:",inline"`
}

// Settings is one layer of a node's settings.
type Settings struct {
	// Values for ${{ node.vars.x }}, in the node's settings and patches.
	Vars Any `yaml:"vars" spec:"secret" jsonschema:"type=object"`
	// The Talos release that the node runs, in place of talos.version. Talos only.
	TalosVersion string `yaml:"talosVersion" spec:"talos"`
	// The K3s release that the node runs, in place of k3s.version. K3s only.
	K3sVersion string `yaml:"k3sVersion" spec:"k3s"`
	// The disk to install on, such as /dev/sda. Talos only.
	InstallDisk string `yaml:"installDisk" spec:"talos"`
	// An installer image, in place of the image factory's. Talos only.
	InstallImage string `yaml:"installImage" spec:"talos"`
	// An image factory schematic: inline, the path of a file, or an ID. Talos only.
	Schematic Any `yaml:"schematic" spec:"talos" jsonschema:"anyof_type=object;string"`
	// The platform of the factory's installer image. Default: metal. Talos only.
	Platform string `yaml:"platform" spec:"talos"`
	// Uses the Secure Boot installer. Talos only.
	SecureBoot bool `yaml:"secureBoot" spec:"talos"`
	// Names the node after its entry. Default: true. Talos only.
	SetHostname *bool `yaml:"setHostname" spec:"talos"`
	// IP addresses of DNS servers. Talos only.
	Nameservers []string `yaml:"nameservers" spec:"talos"`
	// Network links. Talos only.
	Interfaces []Interface `yaml:"interfaces" spec:"talos"`
	// Modules to load at boot. Talos only.
	KernelModules []KernelModule `yaml:"kernelModules" spec:"talos"`
	// Kernel parameters. Talos only.
	Sysctls map[string]string `yaml:"sysctls" spec:"talos,secret"`
	// The kubelet's settings.
	Kubelet Kubelet `yaml:"kubelet"`
	// Labels of the Kubernetes Node.
	Labels map[string]string `yaml:"labels" spec:"secret"`
	// Annotations of the Kubernetes Node.
	Annotations map[string]string `yaml:"annotations" spec:"secret"`
	// Taints of the Kubernetes Node, as key: value:Effect or key: Effect.
	Taints map[string]string `yaml:"taints"`
	// Talos config patches, as paths or inline. They accumulate across layers. Talos only.
	Patches []Any `yaml:"patches" spec:"talos,secret"`
	// How to reach the host. K3s only.
	SSH *SSH `yaml:"ssh" spec:"k3s"`
	// Keys of K3s's config.yaml. A key that ends in + adds to the earlier layers' list. K3s only.
	K3sConfig Any `yaml:"k3sConfig" spec:"k3s,secret" jsonschema:"type=object"`
}

// Enroll is a node's enroll section.
type Enroll struct {
	// The certificate fingerprint on the node's console.
	Fingerprint string `yaml:"fingerprint"`
	// Sends the config to whatever answers at the address.
	Insecure bool `yaml:"insecure"`
}

// Interface is an item of interfaces.
type Interface struct {
	// The link's name, such as eth0.
	Name string `yaml:"name" spec:"required"`
	// Runs DHCPv4 on the link.
	DHCP bool `yaml:"dhcp"`
	// The link's MTU.
	MTU int `yaml:"mtu"`
	// Static addresses with their prefix length, such as 192.0.2.11/24.
	Addresses []string `yaml:"addresses"`
	// The gateway of the default route.
	Gateway string `yaml:"gateway"`
}

// KernelModule is an item of kernelModules.
type KernelModule struct {
	// The module's name.
	Name string `yaml:"name" spec:"required"`
	// Its parameters, as key=value.
	Parameters []string `yaml:"parameters" spec:"secret"`
}

// Kubelet is the kubelet section.
type Kubelet struct {
	// Flags, without their dashes.
	ExtraArgs map[string]string `yaml:"extraArgs" spec:"secret"`
	// Fields of a KubeletConfiguration.
	ExtraConfig Any `yaml:"extraConfig" spec:"secret" jsonschema:"type=object"`
	// The networks to take the node's IP from; a leading ! excludes one. Talos only.
	NodeIPSubnets []string `yaml:"nodeIPSubnets" spec:"talos"`
}

// SSH is the ssh section.
type SSH struct {
	// The user to log in as. Default: root.
	User string `yaml:"user"`
	// The host's public key. Default: the one in known_hosts.
	HostKey string `yaml:"hostKey"`
	// An SSH host on the way.
	Jump *Jump `yaml:"jump"`
}

// Jump is ssh.jump.
type Jump struct {
	// An IP address or a DNS name, with an optional port.
	Address string `yaml:"address" spec:"required"`
	// The user to log in as. Default: root.
	User string `yaml:"user"`
	// The jump host's public key. Default: the one in known_hosts.
	HostKey string `yaml:"hostKey"`
}

// K3sSecrets is the file that k3s.secrets names.
type K3sSecrets struct {
	Token       string               `yaml:"token" spec:"required,secret"`
	AgentToken  string               `yaml:"agentToken" spec:"secret"`
	Authorities *K3sAuthorities      `yaml:"authorities" spec:"secret"`
	Previous    []PreviousK3sSecrets `yaml:"previous" spec:"secret"`
}

// PreviousK3sSecrets is what one rotation has replaced.
type PreviousK3sSecrets struct {
	Token       string          `yaml:"token"`
	AgentToken  string          `yaml:"agentToken"`
	Authorities *K3sAuthorities `yaml:"authorities"`
}

// K3sAuthorities is all that signs for a K3s cluster, as PEM.
type K3sAuthorities struct {
	Server            K3sAuthority `yaml:"server"`
	Client            K3sAuthority `yaml:"client"`
	RequestHeader     K3sAuthority `yaml:"requestHeader"`
	EtcdServer        K3sAuthority `yaml:"etcdServer"`
	EtcdPeer          K3sAuthority `yaml:"etcdPeer"`
	ServiceAccountKey string       `yaml:"serviceAccountKey"`
}

// K3sAuthority is one certificate authority.
type K3sAuthority struct {
	Certificate string `yaml:"crt"`
	Key         string `yaml:"key"`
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
		Boot string `yaml:"bootloader,omitempty" jsonschema:"enum=none,enum=auto,enum=dual-boot,enum=sd-boot,enum=grub"`

		SecureBoot struct {
			EnrollKeys                   string `yaml:"enrollKeys,omitempty"`
			IncludeWellKnownCertificates bool   `yaml:"includeWellKnownCertificates,omitempty"`
		} `yaml:"secureboot,omitempty"`
		DiskImage struct {
			SectorSize int `yaml:"sectorSize,omitempty"`
		} `yaml:"diskImage,omitempty"`
	} `yaml:"customization"`
}
