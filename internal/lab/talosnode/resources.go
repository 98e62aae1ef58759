package talosnode

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"net/netip"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/state"
	"github.com/cosi-project/runtime/pkg/state/impl/inmem"
	"github.com/cosi-project/runtime/pkg/state/impl/namespaced"
	"github.com/google/uuid"
	talosconfig "github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/nethelpers"
	"github.com/siderolabs/talos/pkg/machinery/resources/block"
	"github.com/siderolabs/talos/pkg/machinery/resources/cluster"
	"github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/etcd"
	"github.com/siderolabs/talos/pkg/machinery/resources/files"
	"github.com/siderolabs/talos/pkg/machinery/resources/hardware"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	"github.com/siderolabs/talos/pkg/machinery/resources/v1alpha1"
)

var disks = []string{"sda", "vda"}

// definitions are the resource types that a machine knows.
var definitions = func() map[resource.Type]meta.ResourceDefinitionSpec {
	byType := map[resource.Type]meta.ResourceDefinitionSpec{}
	for _, kind := range []meta.ResourceDefinitionProvider{
		&meta.ResourceDefinition{}, &config.MachineConfig{}, &config.MachineType{}, &v1alpha1.Service{},
		&runtime.MachineStatus{}, &runtime.ExtensionStatus{}, &runtime.SecurityState{}, &runtime.Version{},
		&cluster.Info{}, &cluster.Member{}, &etcd.Member{}, &block.Disk{}, &block.SystemDisk{},
		&block.DiscoveredVolume{}, &hardware.SystemInformation{},
		&network.HostnameStatus{}, &network.AddressStatus{}, &network.LinkStatus{}, &network.NodeAddress{},
		&k8s.Nodename{}, &k8s.Manifest{}, &k8s.ManifestStatus{}, &k8s.KubeletSpec{}, &k8s.ConfigStatus{},
		&k8s.SecretsStatus{}, &runtime.PlatformMetadata{}, &runtime.KernelCmdline{},
		&block.VolumeStatus{}, &files.EtcFileStatus{}, &secrets.Kubelet{}, &secrets.API{}, &runtime.MetaKey{},
		&k8s.APIServerConfig{}, &k8s.ControllerManagerConfig{}, &k8s.SchedulerConfig{}, &k8s.StaticPodStatus{},
	} {
		byType[kind.ResourceDefinition().Type] = kind.ResourceDefinition()
	}
	return byType
}()

func (n *Node) newState() state.State {
	resources := state.WrapCore(namespaced.NewState(func(namespace resource.Namespace) state.CoreState {
		return inmem.NewStateWithOptions(inmem.WithHistoryInitialCapacity(8))(namespace)
	}))
	// Only talosctl asks for definitions, and it needs a socket.
	if n.server != nil {
		for _, spec := range definitions {
			spec.Aliases = slices.Clone(spec.Aliases)
			definition, err := meta.NewResourceDefinition(spec)
			must(err)
			must(resources.Create(context.Background(), definition))
		}
	}
	return resources
}

// must is for what only a mistake in this package can make fail.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// put stores a resource if it differs from what is there, and returns its version.
// A machine config is stored, and gets a new version, in any case.
func (n *Node) put(r resource.Resource) resource.Version {
	ctx := context.Background()
	old, err := n.boot.state.Get(ctx, r.Metadata())
	switch {
	case err != nil:
		must(n.boot.state.Create(ctx, r))
	case r.Metadata().Type() != config.MachineConfigType && reflect.DeepEqual(old.Spec(), r.Spec()):
		return old.Metadata().Version()
	default:
		r.Metadata().SetVersion(old.Metadata().Version())
		must(n.boot.state.Update(ctx, r))
	}
	return r.Metadata().Version()
}

// putAll makes these the only resources of their type.
func (n *Node) putAll(kind resource.Type, all []resource.Resource) {
	ctx := context.Background()
	old, err := n.boot.state.List(ctx,
		resource.NewMetadata(definitions[kind].DefaultNamespace, kind, "", resource.VersionUndefined))
	must(err)
	for _, item := range old.Items {
		sameID := func(r resource.Resource) bool { return r.Metadata().ID() == item.Metadata().ID() }
		if !slices.ContainsFunc(all, sameID) {
			must(n.boot.state.Destroy(ctx, item.Metadata()))
		}
	}
	for _, r := range all {
		n.put(r)
	}
}

func (n *Node) publishHardware() {
	version := runtime.NewVersion()
	*version.TypedSpec() = runtime.VersionSpec{Name: "Talos", Version: n.image.version}
	security := runtime.NewSecurityStateSpec(runtime.NamespaceName)
	security.TypedSpec().SecureBoot, security.TypedSpec().BootedWithUKI = n.trustedSigner != "", !n.hardware.GRUB
	platform := runtime.NewPlatformMetadataSpec(runtime.NamespaceName, runtime.PlatformMetadataID)
	platform.TypedSpec().Platform = n.image.platform
	cmdline := runtime.NewKernelCmdline()
	cmdline.TypedSpec().Cmdline = n.image.cmdline
	system := hardware.NewSystemInformation(hardware.SystemInformationID)
	system.TypedSpec().UUID = uuid.NewSHA1(uuid.NameSpaceDNS, []byte(n.leased)).String()
	n.put(version)
	n.put(security)
	n.put(platform)
	n.put(cmdline)
	n.put(system)

	n.publishMeta()
	n.publishDisks()
	for i, name := range []string{cabledLink, spareLink} {
		link := network.NewLinkStatus(network.NamespaceName, name)
		mac := append(append([]byte{2}, netip.MustParseAddr(n.leased).AsSlice()...), byte(i))
		*link.TypedSpec() = network.LinkStatusSpec{
			Index: uint32(i + 2), Type: nethelpers.LinkEther, HardwareAddr: mac, PermanentAddr: mac,
			MTU: 1500, Driver: "virtio_net", LinkState: name == cabledLink,
		}
		n.put(link)
	}
	if n.image.schematic != "" {
		built := n.site.schematic(n.image)
		n.boot.extensions = built.Customization.SystemExtensions.Official
		for i, name := range append(slices.Clone(n.boot.extensions), "schematic") {
			extension := runtime.NewExtensionStatus(runtime.NamespaceName, strconv.Itoa(i))
			about := &extension.TypedSpec().Metadata
			if about.Name, about.Version = path.Base(name), n.image.version; name == "schematic" {
				about.Version, about.ExtraInfo = n.image.schematic, built.text
				about.Author = "Image Factory (https://" + path.Dir(path.Dir(n.image.repository)) + "/)"
			}
			n.put(extension)
		}
	}
}

func (n *Node) publishMaintenance() {
	n.publishHostname(n.machine)
	n.publishAddresses()
	n.publishStage(nil)
}

func (n *Node) publishHostname(name string) {
	hostname := network.NewHostnameStatus(network.NamespaceName, network.HostnameID)
	hostname.TypedSpec().Hostname, hostname.TypedSpec().Domainname, _ = strings.Cut(name, ".")
	n.put(hostname)
}

func (n *Node) publishIdentity(c *machineConfig) {
	n.publishHostname(c.hostname(n.machine))
	nodename := k8s.NewNodename(k8s.NamespaceName, k8s.NodenameID)
	nodename.TypedSpec().Nodename = n.name
	info := cluster.NewInfo()
	*info.TypedSpec() = cluster.InfoSpec{ClusterID: c.Cluster().ID(), ClusterName: c.Cluster().Name()}
	role := config.NewMachineType()
	role.SetMachineType(c.Machine().Type())
	n.put(nodename)
	n.put(info)
	n.put(role)
}

func (n *Node) publishAddresses() {
	var all []resource.Resource
	add := func(address string, bits int) {
		prefix := netip.PrefixFrom(netip.MustParseAddr(address), bits)
		status := network.NewAddressStatus(network.NamespaceName, network.AddressID(cabledLink, prefix))
		*status.TypedSpec() = network.AddressStatusSpec{
			Address: prefix, LinkName: cabledLink, LinkIndex: 2, Family: nethelpers.FamilyInet4,
		}
		all = append(all, status)
	}
	for _, address := range n.addresses() {
		add(address, 24)
	}
	if shared := n.site.Cluster; shared.VIP != "" && shared.VIPHolder() == n.name {
		add(shared.VIP, 32)
	}
	n.putAll(network.AddressStatusType, all)

	routed := network.NewNodeAddress(network.NamespaceName,
		network.FilteredNodeAddressID(network.NodeAddressRoutedID, k8s.NodeAddressFilterNoK8s))
	for _, address := range all {
		spec := routed.TypedSpec()
		spec.Addresses = append(spec.Addresses, address.(*network.AddressStatus).TypedSpec().Address)
	}
	n.put(routed)
}

// publishStatus brings up to date the resources that follow the state of the cluster.
func (n *Node) publishStatus() {
	n.publishAddresses()
	n.publishStage(n.unmetConditions())

	var local, members []resource.Resource
	if n.etcdHealthy() {
		member := etcd.NewMember(etcd.NamespaceName, etcd.LocalMemberID)
		member.TypedSpec().MemberID = etcd.FormatMemberID(n.member)
		local = append(local, member)
	}
	n.putAll(etcd.MemberType, local)
	for _, p := range n.site.peersOf(n.boot.active) {
		member := cluster.NewMember(cluster.NamespaceName, p.name)
		*member.TypedSpec() = cluster.MemberSpec{
			NodeID: p.node.leased, Hostname: p.name, Addresses: []netip.Addr{netip.MustParseAddr(p.host)},
			MachineType: p.config.Machine().Type(), OperatingSystem: "Talos (" + p.version + ")",
		}
		members = append(members, member)
	}
	n.putAll(cluster.MemberType, members)
}

func (n *Node) publishStage(unmet []runtime.UnmetCondition) {
	status := runtime.NewMachineStatus()
	*status.TypedSpec() = runtime.MachineStatusSpec{
		Stage:  n.boot.stage,
		Status: runtime.MachineStatusStatus{Ready: len(unmet) == 0, UnmetConditions: unmet},
	}
	n.put(status)
}

// unmetConditions is empty in any stage but booting and running: a machine that is going down looks ready.
func (n *Node) unmetConditions() (unmet []runtime.UnmetCondition) {
	if n.boot.stage != runtime.MachineStageBooting && n.boot.stage != runtime.MachineStageRunning {
		return nil
	}
	var services, pods []string
	for _, name := range slices.Sorted(maps.Keys(n.boot.services)) {
		if s := n.boot.services[name]; !s.running {
			services = append(services, name+" not running")
		} else if !s.healthy {
			services = append(services, name+" not healthy")
		}
	}
	for _, name := range staticPods {
		if n.boot.active.controlPlane() && n.boot.active.enabled(name) && n.member != 0 && !n.podReady(name) {
			pods = append(pods, fmt.Sprintf("kube-system/%s-%s not ready", name, n.name))
		}
	}
	if len(services) > 0 {
		unmet = append(unmet, runtime.UnmetCondition{Name: "services", Reason: strings.Join(services, ", ")})
	}
	if len(pods) > 0 {
		unmet = append(unmet, runtime.UnmetCondition{Name: "staticPods", Reason: strings.Join(pods, ", ")})
	}
	if !n.site.Cluster.NodeReady(n.name) {
		unmet = append(unmet, runtime.UnmetCondition{
			Name: "nodeReady", Reason: fmt.Sprintf("node %q is not ready", n.name),
		})
	}
	return unmet
}

func checksum(parts ...any) string {
	encoded, err := json.Marshal(parts)
	must(err)
	return fmt.Sprint(crc32.ChecksumIEEE(encoded))
}

func flags(args map[string][]string) []string {
	var list []string
	for _, name := range slices.Sorted(maps.Keys(args)) {
		for _, value := range args[name] {
			list = append(list, "--"+name+"="+value)
		}
	}
	return list
}

func argValues(args map[string][]string) map[string]k8s.ArgValues {
	converted := map[string]k8s.ArgValues{}
	for name, values := range args {
		converted[name] = k8s.ArgValues{Values: values}
	}
	return converted
}

func volumes(mounts []talosconfig.VolumeMount) (converted []k8s.ExtraVolume) {
	for _, m := range mounts {
		converted = append(converted,
			k8s.ExtraVolume{Name: m.Name(), HostPath: m.HostPath(), MountPath: m.MountPath(), ReadOnly: m.ReadOnly()})
	}
	return converted
}

func resources(r talosconfig.Resources) k8s.Resources {
	return k8s.Resources{
		Requests: map[string]string{"cpu": r.CPURequests(), "memory": r.MemoryRequests()},
		Limits:   map[string]string{"cpu": r.CPULimits(), "memory": r.MemoryLimits()},
	}
}
