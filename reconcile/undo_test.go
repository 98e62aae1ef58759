package reconcile

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// oneWorkerAtATime leaves one failure to look at.
const oneWorkerAtATime = "rollout: {workerConcurrency: 1}"

// fail applies what has been committed, and returns how the step that failed has left its target.
func (s *schedule) fail(request Request, adapt func(*Reconciler)) plan.Failure {
	s.t.Helper()
	request.Revision = badRevision
	result, err := s.applyWith(s.newLink("failing"), request, adapt)
	if err == nil || result == nil || len(result.Failures) == 0 {
		s.t.Fatalf("no step has failed: %v\n%s", err, s.events.All())
	}
	return result.Failures[0]
}

func (s *schedule) wantAftermath(f plan.Failure, fate plan.Fate, obstacle plan.Obstacle, healthy bool) {
	s.t.Helper()
	got := f.Aftermath
	if got.Fate != fate || got.Obstacle != obstacle || got.Healthy != healthy ||
		(got.Why != "") != (fate == plan.Left) {
		s.t.Errorf("after %q, got %+v\n%s", f.Error, got, s.events.All())
	}
}

func (b *badCommit) wantUndone() {
	b.t.Helper()
	if b.judgeUndone(); len(b.violations) > 0 {
		b.t.Errorf("%s\n%s", strings.Join(b.violations, "; "), b.since())
	}
}

// when calls strike at the first event whose message starts so.
func when(message string, strike func(Event)) func(Event) {
	return func(e Event) {
		if strike != nil && strings.HasPrefix(e.Message, message) {
			do := strike
			strike = nil
			do(e)
		}
	}
}

func TestABadFlagIsUndone(t *testing.T) {
	t.Parallel()
	// These make the step more than a flag.
	network := change{layer: "defaults: {nameservers: [127.0.0.53]}"}
	proxy := change{layer: "controlPlanes: " + patches("{cluster: {proxy: {mode: ipvs}}}")}
	onlyCP1 := change{nodes: func(s *simulation) { s.node("cp1").settings = "kubelet: {extraArgs: {bogus: x}}" }}
	for name, c := range map[string]struct {
		distribution simulatedDistribution
		kubelet      *change
		beside       []change
	}{
		"an API server of three":            {distribution: &simulatedTalos{}},
		"the only API server":               {distribution: withOneControlPlane(&simulatedTalos{})},
		"the only API server, under v1.14":  {distribution: withOneControlPlane(onNewContract.lab())},
		"the workers' kubelets":             {distribution: &simulatedTalos{}, kubelet: &badKubelet},
		"the kubelets under v1.14":          {distribution: onNewContract.lab(), kubelet: &badKubelet},
		"the only control plane's kubelet":  {distribution: withOneControlPlane(&simulatedTalos{}), kubelet: &onlyCP1},
		"beside a trial that passes":        {distribution: &simulatedTalos{}, beside: []change{network}},
		"beside a change to kube-proxy":     {distribution: &simulatedTalos{}, beside: []change{proxy}},
		"beside a new patch of Kubernetes":  {distribution: &simulatedTalos{}, beside: []change{nextPatch}},
		"the only K3s server's API server":  {distribution: withOneControlPlane(&simulatedK3s{})},
		"the K3s agents' kubelets, in twos": {distribution: &simulatedK3s{}, kubelet: &badKubelet},
	} {
		t.Run(name, func(t *testing.T) {
			onLab(t, c.distribution, func(t *testing.T, s *schedule) {
				bad := badAPIServer(c.distribution)
				if c.kubelet != nil {
					bad = *c.kubelet
				}
				b := s.commitBad(append(c.beside, bad)...)
				s.wantAftermath(s.fail(Request{Unattended: true}, nil), plan.Undone, "", true)
				if err := b.run(s.newLink("again")); !errors.Is(err, ErrNeedsPerson) {
					t.Errorf("the next run ends with %v", err)
				}
				// The revert takes a node's own settings out too.
				s.node("cp1").settings = ""
				b.wantUndone()
			})
		})
	}
}

// The VIP and the node refuse in turns. With their errors in it, each turn would be a new line of progress.
func TestTheWaitForTheOnlyAPIServerNamesNoRequest(t *testing.T) {
	t.Parallel()
	distribution := withOneControlPlane(&simulatedTalos{})
	onLab(t, distribution, func(t *testing.T, s *schedule) {
		s.commitBad(badAPIServer(distribution))
		const want = "kube-apiserver on cp1 to be ready on the new config (the Kubernetes API does not answer)"
		if got := s.fail(Request{Unattended: true}, nil).Awaited; got != want {
			t.Errorf("the step awaited %q", got)
		}
	})
}

var nextPatch = change{layer: "kubernetes: {version: v1.34.4}"}

func TestAKillInAFailingStepResumes(t *testing.T) {
	t.Parallel()
	for _, distribution := range []func() simulatedDistribution{
		func() simulatedDistribution { return &simulatedTalos{} },
		func() simulatedDistribution { return withOneControlPlane(&simulatedTalos{}) },
		func() simulatedDistribution { return &simulatedK3s{} },
		func() simulatedDistribution { return withOneControlPlane(&simulatedK3s{}) },
	} {
		// The run dies in its wait for the bad config, as it sends the former one, or before it records the failure.
		for _, moment := range []string{"waiting", "undoing", "undone"} {
			t.Run(fmt.Sprint(distribution().name(), " ", moment), func(t *testing.T) {
				onLab(t, distribution(), func(t *testing.T, s *schedule) {
					// A later step on the same node must not go first.
					changes := []change{badAPIServer(s.distribution)}
					if s.spec.Talos != nil {
						changes = append(changes, nextPatch)
					}
					b, l := s.commitBad(changes...), s.newLink("killed")
					_, _ = s.applyWith(l, Request{Revision: badRevision, Progress: func(e Event) {
						switch undoing := e.Stage == plan.StageUndo; {
						case moment == "waiting" && e.Stage == plan.StageSettle && e.Awaiting != "":
							l.kill()
						case moment == "undoing" && undoing && e.Awaiting == "":
							time.AfterFunc(simulatedReboot/10, l.kill)
						case moment == "undone" && undoing && strings.HasSuffix(e.Message, "and healthy"):
							l.kill()
						}
					}}, nil)
					if record, _ := s.cluster.Kube.Record(t.Context()); record.FailedRevision != "" {
						t.Fatalf("the run was not killed\n%s", b.since())
					}
					// A restart on the same machine takes the Lease at once, while the node is still on its way.
					s.handLeaseTo("")
					if k3s, isK3s := s.distribution.(*simulatedK3s); isK3s && k3s.sqlite && moment == "undoing" {
						// Its undo goes on without the run, and nothing is planned until the API is back.
						time.Sleep(3 * simulatedReboot)
					}
					s.wantAftermath(s.fail(Request{Unattended: true}, nil), plan.Undone, "", true)
					b.wantUndone()
				})
			})
		}
	}
}

func TestARevertAfterAKillBringsTheOnlyAPIServerBack(t *testing.T) {
	for _, request := range []Request{
		{Revision: "revert", Unattended: true}, {Nodes: []string{"cp1"}, SkipGates: true},
	} {
		onLab(t, withOneControlPlane(&simulatedTalos{}), func(t *testing.T, s *schedule) {
			b, l := s.commitBad(badAPIServer(s.distribution)), s.newLink("killed")
			time.AfterFunc(5*time.Second, l.kill)
			_ = b.run(l)
			s.layers = b.layers
			s.load()
			s.must(s.perform(s.newLink("revert"), request))
			record, err := s.cluster.Kube.Record(t.Context())
			if s.must(err); record.AppliedRevision != request.Revision || record.FailedRevision != "" ||
				s.machineOf("cp1") != b.before["cp1"] || len(s.talosMachine("cp1").Meta()) > 0 {
				t.Errorf("%+v: the record is %+v\n%s", request, record, b.since())
			}
		})
	}
}

func TestK3sUndoesAStepThatFailsInItsHoldAfterAKill(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		b := s.commitBad(change{layer: "{rollout: {settle: 8s}, workers: {k3sConfig: {debug: true}}}"},
			change{layer: oneWorkerAtATime})
		l := s.newLink("killed")
		_, _ = s.applyWith(l, Request{Progress: func(e Event) {
			if strings.Contains(e.Awaiting, "to stay healthy") {
				l.kill()
			}
		}}, nil)
		b.wantUndoneWhenSick()
	})
}

// wantUndoneWhenSick fails a change that the lab's machines could run.
func (b *badCommit) wantUndoneWhenSick() {
	b.t.Helper()
	failure := b.fail(Request{}, func(r *Reconciler) { r.distribution = &sickOnceChanged{r.distribution, b} })
	b.wantAftermath(failure, plan.Undone, "", true)
	b.wantUndone()
}

func TestAKeyThatMayHaveWrittenSecretsStays(t *testing.T) {
	key := func(name string, secret []byte) string {
		text := base64.StdEncoding.EncodeToString(secret)
		return fmt.Sprintf("{secretbox: {keys: [{name: %s, secret: %s}]}}", name, text)
	}
	old, added := key("key2", campaignSecretbox()), key("key3", make([]byte, 32))
	for providers, fate := range map[string]plan.Fate{old + ", " + added: plan.Undone, added + ", " + old: plan.Left} {
		onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
			config := "config: {resources: [{resources: [secrets], providers: [" + providers + "]}]}"
			s.commitBad(badAPIServer(s.distribution), change{layer: "controlPlanes: " + patches(
				document(talosdoc.EncryptionKind, "$patch: delete"), document(talosdoc.EncryptionKind, config))})
			got := s.fail(Request{Allow: []string{"encryption-key"}}, nil).Aftermath
			if got.Fate != fate || (got.Obstacle == plan.OneWay) != (fate == plan.Left) {
				t.Errorf("want %s, got %+v", fate, got)
			}
		})
	}
}

func TestARotationIsNotUndone(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		b := s.commitBad()
		s.commitTalosRotation("tokens")
		failure := s.fail(Request{}, func(r *Reconciler) { r.distribution = &sickOnceChanged{r.distribution, b} })
		if s.wantAftermath(failure, plan.Left, plan.OneWay, false); failure.Action != plan.Rotate {
			t.Errorf("got %+v", failure)
		}
	})
}

func TestARunBesideAnOutageLeavesTheUndoToTheFirst(t *testing.T) {
	onLab(t, withOneControlPlane(&simulatedTalos{}), func(t *testing.T, s *schedule) {
		b, second := s.commitBad(badAPIServer(s.distribution)), make(chan error)
		time.AfterFunc(5*time.Second, func() { second <- b.run(s.newLink("second")) })
		s.wantAftermath(s.fail(Request{}, nil), plan.Undone, "", true)
		if err := <-second; err == nil || b.since().Count(sim.EventConfigure) != 2 {
			t.Errorf("the second run ends with %v\n%s", err, b.since())
		}
		b.wantUndone()
	})
}

func TestAGoodChangeOutlivesAKillWhileTheOnlyAPIServerRestarts(t *testing.T) {
	onLab(t, withOneControlPlane(&simulatedTalos{}), func(t *testing.T, s *schedule) {
		s.commitLayer("{defaults: {labels: {rack: a}}, controlPlanes: " +
			patches("{cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}}") + "}")
		l := s.newLink("killed")
		go func() {
			_ = s.cluster.Await(t.Context(), func() bool { return len(s.cluster.Serving()) == 0 })
			s.inject("cp1", sim.NoKubelet)
			l.kill()
		}()
		_ = s.apply(l)
		if p := s.plan(); len(p.Blockers) > 0 || len(p.Steps) != 1 || p.Steps[0].Action != plan.Finish {
			t.Fatalf("got the steps %+v and the blockers %+v", p.Steps, p.Blockers)
		}
		time.AfterFunc(5*time.Second, func() { s.inject("cp1", sim.Heal) })
		s.must(s.perform(s.newLink("next"), Request{Unattended: true}))
		if s.wantInSync(); len(s.talosMachine("cp1").Meta()) > 0 {
			t.Error("the former config stays in META")
		}
		// The wait for the API had a plan of its own.
		runs := s.runsElsewhere().List
		if wait := runs[1]; runs[0].Partial || !wait.Partial || wait.Count(Done) != 1 || runs[2].Finished.IsZero() {
			t.Errorf("the history is %+v", runs)
		}
	})
}

func TestTheFormerConfigIsNeverKeptInTheClear(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitBad(badAPIServer(s.distribution))
		var kept []string
		s.fail(Request{Progress: when("giving", func(e Event) {
			for _, value := range s.talosMachine(e.Target).Meta() {
				_, sealed, _ := strings.Cut(value, ":")
				raw, err := base64.StdEncoding.DecodeString(sealed)
				s.must(err)
				kept = append(kept, value, string(raw))
			}
		})}, nil)
		const gzip = "\x1f\x8b\x08"
		for _, telltale := range append(slices.Clone(s.spec.Sensitive), "machine:", gzip) {
			if len(kept) == 0 || len(telltale) > 6 && strings.Contains(strings.Join(kept, ""), telltale) ||
				strings.HasPrefix(kept[1], telltale) {
				t.Fatalf("META has %d values, and may show %q", len(kept)/2, telltale)
			}
		}
	})
}

func TestAChangeIsUndoneWithoutRoomInMeta(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitLayer(oneWorkerAtATime)
		for _, key := range []uint8{0x0c, 0x0d, 0x0e} {
			s.talosMachine("worker1").SetMeta(key, "mine")
		}
		b := s.commitBad(badKubelet)
		s.wantAftermath(s.fail(Request{}, nil), plan.Undone, "", true)
		if meta := fmt.Sprint(s.talosMachine("worker1").Meta()); strings.Count(meta, "mine") != 3 ||
			s.machineOf("worker1") != b.before["worker1"] {
			t.Errorf("META holds %s\n%s", meta, b.since())
		}
	})
}

// sendByHand gives a machine the config that it runs, with another value of its bad flag.
func (s *schedule) sendByHand(name string, mode machineapi.ApplyConfigurationRequest_Mode) {
	credentials, err := talos.NewCredentials(s.spec)
	s.must(err)
	text, err := credentials.Talosconfig("os:admin", time.Hour)
	s.must(err)
	_, config := s.talosMachine(name).Running()
	edited := strings.Replace(string(config), "bogus: x", "bogus: by-hand", 1)
	_, err = s.talosMachine(name).Dial(trustOf(s, text), func(_ bool, send func() error) error { return send() }).
		ApplyConfiguration(s.t.Context(), &machineapi.ApplyConfigurationRequest{Data: []byte(edited), Mode: mode})
	s.must(err)
}

func trustOf(s *schedule, talosconfig []byte) *tls.Config {
	config, err := clientconfig.FromBytes(talosconfig)
	s.must(err)
	certificate, err := client.CertificateFromConfigContext(config.Contexts[config.Context])
	s.must(err)
	return &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
	}
}

func (s *schedule) handLeaseTo(holder string) {
	leases := s.cluster.Kube.Typed.CoordinationV1().Leases(kube.Namespace)
	lease, err := leases.Get(s.t.Context(), "gitopsctl", metav1.GetOptions{})
	s.must(err)
	lease.Spec.HolderIdentity = &holder
	_, err = leases.Update(s.t.Context(), lease, metav1.UpdateOptions{})
	s.must(err)
}

// beforeUndo strikes while the engine looks at a failure, which is the last thing before its undo.
type beforeUndo struct {
	driver.Distribution
	strike func()
}

func (b *beforeUndo) Components(ctx context.Context, node string) ([]plan.Component, error) {
	if node == "worker1" {
		b.strike()
	}
	return b.Distribution.Components(ctx, node)
}

func TestWhatIsNotSafeToUndoIsLeft(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		layer    string
		strike   func(*schedule)
		obstacle plan.Obstacle
	}{
		"another's config": {obstacle: plan.Overtaken, strike: func(s *schedule) {
			s.sendByHand("worker1", machineapi.ApplyConfigurationRequest_NO_REBOOT)
		}},
		"another's staged config": {obstacle: plan.Overtaken, strike: func(s *schedule) {
			s.sendByHand("worker1", machineapi.ApplyConfigurationRequest_STAGED)
		}},
		"another's Lease": {obstacle: plan.Overtaken, strike: func(s *schedule) { s.handLeaseTo("another") }},
		"a node that is away": {obstacle: plan.Unreachable, strike: func(s *schedule) {
			s.inject("worker1", sim.Disconnect)
		}},
		"a reboot": {obstacle: plan.NeedsCommit, layer: "workers: " + patches("{machine: {env: {A: b}}}")},
	} {
		t.Run(name, func(t *testing.T) {
			onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
				s.commitBad(change{layer: oneWorkerAtATime}, change{layer: c.layer}, badKubelet)
				var since func() sim.History
				strike := sync.OnceFunc(func() {
					if c.strike != nil {
						c.strike(s)
					}
					since = s.events.FromNow()
				})
				failure := s.fail(Request{}, func(r *Reconciler) {
					r.distribution = &beforeUndo{r.distribution, strike}
				})
				undid := since().Count(sim.EventConfigure) > 0
				s.wantAftermath(failure, plan.Left, c.obstacle, false)
				if undid {
					t.Errorf("the former config was sent\n%s", s.events.All())
				}
			})
		})
	}
}

func TestANodeThatWasBrokenIsNotTakenBack(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.inject("worker1", sim.NoKubelet)
		time.Sleep(simulatedReboot)
		s.commitLayer("workers: {labels: {rack: a}}")
		failure := s.fail(Request{}, nil)
		if s.wantAftermath(failure, plan.Left, plan.NeedsCommit, false); failure.Aftermath.Problem == "" {
			t.Error("the report has no problem")
		}
	})
}

func TestAnUndoThatDoesNotHelpIsNotCalledOne(t *testing.T) {
	for _, distribution := range campaignDistributions {
		onLab(t, distribution(), func(t *testing.T, s *schedule) {
			b := s.commitBad(change{layer: oneWorkerAtATime}, badKubelet)
			stop := when("waiting", func(Event) { s.inject("worker1", sim.NoKubelet) })
			failure := s.fail(Request{Progress: stop}, nil)
			if s.wantAftermath(failure, plan.Left, plan.NotRecovered, false); s.spec.Talos != nil &&
				s.machineOf("worker1") != b.before["worker1"] {
				t.Error("worker1 lacks its former config")
			}
		})
	}
}

func TestOnlyAnAPIServersNewMinorStays(t *testing.T) {
	for tag, fate := range map[string]plan.Fate{"v1.34.4": plan.Undone, "v1.35.2": plan.Left} {
		onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
			b := s.commitBad(change{layer: "kubernetes: {version: " + tag + "}"})
			if fate == plan.Undone {
				b.wantUndoneWhenSick()
				return
			}
			failure := s.fail(Request{}, func(r *Reconciler) { r.distribution = &sickOnceChanged{r.distribution, b} })
			s.wantAftermath(failure, fate, plan.OneWay, false)
			if record, _ := s.cluster.Kube.Record(t.Context()); failure.Aftermath.Snapshot != record.Snapshot ||
				record.Snapshot == "" || !strings.Contains(s.machineOf(failure.Target), "kube-apiserver:"+tag) {
				t.Errorf("got %+v, and the record names %q", failure.Aftermath, record.Snapshot)
			}
		})
	}
}

// sickOnceChanged fails any change, for as long as a node has it.
type sickOnceChanged struct {
	driver.Distribution
	commit *badCommit
}

func (d *sickOnceChanged) Health(ctx context.Context, node string) driver.Health {
	health := d.Distribution.Health(ctx, node)
	if d.commit.machineOf(node) != d.commit.before[node] {
		health.Problem = "it is sick"
	}
	return health
}

func TestTheFateOfOtherFailures(t *testing.T) {
	t.Parallel()
	refuse := func(context.Context, driver.Run) error { return errors.New("refused") }
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		early, late := driver.ClusterTask(Step{Action: plan.Apply}), driver.ClusterTask(Step{Action: plan.Apply})
		early.Prepare, late.Run = refuse, refuse
		s.wantAftermath(s.fail(Request{}, func(r *Reconciler) { r.addOns = proposing{early} }),
			plan.Untouched, "", false)
		s.wantAftermath(s.fail(Request{}, func(r *Reconciler) { r.addOns = proposing{late} }),
			plan.Left, plan.NeedsCommit, false)

		worked := driver.NodeTask(plan.Configure, "worker1")
		worked.Forget, worked.Undo = refuse, func(context.Context, driver.Run) driver.Undoing {
			t.Error("a change that works was undone")
			return driver.Untouched()
		}
		s.wantAftermath(s.fail(Request{}, func(r *Reconciler) { r.addOns = proposing{worked} }),
			plan.Left, plan.Worked, true)
	})
	for name, c := range map[string]struct {
		layer string
		fate  plan.Fate
	}{
		"a pull":    {"workers: " + patches("{machine: {kubelet: {image: 'a.test/broken:v1.34.4'}}}"), plan.Untouched},
		"a refusal": {"workers: " + patches(document("FutureConfig", "word: a")), plan.Untouched},
		"a trial":   {"workers: {interfaces: [{name: eth0, addresses: [192.0.2.5/24]}]}", plan.Undone},
	} {
		t.Run(name, func(t *testing.T) {
			onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
				b := s.commitBad(change{layer: oneWorkerAtATime}, change{layer: c.layer})
				s.wantAftermath(s.fail(Request{}, nil), c.fate, "", true)
				b.wantUndone()
			})
		})
	}
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		budgets := s.cluster.Kube.Typed.PolicyV1().PodDisruptionBudgets("default")
		budget, err := budgets.Get(t.Context(), "app", metav1.GetOptions{})
		s.must(err)
		budget.Spec.MaxUnavailable.IntVal = 0
		_, err = budgets.Update(t.Context(), budget, metav1.UpdateOptions{})
		s.must(err)
		b := s.commitBad(change{layer: needsReboot})
		failure := s.fail(Request{}, nil)
		if s.wantAftermath(failure, plan.Untouched, "", true); failure.Stage != plan.StageDrain ||
			s.machineOf(failure.Target) != b.before[failure.Target] {
			t.Errorf("got %+v", failure)
		}
	})
}
