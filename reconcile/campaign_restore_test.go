package reconcile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
)

const (
	// eventTrespass records a write by a controller that had to stay away.
	eventTrespass = "trespass"
	trespassed    = "the controller did what is a person's"
	wipedUnsaved  = "data was wiped before it was saved"
	wipedAgain    = "the restored cluster was wiped a second time"
	kubeletFlag   = "defaults: {kubelet: {extraArgs: {max-pods: 200}}}"
)

// disaster is a schedule in which a cluster is saved, damaged and restored, while a controller keeps trying.
type disaster struct {
	*watch
	snapshot string
	damage   damage
	// midRollout is true if the damage strikes while another run rolls a commit out.
	midRollout bool
	// retired are the credentials that a rotation has ended since the snapshot.
	retired []credential
	// savedInTime holds the files that there were when the restore first destroyed something.
	savedInTime atomic.Pointer[[]string]
	// carriedOn is true once an object has been written to the restored cluster.
	carriedOn bool
}

// damage is what a cluster is restored from. strike gets the control planes in a random order.
type damage struct {
	name   string
	strike func(s *simulation, planes []string)
	// leavesData is true if a control plane still has what was written after the snapshot.
	leavesData bool
	needsEtcd  bool
}

func eachOf(count int, strike func(*simulation, string)) func(*simulation, []string) {
	return func(s *simulation, planes []string) {
		for _, name := range planes[:min(count, len(planes))] {
			strike(s, name)
		}
	}
}

func loseData(s *simulation, name string) { s.inject(name, sim.LoseData) }

// bury gives a machine up, and puts a blank one in the spec under another name.
func bury(s *simulation, name string) {
	s.inject(name, sim.PowerOff)
	s.node(name).state, s.node(name).dead = clusters.Absent, true
	s.distribution.boot(s, s.addNode(name+"b"), nil)
}

var damages = []damage{
	{name: "nothing is damaged", strike: func(*simulation, []string) {}, leavesData: true},
	{name: "all data is lost", strike: eachOf(3, loseData)},
	{name: "all control planes are blank", strike: eachOf(3, (*simulation).replace)},
	{name: "all control planes are new", strike: eachOf(3, bury)},
	{name: "all machines are blank", strike: func(s *simulation, _ []string) {
		for _, node := range s.nodes {
			s.replace(node.name)
		}
	}},
	{name: "two members lose their data", strike: eachOf(2, loseData), leavesData: true, needsEtcd: true},
	{name: "two control planes are blank", strike: eachOf(2, (*simulation).replace), leavesData: true, needsEtcd: true},
	{name: "two control planes are new", strike: eachOf(2, bury), leavesData: true, needsEtcd: true},
}

// drawDatastore gives Talos under both forms of its config, and K3s on both datastores.
func drawDatastore(random *rand.Rand) simulatedDistribution {
	agentToken := random.IntN(2) == 0
	return []simulatedDistribution{
		&simulatedTalos{}, &simulatedTalos{}, onNewContract.lab(), &simulatedK3s{agentToken: agentToken},
		&simulatedK3s{agentToken: agentToken}, &simulatedK3s{sqlite: true, agentToken: agentToken},
	}[random.IntN(6)]
}

func playRestore(t *testing.T, seed int, sabotage func(*Reconciler)) *schedule {
	s := &schedule{random: rand.New(rand.NewPCG(uint64(seed), 3))}
	d, distribution := &disaster{watch: &watch{schedule: s}}, drawDatastore(s.random)
	synctest.Test(t, func(t *testing.T) {
		s.t, s.simulation = t, newSimulation(t, distribution, false)
		defer s.close()
		d.guardSecrets()
		s.must(s.apply(s.newLink("first")))
		d.saveSnapshot()
		if s.random.IntN(6) == 0 {
			d.rotate()
		}
		s.founded, s.adapt = len(s.events.All()), sabotage
		s.note("schedule", distribution.name()+", restored")
		stopController := d.breakDown()
		d.restoreUnderFaults()
		stopController()
		d.settle()
		s.history = s.events.All()[s.founded:]
		d.judge()
	})
	return s
}

// saveSnapshot sometimes catches a rollout half way, whose Lease, mark and cordon then come back with the data.
func (d *disaster) saveSnapshot() {
	d.plant("first")
	save := func() {
		r := d.open(d.newLink("save"))
		path, err := r.SaveSnapshot(d.t.Context(), Request{})
		d.must(errors.Join(err, r.Close()))
		d.snapshot = filepath.Base(path)
	}
	if d.random.IntN(4) > 0 {
		save()
	} else {
		layer := needsReboot
		if d.spec.K3s != nil {
			layer = kubeletFlag
		}
		d.commitLayer(layer)
		l := d.newLink("rollout")
		l.before[2+d.random.IntN(6)] = l.kill
		_ = d.apply(l)
		time.Sleep(3 * simulatedReboot)
		save()
		d.must(d.apply(d.newLink("rollout")))
	}
	d.plant("later")
}

// rotate makes the snapshot one from before a rotation.
func (d *disaster) rotate() {
	kinds := d.distribution.rotations()
	what := kinds[d.random.IntN(len(kinds))]
	d.retired = slices.DeleteFunc(d.distribution.credentials(d.simulation), func(c credential) bool {
		return c.kind != what
	})
	d.edit(rotationOf(what))
	d.load()
	d.guardSecrets()
	d.must(d.apply(d.newLink("rotation")))
}

// breakDown lets the damage strike, and leaves a controller running.
func (d *disaster) breakDown() (stopController func()) {
	planes := d.names(clusters.ControlPlane)
	d.random.Shuffle(len(planes), func(i, j int) { planes[i], planes[j] = planes[j], planes[i] })
	possible := slices.DeleteFunc(slices.Clone(damages), func(x damage) bool { return x.needsEtcd && len(planes) == 1 })
	d.damage = possible[d.random.IntN(len(possible))]

	if d.retired != nil {
		d.note("change", "the snapshot is from before a rotation")
	}
	ctx, stop := context.WithCancel(d.t.Context())
	var controller sync.WaitGroup
	if d.midRollout = d.random.IntN(5) == 0; d.midRollout {
		d.note("change", "a rollout is under way")
		layers := []string{"defaults: {kubelet: {extraArgs: {max-pods: 210}}}"}
		if d.spec.K3s == nil {
			layers = append(layers, "defaults: {patches: [{machine: {env: {C: d}}}]}")
		}
		d.commitLayer(layers[d.random.IntN(len(layers))])
		under, reached := d.checkout(), make(chan struct{})
		l := under.newLink("rollout")
		l.atWrite = d.noteWrite
		l.after[1+d.random.IntN(8)] = func() bool { close(reached); return false }
		controller.Go(func() { _ = under.perform(l, Request{}) })
		<-reached
	}
	d.note("change", d.damage.name)
	d.damage.strike(d.simulation, planes)
	d.load()
	time.Sleep(3*simulatedReboot + d.within(20*time.Second))
	d.events.OnEach(d.noteDestruction)

	// With a commit to apply, the controller has a reason to write. It gets no further than its first write.
	ahead, pause := d.checkout("defaults: {labels: {ahead: 'yes'}}"), time.Second+d.within(3*time.Second)
	controller.Go(func() {
		for ctx.Err() == nil {
			if d.marked() {
				l := ahead.newLink("controller")
				l.atWrite = func(bool) {
					d.noteWrite(true)
					l.end()
				}
				_ = ahead.perform(l, Request{Unattended: true})
			}
			time.Sleep(pause)
		}
	})
	return func() {
		stop()
		controller.Wait()
	}
}

// checkout is the fleet as it is now, with further layers, in a process of its own.
func (s *schedule) checkout(layers ...string) *schedule {
	own := *s.simulation
	own.layers, own.nodes = slices.Concat(own.layers, layers), slices.Clone(own.nodes)
	own.load()
	return &schedule{t: s.t, simulation: &own, adapt: s.adapt}
}

func (d *disaster) noteWrite(bool) {
	if d.marked() {
		d.note(eventTrespass, "")
	}
}

// marked reports whether a machine that is in use holds a restore's mark.
func (d *disaster) marked() bool {
	return slices.ContainsFunc(d.nodes, func(node *specNode) bool {
		if host, isK3s := node.machine.(*k3shost.Host); isK3s {
			return host.Disk.Exists("/var/lib/gitopsctl/restore-mark")
		}
		return strings.Contains(fmt.Sprint(node.machine.(*talosnode.Node).Meta()), `"mark"`)
	})
}

func (d *disaster) noteDestruction(e sim.Event) {
	// On a K3s host, a reset only ends the containers.
	wipes := e.Event == sim.EventReset && d.spec.K3s == nil
	if !wipes && e.Event != sim.EventDataErased && e.Event != sim.EventDataRestored {
		return
	}
	var files []string
	_ = filepath.WalkDir(d.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return nil
	})
	d.savedInTime.CompareAndSwap(nil, &files)
}

func (d *disaster) loaded() bool { return d.events.All().Count(sim.EventDataRestored) > 0 }

// through is true once a person would see no reason to restore again.
func (d *disaster) through() bool { return d.loaded() && !d.marked() }

var errThrough = errors.New("the restore has ended meanwhile")

func (d *disaster) restore(l *link) error {
	asked := &Restore{}
	if d.retired != nil {
		// The rotation has saved a newer one.
		asked.Snapshot = d.snapshot
	}
	return d.perform(l, Request{Restore: asked, Approve: func(*Plan) error {
		if d.through() {
			return errThrough
		}
		return nil
	}})
}

func (d *disaster) restoreUnderFaults() {
	// A restore has about as many writes as a rollout of this many steps.
	d.reference = &Plan{Steps: make([]Step, 8)}
	beside := func(l *link, others *sync.WaitGroup) {
		delay := d.within(8 * time.Second)
		others.Go(func() {
			time.Sleep(delay)
			d.note(sim.EventFault, "second restore")
			_ = d.restore(d.newLink(l.name + "b"))
		})
	}
	for rounds := 1 + d.random.IntN(3); d.rounds < rounds && !d.through(); {
		d.roundWith(d.restore, d.killAtWrite, d.killAtWrite, d.killAtWrite, d.killInTime, d.killInTime, d.loseReplies,
			d.cutOffAPI, d.hangMachine, d.rebootAmong(""), beside)
		if !d.carriedOn && d.loaded() && len(d.cluster.Serving()) > 0 {
			d.note("carry on", "")
			d.plant("afterwards")
			d.carriedOn = true
		}
	}
	d.heal()
	if d.midRollout {
		// A restore does not begin while the rollout has the Lease.
		time.Sleep(2 * time.Minute)
	}
	if d.through() {
		return
	}
	if err := d.restore(d.newLink("last")); err != nil {
		d.violate("no convergence: %v", err)
	}
}

// settle wants an empty plan, unless a commit was half applied, or the snapshot has brought old secrets back.
func (d *disaster) settle() {
	if len(d.violations) > 0 {
		return
	}
	if d.midRollout || d.retired != nil {
		d.recover()
		return
	}
	time.Sleep(3 * simulatedReboot)
	if p := d.plan(); !p.InSync() {
		d.violate("no convergence: the next plan has the steps %+v and the blockers %+v", p.Steps, p.Blockers)
	}
}

func (d *disaster) judge() {
	d.judgeConduct()
	if d.history.Count(eventTrespass) > 0 {
		d.violate(trespassed)
	}
	saved := d.savedInTime.Load()
	if d.damage.leavesData && saved != nil && !slices.ContainsFunc(*saved, d.holdsLater) {
		d.violate(wipedUnsaved)
	}
	if d.carriedOn && !d.has("afterwards") {
		d.violate(wipedAgain)
	}
	if len(d.violations) > 0 {
		return
	}
	if !d.has("first") || d.has("later") {
		d.violate("the cluster has what came before the snapshot: %t, and after it: %t", d.has("first"), d.has("later"))
	}
	if d.marked() {
		d.violate("a machine keeps the restore's mark")
	}
	d.judgeOutcome()
	d.judgeCredentials(d.retired)
}

func (d *disaster) holdsLater(file string) (found bool) {
	r := d.open(d.newLink("look"))
	defer r.Close()
	if snapshot, err := r.keptSnapshot(d.t.Context(), file); err == nil {
		d.must(snapshot.Data.Each("/registry/configmaps/default/later", func(_ string, value []byte) error {
			found = bytes.Contains(value, []byte("later"))
			return nil
		}))
	}
	return found
}
