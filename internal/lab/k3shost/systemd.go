package k3shost

import (
	"errors"
	"regexp"
	"strings"
)

// absenceTest is the one command before a start that the lab carries out.
var absenceTest = regexp.MustCompile(`(?m)^ExecStartPre=/usr/bin/env test ! -e (".*")$`)

// reload takes in the drop-ins, which systemd does not see before that.
func (h *Host) reload() {
	h.forbidden = map[string][]string{}
	for _, unit := range []string{"k3s.service", "k3s-agent.service", "k3s-node.service"} {
		for _, name := range h.Disk.List("/etc/systemd/system/" + unit + ".d") {
			text, _ := h.Disk.Read(name)
			if found := absenceTest.FindSubmatch(text); found != nil && strings.HasSuffix(name, ".conf") {
				h.forbidden[unit] = append(h.forbidden[unit], unquoteWord(string(found[1])))
			}
		}
	}
}

func (h *Host) beforeStart() error {
	for _, name := range h.forbidden[h.unit] {
		if h.Disk.Exists(name) {
			return errors.New("ExecStartPre failed")
		}
	}
	return nil
}

// AddUnit gives the host a running unit of its operating system. The unit does nothing.
func (h *Host) AddUnit(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.write("/usr/lib/systemd/system/"+name, "[Unit]\n")
	h.otherUnits = append(h.otherUnits, name)
}
