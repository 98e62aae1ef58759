package talosnode

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// strayMember is the data of a second cluster, which no other machine will ever join.
const strayMember = 1

var errNoLeader = errors.New("etcdserver: no leader")

func (n *Node) etcdHealthy() bool {
	if n.member == 0 {
		return false
	}
	etcd := n.site.Cluster.Etcd()
	member, _ := etcd.Member(n.member)
	return member.Up && !member.Learner && etcd.Leader != 0
}

func (n *Node) leaveEtcd() error {
	if !n.etcdHealthy() {
		return errors.New("failed to leave cluster: etcd is not healthy")
	}
	if err := n.removeMember(n.member); err != nil {
		return err
	}
	n.member, n.boot.noJoin = 0, true
	return nil
}

// removeMember refuses, as etcd does, to leave too few running members for a quorum.
func (n *Node) removeMember(id uint64) error {
	margin := 0
	for _, m := range n.site.Cluster.Etcd().Members {
		if m.ID != id && !m.Learner {
			if margin--; m.Up {
				margin += 2
			}
		}
	}
	if margin <= 0 {
		return errors.New("etcdserver: re-configuration failed due to not enough started members")
	}
	if !n.site.Cluster.RemoveMember(id) {
		return status.Errorf(codes.NotFound, "member %016x not found", id)
	}
	return nil
}

func (machineAPI) Bootstrap(
	ctx context.Context, request *machine.BootstrapRequest,
) (*machine.BootstrapResponse, error) {
	return answer(ctx, func(n *Node) (*machine.BootstrapResponse, error) {
		switch {
		case !n.boot.active.controlPlane():
			return nil, status.Error(codes.FailedPrecondition,
				"bootstrap can only be performed on a control plane node")
		case !n.boot.started:
			return nil, status.Error(codes.FailedPrecondition, "bootstrap is not available yet")
		case n.holdsData():
			return nil, status.Error(codes.AlreadyExists, "etcd data directory is not empty")
		}
		// The service is loaded anew. The request lives only in it, so a reboot forgets it.
		delete(n.boot.services, "etcd")
		n.setService("etcd", false, false)
		n.boot.noJoin, n.boot.etcd.failed = true, false
		if request.RecoverEtcd {
			n.after(n.site.moment(), func() { n.recoverEtcd(request.RecoverSkipHashCheck) })
		} else {
			n.record(sim.EventBootstrap, "")
			n.after(n.site.moment(), n.found)
		}
		return &machine.BootstrapResponse{Messages: []*machine.Bootstrap{{}}}, nil
	})
}

// found, like Talos, has looked at no other machine.
func (n *Node) found() {
	n.site.joining.Lock()
	defer n.site.joining.Unlock()
	switch {
	case n.member != 0:
	case len(n.site.Cluster.Etcd().Members) > 0:
		n.record("split-brain", "")
		n.member = strayMember
	default:
		n.site.secrets.clear()
		n.member = n.site.Cluster.AddMember(n.name, n.host(), false)
	}
}

// askEtcd answers once the local member has had a quorum since its start. Until then the call hangs.
func askEtcd[Reply any](
	ctx context.Context, what string, ask func(*Node, sim.EtcdState) (*Reply, error),
) (*Reply, error) {
	return answer(ctx, func(n *Node) (*Reply, error) {
		if n.boot.active == nil || !n.boot.active.controlPlane() {
			return nil, status.Errorf(codes.Unimplemented, "%s is only available on control plane nodes", what)
		}
		etcd := n.site.Cluster.Etcd()
		if !n.boot.services["etcd"].running || n.member == 0 || !n.servesClients(etcd) {
			return nil, errHang
		}
		if member, _ := etcd.Member(n.member); !member.Up {
			etcd.Leader = 0
		}
		return ask(n, etcd)
	})
}

func (machineAPI) EtcdMemberList(
	ctx context.Context, request *machine.EtcdMemberListRequest,
) (*machine.EtcdMemberListResponse, error) {
	return askEtcd(ctx, "member list", func(n *Node, etcd sim.EtcdState) (*machine.EtcdMemberListResponse, error) {
		if !request.QueryLocal && !n.findsControlPlanes() {
			return nil, errHang
		}
		if etcd.Leader == 0 {
			return nil, errNoLeader
		}
		list := &machine.EtcdMembers{}
		for _, m := range etcd.Members {
			listed := &machine.EtcdMember{
				Id: m.ID, IsLearner: m.Learner, PeerUrls: []string{"https://" + m.Host + ":2380"},
			}
			if m.Started() {
				listed.Hostname, listed.ClientUrls = m.Node, []string{"https://" + m.ClientHost + ":2379"}
			}
			list.LegacyMembers, list.Members = append(list.LegacyMembers, listed.Hostname), append(list.Members, listed)
		}
		return &machine.EtcdMemberListResponse{Messages: []*machine.EtcdMembers{list}}, nil
	})
}

// findsControlPlanes reports whether the machine knows an address with etcd on it: from discovery, from the
// Kubernetes API, or as the cluster's endpoint.
func (n *Node) findsControlPlanes() bool {
	settings, cluster := n.boot.active.Cluster(), n.site.Cluster
	endpoint := settings.Endpoint().Hostname()
	return settings.Discovery().Enabled() || len(cluster.Serving()) > 0 || endpoint == cluster.VIP ||
		slices.ContainsFunc(cluster.Etcd().Members, func(m sim.Member) bool { return m.Up && m.Host == endpoint })
}

func (machineAPI) EtcdStatus(ctx context.Context, _ *emptypb.Empty) (*machine.EtcdStatusResponse, error) {
	return askEtcd(ctx, "etcd status", func(n *Node, etcd sim.EtcdState) (*machine.EtcdStatusResponse, error) {
		member, _ := etcd.Member(n.member)
		local := &machine.EtcdMemberStatus{
			MemberId: n.member, Leader: etcd.Leader, IsLearner: member.Learner,
			ProtocolVersion: n.etcdVersion(), StorageVersion: n.site.storage.version(),
			RaftTerm: etcd.Term, RaftIndex: 1000, RaftAppliedIndex: 1000, DbSize: 4 << 20, DbSizeInUse: 2 << 20,
		}
		if etcd.Leader == 0 {
			local.Errors = append(local.Errors, errNoLeader.Error())
		}
		if n.faults[sim.EtcdAlarm] {
			local.Errors = append(local.Errors, fmt.Sprintf("memberID:%d alarm:NOSPACE", n.member))
		}
		return &machine.EtcdStatusResponse{Messages: []*machine.EtcdStatus{{MemberStatus: local}}}, nil
	})
}

func (machineAPI) EtcdAlarmList(ctx context.Context, _ *emptypb.Empty) (*machine.EtcdAlarmListResponse, error) {
	return askEtcd(ctx, "etcd alarm list", func(n *Node, etcd sim.EtcdState) (*machine.EtcdAlarmListResponse, error) {
		if etcd.Leader == 0 {
			return nil, errNoLeader
		}
		alarms := &machine.EtcdAlarm{}
		if n.faults[sim.EtcdAlarm] {
			alarms.MemberAlarms = []*machine.EtcdMemberAlarm{
				{MemberId: n.member, Alarm: machine.EtcdMemberAlarm_NOSPACE},
			}
		}
		return &machine.EtcdAlarmListResponse{Messages: []*machine.EtcdAlarm{alarms}}, nil
	})
}

func (machineAPI) EtcdForfeitLeadership(
	ctx context.Context, _ *machine.EtcdForfeitLeadershipRequest,
) (*machine.EtcdForfeitLeadershipResponse, error) {
	return askEtcd(ctx, "etcd forfeit leadership",
		func(n *Node, etcd sim.EtcdState) (*machine.EtcdForfeitLeadershipResponse, error) {
			if len(etcd.Members) == 1 {
				return nil, errors.New("cannot forfeit leadership, only one member")
			}
			reply := &machine.EtcdForfeitLeadership{}
			for _, m := range etcd.Members {
				if etcd.Leader == n.member && m.ID != n.member && n.site.Cluster.MoveLeader(m.ID) {
					n.record("etcd-forfeit", m.Node)
					reply.Member = m.Node
					break
				}
			}
			return &machine.EtcdForfeitLeadershipResponse{Messages: []*machine.EtcdForfeitLeadership{reply}}, nil
		})
}

func (machineAPI) EtcdLeaveCluster(
	ctx context.Context, _ *machine.EtcdLeaveClusterRequest,
) (*machine.EtcdLeaveClusterResponse, error) {
	return askEtcd(ctx, "etcd leave", func(n *Node, _ sim.EtcdState) (*machine.EtcdLeaveClusterResponse, error) {
		return &machine.EtcdLeaveClusterResponse{Messages: []*machine.EtcdLeaveCluster{{}}}, n.leaveEtcd()
	})
}

func (machineAPI) EtcdRemoveMemberByID(
	ctx context.Context, request *machine.EtcdRemoveMemberByIDRequest,
) (*machine.EtcdRemoveMemberByIDResponse, error) {
	return askEtcd(ctx, "etcd remove member",
		func(n *Node, etcd sim.EtcdState) (*machine.EtcdRemoveMemberByIDResponse, error) {
			if etcd.Leader == 0 {
				return nil, errNoLeader
			}
			return &machine.EtcdRemoveMemberByIDResponse{Messages: []*machine.EtcdRemoveMemberByID{{}}},
				n.removeMember(request.MemberId)
		})
}

func (machineAPI) EtcdSnapshot(_ *machine.EtcdSnapshotRequest, stream grpc.ServerStreamingServer[common.Data]) error {
	site, err := askEtcd(stream.Context(), "etcd snapshot", func(n *Node, _ sim.EtcdState) (*Site, error) {
		n.record(sim.EventSnapshot, "")
		return n.site, nil
	})
	if err != nil {
		return err
	}
	snapshot, err := site.snapshot(stream.Context())
	if err != nil {
		return err
	}
	return sendBytes(stream, snapshot)
}
