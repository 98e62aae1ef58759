package talosnode

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const (
	kubelet           = "kubelet"
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
	kubeProxy         = "kube-proxy"
	coreDNS           = "coredns"
)

var staticPods = []string{apiServer, controllerManager, scheduler}

// launch is what a component is started with.
type launch struct {
	image string
	// version is that of the component's config resource. files and secrets are those of its other inputs.
	version, files, secrets string
	// providers and issuer are the API server's. The first has a line for each way to read a Secret.
	providers, issuer string
	trust             kubernetesTrust
	// lastWords are what it says as it exits, right after each start. They are empty if it stays up.
	lastWords string
}

// component is the kubelet or a static pod. It runs on for a while after its config has changed.
type component struct {
	wanted, current launch
	running         bool
	since           time.Time
	// busy is true while a start or a restart is under way.
	busy bool
	// synced is true once an API server has listed the Secrets.
	synced bool
	// attempts counts the starts since the launch changed, and containers are those of a pod that are still there.
	attempts   int
	containers []*podStart
}

func (c *component) works() bool {
	return c != nil && c.running && c.current.lastWords == "" && !sim.BrokenImage(c.current.image)
}

// configureComponents publishes each component's config, whose version rises only if it differs.
func (n *Node) configureComponents(c *machineConfig) {
	settings := c.Machine().Kubelet()
	image := c.image(kubelet, n.image.minor)
	spec := k8s.NewKubeletSpec(k8s.NamespaceName, k8s.KubeletID)
	*spec.TypedSpec() = k8s.KubeletSpecSpec{
		Image: image, Args: flags(settings.ExtraArgs()), ExtraMounts: settings.ExtraMounts(),
		ExpectedNodename: n.name, Config: settings.ExtraConfig(),
	}
	for _, subnet := range settings.NodeIP().ValidSubnets() {
		spec.TypedSpec().Args = append(spec.TypedSpec().Args, "--node-ip="+subnet)
	}
	wanted := launch{image: image, lastWords: badFlag(settings.ExtraArgs(), nil)}
	wanted.secrets, wanted.trust = n.publishKubeletSecrets(c), c.kubernetesTrust()
	if n.image.minor >= 14 {
		spec.TypedSpec().Config = c.kubeletFile()
		if providers := settings.CredentialProviderConfig(); len(providers) > 0 {
			spec.TypedSpec().CredentialProviderConfig = providers
		}
	}
	n.want(kubelet, spec, wanted)
	if c.controlPlane() {
		n.configureStaticPods(c)
	}
}

func (n *Node) configureStaticPods(c *machineConfig) {
	cluster := c.Cluster()
	server, manager, placer := cluster.APIServer(), cluster.ControllerManager(), cluster.Scheduler()

	files := k8s.NewConfigStatus(k8s.ControlPlaneNamespaceName, k8s.ConfigStatusStaticPodID)
	settings := c.RawV1Alpha1().ClusterConfig.APIServerConfig
	if settings != nil {
		files.TypedSpec().Version = checksum(settings.AdmissionControlConfig, settings.AuditPolicyConfig,
			settings.AuthorizationConfigConfig, placer.Config())
	}
	files.TypedSpec().Ready = true
	trust := c.kubernetesTrust()
	secrets := k8s.NewSecretsStatus(k8s.ControlPlaneNamespaceName, k8s.StaticPodSecretsStaticPodID)
	*secrets.TypedSpec() = k8s.SecretsStatusSpec{
		Ready: true, Version: checksum(cluster.CertSANs(), trust.issuer, trust.accepted, trust.token),
	}
	minor, exits := n.image.minor, ""
	managerArgs := map[string][]string{}
	if minor >= 14 {
		files.TypedSpec().Version, secrets.TypedSpec().Version = c.serverFiles(minor), c.podSecrets()
		if !c.describesAPIServer() {
			exits = "the configuration of authentication or of authorization is incomplete"
		}
		for i, size := range new(orZero(c.newer.network)).masks() {
			managerArgs[fmt.Sprint("node-cidr-mask-size-ipv", 4+2*i)] = []string{strconv.Itoa(size)}
		}
	}
	maps.Copy(managerArgs, manager.ExtraArgs())
	n.put(files)
	n.put(secrets)

	serverConfig := k8s.NewAPIServerConfig()
	*serverConfig.TypedSpec() = k8s.APIServerConfigSpec{
		Image: c.image(apiServer, minor), ControlPlaneEndpoint: cluster.Endpoint().String(),
		LocalPort:    cluster.LocalAPIServerPort(),
		ServiceCIDRs: cluster.Network().ServiceCIDRs(), ExtraArgs: argValues(server.ExtraArgs()),
		EnvironmentVariables: server.Env(),
		ExtraVolumes:         volumes(server.ExtraVolumes()), Resources: resources(server.Resources()),
	}
	n.want(apiServer, serverConfig, launch{
		image: serverConfig.TypedSpec().Image, files: files.TypedSpec().Version, secrets: secrets.TypedSpec().Version,
		providers: strings.Join(c.providers(), "\n"), issuer: c.tokenIssuer(), trust: trust,
		lastWords: cmp.Or(badFlag(server.ExtraArgs(), n.site.APIServerFlags), exits),
	})

	managerConfig := k8s.NewControllerManagerConfig()
	*managerConfig.TypedSpec() = k8s.ControllerManagerConfigSpec{
		Enabled: c.enabled(controllerManager), Image: c.image(controllerManager, minor),
		PodCIDRs: cluster.Network().PodCIDRs(), ServiceCIDRs: cluster.Network().ServiceCIDRs(),
		ExtraArgs: argValues(managerArgs), EnvironmentVariables: manager.Env(),
		ExtraVolumes: volumes(manager.ExtraVolumes()), Resources: resources(manager.Resources()),
	}
	n.want(controllerManager, managerConfig, launch{
		image: managerConfig.TypedSpec().Image, secrets: secrets.TypedSpec().Version,
		lastWords: badFlag(manager.ExtraArgs(), nil),
	})

	placerConfig := k8s.NewSchedulerConfig()
	*placerConfig.TypedSpec() = k8s.SchedulerConfigSpec{
		Enabled: c.enabled(scheduler), Image: c.image(scheduler, minor), ExtraArgs: argValues(placer.ExtraArgs()),
		EnvironmentVariables: placer.Env(),
		ExtraVolumes:         volumes(placer.ExtraVolumes()), Resources: resources(placer.Resources()),
		Config: placer.Config(),
	}
	n.want(scheduler, placerConfig, launch{
		image: placerConfig.TypedSpec().Image, secrets: secrets.TypedSpec().Version,
		lastWords: badFlag(placer.ExtraArgs(), nil),
	})
}

func (n *Node) want(name string, config resource.Resource, wanted launch) {
	wanted.version = n.put(config).String()
	if !n.boot.active.enabled(name) {
		delete(n.boot.components, name)
		return
	}
	c := n.boot.components[name]
	if c == nil {
		c = &component{}
		n.boot.components[name] = c
	}
	if !n.builds(name) {
		// What runs stays as it is, and after a boot nothing starts.
		return
	}
	if name == kubelet || n.image.minor < 14 {
		c.wanted = wanted
		return
	}
	// From 1.14 a static pod carries the version of a second resource, which follows the first.
	follow := func() {
		wanted.version = n.put(finalOf(config)).String()
		c.wanted = wanted
	}
	if c.wanted.image == "" {
		follow()
	} else {
		n.after(2*n.site.moment(), follow)
	}
}

func finalOf(config resource.Resource) resource.Resource {
	final, plain := config.DeepCopy(), config.Metadata()
	*final.Metadata() = resource.NewMetadata(plain.Namespace(), plain.Type(), "final-"+plain.ID(),
		resource.VersionUndefined)
	return final
}

// badFlag returns the complaint about a flag that is not among the known ones, or whose name or value says that it is
// bad. It is empty if there is none.
func badFlag(args map[string][]string, known []string) string {
	for _, name := range slices.Sorted(maps.Keys(args)) {
		if known != nil && !slices.Contains(known, name) {
			return sim.UnknownFlag(name)
		}
		for _, value := range args[name] {
			if complaint := sim.BadFlag(name, value); complaint != "" {
				return complaint
			}
		}
	}
	return ""
}

func (n *Node) convergeComponents() {
	b, cluster := n.boot, n.site.Cluster
	agent := b.components[kubelet]
	if n.faults[sim.NoKubelet] {
		agent.running = false
	} else if b.started {
		n.drive(kubelet)
	}
	n.setService(kubelet, agent.works(), agent.works())
	n.catchUp()

	// Static pods outlive the kubelet, but only it starts and replaces them.
	etcdHealthy := n.etcdHealthy()
	if agent.works() && etcdHealthy {
		for _, name := range staticPods {
			n.drive(name)
		}
	}
	if server := b.components[apiServer]; server.works() && etcdHealthy && !server.synced {
		server.synced = n.site.secrets.open(strings.Split(server.current.providers, "\n"))
	}
	address := ""
	if port := b.active.Cluster().LocalAPIServerPort(); n.podReady(apiServer) && n.admits(uint16(port)) {
		address = net.JoinHostPort(n.host(), strconv.Itoa(port))
	}
	if address != "" {
		cluster.SetTrust(n.name, b.components[apiServer].current.trust.ofServer())
		n.announce()
	}
	cluster.SetAPIServer(n.name, address)

	if agent.works() && n.reachesAPI() && n.kubeletGetsIn(agent.current.trust) {
		cluster.SetKubelet(n.name, n.describeKubelet())
	} else {
		cluster.StopKubelet(n.name)
	}
	servicesRun := agent.works() && (etcdHealthy || !b.active.controlPlane())
	if b.stage == runtime.MachineStageBooting && servicesRun && !n.awaitsExtension() {
		b.stage = runtime.MachineStageRunning
	}
	if b.stage == runtime.MachineStageRunning && !b.uncordoned {
		b.uncordoned = true
		go uncordon(b.ctx, cluster, n.name)
	}
}

// drive starts a component that does not run, and restarts one whose config has changed, late.
func (n *Node) drive(name string) {
	c := n.boot.components[name]
	if c == nil || c.wanted.image == "" || c.busy || c.running && c.current == c.wanted {
		return
	}
	c.busy = true
	if !c.running {
		n.after(n.site.moment(), func() {
			c.busy, c.running, c.current, c.since = false, true, c.wanted, time.Now()
			c.attempts, c.containers = 0, nil
		})
		return
	}
	n.after(4*n.site.moment(), func() {
		c.busy, c.running, c.synced = false, false, false
		n.record(sim.EventRestart, name)
	})
}

func (n *Node) podReady(name string) bool {
	c := n.boot.components[name]
	return c.works() && (name != apiServer || c.synced && n.etcdHealthy())
}

func (n *Node) describeKubelet() sim.Kubelet {
	c, agent := n.boot.active, n.boot.components[kubelet]
	k := sim.Kubelet{
		Started: agent.since, Host: n.host(), Version: tagOf(agent.current.image), BootID: n.boot.id,
		OSImage: "Talos (" + n.image.version + ")", Labels: map[string]string{},
		Annotations: c.Machine().NodeAnnotations(), Administrator: c.controlPlane(),
	}
	maps.Copy(k.Labels, c.Machine().NodeLabels())
	if c.controlPlane() && c.newer.node == nil {
		k.Labels[constants.LabelNodeRoleControlPlane] = ""
	}
	taints := c.taints()
	for _, key := range slices.Sorted(maps.Keys(taints)) {
		value, effect, found := strings.Cut(taints[key], ":")
		if !found {
			value, effect = "", value
		}
		k.Taints = append(k.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	if n.image.minor >= 14 {
		k.RegisterTaints = k.Taints
	}
	for _, name := range staticPods {
		if pod := n.boot.components[name]; pod != nil && pod.current.image != "" {
			k.StaticPods = append(k.StaticPods, describePod(name, pod.current, n.podReady(name)))
		}
	}
	return k
}

func describePod(name string, l launch, ready bool) sim.StaticPod {
	pod := sim.StaticPod{
		Name: name, Image: l.image, Ready: ready, Hash: fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, l))),
		Annotations: map[string]string{
			constants.AnnotationStaticPodConfigVersion:  l.version,
			constants.AnnotationStaticPodSecretsVersion: l.secrets,
		},
	}
	if l.files != "" {
		pod.Annotations[constants.AnnotationStaticPodConfigFileVersion] = l.files
	}
	return pod
}
