package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// onLab runs a test on a cluster that is in sync, and has its baselines.
func onLab(t *testing.T, distribution simulatedDistribution, test func(*testing.T, *schedule)) {
	synctest.Test(t, func(t *testing.T) {
		s := &schedule{t: t, simulation: newSimulation(t, distribution, false)}
		defer s.close()
		s.must(s.apply(s.newLink("first")))
		test(t, s)
	})
}

func (s *schedule) applyWith(l *link, request Request, adapt func(*Reconciler)) (*Result, error) {
	r := s.open(l)
	defer r.Close()
	ctx, cancel := context.WithCancel(s.t.Context())
	defer cancel()
	l.start(cancel)
	if adapt != nil {
		adapt(r)
	}
	return r.Apply(ctx, request)
}

// setByHand gives worker1 a kubelet flag that git and the record know nothing of.
func (s *schedule) setByHand(maxPods int) {
	before, err := s.cluster.Kube.Record(s.t.Context())
	s.must(err)
	s.node("worker1").settings = fmt.Sprintf("kubelet: {extraArgs: {max-pods: %d}}", maxPods)
	s.load()
	s.must(s.apply(s.newLink("hand")))
	s.node("worker1").settings = ""
	s.load()
	s.must(s.cluster.Kube.UpdateRecord(s.t.Context(), func(record *kube.Record) error {
		*record = before
		return nil
	}))
}

func TestARebootLeavesAHandEditAsDrift(t *testing.T) {
	for _, distribution := range campaignDistributions {
		for _, killed := range []bool{false, true} {
			t.Run(fmt.Sprint(distribution().name(), " killed ", killed), func(t *testing.T) {
				onLab(t, distribution(), func(t *testing.T, s *schedule) {
					s.setByHand(7)
					l := s.newLink("reboot")
					if killed {
						l.atDrain = func(string) { l.kill() }
					}
					if _, err := s.applyWith(l, Request{Reboot: []string{"worker1"}}, nil); (err != nil) != killed {
						t.Fatalf("the reboot ends with %v", err)
					}
					if p := s.plan(); !slices.Equal(p.DriftedTargets(), []string{"worker1"}) {
						t.Errorf("the hand edit is no drift: %+v", p.Steps)
					}
				})
			})
		}
	}
}

// proposing stands in for the add-ons.
type proposing []driver.Task

func (p proposing) Propose(context.Context, driver.View) (driver.Proposal, error) {
	return driver.Proposal{Tasks: p}, nil
}

func TestAnActionWithoutARowNeedsAPerson(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		runs := 0
		task := driver.ClusterTask(Step{Action: "defragment", Target: "etcd"})
		task.Run = func(context.Context, driver.Run) error { runs++; return nil }
		adapt := func(r *Reconciler) { r.addOns = proposing{task} }

		_, err := s.applyWith(s.newLink("controller"), Request{Unattended: true}, adapt)
		if !errors.Is(err, ErrNeedsPerson) || runs != 0 {
			t.Errorf("unattended, it ran %d times: %v", runs, err)
		}
		if _, err := s.applyWith(s.newLink("person"), Request{}, adapt); err != nil || runs != 1 {
			t.Errorf("for a person, it ran %d times: %v", runs, err)
		}
	})
}

type panicking struct{ driver.Distribution }

func (panicking) Members(context.Context) ([]driver.Member, error) { panic("hunter2") }

func TestAPanicIsTheRunsError(t *testing.T) {
	explode := func(context.Context, driver.Run) error { panic("hunter2") }
	undone := false
	inCheck, inRun := driver.NodeTask(plan.Configure, "worker1"), driver.NodeTask(plan.Configure, "worker1")
	inCheck.Check, inRun.Run = explode, explode
	inRun.Undo = func(context.Context, driver.Run) driver.Undoing { undone = true; return driver.Untouched() }

	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		for name, adapt := range map[string]func(*Reconciler){
			"a read":  func(r *Reconciler) { r.distribution = panicking{r.distribution} },
			"a check": func(r *Reconciler) { r.addOns = proposing{inCheck} },
			"a step":  func(r *Reconciler) { r.addOns = proposing{inRun} },
		} {
			_, err := s.applyWith(s.newLink(name), Request{}, adapt)
			if _, ok := errors.AsType[*Panic](err); !ok || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("a panic in %s: got %v", name, err)
			}
			lease, err := s.cluster.Kube.Typed.CoordinationV1().Leases(kube.Namespace).
				Get(t.Context(), "gitopsctl", metav1.GetOptions{})
			if err == nil && lease.Spec.HolderIdentity != nil && *lease.Spec.HolderIdentity != "" {
				t.Errorf("after a panic in %s, %s keeps the Lease", name, *lease.Spec.HolderIdentity)
			}
		}
	})
	if !undone {
		t.Error("the step was not undone")
	}
}
