package k3shost

import (
	"errors"
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// EventCrash is recorded each time that K3s exits while it starts.
const EventCrash = "crash"

// ReadOnlyImage makes /usr and /opt read-only, as on a bootc host.
const ReadOnlyImage sim.Fault = "read-only-image"

// Inject implements sim.Node.
func (h *Host) Inject(fault sim.Fault) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch fault {
	case sim.PowerOff:
		h.powerOff()
	case sim.Reboot:
		h.reboot()
	case sim.Lead:
		h.site.Cluster.MoveLeader(h.member)
	case sim.Wipe:
		return h.wipe()
	case sim.Replace:
		clear(h.faults)
		return errors.Join(h.door.changeKey(), h.wipe())
	case sim.LoseData:
		return h.loseData()
	case sim.Heal:
		h.heal()
		return errors.Join(h.door.protect(false, "opt", "usr/local", "usr/local/bin"), h.corruptReleases(false))
	case sim.BadChecksum:
		return h.corruptReleases(true)
	case sim.ReadOnlyUsr:
		h.faults[fault] = true
		return h.door.protect(true, "usr/local", "usr/local/bin")
	case ReadOnlyImage:
		h.faults[fault], h.faults[sim.ReadOnlyUsr] = true, true
		return h.door.protect(true, "opt", "usr/local", "usr/local/bin")
	case sim.Disconnect, sim.NoKubelet, sim.NoEtcd, sim.EtcdAlarm, sim.Hang, sim.LoseReply, sim.Slow, sim.WrongHostKey,
		sim.FullDisk, sim.CutUpload:
		h.faults[fault] = true
		h.door.follow(h.reachable())
		h.publish()
	default:
		return fmt.Errorf("a K3s host cannot have the fault %q", fault)
	}
	return nil
}

func (h *Host) corruptReleases(corrupt bool) error {
	if h.site.CorruptReleases == nil {
		return nil
	}
	return h.site.CorruptReleases(corrupt)
}

func (h *Host) heal() {
	clear(h.faults)
	switch {
	case !h.powered:
		h.epoch++
		h.powerOn()
	case h.hung:
		h.start(h.unit)
	}
	h.door.follow(true)
	h.publish()
}

func (h *Host) wipe() error {
	h.record(sim.EventReset, "")
	h.powerOff()
	h.service = service{state: "inactive", starts: h.starts}
	var failures []error
	for _, name := range []string{"/etc", "/var", "/opt", "/usr/local/bin/k3s"} {
		failures = append(failures, h.Disk.RemoveAll(name))
	}
	h.powerOn()
	return errors.Join(failures...)
}
