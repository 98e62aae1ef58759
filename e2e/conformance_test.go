package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// conformanceRun is a lab, and the installed gitopsctl as a conformance run finds it.
type conformanceRun struct {
	fleet
	report string
}

func newConformanceRun(t *testing.T, options lab.Options) conformanceRun {
	options.RebootTime = 150 * time.Millisecond
	c := conformanceRun{newFleet(t, options), filepath.Join(t.TempDir(), "report.md")}
	c.shell = c.with("PATH=" + filepath.Dir(binary(t, "gitopsctl")) + string(os.PathListSeparator) + os.Getenv("PATH"))
	return c
}

func (c conformanceRun) start(t *testing.T, flags ...string) *process {
	return c.startProgram(t, binary(t, "gitopsctl-conformance"),
		append([]string{"--fleet", ".", "--cluster", "lab", "--report", c.report}, flags...)...)
}

// wantRestored returns the report, once it has found the spec and the cluster as they were.
func (c conformanceRun) wantRestored(t *testing.T) string {
	t.Helper()
	if changed := c.git(t, "status", "--porcelain"); changed != "" {
		t.Errorf("the run left the fleet changed:\n%s", changed)
	}
	c.wantEmptyPlan(t)
	report, err := os.ReadFile(c.report)
	check(t, err)
	spec, err := c.cluster.Spec()
	check(t, err)
	for _, secret := range spec.Sensitive {
		if strings.Contains(string(report), secret) {
			t.Errorf("the report holds a secret:\n%s", report)
		}
	}
	return string(report)
}

func TestConformanceOnTalos(t *testing.T) {
	t.Parallel()
	c := newConformanceRun(t, lab.Options{ControlPlanes: 3, Workers: 1})
	since := c.lab.Events.FromNow()
	c.start(t).wait(t).wantCode(t, 2).wantText(t, "type its name", "nothing was changed")
	c.start(t, "--disposable", "yes").wait(t).wantCode(t, 2).wantText(t, "nothing was changed")
	c.editNode(t, "cp1", "labels: {not: applied}")
	c.start(t, "--disposable", "lab").wait(t).wantCode(t, 2).wantText(t, "not ready for the run", "configure cp1")
	c.discard(t)
	if events := since(); len(events) > 0 {
		t.Fatalf("a refused run touched a node:\n%s", events)
	}

	c.start(t, "--disposable", "lab").wait(t).wantCode(t, 0)
	if report := c.wantRestored(t); strings.Count(report, "| passed |") != 8 {
		t.Errorf("want eight checks passed:\n%s", report)
	}
	events := since()
	if events.Count(sim.EventRollback) != 1 || events.Count(sim.EventSnapshot) != 1 ||
		events.Count(sim.EventDown) < 2 || events.Count(sim.EventQuorumLost) > 0 {
		t.Errorf("want a rollback, a snapshot and reboots, with quorum kept:\n%s", events)
	}
}

func TestConformanceOnK3s(t *testing.T) {
	t.Parallel()
	c := newConformanceRun(t, lab.Options{Distro: "k3s", ControlPlanes: 3, Workers: 1})
	c.start(t, "--disposable", "lab").wait(t).wantCode(t, 0)
	report := c.wantRestored(t)
	if strings.Count(report, "| passed |") != 6 || strings.Count(report, "| skipped |") != 2 {
		t.Errorf("want all passed but the trials:\n%s", report)
	}

	// A node that stays dark fails its check, and the run still puts all back.
	c.edit(t, "rollout: {nodeTimeout: 6s}")
	c.commit(t, "Wait less")
	c.inject(t, "worker1", sim.Hang)
	running := c.start(t, "--disposable", "lab")
	running.await(t, "its edit", func() bool { return c.git(t, "status", "--porcelain") != "" })
	c.start(t, "--disposable", "lab").wait(t).wantCode(t, 2).wantText(t, "another run is under way")
	running.awaitText(t, "live change: failed")
	c.inject(t, "worker1", sim.Heal)
	running.wait(t).wantCode(t, 1)
	report = c.wantRestored(t)
	for _, want := range []string{"did not pass", "configure worker1", "| drift | not run |", "| revert | passed |"} {
		if !strings.Contains(report, want) {
			t.Errorf("want %q in:\n%s", want, report)
		}
	}
	if strings.Contains(report, "Starting k3s-agent") {
		t.Errorf("the report has the node's log:\n%s", report)
	}
}
