package talosnode

import (
	"fmt"
	"maps"
	"net"
	"net/url"
	"strconv"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	corev1 "k8s.io/api/core/v1"
)

// This file says what Talos feeds the kubelet and, in 1.14, the static pods, and so which change restarts them.

// describesKubelet is false for a valid config from which no kubelet is set up.
func (c *machineConfig) describesKubelet() bool {
	return c.hasEndpoint && c.hasNetwork && len(c.kubernetesCA().Accepted) > 0
}

// describesAPIServer is false for a valid config with which no API server stays up. With a KubeAPIServerConfig,
// Talos points it at a file for authentication and adds no authorizers of its own.
func (c *machineConfig) describesAPIServer() bool {
	d := &c.newer
	keys := c.kubernetesCA().Issuing != nil && c.aggregatorCA().Issuing != nil && c.Cluster().ServiceAccount() != nil
	return keys && c.describesKubelet() && (d.server == nil || d.authentication != nil && len(d.authorizers) > 0)
}

func (c *machineConfig) aggregatorCA() authorityDocument {
	if c.newer.aggregatorCA != nil {
		return *c.newer.aggregatorCA
	}
	return authorityDocument{Issuing: authorityOf(c.Cluster().AggregatorCA()).Issuing}
}

func (c *machineConfig) tokenIssuer() string {
	if account := c.newer.serviceAccount; account != nil {
		return account.Issuer.URL
	}
	return c.Cluster().Endpoint().String()
}

func (c *machineConfig) taints() map[string]string {
	taints := map[string]string{}
	maps.Copy(taints, c.Machine().NodeTaints())
	if c.controlPlane() && !c.Cluster().ScheduleOnControlPlanes() {
		taints[constants.LabelNodeRoleControlPlane] = string(corev1.TaintEffectNoSchedule)
	}
	return taints
}

// kubeletFile is the kubelet's configuration. The taints are in it, and the labels are not.
func (c *machineConfig) kubeletFile() map[string]any {
	settings, network := c.Machine().Kubelet(), c.Cluster().Network()
	dns := settings.ClusterDNS()
	if len(dns) == 0 {
		dns = network.ServiceCIDRs()
	}
	file := map[string]any{
		"clusterDomain": network.DNSDomain(), "clusterDNS": fmt.Sprint(dns),
		"registerWithTaints": fmt.Sprint(c.taints()),
		"seccompDefault":     settings.DefaultRuntimeSeccompProfileEnabled(),
		"registerNode":       !settings.SkipNodeRegistration(),
	}
	if !settings.DisableManifestsDirectory() {
		file["staticPodPath"] = constants.ManifestsDirectory
	}
	maps.Copy(file, settings.ExtraConfig())
	return file
}

// localEndpoint is where the machine's own components reach the API.
func (c *machineConfig) localEndpoint() *url.URL {
	if prism := c.Machine().Features().KubePrism(); prism.Enabled() {
		return &url.URL{Scheme: "https", Host: net.JoinHostPort("127.0.0.1", strconv.Itoa(prism.Port()))}
	}
	if port := c.Cluster().LocalAPIServerPort(); c.controlPlane() {
		return &url.URL{Scheme: "https", Host: net.JoinHostPort("localhost", strconv.Itoa(port))}
	}
	return c.Cluster().Endpoint()
}

// publishKubeletSecrets returns their version. The kubelet restarts on them as it does on its spec.
func (n *Node) publishKubeletSecrets(c *machineConfig) string {
	published, token := secrets.NewKubelet(secrets.KubeletID), c.Cluster().Token()
	spec := published.TypedSpec()
	spec.Endpoint, spec.BootstrapTokenID, spec.BootstrapTokenSecret = c.localEndpoint(), token.ID(), token.Secret()
	for _, accepted := range c.kubernetesCA().Accepted {
		spec.AcceptedCAs = append(spec.AcceptedCAs, &x509.PEMEncodedCertificate{Crt: []byte(accepted)})
	}
	return n.put(published).String() + orZero(c.newer.prism).ServerName
}

// serverFiles returns the version of the API server's files. The scheduler's whole config counts as one of them.
func (c *machineConfig) serverFiles(minor int) string {
	d, placer := &c.newer, c.Cluster().Scheduler()
	server := orZero(c.RawV1Alpha1().ClusterConfig.APIServerConfig)
	return checksum(server.AdmissionControlConfig, c.Cluster().APIServer().AuditPolicy(),
		server.AuthorizationConfigConfig, d.authorizers, d.authentication,
		// These two change the pod itself, but machinery's resource has no place for them.
		d.server != nil, off(orZero(d.server).Probes),
		c.enabled(scheduler), c.image(scheduler, minor), flags(placer.ExtraArgs()), volumes(placer.ExtraVolumes()),
		resources(placer.Resources()), nilIfEmpty(placer.Env()), nilIfEmpty(placer.Config()))
}

func nilIfEmpty[V any](m map[string]V) map[string]V {
	if len(m) == 0 {
		return nil
	}
	return m
}

// podSecrets returns the version of the secrets of all three static pods.
func (c *machineConfig) podSecrets() string {
	cluster, d := c.Cluster(), &c.newer
	return checksum(cluster.Name(), cluster.Endpoint().String(), c.localEndpoint().String(),
		append([]string{cluster.Network().DNSDomain()}, cluster.CertSANs()...), cluster.Network().ServiceCIDRs(),
		c.kubernetesCA(), c.aggregatorCA(), orZero(cluster.ServiceAccount()).Key, c.tokenIssuer(),
		orZero(d.serviceAccount).Accepted, c.providers(), d.encryption, cluster.Token().ID(), cluster.Token().Secret())
}
