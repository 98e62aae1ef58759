package reconcile

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/gitopsctl/gitopsctl/internal/edit/rotate"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

const k3sData = k3sconf.DataDir + "/"

func (s *schedule) rotateK3s(kinds ...string) {
	s.t.Helper()
	for _, what := range kinds {
		var err error
		s.secrets, err = rotate.K3s.Text(s.secretsFile(), what)
		s.must(err)
	}
	s.load()
}

// addAgentToken takes a rotation, like any change of that token.
func (s *schedule) addAgentToken() {
	s.secrets = append([]byte("agentToken: the-agents-token\n"), s.secretsFile()...)
	s.rotateK3s("tokens")
}

func (s *schedule) k3sFile(node, name string) string {
	content, _ := s.k3sHost(node).Disk.Read(name)
	return string(content)
}

func (s *schedule) k3sServers() (names []string) {
	for _, n := range s.nodes {
		if strings.HasPrefix(n.name, "cp") && n.state != "absent" {
			names = append(names, n.name)
		}
	}
	return names
}

// admitting lists the servers that a kubeconfig's certificate opens, to a client that trusts them.
func (s *schedule) admitting(kubeconfig string) []string {
	file, err := clientcmd.Load([]byte(kubeconfig))
	s.must(err)
	roots := s.k3sFile("cp1", k3sData+"server/tls/server-ca.crt")
	return s.cluster.Admitting([]byte(roots), file.AuthInfos["default"].ClientCertificateData)
}

// wantK3sRotated goes by what the machines have and take.
func (s *schedule) wantK3sRotated() {
	s.t.Helper()
	k := s.spec.K3s
	keys, err := s.cluster.Keys(s.t.Context(), "/bootstrap/")
	s.must(err)
	want := fmt.Sprintf("/bootstrap/%.6x", sha256.Sum256([]byte(k3sconf.Password(k.Token))))
	if got := slices.Collect(maps.Keys(keys)); !slices.Equal(got, []string{want}) {
		s.t.Errorf("the datastore has %v, want %s", got, want)
	}
	for _, name := range s.k3sServers() {
		h := s.k3sHost(name)
		if !h.Takes(k3sconf.Password(k.Token)) || !h.Takes(k3sconf.Password(cmp.Or(k.AgentToken, k.Token))) {
			s.t.Errorf("%s refuses a new token", name)
		}
		for _, old := range k.Previous {
			if h.Takes(old.Token) || h.Takes(old.AgentToken) {
				s.t.Errorf("%s takes a former token", name)
			}
		}
		if own := k.Authorities; own != nil {
			for file, want := range map[string]string{
				"server-ca.crt": own.Server.Certificate, "client-ca.crt": own.Client.Certificate,
				"request-header-ca.key": own.RequestHeader.Key, "etcd/peer-ca.crt": own.EtcdPeer.Certificate,
				"etcd/server-ca.crt": own.EtcdServer.Certificate, "service.key": own.ServiceAccountKey,
			} {
				if s.k3sFile(name, k3sData+"server/tls/"+file) != want {
					s.t.Errorf("%s on %s is not the spec's alone", file, name)
				}
			}
		}
	}
	for _, n := range s.nodes {
		if own := k.Authorities; own != nil && n.state != "absent" &&
			s.k3sFile(n.name, k3sData+"agent/client-ca.crt") != own.Client.Certificate {
			s.t.Errorf("the kubelet of %s trusts another authority", n.name)
		}
		disk := s.k3sHost(n.name).Disk
		for _, file := range slices.Concat(disk.List("/var/lib/gitopsctl"), disk.List("/etc/rancher/k3s")) {
			if strings.Contains(file, "/new-") || strings.HasSuffix(file, "-new") {
				s.t.Errorf("%s is left on %s", file, n.name)
			}
		}
	}
	if got := s.admitting(s.k3sFile("cp1", k3sconf.Kubeconfig)); !slices.Equal(got, s.k3sServers()) {
		s.t.Errorf("a new kubeconfig opens %v", got)
	}
	history := s.events.All()[s.founded:]
	if history.Count(k3shost.EventDistrust)+history.Count(eventProbeWrote) > 0 {
		s.t.Errorf("a node was shut out, or a probe wrote\n%s", history)
	}
	s.wantK3sSteps(s.plan(), "")
	// A wrong file may show only at the second start.
	for range 2 {
		for _, n := range s.nodes {
			if n.state != "absent" {
				s.restartK3s(n.name)
			}
		}
	}
}

// killAfterRestarts runs an apply that is killed, and lets what it has sent take its course.
func (s *schedule) killAfterRestarts(count int) {
	s.t.Helper()
	since := s.events.FromNow()
	if s.apply(killWhen(s.newLink("killed"), func() bool { return since().Count(sim.EventRestart) >= count })) == nil {
		s.t.Fatal("the run was not killed")
	}
	time.Sleep(5 * time.Second)
}

func onEachK3s(t *testing.T, test func(*testing.T, *schedule)) {
	t.Run("etcd", func(t *testing.T) { onLab(t, &simulatedK3s{}, test) })
	t.Run("SQLite", func(t *testing.T) { onLab(t, &simulatedK3s{sqlite: true}, test) })
}

func rotateSteps(s *schedule) string {
	var steps []string
	for _, n := range s.nodes {
		steps = append(steps, "rotate "+n.name)
	}
	return strings.Join(steps, ", ")
}

func TestK3sTokensRotate(t *testing.T) {
	onEachK3s(t, func(t *testing.T, s *schedule) {
		for _, commit := range []func(){
			func() { s.rotateK3s("tokens") },
			s.addAgentToken,
			func() { s.rotateK3s("tokens", "tokens") },
		} {
			commit()
			p := s.plan()
			s.wantK3sSteps(p, rotateSteps(s))
			got := lossTargets(p)
			if !p.Steps[0].Snapshot || !slices.Equal(got, []string{"cp1 credential the former tokens"}) {
				t.Errorf("got the snapshot %t and the losses %v", p.Steps[0].Snapshot, got)
			}
			since := s.events.FromNow()
			if _, err := s.unattended(Request{}); err == nil || since().Count(sim.EventRestart) > 0 {
				t.Fatalf("an unattended run has rotated: %v", err)
			}
			s.must(s.apply(s.newLink("rotate")))
			if history := since(); history.Count(sim.EventRestart) != len(s.nodes) ||
				history.Count(k3shost.EventCrash)+history.Count(sim.EventQuorumLost) > 0 {
				t.Errorf("want one restart of each:\n%s", history)
			}
			s.wantK3sRotated()
		}

		_, rest, _ := strings.Cut(string(s.secrets), "\n")
		s.secrets = []byte(rest)
		s.rotateK3s("tokens")
		agents := s.k3sFile("worker1", k3sconf.TokenFile)
		s.must(s.apply(s.newLink("no agent token")))
		s.wantK3sRotated()
		if s.spec.K3s.AgentToken != "" || s.k3sHost("cp1").Takes(strings.TrimSpace(agents)) {
			t.Error("the agent token is still taken")
		}
	})
}

func TestK3sAuthoritiesRotate(t *testing.T) {
	onEachK3s(t, func(t *testing.T, s *schedule) {
		for range 2 {
			before, all := s.k3sFile("cp1", k3sconf.Kubeconfig), rotateSteps(s)
			s.rotateK3s("kubernetes-ca")
			s.wantK3sSteps(s.plan(), strings.Join([]string{all, "rotate system-pods", all, all}, ", "))
			since := s.events.FromNow()
			if _, err := s.unattended(Request{}); err == nil || since().Count(sim.EventRestart) > 0 {
				t.Fatalf("an unattended run has rotated: %v", err)
			}
			s.must(s.apply(s.newLink("rotate")))
			if history := since(); history.Count(sim.EventRestart) != 3*len(s.nodes) ||
				history.Count(k3shost.EventCrash)+history.Count(sim.EventQuorumLost) > 0 {
				t.Errorf("want three restarts of each:\n%s", history)
			}
			if got := s.admitting(before); len(got) > 0 {
				t.Errorf("a kubeconfig from before opens %v", got)
			}
			s.wantK3sRotated()
		}

		// A revert would bring back the authorities that were to go.
		s.spec.K3s.Authorities, s.spec.K3s.Previous = s.spec.K3s.Previous[0].Authorities, nil
		s.wantK3sBlockers("ca!")
	})
}

// Each run is killed one write later than the last, and at its first again once a step is through.
func TestK3sRotationsSurviveAKillAtEveryWrite(t *testing.T) {
	onEachK3s(t, func(t *testing.T, s *schedule) {
		s.addAgentToken()
		s.rotateK3s("kubernetes-ca")
		left, since := len(s.plan().Steps), s.events.FromNow()
		for write, kills := 1, 0; left > 0; write, kills = write+1, kills+1 {
			l := s.newLink(fmt.Sprint("run", kills))
			l.after[write] = func() bool { l.kill(); return true }
			result, err := s.applyWith(l, Request{}, nil)
			if err != nil && l.writes < write {
				t.Fatalf("a run has failed before it was killed: %v\n%s", err, since())
			}
			time.Sleep(3 * simulatedReboot)
			if result != nil && len(result.Plan.Steps) < left && len(result.Plan.Blockers) == 0 {
				left, write = len(result.Plan.Steps), 0
			}
		}
		if history := since(); history.Count(sim.EventRestart) != 4*len(s.nodes) {
			t.Errorf("want four restarts of each node:\n%s", history)
		}
		s.wantK3sRotated()
	})
}

// In the window between the datastore's new token and the servers' files, a server that restarts exits.
func TestK3sServersComeBackFromAnInterruptedTokenRotation(t *testing.T) {
	for cut := range 6 {
		for _, rebooted := range [][]string{nil, {"cp1"}, {"cp2"}, {"cp1", "cp2", "cp3"}} {
			for _, sqlite := range []bool{false, true} {
				if sqlite && len(rebooted) > 0 && !slices.Equal(rebooted, []string{"cp1"}) {
					continue
				}
				t.Run(fmt.Sprint(cut, rebooted, sqlite), func(t *testing.T) {
					onLab(t, &simulatedK3s{sqlite: sqlite}, func(t *testing.T, s *schedule) {
						s.addAgentToken()
						s.k3sHost("cp1").CutRotation(cut)
						stored := func() bool {
							return strings.Contains(s.k3sFile("cp1", k3sData+"server/cred/passwd"), s.spec.K3s.Token)
						}
						if s.apply(killWhen(s.newLink("killed"), stored)) == nil {
							t.Fatal("the run was not killed")
						}
						time.Sleep(5 * time.Second)
						for _, name := range rebooted {
							s.inject(name, sim.Reboot)
						}
						time.Sleep(10 * simulatedReboot)
						if len(s.cluster.Serving()) == 0 {
							s.must(s.apply(s.newLink("rescue")))
						}
						s.must(s.apply(s.newLink("resumed")))
						s.wantK3sRotated()
					})
				})
			}
		}
	}
}

func TestOtherChangesFollowAK3sRotation(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		all := "rotate cp1, rotate cp2, rotate cp3, rotate worker1"
		s.node("worker2").state = "absent"
		s.distribution.boot(s.simulation, s.addNode("worker3"), nil)
		s.rotateK3s("kubernetes-ca", "tokens")
		s.commitLayer("k3s: {version: v1.32.1+k3s1}")
		s.wantK3sSteps(s.plan(), strings.Join([]string{
			"remove worker2", all, all, "rotate system-pods", all, all,
			"upgrade cp1, upgrade cp2, upgrade cp3, upgrade worker1, enroll worker3",
		}, ", "))

		// The other servers' files change in the first one's step, and that is no drift.
		spread := func() bool { return strings.Contains(s.k3sFile("cp3", k3sconf.TokenFile), s.spec.K3s.Token) }
		if s.apply(killWhen(s.newLink("killed"), spread)) == nil {
			t.Fatal("the run was not killed")
		}
		for _, step := range s.plan().Steps {
			if step.Drift {
				t.Errorf("%s %s is taken for drift", step.Action, step.Target)
			}
		}
		s.must(s.apply(s.newLink("resumed")))
		s.wantK3sRotated()
	})
}

func TestASecondK3sRotationOvertakesTheFirst(t *testing.T) {
	for _, restarts := range []int{1, 4, 6, 7, 11, 12, 17} {
		t.Run(fmt.Sprint(restarts), func(t *testing.T) {
			onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
				s.rotateK3s("tokens", "kubernetes-ca")
				s.killAfterRestarts(restarts)
				s.rotateK3s("tokens", "kubernetes-ca")
				s.must(s.apply(s.newLink("second")))
				s.wantK3sRotated()
			})
		})
	}
}

func TestAK3sRotationNeedsEveryNode(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.node("worker1").state = "paused"
		s.rotateK3s("kubernetes-ca")
		s.wantK3sBlockers("rotation!")
		s.heal()
		s.inject("worker1", sim.Disconnect)
		s.wantK3sBlockers("rotation! unreachable")
		s.heal()
		s.inject("worker1", sim.NoKubelet)
		time.Sleep(3 * s.cluster.Heartbeat)
		s.wantK3sBlockers("rotation!")
		s.heal()
		s.wantK3sBlockers("")
	})
}

func TestAK3sRotationDoesNotWaitForAnInterruptedStep(t *testing.T) {
	for _, what := range []string{"tokens", "kubernetes-ca"} {
		onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
			s.commitLayer("k3s: {version: v1.32.1+k3s1}")
			s.killAfterRestarts(2)
			if s.k3sFile("cp2", "/var/lib/gitopsctl/step.json") == "" {
				t.Fatal("no step is open")
			}
			s.rotateK3s(what)
			s.must(s.apply(s.newLink("rotate")))
			s.wantK3sRotated()
			if s.judgeOutcome(); len(s.violations) > 0 {
				t.Error(s.violations)
			}
		})
	}
}

func TestK3sIsFoundedOnTheSpecsAuthorities(t *testing.T) {
	onBlankK3s(t, 4, func(t *testing.T, s *schedule) {
		s.rotateK3s("tokens", "kubernetes-ca")
		s.found()
		s.wantK3sRotated()
	})
}

func TestAnAdoptedK3sHostKeepsItsFilesThroughARotation(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		const unit = "/etc/systemd/system/k3s-agent.service"
		secure, _, _ := strings.Cut(s.k3sFile("cp1", k3sData+"server/token"), "\n")
		h := s.k3sHost("worker1")
		s.must(h.Disk.RemoveAll(k3sconf.ConfigFile))
		s.must(h.Disk.RemoveAll(k3sconf.TokenFile))
		for _, file := range k3shost.ScriptFiles(false, nil, map[string]string{"K3S_TOKEN": secure}) {
			s.must(h.Disk.Write(file.Path, file.Content, file.Mode))
		}
		s.restartK3s("worker1")
		s.wantK3sSteps(s.plan(), "")
		before := s.k3sFile("worker1", unit)

		// The token names the old authority.
		for _, what := range []string{"kubernetes-ca", "tokens"} {
			s.rotateK3s(what)
			s.must(s.apply(s.newLink(what)))
			s.wantK3sRotated()
		}
		if s.k3sFile("worker1", unit) != before || s.k3sFile("worker1", k3sconf.TokenFile) != s.spec.K3s.Token+"\n" {
			t.Error("want the unit as it was, and the token in its file")
		}

		s.must(h.Disk.Write("/run/secrets/k3s", []byte(s.spec.K3s.Token), 0o600))
		s.must(h.Disk.Write(k3sconf.ConfigFile, []byte("token-file: /run/secrets/k3s\n"), 0o600))
		s.rotateK3s("tokens")
		if text := s.wantK3sBlockers("token!"); !strings.Contains(text, "worker1 reads a token from /run/secrets/k3s") {
			t.Errorf("got %s", text)
		}
	})
}

func TestAK3sRotationOutlastsLostReplies(t *testing.T) {
	for offset := range 5 {
		onLab(t, &simulatedK3s{sqlite: true}, func(t *testing.T, s *schedule) {
			s.addAgentToken()
			s.rotateK3s("kubernetes-ca")
			l, since := s.newLink("lossy"), s.events.FromNow()
			for write := offset; write < 1000; write += 5 {
				// The plan's dry runs count as writes too, so the losses begin with the first step's news.
				l.after[write] = func() bool { return since().Count(l.name) > 0 }
			}
			s.must(s.apply(l))
			if history := since(); history.Count(sim.EventRestart) != 4*len(s.nodes) {
				t.Errorf("want four restarts of each node:\n%s", history)
			}
			s.wantK3sRotated()
		})
	}
}

func TestAFailedStepTakesNoK3sTokenBack(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		old := s.spec.K3s.Token
		s.rotateK3s("tokens")

		// A server that could not take the token keeps the datastore from getting it.
		s.inject("cp3", sim.FullDisk)
		if err := s.apply(s.newLink("full")); err == nil || !strings.Contains(err.Error(), "cp3: write") {
			t.Fatalf("got %v", err)
		}
		s.heal()
		s.restartK3s("cp1")
		if !s.k3sHost("cp1").Takes(old) || s.k3sFile("cp2", "/etc/rancher/k3s/.token.gitopsctl-new") != "" {
			t.Error("want the cluster on its old token, and no new one lying about")
		}

		s.inject("cp1", sim.Hang)
		if err := s.apply(s.newLink("hangs")); err == nil || s.k3sFile("cp1", k3sconf.TokenFile) == old+"\n" {
			t.Fatalf("got %v, and want cp1 on the token that opens the datastore", err)
		}
		s.heal()
		s.must(s.apply(s.newLink("again")))
		s.wantK3sRotated()
	})
}

func TestAK3sRotationIsRepeatedAfterARestore(t *testing.T) {
	// The snapshot is from before the rotation, or from the middle of one of its phases.
	for _, restarts := range []int{0, 1, 7, 12, 17} {
		t.Run(fmt.Sprint(restarts), func(t *testing.T) {
			onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
				s.rotateK3s("tokens", "kubernetes-ca")
				s.killAfterRestarts(restarts)
				r := s.open(s.newLink("save"))
				snapshot, err := r.SaveSnapshot(t.Context(), Request{})
				s.must(errors.Join(err, r.Close()))
				s.must(s.apply(s.newLink("rotate")))

				s.restoreOne(Request{Restore: &Restore{Snapshot: snapshot}})
				// Until its turn in the restore, an agent had the later authorities.
				s.founded = len(s.events.All())
				s.must(s.apply(s.newLink("again")))
				s.wantK3sRotated()
			})
		})
	}
}
