package reconcile

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// withReconciler is one run of a command.
func withReconciler[T any](s *schedule, use func(*Reconciler) (T, error)) (T, error) {
	r := s.open(s.newLink("snapshots"))
	defer r.Close()
	return use(r)
}

func (s *schedule) runSave() (string, error) {
	return withReconciler(s, func(r *Reconciler) (string, error) { return r.SaveSnapshot(s.t.Context(), Request{}) })
}

func (s *schedule) runBackUp() (Backups, error) {
	return withReconciler(s, func(r *Reconciler) (Backups, error) { return r.BackUp(s.t.Context(), Request{}) })
}

func (s *schedule) runVerify(name string) (Snapshot, error) {
	return withReconciler(s, func(r *Reconciler) (Snapshot, error) { return r.VerifySnapshot(s.t.Context(), name) })
}

func (s *schedule) runSalvage() error {
	_, err := withReconciler(s, func(r *Reconciler) (string, error) {
		d, err := r.draft(s.t.Context(), Request{})
		s.must(err)
		return d.saveSalvage(s.t.Context(), r.options, "cp1", func(io.Writer) error { return nil })
	})
	return err
}

func (s *schedule) wantSnapshotFiles(count int) []string {
	s.t.Helper()
	paths, err := filepath.Glob(filepath.Join(s.dir, "snapshots", "lab", "*"))
	if err != nil || len(paths) != count {
		s.t.Fatalf("want %d snapshots, got %q, %v", count, paths, err)
	}
	return paths
}

func (s *schedule) wantRefusal(err error, text string) {
	s.t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		s.t.Errorf("got %v, want %q", err, text)
	}
}

// bucketThatIsDown is at a port of ours that nothing listens on any more.
func bucketThatIsDown(t *testing.T) *clusters.S3 {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return &clusters.S3{
		Endpoint: "http://" + listener.Addr().String(), Bucket: "backups", Region: "here",
		AccessKeyID: "the-id", SecretAccessKey: "the-key",
	}
}

func TestASnapshotSaysWhatItIsOf(t *testing.T) {
	for _, c := range []struct {
		simulated               simulatedDistribution
		distribution, datastore string
		members                 int
	}{
		{&simulatedTalos{}, "talos", "etcd", 3},
		{&simulatedK3s{}, "k3s", "etcd", 3},
		{&simulatedK3s{sqlite: true}, "k3s", "sqlite", 1},
	} {
		onLab(t, c.simulated, func(t *testing.T, s *schedule) {
			path, err := s.runSave()
			s.must(err)
			list, err := withReconciler(s, func(r *Reconciler) ([]Snapshot, error) {
				return r.ListSnapshots(t.Context())
			})
			s.must(err)
			for _, node := range s.nodes {
				s.inject(node.name, sim.PowerOff)
			}
			verified, err := s.runVerify("")
			s.must(err)
			for _, got := range []Snapshot{list[0], verified} {
				if got.Path != path || got.Cluster != "lab" || got.Distribution != c.distribution ||
					got.Datastore != c.datastore || got.Revision < 2 || got.Keys < 5 || len(got.Members) != c.members ||
					len(got.Nodes) != len(s.nodes) || got.Nodes[0].Version == "" ||
					got.Nodes[0].KubernetesVersion == "" || len(got.Secrets) == 0 {
					t.Errorf("got %+v", got)
				}
			}
			s.spec.Name = "other"
			_, err = s.runVerify(path)
			s.wantRefusal(err, "is a snapshot of the cluster lab")
		})
	}
}

func TestASnapshotOfAnotherDistributionFailsToVerify(t *testing.T) {
	foreign := filepath.Join(t.TempDir(), "foreign")
	onLab(t, &simulatedK3s{}, func(_ *testing.T, s *schedule) {
		path, err := s.runSave()
		s.must(errors.Join(err, os.Rename(path, foreign)))
	})
	onLab(t, &simulatedTalos{}, func(_ *testing.T, s *schedule) {
		_, err := s.runVerify(foreign)
		s.wantRefusal(err, foreign+" cannot be restored")
	})
}

func TestBackUpFollowsTheSchedule(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitLayer("rollout: {snapshots: {schedule: 10m, keep: 2}}")
		first, err := s.runBackUp()
		if s.must(err); time.Since(first.Newest) > time.Minute || first.Due.Sub(first.Newest) != 10*time.Minute {
			t.Errorf("got %+v", first)
		}
		time.Sleep(9 * time.Minute)
		if again, err := s.runBackUp(); err != nil || again != first {
			t.Errorf("before it is due: %+v, %v", again, err)
		}
		oldest := s.wantSnapshotFiles(1)[0]
		for range 2 {
			time.Sleep(10 * time.Minute)
			_, err := s.runBackUp()
			s.must(err)
		}
		if slices.Contains(s.wantSnapshotFiles(2), oldest) {
			t.Error("the oldest has stayed")
		}

		s.commitLayer("rollout: {snapshots: {schedule: off, keep: 9}}")
		time.Sleep(11 * time.Minute)
		if off, err := s.runBackUp(); err != nil || !off.Due.IsZero() || off.Newest.IsZero() {
			t.Errorf("with the schedule off: %+v, %v", off, err)
		}
		s.wantSnapshotFiles(2)

		s.commitLayer("rollout: {snapshots: {schedule: 10m}}")
		s.must(s.cluster.Kube.UpdateRecord(t.Context(), func(record *kube.Record) error {
			record.Owner = "original"
			return nil
		}))
		_, err = s.runBackUp()
		s.wantRefusal(err, "these machines belong to")
	})
}

func TestAClusterWithoutADatastoreIsNeverDue(t *testing.T) {
	wantNone := func(t *testing.T, s *schedule) {
		if _, err := s.runSave(); !errors.Is(err, ErrNoDatastore) {
			t.Errorf("a save gives %v", err)
		}
		if backups, err := s.runBackUp(); err != nil || backups != (Backups{}) {
			t.Errorf("got %+v, %v", backups, err)
		}
	}
	for _, distribution := range []simulatedDistribution{&simulatedTalos{}, &simulatedK3s{}} {
		synctest.Test(t, func(t *testing.T) {
			s := &schedule{t: t, simulation: newSimulation(t, distribution, true)}
			defer s.close()
			s.load()
			wantNone(t, s)
		})
	}
	onOneServer(t, func(t *testing.T, s *schedule, _ []*specNode) {
		s.allow = append(s.allow, "datastore")
		s.commitLayer("controlPlanes: {k3sConfig: {datastore-endpoint: 'postgres://db.example.test/k3s'}}")
		s.must(s.apply(s.newLink("move")))
		wantNone(t, s)
	})
}

func TestAClusterThatIsDownFailsItsBackup(t *testing.T) {
	for _, fault := range []sim.Fault{sim.PowerOff, sim.LoseData} {
		for _, distribution := range []simulatedDistribution{&simulatedTalos{}, &simulatedK3s{}} {
			onLab(t, distribution, func(t *testing.T, s *schedule) {
				s.commitLayer("rollout: {snapshots: {schedule: 1m}}")
				_, err := s.runBackUp()
				s.must(err)
				for _, name := range []string{"cp1", "cp2", "cp3"} {
					s.inject(name, fault)
				}
				time.Sleep(time.Minute)
				if backups, err := s.runBackUp(); err == nil || backups.Due.IsZero() || backups.Due.After(time.Now()) {
					t.Errorf("%s after %s: %+v, %v", distribution.name(), fault, backups, err)
				}
				s.wantSnapshotFiles(1)
			})
		}
	}
}

func TestAClusterThatWasFoundedAnewIsBackedUpOnceAPersonHasSavedIt(t *testing.T) {
	onLab(t, &simulatedK3s{sqlite: true}, func(t *testing.T, s *schedule) {
		s.commitLayer("rollout: {snapshots: {schedule: 1m, keep: 1}}")
		earlier, err := s.runSave()
		s.must(err)
		s.inject("cp1", sim.LoseData)
		time.Sleep(2 * time.Minute)
		_, err = s.runBackUp()
		s.wantRefusal(err, "founded anew")
		_, err = s.runSave()
		s.must(err)
		time.Sleep(2 * time.Minute)
		_, err = s.runBackUp()
		if s.must(err); s.wantSnapshotFiles(2)[0] != earlier {
			t.Error("the snapshot of the lost data is gone")
		}
	})
}

func TestABackupIsNotEncryptedToARecipientThatNobodyHasAccepted(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		stranger, _ := age.GenerateX25519Identity()
		s.spec.Rollout.Snapshots.Recipients = []string{stranger.Recipient().String()}
		if _, err := s.runBackUp(); !errors.Is(err, ErrNeedsPerson) {
			t.Errorf("with only a new recipient: %v", err)
		}
		s.spec.Rollout.Snapshots.Recipients = []string{stranger.Recipient().String(), snapshotRecipient()}
		_, err := s.runBackUp()
		s.must(err)
		s.must(s.runSalvage())
		for _, path := range s.wantSnapshotFiles(2) {
			file, err := os.Open(path)
			s.must(err)
			defer file.Close()
			if _, err := age.Decrypt(file, stranger); err == nil {
				t.Errorf("the new recipient can read %s", path)
			}
		}
		_, err = s.runVerify("")
		s.must(err)
	})
}

func TestWhileTheBucketIsDownNothingIsDroppedOrPilesUp(t *testing.T) {
	down := bucketThatIsDown(t)
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitLayer("rollout: {snapshots: {schedule: 10m, keep: 1}}")
		s.spec.Rollout.Snapshots.S3 = down
		for range 3 {
			backups, err := s.runBackUp()
			s.wantRefusal(err, "the snapshot is only at "+s.wantSnapshotFiles(1)[0])
			if !backups.Newest.IsZero() || backups.Due.After(time.Now()) {
				t.Errorf("got %+v", backups)
			}
		}
		time.Sleep(10 * time.Minute)
		_, err := s.runBackUp()
		s.wantRefusal(err, "cannot upload")
		path, err := s.runSave()
		s.wantRefusal(err, "the snapshot is only at "+s.wantSnapshotFiles(3)[2])
		if verified, err := s.runVerify(filepath.Base(path)); err != nil || len(verified.Warnings) != 1 {
			t.Errorf("got %+v, %v", verified, err)
		}

		s.must(s.runSalvage())
		s.wantSnapshotFiles(4)
	})
}

func TestABucketThatIsDownStopsARolloutOnlyIfTheFolderWillNotLast(t *testing.T) {
	down := bucketThatIsDown(t)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	t.Setenv("RUNNER_TEMP", filepath.Dir(filepath.Dir(t.TempDir())))
	for _, inJob := range []string{"false", "true"} {
		t.Setenv("CI", inJob)
		onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
			s.commitLayer("talos: {version: v1.12.7}")
			s.spec.Rollout.Snapshots.S3 = down
			if blockers := s.plan().Blockers; len(blockers) > 0 {
				t.Errorf("got %+v", blockers)
			}
			if inJob == "true" {
				before := s.events.All().Count(sim.EventDown)
				s.wantRefusal(s.apply(s.newLink("stopped")), "that folder will not last")
				if s.events.All().Count(sim.EventDown) != before {
					t.Error("a node went down")
				}
				s.allow = []string{allowLostStore}
			}
			s.must(s.apply(s.newLink("upgrade")))
			if !strings.Contains(s.events.All().String(), "the snapshot is only at") {
				t.Error("the run does not tell of the upload")
			}
		})
	}
}

func TestNoSnapshotIsTakenDuringARestore(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		_, err := s.runSave()
		s.must(err)
		stop := make(chan struct{})
		_, _ = s.applyWith(s.newLink("restore"), Request{Restore: &Restore{}, Stop: stop, Progress: func(e Event) {
			if e.Action == "lock" && e.Outcome == Done {
				_, err = s.runSave()
				close(stop)
			}
		}}, nil)
		s.wantRefusal(err, "has not ended")
	})
}
