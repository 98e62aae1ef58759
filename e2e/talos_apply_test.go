package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// story is a test that starts and ends with the fleet committed and in sync.
type story struct {
	name string
	test func(*testing.T, fleet)
}

// tell runs stories on one lab, in turn. A failed one leaves the lab unfit for the rest.
func (f fleet) tell(t *testing.T, stories ...story) {
	t.Helper()
	for _, s := range stories {
		if !t.Run(s.name, func(t *testing.T) {
			s.test(t, f)
			f.commit(t, s.name)
		}) {
			return
		}
	}
}

func stepTargets(p *plan.Plan) (targets []string) {
	for _, step := range p.Steps {
		targets = append(targets, step.Target)
	}
	return targets
}

func wantNodes(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (f fleet) nodeObject(t testing.TB, name string) *corev1.Node {
	t.Helper()
	node, err := f.cluster.Kube.Typed.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	check(t, err)
	return node
}

func (f fleet) setCordon(t testing.TB, name string, cordoned bool) {
	t.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"unschedulable": %t}}`, cordoned)
	_, err := f.cluster.Kube.Typed.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, patch,
		metav1.PatchOptions{})
	check(t, err)
}

func (f fleet) awaitHealthy(t testing.TB) {
	t.Helper()
	labtest.Eventually(t, "healthy nodes", func() bool {
		return !slices.ContainsFunc(f.plan(t).Nodes, func(n plan.Node) bool {
			return !n.Healthy && n.State == "present"
		})
	})
}

func TestTalosRollout(t *testing.T) {
	t.Parallel()
	newFleet(t, lab.Options{ControlPlanes: 3, Workers: 3}).tell(t,
		story{"a live change takes no node down", testLiveChange},
		story{"a reboot takes one node down at a time", testRollingReboot},
		story{"no reboot while a control plane is down", testControlPlaneDown},
		story{"swapped addresses are refused", testSwappedAddresses},
	)
}

func testLiveChange(t *testing.T, f fleet) {
	f.ok(t, "diff")
	f.inject(t, "cp1", sim.Lead)
	since := f.lab.Events.FromNow()
	f.edit(t, "defaults: {kubelet: {extraArgs: {max-pods: 250}}}")
	diff := f.run(t, "diff").wantCode(t, 1)
	if strings.Count(diff.stdout, "max-pods") != 1 {
		t.Errorf("want the change once from %s", diff)
	}
	planned := f.plan(t)
	wantNodes(t, "order", stepTargets(planned), "cp2", "cp3", "cp1", "worker1", "worker2", "worker3")
	if events := since(); len(events) > 0 {
		t.Fatalf("planning wrote to a node:\n%s", events)
	}

	f.inject(t, "cp2", sim.Lead)
	if id := f.plan(t).ID; id != planned.ID {
		t.Errorf("a new etcd leader changed the plan ID from %s to %s", planned.ID, id)
	}
	f.run(t, "apply", "--yes", "--plan", "0123456789abcdef").wantCode(t, 2).wantText(t, "the plan has changed")
	f.run(t, "apply").wantCode(t, 2).wantText(t, "not confirmed")
	wantNodes(t, "configured by refused applies", since().Nodes(sim.EventConfigure))

	f.ok(t, "apply", "--yes", "--plan", planned.ID)
	order := []string{"cp1", "cp3", "cp2", "worker1", "worker2", "worker3"}
	wantNodes(t, "configured", since().Nodes(sim.EventConfigure), order...)
	wantNodes(t, "kubelets restarted before apply ended", since().Nodes(sim.EventRestart), order...)
	wantNodes(t, "down", since().Nodes(sim.EventDown))
	f.ok(t, "diff")
	f.ok(t, "status").wantText(t, "cp1", "worker3", "v1.12")
}

func testRollingReboot(t *testing.T, f fleet) {
	f.setCordon(t, "worker2", true)
	since := f.lab.Events.FromNow()
	f.edit(t, "defaults: {patches: [{machine: {env: {STAGE: one}}}]}")
	for _, step := range f.plan(t).Steps {
		if !step.Reboot || !step.Drain {
			t.Errorf("the step on %s has no reboot or no drain", step.Target)
		}
	}
	f.apply(t)
	if events := since(); events.Count(sim.EventDown) != 6 || events.MostDown() != 1 ||
		events.Count(sim.EventQuorumLost) > 0 {
		t.Fatalf("want six reboots, one at a time:\n%s", events)
	}
	if f.nodeObject(t, "worker1").Spec.Unschedulable || !f.nodeObject(t, "worker2").Spec.Unschedulable {
		t.Error("want our cordon on worker1 lifted, and another's on worker2 kept")
	}
	f.setCordon(t, "worker2", false)
}

func testControlPlaneDown(t *testing.T, f fleet) {
	f.inject(t, "cp3", sim.PowerOff)
	since := f.lab.Events.FromNow()
	f.edit(t, "controlPlanes: {patches: [{machine: {env: {STAGE: two}}}]}")
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "cp3 cannot be read", "could cost quorum")
	f.run(t, "apply", "--yes", "--allow", "unreachable").wantCode(t, 2).wantText(t, "could cost quorum")
	f.editNode(t, "cp3", "state: paused")
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "could cost quorum")
	f.run(t, "reboot", "lab", "cp1", "--yes").wantCode(t, 2).wantText(t, "could cost quorum")
	if events := since(); len(events) > 0 {
		t.Fatalf("a node was touched:\n%s", events)
	}
	f.discard(t)
	f.inject(t, "cp3", sim.Heal)
	f.awaitHealthy(t)
}

func testSwappedAddresses(t *testing.T, f fleet) {
	since := f.lab.Events.FromNow()
	f.editNode(t, "cp1", "address: "+f.cluster.Machine("worker1").Address)
	f.editNode(t, "worker1", "address: "+f.cluster.Machine("cp1").Address)
	f.run(t, "apply", "--yes", "--allow", "identity,role,hostname", "--skip-gates").wantCode(t, 2).wantText(t,
		"is not cp1: it is worker1")
	f.discard(t)

	f.editNode(t, "worker1", "role: controlplane")
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t, "--allow role")
	f.discard(t)
	wantNodes(t, "configured", since().Nodes(sim.EventConfigure))
}

func TestTalosRecovery(t *testing.T) {
	t.Parallel()
	newFleet(t, lab.Options{ControlPlanes: 3, Workers: 1}).tell(t,
		story{"a broken API server stops the rollout, and is undone", testBrokenAPIServer},
		story{"a killed reboot is finished", testKilledReboot},
		story{"a second apply is refused, and pause stops the first", testLeaseAndPause},
	)
}

func testBrokenAPIServer(t *testing.T, f fleet) {
	since := f.lab.Events.FromNow()
	f.edit(t, "{rollout: {nodeTimeout: 5s}, controlPlanes: {patches: [{cluster: {apiServer: {extraArgs: "+
		"{bogus-flag: x}}}}]}}")
	f.run(t, "apply", "--yes").wantCode(t, 2).wantText(t,
		"timed out after", "kube-apiserver", "is as it was before, and healthy")
	if changed := since().Nodes(sim.EventConfigure); len(changed) != 2 || changed[0] != changed[1] {
		t.Fatalf("want one control plane changed and changed back, got %v", changed)
	}
	f.discard(t)
	f.wantEmptyPlan(t)
}

func testKilledReboot(t *testing.T, f fleet) {
	since := f.lab.Events.FromNow()
	f.editNode(t, "cp1", "patches: [{machine: {env: {KILLED: yes please}}}]")
	f.editNode(t, "worker1", "patches: [{machine: {env: {KILLED: yes please}}}]")
	for _, moment := range []string{sim.EventConfigure, sim.EventDown} {
		applying := f.start(t, "apply", "--yes")
		applying.await(t, moment, func() bool { return since().Count(moment) > 0 })
		applying.Kill()
	}
	f.apply(t)
	wantNodes(t, "rebooted", since().Nodes(sim.EventDown), "cp1", "worker1")
	if node := f.nodeObject(t, "cp1"); node.Spec.Unschedulable || node.Annotations["gitopsctl/step"] != "" {
		t.Errorf("cp1 is still cordoned or marked: %v", node.Annotations)
	}
}

func testLeaseAndPause(t *testing.T, f fleet) {
	since := f.lab.Events.FromNow()
	f.inject(t, "cp2", sim.Hang)
	first := f.start(t, "reboot", "lab", "cp2", "worker1", "--yes")
	first.await(t, "cp2 to go down", func() bool { return since().Count(sim.EventDown) > 0 })
	f.run(t, "reboot", "lab", "cp1", "--yes").wantCode(t, 2).wantText(t, "another run holds")
	f.ok(t, "pause", "lab", "--reason", "looking into cp2")
	f.inject(t, "cp2", sim.Heal)
	first.wait(t).wantCode(t, 2).wantText(t, "looking into cp2")
	f.run(t, "reboot", "lab", "worker1", "--yes").wantCode(t, 2).wantText(t, "paused")
	wantNodes(t, "rebooted while paused", since().Nodes(sim.EventDown), "cp2")

	f.ok(t, "resume", "lab")
	second := f.start(t, "reboot", "lab", "cp3", "worker1", "--yes")
	second.await(t, "cp3 to go down", func() bool { return since().Count(sim.EventDown) > 1 })
	second.signal(t, syscall.SIGTERM)
	second.wait(t).wantCode(t, 2).wantText(t, "stopped on request")
	wantNodes(t, "rebooted", since().Nodes(sim.EventDown), "cp2", "cp3")
	f.wantEmptyPlan(t)
}
