package reconcile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// risksQuorum reports whether the task may take an etcd member away. A network trial may.
func risksQuorum(task driver.Task) bool {
	return task.Role == string(clusters.ControlPlane) && task.Phase != driver.Create &&
		(task.Disrupts || task.Trial || task.Action == plan.Remove)
}

func voters(members []driver.Member) []driver.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m driver.Member) bool { return m.Learner })
}

// quorumProblem says why etcd cannot spare the task's node, or "" if it can.
func quorumProblem(members []driver.Member, task driver.Task) string {
	members = voters(members)
	if len(members) == 0 {
		return "etcd's members cannot be read"
	}
	var down []string
	others, size := 0, len(members)
	for _, member := range members {
		switch {
		case member.Node == task.Node && task.Action == plan.Remove:
			size--
		case member.Node == task.Node:
		case member.Healthy:
			others++
		default:
			down = append(down, member.Node)
		}
	}
	// With one or two members any reboot is an outage. The plan says so instead of forbidding it.
	if others > size/2 || len(down) == 0 && others > 0 || others+len(down) == 0 && task.Action != plan.Remove {
		return ""
	}
	if len(down) == 0 {
		return task.Node + " is etcd's last member"
	}
	return fmt.Sprintf("etcd needs %d of %d members, and without %s it has %d (not healthy: %s)",
		size/2+1, size, task.Node, others, strings.Join(down, ", "))
}

// checkQuorum plays the plan through, assuming that each step leaves its node healthy.
func (d *draft) checkQuorum() {
	members := voters(d.view.Members)
	if len(members) == 0 && (d.request.SkipGates || d.view.Founding) {
		return
	}
	for _, task := range d.tasks {
		if task.Role != string(clusters.ControlPlane) {
			continue
		}
		if risksQuorum(task) {
			if problem := quorumProblem(members, task); problem != "" {
				d.block(plan.Blocker{
					Name: allowQuorum, Target: task.Node,
					Message: fmt.Sprintf("the step on %s could cost quorum: %s", task.Node, problem),
					Hint:    "mend the other control planes first, or remove a dead one with state: absent",
				})
				return
			}
		}
		d.checkOutage(task, len(members))
		if len(members) == 0 {
			continue
		}
		members = slices.DeleteFunc(members, func(m driver.Member) bool { return m.Node == task.Node })
		if task.Action != plan.Remove {
			members = append(members, driver.Member{Node: task.Node, Healthy: true})
		}
	}
}

func (d *draft) checkOutage(task driver.Task, members int) {
	switch {
	case !task.Disrupts || task.Action == plan.Remove:
	case members == 1:
		d.warn("%s is the only control plane: the Kubernetes API has an outage while it restarts", task.Node)
	case members == 2:
		d.warn("etcd has two members: it has no quorum, and the Kubernetes API has an outage, while either restarts")
		d.needPerson("it restarts one of only two control planes")
	}
}
