package k3shost

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// runtimeUnits is the folder of the units that last until a reboot.
const runtimeUnits = "/run/systemd/system/"

// oneshot is a unit of that folder. The lab knows only such as run a reset once, and stay active if that worked.
type oneshot struct {
	unit, state string
}

var (
	commandWord = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)
	envFileLine = regexp.MustCompile(`(?m)^EnvironmentFile=(.*)$`)
	timeoutLine = regexp.MustCompile(`(?m)^TimeoutStartSec=(\d+)$`)
)

func unquoteWord(word string) string {
	if text, err := strconv.Unquote(word); err == nil {
		word = text
	}
	return strings.NewReplacer("%%", "%", "$$", "$").Replace(word)
}

func (h *Host) isOneshot(unit string) bool {
	return h.oneshot != nil && h.oneshot.unit == unit || h.Disk.Exists(runtimeUnits+unit)
}

func (h *Host) controlOneshot(verb, unit string) (string, error) {
	state := h.oneshotState(unit)
	switch {
	case verb == "show" && state == "activating":
		return "ActiveState=activating\nInvocationID=1\nJob=43", nil
	case verb == "show":
		return "ActiveState=" + state + "\nInvocationID=\nJob=", nil
	case verb == "stop" && state == "failed" && !h.Disk.Exists(runtimeUnits+unit):
		return "", fmt.Errorf("unit %s not loaded", unit)
	case verb == "stop" && state != "failed":
		h.oneshot = nil
	case verb == "start" && (state == "inactive" || state == "failed"):
		return "", h.launch(unit)
	case verb != "start" && verb != "stop":
		return "", fmt.Errorf("the lab does not simulate systemctl %s of %s", verb, unit)
	}
	return "", nil
}

func (h *Host) oneshotState(unit string) string {
	if h.oneshot == nil || h.oneshot.unit != unit {
		return "inactive"
	}
	return h.oneshot.state
}

func (h *Host) launch(unit string) error {
	text, _ := h.Disk.Read(runtimeUnits + unit)
	command := execStart.FindSubmatch(text)
	if command == nil {
		return fmt.Errorf("unit %s not found", unit)
	}
	words := commandWord.FindAllString(string(command[1]), -1)
	for i, word := range words {
		words[i] = unquoteWord(word)
	}
	run := &oneshot{unit: unit, state: "activating"}
	h.oneshot = run
	// current reports whether nothing has ended this run, and otherwise does nothing.
	current := func(step func()) bool {
		h.mu.Lock()
		defer h.mu.Unlock()
		goesOn := h.oneshot == run && run.state == "activating" && !h.closed
		if goesOn {
			step()
		}
		return goesOn
	}
	end := func(err error) {
		current(func() {
			if run.state = "active"; err != nil {
				run.state = "failed"
				h.record(EventCrash, err.Error())
				h.logExit(unit, err)
			}
		})
	}
	if found := timeoutLine.FindSubmatch(text); found != nil && h.strikes(sim.Hang) {
		seconds, _ := strconv.Atoi(string(found[1]))
		time.AfterFunc(time.Duration(seconds)*time.Second, func() { end(errors.New("the start has timed out")) })
		return nil
	}
	env, err := h.unitEnvironment(text)
	if !slices.Contains(words, "server") || !slices.ContainsFunc(words, func(word string) bool {
		return word == "--cluster-reset" || word == "--cluster-reset=true"
	}) {
		err = fmt.Errorf("the lab does not simulate the command of %s", unit)
	}
	time.AfterFunc(h.site.RebootTime, func() {
		if err == nil && current(func() {}) {
			err = h.reset(words, env)
		}
		// K3s then waits a while for its new member.
		time.AfterFunc(h.site.RebootTime, func() { end(err) })
	})
	return nil
}

func (h *Host) unitEnvironment(unit []byte) (env []byte, _ error) {
	for _, line := range envFileLine.FindAllSubmatch(unit, -1) {
		name, optional := strings.CutPrefix(string(line[1]), "-")
		text, found := h.Disk.Read(name)
		if !found && !optional {
			return nil, fmt.Errorf("%s is missing", name)
		}
		env = append(append(env, text...), '\n')
	}
	return env, nil
}
