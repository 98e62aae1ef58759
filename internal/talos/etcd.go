package talos

import (
	"cmp"
	"context"
	"errors"
	"io"
	"path"
	"slices"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/resources/etcd"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

const (
	// etcdTimeout is short, since etcd's calls hang while it has no leader.
	etcdTimeout     = 5 * time.Second
	snapshotTimeout = 30 * time.Minute
	// maxLag is how many raft entries a member may trail by, and still count as caught up.
	maxLag = 5000
)

// etcdStatus returns the local member's status, and why it is not a healthy voter.
func etcdStatus(ctx context.Context, c *client.Client) (*machineapi.EtcdMemberStatus, string, error) {
	// Until etcd runs, its calls hang.
	service, err := readService(ctx, c, "etcd")
	if err != nil || !running(service) {
		return nil, "etcd is not running", err
	}
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	reply, err := c.EtcdStatus(ctx)
	if err != nil || len(reply.GetMessages()) == 0 {
		return nil, "etcd does not answer", nil
	}
	switch status := reply.GetMessages()[0].GetMemberStatus(); {
	case status.GetLeader() == 0:
		return status, "etcd has no leader", nil
	case len(status.GetErrors()) > 0:
		return status, "etcd reports an error or an alarm", nil
	case status.GetIsLearner():
		return status, "etcd is still a learner", nil
	case !service.GetHealth().GetHealthy():
		return status, "etcd is not healthy", nil
	default:
		return status, "", nil
	}
}

// etcdView is what one control plane says of etcd.
type etcdView struct {
	node    *node
	status  *machineapi.EtcdMemberStatus
	healthy bool
	members []*machineapi.EtcdMember
}

func (n *node) viewEtcd(ctx context.Context) etcdView {
	view := etcdView{node: n}
	_ = n.reread(ctx, func(ctx context.Context, c *client.Client) error {
		status, problem, err := etcdStatus(ctx, c)
		view.status, view.healthy = status, err == nil && problem == ""
		if status.GetLeader() == 0 {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
		defer cancel()
		// Otherwise the node asks whichever control plane discovery or Kubernetes names, and fails without those.
		reply, err := c.EtcdMemberList(ctx, &machineapi.EtcdMemberListRequest{QueryLocal: true})
		for _, message := range reply.GetMessages() {
			view.members = message.GetMembers()
		}
		return failed("list etcd's members", err)
	})
	return view
}

// freshest returns the list of members that is furthest along, or the zero view.
func freshest(views []etcdView) (best etcdView) {
	for _, view := range views {
		if len(view.members) > 0 && (best.node == nil || view.status.GetRaftIndex() > best.status.GetRaftIndex()) {
			best = view
		}
	}
	return best
}

// viewMembers asks the control planes. If they do not account for every member, it also asks the machines that the
// spec calls workers, and that have not shown that they are.
func (d *Driver) viewMembers(ctx context.Context) (views []etcdView, best etcdView) {
	ask := func(nodes []*node) {
		views = append(views, parallel.Read(nodes, func(n *node) etcdView { return n.viewEtcd(ctx) })...)
		best = freshest(views)
	}
	asked := d.controlPlanes()
	ask(asked)
	unknown := func(member *machineapi.EtcdMember) bool {
		return nodeOf(member, views) == nil
	}
	if best.node == nil || slices.ContainsFunc(best.members, unknown) {
		ask(slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool {
			return slices.Contains(asked, n) || n.shownRole() == clusters.Worker
		}))
	}
	return views, best
}

// Members implements driver.Distribution. A member that we cannot ask is not healthy.
func (d *Driver) Members(ctx context.Context) ([]driver.Member, error) {
	views, best := d.viewMembers(ctx)
	if best.node == nil {
		return nil, errors.New("etcd answers on no control plane")
	}

	var members []driver.Member
	for _, listed := range best.members {
		member := driver.Member{
			ID: listed.GetId(), Node: cmp.Or(listed.GetHostname(), memberID(listed.GetId())),
			Learner: listed.GetIsLearner(), Leader: listed.GetId() == best.status.GetLeader(),
		}
		if n := nodeOf(listed, views); n != nil {
			member.Node = n.Name
		}
		if i := slices.IndexFunc(views, func(v etcdView) bool { return v.status.GetMemberId() == member.ID }); i >= 0 {
			member.Healthy = views[i].healthy && views[i].status.GetRaftIndex()+maxLag >= best.status.GetRaftIndex()
		}
		members = append(members, member)
	}
	return members, nil
}

// nodeOf returns a member's node, or nil. The name counts first, since a mistyped address shows another node's
// member. The peer URL counts last, and is all there is of a member that never started.
func nodeOf(member *machineapi.EtcdMember, views []etcdView) *node {
	peers := addressesIn(member.GetPeerUrls())
	atPeerURL := func(v etcdView) bool {
		listed := parseAddresses(v.node.Host(), hostOf(v.node.PreviousAddress))
		return v.status == nil && containsAny(append(listed, v.node.rendered.staticAddresses()...), peers)
	}
	for _, matches := range []func(etcdView) bool{
		func(v etcdView) bool { return v.node.answersTo(member.GetHostname()) },
		func(v etcdView) bool { return v.status.GetMemberId() == member.GetId() },
		// The node that replaces a removed one may have its address.
		func(v etcdView) bool { return atPeerURL(v) && v.node.State == clusters.Absent },
		atPeerURL,
	} {
		if i := slices.IndexFunc(views, matches); i >= 0 {
			return views[i].node
		}
	}
	return nil
}

// memberID writes an ID as talosctl does.
func memberID(id uint64) string { return etcd.FormatMemberID(id) }

func (d *Driver) knows(name string) bool {
	return slices.ContainsFunc(d.nodes, func(n *node) bool { return n.Name == name })
}

// holdsEtcdData fails unless it can tell: a node that does not answer is not an empty one.
func (n *node) holdsEtcdData(ctx context.Context) (holds bool, err error) {
	err = n.reread(ctx, func(ctx context.Context, c *client.Client) error {
		service, err := readService(ctx, c, "etcd")
		if holds = running(service); err != nil || holds {
			return err
		}
		// A service that is not loaded yet may have its volume unmounted, and so look empty.
		if service == nil {
			return errors.New("its etcd service is not loaded yet")
		}
		holds, err = folderHas(ctx, c, constants.EtcdDataPath, "member")
		return err
	})
	return holds, err
}

// folderHas takes a folder that does not exist for an empty one.
func folderHas(ctx context.Context, c *client.Client, folder, name string) (bool, error) {
	entries, err := listFolder(ctx, c, folder)
	isIt := func(entry *machineapi.FileInfo) bool { return path.Base(entry.GetName()) == name }
	return slices.ContainsFunc(entries, isIt), err
}

// fromNode is a stream whose errors do not quote the node.
type fromNode struct {
	call   string
	stream io.Reader
}

func (f fromNode) Read(buffer []byte) (int, error) {
	n, err := f.stream.Read(buffer)
	if errors.Is(err, io.EOF) {
		return n, io.EOF
	}
	return n, failed(f.call, err)
}

// Snapshot implements driver.Distribution.
func (d *Driver) Snapshot(ctx context.Context, name string, to io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	c, hangUp, err := d.dial(d.node(name).address(), nil)
	if err != nil {
		return err
	}
	defer hangUp()
	stream, err := c.EtcdSnapshot(ctx, &machineapi.EtcdSnapshotRequest{})
	if err != nil {
		return failed("ask for a snapshot", err)
	}
	defer stream.Close()
	var trailer datastore.TrailerCheck
	if _, err := io.Copy(io.MultiWriter(to, &trailer), fromNode{"receive the snapshot", stream}); err != nil {
		return err
	}
	return trailer.Err()
}
