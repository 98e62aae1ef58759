package reconcile

import (
	"fmt"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func TestQuorumProblem(t *testing.T) {
	// Each letter is a member: Up, down or a learner. The step is on the first.
	for _, c := range []struct {
		members        string
		reboot, remove bool
	}{
		{"", false, false},
		{"U", true, false},
		{"UU", true, true},
		{"Ud", false, false},
		{"dU", true, true},
		{"UUU", true, true},
		{"UUd", false, false},
		{"dUU", true, true},
		{"dUd", false, false},
		{"UUdl", false, false},
		{"UUUU", true, true},
		{"UUUd", false, true},
		{"UUUUd", true, true},
		{"UUUdd", false, false},
		{"dUUUd", true, true},
	} {
		var members []driver.Member
		for i, state := range c.members {
			members = append(members,
				driver.Member{Node: fmt.Sprint("cp", i), Healthy: state != 'd', Learner: state == 'l'})
		}
		for action, safe := range map[plan.Action]bool{plan.Reboot: c.reboot, plan.Remove: c.remove} {
			problem := quorumProblem(members, driver.Task{Node: "cp0", Step: plan.Step{Action: action}})
			if (problem == "") != safe {
				t.Errorf("%s with members %q: safe is %t, and the problem is %q", action, c.members, safe, problem)
			}
		}
	}
}

func TestTheLastControlPlaneStays(t *testing.T) {
	cp1, cp2 := driver.Member{Node: "cp1", Healthy: true}, driver.Member{Node: "cp2", Healthy: true}
	// cp1 is removed, and the spec has one more control plane, cp2.
	for name, c := range map[string]struct {
		second  driver.Presence
		members []driver.Member
		blocked bool
	}{
		"cp2 is a member":               {driver.Configured, []driver.Member{cp1, cp2}, false},
		"cp2 has yet to join":           {driver.Blank, []driver.Member{cp1}, true},
		"cp2 was wiped":                 {driver.Blank, []driver.Member{cp1, {Node: "cp2"}}, true},
		"cp2 is a learner":              {driver.Configured, []driver.Member{cp1, {Node: "cp2", Learner: true}}, true},
		"an unlisted member is healthy": {driver.Blank, []driver.Member{cp1, {Node: "cp9", Healthy: true}}, false},
		"an unlisted member is dead":    {driver.Blank, []driver.Member{cp1, {Node: "cp9"}}, true},
		"no etcd, and cp2 answers":      {driver.Configured, nil, false},
		"no etcd, and cp2 does not":     {driver.Unreachable, nil, true},
	} {
		first := &node{Node: clusters.Node{Name: "cp1", Role: clusters.ControlPlane, State: clusters.Absent}}
		second := &node{Node: clusters.Node{Name: "cp2", Role: clusters.ControlPlane, State: clusters.Present}}
		first.live.Presence, second.live.Presence = driver.Configured, c.second
		d := &draft{survey: &survey{
			view:  driver.View{Members: c.members},
			nodes: []*node{first, second}, byName: map[string]*node{"cp1": first, "cp2": second},
		}}
		d.Add(driver.NodeTask(plan.Remove, "cp1"))
		if d.checkLastControlPlane(); d.blockedBy(lastControlPlane) != c.blocked {
			t.Errorf("%s: the blockers are %+v", name, d.Blockers)
		}
	}
}
