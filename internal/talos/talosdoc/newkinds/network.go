package newkinds

import (
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/types/meta"
	"github.com/siderolabs/talos/pkg/machinery/config/types/network"
)

// BGPInstanceConfig is one BGP speaker.
type BGPInstanceConfig struct {
	Named         `yaml:",inline"`
	VRF           string   `yaml:"vrf,omitempty"`
	LocalASN      uint32   `yaml:"localASN" check:"required"`
	RouterID      IP       `yaml:"routerID,omitempty"`
	RouteSource   IP       `yaml:"routeSource,omitempty"`
	Advertise     []string `yaml:"advertise,omitempty" merge:"replace"`
	Multipath     *bool    `yaml:"multipath,omitempty"`
	MaxPaths      uint8    `yaml:"maxPaths,omitempty"`
	InstallRoutes *bool    `yaml:"installRoutes,omitempty"`
	ImportRoutes  []struct {
		BGPInstance string `yaml:"bgpInstance" check:"required"`
		Prefixes    []CIDR `yaml:"prefixes"    check:"required"`
	} `yaml:"importRoutes,omitempty" merge:"replace"`
	Neighbors []bgpNeighbor `yaml:"neighbors,omitempty" merge:"replace"`
}

type bgpNeighbor struct {
	Address  IP            `yaml:"address,omitempty" check:"one-of"`
	Link     string        `yaml:"link,omitempty"    check:"one-of"`
	PeerASN  uint32        `yaml:"peerASN,omitempty"`
	LocalASN uint32        `yaml:"localASN,omitempty"`
	Passive  bool          `yaml:"passive,omitempty"`
	HoldTime time.Duration `yaml:"holdTime,omitempty"`
	BFD      *struct {
		TransmitInterval time.Duration `yaml:"transmitInterval,omitempty"`
		ReceiveInterval  time.Duration `yaml:"receiveInterval,omitempty"`
		DetectMultiplier uint8         `yaml:"detectMultiplier,omitempty"`
	} `yaml:"bfd,omitempty"`
}

// VethConfig is a pair of virtual links.
type VethConfig struct {
	Named `yaml:",inline"`
	Peer  struct {
		Name string                   `yaml:"name" check:"required"`
		Link network.CommonLinkConfig `yaml:",inline"`
	} `yaml:"peer"`
	Link network.CommonLinkConfig `yaml:",inline"`
}

// Links returns both ends as dummy links, of which machinery knows all that holds for any link.
func (v *VethConfig) Links() []config.Document {
	own, peer := network.NewDummyLinkConfigV1Alpha1(v.Name), network.NewDummyLinkConfigV1Alpha1(v.Peer.Name)
	own.CommonLinkConfig, peer.CommonLinkConfig = v.Link, v.Peer.Link
	if v.Peer.Name == "" || v.Peer.Name == v.Name {
		return []config.Document{own}
	}
	return []config.Document{own, peer}
}

// HTTPProbeConfig tells by a URL whether the network is up.
type HTTPProbeConfig struct {
	Named            `yaml:",inline"`
	Interval         time.Duration `yaml:"interval,omitempty"`
	FailureThreshold int           `yaml:"failureThreshold,omitempty"`
	URL              meta.URL      `yaml:"url" check:"required"`
	Timeout          time.Duration `yaml:"timeout,omitempty"`
}

type gainedByDHCPv4 struct {
	IgnoreRoutes *bool `yaml:"ignoreRoutes,omitempty"`
}

type gainedByTimeSync struct {
	NTP *struct {
		UseNTS *bool `yaml:"useNTS,omitempty"`
	} `yaml:"ntp,omitempty"`
}

type gainedByResolver struct {
	Nameservers []struct {
		Protocol      string `yaml:"protocol,omitempty" enum:"Do53 DoT DoH"`
		TLSServerName string `yaml:"tlsServerName,omitempty"`
	} `yaml:"nameservers,omitempty"`
	HostDNS struct {
		Enabled              *bool `yaml:"enabled,omitempty"`
		ForwardKubeDNSToHost *bool `yaml:"forwardKubeDNSToHost,omitempty"`
		ResolveMemberNames   *bool `yaml:"resolveMemberNames,omitempty"`
	} `yaml:"hostDNS,omitempty"`
}
