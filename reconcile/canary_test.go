package reconcile

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gitopsctl/gitopsctl/clusters"
)

// commitOwn gives nodes a release of their own through a group of each one's name, or with "null" takes it back.
func (s *schedule) commitOwn(setting string, releases map[string]string) {
	var groups []string
	for name, release := range releases {
		if n := s.node(name); !strings.Contains(n.settings, "groups:") {
			n.settings = fmt.Sprintf("groups: [%s], %s", name, n.settings)
		}
		groups = append(groups, fmt.Sprintf("%s: {%s: %s}", name, setting, release))
	}
	s.commitLayer("groups: {" + strings.Join(groups, ", ") + "}")
}

// wantUpgrades applies a commit, and wants exactly these upgrades from the live plan and from the offline one.
func (s *schedule) wantUpgrades(want string, commit func()) {
	s.t.Helper()
	base := s.tree()
	commit()
	offline, err := Compare(base, s.tree(), []string{"lab"})
	s.must(err)
	// The lab's recipient of snapshots is in no file.
	offline[0].Blockers = slices.DeleteFunc(offline[0].Blockers, func(b Blocker) bool {
		return b.Name == "unencrypted-snapshot"
	})
	for _, p := range []*Plan{offline[0], s.plan()} {
		var got []string
		for _, step := range p.Steps {
			got = append(got, strings.TrimPrefix(string(step.Action)+" "+step.Target, "upgrade "))
		}
		if slices.Sort(got); strings.Join(got, " ") != want || len(p.Blockers) > 0 {
			s.t.Fatalf("got the steps %q and the blockers %+v, want upgrades of %q", got, p.Blockers, want)
		}
	}
	s.must(s.apply(s.newLink("run")))
	s.wantInSync()
}

// wantRunning lists the releases of the machines in the spec's order.
func (s *schedule) wantRunning(want string) {
	s.t.Helper()
	var got []string
	for _, n := range s.nodes {
		var release string
		if s.spec.K3s != nil {
			release, _ = s.k3sHost(n.name).Running()
		} else {
			release, _ = s.talosMachine(n.name).Running()
		}
		got = append(got, strings.TrimSuffix(release, "+k3s1"))
	}
	if strings.Join(got, " ") != want {
		s.t.Fatalf("the nodes run %s, want %s", got, want)
	}
}

func TestATalosCanary(t *testing.T) {
	onLab(t, talosAt("v1.12.6", ""), func(t *testing.T, s *schedule) {
		own := func(release string) { s.commitOwn("talosVersion", map[string]string{"worker2": release}) }
		s.wantUpgrades("worker2", func() { own("v1.13.7") })
		s.wantRunning("v1.12.6 v1.12.6 v1.12.6 v1.12.6 v1.13.7")

		own("null")
		if losses := lossTargets(s.plan()); !slices.Equal(losses, []string{"worker2 downgrade Talos v1.13"}) {
			t.Errorf("the way back loses %q", losses)
		}
		own("v1.13.7")

		s.wantUpgrades("cp1 cp2 cp3 worker1", func() {
			own("null")
			s.commitLayer("talos: {version: v1.13.7}")
		})
		s.wantRunning("v1.13.7 v1.13.7 v1.13.7 v1.13.7 v1.13.7")

		s.wantUpgrades("cp1 cp2 cp3 worker1", func() {
			own("v1.13.7")
			s.commitLayer("talos: {version: v1.13.8}")
		})
		const held = "talosVersion holds worker2 on Talos v1.13.7, behind talos.version v1.13.8"
		if warnings := s.plan().Warnings; !slices.Contains(warnings, held) {
			t.Errorf("got the warnings %q", warnings)
		}
	})
}

func TestACanaryControlPlaneAndEtcd(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(_ *testing.T, s *schedule) {
		own := func(cp1, others string) {
			s.commitOwn("talosVersion", map[string]string{"cp1": cp1, "cp2": others, "cp3": others})
		}
		s.wantUpgrades("cp1", func() { own("v1.14.0", "null") })
		own("null", "v1.14.0")
		s.wantBlockedBy("etcd-version", "cp1 would go back to etcd 3.6 while the plan upgrades every member")

		// The others have kept the data at 3.6.
		own("v1.14.0", "null")
		s.wantUpgrades("cp1", func() { own("null", "null") })

		s.wantUpgrades("cp1 cp2 cp3", func() { own("v1.14.0", "v1.14.0") })
		s.distribution.boot(s.simulation, s.addNode("cp4"), nil)
		s.load()
		s.wantBlockedBy("etcd-version", "cp4 would run etcd 3.6, which cannot join")
	})
}

func TestControlPlanesStayWithinAMinorOfWhatRuns(t *testing.T) {
	onLab(t, talosAt("v1.12.6", ""), func(_ *testing.T, s *schedule) {
		s.node("cp3").state = clusters.Paused
		s.commitLayer("talos: {version: v1.13.7}")
		s.must(s.apply(s.newLink("run")))
		s.commitOwn("talosVersion", map[string]string{"cp1": "v1.14.0"})
		s.wantBlockedBy("version-skew", "cp1 would run Talos v1.14.0, more than one minor from the v1.12.6 of cp3")
	})
}

func TestAK3sCanary(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(_ *testing.T, s *schedule) {
		own := func(server, agent string) {
			s.commitOwn("k3sVersion", map[string]string{"cp2": server, "worker2": agent})
		}
		// Two releases in one plan have a binary each.
		s.wantUpgrades("cp2 worker2", func() { own("v1.33.1+k3s1", "v1.32.1+k3s1") })
		s.wantRunning("v1.32.0 v1.33.1 v1.32.0 v1.32.0 v1.32.1")

		s.wantUpgrades("worker2", func() { own("v1.33.1+k3s1", "null") })
		own("null", "null")
		s.wantBlockedBy("version-step", "K3s v1.33.1+k3s1 to v1.32.0+k3s1 is a downgrade")
		own("v1.33.1+k3s1", "null")

		s.wantUpgrades("cp1 cp3 worker1 worker2", func() {
			own("null", "null")
			s.commitLayer("k3s: {version: v1.33.1+k3s1}")
		})
		s.wantRunning("v1.33.1 v1.33.1 v1.33.1 v1.33.1 v1.33.1")
	})
}

func TestAClusterIsFoundedOnItsOldestMinor(t *testing.T) {
	for _, c := range []struct {
		distribution simulatedDistribution
		setting, own string
	}{
		{talosAt("v1.13.7", ""), "talosVersion", "v1.14.0"},
		{&simulatedK3s{}, "k3sVersion", "v1.33.1+k3s1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &schedule{t: t, simulation: newSimulation(t, c.distribution, true)}
			defer s.close()
			s.commitOwn(c.setting, map[string]string{"cp1": c.own})
			founds := func(step Step) bool { return step.Action == "bootstrap" && step.Target == "cp2" }
			if steps := s.plan().Steps; !slices.ContainsFunc(steps, founds) {
				t.Fatalf("got the steps %+v", steps)
			}
			s.must(s.apply(s.newLink("found")))
			s.founding = false
			s.wantInSync()
		})
	}
}
