package talos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
)

// darkTimeout is how long a reset node is given to show up blank. With its static address
// wiped, it may never.
const darkTimeout = 5 * time.Minute

// remove plans the end of a node whose state is absent.
func (p *planner) remove(r *reading) {
	if r.state.Presence != driver.Configured {
		p.removeTraces(r)
		return
	}
	c := &change{node: r.node, seen: r.stored, from: r.live()}
	task := driver.NodeTask(plan.Remove, r.Name)
	task.Summary, task.Reboot = "wipe to maintenance mode, and delete the Node", true
	task.Before, task.Check = r.state.Live, c.check
	task.Run = func(ctx context.Context, run driver.Run) error {
		return r.reset(ctx, run, r.volumesToWipe(constants.StatePartitionLabel))
	}
	task.Losses = []plan.Loss{{
		Kind: plan.LostData, Target: "EPHEMERAL of " + r.Name,
		Why: "all of /var is wiped, with what pods have kept there",
	}}
	p.Add(task)
}

// removeTraces plans the removal of what a dead or wiped machine left in the cluster.
func (p *planner) removeTraces(r *reading) {
	member, isMember := p.member(r.Name)
	object := p.view.Nodes[r.kubeName()]
	if !isMember && object == nil {
		if r.state.Presence == driver.Stranger {
			p.Warn("the machine at %s is not %s (%s), and is left alone", r.Address, r.Name, r.state.Health.Problem)
		}
		return
	}
	p.checkNotRunningElsewhere(r)
	if r.state.Presence == driver.Unreachable {
		p.Warn(
			"%s does not answer, so it is not wiped: it keeps the cluster's secrets, and rejoins if it starts again",
			r.Name)
	}
	task := driver.NodeTask(plan.Remove, r.Name)
	task.Disrupts, task.Drain, task.Snapshot = false, false, isMember
	task.Summary, task.Before = "delete the Node of a machine that is gone", strconv.FormatUint(member.ID, 16)
	if isMember {
		task.Summary = "remove the etcd member and the Node of a machine that is gone"
	}
	task.Check = func(ctx context.Context, _ driver.Run) error {
		if r.observe(ctx).state.Presence == driver.Configured {
			return errors.New("it answers again")
		}
		return nil
	}
	task.Run = func(ctx context.Context, run driver.Run) error {
		if isMember {
			if err := p.removeMember(ctx, run, member); err != nil {
				return err
			}
		}
		return r.deleteNode(ctx, run)
	}
	p.Add(task)
}

// checkNotRunningElsewhere keeps a mistyped address from making a live node look gone.
func (p *planner) checkNotRunningElsewhere(r *reading) {
	member, _ := p.member(r.Name)
	object := p.view.Nodes[r.kubeName()]
	runs := member.Healthy || object != nil && kube.NodeReady(object)
	beingRemoved := p.view.Marks[r.kubeName()].Action == string(plan.Remove)
	if runs && r.state.Presence != driver.Unreachable && !beingRemoved {
		message := fmt.Sprintf("%s still runs, and the machine at %s is another", r.Name, r.address())
		p.forbid(r, "identity", message+": "+r.state.Health.Problem,
			"correct the node's address; if it was wiped a moment ago, wait until its Node is NotReady")
	}
}

// volumesToWipe names those labels, and all of /var. From 1.14 a part of /var may have a partition of its own,
// and naming it does no harm where it has none. Earlier versions refuse those names.
func (r *reading) volumesToWipe(labels ...string) (volumes []*machineapi.ResetPartitionSpec) {
	labels = append(labels, constants.EphemeralPartitionLabel)
	if r.booted.version.Minor >= 14 {
		labels = append(labels, newkinds.SystemVolumes...)
	}
	for _, label := range labels {
		volumes = append(volumes, &machineapi.ResetPartitionSpec{Label: label, Wipe: true})
	}
	return volumes
}

func (n *node) reset(ctx context.Context, run driver.Run, volumes []*machineapi.ResetPartitionSpec) error {
	// Once it is wiped, the machine no longer shows what it was.
	member := n.controlPlane()
	// Leaving needs a working member. A broken one goes by its ID, and before the wipe:
	// until then it votes, and the quorum gate counted on its leaving.
	leaves := !member || n.viewEtcd(ctx).healthy
	if !leaves {
		if err := n.driver.removeMember(ctx, run, driver.Member{Node: n.Name}); err != nil {
			return err
		}
	}
	run.Say("resetting to maintenance mode")
	boot := n.health(ctx, false).Boot
	err := n.writeOnce(ctx, run, writeTimeout, func(ctx context.Context, c *client.Client) error {
		if member && leaves {
			_, _ = c.EtcdForfeitLeadership(ctx, &machineapi.EtcdForfeitLeadershipRequest{})
		}
		// The zero values would wipe the whole disk and power off.
		return failed("reset", c.ResetGeneric(ctx, &machineapi.ResetRequest{
			Graceful: leaves, Reboot: true, SystemPartitionsToWipe: volumes,
		}))
	})
	if err != nil {
		return err
	}
	if err := n.awaitWiped(ctx, run, boot); err != nil {
		return err
	}
	if member {
		if err := n.driver.removeMember(ctx, run, driver.Member{Node: n.Name}); err != nil {
			return err
		}
	}
	return n.deleteNode(ctx, run)
}

func (n *node) awaitWiped(ctx context.Context, run driver.Run, boot string) error {
	timeout, answered := n.driver.cluster.Rollout.NodeTimeout, time.Now()
	dark := min(timeout, darkTimeout)
	return run.Await(ctx, timeout+dark, func(ctx context.Context) (string, error) {
		switch now := n.observe(ctx).state; {
		case now.Presence == driver.Blank:
			return "", nil
		case now.Presence == driver.Configured && boot != "" && now.Health.Boot != "" && now.Health.Boot != boot:
			return "", errors.New("it rebooted without being wiped")
		case now.Presence == driver.Configured:
			answered = time.Now()
		case time.Since(answered) > dark:
			run.Say("it has not come back at its address, so the wipe is not confirmed; look at its console")
			return "", nil
		}
		return n.Name + " to be wiped", nil
	})
}

// removeMember asks the survivors until the node is no member of etcd. A member that has an ID
// is only ever removed by that ID.
func (d *Driver) removeMember(ctx context.Context, run driver.Run, gone driver.Member) error {
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		members, err := d.Members(ctx)
		if err != nil {
			return fmt.Sprintf("etcd (%v)", err), nil
		}
		i := slices.IndexFunc(members, func(m driver.Member) bool {
			return m.ID == gone.ID || gone.ID == 0 && m.Node == gone.Node
		})
		if i < 0 {
			return "", nil
		}
		if members[i].Healthy {
			return "", fmt.Errorf("the etcd member of %s is alive, so it is not removed", gone.Node)
		}
		if survivor := slices.IndexFunc(members, func(m driver.Member) bool { return m.Healthy }); survivor >= 0 {
			n := d.node(members[survivor].Node)
			request := &machineapi.EtcdRemoveMemberByIDRequest{MemberId: members[i].ID}
			err = n.write(ctx, run, writeTimeout, func(ctx context.Context, c *client.Client) error {
				return failed("remove the etcd member", c.EtcdRemoveMemberByID(ctx, request))
			})
		}
		if err != nil && !hasCode(err, codes.NotFound) {
			return fmt.Sprintf("%s to leave etcd (%v)", gone.Node, err), nil
		}
		return gone.Node + " to leave etcd", nil
	})
}

func (n *node) deleteNode(ctx context.Context, run driver.Run) error {
	return driver.Persist(ctx, run, func(ctx context.Context, c *kube.Client) error {
		return c.DeleteNode(ctx, n.kubeName())
	})
}

// checkMembership judges the etcd that the plan's removals and joins leave.
func (p *planner) checkMembership() {
	if len(p.view.Members) == 0 {
		return
	}
	planned := func(action plan.Action, name string) bool {
		return p.Has(func(t driver.Task) bool { return t.Action == action && t.Node == name })
	}
	staying := slices.DeleteFunc(slices.Clone(p.view.Members), func(m driver.Member) bool {
		return planned(plan.Remove, m.Node)
	})
	size := len(staying)
	for _, r := range p.readings {
		if !r.controlPlane() || !planned(plan.Enroll, r.Name) {
			continue
		}
		if !p.Has(func(t driver.Task) bool { return t.Node == r.Name && t.Phase == driver.JoinLate }) {
			size++
		}
		for _, member := range staying {
			if !member.Healthy {
				p.block(r, "dead-member",
					fmt.Sprintf("%s would join etcd beside %s, which is not healthy", r.Name, member.Node),
					"mend that member, or list it with state: absent so that it is removed first")
			}
		}
	}
	p.checkUpgradedMembers(size)
}
