package newkinds

import (
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config/types/block"
	"github.com/siderolabs/talos/pkg/machinery/config/types/meta"
)

// SystemVolumes are the names that a VolumeConfig gained. Each is a directory of EPHEMERAL, unless it is provisioned.
var SystemVolumes = []string{"ETCD", "CRI", "KUBELET", "LOG"}

// FilesystemTrimConfig trims the filesystems.
type FilesystemTrimConfig struct {
	meta.Meta `yaml:",inline"`
	Interval  time.Duration `yaml:"interval,omitempty"`
}

// FilesystemScrubConfig scrubs the filesystems.
type FilesystemScrubConfig FilesystemTrimConfig

// TakenDisks are the disks or volumes that a document makes its own.
type TakenDisks struct {
	VolumeSelector Selector `yaml:"volumeSelector,omitempty"`
}

// LVMVolumeGroupConfig is a volume group.
type LVMVolumeGroupConfig struct {
	Named        `yaml:",inline"`
	Provisioning TakenDisks `yaml:"provisioning"`
}

// LVMLogicalVolumeConfig is a volume of a volume group.
type LVMLogicalVolumeConfig struct {
	Named        `yaml:",inline"`
	Type         string  `yaml:"type,omitempty" enum:"linear raid0 raid1 raid10"`
	Mirrors      *uint32 `yaml:"mirrors,omitempty"`
	Stripes      *uint32 `yaml:"stripes,omitempty"`
	Provisioning struct {
		VolumeGroup string         `yaml:"volumeGroup" check:"required"`
		MinSize     block.ByteSize `yaml:"minSize,omitempty"`
		MaxSize     block.Size     `yaml:"maxSize,omitempty" check:"required"`
	} `yaml:"provisioning"`
}

// RAIDArrayConfig is a software RAID.
type RAIDArrayConfig struct {
	Named        `yaml:",inline"`
	Level        string     `yaml:"level,omitempty"    enum:"raid1"`
	Metadata     string     `yaml:"metadata,omitempty" enum:"1.0 1.2"`
	Provisioning TakenDisks `yaml:"provisioning"`
}

type schedule struct {
	Enabled  *bool         `yaml:"enabled,omitempty"`
	Interval time.Duration `yaml:"interval,omitempty"`
}

// Upkeep is what the volumes with a filesystem gained.
type Upkeep struct {
	Trim  *schedule `yaml:"trim,omitempty"`
	Scrub *schedule `yaml:"scrub,omitempty"`
}

// Discards is what the volumes that can be encrypted gained.
type Discards struct {
	Encryption struct {
		AllowDiscards *bool `yaml:"allowDiscards,omitempty"`
	} `yaml:"encryption,omitempty"`
}

// GainedByUserVolume is what the volumes that Talos formats gained.
type GainedByUserVolume struct {
	Filesystem struct {
		XFS *struct {
			MinAllocationGroupSize block.ByteSize `yaml:"minAllocationGroupSize,omitempty"`
		} `yaml:"xfs,omitempty"`
	} `yaml:"filesystem,omitempty"`
	Discards `yaml:",inline"`
	Upkeep   `yaml:",inline"`
}

type gainedByVolume struct {
	GainedByUserVolume `yaml:",inline"`
	Mount              struct {
		DisableAccessTime *bool `yaml:"disableAccessTime,omitempty"`
	} `yaml:"mount,omitempty"`
}
