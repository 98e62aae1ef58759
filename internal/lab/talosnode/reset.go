package talosnode

import (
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
	if wipes(constants.StatePartitionLabel) {
		n.stored = nil
	}
	if wipes(etcdVolume) {
		n.member = 0
	}
	if wipes(kubeletVolume) {
		n.signed = false
	}
	if request.Reboot && !wholeDisk {
		n.cycle()
	}
}
