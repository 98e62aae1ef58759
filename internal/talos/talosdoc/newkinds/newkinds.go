// Package newkinds stands in for what Talos's machinery knows from v1.14 on: the shape of each new kind of document,
// the fields that older kinds gained, and what a node refuses in them. It goes when that machinery can be used. It
// touches nothing.
//
// The types merge by machinery's own function. A tag `merge:"replace"` is machinery's. A tag `check` says that a field
// is "required", or "one-of" those so marked, and `enum` lists the values that it takes.
package newkinds

import (
	"reflect"

	"github.com/siderolabs/talos/pkg/machinery/config/types/meta"
)

// Since is the minor of Talos v1 that has all of this package.
const Since = 14

// Named starts a document of which a config may have several.
type Named struct {
	meta.Meta `yaml:",inline"`
	Name      string `yaml:"name" check:"required"`
}

// Types holds the struct of each new kind.
var Types = func() map[string]reflect.Type {
	types := map[string]reflect.Type{}
	for _, document := range []any{
		KubeClusterConfig{}, KubeNetworkConfig{}, KubeNodeConfig{}, KubeletConfig{}, KubeCredentialProviderConfig{},
		KubePrismConfig{}, KubeAPIServerCAConfig{}, KubeAggregatorCAConfig{}, KubeServiceAccountConfig{},
		KubeEtcdEncryptionConfig{}, KubeAPIServerConfig{}, KubeAdmissionControlConfig{}, KubeAuditPolicyConfig{},
		KubeAuthenticationConfig{}, KubeAuthorizerConfig{}, KubeControllerManagerConfig{}, KubeSchedulerConfig{},
		KubeProxyConfig{}, KubeFlannelCNIConfig{}, KubeCoreDNSConfig{}, KubeTalosAPIAccessConfig{},
		KubeInlineManifestConfig{}, KubeExternalManifestConfig{}, KubeStaticPodConfig{},

		DiscoveryIdentityConfig{}, DiscoveryServiceConfig{}, UnattendedInstallConfig{}, SecurityProfileConfig{},
		KernelModuleConfig{}, SysctlConfig{}, SysfsConfig{}, UdevRulesConfig{}, EtcFileConfig{},
		CRICustomizationConfig{}, CRIBaseRuntimeSpecConfig{}, ImageCacheConfig{}, ContainerConfig{},

		FilesystemTrimConfig{}, FilesystemScrubConfig{}, LVMVolumeGroupConfig{}, LVMLogicalVolumeConfig{},
		RAIDArrayConfig{},

		BGPInstanceConfig{}, VethConfig{}, HTTPProbeConfig{},
	} {
		t := reflect.TypeOf(document)
		types[t.Name()] = t
	}
	return types
}()

// Gained holds, for an older kind, a struct of only the fields that it gained, each at its place.
var Gained = map[string]reflect.Type{
	"DHCPv4Config":         reflect.TypeFor[gainedByDHCPv4](),
	"ResolverConfig":       reflect.TypeFor[gainedByResolver](),
	"TimeSyncConfig":       reflect.TypeFor[gainedByTimeSync](),
	"ExistingVolumeConfig": reflect.TypeFor[Upkeep](),
	"RawVolumeConfig":      reflect.TypeFor[Discards](),
	"SwapVolumeConfig":     reflect.TypeFor[Discards](),
	"UserVolumeConfig":     reflect.TypeFor[GainedByUserVolume](),
	"VolumeConfig":         reflect.TypeFor[gainedByVolume](),
}
