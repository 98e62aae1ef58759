package e2e

import (
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/lab"
	"github.com/gitopsctl/gitopsctl/internal/lab/labtest"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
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
