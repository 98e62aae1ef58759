package talosdoc

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// kind is what we know of a document kind.
type kind struct {
	// since is the first minor of Talos v1 that accepts it; 0 for those older than we manage.
	since int
	// network is true when a mistake in it can cut a node off.
	network bool
}

var kinds = map[string]kind{
	"EventSinkConfig":            {},
	"ExtensionServiceConfig":     {},
	"KmsgLogConfig":              {},
	"TrustedRootsConfig":         {},
	"VolumeConfig":               {},
	"WatchdogTimerConfig":        {},
	"KubeSpanEndpointsConfig":    {network: true},
	"NetworkDefaultActionConfig": {network: true},
	"NetworkRuleConfig":          {network: true},
	"SideroLinkConfig":           {network: true},

	"EthernetConfig":        {since: 10, network: true},
	"PCIDriverRebindConfig": {since: 10},
	"UserVolumeConfig":      {since: 10},

	"ExistingVolumeConfig": {since: 11},
	"RawVolumeConfig":      {since: 11},
	"SwapVolumeConfig":     {since: 11},
	"ZswapConfig":          {since: 11},

	"BondConfig":           {since: 12, network: true},
	"BridgeConfig":         {since: 12, network: true},
	"DHCPv4Config":         {since: 12, network: true},
	"DHCPv6Config":         {since: 12, network: true},
	"DummyLinkConfig":      {since: 12, network: true},
	"HCloudVIPConfig":      {since: 12, network: true},
	"Layer2VIPConfig":      {since: 12, network: true},
	"LinkAliasConfig":      {since: 12, network: true},
	"LinkConfig":           {since: 12, network: true},
	"ResolverConfig":       {since: 12, network: true},
	"StaticHostConfig":     {since: 12, network: true},
	"VLANConfig":           {since: 12, network: true},
	"WireguardConfig":      {since: 12, network: true},
	"HostnameConfig":       {since: 12},
	"OOMConfig":            {since: 12},
	"RegistryAuthConfig":   {since: 12},
	"RegistryMirrorConfig": {since: 12},
	"RegistryTLSConfig":    {since: 12},
	"TimeSyncConfig":       {since: 12},

	"BlackholeRouteConfig":    {since: 13, network: true},
	"KubeSpanConfig":          {since: 13, network: true},
	"RoutingRuleConfig":       {since: 13, network: true},
	"TCPProbeConfig":          {since: 13, network: true},
	"VRFConfig":               {since: 13, network: true},
	"EnvironmentConfig":       {since: 13},
	"ExternalVolumeConfig":    {since: 13},
	"ImageVerificationConfig": {since: 13},
}

// networkWords pick out the network documents among kinds that are newer than this table.
var networkWords = []string{"Link", "Rout", "DHCP", "VIP", "BGP", "VLAN", "Veth", "Firewall", "NetworkRule"}

// Since returns the first minor of Talos v1 that accepts a kind, or 0 if all do or it is unknown.
func Since(name string) int { return kinds[name].since }

// IsNetwork reports whether a kind configures the network or the firewall.
func IsNetwork(name string) bool {
	if k, ok := kinds[name]; ok {
		return k.network
	}
	return slices.ContainsFunc(networkWords, func(word string) bool { return strings.Contains(name, word) })
}

// SimilarKind returns the known kind that name may be a misspelling of, or "".
func SimilarKind(name string) string {
	if best, distance := nearest(name, slices.Sorted(maps.Keys(kinds))); distance <= 2 {
		return best
	}
	return ""
}

func nearest(name string, candidates []string) (best string, distance int) {
	for i, candidate := range candidates {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); i == 0 || d < distance {
			best, distance = candidate, d
		}
	}
	return best, distance
}
