package reconcile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// These tests are about what the engine does around a restore. Each driver has stories of its own.

func restoreNewest() Request { return Request{Restore: &Restore{}} }

func (s *schedule) saveOne() {
	s.t.Helper()
	r := s.open(s.newLink("save"))
	_, err := r.SaveSnapshot(s.t.Context(), Request{})
	s.must(errors.Join(err, r.Close()))
}

func (s *schedule) restoreOne(request Request) *Result {
	s.t.Helper()
	result, err := s.applyWith(s.newLink("restore"), request, nil)
	s.must(err)
	return result
}

// restoreUntil kills a restore as a step of that action begins.
func (s *schedule) restoreUntil(action Action) {
	s.t.Helper()
	l, request := s.newLink("killed"), restoreNewest()
	request.Progress = func(e Event) {
		if e.Action == action {
			l.kill()
		}
	}
	if _, err := s.applyWith(l, request, nil); err == nil {
		s.t.Fatalf("the restore had no step %s", action)
	}
}

func (s *schedule) planOf(request Request) *Plan {
	s.t.Helper()
	r := s.open(s.newLink("plan"))
	defer r.Close()
	p, err := r.Plan(s.t.Context(), request)
	s.must(err)
	return p
}

func (s *schedule) changeRecord(change func(*kube.Record)) {
	s.must(s.cluster.Kube.UpdateRecord(s.t.Context(), func(record *kube.Record) error { change(record); return nil }))
}

func TestARestoreNamesWhatItLosesAndIsAPersonsAlone(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		_, err := s.cluster.Kube.Typed.CoreV1().Namespaces().Create(t.Context(),
			&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, metav1.CreateOptions{})
		s.must(err)
		since := s.events.FromNow()

		p, err := s.unattended(restoreNewest())
		lost := strings.Join(lossTargets(p), "\n")
		if !errors.Is(err, ErrNeedsPerson) || len(since()) > 0 {
			t.Errorf("unattended, it ends with %v, after:\n%s", err, since())
		}
		if !strings.Contains(lost, "objects since 2000-01-01") || strings.Count(lost, "Namespace/") != 1 ||
			!strings.Contains(lost, "Namespace/shop") {
			t.Errorf("it loses:\n%s", lost)
		}

		if verdict := report.Verdict([]*Plan{p}); s.spec.Talos != nil && !strings.HasSuffix(verdict, " 5 reboots") {
			t.Errorf("all five machines reboot, and the plan says %q", verdict)
		}

		time.Sleep(time.Second)
		s.saveOne()
		request := restoreNewest()
		request.PlanID = p.ID
		if _, err := s.applyWith(s.newLink("person"), request, nil); !errors.Is(err, ErrPlanChanged) {
			t.Errorf("with a newer snapshot, the plan's ID gives %v", err)
		}
	})
}

func TestNothingActsOnTheRecordThatComesBack(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		// The snapshot is from the middle of a pull request's rollout.
		s.must(s.cluster.Kube.Mark(t.Context(), "worker1", func(mark *kube.Mark) { mark.Action = "upgrade" }))
		s.must(s.cluster.Kube.Cordon(t.Context(), "worker1"))
		s.cordon("worker2")
		s.changeRecord(func(record *kube.Record) { record.HeldBy, record.Paused = "#7", "long over" })
		s.saveOne()
		s.changeRecord(func(record *kube.Record) { record.HeldBy, record.Paused = "", "" })
		s.files = map[string]string{"later.yaml": configMap("later", "a", "b")}
		s.commitLayer("manifests: [{name: later, path: later.yaml}]")

		s.restoreUntil(plan.Unlock)
		since := s.events.FromNow()
		if p, err := s.unattended(Request{}); !errors.Is(err, ErrBlocked) || !p.BlockedBy(plan.BlockerRestoring) {
			t.Errorf("before the end, an unattended run gives %v", err)
		}
		r := s.open(s.newLink("save"))
		if _, err := r.SaveSnapshot(t.Context(), Request{}); !errors.Is(err, ErrBlocked) {
			t.Errorf("before the end, a snapshot gives %v", err)
		}
		s.must(r.Close())

		if warnings := s.restoreOne(restoreNewest()).Plan.Warnings; !strings.Contains(fmt.Sprint(warnings), "goes on") {
			t.Errorf("the plan does not say that it resumes: %q", warnings)
		}
		if n := since().Count(sim.EventDataRestored) + since().Count(sim.EventDown); n > 0 {
			t.Errorf("what was done is done again:\n%s", since())
		}
		p, err := s.unattended(Request{})
		if !errors.Is(err, ErrNeedsPerson) || !strings.Contains(err.Error(), "was restored from") || p.Drifted() {
			t.Errorf("after the end, an unattended run gives %v", err)
		}
		objects, err := s.cluster.Kube.Nodes(t.Context())
		s.must(err)
		if _, marked, _ := kube.MarkOf(objects["worker1"]); marked || objects["worker1"].Spec.Unschedulable {
			t.Error("worker1 keeps the mark or the cordon of the old step")
		}
		if !objects["worker2"].Spec.Unschedulable {
			t.Error("somebody else's cordon was lifted")
		}

		s.must(s.apply(s.newLink("person")))
		s.commitLayer("workers: {labels: {rack: b}}")
		_, err = s.unattended(Request{})
		s.must(err)
	})
}

func TestARestoredClusterThatMatchesGoesOnByItself(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		s.commitLayer("workers: {kubelet: {extraArgs: {max-pods: 200}}}")
		s.must(s.apply(s.newLink("person")))
		s.changeRecord(func(record *kube.Record) { record.Paused = "for the restore" })

		s.restoreOne(restoreNewest())
		if p := s.plan(); !p.InSync() || p.Paused != "for the restore" {
			t.Fatalf("afterwards the plan is %+v", p)
		}
		s.changeRecord(func(record *kube.Record) { record.Paused = "" })
		s.commitLayer("workers: {kubelet: {extraArgs: {max-pods: 210}}}")
		_, err := s.unattended(Request{})
		s.must(err)
	})
}

func TestARunThatSleepsThroughARestoreOfItsOwnSnapshotStops(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		l, wentOn := s.newLink("controller"), false
		first := driver.ClusterTask(Step{Action: plan.Apply, Target: "first", Snapshot: true})
		first.Run = func(context.Context, driver.Run) error {
			time.Sleep(5 * time.Second)
			l.mu.Lock()
			l.apiBack = time.Now().Add(time.Hour)
			l.mu.Unlock()
			request := restoreNewest()
			request.SkipGates = true
			s.restoreOne(request)
			l.mu.Lock()
			l.apiBack = time.Time{}
			l.mu.Unlock()
			return nil
		}
		second := driver.ClusterTask(Step{Action: plan.Apply, Target: "second"})
		second.Run = func(context.Context, driver.Run) error { wentOn = true; return nil }
		_, err := s.applyWith(l, Request{}, func(r *Reconciler) { r.addOns = proposing{first, second} })
		if !errors.Is(err, ErrLocked) || wentOn {
			t.Errorf("it ends with %v, and went on: %t", err, wentOn)
		}
	})
}

func TestARunThatWaitsOutAnOutageStopsBeforeARestoreTouchesANode(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		l, request := s.newLink("controller"), restoreNewest()
		var restoring parallel.Group
		var begun, wroteInto atomic.Bool
		request.SkipGates, request.Progress = true, func(e Event) { begun.Store(e.Action != plan.Lock) }
		task := driver.ClusterTask(Step{Action: plan.Apply, Target: "stubborn"})
		task.Run = func(ctx context.Context, run driver.Run) error {
			l.mu.Lock()
			l.apiBack = time.Now().Add(time.Hour)
			l.mu.Unlock()
			restoring.Go(func() { time.Sleep(5 * time.Second); s.restoreOne(request) })
			return run.Repeat(ctx, func(context.Context) (string, error) {
				wroteInto.CompareAndSwap(false, begun.Load())
				return "a node", nil
			})
		}
		_, err := s.applyWith(l, Request{}, func(r *Reconciler) { r.addOns = proposing{task} })
		restoring.Wait()
		if !errors.Is(err, ErrLocked) || wroteInto.Load() {
			t.Errorf("it ends with %v, and wrote during the restore: %t", err, wroteInto.Load())
		}
	})
}

func TestASecondRestoreTakesOverFromTheFirst(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		since := s.events.FromNow()
		first, overtaken := restoreNewest(), false
		first.Progress = func(e Event) {
			if e.Action == plan.Lock && e.Outcome == Done && !overtaken {
				overtaken = true
				s.restoreOne(restoreNewest())
			}
		}
		_, err := s.applyWith(s.newLink("first"), first, nil)
		if !errors.Is(err, ErrLocked) || since().Count(sim.EventDataRestored) != 1 {
			t.Errorf("the first ends with %v, after:\n%s", err, since())
		}
	})
}

func TestARestoreCanBeAbandoned(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		abandon := Request{Restore: &Restore{Abandon: true}}
		if _, err := s.applyWith(s.newLink("early"), abandon, nil); err == nil {
			t.Error("a restore that never began was abandoned")
		}
		s.saveOne()
		s.plant("later")
		s.restoreUntil(s.planOf(restoreNewest()).Steps[1].Action)
		s.restoreOne(abandon)
		if p := s.plan(); !p.InSync() || !s.has("later") {
			t.Errorf("afterwards the plan is %+v", p)
		}
	})
}

func TestAMarkThatOutlivesItsRestoreWipesNothing(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		s.restoreUntil(s.planOf(restoreNewest()).Steps[1].Action)
		r := s.open(s.newLink("marks"))
		defer r.Close()
		begun, err := r.distribution.RestoreMark(t.Context(), "cp3")
		s.must(err)
		s.restoreOne(restoreNewest())
		s.plant("after")

		s.must(r.distribution.SetRestoreMark(t.Context(), "cp3", begun))
		s.restoreOne(restoreNewest())
		if !s.has("after") || !s.plan().InSync() {
			t.Errorf("the cluster was restored again:\n%s", s.events.All())
		}

		s.must(r.distribution.SetRestoreMark(t.Context(), "cp3", []byte(`{"version": 2}`)))
		if _, err := r.Plan(t.Context(), Request{}); !errors.Is(err, kube.ErrFormat) {
			t.Errorf("a newer release's mark gives %v", err)
		}
	})
}

func TestARestoreHoldsTheSnapshotAgainstTheCluster(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.saveOne()
		for layer, want := range map[string]string{
			"name: other":                     plan.BlockerForeignSnapshot,
			"k3s: {version: v1.31.0+k3s1}":    plan.BlockerSnapshotVersion,
			"k3s: {version: v1.34.1+k3s1}":    plan.BlockerSnapshotVersion,
			"k3s: {version: v1.33.1+k3s1}":    "",
			"workers: {labels: {any: thing}}": "",
		} {
			s.commitLayer(layer)
			p := s.planOf(restoreNewest())
			other := slices.ContainsFunc(p.Blockers, func(b Blocker) bool { return b.Name != want })
			if other || p.BlockedBy(want) != (want != "") {
				t.Errorf("with %s, want the blocker %q, got %+v", layer, want, p.Blockers)
			}
			upgrades := strings.Contains(strings.Join(p.Warnings, "\n"), "revert the upgrade")
			if upgrades != strings.Contains(layer, "v1.33") {
				t.Errorf("with %s, the warnings are %q", layer, p.Warnings)
			}
			s.layers = s.layers[:len(s.layers)-1]
		}
	})
}

func TestASnapshotOfTheFirstReleaseIsRestored(t *testing.T) {
	for name, distribution := range map[string]simulatedDistribution{
		"Talos": &simulatedTalos{}, "K3s": &simulatedK3s{}, "SQLite": &simulatedK3s{sqlite: true},
	} {
		t.Run(name, func(t *testing.T) {
			onLab(t, distribution, func(t *testing.T, s *schedule) {
				s.plant("first")
				// That release encrypted what the driver gave it, and added nothing.
				r, file := s.open(s.newLink("save")), bytes.Buffer{}
				encrypted, err := age.Encrypt(&file, snapshotKey.Recipient())
				s.must(err)
				s.must(r.distribution.Snapshot(t.Context(), "cp1", encrypted))
				s.must(errors.Join(encrypted.Close(), r.Close()))
				dir := filepath.Join(s.dir, "snapshots", "lab")
				s.must(os.MkdirAll(dir, 0o700))
				s.must(os.WriteFile(filepath.Join(dir, "etcd-20000101T000001.000Z.snapshot.age"), file.Bytes(), 0o600))
				s.plant("later")

				s.restoreOne(restoreNewest())
				if !s.has("first") || s.has("later") || !s.plan().InSync() {
					t.Errorf("the cluster is not back at the snapshot:\n%s", s.events.All())
				}
			})
		})
	}
}

func TestAPlanWithoutQuorumPointsToRestore(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		s.inject("cp2", sim.PowerOff)
		s.inject("cp3", sim.PowerOff)
		time.Sleep(time.Minute)
		if p := s.plan(); !slices.ContainsFunc(p.Blockers, func(b Blocker) bool {
			return strings.Contains(b.Hint, "gitopsctl restore lab")
		}) {
			t.Errorf("no blocker points to it: %+v", p.Blockers)
		}
		if p := s.planOf(restoreNewest()); !p.BlockedBy(allowUnreachable) {
			t.Errorf("it would leave two control planes with their data: %+v", p.Blockers)
		}
	})
}

func TestARestoreThatHasToLoadAgainNamesItsLossAgain(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.saveOne()
		s.restoreUntil(plan.Unlock)
		losesObjects := func() bool {
			return strings.Contains(strings.Join(lossTargets(s.planOf(restoreNewest())), "\n"), "objects since")
		}
		if losesObjects() {
			t.Error("it names a loss while the restored data stays")
		}
		for _, name := range talosPlanes {
			s.inject(name, sim.LoseData)
		}
		time.Sleep(3 * simulatedReboot)
		if !losesObjects() {
			t.Error("it loads the snapshot again, and names no loss")
		}
	})
}

func TestAnotherFileOfTheSameNameIsAnotherRestore(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		exported := func() Request {
			r := s.open(s.newLink("save"))
			saved, err := r.SaveSnapshot(t.Context(), Request{})
			s.must(errors.Join(err, r.Close()))
			file := filepath.Join(t.TempDir(), "db.snapshot.age")
			s.must(os.Rename(saved, file))
			return Request{Restore: &Restore{Snapshot: file}}
		}
		early := exported()
		s.plant("later")
		late := exported()

		l := s.newLink("killed")
		early.Progress = func(e Event) {
			if e.Action == plan.Unlock {
				l.kill()
			}
		}
		if _, err := s.applyWith(l, early, nil); err == nil || s.has("later") {
			t.Fatalf("the first restore ends with %v", err)
		}
		if s.restoreOne(late); !s.has("later") {
			t.Error("the second file was taken for the first, and not loaded")
		}
	})
}

func TestAFormerRestoresMarkDoesNotTakeALaterOneOver(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		for range 3 {
			s.restoreUntil(plan.Unlock)
		}
		r := s.open(s.newLink("marks"))
		defer r.Close()
		former, err := r.distribution.RestoreMark(t.Context(), "cp3")
		s.must(err)
		s.restoreOne(restoreNewest())

		s.plant("between")
		s.saveOne()
		s.plant("later")
		s.restoreUntil(s.planOf(restoreNewest()).Steps[1].Action)
		// cp3 was away from before the first restore's end until now.
		s.must(r.distribution.SetRestoreMark(t.Context(), "cp3", former))
		if s.restoreOne(restoreNewest()); !s.has("between") || s.has("later") {
			t.Errorf("the later restore was not seen through:\n%s", s.events.All())
		}
	})
}

func TestARestoreLeavesNoControlPlaneOutUnasked(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		all := s.nodes
		s.nodes = slices.DeleteFunc(slices.Clone(all), func(n *specNode) bool { return n.name == "cp3" })
		s.load()
		if p := s.planOf(restoreNewest()); !p.BlockedBy(allowUnreachable) {
			t.Errorf("with a member that the spec does not list, the blockers are %+v", p.Blockers)
		}
		s.nodes = all
		s.node("cp3").state = clusters.Paused
		s.load()
		for _, condition := range []string{"runs", "is off"} {
			if p := s.planOf(restoreNewest()); !p.BlockedBy("datastore") {
				t.Errorf("with a paused control plane that %s, the blockers are %+v", condition, p.Blockers)
			}
			s.inject("cp3", sim.PowerOff)
		}
	})
}

func TestARestoreFromACheckoutThatIsBehindIsBlocked(t *testing.T) {
	onEachLab(t, func(t *testing.T, s *schedule) {
		s.saveOne()
		old := &commit{hash: "aaaa", made: time.Now().Add(-time.Hour), tree: fstest.MapFS{}}
		s.changeRecord(func(record *kube.Record) { record.Reached = kube.Commit{Hash: "bbbb", Time: time.Now()} })
		request := restoreNewest()
		request.Revision, request.History = old.hash, line{old}
		if p := s.planOf(request); !p.BlockedBy(plan.BlockerBehind) {
			t.Errorf("the blockers are %+v", p.Blockers)
		}
	})
}
