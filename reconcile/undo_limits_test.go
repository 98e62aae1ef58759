package reconcile

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

func TestARunThatIsCutOffFromTheAPIUndoesNoFinishedChange(t *testing.T) {
	// The server is healthy when the revival gives up, or has fallen sick since the first run ended.
	for fault, obstacle := range map[sim.Fault]plan.Obstacle{sim.Heal: plan.Unreachable, sim.NoEtcd: plan.Overtaken} {
		onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
			s.commitLayer("controlPlanes: {k3sConfig: {debug: true}}")
			cutOff, second := s.newLink("cut off"), make(chan *Result)
			cutOff.apiBack = time.Now().Add(time.Hour)
			var server string
			beside := when("restarting", func(e Event) {
				server = e.Target
				time.AfterFunc(simulatedReboot/5, func() {
					result, _ := s.applyWith(cutOff, Request{Unattended: true}, nil)
					second <- result
				})
			})
			_, err := s.applyWith(s.newLink("first"), Request{Progress: beside}, nil)
			s.must(err)
			s.inject(server, fault)
			since, result := s.events.FromNow(), <-second
			if len(result.Failures) != 1 || result.Failures[0].Action != plan.Finish {
				t.Fatalf("the second run has tried no revival: %+v", result)
			}
			if s.wantAftermath(result.Failures[0], plan.Left, obstacle, false); since().Count(sim.EventRestart) > 0 {
				t.Errorf("%s was restarted", server)
			}
		})
	}
}

// killOnABadFlag leaves the only API server down, and the spec reverted.
func (s *schedule) killOnABadFlag() {
	b, l := s.commitBad(badAPIServer(s.distribution)), s.newLink("killed")
	time.AfterFunc(5*time.Second, l.kill)
	_ = b.run(l)
	s.layers = b.layers
	s.load()
}

func TestARevivalThatDoesNotHelpUndoesOnce(t *testing.T) {
	onLab(t, withOneControlPlane(&simulatedTalos{}), func(t *testing.T, s *schedule) {
		s.killOnABadFlag()
		s.inject("cp1", sim.NoKubelet)
		var stages []plan.Stage
		f, text := s.failure(Request{Revision: "revert", Unattended: true, Progress: func(e Event) {
			if strings.HasPrefix(e.Message, "giving") || strings.Contains(e.Awaiting, "to recover") {
				stages = append(stages, e.Stage)
			}
		}})
		s.wantAftermath(f, plan.Left, plan.NotRecovered, false)
		if !slices.Equal(slices.Compact(stages), []plan.Stage{plan.StageUndo}) || strings.Contains(text, "not undone") {
			t.Errorf("the undo had the stages %v\n%s", stages, text)
		}
	})
}

func TestTheRunAfterARevivalShowsInTheHistoryAsItGoes(t *testing.T) {
	onLab(t, withOneControlPlane(&simulatedTalos{}), func(t *testing.T, s *schedule) {
		s.killOnABadFlag()
		s.commitLayer("workers: {kubelet: {extraArgs: {max-pods: 99}}}")
		l := s.newLink("next")
		_, _ = s.applyWith(l, Request{Revision: "next", Unattended: true, Progress: func(e Event) {
			if e.Action == plan.Configure && e.Outcome == plan.Done {
				l.kill()
			}
		}}, nil)
		if runs := s.runsElsewhere().List; runs[0].Partial || runs[0].Commit.Hash != "next" {
			t.Errorf("the latest run is %+v", runs[0])
		}
	})
}

func TestAnUndoThatIsCutOffBlamesNoNode(t *testing.T) {
	for _, message := range []string{"giving", "waiting for worker1 to recover"} {
		onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
			s.commitBad(change{layer: oneWorkerAtATime}, badKubelet)
			l := s.newLink("killed")
			sick := when("waiting", func(Event) { s.inject("worker1", sim.NoKubelet) })
			kill := when(message, func(Event) { l.kill() })
			result, _ := s.applyWith(l, Request{Progress: func(e Event) { sick(e); kill(e) }}, nil)
			got := result.Failures[0].Aftermath
			if got.Obstacle != plan.Unreachable || !strings.Contains(got.Why, "cut off") {
				t.Errorf("killed at %q: %+v", message, got)
			}
		})
	}
}

func TestAKeyThatCameWithARebootIsNotToBeReverted(t *testing.T) {
	onLab(t, onNewContract.lab(), func(t *testing.T, s *schedule) {
		config := fmt.Sprintf("config: {resources: [{resources: [secrets], providers: [{secretbox: {keys: "+
			"[{name: key3, secret: %s}, {name: key2, secret: %s}]}}]}]}",
			base64.StdEncoding.EncodeToString(make([]byte, 32)), base64.StdEncoding.EncodeToString(campaignSecretbox()))
		s.commitBad(badAPIServer(s.distribution), change{layer: "controlPlanes: " + patches(
			"{cluster: {etcd: {extraArgs: {log-level: warn}}}}",
			document(talosdoc.EncryptionKind, "$patch: delete"), document(talosdoc.EncryptionKind, config))})
		f, text := s.failure(Request{Revision: badRevision, Allow: []string{"encryption-key"}})
		if !s.reference.Steps[0].Reboot || f.Aftermath.Obstacle != plan.OneWay ||
			strings.Contains(text, "or a revert") {
			t.Errorf("got %+v\n%s", f.Aftermath, text)
		}
	})
}

// failsOnNewMinor is a worker whose kubelet does not run in the new version.
type failsOnNewMinor struct{ sickOnceChanged }

func (d *failsOnNewMinor) Health(ctx context.Context, node string) driver.Health {
	if node != "worker1" {
		return d.Distribution.Health(ctx, node)
	}
	return d.sickOnceChanged.Health(ctx, node)
}

func (d *failsOnNewMinor) Components(context.Context, string) ([]plan.Component, error) {
	return []plan.Component{{Name: "kubelet", State: "it exits"}}, nil
}

func TestNoRevertIsAdvisedOnceTheAPIServersHaveANewMinor(t *testing.T) {
	for layer, distribution := range map[string]simulatedDistribution{
		"kubernetes: {version: v1.35.2}": &simulatedTalos{},
		"k3s: {version: v1.33.1+k3s1}":   &simulatedK3s{},
	} {
		onLab(t, distribution, func(t *testing.T, s *schedule) {
			b := s.commitBad(change{layer: oneWorkerAtATime}, change{layer: layer})
			// The second run has only the workers left to move.
			for range 2 {
				f := s.fail(Request{}, func(r *Reconciler) {
					r.distribution = &failsOnNewMinor{sickOnceChanged{r.distribution, b}}
				})
				if f.Target != "worker1" || f.Aftermath.Fate != plan.Undone ||
					!strings.Contains(f.Next[0].Text, "not safe") {
					t.Errorf("%s on %s: %+v, and then %+v", layer, f.Target, f.Aftermath, f.Next)
				}
			}
		})
	}
}

func TestTheRetryOfOneNodeIsForThatNode(t *testing.T) {
	onLab(t, &simulatedTalos{}, func(t *testing.T, s *schedule) {
		s.commitBad(badKubelet)
		f, text := s.failure(Request{Nodes: []string{"worker2"}})
		if !slices.Equal(commands(f), []string{"gitopsctl apply lab --node worker2"}) {
			t.Error(text)
		}
	})
}

func TestAK3sUndoSparesAHandEdit(t *testing.T) {
	onLab(t, &simulatedK3s{}, func(t *testing.T, s *schedule) {
		s.commitBad(change{layer: oneWorkerAtATime}, badKubelet)
		disk := s.k3sHost("worker1").Disk
		edit := func() {
			text, _ := disk.Read(k3sconf.ConfigFile)
			s.must(disk.Write(k3sconf.ConfigFile, []byte(string(text)+"debug: true\n"), 0o600))
		}
		f := s.fail(Request{Progress: when("waiting", func(Event) { edit() })}, nil)
		if text, _ := disk.Read(k3sconf.ConfigFile); !strings.Contains(string(text), "debug: true") {
			t.Errorf("the edit is gone:\n%s", text)
		}
		s.wantAftermath(f, plan.Left, plan.Overtaken, false)
	})
}
