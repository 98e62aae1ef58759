package talosnode

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// The system volumes whose content the lab knows.
const (
	etcdVolume    = "ETCD"
	kubeletVolume = "KUBELET"
)

func (machineAPI) Reset(ctx context.Context, request *machine.ResetRequest) (*machine.ResetResponse, error) {
	return answer(ctx, func(n *Node) (*machine.ResetResponse, error) {
		if err := n.checkLabels(request.SystemPartitionsToWipe); err != nil {
			return nil, err
		}
		n.record(sim.EventReset, fmt.Sprintf("graceful=%t", request.Graceful))
		n.sequence(runtime.MachineStageResetting, request.Graceful, func() { n.reset(request) })
		return &machine.ResetResponse{Messages: []*machine.Reset{{ActorId: uuid.NewString()}}}, nil
	})
}

// checkLabels refuses a volume that is only a folder in EPHEMERAL. From 1.14 it may be named beside that.
func (n *Node) checkLabels(partitions []*machine.ResetPartitionSpec) error {
	withEphemeral := slices.ContainsFunc(partitions, func(p *machine.ResetPartitionSpec) bool {
		return p.Label == constants.EphemeralPartitionLabel && p.Wipe
	})
	for _, p := range partitions {
		switch p.Label {
		case constants.StatePartitionLabel, constants.EphemeralPartitionLabel, constants.MetaPartitionLabel:
		default:
			if !slices.Contains(movableVolumes, p.Label) {
				return fmt.Errorf("volume %q does not exist", p.Label)
			}
			if n.image.minor < 14 || !withEphemeral && !slices.Contains(n.dedicated, p.Label) {
				return fmt.Errorf("volume %q has no partition to wipe", p.Label)
			}
		}
	}
	return nil
}

// reset with a zero request leaves a dead member in etcd, and a machine with nothing to boot.
func (n *Node) reset(request *machine.ResetRequest) {
	if request.Graceful && n.boot.active.controlPlane() {
		if err := n.leaveEtcd(); err != nil {
			n.record("reset-failed", err.Error())
			n.cycle()
			return
		}
	}
	wholeDisk := len(request.SystemPartitionsToWipe) == 0
	wipes := func(label string) bool {
		if (label == etcdVolume || label == kubeletVolume) && !slices.Contains(n.dedicated, label) {
			label = constants.EphemeralPartitionLabel
		}
		named := func(p *machine.ResetPartitionSpec) bool { return p.Label == label && p.Wipe }
		return wholeDisk || slices.ContainsFunc(request.SystemPartitionsToWipe, named)
	}
	n.goDown()
	if n.wipe(wipes) {
		go func() { _ = n.site.Cluster.EraseData(context.Background(), n.machine) }()
	}
	if request.Reboot && !wholeDisk {
		n.cycle()
	}
}

// wipe empties the chosen volumes of a machine that is down. It reports whether the cluster's data has gone with them.
func (n *Node) wipe(chosen func(label string) bool) (lastCopy bool) {
	if chosen(constants.StatePartitionLabel) {
		n.stored = nil
	}
	if chosen(constants.MetaPartitionLabel) {
		clear(n.meta)
	}
	if chosen(constants.EphemeralPartitionLabel) {
		n.upload = nil
	}
	if chosen(kubeletVolume) {
		n.signed = false
	}
	if chosen(etcdVolume) {
		lastCopy = n.site.loseCopy(n.member)
		n.member, n.halfWritten, n.brokenVar = 0, nil, false
	}
	return lastCopy
}

// replace boots a new machine in this one's place, from the stock image of the same version.
func (n *Node) replace() (lastCopy bool) {
	n.cancelBoot()
	n.goDown()
	lastCopy = n.wipe(func(string) bool { return true })
	clear(n.faults)
	clear(n.filesystems)
	clear(n.headers)
	n.name, n.systemDisk, n.trustedSigner, n.lastActive = n.machine, "", "", nil
	n.drives, n.authorities = drives{}, authorities{}
	booted, err := parseImage(stockInstaller + n.image.version)
	must(err)
	booted.platform = cmp.Or(n.hardware.Platform, booted.platform)
	n.image, n.installed, n.fallback = booted, booted, image{}
	n.comeUp()
	return lastCopy
}
