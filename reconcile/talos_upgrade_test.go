package reconcile

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
)

// talosAt starts machines on a version of Talos. defaults replaces the install disk that they otherwise get.
func talosAt(version, defaults string) *simulatedTalos {
	return &simulatedTalos{start: fmt.Sprintf(`talos: {version: %s, contract: v1.12, secrets: secrets.yaml}
kubernetes: {version: v1.34.3}
defaults: {%s}
`, version, cmp.Or(defaults, "installDisk: /dev/vda"))}
}

// talosctl is a person's own connection to a machine.
func (s *schedule) talosctl(name string) *client.Client {
	trust := &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return nil, nil },
	}
	return s.talosMachine(name).Dial(trust, func(_ bool, send func() error) error { return send() })
}

// rollOut commits a layer, applies it with no person, and returns what the machines did.
func (s *schedule) rollOut(layer string) sim.History {
	s.t.Helper()
	since := s.events.FromNow()
	s.commitLayer(layer)
	_, err := s.unattended(Request{})
	s.must(err)
	s.wantInSync()
	return since()
}

func (s *schedule) wantBlockedBy(name, text string) {
	s.t.Helper()
	if p := s.plan(); !p.BlockedBy(name) || !strings.Contains(fmt.Sprint(p.Blockers), text) {
		s.t.Fatalf("want the blocker %s with %q, got %+v", name, text, p.Blockers)
	}
}

func (s *schedule) wantVersion(name, want string) {
	s.t.Helper()
	if got, _ := s.talosMachine(name).Running(); got != want {
		s.t.Errorf("%s runs %q, want %s\n%s", name, got, want, s.events.All())
	}
}

func (s *schedule) powerCycle(name string) {
	s.inject(name, sim.Reboot)
	time.Sleep(5 * simulatedReboot)
}

func eventsOn(history sim.History, node string, kinds ...string) string {
	var found []string
	for _, e := range history {
		if e.Node == node && slices.Contains(kinds, e.Event) {
			found = append(found, e.Event)
		}
	}
	return strings.Join(found, " ")
}

func TestFromTalos13TheInstallerIsPulledOnceAndRunsWhileTheNodeServes(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(t *testing.T, s *schedule) {
		history := s.rollOut("talos: {version: v1.13.8}")
		got := eventsOn(history, "cp2", "pull", talosnode.EventInstall, sim.EventUpgrade, sim.EventDown)
		if got != "pull install down" {
			t.Errorf("got %q", got)
		}
	})
}

func TestTheInstallerRunsOnAWorkerThatOnlyAControlPlaneReaches(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(_ *testing.T, s *schedule) {
		s.rollOut(usualFirewall("", ""))
		s.rollOut("talos: {version: v1.13.8}")
		s.wantVersion("worker1", "v1.13.8")
	})
}

func TestAFailedInstallerSaysWhyAndCostsNoReboot(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(t *testing.T, s *schedule) {
		s.commitLayer("defaults: {installImage: own.test/oversized-installer}")
		l := s.newLink("run")
		l.atDrain = func(node string) { t.Errorf("%s is drained", node) }
		result, err := s.applyWith(l, Request{}, nil)
		if !strings.Contains(fmt.Sprint(err), "boot partition is full") || s.events.All().Count(sim.EventDown) > 0 {
			t.Errorf("got %v after\n%s", err, s.events.All())
		}
		const output = "no space left on device"
		if unwell := fmt.Sprint(result.Failures[0].Unwell); !strings.Contains(unwell, output) ||
			strings.Contains(fmt.Sprint(err), output) {
			t.Errorf("want the installer's output in %s, and not in %v", unwell, err)
		}
		s.commitLayer("defaults: {installImage: null}")
		s.wantInSync()
	})
}

func TestAnInstallerThatFailsAfterSwitchingTheBootIsTakenBack(t *testing.T) {
	lab := talosAt("v1.13.7", "")
	lab.hardware.FullNVRAM = true
	onLab(t, lab, func(t *testing.T, s *schedule) {
		s.commitLayer("talos: {version: v1.13.8}")
		_, err := s.applyWith(s.newLink("run"), Request{Nodes: []string{"worker1"}}, nil)
		if !strings.Contains(fmt.Sprint(err), "the firmware's boot entries") {
			t.Errorf("got %v", err)
		}
		s.powerCycle("worker1")
		s.wantVersion("worker1", "v1.13.7")
	})
}

func TestAnUpgradeSurvivesAKillAtEachWrite(t *testing.T) {
	for write := 1; write <= 12; write++ {
		for _, then := range []string{"resume", "revert", "power cut"} {
			onLab(t, talosAt("v1.13.7", ""), func(t *testing.T, s *schedule) {
				s.commitLayer("talos: {version: v1.13.8}\ndefaults: {labels: {rack: a}}")
				l := s.newLink("killed")
				l.after[write] = func() bool { l.kill(); return true }
				_, _ = s.applyWith(l, Request{Nodes: []string{"worker1"}}, nil)
				want := "v1.13.8"
				switch time.Sleep(time.Minute); then {
				case "revert":
					want, s.layers = "v1.13.7", s.layers[:len(s.layers)-1]
					s.load()
				case "power cut":
					s.powerCycle("worker1")
				}
				_, err := s.unattended(Request{Nodes: []string{"worker1"}})
				s.must(err)
				if want == "v1.13.8" {
					downs := s.events.All().Count(sim.EventDown)
					back := s.talosMachine("worker1").Fallback()
					if back != "v1.13.7" || then == "resume" && downs != 1 {
						t.Errorf("write %d, %s: %d reboots, and it falls back to %s", write, then, downs, back)
					}
				}
				s.powerCycle("worker1")
				s.wantVersion("worker1", want)
			})
		}
	}
}

// rebootAfterAFailedDrain has cp3 die in the drain of cp2, and later reboots cp2 by hand.
func rebootAfterAFailedDrain(t *testing.T, s *schedule) {
	t.Helper()
	l := s.newLink("run")
	l.atDrain = func(string) { s.inject("cp3", sim.PowerOff) }
	if _, err := s.applyWith(l, Request{Nodes: []string{"cp2"}}, nil); err == nil {
		t.Fatal("cp2 went down beside cp3")
	}
	s.heal()
	s.powerCycle("cp2")
}

func TestAFailedDrainLeavesNoNewTalosForTheNextReboot(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(t *testing.T, s *schedule) {
		s.commitLayer("talos: {version: v1.13.8}")
		rebootAfterAFailedDrain(t, s)
		s.wantVersion("cp2", "v1.13.7")
	})
}

func TestAFailedMoveToTheStockInstallerIsTakenBack(t *testing.T) {
	id := strings.Repeat("ab", 32)
	lab := talosAt("v1.13.7", "installDisk: /dev/vda, schematic: "+id)
	lab.schematics = map[string]string{id: "customization: {}"}
	onLab(t, lab, func(t *testing.T, s *schedule) {
		s.commitLayer("talos: {version: v1.13.8}\ndefaults: {schematic: null}")
		rebootAfterAFailedDrain(t, s)
		s.wantVersion("cp2", "v1.13.7")
	})
}

func TestARebootIsRefusedWhileAnotherTalosWaitsOnTheDisk(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(t *testing.T, s *schedule) {
		s.commitLayer("talos: {version: v1.13.8}")
		l := s.newLink("killed")
		l.atDrain = func(string) { l.kill() }
		_, _ = s.applyWith(l, Request{Nodes: []string{"worker1"}}, nil)
		time.Sleep(time.Minute)
		if p, _ := s.unattended(Request{Reboot: []string{"worker1"}}); !p.BlockedBy("installer") {
			t.Errorf("got %+v", p)
		}
		s.rollOut("labels: {resumed: 'yes'}")
		if got := eventsOn(s.events.All(), "worker1", talosnode.EventInstall); got != "install" {
			t.Errorf("want one install, got %q", got)
		}
	})
}

func TestTheInstallerGetsAConfigThatItAccepts(t *testing.T) {
	onLab(t, talosAt("v1.12.6", "labels: {disk: none}"), func(_ *testing.T, s *schedule) {
		s.commitLayer("talos: {version: v1.12.7}")
		s.wantBlockedBy("installer", "installDisk")
		s.rollOut("defaults: {installDisk: /dev/vda, patches: [{machine: {env: {A: b}}}]}")
	})
	// Only on metal does the installer ask for a disk.
	onLab(t, talosAt("v1.12.6", "platform: nocloud"), func(_ *testing.T, s *schedule) {
		s.rollOut("talos: {version: v1.12.7}")
	})
}

func TestADowngradeFirstRemovesWhatTheOlderTalosDoesNotKnow(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(_ *testing.T, s *schedule) {
		s.rollOut("workers: {patches: [{apiVersion: v1alpha1, kind: EnvironmentConfig, variables: {A: b}}]}")
		s.layers = s.layers[:len(s.layers)-1]
		s.commitLayer("talos: {version: v1.12.6}")
		s.must(s.apply(s.newLink("person")))
		s.wantInSync()
	})
}

func TestAnUpgradeHoldsBackOnlyWhatIsTooNew(t *testing.T) {
	id := strings.Repeat("ab", 32)
	lab := talosAt("v1.13.7", "")
	lab.schematics = map[string]string{
		id: "customization: {systemExtensions: {officialExtensions: [siderolabs/tailscale]}}",
	}
	onLab(t, lab, func(t *testing.T, s *schedule) {
		history := s.rollOut(`talos: {version: v1.14.0, factory: "https://private.test"}
defaults:
  schematic: ` + id + `
  patches:
    - {apiVersion: v1alpha1, kind: TrustedRootsConfig, name: own, certificates: ours}
    - {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: tailscale, environment: [A=b]}
    - {apiVersion: v1alpha1, kind: FilesystemTrimConfig, interval: 24h}
    - {machine: {env: {A: b}}}`)
		if history.Count(sim.EventDown) != len(s.nodes) {
			t.Errorf("want one reboot of each node:\n%s", history)
		}
	})
}

func TestAnUpgradeBesideAnUnhealthyMember(t *testing.T) {
	mend := Request{Nodes: []string{"cp2"}, SkipGates: true}
	onLab(t, talosAt("v1.12.6", ""), func(_ *testing.T, s *schedule) {
		s.inject("cp2", sim.NoEtcd)
		s.commitLayer("talos: {version: v1.12.7}")
		s.wantBlockedBy("unhealthy-member", "cp2")
		mend.Allow = []string{"unhealthy-member"}
		_, _ = s.applyWith(s.newLink("person"), mend, nil)
		s.wantVersion("cp2", "v1.12.7")
	})
	onLab(t, talosAt("v1.13.7", ""), func(_ *testing.T, s *schedule) {
		s.inject("cp2", sim.NoEtcd)
		s.commitLayer("talos: {version: v1.13.8}")
		mend.Allow = nil
		_, _ = s.applyWith(s.newLink("person"), mend, nil)
		s.wantVersion("cp2", "v1.13.8")
	})
}

func TestOnlyTheOlderUpgradeCallRefusesTwoMembers(t *testing.T) {
	for from, blocked := range map[string]bool{"v1.12.6": true, "v1.13.7": false} {
		onLab(t, talosAt(from, ""), func(t *testing.T, s *schedule) {
			s.node("cp3").state = clusters.Absent
			s.commitLayer("talos: {version: v1.13.8}")
			if p := s.plan(); p.BlockedBy("two-members") != blocked {
				t.Errorf("from %s: got %+v", from, p.Blockers)
			}
		})
	}
}

func TestEtcdsDataIsDowngradedBeforeTalos(t *testing.T) {
	onLab(t, talosAt("v1.13.7", ""), func(t *testing.T, s *schedule) {
		// The format rises only with the last member, so half an upgrade can be taken back.
		s.commitLayer("talos: {version: v1.14.0}")
		_, err := s.applyWith(s.newLink("half"), Request{Nodes: []string{"cp1", "cp2"}}, nil)
		s.must(err)
		s.commitLayer("talos: {version: v1.13.7}")
		s.must(s.apply(s.newLink("revert")))

		s.rollOut("talos: {version: v1.14.0}")
		s.commitLayer("talos: {version: v1.13.7}")
		s.wantBlockedBy("etcd-version", "talosctl etcd downgrade enable 3.6")
		validation := &machineapi.EtcdDowngradeValidateRequest{Version: "3.6"}
		_, err = s.talosctl("cp1").EtcdDowngradeValidate(t.Context(), validation)
		s.must(err)
		request := &machineapi.EtcdDowngradeEnableRequest{Version: "3.6"}
		_, err = s.talosctl("cp1").EtcdDowngradeEnable(t.Context(), request)
		s.must(err)
		s.must(s.apply(s.newLink("down")))
		s.wantInSync()
	})
}

// The member that is left behind is all that keeps the data in the older format.
func TestHalfAnUpgradeIsNotRevertedTogetherWithTheOlderMembersRemoval(t *testing.T) {
	for _, dead := range []bool{false, true} {
		onLab(t, talosAt("v1.13.7", ""), func(t *testing.T, s *schedule) {
			s.commitLayer("talos: {version: v1.14.0}")
			_, err := s.applyWith(s.newLink("half"), Request{Nodes: []string{"cp1", "cp2"}}, nil)
			s.must(err)
			if dead {
				s.inject("cp3", sim.PowerOff)
			}
			s.node("cp3").state = clusters.Absent
			s.commitLayer("talos: {version: v1.13.7}")
			if err := s.apply(s.newLink("revert")); !errors.Is(err, ErrBlocked) {
				t.Fatalf("got %v, and the members %+v", err, s.cluster.Etcd().Members)
			}
			s.wantBlockedBy("etcd-version", "--node")
			_, err = s.applyWith(s.newLink("remove"), Request{Nodes: []string{"cp3"}}, nil)
			s.must(err)
			s.wantBlockedBy("etcd-version", "talosctl etcd downgrade enable 3.6")
		})
	}
}

func TestAWipedControlPlaneIsReplacedBeforeTheOlderUpgrade(t *testing.T) {
	onLab(t, talosAt("v1.12.6", ""), func(t *testing.T, s *schedule) {
		volumes := []*machineapi.ResetPartitionSpec{{Label: "STATE", Wipe: true}, {Label: "EPHEMERAL", Wipe: true}}
		reset := &machineapi.ResetRequest{Reboot: true, SystemPartitionsToWipe: volumes}
		s.must(s.talosctl("cp3").ResetGeneric(t.Context(), reset))
		time.Sleep(5 * time.Minute)
		s.node("cp3").settings = fmt.Sprintf("enroll: {fingerprint: %q}", s.talosMachine("cp3").Fingerprint())
		s.commitLayer("talos: {version: v1.12.7}")
		s.must(s.apply(s.newLink("replace")))
		s.wantInSync()
	})
}

func TestSecureBootIsNotDropped(t *testing.T) {
	onLab(t, talosAt("v1.12.6", "installDisk: /dev/vda, secureBoot: true"), func(t *testing.T, s *schedule) {
		s.rollOut("talos: {version: v1.12.7}")
		s.commitLayer("talos: {factory: 'https://other.test'}")
		if losses := lossTargets(s.plan()); !slices.Contains(losses, "cp1 capability Secure Boot") {
			t.Errorf("another factory loses %v", losses)
		}
		s.commitLayer("talos: {version: v1.12.8}\ndefaults: {secureBoot: false}")
		s.wantBlockedBy("secure-boot", "cp1")
	})
}

func TestAnInstallerForAnotherPlatformIsRefused(t *testing.T) {
	lab := talosAt("v1.12.6", "")
	lab.hardware.Platform = "nocloud"
	onLab(t, lab, func(_ *testing.T, s *schedule) {
		s.commitLayer("talos: {version: v1.12.7}")
		s.wantBlockedBy("platform", "platform: nocloud")
		s.rollOut("defaults: {platform: nocloud}")

		lab.boot(s.simulation, s.addNode("worker3"), nil)
		s.commitLayer("defaults: {platform: metal}")
		s.wantBlockedBy("platform", "worker3")
	})
	// GRUB's own command line keeps the platform, whatever the installer was built for.
	lab = talosAt("v1.12.6", "installDisk: /dev/vda, patches: [{machine: {install: {grubUseUKICmdline: false}}}]")
	lab.hardware = talosnode.Hardware{Platform: "nocloud", GRUB: true}
	onLab(t, lab, func(_ *testing.T, s *schedule) { s.rollOut("talos: {version: v1.12.7}") })
}

func TestABoardsOverlayIsALoss(t *testing.T) {
	id := strings.Repeat("ab", 32)
	lab := talosAt("v1.12.6", "installDisk: /dev/vda, schematic: "+id)
	lab.schematics = map[string]string{id: "overlay: {image: siderolabs/sbc-raspberrypi, name: rpi_generic}"}
	onLab(t, lab, func(t *testing.T, s *schedule) {
		s.commitLayer("defaults: {schematic: null}")
		if losses := lossTargets(s.plan()); !slices.Contains(losses, "cp1 capability the overlay rpi_generic") {
			t.Errorf("got %v", losses)
		}
	})
}

func TestKernelArgumentsArriveUnderGRUB(t *testing.T) {
	const ownCmdline = "installDisk: /dev/vda, patches: [{machine: {install: {grubUseUKICmdline: false%s}}}]"
	cmdline := func(s *schedule) string { return s.talosMachine("worker1").Cmdline() }
	id := strings.Repeat("ab", 32)
	lab := talosAt("v1.12.6", fmt.Sprintf(ownCmdline, "")+", schematic: "+id)
	lab.hardware.GRUB, lab.schematics = true, map[string]string{id: "customization: {extraKernelArgs: [iommu=pt]}"}
	onLab(t, lab, func(t *testing.T, s *schedule) {
		if p := s.plan(); !strings.Contains(fmt.Sprint(p.Warnings), "iommu") {
			t.Errorf("nothing tells of the missing argument: %q", p.Warnings)
		}
		s.commitLayer("defaults: {schematic: {customization: {extraKernelArgs: [iommu=pt, nosmt]}}}")
		s.wantBlockedBy("kernel-args", "nosmt")
		s.layers = s.layers[:len(s.layers)-1]
		s.rollOut("defaults: {patches: [{machine: {install: {grubUseUKICmdline: true}}}]}")
		if !strings.Contains(cmdline(s), "iommu=pt") {
			t.Errorf("got %q", cmdline(s))
		}
	})
	// Only the older call passes on the config's own arguments.
	lab = talosAt("v1.13.7", fmt.Sprintf(ownCmdline, ", extraKernelArgs: [nosmt]"))
	lab.hardware.GRUB = true
	onLab(t, lab, func(t *testing.T, s *schedule) {
		if s.rollOut("talos: {version: v1.13.8}"); !strings.Contains(cmdline(s), "nosmt") {
			t.Errorf("got %q", cmdline(s))
		}
	})
}
