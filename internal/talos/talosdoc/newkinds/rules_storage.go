package newkinds

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/cel"
	"github.com/siderolabs/talos/pkg/machinery/cel/celenv"
)

// newDiskField is the one property that a disk gained.
const newDiskField = "firmware_version"

// LacksDiskField reports whether a message of machinery's says that it does not know what a disk gained.
func LacksDiskField(message string) bool {
	return strings.Contains(message, "undefined field '"+newDiskField+"'")
}

// selection is an expression, and whether it may speak of a volume besides its disk.
type selection struct {
	match    string
	ofVolume bool
}

// selections remembers the verdict on each, since nodes share them and parsing one is slow.
var selections sync.Map

func (s selection) isValid() bool {
	valid, known := selections.Load(s)
	if !known {
		environment := celenv.DiskLocator
		if s.ofVolume {
			environment = celenv.VolumeLocator
		}
		// Another text stands in for the property that machinery lacks.
		_, err := cel.ParseBooleanExpression(strings.ReplaceAll(s.match, newDiskField, "model"), environment())
		valid, _ = selections.LoadOrStore(s, err == nil || s.match == "")
	}
	return valid.(bool)
}

const celHint = `it is written in CEL, such as disk.transport == "nvme"`

func (c *UnattendedInstallConfig) faults() []Fault {
	return faultIf(!selection{match: c.Provisioning.DiskSelector.Match}.isValid(),
		"provisioning.diskSelector.match", "is not a condition on a disk", celHint)
}

func (t TakenDisks) check() []Fault {
	return faultIf(!selection{match: t.VolumeSelector.Match, ofVolume: true}.isValid(),
		"provisioning.volumeSelector.match", "is not a condition on a volume or a disk", celHint)
}

var deviceName = regexp.MustCompile(`^[\w-]*$`)

func checkDeviceName(name string, longest int) []Fault {
	return faultIf(len(name) > longest || !deviceName.MatchString(name), "name",
		fmt.Sprintf("may hold only up to %d letters, digits, dashes and underscores", longest))
}

func (c *RAIDArrayConfig) faults() []Fault {
	return slices.Concat(checkDeviceName(c.Name, 32), c.Provisioning.check())
}

func (c *LVMVolumeGroupConfig) faults() []Fault {
	return slices.Concat(checkDeviceName(c.Name, 63), c.Provisioning.check())
}

func (c *LVMLogicalVolumeConfig) faults() []Fault {
	least, most := c.Provisioning.MinSize, c.Provisioning.MaxSize
	return slices.Concat(checkDeviceName(c.Name, 63),
		faultIf(c.Mirrors != nil && (*c.Mirrors < 1 || c.Type != "raid1" && c.Type != "raid10"),
			"mirrors", "must be 1 or more, and needs the type raid1 or raid10"),
		faultIf(c.Stripes != nil && (*c.Stripes < 2 || c.Type != "raid0" && c.Type != "raid10"),
			"stripes", "must be 2 or more, and needs the type raid0 or raid10"),
		faultIf(most.IsNegative(), "provisioning.maxSize", "is negative"),
		faultIf(!most.IsZero() && !most.IsRelative() && least.Value() > most.Value(),
			"provisioning.minSize", "is above maxSize"))
}

func checkScrub(field string, interval time.Duration) []Fault {
	return faultIf(interval != 0 && interval < 10*time.Second, field, "is below 10s")
}

func (c *FilesystemTrimConfig) faults() []Fault { return notNegative("interval", c.Interval) }

func (c *FilesystemScrubConfig) faults() []Fault { return checkScrub("interval", c.Interval) }

func (u *Upkeep) faults() (faults []Fault) {
	if u.Trim != nil {
		faults = notNegative("trim.interval", u.Trim.Interval)
	}
	if u.Scrub != nil {
		faults = append(faults, checkScrub("scrub.interval", u.Scrub.Interval)...)
	}
	return faults
}
