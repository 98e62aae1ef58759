package talosnode

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"k8s.io/utils/lru"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const (
	oldestMinor = 9
	newestMinor = 14
)

// machineConfig is a config that keeps the bytes that it came as. It is read-only, and the same for every Talos.
type machineConfig struct {
	// Provider has the settings of the documents of 1.14 folded into the main one.
	config.Provider
	// written is the part that machinery can read, as it came, and newer is the rest.
	written config.Provider
	newer   documents
	// before14 is the error with which an older Talos refuses to load the config.
	before14 error
	// images holds those that the config names, by component.
	images map[string]string
	// hasEndpoint and hasNetwork are false for a config from which Talos 1.14 sets up no Kubernetes.
	hasEndpoint, hasNetwork bool
}

// kindsSince lists the kinds of document that each minor brought.
var kindsSince = map[int][]string{
	12: {
		"BondConfig", "BridgeConfig", "DHCPv4Config", "DHCPv6Config", "DummyLinkConfig", "HCloudVIPConfig",
		"HostnameConfig", "Layer2VIPConfig", "LinkAliasConfig", "LinkConfig", "OOMConfig", "RegistryAuthConfig",
		"RegistryMirrorConfig", "RegistryTLSConfig", "ResolverConfig", "StaticHostConfig", "TimeSyncConfig",
		"VLANConfig", "WireguardConfig",
	},
	13: {
		"BlackholeRouteConfig", "EnvironmentConfig", "ExternalVolumeConfig", "ImageVerificationConfig",
		"KubeSpanConfig", "RoutingRuleConfig", "TCPProbeConfig", "VRFConfig",
	},
}

// loaded spares the fault campaign most of its parsing.
var loaded = lru.New(1024)

func load(raw []byte) (*machineConfig, error) {
	if known, found := loaded.Get(string(raw)); found {
		return known.(*machineConfig), nil
	}
	c := &machineConfig{}
	if c.written, c.before14 = configloader.NewFromBytes(raw); c.before14 != nil {
		rest, err := c.newer.read(raw)
		if err != nil {
			return nil, err
		}
		if c.written, err = configloader.NewFromBytes(rest); err != nil {
			return nil, err
		}
	}
	folded := c.written.Clone()
	if main := folded.RawV1Alpha1(); main != nil && main.MachineConfig != nil && main.ClusterConfig != nil {
		cluster := main.ClusterConfig
		c.hasEndpoint = cluster.ControlPlane != nil || c.newer.cluster != nil
		c.newer.fold(main)
		c.hasNetwork = cluster.ClusterNetwork != nil
		c.images = map[string]string{
			kubelet:           orZero(main.MachineConfig.MachineKubelet).KubeletImage,
			apiServer:         orZero(cluster.APIServerConfig).ContainerImage,
			controllerManager: orZero(cluster.ControllerManagerConfig).ContainerImage,
			scheduler:         orZero(cluster.SchedulerConfig).ContainerImage,
			kubeProxy:         orZero(cluster.ProxyConfig).ContainerImage,
			coreDNS:           orZero(cluster.CoreDNSConfig).CoreDNSImage,
		}
	}
	var err error
	if c.Provider, err = container.NewReadonly(raw, folded.Documents()...); err != nil {
		return nil, err
	}
	loaded.Add(string(raw), c)
	return c, nil
}

func parseConfig(raw []byte, minor int) (*machineConfig, error) {
	parsed, err := load(raw)
	if err != nil {
		return nil, err
	}
	if minor < 14 && parsed.before14 != nil {
		return nil, parsed.before14
	}
	for _, document := range parsed.Documents() {
		for since, kinds := range kindsSince {
			if kind := document.Kind(); since > minor && slices.Contains(kinds, kind) {
				return nil, fmt.Errorf(`error decoding document v1alpha1/%s/: %[1]q "v1alpha1": not registered`, kind)
			}
		}
	}
	if main := parsed.RawV1Alpha1(); minor < 12 && main != nil && main.MachineConfig != nil {
		if install := main.MachineConfig.MachineInstall; install != nil && install.InstallGrubUseUKICmdline != nil {
			return nil, errors.New("unknown keys found during decoding: machine.install.grubUseUKICmdline")
		}
	}
	return parsed, nil
}

// readAs reads the config again, as another Talos does.
func (c *machineConfig) readAs(minor int) (*machineConfig, error) {
	raw, err := c.Bytes()
	must(err)
	return parseConfig(raw, minor)
}

// metal is the runtime mode of a machine, which needs an install disk until it is installed.
type metal struct{ blank bool }

func (metal) String() string          { return "metal" }
func (m metal) RequiresInstall() bool { return m.blank }
func (metal) InContainer() bool       { return false }

// validate checks what Talos checks, with this machine's range of Kubernetes versions.
func (c *machineConfig) validate(minor int, blank bool) (warnings []string, err error) {
	if minor >= 14 {
		warnings, err = c.validateFrom14(blank)
	} else {
		warnings, err = c.written.Validate(metal{blank})
	}
	if err != nil {
		return nil, err
	}
	checked := []string{kubelet}
	if c.controlPlane() {
		checked = append(checked, staticPods...)
	}
	if c.newer.proxy != nil {
		checked = append(checked, kubeProxy)
	}
	for _, name := range checked {
		if problem := checkKubernetes(tagOf(c.image(name, minor)), minor); problem != nil && c.enabled(name) {
			err = errors.Join(err, fmt.Errorf("%s image is not valid: %w", name, problem))
		}
	}
	return warnings, err
}

// image returns a component's. Where the config names none, it is the one that came with the machine's Talos.
func (c *machineConfig) image(name string, minor int) string {
	switch {
	case c.images[name] != "":
		return c.images[name]
	case name == coreDNS && minor >= 14:
		return constants.CoreDNSImage + ":v1.14.6"
	case name == coreDNS:
		return constants.CoreDNSImage + ":" + constants.DefaultCoreDNSVersion
	}
	repository, version := "registry.k8s.io/"+name, constants.DefaultKubernetesVersion
	if name == kubelet {
		repository = constants.KubeletImage
	}
	if minor >= 14 {
		version = "1.37.0"
	}
	return repository + ":v" + version
}

func (c *machineConfig) enabled(name string) bool {
	switch name {
	case controllerManager:
		return !c.Machine().Controlplane().ControllerManager().Disabled()
	case scheduler:
		return !c.Machine().Controlplane().Scheduler().Disabled()
	case kubeProxy:
		return c.Cluster().Proxy().Enabled()
	}
	return true
}

// checkKubernetes knows that Talos 1.12 runs Kubernetes 1.30 to 1.35, and that each minor moves both ends by one.
func checkKubernetes(version string, talos int) error {
	minor, err := minorOf(version)
	switch {
	case err != nil:
		return err
	case minor < talos+18:
		return fmt.Errorf("version of Kubernetes %s is too old to be used with Talos 1.%d", version, talos)
	case minor > talos+23:
		return fmt.Errorf("version of Kubernetes %s is too new to be used with Talos 1.%d", version, talos)
	}
	return nil
}

// needsReboot is the rule of 1.11 to 1.13: any difference in the main document, outside the
// fields that a running machine follows. An empty map differs from a missing one.
func needsReboot(active, next *machineConfig) bool {
	return !reflect.DeepEqual(bootFields(active), bootFields(next))
}

func bootFields(c *machineConfig) *v1alpha1.MachineConfig {
	m := c.RawV1Alpha1().MachineConfig.DeepCopy()
	m.MachineCA, m.MachineAcceptedCAs, m.MachineCertSANs = nil, nil, nil
	m.MachineTime, m.MachineInstall, m.MachineNetwork = nil, nil, nil //nolint:staticcheck // old contracts use them
	m.MachineSysfs, m.MachineSysctls, m.MachineLogging, m.MachineKernel = nil, nil, nil, nil
	m.MachineControlPlane, m.MachineKubelet, m.MachinePods, m.MachineSeccompProfiles = nil, nil, nil, nil
	m.MachineNodeAnnotations, m.MachineNodeLabels, m.MachineNodeTaints = nil, nil, nil
	m.MachineRegistries = v1alpha1.RegistriesConfig{} //nolint:staticcheck // old contracts use it
	if f := m.MachineFeatures; f != nil {
		f.KubernetesTalosAPIAccessConfig, f.KubePrismSupport, f.HostDNSSupport, f.ImageCacheSupport = nil, nil, nil, nil
		f.FeatureNodeAddressSortAlgorithm = ""
	}
	return m
}

func (c *machineConfig) controlPlane() bool {
	return c.Machine().Type().IsControlPlane()
}

func (c *machineConfig) ca() sim.KeyPair {
	if ca := c.Machine().Security().IssuingCA(); ca != nil {
		return sim.KeyPair{Cert: ca.Crt, Key: ca.Key}
	}
	return sim.KeyPair{}
}

// kubernetesCA returns the API server's authority, in either form. The issuing one is the first that is accepted.
func (c *machineConfig) kubernetesCA() (ca authorityDocument) {
	if c.newer.serverCA != nil {
		if ca = *c.newer.serverCA; ca.Issuing != nil {
			ca.Accepted = append([]string{ca.Issuing.Cert}, ca.Accepted...)
		}
		return ca
	}
	ca = authorityOf(c.Cluster().IssuingCA())
	for _, accepted := range c.Cluster().AcceptedCAs() {
		ca.Accepted = append(ca.Accepted, string(accepted.Crt))
	}
	return ca
}

func authorityOf(pair *x509.PEMEncodedCertificateAndKey) (ca authorityDocument) {
	if pair != nil && len(pair.Crt) > 0 {
		ca.Accepted = []string{string(pair.Crt)}
	}
	if pair != nil && len(pair.Key) > 0 {
		ca.Issuing = &struct{ Cert, Key string }{string(pair.Crt), string(pair.Key)}
	}
	return ca
}

func (c *machineConfig) hostname(fromDHCP string) string {
	if static := c.NetworkHostnameConfig(); static != nil {
		return cmp.Or(static.Hostname(), fromDHCP)
	}
	return fromDHCP
}

func (c *machineConfig) nodename(fromDHCP string) string {
	name := strings.ToLower(c.hostname(fromDHCP))
	if !c.Machine().Kubelet().RegisterWithFQDN() {
		name, _, _ = strings.Cut(name, ".")
	}
	return name
}
