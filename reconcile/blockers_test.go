package reconcile

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// wantPlanToSay checks that the plan has each text exactly once.
func (s *schedule) wantPlanToSay(texts ...string) {
	s.t.Helper()
	p, _ := s.unattended(Request{PlanID: "none"})
	var out strings.Builder
	s.must(report.Command{}.Write(&out, "text", []*Plan{p}))
	for _, text := range texts {
		if strings.Count(out.String(), text) != 1 {
			s.t.Errorf("want %q once in\n%s", text, &out)
		}
	}
}

func TestHintsFitHowMuchOfAClusterIsDown(t *testing.T) {
	onEachLab(t, func(_ *testing.T, s *schedule) {
		s.inject("cp1", sim.PowerOff)
		s.wantPlanToSay("mend the node", "--allow unreachable")
		s.inject("cp2", sim.PowerOff)
		s.wantPlanToSay("cannot be read", "mend the node", "etcd has no quorum without cp1, cp2", "at a terminal")
		for _, n := range s.nodes {
			s.inject(n.name, sim.PowerOff)
		}
		s.wantPlanToSay(": 1 blocker\n", "cannot be read", "no node answers")
	})
}

func TestMendingWithoutTheAPIIsAdvisedAsAWholeCommandForATerminal(t *testing.T) {
	onEachLab(t, func(_ *testing.T, s *schedule) {
		for _, name := range []string{"cp2", "cp3"} {
			s.inject(name, sim.NoEtcd)
		}
		s.wantPlanToSay(`"gitopsctl apply lab --node cp1 --skip-gates" at a terminal`)
	})
}

func TestAnUnknownNodeGetsTheNearestName(t *testing.T) {
	onLab(t, talosAt("v1.12.6", ""), func(t *testing.T, s *schedule) {
		_, err := s.applyWith(s.newLink("person"), Request{Reboot: []string{"pc2"}}, nil)
		if err == nil || !strings.Contains(err.Error(), `did you mean "cp2"?`) {
			t.Errorf("got %v", err)
		}
	})
}

func TestALivePlanNamesTheExtensionsThatComeAndGo(t *testing.T) {
	const listing = "{customization: {systemExtensions: {officialExtensions: [siderolabs/nut, siderolabs/%s]}}}"
	id := strings.Repeat("ab", 32)
	lab := talosAt("v1.12.6", "installDisk: /dev/vda, schematic: "+id)
	lab.schematics = map[string]string{id: fmt.Sprintf(listing, "drbd")}
	onLab(t, lab, func(_ *testing.T, s *schedule) {
		s.commitLayer("defaults: {schematic: " + fmt.Sprintf(listing, "zfs") + "}")
		s.wantPlanToSay("+ extensions", "+ extensions: siderolabs/zfs\n", "! the extension drbd on ")
	})
}

func TestAMistakeThatClustersShareIsNamedOnce(t *testing.T) {
	spec := &fstest.MapFile{Data: []byte("extends: ../../shared.yaml")}
	head := fstest.MapFS{
		"clusters/a/cluster.yaml": spec, "clusters/b/cluster.yaml": spec, "shared.yaml": {Data: []byte("a: b: c")},
	}
	_, err := Compare(fstest.MapFS{}, head, []string{"a", "b"})
	if err == nil || strings.Count(err.Error(), "shared.yaml:1") != 1 {
		t.Errorf("got %v", err)
	}
}
