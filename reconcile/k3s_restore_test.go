package reconcile

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/rotate"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// k3sRestore is a cluster whose snapshot has "first" and not "later".
type k3sRestore struct {
	*schedule
	snapshot string
	since    func() sim.History
}

func onK3sWithSnapshot(t *testing.T, name string, d k3sKind, story func(*k3sRestore)) {
	t.Run(name, func(t *testing.T) {
		onLab(t, &simulatedK3s{sqlite: d.sqlite, version: d.version}, func(_ *testing.T, s *schedule) {
			s.plant("first")
			r := s.open(s.newLink("save"))
			defer r.Close()
			saved, err := r.SaveSnapshot(s.t.Context(), Request{})
			s.must(err)
			s.plant("later")
			story(&k3sRestore{schedule: s, snapshot: path.Base(saved), since: s.events.FromNow()})
		})
	})
}

type k3sKind struct {
	sqlite  bool
	version string
}

var (
	withEtcd, withSQLite = k3sKind{}, k3sKind{sqlite: true}
	k3sDatastores        = map[string]k3sKind{"etcd": withEtcd, "SQLite": withSQLite}
)

func (x *k3sRestore) servers() (names []string) {
	for _, n := range x.nodes {
		if n.role == clusters.ControlPlane && n.state == clusters.Present && !n.dead {
			names = append(names, n.name)
		}
	}
	return names
}

// strike gives the machines time to show what comes of a fault.
func (x *k3sRestore) strike(fault sim.Fault, names ...string) {
	for _, name := range names {
		x.inject(name, fault)
	}
	time.Sleep(15 * simulatedReboot)
	x.since = x.events.FromNow()
}

func (x *k3sRestore) request() Request {
	return Request{Restore: &Restore{Snapshot: x.snapshot}, Allow: x.allow, Progress: func(e Event) {
		x.cluster.Record(e.Target, "said", string(e.Action)+" "+e.Message)
	}}
}

func (x *k3sRestore) run(l *link) error {
	_, err := x.applyWith(l, x.request(), nil)
	l.end()
	x.note("exit", fmt.Sprint(err))
	return err
}

func (x *k3sRestore) preview() *Plan {
	r := x.open(x.newLink("preview"))
	defer r.Close()
	p, err := r.Plan(x.t.Context(), x.request())
	x.must(err)
	return p
}

// restore sees a restore through, and wants the snapshot's objects and nothing left to do.
func (x *k3sRestore) restore() {
	x.t.Helper()
	x.must(x.run(x.newLink("restore")))
	x.wantRestored()
	x.wantK3sSteps(x.plan(), "")
}

func (x *k3sRestore) wantRestored() {
	x.t.Helper()
	serving := x.cluster.Serving()
	if !x.has("first") || x.has("later") || !slices.Equal(serving, x.servers()) ||
		x.since().Count(sim.EventBootstrap) > 0 {
		x.t.Fatalf("first: %v, later: %v, serving: %v, after\n%s", x.has("first"), x.has("later"), serving, x.since())
	}
	for _, name := range x.servers() {
		x.wantNoPlainSnapshot(name)
		if text, _ := x.k3sHost(name).Disk.Read(k3sconf.EnrollmentFile); len(serving) > 1 &&
			!strings.Contains(string(text), "server: ") {
			x.t.Errorf("%s would found a cluster if it lost its data:\n%s", name, text)
		}
	}
}

func (x *k3sRestore) wantNoPlainSnapshot(name string) {
	x.t.Helper()
	disk := x.k3sHost(name).Disk
	left := append(disk.List(k3sconf.DataDir+"/server/gitopsctl-restore"), disk.List("/run/systemd/system")...)
	if left = slices.DeleteFunc(left, func(file string) bool { return path.Ext(file) == ".service" }); len(left) > 0 {
		x.t.Errorf("%s keeps %v", name, left)
	}
}

// asideOn returns the first folder in which a restore said that it keeps a host's former data.
func (x *k3sRestore) asideOn(name string) string {
	for _, e := range x.since() {
		if _, folder, found := strings.Cut(e.Detail, "former data stays in "); found && e.Node == name {
			return folder
		}
	}
	return "nowhere"
}

func TestAK3sClusterIsRestored(t *testing.T) {
	t.Parallel()
	for name, kind := range k3sDatastores {
		onK3sWithSnapshot(t, name+" that has founded itself anew without its data", kind, func(x *k3sRestore) {
			x.strike(sim.LoseData, x.servers()...)
			x.restore()
		})
		onK3sWithSnapshot(t, name+" on blank hosts", kind, func(x *k3sRestore) {
			x.strike(sim.Replace, append(x.servers(), "worker2")...)
			x.restore()
		})
		onK3sWithSnapshot(t, name+" on hosts with other names and addresses", kind, func(x *k3sRestore) {
			for i, name := range x.servers() {
				x.inject(name, sim.PowerOff)
				x.node(name).state, x.node(name).dead = clusters.Absent, true
				x.distribution.boot(x.simulation, x.addNode(fmt.Sprint("cp", 4+i)), nil)
			}
			x.load()
			if kind.sqlite {
				// The former server would count as a second one.
				all := x.nodes
				x.nodes = x.nodes[1:]
				x.load()
				defer func() { x.nodes = all }()
			}
			x.restore()
			if objects, _ := x.cluster.Kube.Nodes(x.t.Context()); objects["cp1"] != nil {
				x.t.Error("the Node cp1 is still there")
			}
		})
		onK3sWithSnapshot(t, name+" that runs, and then from what was left", kind, func(x *k3sRestore) {
			own := k3sconf.DataDir + "/server/db/snapshots/scheduled"
			x.must(x.k3sHost("cp1").Disk.Write(own, []byte("K3s's own"), 0o600))
			passwords := x.passwordSecrets()
			x.restore()
			disk, aside := x.k3sHost("cp1").Disk, x.asideOn("cp1")
			if !disk.Exists(own) || !disk.Exists(aside+"/tls") ||
				!disk.Exists(aside+"/state.db") && !disk.Exists(aside+"/etcd/member/snap/db") {
				x.t.Errorf("cp1 has lost data, of which %s should have the most", aside)
			}
			if now := x.passwordSecrets(); now["worker1"] != passwords["worker1"] || len(now) != len(x.nodes) {
				x.t.Errorf("the node passwords were %v, and are %v", passwords, now)
			}

			r := x.open(x.newLink("list"))
			defer r.Close()
			list, err := r.ListSnapshots(x.t.Context())
			x.must(err)
			x.snapshot = list[slices.IndexFunc(list, func(s Snapshot) bool { return s.Salvage })].Name
			x.must(x.run(x.newLink("salvage")))
			if !x.has("later") {
				x.t.Errorf("%s lacks the later objects", x.snapshot)
			}
		})
	}
	onK3sWithSnapshot(t, "a founder that runs a cluster of its own", withEtcd, func(x *k3sRestore) {
		x.strike(sim.LoseData, "cp1")
		if p := x.plan(); len(p.Blockers) == 0 || p.Blockers[0].Name != "identity" {
			x.t.Fatalf("cp1 is no stranger: %+v", p.Blockers)
		}
		x.wantK3sSteps(x.preview(), "lock cluster, upload cp1, upload cp2, upload cp3, stop cp2, stop cp3, "+
			"stop cp1, salvage cp2, salvage cp3, salvage cp1, wipe cp2, wipe cp3, wipe cp1, restore cp1, "+
			"rejoin cp2, rejoin cp3, rejoin worker1, rejoin worker2, unlock cluster")
		x.restore()
	})
	onK3sWithSnapshot(t, "a founder with an authority of its own", withEtcd, func(x *k3sRestore) {
		x.must(x.k3sHost("cp1").Disk.RemoveAll(k3sconf.DataDir + "/server"))
		x.strike(sim.Reboot, "cp1")
		x.restore()
	})
	onK3sWithSnapshot(t, "SQLite under a new authority, which the agents have met", withSQLite, func(x *k3sRestore) {
		x.must(x.k3sHost("cp1").Disk.RemoveAll(k3sconf.DataDir + "/server"))
		x.strike(sim.Reboot, "cp1", "worker1")
		x.restore()
	})
	onK3sWithSnapshot(t, "with a node that came after the snapshot", withEtcd, func(x *k3sRestore) {
		x.distribution.boot(x.simulation, x.addNode("worker3"), nil)
		x.load()
		x.must(x.apply(x.newLink("grow")))
		x.restore()
	})
	onK3sWithSnapshot(t, "without a server that is to go", withEtcd, func(x *k3sRestore) {
		x.node("cp1").state = clusters.Absent
		x.load()
		x.must(x.run(x.newLink("restore")))
		x.wantRestored()
		x.wantK3sSteps(x.plan(), "remove cp1")
		x.must(x.apply(x.newLink("remove")))
		if left := x.k3sHost("cp1").Disk.List(k3sconf.Server.DropInDir()); len(left) > 0 {
			x.t.Errorf("cp1 keeps %v", left)
		}
	})
}

// passwordSecrets maps each node to its password's hash.
func (x *k3sRestore) passwordSecrets() map[string]string {
	list, err := x.core().Secrets(metav1.NamespaceSystem).List(x.t.Context(), metav1.ListOptions{})
	x.must(err)
	hashes := map[string]string{}
	for _, secret := range list.Items {
		if name, found := strings.CutSuffix(secret.Name, ".node-password.k3s"); found {
			hashes[name] = string(secret.Data["hash"])
		}
	}
	return hashes
}

func TestARestoreTakesAK3sUpgradeBack(t *testing.T) {
	t.Parallel()
	const before, bucket = "v1.33.7+k3s3", "controlPlanes: {k3sConfig: {etcd-s3: true, etcd-s3-bucket: backups}}"
	for _, failsOn := range []string{"cp3", "none"} {
		onK3sWithSnapshot(t, "failed on "+failsOn, k3sKind{version: before}, func(x *k3sRestore) {
			x.commitLayer("{k3s: {version: v1.34.3+k3s1}, " + bucket + "}")
			_, err := x.applyWith(x.newLink("upgrade"), Request{Progress: func(e Event) {
				if e.Target == failsOn && strings.HasPrefix(e.Message, "restarting") {
					x.inject(failsOn, sim.NoKubelet)
				}
			}}, nil)
			if (err == nil) != (failsOn == "none") {
				x.t.Fatalf("the upgrade gave %v", err)
			}
			x.heal()
			if p := x.preview(); len(p.Blockers) != 1 || p.Blockers[0].Name != plan.BlockerSnapshotVersion {
				x.t.Errorf("a restore onto another etcd has the blockers %+v", p.Blockers)
			}
			x.commitLayer("k3s: {version: " + before + "}")
			x.restore()
			for _, n := range x.nodes {
				machine := x.k3sHost(n.name)
				if running, _ := machine.Running(); running != before || len(machine.Disk.List("/usr/local/bin")) != 1 {
					x.t.Errorf("%s runs %s, and has %v", n.name, running, machine.Disk.List("/usr/local/bin"))
				}
			}
		})
	}
}

func TestAK3sSnapshotFromBeforeARotation(t *testing.T) {
	t.Parallel()
	for _, what := range []string{"tokens", "kubernetes-ca"} {
		for name, kind := range k3sDatastores {
			onK3sWithSnapshot(t, what+" on "+name, kind, func(x *k3sRestore) {
				secrets, err := rotate.K3s.Text(x.secretsFile(), what)
				x.must(err)
				x.secrets = secrets
				x.load()
				x.must(x.apply(x.newLink("rotate")))

				if p := x.preview(); !slices.ContainsFunc(p.Warnings, func(text string) bool {
					return strings.Contains(text, " back") && strings.Contains(text, "anew")
				}) {
					x.t.Errorf("no warning of the former secrets: %q", p.Warnings)
				}
				x.must(x.run(x.newLink("restore")))
				x.wantRestored()
				if p := x.plan(); len(p.Blockers) > 0 || len(p.Steps) == 0 || p.Steps[0].Action != plan.Rotate {
					x.t.Fatalf("the next plan has the steps %+v and the blockers %+v", p.Steps, p.Blockers)
				}
				x.must(x.apply(x.newLink("rotate again")))
				x.wantK3sSteps(x.plan(), "")
			})
		}
	}
}

func TestAK3sRestoreThatFails(t *testing.T) {
	t.Parallel()
	onK3sWithSnapshot(t, "a full disk stops nothing", withEtcd, func(x *k3sRestore) {
		request := x.request()
		request.Progress = func(e Event) {
			if e.Action == plan.Upload {
				x.inject("cp1", sim.FullDisk)
			}
		}
		_, err := x.applyWith(x.newLink("full"), request, nil)
		if err == nil || !strings.Contains(err.Error(), "too full") || x.since().Count(sim.EventDown) > 0 {
			x.t.Fatalf("got %v after\n%s", err, x.since())
		}
		x.heal()
		x.restore()
	})
	onK3sWithSnapshot(t, "a reset that hangs has a deadline", withEtcd, func(x *k3sRestore) {
		x.inject("cp1", sim.Hang)
		err := x.run(x.newLink("hangs"))
		if err == nil || !strings.Contains(err.Error(), "gitopsctl logs lab cp1 gitopsctl-reset") {
			x.t.Fatalf("got %v", err)
		}
		x.wantNoPlainSnapshot("cp1")
		// Nobody can make an emptied server found a cluster meanwhile.
		x.must(x.k3sHost("cp1").Command("systemctl start k3s"))
		time.Sleep(10 * simulatedReboot)
		if x.since().Count(k3shost.EventCrash) < 2 {
			x.t.Errorf("nothing kept K3s from starting:\n%s", x.since())
		}
		x.restore()
	})
	onK3sWithSnapshot(t, "a server that was away comes back with its former data", withEtcd, func(x *k3sRestore) {
		x.strike(sim.PowerOff, "cp3")
		x.allow = []string{allowUnreachable}
		_ = x.run(killWhen(x.newLink("killed"), func() bool { return x.since().Count(sim.EventEtcdJoin) > 0 }))
		x.allow = nil
		x.heal()
		x.restore()
		if count := x.since().Count(sim.EventDataRestored); count != 1 {
			x.t.Errorf("the snapshot was loaded %d times", count)
		}
	})
	onK3sWithSnapshot(t, "one that is given up keeps no server from a later step", withEtcd, func(x *k3sRestore) {
		_ = x.run(killWhen(x.newLink("killed"), func() bool { return x.since().Count(sim.EventDown) > 0 }))
		_, err := x.applyWith(x.newLink("abandon"), Request{Restore: &Restore{Abandon: true}}, nil)
		x.must(err)
		x.wantNoPlainSnapshot("cp1")
		x.must(x.apply(x.newLink("restart")))
		if !x.has("later") || len(x.cluster.Serving()) != 3 {
			x.t.Errorf("the cluster is not as it was:\n%s", x.since())
		}
	})
	for name, kind := range k3sDatastores {
		onK3sWithSnapshot(t, "giving one up founds no empty "+name, kind, func(x *k3sRestore) {
			x.restoreUntil(plan.Restore)
			x.restoreOne(Request{Restore: &Restore{Abandon: true}})
			x.since = x.events.FromNow()
			if err := x.apply(x.newLink("apply")); !errors.Is(err, ErrBlocked) || x.since().Count(sim.EventUp) > 0 {
				x.t.Fatalf("got %v after\n%s", err, x.since())
			}
			x.restore()
		})
	}
	onK3sWithSnapshot(t, "the founder is lost with the snapshot", withEtcd, func(x *k3sRestore) {
		_ = x.run(killWhen(x.newLink("killed"), func() bool { return x.since().Count(sim.EventUp) > 0 }))
		x.strike(sim.Replace, "cp1")
		x.restore()
	})
}

// survive runs a restore with faults, and once more if that has left it unfinished.
func (x *k3sRestore) survive(l *link, pause time.Duration) {
	failed := x.run(l) != nil
	time.Sleep(pause)
	served := len(x.cluster.Serving()) > 0 && x.since().Count(sim.EventDataRestored) > 0
	if served {
		x.plant("since")
	}
	if failed && (!served || !x.plan().InSync()) {
		x.must(x.run(x.newLink("again")))
	}
	time.Sleep(5 * simulatedReboot)
	x.wantRestored()
	x.wantK3sSteps(x.plan(), "")
	if served && !x.has("since") {
		x.t.Errorf("the restored data was wiped again:\n%s", x.since())
	}
}

func TestAK3sRestoreSurvivesAKillAtEachWrite(t *testing.T) {
	t.Parallel()
	for name, kind := range k3sDatastores {
		for write, reached := 1, true; reached && !t.Failed(); write++ {
			reached = false
			onK3sWithSnapshot(t, fmt.Sprint(name, " ", write), kind, func(x *k3sRestore) {
				if !kind.sqlite {
					x.strike(sim.Replace, "cp1")
				}
				l := x.newLink("killed")
				l.before[write] = func() {
					reached = true
					l.kill()
					for _, name := range x.servers() {
						if write%2 == 0 {
							x.inject(name, sim.Reboot)
						}
					}
				}
				x.survive(l, time.Duration(2+write%3*2)*simulatedReboot)
			})
		}
	}
}

func TestAK3sRestoreSurvivesLostReplies(t *testing.T) {
	t.Parallel()
	for name, kind := range k3sDatastores {
		for first := 1; first <= 3; first++ {
			onK3sWithSnapshot(t, fmt.Sprint(name, " ", first), kind, func(x *k3sRestore) {
				if first == 1 {
					x.strike(sim.Replace, "cp1")
				}
				// Two workers' writes could mix so that one loses two replies in a row.
				x.commitLayer("rollout: {workerConcurrency: 1}")
				l := x.newLink("deaf")
				for write := first; write < 300; write += 3 {
					l.after[write] = func() bool { return true }
				}
				x.must(x.run(l))
				x.wantRestored()
			})
		}
	}
}
