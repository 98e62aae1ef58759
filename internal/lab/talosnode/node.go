package talosnode

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"github.com/google/uuid"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// Node is one machine. Calls, timers and faults change its fields under the lock, and
// converge then draws every consequence.
type Node struct {
	site *Site
	// machine is the hostname that DHCP hands out, and leased the address.
	machine, leased string
	server          *grpc.Server
	stop            context.CancelFunc

	mu sync.Mutex
	// name is the last Node name that the machine had.
	name string
	// These are on disk.
	stored *machineConfig
	// systemDisk is known only for a machine that the lab has installed.
	systemDisk string
	// image is the build that runs, or last ran. installed boots next, and fallback is in the other slot.
	image, installed, fallback image
	member                     uint64
	// headers holds the keys that open each encrypted volume.
	headers map[string][]string
	// lastActive stands for META, which keeps the keys of STATE from the config that was last active.
	lastActive *machineConfig
	hardware   Hardware
	// trustedSigner is the only one whose boot loader the firmware starts. It is empty without Secure Boot.
	trustedSigner string
	// signed is true once the cluster has given the kubelet its client certificate.
	signed bool
	// filesystems holds what is on the one partition of each disk that is not empty.
	filesystems map[string]string
	// meta holds the keys of META that were written through the API.
	meta map[uint8]string
	recovery
	drives
	authorities
	// boot is nil while the machine is down.
	boot *boot
	// booting is the timer that ends a reboot.
	booting *time.Timer
	faults  map[sim.Fault]bool
}

// Hardware is what a machine is, whatever is installed on it.
type Hardware struct {
	// Platform is the one that the machine was first booted for. The default is that of its installer.
	Platform string
	// GRUB is true for a machine that does not boot with systemd-boot.
	GRUB bool
	// FullNVRAM is true when the firmware takes no further boot entry.
	FullNVRAM bool
}

// SetHardware must come before the machine's start.
func (n *Node) SetHardware(hardware Hardware) {
	n.change(func() { n.hardware = hardware })
}

// boot is whatever a machine forgets when it goes down.
type boot struct {
	id     string
	ctx    context.Context
	end    context.CancelFunc
	stage  runtime.MachineStage
	state  state.State
	active *machineConfig
	// networked is the config that the network follows, which is a moment behind.
	networked *machineConfig
	connectivity
	// trial identifies the rollback timer that counts; 0 is for none.
	trial, trials int

	// certified is true once signer can issue the certificate that the API needs.
	certified bool
	signer    sim.KeyPair
	tls       *tls.Config
	listeners map[string]*sim.Listener

	// started is true once services may start.
	started bool
	// stuck keeps the services from starting, since a volume stays locked. opened lists those that are not.
	stuck      bool
	opened     []string
	extensions []string
	// uninstalled is true while the machine has its config in memory only.
	uninstalled bool
	// isolated and modules are what a later config cannot take back.
	isolated bool
	modules  map[string][]string
	// images maps a store and a name in it to the reference that was pulled.
	images     map[string]string
	installing bool
	// runtimeFiles is the version of containerd's files.
	runtimeFiles uint64
	components   map[string]*component
	services     map[string]*service
	logbook
	// noJoin keeps a control plane that founds or has left etcd from joining it.
	noJoin           bool
	promoting        bool
	manifests        manifestWork
	manifestsApplied bool
	// uncordoned is true once the machine has set about lifting Talos's own cordon.
	uncordoned bool
}

// NewNode returns a machine that is off. Its address is what DHCP gives its link eth0.
func (s *Site) NewNode(name, address string) *Node {
	ctx, stop := context.WithCancel(context.Background())
	n := &Node{site: s, machine: name, name: name, leased: address, stop: stop, faults: map[sim.Fault]bool{}}
	n.filesystems, n.headers, n.meta = map[string]string{}, map[string][]string{}, map[uint8]string{}
	if s.Cluster.Backend != "" {
		n.server = n.newServer()
	}
	go func() {
		_ = s.Cluster.Await(ctx, func() bool {
			n.change(func() {})
			return false
		})
	}()
	return n
}

const stockInstaller = "ghcr.io/siderolabs/installer:"

// StartBlank boots the machine into maintenance mode, from the stock image of that version.
func (n *Node) StartBlank(version string) error {
	booted, err := parseImage(stockInstaller + version)
	if err != nil {
		return err
	}
	n.change(func() {
		booted.platform = cmp.Or(n.hardware.Platform, booted.platform)
		n.image, n.installed = booted, booted
		n.powerOn()
	})
	return nil
}

// StartConfigured boots the machine as if it had long had this config, and its etcd membership.
func (n *Node) StartConfigured(raw []byte) error {
	config, err := parseConfig(raw, newestMinor)
	if err != nil {
		return err
	}
	booted, err := parseImage(config.Machine().Install().Image())
	if err != nil {
		return err
	}
	if booted.minor < 14 && config.before14 != nil {
		return config.before14
	}
	n.change(func() {
		booted.platform = cmp.Or(n.hardware.Platform, booted.platform)
		n.image = booted
		n.installFirst(booted, config)
		n.image, n.name = n.installed, config.nodename(n.machine)
		n.powerOn()
		n.boot.started = true
		if config.controlPlane() {
			n.member = n.site.Cluster.AddMember(n.name, n.leased, false)
		}
	})
	return nil
}

// installFirst writes a disk anew. A machine that gets a signed build is taken to have enrolled its key.
func (n *Node) installFirst(build image, config *machineConfig) {
	n.stored, n.trustedSigner = config, build.signer
	n.installed, n.fallback = n.withCmdline(build, config, config.Machine().Install().ExtraKernelArgs()), image{}
	n.lastActive = config
	if dedicated := config.dedicatedVolumes(); dedicated != nil {
		n.dedicated = dedicated
	}
	clear(n.headers)
}

// Format gives one of the machine's disks a partition with a filesystem.
func (n *Node) Format(disk, filesystem string) {
	n.change(func() {
		if n.filesystems[disk] = filesystem; n.boot != nil {
			n.publishHardware()
		}
	})
}

// Close stops the machine for good, without an event.
func (n *Node) Close() {
	n.stop()
	n.change(func() {
		n.cancelBoot()
		// Without this, the end of a lab would go down in history as a loss of quorum.
		n.member = 0
		n.powerOff()
	})
	if n.server != nil {
		n.server.Stop()
	}
}

// Inject implements sim.Node.
func (n *Node) Inject(fault sim.Fault) (err error) {
	var lastCopy bool
	n.change(func() {
		switch fault {
		case sim.LoseData:
			n.cycle()
			lastCopy = n.wipe(func(label string) bool { return label == etcdVolume })
		case sim.Replace:
			lastCopy = n.replace()
		case sim.PowerOff:
			n.cancelBoot()
			n.goDown()
		case sim.Reboot:
			n.cycle()
		case sim.Lead:
			if !n.site.Cluster.MoveLeader(n.member) {
				err = fmt.Errorf("%s is not a healthy member of etcd", n.name)
			}
		case sim.Heal:
			clear(n.faults)
			if n.boot == nil && n.booting == nil {
				n.comeUp()
			}
		default:
			n.faults[fault] = true
		}
	})
	if lastCopy {
		return n.site.Cluster.EraseData(context.Background(), n.machine)
	}
	return err
}

// strikes reports whether a fault that strikes once is due, and uses it up.
func (n *Node) strikes(fault sim.Fault) bool {
	due := n.faults[fault]
	delete(n.faults, fault)
	return due
}

func (n *Node) change(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	n.converge()
}

// during makes a change, unless that boot has ended.
func (n *Node) during(b *boot, change func()) {
	n.change(func() {
		if n.boot == b {
			change()
		}
	})
}

// after makes a change later in this boot.
func (n *Node) after(delay time.Duration, change func()) {
	b := n.boot
	time.AfterFunc(delay, func() { n.during(b, change) })
}

func (n *Node) record(event, detail string) {
	n.site.Cluster.Record(n.name, event, detail)
}

func (n *Node) converge() {
	if n.boot == nil {
		return
	}
	if n.boot.active != nil {
		n.announce()
		n.convergeEtcd()
		n.convergeComponents()
		n.convergeControllers()
		n.convergeManifests()
		n.publishStatus()
	}
	n.convergeListeners()
}

func (n *Node) announce() {
	var p peer
	if n.online() {
		p = n.asPeer()
	}
	n.site.announce(n, p)
}

func (n *Node) powerOn() {
	ctx, end := context.WithCancel(context.Background())
	n.boot = &boot{
		id: uuid.NewString(), ctx: ctx, end: end, stage: runtime.MachineStageMaintenance, state: n.newState(),
		networked: n.stored, listeners: map[string]*sim.Listener{},
		components: map[string]*component{}, services: map[string]*service{}, images: map[string]string{},
		modules: map[string][]string{},
	}
	n.publishHardware()
	if n.stored == nil {
		n.publishMaintenance()
		return
	}
	n.boot.stage = runtime.MachineStageBooting
	n.boot.isolated = orZero(n.stored.newer.security).Isolation
	n.activate(n.stored)
	n.after(n.site.moment(), func() { n.boot.started = !n.boot.stuck })
	if n.stored.controlPlane() && !n.holdsData() {
		n.after(joinTimeout, n.giveUpJoining)
	}
}

func (n *Node) powerOff() {
	if n.boot == nil {
		return
	}
	if n.boot.uninstalled {
		n.stored = nil
	}
	n.boot.end()
	for _, listener := range n.boot.listeners {
		_ = listener.Close()
	}
	n.boot = nil
	n.site.announce(n, peer{})
	n.site.Cluster.StopKubelet(n.name)
	n.site.Cluster.SetAPIServer(n.name, "")
	n.site.Cluster.SetMemberUp(n.member, false)
}

func (n *Node) goDown() {
	if n.boot != nil {
		n.record(sim.EventDown, "")
		n.powerOff()
	}
}

func (n *Node) comeUp() {
	if !n.load() {
		return
	}
	n.powerOn()
	n.record(sim.EventUp, n.image.version)
	if n.stored == nil {
		n.record("maintenance", n.fingerprint())
	}
}

func (n *Node) cancelBoot() {
	if n.booting != nil {
		n.booting.Stop()
		n.booting = nil
	}
}

// cycle takes the machine down now, and brings it up again.
func (n *Node) cycle() {
	n.cancelBoot()
	n.goDown()
	if n.strikes(sim.Hang) {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(n.site.RebootTime, func() {
		n.change(func() {
			if n.booting == timer {
				n.booting = nil
				n.comeUp()
			}
		})
	})
	n.booting = timer
}
