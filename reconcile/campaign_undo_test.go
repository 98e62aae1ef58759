package reconcile

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

const badRevision = "bad"

var badKubelet = change{name: "bad kubelet flag", layer: "workers: {kubelet: {extraArgs: {bogus: x}}}"}

// badAPIServer is a commit on which each API server exits as it starts.
func badAPIServer(distribution simulatedDistribution) change {
	layer := "controlPlanes: {k3sConfig: {kube-apiserver-arg: [bogus=x]}}"
	if talos, isTalos := distribution.(*simulatedTalos); isTalos && talos.era == onNewContract {
		layer = "controlPlanes: " + patches(document(talosdoc.APIServerKind, "extraArgs: {bogus: x}"))
	} else if isTalos {
		layer = "controlPlanes: " + patches("{cluster: {apiServer: {extraArgs: {bogus: x}}}}")
	}
	return change{name: "bad API server flag", layer: layer}
}

// withOneControlPlane makes a cluster whose API goes down with that node.
func withOneControlPlane(distribution simulatedDistribution) simulatedDistribution {
	if talos, isTalos := distribution.(*simulatedTalos); isTalos {
		talos.alone = true
		return talos
	}
	return &simulatedK3s{sqlite: true}
}

// badCommit is a commit that no node can run, and the machines as they were before it.
type badCommit struct {
	*schedule
	layers []string
	before map[string]string
	since  func() sim.History
}

func (s *schedule) commitBad(changes ...change) *badCommit {
	b := &badCommit{schedule: s, layers: slices.Clone(s.layers), before: map[string]string{}}
	for _, name := range s.names("") {
		b.before[name] = s.machineOf(name)
	}
	for _, c := range changes {
		s.edit(c)
	}
	s.load()
	s.reference, b.since = s.plan(), s.events.FromNow()
	return b
}

// run is one run of a controller or a CI job.
func (b *badCommit) run(l *link) error {
	return b.perform(l, Request{Revision: badRevision, Unattended: true})
}

// judgeUndone goes by the machines and by what the cluster stores, and then reverts the commit.
func (b *badCommit) judgeUndone() {
	touched := slices.Concat(b.since().Nodes(sim.EventConfigure), b.since().Nodes(sim.EventRestart))
	// Workers go in twos.
	if slices.ContainsFunc(touched, func(name string) bool { return name != touched[0] && name[0] != 'w' }) {
		b.violate("the bad commit has reached a second node: %v", touched)
	}
	objects, err := b.cluster.Kube.Nodes(b.t.Context())
	b.must(err)
	for name, before := range b.before {
		if b.machineOf(name) != before || !kube.NodeReady(objects[name]) || objects[name].Spec.Unschedulable {
			b.violate("%s is not as it was, or does not serve", name)
		}
		_, marked, _ := kube.MarkOf(objects[name])
		if b.spec.Talos != nil && len(b.talosMachine(name).Meta()) > 0 && !marked {
			b.violate("%s keeps something in META, and no mark leads to it", name)
		}
	}
	if serving := b.cluster.Serving(); len(serving) != len(b.names("controlplane")) {
		b.violate("the API servers that run are %v", serving)
	}
	if record, _ := b.cluster.Kube.Record(b.t.Context()); record.FailedRevision != badRevision {
		b.violate("the failed revision is %q", record.FailedRevision)
	}
	if drifted := b.plan().DriftedTargets(); len(drifted) > 0 {
		b.violate("%v count as drifted", drifted)
	}
	b.simulation.layers = b.layers
	b.load()
	// A run that is killed at its very end leaves a mark, which a step that changes nothing takes away.
	p := b.plan()
	if len(p.Blockers) > 0 || slices.ContainsFunc(p.Steps, func(step Step) bool {
		return step.Action != "finish" || b.since().Count(sim.EventFault) == 0
	}) {
		b.violate("after the revert, the plan has the steps %+v and the blockers %+v", p.Steps, p.Blockers)
	}
}

// playUndo rolls a bad flag out with no person, under kills and a second run.
func playUndo(t *testing.T, seed int) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(uint64(seed), 0))}
	distribution := drawDistribution(seed, talosEras...)
	if s.random.IntN(3) == 0 {
		distribution = withOneControlPlane(distribution)
	}
	synctest.Test(t, func(t *testing.T) {
		s.t, s.simulation = t, newSimulation(t, distribution, false)
		defer s.close()
		s.must(s.apply(s.newLink("first")))
		s.note("schedule", distribution.name()+", a bad commit")
		b := s.commitBad([]change{badKubelet, badAPIServer(distribution)}[s.random.IntN(2)])
		// The failing step is over after about a dozen writes, and after rollout.nodeTimeout.
		const writes, duration = 14, 18 * time.Second
		killAtWrite := func(l *link, _ *sync.WaitGroup) {
			l.after[1+s.random.IntN(writes)] = func() bool { l.kill(); return true }
		}
		killInTime := func(l *link, _ *sync.WaitGroup) {
			delay := s.within(duration)
			l.before[1] = func() { time.AfterFunc(delay, l.kill) }
		}
		loseReply := func(l *link, _ *sync.WaitGroup) {
			l.after[1+s.random.IntN(writes)] = func() bool { s.note(sim.EventFault, "lost reply"); return true }
		}
		runBeside := func(l *link, others *sync.WaitGroup) {
			delay := s.within(duration)
			others.Go(func() {
				time.Sleep(delay)
				s.note(sim.EventFault, "second apply")
				_ = b.run(s.newLink(l.name + "b"))
			})
		}
		for range 1 + s.random.IntN(2) {
			s.roundWith(b.run, killAtWrite, killAtWrite, killInTime, killInTime, loseReply, runBeside)
		}
		time.Sleep(3 * simulatedReboot)
		if b.run(s.newLink("last")) == nil {
			s.violate("the bad commit was applied")
		}
		s.history = b.since()
		if s.history.Count(eventProbeWrote) > 0 {
			s.violate(probeWrote)
		}
		b.judgeUndone()
		s.history = s.events.All()[s.founded:]
	})
	return s
}
