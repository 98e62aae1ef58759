package talosdoc

import "strconv"

// The kinds of Talos 1.14 and the fields around them that code asks for by name.
const (
	AdmissionKind         = "KubeAdmissionControlConfig"
	APIServerKind         = "KubeAPIServerConfig"
	AuthenticationKind    = "KubeAuthenticationConfig"
	AuthorizerKind        = "KubeAuthorizerConfig"
	CAKind                = "KubeAPIServerCAConfig"
	ClusterKind           = "KubeClusterConfig"
	ControllerManagerKind = "KubeControllerManagerConfig"
	CoreDNSKind           = "KubeCoreDNSConfig"
	DiscoveryServiceKind  = "DiscoveryServiceConfig"
	EncryptionKind        = "KubeEtcdEncryptionConfig"
	ExternalManifestKind  = "KubeExternalManifestConfig"
	FlannelKind           = "KubeFlannelCNIConfig"
	InlineManifestKind    = "KubeInlineManifestConfig"
	InstallKind           = "UnattendedInstallConfig"
	KubeletKind           = "KubeletConfig"
	KubePrismKind         = "KubePrismConfig"
	ModuleKind            = "KernelModuleConfig"
	NetworkKind           = "KubeNetworkConfig"
	NodeKind              = "KubeNodeConfig"
	ProxyKind             = "KubeProxyConfig"
	ResolverKind          = "ResolverConfig"
	SchedulerKind         = "KubeSchedulerConfig"
	ServiceAccountKind    = "KubeServiceAccountConfig"
	staticPodKind         = "KubeStaticPodConfig"
	talosAPIKind          = "KubeTalosAPIAccessConfig"
	vethKind              = "VethConfig"

	CNI                   Path = "cluster.network.cni.name"
	Endpoint              Path = "cluster.controlPlane.endpoint"
	InstallDiskSelector   Path = InstallKind + ".provisioning.diskSelector.match"
	StartupProbes         Path = APIServerKind + ".startupProbes"
	TokenIssuer           Path = ServiceAccountKind + ".issuer.issuerURL"
	manifestsDirectoryOff Path = "machine.kubelet.disableManifestsDirectory"
	talosAPIAccess        Path = "machine.features.kubernetesTalosAPIAccess"
)

// The names of the manifests that a spec renders.
const (
	CiliumManifest  = "cilium-install"
	GatewayManifest = "gateway-api"
)

var (
	takesDisks  = Rules{Note: "takes the disks that match, only grows, and is not undone by its removal"}
	restartsCRI = Rules{Note: "restarts containerd"}
	nextOpened  = Rules{Note: "a volume that is open follows at the next boot"}
)

func flannelGuard(what, standard string) *Guard {
	return &Guard{
		Blocker: cniGuard.Blocker, What: "Flannel's " + what, Default: standard,
		Hint: "a node follows when its Flannel pod restarts, and cannot reach the others' pods until all have",
	}
}

// newKindsTable goes on from table with the kinds of Talos 1.14. A field that moved needs no Guard, Restarts or From
// here, nor does an image or a pod need Holds: those of its old row follow it, by the table of moves.
var newKindsTable = []Row{
	// Kubernetes on every node.
	{Path: ClusterKind},
	{Path: ClusterKind + ".endpoint", Rules: synced},
	{Path: NetworkKind, Rules: synced},
	{Path: NodeKind},
	{Path: NodeKind + ".taints", Rules: Rules{Note: "restarts the kubelet"}},
	{Path: KubeletKind},
	{Path: KubeletKind + ".config.staticPodURLHeader", Secret: Whole},
	{Path: "KubeCredentialProviderConfig"},
	{Path: "KubeCredentialProviderConfig.configuration", Secret: Whole},
	{Path: KubePrismKind, Rules: synced},
	{Path: CAKind},
	{Path: CAKind + ".acceptedCAs", Secret: Whole},
	{Path: CAKind + ".issuingCA", Secret: Whole},
	{Path: staticPodKind},
	{Path: staticPodKind + ".pod.metadata.annotations", Secret: Whole},
	{Path: staticPodKind + ".pod.spec.*.*.args", Secret: Whole},
	{Path: staticPodKind + ".pod.spec.*.*.command", Secret: Whole},
	{Path: staticPodKind + ".pod.spec.*.*.env.*.value", Secret: Whole},
	{Path: InlineManifestKind, Rules: onlyCreates},
	{Path: InlineManifestKind + ".manifest", Holds: Manifest},
	{Path: ExternalManifestKind, Rules: onlyCreates},
	{Path: ExternalManifestKind + ".headers", Secret: Whole},
	{Path: ExternalManifestKind + ".url", Holds: ManifestURL},

	// The control plane.
	{Path: "KubeAggregatorCAConfig", ControlPlaneOnly: true},
	{Path: "KubeAggregatorCAConfig.acceptedCAs", Secret: Whole, Guard: caGuard},
	{Path: "KubeAggregatorCAConfig.issuingCA", Secret: Whole},
	{Path: ServiceAccountKind, ControlPlaneOnly: true},
	{Path: ServiceAccountKind + ".accepted.publicKeys", Guard: caGuard},
	{Path: TokenIssuer, From: "kubernetes.endpoint vip.address"},
	{Path: EncryptionKind, ControlPlaneOnly: true},
	{Path: APIServerKind, ControlPlaneOnly: true},
	{Path: APIServerKind + ".env", Secret: Variables},
	{Path: StartupProbes, Rules: Rules{Note: "the API server's pod has probes unless this is false"}},
	{Path: AdmissionKind, ControlPlaneOnly: true},
	{Path: "KubeAuditPolicyConfig", ControlPlaneOnly: true},
	{Path: AuthenticationKind, ControlPlaneOnly: true},
	{Path: AuthorizerKind, ControlPlaneOnly: true},
	{Path: ControllerManagerKind, ControlPlaneOnly: true},
	{Path: ControllerManagerKind + ".env", Secret: Variables},
	{Path: SchedulerKind, ControlPlaneOnly: true, Rules: Rules{Note: "restarts the API server too"}},
	{Path: SchedulerKind + ".env", Secret: Variables},
	{Path: ProxyKind, ControlPlaneOnly: true, Rules: synced},
	{Path: ProxyKind + ".enabled", Rules: live},
	{Path: FlannelKind, ControlPlaneOnly: true, Rules: synced},
	{Path: FlannelKind + ".backendPort", Guard: flannelGuard("port", strconv.Itoa(flannelPort))},
	{Path: FlannelKind + ".backendType", Guard: flannelGuard("backend", flannelBackend)},
	{Path: CoreDNSKind, ControlPlaneOnly: true},
	{Path: CoreDNSKind + ".image", Rules: synced},
	{Path: talosAPIKind, ControlPlaneOnly: true},

	// The host.
	{Path: "DiscoveryIdentityConfig"},
	{Path: "DiscoveryIdentityConfig.clusterID", Secret: Whole},
	{Path: "DiscoveryIdentityConfig.clusterSecret", Secret: Whole},
	{Path: DiscoveryServiceKind},
	{Path: InstallKind, Rules: Rules{Note: "has no effect until a reinstall"}},
	{Path: "SecurityProfileConfig", Rules: Rules{Effect: AtBoot, IdleWhenOff: true}},
	{Path: ModuleKind, Rules: Rules{Effect: AtBoot, NewAtOnce: true}},
	{Path: "SysctlConfig"},
	{Path: "SysfsConfig"},
	{Path: "UdevRulesConfig"},
	{Path: "EtcFileConfig", Rules: Rules{Note: "no program that reads the file is restarted"}},
	{Path: "EtcFileConfig.contents", Secret: Whole},
	{Path: "CRICustomizationConfig", Rules: restartsCRI},
	{Path: "CRICustomizationConfig.content", Secret: Whole},
	{Path: "CRIBaseRuntimeSpecConfig", Rules: restartsCRI},
	{Path: "CRIBaseRuntimeSpecConfig.overrides.process.env", Secret: Whole},
	{Path: "ImageCacheConfig"},
	{Path: "ContainerConfig"},
	{Path: "ContainerConfig.args", Secret: Whole},
	{Path: "ContainerConfig.entrypoint", Secret: Whole},
	{Path: "ContainerConfig.environment", Secret: Whole},
	{Path: "ContainerConfig.image", Holds: Image},

	// Storage.
	{Path: "FilesystemScrubConfig"},
	{Path: "FilesystemTrimConfig"},
	{Path: "LVMLogicalVolumeConfig", Rules: takesDisks},
	{Path: "LVMVolumeGroupConfig", Rules: takesDisks},
	{Path: "RAIDArrayConfig", Rules: takesDisks},
	{Path: "RawVolumeConfig.encryption.allowDiscards", Rules: nextOpened},
	{Path: "SwapVolumeConfig.encryption.allowDiscards", Rules: nextOpened},
	{Path: "UserVolumeConfig.encryption.allowDiscards", Rules: nextOpened},
	{Path: "UserVolumeConfig.filesystem.xfs", Rules: keepsFormat},
	{Path: "VolumeConfig.encryption.allowDiscards", Rules: nextOpened},
	{Path: "VolumeConfig.filesystem", Rules: keepsFormat},

	// The network.
	{Path: "BGPInstanceConfig", Rules: trial},
	{Path: "HTTPProbeConfig", Rules: trial},
	{Path: vethKind, Rules: trial, Holds: NewLink},
	{Path: vethKind + ".peer.name", Holds: NewLink},
}
