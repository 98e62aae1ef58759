package reconcile

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/ciliumjob"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

func (s *schedule) configOf(name string) talosdoc.Config {
	_, text := s.talosMachine(name).Running()
	config, err := talosdoc.Parse(text)
	s.must(err)
	return config
}

// wantProviders takes those of each control plane that runs, as "secretbox key2, identity".
func (s *schedule) wantProviders(want string, nodes ...string) {
	s.t.Helper()
	for _, name := range nodes {
		var providers []string
		for _, key := range s.configOf(name).StorageKeys() {
			providers = append(providers, strings.TrimSpace(key.Provider+" "+key.Name))
		}
		if got := strings.Join(providers, ", "); got != want {
			s.t.Errorf("%s has the providers %q, want %q", name, got, want)
		}
	}
}

const withFallback, withoutFallback = "secretbox key2, identity", "secretbox key2"

var controlPlanes = []string{"cp1", "cp2", "cp3"}

// upgradeKubernetes applies a layer that also moves Kubernetes, and watches the versions on the machines all the while.
func (s *schedule) upgradeKubernetes(layer string) sim.History {
	s.t.Helper()
	var order []string
	seen := map[string]bool{}
	stop := sim.Poll(func(context.Context) {
		for _, node := range s.nodes {
			_, config := s.talosMachine(node.name).Running()
			for _, component := range talosdoc.Components {
				moved := bytes.Contains(config, []byte("/"+component.Name+":v1.35.2"))
				if key := component.Name + node.name; moved && !seen[key] {
					seen[key], order = true, append(order, component.Name)
				}
			}
		}
	})
	history := func() sim.History {
		defer stop()
		return s.rollOut(layer + "\n" + nextKubernetes)
	}()
	var want []string
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"} {
		want = append(want, name, name, name)
	}
	if want = append(want, slices.Repeat([]string{"kubelet"}, len(s.nodes))...); !slices.Equal(order, want) {
		s.t.Errorf("the images moved in the order %v", order)
	}
	if history.Count("refuse")+history.Count("no-boot") > 0 {
		s.t.Errorf("a node got a config that it refuses:\n%s", history)
	}
	return history
}

// restartsByStep lists, for each config that a node was sent, what restarted before the next one.
func restartsByStep(history sim.History) (steps []string) {
	var restarts [][]string
	for _, e := range history {
		switch e.Event {
		case sim.EventConfigure:
			restarts = append(restarts, nil)
		case sim.EventRestart:
			restarts[len(restarts)-1] = append(restarts[len(restarts)-1], e.Detail)
		}
	}
	for _, names := range restarts {
		steps = append(steps, strings.Join(slices.Sorted(slices.Values(names)), "+"))
	}
	return steps
}

func TestAClusterIsFoundedOnTheNewContractWithCiliumAndUpgraded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &schedule{t: t, simulation: newSimulation(t, onNewContract.lab(), true)}
		defer s.close()
		defer ciliumjob.Start(s.cluster.Kube, sim.KeyPair{})()
		s.commitLayer("cilium: {version: 1.19.5}\nrollout: {workerConcurrency: 1}")
		s.must(s.apply(s.newLink("found")))
		s.founding = false
		s.wantInSync()
		s.wantProviders(withoutFallback, controlPlanes...)
		sets, err := s.cluster.Kube.Typed.AppsV1().DaemonSets(kube.Namespace).List(t.Context(), metav1.ListOptions{})
		s.must(err)
		for _, set := range sets.Items {
			if !strings.HasPrefix(set.Name, "cilium") {
				t.Errorf("%s runs beside Cilium", set.Name)
			}
		}
		if effect := s.talosMachine("worker1").InEffect(); effect.InstallDisk != "/dev/vda" || len(sets.Items) == 0 {
			t.Errorf("got %+v, and %d DaemonSets", effect, len(sets.Items))
		}

		got := restartsByStep(s.upgradeKubernetes(""))
		want := slices.Concat(slices.Repeat([]string{"kube-apiserver"}, 3),
			slices.Repeat([]string{"kube-controller-manager"}, 3),
			slices.Repeat([]string{"kube-apiserver+kube-scheduler"}, 3),
			slices.Repeat([]string{""}, 3), slices.Repeat([]string{"kubelet"}, 5))
		if !slices.Equal(got, want) {
			t.Errorf("got the restarts %q", got)
		}
	})
}

func (s *schedule) proxyHasConfigFile() bool {
	set, err := s.cluster.Kube.Typed.AppsV1().DaemonSets(kube.Namespace).
		Get(s.t.Context(), "kube-proxy", metav1.GetOptions{})
	s.must(err)
	return strings.Contains(fmt.Sprint(set.Spec.Template.Spec.Volumes), "kube-proxy-config-")
}

func TestAClusterMovesToTalos14AndThenToItsContract(t *testing.T) {
	onLab(t, beforeTalos14.lab(), func(t *testing.T, s *schedule) {
		s.rollOut("talos: {version: v1.14.0}")
		offline, live := s.tryLayer(newContract)
		for _, p := range []*Plan{offline, live} {
			shown := fmt.Sprint(p.Steps)
			if len(p.Blockers)+len(p.NeedsPerson) > 0 || !strings.Contains(shown, "workloadIsolation") ||
				strings.Contains(shown, "providers") {
				t.Errorf("got %s, %+v and %q", shown, p.Blockers, p.NeedsPerson)
			}
		}
		history := s.rollOut(newContract)
		s.wantProviders(withFallback, controlPlanes...)
		isolated := s.talosMachine("worker1").InEffect().WorkloadIsolation
		if !isolated || history.Count(sim.EventDown) != len(s.nodes) || !s.proxyHasConfigFile() {
			t.Errorf("want one reboot each, which isolates, and kube-proxy's new manifest:\n%s", history)
		}

		s.upgradeKubernetes("")
		s.wantProviders(withFallback, controlPlanes...)
		if s.rollOut(oldContract); s.configOf("cp1").Has(talosdoc.EncryptionKind) || s.proxyHasConfigFile() {
			t.Error("the revert has left something of the new contract")
		}
	})
}

func TestKubernetesKeepsItsOrderBesideAChangeOfForm(t *testing.T) {
	for name, c := range map[string]struct {
		era          *talosEra
		before, with string
	}{
		"Talos and the contract": {era: beforeTalos14, with: allOfTalos14},
		"the contract":           {era: onOldContract, with: newContract},
		"the contract's revert":  {era: onNewContract, with: oldContract},
		"a mix that comes":       {era: onOldContract, with: mixedForms},
		"a mix that stays":       {era: onOldContract, before: mixedForms},
	} {
		t.Run(name, func(t *testing.T) {
			onLab(t, c.era.lab(), func(_ *testing.T, s *schedule) {
				if c.before != "" {
					s.rollOut(c.before)
				}
				s.upgradeKubernetes(c.with)
			})
		})
	}
}

func TestAPartlyMovedClusterKeepsItsPlainSecrets(t *testing.T) {
	onLab(t, onOldContract.lab(), func(t *testing.T, s *schedule) {
		s.commitLayer(newContract)
		_, err := s.applyWith(s.newLink("half"), Request{Nodes: []string{"cp1", "cp2"}}, nil)
		s.must(err)
		s.inject("cp3", sim.PowerOff)
		time.Sleep(time.Minute)
		if p := s.plan(); slices.ContainsFunc(p.Steps, func(step Step) bool { return step.Role == "controlplane" }) {
			t.Errorf("without the last control plane on the old contract, got %+v", p.Steps)
		}
		s.heal()
		s.rollOut("labels: {resumed: 'yes'}")

		replaceCP1(s.simulation)
		s.load()
		s.must(s.apply(s.newLink("replace")))
		s.wantInSync()
		s.wantProviders(withFallback, "cp2", "cp3", "cp4")
	})
}

func TestTheFallbackIsDroppedOnlyOnPurpose(t *testing.T) {
	onLab(t, onOldContract.lab(), func(_ *testing.T, s *schedule) {
		s.rollOut(newContract)
		s.commitLayer(noFallback)
		s.wantBlockedBy("encryption-key", "cp1")
		s.talosMachine("cp1").RewriteSecrets()
		_, err := s.applyWith(s.newLink("person"), Request{Allow: []string{"encryption-key"}}, nil)
		s.must(err)
		s.layers = s.layers[:len(s.layers)-1]
		s.load()
		s.wantInSync()
		s.wantProviders(withoutFallback, controlPlanes...)
	})
}

func TestADowngradeLeavesTheNewContractFirst(t *testing.T) {
	onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
		request := &machineapi.EtcdDowngradeEnableRequest{Version: "3.6"}
		_, err := s.talosctl("cp1").EtcdDowngradeEnable(t.Context(), request)
		s.must(err)
		since := s.events.FromNow()
		s.commitLayer("talos: {version: v1.13.7, contract: v1.13}")
		s.must(s.apply(s.newLink("person")))
		s.wantInSync()
		if since().Count(sim.EventDown) != len(s.nodes) {
			t.Errorf("want one reboot of each node:\n%s", since())
		}
	})
}

// A kind that Talos 1.13 knows may still have a field that it does not.
func TestANewFieldOfAnOldKindWaitsForTalos14(t *testing.T) {
	onLab(t, beforeTalos14.lab(), func(_ *testing.T, s *schedule) {
		s.rollOut("talos: {version: v1.14.0}\nworkers: " +
			patches(document("VolumeConfig", "name: EPHEMERAL, trim: {enabled: true, interval: 24h}")))
	})
}

func TestAStepWaitsForAKubeletThatRestartsOnItsSecrets(t *testing.T) {
	onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
		since := s.events.FromNow()
		s.commitLayer("rollout: {workerConcurrency: 1, settle: 1ms}\ndefaults: " +
			patches(document(talosdoc.KubePrismKind, "port: 7446")))
		_, err := s.unattended(Request{Nodes: []string{"worker1", "worker2"}})
		s.must(err)
		if got := restartsByStep(since()); !slices.Equal(got, []string{"kubelet", "kubelet"}) {
			t.Errorf("got the restarts %q", got)
		}
	})
}

func TestABlankMachineIsHeldToItsInstallDocument(t *testing.T) {
	onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
		node := s.addNode("worker3")
		s.distribution.boot(s.simulation, node, nil)
		s.talosMachine("worker3").PlugIn("sda", true)
		enroll := node.settings
		selects := func(match string) string {
			selector := "provisioning: {diskSelector: {match: '" + match + "'}}"
			return "patches: [" + document(talosdoc.InstallKind, selector) + "]"
		}
		raid := document("RAIDArrayConfig",
			"name: data, level: raid1, provisioning: {volumeSelector: {match: 'disk.transport == \"nvme\"'}}")
		for _, c := range []struct{ settings, shown, lost, blocker string }{
			{settings: "installDisk: /dev/disk/by-id/lab-vda", shown: "/dev/vda (Lab disk"},
			{settings: selects(`disk.transport == "virtio"`), shown: "/dev/vda (Lab disk"},
			{settings: selects("disk.size > 1u * GiB"), shown: "the first of 2", lost: "/dev/sda of worker3"},
			{settings: selects("disk.size > 1u * TiB"), blocker: "no disk that its diskSelector matches"},
			{settings: "installDisk: /dev/nvme0n1", blocker: "has no disk /dev/nvme0n1"},
			{settings: "patches: [" + raid + "]", lost: "RAIDArrayConfig/data"},
		} {
			node.settings = enroll + ", " + c.settings
			s.load()
			p := s.plan()
			has := func(all any, count int, want string) bool {
				return strings.Contains(fmt.Sprint(all), want) && count > 0 == (want != "")
			}
			if !strings.Contains(fmt.Sprint(p.Steps), c.shown) || !has(p.Blockers, len(p.Blockers), c.blocker) ||
				!has(p.Losses(), len(p.Losses()), c.lost) {
				t.Errorf("%s: got %+v and %+v", c.settings, p.Steps, p.Blockers)
			}
		}
	})
}

func TestAMachineThatHasBootedAnOlderTalosIsNotSentTheNewKinds(t *testing.T) {
	for _, media := range []string{"v1.12.6", "v1.13.7"} {
		lab := onNewContract.lab()
		onLab(t, lab, func(_ *testing.T, s *schedule) {
			node := s.addNode("worker3")
			machine := lab.site.NewNode(node.name, node.address)
			s.must(machine.StartBlank(media))
			node.machine, node.settings = machine, fmt.Sprintf("enroll: {fingerprint: %q}", machine.Fingerprint())
			s.load()
			s.wantBlockedBy("enroll", "boot it from an image of Talos v1.14.0")
		})
	}
}

func TestANodeWithoutAnInstallDocumentIsUpgradedToTheSpecsImage(t *testing.T) {
	lab := onNewContract.lab()
	lab.start = strings.Replace(lab.start, "/dev/vda", "/dev/vda, secureBoot: true", 1)
	onLab(t, lab, func(t *testing.T, s *schedule) {
		s.rollOut("defaults: {installDisk: null}")
		_, live := s.tryLayer("talos: {version: v1.14.1, factory: 'https://other.test'}")
		if losses := lossTargets(live); !slices.Contains(losses, "cp1 capability Secure Boot") {
			t.Errorf("another factory loses %v", losses)
		}
		history := s.rollOut("talos: {version: v1.14.1}")
		s.wantVersion("worker1", "v1.14.1")
		if s.configOf("worker1").Has(talosdoc.InstallKind) || history.Count(talosnode.EventInstall) != len(s.nodes) {
			t.Errorf("got:\n%s", history)
		}
	})
}

// The install document always takes the image's command line, and the installer goes by the active config.
func TestTheNewContractsKernelArgumentsComeWithItsUpgrade(t *testing.T) {
	id := strings.Repeat("ab", 32)
	for _, from := range []string{"v1.13.7", "v1.14.0"} {
		lab := talosAt(from, "installDisk: /dev/vda")
		lab.start = strings.Replace(lab.start, "contract: v1.12", "contract: v1.11", 1)
		lab.hardware.GRUB, lab.schematics = true, map[string]string{id: "customization: {extraKernelArgs: [iommu=pt]}"}
		onLab(t, lab, func(t *testing.T, s *schedule) {
			s.rollOut("talos: {version: v1.14.1, contract: v1.14}\ndefaults: {schematic: " + id + "}")
			if got := s.talosMachine("worker1").Cmdline(); !strings.Contains(got, "iommu=pt") {
				t.Errorf("from %s: got %q", from, got)
			}
		})
	}
}

func TestAFirewallNeedsThePortsThatTheDocumentsName(t *testing.T) {
	onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
		s.rollOut(usualFirewall("", ""))
		for patch, port := range map[string]string{
			document(talosdoc.FlannelKind, "backendPort: 8472"):      "8472/udp",
			document(talosdoc.FlannelKind, "backendType: wireguard"): "51820/udp",
			document(talosdoc.FlannelKind, "backendType: host-gw"):   "",
			document(talosdoc.APIServerKind, "apiPort: 7443"):        "7443/tcp",
		} {
			offline, _ := s.tryLayer("controlPlanes: " + patches(patch))
			said := fmt.Sprint(offline.Blockers, offline.Warnings)
			if !strings.Contains(said, port) || strings.Contains(said, "firewall") != (port != "") {
				t.Errorf("%s: got %s", patch, said)
			}
		}
		offline, _ := s.tryLayer("workers: " + patches(document(talosdoc.KubePrismKind, "$patch: delete")))
		if got := blockedTargets(offline, "kubeprism"); got != "worker1 worker2" {
			t.Errorf("without KubePrism, %q are blocked", got)
		}
	})
}

func TestABaselineFromBeforeTheNewKindsWereKnownIsNoDrift(t *testing.T) {
	onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
		masks, err := s.cluster.Kube.Masks(t.Context())
		s.must(err)
		_, text := s.talosMachine("cp1").Running()
		config, err := confdiff.Parse(text)
		s.must(err)
		s.must(s.cluster.Kube.UpdateRecord(t.Context(), func(record *kube.Record) error {
			baseline := func(digest string) string { return keyed(masks.Key, plan.Digest(digest, "v1.14.0", "")) }
			if record.Nodes["cp1"] != baseline(config.Digest()) || config.Digest() == config.FormerDigest() {
				t.Fatal("the test does not make the baseline of an earlier release")
			}
			record.Nodes["cp1"], record.Nodes["cp2"] = baseline(config.FormerDigest()), baseline("a hand edit")
			return nil
		}))
		s.commitLayer("defaults: {labels: {rack: a}}")
		if got := s.plan().DriftedTargets(); !slices.Equal(got, []string{"cp2"}) {
			t.Errorf("%v have drifted", got)
		}
	})
}
