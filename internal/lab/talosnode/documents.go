package talosnode

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/cel"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"
)

// documents holds what came with Talos 1.14, and machinery cannot read. A kind that is absent is nil.
type documents struct {
	// ids lists the documents of the new kinds.
	ids []documentID

	cluster *struct {
		Name     string `yaml:"clusterName"`
		Endpoint *v1alpha1.Endpoint
	}
	network *networkDocument
	node    *struct {
		SkipRegistration            *bool                         `yaml:"skipNodeRegistration"`
		WithFQDN                    *bool                         `yaml:"registerWithFQDN"`
		NodeIP                      *v1alpha1.KubeletNodeIPConfig `yaml:"nodeIP"`
		Labels, Annotations, Taints map[string]string
	}
	kubelet *struct {
		Image      string
		Config     v1alpha1.Unstructured
		ExtraArgs  v1alpha1.Args `yaml:"extraArgs"`
		ClusterDNS []string      `yaml:"clusterDNS"`
		Seccomp    *bool         `yaml:"defaultRuntimeSeccompProfileEnabled"`
	}
	prism *struct {
		Port       int
		ServerName string `yaml:"tlsServerName"`
	}
	credentials, audit, authentication *struct{ Configuration v1alpha1.Unstructured }

	serverCA, aggregatorCA *authorityDocument
	serviceAccount         *struct {
		Issuer struct {
			PrivateKey string `yaml:"privateKey"`
			URL        string `yaml:"issuerURL"`
		}
		Accepted struct {
			PublicKeys         []string `yaml:"publicKeys"`
			Issuers, Audiences []string
		}
	}
	encryption *struct{ Config encryptionConfig }

	server *struct {
		Pod    podSettings `yaml:",inline"`
		Port   int         `yaml:"apiPort"`
		SANs   []string    `yaml:"certExtraSANs"`
		Probes *bool       `yaml:"startupProbes"`
	}
	admission   []v1alpha1.AdmissionPluginConfig
	authorizers []v1alpha1.AuthorizationConfigAuthorizerConfig
	manager     *struct {
		Pod     podSettings `yaml:",inline"`
		Enabled *bool
	}
	scheduler *struct {
		Pod     podSettings `yaml:",inline"`
		Enabled *bool
		Config  v1alpha1.Unstructured
	}

	proxy *struct {
		Enabled     *bool
		Image, Mode string
		Config      map[string]any
		ExtraArgs   v1alpha1.Args `yaml:"extraArgs"`
		Resources   *v1alpha1.ResourcesConfig
	}
	flannel *struct {
		Backend   string         `yaml:"backendType"`
		Port      uint16         `yaml:"backendPort"`
		MTU       uint32         `yaml:"backendMTU"`
		Config    map[string]any `yaml:"backendExtraConfig"`
		ExtraArgs []string       `yaml:"extraArgs"`
		Policies  *bool          `yaml:"kubeNetworkPoliciesEnabled"`
		Resources *v1alpha1.ResourcesConfig
	}
	coreDNS *struct {
		Enabled *bool
		Image   string
	}
	apiAccess *struct {
		Roles      []string `yaml:"allowedRoles"`
		Namespaces []string `yaml:"allowedKubernetesNamespaces"`
	}
	inline   []struct{ Name, Manifest string }
	external []struct {
		Name, URL string
		Headers   map[string]string
	}

	identity *struct {
		ID     string `yaml:"clusterID"`
		Secret string `yaml:"clusterSecret"`
	}
	discovery []struct{ Name, Endpoint string }
	install   *struct {
		Reboot       *bool
		Installer    struct{ Image string }
		Provisioning struct {
			Selector struct{ Match cel.Expression } `yaml:"diskSelector"`
			Wipe     *bool
		}
	}
	security *struct {
		Isolation bool `yaml:"workloadIsolation"`
	}
	modules        []v1alpha1.KernelModuleConfig
	sysctls        *struct{ Params map[string]string }
	runtimeSpec    *struct{ Overrides v1alpha1.Unstructured }
	customizations []struct{ Name, Content string }

	// resolver is what ResolverConfig has gained.
	resolver struct {
		HostDNS     v1alpha1.HostDNSConfig `yaml:"hostDNS"`
		Nameservers []struct{ Protocol string }
	}
}

type documentID struct {
	APIVersion string `yaml:"apiVersion"`
	Kind, Name string
}

type networkDocument struct {
	Domain   string         `yaml:"dnsDomain"`
	Pods     []netip.Prefix `yaml:"podSubnets"`
	Services []netip.Prefix `yaml:"serviceSubnets"`
	MaskIPv4 int            `yaml:"nodeCIDRMaskSizeIPv4"`
	MaskIPv6 int            `yaml:"nodeCIDRMaskSizeIPv6"`
}

// authorityDocument holds plain PEM, where the main document has base64 of it.
type authorityDocument struct {
	Issuing  *struct{ Cert, Key string } `yaml:"issuingCA"`
	Accepted []string                    `yaml:"acceptedCAs"`
}

type podSettings struct {
	Image     string
	ExtraArgs v1alpha1.Args `yaml:"extraArgs"`
	Env       map[string]string
	Resources *v1alpha1.ResourcesConfig
}

// targets gives, for each new kind that a machine acts on, what its next document is decoded into.
func (d *documents) targets() map[string]func() any {
	return map[string]func() any{
		"KubeClusterConfig": one(&d.cluster), "KubeNetworkConfig": one(&d.network), "KubeNodeConfig": one(&d.node),
		"KubeletConfig": one(&d.kubelet), "KubeCredentialProviderConfig": one(&d.credentials),
		"KubePrismConfig": one(&d.prism), "KubeAPIServerCAConfig": one(&d.serverCA),
		"KubeAggregatorCAConfig": one(&d.aggregatorCA), "KubeServiceAccountConfig": one(&d.serviceAccount),
		"KubeEtcdEncryptionConfig": one(&d.encryption), "KubeAPIServerConfig": one(&d.server),
		"KubeAdmissionControlConfig": more(&d.admission), "KubeAuditPolicyConfig": one(&d.audit),
		"KubeAuthenticationConfig": one(&d.authentication), "KubeAuthorizerConfig": more(&d.authorizers),
		"KubeControllerManagerConfig": one(&d.manager), "KubeSchedulerConfig": one(&d.scheduler),
		"KubeProxyConfig": one(&d.proxy), "KubeFlannelCNIConfig": one(&d.flannel),
		"KubeCoreDNSConfig": one(&d.coreDNS), "KubeTalosAPIAccessConfig": one(&d.apiAccess),
		"KubeInlineManifestConfig": more(&d.inline), "KubeExternalManifestConfig": more(&d.external),
		"DiscoveryIdentityConfig": one(&d.identity), "DiscoveryServiceConfig": more(&d.discovery),
		"UnattendedInstallConfig": one(&d.install), "SecurityProfileConfig": one(&d.security),
		"KernelModuleConfig": more(&d.modules), "SysctlConfig": one(&d.sysctls),
		"CRIBaseRuntimeSpecConfig": one(&d.runtimeSpec), "CRICustomizationConfig": more(&d.customizations),
	}
}

func one[T any](field **T) func() any {
	return func() any {
		*field = new(T)
		return *field
	}
}

func more[T any](list *[]T) func() any {
	return func() any {
		*list = append(*list, *new(T))
		return &(*list)[len(*list)-1]
	}
}

// unreadKinds are the other new kinds. A machine takes them with any keys.
var unreadKinds = strings.Fields(`BGPInstanceConfig ContainerConfig EtcFileConfig FilesystemScrubConfig
	FilesystemTrimConfig HTTPProbeConfig ImageCacheConfig KubeStaticPodConfig LVMLogicalVolumeConfig
	LVMVolumeGroupConfig RAIDArrayConfig SysfsConfig UdevRulesConfig VethConfig`)

// future starts the name of a kind, or of a document's own key, that stands for one of a later patch release.
const future = "future"

func isFuture(name string) bool { return strings.HasPrefix(strings.ToLower(name), future) }

const (
	upkeepFields = "trim.enabled trim.interval scrub.enabled scrub.interval"
	volumeFields = upkeepFields + " encryption.allowDiscards filesystem.xfs.minAllocationGroupSize"
)

// newFields lists what the older kinds have gained.
var newFields = map[string]string{
	"DHCPv4Config":         "ignoreRoutes",
	"ExistingVolumeConfig": upkeepFields,
	"RawVolumeConfig":      "encryption.allowDiscards",
	"ResolverConfig": "hostDNS.enabled hostDNS.forwardKubeDNSToHost hostDNS.resolveMemberNames " +
		"nameservers.protocol nameservers.tlsServerName",
	"SwapVolumeConfig": "encryption.allowDiscards",
	"TimeSyncConfig":   "ntp.useNTS",
	"UserVolumeConfig": volumeFields,
	"VolumeConfig":     volumeFields + " mount.disableAccessTime",
}

// read takes what is new out of a config, and returns the rest.
func (d *documents) read(raw []byte) (rest []byte, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(raw)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return rest, nil
		} else if err != nil {
			return nil, fmt.Errorf("decode error: %w", err)
		}
		var id documentID
		if err := document.Decode(&id); err != nil {
			return nil, err
		}
		older, err := d.take(id, document.Content[0])
		if err != nil {
			return nil, fmt.Errorf("error decoding document %s/%s/%s: %w", id.APIVersion, id.Kind, id.Name, err)
		}
		if older != nil {
			rest = append(append(rest, "---\n"...), older...)
		}
	}
}

// take returns what is left of a document for machinery to read, or to refuse.
func (d *documents) take(id documentID, document *yaml.Node) (older []byte, err error) {
	if id.Kind != "" {
		dropKeys(document, func(key string, _ *yaml.Node) bool { return isFuture(key) })
	}
	target := d.targets()[id.Kind]
	isNew := target != nil || slices.Contains(unreadKinds, id.Kind) || isFuture(id.Kind)
	if !isNew || id.APIVersion != "v1alpha1" {
		if id.Kind == "ResolverConfig" {
			if err := document.Decode(&d.resolver); err != nil {
				return nil, err
			}
		}
		for _, path := range strings.Fields(newFields[id.Kind]) {
			dropField(document, path)
		}
		return yaml.Marshal(document)
	}
	if slices.Contains(d.ids, id) {
		return nil, errors.New("duplicate document is not allowed")
	}
	if d.ids = append(d.ids, id); target == nil {
		return nil, nil
	}
	dropKeys(document, func(key string, _ *yaml.Node) bool { return key == "apiVersion" || key == "kind" })
	text, err := yaml.Marshal(document)
	if err != nil {
		return nil, err
	}
	strict := yaml.NewDecoder(bytes.NewReader(text))
	strict.KnownFields(true)
	return nil, strict.Decode(target())
}

func dropKeys(mapping *yaml.Node, drops func(key string, value *yaml.Node) bool) {
	for i := len(mapping.Content) - 2; i >= 0 && mapping.Kind == yaml.MappingNode; i -= 2 {
		if drops(mapping.Content[i].Value, mapping.Content[i+1]) {
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
		}
	}
}

// dropField goes through lists, and also drops a block that has nothing else.
func dropField(node *yaml.Node, path string) {
	if node.Kind == yaml.SequenceNode {
		for _, item := range node.Content {
			dropField(item, path)
		}
	}
	first, rest, nested := strings.Cut(path, ".")
	dropKeys(node, func(key string, value *yaml.Node) bool {
		if key != first || !nested {
			return key == first
		}
		dropField(value, rest)
		return value.Kind == yaml.MappingNode && len(value.Content) == 0
	})
}

func (d *documents) has(kind string) bool {
	return slices.ContainsFunc(d.ids, func(id documentID) bool { return id.Kind == kind })
}

// orZero reads through a pointer that may be nil.
func orZero[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// off reads an "enabled" whose default is true.
func off(enabled *bool) bool { return enabled != nil && !*enabled }
