package reconcile

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/rotate"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

var talosRotations = []string{"talos-ca", "tokens", "kubernetes-ca"}

// onBothContracts runs a story under the old fields, and under the documents of Talos 1.14.
func onBothContracts(t *testing.T, story func(*testing.T, *schedule)) {
	t.Run("v1.12", func(t *testing.T) { onLab(t, &simulatedTalos{}, story) })
	t.Run("v1.14", func(t *testing.T) { onLab(t, onNewContract.lab(), story) })
}

// commitTalosRotation returns the spec from before.
func (s *schedule) commitTalosRotation(what ...string) (before *clusters.Cluster) {
	before = s.spec
	for _, name := range what {
		var err error
		s.secrets, err = rotate.Talos.Text(s.secretsFile(), name)
		s.must(err)
	}
	s.load()
	return before
}

// applyUntil kills a run as a step with that summary starts on a node.
func (s *schedule) applyUntil(summary, node string) {
	s.t.Helper()
	l, reached := s.newLink("cut short"), false
	var steps []Step
	_, _ = s.applyWith(l, Request{
		Approve: func(p *Plan) error { steps = p.Steps; return nil },
		Progress: func(e Event) {
			if e.Target == node && e.Step >= 0 && e.Step < len(steps) && steps[e.Step].Summary == summary {
				reached = true
				l.kill()
			}
		},
	}, nil)
	if !reached {
		s.t.Fatalf("the run never came to %q on %s\n%s", summary, node, s.events.All())
	}
}

// letIn names the nodes that take a spec's talosconfig, and those that take its kubeconfig.
func (s *schedule) letIn(spec *clusters.Cluster, suffix string) (talosNodes, apiServers []string) {
	credentials, err := talos.NewCredentials(spec)
	s.must(err)
	text, err := credentials.Talosconfig("os:admin", time.Hour)
	s.must(err)
	config, err := clientconfig.FromBytes(text)
	s.must(err)
	decoded := func(text string) []byte { raw, _ := base64.StdEncoding.DecodeString(text); return raw }
	login := config.Contexts[spec.Name+suffix]
	pair, err := tls.X509KeyPair(decoded(login.Crt), decoded(login.Key))
	s.must(err)
	trust := &tls.Config{
		RootCAs:              x509.NewCertPool(),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	}
	trust.RootCAs.AppendCertsFromPEM(decoded(login.CA))
	issue := credentials.RotatingKubernetesAdmin
	if suffix == "" {
		// A thief does not care who the server is.
		trust.InsecureSkipVerify, issue = spec != s.spec, credentials.KubernetesAdmin
	}
	for _, n := range s.nodes {
		c := s.talosMachine(n.name).Dial(trust, func(_ bool, send func() error) error { return send() })
		if _, err := c.Version(s.t.Context()); err == nil {
			talosNodes = append(talosNodes, n.name)
		}
	}
	roots, certificate, _, err := issue(time.Hour)
	s.must(err)
	if spec != s.spec {
		current, err := talos.NewCredentials(s.spec)
		s.must(err)
		roots, _, _, err = current.RotatingKubernetesAdmin(time.Hour)
		s.must(err)
	}
	return talosNodes, s.cluster.Admitting(roots, certificate)
}

func (s *schedule) tokenSecrets() (names []string) {
	list, err := s.cluster.Kube.Typed.CoreV1().Secrets(kube.Namespace).List(s.t.Context(), metav1.ListOptions{})
	s.must(err)
	for _, secret := range list.Items {
		if id, isToken := strings.CutPrefix(secret.Name, "bootstrap-token-"); isToken {
			names = append(names, id)
		}
	}
	return names
}

// wantTalosRotated holds the machines to the end of some rotations.
func (s *schedule) wantTalosRotated(what []string, before ...*clusters.Cluster) {
	s.t.Helper()
	s.wantInSync()
	s.judgeOutcome()
	if len(s.violations) > 0 || s.events.All().Count(sim.EventQuorumLost) > 0 {
		s.t.Errorf("%v\n%s", s.violations, s.events.All())
	}
	for _, old := range before {
		nodes, servers := s.letIn(old, "")
		if (len(nodes) == 0) != slices.Contains(what, "talos-ca") ||
			(len(servers) == 0) != slices.Contains(what, "kubernetes-ca") {
			s.t.Errorf("the old talosconfig opens %v, and the old kubeconfig %v", nodes, servers)
		}
	}
	if nodes, servers := s.letIn(s.spec, ""); len(nodes) != len(s.nodes) || len(servers) != 3 {
		s.t.Errorf("the new talosconfig opens only %v, and the new kubeconfig %v", nodes, servers)
	}
	ids, want := s.tokenSecrets(), s.configOf("cp1").Text(talosdoc.BootstrapToken)[:6]
	if !slices.Equal(ids, []string{want}) {
		s.t.Errorf("the bootstrap tokens are %v, want only %s", ids, want)
	}
}

// phasesOf lists a plan's steps, with those of one summary on a line.
func phasesOf(p *Plan) (lines []string) {
	last := ""
	for _, step := range p.Steps {
		summary, _, _ := strings.Cut(step.Summary, ",")
		if summary = string(step.Action) + " " + summary; summary != last {
			lines = append(lines, strings.TrimSpace(summary)+":")
		}
		last, lines[len(lines)-1] = summary, lines[len(lines)-1]+" "+step.Target
	}
	return lines
}

func TestTalosRotatesEverythingInOneCommit(t *testing.T) {
	onBothContracts(t, func(t *testing.T, s *schedule) {
		s.commitLayer("workers: {kubelet: {extraArgs: {max-pods: 250}}}")
		before := s.commitTalosRotation(talosRotations...)
		if nodes, servers := s.letIn(s.spec, talos.RotatingSuffix); len(nodes) != 5 || len(servers) != 3 {
			t.Errorf("before the apply, the rotating context opens only %v and %v", nodes, servers)
		}
		p, err := s.unattended(Request{})
		if !errors.Is(err, ErrNeedsPerson) || slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Drift }) {
			t.Fatalf("an unattended run gives %v, with the steps %+v", err, p.Steps)
		}
		const planesFirst = ": cp2 cp3 cp1 worker1 worker2"
		want := []string{
			"rotate trust the new Talos CA beside the old" + planesFirst,
			"rotate issue from the new Talos CA" + planesFirst,
			"rotate drop the old Talos CA" + planesFirst,
			"rotate take the new tokens: cp2 cp1 worker1 worker2 cp3",
			"rotate delete the old token's Secret: bootstrap-token",
			"rotate trust the new Kubernetes CA beside the old" + planesFirst,
			"rotate issue from the new Kubernetes CA: cp2 cp3 cp1",
			"rotate restart the CNI: system-pods",
			"rotate issue from the new Kubernetes CA: worker1 worker2",
			"rotate drop the old Kubernetes CA: worker1 worker2 cp2 cp3 cp1",
			"configure: worker1 worker2",
		}
		if got := phasesOf(p); !slices.Equal(got, want) {
			t.Errorf("the plan is\n%s", strings.Join(got, "\n"))
		}
		for _, loss := range []string{"cp1 credential the old Talos CA", "cp1 credential the old Kubernetes CA"} {
			if !slices.Contains(lossTargets(p), loss) {
				t.Errorf("the losses %q lack %q", lossTargets(p), loss)
			}
		}
		for _, secret := range s.spec.Sensitive {
			if strings.Contains(fmt.Sprintf("%+v", p), secret) {
				t.Fatal("the plan shows a secret")
			}
		}

		since := s.events.FromNow()
		s.must(s.apply(s.newLink("person")))
		s.wantTalosRotated(talosRotations, before)
		reboots, planned := since().Count(sim.EventDown), map[string]int{"v1.12": 5}[s.spec.Talos.Contract]
		if reboots != planned {
			t.Errorf("%d nodes rebooted, want %d", reboots, planned)
		}
		pods, err := s.cluster.Kube.Typed.CoreV1().Pods(kube.Namespace).List(t.Context(), metav1.ListOptions{
			LabelSelector: "k8s-app in (coredns, kube-proxy, kube-flannel)",
		})
		s.must(err)
		for _, pod := range pods.Items {
			if pod.Annotations["gitopsctl/kubernetes-ca"] == "" || len(pods.Items) < 11 {
				t.Errorf("%s, one of %d, has not restarted", pod.Name, len(pods.Items))
			}
		}
	})
}

// killEachStepAt applies until nothing is left, and kills the run before each step's nth write. It counts the kills.
func (s *schedule) killEachStepAt(nth int) (kills int) {
	struck := map[string]bool{}
	for {
		l := s.newLink(fmt.Sprint("run", kills))
		var steps []Step
		step, writes, killed := "", 0, false
		for number := range 200 {
			l.before[number] = func() {
				if writes++; writes == nth && step != "" && !struck[step] {
					struck[step], killed = true, true
					l.kill()
				}
			}
		}
		_, err := s.applyWith(l, Request{
			Approve: func(p *Plan) error { steps = p.Steps; return nil },
			Progress: func(e Event) {
				if e.Message == "started" {
					step, writes = e.Target+steps[e.Step].Summary, 0
				}
			},
		}, nil)
		if !killed {
			s.must(err)
			return kills
		}
		kills++
	}
}

// A step on a node marks it, sends a config, records that and unmarks it. One that reboots also stages and drains.
func TestATalosRotationSurvivesAKillAtEveryWrite(t *testing.T) {
	for what, writes := range map[string]int{"talos-ca": 4, "kubernetes-ca": 5, "tokens": 11} {
		for nth := 1; nth <= writes; nth++ {
			distribution := &simulatedTalos{}
			if nth%2 == 1 && nth <= 4 {
				distribution = onNewContract.lab()
			}
			t.Run(fmt.Sprint(what, " ", nth), func(t *testing.T) {
				t.Parallel()
				onLab(t, distribution, func(t *testing.T, s *schedule) {
					s.commitLayer("rollout: {workerConcurrency: 1}")
					before := s.commitTalosRotation(what)
					kills := s.killEachStepAt(nth)
					if t.Logf("%d kills", kills); nth <= 4 && kills < 5 {
						t.Errorf("only %d kills", kills)
					}
					s.wantTalosRotated([]string{what}, before)
				})
			})
		}
	}
}

func TestASecondTalosRotationOvertakesTheFirstInAnyPhase(t *testing.T) {
	for _, stop := range [][2]string{
		{"trust the new Talos CA beside the old", "cp1"}, {"issue from the new Talos CA", "cp1"},
		{"drop the old Talos CA", "worker1"}, {"take the new tokens", "worker1"},
		{"issue from the new Kubernetes CA", "cp1"}, {"drop the old Kubernetes CA", "cp1"},
	} {
		t.Run(stop[0], func(t *testing.T) {
			onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
				first := s.commitTalosRotation(talosRotations...)
				s.applyUntil(stop[0], stop[1])
				second := s.commitTalosRotation(talosRotations...)
				if nodes, servers := s.letIn(s.spec, talos.RotatingSuffix); len(nodes) != 5 || len(servers) != 3 {
					t.Errorf("the rotating context opens only %v and %v", nodes, servers)
				}
				s.must(s.apply(s.newLink("second")))
				s.wantTalosRotated(talosRotations, first, second)
			})
		})
	}
}

func TestAWorkerThatBootsAmongNewTalosTokensKeepsItsAPI(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitTalosRotation("tokens")
		s.applyUntil("take the new tokens", "worker1")
		s.powerCycle("worker2")
		s.must(s.apply(s.newLink("rest")))
		s.wantInSync()
	})
}

func TestTalosRotatesWorkersBehindAFirewallAndKeepsTheSpecsOwnCAs(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		own, err := sim.NewCA("own")
		s.must(err)
		accepted := "{acceptedCAs: [{crt: " + base64.StdEncoding.EncodeToString(own.Cert) + "}]}"
		accepting := "defaults: " + patches("{machine: "+accepted+", cluster: "+accepted+"}")
		s.commitLayer(accepting + "\n" + usualFirewall("", ""))
		s.allow = []string{"ca"}
		s.must(s.apply(s.newLink("firewall")))
		s.allow = nil
		before := s.commitTalosRotation(talosRotations...)
		if p := s.plan(); slices.ContainsFunc(p.Steps, func(s Step) bool { return s.Action != plan.Rotate }) {
			t.Errorf("the plan is %q", phasesOf(p))
		}
		s.must(s.apply(s.newLink("rotate")))
		s.wantInSync()
		s.layers = s.layers[:len(s.layers)-1]
		s.commitLayer(accepting)
		s.must(s.apply(s.newLink("open")))
		s.wantTalosRotated(talosRotations, before)
	})
}

func TestATalosRotationBeginsOnlyWithEveryNode(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitTalosRotation("talos-ca")
		s.node("worker1").state = clusters.Paused
		s.load()
		s.wantBlockedBy("rotation", "worker1 is paused")
		s.heal()
		for fault, says := range map[sim.Fault]string{
			sim.PowerOff: "worker2 cannot be read", sim.NoKubelet: "worker2 is not healthy",
		} {
			s.inject("worker2", fault)
			s.wantBlockedBy("rotation", says)
			s.heal()
		}
		since := s.events.FromNow()
		if _, err := s.applyWith(s.newLink("one"), Request{Nodes: []string{"cp1"}}, nil); !errors.Is(err, ErrBlocked) ||
			since().Count(sim.EventConfigure) > 0 {
			t.Errorf("--node gives %v\n%s", err, since())
		}
	})
}

func TestNodesLeaveBeforeATalosRotationAndJoinAfterIt(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.inject("cp2", sim.PowerOff)
		time.Sleep(2 * s.cluster.Heartbeat)
		s.node("cp2").state, s.node("cp2").dead, s.node("worker2").state = clusters.Absent, true, clusters.Absent
		s.distribution.boot(s.simulation, s.addNode("cp4"), nil)
		s.commitTalosRotation("talos-ca", "tokens")
		phases := phasesOf(s.plan())
		if !strings.HasPrefix(phases[0], "remove") || !strings.HasPrefix(phases[1], "remove") ||
			!strings.HasPrefix(phases[len(phases)-1], "enroll") {
			t.Errorf("the plan is %q", phases)
		}
		s.must(s.apply(s.newLink("all")))
		s.wantInSync()
	})
}

func TestTheRevertOfABegunTalosRotationSaysSo(t *testing.T) {
	for _, c := range []struct{ what, summary, node, blocker string }{
		{"talos-ca", "issue from the new Talos CA", "cp2", "ca"},
		{"talos-ca", "drop the old Talos CA", "cp2", "identity"},
		{"kubernetes-ca", "issue from the new Kubernetes CA", "cp1", "ca"},
		{"tokens", "take the new tokens", "worker1", "token"},
	} {
		onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
			s.commitTalosRotation(c.what)
			s.applyUntil(c.summary, c.node)
			rotated := s.secrets
			s.secrets = nil
			s.load()
			says := "revert of a rotation that had begun"
			if c.blocker == "identity" {
				says = "reverted a rotation that had begun"
			}
			s.wantBlockedBy(c.blocker, says)
			s.secrets = rotated
			s.load()
			s.must(s.apply(s.newLink("forwards")))
			s.wantInSync()
		})
	}
}

// afterATalosRotation runs a story once the Talos CA is replaced, and again with the next rotation pending.
// goBack gives cp3 its config from before.
func afterATalosRotation(t *testing.T, story func(t *testing.T, s *schedule, goBack func())) {
	for name, pending := range map[string][]string{"alone": nil, "before the next": {"talos-ca"}} {
		t.Run(name, func(t *testing.T) {
			onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
				old := s.rendered.Nodes[2].Files[0].Content
				s.commitTalosRotation("talos-ca")
				s.must(s.apply(s.newLink("rotate")))
				cp3 := s.talosctl("cp3")
				s.commitTalosRotation(pending...)
				story(t, s, func() {
					_, err := cp3.ApplyConfiguration(t.Context(), &machineapi.ApplyConfigurationRequest{
						Data: old, Mode: machineapi.ApplyConfigurationRequest_NO_REBOOT,
					})
					s.must(err)
				})
			})
		})
	}
}

func TestAMachineWithOnlyAPreviousTalosCAGetsNoSecrets(t *testing.T) {
	afterATalosRotation(t, func(t *testing.T, s *schedule, goBack func()) {
		goBack()
		since := s.events.FromNow()
		time.Sleep(simulatedReboot)
		s.wantBlockedBy("previous-ca", "it may be whoever took the CA")
		if err := s.apply(s.newLink("refused")); !errors.Is(err, ErrBlocked) || since().Count(sim.EventConfigure) > 0 {
			t.Errorf("got %v\n%s", err, since())
		}
		s.allow = []string{"previous-ca"}
		s.must(s.apply(s.newLink("allowed")))
		s.wantInSync()
	})
}

func TestAPreviousTalosCAIsNotTrustedOnceANodeHasLeftIt(t *testing.T) {
	afterATalosRotation(t, func(t *testing.T, s *schedule, goBack func()) {
		r := s.open(s.newLink("later"))
		defer r.Close()
		_, err := r.Plan(t.Context(), Request{})
		s.must(err)
		goBack()
		s.powerCycle("cp3")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if r.distribution.Health(ctx, "cp3").Reachable || !r.distribution.Health(ctx, "cp2").Reachable {
			t.Error("a run that has seen a later CA at an address still takes the old one there")
		}
	})
}

// The old certificate is public, so this takes no key.
func TestNoCommitKeepsAReplacedCAUnnoticed(t *testing.T) {
	for what, section := range map[string]string{"talos-ca": "machine", "kubernetes-ca": "cluster"} {
		onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
			old := s.configOf("cp1").Text(talosdoc.Path(section + ".ca.crt"))
			s.commitTalosRotation(what)
			s.commitLayer("defaults: " + patches("{"+section+": {acceptedCAs: [{crt: "+old+"}]}}"))
			s.wantBlockedBy("ca", "acceptedCAs name a previous")
			s.allow = []string{"ca"}
			s.must(s.apply(s.newLink("allowed")))
			s.allow = nil
			s.wantInSync()
			if p := s.plan(); !strings.Contains(fmt.Sprint(p.Warnings), "acceptedCAs name a previous") {
				t.Errorf("%s: the warnings are %q", what, p.Warnings)
			}
		})
	}
}

func TestCompareShowsTheStepsOfATalosRotation(t *testing.T) {
	sealed := func(s *schedule, was []byte, rekey bool) []byte {
		text, err := sops.Encrypt(s.secretsFile(), []string{snapshotRecipient()})
		if was != nil && !rekey {
			text, err = sops.Edit(was, func([]byte) ([]byte, error) { return s.secretsFile(), nil })
		}
		s.must(err)
		return text
	}
	onBothContracts(t, func(t *testing.T, s *schedule) {
		const file = "clusters/lab/secrets.yaml"
		for _, what := range [][]string{talosRotations, {"talos-ca"}, {"kubernetes-ca", "kubernetes-ca"}, {"tokens"}} {
			base := s.tree()
			base[file].Data = sealed(s, nil, false)
			s.commitTalosRotation(what...)
			head, rekeyed := s.tree(), s.tree()
			head[file].Data, rekeyed[file].Data = sealed(s, base[file].Data, false), sealed(s, nil, true)

			r := s.open(s.newLink("plan"))
			r.distribution = leaderless{r.distribution}
			live, err := r.Plan(t.Context(), Request{})
			s.must(errors.Join(err, r.Close()))
			plans, err := Compare(base, head, []string{"lab"})
			s.must(err)
			if !reflect.DeepEqual(plans[0].Steps, live.Steps) || len(plans[0].Blockers)+len(live.Blockers) > 0 {
				t.Errorf("%v: Compare has\n%+v\nand Plan\n%+v", what, plans[0], live)
			}
			plans, err = Compare(base, rekeyed, []string{"lab"})
			s.must(err)
			rotations := slices.DeleteFunc(phasesOf(plans[0]), func(line string) bool {
				return !strings.HasPrefix(line, "rotate")
			})
			if !slices.Equal(rotations, phasesOf(live)) {
				t.Errorf("%v: with the file encrypted anew, Compare has %q", what, rotations)
			}
			s.must(s.apply(s.newLink("rotate")))
			for i, node := range s.nodes {
				_, config := s.talosMachine(node.name).Running()
				if !bytes.Equal(config, s.rendered.Nodes[i].Files[0].Content) {
					t.Errorf("%v: %s does not end on its rendered config", what, node.name)
				}
			}
		}
	})
}

func TestNoKubeletLosesItsCertificateWithoutATokenToJoinWith(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitTalosRotation("kubernetes-ca")
		s.applyUntil("drop the old Kubernetes CA", "worker1")
		secrets := s.cluster.Kube.Typed.CoreV1().Secrets(kube.Namespace)
		s.must(secrets.Delete(t.Context(), "bootstrap-token-"+s.tokenSecrets()[0], metav1.DeleteOptions{}))
		since := s.events.FromNow()
		err := s.apply(s.newLink("without"))
		if !strings.Contains(fmt.Sprint(err), "Secret of the bootstrap token") ||
			since().Count(sim.EventConfigure) > 0 {
			t.Errorf("got %v\n%s", err, since())
		}

		_, err = s.talosctl("worker1").ApplyConfiguration(t.Context(), &machineapi.ApplyConfigurationRequest{
			Data: s.rendered.Nodes[3].Files[0].Content, Mode: machineapi.ApplyConfigurationRequest_NO_REBOOT,
		})
		s.must(err)
		if time.Sleep(time.Minute); s.cluster.NodeReady("worker1") || !s.cluster.NodeReady("worker2") {
			t.Error("a kubelet that drops the old CA by hand joins again without a token")
		}
	})
}

func TestASingleControlPlaneRotatesItsTalosSecrets(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.node("cp2").state, s.node("cp3").state = clusters.Absent, clusters.Absent
		s.load()
		s.allow = []string{"two-members"}
		s.must(s.apply(s.newLink("shrink")))
		s.commitTalosRotation(talosRotations...)
		if p := s.plan(); !strings.Contains(fmt.Sprint(p.Warnings), "loses its Talos API at its next boot") {
			t.Errorf("the warnings are %q", p.Warnings)
		}
		s.applyUntil("take the new tokens", "worker1")
		result, err := s.applyWith(s.newLink("reboot"), Request{Reboot: []string{"worker2"}}, nil)
		if !errors.Is(err, ErrBlocked) || !strings.Contains(fmt.Sprint(result.Plan.Blockers), "token of worker2") {
			t.Errorf("a reboot of a worker with the old token gives %v", err)
		}
		s.must(s.apply(s.newLink("rest")))
		s.wantInSync()
	})
}

func TestTalosIsRestoredBeforeDuringAndAfterARotation(t *testing.T) {
	for _, stop := range [][2]string{
		{"trust the new Talos CA beside the old", "cp2"}, {"issue from the new Talos CA", "cp1"},
		{"take the new tokens", "worker1"}, {"drop the old Kubernetes CA", "cp1"}, {"none"},
	} {
		t.Run(stop[0], func(t *testing.T) {
			t.Parallel()
			onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
				s.commitLayer("rollout: {nodeTimeout: 1m}")
				s.plant("kept")
				r := s.open(s.newLink("save"))
				_, err := r.SaveSnapshot(t.Context(), Request{})
				s.must(errors.Join(err, r.Close()))
				before := s.commitTalosRotation(talosRotations...)
				if stop[0] == "none" {
					s.must(s.apply(s.newLink("rotate")))
				} else {
					s.applyUntil(stop[0], stop[1])
				}
				time.Sleep(time.Minute)
				_, err = s.applyWith(s.newLink("restore"), Request{Restore: &Restore{}}, nil)
				s.must(err)
				s.must(s.apply(s.newLink("rest")))
				s.wantInSync()
				if nodes, servers := s.letIn(before, ""); !s.has("kept") || len(nodes)+len(servers) > 0 ||
					len(s.tokenSecrets()) != 1 {
					t.Errorf("the old configs open %v and %v, and the tokens are %v", nodes, servers, s.tokenSecrets())
				}
			})
		})
	}
}

func TestARestoreGivesNoBlankMachineSecretsAheadOfTheOthers(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		r := s.open(s.newLink("save"))
		_, err := r.SaveSnapshot(t.Context(), Request{})
		s.must(errors.Join(err, r.Close()))
		s.replace("cp2")
		s.commitTalosRotation("talos-ca")
		result, err := s.applyWith(s.newLink("restore"), Request{Restore: &Restore{}}, nil)
		if !errors.Is(err, ErrBlocked) || !result.Plan.BlockedBy("rotation") {
			t.Errorf("got %v", err)
		}
	})
}
