package talosnode

import (
	"cmp"
	"maps"
	"net/netip"
	"net/url"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// fold writes the new documents' settings into the main document, where the rest of this package and machinery's
// validation look for them. What has no field there, or other rules, is read from the documents themselves.
//
//nolint:staticcheck // The fields that the documents replace are deprecated.
func (d *documents) fold(main *v1alpha1.Config) {
	m, c := main.MachineConfig, main.ClusterConfig
	d.foldMachine(m)
	d.foldKubelet(m, c)
	d.foldNetwork(c)
	d.foldStaticPods(m, c)
	if d.identity != nil {
		c.ClusterID, c.ClusterSecret = d.identity.ID, d.identity.Secret
	}
	for _, service := range d.discovery {
		c.ClusterDiscoveryConfig = &v1alpha1.ClusterDiscoveryConfig{DiscoveryEnabled: new(true)}
		c.ClusterDiscoveryConfig.DiscoveryRegistries.RegistryService.RegistryEndpoint = service.Endpoint
	}
	if d.serviceAccount != nil {
		c.ClusterServiceAccount = &x509.PEMEncodedKey{Key: []byte(d.serviceAccount.Issuer.PrivateKey)}
	}
}

// made returns a block of the main document, which it adds if need be.
func made[T any](block **T) *T {
	if *block == nil {
		*block = new(T)
	}
	return *block
}

func (d *documents) foldMachine(m *v1alpha1.MachineConfig) {
	if d.install != nil {
		m.MachineInstall = &v1alpha1.InstallConfig{
			InstallImage: d.install.Installer.Image, InstallGrubUseUKICmdline: new(true),
		}
	}
	if d.prism != nil {
		made(&m.MachineFeatures).KubePrismSupport = &v1alpha1.KubePrism{
			ServerEnabled: new(true), ServerPort: d.prism.Port,
		}
	}
	if access := d.apiAccess; access != nil {
		made(&m.MachineFeatures).KubernetesTalosAPIAccessConfig = &v1alpha1.KubernetesTalosAPIAccessConfig{
			AccessEnabled:      new(true),
			AccessAllowedRoles: access.Roles, AccessAllowedKubernetesNamespaces: access.Namespaces,
		}
	}
	if d.resolver.HostDNS != (v1alpha1.HostDNSConfig{}) {
		made(&m.MachineFeatures).HostDNSSupport = &d.resolver.HostDNS
	}
	for i := range d.modules {
		kernel := made(&m.MachineKernel)
		kernel.KernelModules = append(kernel.KernelModules, &d.modules[i])
	}
	if d.sysctls != nil {
		merged := map[string]string{}
		maps.Copy(merged, m.MachineSysctls)
		maps.Copy(merged, d.sysctls.Params)
		m.MachineSysctls = merged
	}
	if d.runtimeSpec != nil {
		m.MachineBaseRuntimeSpecOverrides = d.runtimeSpec.Overrides
	}
}

func (d *documents) foldKubelet(m *v1alpha1.MachineConfig, c *v1alpha1.ClusterConfig) {
	if k := d.kubelet; k != nil {
		m.MachineKubelet = &v1alpha1.KubeletConfig{
			KubeletImage: k.Image, KubeletExtraConfig: k.Config, KubeletExtraArgs: k.ExtraArgs,
			KubeletClusterDNS: k.ClusterDNS, KubeletDefaultRuntimeSeccompProfileEnabled: k.Seccomp,
			KubeletDisableManifestsDirectory: new(true),
		}
	}
	if d.credentials != nil {
		made(&m.MachineKubelet).KubeletCredentialProviderConfig = d.credentials.Configuration
	}
	if node := d.node; node != nil {
		k := made(&m.MachineKubelet)
		k.KubeletSkipNodeRegistration, k.KubeletRegisterWithFQDN = node.SkipRegistration, node.WithFQDN
		k.KubeletNodeIP = node.NodeIP
		m.MachineNodeLabels, m.MachineNodeAnnotations, m.MachineNodeTaints = node.Labels, node.Annotations, node.Taints
		// A control plane's taint is one of those listed.
		c.AllowSchedulingOnControlPlanes = new(true)
	}
}

func (d *documents) foldNetwork(c *v1alpha1.ClusterConfig) {
	plane := made(&c.ControlPlane)
	if d.cluster != nil {
		c.ClusterName, plane.Endpoint = d.cluster.Name, d.cluster.Endpoint
	}
	// Talos 1.14 takes a config without an endpoint, and machinery cannot even look at one.
	plane.Endpoint = cmp.Or(plane.Endpoint, &v1alpha1.Endpoint{URL: &url.URL{Scheme: "https", Host: "none.invalid"}})
	if n := d.network; n != nil {
		c.ClusterNetwork = &v1alpha1.ClusterNetworkConfig{
			DNSDomain: n.Domain, PodSubnet: texts(n.Pods), ServiceSubnet: texts(n.Services),
			CNI: &v1alpha1.CNIConfig{CNIName: constants.NoneCNI},
		}
		if d.flannel != nil {
			c.ClusterNetwork.CNI.CNIName = constants.FlannelCNI
		}
	}
	if p := d.proxy; p != nil {
		c.ProxyConfig = &v1alpha1.ProxyConfig{
			Disabled: new(off(p.Enabled)), ContainerImage: p.Image, ModeConfig: p.Mode, ExtraArgsConfig: p.ExtraArgs,
		}
	}
	if dns := d.coreDNS; dns != nil {
		c.CoreDNSConfig = &v1alpha1.CoreDNS{CoreDNSDisabled: new(off(dns.Enabled)), CoreDNSImage: dns.Image}
	}
}

func texts(prefixes []netip.Prefix) (all []string) {
	for _, prefix := range prefixes {
		all = append(all, prefix.String())
	}
	return all
}

func (d *documents) foldStaticPods(m *v1alpha1.MachineConfig, c *v1alpha1.ClusterConfig) {
	if s := d.server; s != nil {
		c.ControlPlane.LocalAPIServerPort = s.Port
		c.APIServerConfig = &v1alpha1.APIServerConfig{
			ContainerImage: s.Pod.Image, ExtraArgsConfig: s.Pod.ExtraArgs, EnvConfig: s.Pod.Env,
			ResourcesConfig: s.Pod.Resources, CertSANs: s.SANs,
		}
	}
	for i := range d.admission {
		server := made(&c.APIServerConfig)
		server.AdmissionControlConfig = append(server.AdmissionControlConfig, &d.admission[i])
	}
	if d.audit != nil {
		made(&c.APIServerConfig).AuditPolicyConfig = d.audit.Configuration
	}
	if s := d.manager; s != nil {
		c.ControllerManagerConfig = &v1alpha1.ControllerManagerConfig{
			ContainerImage: s.Pod.Image, ExtraArgsConfig: s.Pod.ExtraArgs, EnvConfig: s.Pod.Env,
			ResourcesConfig: s.Pod.Resources,
		}
		made(&made(&m.MachineControlPlane).MachineControllerManager).MachineControllerManagerDisabled =
			new(off(s.Enabled))
	}
	if s := d.scheduler; s != nil {
		c.SchedulerConfig = &v1alpha1.SchedulerConfig{
			ContainerImage: s.Pod.Image, ExtraArgsConfig: s.Pod.ExtraArgs, EnvConfig: s.Pod.Env,
			ResourcesConfig: s.Pod.Resources, SchedulerConfig: s.Config,
		}
		made(&made(&m.MachineControlPlane).MachineScheduler).MachineSchedulerDisabled = new(off(s.Enabled))
	}
}
