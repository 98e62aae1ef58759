package reconcile

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func (s *schedule) wantK3sSteps(p *Plan, want string) {
	s.t.Helper()
	var steps []string
	for _, step := range p.Steps {
		steps = append(steps, string(step.Action)+" "+step.Target)
	}
	if got := strings.Join(steps, ", "); got != want || len(p.Blockers) > 0 {
		s.t.Fatalf("got the steps %q and the blockers %+v, want %q\n%s", got, p.Blockers, want, s.events.All())
	}
}

// killWhen ends a run at its first write after something has happened.
func killWhen(l *link, happened func() bool) *link {
	for write := range 200 {
		l.before[write] = func() {
			if happened() {
				l.kill()
			}
		}
	}
	return l
}

// onOneServer founds a K3s cluster on the first of all the lab's machines.
func onOneServer(t *testing.T, test func(t *testing.T, s *schedule, all []*specNode)) {
	synctest.Test(t, func(t *testing.T) {
		s := &schedule{t: t, simulation: newSimulation(t, &simulatedK3s{}, true)}
		defer s.close()
		all := s.nodes
		s.nodes = all[:1]
		defer func() { s.nodes = all }()
		s.load()
		s.must(s.apply(s.newLink("found")))
		s.founding = false
		test(t, s, all)
	})
}

func TestASQLiteServerIsUpgradedAndGetsCompany(t *testing.T) {
	onOneServer(t, func(t *testing.T, s *schedule, all []*specNode) {
		s.commitLayer("k3s: {version: v1.32.1+k3s1}")
		s.must(s.apply(s.newLink("upgrade")))

		s.nodes, s.allow = all[:2], []string{"datastore"}
		s.load()
		s.must(s.apply(s.newLink("grow")))
		s.wantK3sSteps(s.plan(), "")
		if text, _ := s.k3sHost("cp1").Disk.Read(k3sconf.EnrollmentFile); len(s.cluster.Etcd().Members) != 2 ||
			strings.Contains(string(text), "cluster-init") {
			t.Errorf("got the members %v, and the founder has\n%s", s.cluster.Etcd().Members, text)
		}
	})
}

func TestASnapshotWaitsForK3ssOwn(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		for _, name := range []string{"cp1", "cp2", "cp3"} {
			s.k3sHost(name).RefuseSnapshots(2)
		}
		s.commitLayer("k3s: {version: v1.32.1+k3s1}")
		s.must(s.apply(s.newLink("upgrade")))
	})
}

func TestAServerStaysOnItsNewMinor(t *testing.T) {
	const before, minor = "v1.33.7+k3s3", "v1.34.3+k3s1"
	for _, c := range []struct{ slow, to, runs string }{
		{slow: "cp3", to: minor, runs: minor},
		{slow: "cp3", to: "v1.33.8+k3s1", runs: before},
		{slow: "worker1", to: minor, runs: before},
	} {
		onLab(t, &simulatedK3s{version: before}, func(t *testing.T, s *schedule) {
			s.commitLayer("k3s: {version: " + c.to + "}")
			l := s.newLink("upgrade")
			// The kubelet is late, and all else of the new version runs.
			result, err := s.applyWith(l, Request{Progress: func(e Event) {
				if e.Target == c.slow && strings.HasPrefix(e.Message, "restarting") {
					s.inject(c.slow, sim.NoKubelet)
				}
			}}, nil)
			if running, _ := s.k3sHost(c.slow).Running(); err == nil || running != c.runs {
				t.Fatalf("%+v: it runs %q after %v\n%s", c, running, err, s.events.All())
			}
			if c.runs == minor {
				record, _ := s.cluster.Kube.Record(t.Context())
				if left := result.Failures[0].Aftermath; record.Snapshot == "" || left.Snapshot != record.Snapshot ||
					left.Obstacle != plan.OneWay {
					t.Errorf("the snapshot %q is not named in %+v", record.Snapshot, left)
				}
				// Nor does a revert put the former binary back, even while the server is not ready.
				s.inject(c.slow, sim.EtcdAlarm)
				s.commitLayer("k3s: {version: " + before + "}")
				if !slices.ContainsFunc(s.plan().Blockers, func(b plan.Blocker) bool {
					return b.Name == "version-step" && b.Target == c.slow
				}) {
					t.Errorf("a revert has the blockers %+v", s.plan().Blockers)
				}

				// Nor does the undo of a later change.
				s.commitLayer("{k3s: {version: " + minor + "}, controlPlanes: {k3sConfig: {debug: true}}}")
				_ = s.apply(s.newLink("later"))
				if running, _ := s.k3sHost(c.slow).Running(); running != minor {
					t.Fatalf("it runs %q after a later change\n%s", running, s.events.All())
				}
			}
			s.heal()
			s.must(s.apply(s.newLink("again")))
			s.wantK3sSteps(s.plan(), "")
		})
	}
}

func TestARemovedServerDoesNotStartAgain(t *testing.T) {
	// The founder would start an empty cluster, and any other would join again.
	for _, name := range []string{"cp1", "cp2"} {
		distribution := &simulatedK3s{version: "v1.33.7+k3s3"}
		onLab(t, distribution, func(t *testing.T, s *schedule) {
			since := s.events.FromNow()
			s.node(name).state = clusters.Absent
			s.load()
			_ = s.apply(killWhen(s.newLink("killed"), func() bool { return since().Count(sim.EventEtcdRemove) > 0 }))
			time.Sleep(10 * simulatedReboot)
			s.inject(name, sim.Reboot)
			time.Sleep(10 * simulatedReboot)
			if history := since(); history.Count(sim.EventBootstrap)+history.Count(sim.EventEtcdJoin) > 0 {
				t.Fatalf("%s came back:\n%s", name, history)
			}
			servers := *distribution.servers.Load()
			if slices.Contains(servers, "https://"+s.node(name).address+":6443") {
				t.Errorf("the client may ask %s: %v", name, servers)
			}
			s.must(s.apply(s.newLink("again")))
			s.wantK3sSteps(s.plan(), "")
			if left := s.k3sHost(name).Disk.List(k3sconf.Server.DropInDir()); len(left) > 0 {
				t.Errorf("%s keeps %v", name, left)
			}
		})
	}
}

func (s *schedule) dropDatastore(name string) {
	s.must(s.k3sHost(name).Command("systemctl disable --now k3s"))
	s.must(s.k3sHost(name).Disk.RemoveAll(k3sconf.DataDir + "/server/db"))
}

func TestAFounderWithoutDataIsNotTakenForTheCluster(t *testing.T) {
	distribution := &simulatedK3s{}
	onLab(t, distribution, func(t *testing.T, s *schedule) {
		s.dropDatastore("cp1")
		s.must(s.k3sHost("cp1").Command("systemctl start k3s"))
		time.Sleep(20 * simulatedReboot)
		p, servers := s.plan(), *distribution.servers.Load()
		if len(p.Blockers) == 0 || p.Blockers[0].Name != "identity" || p.Blockers[0].Target != "cp1" ||
			!slices.Equal(servers, []string{"https://127.0.0.12:6443", "https://127.0.0.13:6443"}) {
			t.Fatalf("got the blockers %+v, and the client asks %v", p.Blockers, servers)
		}
		s.dropDatastore("cp1")
		s.must(s.apply(s.newLink("rejoin")))
		s.wantK3sSteps(s.plan(), "")
	})
}

func TestAFounderLearnsToJoinAtItsNextChange(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.commitLayer("controlPlanes: {k3sConfig: {debug: true}}")
		s.must(s.apply(s.newLink("change")))
		s.wantK3sSteps(s.plan(), "")
		since := s.events.FromNow()
		s.dropDatastore("cp1")
		s.must(s.k3sHost("cp1").Command("systemctl start k3s"))
		time.Sleep(5 * simulatedReboot)
		if since().Count(sim.EventBootstrap) > 0 {
			t.Errorf("it founds a second cluster:\n%s", since())
		}
	})
}

// runbookCommand returns the command of docs/k3s.md that begins with these words.
func runbookCommand(t *testing.T, start string) string {
	t.Helper()
	page, err := os.ReadFile("../docs/k3s.md")
	command := regexp.MustCompile(regexp.QuoteMeta(start) + "[^`\n]*").Find(page)
	if err != nil || command == nil {
		t.Fatalf("docs/k3s.md has no %q: %v", start, err)
	}
	return string(command)
}

func TestTheRunbookMendsALostQuorum(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.plant("kept")
		s.dropDatastore("cp1")
		s.dropDatastore("cp3")
		survivor := s.k3sHost("cp2")
		s.must(survivor.Command(runbookCommand(t, "systemctl disable --now k3s")))
		s.must(survivor.Command(runbookCommand(t, "k3s server --cluster-reset ")))
		s.must(survivor.Command(runbookCommand(t, "systemctl enable --now k3s")))
		time.Sleep(3 * simulatedReboot)
		for _, name := range []string{"cp1", "cp3"} {
			s.must(s.cluster.Kube.DeleteNode(t.Context(), name))
		}
		time.Sleep(3 * simulatedReboot)

		since := s.events.FromNow()
		s.wantK3sSteps(s.plan(), "enroll cp1, enroll cp3")
		s.must(s.apply(s.newLink("rejoin")))
		s.wantK3sSteps(s.plan(), "")
		if since().Count(sim.EventBootstrap) > 0 || len(s.cluster.Etcd().Members) != 3 || !s.has("kept") {
			t.Errorf("got the members %v after\n%s", s.cluster.Etcd().Members, since())
		}
	})
}

func TestK3sIsAskedOnItsSupervisorPort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &schedule{t: t, simulation: newSimulation(t, &simulatedK3s{}, true)}
		defer s.close()
		s.commitLayer("controlPlanes: {k3sConfig: {supervisor-port: 9345}}")
		s.must(s.apply(s.newLink("found")))
		r := s.open(s.newLink("snapshot"))
		defer r.Close()
		_, err := r.SaveSnapshot(t.Context(), Request{Allow: s.allow})
		s.must(err)
	})
}

func TestAnExternalDatastoreHasNoSnapshot(t *testing.T) {
	onOneServer(t, func(t *testing.T, s *schedule, _ []*specNode) {
		s.allow = append(s.allow, "datastore")
		s.commitLayer("controlPlanes: {k3sConfig: {datastore-endpoint: 'postgres://db.example.test/k3s'}}")
		s.must(s.apply(s.newLink("move")))

		r := s.open(s.newLink("snapshot"))
		defer r.Close()
		path, err := r.SaveSnapshot(t.Context(), Request{Allow: s.allow})
		if err == nil || !strings.Contains(err.Error(), "external") {
			t.Errorf("got %q, %v for the SQLite database that is left", path, err)
		}
	})
}

func TestTheBinaryFindsAPlaceOnAReadOnlyImage(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.distribution.boot(s.simulation, s.addNode("worker3"), nil)
		s.inject("worker3", k3shost.ReadOnlyImage)
		s.load()
		s.must(s.apply(s.newLink("join")))

		// Here the image has brought K3s.
		s.inject("worker1", k3shost.ReadOnlyImage)
		s.commitLayer("k3s: {version: v1.32.1+k3s1}")
		if b := s.plan().Blockers; len(b) != 1 || b[0].Name != "install-dir" || b[0].Target != "worker1" || b[0].Final {
			t.Fatalf("got the blockers %+v", b)
		}
		s.allow = []string{"install-dir"}
		s.must(s.apply(s.newLink("upgrade")))
		s.wantK3sSteps(s.plan(), "")
	})
}

const oneDay = 24 * time.Hour

func (s *schedule) expireIn(left time.Duration, names ...string) {
	for _, name := range names {
		s.k3sHost(name).ExpireIn(left)
	}
	time.Sleep(3 * s.cluster.Heartbeat)
}

func (s *schedule) wantRenewed() {
	s.t.Helper()
	p := s.plan()
	s.wantK3sSteps(p, "")
	for _, n := range p.Nodes {
		if !n.Healthy || time.Until(n.CertificateExpiry) < 90*oneDay {
			s.t.Errorf("got %+v", n)
		}
	}
}

func TestCertificatesAreRenewedInTime(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		// A restart would not renew these yet.
		s.expireIn(100*oneDay, "cp1")
		s.expireIn(80*oneDay, "cp2", "worker1")
		s.expireIn(-oneDay, "cp3")
		p := s.plan()
		s.wantK3sSteps(p, "restart cp3, restart cp2, restart worker1")
		if left := time.Until(p.Nodes[0].CertificateExpiry); left.Round(oneDay) != 100*oneDay {
			t.Errorf("cp1 has %s left", left)
		}
		since := s.events.FromNow()
		_, err := s.unattended(Request{})
		s.must(err)
		s.wantRenewed()
		if since().MostDown() != 1 {
			t.Errorf("more than one node was down:\n%s", since())
		}
	})
}

func TestOurCredentialIsOneThatHasNotExpired(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.expireIn(-oneDay, "cp1")
		_, err := s.unattended(Request{})
		s.must(err)
		s.wantRenewed()
	})
}

func TestExpiredCertificatesAreRenewedWithoutTheAPI(t *testing.T) {
	for _, killed := range []bool{false, true} {
		onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
			s.expireIn(-oneDay, "cp1", "cp2", "cp3", "worker1", "worker2")
			// No change goes along where no gate guards it.
			s.commitLayer("defaults: {k3sConfig: {debug: true}}")
			s.wantK3sSteps(s.plan(), "restart cp1, restart cp2, restart cp3, restart worker1, restart worker2")
			if _, err := s.unattended(Request{}); !errors.Is(err, ErrNeedsPerson) {
				t.Errorf("the controller got %v", err)
			}
			since := s.events.FromNow()
			if killed {
				_ = s.apply(killWhen(s.newLink("killed"), func() bool { return since().Count(sim.EventUp) > 0 }))
			}

			// One reconciler sees it all through, and so has to take up the new credential.
			l := s.newLink("renew")
			r := s.open(l)
			defer r.Close()
			_, err := r.Apply(t.Context(), Request{})
			s.must(err)
			if history := since(); history.Count(sim.EventRestart) != 5 || history.Count(sim.EventConfigure) > 0 {
				t.Errorf("want one plain restart each:\n%s", history)
			}
			time.Sleep(s.cluster.Heartbeat)
			_, err = r.Apply(t.Context(), Request{})
			s.must(err)
			s.wantRenewed()
		})
	}
}

func TestThePlanNamesWhatElseRebootsAHost(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		for _, c := range []struct{ unit, name, file, on, off string }{
			{"zincati.service", "Zincati", "/etc/zincati/config.d/90-site.toml", "", "[updates]\nenabled = false\n"},
			{"locksmithd.service", "locksmithd", "/etc/flatcar/update.conf", "GROUP=stable\n", "REBOOT_STRATEGY=off\n"},
			{
				"transactional-update.timer", "transactional-update", "/etc/transactional-update.conf",
				"#REBOOT_METHOD=none\n", `REBOOT_METHOD="none"`,
			},
			{
				"bootc-fetch-apply-updates.timer", "bootc",
				"/etc/systemd/system/bootc-fetch-apply-updates.service.d/site.conf",
				"", "[Service]\nExecStart=\nExecStart=/usr/bin/bootc upgrade --quiet\n",
			},
			{
				"apt-daily-upgrade.timer", "unattended-upgrades", "/etc/apt/apt.conf.d/50unattended-upgrades",
				`Unattended-Upgrade::Automatic-Reboot "true";`, `//Unattended-Upgrade::Automatic-Reboot "true";`,
			},
		} {
			set := func(text string) []string {
				for _, name := range []string{"cp2", "worker1"} {
					s.k3sHost(name).AddUnit(c.unit)
					s.must(s.k3sHost(name).Disk.Write(c.file, []byte(text), 0o644))
				}
				// A unit that is installed and does not run reboots nothing.
				s.must(s.k3sHost("cp1").Disk.Write("/usr/lib/systemd/system/"+c.unit, []byte("[Unit]"), 0o644))
				return s.plan().Warnings
			}
			if got := set(c.on); len(got) != 1 || !strings.HasPrefix(got[0], c.name+" reboots cp2, worker1 ") {
				t.Errorf("%s: got %q", c.name, got)
			}
			if got := set(c.off); len(got) > 0 {
				t.Errorf("%s, turned off: got %q", c.name, got)
			}
		}
	})
}
