package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

func (w *world) backups(name string) (n int) {
	w.with(name, func(s *standIn) { n = s.backups })
	return n
}

// awaitSnapshots waits until the controller's view of a cluster's snapshots meets the condition.
func (r running) awaitSnapshots(name string, condition func(status.Snapshots) bool) {
	r.world.t.Helper()
	r.world.await("the snapshots of "+name, func() bool {
		view, _ := r.Cluster(name)
		return view.Snapshots != nil && condition(*view.Snapshots)
	})
}

func TestABackupIsLookedAfterOnlyWhenItIsDue(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "daily", "eager")
	taken := time.Now().Add(-3 * time.Hour)
	due := taken.Add(24 * time.Hour)
	w.with("daily", func(s *standIn) { s.snapshots = reconcile.Backups{Newest: taken, Due: due} })
	w.with("eager", func(s *standIn) { s.snapshots = reconcile.Backups{Due: time.Now()} })
	c := w.serve(Config{})

	c.awaitSnapshots("daily", func(s status.Snapshots) bool { return s.Newest.Equal(taken) })
	w.await("many backups of the other", func() bool { return w.backups("eager") > 5 })
	if n := w.backups("daily"); n != 1 {
		t.Errorf("a cluster that is not due was opened %d times", n)
	}
	c.wantMetrics(`gitopsctl_cluster_snapshot_age_seconds{cluster="daily"} 108`,
		fmt.Sprintf(`gitopsctl_cluster_snapshot_due_timestamp_seconds{cluster="daily"} %g`, float64(due.Unix())))
	_, page := c.ask(http.MethodGet, "http://localhost/", "")
	wantText(t, page, "3 h ago", "none")

	w.spec("daily", "labels: {release: '1', new: label}")
	w.commit()
	c.awaitState("daily", status.InSync)
	others := w.backups("eager")
	w.await("more backups of the other", func() bool { return w.backups("eager") > others+2 })
	if n := w.backups("daily"); n != 1 {
		t.Errorf("after a commit that is not about snapshots, it was opened %d times", n)
	}
	w.spec("daily", "labels: {release: '1'}", "rollout: {snapshots: {schedule: hourly}}")
	w.commit()
	w.await("another look", func() bool { return w.backups("daily") > 1 })
}

func TestAFailedBackupIsAnnouncedOnceAndTriedAgain(t *testing.T) {
	t.Parallel()
	notes := make(chan notification, 100)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var note notification
		if json.NewDecoder(r.Body).Decode(&note) == nil {
			notes <- note
		}
	}))
	defer receiver.Close()
	w := newWorld(t, "lab")
	due := time.Now().Add(-time.Hour)
	w.with("lab", func(s *standIn) {
		s.snapshots, s.backupErr = reconcile.Backups{Due: due}, errors.New("the <bucket> does not answer")
	})
	c := w.serve(Config{DriftInterval: often, Notifications: []notificationConfig{{URL: receiver.URL}}})

	w.await("a notification", func() bool { return len(notes) > 0 })
	note := <-notes
	wantText(t, note.Event+" "+note.Message, "failure the scheduled backup failed: the <bucket> does not answer")
	// A cluster without any snapshot is due now, at each attempt, and must still come to be overdue.
	w.with("lab", func(s *standIn) { s.snapshots.Due = time.Now() })
	tried := w.backups("lab")
	w.await("more attempts", func() bool { return w.backups("lab") > tried+1 })
	c.wantMetrics(`gitopsctl_cluster_snapshot_failed{cluster="lab"} 1`)
	_, page := c.ask(http.MethodGet, "http://localhost/clusters/lab", "")
	wantText(t, page, "The scheduled backup failed", "the &lt;bucket&gt; does not answer")
	if view := c.awaitState("lab", status.InSync); !view.Snapshots.Due.Equal(due) || len(notes) > 0 {
		t.Errorf("it is due at %s, want %s; %d more notifications came", view.Snapshots.Due, due, len(notes))
	}

	w.with("lab", func(s *standIn) { s.snapshots, s.backupErr = reconcile.Backups{Newest: time.Now()}, nil })
	c.awaitSnapshots("lab", func(s status.Snapshots) bool { return s.Error == "" && !s.Newest.IsZero() })
}

func TestABackupGivesWayToACommit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab")
	w.with("lab", func(s *standIn) { s.stalls = true })
	c := w.serve(Config{})
	w.await("a backup", func() bool { return w.backups("lab") == 1 })

	w.spec("lab", "labels: {release: '2'}")
	w.commit()
	if view := c.awaitState("lab", status.InSync); view.Snapshots != nil {
		t.Errorf("a backup that gave way counts as %+v", view.Snapshots)
	}
	w.wantSteps("lab/n0=2 lab/n1=2")
	w.await("the backup to begin again", func() bool { return w.backups("lab") == 2 })
}

func TestNoBackupIsTakenDuringARestore(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "lab")
	w.with("lab", func(s *standIn) { s.restoring = true })
	c := w.serve(Config{DriftInterval: often})
	c.awaitState("lab", status.Blocked)
	w.awaitChecks("lab")
	if n := w.backups("lab"); n > 0 {
		t.Errorf("%d backups were tried", n)
	}
	w.with("lab", func(s *standIn) { s.restoring = false })
	w.await("a backup", func() bool { return w.backups("lab") > 0 })
}
