package e2e

import (
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func TestTheControllerBacksUpAndStaysOutOfARestore(t *testing.T) {
	t.Parallel()
	f := newFleet(t, lab.Options{ControlPlanes: 1, Workers: 1, RebootTime: 150 * time.Millisecond})
	f.useBucket(t)
	commit := f.commit(t, "Back up to a bucket")
	c := serveWith(t, f.shell, binary(t, "gitopsctl"), "--repo", f.dir)
	c.awaitState(t, commit, status.InSync)
	c.awaitCluster(t, "a backup", func(k status.Cluster) bool {
		return k.Snapshots != nil && !k.Snapshots.Newest.IsZero()
	})
	c.wantMetric(t, `gitopsctl_cluster_snapshot_age_seconds{cluster="lab"}`)

	f.write(t, "clusters/lab/later.yaml",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: later, namespace: default}}")
	f.edit(t, "manifests: [{name: later, path: later.yaml}]")
	commit = f.commit(t, "Add what the restore is to take back")
	c.awaitState(t, commit, status.InSync)
	f.kubectl(t, "get", "configmap", "later")
	wantNoLater := func() {
		t.Helper()
		c.awaitChecks(t)
		f.startProgram(t, "kubectl", "get", "configmap", "later").wait(t).wantText(t, "NotFound")
	}

	since := f.lab.Events.FromNow()
	f.inject(t, "cp1", sim.LoseData)
	c.await(t, "the page to point to restore", func() bool {
		return strings.Contains(c.get(t, "/clusters/lab"), "gitopsctl restore") &&
			answers(f.cluster.Machine("cp1").Address+":50000")
	})

	// This shell has only the bucket. Its restore is killed once the old data serves.
	killed := f.start(t, "restore", "lab", "--yes")
	killed.await(t, "the reboot of worker1", func() bool {
		return regexp.MustCompile(`reboot worker1 +prepare .*started`).MatchString(killed.output())
	})
	killed.signal(t, syscall.SIGKILL)
	if k := c.awaitState(t, commit, status.Blocked); !strings.Contains(k.Message, "has not ended") {
		t.Errorf("the controller says: %s", k.Message)
	}
	wantNoLater()

	f.ok(t, "restore", "lab", "--yes").wantText(t, "goes on with a restore")
	wantEvents(t, since(), sim.EventDataRestored, "cp1")
	if k := c.awaitState(t, commit, status.OutOfSync); !strings.Contains(k.Message, "was restored from") {
		t.Errorf("the controller says: %s", k.Message)
	}
	wantNoLater()
	f.apply(t)
	c.awaitState(t, commit, status.InSync)
}
