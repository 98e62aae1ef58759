package talosnode

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// machineAPI answers for whichever machine a call's context names.
type machineAPI struct {
	machine.UnimplementedMachineServiceServer
}

// call is a request that one boot of a machine has admitted.
type call struct {
	node  *Node
	boot  *boot
	roles role.Set
}

type callKey struct{}

func callOf(ctx context.Context) call {
	return ctx.Value(callKey{}).(call)
}

var (
	errNotAuthorized = status.Error(codes.PermissionDenied, "not authorized")
	errUnreachable   = status.Error(codes.Unavailable, "connection error: connection refused")
	// errHang makes answer wait, and ask again when something has changed.
	errHang = errors.New("not yet")
)

// answer runs a handler under the machine's lock.
func answer[Reply any](ctx context.Context, handle func(*Node) (Reply, error)) (reply Reply, err error) {
	c := callOf(ctx)
	for {
		changed := c.node.site.Cluster.Changed()
		err = errUnreachable
		c.node.mu.Lock()
		if c.node.boot == c.boot {
			reply, err = handle(c.node)
		}
		c.node.mu.Unlock()
		if !errors.Is(err, errHang) {
			return reply, err
		}
		select {
		case <-changed:
		case <-c.boot.ctx.Done():
		case <-ctx.Done():
			return reply, status.FromContextError(ctx.Err()).Err()
		}
	}
}

var (
	readerMethods = []string{
		"Version", "ServiceList", "List", "EtcdMemberList", "EtcdStatus", "EtcdAlarmList", "Get", "Watch",
		"Logs", "LogsContainers", "Containers",
	}
	operatorMethods    = []string{"Reboot", "ImagePull", "Pull", "EtcdSnapshot"}
	backupMethods      = []string{"EtcdSnapshot", "EtcdMemberList", "EtcdStatus", "EtcdAlarmList"}
	maintenanceMethods = []string{"ApplyConfiguration", "Version"}
	writeMethods       = []string{
		"ApplyConfiguration", "Reboot", "Upgrade", "Reset", "Bootstrap",
		"EtcdForfeitLeadership", "EtcdLeaveCluster", "EtcdRemoveMemberByID",
		"EtcdDowngradeEnable", "EtcdDowngradeCancel", "EtcdRecover", "MetaWrite", "MetaDelete",
	}
)

// serve is the way of every call into a machine, from a socket or not.
func (n *Node) serve(ctx context.Context, fullMethod string, roles role.Set, handle func(context.Context) error) error {
	n.mu.Lock()
	b, slow := n.boot, n.faults[sim.Slow]
	err := n.admit(fullMethod, roles)
	n.mu.Unlock()
	if err != nil {
		return err
	}
	if slow {
		time.Sleep(50 * time.Millisecond)
	}
	err = handle(context.WithValue(ctx, callKey{}, call{node: n, boot: b, roles: roles}))
	if slices.Contains(writeMethods, path.Base(fullMethod)) {
		n.change(func() {
			if err == nil && n.strikes(sim.LoseReply) {
				err = status.Error(codes.Unavailable, "error reading from server: EOF")
			}
		})
	}
	return err
}

func (n *Node) admit(fullMethod string, roles role.Set) error {
	method, isResource := path.Base(fullMethod), strings.HasPrefix(fullMethod, "/cosi.")
	switch {
	case n.boot == nil || !n.online():
		return errUnreachable
	case isResource && !slices.Contains(readerMethods, method):
		return status.Error(codes.PermissionDenied, "write access is not allowed")
	case n.boot.active == nil && (isResource || slices.Contains(maintenanceMethods, method)):
		return nil
	// From 1.13 maintenance mode has the usual server, and takes each client for a reader.
	case n.boot.active == nil && n.image.minor < 13:
		return status.Errorf(codes.Unimplemented, "method %s not implemented", method)
	case roles.Includes(role.Admin),
		roles.Includes(role.Operator) && slices.Contains(operatorMethods, method),
		roles.Includes(role.EtcdBackup) && slices.Contains(backupMethods, method),
		roles.IncludesAny(role.MakeSet(role.Operator, role.Reader)) && slices.Contains(readerMethods, method):
		return nil
	default:
		return errNotAuthorized
	}
}
