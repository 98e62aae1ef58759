package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// fleet is a lab, and a shell in its repository with its keys.
type fleet struct {
	shell
	lab *lab.Lab
	// cluster is the first one, clusters/lab, which the methods below act on.
	cluster *lab.Cluster
}

func newFleet(t testing.TB, options lab.Options) fleet {
	t.Helper()
	l := labtest.Up(t, options)
	return fleet{shell: newShell(t, l.Repo, l.Env()...), lab: l, cluster: l.Clusters[0]}
}

// edit merges YAML into the spec, without a commit.
func (f fleet) edit(t testing.TB, change string) {
	t.Helper()
	labtest.Edit(t, f.cluster, change)
}

// editNode merges YAML into a node's entry, which it adds if need be. "null" takes the entry out.
func (f fleet) editNode(t testing.TB, name, change string) {
	t.Helper()
	labtest.EditNode(t, f.cluster, name, change)
}

// discard undoes all edits since the last commit.
func (f fleet) discard(t testing.TB) {
	t.Helper()
	f.git(t, "reset", "--hard")
	f.git(t, "clean", "-d", "--force")
}

func (f fleet) inject(t testing.TB, machine string, fault sim.Fault) {
	t.Helper()
	check(t, f.cluster.Inject(machine, fault))
}

// wantSteps takes the steps as "action target, action target", and allows no blocker.
func wantSteps(t testing.TB, p *plan.Plan, want string) {
	t.Helper()
	var steps []string
	for _, step := range p.Steps {
		steps = append(steps, string(step.Action)+" "+step.Target)
	}
	if got := strings.Join(steps, ", "); got != want || len(p.Blockers) > 0 {
		t.Fatalf("want the steps %q, got %q and the blockers %v", want, got, p.Blockers)
	}
}

func wantEvents(t testing.TB, history sim.History, event string, nodes ...string) {
	t.Helper()
	if !slices.Equal(history.Nodes(event), nodes) {
		t.Fatalf("want %s on %v, got:\n%s", event, nodes, history)
	}
}
