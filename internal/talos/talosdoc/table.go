package talosdoc

import "github.com/siderolabs/talos/pkg/machinery/constants"

// The fields and components that code asks for by name.
const (
	InstallImage Path = "machine.install.image"
	Hostname     Path = "machine.network.hostname"
	Role         Path = "machine.type"
	EtcdImage    Path = "cluster.etcd.image"

	ExtraKernelArgs  Path = "machine.install.extraKernelArgs"
	UseImagesCmdline Path = "machine.install.grubUseUKICmdline"

	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	Proxy             = "kube-proxy"
	Kubelet           = "kubelet"
)

const (
	fromBundle     = "talos.secrets"
	fromKubernetes = "kubernetes.version"
)

var (
	live   = Rules{Effect: Live}
	trial  = Rules{Effect: Trial}
	synced = Rules{Effect: Sync}
	atBoot = Rules{Effect: AtBoot}
	pulls  = Rules{Effect: Live, BeforeUpgrade: true}

	forGRUB      = Rules{BeforeUpgrade: true, Note: "takes effect at the next upgrade, and only with GRUB"}
	keepsFormat  = Rules{Note: "an existing volume keeps its format until it is wiped"}
	keepsPlace   = Rules{Note: "an existing volume is not moved or shrunk until it is wiped"}
	onlyCreates  = Rules{Note: "Talos itself only creates missing objects", AddsAtOnce: true}
	registryAuth = Rules{
		BeforeUpgrade: true, LiveSince: 14, Note: "pods may use new credentials only after the next reboot",
	}
	volumeKeys = Rules{Effect: AtBoot, OnceOpen: true, Note: "a volume that is open takes its keys at the next boot"}
	// Talos's own pulls follow at once. containerd reads the roots only when it starts.
	trustedRoots = Rules{Effect: AtBoot, BeforeUpgrade: true, Note: "pods' pulls follow only after a reboot"}
)

// table has a row for every kind that is older than Talos 1.14, and for each field of which there is something to say.
// A field without one follows the rows above it in its document. Where none has an effect, the main document needs a
// reboot and any other is live.
//
// The order counts in two ways: blockers are reported in it, and Kubernetes is upgraded in it.
var table = []Row{
	// What a running node cannot change safely.
	{Path: Role, Guard: roleGuard, From: "node.role"},
	{Path: Hostname, Rules: live, Guard: hostnameGuard, SupersededBy: "HostnameConfig.hostname", From: "node.name"},
	{Path: "cluster.clusterName", Guard: nameGuard, From: "name"},
	{Path: "cluster.network.cni.name", Guard: cniGuard},
	{
		Path: "cluster.controlPlane.endpoint", Rules: synced, Guard: endpointGuard,
		From: "kubernetes.endpoint vip.address",
	},
	{Path: "cluster.network.podSubnets", Rules: synced, Guard: podCIDRGuard, From: "kubernetes.podCIDRs"},
	{Path: "cluster.network.serviceSubnets", Guard: serviceCIDRGuard, From: "kubernetes.serviceCIDRs"},
	{Path: "cluster.network.dnsDomain", Rules: synced, Guard: dnsDomainGuard, From: "kubernetes.dnsDomain"},

	// The secrets that hold a cluster together.
	{Path: "machine.ca", Rules: live, Secret: Whole, Guard: caGuard, From: fromBundle},
	{Path: "machine.acceptedCAs", Rules: live, Secret: Whole, Guard: caGuard},
	{Path: "cluster.ca", Secret: Whole, Guard: caGuard, From: fromBundle},
	{Path: "cluster.acceptedCAs", Secret: Whole, Guard: caGuard},
	{Path: "cluster.aggregatorCA", Secret: Whole, Guard: caGuard, From: fromBundle},
	{Path: "cluster.serviceAccount", Secret: Whole, Guard: caGuard, From: fromBundle},
	{Path: "cluster.etcd.ca", Secret: Whole, Guard: caGuard, From: fromBundle},
	{Path: "machine.token", Rules: Rules{LiveSince: 14}, Secret: Whole, Guard: tokenGuard, From: fromBundle},
	{Path: "cluster.token", Secret: Whole, Guard: tokenGuard, From: fromBundle},
	{Path: "cluster.id", Secret: Whole, Guard: tokenGuard, From: fromBundle},
	{Path: "cluster.secret", Secret: Whole, Guard: tokenGuard, From: fromBundle},
	{Path: "cluster.secretboxEncryptionSecret", Secret: Whole, Guard: StorageKeyGuard, From: fromBundle},
	{Path: "cluster.aescbcEncryptionSecret", Secret: Whole, Guard: StorageKeyGuard, From: fromBundle},

	// Kubernetes, in an order in which nothing ever leads the API servers.
	{Path: "cluster.apiServer.image", Holds: Image, Restarts: APIServer, From: fromKubernetes},
	{
		Path: "cluster.controllerManager.image", Holds: Image, Restarts: ControllerManager, From: fromKubernetes,
		Disabled: "machine.controlPlane.controllerManager.disabled",
	},
	{
		Path: "cluster.scheduler.image", Holds: Image, Restarts: Scheduler, From: fromKubernetes,
		Disabled: "machine.controlPlane.scheduler.disabled",
	},
	{
		Path: "cluster.proxy.image", Holds: Image, Restarts: Proxy, From: fromKubernetes,
		Disabled: "cluster.proxy.disabled",
	},
	{Path: "machine.kubelet.image", Holds: Image, Restarts: Kubelet, From: fromKubernetes},

	// The rest of the main document.
	{Path: "debug", Rules: live},

	{Path: "machine.baseRuntimeSpecOverrides", Rules: Rules{LiveSince: 14}},
	{Path: "machine.baseRuntimeSpecOverrides.process.env", Secret: Whole},
	{Path: "machine.certSANs", Rules: live},
	{Path: "machine.controlPlane", Rules: live},
	{Path: "machine.disks.*.partitions.*.mountpoint", Holds: WorkloadVolume},
	{Path: "machine.env", Secret: Variables},
	{Path: "machine.env.http_proxy", From: "proxy.http"},
	{Path: "machine.env.https_proxy", From: "proxy.https"},
	{Path: "machine.env.no_proxy", From: "proxy"},
	{Path: "machine.features.hostDNS", Rules: live},
	{Path: "machine.features.imageCache", Rules: live},
	{Path: "machine.features.kubePrism", Rules: synced},
	{Path: "machine.features.kubernetesTalosAPIAccess", Rules: live},
	{Path: "machine.features.nodeAddressSortAlgorithm", Rules: live},
	{Path: "machine.files", Key: "path", LiveItem: LiveItem{"/etc/" + constants.CRICustomizationConfigPart, 14}},
	{Path: "machine.files.*.content", Secret: Whole},
	{Path: "machine.install", Rules: Rules{Effect: Live, Note: "has no effect until a reinstall"}},
	{Path: "machine.install.disk", From: "node.installDisk"},
	{Path: ExtraKernelArgs, Rules: forGRUB},
	{Path: UseImagesCmdline, Since: 12, Rules: forGRUB},
	{
		Path: InstallImage, Holds: Image,
		From: "node.installImage node.schematic node.secureBoot node.platform talos.factory " +
			"node.talosVersion talos.version",
	},
	{Path: "machine.kernel", Rules: live},
	{
		Path: "machine.kernel.modules", Key: "name", From: "node.kernelModules",
		Rules: Rules{Note: "a loaded module stays as it is until the next reboot", AddsAtOnce: true},
	},
	{Path: "machine.kubelet", Rules: live},
	{Path: "machine.kubelet.credentialProviderConfig", Secret: Whole},
	{Path: "machine.kubelet.extraArgs", ListsSince: 13, From: "node.kubelet.extraArgs."},
	{Path: "machine.kubelet.extraConfig", From: "node.kubelet.extraConfig."},
	{Path: "machine.kubelet.extraConfig.staticPodURLHeader", Secret: Whole},
	{Path: "machine.kubelet.extraMounts", Key: "destination"},
	{Path: "machine.kubelet.nodeIP", From: "node.kubelet.nodeIPSubnets"},
	{Path: "machine.logging", Rules: live},
	{Path: "machine.logging.destinations.*.extraTags", Secret: Whole},
	{Path: "machine.network", Rules: trial},
	{Path: "machine.network.interfaces", Key: "interface", Selector: "deviceSelector", From: "node.interfaces vip"},
	{Path: "machine.network.interfaces.*.bond", Holds: NewLinkSettings},
	{Path: "machine.network.interfaces.*.bond.interfaces.*", Holds: UsedLink},
	{Path: "machine.network.interfaces.*.bridge", Holds: NewLinkSettings},
	{Path: "machine.network.interfaces.*.bridge.interfaces.*", Holds: UsedLink},
	{Path: "machine.network.interfaces.*.dummy", Holds: NewLinkSettings},
	{Path: "machine.network.interfaces.*.ignore", Holds: NewLinkSettings},
	{Path: "machine.network.interfaces.*.interface", Holds: UsedLink},
	{Path: "machine.network.interfaces.*.vlans", Key: "vlanId"},
	{Path: "machine.network.interfaces.*.wireguard", Holds: NewLinkSettings},
	{Path: "machine.network.nameservers", From: "node.nameservers"},
	{Path: "machine.nodeAnnotations", Rules: live, From: "node.annotations."},
	{Path: "machine.nodeLabels", Rules: live, From: "node.labels."},
	{Path: "machine.nodeTaints", Rules: live, From: "node.taints."},
	{Path: "machine.pods", Rules: live, Key: "metadata.name"},
	{Path: "machine.pods.*", Holds: Pod},
	{Path: "machine.pods.*.metadata.annotations", Secret: Whole},
	{Path: "machine.pods.*.spec.*.*.args", Secret: Whole},
	{Path: "machine.pods.*.spec.*.*.command", Secret: Whole},
	{Path: "machine.pods.*.spec.*.*.env.*.value", Secret: Whole},
	{Path: "machine.registries", Rules: pulls},
	{Path: "machine.registries.config.*.auth", Rules: registryAuth, Secret: Whole},
	{Path: "machine.registries.config.*.tls.clientIdentity", Secret: Whole},
	{Path: "machine.registries.mirrors", From: "mirrors"},
	{Path: "machine.seccompProfiles", Rules: live, Key: "name"},
	{Path: "machine.sysctls", Rules: live, From: "node.sysctls."},
	{Path: "machine.sysfs", Rules: live},
	{Path: "machine.systemDiskEncryption", Rules: keepsFormat},
	{Path: "machine.time", Rules: live},
	{Path: "machine.udev", Rules: Rules{LiveSince: 14}},

	{Path: "cluster", Rules: live},
	{Path: "cluster.*.env", Secret: Variables},
	{Path: "cluster.allowSchedulingOnControlPlanes", From: "kubernetes.scheduleOnControlPlanes"},
	{Path: "cluster.apiServer.admissionControl", Key: "name"},
	{Path: "cluster.apiServer.certSANs", From: "kubernetes.certSANs vip.address"},
	{Path: "cluster.apiServer.extraArgs", ListsSince: 13},
	{Path: "cluster.controllerManager.extraArgs", ListsSince: 13},
	{Path: "cluster.coreDNS.image", Rules: synced, Holds: Image, Disabled: "cluster.coreDNS.disabled"},
	{Path: "cluster.etcd", Rules: atBoot},
	{Path: "cluster.etcd.extraArgs", ListsSince: 13},
	{Path: EtcdImage, Holds: Image},
	{Path: "cluster.externalCloudProvider.manifests.*", Holds: ManifestURL},
	{Path: "cluster.extraManifestHeaders", Secret: Whole},
	{Path: "cluster.extraManifests", Rules: onlyCreates, From: "gatewayAPI.url gatewayAPI.version"},
	{Path: "cluster.extraManifests.*", Holds: ManifestURL},
	{Path: "cluster.inlineManifests", Rules: onlyCreates, Key: "name", Holds: InlineManifests, From: "cilium"},
	{Path: "cluster.network.cni", From: "cilium"},
	{Path: "cluster.network.cni.flannel", Rules: synced},
	{Path: "cluster.network.cni.urls.*", Holds: ManifestURL},
	{Path: "cluster.proxy", Rules: synced},
	{Path: "cluster.proxy.disabled", Rules: live, From: "cilium"},
	{Path: "cluster.proxy.extraArgs", ListsSince: 13},
	{Path: "cluster.scheduler.extraArgs", ListsSince: 13},

	// The network and the firewall.
	{Path: "BlackholeRouteConfig", Since: 13, Rules: trial},
	{Path: "BondConfig", Since: 12, Rules: trial, Holds: NewLink},
	{Path: "BondConfig.links.*", Holds: UsedLink},
	{Path: "BridgeConfig", Since: 12, Rules: trial, Holds: NewLink},
	{Path: "BridgeConfig.links.*", Holds: UsedLink},
	{Path: "DHCPv4Config", Since: 12, Rules: trial, Holds: UsedLink, From: "node.interfaces."},
	{Path: "DHCPv6Config", Since: 12, Rules: trial, Holds: UsedLink},
	{Path: "DummyLinkConfig", Since: 12, Rules: trial, Holds: NewLink},
	{Path: "EthernetConfig", Since: 10, Rules: trial},
	{Path: "HCloudVIPConfig", Since: 12, Rules: trial},
	{Path: "KubeSpanConfig", Since: 13, Rules: trial},
	{Path: "KubeSpanEndpointsConfig", Rules: trial},
	{Path: "Layer2VIPConfig", Since: 12, Rules: trial, From: "vip"},
	{Path: "Layer2VIPConfig.link", Holds: UsedLink},
	{Path: "LinkAliasConfig", Since: 12, Rules: trial, Holds: NewLink},
	{Path: "LinkConfig", Since: 12, Rules: trial, Holds: UsedLink, From: "node.interfaces."},
	{Path: "NetworkDefaultActionConfig", Rules: trial},
	{Path: "NetworkRuleConfig", Rules: trial},
	{Path: "ResolverConfig", Since: 12, Rules: trial},
	{Path: "ResolverConfig.hostDNS", Rules: live},
	{Path: "ResolverConfig.nameservers", From: "node.nameservers"},
	{Path: "RoutingRuleConfig", Since: 13, Rules: trial},
	{Path: "SideroLinkConfig", Rules: trial},
	{Path: "StaticHostConfig", Since: 12, Rules: trial},
	{Path: "TCPProbeConfig", Since: 13, Rules: trial},
	{Path: "VLANConfig", Since: 12, Rules: trial, Holds: NewLink},
	{Path: "VLANConfig.parent", Holds: UsedLink},
	{Path: "VRFConfig", Since: 13, Rules: trial, Holds: NewLink},
	{Path: "VRFConfig.links.*", Holds: UsedLink},
	{Path: "WireguardConfig", Since: 12, Rules: trial, Holds: NewLink},

	// Volumes.
	{Path: "ExistingVolumeConfig", Since: 11, Holds: WorkloadVolume},
	{Path: "ExternalVolumeConfig", Since: 13, Holds: WorkloadVolume},
	{Path: "RawVolumeConfig", Since: 11, Holds: WorkloadVolume},
	{Path: "RawVolumeConfig.encryption", Rules: keepsFormat, Holds: Encryption},
	{Path: "RawVolumeConfig.encryption.keys", Rules: volumeKeys},
	{Path: "RawVolumeConfig.provisioning", Rules: keepsPlace},
	{Path: "SwapVolumeConfig", Since: 11},
	{Path: "SwapVolumeConfig.encryption", Rules: keepsFormat, Holds: Encryption},
	{Path: "SwapVolumeConfig.encryption.keys", Rules: volumeKeys},
	{Path: "SwapVolumeConfig.provisioning", Rules: keepsPlace},
	{Path: "UserVolumeConfig", Since: 10, Holds: WorkloadVolume},
	{Path: "UserVolumeConfig.encryption", Rules: keepsFormat, Holds: Encryption},
	{Path: "UserVolumeConfig.encryption.keys", Rules: volumeKeys},
	{Path: "UserVolumeConfig.provisioning", Rules: keepsPlace},
	{Path: "VolumeConfig"},
	{Path: "VolumeConfig.encryption", Rules: keepsFormat, Holds: Encryption},
	{Path: "VolumeConfig.encryption.keys", Rules: volumeKeys},
	{Path: "VolumeConfig.provisioning", Rules: keepsPlace},

	// Registries.
	{Path: "RegistryAuthConfig", Since: 12, Rules: registryAuth},
	{Path: "RegistryAuthConfig.username", Secret: Whole},
	{Path: "RegistryMirrorConfig", Since: 12, Rules: pulls, From: "mirrors."},
	{Path: "RegistryTLSConfig", Since: 12, Rules: pulls},
	{Path: "RegistryTLSConfig.clientIdentity", Secret: Whole},
	{Path: "TrustedRootsConfig", Rules: trustedRoots},

	// The other kinds.
	{Path: "EnvironmentConfig", Since: 13, Rules: atBoot},
	{Path: "EnvironmentConfig.variables", Secret: Variables},
	{Path: "EventSinkConfig"},
	{Path: "ExtensionServiceConfig", Rules: Rules{WithUpgrade: true}},
	{Path: "ExtensionServiceConfig.configFiles", Key: "mountPath"},
	{Path: "ExtensionServiceConfig.configFiles.*.content", Secret: Whole},
	{Path: "ExtensionServiceConfig.environment", Secret: Whole},
	{Path: "HostnameConfig", Since: 12},
	{Path: "HostnameConfig.hostname", From: "node.name"},
	{Path: "ImageVerificationConfig", Since: 13, Rules: pulls},
	{Path: "KmsgLogConfig"},
	{Path: "OOMConfig", Since: 12},
	{Path: "PCIDriverRebindConfig", Since: 10},
	{Path: "TimeSyncConfig", Since: 12},
	{Path: "WatchdogTimerConfig"},
	{Path: "ZswapConfig", Since: 11},
}

// guesses give a kind that is newer than the table its rules, by a word in its name.
var guesses = map[string]Rules{
	"Link": trial, "Rout": trial, "DHCP": trial, "VIP": trial, "BGP": trial, "VLAN": trial, "Veth": trial,
	"Firewall": trial, "NetworkRule": trial, "Registry": {BeforeUpgrade: true}, "SecurityProfile": atBoot,
}

var (
	roleGuard = &Guard{
		Blocker: "role", What: "the role", Synonyms: map[string]string{"init": "controlplane", "join": "worker"},
		Hint: "remove the node with state: absent, then add it again in its new role",
	}
	hostnameGuard = &Guard{
		Blocker: "hostname", What: "the hostname", Default: "an automatic one",
		Hint: "it would join as a new Node; to keep an automatic name, set setHostname: false",
	}
	nameGuard = &Guard{
		Blocker: "owner", What: "the cluster's name",
		Hint: "a copied spec needs addresses and secrets of its own; for a renamed folder, set name to the old one",
	}
	cniGuard = &Guard{
		Blocker: "cni", What: "the CNI", Default: constants.FlannelCNI,
		Hint: "pods lose their network until the new CNI runs and they are recreated",
	}
	endpointGuard = &Guard{
		Blocker: "endpoint", What: "the Kubernetes endpoint",
		Hint: "it issues the service account tokens, so those in use stop working",
	}
	// IssuerGuard guards the TokenIssuer, which is the endpoint where a config names none.
	IssuerGuard = &Guard{
		Blocker: "endpoint", What: "the issuer of service account tokens",
		Hint: "tokens in use stop working, unless accepted lists the old issuer and audience",
	}
	podCIDRGuard = &Guard{
		Blocker: "cidr", What: "the pod CIDR", Default: constants.DefaultIPv4PodNet,
		Hint: "existing pods keep their addresses",
	}
	serviceCIDRGuard = &Guard{
		Blocker: "cidr", What: "the service CIDR", Default: constants.DefaultIPv4ServiceNet,
		Hint: "existing Services keep their addresses",
	}
	dnsDomainGuard = &Guard{
		Blocker: "dns-domain", What: "the DNS domain", Default: constants.DefaultDNSDomain,
		Hint: "running pods keep resolving the old one",
	}

	caGuard = &Guard{
		Blocker: "ca", Secret: true,
		Hint: `restore the secrets bundle, with any rotation that had begun; "gitopsctl secrets rotate" ` +
			"replaces the Talos CA or the Kubernetes CA",
	}
	tokenGuard = &Guard{
		Blocker: "token", Secret: true,
		Hint: "restore the secrets bundle, with any rotation that had begun: nodes with different tokens cannot " +
			`join or find each other; "gitopsctl secrets rotate" replaces the two tokens`,
	}
	// StorageKeyGuard also guards each of a config's StorageKeys.
	StorageKeyGuard = &Guard{
		Blocker: "encryption-key", Secret: true,
		Hint: "restore the key; without it the API server cannot read the Secrets that it has stored",
	}
	// VolumeKeyGuard guards each field that holds Encryption, against the loss of all its keys at once.
	VolumeKeyGuard = &Guard{
		Blocker: "encryption-key", Secret: true,
		Hint: "add the new key in another slot in one commit, and remove the old one in the next",
	}
)
