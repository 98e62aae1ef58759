package machineconfig

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	coreconfig "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"
	"github.com/siderolabs/talos/pkg/machinery/config/machine"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

func newTalosCluster(c *clusters.Cluster) (*talosCluster, clusters.Problems) {
	problem := func(field, message string) clusters.Problems {
		return clusters.Problems{{Position: c.Position(field), Message: message}}
	}
	t := &talosCluster{talosInput: &talosInput{spec: c}, versionField: "talos.version"}
	t.redactor = sync.OnceValue(func() *redact.Redactor { return redact.New(c.Sensitive...) })

	// Machinery would silently render a newer contract as its own newest.
	var err error
	t.contract, err = coreconfig.ParseContractFromVersion(c.Talos.Contract)
	if err != nil || t.contract.Major != 1 ||
		t.contract.Minor < version.OldestContract || t.contract.Minor > version.NewestContract {
		const message = "talos.contract must be between v1.%d and v1.%d"
		return nil, problem("talos.contract", fmt.Sprintf(message, version.OldestContract, version.NewestContract))
	}
	if t.contract.Minor > version.Machinery {
		t.contract, t.newForm = coreconfig.TalosVersion1_13, true
	}
	if t.version, err = version.Parse(c.Talos.Version); err != nil {
		return nil, problem("talos.version", "talos.version is not a version")
	}

	bundle, problems := loadBundle(c)
	if len(problems) > 0 {
		return nil, problems
	}
	options := []generate.Option{
		generate.WithSecretsBundle(bundle),
		generate.WithVersionContract(t.contract),
		generate.WithAllowSchedulingOnControlPlanes(c.Kubernetes.ScheduleOnControlPlanes),
	}
	for key, urls := range c.Mirrors {
		if !strings.Contains(key, "://") {
			options = append(options, generate.WithRegistryMirror(key, urls...))
		}
	}
	if c.Cilium != nil {
		options = append(options, generate.WithClusterCNIConfig(&v1alpha1.CNIConfig{CNIName: constants.NoneCNI}))
		job, err := cilium.BootstrapManifest(c)
		if err != nil {
			return nil, problem("cilium", t.redactor().Text(err.Error()))
		}
		t.cilium = string(job)
	}
	k := c.Kubernetes
	t.input, err = generate.NewInput(c.Name, k.Endpoint, strings.TrimPrefix(k.Version, "v"), options...)
	if err != nil {
		return nil, problem("talos", t.redactor().Text(err.Error()))
	}
	t.input.Options.DNSDomain = cmp.Or(k.DNSDomain, t.input.Options.DNSDomain)
	if len(k.PodCIDRs) > 0 {
		t.input.PodNet = k.PodCIDRs
	}
	if len(k.ServiceCIDRs) > 0 {
		t.input.ServiceNet = k.ServiceCIDRs
	}
	t.input.AdditionalSubjectAltNames = t.apiServerSANs()
	return t, nil
}

// apiServerSANs returns the names to add to those that the contract gives the API server.
func (t *talosCluster) apiServerSANs() []string {
	names := slices.Clone(t.spec.Kubernetes.CertSANs)
	if vip := t.spec.VIP; vip != nil && !slices.Contains(names, vip.Address) {
		names = append(names, vip.Address)
	}
	endpoint, err := url.Parse(t.spec.Kubernetes.Endpoint)
	if err == nil && t.contract.PopulateClusterSANsFromEndpoint() {
		names = slices.DeleteFunc(names, func(name string) bool { return name == endpoint.Hostname() })
	}
	return names
}

// generate returns the contract's documents for the node's role, the main one first, with the typed fields set.
func (t *talosCluster) generate(node *clusters.Node) ([]config.Document, []finding) {
	documents, findings := t.generateByMachinery(node)
	if t.newForm && documents != nil {
		return t.raise(node, documents)
	}
	return documents, findings
}

func (t *talosCluster) generateByMachinery(node *clusters.Node) ([]config.Document, []finding) {
	role := machine.TypeWorker
	if node.Role == clusters.ControlPlane {
		role = machine.TypeControlPlane
	}
	generated, err := t.input.Config(role)
	if err != nil {
		return nil, []finding{{position: t.spec.Position("talos"), message: err.Error()}}
	}
	// The generated config points into the bundle, which all nodes share.
	generated = generated.Clone()
	main := generated.RawV1Alpha1()
	t.setMachine(node, main.MachineConfig)
	setKubelet(node.Kubelet, main.MachineConfig.MachineKubelet)
	if node.Role == clusters.ControlPlane {
		t.setControlPlane(main.ClusterConfig)
	}

	documents := generated.Documents()
	keepMirrorPaths(main, documents)
	if t.contract.MultidocNetworkConfigSupported() {
		if documents, err = t.addNetworkDocuments(node, documents); err != nil {
			return nil, []finding{{field: "interfaces", message: err.Error()}}
		}
	} else {
		t.setLegacyNetwork(node, main)
	}
	if _, err := container.New(documents...); err != nil {
		return nil, []finding{{field: "interfaces", message: err.Error()}}
	}
	return documents, nil
}

func (t *talosCluster) setMachine(node *clusters.Node, m *v1alpha1.MachineConfig) {
	m.MachineInstall.InstallDisk = node.InstallDisk
	m.MachineInstall.InstallImage = installer.Image(t.spec.Talos, *node)
	m.MachineSysctls = node.Sysctls
	t.setLabels(node, m)

	// A node's certificate names its addresses and its hostname, and nothing else.
	host := node.Host()
	isHostname := host == node.Name && node.SetHostname
	if _, err := netip.ParseAddr(host); err != nil && !isHostname {
		m.MachineCertSANs = []string{host}
	}
	if len(node.KernelModules) > 0 {
		m.MachineKernel = &v1alpha1.KernelConfig{}
		for _, module := range node.KernelModules {
			m.MachineKernel.KernelModules = append(m.MachineKernel.KernelModules,
				&v1alpha1.KernelModuleConfig{ModuleName: module.Name, ModuleParameters: module.Parameters})
		}
	}
	if proxy := t.spec.Proxy; proxy != nil {
		env := v1alpha1.Env{
			"http_proxy": proxy.HTTP, "https_proxy": proxy.HTTPS, "no_proxy": strings.Join(proxy.NoProxy, ","),
		}
		maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
		m.MachineEnv = env //nolint:staticcheck // The one form that every contract has.
	}
}

func setKubelet(spec clusters.Kubelet, kubelet *v1alpha1.KubeletConfig) {
	if len(spec.ExtraArgs) > 0 {
		kubelet.KubeletExtraArgs = v1alpha1.Args{}
		for name, value := range spec.ExtraArgs {
			kubelet.KubeletExtraArgs[name] = v1alpha1.NewArgValue(value, nil)
		}
	}
	if len(spec.ExtraConfig) > 0 {
		kubelet.KubeletExtraConfig.Object = wholeNumbers(spec.ExtraConfig).(map[string]any)
	}
	if len(spec.NodeIPSubnets) > 0 {
		kubelet.KubeletNodeIP = &v1alpha1.KubeletNodeIPConfig{KubeletNodeIPValidSubnets: spec.NodeIPSubnets}
	}
}

// wholeNumbers copies a JSON value with the number types that YAML gives. Otherwise a
// million would be written as 1e+06, and a patch could not merge with it.
func wholeNumbers(value any) any {
	switch v := value.(type) {
	case map[string]any:
		out := make(map[string]any, len(v))
		for key, item := range v {
			out[key] = wholeNumbers(item)
		}
		return out
	case []any:
		out := make([]any, len(v))
		for i, item := range v {
			out[i] = wholeNumbers(item)
		}
		return out
	case int64:
		return int(v)
	case float64:
		if v == float64(int(v)) {
			return int(v)
		}
	}
	return value
}

func (t *talosCluster) setControlPlane(cluster *v1alpha1.ClusterConfig) {
	// A cluster founded before Talos 1.3 still needs this key to read its Secrets.
	cluster.ClusterAESCBCEncryptionSecret = t.input.Options.SecretsBundle.Secrets.AESCBCEncryptionSecret
	if t.spec.GatewayAPI != nil {
		cluster.ExtraManifests = []string{gateway.NodeURL(t.spec)}
	}
	if t.spec.Cilium != nil {
		cluster.ProxyConfig.Disabled = new(true)
		cluster.ClusterInlineManifests = v1alpha1.ClusterInlineManifests{
			{InlineManifestName: talosdoc.CiliumManifest, InlineManifestContents: t.cilium},
		}
	}
}
