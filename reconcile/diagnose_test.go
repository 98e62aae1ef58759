package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// failure applies the spec, and returns the first report with its text.
func (s *schedule) failure(request Request) (Failure, string) {
	s.t.Helper()
	result, err := s.applyWith(s.newLink("failing"), request, nil)
	if err == nil || result == nil || len(result.Failures) == 0 {
		s.t.Fatalf("want a report, got %v", err)
	}
	return result.Failures[0], report.FailuresText(result.Failures[:1])
}

func commands(f Failure) (all []string) {
	for _, next := range f.Next {
		if next.Command != "" {
			all = append(all, next.Command)
		}
	}
	return all
}

// pushed adds the spec as it is now to a branch, and returns the controller's request for that commit.
func (s *schedule) pushed(branch *line, hash string) Request {
	time.Sleep(time.Second)
	*branch = append(*branch, &commit{hash: hash, made: time.Now(), tree: s.tree()})
	return Request{Revision: hash, History: *branch, Unattended: true}
}

func TestAFailureNamesItsComponentAndItsChange(t *testing.T) {
	const planted = "bogus-8c1f0d92b7e6"
	for _, c := range []struct {
		distribution     simulatedDistribution
		layer, component string
	}{
		{&simulatedTalos{}, "workers: {kubelet: {extraArgs: %s}}", "kubelet"},
		{&simulatedTalos{}, "controlPlanes: {patches: [{cluster: {apiServer: {extraArgs: %s}}}]}", "kube-apiserver"},
		{&simulatedK3s{}, "workers: {kubelet: {extraArgs: %s}}", "k3s"},
	} {
		t.Run(c.distribution.name()+" "+c.component, func(t *testing.T) {
			onLab(t, c.distribution, func(t *testing.T, s *schedule) {
				var branch line
				s.files = map[string]string{"vars.yaml": "colour: " + planted + "\n"}
				s.commitLayer("secretVars: vars.yaml")
				_, err := s.unattended(s.pushed(&branch, "good"))
				s.must(err)
				s.commitLayer(fmt.Sprintf(c.layer, `{feature-gates: "${{ secrets.colour }}", v: 2}`))
				s.pushed(&branch, "bad")

				f, text := s.failure(s.pushed(&branch, "for another cluster"))
				if f.Stage != plan.StageSettle || len(f.Unwell) == 0 || f.Unwell[0].Name != c.component ||
					f.Unwell[0].Node != f.Target || !strings.Contains(fmt.Sprint(f.Unwell[0].Log), "[redacted]") {
					t.Errorf("want the masked log of %s:\n%s", c.component, text)
				}
				if len(f.Suspects) != 1 || f.Evidence != plan.NamedInLog {
					t.Errorf("want the one flag that the log names:\n%s", text)
				}
				if f.Aftermath != (Aftermath{Fate: Undone, Healthy: true}) ||
					!slices.Equal(commands(f), []string{"git revert bad"}) {
					t.Errorf("want it undone, and the commit to revert:\n%s", text)
				}
				if whole, _ := json.Marshal(f); strings.Contains(string(whole), planted) {
					t.Errorf("the report holds the secret: %s", whole)
				}
			})
		})
	}
}

func TestAFailureThatIsNotTheChangesBlamesNone(t *testing.T) {
	const flag = "workers: {kubelet: {extraArgs: {max-pods: 99}}}"
	for name, c := range map[string]struct {
		prepare  func(*schedule) Request
		stage    plan.Stage
		says     string
		commands []string
	}{
		"a sick node at the gates": {
			prepare: func(s *schedule) Request {
				s.commitLayer(flag)
				s.inject("cp2", sim.NoKubelet)
				time.Sleep(10 * time.Second)
				return Request{Revision: "1", Unattended: true}
			},
			stage: plan.StageGates, says: "kubelet on cp2", commands: []string{"gitopsctl logs lab cp2"},
		},
		"a budget in a drain": {
			prepare: func(s *schedule) Request {
				budgets := s.cluster.Kube.Typed.PolicyV1().PodDisruptionBudgets("default")
				budget, err := budgets.Get(s.t.Context(), "app", metav1.GetOptions{})
				s.must(err)
				budget.Spec.MaxUnavailable = new(intstr.FromInt32(0))
				budget.Status = policyv1.PodDisruptionBudgetStatus{}
				_, err = budgets.Update(s.t.Context(), budget, metav1.UpdateOptions{})
				s.must(err)
				s.startPod("guarded", "worker1", func(pod *corev1.Pod) {
					controlled(corev1.VolumeSource{})(pod)
					pod.Labels = budget.Spec.Selector.MatchLabels
				})
				time.Sleep(5 * time.Second)
				return Request{Reboot: []string{"worker1"}}
			},
			stage: plan.StageDrain, says: "was not changed, and is healthy",
			commands: []string{"gitopsctl reboot lab worker1"},
		},
		"a node that does not come back": {
			prepare: func(s *schedule) Request {
				s.inject("cp2", sim.Hang)
				return Request{Reboot: []string{"cp2"}}
			},
			stage: plan.StageSettle, says: "Look at the console of cp2", commands: []string{"gitopsctl reboot lab cp2"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
				f, text := s.failure(c.prepare(s))
				if f.Stage != c.stage || len(f.Suspects) > 0 || !strings.Contains(text, c.says) ||
					!slices.Equal(commands(f), c.commands) || strings.Contains(text, "revert") {
					t.Errorf("in the stage %s:\n%s", f.Stage, text)
				}
			})
		})
	}
}

// merged is a branch whose last commit is a merge.
type merged struct{ line }

func (m merged) Parents(hash string) []string {
	if head, _ := m.Head(); hash == head {
		return append(m.line.Parents(hash), "its other parent")
	}
	return m.line.Parents(hash)
}

func TestTheWayToTakeAChangeBack(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		want := func(request Request, text string, all ...string) {
			t.Helper()
			if f, got := s.failure(request); !strings.Contains(got, text) || !slices.Equal(commands(f), all) {
				t.Errorf("want %q and %q:\n%s", text, all, got)
			}
		}
		var branch line
		_, err := s.unattended(s.pushed(&branch, "good"))
		s.must(err)

		s.commitLayer("workers: {kubelet: {extraArgs: {bogus: 1}}}")
		want(Request{}, "Fix the change in the spec", "gitopsctl apply lab")
		request := s.pushed(&branch, "first")
		request.History = merged{branch}
		want(request, "Push a fix", "git revert -m 1 first")

		s.commitLayer("workers: {kubelet: {extraArgs: {max-pods: 99}}}")
		want(s.pushed(&branch, "second"), "one of the commits second, first")
		want(Request{Revision: "head", PullRequest: "o/r#1", By: plan.Starter{Via: plan.ViaComment}}, "Do not merge it")
	})
}

func TestEachStepOfAFailedBatchHasItsReport(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.commitLayer("rollout: {workerConcurrency: 2}")
		refused := driver.NodeTask(plan.Configure, "worker1")
		refused.Check = func(context.Context, driver.Run) error { return errors.New("it has changed") }
		broken := driver.NodeTask(plan.Configure, "worker2")
		broken.Run = func(context.Context, driver.Run) error { return errors.New("it broke") }
		result, _ := s.applyWith(s.newLink("failing"), Request{}, func(r *Reconciler) {
			r.addOns = proposing{refused, broken}
		})
		text := report.FailuresText(result.Failures)
		if len(result.Failures) != 2 || result.Failures[0].Target != "worker2" ||
			!strings.Contains(text, "Could not start to configure worker1") ||
			!strings.Contains(text, "it has changed") {
			t.Errorf("the run ends with %s\nand reports\n%s", result.Error, text)
		}
	})
}

func TestAKillDoesNotVouchForAHandEdit(t *testing.T) {
	for _, stage := range []plan.Stage{plan.StageChange, plan.StageSettle} {
		onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
			s.setByHand(7654321)
			l := s.newLink("killed")
			_, _ = s.applyWith(l, Request{Watch: func(_ *Plan, run Run) {
				if run.Steps[0].Stage == stage {
					l.kill()
				}
			}}, nil)
			step := s.plan().Steps[0]
			if !strings.Contains(fmt.Sprint(step.Changes), "7654321") || !step.Drift && !step.Unvouched {
				t.Errorf("after a kill in %s, a comment would show %+v", stage, step)
			}
		})
	}
}
