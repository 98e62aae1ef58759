package reconcile

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

var talosPlanes = []string{"cp1", "cp2", "cp3"}

// talosRestore is a Talos cluster with a snapshot that holds "first", and not "later".
type talosRestore struct {
	*schedule
	snapshot string
	// since gives the events from the snapshot on.
	since func() sim.History
}

func onTalosWithSnapshot(t *testing.T, name string, d *simulatedTalos, before, story func(talosRestore)) {
	t.Run(name, func(t *testing.T) {
		onLab(t, d, func(t *testing.T, s *schedule) {
			x := talosRestore{schedule: s}
			if s.plant("first"); before != nil {
				before(x)
			}
			r := s.open(s.newLink("save"))
			path, err := r.SaveSnapshot(t.Context(), Request{})
			s.must(errors.Join(err, r.Close()))
			x.snapshot = filepath.Base(path)
			s.plant("later")
			x.since = s.events.FromNow()
			story(x)
		})
	})
}

func (x talosRestore) machine(name string) *talosnode.Node {
	return x.node(name).machine.(*talosnode.Node)
}

func (x talosRestore) strike(fault sim.Fault, names ...string) {
	for _, name := range names {
		if fault == sim.Replace {
			x.replace(name)
		} else {
			x.inject(name, fault)
		}
	}
	x.load()
	time.Sleep(3 * simulatedReboot)
}

func (x talosRestore) run(l *link, allow ...string) (*Result, error) {
	return x.applyWith(l, Request{Restore: &Restore{Snapshot: x.snapshot}, Allow: allow}, nil)
}

// stage gives a machine another config for its next boot.
func (x talosRestore) stage(name string) {
	_, config := x.machine(name).Running()
	anyone := &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return nil, nil },
	}
	c := x.machine(name).Dial(anyone, x.newLink("hand").pass)
	_, err := c.ApplyConfiguration(x.t.Context(), &machineapi.ApplyConfigurationRequest{
		Data: bytes.Replace(config, []byte("\nmachine:\n"), []byte("\nmachine:\n    env: {BY: hand}\n"), 1),
		Mode: machineapi.ApplyConfigurationRequest_STAGED,
	})
	x.must(err)
}

// restore wants it to succeed, and returns its steps on control planes.
func (x talosRestore) restore(allow ...string) string {
	x.t.Helper()
	result, err := x.run(x.newLink("restore"), allow...)
	x.must(err)
	var steps []string
	for _, step := range result.Plan.Steps {
		if strings.HasPrefix(step.Target, "cp") {
			steps = append(steps, fmt.Sprint(step.Action, " ", step.Target))
		}
	}
	return strings.Join(steps, "; ")
}

func (x talosRestore) wantSteps(want string, allow ...string) {
	x.t.Helper()
	if got := x.restore(allow...); got != want {
		x.t.Errorf("want the steps %q, got %q", want, got)
	}
}

// killAfter kills a restore at the first write that follows an event.
func (x talosRestore) killAfter(event string, count int, allow ...string) {
	x.t.Helper()
	l := x.newLink("killed")
	for write := range 100 {
		l.before[write] = func() {
			if x.since().Count(event) >= count {
				l.kill()
			}
		}
	}
	if _, err := x.run(l, allow...); err == nil || x.since().Count(event) < count {
		x.t.Fatalf("no write followed %s: %v", event, err)
	}
}

// killOnceLoaded kills a restore whose marks all say that the snapshot has served, on the founder alone.
func (x talosRestore) killOnceLoaded() {
	x.t.Helper()
	x.strike(sim.NoEtcd, "cp2", "cp3")
	const marksBefore = 4 // the lock, the note that it is empty, and two stages
	l := x.newLink("killed")
	for write := range 100 {
		l.after[write] = func() bool {
			if x.since().Count(talosnode.EventMeta) == marksBefore*len(talosPlanes) {
				l.kill()
			}
			return false
		}
	}
	if _, err := x.run(l); err == nil || x.since().Count(talosnode.EventRecover) != 1 {
		x.t.Fatalf("got %v after\n%s", err, x.since())
	}
}

func (x talosRestore) wantRefusal(name, says string) {
	x.t.Helper()
	before := x.events.FromNow()
	result, _ := x.run(x.newLink("refused"))
	is := func(b plan.Blocker) bool { return b.Name == name && strings.Contains(b.Message, says) }
	if result == nil || !slices.ContainsFunc(result.Plan.Blockers, is) {
		x.t.Fatalf("want the blocker %s with %q, got %+v", name, says, result)
	}
	if writes := before(); writes.Count(talosnode.EventMeta)+writes.Count(sim.EventReset) > 0 {
		x.t.Errorf("a refused restore did this:\n%s", writes)
	}
}

func (x talosRestore) wantRestored(voters ...string) {
	x.t.Helper()
	var got []string
	for _, member := range x.cluster.Etcd().Members {
		if member.Up && !member.Learner {
			got = append(got, member.Node)
		} else {
			got = append(got, member.Node+" without a vote")
		}
	}
	slices.Sort(got)
	history := x.since()
	founded := history.Count(sim.EventBootstrap) + history.Count("split-brain")
	if !x.has("first") || x.has("later") || !slices.Equal(got, voters) || founded+history.Count(eventProbeWrote) > 0 {
		x.t.Fatalf("first: %t, later: %t, members: %v, after\n%s", x.has("first"), x.has("later"), got, history)
	}
	for _, name := range voters {
		for _, value := range x.machine(name).Meta() {
			if strings.HasPrefix(value, "gitopsctl") {
				x.t.Errorf("%s keeps %s", name, value)
			}
		}
	}
	x.wantInSync()
}

func (x talosRestore) wantEvents(event string, nodes ...string) {
	x.t.Helper()
	if got := slices.Sorted(slices.Values(x.since().Nodes(event))); !slices.Equal(got, nodes) {
		x.t.Errorf("want %s on %v, got\n%s", event, nodes, x.since())
	}
}

// salvaged says of each file that a restore has saved whether it holds "later".
func (x talosRestore) salvaged() (later []bool) {
	x.must(filepath.WalkDir(x.dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.Contains(strings.TrimPrefix(path, x.dir), "salvage") {
			return err
		}
		r := x.open(x.newLink("look"))
		defer r.Close()
		found := false
		if snapshot, err := r.keptSnapshot(x.t.Context(), path); err == nil {
			x.must(snapshot.Data.Each("/registry/configmaps/default/later", func(string, []byte) error {
				found = true
				return nil
			}))
		}
		later = append(later, found)
		return nil
	}))
	return later
}

const (
	saveAndWipeAll = "salvage cp1; salvage cp2; salvage cp3; wipe cp1, cp2, cp3; "
	restoreOnCP1   = "restore cp1; rejoin cp1, cp2, cp3"
)

func TestATalosClusterIsRestored(t *testing.T) {
	story := func(name string, run func(talosRestore)) { onTalosWithSnapshot(t, name, &simulatedTalos{}, nil, run) }
	story("while it runs", func(x talosRestore) {
		x.machine("cp2").SetMeta(0x0e, "the user's")
		x.wantSteps(saveAndWipeAll + restoreOnCP1)
		x.wantRestored(talosPlanes...)
		x.wantEvents(sim.EventReboot, "worker1", "worker2")
		if kept := x.salvaged(); !slices.Equal(kept, []bool{true, true, true}) {
			x.t.Errorf("got the copies %v", kept)
		}
		if kept := x.machine("cp2").Meta(); kept[0x0e] != "the user's" {
			x.t.Errorf("META holds %v", kept)
		}
	})
	story("all data was lost an hour ago", func(x talosRestore) {
		x.strike(sim.LoseData, talosPlanes...)
		time.Sleep(time.Hour)
		x.wantSteps(restoreOnCP1)
		x.wantRestored(talosPlanes...)
		x.wantEvents(sim.EventReset)
	})
	story("the last member started without quorum", func(x talosRestore) {
		x.strike(sim.LoseData, "cp1", "cp2")
		x.strike(sim.Reboot, "cp3")
		x.wantSteps("salvage cp3; wipe cp3; " + restoreOnCP1)
		x.wantRestored(talosPlanes...)
		if kept := x.salvaged(); !slices.Equal(kept, []bool{true}) || x.since().Count(sim.EventSnapshot) > 0 {
			x.t.Errorf("got the copies %v after\n%s", kept, x.since())
		}
	})
	story("its disk gives half of the database", func(x talosRestore) {
		x.strike(sim.LoseData, "cp1", "cp2")
		x.strike(sim.NoEtcd, "cp3")
		x.strike(sim.CutUpload, "cp3")
		x.killAfter(sim.EventReset, 1)
		x.heal()
		x.restore()
		x.wantRestored(talosPlanes...)
		if kept := x.salvaged(); len(kept) != 1 {
			x.t.Errorf("got the copies %v", kept)
		}
	})
	story("leave to go on without a copy does not cut the attempts at one short", func(x talosRestore) {
		x.strike(sim.LoseData, "cp1", "cp2")
		x.strike(sim.NoEtcd, "cp3")
		x.strike(sim.CutUpload, "cp3")
		x.killAfter(sim.EventReset, 1, allowUnsaved)
		if kept := x.salvaged(); len(kept) != 1 {
			x.t.Errorf("got the copies %v", kept)
		}
	})
	story("a filesystem is broken", func(x talosRestore) {
		x.machine("cp2").BreakFilesystem()
		_, err := x.run(x.newLink("careful"))
		if !strings.Contains(fmt.Sprint(err), "I/O error") || x.since().Count(sim.EventReset) > 0 {
			x.t.Fatalf("got %v after\n%s", err, x.since())
		}
		x.restore(allowUnsaved)
		x.wantRestored(talosPlanes...)
	})
	story("someone has staged a config", func(x talosRestore) {
		x.stage("cp2")
		x.stage("worker1")
		x.wantRefusal("staged-config", "cp2")
		x.wantRefusal("staged-config", "worker1")
		x.restore("staged-config")
		x.wantRestored(talosPlanes...)
	})
	story("on blank machines", func(x talosRestore) {
		x.strike(sim.Replace, "cp1", "cp2", "cp3", "worker2")
		x.wantSteps("enroll cp1; enroll cp2; enroll cp3; " + restoreOnCP1)
		x.wantRestored(talosPlanes...)
	})
	story("on one machine with a new name", func(x talosRestore) {
		for _, name := range talosPlanes {
			x.node(name).state, x.node(name).dead = clusters.Absent, true
		}
		x.distribution.boot(x.simulation, x.addNode("cp4"), nil)
		x.strike(sim.PowerOff, talosPlanes...)
		x.wantSteps("enroll cp4; restore cp4; rejoin cp4")
		x.wantRestored("cp4")
		x.plant("later")
		x.wantSteps("salvage cp4; wipe cp4; restore cp4; rejoin cp4")
		x.wantRestored("cp4")
	})
	story("from a snapshot of the first release", func(x talosRestore) {
		api := x.cluster.Kube.Typed.CoreV1()
		x.must(api.Secrets("default").Delete(x.t.Context(), "later", metav1.DeleteOptions{}))
		x.must(api.ConfigMaps("default").Delete(x.t.Context(), "later", metav1.DeleteOptions{}))
		file, err := os.Create(filepath.Join(x.t.TempDir(), "etcd-20000101T000100.000Z.snapshot.age"))
		x.must(err)
		encrypted, err := age.Encrypt(file, snapshotKey.Recipient())
		x.must(err)
		x.must(errors.Join(x.cluster.Snapshot(x.t.Context(), encrypted), encrypted.Close(), file.Close()))
		x.strike(sim.LoseData, talosPlanes...)
		x.snapshot = file.Name()
		x.restore()
		x.wantRestored(talosPlanes...)
	})
	onTalosWithSnapshot(t, "etcd has its own partition", onNewContract.lab(), nil, func(x talosRestore) {
		for _, name := range talosPlanes {
			x.machine(name).Dedicate("ETCD")
		}
		x.restore()
		x.wantRestored(talosPlanes...)
	})
	onTalosWithSnapshot(t, "its Secrets need the fallback", onOldContract.lab(), func(x talosRestore) {
		x.commitLayer(newContract)
		x.must(x.apply(x.newLink("move")))
		x.data.Secretbox = nil
	}, func(x talosRestore) {
		x.strike(sim.Replace, talosPlanes...)
		x.restore()
		x.wantRestored(talosPlanes...)
	})
}

func TestWhatCameBackWithATalosSnapshotIsBroughtInLine(t *testing.T) {
	tokens := func(x talosRestore) (names []string) {
		list, err := x.cluster.Kube.Typed.CoreV1().Secrets("kube-system").List(x.t.Context(), metav1.ListOptions{})
		x.must(err)
		for _, secret := range list.Items {
			if secret.Type == corev1.SecretTypeBootstrapToken {
				names = append(names, strings.TrimPrefix(secret.Name, "bootstrap-token-"))
			}
		}
		return slices.Sorted(slices.Values(names))
	}
	onTalosWithSnapshot(t, "nodes", &simulatedTalos{}, func(x talosRestore) {
		x.cluster.SetKubelet("unlisted", sim.Kubelet{Started: time.Now(), Host: "127.0.0.99", Version: "v1.34.3"})
		time.Sleep(time.Second)
	}, func(x talosRestore) {
		gone := x.node("worker2")
		gone.state = clusters.Absent
		x.distribution.boot(x.simulation, x.addNode("worker3"), nil)
		x.commitLayer(dedicatedWorkers)
		x.must(x.apply(x.newLink("change")))
		x.nodes = slices.DeleteFunc(x.nodes, func(n *specNode) bool { return n == gone })
		x.closers = append(x.closers, gone.machine.Close)
		x.strike(sim.LoseData, talosPlanes...)
		x.restore()
		x.wantRestored(talosPlanes...)
		objects, err := x.cluster.Kube.Nodes(x.t.Context())
		if x.must(err); objects["worker2"] != nil || objects["worker3"] == nil || objects["unlisted"] == nil {
			x.t.Errorf("got %d Nodes after\n%s", len(objects), x.since())
		}
	})
	onTalosWithSnapshot(t, "kube-proxy", &simulatedTalos{}, nil, func(x talosRestore) {
		x.commitLayer(nextKubernetes)
		x.must(x.apply(x.newLink("upgrade")))
		x.restore()
		x.wantRestored(talosPlanes...)
		proxy, err := x.cluster.Kube.Typed.AppsV1().DaemonSets("kube-system").Get(x.t.Context(), "kube-proxy",
			metav1.GetOptions{})
		if x.must(err); !strings.HasSuffix(proxy.Spec.Template.Spec.Containers[0].Image, x.spec.Kubernetes.Version) {
			x.t.Errorf("it runs %s", proxy.Spec.Template.Spec.Containers[0].Image)
		}
	})
	onTalosWithSnapshot(t, "tokens", &simulatedTalos{}, func(x talosRestore) {
		_, err := x.cluster.Kube.Typed.CoreV1().Secrets("kube-system").Create(x.t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-theirs"}, Type: corev1.SecretTypeBootstrapToken,
			StringData: map[string]string{"auth-extra-groups": "system:bootstrappers:others"},
		}, metav1.CreateOptions{})
		x.must(err)
	}, func(x talosRestore) {
		for _, id := range tokens(x) {
			x.secrets = []byte(strings.Replace(string(x.secretsFile()), id+".", "newone.", 1))
		}
		x.strike(sim.Replace, "cp1", "cp2", "cp3", "worker1", "worker2")
		x.restore()
		x.wantRestored(talosPlanes...)
		if got := tokens(x); !slices.Equal(got, []string{"newone", "theirs"}) {
			x.t.Errorf("got the tokens %v", got)
		}
	})
}

func TestAnUnsafeTalosRestoreIsRefused(t *testing.T) {
	onTalosWithSnapshot(t, "before any write", &simulatedTalos{}, nil, func(x talosRestore) {
		for state, says := range map[clusters.State]string{clusters.Paused: "paused", clusters.Absent: "answers"} {
			x.node("cp2").state = state
			x.load()
			x.wantRefusal("datastore", says)
		}
		x.node("cp2").state = clusters.Present
		x.load()
		x.cluster.AddMember("stranger", "127.0.0.99", false)
		x.wantRefusal("unreachable", "the member stranger")
		for key := range uint8(3) {
			x.machine("cp3").SetMeta(0x0c+key, "the user's")
		}
		x.wantRefusal("datastore", "META")

		x.node("cp1").settings = "patches: [{cluster: {secretboxEncryptionSecret: '" + strings.Repeat("A", 43) +
			"=', etcd: {extraArgs: {force-new-cluster: 'true'}}}}]"
		x.load()
		x.wantRefusal(plan.BlockerSnapshotSecrets, "the spec cannot read")
		config := strings.Replace(string(x.rendered.Nodes[0].Files[0].Content), "type: controlplane", "type: init", 1)
		x.strike(sim.Replace, "cp1")
		x.strike(sim.PowerOff, "cp1")
		x.must(x.machine("cp1").StartConfigured([]byte(config)))
		time.Sleep(3 * simulatedReboot)
		x.wantRefusal(plan.BlockerSnapshotSecrets, "the config that cp1 runs")
		x.wantRefusal("role", "type init")
		x.wantRefusal("datastore", "force-new-cluster")
	})
}

func TestATalosRestoreIsTakenUp(t *testing.T) {
	story := func(name string, run func(talosRestore)) { onTalosWithSnapshot(t, name, &simulatedTalos{}, nil, run) }
	story("the recovery failed half way", func(x talosRestore) {
		x.inject("cp1", sim.FullDisk)
		if _, err := x.run(x.newLink("full")); !strings.Contains(fmt.Sprint(err), "failed: its disk is full") {
			x.t.Fatalf("got %v", err)
		}
		x.heal()
		x.wantSteps("salvage cp1; wipe cp1; " + restoreOnCP1)
		x.wantRestored(talosPlanes...)
	})
	story("and the founder has rebooted since", func(x talosRestore) {
		x.inject("cp1", sim.FullDisk)
		_, _ = x.run(x.newLink("full"))
		x.heal()
		x.strike(sim.Reboot, "cp1")
		x.wantSteps("salvage cp1; wipe cp1; " + restoreOnCP1)
		x.wantRestored(talosPlanes...)
	})
	story("the founder rebooted with the snapshot's data", func(x talosRestore) {
		x.killAfter(talosnode.EventRecover, 1)
		x.plant("since")
		x.inject("cp1", sim.Reboot)
		time.Sleep(simulatedReboot + time.Millisecond)
		x.restore()
		x.wantRestored(talosPlanes...)
		if x.wantEvents(sim.EventReset, talosPlanes...); !x.has("since") {
			x.t.Error("the restored data was wiped")
		}
	})
	for name, kill := range map[string]func(talosRestore){
		"before it had data":      func(x talosRestore) { x.killAfter(talosnode.EventUpload, 1) },
		"before anyone joined":    talosRestore.killOnceLoaded,
		"after the others joined": func(x talosRestore) { x.killAfter(sim.EventReboot, 1) },
	} {
		story("the founder went "+name, func(x talosRestore) {
			kill(x)
			x.node("cp1").state, x.node("cp1").dead = clusters.Absent, true
			x.strike(sim.PowerOff, "cp1")
			x.heal()
			x.restore()
			x.wantRestored("cp2", "cp3")
			x.wantEvents(sim.EventReset, talosPlanes...)
		})
	}
	story("the restored etcd has lost its quorum", func(x talosRestore) {
		x.killAfter(sim.EventReboot, 1)
		x.node("cp1").state, x.node("cp2").state = clusters.Absent, clusters.Absent
		x.strike(sim.PowerOff, "cp1", "cp2")
		x.wantRefusal("etcd-data", "no quorum")
		x.wantSteps("salvage cp3; wipe cp3; restore cp3; rejoin cp3", "etcd-data")
		x.wantRestored("cp3")
	})
	story("one that was away comes back with the old data", func(x talosRestore) {
		x.strike(sim.PowerOff, "cp3")
		x.killAfter(sim.EventReboot, 1, allowUnreachable)
		x.plant("since")
		x.heal()
		x.wantSteps("salvage cp3; wipe cp3; rejoin cp1, cp2, cp3")
		if x.wantRestored(talosPlanes...); !x.has("since") {
			x.t.Error("the restored data was wiped")
		}
	})
	story("two that were away bring the old etcd back", func(x talosRestore) {
		x.strike(sim.PowerOff, "cp2", "cp3")
		x.killAfter(talosnode.EventUpload, 1, allowUnreachable)
		x.heal()
		time.Sleep(3 * simulatedReboot)
		x.wantEvents(sim.EventEtcdJoin, "cp1")
		x.wantSteps(saveAndWipeAll + restoreOnCP1)
		x.wantRestored(talosPlanes...)
	})
}

// Each write is in turn the last that arrives, is lost on its way back, or meets a founder that reboots.
func TestATalosRestoreSurvivesAFaultAtEachWrite(t *testing.T) {
	for name, fault := range map[string]func(x talosRestore, l *link, write int, struck func()){
		"kill": func(_ talosRestore, l *link, write int, struck func()) {
			l.after[write] = func() bool { struck(); l.kill(); return true }
		},
		"lost reply": func(_ talosRestore, l *link, write int, struck func()) {
			l.after[write] = func() bool { struck(); return true }
		},
		"reboot": func(x talosRestore, l *link, write int, struck func()) {
			l.after[write] = func() bool { struck(); x.inject("cp1", sim.Reboot); return false }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for write, struck := 1, true; struck && !t.Failed(); write++ {
				struck = false
				onTalosWithSnapshot(t, fmt.Sprint(write), &simulatedTalos{}, nil, func(x talosRestore) {
					x.strike(sim.Replace, "cp3")
					time.Sleep(2 * x.cluster.Heartbeat)
					l := x.newLink("faulty")
					fault(x, l, write, func() {
						// From the workers' reboots on, only a kill meets anything new.
						struck = name == "kill" || x.since().Count(sim.EventReboot) == 0
					})
					_, err := x.run(l)
					if err != nil && name == "lost reply" {
						x.t.Errorf("got %v", err)
					}
					time.Sleep(5 * simulatedReboot)
					if p := x.plan(); err != nil && (!p.InSync() || x.has("later")) {
						x.restore()
					}
					x.wantRestored(talosPlanes...)
					history := x.since()
					served := slices.IndexFunc(history, func(e sim.Event) bool {
						return e.Event == talosnode.EventRecover
					})
					if history[served:].Count(sim.EventReset) > 0 {
						x.t.Errorf("restored data was wiped:\n%s", history)
					}
				})
			}
		})
	}
}
