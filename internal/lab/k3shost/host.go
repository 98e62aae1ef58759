package k3shost

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

const enrollmentFile = "/etc/rancher/k3s/config.yaml.d/10-gitopsctl-enrolment.yaml"

// Host is one machine.
type Host struct {
	Name, IP string
	Disk     Disk

	site *Site
	// door is the SSH server, which a host in memory lacks.
	door *door

	mu      sync.Mutex
	powered bool
	closed  bool
	boots   int
	faults  map[sim.Fault]bool
	// epoch ends the timers of whatever was under way before it changed.
	epoch int
	// addresses is nil for a machine that has only IP.
	addresses []host.Address
	// otherUnits run beside K3s's.
	otherUnits []string
	// saving counts the snapshots that K3s will refuse, since it takes another.
	saving int
	// journal holds the lines of each unit.
	journal map[string][]string
	service
}

// NewHost returns a blank machine that lives in memory. Reach it through Direct.
func (s *Site) NewHost(name, ip string) *Host {
	h := s.newHost(name, ip, &memory{files: map[string][]byte{}})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.powerOn()
	return h
}

func (s *Site) newHost(name, ip string, disk Disk) *Host {
	s.begin()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.addresses[name] = ip
	return &Host{
		Name: name, IP: ip, Disk: disk, site: s, faults: map[sim.Fault]bool{}, service: service{state: "inactive"},
	}
}

func (h *Host) record(event, detail string) { h.site.Cluster.Record(h.Name, event, detail) }

// write is for the files that the host makes itself.
func (h *Host) write(name, content string) {
	if err := h.Disk.Write(name, []byte(content), 0o600); err != nil {
		h.record(sim.EventFault, err.Error())
	}
}

// after runs a step under the lock, unless the epoch has changed by then.
func (h *Host) after(delay time.Duration, step func()) {
	epoch := h.epoch
	time.AfterFunc(delay, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.epoch == epoch && !h.closed {
			step()
		}
	})
}

func (h *Host) bootID() string { return fmt.Sprintf("%s-boot-%d", h.Name, h.boots) }

func (h *Host) powerOn() {
	h.powered = true
	h.boots++
	h.write("/proc/sys/kernel/hostname", h.Name+"\n")
	h.write("/proc/sys/kernel/random/boot_id", h.bootID()+"\n")
	h.showAddresses()
	h.door.follow(h.reachable())
	if h.reload(); h.enabled != "" {
		h.start(h.enabled)
	}
}

func (h *Host) powerOff() {
	h.stop()
	h.powered, h.invocation, h.oneshot = false, "", nil
	_ = h.Disk.RemoveAll(path.Clean(runtimeUnits))
	h.door.follow(false)
}

func (h *Host) reboot() {
	h.record(sim.EventReboot, "")
	h.powerOff()
	if !h.strikes(sim.Hang) {
		h.after(h.site.RebootTime, h.powerOn)
	}
}

func (h *Host) reachable() bool { return h.powered && !h.faults[sim.Disconnect] }

// strikes uses up a fault that happens once.
func (h *Host) strikes(fault sim.Fault) bool {
	due := h.faults[fault]
	delete(h.faults, fault)
	return due
}

func (h *Host) has(fault sim.Fault) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.faults[fault]
}

// Close implements sim.Node.
func (h *Host) Close() {
	h.mu.Lock()
	h.closed, h.powered = true, false
	h.mu.Unlock()
	h.door.close()
}

// Running returns the version that K3s runs, and its flags. Both are empty while it is down.
func (h *Host) Running() (version string, flags map[string][]string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.state != "active" {
		return "", nil
	}
	return h.process.version, h.process.flags
}

// Runs reports whether K3s runs in this version and on these files.
func (h *Host) Runs(version string, files []machineconfig.File) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now, err := readProcess(h.Disk, h.unit)
	if h.state != "active" || err != nil || now.digest != h.process.digest || h.process.version != version {
		return false
	}
	return !slices.ContainsFunc(files, func(file machineconfig.File) bool {
		content, _ := h.Disk.Read(file.Path)
		return file.Path != "" && string(content) != string(file.Content)
	})
}

// Install sets K3s up on the given files, and starts it. Enrollment is the text of the drop-in
// that says how it finds its cluster, if it has one.
func (h *Host) Install(version string, files []machineconfig.File, enrollment string) error {
	failures := []error{h.Disk.Write("/usr/local/bin/k3s", binary(version, "amd64"), 0o755)}
	if enrollment != "" {
		failures = append(failures, h.Disk.Write(enrollmentFile, []byte(enrollment), 0o600))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, file := range files {
		if file.Path != "" {
			failures = append(failures, h.Disk.Write(file.Path, file.Content, file.Mode))
		}
		unit, inUnitFolder := strings.CutPrefix(file.Path, "/etc/systemd/system/")
		if inUnitFolder && strings.HasSuffix(unit, ".service") {
			h.enabled = unit
		}
	}
	h.start(h.enabled)
	return errors.Join(failures...)
}

// ScriptFiles returns a unit and its environment in the shape that the install script gives
// them: flags on the command line, the token in a variable, and no config.yaml.
func ScriptFiles(server bool, flags []string, env map[string]string) []machineconfig.File {
	unit, command := "/etc/systemd/system/k3s-agent.service", "agent"
	if server {
		unit, command = "/etc/systemd/system/k3s.service", "server"
	}
	text := "[Service]\nType=notify\nEnvironmentFile=-" + unit + ".env\nExecStart=/usr/local/bin/k3s \\\n    " +
		command + " \\\n"
	for _, flag := range flags {
		text += "\t'" + flag + "' \\\n"
	}
	variables := ""
	for name, value := range env {
		variables += name + "='" + value + "'\n"
	}
	return []machineconfig.File{
		{Path: unit, Mode: 0o644, Content: []byte(text + "\n")},
		{Path: unit + ".env", Mode: 0o600, Content: []byte(variables)},
	}
}
