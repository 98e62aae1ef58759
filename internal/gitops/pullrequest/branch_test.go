package pullrequest

import (
	"context"
	"errors"
	"testing"
)

// ciPush commits a file to the branch, or nothing, and runs the job that follows from it.
func (w *world) ciPush(files map[string]string) error {
	before := w.git("rev-parse", "main")
	w.commit("main", files)
	check(w.t, w.Push(w.clone, "main"))
	return w.ci(Job{Before: before})
}

func (w *world) wantZone(cluster, zone string) {
	w.t.Helper()
	if got := w.fleet.zone(cluster); got != zone {
		w.t.Fatalf("cluster %s is in zone %q, want %q", cluster, got, zone)
	}
}

func TestCIWaitsForAnUnhealthyEarlierCluster(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	check(t, w.ciPush(map[string]string{"clusters/a/cluster.yaml": spec("a", 1) + "after: [b]\n"}))
	w.fleet.with("b", func(s *fakeState) { s.sick = true })
	number, _ := w.propose("change", "shared.yaml", zone("one"))
	merge := must(w.Merge(number))(t)
	check(t, w.ci(Job{Before: w.git("rev-parse", "main")}))
	w.wantZone("b", "one")
	w.wantZone("a", "start")
	w.await(number, "merged", "`b`: **applied**", "waiting for b, which is not healthy")
	w.awaitStatus(merge, "apply", "pending")

	w.fleet.with("b", func(s *fakeState) { s.sick = false })
	check(t, w.ci(Job{Sweep: true}))
	w.wantZone("a", "one")
}

func TestCIRetriesAFailedRolloutOnlyAfterACommitThatMeansIt(t *testing.T) {
	t.Parallel()
	w, attempts := newWorld(t, "github"), 0
	w.fleet.onStep(func(context.Context, string) error { attempts++; return errors.New("the node hangs") })
	after := func(what string, err error, want int, red bool) {
		t.Helper()
		if attempts != want || (err != nil) != red {
			t.Fatalf("after %s there were %d attempts, want %d; the job ended with %v", what, attempts, want, err)
		}
	}
	after("the change", w.ciPush(map[string]string{"clusters/c/zone.yaml": zone("one")}), 1, true)
	after("a sweep", w.ci(Job{Sweep: true}), 1, false)
	after("a README", w.ciPush(map[string]string{"README.md": "For people."}), 1, false)
	after("a README and a sweep", w.ci(Job{Sweep: true}), 1, false)
	after("an empty commit", w.ciPush(nil), 2, true)
	after("another change", w.ciPush(map[string]string{"clusters/c/zone.yaml": zone("two")}), 3, true)
}

func TestAPauseInMidRolloutIsNoFailure(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	w.fleet.onStep(func(context.Context, string) error {
		w.fleet.with("c", func(s *fakeState) { s.paused = "storage" })
		return nil
	})
	number, _ := w.propose("change", "clusters/c/zone.yaml", zone("one"))
	merge := must(w.Merge(number))(t)
	check(t, w.ci(Job{Before: w.git("rev-parse", "main")}))
	w.await(number, "merged", "stopped with 1 of 2 steps done", "the cluster is paused (storage)")
	w.awaitStatus(merge, "apply", "pending")

	check(t, w.ci(Job{PullRequest: number}))
	w.ciCommand(operator, number, "gitopsctl plan", "rocket")
	w.ciCommand(operator, number, w.offered(w.await(number, "replan")), "confused",
		"Refused", "the cluster is paused (storage)")
}
