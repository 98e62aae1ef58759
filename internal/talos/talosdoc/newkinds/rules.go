package newkinds

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// refusedArguments are the prefixes of the API server's arguments that another kind stands in for.
var refusedArguments = map[string]string{
	"anonymous-auth": "KubeAuthenticationConfig", "oidc-": "KubeAuthenticationConfig",
	"authentication-config": "KubeAuthenticationConfig", "authorization-config": "KubeAuthorizerConfig",
	"authorization-mode": "KubeAuthorizerConfig", "authorization-webhook-": "KubeAuthorizerConfig",
}

func (c *KubeAPIServerConfig) faults() (faults []Fault) {
	for _, name := range slices.Sorted(maps.Keys(c.ExtraArgs)) {
		for prefix, kind := range refusedArguments {
			faults = append(faults, faultIf(strings.HasPrefix(name, prefix),
				"extraArgs."+name, "is an argument that Talos refuses here", "say it in a "+kind)...)
		}
	}
	if c.APIPort != nil {
		faults = append(faults, checkPort("apiPort", *c.APIPort)...)
	}
	return faults
}

func needsImage(enabled *bool, image string) []Fault {
	return faultIf(!isOff(enabled) && image == "", "image", "is required, unless enabled is false")
}

func (c *KubeControllerManagerConfig) faults() []Fault { return needsImage(c.Enabled, c.Image) }

func (c *KubeSchedulerConfig) faults() []Fault { return needsImage(c.Enabled, c.Image) }

func (c *KubeProxyConfig) faults() []Fault {
	faults := slices.Concat(needsImage(c.Enabled, c.Image), c.Resources.faults())
	if len(c.ExtraArgs) > 0 && !isOff(c.Enabled) {
		faults = append(faults, Fault{
			Warning: true, Field: "extraArgs", Hint: "say it in config",
			Message: "may have no effect, since kube-proxy then reads a config file",
		})
	}
	return faults
}

func (c *KubeFlannelCNIConfig) faults() []Fault { return c.Resources.faults() }

func (r Resources) faults() (faults []Fault) {
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(r.Requests.Object)),
		slices.Sorted(maps.Keys(r.Limits.Object))) {
		faults = append(faults, faultIf(name != "cpu" && name != "memory", "resources", "takes only cpu and memory")...)
	}
	return faults
}

func (c *KubeAuthorizerConfig) faults() []Fault {
	return faultIf(c.Type == "Webhook" && len(c.Webhook.Object) == 0, "webhook", "is required for the type Webhook")
}

// checkPort takes 0 as not set.
func checkPort(field string, port int) []Fault {
	return faultIf(port < 0 || port > 65535, field, "is not from 1 to 65535")
}

func (c *KubePrismConfig) faults() []Fault { return checkPort("port", c.Port) }

// The limits of Kubernetes's allocators, in bits.
const (
	fewestFreeBits  = 4
	mostServiceBits = 20
	mostNodeBits    = 16
)

func (c *KubeNetworkConfig) faults() []Fault {
	faults := slices.Concat(
		faultIf(c.NodeMaskIPv4 < 0 || c.NodeMaskIPv4 > 32, "nodeCIDRMaskSizeIPv4", "is not from 1 to 32"),
		faultIf(c.NodeMaskIPv6 < 0 || c.NodeMaskIPv6 > 128, "nodeCIDRMaskSizeIPv6", "is not from 1 to 128"),
		faultIf(len(c.PodSubnets) != len(c.ServiceSubnets), "podSubnets", "is not as long as serviceSubnets"))
	faults = append(faults, checkSubnets("podSubnets", c.PodSubnets, func(subnet netip.Prefix) string {
		mask := c.nodeMask(subnet.Addr().Is6())
		if spare := mask - subnet.Bits(); spare < 0 || spare > mostNodeBits {
			return fmt.Sprintf("needs a prefix from /%d to /%d, for nodes of /%d",
				max(mask-mostNodeBits, 0), mask, mask)
		}
		return ""
	})...)
	return append(faults, checkSubnets("serviceSubnets", c.ServiceSubnets, func(subnet netip.Prefix) string {
		if shortest := subnet.Addr().BitLen() - mostServiceBits; subnet.Bits() < shortest {
			return fmt.Sprintf("needs a prefix of /%d or longer", shortest)
		}
		return ""
	})...)
}

// nodeMask returns the prefix length of the range that each node gets.
func (c *KubeNetworkConfig) nodeMask(ipv6 bool) int {
	switch {
	case ipv6 && c.NodeMaskIPv6 == 0:
		return 64
	case ipv6:
		return c.NodeMaskIPv6
	case c.NodeMaskIPv4 == 0:
		return 24
	}
	return c.NodeMaskIPv4
}

func checkSubnets(field string, subnets []CIDR, checkSize func(netip.Prefix) string) (faults []Fault) {
	seen := map[bool]bool{}
	for _, text := range subnets {
		subnet, _ := netip.ParsePrefix(string(text))
		message := checkSize(subnet)
		switch {
		case seen[subnet.Addr().Is6()]:
			message = "is the second range of its family"
		case subnet != subnet.Masked():
			message = "does not start at its first address"
		case subnet.Addr().BitLen()-subnet.Bits() < fewestFreeBits:
			message = "is too small"
		}
		seen[subnet.Addr().Is6()] = true
		faults = append(faults, faultIf(message != "", field, fmt.Sprintf("has %s, which %s", text, message))...)
	}
	return faults
}

// checkPEM finds the texts that are no PEM. Most often they are copied from the main document.
func checkPEM(field string, texts ...string) (faults []Fault) {
	for _, text := range texts {
		block, _ := pem.Decode([]byte(text))
		faults = append(faults, faultIf(block == nil && text != "", field, "is not PEM",
			"this kind takes it plain, where the main document takes it in base64")...)
	}
	return ofSecret(faults)
}

func checkCA(issuing *KeyPair, accepted []string) []Fault {
	faults := checkPEM("acceptedCAs", accepted...)
	if issuing != nil {
		faults = slices.Concat(faults, checkPEM("issuingCA.cert", issuing.Cert), checkPEM("issuingCA.key", issuing.Key))
	}
	return faults
}

func (c *KubeAPIServerCAConfig) faults() []Fault { return checkCA(c.IssuingCA, c.AcceptedCAs) }

func (c *KubeAggregatorCAConfig) faults() []Fault { return checkCA(c.IssuingCA, c.AcceptedCAs) }

func (c *KubeServiceAccountConfig) faults() []Fault {
	return slices.Concat(checkPEM("issuer.privateKey", c.Issuer.PrivateKey),
		checkPEM("accepted.publicKeys", c.Accepted.PublicKeys...))
}

func (c *DiscoveryIdentityConfig) faults() []Fault {
	secret, err := base64.StdEncoding.DecodeString(c.ClusterSecret)
	return ofSecret(faultIf(c.ClusterSecret != "" && (err != nil || len(secret) != constants.DefaultClusterSecretSize),
		"clusterSecret", "is not 32 bytes in base64"))
}

func checkObjectName(name string) []Fault {
	return faultIf(name != "" && validation.IsDNS1123Subdomain(name) != nil, "name",
		"may hold only lower-case letters, digits, dashes and dots")
}

func checkWebURL(field string, u *url.URL, schemes ...string) []Fault {
	schemes = append(schemes, "https", "http")
	return faultIf(u != nil && (!slices.Contains(schemes, u.Scheme) || u.Hostname() == ""), field,
		"needs a host, and a scheme that is one of "+strings.Join(schemes, ", "))
}

func (c *KubeInlineManifestConfig) faults() []Fault { return checkObjectName(c.Name) }

func (c *KubeStaticPodConfig) faults() []Fault { return checkObjectName(c.Name) }

func (c *KubeExternalManifestConfig) faults() []Fault {
	return slices.Concat(checkObjectName(c.Name), checkWebURL("url", c.URL.URL))
}

func (c *DiscoveryServiceConfig) faults() []Fault {
	return checkWebURL("endpoint", c.Endpoint.URL, "grpc")
}

// ownedByTalos are the files and folders of /etc that no config may write.
var ownedByTalos = []string{
	"resolv.conf", "hosts", "machine-id", "extensions.yaml", "localtime", "os-release", "xattr.conf",
	"apparmor", "apparmor.d", "ca-certificates", "cni", "cri", "iscsi", "kubernetes", "lvm", "nvme", "pki", "selinux",
	"ssl",
}

func (c *EtcFileConfig) faults() []Fault {
	top, _, _ := strings.Cut(c.Name, "/")
	faults := slices.Concat(
		faultIf(c.Name != "" && (path.IsAbs(c.Name) || c.Name[0] == '.' || path.Clean(c.Name)[0] == '.'), "name",
			"is not a path below /etc", "leave out /etc/"),
		faultIf(slices.Contains(ownedByTalos, top), "name", "is in a part of /etc that Talos owns"))
	if c.Mode > 0o777 {
		faults = append(faults, Fault{
			Warning: true, Field: "mode", Hint: "644 is a decimal number; write 0o644",
			Message: "has more than the permissions to read, write and run",
		})
	}
	return faults
}

func (c *CRICustomizationConfig) faults() []Fault {
	return slices.Concat(
		faultIf(c.Name == "customization", "name", "is kept for the file of machine.files"),
		faultIf(c.Name != "" && labels.ValidateQualifiedName(c.Name) != nil, "name",
			"is not a name such as my-settings"))
}

func (c *SysctlConfig) faults() []Fault {
	_, hasEmpty := c.Params[""]
	return faultIf(hasEmpty, "params", "has an empty key")
}

func (c *SysfsConfig) faults() []Fault { return (*SysctlConfig)(c).faults() }

func notNegative(field string, interval time.Duration) []Fault {
	return faultIf(interval < 0, field, "is negative")
}
