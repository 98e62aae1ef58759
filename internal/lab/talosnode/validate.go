package talosnode

import (
	"cmp"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/cel/celenv"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/block"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// refusals collects the reasons for which a config is invalid.
type refusals []error

func (r *refusals) when(broken bool, format string, args ...any) {
	if broken {
		*r = append(*r, fmt.Errorf(format, args...))
	}
}

// validateFrom14 has machinery check the folded config, and adds the rules that came with the new kinds.
func (c *machineConfig) validateFrom14(blank bool) (warnings []string, err error) {
	var r refusals
	known := c.Documents()
	for i, document := range known {
		// Machinery knows none of these volumes, whose rules are those of EPHEMERAL.
		if volume, ok := document.(*block.VolumeConfigV1Alpha1); ok && slices.Contains(movableVolumes, volume.Name()) {
			renamed := volume.DeepCopy()
			renamed.MetaName = constants.EphemeralPartitionLabel
			_, err := renamed.Validate(metal{blank})
			r.when(err != nil, "VolumeConfig/%s: %w", volume.Name(), err)
			known[i] = nil
		}
	}
	rest, err := container.New(slices.DeleteFunc(known, isNil)...)
	if err != nil {
		return nil, err
	}
	written := c.written.RawV1Alpha1()
	warnings, err = rest.Validate(metal{blank && orZero(written.MachineConfig).MachineInstall != nil})
	r.when(err != nil, "%w", err)
	if written.MachineConfig != nil && written.ClusterConfig != nil {
		c.checkKinds(&r, written)
		c.checkSecrets(&r)
		c.checkKubernetes(&r)
		c.checkMachine(&r)
	}
	return warnings, errors.Join(r...)
}

func isNil[T comparable](value T) bool { return value == *new(T) }

var controlPlaneKinds = strings.Fields(`KubeAdmissionControlConfig KubeAggregatorCAConfig KubeAPIServerConfig
	KubeAuditPolicyConfig KubeAuthenticationConfig KubeAuthorizerConfig KubeControllerManagerConfig KubeCoreDNSConfig
	KubeEtcdEncryptionConfig KubeFlannelCNIConfig KubeProxyConfig KubeSchedulerConfig KubeServiceAccountConfig
	KubeTalosAPIAccessConfig`)

// checkKinds refuses a kind beside the fields that it replaces. A block counts even when it is empty.
//
//nolint:staticcheck // Those fields are deprecated.
func (c *machineConfig) checkKinds(r *refusals, written *v1alpha1.Config) {
	m, k := written.MachineConfig, written.ClusterConfig
	agent, features, pods := orZero(m.MachineKubelet), orZero(m.MachineFeatures), orZero(m.MachineControlPlane)
	plane, server := orZero(k.ControlPlane), orZero(k.APIServerConfig)
	conflicts := map[string]bool{
		"KubeletConfig":                m.MachineKubelet != nil,
		"KubeCredentialProviderConfig": m.MachineKubelet != nil,
		"KubeNodeConfig": m.MachineNodeLabels != nil || m.MachineNodeAnnotations != nil || m.MachineNodeTaints != nil ||
			agent.KubeletNodeIP != nil || cmp.Or(agent.KubeletRegisterWithFQDN, agent.KubeletSkipNodeRegistration,
			k.AllowSchedulingOnControlPlanes, k.AllowSchedulingOnMasters) != nil,
		"KubeClusterConfig":          k.ClusterName != "" || plane.Endpoint != nil,
		"KubeNetworkConfig":          k.ClusterNetwork != nil,
		"KubeFlannelCNIConfig":       k.ClusterNetwork != nil,
		"KubeAPIServerConfig":        k.APIServerConfig != nil || plane.LocalAPIServerPort != 0,
		"KubeAdmissionControlConfig": len(server.AdmissionControlConfig) > 0,
		// Talos looks at this list, and not at the authorizers'.
		"KubeAuthorizerConfig":        len(server.AdmissionControlConfig) > 0,
		"KubeAuditPolicyConfig":       len(server.AuditPolicyConfig.Object) > 0,
		"KubeControllerManagerConfig": k.ControllerManagerConfig != nil || pods.MachineControllerManager != nil,
		"KubeSchedulerConfig":         k.SchedulerConfig != nil || pods.MachineScheduler != nil,
		"KubeProxyConfig":             k.ProxyConfig != nil,
		"KubeCoreDNSConfig":           k.CoreDNSConfig != nil,
		"KubeAPIServerCAConfig":       k.ClusterCA != nil,
		"KubeAggregatorCAConfig":      k.ClusterAggregatorCA != nil,
		"KubeServiceAccountConfig":    k.ClusterServiceAccount != nil,
		"KubeEtcdEncryptionConfig":    k.ClusterSecretboxEncryptionSecret+k.ClusterAESCBCEncryptionSecret != "",
		"KubePrismConfig":             features.KubePrismSupport != nil,
		"KubeTalosAPIAccessConfig":    features.KubernetesTalosAPIAccessConfig != nil,
		"ImageCacheConfig":            features.ImageCacheSupport != nil,
		"DiscoveryIdentityConfig":     k.ClusterID+k.ClusterSecret != "",
		"DiscoveryServiceConfig":      k.ClusterDiscoveryConfig != nil,
		"UnattendedInstallConfig":     m.MachineInstall != nil,
		"CRIBaseRuntimeSpecConfig":    m.MachineBaseRuntimeSpecOverrides.Object != nil,
	}
	for _, id := range c.newer.ids {
		r.when(conflicts[id.Kind], "what %s holds is already set in v1alpha1 config", id.Kind)
		r.when(!c.controlPlane() && slices.Contains(controlPlaneKinds, id.Kind),
			"%s is only allowed on control plane machines", id.Kind)
		if strings.HasSuffix(id.Kind, "ManifestConfig") || id.Kind == "KubeStaticPodConfig" {
			r.when(len(validation.IsDNS1123Subdomain(id.Name)) > 0, "%s: name %q is invalid", id.Kind, id.Name)
		}
	}
	r.when(features.HostDNSSupport != nil && !isNil(c.newer.resolver.HostDNS),
		".machine.features.hostDNS is already set in v1alpha1 config")
	r.when(k.ControlPlane != nil && plane.Endpoint == nil, "cluster controlplane endpoint is required")
}

func (c *machineConfig) checkSecrets(r *refusals) {
	d, cluster := &c.newer, c.Cluster()
	for _, authority := range []authorityDocument{orZero(d.serverCA), orZero(d.aggregatorCA)} {
		if pair := authority.Issuing; pair != nil {
			_, err := sim.KeyPair{Cert: []byte(pair.Cert), Key: []byte(pair.Key)}.TLS()
			r.when(err != nil, "issuing CA: %w", err)
		}
		for i, accepted := range authority.Accepted {
			found, _ := pem.Decode([]byte(accepted))
			r.when(orZero(found).Type != "CERTIFICATE", "accepted CA #%d is no PEM certificate", i)
		}
	}
	r.when(d.aggregatorCA != nil && d.aggregatorCA.Issuing == nil, "KubeAggregatorCAConfig: issuing CA is not set")
	if account := d.serviceAccount; account != nil {
		_, err := (&x509.PEMEncodedKey{Key: []byte(account.Issuer.PrivateKey)}).GetKey()
		r.when(err != nil, "service issuer private key is invalid: %w", err)
		r.when(account.Issuer.URL == "", "service issuer URL is required")
	}
	encrypts := len(orZero(d.encryption).Config.Resources) > 0 ||
		cluster.SecretboxEncryptionSecret()+cluster.AESCBCEncryptionSecret() != ""
	r.when(c.controlPlane() && len(c.kubernetesCA().Accepted) > 0 && !encrypts,
		"etcd encryption config is required for control plane machines running kube-apiserver")
	if identity := d.identity; identity != nil {
		secret, _ := base64.StdEncoding.DecodeString(identity.Secret)
		r.when(identity.ID == "", "clusterID is required")
		// Talos prints the secret too.
		r.when(len(secret) != constants.DefaultClusterSecretSize, "invalid clusterSecret: %s", identity.Secret)
	}
}

var refusedArguments = strings.Fields(`anonymous-auth oidc- authentication-config authorization-config
	authorization-mode authorization-webhook-`)

func (c *machineConfig) checkKubernetes(r *refusals) {
	d := &c.newer
	for name, needed := range map[string]bool{
		kubelet: d.kubelet != nil, apiServer: d.server != nil, controllerManager: d.manager != nil,
		scheduler: d.scheduler != nil, kubeProxy: d.proxy != nil,
	} {
		r.when(needed && c.enabled(name) && c.images[name] == "", "%s image cannot be empty", name)
	}
	for name := range orZero(d.server).Pod.ExtraArgs {
		r.when(slices.ContainsFunc(refusedArguments, func(start string) bool { return strings.HasPrefix(name, start) }),
			"kube-apiserver extra argument %q is not allowed", name)
	}
	for _, authorizer := range d.authorizers {
		err := authorizer.Validate()
		r.when(err != nil, "KubeAuthorizerConfig: %w", err)
	}
	r.when(d.cluster != nil && (d.cluster.Name == "" || d.cluster.Endpoint == nil),
		"clusterName and endpoint must be specified")
	r.when(d.prism != nil && (d.prism.Port < 1 || d.prism.Port > 65535), "KubePrismConfig: invalid port")
	r.when(d.flannel != nil && d.flannel.Backend == "", "flannel backend type must be specified")
	r.when(!slices.Contains([]string{"", "nftables", "iptables", "ipvs"}, orZero(d.proxy).Mode), "invalid proxy mode")
	for _, manifest := range d.external {
		scheme, _, _ := strings.Cut(manifest.URL, "://")
		r.when(scheme != "http" && scheme != "https", "manifest URL scheme must be http or https: %q", scheme)
	}
	if d.network != nil {
		d.network.check(r)
	}
}

func (n *networkDocument) check(r *refusals) {
	r.when(len(n.Pods) != len(n.Services), "the number of pod subnets must match the number of service subnets")
	free := func(subnet netip.Prefix) int { return subnet.Addr().BitLen() - subnet.Bits() }
	for _, subnets := range [][]netip.Prefix{n.Pods, n.Services} {
		dual := len(subnets) == 2 && subnets[0].Addr().Is4() != subnets[1].Addr().Is4()
		r.when(len(subnets) != 1 && !dual, "one subnet must be specified, or one of each family")
		for _, subnet := range subnets {
			r.when(subnet.Masked() != subnet || free(subnet) < 4, "invalid subnet: %s", subnet)
		}
	}
	for _, subnet := range n.Services {
		r.when(free(subnet) > 20, "invalid subnet: %s is too large", subnet)
	}
	for _, subnet := range n.Pods {
		mask := n.masks()[subnet.Addr().BitLen()/128]
		r.when(mask < subnet.Bits() || mask > min(subnet.Bits()+16, subnet.Addr().BitLen()),
			"invalid subnet: %s does not fit the per-node pod CIDR mask size /%d", subnet, mask)
	}
}

// masks returns the size of a node's range, for IPv4 and IPv6.
func (n *networkDocument) masks() [2]int {
	return [2]int{cmp.Or(n.MaskIPv4, 24), cmp.Or(n.MaskIPv6, 64)}
}

func (c *machineConfig) checkMachine(r *refusals) {
	d := &c.newer
	if d.install != nil {
		match := d.install.Provisioning.Selector.Match
		r.when(match.IsZero(), "provisioning.diskSelector.match is required")
		if !match.IsZero() {
			err := match.ParseBool(celenv.DiskLocator())
			r.when(err != nil, "provisioning.diskSelector.match: %w", err)
		}
	}
	span := c.NetworkKubeSpanConfig()
	r.when(span != nil && span.Enabled() && !c.Cluster().Discovery().Enabled(),
		"KubeSpan requires cluster discovery to be enabled")
	for _, server := range d.resolver.Nameservers {
		r.when(cmp.Or(server.Protocol, "Do53") != "Do53" && !c.Machine().Features().HostDNS().Enabled(),
			"hostDNS must be enabled when using non-default DNS protocols")
	}
	for _, part := range d.customizations {
		r.when(part.Name == "" || part.Name == "customization", "CRICustomizationConfig: invalid name %q", part.Name)
	}
}
