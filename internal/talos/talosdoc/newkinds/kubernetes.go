package newkinds

import (
	"github.com/siderolabs/talos/pkg/machinery/config/types/meta"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
)

// Object is free-form.
type Object = v1alpha1.Unstructured

// Resources are those of a pod that Talos runs.
type Resources struct {
	Requests Object `yaml:"requests,omitempty"`
	Limits   Object `yaml:"limits,omitempty"`
}

// Pod is what a static pod of the control plane may be given.
type Pod struct {
	ExtraArgs v1alpha1.Args     `yaml:"extraArgs,omitempty"`
	Env       map[string]string `yaml:"env,omitempty"`
	Resources Resources         `yaml:"resources,omitempty"`
}

// KeyPair holds plain PEM, where the main document has it in base64.
type KeyPair struct {
	Cert string `yaml:"cert,omitempty" check:"required"`
	Key  string `yaml:"key,omitempty"  check:"required"`
}

// KubeClusterConfig names the cluster.
type KubeClusterConfig struct {
	meta.Meta   `yaml:",inline"`
	ClusterName string   `yaml:"clusterName" check:"required"`
	Endpoint    meta.URL `yaml:"endpoint"    check:"required"`
}

// KubeNetworkConfig has the ranges of pods and Services.
type KubeNetworkConfig struct {
	meta.Meta      `yaml:",inline"`
	DNSDomain      string `yaml:"dnsDomain"`
	PodSubnets     []CIDR `yaml:"podSubnets"     merge:"replace" check:"required"`
	ServiceSubnets []CIDR `yaml:"serviceSubnets" merge:"replace" check:"required"`
	NodeMaskIPv4   int    `yaml:"nodeCIDRMaskSizeIPv4,omitempty"`
	NodeMaskIPv6   int    `yaml:"nodeCIDRMaskSizeIPv6,omitempty"`
}

// KubeNodeConfig describes the node's Node.
type KubeNodeConfig struct {
	meta.Meta            `yaml:",inline"`
	SkipNodeRegistration *bool `yaml:"skipNodeRegistration,omitempty"`
	RegisterWithFQDN     *bool `yaml:"registerWithFQDN,omitempty"`
	NodeIP               struct {
		ValidSubnets []string `yaml:"validSubnets,omitempty"`
	} `yaml:"nodeIP"`
	Labels      map[string]string `yaml:"labels,omitempty"`
	Annotations map[string]string `yaml:"annotations,omitempty"`
	Taints      map[string]string `yaml:"taints,omitempty"`
}

// KubeletConfig configures the kubelet.
type KubeletConfig struct {
	meta.Meta      `yaml:",inline"`
	Image          string        `yaml:"image" check:"required"`
	Config         Object        `yaml:"config"`
	ExtraArgs      v1alpha1.Args `yaml:"extraArgs,omitempty"`
	ClusterDNS     []string      `yaml:"clusterDNS,omitempty"`
	DefaultSeccomp *bool         `yaml:"defaultRuntimeSeccompProfileEnabled,omitempty"`
}

// File is a document that Talos writes out as one file of Kubernetes's.
type File struct {
	meta.Meta     `yaml:",inline"`
	Configuration Object `yaml:"configuration" merge:"replace"`
}

type (
	// KubeCredentialProviderConfig configures the kubelet's credential providers.
	KubeCredentialProviderConfig File
	// KubeAuditPolicyConfig is the API server's audit policy.
	KubeAuditPolicyConfig File
	// KubeAuthenticationConfig says how the API server tells who asks.
	KubeAuthenticationConfig File
)

// KubePrismConfig turns KubePrism on.
type KubePrismConfig struct {
	meta.Meta     `yaml:",inline"`
	Port          int    `yaml:"port" check:"required"`
	TLSServerName string `yaml:"tlsServerName,omitempty"`
}

// KubeAPIServerCAConfig is the CA of Kubernetes. A worker has only acceptedCAs.
type KubeAPIServerCAConfig struct {
	meta.Meta   `yaml:",inline"`
	IssuingCA   *KeyPair `yaml:"issuingCA,omitempty"`
	AcceptedCAs []string `yaml:"acceptedCAs,omitempty"`
}

// KubeAggregatorCAConfig is the CA of the API server's front proxy.
type KubeAggregatorCAConfig struct {
	meta.Meta   `yaml:",inline"`
	IssuingCA   *KeyPair `yaml:"issuingCA,omitempty" check:"required"`
	AcceptedCAs []string `yaml:"acceptedCAs,omitempty"`
}

// KubeServiceAccountConfig signs and accepts the tokens of service accounts.
type KubeServiceAccountConfig struct {
	meta.Meta `yaml:",inline"`
	Issuer    struct {
		PrivateKey string   `yaml:"privateKey" check:"required"`
		IssuerURL  meta.URL `yaml:"issuerURL"  check:"required"`
	} `yaml:"issuer"`
	Accepted struct {
		PublicKeys []string   `yaml:"publicKeys,omitempty"`
		Issuers    []meta.URL `yaml:"issuers,omitempty"`
		Audiences  []string   `yaml:"audiences,omitempty"`
	} `yaml:"accepted,omitempty"`
}

// KubeEtcdEncryptionConfig says how the API server encrypts what it stores.
type KubeEtcdEncryptionConfig struct {
	meta.Meta `yaml:",inline"`
	Config    Object `yaml:"config" check:"required"`
}

// KubeAPIServerConfig configures the API server.
type KubeAPIServerConfig struct {
	meta.Meta     `yaml:",inline"`
	Image         string `yaml:"image" check:"required"`
	Pod           `yaml:",inline"`
	APIPort       *int     `yaml:"apiPort,omitempty"`
	CertExtraSANs []string `yaml:"certExtraSANs,omitempty"`
	StartupProbes *bool    `yaml:"startupProbes,omitempty"`
}

// KubeAdmissionControlConfig configures one admission plugin.
type KubeAdmissionControlConfig struct {
	Named         `yaml:",inline"`
	Configuration Object `yaml:"configuration"`
}

// KubeAuthorizerConfig is one authorizer. The API server asks them in the order of their documents.
type KubeAuthorizerConfig struct {
	Named   `yaml:",inline"`
	Type    string `yaml:"type" check:"required" enum:"Node RBAC Webhook"`
	Webhook Object `yaml:"webhook,omitempty"`
}

// KubeControllerManagerConfig configures the controller manager.
type KubeControllerManagerConfig struct {
	meta.Meta `yaml:",inline"`
	Enabled   *bool  `yaml:"enabled,omitempty"`
	Image     string `yaml:"image"`
	Pod       `yaml:",inline"`
}

// KubeSchedulerConfig configures the scheduler.
type KubeSchedulerConfig struct {
	meta.Meta `yaml:",inline"`
	Enabled   *bool  `yaml:"enabled,omitempty"`
	Image     string `yaml:"image"`
	Config    Object `yaml:"config"`
	Pod       `yaml:",inline"`
}

// KubeProxyConfig configures kube-proxy.
type KubeProxyConfig struct {
	meta.Meta `yaml:",inline"`
	Enabled   *bool         `yaml:"enabled,omitempty"`
	Image     string        `yaml:"image,omitempty"`
	Mode      string        `yaml:"mode,omitempty" enum:"nftables iptables ipvs"`
	Config    Object        `yaml:"config"`
	ExtraArgs v1alpha1.Args `yaml:"extraArgs,omitempty"`
	Resources Resources     `yaml:"resources,omitempty"`
}

// KubeFlannelCNIConfig has Talos deploy Flannel.
type KubeFlannelCNIConfig struct {
	meta.Meta          `yaml:",inline"`
	BackendType        string    `yaml:"backendType" check:"required"`
	BackendPort        uint16    `yaml:"backendPort,omitempty"`
	BackendMTU         uint32    `yaml:"backendMTU,omitempty"`
	BackendExtraConfig Object    `yaml:"backendExtraConfig,omitempty"`
	Resources          Resources `yaml:"resources,omitempty"`
	ExtraArgs          []string  `yaml:"extraArgs,omitempty"`
	NetworkPolicies    *bool     `yaml:"kubeNetworkPoliciesEnabled,omitempty"`
}

// KubeCoreDNSConfig configures CoreDNS.
type KubeCoreDNSConfig struct {
	meta.Meta `yaml:",inline"`
	Enabled   *bool  `yaml:"enabled,omitempty"`
	Image     string `yaml:"image,omitempty"`
}

// KubeTalosAPIAccessConfig lets pods use the Talos API.
type KubeTalosAPIAccessConfig struct {
	meta.Meta         `yaml:",inline"`
	AllowedRoles      []string `yaml:"allowedRoles,omitempty"`
	AllowedNamespaces []string `yaml:"allowedKubernetesNamespaces,omitempty"`
}

// KubeInlineManifestConfig is a manifest that Talos applies.
type KubeInlineManifestConfig struct {
	Named    `yaml:",inline"`
	Manifest string `yaml:"manifest"`
}

// KubeExternalManifestConfig is a manifest that Talos downloads and applies.
type KubeExternalManifestConfig struct {
	Named   `yaml:",inline"`
	Headers map[string]string `yaml:"headers,omitempty"`
	URL     meta.URL          `yaml:"url" check:"required"`
}

// KubeStaticPodConfig is a pod that the kubelet runs by itself.
type KubeStaticPodConfig struct {
	Named `yaml:",inline"`
	Pod   Object `yaml:"pod" merge:"replace" check:"required"`
}
