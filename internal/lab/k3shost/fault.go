package k3shost

import (
	"errors"
	"fmt"
	"maps"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// EventCrash is recorded each time that K3s exits while it starts.
const EventCrash = "crash"

// The faults that only a K3s host has. For it, sim.Hang also strikes the next start of K3s.
const (
	WrongHostKey sim.Fault = "wrong-host-key"
	BadChecksum  sim.Fault = "bad-checksum"
	FullDisk     sim.Fault = "full-disk"
	ReadOnlyUsr  sim.Fault = "read-only-usr"
	CutUpload    sim.Fault = "cut-upload"
	Wipe         sim.Fault = "wipe"
)

func init() {
	maps.Copy(sim.Faults, map[sim.Fault]string{
		WrongHostKey: "K3s: the host shows another SSH key",
		BadChecksum:  "K3s: the served binaries do not match their checksums",
		FullDisk:     "K3s: no file can be written",
		ReadOnlyUsr:  "K3s: /usr/local is read-only",
		CutUpload:    "K3s: the connection breaks in the middle of each binary",
		Wipe:         "K3s: the host is reinstalled, and keeps its SSH key",
	})
}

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
	case Wipe:
		return h.wipe()
	case sim.Heal:
		h.heal()
		return errors.Join(h.door.protect(false), h.corruptReleases(false))
	case BadChecksum:
		return h.corruptReleases(true)
	case ReadOnlyUsr:
		h.faults[fault] = true
		return h.door.protect(true)
	case sim.Disconnect, sim.NoKubelet, sim.NoEtcd, sim.EtcdAlarm, sim.Hang, sim.LoseReply, sim.Slow, WrongHostKey, FullDisk, CutUpload:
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
