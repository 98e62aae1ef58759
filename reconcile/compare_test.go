package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// hardChanges are commits that the campaign leaves out, since most of them cannot be applied.
var hardChanges = map[string][]change{
	"Talos": {
		{name: "skip a Talos minor", layer: "talos: {version: v1.14.0}"},
		{name: "Talos downgrade", layer: "talos: {version: v1.12.5}"},
		{name: "skip a Kubernetes minor", layer: "talos: {version: v1.13.7}\nkubernetes: {version: v1.36.1}"},
		{name: "Kubernetes downgrade", layer: "kubernetes: {version: v1.33.1}"},
		{
			name:  "a registry before an upgrade",
			layer: "talos: {version: v1.12.7}\nmirrors: {ghcr.io: [https://m.test]}",
		},
		{name: "add a worker that is not trusted", nodes: func(s *simulation) {
			node := s.addNode("worker4")
			s.distribution.boot(s, node, nil)
			node.settings = ""
		}},
	},
	onOldContract.name(): {
		{name: "back to Talos 1.13", layer: "talos: {version: v1.13.7}"},
		{name: "a new contract without the fallback", layer: newContract + "\n" + noFallback},
	},
	onNewContract.name(): {
		{name: "back to the old contract", layer: oldContract},
		{name: "back to Talos 1.13", layer: "talos: {version: v1.13.7, contract: v1.13}"},
		{name: "a partition for etcd", layer: "controlPlanes: " + patches(etcdPartition)},
	},
	"K3s": {
		{name: "skip a K3s minor", layer: "k3s: {version: v1.34.3+k3s1}"},
		{name: "K3s downgrade", layer: "k3s: {version: v1.31.5+k3s1}"},
		{name: "taint", layer: "workers: {taints: {spot: NoSchedule}}"},
	},
	"both": {
		{name: "DNS domain", layer: "kubernetes: {dnsDomain: lab.test}"},
		{name: "window", layer: "rollout: {windows: [{start: '01:00', end: '02:00'}]}"},
		{name: "pause a control plane", nodes: func(s *simulation) { s.node("cp3").state = clusters.Paused }},
		{name: "rename a worker", nodes: func(s *simulation) { s.nodes[3].name = "worker9" }},
		{name: "replace all control planes", nodes: func(s *simulation) {
			for _, node := range s.nodes[:3] {
				node.state = clusters.Absent
			}
			s.distribution.boot(s, s.addNode("cp9"), nil)
		}},
	},
}

// leaderless hides who leads etcd, which only a live cluster can tell.
type leaderless struct{ driver.Distribution }

func (l leaderless) Members(ctx context.Context) ([]driver.Member, error) {
	members, err := l.Distribution.Members(ctx)
	for i := range members {
		members[i].Leader = false
	}
	return members, err
}

// For a cluster that is in sync with a revision, comparing with that revision and planning against
// the nodes must give the same steps on nodes, in the same order, and the same blockers.
func TestCompareAgreesWithPlan(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{}
	for seed := range 160 {
		random := rand.New(rand.NewPCG(uint64(seed), 1))
		distribution := drawDistribution(seed, talosEras...)
		all := slices.Concat(distribution.changes(), hardChanges[distribution.name()], hardChanges["both"])
		all = slices.DeleteFunc(all, func(c change) bool { return c.founds || c.breaks })
		for _, what := range distribution.rotations() {
			all = append(all, rotationOf(what))
		}
		random.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		changes := all[:1+random.IntN(3)]

		synctest.Test(t, func(t *testing.T) {
			offline, live := planBothWays(t, distribution, changes)
			if offline == nil {
				return
			}
			name := fmt.Sprintf("seed %d, %s", seed, distribution.name())
			for _, c := range changes {
				name += ", " + c.name
			}
			if got, want := nodeSteps(offline), nodeSteps(live); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: Compare has the steps\n%+v\nand Plan\n%+v", name, got, want)
			}
			if got, want := blockerKeys(offline), blockerKeys(live); !slices.Equal(got, want) {
				t.Errorf("%s: Compare has the blockers\n%+v\nand Plan\n%+v", name, offline.Blockers, live.Blockers)
			}
			for _, step := range live.Steps {
				seen[string(step.Action)] = true
			}
			for _, blocker := range live.Blockers {
				seen[blocker.Name] = true
			}
		})
	}
	for _, wanted := range []string{
		"configure", "label", "upgrade", "upgrade-kubernetes", "enroll", "remove", "rotate",
		"version-step", "dns-domain", "hostname", "identity", lastControlPlane, allowPlainCopy,
	} {
		if !seen[wanted] {
			t.Errorf("no commit led to %s", wanted)
		}
	}
}

// planBothWays returns nothing if the changes do not make a valid spec together.
func planBothWays(t *testing.T, distribution simulatedDistribution, changes []change) (offline, live *Plan) {
	s := &schedule{t: t, simulation: newSimulation(t, distribution, false)}
	defer s.close()
	// The lab's machines start without what goes through the Kubernetes API.
	s.must(s.apply(s.newLink("first")))
	base := s.tree()
	for _, c := range changes {
		s.edit(c)
	}
	plans, err := Compare(base, s.tree(), []string{"lab"})
	if _, invalid := errors.AsType[clusters.Problems](err); invalid {
		return nil, nil
	}
	s.must(err)

	s.load()
	s.spec.Rollout.Snapshots.Recipients = nil
	r := s.open(s.newLink("plan"))
	defer r.Close()
	r.distribution = leaderless{r.distribution}
	live, err = r.Plan(t.Context(), Request{})
	s.must(err)
	return plans[0], live
}

// nodeSteps leaves out what a blank machine's disk is, which only the machine can tell.
func nodeSteps(p *Plan) []Step {
	steps := slices.DeleteFunc(slices.Clone(p.Steps), func(s Step) bool { return s.Role == "" })
	for i, step := range steps {
		steps[i].Changes = slices.DeleteFunc(slices.Clone(step.Changes), func(c plan.Change) bool {
			return c.Path == "installDisk"
		})
	}
	return steps
}

func blockerKeys(p *Plan) (keys []string) {
	for _, b := range p.Blockers {
		keys = append(keys, fmt.Sprint(b.Name, b.Target, b.Final, b.Hint))
	}
	return keys
}

func TestAPatchedImageHidesNoUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, distribution: &simulatedTalos{}}
		base, _ := s.distribution.base()
		pin := "defaults: {patches: [{machine: {install: {image: 'ghcr.io/siderolabs/installer:v1.12.6'}}}]}"
		s.layers = []string{campaignLayer, base, pin}
		s.addNode("cp1")
		before := s.tree()
		s.layers = append(s.layers, "talos: {version: v1.12.7}")

		plans, err := Compare(before, s.tree(), []string{"lab"})
		if err != nil {
			t.Fatal(err)
		}
		steps := plans[0].Steps
		if len(steps) != 1 || !steps[0].Reboot || steps[0].Summary != "Talos v1.12.6 to v1.12.7" {
			t.Errorf("got %+v", steps)
		}
	})
}

// Some commits lead to no step, or to one that looks harmless. A reviewer must still see what they do.
func TestCompareHidesNoChange(t *testing.T) {
	paused := func(s *simulation) { s.node("worker1").state = clusters.Paused }
	layer := func(text string) func(*simulation) {
		return func(s *simulation) { s.layers = append(s.layers, text) }
	}
	nothing := func(*simulation) {}
	for _, c := range []struct {
		name           string
		distribution   simulatedDistribution
		prepare, edit  func(*simulation)
		want, unwanted string
	}{
		{
			name: "a patch for a paused node", distribution: &simulatedTalos{}, prepare: paused,
			edit: layer("workers: {patches: [{machine: {sysctls: {a: b}}}]}"),
			want: "worker1 is paused, and these changes wait for it: machine.sysctls.a",
		},
		{
			name: "a label for a paused node", distribution: &simulatedK3s{}, prepare: paused,
			edit: layer("workers: {labels: {rack: a}}"), want: "these changes wait for it: labels.rack",
		},
		{
			name: "another role for a paused node", distribution: &simulatedTalos{}, prepare: paused,
			edit: func(s *simulation) { s.node("worker1").role = clusters.ControlPlane },
			want: "worker1 is paused, and will be blocked once it is present",
		},
		{
			name: "a new node that is paused", distribution: &simulatedTalos{}, prepare: nothing,
			edit: func(s *simulation) { s.addNode("worker2").state = clusters.Paused },
			want: "these changes wait for it: nodes.worker2",
		},
		{
			name: "a change beside a paused node", distribution: &simulatedTalos{}, prepare: paused,
			edit: layer("controlPlanes: {labels: {rack: a}}"), want: "machine.nodeLabels.rack", unwanted: "is paused",
		},
		{
			name: "a name that reaches no config", distribution: &simulatedTalos{},
			prepare: layer("defaults: {setHostname: false}"),
			edit:    func(s *simulation) { s.node("worker1").name = "worker9" },
			want:    "was worker1, and is now worker9",
		},
		{
			name: "Secure Boot is switched off", distribution: &simulatedTalos{},
			prepare: layer("defaults: {secureBoot: true}"), edit: layer("defaults: {secureBoot: false}"),
			want: "not a Secure Boot image",
		},
		{
			name: "an older patch release of Kubernetes", distribution: &simulatedTalos{}, prepare: nothing,
			edit: layer("kubernetes: {version: v1.34.0}"), want: "to v1.34.0 is a downgrade",
		},
		{
			name: "an upgrade from another registry", distribution: &simulatedTalos{}, prepare: nothing,
			edit: layer("talos: {version: v1.12.7}\ndefaults: {installImage: other.test/installer}"),
			want: "other.test/installer:v1.12.7",
		},
		{
			name: "an upgrade from the same registry", distribution: &simulatedTalos{}, prepare: nothing,
			edit: layer("talos: {version: v1.12.7}"), want: "talos.version", unwanted: "machine.install.image",
		},
	} {
		s := &simulation{t: t, distribution: c.distribution}
		base, _ := s.distribution.base()
		s.layers = []string{campaignLayer, base}
		s.addNode("cp1")
		s.addNode("worker1")
		c.prepare(s)
		before := s.tree()
		c.edit(s)
		plans, err := Compare(before, s.tree(), []string{"lab"})
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
			continue
		}
		shown := fmt.Sprint(plans[0].Steps, plans[0].Warnings)
		if !strings.Contains(shown, c.want) || c.unwanted != "" && strings.Contains(shown, c.unwanted) {
			t.Errorf("%s: want %q and not %q in\n%s", c.name, c.want, c.unwanted, shown)
		}
	}
}
