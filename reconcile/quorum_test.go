package reconcile

import (
	"fmt"
	"testing"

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
