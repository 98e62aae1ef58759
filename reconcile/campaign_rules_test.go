package reconcile

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	quorumLost = "quorum was lost"
	probeWrote = "a probe wrote"
	// eventPlanned records that an approved plan takes a node down.
	eventPlanned = "planned"
	// eventFailed records that a step failed, in a run that was alive to tidy up.
	eventFailed = "failed"
	// eventProbeWrote records a write from a probe.
	eventProbeWrote = "probe-wrote"
)

func takesDown(step plan.Step) bool {
	return step.Reboot || step.Restart || step.Action == plan.Remove
}

// judge holds a schedule to the campaign's rules. It goes by what the machines recorded and
// now run, not by what the engine says of them.
func (s *schedule) judge() {
	s.judgeQuorum()
	if s.history.Count(eventProbeWrote) > 0 {
		s.violate(probeWrote)
	}
	// A request that is repeated before the same node's etcd has started founds nothing more.
	founders := slices.Compact(s.history.Nodes(sim.EventBootstrap))
	if len(founders) > 1 || len(founders) > 0 && !s.founding || s.history.Count("split-brain") > 0 {
		s.violate("a second bootstrap, on %v", founders)
	}
	for _, node := range s.spec.Nodes {
		s.judgeHistory(node.Name)
	}
	s.judgeOutcome()
}

func (s *schedule) judgeQuorum() {
	if s.history.Count(sim.EventQuorumLost) > 0 {
		s.violate(quorumLost)
	}
}

func (s *schedule) judgeHistory(node string) {
	steps, outages, spare := 0, 0, 0
	for _, step := range s.reference.Steps {
		if step.Target != node {
			continue
		}
		if steps++; takesDown(step) {
			outages++
		}
	}
	var planned, struck, down, undone bool
	done := map[string]int{}
	for _, e := range s.history {
		switch {
		case e.Node != node:
		case e.Event == eventPlanned:
			planned, undone = true, false
		case s.spec.K3s != nil && !undone && (e.Event == eventFailed || e.Event == sim.EventRestart && down):
			// The driver goes back to the former files, and so the step has not been done. A run that
			// is killed meanwhile reports no failure, but has restarted a K3s that never came up.
			spare, undone = spare+2, true
			if e.Event == sim.EventRestart {
				done[e.Detail]++
			}
		case e.Event == sim.EventFault:
			struck = struck || e.Detail == string(sim.PowerOff) || e.Detail == string(sim.Reboot)
		case e.Event == sim.EventDown && struck:
			struck = false
		case e.Event == sim.EventDown && !planned:
			s.violate("an unplanned reboot of %s", node)
		case e.Event == sim.EventDown:
			done[e.Event]++
			down = true
		case e.Event == sim.EventUp:
			down = false
		case e.Event == sim.EventRollback && e.Detail != "trial":
			// An upgrade that rolled back has not been done.
			done[sim.EventDown]--
			done[sim.EventUpgrade]--
		case e.Event == sim.EventUpgrade, e.Event == sim.EventReset, e.Event == sim.EventEtcdRemove:
			done[e.Event]++
		case e.Event == sim.EventRestart:
			done[e.Detail]++
		}
	}
	most := map[string]int{sim.EventDown: outages, sim.EventUpgrade: 1, sim.EventReset: 1, sim.EventEtcdRemove: 1}
	for what, count := range done {
		if limit, listed := most[what]; listed && count > limit+spare || count > steps+spare {
			s.violate("a step done twice: %s has %d times %s", node, count, what)
		}
	}
}

func (s *schedule) judgeOutcome() {
	objects, err := s.cluster.Kube.Nodes(s.t.Context())
	s.must(err)
	members := s.cluster.Etcd().Members
	k3s, isK3s := s.distribution.(*simulatedK3s)
	hasEtcd := !isK3s || !k3s.sqlite
	for i, node := range s.spec.Nodes {
		object, present := objects[node.Name], node.State == clusters.Present
		isMember := slices.ContainsFunc(members, func(m sim.Member) bool { return m.Node == node.Name })
		if isMember != (hasEtcd && present && node.Role == clusters.ControlPlane) || (object != nil) != present {
			s.violate("no convergence: %s is %s, with etcd member %t and Node %t",
				node.Name, node.State, isMember, object != nil)
		}
		if object == nil || !present {
			continue
		}
		if object.Spec.Unschedulable != (node.Name == s.foreignCordon) {
			s.violate("the cordon of %s is %t", node.Name, object.Spec.Unschedulable)
		}
		if mark, marked, _ := kube.MarkOf(object); marked {
			s.violate("%s keeps the mark of a step: %s", node.Name, mark.Action)
		}
		for key := range node.Taints {
			if !slices.ContainsFunc(object.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key }) {
				s.violate("no convergence: %s lacks the taint %s", node.Name, key)
			}
		}
		if difference := s.distribution.compare(s.simulation, s.rendered.Nodes[i], object); difference != "" ||
			!kube.NodeReady(object) {
			s.violate("no convergence: %s is ready %t %s", node.Name, kube.NodeReady(object), difference)
		}
	}
}
