package controller

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const often = 10 * time.Millisecond

func TestACommitContactsOnlyTheClustersThatReadItsFiles(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "own", "shared", "linked")
	w.write("common/base.yaml", "labels: {release: '1'}")
	check(t, os.Symlink("../../common/base.yaml", filepath.Join(w.dir, "clusters/linked/base.yaml")))
	w.spec("shared", "extends: [../../common/base.yaml]")
	w.spec("linked", "extends: [base.yaml]")
	w.commit()
	c := w.serve(Config{})
	for name := range w.clusters {
		c.awaitState(name, status.InSync)
	}

	w.write("README.md", "for people")
	w.spec("own", "labels: {release: '2'}")
	w.commit()
	c.awaitState("own", status.InSync)
	w.wantSteps("own/n0=2 own/n1=2")
	if shared, linked := w.contacts("shared"), w.contacts("linked"); shared != 1 || linked != 1 {
		t.Errorf("the other clusters were contacted %d and %d times, want once each", shared, linked)
	}

	before := w.contacts("own")
	w.write("common/base.yaml", "labels: {release: '3'}")
	w.commit()
	c.awaitState("shared", status.InSync)
	c.awaitState("linked", status.InSync)
	if w.contacts("own") != before {
		t.Error("a change to a shared file contacted a cluster that does not read it")
	}

	w.git("rm", "-r", "clusters/own")
	w.commit()
	w.await("the removed cluster to go", func() bool { return len(c.Fleet().Clusters) == 2 })
	if _, all := c.ask("GET", "/metrics", ""); strings.Contains(all, `"own"`) {
		t.Errorf("the removed cluster still has metrics:\n%s", all)
	}
}

func TestNoClusterHoldsUpAnother(t *testing.T) {
	t.Parallel()
	names := []string{"fine", "invalid", "panics"}
	for i := range 20 {
		names = append(names, fmt.Sprint("hangs", i))
	}
	w := newWorld(t, names...)
	for name, s := range w.clusters {
		s.hangs, s.panics = strings.HasPrefix(name, "hangs"), name == "panics"
	}
	w.spec("invalid", "lables: {}")
	w.spec("fine", "labels: {release: '2'}")
	w.commit()
	c := w.serve(Config{})
	c.awaitState("fine", status.InSync)
	wantText(t, c.awaitState("invalid", status.Error).Message, "clusters/invalid/cluster.yaml:8")
	wantText(t, c.awaitState("panics", status.Error).Message, "internal error")
	c.wantMetrics(`gitopsctl_cluster_in_sync{cluster="fine"} 1`, `gitopsctl_cluster_in_sync{cluster="invalid"} 0`,
		`gitopsctl_cluster_in_sync{cluster="hangs0"} 0`, `gitopsctl_runs_total{cluster="fine",result="succeeded"} 1`,
		`gitopsctl_run_duration_seconds_count{cluster="fine"} 1`,
		`gitopsctl_node_certificate_expiry_timestamp_seconds{cluster="fine",node="n0"} 1e+09`,
		`gitopsctl_certificate_expiry_timestamp_seconds{certificate="kubernetes",cluster="fine"} 2e+09`)

	w.spec("invalid", "labels: {release: '1'}")
	w.commit()
	c.awaitState("invalid", status.InSync)
	c.stop()
	if strings.Contains(w.logged(), "the-token-of") {
		t.Errorf("a panic's value is in the log:\n%s", w.logged())
	}
}

func TestOnlyACommitThatMeansItRetriesAFailedRollout(t *testing.T) {
	t.Parallel()
	for name, forgets := range map[string]bool{"recorded": false, "the cluster's API is down": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "lab")
			w.clusters["lab"].forgets = forgets
			w.spec("lab", "labels: {release: bad}")
			w.commit()
			config := Config{DriftInterval: often, DataDir: t.TempDir()}
			c := w.serve(config)
			c.awaitState("lab", status.Failed)
			w.awaitChecks("lab")

			w.write("README.md", "about something else")
			w.commit()
			wantText(t, c.awaitState("lab", status.Failed).Message, "come back", "to try again")
			if !forgets {
				c.stop()
				c = w.serve(config)
				c.awaitState("lab", status.Failed)
			}
			w.awaitChecks("lab")
			w.wantSteps("lab/n0=bad")

			w.commit()
			c.awaitState("lab", status.Failed)
			w.wantSteps("lab/n0=bad lab/n0=bad")

			w.spec("lab", "labels: {release: '2'}")
			w.commit()
			c.awaitState("lab", status.InSync)
			w.await("three runs in the history", func() bool {
				runs := c.Runs("lab")
				return len(runs) == 3 && runs[0].Result == plan.RunSucceeded && runs[2].Result == plan.RunFailed
			})
		})
	}
}

// holding starts a rollout of release 2, and returns while its first step runs.
func holding(t *testing.T, drains bool) (*world, running, chan struct{}) {
	w, hold := newWorld(t, "lab"), make(chan struct{})
	w.clusters["lab"].hold, w.clusters["lab"].reboot = hold, drains
	w.spec("lab", "labels: {release: '2'}")
	w.commit()
	c := w.serve(Config{})
	w.await("the first step", func() bool {
		view, _ := c.Cluster("lab")
		return view.State == status.Applying && view.Rollout.Steps[0].Outcome == "running"
	})
	return w, c, hold
}

func TestARevertStopsTheRolloutAfterItsStep(t *testing.T) {
	t.Parallel()
	w, c, hold := holding(t, false)
	w.git("revert", "HEAD")
	w.await("the revert to halt the run", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.clusters["lab"].run.halted()
	})
	close(hold)
	c.awaitState("lab", status.InSync)
	w.wantSteps("lab/n0=2 lab/n0=1")
}

func TestStoppingFinishesTheStepAndStartsNoOther(t *testing.T) {
	t.Parallel()
	w, c, hold := holding(t, false)
	c.signal()
	w.await("the controller to be unready", func() bool {
		code, _ := c.ask("GET", "/readyz", "")
		return code == 503
	})
	close(hold)
	c.stop()
	w.wantSteps("lab/n0=2")
}

func TestStoppingDoesNotWaitForTheDrainOfItsOwnNode(t *testing.T) {
	t.Parallel()
	w, c, hold := holding(t, true)
	c.stop()
	w.wantSteps("")
	close(hold)
	successor := w.serve(Config{DataDir: c.config.DataDir})
	successor.awaitState("lab", status.InSync)
	w.wantSteps("lab/n0=2 lab/n1=2")
	w.await("both runs in the history", func() bool {
		runs := successor.Runs("lab")
		return len(runs) == 2 && runs[1].Result == plan.RunInterrupted
	})
}

func TestAfterWaitsForTheSameCommitAndForHealth(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "prod", "staging")
	release := func(staging, prod string) {
		w.spec("staging", "labels: {release: '"+staging+"'}")
		w.spec("prod", "labels: {release: '"+prod+"'}", "after: [staging]")
		w.commit()
	}
	release("2", "2")
	c := w.serve(Config{})
	awaitReason := func(reason string) {
		t.Helper()
		w.await(reason, func() bool { return strings.Contains(c.awaitState("prod", status.Waiting).Message, reason) })
	}
	c.awaitState("prod", status.InSync)
	steps := "staging/n0=2 staging/n1=2 prod/n0=2 prod/n1=2"
	w.wantSteps(steps)

	// The commit does not touch staging, which was healthy when last seen.
	w.with("staging", func(s *standIn) { s.sick = true })
	release("2", "3")
	awaitReason("staging, which is not healthy")
	w.wantSteps(steps)
	c.awaitState("staging", status.Unhealthy)

	// Its recovery is seen long before the next check for drift.
	w.with("staging", func(s *standIn) { s.sick = false })
	c.awaitState("prod", status.InSync)
	steps += " prod/n0=3 prod/n1=3"
	release("bad", "bad")
	awaitReason("staging, which has a failed rollout")
	w.wantSteps(steps + " staging/n0=bad")
}

func TestAfterReachesAcrossControllersThatSplitTheFleet(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "prod", "staging")
	w.spec("staging", "labels: {release: '2', env: test}")
	w.spec("prod", "labels: {release: '2', env: prod}", "after: [staging]")
	w.commit()
	c := w.serve(Config{Selector: "env in (prod)"})
	wantText(t, c.awaitState("prod", status.Waiting).Message, "staging")
	w.wantSteps("")
	if listed := c.Fleet().Clusters; len(listed) != 1 {
		t.Errorf("the controller lists %v, want prod alone", listed)
	}

	w.serve(Config{Selector: "env!=prod"})
	c.awaitState("prod", status.InSync)
	w.wantSteps("staging/n0=2 staging/n1=2 prod/n0=2 prod/n1=2")
}

func TestAnUnsignedCommitIsNotApplied(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab")
	key := filepath.Join(t.TempDir(), "key")
	check(t, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
	sign := func() {
		w.git("-c", "gpg.format=ssh", "-c", "user.signingkey="+key, "commit", "--amend", "--no-edit", "--gpg-sign")
	}
	sign()
	c := w.serve(Config{DriftInterval: often, Git: gitConfig{SignersFiles: []string{key + ".pub"}}})
	c.awaitState("lab", status.InSync)

	w.spec("lab", "labels: {release: '2'}")
	w.commit()
	w.await("the refusal", func() bool { return strings.Contains(fmt.Sprint(c.Fleet().Problems), "is not signed") })
	w.awaitChecks("lab")
	w.wantSteps("")

	sign()
	c.awaitState("lab", status.InSync)
	w.wantSteps("lab/n0=2 lab/n1=2")
}

func TestChecksGoOnWhileTheRepositoryIsAway(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab")
	c := w.serve(Config{DriftInterval: often})
	c.awaitState("lab", status.InSync)
	away := filepath.Join(t.TempDir(), "away")
	check(t, os.Rename(w.dir, away))
	w.await("the problem", func() bool { return len(c.Fleet().Problems) > 0 })
	w.awaitChecks("lab")
	c.wantMetrics(`gitopsctl_cluster_in_sync{cluster="lab"} 1`)

	check(t, os.Rename(away, w.dir))
	w.spec("lab", "labels: {release: '2'}")
	w.commit()
	c.awaitState("lab", status.InSync)
	w.wantSteps("lab/n0=2 lab/n1=2")
}

func TestAFullDiskCostsOnlyTheHistory(t *testing.T) {
	t.Parallel()
	w, dataDir := newWorld(t, "lab"), t.TempDir()
	history := filepath.Join(dataDir, "history.db")
	check(t, os.Symlink("/dev/full", history))
	w.spec("lab", "labels: {release: '2'}")
	w.commit()
	c := w.serve(Config{DataDir: dataDir})
	c.awaitState("lab", status.InSync)
	w.wantSteps("lab/n0=2 lab/n1=2")
	w.await("the problem", func() bool {
		return strings.Contains(fmt.Sprint(c.Fleet().Problems), "history is not being saved")
	})
	c.wantMetrics("gitopsctl_problems 1")

	check(t, os.Remove(history))
	w.spec("lab", "labels: {release: '3'}")
	w.commit()
	w.await("the history to come back", func() bool { return len(c.Runs("lab")) > 0 && len(c.Fleet().Problems) == 0 })
}

func TestRunsThatHangGiveUpTheirLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, start := newLanes(), time.Now()
		enter := func(faulty bool, changed chan struct{}) time.Duration {
			_, err := l.enter(t.Context(), faulty, changed)
			check(t, err)
			return time.Since(start)
		}
		for range cap(l.faulty) {
			enter(true, nil)
		}
		for range cap(l.routine) {
			enter(false, nil)
		}
		commit := make(chan struct{})
		time.AfterFunc(time.Second, func() { close(commit) })
		if waited := enter(false, commit); waited != time.Second {
			t.Errorf("a check that a commit overtook after 1s waited %s", waited)
		}
		if waited := enter(false, nil); waited != laneTime {
			t.Errorf("a check waited %s for a full lane, want %s", waited, laneTime)
		}
	})
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	for interval, want := range map[time.Duration]string{
		time.Second:      "[1s 2s 4s 8s 10s 10s 10s 10s]",
		30 * time.Second: "[5s 10s 20s 40s 1m20s 2m40s 5m0s 5m0s]",
	} {
		delays := []time.Duration{0}
		for i := range 8 {
			delays = append(delays, nextBackoff(delays[i], interval))
		}
		if got := fmt.Sprint(delays[1:]); got != want {
			t.Errorf("under %s the delays are %s, want %s", interval, got, want)
		}
	}
}
