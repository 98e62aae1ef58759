package reconcile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/fakekube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// runsElsewhere reads the history as another machine does, which has none of this one's files.
func (s *schedule) runsElsewhere(known ...Run) Runs {
	s.t.Helper()
	r := s.open(s.newLink("history"))
	defer r.Close()
	r.options.StateDir = s.t.TempDir()
	runs, err := r.Runs(s.t.Context(), known...)
	s.must(err)
	return runs
}

// wantRuns compares runs, newest first, as "WHO RESULT DONE/STEPS". It leaves out those that set the lab up.
func (s *schedule) wantRuns(runs Runs, want ...string) {
	s.t.Helper()
	var got []string
	for _, run := range runs.List {
		if run.By.Who != "" {
			got = append(got, fmt.Sprintf("%s %s %d/%d", run.By.Who, run.Result, run.Count(Done), len(run.Steps)))
		}
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the history has %q, want %q", got, want)
	}
}

// applySteps runs a plan with one step for each function, each of which takes a second.
func (s *schedule) applySteps(l *link, request Request, steps ...func(driver.Run) error) (*Result, error) {
	var tasks proposing
	for i, step := range steps {
		task := driver.ClusterTask(Step{Action: plan.Apply, Target: fmt.Sprint("part", i)})
		task.Run = func(ctx context.Context, run driver.Run) error {
			time.Sleep(time.Second)
			return errors.Join(step(run), ctx.Err())
		}
		tasks = append(tasks, task)
	}
	request.By = Starter{Via: plan.ViaTerminal, Who: l.name}
	return s.applyWith(l, request, func(r *Reconciler) { r.addOns = tasks })
}

func succeeds(driver.Run) error { return nil }

func TestTheHistoryHasEachRunWithItsStarterCommitAndReport(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		// An apply without steps is no run.
		_, err := s.applySteps(s.newLink("idle"), Request{})
		s.must(err)
		s.wantRuns(s.runsElsewhere())
		commit := Commit{Hash: "1a2b", Subject: "Add a part", Author: "Ann"}
		_, err = s.applySteps(s.newLink("ann"), Request{Revision: commit.Hash, Commit: commit}, succeeds)
		s.must(err)
		result, _ := s.applySteps(s.newLink("bob"), Request{Commit: commit}, succeeds,
			func(driver.Run) error { return errors.New("refused with " + s.spec.K3s.Token) }, succeeds)

		runs := s.runsElsewhere()
		s.wantRuns(runs, "bob failed 1/3", "ann succeeded 1/1")
		bob, ann := runs.List[0], runs.List[1]
		if ann.Commit != commit || bob.Commit != (Commit{}) {
			t.Errorf("the commits are %+v and, for uncommitted files, %+v", ann.Commit, bob.Commit)
		}
		if bob.ID != result.Run.ID || len(bob.Failures) != 1 || bob.Steps[1].Stage != plan.StageChange ||
			bob.Steps[0].Finished.Sub(bob.Steps[0].Started) != time.Second {
			t.Errorf("the failed run is %+v", bob)
		}
		if text := fmt.Sprint(runs); strings.Contains(text, s.spec.K3s.Token) || !strings.Contains(text, "refused") {
			t.Errorf("want the error without the token in %s", text)
		}
		s.wantRuns(s.runsElsewhere(ann), "bob failed 1/3")
	})
}

func TestAKilledRunKeepsItsStepsAndIsInterruptedOnlyOnceItIsGone(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		l := s.newLink("killed")
		_, _ = s.applySteps(l, Request{}, succeeds, succeeds, func(driver.Run) error {
			time.Sleep(5 * time.Minute)
			s.wantRuns(s.runsElsewhere(), "killed running 2/4")
			l.kill()
			return nil
		}, succeeds)
		// A real kill leaves no last word.
		s.must(os.RemoveAll(string(s.open(l).unsent())))
		s.wantRuns(s.runsElsewhere(), "killed running 2/4")

		time.Sleep(time.Minute)
		runs := s.runsElsewhere()
		s.wantRuns(runs, "killed interrupted 2/4")
		if run := runs.List[0]; !run.Lost || run.Finished.Sub(run.Started) != 2*time.Second || len(run.Events) != 5 {
			t.Errorf("the killed run is %+v", run)
		}
		asked := time.Now()
		if s.runsElsewhere(runs.List...); time.Since(asked) > time.Second {
			t.Errorf("the silent Lease was watched again, for %s", time.Since(asked))
		}

		var waits []Run
		watch := func(_ *Plan, run Run) { waits = append(waits, run) }
		_, err := s.applySteps(s.newLink("next"), Request{Watch: watch}, succeeds)
		s.must(err)
		if first := waits[0]; !strings.Contains(first.Awaiting, "Lease") || !first.Started.IsZero() ||
			waits[1].Awaiting != "" {
			t.Errorf("want a wait for the Lease that is no rollout, and its end; got %+v", waits[:2])
		}
		runs = s.runsElsewhere()
		s.wantRuns(runs, "next succeeded 1/1", "killed interrupted 2/4")
		s.wantRuns(s.runsElsewhere(runs.List...))
	})
}

func TestARunThatTheClusterCannotTakeIsKeptForTheNextApply(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		l, last := s.newLink("cut"), Event{}
		here := func() Runs {
			r := s.open(l)
			defer r.Close()
			runs, err := r.Runs(t.Context())
			if err == nil {
				t.Error("an API that is down gives no error")
			}
			return runs
		}
		request := Request{SkipGates: true, Progress: func(e Event) { last = e }}
		_, _ = s.applySteps(l, request, succeeds, func(driver.Run) error {
			l.mu.Lock()
			l.apiBack = time.Now().Add(time.Hour)
			l.mu.Unlock()
			s.wantRuns(here(), "cut running 1/2")
			return errors.New("the API went with it")
		})
		if !strings.Contains(last.Message, "until the next apply") {
			t.Errorf("the last event is %+v", last)
		}
		s.wantRuns(here(), "cut failed 1/2")
		s.wantRuns(s.runsElsewhere())

		s.must(s.apply(s.newLink("empty")))
		s.wantRuns(s.runsElsewhere(), "cut failed 1/2")
		s.wantRuns(here())
	})
}

func TestAnUnsentRunWhoseProcessIsGoneIsInterrupted(t *testing.T) {
	folder, run := unsent(t.TempDir()), Run{ID: "0123abcd", Started: time.Now(), Result: plan.RunRunning}
	k := &keeper{unsent: folder}
	if _, err := k.setAside(run); err != nil || folder.read().List[0].Result != plan.RunRunning {
		t.Fatalf("got %+v and %v", folder.read(), err)
	}
	if err := k.lock.Close(); err != nil || !folder.read().List[0].Lost {
		t.Fatalf("got %+v and %v", folder.read(), err)
	}
}

func TestWhatAHugeRunWritesGrowsWithItsDuration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written, last := 0, Run{}
		client := fakekube.New().Client(func(action clienttesting.Action, send func() error) error {
			if writesHistory(action) {
				data := action.(clienttesting.CreateAction).GetObject().(*corev1.Secret).Data[kube.RunKey]
				stored, _ := kube.DecodeRun(data)
				written, last = written+len(data), stored.Run
			}
			return send()
		})
		lease, err := client.AcquireLease(t.Context(), "test", nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer lease.Release(t.Context())
		k := &keeper{connect: func(context.Context) (*kube.Client, error) { return client, nil }}
		k.lease.Store(lease)
		recorder := runlog.New(Commit{}, Starter{}, nil, func(_ *Plan, run Run) { k.note(t.Context(), run) })
		p := &Plan{}
		for range 1000 {
			p.Steps = append(p.Steps, Step{Action: plan.Configure, Target: rand.Text()})
		}
		recorder.Adopt(p, false)
		for i := range p.Steps {
			time.Sleep(50 * time.Millisecond)
			recorder.Event(Event{Step: i, Outcome: Done})
		}
		result := &Result{}
		recorder.End(result, nil)
		if err := k.end(t.Context(), result.Run, false); err != nil || last.Count(Done) != 1000 || written > 1<<20 {
			t.Errorf("%d bytes were written for %d steps: %v", written, last.Count(Done), err)
		}
	})
}

func TestFoundingIsInTheHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &schedule{t: t, simulation: newSimulation(t, &simulatedK3s{}, true)}
		defer s.close()
		s.load()
		result, err := s.applyWith(s.newLink("found"), Request{Bootstrap: true, By: Starter{Who: "ann"}}, nil)
		s.must(err)
		s.wantRuns(s.runsElsewhere(), fmt.Sprintf("ann succeeded %d/%[1]d", len(result.Outcomes)))
	})
}

func TestARestoreKeepsTheRunsSinceItsSnapshot(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		_, err := s.applySteps(s.newLink("saving"), Request{}, func(driver.Run) error { s.saveOne(); return nil })
		s.must(err)
		_, err = s.applySteps(s.newLink("later"), Request{}, succeeds)
		s.must(err)
		request := restoreNewest()
		request.By.Who = "restore"
		result := s.restoreOne(request)
		restore := fmt.Sprintf("restore succeeded %d/%[1]d", len(result.Outcomes))
		s.wantRuns(s.runsElsewhere(), restore, "later succeeded 1/1", "saving succeeded 1/1")
		if !result.Run.Partial {
			t.Error("a restore counts as an apply of the whole spec")
		}
	})
}

func TestAGateThatFailsAgainAndAgainIsOneRun(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.node("worker1").settings = "kubelet: {extraArgs: {max-pods: 7}}"
		s.load()
		for range 3 {
			var atGate RunStep
			watch := func(_ *Plan, run Run) {
				if run.Steps[0].Awaiting != "" {
					atGate = run.Steps[0]
				}
			}
			request := Request{By: Starter{Who: "gate"}, Watch: watch}
			sicken := func(r *Reconciler) { r.distribution = sickly{r.distribution} }
			_, _ = s.applyWith(s.newLink("gate"), request, sicken)
			if atGate.Outcome != NotReached || atGate.Stage != plan.StageGates {
				t.Fatalf("a step at its gates is %+v", atGate)
			}
		}
		s.wantRuns(s.runsElsewhere(), "gate failed 0/1")
	})
}

// sickly has a worker2 that no gate finds healthy.
type sickly struct{ driver.Distribution }

func (d sickly) Health(ctx context.Context, node string) driver.Health {
	health := d.Distribution.Health(ctx, node)
	if node == "worker2" {
		health.Problem = "it coughs"
	}
	return health
}

func TestAnUnreadableRunIsSkippedAndBlocksNothing(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		about := metav1.ObjectMeta{Name: kube.RunPrefix + "x", Labels: map[string]string{"gitopsctl/run": "x"}}
		_, err := s.core().Secrets(kube.Namespace).Create(t.Context(), &corev1.Secret{ObjectMeta: about},
			metav1.CreateOptions{})
		s.must(err)
		_, err = s.applySteps(s.newLink("ann"), Request{}, succeeds)
		s.must(err)
		runs := s.runsElsewhere()
		s.wantRuns(runs, "ann succeeded 1/1")
		if len(runs.Skipped) != 1 || !strings.Contains(runs.Skipped[0], "kube-system/gitopsctl-run-x") {
			t.Errorf("skipped are %q", runs.Skipped)
		}
	})
}
